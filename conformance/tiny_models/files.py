"""Writes the files of a case."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFValueType
from safetensors.torch import save_file

from .case import Array, Config, Expected, Tensors

# The matrices that llama.cpp's converter leaves in F32, whatever type it is asked for.
UNROUNDED = (
    "altup_correct_coef",
    "altup_predict_coef",
    "ffn_gate_inp",
    "time_mix_decay_w1",
    "time_mix_decay_w2",
    "time_mix_first",
    "time_mix_lerp_fused",
    "time_mix_w1",
    "time_mix_w2",
)

Storage = Callable[[str, Array], GGMLQuantizationType]


def all_f32(name: str, values: Array) -> GGMLQuantizationType:
    return GGMLQuantizationType.F32


def llama_cpp_bf16(name: str, values: Array) -> GGMLQuantizationType:
    exact = values.ndim == 1 or name.split(".")[-2] in UNROUNDED
    return GGMLQuantizationType.F32 if exact else GGMLQuantizationType.BF16


def ollama_f16(name: str, values: Array) -> GGMLQuantizationType:
    exact = values.ndim == 1 or name.endswith("tile_position_embd.weight")
    return GGMLQuantizationType.F32 if exact else GGMLQuantizationType.F16


def write_json(path: Path, content: Config | list[Config]) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_safetensors(folder: Path, tensors: Tensors) -> None:
    stored = {name: torch.tensor(np.ascontiguousarray(values)).bfloat16() for name, values in tensors.items()}
    save_file(stored, folder / "model.safetensors")


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def value_type(value: Any) -> GGUFValueType:
    """Counts are unsigned, though the gguf package would make them signed, as it does in arrays."""
    return GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)


def write_gguf(
    path: Path, architecture: str, settings: Config, tensors: Tensors, storage: Storage = llama_cpp_bf16
) -> None:
    """Settings are named without the architecture. `vocab_size` stands in for the tokenizer, which no case has."""
    writer = gguf.GGUFWriter(path, architecture)
    if "vocab_size" in settings:
        writer.add_tokenizer_model("none")
    for key, value in settings.items():
        writer.add_key_value(key if key.startswith("general.") else f"{architecture}.{key}", value, value_type(value))
    for name, values in tensors.items():
        stored = storage(name, values)
        writer.add_tensor(name, gguf.quants.quantize(np.ascontiguousarray(values), stored), raw_dtype=stored)
    finish(writer)


def write_expected(path: Path, expected: Expected) -> None:
    writer = gguf.GGUFWriter(path, "expected")
    writer.add_array("ids", expected.ids)
    if expected.source:
        writer.add_array("source", expected.source)
    if expected.second_text:
        writer.add_uint32("second_text", expected.second_text)
    logits = expected.logits
    if expected.positions:
        writer.add_array("positions", expected.positions)
        logits = logits[expected.positions]
    for name, values in ({"logits": logits} | expected.extras).items():
        writer.add_tensor(name, values.astype(np.float32))
    finish(writer)
