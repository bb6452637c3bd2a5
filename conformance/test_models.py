"""quern's logits and greedy output against transformers, live."""

import json
import os
import subprocess

import numpy as np
import pytest
import real_models
import tiny_models

QUERN = os.environ.get("QUERN", "build/quern")


def quern_logits(model, ids, folder):
    output = folder / "logits.npy"
    command = [QUERN, "logits", model, "--ids", ",".join(map(str, ids)), "-o", output, "--kv-type", "f32"]
    subprocess.run(command, check=True)
    return np.load(output)


@pytest.mark.parametrize("name", tiny_models.CASES)
def test_tiny_model_with_other_weights_than_the_fixtures(name, tmp_path):
    ids, expected = tiny_models.write_case(tmp_path, name, salt=1)
    for model in [tmp_path, *tmp_path.glob("model.gguf")]:
        errors = np.linalg.norm(quern_logits(model, ids, tmp_path) - expected, axis=1) / np.linalg.norm(
            expected, axis=1
        )
        print(f"{name} {model.suffix or 'folder'}: worst relative error {errors.max():.1e}")
        assert errors.max() < 1e-4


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
