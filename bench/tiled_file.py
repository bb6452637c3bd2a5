"""Writes a GGUF file of Llama 3.2 1B's shape whose matrices all have one type, in seconds.

Quantizing a whole model takes up to an hour for some types. Here a peer's ggml library quantizes 32 random rows of each
length, and they are repeated. Such a file is good only for timing.
"""

import argparse
import ctypes
import os
import random
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# fmt: off
SHARED_TYPES = {
    "F32": 0, "F16": 1, "Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12,
    "Q5_K": 13, "Q6_K": 14, "IQ2_XXS": 16, "IQ2_XS": 17, "IQ3_XXS": 18, "IQ1_S": 19, "IQ4_NL": 20, "IQ3_S": 21,
    "IQ2_S": 22, "IQ4_XS": 23, "IQ1_M": 29, "BF16": 30, "MXFP4": 39,
}
MAINLINE_TYPES = SHARED_TYPES | {"TQ1_0": 34, "TQ2_0": 35, "NVFP4": 40, "Q1_0": 41, "Q2_0": 42}
IK_TYPES = SHARED_TYPES | {
    "Q6_0": 133, "IQ1_BN": 134, "IQ2_BN": 135, "IQ2_K": 137, "IQ3_K": 138, "IQ4_K": 139, "IQ5_K": 140, "IQ6_K": 141,
    "IQ4_KS": 144, "IQ2_KS": 145, "IQ4_KSS": 146, "Q8_KV": 151, "IQ5_KS": 152, "IQ2_KT": 153, "IQ3_KT": 154,
    "IQ4_KT": 155, "IQ3_KS": 156, "IQ2_KL": 157, "IQ1_KT": 158, "IQ1_S_R4": 219, "IQ1_M_R4": 229, "Q8_K_R8": 399,
}
# fmt: on
TYPES = MAINLINE_TYPES | IK_TYPES
# ik_llama.cpp cannot look a row up in these, so the embedding, which is also the head, is Q6_K.
NO_LOOKUP = {"Q8_KV", "IQ1_S_R4", "IQ1_M_R4", "Q8_K_R8"}
TERNARY = {"IQ1_BN", "IQ2_BN"}  # their quantizers expect weights that are ternary already

MODEL = "llama-1b"
LAYERS, VOCABULARY, WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD = 16, 128256, 2048, 8192, 32, 8, 64
TILE_ROWS = 32
ALIGNMENT = 32
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


class InitParameters(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)]


@cache
def quantized_tile(library: ctypes.CDLL, type_name: str, columns: int) -> bytes:
    draws = random.Random(columns)
    values = [draws.gauss() for _ in range(TILE_ROWS * columns)]
    if type_name in TERNARY:
        values = [max(-1, min(1, round(value))) for value in values]
    weights = (ctypes.c_float * len(values))(*(value * columns**-0.5 for value in values))
    importance = (ctypes.c_float * columns)(*[1] * columns)
    blocks = ctypes.create_string_buffer(ctypes.sizeof(weights))
    library.ggml_quantize_chunk.restype = ctypes.c_size_t
    extent = map(ctypes.c_int64, (0, TILE_ROWS, columns))
    # Only ik_llama.cpp has the last parameter.
    size: int = library.ggml_quantize_chunk(TYPES[type_name], weights, blocks, *extent, importance, None)
    return blocks.raw[:size]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # columns first
    type: str
    tile: bytes
    repeats: int


def tensors(library: ctypes.CDLL, type_name: str, layers: int, vocabulary: int) -> list[Tensor]:
    def matrix(name: str, rows: int, columns: int, stored: str = type_name) -> Tensor:
        return Tensor(name, (columns, rows), stored, quantized_tile(library, stored, columns), rows // TILE_ROWS)

    def norm(name: str) -> Tensor:
        return Tensor(name, (WIDTH,), "F32", struct.pack("<f", 1) * WIDTH, 1)

    shapes = {
        "attn_q": (HEADS * HEAD, WIDTH),
        "attn_k": (KV_HEADS * HEAD, WIDTH),
        "attn_v": (KV_HEADS * HEAD, WIDTH),
        "attn_output": (WIDTH, HEADS * HEAD),
        "ffn_gate": (HIDDEN, WIDTH),
        "ffn_up": (HIDDEN, WIDTH),
        "ffn_down": (WIDTH, HIDDEN),
    }
    result = [matrix("token_embd", vocabulary, WIDTH, "Q6_K" if type_name in NO_LOOKUP else type_name)]
    for layer in range(layers):
        result += [norm(f"blk.{layer}.attn_norm"), norm(f"blk.{layer}.ffn_norm")]
        result += [matrix(f"blk.{layer}.{name}", *shape) for name, shape in shapes.items()]
    return [*result, norm("output_norm")]


Scalar = int | float | str
Setting = Scalar | list[int] | list[float] | list[str]


def settings(layers: int, vocabulary: int) -> dict[str, Setting]:
    normal, unknown, control, byte = 1, 2, 3, 6
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{value:02X}>" for value in range(256))]
    fillers = vocabulary - len(tokens)
    return {
        "general.architecture": "llama",
        "llama.block_count": layers,
        "llama.context_length": 32768,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": HIDDEN,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": HEAD,
        "llama.rope.freq_base": 5e5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens + [f"▁w{index}" for index in range(fillers)],
        "tokenizer.ggml.token_type": [unknown, control, control] + [byte] * 256 + [normal] * fillers,
        "tokenizer.ggml.scores": [0.0] * vocabulary,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


def encoded(value: Scalar) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack("<i" if isinstance(value, int) else "<f", value)


def encoded_setting(key: str, value: Setting) -> bytes:
    if isinstance(value, list):
        kind = {int: INT32, float: FLOAT32, str: STRING}[type(value[0])]
        return encoded(key) + struct.pack("<IIQ", ARRAY, kind, len(value)) + b"".join(map(encoded, value))
    return encoded(key) + struct.pack("<I", {int: UINT32, float: FLOAT32, str: STRING}[type(value)]) + encoded(value)


def write(path: Path, keys: dict[str, Setting], contents: list[Tensor]) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(contents), len(keys))
    header += b"".join(encoded_setting(key, value) for key, value in keys.items())
    offset = 0  # stays aligned, since a tile has as many rows as the alignment has bytes
    for tensor in contents:
        rank = len(tensor.shape)
        header += encoded(f"{tensor.name}.weight")
        header += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, TYPES[tensor.type], offset)
        offset += len(tensor.tile) * tensor.repeats
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for tensor in contents:
            file.writelines([tensor.tile] * tensor.repeats)
        file.flush()
        os.fsync(file.fileno())  # or the disk would be written during the rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libggml-base.so of llama.cpp, or libggml.so of ik_llama.cpp")
    parser.add_argument("type", choices=TYPES, metavar="TYPE")
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--vocabulary", type=int, default=VOCABULARY)
    options = parser.parse_args()
    if options.layers < 1 or options.vocabulary < 288 or options.vocabulary % TILE_ROWS != 0:
        parser.error(f"give at least 1 layer, and a vocabulary from 288 that is a multiple of {TILE_ROWS}")
    try:
        library = ctypes.CDLL(str(options.library.absolute()))
    except OSError as error:
        parser.error(str(error))
    library.ggml_init(InitParameters(0, None, True))  # fills its conversion tables
    sizes = options.layers, options.vocabulary
    write(options.output, settings(*sizes), tensors(library, options.type, *sizes))


if __name__ == "__main__":
    main()
