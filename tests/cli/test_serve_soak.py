"""64 clients, 5,000 requests, disconnects, bad bodies and too little memory."""

import ctypes
import json
import random
import re
import socket
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import CHAT, user

CLIENTS, ROUNDS, REQUESTS_PER_ROUND = 64, 5, 1000
MODELS = ["qwen3", "smollm3_window", "rwkv7"]


def request_for(case):
    """Cases share prefixes of many lengths. Each must always get the same answer."""
    choose = random.Random(case)
    messages = [{"role": "system", "content": choose.choice("ab") * choose.choice([5, 70, 150])}]
    messages.append(user("".join(choose.choices("xy", k=choose.randrange(1, 90)))))
    body = {"model": MODELS[case % 3], "messages": messages, "seed": case, "ignore_eos": True}
    return body | {"max_tokens": choose.choice([1, 8, 8, 8, 20, 20, 250]), "logprobs": True}


def one_request(server, expected, seed):
    choose = random.Random(seed)
    case = choose.randrange(len(expected))
    body, fate = request_for(case), choose.random()
    if seed % 250 == 0:
        # These outgrow the budget whatever else is running, so some must be paused.
        reply = server.request("/v1/completions", {"prompt": "a", "n": 10, "max_tokens": 500, "ignore_eos": True})
        assert reply.status == 429 or reply.json["usage"]["completion_tokens"] == 5000
        return "long"
    if fate < 0.1:
        data = json.dumps(body).encode()
        bad = choose.choice([data[: choose.randrange(len(data))], choose.randbytes(50), body | {"top_p": 7}])
        assert server.request(choose.choice([CHAT, "/v1/messages", "/completion"]), bad).status == 400
        return "bad"
    if fate < 0.3:
        connection = server.begin(choose.choice([CHAT, "/v1/messages"]), body | {"stream": choose.random() < 0.7})
        if choose.random() < 0.6:
            connection.sock.recv(choose.randrange(1, 2000))
        if choose.random() < 0.5:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
        connection.close()
        return "left"
    reply = server.request(CHAT, body | {"stream": fate < 0.6})
    assert reply.status in (200, 429), reply.text
    if reply.status == 200:
        choices = [event["choices"][0] for event in reply.events] if fate < 0.6 else reply.json["choices"]
        assert [
            score for choice in choices if choice["logprobs"] for score in choice["logprobs"]["content"]
        ] == expected[case]
    return reply.status


def usage_of(server):
    process = Path(f"/proc/{server.process.pid}")
    kibibytes = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
    return kibibytes, len(list((process / "fd").iterdir()))


@pytest.fixture
def small_pages():
    """For processes that start meanwhile. Huge pages would make their memory jump by two megabytes at a time."""
    disable_huge_pages, prctl = 41, ctypes.CDLL(None).prctl
    prctl(disable_huge_pages, 1, 0, 0, 0)
    yield
    prctl(disable_huge_pages, 0, 0, 0, 0)


def test_soak(serve, chat_model_of, tmp_path, small_pages):
    models = [chat_model_of(name) for name in MODELS]
    roomy = serve(*models)
    expected = [roomy(CHAT, request_for(case))["choices"][0]["logprobs"]["content"] for case in range(150)]
    budget = int(roomy.metric("model_bytes") + roomy.metric("state_bytes") / 40)
    roomy.stop()

    cache = ["--cache-dir", tmp_path / "cache", "--cache-dir-size", "2M"]
    server = serve(*models, "--memory", budget, "--parallel", 24, "--queue", 52, *cache)
    outcomes, usages = Counter(), []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for first in range(0, ROUNDS * REQUESTS_PER_ROUND, REQUESTS_PER_ROUND):
            seeds = range(first, first + REQUESTS_PER_ROUND)
            outcomes.update(clients.map(lambda seed: one_request(server, expected, seed), seeds))
            server.wait_until_idle()
            usages.append(usage_of(server))
            assert server.metric("stray_pages") == 0
            assert server.metric("memory_used_bytes") <= budget
    counts = {name: server.metric(f"{name}_total") for name in ("pauses", "requests_abandoned", "restored_tokens")}
    print(outcomes, counts, "resident KiB and descriptors after each round:", usages)

    assert outcomes[200] > 1000 and all(counts.values())
    assert 'code="5' not in server.request("/metrics").text
    (early_memory, _), (late_memory, descriptors) = usages[1], usages[-1]
    assert late_memory < 1.1 * early_memory + 2048
    assert descriptors < 20
