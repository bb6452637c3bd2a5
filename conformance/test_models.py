"""quern's logits and greedy output against transformers and llama.cpp, live."""

import json
import subprocess

import llama_cpp
import numpy as np
import pytest
import real_models
import tiny_models
from programs import QUERN
from tiny_models.case import worst_error


def quern_logits(model, ids, folder, *options):
    output = folder / "logits.npy"
    command = [QUERN, "logits", model, "--ids", ",".join(map(str, ids)), "-o", output, "--kv-type", "f32", *options]
    subprocess.run(command, check=True)
    return np.load(output)


@pytest.mark.parametrize("name", tiny_models.CASES)
def test_tiny_model_with_other_weights_than_the_fixtures(name, tmp_path):
    try:
        expected = tiny_models.write_case(tmp_path, name, salt=1)
    except llama_cpp.NotInstalled as error:
        pytest.skip(f"{name} is NOT compared: {error}")
    images = [word for image in sorted(tmp_path.glob("image*.png")) for word in ("--image", image)]
    source = ["--source", ",".join(map(str, expected.source))] if expected.source else []
    for model in [tmp_path, *sorted(tmp_path.glob("model*.gguf"))]:
        projector = model.with_name(model.name.replace("model", "mmproj"))
        options = images + source + (["--mmproj", projector] if model.is_file() and projector.exists() else [])
        error = worst_error(quern_logits(model, expected.ids, tmp_path, *options), expected.logits)
        print(f"{name} {model.name if model.is_file() else 'folder'}: worst relative error {error:.1e}")
        assert error < 1e-4


@pytest.mark.parametrize("trial", [real_models.CHAT, real_models.COMPLETION], ids=lambda trial: trial.model)
def test_greedy_tokens_with_real_weights(trial, tmp_path):
    expected = real_models.generate(trial)
    assert len(expected.tokens) == real_models.TOKENS

    logits = quern_logits(trial.model, expected.prompt + expected.tokens[:-1], tmp_path)
    assert logits[len(expected.prompt) - 1 :].argmax(axis=1).tolist() == expected.tokens

    stats = tmp_path / "stats.json"
    command = [QUERN, "run", trial.model, trial.prompt, "-n", str(real_models.TOKENS), "--temp", "0"]
    command += ["--kv-type", "f32", "--stats", stats] + ([] if trial.chat else ["--raw"])
    printed = subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True).stdout
    assert printed == expected.text.removesuffix("\n") + "\n"
    assert json.loads(stats.read_text())["prompt_tokens"] == len(expected.prompt)
