"""`quern quantize` and --quant."""

import contextlib
import os
import resource
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

MIXES = ["F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "TQ2_0"]
MIXES += ["Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K", "Q2_K_S"]
WIDTH, HIDDEN = 256, 288  # K-quant blocks divide only the first


def write_llama(path, vocabulary=48):
    """A one-layer model in F32. Its embedding comes last."""
    sizes = {"block_count": 1, "embedding_length": WIDTH, "feed_forward_length": HIDDEN, "context_length": 64}
    shapes = dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], (WIDTH,))
    shapes |= {f"blk.0.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {"blk.0.ffn_gate": (HIDDEN, WIDTH), "blk.0.ffn_up": (HIDDEN, WIDTH), "blk.0.ffn_down": (WIDTH, HIDDEN)}
    shapes |= {"output": (vocabulary, WIDTH), "token_embd": (vocabulary, WIDTH)}

    def text(string):
        return struct.pack("<Q", len(string)) + string.encode()

    entries = [text("general.architecture") + struct.pack("<I", 8) + text("llama")]
    for key, size in (sizes | {"attention.head_count": 4}).items():
        entries.append(text(f"llama.{key}") + struct.pack("<II", 4, size))
    entries.append(text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5))
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(entries)) + b"".join(entries)
    random, data = np.random.default_rng(0), b""
    for name, shape in shapes.items():
        header += text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], 0, len(data))
        data += (random.normal(0, 0.05, shape) + (len(shape) == 1)).astype("f4").tobytes()
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def write_imatrix(path, name, columns):
    """In llama.cpp's older format, with one entry."""
    values = np.random.default_rng(0).lognormal(0, 2, columns).astype("f4").tobytes()
    path.write_bytes(struct.pack("<ii", 1, len(name)) + name.encode() + struct.pack("<ii", 1, columns) + values)
    return path


@pytest.fixture
def model(tmp_path):
    return write_llama(tmp_path / "model.gguf")


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "o.gguf"


def quantize(quern, *arguments):
    """The table's rows by tensor, and the notes."""
    result = quern.run("quantize", *arguments)
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.decode().splitlines()]
    return {row[0].removesuffix(".weight"): dict(zip(rows[0], row, strict=True)) for row in rows[1:]}, result.stderr


def logits(quern, model, *flags):
    path = quern.environment["HOME"] + "/logits.npy"
    quern("logits", model, "--ids", "1,2,3,5,8,13", "-o", path, *flags)
    return np.load(path)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("mix", MIXES)
def test_quantizing_while_loading_gives_the_files_logits(quern, model, output, mix):
    assert mix in quern("quantize", "--help")
    table, _ = quantize(quern, model, output, mix, "--report")
    found = logits(quern, output)
    assert found.tobytes() == logits(quern, model, "--quant", mix).tobytes()
    # Nine tensors and their inputs are rounded. The squares of those errors add up, and the softmax may double them.
    worst = max(float(row["error"]) for row in table.values())
    assert relative_error(found, logits(quern, model)) <= 2 * 18**0.5 * worst


@pytest.mark.parametrize("family", ["gemma3n", "gpt2", "mllama", "rwkv6", "rwkv7", "arwkv7", "smallthinker"])
def test_every_kind_of_tensor_is_carried_over(quern, tiny, output, family):
    source = tiny / family / "model.gguf"
    quantize(quern, source, output, "F32")
    assert relative_error(*(logits(quern, file, "--kv-type", "f32") for file in (output, source))) < 1e-5
    quantize(quern, source, output, "Q8_0")
    assert logits(quern, output).tobytes() == logits(quern, source, "--quant", "Q8_0").tobytes()


def test_an_importance_matrix_is_used_or_refused(quern, model, output, tmp_path):
    imatrix = ["--imatrix", write_imatrix(tmp_path / "i.dat", "blk.0.ffn_down.weight", HIDDEN)]
    quantize(quern, model, output, "Q4_0", *imatrix)
    found = logits(quern, output).tobytes()
    assert found == logits(quern, model, "--quant", "Q4_0", *imatrix).tobytes()
    assert found != logits(quern, model, "--quant", "Q4_0").tobytes()
    assert "needs a TYPE" in quern.error("run", model, *imatrix, status=2)
    write_imatrix(imatrix[1], "blk.0.ffn_down.weight", WIDTH)
    assert "blk.0.ffn_down.weight" in quern.error("quantize", model, output, "Q4_0", *imatrix)


def test_a_dry_run_lists_the_choices(quern, model, output):
    flags = ["--tensor-type", "attn_[qk]=q5_0", "--tensor-type", "ffn_up=f16", "--token-embedding-type", "q8_0"]
    table, notes = quantize(quern, "--dry-run", *flags, "--leave-output-tensor", model, output, "q4_k", "--pure")
    expected = {"attn_q": "Q5_0", "attn_k": "Q5_0", "attn_v": "Q4_K", "ffn_up": "F16", "ffn_down": "Q5_0"}
    assert {name: table[f"blk.0.{name}"]["to"] for name in expected} == expected
    assert [table[name]["to"] for name in ("token_embd", "output", "output_norm")] == ["Q8_0", "F32", "F32"]
    assert table["blk.0.attn_v"]["bytes"] == str(WIDTH * 144)
    assert b"Q5_0 stands in for Q4_K in 1 tensor," in notes
    assert not output.exists()


