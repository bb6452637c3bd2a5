"""Rewrites tests/data/forms: the values of the stored forms that quern rearranges while loading.

The GGUF types need ik_llama.cpp's libggml.so, named by QUERN_IK_GGML. Without it, they keep their present entries.
"""

import ctypes
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from make_block_fixtures import Ggml, digest, library
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "forms"
SHAPE = (2, 32, 512)

INTERLEAVED = (
    "Q4_0_R8 Q5_0_R4 Q6_0_R4 Q8_0_R8 Q8_K_R8 Q8_K_R16 Q8_KV_R8 IQ2_BN_R4 Q2_K_R4 Q3_K_R4 Q4_K_R4 Q5_K_R4 "
    "Q6_K_R4 IQ4_NL_R4 IQ4_XS_R8 IQ2_K_R4 IQ3_K_R4 IQ4_K_R4 IQ5_K_R4 IQ4_KS_R4 IQ5_KS_R4 IQ1_S_R4 IQ1_M_R4 "
    "IQ2_XXS_R4 IQ2_XS_R4 IQ2_S_R4 IQ3_XXS_R4 IQ3_S_R4"
)
# With the library's name, the base type and the rows in a group. Its decoder for MXFP4_R8 writes past the end.
UNDECODED = {
    "Q4_0_4_4": ("Q4_0_4X4", "Q4_0", 4),
    "Q4_0_4_8": ("Q4_0_4X8", "Q4_0", 4),
    "Q4_0_8_8": ("Q4_0_8X8", "Q4_0", 8),
    "MXFP4_R8": ("MXFP4_R8", "MXFP4", 8),
}

Entry = dict[str, Any]


def described(values: Any, **more: Any) -> Entry:
    """Zeros count alike, and so does all that is not finite: ik_llama.cpp's own twin decoders differ in those."""
    values = np.asarray(values, np.float32)
    return {"shape": values.shape, "digest": digest(np.where(np.isfinite(values), values + 0, np.nan)), **more}


def random_bytes(count: int) -> Any:
    """Those of C++'s std::mt19937(0), so the test can make them again."""
    return np.frombuffer(np.random.RandomState(0).bytes(count), np.uint8)


def sizes(*values: int) -> list[ctypes.c_int64]:
    return [ctypes.c_int64(value) for value in values]


