"""Llama 3.2 Vision. The reference is transformers, corrected where it departs from Meta's code."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import MllamaConfig, MllamaForConditionalGeneration, MllamaImageProcessorPil
from transformers.models.mllama import processing_mllama

from .case import Array, Case, Config, Expected, Random
from .files import write_json, write_safetensors
from .mllama_gguf import write_both_layouts
from .torch_models import randomize, stable_logits

Colour = tuple[float, float, float]


def special_values(random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
    if shape == (1,):  # a gate: open, of either sign, and far from its own tanh
        return random.uniform(1, low=0.6, high=1.4) * (1 if random.generator.random() < 0.5 else -1)
    if "embed" in name and "patch_embedding" not in name:
        return random.normal(*shape, std=0.6)
    # The two forms of GELU differ most below zero, where its results are small.
    if name.endswith("fc1.bias"):
        return random.normal(*shape, std=0.5, mean=-1.5)
    if name.endswith("fc2.weight"):
        return random.matrix(*shape, scale=3)
    return None


def published_name(name: str) -> str:
    """transformers 5 renames these as it loads them."""
    if name.startswith("lm_head."):
        return f"language_model.{name}"
    return name.removeprefix("model.").replace("language_model.", "language_model.model.")


def follow_meta(model: Any) -> None:
    """Taps the tower's layers at their inputs, and lets a row that sees no image pass a cross layer unchanged."""

    def tap_inputs(module: Any, arguments: tuple[Any, ...], output: Any) -> None:
        output.hidden_states = (arguments[0], *output.hidden_states)

    def spare_blind_rows(module: Any, arguments: tuple[Any, ...], options: dict[str, Any], output: Any) -> Any:
        return torch.where(options["full_text_row_masked_out_mask"][:, 0].bool(), output, arguments[0])

    model.model.vision_model.transformer.register_forward_hook(tap_inputs)
    for index in model.config.text_config.cross_attention_layers:
        model.model.language_model.layers[index].register_forward_hook(spare_blind_rows, with_kwargs=True)


def image_inputs(folder: Path, ids: list[int], image_token: int) -> dict[str, Any]:
    images = [Image.open(path) for path in sorted(folder.glob("image*.png"))[: ids.count(image_token)]]
    if not images:
        return {}
    processor = MllamaImageProcessorPil.from_pretrained(folder)
    inputs = dict(processor([images], return_tensors="pt"))
    spans = processing_mllama.get_cross_attention_token_mask(ids, image_token)
    mask = processing_mllama.convert_sparse_cross_attention_mask_to_dense(
        [spans], inputs.pop("num_tiles"), processor.max_image_tiles, len(ids)
    )
    return inputs | {"cross_attention_mask": torch.tensor(mask)}


@dataclass(frozen=True)
class Picture:
    position: int  # of its token in the prompt
    width: int
    height: int

    def write(self, path: Path, random: Random) -> None:
        """Noise, so that any other resampling shows. Four levels keep the file small."""
        levels = random.generator.integers(4, size=(self.height, self.width, 3), dtype=np.uint8)
        Image.fromarray(levels * 85).save(path)