def test_mistakes_are_named(quern, model, output):
    command = ["quantize", model, output]
    assert "Q4_K_M" in quern.error(*command, "Q4", status=2)
    assert "PATTERN=TYPE" in quern.error(*command, "Q4_0", "--tensor-type", "attn_v", status=2)
    assert "'Q4_K_M'" in quern.error(*command, "Q4_0", "--output-tensor-type", "Q4_K_M", status=2)
    assert "'attn_x'" in quern.error(*command, "Q4_0", "--tensor-type", "attn_x=q8_0")
    quantize(quern, model, output, "Q8_0")
    assert "--allow-requantize" in quern.error("quantize", output, model, "Q4_0")
    assert "--allow-requantize" in quern.error("run", output, "--quant", "Q4_0")
    quantize(quern, output, model, "Q4_0", "--allow-requantize")


def test_the_source_is_never_replaced(quern, model, output):
    before = model.read_bytes()
    output.symlink_to(model)
    for path in (model, output):
        assert "name another file" in quern.error("quantize", model, path, "Q4_0")
    assert model.read_bytes() == before


def test_a_damaged_weight_is_one_line(quern, model, output):
    model.write_bytes(model.read_bytes()[: -4 * 48 * WIDTH - 4] + b"\xff" * 4 + bytes(4 * 48 * WIDTH))
    assert "'output.weight'" in quern.error("quantize", model, output, "Q4_0", "-t", 3)
    assert "'output.weight'" in quern.error("logits", model, "--quant", "Q4_0", "--ids", 1, "-o", output, "-t", 3)
    assert list(output.parent.iterdir()) == []


def test_a_full_disk_leaves_the_output_as_it_was(quern, model, output):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    output.write_text("earlier")
    process = quern.start("quantize", model, output, "Q8_0", stderr=subprocess.PIPE, preexec_fn=limit_files)
    [line] = process.communicate()[1].decode().splitlines()
    assert process.returncode == 1 and "cannot write" in line
    assert [path.read_text() for path in output.parent.iterdir()] == ["earlier"]


def test_ctrl_c_leaves_nothing(quern, output, tmp_path):
    model = write_llama(tmp_path / "model.gguf", vocabulary=8192)
    screen, terminal = os.openpty()
    os.set_blocking(terminal, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(terminal, b" ")
    os.set_blocking(terminal, True)
    # The terminal is full, so the first progress bar holds the command up with its file begun.
    process = quern.start("quantize", model, output, "Q8_0", stderr=terminal)
    os.close(terminal)
    while not is_writing_in(process, output.parent):
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    shown = b""
    with contextlib.suppress(OSError):  # which is how a terminal ends
        while part := os.read(screen, 1 << 16):
            shown += part
    assert process.wait() == -signal.SIGINT
    assert b"Wrote" not in shown
    assert list(output.parent.iterdir()) == []


def is_writing_in(process, folder):
    with contextlib.suppress(FileNotFoundError):
        return any(link.readlink().parent == folder for link in Path(f"/proc/{process.pid}/fd").iterdir())
    return False


@pytest.mark.parametrize(
    ("weight", "mix", "problem"), [(np.nan, "F32", "NaN"), (1e5, "F16", "too large"), (-1e9, "Q8_0", "too large")]
)
def test_a_weight_that_cannot_be_stored_is_refused(quern, model, output, weight, mix, problem):
    model.write_bytes(model.read_bytes()[:-4] + struct.pack("<f", weight))
    line = quern.error("quantize", model, output, mix)
    assert "'token_embd.weight'" in line and problem in line
    assert not output.exists()


def test_the_heads_flags_leave_other_tables_alone(quern, tiny, output):
    command = ["quantize", tiny / "gemma3n", output, "Q8_0", "--dry-run", "--leave-output-tensor"]
    table = quern.run(*command, "--tensor-type", "per_layer_token_embd=F32").stdout.decode()
    types = {line.split()[0]: line.split()[3] for line in table.splitlines()}
    assert (types["token_embd.weight"], types["per_layer_token_embd.weight"]) == ("BF16", "F32")
    assert "only one type" in quern.error(*command, "--token-embedding-type", "F16")


def test_floats_have_no_use_for_an_importance_matrix(quern, model, output, tmp_path):
    write_imatrix(tmp_path / "matrix", "blk.0.attn_q.weight", WIDTH)
    assert b"no use" in quern.run("quantize", model, output, "F16", "--imatrix", tmp_path / "matrix").stderr
    assert b"quantize.imatrix" not in output.read_bytes()
