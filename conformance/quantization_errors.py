"""Prints llama.cpp's round-trip errors on the values of tests/quant/encode_test.cpp, which holds quern under them.

Usage: quantization_errors.py PATH/libggml-base.so
"""

import ctypes
import math
import sys
from collections.abc import Iterator

import gguf
import numpy as np

COUNT = 1 << 16


def bell_values() -> Iterator[float]:
    """Sums of twelve uniform draws from C++'s minstd_rand."""
    state = 1
    while True:
        total = 0
        for _ in range(12):
            state = state * 48271 % (2**31 - 1)
            total += state
        yield total / 2**31 - 6


def student_values(degrees: int) -> Iterator[float]:
    """Student's t, which is Gaussian for 0 degrees here, and Cauchy for 1."""
    bell = bell_values()
    for value in bell:
        spread = math.sqrt(sum(next(bell) ** 2 for _ in range(degrees)) / degrees) if degrees else 1
        yield 0.02 * value / spread


def relative_error(library: ctypes.CDLL, kind: gguf.GGMLQuantizationType, degrees: int) -> float:
    values = np.fromiter(student_values(degrees), np.float32, COUNT)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros(COUNT // weights * size, np.uint8)
    first, rows, columns = map(ctypes.c_int64, (0, 1, COUNT))
    library.ggml_quantize_chunk(int(kind), values.ctypes, blocks.ctypes, first, rows, columns, None)
    exact = values.astype(np.float64)
    return float(np.linalg.norm(gguf.dequantize(blocks, kind) - exact) / np.linalg.norm(exact))


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    for name in ("Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K"):
        errors = (relative_error(library, gguf.GGMLQuantizationType[name], degrees) for degrees in (0, 3, 1))
        print(f"{{TensorType::{name}, {', '.join(f'{error:.4g}' for error in errors)}}},")


if __name__ == "__main__":
    main()
