#!/usr/bin/env python3
"""Measure a model on two ranks against one process, or count what travels and project it. docs/distributed.md has both.

ranks.py speed MODEL [--two-hosts]
ranks.py traffic
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
QUERN = str(ROOT / "build/quern")
Report = dict[str, Any]


def mpirun(ranks: int) -> list[str]:
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(ranks)]


def bench(launcher: list[str], *flags: object) -> Report:
    command = [*launcher, QUERN, "bench", *map(str, flags), "--device", "cpu", "--json", "--no-ceilings"]
    report: Report = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
    return report


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def speed(model: str, rounds: int, two_hosts: bool) -> None:
    launcher = [str(ROOT / "tools/two_hosts.sh")] if two_hosts else mpirun(2)
    work = [model, "-p", 2048, "-n", 64, "-r", 1]
    ways: dict[str, tuple[list[str], list[object]]] = {
        "one thread": ([], ["-t", 1]),
        "two threads": ([], ["-t", 2]),
        "layer": (launcher, ["-t", 1, "--split", "layer"]),
        "tensor": (launcher, ["-t", 1, "--split", "tensor"]),
    }
    runs = [{name: bench(start, *work, *flags) for name, (start, flags) in ways.items()} for _ in range(rounds)]
    for name in ways:
        print(name)
        for phase, base in (("prefill", "one thread"), ("decode", "two threads")):
            rates = [run[name][f"{phase}_tps"] for run in runs]
            ratios = [run[name][f"{phase}_tps"] / run[base][f"{phase}_tps"] for run in runs]
            sent = [runs[0][name].get(f"{phase}_{what}_per_token", 0) for what in ("sent_bytes", "messages")]
            print(f"  {phase}: {spread(rates)} tokens/s, {spread(ratios)} of {base}, bytes and messages {sent}")
        peaks = runs[0][name].get("peak_memory_bytes_by_rank", [runs[0][name]["peak_memory_bytes"]])
        whole = runs[0]["one thread"]["peak_memory_bytes"]
        print("  memory:", ", ".join(f"{peak / 1e6:.0f} MB ({peak / whole:.1%})" for peak in peaks), flush=True)


class Large(NamedTuple):
    name: str
    shape: str
    changes: Report
    layers: int
    bytes_read: float  # for each token, at 4.9 bits a weight


# Traffic depends on the width, the vocabulary and the heads. The rest is shrunk, so that 16 ranks fit on one machine.
LARGE = [
    Large("70B", "llama-3.1-8b", {"hidden_size": 8192, "num_attention_heads": 64, "intermediate_size": 4096}, 80, 43e9),
    Large(
        "671B",
        "deepseek-v2-lite",
        {"hidden_size": 7168, "num_attention_heads": 128, "num_key_value_heads": 128, "q_lora_rank": 1536}
        | {"vocab_size": 129280, "n_routed_experts": 16, "moe_intermediate_size": 2048, "first_k_dense_replace": 0},
        61,
        23e9,
    ),
]
MEMORY_RATE = 100e9
LINKS = {"10 GbE": (50e-6, 1.2e9), "100 Gb InfiniBand": (3e-6, 12e9)}  # seconds for a round, and bytes a second


def decode_traffic(large: Large, layers: int, ranks: int, split: str) -> tuple[float, float]:
    config = json.loads((ROOT / f"bench/shapes/{large.shape}.json").read_text()) | large.changes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "config.json"
        path.write_text(json.dumps(config | {"num_hidden_layers": layers}))
        work = [path, "--random-weights", "--quant", "Q4_0", "-p", 0, "-n", 64, "-r", 1, "-t", 1, "-b", 8]
        report = bench(mpirun(ranks), *work, "--split", split, "--tensor-split", ",".join("1" * ranks))
    return report["decode_sent_bytes_per_token"], report["decode_messages_per_token"]


def traffic() -> None:
    for large in LARGE:
        hop_bytes, hop_messages = decode_traffic(large, 2, 2, "layer")
        for ranks in (2, 4, 8, 16):
            one, two = (decode_traffic(large, layers, ranks, "tensor") for layers in (1, 2))
            sent, messages = (a + (large.layers - 1) * (b - a) for a, b in zip(one, two, strict=True))
            logits = 2 * one[0] - two[0]  # all of which rank 0 receives
            rounds = large.layers * (two[1] - one[1]) / (ranks * (ranks - 1)) + 2
            reading = large.bytes_read / MEMORY_RATE
            rates = [
                1 / (reading / ranks + rounds * latency + ((sent - logits) / ranks + logits) / rate)
                for latency, rate in LINKS.values()
            ]
            latency, rate = LINKS["10 GbE"]
            pipeline = 1 / (reading + ranks * latency + (ranks - 1) * hop_bytes / rate)
            print(
                f"| {large.name} | {ranks} | {(ranks - 1) * hop_bytes / 1e3:.0f} kB | {(ranks - 1) * hop_messages:.0f} "
                f"| {pipeline:.1f} | {sent / 1e6:.0f} MB | {round(messages, -1):,.0f} "
                f"| {rates[0]:.1f} | {rates[1]:.1f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("model")
    timing.add_argument("--rounds", type=int, default=5)
    timing.add_argument("--two-hosts", action="store_true", help="over TCP, between network namespaces")
    commands.add_parser("traffic")
    arguments = parser.parse_args()
    if arguments.command == "speed":
        speed(arguments.model, arguments.rounds, arguments.two_hosts)
    else:
        traffic()


if __name__ == "__main__":
    main()
