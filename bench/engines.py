"""Runs quern and its peers once, and reads their figures."""

import bisect
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from plan import DECODE, PREFILL, START, Work

# One run: tokens per second for PREFILL and DECODE, seconds for START, and these.
Figures = dict[str, float]
PEAK_BYTES = "peak_bytes"
BANDWIDTH = "bandwidth"  # quern's decode, as a share of the read ceiling

CRASHES = {-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGILL, -signal.SIGFPE}
LOAD_FAILURE = re.compile(r"(failed|unable) to (load model|create (the llama_)?context)")

# ik_llama.cpp's llama-bench follows these with 0 or 1, and its other programs take them bare.
SWITCHES = {"-rtr", "-thp", "-muge", "-mqkv", "-rcache", "-ger"}

# Start-up ends when this is printed. Each engine is made to generate it, which tells it from logs on standard output.
FIRST_OUTPUT = "~"
PROMPT_TEXT = "Grain goes in at the top of the mill and flour comes out between the stones. " * 100


class BenchError(Exception):
    pass


class CannotRunFile(BenchError):
    """A program refused the model or crashed on it, as opposed to being misused."""


@dataclass(frozen=True)
class Finished:
    output: str
    log: str
    peak_bytes: int
    seconds_to_awaited: float | None


def run(words: list[Any], awaited: str = "", given: str = "") -> Finished:
    """Runs a program to its end, in a scratch folder since some leave log files."""
    command = [str(word) for word in words]
    with (
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/in", "w+") as text,
        open(f"{folder}/err", "w+b") as log,
    ):
        text.write(given)
        text.seek(0)
        start, seconds, output = time.perf_counter(), None, b""
        try:
            process = subprocess.Popen(command, cwd=folder, stdin=text, stdout=subprocess.PIPE, stderr=log, bufsize=0)
        except OSError as error:
            raise BenchError(f"cannot run {command[0]}: {error.strerror}; build it, or check the path") from None
        with process:
            assert process.stdout
            while piece := process.stdout.read(1 << 16):
                output += piece
                if awaited and seconds is None and awaited.encode() in output:
                    seconds = time.perf_counter() - start
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        result = Finished(
            output.decode(errors="replace"), log.read().decode(errors="replace"), usage.ru_maxrss * 1024, seconds
        )
    if process.returncode != 0:
        is_the_file = process.returncode in CRASHES or LOAD_FAILURE.search(result.log)
        last_lines = "".join(result.log.splitlines(keepends=True)[-5:])
        raise (CannotRunFile if is_the_file else BenchError)(f"{last_lines}{shlex.join(command)} failed")
    return result


def others_cpu_seconds() -> float:
    """A clock that counts the processor time of every other process, and what a hypervisor takes."""
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def read_into_cache(file: Path) -> None:
    with file.open("rb", buffering=0) as stream:
        buffer = bytearray(1 << 22)
        while stream.readinto(buffer):
            pass


@dataclass(frozen=True)
class Model:
    file: Path
    prompt: str = ""  # for start-up only
    first_token: int = 0


def time_start(command: list[Any], model: Model, work: Work) -> Figures:
    read_into_cache(model.file)
    # llama.cpp prints from a thread that it does not wait for, so a lone token can be lost.
    result = run([*command, "-t", work.threads, "-n", 4, "-l", f"{model.first_token}+1000"], awaited=FIRST_OUTPUT)
    if result.seconds_to_awaited is None:
        raise BenchError(f"{command[0]} printed no token; check its flags")
    return {START: result.seconds_to_awaited, PEAK_BYTES: result.peak_bytes}


def token_flags(work: Work, phases: list[str], runs: int = 1) -> list[Any]:
    """As `quern bench` and llama-bench both spell them."""
    prompt, generate = work.prompt * (PREFILL in phases), work.generate * (DECODE in phases)
    return ["-t", work.threads, "-p", prompt, "-n", generate, "-r", runs, *(["-d", work.depth] if work.depth else [])]


@dataclass(frozen=True)
class Quern:
    program: Path
    name: str = "quern"

    def measure(self, model: Model, work: Work, phases: list[str]) -> Figures:
        if phases == [START]:
            return time_start([self.program, "run", model.file, model.prompt, "--raw"], model, work)
        flags = [*token_flags(work, phases), "--parallel", work.sequences, "--json"]
        result = run([self.program, "bench", model.file, *flags])
        report = json.loads(result.output)
        figures = {phase: report[f"{phase}_tps"] for phase in phases} | {PEAK_BYTES: report["peak_memory_bytes"]}
        if DECODE in phases and report.get("read_ceiling_gbps"):
            figures[BANDWIDTH] = report["decode_gbps"] / report["read_ceiling_gbps"]
        return figures

    def with_prompt(self, file: Path, tokens: int) -> Model:
        def tokenize(text: str, *flags: str) -> list[int]:
            ids: list[int] = json.loads(run([self.program, "tokenize", file, *flags], given=text).output)
            return ids

        lengths = range(min(len(PROMPT_TEXT), 8 * tokens))
        length = bisect.bisect_left(lengths, tokens, key=lambda end: len(tokenize(PROMPT_TEXT[:end], "--bos")))
        return Model(file, PROMPT_TEXT[:length], tokenize(FIRST_OUTPUT)[-1])


