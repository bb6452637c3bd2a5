"""The checks that need a file's compile command: compiler warnings and clang-tidy."""

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from layering import includes


@dataclass(frozen=True)
class Unit:
    """A source file, and the exact command with which Ninja compiles it in `build`."""

    file: Path
    command: tuple[str, ...]
    build: Path


def read_units(build: Path) -> list[Unit]:
    listing = subprocess.run(["ninja", "-t", "compdb"], cwd=build, check=True, capture_output=True).stdout
    return [
        Unit((build / edge["file"]).resolve(), tuple(shlex.split(edge["command"])), build)
        for edge in json.loads(listing)
        if edge["output"].endswith((".cpp.o", ".cu.o"))
    ]


def findings_of(command: list[str], folder: Path) -> str:
    """Runs a checker. The result is empty if it passes, and otherwise what it printed."""
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return ""
    return result.stdout + result.stderr or f"{command[0]} exited with status {result.returncode}"


def compiler_warnings(unit: Unit) -> str:
    """Has the effect of -Werror, without a second build.

    That flag would change ccache's key. The build's own command does not, and ccache repeats the warnings that it
    stored. Only the outputs are moved, so that Ninja sees no change.
    """
    command = list(unit.command)
    with tempfile.TemporaryDirectory() as scratch:
        for option in ("-o", "-MF"):
            if option in command:
                command[command.index(option) + 1] = f"{scratch}/output{option}"
        result = subprocess.run(command, cwd=unit.build, capture_output=True, text=True, errors="replace")
    if result.returncode == 0 and not re.search(r"warning( #\S+| *):", result.stderr):
        return ""
    return result.stderr or f"{unit.file}: the compiler exited with status {result.returncode}"


def project_inputs(unit: Unit) -> set[Path]:
    """The file, and the project's headers that it may reach. Conditions are ignored, which can only add more."""
    folders = [unit.build / word.removeprefix("-I") for word in unit.command if word.startswith("-I")]
    found = {unit.file}
    pending = [unit.file]
    while pending:
        file = pending.pop()
        for _, included in includes(file):
            for folder in (file.parent, *folders):
                header = folder / included
                if header.is_file() and header.resolve() not in found:
                    found.add(header.resolve())
                    pending.append(header.resolve())
    return found


class ClangTidy:
    """Remembers each clean result under a hash of its inputs, in which the checkout's location plays no part."""

    def __init__(self, program: str, root: Path, cache: Path) -> None:
        # GCC's warnings are the ones that count, and Clang lacks some of its options.
        self.command = [program, "--quiet", "--extra-arg=-w", "--extra-arg=-Qunused-arguments"]
        self.root = root
        self.cache = cache
        about = subprocess.run([program, "--version"], check=True, capture_output=True, text=True).stdout
        self.version = [line for line in about.splitlines() if "version" in line]

    def key(self, unit: Unit) -> str:
        configs = {folder / ".clang-tidy" for folder in unit.file.parents if folder.is_relative_to(self.root)}
        inputs = project_inputs(unit) | {config for config in configs if config.exists()}
        contents = [f"{path} {hashlib.sha256(path.read_bytes()).hexdigest()}" for path in inputs]

        def portable(lines: list[str]) -> list[str]:
            return [line.replace(str(self.root), "") for line in lines]

        facts = [*self.version, *self.command, *portable(list(unit.command)), *sorted(portable(contents))]
        return hashlib.sha256("\n".join(facts).encode()).hexdigest()

    def check(self, unit: Unit) -> str:
        key = self.key(unit)
        if (self.cache / key).exists():
            return ""
        findings = findings_of([*self.command, "-p", str(unit.build), str(unit.file)], self.root)
        # A file that was edited meanwhile has not been checked under either key.
        if not findings and self.key(unit) == key:
            self.cache.mkdir(parents=True, exist_ok=True)
            (self.cache / key).touch()
        return findings
