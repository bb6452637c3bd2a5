"""bench/compare.py against stand-ins for every engine, whose speeds are scripted."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ROOT

PEER_PROGRAMS = ["llama-bench", "llama-batched-bench", "llama-sweep-bench", "llama-cli", "llama-completion"]
PAGE = "before\n<!-- begin ./dev bench -->\nold\n<!-- end ./dev bench -->\nafter\n"
BOTH = "phases = { prefill = 1.5, decode = 1.2 }"
# Q8_0 blocks whose step is 1/1024 and whose weights are all 1.
LIBRARY = r"""
#include <cstdint>
#include <cstring>
extern "C" void ggml_init() {}
extern "C" size_t ggml_quantize_chunk(int, const float*, char* out, int64_t, int64_t rows, int64_t columns) {
    for (int64_t block = 0; block < rows * columns / 32; ++block)
        std::memcpy(std::memset(out + block * 34, 1, 34), "\x00\x14", 2);
    return rows * columns / 32 * 34;
}
"""


class Bench:
    def __init__(self, folder):
        self.folder = folder
        program = f"#!{sys.executable} -S\n{(Path(__file__).parent / 'fake_engine.py').read_text()}"
        for engine, names in {"ours": ["quern"], "ik": PEER_PROGRAMS, "main": PEER_PROGRAMS}.items():
            (folder / engine).mkdir()
            for name in names:
                (folder / engine / name).write_text(program)
                (folder / engine / name).chmod(0o755)
        (folder / "page.md").write_text(PAGE)
        for name in ("calls.log", "m-q4_0.gguf", "m-q8_0.gguf"):
            (folder / name).touch()
        self.plan(BOTH)

    def plan(self, entry, types=("Q4_0",)):
        (self.folder / "plan.toml").write_text(f'[[tables.All]]\nmodels = ["m"]\ntypes = {list(types)}\n{entry}')

    def run(self, *arguments, status=0):
        places = ["--quern", "ours/quern", "--plan", "plan.toml", "--results", "results.json", "--page", "page.md"]
        command = [sys.executable, ROOT / "bench" / "compare.py", *places, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    def measure(self, *arguments, rounds=1, status=0, what=("--models", "."), **script):
        (self.folder / "script.json").write_text(json.dumps(script))
        peers = {"ik": "ik=ik -rtr 1", "main": "main=main/llama-bench"}
        flags = [f"--peer={text}" for name, text in peers.items() if name in script]
        return self.run(*what, *flags, "--rounds", rounds, *arguments, status=status)

    def edit_results(self, change):
        results = json.loads((self.folder / "results.json").read_text())
        change(*results.values())
        (self.folder / "results.json").write_text(json.dumps(results))
        self.run("--render")

    @property
    def page(self):
        return (self.folder / "page.md").read_text()

    @property
    def calls(self):
        return (self.folder / "calls.log").read_text().splitlines()

    @property
    def turns(self):
        return " ".join(call.partition("/")[0] for call in self.calls)

    def cells(self, row="m Q4_0"):
        [line] = [line for line in self.page.splitlines() if line.startswith(f"| {row} |")]
        return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_each_phase_is_held_to_its_faster_peer_round_by_round(bench):
    ours, ik, main = (
        [[200, 22], [150, 24], [300, 21]],
        [[100, 18], [120, 19], [100, 25]],
        [[90, 20], [125, 20], [95, 21]],
    )
    bench.measure(rounds=3, ours=ours, ik=ik, main=main)
    assert bench.cells()[:4] == ["200.0", "100.0 ik", "**2.00** (1.25 to 3.00)", "1.5: met"]
    assert bench.cells()[4:] == [
        "22.0",
        "20.0 main",
        "**1.10** (1.00 to 1.20)",
        "1.2: **missed**, at 88% of the bandwidth",
    ]
    assert bench.turns == "ours ik main ik main ours main ours ik"
    assert bench.calls[:2] == [
        "ours/quern bench m-q4_0.gguf -t 2 -p 512 -n 128 -r 1 --parallel 1 --json",
        "ik/llama-bench -m m-q4_0.gguf -rtr 1 -t 2 -p 512 -n 128 -r 2 -o json",
    ]
    assert bench.page.startswith("before\n") and bench.page.endswith("after\n") and "old" not in bench.page
    assert "ik ran with `-rtr 1`" in bench.page and "plus 71 MB for quern" in bench.page


def test_a_table_names_the_processor_that_measured_it(bench):
    bench.measure(ours=[[200, 30]], ik=[[100, 20]])
    bench.edit_results(lambda record: record["setup"].update(processor="Mill 9"))
    assert "Processor: Mill 9. Rounds: 1." in bench.page.partition("### All")[2]


def test_rows_from_another_processor_are_named(bench):
    def spread(*records):
        for record, processor in zip(records, ["Mill 7", "Mill 9", "Mill 9"], strict=True):
            record["setup"]["processor"] = processor

    (bench.folder / "m-q6_k.gguf").touch()
    bench.plan(BOTH, ["Q4_0", "Q8_0", "Q6_K"])
    bench.measure(ours=[[200, 30]], ik=[[100, 20]])
    bench.edit_results(spread)
    assert "Processor: Mill 9. Mill 7 measured m Q4_0. Rounds: 1." in bench.page


@pytest.mark.parametrize("prefill, runs", [(49, 1), (89, 2), (91, 4)])
def test_a_far_slower_peer_sits_a_phase_out(bench, prefill, runs):
    bench.measure(rounds=4, ours=[[200, 30]], ik=[[100, 20]], main=[[prefill, 19]])
    prompts = [" -p 512 " in call for call in bench.calls if call.startswith("main")]
    assert prompts == [True] * runs + [False] * (4 - runs)


def test_one_unlucky_run_does_not_remove_the_faster_peer(bench):
    bench.measure(rounds=3, ours=[[240, 240]], ik=[[100, 100]], main=[[60, 60], [120, 120], [120, 120]])
    assert bench.cells()[1] == "120.0 main"


def test_a_peer_that_sat_out_returns_if_the_other_was_only_lucky(bench):
    ik = [[150, 150], [2, 2], [2, 2], [2, 2]]
    bench.measure(rounds=3, ours=[[140, 140]], ik=ik, main=[[70, 70]])
    assert (bench.turns.count("main"), bench.turns.count("ours")) == (3, 4)
    assert bench.cells()[1:3] == ["70.0 main", "**2.00** (2.00 to 2.00)"]


@pytest.mark.parametrize("failure", ["main: error: failed to load model 'm'", "crash"])
def test_a_peer_that_cannot_run_the_file_is_left_out_and_named(bench, failure):
    result = bench.measure(rounds=2, ours=[[200, 30]], ik=[failure], main=[[50, 10]])
    assert bench.turns.count("ik") == 1 and "LEFT OUT" in result.stderr
    assert bench.cells()[1] == "50.0 main" and "ik is left out where it cannot run the file: m Q4_0." in bench.page


def test_a_row_that_no_peer_can_run_has_no_ratio(bench):
    bench.measure(ours=[[200, 30]], ik=["crash"])
    assert bench.cells() == ["200.0", "none", "", "", "30.0", "none", "", ""]


def test_a_misused_peer_fails_the_run(bench):
    result = bench.measure(ours=[[200, 30]], ik=["error: invalid parameter for argument: -rtr"], status=1)
    assert "invalid parameter" in result.stderr and bench.page == PAGE


def test_a_failed_row_does_not_stop_the_others(bench):
    bench.plan(BOTH, types=["Q4_0", "Q8_0"])
    result = bench.measure(ours=["crash", [200, 30]], ik=[[100, 20]], status=1)
    assert result.stderr.endswith(": m Q4_0\n") and bench.cells("m Q8_0")[0] == "200.0"


def test_an_interrupted_row_resumes_and_a_finished_one_is_kept_until_redone(bench):
    bench.plan(BOTH, types=["Q4_0", "Q8_0", "Q6_K"])
    bench.measure("--only", "* Q4*", rounds=2, ours=[[200, 30]], ik=[[100, 20], "crash"], status=1)
    assert bench.turns == "ours ik ik"
    result = bench.measure(rounds=2, ours=[[400, 30]], ik=[[100, 20]])
    assert len(bench.calls) == 3 + 2 + 4 and "m Q6_K: SKIPPED" in result.stderr
    assert (bench.cells()[2], bench.cells("m Q6_K")[0]) == ("**3.00** (2.00 to 4.00)", "not measured")
    bench.measure("--redo", "--only", "* Q8*", ours=[[120, 30]], ik=[[100, 20]])
    assert (bench.cells()[0], bench.cells("m Q8_0")[0]) == ("300.0", "120.0")


def test_rounds_with_other_settings_are_not_pooled(bench):
    bench.measure(ours=[[200, 30]], ik=[[100, 20]])
    bench.measure("-n", 16, rounds=2, ours=[[400, 30]], ik=[[100, 20]])
    assert bench.cells()[2] == "**4.00** (4.00 to 4.00)" and "Generated tokens: 16." in bench.page


def test_depth_takes_each_peers_own_program(bench):
    bench.plan(f"depth = 4096\n{BOTH}")
    bench.measure(ours=[[100, 20]], ik=[[50, 9]], main=[[40, 10]])
    assert bench.cells("m Q4_0, depth 4096")[1::4] == ["50.0 ik", "10.0 main"]
    assert bench.calls[1] == "ik/llama-sweep-bench -m m-q4_0.gguf -rtr -t 2 -n 128 -c 4608 -ub 512 --sweep-stride 8"
    assert " -d 4096 " in bench.calls[0] and " -d 4096 " in bench.calls[2]


def test_batches_time_decode_alone(bench):
    bench.plan("sequences = [2, 8]\ndepth = 8\ngenerate = 32\nphases = { decode = 2.0 }")
    bench.measure(ours=[[0, 100]], ik=[[0, 30], [0, 60]], main=[[0, 40]])
    assert bench.cells("m Q4_0, 2 sequences") == ["100.0", "40.0 main", "**2.50** (2.50 to 2.50)", "2.0: met"]
    assert bench.cells("m Q4_0, 8 sequences")[1::2] == ["60.0 ik", "2.0: **missed**, at 400% of the bandwidth"]
    assert bench.calls[3].endswith("-p 0 -n 32 -r 1 -d 8 --parallel 8 --json")
    assert bench.calls[4].endswith("-c 2048 -npp 8 -ntg 32 -npl 8")


def test_start_up_tries_peers_with_and_without_repacking_and_less_time_is_better(bench):
    bench.plan("prompt = 6\nphases = { start = 1.0 }")
    bench.measure(ours=[[0, 0]], ik=[[0, 0]], main=[[0, 0]])
    assert bench.calls[0] == "ours/quern run m-q4_0.gguf Grain --raw -t 2 -n 4 -l 126+1000"
    repacking = [[word for word in call.split() if word in ("-rtr", "--repack", "--no-repack")] for call in bench.calls]
    assert repacking == [[], [], ["-rtr"], ["--no-repack"], ["--repack"]]

    def set_seconds(record):
        for run, seconds in zip(record["rounds"][0].values(), [0.5, 0.9, 2, 0.6, 1], strict=True):
            run["start"] = seconds

    bench.edit_results(set_seconds)
    assert bench.cells("m Q4_0, first token") == ["0.50", "0.60 main --repack 0", "**1.20** (1.20 to 1.20)", "1.0: met"]


@pytest.mark.parametrize("decode, verdict", [(22, "met by reading at 88%"), (21, "**missed**, at 84%")])
def test_bandwidth_can_meet_the_goal_for_decode(bench, decode, verdict):
    bench.plan(f"bandwidth = 0.85\n{BOTH}")
    bench.measure(ours=[[100, decode]], ik=[[100, 20]])
    assert bench.cells()[3::4] == ["1.5: **missed**", f"1.2: {verdict} of the bandwidth"]


@pytest.mark.parametrize("has_vnni, verdict", [(True, "1.15: met"), (False, "1.5: **missed**")])
def test_vnni_changes_the_goal_for_prefill(bench, has_vnni, verdict):
    bench.measure(ours=[[120, 30]], ik=[[100, 20]])
    plan = bench.folder / "plan.toml"
    plan.write_text(f"vnni_prefill_goal = 1.15\n{plan.read_text()}")
    bench.edit_results(lambda record: record["setup"].update(has_vnni=has_vnni))
    assert bench.cells()[3::4] == [verdict, "1.2: met"]


def test_the_chart_has_a_bar_in_proportion_for_each_ratio(bench):
    bench.measure(ours=[[200, 20]], ik=[[100, 20]])
    chart = ElementTree.parse(bench.folder / "page.svg")
    met_key, missed_key, prefill, decode = chart.findall("{*}rect")
    assert float(prefill.get("width")) == 2 * float(decode.get("width"))
    assert prefill.get("fill") == met_key.get("fill") != missed_key.get("fill") == decode.get("fill")
    assert {"m Q4_0", "2.00", "1.00"} <= {text.text for text in chart.findall("{*}text")}


def test_files_are_compared_without_keeping_anything(bench):
    result = bench.measure(what=["m-q8_0.gguf"], ours=[[200, 30]], ik=[[100, 20]])
    assert "| m-q8_0.gguf | 200.0 | 100.0 ik | **2.00** (2.00 to 2.00) |" in result.stdout
    assert bench.page == PAGE and not (bench.folder / "results.json").exists()


def test_the_projects_plan_and_page_render(bench):
    bench.measure(ours=[[200, 30]], ik=[[100, 20]])
    (bench.folder / "page.md").write_text((ROOT / "docs" / "performance.md").read_text())
    bench.run("--render", "--plan", ROOT / "bench" / "plan.toml")
    assert bench.cells("llama-1b Q4_K_M, 8 sequences") == ["not measured", "", "", "2.0"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--render"], "has no results"),
        (["--models", "."], "give a --peer"),
        (["--models", ".", "--peer", "ik"], "--peer takes"),
        (["--models", ".", "--peer", "ik=nowhere"], "cannot run"),
        (["--models", ".", "--peer", "quern=ik"], "same name"),
        (["--models", ".", "--peer", "ik=ik", "--only", "Q5_0"], "no row or table matches"),
    ],
)
def test_mistakes_get_one_line(bench, arguments, message):
    [line] = bench.run(*arguments, status=1).stderr.splitlines()
    assert message in line


def test_a_tiled_file_is_a_model_that_quern_runs(quern, tmp_path):
    library, model = tmp_path / "libggml.so", tmp_path / "tiled.gguf"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=LIBRARY, text=True, check=True)
    sizes = ["--layers", "1", "--vocabulary", "512"]
    subprocess.run([sys.executable, ROOT / "bench" / "tiled_file.py", library, "Q8_0", model, *sizes], check=True)
    weights = 2048 * (512 + 2 * 2048 + 2 * 512 + 3 * 8192)
    report = json.loads(quern("bench", model, "-p", 1, "-n", 1, "-r", 1, "--no-ceilings", "--json"))
    assert report["weight_bytes"] == weights // 32 * 34
    assert json.loads(quern("tokenize", model, "--bos", stdin=b"~"))[-1] == 3 + ord("~")
