"""Compares quern's speed with other engines' on the same GGUF files, and prints a Markdown table.

A peer is a `llama-bench` program that you built for this machine, with its flags:

    ./dev bench model.gguf --peer ik="PATH/llama-bench -rtr 1" --peer llama.cpp=PATH/llama-bench

Engines take turns within a round, and each round starts with the next engine, so that drift in the machine's speed
falls on all alike. A ratio is the median of the rounds' ratios. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

QUERN = Path(__file__).resolve().parent.parent / "build" / "quern"


@dataclass(frozen=True)
class Result:
    prefill: float  # tokens per second
    decode: float
    peak_bytes: int


def run_json(command: list[str]) -> tuple[Any, int]:
    """A command's JSON output, and its peak resident memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        try:
            process = subprocess.Popen(command, stdout=output, stderr=log)
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}; check the path")
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        log.seek(0)
        if status != 0:
            sys.exit(f"{log.read()}{shlex.join(command)} failed")
        # Some peers log to standard output too, before and within the JSON.
        lines = [line for line in output if line.lstrip().startswith(tuple('[]{}"'))]
        return json.loads("".join(lines)), usage.ru_maxrss * 1024


def measure_quern(program: list[str], model: Path, work: list[str]) -> Result:
    report, peak = run_json([*program, "bench", str(model), *work, "--json"])
    return Result(report["prefill_tps"], report["decode_tps"], peak)


def measure_peer(program: list[str], model: Path, work: list[str]) -> Result:
    tests, peak = run_json([*program, "-m", str(model), *work, "-o", "json"])
    prefill, decode = (next(test["avg_ts"] for test in tests if test[size] > 0) for size in ("n_prompt", "n_gen"))
    return Result(prefill, decode, peak)


def measure(model: Path, engines: dict[str, list[str]], work: list[str], rounds: int) -> dict[str, list[Result]]:
    names = list(engines)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for index in range(rounds):
        start = index % len(names)
        for name in names[start:] + names[:start]:
            result = (measure_quern if name == "quern" else measure_peer)(engines[name], model, work)
            results[name].append(result)
            print(f"{model.name} round {index + 1} {name}: {result.prefill:.1f} {result.decode:.2f}", file=sys.stderr)
    return results


def phase_cells(results: dict[str, list[Result]], name: str, phase: str) -> list[str]:
    speeds = [getattr(result, phase) for result in results[name]]
    ratios = [getattr(ours, phase) / speed for ours, speed in zip(results["quern"], speeds, strict=True)]
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [f"{statistics.median(speeds):.1f}", "" if name == "quern" else ratio]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=128)
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.prompt, options.generate) < 1:
        parser.error("rounds, threads and token counts start at 1")

    engines = {"quern": [str(QUERN)]}
    for peer in options.peer:
        name, _, command = peer.partition("=")
        if not command or name in engines:
            parser.error(f"--peer takes NAME=COMMAND with a name of its own, not {peer!r}")
        engines[name] = [os.path.expanduser(word) for word in shlex.split(command)]
    work = ["-t", str(options.threads), "-p", str(options.prompt), "-n", str(options.generate), "-r", "1"]

    header = [
        "File",
        "Engine",
        "Prefill, tokens/s",
        "quern's ratio",
        "Decode, tokens/s",
        "quern's ratio",
        "Peak - file",
    ]
    print_row(header)
    print_row(["---"] * len(header))
    for model in options.models:
        results = measure(model, engines, work, options.rounds)
        for name, runs in results.items():
            extra = max(result.peak_bytes for result in runs) - model.stat().st_size
            speeds = phase_cells(results, name, "prefill") + phase_cells(results, name, "decode")
            print_row([model.stem, name, *speeds, f"{extra / 1e6:.0f} MB"])


if __name__ == "__main__":
    main()
