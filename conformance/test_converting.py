"""llama.cpp on the GGUF files that quern writes from folders."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import llama_cpp
import pytest
import real_models
import tiny_models
import torch
from programs import QUERN
from safetensors.torch import load_file, save_file
from test_models import quern_logits
from tiny_models import experts, gemma3n
from tiny_models.case import Random, worst_error
from tiny_models.files import write_json, write_safetensors
from transformers import AutoModelForCausalLM, AutoTokenizer

# docs/converting.md lists these limits of llama.cpp's. It loads the first kind, and computes something else.
DEPARTURES = ("mistral", "smallthinker_window", "rwkv6qwen2_clamp", "deepseek_v2", "glm_dsa", "gpt_oss", "phi3")
UNLOADABLE = ("mllama", "gemma3n", "qwen3_moe_options", "rwkv7_small_heads", "seed_oss_biases")
UNLOADABLE += ("bitnet_2b", "gemma3_options", "glm_dsa_shared")
WITH_ENCODER = ("t5",)  # test_encoders.py has these
WITH_GELU = ("falcon", "gemma", "mpt", "phi2")
TOLERANCE = 1e-4

pytestmark = pytest.mark.usefixtures("needs_llama_cpp")


def convert(model, file):
    """Returns the warnings."""
    return subprocess.run([QUERN, "quantize", model, file, "F32"], check=True, capture_output=True, text=True).stderr


def disagreement(file, ids):
    error = worst_error(llama_cpp.logits(file, ids), quern_logits(file, ids, file.parent))
    print(f"{file.stem}: worst relative error {error:.1e}")
    return error


def approximate_gelu(_, inputs, __):
    return torch.nn.functional.gelu(inputs[0].half().float(), approximate="tanh").half().float()


def tolerance(model, ids):
    """llama.cpp's GELU is a table of F16 values of the tanh form. This allows twice what that does to transformers."""
    is_loaded = isinstance(model, torch.nn.Module)
    reference = model if is_loaded else AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        exact = reference(torch.tensor([ids])).logits[0].numpy()
        for module in reference.modules():
            if "GELU" in type(module).__name__:
                module.register_forward_hook(approximate_gelu)
        return TOLERANCE + 2 * worst_error(reference(torch.tensor([ids])).logits[0].numpy(), exact)


@pytest.mark.parametrize("name", [name for name in tiny_models.CASES if not name.startswith(UNLOADABLE + WITH_ENCODER)])
def test_tiny_model(name, tmp_path):
    folder, file = Path("tests/data/models") / name, tmp_path / f"{name}.gguf"
    if name == "deepseek_v3":  # this build of llama.cpp is older than its support for the prediction layer
        folder = shutil.copytree(folder, tmp_path / name)
        tensors = load_file(folder / "model.safetensors")
        save_file(
            {key: values for key, values in tensors.items() if ".layers.2." not in key}, folder / "model.safetensors"
        )
    has_own_keys = "quern." in convert(folder, file)
    ids = gguf.GGUFReader(folder / "expected.gguf").fields["ids"].contents()[:270]
    if has_own_keys or name in DEPARTURES:
        assert disagreement(file, ids) > 0.01, "the warning or the listed departure is needless"
    elif name.startswith(WITH_GELU):
        reference = tiny_models.CASES[name].random_model(Random(tiny_models.seed_of(name)))
        assert disagreement(file, ids) < tolerance(reference, ids)
    else:
        assert disagreement(file, ids) < (tolerance(folder, ids) if name == "gpt2" else TOLERANCE)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("deepseek_v2", {"topk_method": "greedy"}),
        ("glm_dsa", {"index_topk": 512}),
        ("gpt_oss", {"rope_scaling": experts.GPT_OSS["rope_scaling"] | {"truncate": True}}),
        ("phi3", {"sliding_window": None}),
    ],
)
def test_a_departure_has_only_its_listed_cause(name, changes, tmp_path):
    folder = shutil.copytree(Path("tests/data/models") / name, tmp_path / name, ignore=shutil.ignore_patterns("*.gguf"))
    write_json(folder / "config.json", tiny_models.CASES[name].config | changes)
    convert(folder, tmp_path / f"{name}.gguf")
    assert (
        disagreement(tmp_path / f"{name}.gguf", Random(0).ids(tiny_models.CASES[name].config["vocab_size"])) < TOLERANCE
    )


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
    command = [llama_cpp.PROGRAMS / "llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape"]
    assert json.loads(subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout) == ids

    error = worst_error(quern_logits(file, ids[:64], tmp_path), quern_logits(model, ids[:64], tmp_path))
    print(f"{model}: the file and the folder differ by {error:.1e}")
    assert error < 1e-5
    assert disagreement(file, ids[:64]) < tolerance(model, ids[:64])
