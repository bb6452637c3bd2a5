"""Writes small image files to tests/data/images, and records what Pillow and transformers make of them.

Results are kept as digests. Inputs that need no file come from `noise`, which tests/image/fixtures.h repeats.
"""

import io
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb
from transformers.models.mllama.image_processing_pil_mllama import MllamaImageProcessorPil

Array = Any
Case = dict[str, object]
Files = Iterator[tuple[str, bytes]]

FOLDER = Path(__file__).parent.parent / "tests" / "data" / "images"
WIDTH, HEIGHT = 19, 11  # no multiple of a JPEG block, an interlace step or the pixels in a byte
MEAN = [0.48145466, 0.4578275, 0.40821073]
DEVIATION = [0.26862954, 0.26130258, 0.27577711]

# Name: the colour type, its channels and its bit depths.
PNG_KINDS = {
    "grey": (0, 1, [1, 2, 4, 8, 16]),
    "rgb": (2, 3, [8, 16]),
    "palette": (3, 1, [1, 2, 4, 8]),
    "grey-alpha": (4, 2, [8, 16]),
    "rgba": (6, 4, [8, 16]),
}
# Left, top, and the steps across and down.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def digest(data: bytes) -> int:
    """32-bit FNV-1a."""
    value = 2166136261
    for byte in data:
        value = (value ^ byte) * 16777619 % 2**32
    return value


def noise(width: int, height: int, channels: int = 3, bits: int = 8) -> Array:
    index = np.arange(width * height * channels, dtype=np.uint32)
    values = (index * index + index) * np.uint32(2654435761) >> (32 - bits)
    return values.astype(np.uint8 if bits <= 8 else np.uint16).reshape(height, width, channels)


def saved(mode: str, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    Image.frombytes(mode, (WIDTH, HEIGHT), noise(WIDTH, HEIGHT, len(mode)).tobytes()).save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int) -> bytes:
    """Odd orientations are little-endian, and the tag is not the first."""
    tags = Image.Exif()
    tags.endian = "<" if orientation % 2 else ">"
    tags[0x10F] = "maker"
    tags[0x112] = orientation
    return bytes(tags.tobytes())


def chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_header(width: int, height: int, bits: int, colour_type: int, interlaced: bool = False) -> bytes:
    return b"\x89PNG\r\n\x1a\n" + chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced)
    )


def png(kind: str, bits: int, interlaced: bool = False, before: bytes = b"", after: bytes = b"") -> bytes:
    """Pillow cannot write most of these. `before` and `after` are chunks that go around the pixels."""
    colour_type, channels, _ = PNG_KINDS[kind]
    samples = noise(WIDTH, HEIGHT, channels, bits)
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            rows += b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes()
    palette = chunk(b"PLTE", noise(2**bits, 1).tobytes()) if kind == "palette" else b""
    header = png_header(WIDTH, HEIGHT, bits, colour_type, interlaced)
    return header + palette + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")


def png_files() -> Files:
    for kind, (_, _, depths) in PNG_KINDS.items():
        for bits in depths:
            yield f"{kind}-{bits}.png", png(kind, bits)
        yield f"{kind}-{depths[0]}-interlaced.png", png(kind, depths[0], interlaced=True)
    for kind, channels in [("grey", 1), ("rgb", 3)]:
        clear_colour = noise(WIDTH, HEIGHT, channels)[2, 3].astype(">u2").tobytes()
        yield f"{kind}-8-trns.png", png(kind, 8, before=chunk(b"tRNS", clear_colour))
    yield "palette-4-trns.png", png("palette", 4, before=chunk(b"tRNS", bytes(range(0, 250, 25))))
    yield "gamma.png", png("rgb", 8, before=chunk(b"gAMA", struct.pack(">I", 100000)))
    yield "late-exif.png", png("grey", 8, after=chunk(b"eXIf", exif(6).removeprefix(b"Exif\0\0")))


def jpeg_files() -> Files:
    for subsampling in ["4:4:4", "4:2:2", "4:2:0"]:
        yield f"baseline-{subsampling.replace(':', '')}.jpg", saved("RGB", "JPEG", subsampling=subsampling)
    yield "progressive.jpg", saved("RGB", "JPEG", progressive=True)
    yield "restarts.jpg", saved("RGB", "JPEG", restart_marker_blocks=1)
    yield "rgb.jpg", saved("RGB", "JPEG", keep_rgb=True)
    yield "grey.jpg", saved("L", "JPEG")
    yield "stray-bytes.jpg", saved("L", "JPEG").replace(b"\xff\xda", b"\0\0\0\xff\xda")
    cmyk = saved("CMYK", "JPEG")
    yield "cmyk.jpg", cmyk
    transform = cmyk.index(b"Adobe") + 11
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]


