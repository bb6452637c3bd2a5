"""Compares `quern tokenize` with the World tokenizer of RWKV's own package, from a folder and from a GGUF file."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import gguf
import pytest
from rwkv.rwkv_tokenizer import TRIE_TOKENIZER
from test_tokenizers import MEGABYTE, cpu_seconds, tokenize
from tokenizer_styles import mixed_text

VOCABULARY = str(files("rwkv") / "rwkv_vocab_v20230424.txt")
PADDED_SIZE = 65536
BOUNDARY = "<|rwkv_tokenizer_end_of_text|>"


@pytest.fixture(scope="module")
def reference() -> TRIE_TOKENIZER:
    return TRIE_TOKENIZER(VOCABULARY)


def write_gguf(path: Path, tokens: list[bytes]) -> None:
    """As llama.cpp's converter writes it."""
    filler = [f"[PAD{token}]" for token in range(1 + len(tokens), PADDED_SIZE)]
    kind = gguf.TokenType
    writer = gguf.GGUFWriter(path, "rwkv7")
    writer.add_tokenizer_model("rwkv")
    writer.add_token_list(["<s>", *(repr(token)[2:-1] for token in tokens), *filler])
    writer.add_token_types([kind.CONTROL] + [kind.NORMAL] * len(tokens) + [kind.UNUSED] * len(filler))
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_eot_token_id(261)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


@pytest.fixture(scope="module", params=["folder", "gguf"])
def model(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, reference: TRIE_TOKENIZER) -> Path:
    folder = tmp_path_factory.mktemp("world")
    if request.param == "gguf":
        write_gguf(folder / "world.gguf", list(reference.idx2token.values()))
        return folder / "world.gguf"
    shutil.copy(VOCABULARY, folder)
    (folder / "added_tokens.json").write_text(json.dumps({BOUNDARY: 0}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": BOUNDARY, "eos_token": "\n\n"}))
    return folder


def test_a_megabyte_of_mixed_text_gives_the_same_ids(model: Path, reference: TRIE_TOKENIZER) -> None:
    text = mixed_text(MEGABYTE, ["\n\n", "\n\n    ", "\\x41\\n", "[PAD65535]", "'\""])
    assert tokenize(model, text, "--bos") == reference.encode(text)


def test_every_token_that_is_text_can_be_found(model: Path, reference: TRIE_TOKENIZER) -> None:
    text = "\0".join(token.decode(errors="ignore") for token in reference.idx2token.values())
    assert tokenize(model, BOUNDARY + text) == [0, *reference.encode(text)]


@pytest.mark.parametrize("unit", ["a", " ", " " * 127 + "x", "-" * 79 + "x", "🌾"], ids=lambda unit: ascii(unit[-2:]))
def test_repeated_text_takes_linear_time(model: Path, unit: str) -> None:
    count = MEGABYTE // len(unit.encode())
    assert cpu_seconds(model, unit * count) < 24 * cpu_seconds(model, unit * (count // 8)) + 0.05
