"""`quern template` renders what transformers does, and fails where it fails."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from programs import QUERN
from template_reference import all_variables, apply_template, tokenizer_without_tokens
from transformers import AutoTokenizer

TEMPLATE_DIR = os.environ.get("QUERN_TEMPLATE_DIR")
NO_TEMPLATES = pytest.param(None, marks=pytest.mark.skip(reason="QUERN_TEMPLATE_DIR names no folder of .jinja files"))
TEMPLATE_FILES = sorted(Path(TEMPLATE_DIR).glob("*.jinja")) if TEMPLATE_DIR else []


def render(source, variables):
    """The text, or None after a clean failure."""
    command = [QUERN, "template", str(source)]
    result = subprocess.run(command, input=json.dumps(variables).encode(), capture_output=True, check=False)
    assert result.returncode in (0, 1), result.stderr
    return result.stdout.decode() if result.returncode == 0 else None


def assert_same(source, tokenizer, template, extra):
    for name, variables in all_variables(extra).items():
        before = apply_template(tokenizer, variables, template)
        ours = render(source, variables)
        # A template may print the time, so either side of our run will do.
        if ours != before:
            assert ours == apply_template(tokenizer, variables, template), name


def test_model_folder():
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "*.jinja"])
    assert_same(folder, AutoTokenizer.from_pretrained(folder), None, {})


@pytest.mark.parametrize("path", TEMPLATE_FILES or [NO_TEMPLATES], ids=lambda path: path.stem if path else "none")
def test_template_file(path):
    template = path.read_text(encoding="utf-8-sig")
    assert_same(path, tokenizer_without_tokens(), template, {"bos_token": "<s>", "eos_token": "</s>"})
