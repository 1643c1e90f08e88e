"""One scenario's results, and its line of the Markdown table."""

import random
from statistics import median, quantiles

from bench.sampling import Samples
from bench.scenarios import Scenario
from lab import AGENT, RUNC

COLUMNS = [AGENT, "crun", RUNC]
HEADER = f"| Work | {' | '.join(COLUMNS)} | Ratio | ± | Target | |\n|---|--:|--:|--:|--:|--:|---|---|"


class Row:
    def __init__(self, scenario: Scenario, samples: Samples) -> None:
        self.scenario = scenario
        # By name: each runtime's best build and its median. A runtime that failed is absent.
        self.best = {runtime.name: runtime for runtime in sorted(samples, key=lambda build: -median(samples[build]))}
        self.figures = {name: median(samples[runtime]) for name, runtime in self.best.items()}
        compared = [samples[self.best[name]] for name in (scenario.peer, AGENT) if name in self.best]
        # Within a round, since the machine's speed drifts between rounds.
        self._ratios = [theirs / ours for theirs, ours in zip(*compared)] if len(compared) == 2 else []

    @property
    def ratio(self) -> float | None:
        return median(self._ratios) if self._ratios else None

    @property
    def margin(self) -> float | None:
        """Half the width of the ratio's 95% interval, by the bootstrap."""
        if len(self._ratios) < 10:
            return None
        cuts: list[float] = quantiles((median(random.choices(self._ratios, k=len(self._ratios))) for _ in range(1000)), n=40)
        return (cuts[-1] - cuts[0]) / 2

    @property
    def verdict(self) -> str:
        return "failed" if self.ratio is None else "met" if self.ratio >= self.scenario.target else "missed"

    def figure(self, name: str) -> str:
        value = self.figures.get(name)
        return "-" if value is None else f"{value:.{2 if value < 10 else 1 if value < 1000 else 0}f} {self.scenario.unit}"

    def markdown(self) -> str:
        ratio = "-" if self.ratio is None else f"{self.ratio:#.3g}x"
        margin = "-" if (half := self.margin) is None else f"{half:.{3 if half < 0.02 else 2}f}"
        target = f"{self.scenario.target:.3g}x {self.scenario.peer}"
        return f"| {' | '.join([self.scenario.title, *map(self.figure, COLUMNS), ratio, margin, target, self.verdict])} |"
