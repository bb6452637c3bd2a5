"""Runs every static check, or with --format rewrites the files. `./dev lint` sets up what this needs."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from compile_checks import ClangTidy, compiler_warnings, findings_of, read_units
from layering import violations

ROOT = Path(__file__).resolve().parent.parent
CPP_SUFFIXES = {".h", ".hpp", ".c", ".cpp", ".cuh", ".cu"}
SHELL_SCRIPTS = {Path("dev"), Path(".ci/run")}
TYPED_FOLDERS = ["tools", "bench", "conformance", "python"]
# From 22 on, clang-tidy passes over system headers, which more than halves its time.
CLANG_VERSIONS = {"clang-format": 14, "clang-tidy": 22}

# Returns its findings, or nothing.
Check = Callable[[], str]


def clang_tool(name: str) -> str:
    """The pinned version where there is one, since versions differ in how they format and in what they find."""
    pinned = f"{name}-{CLANG_VERSIONS[name]}"
    return pinned if shutil.which(pinned) else name


def project_files(paths: list[Path]) -> list[Path]:
    """The files under `paths` that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    command += [str(path.resolve()) for path in paths]
    names = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.split("\0")
    return sorted({Path(name) for name in names if (ROOT / name).is_file()})


def on_files(command: list[str], files: list[Path]) -> Check:
    return lambda: findings_of([*command, *map(str, files)], ROOT) if files else ""


def python_tool(*words: str) -> list[str]:
    return [sys.executable, "-m", *words]


def is_test(file: Path) -> bool:
    return file.name.startswith("test_") or file.name == "conftest.py"


def checks(files: list[Path], cache: Path) -> Iterator[Check]:
    """The quick ones come first, so that their findings show at once."""
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    python = [file for file in files if file.suffix == ".py"]
    yield lambda: "\n".join(line for file in cpp for line in violations(ROOT, file))
    yield on_files([clang_tool("clang-format"), "--dry-run", "--Werror"], cpp)
    yield on_files(["shellcheck"], [file for file in files if file in SHELL_SCRIPTS or file.suffix == ".sh"])
    yield on_files(python_tool("ruff", "check"), python)
    yield on_files(python_tool("ruff", "format", "--diff"), python)
    for folder in TYPED_FOLDERS:
        typed = [file for file in python if file.parts[0] == folder and not is_test(file)]
        yield on_files(python_tool("mypy", "--cache-dir", f".mypy_cache/{folder}"), typed)

    # A header is checked through the files that include it. Naming one selects the source file of the same name.
    stems = {(ROOT / file).with_suffix("") for file in cpp}
    units = [unit for unit in read_units(ROOT / "build") if unit.file.with_suffix("") in stems]
    yield from (partial(compiler_warnings, unit) for unit in units if unit.file.is_relative_to(ROOT / "src"))
    tidy = ClangTidy(clang_tool("clang-tidy"), ROOT, cache / "clang-tidy")
    yield from (partial(tidy.check, unit) for unit in units if unit.file.suffix == ".cpp")


def formatters(files: list[Path]) -> Iterator[Check]:
    python = [file for file in files if file.suffix == ".py"]
    yield on_files([clang_tool("clang-format"), "-i"], [file for file in files if file.suffix in CPP_SUFFIXES])
    yield on_files(python_tool("ruff", "check", "--select", "I", "--fix"), python)
    yield on_files(python_tool("ruff", "format"), python)


def count_failures(jobs: list[Check], workers: int) -> int:
    failures = 0
    with ThreadPoolExecutor(workers) as pool:
        for findings in pool.map(lambda job: job(), jobs):
            if findings:
                print(findings.rstrip(), flush=True)
                failures += 1
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: everything)")
    parser.add_argument("--cache", type=Path, required=True, help="where to remember clean results")
    parser.add_argument("--format", action="store_true", help="rewrite the files instead of checking them")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="checks to run at once")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            parser.error(f"{path} is no file or folder of this project")

    files = project_files(arguments.paths)
    if arguments.format:
        return 1 if count_failures(list(formatters(files)), workers=1) else 0
    jobs = list(checks(files, arguments.cache))
    failures = count_failures(jobs, arguments.jobs)
    print(f"lint: {failures} of {len(jobs)} checks failed" if failures else f"lint: {len(files)} files are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
