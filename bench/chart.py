"""Draws each row's ratios as bars, in SVG. The background is clear, and the colours suit light and dark pages."""

import math
from collections.abc import Iterator
from html import escape

from plan import DECODE, PREFILL, START, Plan
from results import Outcome, Results, outcome

INK, BAR, MISSED = "#787f87", "#4a9be8", "#f0883e"
WIDTH, TOP, LINE = 860, 76, 18
NAMES_END = 226
PANEL_WIDTH = 256
PREFILL_LEFT, DECODE_LEFT = 240, 556
LEFTS = {PREFILL: PREFILL_LEFT, START: PREFILL_LEFT, DECODE: DECODE_LEFT}
LONGEST_AXIS = 4  # longer bars are cut off, so that ratios near 1 stay readable


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    """`y` is the middle of the line."""
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def stroke(x1: float, y1: float, x2: float, y2: float, width: float = 1, opacity: float = 1) -> str:
    return f'<path d="M{x1:.1f} {y1}L{x2:.1f} {y2}" stroke="{INK}" stroke-width="{width}" opacity="{opacity}"/>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y - 6}" width="{width:.1f}" height="12" rx="2" fill="{colour}" opacity="0.8"/>'


def goal_mark(x: float, y: float) -> str:
    return stroke(x, y - 8, x, y + 8, width=2.5)


def legend(y: float) -> Iterator[str]:
    yield text(8, y, "quern's speed over the faster peer's", weight="bold")
    yield box(300, y, 24, BAR) + text(330, y, "median")
    yield box(400, y, 24, MISSED) + text(430, y, "median, goal missed")
    yield stroke(580, y, 604, y) + text(610, y, "range of the rounds")
    yield goal_mark(764, y) + text(774, y, "goal")


def axis(left: float, title: str, most: int, bottom: float) -> Iterator[str]:
    yield text(left, TOP - 34, title, weight="bold")
    for ratio in range(most + 1):
        x = left + PANEL_WIDTH * ratio / most
        yield stroke(x, TOP - 6, x, bottom, opacity=0.8 if ratio == 1 else 0.25)
        yield text(x, TOP - 16, f"{ratio}×", "middle") + text(x, bottom + 10, f"{ratio}×", "middle")


def bar(left: float, y: float, most: int, result: Outcome) -> Iterator[str]:
    def x(ratio: float) -> float:
        return left + PANEL_WIDTH * min(ratio / most, 1)

    yield box(left, y, x(result.ratio) - left, MISSED if result.is_missed else BAR)
    yield stroke(x(result.lowest), y, x(result.highest), y)
    if result.goal:
        yield goal_mark(x(result.goal), y)
    yield text(x(max(result.highest, result.goal, 1)) + 6, y, f"{result.ratio:.2f}")


def svg(plan: Plan, results: Results) -> str:
    labels: list[str] = []
    bars: list[tuple[int, int, Outcome]] = []
    y = TOP
    for title, rows in plan.tables.items():
        measured = [row for row in rows if row.name in results]
        if measured:
            labels.append(text(NAMES_END, y + LINE // 2, title, "end", "bold"))
            y += LINE + LINE // 2
        for row in measured:
            labels.append(text(NAMES_END, y, row.name, "end"))
            outcomes = {phase: outcome(plan, row, results[row.name], phase) for phase in row.goals}
            bars += [(LEFTS[phase], y, result) for phase, result in outcomes.items() if result]
            y += LINE
    most = min(LONGEST_AXIS, math.ceil(max([2, *(max(result.ratio, result.goal) for _, _, result in bars)])))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 20}" viewBox="0 0 {WIDTH} {y + 20}" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="{INK}">',
        *legend(12),
        *axis(PREFILL_LEFT, "Prefill", most, y - 4),
        *axis(DECODE_LEFT, "Decode", most, y - 4),
        *labels,
        *(part for left, middle, result in bars for part in bar(left, middle, most, result)),
        "</svg>\n",
    ]
    return "\n".join(parts)
