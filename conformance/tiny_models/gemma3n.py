"""Gemma 3n's language model, alone and in the multimodal folder. The reference is transformers."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, Gemma3nTextConfig

from .case import Array, Case, Config, Expected, Random, Tensors
from .files import ollama_f16, write_gguf, write_safetensors
from .torch_models import randomize, stable_logits

EMBEDDED_TOKENS = 20

# A few of the towers' tensors, which a reader of the language model must pass over.
TOWERS = {
    "model.audio_tower.conformer.0.attention.attn.q_proj.weight": (6, 6),
    "model.audio_tower.conformer.0.norm.weight": (6,),
    "model.embed_audio.embedding.weight": (3, 6),
    "model.embed_vision.embedding.weight": (3, 5),
    "model.vision_tower.timm_model.conv_stem.conv.weight": (5, 3, 3, 3),
}


def special_values(random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
    if "modality_router" in name:
        return random.matrix(*shape, scale=0.8 * shape[1])  # its input is divided by the hidden size
    if "_coefs" in name:
        return random.matrix(*shape, scale=0.4)
    # Gains of one on the scores and on every branch would magnify rounding errors from layer to layer.
    if "q_norm" in name or ".post_" in name:
        return random.normal(*shape, std=0.12, mean=0.4)
    return None


def unused_projections(config: Any, random: Random) -> Tensors:
    """The published checkpoints have keys and values even in the layers that reuse another's."""
    tensors = {}
    for index in range(config.num_hidden_layers - config.num_kv_shared_layers, config.num_hidden_layers):
        prefix = f"model.layers.{index}.self_attn"
        tensors[f"{prefix}.k_norm.weight"] = random.gain(config.head_dim)
        for name in ("k_proj", "v_proj"):
            rows = config.num_key_value_heads * config.head_dim
            tensors[f"{prefix}.{name}.weight"] = random.matrix(rows, config.hidden_size)
    return tensors


