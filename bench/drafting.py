"""Times decode with and without drafting on real prompts, and prints the table for docs/drafting.md."""

import argparse
import json
import statistics
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from engines import BenchError, read_into_cache
from rounds import in_turn, ratio_cell
from serving import PATIENCE, running

FILE = '''import csv
from collections import defaultdict


def read_orders(path):
    """Returns each customer's orders, oldest first."""
    orders = defaultdict(list)
    with open(path, newline="") as source:
        for row in csv.DictReader(source):
            if row["status"] == "cancelled":
                continue
            orders[row["customer"]].append((row["date"], float(row["total"])))
    return {customer: sorted(rows) for customer, rows in orders.items()}


def monthly_totals(orders):
    totals = defaultdict(float)
    for rows in orders.values():
        for date, total in rows:
            totals[date[:7]] += total
    return dict(sorted(totals.items()))


def print_report(path):
    orders = read_orders(path)
    for month, total in monthly_totals(orders).items():
        print(f"{month}  {total:10.2f}")
    print(f"{len(orders)} customers")
'''
PROMPTS = {
    "Edit a file": f"```python\n{FILE}```\nRename read_orders to load_orders, and write out the whole file again.",
    "Free prose": "Write a long story about a lighthouse keeper who finds something unexpected on the shore.",
}


@dataclass(frozen=True)
class Reply:
    text: str
    tokens_per_second: float
    drafted: int
    accepted: int


def ask(port: int, prompt: str, tokens: int, temperature: float) -> Reply:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "seed": 1}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(body | {"temperature": temperature}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        reply = json.load(response)
    timings = reply["timings"]
    text = reply["choices"][0]["message"]["content"]
    return Reply(text, timings["predicted_per_second"], timings.get("draft_n", 0), timings.get("draft_n_accepted", 0))


def table_row(task: str, draft: str, replies: list[Reply], plain: list[Reply]) -> str:
    if any(reply.text != plain[0].text for reply in replies):
        raise BenchError(f"--draft {draft} changed the reply; report this as a bug")
    ratios = [own.tokens_per_second / other.tokens_per_second for own, other in zip(replies, plain, strict=True)]
    speed = statistics.median(reply.tokens_per_second for reply in replies)
    ratio = ratio_cell(ratios)
    accepted = f"{sum(reply.accepted for reply in replies)} of {sum(reply.drafted for reply in replies)}"
    return f"| {task} | `{Path(draft).name}` | {speed:.1f} | " + (
        "| |" if draft == "none" else f"{ratio} | {accepted} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file of a chat model, with real weights")
    parser.add_argument("--quern", default=str(Path(__file__).resolve().parent.parent / "build/quern"))
    parser.add_argument("--draft", action="append", help="as for quern; may be repeated (default: auto)")
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-n", type=int, default=256, help="the most tokens in a reply")
    parser.add_argument("-t", default="2", help="threads")
    arguments = parser.parse_args()

    read_into_cache(arguments.model)
    drafts = ["none", *(arguments.draft or ["auto"])]
    print("| Prompt | `--draft` | Tokens/s | Ratio | Accepted |\n|---|---|---|---|---|")
    for task, prompt in PROMPTS.items():
        replies: dict[str, list[Reply]] = {draft: [] for draft in drafts}
        for index in range(arguments.rounds):
            for draft in in_turn(drafts, index):
                # Each reply has a new server, which has learned nothing about its drafts.
                command = [arguments.quern, "serve", str(arguments.model), "-t", arguments.t, "--draft", draft]
                with running(command) as port:
                    replies[draft].append(ask(port, prompt, arguments.n, arguments.temp))
        for draft in drafts:
            print(table_row(task, draft, replies[draft], replies["none"]), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
