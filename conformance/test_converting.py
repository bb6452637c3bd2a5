"""llama.cpp on the GGUF files that quern writes from folders."""

import json
import subprocess
from pathlib import Path

import gguf
import llama_cpp
import pytest
import real_models
import tiny_models
import torch
from test_models import QUERN, quern_logits
from tiny_models import gemma3n
from tiny_models.case import Random, worst_error
from tiny_models.files import write_json, write_safetensors
from transformers import AutoModelForCausalLM, AutoTokenizer

# docs/converting.md lists these limits of llama.cpp's. It loads the first kind, and computes something else.
DEPARTURES = ("mistral", "smallthinker_window", "rwkv6qwen2_clamp")
UNLOADABLE = ("mllama", "gemma3n", "qwen3_moe_options", "rwkv7_small_heads", "seed_oss_biases")
TOLERANCE = 1e-4

pytestmark = pytest.mark.usefixtures("needs_llama_cpp")


def convert(model, file):
    """Returns the warnings."""
    return subprocess.run([QUERN, "quantize", model, file, "F32"], check=True, capture_output=True, text=True).stderr


def disagreement(file, ids):
    error = worst_error(llama_cpp.logits(file, ids), quern_logits(file, ids, file.parent))
    print(f"{file.stem}: worst relative error {error:.1e}")
    return error


def tolerance(model, ids):
    """llama.cpp's GELU is a table of F16 values. This allows twice what such rounding does to transformers' logits."""
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        exact = reference(torch.tensor([ids])).logits[0].numpy()
        for module in reference.modules():
            if "GELU" in type(module).__name__:
                module.register_forward_hook(lambda gelu, x, _: gelu.forward(x[0].half().float()).half().float())
        return TOLERANCE + 2 * worst_error(reference(torch.tensor([ids])).logits[0].numpy(), exact)


@pytest.mark.parametrize("name", [name for name in tiny_models.CASES if not name.startswith(UNLOADABLE)])
def test_tiny_model(name, tmp_path):
    folder, file = Path("tests/data/models") / name, tmp_path / f"{name}.gguf"
    has_own_keys = "quern." in convert(folder, file)
    ids = gguf.GGUFReader(folder / "expected.gguf").fields["ids"].contents()[:270]
    if has_own_keys or name in DEPARTURES:
        assert disagreement(file, ids) > 0.01, "the warning or the listed departure is needless"
    else:
        assert disagreement(file, ids) < (tolerance(folder, ids) if name == "gpt2" else TOLERANCE)


def test_gemma3n_at_the_sizes_that_llama_cpp_fixes(tmp_path):
    """The feed-forward layers are wide, so that their sample and population deviations nearly agree."""
    config = gemma3n.ALONE | gemma3n.BASES | gemma3n.layers("ssssf" * 5, 5, [0.95] * 10)
    config |= {"altup_num_inputs": 4, "laurel_rank": 64, "hidden_size_per_layer_input": 256}
    config |= {"hidden_size": 64, "intermediate_size": 8192, "final_logit_softcapping": 30.0}
    write_json(tmp_path / "config.json", config)
    random = Random(0)
    _, tensors = gemma3n.random_model(config, random)
    # With small branches, so many random layers do not blow up each rounding.
    write_safetensors(tmp_path, {name: values / (8 if ".post_" in name else 1) for name, values in tensors.items()})
    assert "quern." not in convert(tmp_path, tmp_path / "gemma3n.gguf")
    ids = random.ids(config["vocab_size"], 40)
    assert disagreement(tmp_path / "gemma3n.gguf", ids) < tolerance(tmp_path, ids)


@pytest.mark.parametrize("model", [real_models.CHAT.model, real_models.COMPLETION.model])
def test_published_model(model, tmp_path):
    file = tmp_path / f"{Path(model).name}.gguf"
    assert "quern:" not in convert(model, file)
    text = Path("docs/tokenizers.md").read_text()
    ids = AutoTokenizer.from_pretrained(model).encode(text)
    command = [llama_cpp.LIBRARY.parents[1] / "bin" / "llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape"]
    assert json.loads(subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout) == ids

    error = worst_error(quern_logits(file, ids[:64], tmp_path), quern_logits(model, ids[:64], tmp_path))
    print(f"{model}: the file and the folder differ by {error:.1e}")
    assert error < 1e-5
    assert disagreement(file, ids[:64]) < tolerance(model, ids[:64])
