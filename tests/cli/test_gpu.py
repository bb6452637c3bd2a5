"""The command line on emulated GPUs, and build/quern on a machine that has none."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, Quern, skip_unless_in_ci
from serving import Server

MODELS = ROOT / "tests" / "data" / "models"
SPARE = 512 << 20
IDS = ",".join(str(3 + i % 17) for i in range(20))


@pytest.fixture
def emulated(tmp_path):
    """Gives a quern whose GPUs have so much room each."""

    def with_gpus(*rooms, **variables):
        program = Quern(tmp_path)
        program.program = str(ROOT / "build" / "quern_emulated")
        program.environment |= {"EMULATED_GPUS": ",".join(str(SPARE + room) for room in rooms), **variables}
        return program

    return with_gpus


def logits(program, tmp_path, model, *flags):
    program("logits", MODELS / model, "--ids", IDS, "--kv-type", "f32", "-o", tmp_path / "out.npy", *flags)
    return np.load(tmp_path / "out.npy")


def distance(found, expected):
    return np.max(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1))


def plan(program, *flags, model="qwen3_moe"):
    """What each device holds."""
    return dict(re.findall(r"^  (CPU|CUDA\d) +(.*)", program("show", MODELS / model, *flags), re.MULTILINE))


def architectures_in(program):
    """Of the code in a program's fat binaries. Each is a header, then entries that have headers of their own."""
    found = set()
    for match in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), program):
        at = match.start() + 16
        end = at + struct.unpack_from("<Q", program, match.end())[0]
        while at < end:
            kind, _, header_size, size, _, _, _, architecture = struct.unpack_from("<HHIQIIII", program, at)
            found |= {architecture} if kind == 2 else set()
            at += header_size + size
    return found


def test_the_program_holds_kernels_for_turing_ampere_and_hopper(quern):
    if "built without CUDA" in quern.error(
        "logits", MODELS / "llama", "--ids", 1, "-o", "/dev/null", "--device", "cuda"
    ):
        skip_unless_in_ci("there is NO NVCC, so the kernels were NOT COMPILED for a GPU")
    if "CMAKE_CUDA_ARCHITECTURES:STRING=75-real;80-real;90" not in (ROOT / "build" / "CMakeCache.txt").read_text():
        skip_unless_in_ci("this build is for OTHER ARCHITECTURES than the usual ones")
    assert architectures_in(Path(quern.program).read_bytes()) == {75, 80, 90}


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(quern, tmp_path):
    assert np.array_equal(logits(quern, tmp_path, "llama"), logits(quern, tmp_path, "llama", "--device", "cpu"))
    assert "there is no GPU to use" in quern.error("bench", MODELS / "llama", "--device", "cuda")
    result = quern.run("show", MODELS / "llama", "-ngl", 99)
    assert result.returncode == 0 and re.fullmatch(
        rb"quern: there is no GPU to use: .*; using the CPU\n", result.stderr
    )


@pytest.mark.parametrize(
    "flags", [[], ["-ngl", 1], ["--cpu-moe"], ["-ts", "1,1"], ["-ot", "attn_output=CPU,token_embd=CUDA1"]]
)
def test_every_placement_gives_the_cpus_logits(emulated, tmp_path, flags):
    program = emulated(1 << 30, 1 << 30)
    on_cpu = logits(program, tmp_path, "qwen3_moe", "--device", "cpu")
    found = logits(program, tmp_path, "qwen3_moe", *flags)
    assert 0 < distance(found, on_cpu) < 1e-4


