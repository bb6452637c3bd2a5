"""The flags for adapters. tests/engine/adapters_test.cpp holds their results against the references."""

import numpy as np
import pytest


@pytest.fixture
def adapters(tiny):
    return tiny.parent / "adapters"


@pytest.fixture
def logits(quern, tiny, tmp_path):
    def run(*flags, model="llama"):
        quern("logits", tiny / model, "--ids", "3,1,4,1,5", "-o", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return run


def test_spellings_of_two_adapters(logits, adapters):
    first, second = adapters / "peft_llama" / "lora0", adapters / "peft_llama" / "lora1"
    both = logits("--lora", first, "--lora-scaled", f"{second}:-0.5")
    assert np.array_equal(both, logits("--lora-scaled", f"{first}:1,{second}:-0.5"))
    assert np.array_equal(both, logits("--lora", first / "adapter_model.safetensors", "--lora-scaled", second, "-0.5"))
    assert not np.allclose(both, logits("--lora", f"{first},{second}"), atol=0.01)
    assert np.array_equal(logits(), logits("--lora-scaled", f"{first}:0"))


def test_control_vector_range_and_strength(logits, adapters):
    vector = adapters / "control_smallthinker" / "control.gguf"

    def steered(*flags):
        return logits(*flags, model="smallthinker")

    whole = steered("--control-vector", vector)
    assert np.array_equal(whole, steered("--control-vector", vector, "--control-vector-layer-range", "-1", "-1"))
    assert not np.allclose(whole, steered("--control-vector", vector, "--control-vector-layer-range", 1, 1), atol=0.01)
    assert np.allclose(whole, steered("--control-vector-scaled", f"{vector}:0.25,{vector}:0.75"), atol=0.01)


def test_adapter_on_a_model_that_is_converted_as_it_loads(logits, adapters):
    flags = ["--lora", adapters / "peft_llama" / "lora0", "--kv-type", "f32"]
    assert np.allclose(logits(*flags), logits(*flags, "--quant", "F32"), atol=1e-4)


def test_refusals(quern, tiny, adapters):
    command = ["bench", tiny / "qwen3"]
    assert "k_proj.lora_A.weight" in quern.error(*command, "--lora", adapters / "peft_llama" / "lora1")
    assert "missing.gguf" in quern.error(*command, "--lora", "missing.gguf")
    assert "FILE:NUMBER" in quern.error(*command, "--lora-scaled", "a.gguf", status=2)
    assert "FILE:NUMBER" in quern.error(*command, "--lora-scaled", "a.gguf:nan", status=2)
    assert "first and a last" in quern.error(*command, "--control-vector-layer-range", 5, 2, status=2)
    assert "no control vector" in quern.error(*command, "--control-vector-layer-range", 1, 2)
