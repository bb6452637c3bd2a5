"""Compares quern's speed with other engines' on the same GGUF files.

    ./dev bench --models FOLDER --peer ik=PATH/bin --peer ik-rtr="PATH/bin -rtr 1" --peer llama.cpp=PATH/bin

measures the rows of bench/plan.toml that the results lack, and writes the tables and the chart of docs/performance.md.
Given files instead of --models, it prints a table for them and keeps nothing.

Engines take turns within a round, and each round starts with the next engine, so that drift in the machine's speed
falls on all alike. Run nothing else meanwhile.
"""

import argparse
import hashlib
import os
import platform
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import chart
import tables
import tiled_file
from engines import (
    PEAK_BYTES,
    BenchError,
    CannotRunFile,
    Figures,
    Model,
    Peer,
    Quern,
    others_cpu_seconds,
    read_into_cache,
    run,
)
from plan import DECODE, PREFILL, START, Plan, Row, Work, read_plan
from results import OURS, Record, Results, Setup, load, save
from rounds import in_turn

ROOT = Path(__file__).resolve().parent.parent


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def processor() -> tuple[str, bool]:
    """Its name, and whether it has VNNI. A hypervisor may give several generations one name, so the numbers follow."""
    info = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", info, re.MULTILINE))
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts and "model" in facts:
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    return name, bool(re.search(r"\bavx(512)?_vnni\b", info))


def ggml_library(peers: list[Peer], type_name: str) -> Path | None:
    """One that can quantize to the type."""
    for peer in peers:
        if peer.is_mainline:
            types, library = tiled_file.MAINLINE_TYPES, peer.folder / "libggml-base.so"
        else:
            types, library = tiled_file.IK_TYPES, peer.folder.parent / "ggml" / "src" / "libggml.so"
        if type_name in types and library.exists():
            return library
    return None


@contextmanager
def file_for(row: Row, folder: Path, peers: list[Peer]) -> Iterator[Path | None]:
    """The row's file in `folder`, or failing that a tiled one, which lasts for the block."""
    if (folder / row.file_name).exists():
        yield folder / row.file_name
    elif row.model == tiled_file.MODEL and (library := ggml_library(peers, row.type)):
        with tempfile.TemporaryDirectory() as scratch:
            # In a process of its own, since the peers' libraries share their symbols' names.
            run([sys.executable, tiled_file.__file__, library, row.type, Path(scratch, row.file_name)])
            yield Path(scratch, row.file_name)
    else:
        yield None


@dataclass(frozen=True)
class Contest:
    quern: Quern
    peers: list[Peer]
    rounds: int
    changes: dict[str, int]  # to every row's work

    def peers_for(self, row: Row) -> list[Peer]:
        if START not in row.goals:
            return self.peers
        variants: dict[tuple[Path, tuple[str, ...]], Peer] = {}
        for peer in self.peers:
            for variant in peer.with_and_without_repacking():
                variants.setdefault((variant.folder, variant.flags), variant)
        return list(variants.values())

    def binary(self) -> str:
        return hashlib.sha256(self.quern.program.read_bytes() + os.environb.get(b"QUERN_ISA", b"")).hexdigest()[:12]

    def setup(self, row: Row, file: Path, is_tiled: bool = False) -> Setup:
        flags = {peer.name: shlex.join(peer.flags) for peer in self.peers_for(row)}
        work = replace(row.work, **self.changes)
        return Setup(work, flags, self.binary(), *processor(), file.stat().st_size, is_tiled)

    def play_round(self, row: Row, model: Model, record: Record) -> None:
        turns: list[tuple[Quern | Peer, list[str]]] = [(self.quern, list(row.goals))]
        for peer in self.peers_for(row):
            if phases := [phase for phase in row.goals if record.is_contending(peer.name, phase)]:
                turns.append((peer, phases))
        runs: dict[str, Figures] = {}
        for engine, phases in in_turn(turns, len(record.rounds)):
            label = f"{row.name}, round {len(record.rounds) + 1}, {engine.name}"
            try:
                figures = engine.measure(model, record.setup.work, phases)
            except CannotRunFile as error:
                if engine.name == OURS or record.values(engine.name, PEAK_BYTES):
                    raise
                note(f"{error}\n{label}: LEFT OUT, as it cannot run the file")
                record.unable.append(engine.name)
                continue
            runs[engine.name] = {name: round(value, 4) for name, value in figures.items()}
            note(f"{label}: {', '.join(f'{phase} {figures[phase]:.2f}' for phase in phases)}")
        record.rounds.append(runs)

    def finish(self, row: Row, file: Path, record: Record, after_round: Callable[[], None] = lambda: None) -> None:
        read_into_cache(file)
        model = self.quern.with_prompt(file, record.setup.work.prompt) if START in row.goals else Model(file)
        while record.rounds_done(row) < self.rounds:
            start, others = time.monotonic(), others_cpu_seconds()
            self.play_round(row, model, record)
            seconds, others = time.monotonic() - start, others_cpu_seconds() - others
            if others > 1 + seconds / 10:
                note(f"{row.name}: WARNING: other work took {others:.0f} s of processor time in {seconds:.0f} s")
            after_round()

    def complete(self, row: Row, folder: Path, results_path: Path, redo: bool) -> None:
        """Brings one row of the results file up to the number of rounds."""
        record = None if redo else load(results_path).get(row.name)
        if record and record.rounds_done(row) >= self.rounds:
            if record.setup.binary != self.binary():
                note(f"{row.name}: KEPT from another build; --redo measures it afresh")
            return
        with file_for(row, folder, self.peers) as file:
            if file is None:
                note(f"{row.name}: SKIPPED, as there is no {folder / row.file_name}")
                return
            setup = self.setup(row, file, is_tiled=file.parent != folder)
            if record and record.setup != setup:
                note(f"{row.name}: starting again, as the earlier rounds had another build or other settings")
            kept = record if record and record.setup == setup else Record(setup)
            self.finish(row, file, kept, lambda: save(load(results_path) | {row.name: kept}, results_path))


