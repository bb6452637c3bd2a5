"""Each limit of docs/limits.md that the command line or the server can reach: at it, and just past it."""

import base64
import contextlib
import json
import resource
import select
import shutil
import socket
import struct
import zlib

import numpy as np
import pytest
from conftest import ROOT, byte_tokenizer
from serving import CHAT, PATIENCE, user
from test_forms import write_gguf

TOKENS = 1 << 24
HELLO = {"messages": [user("hello")], "max_tokens": 1}

FLAG_RANGES = [
    ("run", "-c", 0, TOKENS),
    ("run", "-n", -1, TOKENS),
    ("run", "-t", -1, 1024),
    ("run", "--chunk", 1, 65536),
    ("run", "--temp", 0, 1000),
    ("run", "--top-k", 0, TOKENS),
    ("run", "--top-p", 0, 1),
    ("run", "--min-p", 0, 1),
    ("run", "--repeat-penalty", 0.001, 1000),
    ("run", "--frequency-penalty", -1000, 1000),
    ("run", "--presence-penalty", -1000, 1000),
    ("run", "--repeat-last-n", -1, TOKENS),
    ("run", "--draft-max", 0, 64),
    ("run", "--draft-min", 0, 64),
    ("run", "--n-cpu-moe", 0, 65536),
    ("run", "--main-gpu", 0, 65536),
    ("embed", "--dimensions", 1, TOKENS),
    ("perplexity", "--chunks", -1, TOKENS),
    ("bench", "-p", 0, TOKENS),
    ("bench", "-n", 0, TOKENS),
    ("bench", "-d", 0, TOKENS),
    ("bench", "--parallel", 1, 1024),
    ("bench", "-r", 1, 1000),
    ("serve", "--port", 0, 65535),
    ("serve", "--parallel", 1, 128),
    ("serve", "--queue", 0, 1 << 20),
    ("serve", "--stream-chunk", 1, 65536),
    ("serve", "--unload-after", -1, 100_000_000),
    ("serve", "--timeout", 0.001, 1_000_000),
    ("serve", "--ping-interval", 0.001, 1_000_000),
]


@pytest.mark.parametrize(("command", "flag", "lowest", "highest"), FLAG_RANGES)
def test_the_range_of_a_flag(quern, tmp_path, command, flag, lowest, highest):
    below = 0 if isinstance(lowest, float) else lowest - 1
    for value in (below, highest + 1):
        message = quern.error(command, tmp_path, flag, value, status=2)
        assert message.startswith(f"quern: {flag} takes") and f"from {lowest} to {highest}, not '{value}'" in message


def test_a_prompt_may_fill_the_context(quern, chat_model):
    command = ["run", chat_model, "--raw", "-c", 100, "-n", 1]
    assert quern.run(*command, stdin=b"x" * 99).returncode == 0
    assert "101 tokens, but the context holds 100" in quern.error(*command, stdin=b"x" * 100)


def test_a_context_may_be_as_long_as_the_learned_positions(quern, tiny, tmp_path):
    model = tiny / "gpt2"
    positions = json.loads((model / "config.json").read_text())["n_positions"]
    command = ["logits", model, "--ids", 1, "-o", tmp_path / "out.npy", "-c"]
    quern(*command, positions)
    assert f"this model's {positions} positions" in quern.error(*command, positions + 1)


def drafted(quern, model, sequences, length, tokens):
    """By the model itself, which is always right, and at a fixed length, so that the clock plays no part."""
    flags = ["--draft", model, "--draft-min", length, "--draft-max", length, "--parallel", sequences, "-n", tokens]
    report = quern("bench", model, *flags, "-p", 0, "-r", 1, "-t", 1, "--no-ceilings", "--json")
    return json.loads(report).get("draft_tokens", 0)


def test_a_step_of_too_many_sequences_drafts_nothing(quern, tiny):
    assert drafted(quern, tiny / "llama", 16, 1, 8) > 0 == drafted(quern, tiny / "llama", 17, 1, 8)


def test_the_drafted_tokens_of_a_step(quern, tiny):
    # Each reply has room for one draft of the greater length.
    assert [drafted(quern, tiny / "llama", 2, length, 35) for length in (32, 33)] == [64, 64]
    assert [drafted(quern, tiny / "mamba", 1, length, 11) for length in (8, 9)] == [8, 8]


# Requests


def tool(name):
    return {"type": "function", "function": {"name": name}}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


