"""Folders as the source of `quantize`, --quant and `imatrix`."""

import json

import numpy as np
import pytest


def quantize(quern, model, output, *words):
    result = quern.run("quantize", model, output, *words)
    assert result.returncode == 0, result.stderr
    return result.stderr.decode()


@pytest.mark.parametrize("name", ["chat_model", "world_model", "vision_model"])
def test_the_file_chats_as_its_folder_does(quern, tmp_path, request, only, name):
    folder, file = request.getfixturevalue(name), tmp_path / "own.gguf"
    assert "quern:" not in quantize(quern, folder, file, "F32")
    command = ["Hello, wörld", "-n", 12, "--seed", 1, *only("abcdef")]
    assert quern("run", file, *command) == quern("run", folder, *command)
    text = "a<|user|> \\ é\n\n".encode()
    assert quern("tokenize", file, "--bos", stdin=text) == quern("tokenize", folder, "--bos", stdin=text)
    variables = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    assert quern("template", file, stdin=variables) == quern("template", folder, stdin=variables)


def test_quantizing_while_loading_gives_the_files_bits(quern, chat_model, tmp_path):
    text, matrix, file = tmp_path / "text", tmp_path / "matrix.gguf", tmp_path / "own.gguf"
    text.write_text("The quick brown fox jumps over the lazy dog. " * 4)
    assert quern.run("imatrix", chat_model, "-f", text, "-c", 32, "-o", matrix).returncode == 0
    quantize(quern, chat_model, file, "Q4_0", "--imatrix", matrix)

    def logits(*words):
        quern("logits", *words, "--ids", "5,6,7", "-o", tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")

    assert np.array_equal(logits(file), logits(chat_model, "--quant", "Q4_0", "--imatrix", matrix))
    assert not np.array_equal(logits(file), logits(chat_model, "--quant", "Q4_0"))
    assert quern("run", chat_model, "Hi", "-n", 3, "--quant", "Q8_0", "-l", "97+9000") == "aaa\n"


def test_what_gguf_cannot_hold_is_said(quern, tiny, tmp_path):
    notes = quantize(quern, tiny / "gpt2_options", tmp_path / "own.gguf", "F16")
    assert "quern.scale_attn_by_inverse_layer_idx" in notes
    assert "only token ids" in notes
