"""Reads plan.toml, the rows to measure and their goals."""

import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PREFILL, DECODE, START = "prefill", "decode", "start"


@dataclass(frozen=True)
class Work:
    threads: int = 2
    prompt: int = 512
    generate: int = 128
    depth: int = 0
    sequences: int = 1


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    type: str
    work: Work
    goals: dict[str, float]  # by phase; 0 for none
    bandwidth_goal: float = 0
    vnni_prefill_goal: float = 0  # in place of the plan's

    @property
    def file_name(self) -> str:
        return f"{self.model}-{self.type.lower()}.gguf"


@dataclass(frozen=True)
class Plan:
    tables: dict[str, list[Row]]
    vnni_prefill_goal: float = 0

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.tables.values() for row in rows]


def rows_of(entry: dict[str, Any]) -> Iterator[Row]:
    tokens = {key: entry[key] for key in ("prompt", "generate", "depth") if key in entry}
    sequences = entry.get("sequences", 1)
    counts = sequences if isinstance(sequences, list) else [sequences]
    for model, type_name, count in itertools.product(entry["models"], entry["types"], counts):
        work = Work(sequences=count, **tokens)
        name = f"{model} {type_name}"
        if START in entry["phases"]:
            name += ", first token"
        elif count > 1:
            name += f", {count} sequences"
        elif work.depth > 0:
            name += f", depth {work.depth}"
        other_goals = entry.get("bandwidth", 0), entry.get("vnni_prefill_goal", 0)
        yield Row(name, model, type_name, work, entry["phases"], *other_goals)


def read_plan(path: Path) -> Plan:
    plan = tomllib.loads(path.read_text())
    tables = {title: [row for entry in entries for row in rows_of(entry)] for title, entries in plan["tables"].items()}
    return Plan(tables, plan.get("vnni_prefill_goal", 0))
