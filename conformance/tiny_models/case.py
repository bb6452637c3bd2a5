"""What the families' cases have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any  # a NumPy array, whose stubs lose the type in most arithmetic
Config = dict[str, Any]
Tensors = dict[str, Array]

PROMPT_LENGTH = 270

# How near two correct computations of a case lie. quern's tests allow five times as much.
AGREEMENT = 2e-5


@dataclass(frozen=True)
class Expected:
    ids: list[int]
    logits: Array  # [tokens, vocabulary]
    positions: list[int] | None = None  # the rows worth storing, where all would be too many
    extras: Tensors = field(default_factory=dict)
    source: list[int] | None = None  # what an encoder before the decoder reads
    second_text: int = 0  # where the second of a pair starts


@dataclass(frozen=True)
class Case(ABC):
    config: Config
    wide: Config = field(default_factory=dict, kw_only=True)  # overrides for the tests on quantized weights

    @abstractmethod
    def write(self, folder: Path, seed: int) -> Expected:
        """Adds the weights to a folder that holds the config."""


class Random:
    """F32 values that BF16 holds exactly, so that files of either type are the same model."""

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)

    def normal(self, *shape: int, std: float, mean: float = 0) -> Array:
        return rounded(self.generator.normal(mean, std, shape))

    def uniform(self, *shape: int, low: float, high: float) -> Array:
        return rounded(self.generator.uniform(low, high, shape))

    def matrix(self, *shape: int, scale: float = 1) -> Array:
        """Multiplies the size of its input's elements by about `scale`. The last axis is the input's."""
        return self.normal(*shape, std=scale / shape[-1] ** 0.5)

    def gain(self, size: int) -> Array:
        return self.normal(size, std=0.3, mean=1)

    def bias(self, size: int) -> Array:
        return self.normal(size, std=0.3)

    def ids(self, vocabulary: int, count: int = PROMPT_LENGTH) -> list[int]:
        return [int(token) for token in self.generator.integers(vocabulary, size=count)]


def rounded(values: Array) -> Array:
    return torch.tensor(values).bfloat16().float().numpy()


def worst_error(found: Array, expected: Array) -> float:
    """The largest relative L2 error of a row."""
    return float((np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def check_agreement(found: Array, expected: Array, what: str) -> None:
    error = worst_error(found, expected)
    if not error < AGREEMENT:
        raise AssertionError(f"{what} differ by {error:.1e}")
