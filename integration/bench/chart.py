"""The results as an SVG chart: one bar for each row's ratio, with a mark at its target."""

import math
from html import escape
from itertools import groupby

from bench.report import Row
from lab import AGENT

WIDTH, LINE, GAP = 860, 16, 10
# Where the bars start, their greatest length, and the right edges of the two columns of figures.
LEFT, SPAN, OURS, THEIRS = 340, 310, 772, 844
# On a card of its own colour, so that it reads the same on a light and a dark page.
CARD, INK, FAINT, RULE = "#ffffff", "#1f2328", "#59636e", "#d1d9e0"
BARS = {"met": "#4ac26b", "missed": "#e3b341"}


def _text(x: float, y: float, content: str, anchor: str = "start", fill: str = INK, weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{fill}" font-weight="{weight}">{escape(content)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def _target(x: float, baseline: int) -> str:
    return _box(x - 1, baseline - 11, 2, 14, INK)


def _legend(y: int) -> list[str]:
    parts = [_target(22, y), _text(32, y, "target", fill=FAINT)]
    for x, (verdict, colour) in zip((84, 140), BARS.items()):
        parts += [_box(x, y - 9, 10, 10, colour), _text(x + 15, y, verdict, fill=FAINT)]
    return parts


def _line(row: Row, y: int, scale: float) -> list[str]:
    scenario = row.scenario
    ratio = f"{row.ratio:.2f}x" if row.ratio else "-"
    parts = [_text(LEFT - 52, y, scenario.title, "end"), _text(LEFT - 6, y, ratio, "end", weight="bold")]
    if row.ratio:
        parts.append(_box(LEFT, y - 9, row.ratio * scale, 10, BARS[row.verdict]))
    parts.append(_target(LEFT + scenario.target * scale, y))
    return [*parts, _text(OURS, y, row.figure(AGENT), "end"), _text(THEIRS, y, row.figure(scenario.peer), "end", FAINT)]


def draw(rows: list[Row], caption: str) -> str:
    longest = math.ceil(max((max(row.ratio or 0, row.scenario.target) for row in rows), default=1))
    scale, y, lines = SPAN / longest, 16, []
    for peer, group in groupby(sorted(rows, key=lambda row: row.scenario.peer), lambda row: row.scenario.peer):
        y += GAP
        lines += [_text(16, y, f"{peer}'s figure over ours: longer is better", weight="bold"), _text(OURS, y, AGENT, "end", weight="bold")]
        lines.append(_text(THEIRS, y, peer, "end", weight="bold"))
        for row in group:
            y += LINE
            lines += _line(row, y, scale)
        y += LINE
    grid = [_box(LEFT + times * scale - 0.5, 32, 1, y - 42, RULE) for times in range(longest + 1)]
    grid += [_text(LEFT + times * scale, 26, f"{times}x", "middle", FAINT) for times in range(1, longest + 1)]
    height = y + 24
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="Helvetica, Arial, sans-serif" font-size="12">',
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" fill="{CARD}" stroke="{RULE}"/>',
        *grid, *lines, *_legend(y + 10), _text(THEIRS, y + 10, caption, "end", FAINT), "</svg>\n",
    ])  # fmt: skip
