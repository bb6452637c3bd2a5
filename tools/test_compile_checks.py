import pytest
from compile_checks import ClangTidy, Unit, compiler_warnings

FILES = {
    ".clang-tidy": "Checks: '*'",
    "src/a/one.cpp": '#include <vector>\n#include "a/one.h"\n',
    "src/a/one.h": '#pragma once\n#include "beside.h"\n',
    "src/a/beside.h": '#pragma once\n#include "a/one.h"\n',
    "src/a/unrelated.h": "",
}

# Stands in for clang-tidy: logs each run, and finds fault while a file named "fault" is beside it.
LINTER = """#!/bin/sh
[ "$1" = --version ] && exec echo version 1
echo run >> "$0.log"
[ ! -e "${0%/*}/fault" ] || { echo finding; exit 1; }
"""


class Checkout:
    def __init__(self, root):
        self.root = root
        self.flags = []
        for name, text in FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "build").mkdir()
        self.linter = root.parent / "linter"
        self.linter.write_text(LINTER)
        self.linter.chmod(0o755)

    def unit(self):
        source = self.root / "src/a/one.cpp"
        command = ("g++", f"-I{self.root}/src", *self.flags, "-MD", "-MF", "one.d", "-o", "one.o", "-c", str(source))
        return Unit(source, command, self.root / "build")

    def tidy(self):
        return ClangTidy(str(self.linter), self.root, self.root.parent / "cache").check(self.unit())

    def runs(self):
        return self.linter.with_suffix(".log").read_text().count("run")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "first")


def test_a_clean_result_holds_for_a_clone_elsewhere(checkout, tmp_path):
    assert checkout.tidy() == ""
    (checkout.root / "src/a/unrelated.h").write_text("// edited")
    assert checkout.tidy() == ""
    assert Checkout(tmp_path / "second").tidy() == ""
    assert checkout.runs() == 1


@pytest.mark.parametrize("name", ["src/a/one.cpp", "src/a/one.h", "src/a/beside.h", ".clang-tidy", "src/.clang-tidy"])
def test_an_edit_to_any_input_runs_the_check_again(checkout, name):
    checkout.tidy()
    with (checkout.root / name).open("a") as file:
        file.write("\n")
    checkout.tidy()
    assert checkout.runs() == 2


def test_new_flags_run_the_check_again(checkout):
    checkout.tidy()
    checkout.flags = ["-DOTHER"]
    checkout.tidy()
    assert checkout.runs() == 2


def test_findings_are_never_remembered_as_clean(checkout, tmp_path):
    (tmp_path / "fault").touch()
    assert [checkout.tidy(), checkout.tidy()] == ["finding\n", "finding\n"]


def test_a_warning_is_a_finding_and_the_build_folder_stays_as_it_was(checkout):
    (checkout.root / "src/a/one.cpp").write_text("void f() { int idle; }\n")
    assert compiler_warnings(checkout.unit()) == ""
    checkout.flags = ["-Wall"]
    assert "unused-variable" in compiler_warnings(checkout.unit())
    assert list((checkout.root / "build").iterdir()) == []