# The route, the limit, the fields for any size, and words of the refusal.
REQUEST_LIMITS = {
    "choices": (CHAT, 128, lambda n: {"n": n}, "128"),
    "top logprobs": (CHAT, 100, lambda n: {"logprobs": True, "top_logprobs": n}, "100"),
    "stops": (CHAT, 64, lambda n: {"stop": ["a"] * n}, "at most 64"),
    "bytes of a stop": (CHAT, 1024, lambda n: {"stop": "a" * n}, "over 1024 bytes"),
    "tools": (CHAT, 512, lambda n: {"tools": [tool(f"f{i}") for i in range(n)]}, "at most 512"),
    "bytes of a tool's name": (CHAT, 128, lambda n: {"tools": [tool("f" * n)]}, "up to 128"),
    "bias": (CHAT, 1_000_000, lambda n: {"logit_bias": {"1": n}}, "logit_bias"),
    "temperature": (CHAT, 1000, lambda n: {"temperature": n}, "1000"),
    "repeat penalty": (CHAT, 1000, lambda n: {"repeat_penalty": n}, "1000"),
    "frequency penalty": (CHAT, 2, lambda n: {"frequency_penalty": n}, "-2 to 2"),
    "presence penalty": (CHAT, 2, lambda n: {"presence_penalty": -n}, "-2 to 2"),
    "adapter's scale": (CHAT, 1000, lambda n: {"lora": [{"id": 0, "scale": n}]}, "1000"),
    "whole numbers": (CHAT, 2**31 - 1, lambda n: {"top_k": n}, "top_k"),
    "prompts": ("/v1/completions", 256, lambda n: {"prompt": ["a"] * n}, "at most 256"),
    "texts": ("/v1/embeddings", 2048, lambda n: {"input": ["a"] * n}, "at most 2048"),
    "documents": ("/v1/rerank", 2048, lambda n: {"query": "a", "documents": ["a"] * n}, "at most 2048"),
    "levels": ("/tokenize", 128, lambda n: {"a": nested(n - 1)}, "deeper than 128"),
    "keys": ("/tokenize", 1024, lambda n: {"a": dict.fromkeys(range(n), 0)}, "more than 1024 keys"),
    # HELLO has 6 values, and the list is one more.
    "values": ("/tokenize", 2_000_000, lambda n: {"a": [0] * (n - 7)}, "more than 2000000 values"),
}


@pytest.mark.parametrize("name", REQUEST_LIMITS)
def test_a_limit_of_a_request(serve, chat_model, chat_lora, name):
    route, limit, fields, words = REQUEST_LIMITS[name]
    server = serve(chat_model, "-t", 1, "--lora", chat_lora)
    server(route, HELLO | fields(limit))
    reply = server.request(route, HELLO | fields(limit + 1))
    assert reply.status == 400 and words in reply.text, reply.text


def test_the_images_of_a_request(serve, vision_model, tiny):
    server, image = serve(vision_model, "-t", 1), base64.b64encode((tiny / "mllama/image0.png").read_bytes()).decode()
    part = {"type": "image_url", "image_url": {"url": image}}
    server(CHAT, HELLO | {"messages": [user([part] * 32)]})
    reply = server.request(CHAT, HELLO | {"messages": [user([part] * 33)]})
    assert reply.status == 400 and "32 images" in reply.text


def test_an_earlier_call_with_too_many_arguments_stays_text(serve, chat_model):
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    )
    server = serve(chat_model, "--chat-template", template)

    def prompt(keys):
        call = {"id": "c", "function": {"name": "f", "arguments": json.dumps(dict.fromkeys(range(keys), 0))}}
        messages = [user("a"), {"role": "assistant", "tool_calls": [call]}, user("b")]
        return server("/apply-template", {"messages": messages})["prompt"]

    assert "unparsed" not in prompt(4096) and "unparsed" in prompt(4097)


def test_the_size_of_a_body_and_of_headers(serve, chat_model):
    server = serve(chat_model)
    assert [server.request("/tokenize", b"{}".ljust((32 << 20) + more)).status for more in (0, 1)] == [200, 413]
    line, end = b"GET /health HTTP/1.1\r\n", b"\r\n\r\n"

    def status(size):
        return server.raw(line + b"Connection: close\r\nX: ".ljust(size - len(end), b"a") + end).split()[1]

    # The first line counts only if the headers arrive in pieces.
    assert (status((32 << 10) - len(line)), status((32 << 10) + 1)) == (b"200", b"431")


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        pytest.skip("ulimit -Hn is too low, so the limit on connections is NOT TESTED")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_one_connection_too_many_waits_for_another_to_close(many_files, serve, chat_model):
    server = serve(chat_model, "--timeout", 10 * PATIENCE)
    with contextlib.ExitStack() as stack:

        def ask(client=None):
            client = client or stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE))
            client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            return client

        def is_answered(client):
            return client.recv(4096, socket.MSG_PEEK).startswith(b"HTTP/1.1 200")

        admitted = []
        for _ in range(1024):
            admitted.append(ask())
            assert is_answered(admitted[-1])
        late, waiting = ask(), select.poll()
        waiting.register(late, select.POLLIN)
        assert not waiting.poll(200)
        admitted[0].close()
        assert is_answered(late)


