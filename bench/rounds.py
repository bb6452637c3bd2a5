"""What the benchmarks that alternate their contestants share."""

import statistics
from typing import TypeVar

T = TypeVar("T")


def in_turn(contestants: list[T], rounds_done: int) -> list[T]:
    """Each round starts with the next contestant, so that drift in the machine's speed falls on all alike."""
    first = rounds_done % len(contestants)
    return contestants[first:] + contestants[:first]


def ratio_cell(ratios: list[float]) -> str:
    """The median and the range, in Markdown."""
    return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
