"""Runs a copy of ./dev in which the package manager and the build tools are stand-ins that log their arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

STAND_INS = {
    "dpkg-query": 'case " $MISSING " in *" $4 "*) exit 1;; esac; echo "installed "',
    "apt-cache": 'case " $UNPACKAGED " in *" $2 "*) ;; *) echo "$2";; esac',
    "apt-get": 'echo "apt-get $*" >> "$LOG"; cat; echo chatter; exit "${APT_STATUS:-0}"',
    "sudo": 'exec "$@"',
    "cmake": 'echo "cmake $*" >> "$LOG"',
    "ninja": 'cat; echo "[0/2] Re-checking globbed directories..."; echo "${NINJA_SAYS:-ninja: no work to do.}"; '
    'exit "${NINJA_FAILS:-0}"',
    "python3": "exit 1",
    "../build/quern": 'pwd; printf "[%s]" "$@"; cat',
}


@pytest.fixture
def dev(tmp_path):
    for folder in ("bin", "build", "elsewhere"):
        (tmp_path / folder).mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "build/build.ninja").touch()
    shutil.copy(Path(__file__).parent.parent / "dev", tmp_path)
    log = tmp_path / "log"
    log.touch()

    def run(*arguments, **variables):
        environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", "LOG": str(log), **variables}
        command = [tmp_path / "dev", *arguments]
        result = subprocess.run(
            command, cwd=tmp_path / "elsewhere", env=environment, input="piped", capture_output=True, text=True
        )
        return result, log.read_text().splitlines()

    return run


def test_run_is_quiet_and_passes_on_its_folder_arguments_and_input(dev, tmp_path):
    result, calls = dev("run", "two words", "-n", QUERN_MODEL="tiny.gguf")
    assert result.stdout == f"{tmp_path}/elsewhere\n[run][tiny.gguf][two words][-n]piped"
    assert (result.stderr, calls) == ("", [])


def test_only_missing_packages_are_installed_and_all_chatter_goes_to_standard_error(dev):
    result, (update, install) = dev("run", MISSING="ccache libedit-dev libgtest-dev", NINJA_SAYS="compiling")
    assert update.endswith(" update")
    assert install.endswith("--no-remove ccache libedit-dev")
    assert result.stdout.endswith("\n[run][HuggingFaceTB/SmolLM2-1.7B-Instruct]piped")
    assert "chatter" in result.stderr and "compiling" in result.stderr
    assert "chatter" not in result.stdout and "compiling" not in result.stdout


def test_a_failed_installation_gives_the_command_to_run(dev):
    result, _ = dev("run", MISSING="ccache", APT_STATUS="100")
    assert (result.returncode, result.stdout) == (1, "")
    assert "as root, run: apt-get install ccache" in result.stderr


def test_a_failed_build_does_not_run_the_old_binary(dev):
    result, _ = dev("run", NINJA_FAILS="1")
    assert (result.returncode, result.stdout) == (1, "")


def test_clang_tools_are_the_pinned_versions_where_those_are_packaged(dev):
    _, calls = dev("lint", MISSING="clang-format-14 clang-tidy-22 clang-tidy", UNPACKAGED="clang-tidy-22")
    assert calls[1].endswith("--no-remove clang-format-14 clang-tidy")


def test_an_unknown_command_is_wrong_usage(dev):
    result, _ = dev("biuld")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Usage" in result.stderr
