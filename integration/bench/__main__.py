"""The command line of hack/bench. The lab has no systemd, so the guest takes those samples first and prints them as JSON."""

import argparse
import json
import os
import sys
from dataclasses import astuple
from pathlib import Path

from bench import chart, machine
from bench.machine import Runtime
from bench.report import HEADER, Row
from bench.sampling import Samples, measure
from bench.scenarios import QUICK, SCENARIOS, Scenario
from lab import AGENT, images, runtimes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hack/bench",
        description=f"Times construct-runc, hardened, beside crun and runc. By default: {', '.join(QUICK)}.",
        epilog="scenarios:\n" + "\n".join(f"  {scenario.name:15}{scenario.title}" for scenario in SCENARIOS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    names = [scenario.name for scenario in SCENARIOS]
    parser.add_argument("--only", nargs="+", action="extend", choices=names, metavar="NAME", help="these scenarios")
    parser.add_argument("--all", dest="only", action="store_const", const=names, help="every scenario")
    parser.add_argument("--rounds", type=int, choices=range(1, 10_001), metavar="N", help="samples of each runtime")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw a chart, in the checkout or /tmp")
    parser.add_argument("--in-guest", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def print_guest_samples(scenarios: list[Scenario], rounds: int | None) -> None:
    images.use_guest_busybox()
    contenders = machine.installed_runtimes()
    taken = {scenario.name: measure(scenario, contenders, rounds) for scenario in scenarios if scenario.in_guest}
    print(json.dumps({name: [(astuple(runtime), values) for runtime, values in taken[name].items()] for name in taken}))


def guest_samples(scenario: Scenario) -> Samples:
    taken = json.loads(os.environ.get("GUEST_SAMPLES") or "{}")
    return {Runtime(*runtime): values for runtime, values in taken.get(scenario.name, [])}


def print_table(scenarios: list[Scenario], rounds: int | None) -> list[Row]:
    runtimes.install()
    contenders = machine.find_runtimes()
    rows = []
    print(HEADER, flush=True)
    for scenario in scenarios:
        if scenario.cgroups == "v1" and not machine.HAS_V1:
            print(f"{scenario.name}: skipped, since this machine has no cgroup v1", file=sys.stderr)
            continue
        rows.append(Row(scenario, guest_samples(scenario) if scenario.in_guest else measure(scenario, contenders, rounds)))
        print(rows[-1].markdown(), flush=True)
    print(f"\nMedians of interleaved runs on {machine.describe()}. Each row has a peer's best build.")
    for label, in_guest in (("Runtimes", False), ("In the guest", True)):
        if used := {str(runtime) for row in rows if row.scenario.in_guest == in_guest for runtime in row.best.values()}:
            print(f"{label}: {', '.join(sorted(used))}.")
    return rows


def main() -> int:
    arguments = parse_arguments()
    scenarios = [scenario for scenario in SCENARIOS if scenario.name in (arguments.only or QUICK)]
    if arguments.in_guest:
        print_guest_samples(scenarios, arguments.rounds)
        return 0
    rows = print_table(scenarios, arguments.rounds)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(rows, machine.describe()))
    return 0 if all(AGENT in row.figures for row in rows) else 1


sys.exit(main())
