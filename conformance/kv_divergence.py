"""Prints the table of KL divergence for each KV type, with and without the rotation, in docs/quantization.md.

Usage: kv_divergence.py [--chunks N] MODEL...
"""

import argparse
import json
import subprocess

import texts
from programs import QUERN

BITS = {"f16": 16.0, "q8_0": 8.5, "q4_0": 4.5}
PAIRS = [("f16", "f16"), ("q8_0", "q8_0"), ("q8_0", "q4_0"), ("q4_0", "q8_0"), ("q4_0", "q4_0")]


def divergence(model: str, chunks: int, flags: list[str]) -> str:
    command = [QUERN, "perplexity", model, "--against", model, "-f", str(texts.EVALUATE.path()), "--json"]
    report = json.loads(subprocess.check_output([*command, "--chunks", str(chunks), *flags]))
    return f"{report['kl']:.3g} ± {report['kl_error']:.1g}"


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+")
    parser.add_argument("--chunks", type=int, default=6)
    arguments = parser.parse_args()
    runs = [(model, rotation) for model in arguments.models for rotation in ("on", "off")]
    print_row(["K", "V", "Bits", *(model if rotation == "on" else "not rotated" for model, rotation in runs)])
    print("|---" * (3 + len(runs)) + "|")
    for keys, values in PAIRS:
        cells = [keys, values, f"{(BITS[keys] + BITS[values]) / 2:g}"]
        for model, rotation in runs:
            flags = ["-ctk", keys, "-ctv", values, "--kv-rotation", rotation]
            cells.append("" if (keys, rotation) == ("f16", "off") else divergence(model, arguments.chunks, flags))
        print_row(cells)


if __name__ == "__main__":
    main()
