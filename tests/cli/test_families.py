"""What some families add to the command line: images, and RWKV's tokenizer and chat format."""

import json

import numpy as np
import pytest


def test_each_layout_gives_the_same_logits_for_an_image(quern, tiny, tmp_path):
    case = tiny / "mllama"

    def logits(model, image, *flags):
        output = tmp_path / "logits.npy"
        quern(
            "logits", case / model, "--ids", "1,37,2", "--image", case / image, "-o", output, "--kv-type", "f32", *flags
        )
        return np.load(output)

    expected = logits(".", "image0.png")
    assert np.allclose(logits("model.gguf", "image0.png"), expected, atol=1e-4)
    assert np.allclose(
        logits("model-split.gguf", "image0.png", "--mmproj", case / "mmproj-split.gguf"), expected, atol=1e-4
    )
    other = logits(".", "image1.png")
    assert (other[0] == expected[0]).all() and not np.allclose(other[1:], expected[1:], atol=1e-2)


@pytest.mark.parametrize(
    ("prompt", "flags", "tokens"),
    [
        ("hi", [], 4 + 2 + 2),
        ("", [], 4 + 2),
        ("<|image|>", [], 4 + 2 + len("<|image|>")),  # typed, it is only text
        ("hi", ["--raw"], 1 + 2 + 2),
        ("a<|image|>b<|image|>", ["--raw"], 1 + 4),
    ],
)
def test_run_gives_each_image_one_token(quern, vision_model, tiny, tmp_path, only, prompt, flags, tokens):
    images = ["--image", tiny / "mllama" / "image0.png", "--image", tiny / "mllama" / "image1.png"]
    stats = tmp_path / "stats.json"
    assert quern("run", vision_model, prompt, *images, *flags, "-n", 3, *only("x"), "--stats", stats) == "xxx\n"
    assert json.loads(stats.read_text())["prompt_tokens"] == tokens


def test_an_image_that_cannot_be_used_is_refused(quern, vision_model, chat_model, tiny, tmp_path):
    image = tiny / "mllama" / "image0.png"
    assert "no vision tower" in quern.error("run", chat_model, "hi", "--image", image)
    assert "config.json" in quern.error("run", vision_model, "hi", "--image", vision_model / "config.json")
    no_images = ["--chat-template", "{{ messages[0].role }}"]
    assert "one image token" in quern.error("run", vision_model, "hi", "--image", image, *no_images)

    def logits(model, *flags):
        return quern.error("logits", tiny / model, "--ids", "1,2", "-o", tmp_path / "logits.npy", *flags)

    assert "0 image tokens for 1 images" in logits("mllama", "--image", image)
    assert "--mmproj" in logits("mllama/model-split.gguf", "--image", image)
    assert "Gemma 3n's vision tower" in logits("gemma3n_multimodal", "--image", image)
    assert "Gemma 3n's audio encoder" in logits("gemma3n_multimodal", "--audio", "speech.wav")


def test_an_ollama_model_brings_its_projector(quern, tiny, tmp_path):
    case, store, layers = tiny / "mllama", tmp_path / "ollama", []
    (store / "blobs").mkdir(parents=True)
    for digit, (kind, file) in enumerate([("model", "model-split.gguf"), ("projector", "mmproj-split.gguf")]):
        digest = str(digit) * 64
        size = (store / "blobs" / f"sha256-{digest}").write_bytes((case / file).read_bytes())
        layers.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": size})
    manifest = store / "manifests" / "registry.ollama.ai" / "library" / "seeing" / "latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    quern("logits", "seeing", "--ids", "37,1", "--image", case / "image0.png", "-o", tmp_path / "logits.npy")
    assert np.load(tmp_path / "logits.npy").shape == (2, 37)


def test_a_blank_line_ends_an_rwkv_turn_but_not_raw_text(quern, world_model, tmp_path):
    stats = tmp_path / "stats.json"
    flags = ["-n", 3, "-l", "257+9000", "--stats", stats]
    assert quern("run", world_model, "hi", *flags) == "\n"
    assert json.loads(stats.read_text())["generated_tokens"] == 1
    assert quern("run", world_model, "hi", "-n", 9, "-l", "11+9000", "--stats", stats) == "\n"
    assert json.loads(stats.read_text())["generated_tokens"] == 2  # one line break at a time
    assert quern("run", world_model, "hi", "--raw", *flags) == "\n" * 6
    assert json.loads(stats.read_text())["prompt_tokens"] == 2


def test_image_settings_are_read_where_either_transformers_saves_them(quern, vision_model, tiny, tmp_path):
    def logits():
        image, output = tiny / "mllama" / "image0.png", tmp_path / "logits.npy"
        quern("logits", vision_model, "--ids", "260", "--image", image, "-o", output)
        return np.load(output).tolist()

    usual, settings = logits(), {"image_mean": [0.1, 0.2, 0.3]}
    (vision_model / "preprocessor_config.json").write_text(json.dumps(settings))
    changed = logits()
    (vision_model / "preprocessor_config.json").write_text("{")
    quern("tokenize", vision_model)
    (vision_model / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert logits() == changed != usual


def test_show_tells_growing_state_from_fixed(quern, tiny):
    rwkv, mllama = quern("show", tiny / "rwkv7"), quern("show", tiny / "mllama")
    assert "of fixed state" in rwkv and "per token" not in rwkv and "takes images" not in rwkv
    assert "of fixed state" not in mllama and "per token, takes images" in mllama
