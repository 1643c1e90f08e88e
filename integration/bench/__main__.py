"""Runs the chosen scenarios, each in a process and mount namespace of its own."""

import argparse
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import machine, report
from bench.container import Failed
from bench.machine import Runtime
from bench.scenarios import QUICK, SCENARIOS, Scenario
from lab import AGENT, runtimes


def measure(scenario: Scenario, contenders: list[Runtime], rounds: int) -> dict[Runtime, float]:
    """The median for each runtime that can do the work. Every round takes one sample of each."""
    machine.enter_view(scenario.cgroups)
    machine.adopt_orphans()
    samplers: dict[Runtime, Callable[[], float]] = {}
    samples: dict[Runtime, list[float]] = {}

    def drop(runtime: Runtime, failure: Failed) -> None:
        print(f"{scenario.name}: {runtime} is left out: {failure}", file=sys.stderr)
        samples.pop(runtime, None)

    with ExitStack() as stack:
        for runtime in contenders:
            if scenario.peer == "crun" or runtime.name != "crun":
                try:
                    samplers[runtime] = stack.enter_context(contextmanager(scenario.prepare)(runtime))
                    samples[runtime] = []
                except Failed as failure:
                    drop(runtime, failure)
        machine.become(scenario.user)
        # The first round warms the caches, crun's compiled seccomp profile among them, and does not count.
        for number in range(rounds + 1):
            order = list(samples)
            for runtime in order if number % 2 else reversed(order):
                try:
                    samples[runtime].append(samplers[runtime]())
                except Failed as failure:
                    drop(runtime, failure)
    return {runtime: statistics.median(values[1:]) for runtime, values in samples.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hack/bench",
        description=f"Times construct-runc, hardened, beside crun and runc. By default: {', '.join(QUICK)}.",
        epilog="scenarios:\n" + "\n".join(f"  {scenario.name:15}{scenario.title}" for scenario in SCENARIOS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [scenario.name for scenario in SCENARIOS]
    parser.add_argument("--only", nargs="+", action="extend", choices=names, metavar="NAME", help="these scenarios")
    parser.add_argument("--all", dest="only", action="store_const", const=names, help="every scenario")
    parser.add_argument("--rounds", type=int, choices=range(1, 10_001), metavar="N", help="samples of each runtime")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw a chart, in the checkout or /tmp")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    runtimes.install()
    contenders = machine.find_runtimes()
    rows, used = [], set()
    print(report.HEADER, flush=True)
    for scenario in SCENARIOS:
        if scenario.name not in (arguments.only or QUICK):
            continue
        if scenario.cgroups == "v1" and not machine.HAS_V1:
            print(f"{scenario.name}: skipped, since this machine has no cgroup v1", file=sys.stderr)
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            medians = process.submit(measure, scenario, contenders, arguments.rounds or scenario.rounds).result()
        best = {runtime.name: runtime for runtime in sorted(medians, key=medians.__getitem__, reverse=True)}
        used |= set(best.values())
        rows.append(report.Row(scenario, {name: medians[runtime] for name, runtime in best.items()}))
        print(rows[-1].markdown(), flush=True)
    versions = ", ".join(str(runtime) for runtime in contenders if runtime in used)
    print(f"\nMedians of interleaved runs on {machine.describe()}.\nRuntimes: {versions}; each row has a peer's best build.")
    if arguments.chart:
        arguments.chart.write_text(report.chart(rows, machine.describe()))
    return 0 if all(AGENT in row.figures for row in rows) else 1


sys.exit(main())
