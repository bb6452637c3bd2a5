"""Parts for the F64 forward passes that stand in where llama.cpp cannot run a setting.

Each pass also runs on the cases that llama.cpp can run, and must agree with it there.
"""

import tempfile
from pathlib import Path

import llama_cpp
import numpy as np

from .case import Array, Config, Tensors, check_agreement
from .files import all_f32, write_gguf


def confirmed_by_llama_cpp(own: Array, architecture: str, settings: Config, tensors: Tensors, ids: list[int]) -> Array:
    """llama.cpp's logits, which must be near `own`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_gguf(path, architecture, settings, tensors, all_f32)
        logits = llama_cpp.logits(path, ids)
    check_agreement(own, logits, f"llama.cpp and the formulas for {architecture}")
    return logits


def in_layer(index: int, tensors: Tensors) -> Tensors:
    """From short names such as `attn_norm` and `attn_norm.bias` to those of a GGUF."""
    return {f"blk.{index}.{name}": values for name, values in with_suffixes(tensors).items()}


def with_suffixes(tensors: Tensors) -> Tensors:
    return {name if name.endswith(".bias") else f"{name}.weight": values for name, values in tensors.items()}


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def unit_rms(x: Array, epsilon: float) -> Array:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def standardized(x: Array, epsilon: float) -> Array:
    return unit_rms(x - x.mean(-1, keepdims=True), epsilon)


def linear(weights: Tensors, name: str, x: Array) -> Array:
    return x @ weights[name].T + weights.get(f"{name}.bias", 0)


def norm(weights: Tensors, name: str, x: Array, epsilon: float) -> Array:
    """LayerNorm if there is a bias, and otherwise RMSNorm."""
    if f"{name}.bias" in weights:
        return standardized(x, epsilon) * weights[name] + weights[f"{name}.bias"]
    return unit_rms(x, epsilon) * weights[name]
