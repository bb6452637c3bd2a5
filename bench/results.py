"""Every round's raw figures, the file that keeps them, and the statistics drawn from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from engines import BANDWIDTH, Figures
from plan import DECODE, PREFILL, START, Plan, Row, Work

OURS = "quern"
# A peer sits a phase out while its best run is below this share of the fastest peer's median.
CONTENDING = 0.9
CONTENDING_AFTER_ONE_RUN = 0.5  # which may have been unlucky


@dataclass(frozen=True)
class Setup:
    """Rounds may be pooled only if all of this is the same."""

    work: Work
    peers: dict[str, str]  # flags, by name
    binary: str  # a digest of quern, and of QUERN_ISA
    processor: str
    has_vnni: bool
    file_bytes: int
    is_tiled: bool


@dataclass
class Record:
    setup: Setup
    unable: list[str] = field(default_factory=list)  # the peers that cannot run the file
    rounds: list[dict[str, Figures]] = field(default_factory=list)  # by engine

    def values(self, engine: str, figure: str) -> list[float]:
        return [runs[engine][figure] for runs in self.rounds if figure in runs.get(engine, {})]

    def peer_speeds(self, phase: str) -> dict[str, float]:
        """Medians, for the peers that have run."""
        values = {peer: self.values(peer, phase) for peer in self.setup.peers}
        return {peer: speed(phase, statistics.median(runs)) for peer, runs in values.items() if runs}

    def faster_peer(self, phase: str) -> str | None:
        speeds = self.peer_speeds(phase)
        return max(speeds, key=speeds.__getitem__, default=None)

    def is_contending(self, peer: str, phase: str) -> bool:
        runs = [speed(phase, value) for value in self.values(peer, phase)]
        if not runs:
            return peer not in self.unable
        share = CONTENDING if len(runs) > 1 else CONTENDING_AFTER_ONE_RUN
        return max(runs) >= share * max(self.peer_speeds(phase).values())

    def ratios(self, phase: str) -> list[float]:
        """quern's speed over the faster peer's, in each round that both ran."""
        peer = self.faster_peer(phase) or ""
        shared = [runs for runs in self.rounds if phase in runs.get(peer, {})]
        return [speed(phase, runs[OURS][phase]) / speed(phase, runs[peer][phase]) for runs in shared]

    def rounds_done(self, row: Row) -> int:
        return min(len(self.ratios(phase) or self.rounds) for phase in row.goals)


def speed(phase: str, value: float) -> float:
    return 1 / value if phase == START else value


@dataclass(frozen=True)
class Outcome:
    """One phase of one row, against its faster peer."""

    peer: str
    theirs: float
    ratio: float
    lowest: float
    highest: float
    goal: float  # 0 for none
    bandwidth: float  # the share of it at which quern decoded, or 0
    is_met_by_bandwidth: bool

    @property
    def is_missed(self) -> bool:
        return self.ratio < self.goal and not self.is_met_by_bandwidth


def outcome(plan: Plan, row: Row, record: Record, phase: str) -> Outcome | None:
    peer = record.faster_peer(phase)
    if peer is None:
        return None
    goal = row.goals[phase]
    if goal and phase == PREFILL and record.setup.has_vnni:
        goal = row.vnni_prefill_goal or plan.vnni_prefill_goal or goal
    ratios = record.ratios(phase)
    ratio = statistics.median(ratios)
    share = statistics.median(record.values(OURS, BANDWIDTH) or [0]) if phase == DECODE else 0
    by_bandwidth = ratio < goal and 0 < row.bandwidth_goal <= share
    theirs = statistics.median(record.values(peer, phase))
    return Outcome(peer, theirs, ratio, min(ratios), max(ratios), goal, share, by_bandwidth)


Results = dict[str, Record]  # by the row's name


def load(path: Path) -> Results:
    results = {}
    for name, record in (json.loads(path.read_text()) if path.exists() else {}).items():
        setup = Setup(**record["setup"] | {"work": Work(**record["setup"]["work"])})
        results[name] = Record(setup, record["unable"], record["rounds"])
    return results


def save(results: Results, path: Path) -> None:
    """A line for each row. The file is replaced in one move, so an interruption loses only the round in progress."""
    lines = [f"{json.dumps(name)}: {json.dumps(asdict(record))}" for name, record in results.items()]
    draft = path.with_name(f"{path.name}.new")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)
