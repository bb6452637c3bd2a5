"""perplexity and imatrix."""

import json
import struct

import numpy as np
import pytest
from conftest import read_safetensors, write_safetensors

BOS = 256


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("<|end|> " + "".join(np.random.default_rng(0).choice(list("etaoin shrdlu"), 700)) + "\n")
    return path


def log_probabilities(quern, model, ids, folder, *flags):
    quern("logits", model, "--ids", ",".join(map(str, ids)), "-o", folder / "logits.npy", *flags)
    logits = np.load(folder / "logits.npy").astype("f8")
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def scored(quern, model, text, size, *flags):
    """The log probabilities that are scored, and the tokens that came next."""
    ids = [BOS, *text.read_bytes()[:-1]]
    chunks = [[BOS, *ids[start + 1 : start + size]] for start in range(0, len(ids) - size + 1, size)]
    rows = [log_probabilities(quern, model, chunk, text.parent, *flags)[size // 2 : -1] for chunk in chunks]
    return np.concatenate(rows), [token for chunk in chunks for token in chunk[size // 2 + 1 :]]


def standard_error(values):
    return values.std(ddof=1) / np.sqrt(len(values))


def with_noise(model, folder, noise):
    folder.mkdir()
    for path in model.glob("*.json"):
        (folder / path.name).write_bytes(path.read_bytes())
    random = np.random.default_rng(1)
    tensors = read_safetensors(model / "model.safetensors")
    noisy = {name: x + noise * random.normal(size=x.shape).astype("f4") for name, x in tensors.items()}
    write_safetensors(folder / "model.safetensors", noisy)
    return folder


@pytest.mark.parametrize("size", [33, 300])
def test_perplexity_and_divergence_follow_from_the_logits(quern, chat_model, text, tmp_path, size):
    model = with_noise(chat_model, tmp_path / "noisy", 0.02)
    found, following = scored(quern, model, text, size)
    exact, _ = scored(quern, chat_model, text, size, "--kv-type", "f32")
    divergence = (np.exp(exact) * (exact - found)).sum(axis=1)
    same_top = found.argmax(axis=1) == exact.argmax(axis=1)
    assert 0 < same_top.mean() < 1

    expected = {"scored_tokens": len(found), "chunks": 709 // size, "chunk_size": size}
    for key, rows in {"perplexity": found, "reference_perplexity": exact}.items():
        surprise = -rows[np.arange(len(rows)), following]
        expected |= {key: np.exp(surprise.mean()), f"{key}_error": np.exp(surprise.mean()) * standard_error(surprise)}
    for key, values in {"kl": divergence, "same_top": same_top}.items():
        expected |= {key: values.mean(), f"{key}_error": standard_error(values)}
    for key, share in {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}.items():
        expected[f"kl_{key}"] = np.quantile(divergence, share)

    command = ["perplexity", model, "-f", text, "-c", size]
    report = quern(*command, "--against", chat_model, "--json", "-t", 1)
    assert json.loads(report) == pytest.approx(expected, rel=1e-5)
    assert quern(*command, "--against", chat_model, "--json", "-t", 3, "--chunk", 7) == report
    assert f"{expected['perplexity']:.6g}"[:4] in quern(*command)


def test_a_model_against_itself_measures_its_cache(quern, chat_model, text):
    command = ["perplexity", chat_model, "-f", text, "-c", 64, "--chunks", 3, "--against", chat_model, "--json"]
    exact = json.loads(quern(*command, "--kv-type", "f32"))
    assert (exact["chunks"], exact["kl_max"], exact["same_top"]) == (3, 0, 1)
    assert json.loads(quern(*command))["kl"] > 0


def test_perplexity_refuses_what_it_cannot_measure(quern, chat_model, world_model, text, tmp_path):
    command = ["perplexity", chat_model, "-f", text]
    assert "has 709 tokens, and one chunk takes 710" in quern.error(*command, "-c", 710)
    assert "no token to score" in quern.error(*command, "-c", 2)
    assert "different tokens" in quern.error(*command, "--against", world_model)
    assert "absent" in quern.error("perplexity", chat_model, "-f", tmp_path / "absent")
    assert "--file is required" in quern.error("perplexity", chat_model, status=2)
    broken = with_noise(chat_model, tmp_path / "broken", np.nan)
    assert "the reference's logits are not finite" in quern.error(*command, "--against", broken)
    assert "the model's logits are not finite" in quern.error("perplexity", broken, "-f", text)

    wider = with_noise(chat_model, tmp_path / "wider", 0)
    tensors = read_safetensors(wider / "model.safetensors")
    tensors["model.embed_tokens.weight"] = np.resize(tensors["model.embed_tokens.weight"], (264, 32))
    write_safetensors(wider / "model.safetensors", tensors)
    config = json.loads((wider / "config.json").read_text())
    (wider / "config.json").write_text(json.dumps(config | {"vocab_size": 264}))
    assert "260 tokens, and the reference's 264" in quern.error(*command, "--against", wider)


@pytest.fixture
def experts_model(tiny, tmp_path):
    """The tiny SmallThinker's GGUF, with a tokenizer for small letters."""

    def string(value):
        return struct.pack("<Q", len(value.encode())) + value.encode()

    tokens = ["<unk>", "<s>", "</s>", *"▁abcdefghijklmnopqrstuvwxyz<|>.,;!"]
    settings = string("tokenizer.ggml.model") + struct.pack("<I", 8) + string("llama")
    settings += string("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 37) + b"".join(map(string, tokens))
    settings += string("tokenizer.ggml.scores") + struct.pack("<IIQ", 9, 6, 37) + bytes(4 * 37)
    settings += string("padding") + struct.pack("<I", 8)
    settings += string(" " * (-(len(settings) + 8) % 32))  # which keeps the tensors aligned
    old = (tiny / "smallthinker" / "model.gguf").read_bytes().replace(b"tokenizer.ggml.", b"tokenizer.none.")
    [count] = struct.unpack_from("<Q", old, 16)
    (tmp_path / "experts.gguf").write_bytes(old[:16] + struct.pack("<Q", count + 4) + settings + old[24:])
    return tmp_path / "experts.gguf"


def read_dat(path):
    """The chunk count, and each tensor's means."""
    means = {}
    with path.open("rb") as file:
        number = lambda: int.from_bytes(file.read(4), "little")  # noqa: E731
        for _ in range(number()):
            name, chunks = file.read(number()).decode(), number()
            means[name] = np.frombuffer(file.read(4 * number()), "f4") / chunks
        return number(), means


def test_imatrix_of_two_texts_is_the_merger_of_theirs(quern, experts_model, tmp_path):
    random = np.random.default_rng(0)
    texts = {name: "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 254)) for name in "ab"}
    texts["ab"] = texts["a"] + "x " + texts["b"]  # BOS takes the place of the x, and every text starts with a space
    for name, content in texts.items():
        (tmp_path / name).write_text(content)

    def imatrix(output, *flags):
        assert quern.run("imatrix", experts_model, "-c", 256, "-o", tmp_path / output, *flags).returncode == 0
        return tmp_path / output

    dat = ["--output-format", "dat"]
    chunks, whole = read_dat(imatrix("whole", "-f", tmp_path / "ab", *dat))
    a, b = (imatrix(f"{name}.gguf", "-f", tmp_path / name) for name in "ab")
    assert chunks == 2 and a.read_bytes().startswith(b"GGUF")
    for flags in (["--in-file", b], ["-f", tmp_path / "b"]):
        chunks, merged = read_dat(imatrix("merged", "--in-file", a, *flags, *dat))
        assert chunks == 2 and merged.keys() == whole.keys()
        for name, means in whole.items():
            np.testing.assert_allclose(merged[name], means, rtol=1e-6)
    chunks, with_head = read_dat(imatrix("head", "-f", tmp_path / "ab", "--chunks", 1, "--process-output", *dat))
    assert chunks == 1 and len(with_head) == len(whole) + 1


def test_imatrix_warns_of_unused_experts(quern, experts_model, text, tmp_path):
    result = quern.run("imatrix", experts_model, "-f", text, "-c", 1, "--chunks", 1, "-o", tmp_path / "out")
    assert result.returncode == 0
    assert b"no token used" in result.stderr and b"blk.1.ffn_down_exps.weight" in result.stderr


def test_a_failed_imatrix_keeps_the_old_file(quern, experts_model, text, tmp_path):
    output = tmp_path / "out"
    output.write_text("old")
    command = ["imatrix", experts_model, "-o", output]
    assert "nothing to measure" in quern.error(*command)
    assert "one chunk takes 1000" in quern.error(*command, "-f", text, "-c", 1000)
    assert "not a usable importance matrix" in quern.error(*command, "--in-file", text)
    assert output.read_text() == "old"
    assert "cannot write" in quern.error("imatrix", experts_model, "-f", text, "-o", tmp_path / "absent" / "out")


def test_each_cache_flag_reaches_the_engine(quern, chat_model, text):
    def divergence(*flags):
        command = ["perplexity", chat_model, "-f", text, "-c", 64, "--against", chat_model, "--json"]
        return json.loads(quern(*command, *flags))["kl"]

    both = divergence("--kv-type", "q4_0")
    assert divergence("-ctk", "q4_0", "--cache-type-v", "q4_0") == both
    assert divergence() < divergence("--kv-type", "q8_0") < divergence("-ctv", "q4_0") < both
    assert divergence("-ctk", "f16", "--kv-type", "q4_0") == divergence("-ctv", "q4_0") != divergence("-ctk", "q4_0")
    assert divergence("--kv-type", "q4_0", "--kv-rotation", "off") != both
