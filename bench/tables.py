"""Writes results as Markdown."""

import statistics
from collections.abc import Iterable

from engines import PEAK_BYTES, BenchError
from plan import DECODE, PREFILL, START, Plan, Row
from results import OURS, Outcome, Record, Results, outcome

BEGIN, END = "<!-- begin ./dev bench -->", "<!-- end ./dev bench -->"
HEADINGS = {PREFILL: "Prefill, tokens/s", DECODE: "Decode, tokens/s", START: "Seconds"}


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def either(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def figure(phase: str, value: float) -> str:
    return f"{value:.2f}" if phase == START else f"{value:.1f}"


def verdict(result: Outcome) -> str:
    if not result.goal:
        return ""
    if result.is_met_by_bandwidth:
        return f"{result.goal}: met by reading at {result.bandwidth:.0%} of the bandwidth"
    if result.is_missed and result.bandwidth:
        return f"{result.goal}: **missed**, at {result.bandwidth:.0%} of the bandwidth"
    return f"{result.goal}: {'**missed**' if result.is_missed else 'met'}"


def phase_cells(plan: Plan, row: Row, record: Record | None, phase: str) -> list[str]:
    if phase not in row.goals:
        return ["", "", "", ""]
    if record is None:
        return ["not measured", "", "", str(row.goals[phase] or "")]
    ours = figure(phase, statistics.median(record.values(OURS, phase)))
    result = outcome(plan, row, record, phase)
    if result is None:
        return [ours, "none", "", ""]
    ratio = f"**{result.ratio:.2f}** ({result.lowest:.2f} to {result.highest:.2f})"
    return [ours, f"{figure(phase, result.theirs)} {result.peer}", ratio, verdict(result)]


def listed(names: list[str]) -> str:
    """Rows' names, with the first one's model named only once."""
    model = names[0].split()[0]
    return "; ".join([names[0], *(name.removeprefix(f"{model} ") for name in names[1:])])


def processors(measured: list[Row], results: Results) -> list[str]:
    """Names the one that measured most rows, then each other one with its rows."""
    names: dict[str, list[str]] = {}
    for row in measured:
        names.setdefault(results[row.name].setup.processor, []).append(row.name)
    usual, *others = sorted(names, key=lambda processor: -len(names[processor]))
    return [f"Processor: {usual}.", *(f"{other} measured {listed(names[other])}." for other in others)]


def caption(rows: list[Row], phases: list[str], results: Results) -> str:
    measured = [row for row in rows if row.name in results]
    records = [results[row.name] for row in measured]
    if not records:
        return ""
    works = [record.setup.work for record in records]
    facts = processors(measured, results)
    facts.append(f"Rounds: {either(sorted(results[row.name].rounds_done(row) for row in measured))}.")
    facts.append(f"Threads: {either(work.threads for work in works)}.")
    if phases != [DECODE]:
        facts.append(f"Prompt tokens: {either(work.prompt for work in works)}.")
    if DECODE in phases:
        facts.append(f"Generated tokens: {either(work.generate for work in works)}.")
    if any(record.setup.is_tiled for record in records):
        facts.append("† marks a [tiled file](#repeating-it).")
    for peer in dict.fromkeys(peer for record in records for peer in record.unable):
        names = [row.name for row in measured if peer in results[row.name].unable]
        facts.append(f"{peer} is left out where it cannot run the file: {listed(names)}.")
    return " ".join(facts)


def table(plan: Plan, rows: list[Row], results: Results) -> str:
    phases = [phase for phase in HEADINGS if any(phase in row.goals for row in rows)]
    headings = ["Work"]
    for phase in phases:
        headings += [f"{HEADINGS[phase]}: quern", "Faster peer", "Ratio", "Goal"]
    lines = [line(headings), line(["---"] * len(headings))]
    for row in rows:
        record = results.get(row.name)
        name = f"{row.name} †" if record and record.setup.is_tiled else row.name
        lines.append(line([name, *(cell for phase in phases for cell in phase_cells(plan, row, record, phase))]))
    return "\n".join([*lines, "", caption(rows, phases, results)]).strip()


def summary(plan: Plan, results: Results) -> str:
    """The peers' flags, and the first row's memory."""
    measured = [row for row in plan.rows if row.name in results]
    if not measured:
        return ""
    first = results[measured[0].name]
    peaks = {engine: first.values(engine, PEAK_BYTES) for engine in (OURS, *first.setup.peers)}
    extras = [f"{(max(runs) - first.setup.file_bytes) / 1e6:.0f} MB for {name}" for name, runs in peaks.items() if runs]
    setups = [results[row.name].setup for row in measured if START not in row.goals]
    flags = dict.fromkeys(
        f"{name} ran with `{text}`." for setup in setups for name, text in setup.peers.items() if text
    )
    memory = f"On {measured[0].name}, peak resident memory was the file's size plus {', '.join(extras)}."
    return " ".join([*flags, memory])


def markdown(plan: Plan, results: Results) -> str:
    sections = [f"### {title}\n\n{table(plan, rows, results)}" for title, rows in plan.tables.items()]
    return "\n\n".join([summary(plan, results), *sections]).strip()


def between_markers(page: str, text: str) -> str:
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        raise BenchError(f"the page has no place for the tables; add the lines {BEGIN} and {END}")
    return f"{before}{BEGIN}\n\n{text}\n\n{END}{after}"
