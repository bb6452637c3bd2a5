"""Models stored in a form that loading rearranges, against twins that hold the same values as F32."""

import json
import struct

import numpy as np
import pytest
from conftest import write_safetensors

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")
WIDTH, VOCABULARY = 128, 32
# The names of a one-layer Llama's matrices in a folder, and in GGUF.
MATRICES = (
    {f"model.layers.0.self_attn.{name[0]}_proj": f"blk.0.attn_{name}" for name in ("q", "k", "v", "output")}
    | {f"model.layers.0.mlp.{name}_proj": f"blk.0.ffn_{name}" for name in ("gate", "up", "down")}
    | {"lm_head": "output"}
)


def e4m3(codes):
    exponents, fractions = (codes >> 3 & 15).astype(int), (codes & 7) / 8
    sizes = np.where(exponents > 0, 1 + fractions, 2 * fractions) * 2.0 ** (exponents - 7)
    return np.where(codes < 128, sizes, -sizes).astype("f4")


def write_llama(folder, matrices, **settings):
    folder.mkdir()
    norms = ["model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm"]
    tensors = {f"{name}.weight": np.ones(WIDTH, "f4") for name in norms}
    tensors["model.embed_tokens.weight"] = np.random.default_rng(1).uniform(-1, 1, (VOCABULARY, WIDTH)).astype("f4")
    write_safetensors(folder / "model.safetensors", tensors | matrices)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = {"model_type": "llama", "vocab_size": VOCABULARY, "max_position_embeddings": 64}
    (folder / "config.json").write_text(json.dumps(config | sizes | settings))
    return folder


def rows_of(name):
    return VOCABULARY if name in ("lm_head", "output") else WIDTH


