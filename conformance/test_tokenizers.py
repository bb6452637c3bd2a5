"""Compares `quern tokenize` with the tokenizers library, transformers and llama.cpp's test vectors."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from programs import QUERN
from tokenizer_styles import ADDED_TEXTS, PRESETS, STYLES, Style, mixed_text, write_folder
from tokenizers import Tokenizer
from transformers import AutoTokenizer

MEGABYTE = 1 << 20
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google/flan-t5-small"]
PUBLISHED += ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"]
PUBLISHED += ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
# The presets that no other case covers, except tekken-num3: its published pattern is itself quadratic in digits.
SPLITS = ["falcon", "qwen35", "seed-coder", "gpt-4o", "tekken", "kimi-k2", "deepseek-coder", "deepseek-v3"]
TRAINED = STYLES | {name: Style(pre_tokenizer=PRESETS[name]) for name in SPLITS}
SEPARATOR = "\n__ggml_vocab_test__\n"
VECTORS = sorted(Path(os.environ["QUERN_VOCAB_DIR"]).glob("*.gguf.inp")) if "QUERN_VOCAB_DIR" in os.environ else []


def run_tokenize(model, text, *flags):
    command = [QUERN, "tokenize", model, *flags]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True, timeout=30)


def tokenize(model, text, *flags):
    return json.loads(run_tokenize(model, text, *flags).stdout)


def cpu_seconds(model, text):
    def so_far():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    run_tokenize(model, text)
    return so_far() - before


def download(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json", "special_tokens_map.json"]))


@pytest.fixture(scope="module", params=[*PUBLISHED, *TRAINED])
def folder(request, tmp_path_factory):
    if request.param in PUBLISHED:
        return download(request.param)
    path = tmp_path_factory.mktemp(request.param)
    write_folder(TRAINED[request.param], path, merge_count=3000)
    return path


@pytest.fixture(scope="module")
def text():
    return mixed_text(MEGABYTE, [*ADDED_TEXTS, "<|endoftext|>"])


def test_a_megabyte_of_mixed_text_gives_the_same_ids(folder, text):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if "T5Tokenizer" in (folder / "tokenizer_config.json").read_text():  # whose class also splits at spaces
        reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    reference.no_truncation()
    reference.no_padding()
    expected = reference.encode(text).ids
    found = tokenize(folder, text, "--bos")
    same = len(os.path.commonprefix([expected, found]))
    assert found[same : same + 8] == expected[same : same + 8], f"at {reference.decode(expected[same : same + 8])!r}"


@pytest.mark.parametrize("character", ["a", "A", " ", "\n", "7", "🌾", "\u0301"], ids=ascii)
def test_a_repeated_character_takes_linear_time(folder, character):
    count = MEGABYTE // len(character.encode())
    eighth = cpu_seconds(folder, character * (count // 8) + "1")
    whole = cpu_seconds(folder, character * count + "1")
    assert whole < 24 * eighth + 0.05  # quadratic would be 64 times


@pytest.mark.parametrize("name", PUBLISHED)
def test_raw_text_gets_the_specials_that_transformers_adds(name):
    text = "<|im_start|>Hello<|endoftext|> there"
    assert tokenize(download(name), text, "--bos") == AutoTokenizer.from_pretrained(download(name)).encode(text)


@pytest.mark.skipif(not VECTORS, reason="NOT CHECKED: set QUERN_VOCAB_DIR to llama.cpp's models folder")
@pytest.mark.parametrize("inputs", VECTORS, ids=lambda path: path.name)
def test_public_vectors(inputs):
    texts = inputs.read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [[int(word) for word in line.split()] for line in inputs.with_suffix(".out").read_text().splitlines()]
    assert texts
    assert [tokenize(inputs.with_suffix(""), text) for text in texts] == expected
