"""Rewrites tests/data/blocks: what each type's reference decodes random bytes to, and how NumPy rounds to F16.

Types that the gguf package lacks need a shared library, named by an environment variable. Without it, they keep their
present entries.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from tiny_models.files import finish

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "blocks"
ROWS, COLUMNS = 512, 512

PACKAGE_TYPES = (
    "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S "
    "IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"
)
IK_TYPES = (
    "Q6_0 Q8_KV IQ2_K IQ3_K IQ4_K IQ5_K IQ6_K IQ2_KS IQ3_KS IQ4_KS IQ5_KS IQ4_KSS IQ2_KL IQ1_KT IQ2_KT IQ3_KT IQ4_KT"
)
INTERNAL = 0xFFFF0000


@dataclass
class Reference:
    name: str
    id: int
    row_bytes: int
    decode: Callable[[Any], Any]  # from [ROWS, row_bytes] to F32 values, in order


class InitParams(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)]


class Ggml:
    """A build of ggml. It spells a type's name in its own case, and names the decoding function after it."""

    def __init__(self, path: str, ids: range) -> None:
        self.library = ctypes.CDLL(path)
        self.library.ggml_init(InitParams(1 << 20))  # fills the table that it converts F16 with
        self.library.ggml_type_name.restype = ctypes.c_char_p
        names = {type_id: self.library.ggml_type_name(type_id) for type_id in ids}
        self.types = {name.decode().upper(): (type_id, name.decode()) for type_id, name in names.items() if name}

    def decode(self, name: str, rows: Any, columns: int = COLUMNS) -> Any:
        function = self.library[f"dequantize_row_{self.types[name][1]}"]
        values = np.empty((len(rows), columns), np.float32)
        for row, out in zip(np.ascontiguousarray(rows), values, strict=True):
            function(row.ctypes, out.ctypes, ctypes.c_int64(columns))
        return values

    def reference(self, name: str) -> Reference:
        type_id = self.types[name][0]
        row_bytes = self.library.ggml_row_size(type_id, ctypes.c_int64(COLUMNS))
        return Reference(name, type_id, row_bytes, partial(self.decode, name))


def ollama_mxfp4(rows: Any) -> Any:
    """Ollama moves the nibbles to llama.cpp's order as it loads them (ml/backend/ggml/ggml.go)."""
    blocks = rows.reshape(-1, 17).copy()
    nibbles = np.stack([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], axis=-1).reshape(-1, 32)
    blocks[:, 1:] = nibbles[:, :16] | nibbles[:, 16:] << 4
    return gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType.MXFP4)


def scaled_e4m3(weights: int, rows: Any) -> Any:
    blocks = rows.reshape(-1, 4 + weights)
    values = torch.tensor(blocks[:, 4:]).view(torch.float8_e4m3fn).float().numpy()
    return values * blocks[:, :4].copy().view(np.float32)


def scaled_nvfp4(rows: Any) -> Any:
    """The package gives the levels and the scales apart, since the row's scale multiplies the others first."""
    levels, halves = rows[:, 4:].reshape(-1, 36).copy(), rows[:, 4:].reshape(-1, 36).copy()
    levels[:, :4], halves[:, 4:] = 0x40, 0x11  # a scale of 2, and levels of a half
    decode = partial(gguf.quants.dequantize, qtype=gguf.GGMLQuantizationType.NVFP4)
    return decode(halves).reshape(ROWS, -1) * rows[:, :4].copy().view(np.float32) * decode(levels).reshape(ROWS, -1)


def bitnet(ik: Ggml, name: str, step: np.dtype[Any], rows: Any) -> Any:
    """The library's function decodes only the blocks, and leaves the row's step to its caller."""
    return ik.decode(name, rows[:, step.itemsize :]) * rows[:, : step.itemsize].copy().view(step).astype(np.float32)


def interleaved(ik: Ggml, name: str, fields: list[int], rows: Any) -> Any:
    """Four rows become their F16 steps, then for each block each of its fields from all four."""
    steps = rows[:, :2].reshape(-1, 8)
    blocks = rows[:, 2:].reshape(len(steps), 4, -1, sum(fields)).transpose(0, 2, 1, 3)
    parts = [part.reshape(*part.shape[:2], -1) for part in np.split(blocks, np.cumsum(fields)[:-1], axis=-1)]
    return ik.decode(name, np.hstack([steps, np.concatenate(parts, axis=-1).reshape(len(steps), -1)]), 4 * COLUMNS)


def library(variable: str, what: str, ids: range) -> Ggml | None:
    if path := os.environ.get(variable):
        return Ggml(path, ids)
    print(f"SKIPPED: the types that need {what}; set {variable} to its path", file=sys.stderr)
    return None


def references() -> Iterator[Reference]:
    for name in PACKAGE_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        yield Reference(name, kind.value, COLUMNS // weights * size, partial(gguf.quants.dequantize, qtype=kind))
    yield Reference("MXFP4_OLLAMA", 4, COLUMNS // 32 * 17, ollama_mxfp4)
    yield Reference("NVFP4_SCALED", INTERNAL + 4, 4 + COLUMNS // 64 * 36, scaled_nvfp4)
    for type_id, weights in ((INTERNAL + 2, 32), (INTERNAL + 3, 128)):
        yield Reference(
            f"F8_E4M3_{weights}", type_id, COLUMNS // weights * (4 + weights), partial(scaled_e4m3, weights)
        )
    if mainline := library("QUERN_GGML", "the libggml-base.so of a llama.cpp that has Q2_0", range(41, 43)):
        yield from map(mainline.reference, ("Q1_0", "Q2_0"))
    if ik := library("QUERN_IK_GGML", "ik_llama.cpp's libggml.so", range(133, 230)):
        yield from map(ik.reference, IK_TYPES.split())
        for name, step in (("IQ1_BN", "float16"), ("IQ2_BN", "float32")):
            yield replace(ik.reference(name), decode=partial(bitnet, ik, name, np.dtype(step)))
        for type_id, name, fields in ((INTERNAL, "IQ1_S", [1, 1, 1, 1, 2]), (INTERNAL + 1, "IQ1_M", [1] * 7)):
            decode = partial(interleaved, ik, f"{name}_R4", fields)
            yield replace(ik.reference(f"{name}_R4"), name=f"{name}_32", id=type_id, decode=decode)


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
