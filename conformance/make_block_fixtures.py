"""Rewrites tests/data/blocks: what each type's reference decodes random bytes to, and how NumPy rounds to F16.

Types that the gguf package lacks need a shared library, named by an environment variable. Without it, they keep their
present entries.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tiny_models.files import finish

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "blocks"
ROWS, COLUMNS = 512, 512

PACKAGE_TYPES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ2_0"


@dataclass
class Reference:
    name: str
    id: int
    row_bytes: int
    decode: Callable[[Any], Any]  # from [ROWS, row_bytes] to [ROWS, COLUMNS]


class InitParams(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)]


class Ggml:
    """A build of ggml. It spells a type's name in its own case, and names the decoding function after it."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.ggml_type_name.restype = ctypes.c_char_p
        self.library.ggml_init(InitParams(1 << 20))  # fills the table that it converts F16 with

    def reference(self, name: str, type_id: int) -> Reference:
        own_name = self.library.ggml_type_name(type_id).decode()
        assert own_name.upper() == name, own_name
        function = self.library[f"dequantize_row_{own_name}"]

        def decode(rows: Any) -> Any:
            values = np.empty((len(rows), COLUMNS), np.float32)
            for row, out in zip(rows, values, strict=True):
                function(row.ctypes, out.ctypes, ctypes.c_int64(COLUMNS))
            return values

        return Reference(name, type_id, self.library.ggml_row_size(type_id, ctypes.c_int64(COLUMNS)), decode)


def library(variable: str, what: str) -> Ggml | None:
    if path := os.environ.get(variable):
        return Ggml(path)
    print(f"SKIPPED: the types that need {what}; set {variable} to its path", file=sys.stderr)
    return None


def references() -> Iterator[Reference]:
    for name in PACKAGE_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        yield Reference(name, kind.value, COLUMNS // weights * size, partial(gguf.quants.dequantize, qtype=kind))
    if ik := library("QUERN_IK_GGML", "ik_llama.cpp's libggml.so"):
        yield ik.reference("Q6_0", 133)


def digest(values: Any) -> str:
    """FNV-1a over the values' bits, with every NaN alike."""
    assert values.dtype == np.float32
    state = 0xCBF29CE484222325
    for bits in np.where(np.isnan(values), 0x7FC00000, values.view(np.uint32)).ravel().tolist():
        state = (state ^ bits) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def write_decoded(path: Path) -> None:
    types = json.loads(path.read_text())["types"] if path.exists() else {}
    for reference in references():
        # These are the bytes of C++'s std::mt19937(0), so the test can make them again.
        stored = np.frombuffer(np.random.RandomState(0).bytes(ROWS * reference.row_bytes), np.uint8)
        values = reference.decode(stored.reshape(ROWS, -1))
        types[reference.name] = {"id": reference.id, "row_bytes": reference.row_bytes, "digest": digest(values)}
    lines = ",\n".join(f' "{name}": {json.dumps(entry)}' for name, entry in sorted(types.items()))
    path.write_text(f'{{"rows": {ROWS}, "columns": {COLUMNS}, "types": {{\n{lines}\n}}}}\n')


def write_samples(path: Path) -> None:
    """Values to round, of every size and midway between neighbouring halves; and blocks for the writer to copy."""
    random = np.random.default_rng(0)
    halves = random.integers(0x7BFF, size=500, dtype=np.uint16)
    midpoints = (halves.view(np.float16).astype(np.float32) + (halves + 1).view(np.float16)) / 2
    values = np.concatenate([midpoints, random.standard_normal(500) * 10.0 ** random.integers(-9, 7, 500)])
    writer = gguf.GGUFWriter(path, "samples")
    writer.add_tensor("unrounded", values.astype(np.float32))
    writer.add_tensor("rounded", values.astype(np.float32).astype(np.float16))
    for kind in (gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q6_K):
        blocks = random.integers(256, size=(3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
    finish(writer)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with np.errstate(over="ignore", invalid="ignore"):
        write_decoded(FOLDER / "decoded.json")
        write_samples(FOLDER / "samples.gguf")
