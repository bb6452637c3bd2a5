"""Each failure is one line with the cause and the remedy, and exit status 1. `quern.error` checks the form."""

import http.server
import json
import shutil
import threading

import pytest


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("keep", [0, 10, 700, 20_000])
def test_cut_gguf(quern, tiny, tmp_path, keep):
    (tmp_path / "cut.gguf").write_bytes((tiny / "qwen2" / "model.gguf").read_bytes()[:keep])
    assert ("cut short" if keep else "not a GGUF") in quern.error("run", tmp_path / "cut.gguf", "hi")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"])
def test_cut_file_in_a_folder(quern, chat_model, name):
    (chat_model / name).write_bytes((chat_model / name).read_bytes()[:-20])
    assert name in quern.error("run", chat_model, "hi")


def test_weights_that_are_not_numbers(quern, chat_model, tmp_path):
    weights = chat_model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\xff" * 4)
    assert "corrupt" in quern.error("run", chat_model, "hi")
    assert "corrupt" in quern.error("logits", chat_model, "--ids", "1", "-o", tmp_path / "o.npy")


def test_wrong_path(quern, tmp_path):
    assert "nothing.gguf" in quern.error("run", tmp_path / "nothing.gguf", "hi")
    assert "config.json" in quern.error("run", tmp_path, "hi")


def test_unknown_family(quern, chat_model):
    edit_json(chat_model / "config.json", model_type="hyena")
    assert "'hyena' is not supported" in quern.error("run", chat_model, "hi")


def test_pickles_only(quern, chat_model):
    (chat_model / "model.safetensors").rename(chat_model / "pytorch_model.bin")
    assert "pickled" in quern.error("run", chat_model, "hi")


def test_prompt_past_the_context(quern, chat_model):
    assert "has 17 tokens, but the context holds 16" in quern.error("run", chat_model, "x" * 13, "-c", 16)


def test_no_template(quern, chat_model):
    edit_json(chat_model / "tokenizer_config.json", chat_template=None)
    line = quern.error("run", chat_model, "hi")
    assert "--raw" in line and "--chat-template" in line


def test_no_tokenizer(quern, tiny):
    assert "tokenizer" in quern.error("run", tiny / "qwen2" / "model.gguf", "hi", "--raw")


def test_nothing_to_answer(quern, chat_model):
    assert "PROMPT" in quern.error("run", chat_model)


def test_bad_ids_leave_the_output_as_it_was(quern, tiny, tmp_path):
    output = tmp_path / "out" / "o.npy"
    output.parent.mkdir()
    output.write_text("earlier")
    assert "token 37" in quern.error("logits", tiny / "qwen2", "--ids", "1,37", "-o", output)
    assert [path.read_text() for path in output.parent.iterdir()] == ["earlier"]
    shutil.rmtree(output.parent)
    assert "cannot write" in quern.error("logits", tiny / "qwen2", "--ids", "1", "-o", output)


def test_failed_download(quern):
    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        del quern.environment["HF_HUB_OFFLINE"]
        quern.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        try:
            assert "503" in quern.error("pull", "acme/toy")
        finally:
            server.shutdown()


def test_an_output_never_replaces_an_input(quern, chat_model, tmp_path):
    text, weights = tmp_path / "text", chat_model / "model.safetensors"
    text.write_text("abc " * 40)
    before = weights.read_bytes()
    for command in [
        ["quantize", chat_model, weights, "F16"],
        ["imatrix", chat_model, "-f", text, "-c", 32, "-o", weights],
        ["imatrix", chat_model, "-f", text, "-c", 32, "-o", text],
        ["logits", chat_model, "--ids", 1, "-o", chat_model / "config.json"],
        ["logits", chat_model, "--ids", 1, "-o", tmp_path / "out.npy", "--stats", weights],
    ]:
        assert "name another file" in quern.error(*command)
    assert (weights.read_bytes(), text.read_text()) == (before, "abc " * 40)
