"""Runs gpu-check's script over stand-ins for the programs that it starts."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent / "gpu_check" / "run.sh"
STAND_INS = {
    "gpu_check": '[ "$GTEST_SHARD_INDEX" != "${BAD_SHARD:-none}" ] || { echo "x.cpp:1: Failure"; exit 1; }',
    "compute-sanitizer": 'exit "${SANITIZER_STATUS:-0}"',
    "python3": "exit 1",
    "quern": 'echo "prefill 9.00 tokens/s over 2048 tokens, 1.0 GB/s (99%), 2.0 GOP/s (49%)"\n'
    'echo "decode 9.00 tokens/s over 128 tokens, 1.0 GB/s (60%), 2.0 GOP/s (1%)"\n'
    '[ -n "$ON_CPU" ] || echo "on      a GPU"',
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    shutil.copy(SCRIPT, tmp_path / "run")

    def start(**variables):
        environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", **variables}
        return subprocess.run([tmp_path / "run"], env=environment, capture_output=True, text=True)

    return start


def test_each_goal_is_held_against_its_own_ceiling(run):
    result = run()
    assert result.returncode == 0 and "gpu-check passed" in result.stdout
    assert re.findall(r"(met|MISSED) (\d+)%", result.stdout) == [
        ("MISSED", "50"),
        ("MISSED", "75"),
        ("met", "55"),
        ("met", "60"),
    ]
    assert "SKIPPED  the baseline" in result.stdout


@pytest.mark.parametrize("fault", [{"BAD_SHARD": "2"}, {"SANITIZER_STATUS": "1"}, {"ON_CPU": "1"}])
def test_any_failed_stage_fails_the_check(run, fault):
    result = run(**fault)
    assert result.returncode == 1 and "gpu-check FAILED" in result.stdout


def test_the_limits_add_up_to_less_than_eight_minutes():
    text = SCRIPT.read_text()
    once = re.findall(r"(?:limited (\d+) bin/gpu_check|^sanitize \w+ (\d+)|timeout (\d+))", text, re.MULTILINE)
    [for_each_bench] = re.findall(r"limited (\d+) bin/quern", text)
    benches = len(re.findall(r"^bench ", text, re.MULTILINE))
    assert len(once) == 5 and sum(int("".join(limit)) for limit in once) + benches * int(for_each_bench) < 480
