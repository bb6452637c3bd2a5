"""Each way to install quern, outside the checkout, on a real model. `./dev package --test` runs these."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
SCRIPT = f"""
import quern
reply = quern.Model({MODEL!r}).sequence().chat([quern.Message("user", {QUESTION!r})], temperature=0, max_tokens=20)
print(reply.text)
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("QUERN", "PYTHON"))}

    def output_of(*command):
        words = list(map(str, command))
        return subprocess.check_output(words, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, text=True)

    return output_of


def expect_an_answer(run, program):
    assert "Paris" in run(program, "run", MODEL, QUESTION, "--temp", 0, "-n", 20)
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 2]
    assert "Paris" in run(*launcher, program, "run", MODEL, QUESTION, "--temp", 0, "-n", 20, "--split", "tensor")


def test_the_deb(run, tmp_path):
    """It is unpacked, since installing it would change this machine."""
    deb = max(ROOT.glob("build/quern_*.deb"), key=os.path.getmtime)
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libcurl" in depends and "mpi" not in depends
    run("dpkg-deb", "--extract", deb, tmp_path)
    expect_an_answer(run, tmp_path / "usr/bin/quern")
    folder = next(tmp_path.glob("usr/**/libquern.so")).parent
    example = tmp_path / "usr/share/doc/quern/examples/answer.c"
    run("cc", example, "-Iusr/include", f"-L{folder}", "-lquern", f"-Wl,-rpath,{folder}", "-o", "answer")
    assert "Paris" in run("./answer", MODEL, QUESTION)
    assert (tmp_path / "usr/share/man/man1/quern.1.gz").exists()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(run, tmp_path, source):
    """The git URL gives the last commit."""
    run(sys.executable, "-m", "venv", "venv")
    run(
        "venv/bin/pip",
        "install",
        "-q",
        next(ROOT.glob("build/quern-*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}",
    )
    expect_an_answer(run, tmp_path / "venv/bin/quern")
    assert "Paris" in run("venv/bin/python", "-c", SCRIPT)
    assert next(tmp_path.glob("venv/lib/*/site-packages/quern/py.typed"))