def compare_files(contest: Contest, files: list[Path]) -> None:
    rows = [Row(file.name, file.stem, "", Work(), {PREFILL: 0, DECODE: 0}) for file in files]
    results: Results = {}
    for row, file in zip(rows, files, strict=True):
        results[row.name] = Record(contest.setup(row, file))
        contest.finish(row, file.absolute(), results[row.name])
    print(tables.markdown(Plan({"Files": rows}), results))


def render(plan: Plan, results_path: Path, page: Path) -> None:
    results = load(results_path)
    if not results:
        raise BenchError(f"{results_path} has no results; measure some with --models")
    picture = page.with_suffix(".svg")
    text = f"![quern's speed over the faster peer's]({picture.name})\n\n{tables.markdown(plan, results)}"
    page.write_text(tables.between_markers(page.read_text(), text))
    picture.write_text(chart.svg(plan, results))
    note(f"wrote {page} and {picture}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="MODEL.gguf")
    add("--models", type=Path, metavar="FOLDER", help="holds the plan's files, named like llama-1b-q4_k_m.gguf")
    add("--render", action="store_true", help="only write the tables and the chart")
    add("--peer", action="append", default=[], metavar='NAME="FOLDER [FLAGS]"', help="with llama-bench's flags")
    add("--only", action="append", metavar="PATTERN", help="rows or tables by name, such as '* IQ4_*' or Batches")
    add("--redo", action="store_true", help="measure rows afresh that have results")
    add("--rounds", type=int, default=5)
    add("-t", "--threads", type=int, help="by default 2")
    add("-p", "--prompt", type=int, help="in place of the plan's")
    add("-n", "--generate", type=int, help="in place of the plan's")
    add("--quern", type=Path, default=ROOT / "build" / "quern")
    add("--plan", type=Path, default=ROOT / "bench" / "plan.toml")
    add("--results", type=Path, default=ROOT / "bench" / "results.json")
    add("--page", type=Path, default=ROOT / "docs" / "performance.md")
    options = parser.parse_args()
    if [bool(options.files), bool(options.models), options.render].count(True) != 1:
        parser.error("give some files, --models or --render")
    counts = {name: getattr(options, name) for name in ("threads", "prompt", "generate")}
    options.changes = {name: count for name, count in counts.items() if count is not None}
    if min([options.rounds, *options.changes.values()]) < 1:
        parser.error("rounds, threads and token counts start at 1")
    return options


def chosen_rows(plan: Plan, patterns: list[str]) -> list[Row]:
    chosen = []
    for pattern in patterns:
        rows = plan.tables.get(pattern) or [row for row in plan.rows if fnmatch(row.name, pattern)]
        if not rows:
            raise BenchError(f"no row or table matches {pattern!r}; rows have names like {plan.rows[0].name!r}")
        chosen += rows
    return [row for row in plan.rows if row in chosen]


def main() -> None:
    options = parse_arguments()
    peers = [Peer.parse(text) for text in options.peer]
    if len({OURS, *(peer.name for peer in peers)}) <= len(peers):
        raise BenchError("two engines have the same name; give each --peer its own")
    contest = Contest(Quern(options.quern.absolute()), peers, options.rounds, options.changes)
    if options.files:
        compare_files(contest, options.files)
        return
    plan = read_plan(options.plan)
    failed = []
    if options.models:
        if not peers:
            raise BenchError("there is nothing to compare with; give a --peer")
        for row in chosen_rows(plan, options.only or ["*"]):
            try:
                contest.complete(row, options.models.absolute(), options.results, options.redo)
            except BenchError as error:
                note(str(error))
                failed.append(row.name)
    if options.results.exists() or not failed:
        render(plan, options.results, options.page)
    if failed:
        raise BenchError(f"these rows failed, for the reasons above: {'; '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