def fp8(random, rows):
    codes = (random.integers(64, size=(rows, WIDTH)) + 128 * random.integers(2, size=(rows, WIDTH))).astype("u1")
    scales = random.uniform(0.1, 0.3, (rows // 16, 2)).astype("f4")
    return {"weight": codes.view("i1"), "weight_scale_inv": scales}, e4m3(codes) * np.kron(
        scales, np.ones((16, 64), "f4")
    )


def mxfp4(random, rows):
    codes = random.integers(16, size=(rows, WIDTH), dtype="u1")
    exponents = random.integers(120, 123, (rows, WIDTH // 32), "u1")
    values = E2M1[codes] * np.repeat(2 ** (exponents.astype("f4") - 127), 32, axis=1)
    return {"weight_packed": codes[:, ::2] | codes[:, 1::2] << 4, "weight_scale": exponents}, values


def folder_and_twin(tmp_path, make, **config):
    random, stored, plain = np.random.default_rng(0), {}, {}
    for name in MATRICES:
        parts, plain[f"{name}.weight"] = make(random, rows_of(name))
        stored |= {f"{name}.{leaf}": part for leaf, part in parts.items()}
    return write_llama(tmp_path / "model", stored, quantization_config=config), write_llama(tmp_path / "twin", plain)


def nvfp4(random, rows):
    steps = random.integers(40, 56, (rows, WIDTH // 64, 4, 1), "u1")
    codes, scale = random.integers(16, size=(*steps.shape[:3], 16), dtype="u1"), np.float32(random.uniform(0.03, 0.1))
    nibbles = (codes[..., :8] | codes[..., 8:] << 4).reshape(rows, -1, 32)
    blocks = np.concatenate([steps[..., 0], nibbles], axis=-1)
    parts = {"weight": (40, (rows, WIDTH), blocks), "scale": (0, (1,), scale), "input_scale": (0, (1,), scale)}
    return parts, (e4m3(steps) * scale * E2M1[codes]).reshape(rows, WIDTH)


def q8_0_r8(random, rows):
    steps = random.uniform(0.001, 0.002, (rows // 8, WIDTH // 32, 8)).astype("f2")
    codes = random.integers(-127, 128, (*steps.shape[:2], 8, 8, 4), "i1")  # group, block, word, row, byte
    blocks = np.concatenate([steps.view("i1"), codes.reshape(*steps.shape[:2], -1)], axis=-1)
    values = (codes * steps.astype("f4")[:, :, None, :, None]).transpose(0, 3, 1, 2, 4)
    return {"weight": (208, (rows, WIDTH), blocks)}, values.reshape(rows, WIDTH)


def write_gguf(path, tensors):
    """`tensors` gives each name a type id, a shape and an array of the stored bytes."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    sizes = {"embedding_length": WIDTH, "feed_forward_length": WIDTH, "attention.head_count": 2, "block_count": 1}
    keys = [
        text(f"llama.{key}") + struct.pack("<II", 4, size) for key, size in (sizes | {"context_length": 64}).items()
    ]
    keys.append(text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5))
    keys.append(text("general.architecture") + struct.pack("<I", 8) + text("llama"))
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join(keys), b""
    for name, (kind, shape, stored) in tensors.items():
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += stored.tobytes() + bytes(-stored.nbytes % 32)
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def file_and_twin(tmp_path, make):
    random = np.random.default_rng(0)
    norms = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
    plain = {f"{name}.weight": (0, (WIDTH,), np.ones(WIDTH, "f4")) for name in norms}
    plain["token_embd.weight"] = (0, (VOCABULARY, WIDTH), random.uniform(-1, 1, (VOCABULARY, WIDTH)).astype("f4"))
    stored = dict(plain)
    for name in MATRICES.values():
        parts, values = make(random, rows_of(name))
        stored |= {f"{name}.{leaf}": part for leaf, part in parts.items()}
        plain[f"{name}.weight"] = (0, values.shape, values)
    return write_gguf(tmp_path / "model.gguf", stored), write_gguf(tmp_path / "twin.gguf", plain)


FORMS = {
    "F8_E4M3": lambda path: folder_and_twin(path, fp8, quant_method="fp8", weight_block_size=[16, 64]),
    "MXFP4": lambda path: folder_and_twin(path, mxfp4, quant_method="compressed-tensors"),
    "NVFP4": lambda path: file_and_twin(path, nvfp4),
    "Q8_0_R8": lambda path: file_and_twin(path, q8_0_r8),
}


@pytest.fixture
def logits(quern, tmp_path):
    def compute(model):
        quern("logits", model, "--ids", "5,6,7,30", "--kv-type", "f32", "-o", tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")

    return compute


@pytest.mark.parametrize("form", FORMS)
def test_a_model_runs_as_its_twin(quern, tmp_path, logits, form):
    model, twin = FORMS[form](tmp_path)
    assert f"8 {form}" in quern("show", model)
    found, expected = logits(model), logits(twin)
    # The other forms round activations to 8 bits.
    assert np.linalg.norm(found - expected) <= (1e-6 if form == "F8_E4M3" else 0.03) * np.linalg.norm(expected)


@pytest.mark.parametrize("form", FORMS)
def test_a_model_quantizes_as_its_twin(quern, tmp_path, logits, form):
    model, twin = FORMS[form](tmp_path)
    allow = [] if form == "F8_E4M3" else ["--allow-requantize"]
    for source, name, words in ((model, "a.gguf", ["Q5_0", *allow]), (twin, "b.gguf", ["Q5_0"])):
        result = quern.run("quantize", source, tmp_path / name, *words, "--pure")
        assert result.returncode == 0, result.stderr
    assert np.array_equal(logits(tmp_path / "a.gguf"), logits(tmp_path / "b.gguf"))


@pytest.mark.parametrize(
    ("form", "kept"), [("F8_E4M3", "F32"), ("MXFP4", "MXFP4"), ("NVFP4", "F32"), ("Q8_0_R8", "Q8_0")]
)
def test_a_kept_tensor_gets_a_type_that_files_hold(quern, tmp_path, form, kept):
    model, _ = FORMS[form](tmp_path)
    words = ["Q5_0", "--allow-requantize", "--leave-output-tensor", "--report"]
    result = quern.run("quantize", model, tmp_path / "own.gguf", *words)
    [head] = [line.split() for line in result.stdout.decode().splitlines() if line.startswith("output.weight")]
    assert (head[3], float(head[5])) == (kept, 0)
    assert kept in quern("show", tmp_path / "own.gguf")
