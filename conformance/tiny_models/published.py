"""Cases in the forms that users have: a folder as transformers saves it, and llama.cpp's conversion of that."""

import copy
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llama_cpp_converter
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, Mistral4Config, Mistral4ForCausalLM

from .case import Array, Case, Config, Expected, Random, Tensors
from .files import write_safetensors
from .torch_models import randomize, stable_logits

SMALL: Config = {
    "vocab_size": 23,
    "hidden_size": 24,
    "intermediate_size": 28,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "tie_word_embeddings": False,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
# Sizes at which every quantized type divides the rows.
WIDE: Config = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
WIDE_EXPERTS: Config = WIDE | {"moe_intermediate_size": 256}

# A few tensors of towers, which a reader of the text model must pass over.
TOWERS = {"vision_tower.encoder.layers.0.mlp.fc1.weight": (5, 3), "multi_modal_projector.linear_1.weight": (4, 5)}


def named(model_type: str, architecture: str) -> Config:
    return {"model_type": model_type, "architectures": [architecture]}


def with_towers(model_type: str, architecture: str, text: Config) -> Config:
    return named(model_type, architecture) | {"text_config": text, "vision_config": {"hidden_size": 5}}


def special_values(random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
    if name.endswith("e_score_correction_bias"):
        return random.normal(*shape, std=0.05)
    if name.endswith(("A_log", "dt_bias")):
        return random.normal(*shape, std=0.7, mean=-1)
    if name.endswith("_bias"):
        return random.normal(*shape, std=0.3)
    if len(shape) == 3:
        return random.matrix(*shape)
    return None


@dataclass(frozen=True)
class Published(Case):
    """The reference is transformers. If the config has a text_config, the folder gets towers too."""

    # The options of the converter for each GGUF file. There is none where GGUF cannot hold the settings.
    ggufs: dict[str, Config] = field(default_factory=lambda: {"model.gguf": {}})
    prefixes: tuple[str, str] = ("model.", "model.")  # as transformers' text model has it, and as the folder does

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model = self.random_model(random)
        ids = random.ids(model.config.vocab_size)
        logits = stable_logits(model, lambda variant: variant(torch.tensor([ids]), use_cache=False))
        write_safetensors(folder, self.folder_tensors(model, random))
        for name, options in self.ggufs.items():
            llama_cpp_converter.convert(folder, folder / name, **options)
        return Expected(ids, logits)

    def special(self, random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
        return special_values(random, name, shape)

    def random_model(self, random: Random) -> Any:
        config = AutoConfig.for_model(**copy.deepcopy(self.config.get("text_config", self.config)))
        build = (
            Mistral4ForCausalLM._from_config if isinstance(config, Mistral4Config) else AutoModelForCausalLM.from_config
        )
        model = build(config, attn_implementation="eager", experts_implementation="eager")
        randomize(model, random, self.special)
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.copy_(torch.tensor(self.special(random, name, tuple(buffer.shape))))
            elif name.endswith("layer_scalar"):
                buffer.copy_(torch.tensor(random.uniform(1, low=0.5, high=1)))
        return model

    def folder_tensors(self, model: Any, random: Random) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(scratch)
            saved = load_file(Path(scratch) / "model.safetensors")
        own, published = self.prefixes
        tensors = {name.replace(own, published, name.startswith(own)): t.numpy() for name, t in saved.items()}
        if "text_config" in self.config:
            tensors |= {name: random.matrix(*shape) for name, shape in TOWERS.items()}
        return tensors
