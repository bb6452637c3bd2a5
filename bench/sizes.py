"""Measures CPU time and peak memory for each kind of input, at a usual size and at 10 and 100 times that.

    .venv/bin/python bench/sizes.py [--quern PROGRAM] [--tokenizer FOLDER] [--runs N] [WORD...]

Prints the table of docs/limits.md, or its rows that hold a WORD. The model has one narrow layer with a short window, so
that the figures are those of handling the input. It needs GNU time, since a child of Python inherits Python's peak.
"""

import argparse
import http.client
import json
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests" / "data"
FACTORS = (1, 10, 100)
CHAT = "/v1/chat/completions"
WORDS = re.findall(r"\S+", "The mill stood where the river narrows, and l'été brought 12 carts of grain a day.")

Json = Any


@dataclass
class Job:
    """One process. With a `route` it is a server, and `data` is the one body that it gets; else `data` is piped."""

    arguments: list[str | Path]
    data: str = ""
    route: str = ""


@dataclass(order=True)
class Cost:
    seconds: float
    megabytes: float


def prose(size: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=size // 3))[:size]


def schema_of(count: int) -> Json:
    kinds = [{"type": "string", "maxLength": 40}, {"type": "integer"}, {"enum": ["red", "green"]}, {"type": "boolean"}]
    properties = {f"field_{i}": kinds[i % len(kinds)] for i in range(count)}
    return {"type": "object", "properties": properties, "required": [*properties][::2], "additionalProperties": False}


def write_model(folder: Path, tokenizer: Path, window: int | None) -> Path:
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer / name, folder / name)
    shutil.copyfile(DATA / "templates" / "agent.jinja", folder / "chat_template.jinja")
    tokens = json.loads((folder / "tokenizer.json").read_text())
    ids = [*tokens["model"]["vocab"].values(), *(added["id"] for added in tokens["added_tokens"])]
    width, vocabulary = 32, max(ids) + 1
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (vocabulary, width), "norm": (width,)}
    shapes |= {f"layers.0.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(0).uniform(-0.1, 0.1, shape).astype("f4").tobytes()
        span = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    config = {"model_type": "mistral", "hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": vocabulary}
    config |= {"max_position_embeddings": 1 << 22, "sliding_window": window, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def png_of(pixels: int) -> bytes:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    side = int(pixels**0.5)
    row = b"\0" + random.Random(0).randbytes(3 * side)
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(row * side, 1)) + chunk(b"IEND")


def list_inputs(folder: Path, tokenizer: Path) -> list[tuple[str, int, Callable[[int], Job]]]:
    """Each has a name with its unit, a usual size, and a job for any size."""
    model, unwindowed = write_model(folder / "model", tokenizer, 64), write_model(folder / "full", tokenizer, None)

    def saved(content: str | bytes, name: str = "input") -> Path:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    def run(*flags: str | Path, piped: str = "") -> Job:
        return Job(["run", model, "-t", "1", "-s", "1", "-n", "64", *flags], piped or "Hello")

    def post(route: str, **body: Json) -> Job:
        return Job(["serve", model, "-t", "1", "--port", "0"], json.dumps(body), route)

    def chat(messages: int = 1, **fields: Json) -> Job:
        turns = [{"role": ("user", "assistant")[i % 2], "content": prose(200, i)} for i in range(messages | 1)]
        return post(CHAT, messages=turns, max_tokens=64, seed=1, **fields)

    def tools(count: int) -> Job:
        functions = [{"name": f"f{i}", "description": prose(100, i), "parameters": schema_of(4)} for i in range(count)]
        listed = [{"type": "function", "function": each} for each in functions]
        return chat(tools=listed, tool_choice="required", thinking_budget_tokens=0)

    def schema(value: Json) -> Job:
        return run("--raw", "--json-schema-file", saved(json.dumps(value)))

    def grammar(count: int) -> Job:
        rules = [f'r{i} ::= "word{i}" [a-z]+ | "(" r{(i + 1) % count} ("," r{i // 2})* ")"\n' for i in range(count)]
        return run("--raw", "--grammar-file", saved("root ::= r0\n" + "".join(rules)))

    def template(size: int) -> Job:
        line = "{% for m in messages %}{% if m.role == 'tool' %}{{ m.content | trim }}{% endif %}{% endfor %}\n"
        return run("--chat-template", saved(line * (size // len(line)) + "{{ messages[0].content }}"))

    def image(pixels: int) -> Job:
        vision = DATA / "models" / "mllama"
        token = json.loads((vision / "config.json").read_text())["image_token_index"]
        flags = ["-t", "1", "--ids", f"{token},1", "-o", os.devnull]
        return Job(["logits", vision, *flags, "--image", saved(png_of(pixels))])

    def texts(count: int) -> list[str]:
        return [prose(200, i) for i in range(count)]

    def config(count: int) -> Job:
        wide = shutil.copytree(model, folder / "wide", dirs_exist_ok=True)
        settings = json.loads((wide / "tokenizer_config.json").read_text())
        first = json.loads((wide / "config.json").read_text())["vocab_size"]
        added = {first + i: {"content": f"<unused{i}>", "special": True} for i in range(count)}
        (wide / "tokenizer_config.json").write_text(json.dumps(settings | {"added_tokens_decoder": added}))
        return Job(["tokenize", wide], "Hello")

    def index(count: int) -> Job:
        sharded = shutil.copytree(model, folder / "sharded", dirs_exist_ok=True)
        (sharded / "model.safetensors").rename(sharded / "part.safetensors")
        names = (f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.up_proj.weight" for i in range(count))
        listing = {"weight_map": dict.fromkeys(names, "part.safetensors")}
        (sharded / "model.safetensors.index.json").write_text(json.dumps(listing))
        return Job(["show", sharded])

    return [
        ("Piped prompt, bytes", 10_000, lambda n: run(piped=prose(n))),
        ("The same with no window", 2_000, lambda n: Job(["run", unwindowed, "-t", "1", "-n", "1"], prose(n))),
        ("Reply, tokens", 200, lambda n: post("/completion", prompt="a", n_predict=n, ignore_eos=True, seed=1)),
        ("Text to tokenize, bytes", 100_000, lambda n: Job(["tokenize", model], prose(n))),
        ("The same as one word", 10_000, lambda n: Job(["tokenize", model], "mill" * (n // 4))),
        ("Text to score, bytes", 2_000, lambda n: Job(["perplexity", model, "-t1", "-c128", "-f", saved(prose(n))])),
        ("Conversation, messages", 40, chat),
        ("Tools", 5, tools),
        ("Schema, properties", 20, lambda n: schema(schema_of(n))),
        ("Schema, values of an `enum`", 100, lambda n: schema({"enum": [f"city {i}" for i in range(n)]})),
        ("Grammar, rules", 30, grammar),
        ("Template, bytes", 10_000, template),
        ("Request body, bytes", 100_000, lambda n: post("/tokenize", content=prose(n))),
        ("Image, pixels", 1_000_000, image),
        ("Texts for `embed`", 100, lambda n: Job(["embed", model, "-t", "1"], "\n".join(texts(n)))),
        ("Texts for `/v1/embeddings`", 20, lambda n: post("/v1/embeddings", input=texts(n))),
        ("Added tokens in `tokenizer_config.json`", 500, config),
        ("Tensors in `model.safetensors.index.json`", 1_000, index),
    ]


def send(job: Job, server: "subprocess.Popen[str]") -> None:
    """Makes the job's request, and asks its server to end."""
    assert server.stderr
    ports = (found[1] for line in server.stderr if (found := re.match(r"Listening on .*:(\d+)", line)))
    connection = http.client.HTTPConnection("127.0.0.1", int(next(ports)))
    try:
        connection.request("POST", job.route, job.data.encode())
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 200:
            raise SystemExit(f"{job.route} answers {body.decode()}")
    finally:
        connection.close()
        os.killpg(server.pid, signal.SIGINT)  # which GNU time ignores


def measure(quern: Path, job: Job, folder: Path) -> Cost:
    peak, piped = folder / "peak", folder / "piped"
    piped.write_text(job.data)
    command = ["time", "-f", "%M", "-o", peak, quern, *job.arguments]
    with piped.open() as stdin:
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            start_new_session=True,
        )
    assert process.stderr
    if job.route:
        send(job, process)
    notes = process.stderr.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        raise SystemExit(notes)
    return Cost(usage.ru_utime + usage.ru_stime, int(peak.read_text()) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--quern", type=Path, default=ROOT / "build" / "quern")
    parser.add_argument("--tokenizer", type=Path, default=DATA / "tokenizers" / "llama3", help="a BPE model's folder")
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    options = parser.parse_args()
    if not shutil.which("time"):
        raise SystemExit("GNU time is missing; install the package 'time'")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's servers would ignore it

    print("| Input | Usual size | Usual | × 10 | × 100 |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs = list_inputs(folder, options.tokenizer)
        chosen = [each for each in inputs if any(word in each[0] for word in options.words or [""])]
        if not chosen:
            raise SystemExit("no row holds any WORD; give none to see them all")
        for name, usual, job_for in chosen:
            cells = [name, f"{usual:,}"]
            for factor in FACTORS:
                job = job_for(usual * factor)
                cost = min(measure(options.quern, job, folder) for _ in range(options.runs))
                cells.append(f"{cost.seconds * 1000:,.0f} ms, {cost.megabytes:,.0f} MB")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