def table_lines(result: Finished) -> Iterator[dict[str, float]]:
    """The numbers of a Markdown table, by heading. One peer prints it to standard output, and the other logs it."""
    headings: list[str] = []
    for line in f"{result.output}\n{result.log}".splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if "PP" in cells:
            headings = cells
        elif headings and len(cells) == len(headings) and cells[0].isdigit():
            yield dict(zip(headings, map(float, cells), strict=True))


@dataclass(frozen=True)
class Peer:
    """A build of llama.cpp or of ik_llama.cpp."""

    name: str
    folder: Path
    flags: tuple[str, ...]  # as llama-bench spells them
    is_mainline: bool

    @staticmethod
    def parse(text: str) -> "Peer":
        name, _, command = text.partition("=")
        if not name or not command.strip():
            raise BenchError(f'--peer takes NAME="FOLDER [FLAGS]", not {text!r}')
        place, *flags = shlex.split(command)
        path = Path(place).expanduser().absolute()
        folder = path.parent if path.is_file() else path
        return Peer(name, folder, tuple(flags), "--n-depth" in run([folder / "llama-bench", "--help"]).output)

    def with_and_without_repacking(self) -> list["Peer"]:
        """Repacking takes time at load and saves some on the prompt, so either may give the first token sooner."""
        flag = "--repack" if self.is_mainline else "-rtr"
        at = self.flags.index(flag) if flag in self.flags else len(self.flags)
        others = self.flags[:at] + self.flags[at + 2 :]
        return [replace(self, name=f"{self.name} {flag} {value}", flags=(*others, flag, value)) for value in ("0", "1")]

    def measure(self, model: Model, work: Work, phases: list[str]) -> Figures:
        if phases == [START]:
            return self.start(model, work)
        if work.sequences > 1:
            return self.batched_bench(model, work)
        if work.depth > 0 and not self.is_mainline:
            return self.sweep_bench(model, work)
        return self.llama_bench(model, work, phases)

    def command(self, program: str, model: Model) -> list[Any]:
        """For any program but llama-bench."""
        command: list[Any] = [self.folder / program, "-m", model.file]
        words = iter(self.flags)
        for word in words:
            if word in SWITCHES:
                command += [word] if next(words, "1") == "1" else []
            elif word == "--repack":
                command += [word] if next(words, "1") == "1" else ["--no-repack"]
            else:
                command.append(word)
        return command

    def start(self, model: Model, work: Work) -> Figures:
        if self.is_mainline:
            command = [*self.command("llama-completion", model), "-no-cnv", "--fit", "off"]
        else:
            command = [*self.command("llama-cli", model), "--log-disable"]
        quickest = ["--no-warmup", "--no-display-prompt", "-c", padded(work.prompt + 8)]
        return time_start([*command, *quickest, "-p", model.prompt], model, work)

    def llama_bench(self, model: Model, work: Work, phases: list[str]) -> Figures:
        # ik_llama.cpp warms up with one token, and the others with the whole prompt.
        flags = token_flags(work, phases, runs=2 if PREFILL in phases and not self.is_mainline else 1)
        result = run([self.folder / "llama-bench", "-m", model.file, *self.flags, *flags, "-o", "json"])
        # Some peers log to standard output too, before and within the JSON.
        tests = json.loads("".join(line for line in result.output.splitlines() if re.match(r'\s*[][{}"]', line)))
        figures = {PREFILL if test["n_prompt"] > 0 else DECODE: test["samples_ts"][-1] for test in tests}
        return figures | {PEAK_BYTES: result.peak_bytes}

    def sweep_bench(self, model: Model, work: Work) -> Figures:
        """It fills the context once, a prompt at a time, and times both phases only at 0 and at the depth."""
        if work.depth % work.prompt != 0 or work.generate > work.prompt:
            raise BenchError(f"{self.name} needs a prompt that divides the depth and is no shorter than -n; change -p")
        flags = ["-c", work.depth + work.prompt, "-ub", work.prompt, "--sweep-stride", work.depth // work.prompt]
        result = run([*self.command("llama-sweep-bench", model), "-t", work.threads, "-n", work.generate, *flags])
        line = self.line_with(result, "N_KV", work.depth)
        return {PREFILL: line["S_PP t/s"], DECODE: line["S_TG t/s"], PEAK_BYTES: result.peak_bytes}

    def batched_bench(self, model: Model, work: Work) -> Figures:
        """Its prompts stand for the depth."""
        flags = ["-npp", work.depth, "-ntg", work.generate, "-npl", work.sequences]
        context = work.sequences * padded(work.depth + work.generate)
        result = run([*self.command("llama-batched-bench", model), "-t", work.threads, "-c", context, *flags])
        return {DECODE: self.line_with(result, "B", work.sequences)["S_TG t/s"], PEAK_BYTES: result.peak_bytes}

    def line_with(self, result: Finished, heading: str, value: int) -> dict[str, float]:
        for line in table_lines(result):
            if line[heading] == value:
                return line
        raise BenchError(f"{self.name} printed no line whose {heading} is {value}; check its flags")


def padded(context: int) -> int:
    """The peers keep their caches in runs of 256 positions."""
    return -(-context // 256) * 256
