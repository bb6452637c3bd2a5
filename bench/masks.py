"""Times quern's token masks beside llguidance's, on the schemas of the tests and the same tokens.

    pip install gguf llguidance tiktoken
    python bench/masks.py ggml-vocab-llama-bpe.gguf

The file is any GGUF with Llama 3's vocabulary. It needs build/grammar_driver, which `./dev test` builds. Each schema
gets a fresh grammar and one instance, so every cache starts cold. A step is a mask and the taking of a token, in the
CPU time of the thread.
"""

import argparse
import ctypes
import importlib.metadata
import json
import runpy
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import gguf
import llguidance
import llguidance.tiktoken
import tiktoken

ROOT = Path(__file__).resolve().parents[1]
TOOLS = 30
PROSE = "Let me look that up. If x < 3, the naïve answer is “no”, but I will check it with a tool first.\n"

Json = Any


def run_quern(vocabulary: Path, requests: list[Json]) -> list[Json]:
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    command = [ROOT / "build" / "grammar_driver", vocabulary]
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True).stdout
    replies = [json.loads(line) for line in output.splitlines()]
    for request, reply in zip(requests, replies, strict=True):
        if reply.get("accepted") != [True]:
            raise SystemExit(f"quern refused {request}: {reply.get('error')}")
    return replies


def read_tokenizer(vocabulary: Path) -> Any:
    fields = gguf.GGUFReader(vocabulary).fields
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    byte_of = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    ranks, controls = {}, {}
    kinds = fields["tokenizer.ggml.token_type"].contents()
    for token, spelling in enumerate(fields["tokenizer.ggml.tokens"].contents()):
        if kinds[token] == gguf.TokenType.NORMAL:
            ranks[bytes(byte_of[letter] for letter in spelling)] = token
        else:
            controls[spelling] = token
    encoding = tiktoken.Encoding("vocabulary", pat_str=r"\s*\S+|\s+", mergeable_ranks=ranks, special_tokens=controls)
    end = fields["tokenizer.ggml.eos_token_id"].contents()
    return llguidance.tiktoken.lltokenizer_from_encoding(encoding, eos_token=end)


def llguidance_grammar(request: Json) -> Any:
    if "schema" in request:
        return llguidance.LLMatcher.grammar_from_json_schema(request["schema"])
    calls = []
    for name, schema in request["tools"].items():
        opening = json.dumps(f'\n{{"name": "{name}", "arguments": ')
        calls.append(f'{opening} %json {json.dumps(schema)} "}}\\n</tool_call>"')
    rules = ["start: (before call)* TEXT", 'before[lazy]: TEXT "<tool_call>"', r"TEXT: /(.|\n)*/"]
    return llguidance.LLMatcher.grammar_from_lark("\n".join([*rules, "call: " + " | ".join(calls)]))


def run_llguidance(tokenizer: Any, request: Json, tokens: list[int]) -> Json | None:
    """None if it refuses the schema or the tokens."""
    mask = (ctypes.c_int32 * ((tokenizer.vocab_size + 31) // 32))()
    address, size = ctypes.addressof(mask), ctypes.sizeof(mask)
    grammar = llguidance_grammar(request)
    start = time.thread_time()
    matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
    compile_seconds = time.thread_time() - start
    seconds = []
    for token in tokens:
        start = time.thread_time()
        matcher.unsafe_compute_mask_ptr(address, size)
        is_taken = matcher.consume_token(token)
        seconds.append(time.thread_time() - start)
        if not is_taken:
            return None
    return {"compile_seconds": compile_seconds, "mask_seconds": [seconds]}


def compare(vocabulary: Path, tokenizer: Any, requests: list[Json]) -> list[tuple[Json, Json, Json]]:
    """Each request that both engines follow, with quern's reply and llguidance's."""
    ours = run_quern(vocabulary, requests)
    theirs = [run_llguidance(tokenizer, q, reply["tokens"][0]) for q, reply in zip(requests, ours, strict=True)]
    print(f"quern, on all {len(requests)}: {summary(ours)}")
    return [each for each in zip(requests, ours, theirs, strict=True) if each[2]]


def summary(replies: list[Json]) -> str:
    steps = sorted(1e6 * step for reply in replies for step in reply["mask_seconds"][0])
    compiling = 1e3 * statistics.median(reply["compile_seconds"] for reply in replies)
    masks = f"mean {statistics.mean(steps):.0f} µs, p99 {steps[len(steps) * 99 // 100]:.0f} µs, most {steps[-1]:.0f} µs"
    return f"{len(steps)} masks, {masks}; median compile {compiling:.2f} ms"


def report(results: list[tuple[Json, Json, Json]]) -> None:
    print(f"quern, on the {len(results)} that both follow: {summary([ours for _, ours, _ in results])}")
    version = importlib.metadata.version("llguidance")
    print(f"llguidance {version}, on those: {summary([theirs for _, _, theirs in results])}\n")


def chat(tools: list[Json]) -> Json:
    """Some prose, and calls of the first three tools."""
    named = {f"tool_{index}": tool["schema"] for index, tool in enumerate(tools)}
    calls = [
        f'<tool_call>\n{{"name": "tool_{i}", "arguments": {tools[i]["texts"][0]}}}\n</tool_call>' for i in range(3)
    ]
    return {"tools": named, "texts": [PROSE + "\n".join(calls)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vocabulary", type=Path)
    vocabulary = parser.parse_args().vocabulary
    tokenizer = read_tokenizer(vocabulary)
    cases = runpy.run_path(str(ROOT / "tests" / "cli" / "schemas.py"))["varied_schemas"]()

    print("Schemas")
    requests = [{"schema": schema, "texts": [json.dumps(values[0], ensure_ascii=False)]} for schema, values in cases]
    results = compare(vocabulary, tokenizer, requests)
    report(results)

    print(f"Chats with {TOOLS} tools")
    tools = [request for request, _, _ in results if "properties" in request["schema"]]
    starts = range(0, len(tools) - TOOLS, TOOLS // 2)
    report(compare(vocabulary, tokenizer, [chat(tools[start : start + TOOLS]) for start in starts]))


if __name__ == "__main__":
    main()