def gguf_tensors(config: Any, tensors: Tensors) -> Tensors:
    """llama.cpp and Ollama agree on these."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA3N, config.num_hidden_layers)
    groups: dict[str, list[Array]] = {}
    for name, values in tensors.items():
        module = re.sub(r"(?<=_projections)\.\d+", "", name.removesuffix(".weight"))
        groups.setdefault(module, []).append(values)
    return {
        f"{names.get_name(module)}.weight": np.stack(group) if module.endswith("_projections") else group[0]
        for module, group in groups.items()
    }


def shared_settings(config: Any) -> Config:
    normal = torch.distributions.Normal(0, 1)
    return {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "activation_sparsity_scale": normal.icdf(torch.tensor(config.activation_sparsity_pattern)).tolist(),
        "altup.active_idx": config.altup_active_idx,
        "altup.num_inputs": config.altup_num_inputs,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in config.layer_types],
        "rope.freq_base": config.rope_parameters["full_attention"]["rope_theta"],
    }


def llama_cpp_settings(config: Any) -> Config:
    return shared_settings(config) | {
        "feed_forward_length": config.intermediate_size,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "rope.freq_base_swa": config.rope_parameters["sliding_attention"]["rope_theta"],
        "final_logit_softcapping": config.final_logit_softcapping,
    }


def ollama_settings(config: Any) -> Config:
    """It has one feed-forward width, and no key for the cap on the logits."""
    return shared_settings(config) | {
        "feed_forward_length": config.intermediate_size[0],
        "head_dim": config.head_dim,
        "rope.freq_base_local": config.rope_parameters["sliding_attention"]["rope_theta"],
        "altup.correct_scale": config.altup_correct_scale,
        "altup.lr_multiplier": 1.0,
    }


def random_model(config: Config, random: Random, faint: tuple[str, ...] = ()) -> tuple[Any, Tensors]:
    def special(random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
        return random.matrix(*shape, scale=2e-4) if name in faint else special_values(random, name, shape)

    model = AutoModelForCausalLM.from_config(Gemma3nTextConfig(**copy.deepcopy(config)), attn_implementation="eager")
    return model, randomize(model, random, special)


def logits_of(model: Any, ids: list[int]) -> Array:
    return stable_logits(model, lambda variant: variant(torch.tensor([ids])))


@dataclass(frozen=True)
class Gemma3nText(Case):
    """Also gives the logits for input embeddings that no token has, with the per-layer inputs of the first ids."""

    fits_gguf: bool = True
    faint: tuple[str, ...] = ()  # projections so small that their results meet the floor on the mean square

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model, tensors = random_model(self.config, random, self.faint)
        config = model.config
        write_safetensors(folder, tensors)
        if self.fits_gguf:
            write_gguf(folder / "model.gguf", "gemma3n", llama_cpp_settings(config), gguf_tensors(config, tensors))

        ids = random.ids(config.vocab_size)
        embeddings = random.normal(EMBEDDED_TOKENS, config.hidden_size, std=1)

        def embedded(variant: Any) -> Any:
            per_layer = variant.model.get_per_layer_inputs(torch.tensor([ids[:EMBEDDED_TOKENS]]))
            return variant(
                inputs_embeds=torch.tensor(embeddings, dtype=variant.dtype)[None], per_layer_inputs=per_layer
            )

        extras = {"embeddings": embeddings, "embedded_logits": stable_logits(model, embedded)}
        return Expected(ids, logits_of(model, ids), extras=extras)


@dataclass(frozen=True)
class Gemma3nMultimodal(Case):
    """The logits are the language model's own. The whole model would look up the ids beyond the per-layer table in the
    towers' embeddings. llama.cpp's converter pads that table with zeros, which changes the result for those ids.
    """

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model, tensors = random_model(self.config["text_config"], random)
        config = model.config
        tensors |= unused_projections(config, random)
        published = {name.replace("model.", "model.language_model.", 1): values for name, values in tensors.items()}
        write_safetensors(folder, published | {name: random.matrix(*shape) for name, shape in TOWERS.items()})
        path = folder / "model-ollama.gguf"
        write_gguf(path, "gemma3n", ollama_settings(config), gguf_tensors(config, tensors), ollama_f16)
        ids = random.ids(config.vocab_size)
        return Expected(ids, logits_of(model, ids))


def layers(kinds: str, shared: int, sparsity: list[float]) -> Config:
    """`kinds` has an s for each sliding layer and an f for each full one."""
    return {
        "num_hidden_layers": len(kinds),
        "layer_types": [{"s": "sliding_attention", "f": "full_attention"}[kind] for kind in kinds],
        "num_kv_shared_layers": shared,
        "activation_sparsity_pattern": sparsity + [0.0] * (len(kinds) - len(sparsity)),
    }


TEXT: Config = {
    "model_type": "gemma3n_text",
    "vocab_size": 37,
    "vocab_size_per_layer_input": 37,
    "hidden_size": 28,
    "hidden_size_per_layer_input": 6,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "sliding_window": 13,
    "final_logit_softcapping": 4.0,
    "altup_num_inputs": 3,
    "altup_active_idx": 0,
    "altup_correct_scale": True,
    "altup_coef_clip": 120.0,
    "laurel_rank": 5,
}
# As the published configs state the two bases, and as transformers 5 saves them.
BASES: Config = {"rope_theta": 3000.0, "rope_local_base_freq": 90.0, "rope_scaling": None}
NESTED_BASES: Config = {
    "rope_parameters": {
        "full_attention": {"rope_type": "default", "rope_theta": 2000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
    }
}
WIDE: Config = layers("sffs", 2, [0.9]) | {
    "hidden_size": 256,
    "hidden_size_per_layer_input": 256,
    "intermediate_size": 256,
    "head_dim": 64,
    "laurel_rank": 256,
}
ALONE: Config = TEXT | {"architectures": ["Gemma3nForCausalLM"]}
INSIDE: Config = TEXT | BASES | layers("ssfssf", 2, [0.95, 0.95])
INSIDE |= {"vocab_size_per_layer_input": 31, "intermediate_size": [44] * 6, "altup_num_inputs": 4}
INSIDE |= {"final_logit_softcapping": 30.0}

CASES = {
    "gemma3n": Gemma3nText(
        ALONE
        | BASES
        | layers("ssfssfss", 3, [0.8, 0.0, 0.3])
        | {"intermediate_size": [44, 52, 36, 44, 30, 48, 34, 22]},
        wide=WIDE,
    ),
    "gemma3n_options": Gemma3nText(
        ALONE
        | NESTED_BASES
        | layers("fsffs", 2, [0.5, 0.7])
        | {"intermediate_size": 44, "altup_active_idx": 1, "altup_correct_scale": False},
        fits_gguf=False,
        faint=("model.altup_projections.1.weight", "model.altup_unembed_projections.0.weight"),
    ),
    "gemma3n_multimodal": Gemma3nMultimodal(
        {
            "model_type": "gemma3n",
            "architectures": ["Gemma3nForConditionalGeneration"],
            "image_token_id": 32,
            "audio_token_id": 35,
            "text_config": INSIDE,
            "vision_config": {"model_type": "gemma3n_vision", "hidden_size": 5, "vocab_offset": 31, "vocab_size": 3},
            "audio_config": {"model_type": "gemma3n_audio", "hidden_size": 6, "vocab_offset": 34, "vocab_size": 3},
        },
        wide={"text_config": INSIDE | WIDE},
    ),
}