def test_the_cache_forgets_the_oldest_of_too_many_sequences(serve, chat_model):
    server = serve(chat_model, "-t", 1)

    def cached_tokens(index):
        body = {"prompt": [index % 256, index // 256, 1, 2, 3], "max_tokens": 1}
        return server("/v1/completions", body)["usage"]["prompt_tokens_details"]["cached_tokens"]

    for index in range(1025):
        cached_tokens(index)
    assert (cached_tokens(1), cached_tokens(0)) == (4, 1)


# Constraints and templates


def references(count):
    chain = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(1, count)} | {f"d{count}": {"type": "null"}}
    return json.dumps({"$ref": "#/$defs/d1", "$defs": chain})


CONSTRAINT_LIMITS = {
    "groups of a pattern": ("--regex", 100, lambda n: "(" * n + "a" + ")" * n, "nest too deeply"),
    "groups of a grammar": ("--grammar", 100, lambda n: "root ::= " + "(" * n + '"a"' + ")" * n, "nest too deeply"),
    "quantifiers": ("--grammar", 2, lambda n: 'root ::= "a"' + "+" * n, "too many quantifiers"),
    "count": ("--grammar", 999_999_999, lambda n: f"root ::= [a-z]{{1,{n}}}", "a count is too large"),
    "states": ("--regex", 199_999, lambda n: f"a{{{n}}}", "more than 200000 states"),
    "references": ("-j", 64, references, "nests too deeply"),
    "multiple": ("-j", 2500, lambda n: json.dumps({"type": "integer", "multipleOf": n}), "multipleOf"),
}


@pytest.mark.parametrize("name", CONSTRAINT_LIMITS)
def test_a_limit_of_a_constraint(quern, chat_model, name):
    flag, limit, text, words = CONSTRAINT_LIMITS[name]
    assert quern.run("run", chat_model, "a", "-n", 1, flag, text(limit)).returncode == 0
    assert words in quern.error("run", chat_model, "a", "-n", 1, flag, text(limit + 1))


@pytest.mark.parametrize(("value", "limit"), [("range(n)", 100_000), ("[0] * n", 1 << 20), ("'a' * n", 64 << 20)])
def test_the_size_of_a_value_in_a_template(quern, tmp_path, value, limit):
    template = tmp_path / "t.jinja"
    template.write_text(f"{{{{ ({value}) | length }}}}")
    assert quern("template", template, stdin=b'{"n": %d}' % limit) == str(limit)
    assert f"limit of {limit}" in quern.error("template", template, stdin=b'{"n": %d}' % (limit + 1))


def test_a_templates_own_complaint_is_cut(quern, tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{{ raise_exception('x' * n) }}")
    whole, cut = (quern.error("template", template, stdin=b'{"n": %d}' % n) for n in (400, 401))
    assert "x" * 400 in whole and "x..." not in whole
    assert "x" * 400 + "..." in cut and "x" * 401 not in cut


# Files


@pytest.mark.parametrize(
    ("case", "key", "limit"),
    [
        ("qwen2", "intermediate_size", 1 << 24),
        ("qwen2", "num_hidden_layers", 4096),
        ("t5_gated", "num_layers", 4096),
        ("t5_gated", "num_decoder_layers", 4096),
        ("t5_gated", "relative_attention_max_distance", 65536),
        ("mixtral", "num_local_experts", 4096),
        ("mamba", "conv_kernel", 16),
        ("rwkv7", "head_dim", 4096),
        ("gemma3n", "altup_num_inputs", 64),
        ("mllama", "vision_config.image_size", 4096),
        ("mllama", "vision_config.max_num_tiles", 16),
    ],
)
def test_a_size_in_a_config(quern, tiny, tmp_path, case, key, limit):
    file = shutil.copytree(tiny / case, tmp_path / case) / "config.json"
    config = json.loads(file.read_text())
    *section, name = key.split(".")
    config.get(section[0] if section else "text_config", config)[name] = limit + 1
    file.write_text(json.dumps(config))
    message = quern.error("logits", file.parent, "--ids", 1, "-o", tmp_path / "out.npy")
    assert name in message and f"outside 1 to {limit}" in message


def test_a_product_of_sizes_in_a_config(quern, chat_model):
    config = json.loads((chat_model / "config.json").read_text())
    (chat_model / "config.json").write_text(json.dumps(config | {"head_dim": (1 << 23) + 2}))
    assert "2 x 8388610, past 16777216" in quern.error("run", chat_model, "a")


def test_the_header_of_a_safetensors_file(quern, chat_model):
    def complaint(size):
        with (chat_model / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", size) + b"[" * 129)
            file.truncate(8 + size)
        return quern.error("run", chat_model, "a")

    assert "nests deeper" in complaint(100_000_000), "it is read"
    assert "not a safetensors file" in complaint(100_000_001)


def test_the_axes_of_a_gguf_tensor(quern, tmp_path):
    def complaint(axes):
        file = write_gguf(tmp_path / "a.gguf", {"odd": (0, (1,) * axes, np.ones(1, "f4"))})
        return quern.error("run", file, "a")

    assert "lacks the tensor" in complaint(4) and "'odd' has 5 axes" in complaint(5)


def test_the_counts_of_an_importance_matrix(quern, chat_model, tmp_path):
    text, matrix = tmp_path / "text", tmp_path / "matrix.gguf"
    text.write_text("a" * 37)
    assert quern.run("imatrix", chat_model, "-f", text, "-c", 37, "-o", matrix).returncode == 0
    gathered, most = matrix.read_bytes(), np.float32(1e15)

    def with_count(count):
        matrix.write_bytes(gathered.replace(np.float32(37).tobytes(), count.tobytes()))
        return ["imatrix", chat_model, "--in-file", matrix, "-o", tmp_path / "merged.gguf"]

    assert quern.run(*with_count(most)).returncode == 0
    assert "too large" in quern.error(*with_count(np.nextafter(most, np.inf)))


def test_the_length_of_a_token(quern, tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/tokenizers/bert", tmp_path / "bert")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())

    def with_token(size):
        vocabulary = tokenizer["model"]["vocab"]
        model = tokenizer["model"] | {"vocab": vocabulary | {"x" * size: len(vocabulary)}}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"model": model}))
        return folder

    assert quern("tokenize", with_token(1024)) == "[]\n"
    assert "1025 bytes, and the limit is 1024" in quern.error("tokenize", with_token(1025))


def test_the_length_of_a_token_under_a_constraint(quern, chat_model):
    def with_token(size):
        tokenizer = byte_tokenizer()
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["x" * size] = vocabulary.pop("z")
        (chat_model / "tokenizer.json").write_text(json.dumps(tokenizer))
        return ["run", chat_model, "a", "--regex", "b"]

    assert quern(*with_token(65535)) == "b\n"
    assert "65536 bytes, too many" in quern.error(*with_token(65536))


def test_the_gaps_between_token_ids(quern, chat_model):
    def with_id(token):
        tokenizer = byte_tokenizer("<far>")
        tokenizer["added_tokens"][-1]["id"] = token
        (chat_model / "tokenizer.json").write_text(json.dumps(tokenizer))
        return chat_model

    last = 260 + (1 << 20)
    assert quern("tokenize", with_id(last), stdin=b"<far>") == f"[{last}]\n"
    assert "out of range" in quern.error("tokenize", with_id(last + 1))


@pytest.mark.parametrize(("width", "height"), [(1_000_001, 1), (1 << 14, (1 << 13) + 1)])
def test_the_size_of_an_image(quern, vision_model, tmp_path, width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b""), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert f"is {width} x {height} pixels" in quern.error("run", vision_model, "a", "--image", tmp_path / "a.png")


def test_the_name_of_a_repository(quern):
    assert "HF_HUB_OFFLINE" in quern.error("show", "acme/" + "a" * 96)
    assert "HF_HUB_OFFLINE" not in quern.error("show", "acme/" + "a" * 97)


def test_a_message_quotes_only_the_start_of_a_long_text(quern, chat_model):
    whole, cut = (quern.error("run", chat_model, "a", "--chat-template", "x" * size) for size in (120, 121))
    assert f"'{'x' * 120}'" in whole
    assert "x" * 120 in cut and "x" * 121 not in cut
