"""Runs the chosen parts and prints a table for each. The exit status is 1 if construct-runc had a fault."""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from bench import machine
from lab import AGENT, OWNER, ROOT, Bundle, runtimes
from lab.host import User
from stress import crashes, growth, load

SHORT_SWEEP = 20
SHOWN_FAULTS = 3


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|", flush=True)


def new_template(user: User = ROOT, strict_network: bool = False) -> Bundle:
    workdir = Path(tempfile.mkdtemp(dir=OWNER.home))
    workdir.chmod(0o755)
    return crashes.make_template(Bundle(workdir, user), workdir, strict_network)


def run_crashes(chosen: list[crashes.Target], most: int | None) -> int:
    header("Process", "Kills", "Failed calls", "Not reached", "The command ran", "Faults", "Seconds")
    total = 0
    for target in chosen:
        template, began = new_template(target.user, target.strict_network), time.monotonic()
        tally = crashes.sweep(template, target, most)
        seconds = round(time.monotonic() - began)
        row(target.name, tally.kills, tally.failures, tally.missed, tally.ran, len(tally.faults), seconds)
        for fault in tally.faults:
            print(fault, file=sys.stderr)
        total += len(tally.faults)
    return total


def run_load(chosen: list[load.Scenario], short: bool, most: int | None, names: list[str]) -> int:
    # The last build of each name is the newest.
    contenders = {runtime.name: runtime for runtime in machine.find_runtimes()}
    machine.enter_view("v1" if machine.HAS_V1 else "v2")
    header("Load: failures, hangs, leaks; time", *(str(contenders[name]) for name in names))
    total = 0
    for scenario in chosen:
        count = min(most or scenario.full, scenario.short if short else scenario.full)
        cells = []
        for runtime in (contenders[name] for name in names):
            template = new_template()
            template.flags = []
            del template.spec["linux"]["devices"]
            began = time.monotonic()
            tally = scenario.play(load.Load(template, runtime.path), count)
            seconds = time.monotonic() - began
            cells.append(f"{len(tally.failures)}, {len(tally.hangs)}, {len(tally.leaks)}; {seconds:.1f} s")
            for faults in (tally.failures, tally.hangs, tally.leaks):
                for fault in faults[:SHOWN_FAULTS]:
                    print(f"{scenario.name}, {runtime}: {fault}", file=sys.stderr)
                total += len(faults) if runtime.name == AGENT else 0
        row(f"{count:,} {scenario.title}", *cells)
    return total


def run_growth() -> None:
    header("Input", "Usual", "Usual size", "10 times", "100 times")
    template = new_template()
    for dimension in growth.DIMENSIONS:
        figures = [growth.measure(template, dimension, dimension.usual * factor) for factor in (1, 10, 100)]
        row(dimension.title, dimension.usual, *(f"{ms:.1f} ms, {megabytes:.1f} MB" for ms, megabytes in figures))


def main() -> int:
    parts = ["crashes", "load", "growth"]
    names = [*parts, *(target.name for target in crashes.TARGETS), *(scenario.name for scenario in load.SCENARIOS)]
    everyone = [AGENT, "crun", "runc"]
    parser = argparse.ArgumentParser(prog="hack/stress", description=__doc__)
    parser.add_argument("--short", action="store_true", help="a sample of the crashes and a light load")
    parser.add_argument("--only", nargs="+", choices=names, default=parts, metavar="NAME", help=", ".join(names))
    parser.add_argument("--runtimes", nargs="+", choices=everyone, default=everyone, help="which to put under load")
    parser.add_argument("--most", type=int, metavar="N", help="no load or sweep is larger than about this")
    arguments = parser.parse_args()
    runtimes.install()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    only, faults = set(arguments.only), 0
    if targets := [target for target in crashes.TARGETS if only & {"crashes", target.name}]:
        faults += run_crashes(targets, SHORT_SWEEP if arguments.short else arguments.most)
    if scenarios := [scenario for scenario in load.SCENARIOS if only & {"load", scenario.name}]:
        faults += run_load(scenarios, arguments.short, arguments.most, arguments.runtimes)
    if "growth" in only:
        run_growth()
    print(f"\n{faults} faults in {AGENT}, on {machine.describe()}; load average {os.getloadavg()[1]:.1f}.")
    return 1 if faults else 0


sys.exit(main())