def webp_files() -> Files:
    for mode in ["RGB", "RGBA"]:
        yield f"lossy-{mode.lower()}.webp", saved(mode, "WEBP")
        yield f"lossless-{mode.lower()}.webp", saved(mode, "WEBP", lossless=True)
    # The clear border makes the first frame smaller than the canvas.
    first = ImageOps.expand(Image.fromarray(noise(9, 5, 4)), 4)
    file = io.BytesIO()
    first.save(file, "WEBP", save_all=True, append_images=[Image.new("RGBA", first.size, "red")], lossless=True)
    yield "animation.webp", file.getvalue()


def turned_files() -> Files:
    for orientation in range(1, 9):
        for suffix, kind in [("jpg", "JPEG"), ("png", "PNG"), ("webp", "WEBP")]:
            yield f"turned-{orientation}.{suffix}", saved("L", kind, exif=exif(orientation), optimize=True)


def refused_files() -> Files:
    yield "huge.png", png_header(20000, 20000, 8, 2) + chunk(b"IDAT", b"")
    yield "long.png", png_header(2**31 - 1, 1, 8, 2) + chunk(b"IDAT", b"")
    yield "huge.jpg", saved("L", "JPEG").replace(struct.pack(">HH", HEIGHT, WIDTH), struct.pack(">HH", 20000, 20000))
    animation = dict(webp_files())["animation.webp"]
    yield "huge.webp", animation[:24] + (20000 - 1).to_bytes(3, "little") * 2 + animation[30:]

    # A first scan that claims full precision may legally be repeated.
    progressive = saved("L", "JPEG", progressive=True)
    start = progressive.index(b"\xff\xda")
    scan = bytearray(progressive[start : progressive.index(b"\xff\xc4", start)])
    scan[9] = 0
    yield "many-scans.jpg", progressive[:start] + scan * 101 + b"\xff\xd9"


def decode_case(name: str, file: bytes) -> Case:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # Pillow would clip these at 255, which turns nearly all of them white
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return {"file": name, "size": image.size, "digest": digest(convert_to_rgb(image, return_numpy=True).tobytes())}


def resize_cases() -> Iterator[Case]:
    sizes = [(1, 1), (1, 50), (50, 1), (7, 5), (40, 31), (40, 90), (97, 31), (33, 400), (301, 203)]
    for source in sizes:
        for target in sizes[:-2]:
            resized = Image.fromarray(noise(*source)).resize(target, Image.Resampling.BILINEAR)
            yield {"from": source, "to": target, "digest": digest(resized.tobytes())}


def tiling_cases() -> Iterator[Case]:
    tile = 14
    exact = [(14, 14), (28, 14), (14, 42), (28, 28), (56, 14), (14, 56)]
    growing = [(1, 1), (5, 9), (13, 13), (11, 3), (15, 14), (14, 15), (20, 27), (40, 9), (9, 50)]
    shrinking = [(29, 28), (57, 14), (100, 100), (200, 90), (90, 200), (333, 77), (49, 49), (61, 400)]
    slivers = [(1, 14), (1, 30), (1, 3000), (3000, 1), (2, 57)]
    for most_tiles in [1, 4, 6]:
        processor = MllamaImageProcessorPil(
            size={"height": tile, "width": tile}, max_image_tiles=most_tiles, image_mean=MEAN, image_std=DEVIATION
        )
        for size in exact + growing + shrinking + slivers:
            result = processor([[Image.fromarray(noise(*size))]])
            tiles = int(result["num_tiles"][0][0])
            yield {
                "size": size,
                "tile_size": tile,
                "most_tiles": most_tiles,
                "grid": int(result["aspect_ratio_ids"][0][0]) - 1,
                "tiles": tiles,
                "digest": digest(result["pixel_values"][0][0][:tiles].astype("<f4").tobytes()),
            }


def main() -> None:
    readable = dict([*jpeg_files(), *png_files(), *webp_files(), *turned_files()])
    for name, file in [*readable.items(), *refused_files()]:
        (FOLDER / name).write_bytes(file)
    groups = {
        "decode": [decode_case(name, file) for name, file in readable.items()],
        "resize": list(resize_cases()),
        "tiling": list(tiling_cases()),
    }
    parts = [f'"{name}": [\n' + ",\n".join(map(json.dumps, cases)) + "\n]" for name, cases in groups.items()]
    (FOLDER / "expected.json").write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main()
