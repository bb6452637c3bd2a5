"""Times `quern serve` and llama-server under several clients at once, and prints the table for docs/performance.md."""

import argparse
import http.client
import json
import random
import shlex
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path

from engines import BenchError, read_into_cache
from results import OURS
from rounds import in_turn, ratio_cell

PATIENCE = 600


@dataclass(frozen=True)
class Load:
    """Each client sends its next request when the last has ended. No two prompts share a start."""

    clients: int
    requests: int  # for each client
    prompt_tokens: int
    output_tokens: int  # on average; they vary by a quarter, so that later prompts arrive among streams


@dataclass(frozen=True)
class Figures:
    tokens_per_second: float  # generated, over the whole time
    first_token: float  # the median, in seconds
    gap: float  # the 99th percentile of the seconds between one stream's tokens


def post(port: int, prompt: list[int], output_tokens: int) -> list[float]:
    """When the request was sent, and then when each event with tokens came."""
    body = {"prompt": prompt, "n_predict": output_tokens, "ignore_eos": True, "stream": True, "seed": 1}
    body |= {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    times = [time.perf_counter()]
    connection.request("POST", "/completion", json.dumps(body), {"Content-Type": "application/json"})
    event = {}
    for line in connection.getresponse():
        if line.startswith(b"data: "):
            event = json.loads(line[6:])
            if not event.get("stop", True):
                times.append(time.perf_counter())
    connection.close()
    if (event.get("tokens_predicted"), event.get("tokens_evaluated")) != (output_tokens, len(prompt)):
        raise BenchError(f"a reply was not of the length asked for; it ended with {event}")
    return times


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


@contextmanager
def running(command: list[str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not is_ready(port):
                if server.poll() is not None:
                    raise BenchError(f"{shlex.join(command)} ended; run it to see why")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def measure(port: int, load: Load) -> Figures:
    choose = random.Random(0)
    firsts = iter(range(1000, 2000))

    def request() -> tuple[list[int], int]:
        prompt = [next(firsts), *choose.choices(range(2000, 20000), k=load.prompt_tokens - 1)]
        return prompt, round(load.output_tokens * choose.uniform(0.75, 1.25))

    post(port, request()[0], 4)  # a warm-up
    scripts = [[request() for _ in range(load.requests)] for _ in range(load.clients)]
    start = time.perf_counter()
    with ThreadPoolExecutor(load.clients) as clients:
        replies = [
            times for done in clients.map(lambda script: [post(port, *r) for r in script], scripts) for times in done
        ]
    seconds = time.perf_counter() - start
    gaps = [later - earlier for times in replies for earlier, later in pairwise(times[1:])]
    return Figures(
        sum(tokens for script in scripts for _, tokens in script) / seconds,
        statistics.median(times[1] - times[0] for times in replies),
        statistics.quantiles(gaps, n=100)[98],
    )


def table(rounds: list[dict[str, Figures]]) -> str:
    lines = ["| Server | Tokens/s in all | quern's ratio | First token, s | p99 gap, s |", "|---|---|---|---|---|"]
    for name in rounds[0]:
        runs = [figures[name] for figures in rounds]
        ratios = [figures[OURS].tokens_per_second / figures[name].tokens_per_second for figures in rounds]
        ratio = ratio_cell(ratios)
        speed, first, gap = (statistics.median(values) for values in zip(*map(astuple, runs), strict=True))
        lines.append(f"| {name} | {speed:.1f} | {'' if name == OURS else ratio} | {first:.2f} | {gap:.2f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file with at least 20,000 tokens")
    parser.add_argument("--quern", default=str(Path(__file__).resolve().parent.parent / "build/quern"))
    parser.add_argument("--peer", action="append", default=[], metavar='NAME="LLAMA-SERVER [FLAGS]"')
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=2, help="for each client")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-p", type=int, default=128, help="tokens in a prompt")
    parser.add_argument("-n", type=int, default=128, help="tokens in a reply, on average")
    parser.add_argument("-t", default="2", help="threads")
    arguments = parser.parse_args()

    load = Load(arguments.clients, arguments.requests, arguments.p, arguments.n)
    context = load.clients * (load.prompt_tokens + 2 * load.output_tokens)
    commands = {OURS: [arguments.quern, "serve", str(arguments.model), "-t", arguments.t]}
    for name, _, peer in (text.partition("=") for text in arguments.peer):
        room = ["-np", str(load.clients), "-c", str(context)]
        commands[name] = [*shlex.split(peer), "-m", str(arguments.model), "-t", arguments.t, *room]

    read_into_cache(arguments.model)
    rounds = []
    for index in range(arguments.rounds):
        figures = {}
        for name in in_turn(list(commands), index):
            with running(commands[name]) as port:
                figures[name] = measure(port, load)
            print(f"round {index + 1}, {name}: {figures[name]}", file=sys.stderr, flush=True)
        rounds.append(figures)
    print(table(rounds))


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