@dataclass(frozen=True)
class Mllama(Case):
    pictures: tuple[Picture, ...] = ()
    # A GGUF has no keys for these, and implies the published values.
    mean: Colour = (0.48145466, 0.4578275, 0.40821073)
    std: Colour = (0.26862954, 0.26130258, 0.27577711)
    fits_gguf: bool = False

    def preprocessor_config(self) -> Config:
        vision = self.config["vision_config"]
        return {
            "image_processor_type": "MllamaImageProcessor",
            **{f"do_{step}": True for step in ("convert_rgb", "normalize", "pad", "rescale", "resize")},
            "image_mean": self.mean,
            "image_std": self.std,
            "max_image_tiles": vision["max_num_tiles"],
            "resample": int(Image.Resampling.BILINEAR),
            "rescale_factor": 1 / 255,
            "size": {"height": vision["image_size"], "width": vision["image_size"]},
        }

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        config = MllamaConfig(**copy.deepcopy(self.config), attn_implementation="eager")
        model = MllamaForConditionalGeneration(config)
        tensors = {published_name(name): values for name, values in randomize(model, random, special_values).items()}
        follow_meta(model)
        write_safetensors(folder, tensors)
        write_json(folder / "preprocessor_config.json", self.preprocessor_config())
        if self.fits_gguf:
            write_both_layouts(folder, model, tensors)

        ids = random.ids(config.text_config.vocab_size)
        for index, picture in enumerate(self.pictures):
            ids[picture.position] = config.image_token_index
            picture.write(folder / f"image{index}.png", random)
        inputs = image_inputs(folder, ids, config.image_token_index)
        return Expected(ids, stable_logits(model, lambda variant: variant(torch.tensor([ids]), **inputs)))


TEXT: Config = {
    "model_type": "mllama_text_model",
    "vocab_size": 37,
    "hidden_size": 40,
    "intermediate_size": 22,
    "num_hidden_layers": 4,
    "cross_attention_layers": [1, 3],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "rope_theta": 2000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 256,
    },
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 4,
    "tie_word_embeddings": False,
}
VISION: Config = {
    "model_type": "mllama_vision_model",
    "hidden_size": 18,
    "intermediate_size": 26,
    "attention_heads": 3,
    "hidden_act": "gelu",
    "norm_eps": 1e-5,
    "num_hidden_layers": 4,
    "num_global_layers": 2,
    "intermediate_layers_indices": [1, 3],
    "vision_output_dim": 54,
    "num_channels": 3,
    "image_size": 28,
    "patch_size": 7,
    "max_num_tiles": 4,
    "supported_aspect_ratios": [[1, 1], [1, 2], [1, 3], [1, 4], [2, 1], [2, 2], [3, 1], [4, 1]],
}
# Three tiles of 101 rows. Tap 0 is the input of the first layer.
LARGE_TILES: Config = VISION | {
    "num_hidden_layers": 3,
    "num_global_layers": 1,
    "intermediate_layers_indices": [0, 1, 2],
    "vision_output_dim": 72,
    "image_size": 40,
    "patch_size": 4,
    "max_num_tiles": 3,
    "supported_aspect_ratios": [[1, 1], [1, 2], [1, 3], [2, 1], [3, 1]],
}
BASE: Config = {
    "model_type": "mllama",
    "architectures": ["MllamaForConditionalGeneration"],
    "image_token_index": TEXT["vocab_size"],
    "text_config": TEXT,
    "vision_config": VISION,
}
TINY_TOWER: Config = {"num_hidden_layers": 2, "num_global_layers": 1, "intermediate_layers_indices": [1]}

CASES = {
    "mllama": Mllama(
        BASE,
        # Grids of (rows, columns): (1, 1), enlarged; (2, 1), as it is; (1, 3) and (2, 2), shrunk.
        (Picture(6, 17, 20), Picture(21, 25, 50), Picture(22, 120, 45), Picture(150, 71, 62)),
        fits_gguf=True,
        wide={
            "text_config": TEXT | {"hidden_size": 256, "intermediate_size": 512},
            "vision_config": VISION | TINY_TOWER | {"vision_output_dim": 36},
        },
    ),
    "mllama_text": Mllama(BASE | {"text_config": TEXT | {"cross_attention_layers": [0, 2]}}),
    "mllama_large_tiles": Mllama(
        BASE | {"vision_config": LARGE_TILES},
        # (3, 1), shrunk; (1, 2), which it fills exactly.
        (Picture(0, 47, 150), Picture(100, 80, 40)),
        mean=(0.3, 0.55, 0.6),
        std=(0.4, 0.2, 0.33),
    ),
}
