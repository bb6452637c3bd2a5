"""quern's perplexity and importance matrices against llama.cpp's tools, on a tiny model with experts."""

import json
import re
import subprocess

import gguf
import llama_cpp
import numpy as np
import pytest
from programs import QUERN
from tiny_models import smallthinker
from tiny_models.case import Random
from tiny_models.files import finish, value_type

CHUNK = 64
LETTERS = "abcdefghijklmnopqrstuvwxyz"
# Narrow batches and F32 state, for the reasons that llama_cpp.py gives.
PLAIN = ["-b", CHUNK, "-ub", llama_cpp.ROWS_A_STEP, "-t", 1, "-fa", "off", "-ctk", "f32", "-ctv", "f32"]

pytestmark = pytest.mark.usefixtures("needs_llama_cpp")


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout + result.stderr


def peer(tool, *arguments):
    return run(llama_cpp.PROGRAMS / f"llama-{tool}", *arguments)


@pytest.fixture
def model(tmp_path):
    """In F32, wide enough to quantize, and with a tokenizer that adds BOS."""
    tokens = ["<unk>", "<s>", "</s>", "▁", *LETTERS, "<0x0A>"]
    config = smallthinker.SOFTMAX | smallthinker.WIDE | smallthinker.layouts(2, None) | {"vocab_size": len(tokens)}
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "smallthinker")
    for key, value in smallthinker.settings_of(config).items():
        writer.add_key_value(f"smallthinker.{key}", value, value_type(value))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    for name, values in smallthinker.Model(config, Random(0), CHUNK).gguf_tensors().items():
        writer.add_tensor(name, np.ascontiguousarray(values, np.float32))
    finish(writer)
    return tmp_path / "model.gguf"


@pytest.fixture
def text(tmp_path):
    """The flags that name it."""
    (tmp_path / "text").write_text("".join(np.random.default_rng(0).choice(list(LETTERS + " "), 3 * CHUNK + 9)) + "\n")
    return ["-f", tmp_path / "text", "-c", CHUNK]


def tensors_of(path):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


def test_perplexity(model, text):
    theirs = re.search(r"PPL = (\S+) \+/- (\S+)", peer("perplexity", "-m", model, *text, *PLAIN))
    ours = json.loads(run(QUERN, "perplexity", model, *text, "--kv-type", "f32", "--json"))
    assert [ours["perplexity"], ours["perplexity_error"]] == pytest.approx(list(map(float, theirs.groups())), rel=1e-4)


def test_importance_matrix(model, text, tmp_path):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    peer("imatrix", "-m", model, *text, *PLAIN, "--process-output", "-o", theirs)
    run(QUERN, "imatrix", model, *text, "--kv-type", "f32", "--process-output", "-o", ours)
    found, expected = tensors_of(ours), tensors_of(theirs)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].ravel(), values.ravel(), rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_llama_cpp_reads_what_we_make_of_its_file(model, text, tmp_path, form):
    """Its quantizer makes the same of both, but for the rounding of a .dat file's means."""
    peer("imatrix", "-m", model, *text, *PLAIN, "--output-format", form, "-o", tmp_path / "theirs")
    run(QUERN, "imatrix", model, "--in-file", tmp_path / "theirs", "--output-format", form, "-o", tmp_path / "ours")
    results = []
    for flags in ([], ["--imatrix", tmp_path / "theirs"], ["--imatrix", tmp_path / "ours"]):
        peer("quantize", *flags, model, tmp_path / "quantized.gguf", "Q4_0", 1)
        results.append(tensors_of(tmp_path / "quantized.gguf")["blk.1.ffn_down_exps.weight"].copy())
    plain, theirs, ours = results
    assert (ours != theirs).mean() < (plain != theirs).mean() / 100