def test_show_prints_the_plan_that_the_flags_ask_for(emulated):
    program = emulated(1 << 30, 1 << 29)
    whole = "layers 0-1; experts of layers 0-1; embeddings; head"
    assert plan(program) == {"CUDA0": whole}
    assert plan(program, "-ngl", "all", "-dev", "cuda:1") == plan(program, "-sm", "none", "-mg", 1) == {"CUDA1": whole}
    assert plan(program, "-ngl", 0) == plan(program, "--device", "none") == {}
    assert plan(program, "-cmoe")["CPU"] == "experts of layers 0-1"
    assert plan(program, "-ncmoe", 1)["CPU"] == "experts of layer 0"
    assert plan(program, "-ot", r"blk\.[0-9]{1,2}\.ffn_up_exps=CPU")["CPU"] == "experts of layers 0-1"
    assert plan(program, "--device", "CUDA1,CUDA0", "--tensor-split", "1/1", "--main-gpu", 0) == {
        "CUDA1": "layer 0; experts of layer 0; embeddings; head",
        "CUDA0": "layer 1; experts of layer 1",
    }


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--device", "gpu"], 2, "--device takes"),
        (["--device", "CUDA0,CUDA0"], 2, "--device takes"),
        (["-ngl", "-2"], 2, "-ngl takes"),
        (["-ts", "0,0"], 2, "--tensor-split takes"),
        (["-ts", "1,nan"], 2, "--tensor-split takes"),
        (["-ot", "exps"], 2, "-ot takes"),
        (["-sm", "row"], 2, "row"),
        (["--device", "CUDA2"], 1, "there is no CUDA2"),
        (["-ot", "attn=CUDA2"], 1, "there is no CUDA2"),
        (["-ot", "exps=CPU"], 1, "matches no matrix"),
        (["-mg", 2], 1, "--main-gpu is 2"),
        (["-ts", "1,1,1"], 1, "3 shares for 2 GPUs"),
        (["-ngl", 99, "-c", 16_000_000], 1, "CUDA0 has room for"),
        (["--profile", "--device", "cuda"], 1, "--profile runs on the CPU only"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(emulated, flags, status, cause):
    assert cause in emulated(1 << 28, 1 << 28).error("bench", MODELS / "llama", "-p", 2, "-n", 1, *flags, status=status)


def test_a_gpu_that_fails_its_self_test_is_not_used(emulated, tmp_path):
    flags = ["logits", MODELS / "llama", "--ids", IDS, "-o"]
    result = emulated(1 << 30, EMULATED_FAULT="1").run(*flags, tmp_path / "found.npy")
    assert result.returncode == 0
    assert re.fullmatch(rb"quern: CUDA0 \(Emulated GPU\) failed its self-test: .*; using the CPU\n", result.stderr)
    emulated(1 << 30)(*flags, tmp_path / "cpu.npy", "--device", "cpu")
    assert (tmp_path / "found.npy").read_bytes() == (tmp_path / "cpu.npy").read_bytes()


def test_bench_names_the_gpu_and_counts_the_same_work(emulated):
    program = emulated(1 << 20)
    flags = ["bench", MODELS / "qwen3_moe", "-p", 8, "-n", 4, "-r", 1, "--json"]
    found = json.loads(program(*flags))
    on_cpu = json.loads(program(*flags, "--device", "cpu", "--no-ceilings"))
    assert (found["gpus"], on_cpu["gpus"]) == (["Emulated GPU"], [])
    assert found["read_ceiling_gbps"] > 0 and found["gpu_ceiling_gops"] > 0
    for key in ("decode_bytes_per_token", "decode_operations_per_token", "prefill_operations_per_token"):
        assert found[key] == pytest.approx(on_cpu[key])


@pytest.mark.parametrize(
    ("model", "flag", "adapter"),
    [
        ("llama", "--lora", "peft_llama/lora0"),
        ("smallthinker", "--lora", "gguf_smallthinker/lora0"),
        ("rwkv6", "--control-vector", "control_rwkv6/control.gguf"),
    ],
)
def test_adapters_apply_on_a_gpu_and_beside_one(emulated, tmp_path, model, flag, adapter):
    program, flags = emulated(1 << 30), [flag, MODELS.parent / "adapters" / adapter]
    on_cpu = logits(program, tmp_path, model, *flags, "--device", "cpu")
    assert distance(logits(program, tmp_path, model, "--device", "cpu"), on_cpu) > 0.01
    for placement in ([], ["-ngl", 1]):
        assert 0 < distance(logits(program, tmp_path, model, *flags, *placement), on_cpu) < 1e-4


def test_a_server_keeps_two_models_on_one_gpu(emulated, chat_model_of):
    models = [chat_model_of("qwen3"), chat_model_of("rwkv7")]
    replies = []
    for device in ("auto", "cpu"):
        server = Server(emulated(30_000_000), *models, "--device", device, "--kv-type", "f32", "--temp", 0)
        try:
            for name in ("qwen3", "rwkv7") * 2:
                replies.append(server("/completion", {"model": name, "prompt": "one two", "n_predict": 4})["content"])
            assert server.metric("model_loads_total") == 2
            on_gpu = [model["size_vram"] for model in server("/api/ps")["models"]]
            assert [size > 0 for size in on_gpu] == [device == "auto"] * 2 and sum(on_gpu) < 30_000_000
            assert ("on CUDA0" in "".join(server.notes)) == (device == "auto")
        finally:
            server.stop()
    assert replies[:4] == replies[4:]
