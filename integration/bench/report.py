"""The results as a Markdown table and as a chart."""

from dataclasses import dataclass
from html import escape

from bench.scenarios import Scenario
from lab import AGENT, RUNC

COLUMNS = {AGENT: "#1a7f37", "crun": "#6e7fa0", RUNC: "#b8b8b8"}
HEADER = f"| Work | {' | '.join(COLUMNS)} | Ratio | Target | |\n|---|--:|--:|--:|--:|---|---|"


@dataclass(frozen=True)
class Row:
    scenario: Scenario
    # The median of each runtime's best build; a runtime that failed is absent.
    figures: dict[str, float]

    def figure(self, name: str) -> str:
        value = self.figures.get(name)
        return "-" if value is None else f"{value:.{2 if value < 10 else 1 if value < 1000 else 0}f} {self.scenario.unit}"

    def markdown(self) -> str:
        scenario, figures = self.scenario, self.figures
        target = f"{scenario.target:.3g}x {scenario.peer}"
        ratio, verdict = "-", "failed"
        if AGENT in figures and scenario.peer in figures:
            times = figures[scenario.peer] / figures[AGENT]
            ratio, verdict = f"{times:#.3g}x", "met" if times >= scenario.target else "missed"
        return "| " + " | ".join([scenario.title, *map(self.figure, COLUMNS), ratio, target, verdict]) + " |"


def chart(rows: list[Row], caption: str) -> str:
    """One group of bars for each row, scaled to the longest in the group."""
    left, span, bar, group, top = 270, 420, 14, 58, 44
    width, height = left + span + 90, top + group * len(rows) + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="10" y="{height - 10}" fill="#59636e">Shorter is better. {escape(caption)}</text>',
    ]
    for index, (name, colour) in enumerate(COLUMNS.items()):
        x = left + index * 130
        parts.append(f'<rect x="{x}" y="14" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="24">{name}</text>')
    for index, row in enumerate(rows):
        y = top + index * group
        parts.append(f'<text x="{left - 10}" y="{y + 11}" text-anchor="end">{escape(row.scenario.title)}</text>')
        for name in filter(row.figures.__contains__, COLUMNS):
            length = span * row.figures[name] / max(row.figures.values())
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="{bar - 1}" fill="{COLUMNS[name]}"/>')
            parts.append(f'<text x="{left + length + 5:.1f}" y="{y + 11}">{row.figure(name)}</text>')
            y += bar
    return "\n".join([*parts, "</svg>\n"])
