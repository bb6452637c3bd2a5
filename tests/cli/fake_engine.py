"""Stands in for quern or a peer's program, by the name that it is run under, and prints as that program does.

script.json, above its folder, has each engine's speeds for successive runs, or how it fails. Calls go to calls.log.
"""

import json
import os
import sys
from pathlib import Path

folder, program, words = Path(sys.argv[0]).parent, Path(sys.argv[0]).name, sys.argv[1:]
engine, log = folder.name, folder.parent / "calls.log"


def value(flag: str) -> int:
    return int(words[words.index(flag) + 1])


if words == ["--help"]:
    print("  -d, --n-depth <n>" if engine == "main" else "  -gp <pp,tg>")
    sys.exit()
if words[0] == "tokenize":
    print([1] * ("--bos" in words) + list(sys.stdin.read().encode()))
    sys.exit()

turn = sum(line.startswith(f"{engine}/") for line in log.read_text().splitlines())
with log.open("a") as calls:
    print(f"{engine}/{program}", *(Path(word).name for word in words), file=calls)
script = json.loads((folder.parent / "script.json").read_text())[engine]
step = script[turn % len(script)]
if step == "crash":
    os.abort()
if isinstance(step, str):
    sys.exit(step)
prefill, decode = step

if "-l" in words:
    print("a log line\n" + chr(int(words[words.index("-l") + 1].partition("+")[0])))
elif program == "quern":
    rates = {"decode_gbps": decode, "read_ceiling_gbps": 25}
    print(json.dumps({"prefill_tps": prefill, "decode_tps": decode, "peak_memory_bytes": 71e6} | rates))
elif program == "llama-bench":
    tests = [
        {"n_prompt": value("-p"), "n_gen": 0, "samples_ts": str([1] * (value("-r") - 1) + [prefill])},
        {"n_prompt": 0, "n_gen": value("-n"), "samples_ts": str([1] * (value("-r") - 1) + [decode])},
    ]
    text = json.dumps([test for test in tests if test["n_prompt"] + test["n_gen"]], indent=2)
    text = text.replace('"[', "[").replace(']"', "]")  # a list is on one line
    print(text.replace("[", "======= a log line\n[\n============ Repacked 28 tensors", 1))
elif program == "llama-sweep-bench":
    print("|    PP |     TG |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |", file=sys.stderr)
    print("|-------|--------|--------|----------|----------|----------|----------|", file=sys.stderr)
    for depth in range(0, value("-c"), value("-ub") * value("--sweep-stride")):
        speeds = (prefill, decode) if depth else (999, 999)
        print(
            f"|   512 |    128 | {depth:6} |    1.000 | {speeds[0]:8.2f} | 1.000 | {speeds[1]:8.2f} |", file=sys.stderr
        )
else:
    stream = sys.stdout if engine == "main" else sys.stderr
    print(
        "|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |",
        file=stream,
    )
    print(
        f"|     8 |     32 | {value('-npl'):4} |    320 | 1.000 | 999.00 | 1.000 | {decode:8.2f} | 2.000 | 999.00 |",
        file=stream,
    )
