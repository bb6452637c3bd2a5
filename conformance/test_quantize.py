"""quern's choice of types against llama-quantize's, and its blocks as other readers see them."""

import re
import struct
import subprocess

import gguf
import llama_cpp
import numpy as np
import pytest
from programs import QUERN, run

BLOCK_TYPES = ["Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "TQ2_0"] + [f"Q{n}_K" for n in range(2, 7)]
MIXES = [*BLOCK_TYPES, "F16", "Q5_K_S", "Q4_K_S", "Q3_K_L", "Q3_K_S", "Q2_K_S"]
HEADS, VOCABULARY = 8, 64
SHAPES = {
    "tied": {"layers": 18, "key_heads": 8, "tied": True},
    "grouped": {"layers": 80, "key_heads": 1},
    "narrow": {"layers": 9, "key_heads": 4, "width": 288},
    "experts": {"layers": 8, "key_heads": 2, "experts": 8},
}

pytestmark = pytest.mark.usefixtures("needs_llama_cpp")


def write_model(path, layers, key_heads, width=256, hidden=256, tied=False, experts=0):
    writer = gguf.GGUFWriter(path, "smallthinker" if experts else "llama")
    writer.add_block_count(layers)
    writer.add_context_length(64)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    keys = width // HEADS * key_heads
    block = {"attn_norm": (width,), "ffn_norm": (width,), "attn_q": (width, width), "attn_output": (width, width)}
    block |= {"attn_k": (keys, width), "attn_v": (keys, width), f"ffn_down{suffix}": (*stack, width, hidden)}
    block |= {f"ffn_{name}{suffix}": (*stack, hidden, width) for name in ("gate", "up")}
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(hidden)
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SOFTMAX)
        block["ffn_gate_inp"] = (experts, width)
    shapes = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    shapes |= {"token_embd": (VOCABULARY, width), "output_norm": (width,)}
    shapes |= {} if tied else {"output": (VOCABULARY, width)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal(shape, np.float32) * 0.05 + (len(shape) == 1))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def their_types(*arguments):
    log = subprocess.run(
        [llama_cpp.PROGRAMS / "llama-quantize", "--dry-run", *arguments], capture_output=True, check=True
    )
    lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+),.*?(?:\((\w+)\))?$", log.stderr.decode(), re.MULTILINE)
    return {name: (new or old).upper() for name, old, new in lines}


def own_types(*arguments):
    return {row[0]: row[3] for row in map(str.split, run(QUERN, "quantize", "--dry-run", *arguments).splitlines()[1:])}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_mix_chooses_llama_quantizes_types(shape, tmp_path):
    model = write_model(tmp_path / "model.gguf", **SHAPES[shape])
    name, columns = b"blk.0.attn_q.weight", SHAPES[shape].get("width", 256)
    imatrix = tmp_path / "imatrix.dat"
    entry = struct.pack("<i", len(name)) + name + struct.pack("<ii", 1, columns) + np.ones(columns, "f4").tobytes()
    imatrix.write_bytes(struct.pack("<i", 1) + entry)
    for mix in MIXES:
        for flags in ([], ["--imatrix", imatrix]):
            arguments = [*flags, model, tmp_path / "out.gguf", mix]
            assert own_types(*arguments) == their_types(*arguments), (mix, flags)


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_other_readers_see_the_same_weights(kind, tmp_path):
    model, ours, widened = (tmp_path / name for name in ("model.gguf", "ours.gguf", "widened.gguf"))
    write_model(model, layers=1, key_heads=2)
    report = run(QUERN, "quantize", model, ours, kind, "--pure", "--report")
    errors = {row[0]: float(row[-1]) for row in map(str.split, report.splitlines()[1:])}
    exact = {tensor.name: tensor.data for tensor in gguf.GGUFReader(model).tensors}
    for tensor in gguf.GGUFReader(ours).tensors:
        misses = gguf.dequantize(tensor.data, tensor.tensor_type) - exact[tensor.name]
        assert np.linalg.norm(misses) / np.linalg.norm(exact[tensor.name]) == pytest.approx(
            errors[tensor.name], abs=2e-6
        )

    # llama.cpp rounds its activations to 8 bits for these types, which moves its logits by a percent or two.
    run(QUERN, "quantize", ours, widened, "F32", "--allow-requantize")
    found, expected = (llama_cpp.logits(file, [1, 2, 3, 5, 8]) for file in (ours, widened))
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