def decoded_by_ik(ik: Ggml) -> Iterator[tuple[str, Entry]]:
    rows, columns = SHAPE[0] * SHAPE[1], SHAPE[2]
    for name in INTERLEAVED.split():
        reference, group = ik.reference(name), int(name.rpartition("R")[2])
        stored = random_bytes(rows * ik.library.ggml_row_size(reference.id, *sizes(columns)))
        values = ik.decode(name, stored.reshape(rows // group, -1), group * columns)
        yield name, described(values.reshape(SHAPE), id=reference.id, bytes=stored.size)

    stored, values = random_bytes(rows * columns // 4 + 32), np.empty(SHAPE, np.float32)
    ik.library.dequantize_row_ms_i2s(stored.ctypes, values.ctypes, *sizes(values.size))
    yield "I2_S", described(values, id=ik.types["I2_S"][0], bytes=stored.size)


def quantized(ik: Ggml, name: str, groups: Any) -> Any:
    """From [groups, rows, columns] to each group's bytes."""
    _, rows, columns = groups.shape
    stored = np.zeros((len(groups), rows * ik.library.ggml_row_size(ik.types[name][0], *sizes(columns))), np.uint8)
    for group, out in zip(groups, stored, strict=True):
        ik.library[f"quantize_{name.lower()}"](group.ctypes, out.ctypes, *sizes(rows, columns), None, None)
    return stored


def written_by_ik(ik: Ggml) -> Iterator[tuple[str, Entry]]:
    """It has no working decoder for these, so it writes the same values in them and in their base types."""
    random = np.random.default_rng(0)
    bits = random.integers(2**16, size=(2, 16, 6), dtype=np.uint16)
    stored = np.empty_like(bits)
    ik.library.repack_bf16_bf16_r16(bits.ctypes, stored.ctypes, *sizes(32, 6))
    values = (bits.astype(np.uint32) << 16).view(np.float32)
    yield "BF16_R16", described(values, id=ik.types["BF16_R16"][0], hex=stored.tobytes().hex())

    source = random.standard_normal((2, 8, 64), np.float32)
    for name, (own_name, base, group) in UNDECODED.items():
        values = ik.decode(base, quantized(ik, base, source.reshape(16, 1, 64)), 64).reshape(source.shape)
        stored = quantized(ik, own_name, source.reshape(-1, group, 64))
        yield name, described(values, id=ik.types[own_name][0], hex=stored.tobytes().hex())


def fp8(*shape: int) -> Any:
    return torch.randint(256, shape, dtype=torch.uint8).view(torch.float8_e4m3fn)


def exponents(*shape: int) -> Any:
    return torch.randint(110, 140, shape, dtype=torch.uint8)


def tiled(codes: Any, scales: Any, tile: tuple[int, int]) -> Any:
    """transformers takes only whole tiles, so those at the edges are filled out."""
    rows, columns = codes.shape[-2:]
    padded = torch.nn.functional.pad(codes.float(), (0, -columns % tile[1], 0, -rows % tile[0]))
    return Fp8Dequantize(None)._dequantize_one(padded, scales, torch.float32)[..., :rows, :columns]


def fp8_folder() -> tuple[Entry, Entry, Entry]:
    tile = (2, 128)
    stored: Entry = {"plain.weight": torch.rand(3), "whole.input_scale": torch.rand(())}
    values = {"plain.weight": stored["plain.weight"]}
    for name, codes, scales, covered in (
        ("whole.weight", fp8(4, 256), torch.rand(2, 2), tile),
        ("part_rows.weight", fp8(3, 256), torch.rand(2, 2).bfloat16(), tile),
        ("part_columns.weight", fp8(3, 160), torch.rand(2, 2), tile),
        ("odd_columns.weight", fp8(3, 131), torch.rand(2, 2), tile),
        ("exponents.weight", fp8(4, 128), exponents(2, 1), tile),
        ("experts", fp8(2, 3, 128), torch.rand(2, 2, 1), tile),
        ("one_scale.weight", fp8(3, 256), torch.rand(()), (3, 256)),
    ):
        stored |= {name: codes, f"{name}_scale_inv": scales}
        values[name] = tiled(codes, scales, covered)
    return {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": tile}, stored, values


def mxfp4_folder() -> tuple[Entry, Entry, Entry]:
    blocks, scales = fp8(2, 3, 4, 16).view(torch.uint8), exponents(2, 3, 4)
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    return {"quant_method": "mxfp4"}, {"experts_blocks": blocks, "experts_scales": scales}, {"experts": values}


def compressed_folder() -> tuple[Entry, Entry, Entry]:
    packed, powers = fp8(3, 32).view(torch.uint8), exponents(3, 2)
    stored = {"fp4.weight_packed": packed, "fp4.weight_scale": powers}
    values = {"fp4.weight": tiled(unpack_fp4_from_uint8(packed, 3, 64), decompress_mx_scale(powers), (1, 32))}
    groups = {"fp4": {"num_bits": 4, "strategy": "group", "group_size": 32}}
    for name, settings, scales, tile in (
        ("tensor", {}, torch.rand(1, 1).half(), (4, 128)),
        ("channel", {}, torch.rand(4, 1).bfloat16(), (1, 128)),
        ("group", {"group_size": 16}, torch.rand(4, 8), (1, 16)),
        ("block", {"block_structure": [2, 64]}, torch.rand(2, 2), (2, 64)),
    ):
        groups[name] = {"num_bits": 8, "strategy": name, **settings}
        stored |= {f"{name}.weight": (codes := fp8(4, 128)), f"{name}.weight_scale": scales}
        values[f"{name}.weight"] = tiled(codes, scales, tile)
    described_groups = {name: {"weights": {"type": "float", "symmetric": True} | own} for name, own in groups.items()}
    config = {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": described_groups}
    return config, stored, values


def write_entries(path: Path, entries: dict[str, Entry]) -> None:
    lines = ",\n".join(f' "{name}": {json.dumps(entry)}' for name, entry in sorted(entries.items()))
    path.write_text(f"{{\n{lines}\n}}\n")


def write_folder(folder: Path, config: Entry, stored: Entry, values: Entry) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}) + "\n")
    save_file(stored, folder / "model.safetensors")
    write_entries(folder / "expected.json", {name: described(tensor.numpy()) for name, tensor in values.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    write_folder(FOLDER / "fp8", *fp8_folder())
    write_folder(FOLDER / "mxfp4", *mxfp4_folder())
    write_folder(FOLDER / "compressed-tensors", *compressed_folder())
    if ggml := library("QUERN_IK_GGML", "ik_llama.cpp's libggml.so", range(400)):
        with np.errstate(invalid="ignore"):
            write_entries(FOLDER / "gguf.json", dict([*decoded_by_ik(ggml), *written_by_ik(ggml)]))
