"""--split, under Open MPI's launcher."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, Quern, skip_unless_in_ci
from serving import CHAT, PATIENCE, Server, user

CASES = sorted(path.parent.name for path in ROOT.glob("tests/data/models/*/expected.gguf"))
IDS = ",".join(str(1 + 7 * i % 19) for i in range(40))


class Ranks(Quern):
    """Runs each command on several ranks, which talk through shared memory unless they are told otherwise."""

    def __init__(self, home, count, transport="vader"):
        super().__init__(home)
        if not shutil.which("mpirun") or not Path(self.program).with_name("libquern_mpi.so").exists():
            skip_unless_in_ci("there is no MPI, so running on several ranks is NOT TESTED")
        self.count = count
        self.environment |= {
            "PATH": os.environ["PATH"],
            "TMPDIR": tempfile.mkdtemp(dir=home),  # launchers that share one race to make and remove a folder there
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": f"self,{transport}",
            "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
            "OMPI_MCA_btl_tcp_if_include": "lo",
        }

    def launch(self, *commands):
        """One command line for all ranks, or one for each."""
        words = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(self.count)]
        lines = [[self.program, *map(str, command)] for command in commands]
        if len(lines) == 1:
            return words + lines[0]
        # The launcher's own syntax for that, with colons, crashes Debian's Open MPI 5.0.7.
        cases = "".join(f"{rank}) exec {shlex.join(line)};; " for rank, line in enumerate(lines))
        return [*words, "sh", "-c", f"case $OMPI_COMM_WORLD_RANK in {cases}esac"]

    def start(self, *arguments, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(self.launch(arguments), env=self.environment, **options)

    def run(self, *arguments, stdin=b"", others=()):
        command = self.launch(arguments, *others)
        return subprocess.run(command, input=stdin, capture_output=True, env=self.environment, timeout=PATIENCE)

    def failure(self, *arguments, others=()):
        result = self.run(*arguments, others=others)
        assert result.returncode != 0
        [line] = [line for line in result.stderr.decode().splitlines() if line.startswith("quern: ")]
        return line


def process_of(server, rank):
    for children in Path(f"/proc/{server.process.pid}/task").glob("*/children"):
        for child in children.read_text().split():
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
                return int(child)
    raise AssertionError(f"there is no rank {rank}")


@pytest.fixture
def serve_on_ranks(tmp_path):
    servers = []

    def start(count, *arguments):
        servers.append(Server(Ranks(tmp_path, count), *arguments))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.poll() is None:
            os.kill(process_of(server, 0), signal.SIGTERM)
            assert server.process.wait(PATIENCE) == 0, "".join(server.notes)


def worst_error(found, expected):
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def logits_of(program, out, *arguments):
    program("logits", *arguments, "--kv-type", "f32", "-t", 1, "-o", out)
    return np.load(out)


@pytest.mark.parametrize("case", CASES)
def test_every_family_on_two_and_three_ranks(quern, tiny, tmp_path, case):
    folder = tiny / case
    model = folder if (folder / "config.json").exists() else min(folder.glob("model*.gguf"))
    flags = [model, "--ids", IDS]
    if case.startswith("t5"):
        flags = [model, "--ids", f"0,{IDS}", "--source", IDS]
    elif (folder / "image0.png").exists():
        token = json.loads((folder / "config.json").read_text())["image_token_index"]
        flags = [model, "--ids", f"1,{token},{IDS}", "--image", folder / "image0.png"]
    expected = logits_of(quern, tmp_path / "alone.npy", *flags)

    def split(count, how):
        shares = ["--tensor-split", ",".join("1" * count)] if count > 2 else []
        return logits_of(Ranks(tmp_path, count), tmp_path / f"{count}{how}.npy", *flags, "--split", how, *shares)

    with ThreadPoolExecutor() as jobs:  # starting MPI is mostly waiting
        found = list(jobs.map(split, (2, 3, 2, 3), ("layer", "layer", "tensor", "tensor")))
    assert all(np.array_equal(logits, expected) for logits in found[:2])
    assert all(worst_error(logits, expected) < 1e-4 for logits in found[2:])


def test_tcp_gives_what_shared_memory_does(tiny, tmp_path):
    flags = [tiny / "gemma3n", "--ids", ",".join([IDS] * 6), "--split"]
    for how in ("layer", "tensor"):
        found = [logits_of(Ranks(tmp_path, 3, way), tmp_path / "out.npy", *flags, how) for way in ("tcp", "vader")]
        assert np.array_equal(*found)


def test_run_answers_a_prompt_and_piped_text(quern, chat_model, tmp_path):
    ranks = Ranks(tmp_path, 2)
    command = ["run", chat_model, "Hi", "-n", 30, "--seed", 3, "--split", "layer", "--stats", tmp_path / "stats"]
    for text in (b"", b"Some text"):
        assert quern(*command, stdin=text) == ranks(*command, stdin=text)
    assert len(json.loads((tmp_path / "stats").read_text())["weight_bytes"]) == 2
    with ranks.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        time.sleep(2)
        assert process.communicate(b"Late text", PATIENCE)[0].decode() == quern(*command, stdin=b"Late text")
    keyboard, terminal = os.openpty()
    with ranks.start(*command, stdin=terminal, stdout=subprocess.PIPE) as process:
        assert process.communicate(timeout=PATIENCE)[0].decode() == quern(*command)
    os.close(keyboard)
    os.close(terminal)


def test_bench_counts_what_travels(tiny, tmp_path):
    config = json.loads((tiny / "llama/config.json").read_text())
    command = ["bench", tiny / "llama", "-p", 64, "-n", 64, "-r", 1, "--json", "--split"]
    layer, tensor = (json.loads(Ranks(tmp_path, 2)(*command, how)) for how in ("layer", "tensor"))
    assert layer["decode_messages_per_token"] == pytest.approx(2, abs=0.1)
    assert 0 < layer["prefill_sent_bytes_per_token"] - 4 * config["hidden_size"] < 100
    assert tensor["decode_messages_per_token"] == pytest.approx(4 * config["num_hidden_layers"] + 2, abs=0.1)
    assert len(layer["peak_memory_bytes_by_rank"]) == 2


@pytest.mark.parametrize("how", ["layer", "tensor"])
def test_the_server_batches_caches_drafts_and_saves_state(serve, serve_on_ranks, chat_model, tmp_path, how):
    flags = [chat_model, "--draft-min", 2, "--split", how, "--tensor-split", "1,1,1", "--cache-dir", tmp_path / "state"]
    few = {"logit_bias": dict.fromkeys(map(ord, "abc"), 100), "temperature": 2, "max_tokens": 40, "logprobs": True}
    bodies = [{"messages": [user("Hello " * 40 + str(i))], "seed": i} | few for i in range(6)]
    server = serve_on_ranks(3, *flags)
    assert sum("  rank " in note for note in server.notes) == 3
    with ThreadPoolExecutor(6) as clients:
        replies = [reply["choices"] for reply in clients.map(lambda body: server(CHAT, body), bodies)]
    assert server.metric("draft_accepted_total") > 0
    alone = serve(chat_model) if how == "layer" else server
    assert [alone(CHAT, body)["choices"] for body in bodies] == replies

    os.kill(process_of(server, 0), signal.SIGTERM)
    assert server.process.wait(PATIENCE) == 0
    again = serve_on_ranks(3, *flags, "--unload-after", 0)
    for body, choices in zip(bodies[:2], replies, strict=False):
        reply = again(CHAT, body)
        assert reply["choices"] == choices
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 192


def test_idle_ranks_do_not_spin(serve_on_ranks, chat_model):
    server = serve_on_ranks(2, chat_model, "--split", "tensor")
    server(CHAT, {"messages": [user("Hi")], "max_tokens": 5})

    def busy_seconds():
        stats = [Path(f"/proc/{process_of(server, rank)}/stat").read_text().split() for rank in (0, 1)]
        return sum(int(fields[13]) + int(fields[14]) for fields in stats) / os.sysconf("SC_CLK_TCK")

    time.sleep(1)
    before = busy_seconds()
    time.sleep(2)
    assert busy_seconds() - before < 0.4  # one that spins takes 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_dead_or_silent_rank_ends_the_job_and_is_named(serve_on_ranks, chat_model, fate):
    server = serve_on_ranks(3, chat_model, "--split", "layer")
    os.kill(process_of(server, 2), fate)
    assert server.process.wait(PATIENCE) != 0
    server.reader.join()
    assert "rank 2 " in "".join(server.notes).split("Listening on")[1]


def test_ranks_must_agree(tiny, tmp_path):
    original, copy, changed = tiny / "qwen3_moe/model.gguf", tmp_path / "copy.gguf", tmp_path / "changed.gguf"
    data = bytearray(shutil.copy(original, copy).read_bytes())
    data[len(data) // 2] ^= 1
    changed.write_bytes(data)
    ranks = Ranks(tmp_path, 3)

    def on(model, *flags):
        return ["logits", model, "--ids", IDS, "-o", tmp_path / "out.npy", "--split", "layer", *flags]

    assert ranks.run(*on(original), others=[on(copy), on(copy)]).returncode == 0
    assert ranks.failure(*on(original), others=[on(copy), on(changed)]).startswith("quern: rank 2 (")
    assert ranks.failure(*on(original), others=[on(tmp_path / "absent.gguf"), on(copy)]).startswith("quern: rank 1 (")
    assert "2 shares for 3 ranks" in ranks.failure(*on(original, "--tensor-split", "1,1"))
    assert "has room for 10 kB" in ranks.failure(*on(original, "--memory", "10kB"))
    assert "one model only" in ranks.failure("serve", original, copy, "--port", 0, "--split", "layer")


def test_adapters_and_quantizing_reach_every_rank(quern, tiny, tmp_path):
    adapters = tiny.parent / "adapters"
    flags = [tiny / "llama", "--ids", IDS, "--quant", "BF16", "--lora", adapters / "peft_llama/lora0"]
    flags += ["--control-vector", adapters / "control_llama/control.gguf"]
    expected = logits_of(quern, tmp_path / "out.npy", *flags)
    for how, most in (("layer", 0), ("tensor", 1e-4)):
        found = logits_of(Ranks(tmp_path, 3), tmp_path / "out.npy", *flags, "--split", how)
        assert worst_error(found, expected) <= most


class TwoHosts(Ranks):
    def __init__(self, home):
        super().__init__(home, 2, "tcp")
        if subprocess.run([ROOT / "tools/two_hosts.sh", "true"], env=self.environment, capture_output=True).returncode:
            pytest.skip("this system allows no network namespaces, so a job on two hosts is NOT TESTED")

    def launch(self, command):
        return list(map(str, [ROOT / "tools/two_hosts.sh", self.program, *command]))


def test_two_hosts_work_until_their_link_is_cut(quern, tiny, chat_model, tmp_path):
    hosts = TwoHosts(tmp_path)
    flags = [tiny / "gemma3n", "--ids", IDS]
    expected = logits_of(quern, tmp_path / "out.npy", *flags)
    for how, most in (("layer", 0), ("tensor", 1e-4)):
        assert worst_error(logits_of(hosts, tmp_path / "out.npy", *flags, "--split", how), expected) <= most
    hosts.environment |= {"CUT_AFTER": "4", "QUERN_RANK_TIMEOUT": "2"}
    with hosts.start("serve", chat_model, "--split", "layer", stderr=subprocess.PIPE, text=True) as job:
        reason = next(line for line in job.stderr if line.startswith("quern: "))
        job.kill()  # the launcher would go on waiting for the host
    assert reason.startswith("quern: rank 1 (host2) has been silent")


def test_the_program_alone_needs_no_mpi(quern, tiny, tmp_path):
    assert "mpi" not in subprocess.check_output(["ldd", quern.program], text=True)
    quern.program = shutil.copy(quern.program, tmp_path)
    command = ["logits", tiny / "llama", "--ids", IDS, "-o", tmp_path / "out.npy", "--split"]
    quern(*command, "layer")
    assert b"start several with mpirun" in quern.run(*command, "tensor").stderr
    quern.environment["OMPI_COMM_WORLD_SIZE"] = "2"
    assert "no libquern_mpi.so" in quern.error(*command, "layer")
    assert "only run, serve, bench and logits" in quern.error("show", tiny / "llama", "--split", "layer")
