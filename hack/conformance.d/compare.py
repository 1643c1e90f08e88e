"""Runs each file of the outside suites with both runtimes, and compares them assertion by assertion."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
RESULT = re.compile(r"^(ok|not ok) \d+ (.*?)( # (?:skip|todo|timeout).*)?\n((?:(?!ok \d|not ok \d).*\n)*)", re.M)
# Container ids, temporary directories, process ids and namespace inodes differ from run to run.
VARYING = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|suite\.\w+|\d{7,}|(?<=/proc/)\d+")
FINISHED = ("exits with status 0", 0)


@dataclass(frozen=True)
class Outcome:
    verdict: str
    output: str


def run(test: Path, runtime: Path) -> dict[tuple[str, int], Outcome]:
    """The outcomes, by description and by how often that description came before."""
    command: list[str | Path] = ["bats", "--tap", test] if test.suffix == ".bats" else [test]
    env = os.environ | {"RUNC": str(runtime), "RUNTIME": str(runtime)}
    # Some of the tests need a terminal, and containers that outlive a test would hold a pipe open.
    leader, terminal = os.openpty()
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        status = subprocess.run(
            [HERE / "isolate", "timeout", "--foreground", "300", "setsid", "--ctty", "--wait", *command],
            cwd=test.parent, env=env, stdin=terminal, stdout=log, stderr=log,
        ).returncode  # fmt: skip
        log.seek(0)
        text = log.read()
    os.close(leader)
    os.close(terminal)

    outcomes = {}
    seen: Counter[str] = Counter()
    for result, description, directive, output in RESULT.findall(text):
        what = VARYING.sub("N", description)
        skipped = directive.startswith((" # skip", " # todo"))
        outcomes[what, seen[what]] = Outcome("skip" if skipped else "pass" if result == "ok" else "fail", output)
        seen[what] += 1
    if test.suffix != ".bats":
        # Some programs report through their exit status alone.
        outcomes[FINISHED] = Outcome("fail" if status else "pass", text[-2000:])
    return outcomes


def differences(theirs: dict[tuple[str, int], Outcome], ours: dict[tuple[str, int], Outcome]) -> dict[str, str]:
    """What only runc passes, and failures that only we report, with our output."""
    missing = Outcome("missing", "never reached\n")
    # Some programs print a line only for a failure. But where runc gave up early, its silence proves nothing.
    finished = theirs.get(FINISHED, missing).verdict != "fail"
    found = {}
    for key in theirs | ours:
        runc, us = theirs.get(key, missing), ours.get(key, missing)
        if (runc.verdict == "pass" and us.verdict != "pass") or (finished and runc is missing and us.verdict == "fail"):
            found[key[0]] = us.output
    return found


def main(suites: Path, runc: Path, runtime: Path, names: list[str]) -> int:
    programs = (path for path in (suites / "runtime-tools").iterdir() if path.name != "runtimetest")
    tests = sorted((suites / "runc/tests/integration").glob("*.bats")) + sorted(p for p in programs if not p.suffix)
    if unknown := set(names) - {test.name for test in tests}:
        sys.exit(f"no test is called {', '.join(sorted(unknown))}; there are {' '.join(test.name for test in tests)}")
    known = tomllib.loads((HERE / "known-differences.toml").read_text())

    total: Counter[str] = Counter()
    print(f"{'assertions passed':38} {'runc':>5} {'ours':>5}")
    for test in (test for test in tests if not names or test.name in names):
        theirs, ours = run(test, runc), run(test, runtime)
        passed = [{key for key, outcome in side.items() if outcome.verdict == "pass"} for side in (theirs, ours)]
        print(f"{test.name:38} {len(passed[0]):5} {len(passed[1]):5}", flush=True)
        total["passed"] += len(passed[0] & passed[1])
        found, reasons = differences(theirs, ours), known.get(test.name, {})
        for what, output in found.items():
            total["known" if what in reasons else "failed"] += 1
            print(f"  known: {what}: {reasons[what]}" if what in reasons else f"  FAILED: {what}\n{output[-3000:]}")
        for what in reasons.keys() - found.keys():
            print(f"  listed, but no longer different: {what}")

    print(f"{total['passed']} passed, {total['failed']} failed, {total['known']} known differences")
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
