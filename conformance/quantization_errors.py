"""Prints llama.cpp's round-trip errors on the values of tests/quant/encode_test.cpp, which holds quern under them.

Usage: quantization_errors.py PATH/libggml-base.so
"""

import ctypes
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np

COUNT = 1 << 16
IMPORTANCE = np.array([1, 0.5, 2, 1, 0.25, 4, 1, 0.5, 1, 16, 0.125], np.float32)
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ4_NL", "IQ4_XS", "TQ2_0"]


def bell_values() -> Iterator[float]:
    """Sums of twelve uniform draws from C++'s minstd_rand."""
    state = 1
    while True:
        total = 0
        for _ in range(12):
            state = state * 48271 % (2**31 - 1)
            total += state
        yield total / 2**31 - 6


@functools.cache
def student_array(degrees: int) -> Any:
    return np.fromiter(student_values(degrees), np.float32, COUNT)


def student_values(degrees: int) -> Iterator[float]:
    """Student's t, which is Gaussian for 0 degrees here, and Cauchy for 1."""
    bell = bell_values()
    for value in bell:
        spread = math.sqrt(sum(next(bell) ** 2 for _ in range(degrees)) / degrees) if degrees else 1
        yield 0.02 * value / spread


def relative_error(library: ctypes.CDLL, kind: gguf.GGMLQuantizationType, degrees: int, weighted: bool) -> float:
    values = student_array(degrees)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros(COUNT // weights * size, np.uint8)
    importance = np.resize(IMPORTANCE, COUNT) if weighted else np.ones(COUNT, np.float32)
    first, rows, columns = map(ctypes.c_int64, (0, 1, COUNT))
    library.ggml_quantize_chunk(
        int(kind), values.ctypes, blocks.ctypes, first, rows, columns, importance.ctypes if weighted else None
    )
    exact = values.astype(np.float64)
    misses = gguf.dequantize(blocks, kind) - exact
    return math.sqrt((importance * misses**2).sum() / (importance * exact**2).sum())


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    for name in TYPES:
        cases = ((0, False), (3, False), (1, False), (3, True))
        errors = (relative_error(library, gguf.GGMLQuantizationType[name], *case) for case in cases)
        print(f"{{TensorType::{name}, {', '.join(f'{error:.4g}' for error in errors)}}},")


if __name__ == "__main__":
    main()
