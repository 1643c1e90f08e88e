"""Takes one scenario's samples, in a process and mount namespace of its own."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager

from bench import machine
from bench.container import Failed
from bench.machine import Runtime
from bench.scenarios import Scenario

Samples = dict[Runtime, list[float]]


def measure(scenario: Scenario, contenders: list[Runtime], rounds: int | None) -> Samples:
    """Every round takes one sample of each runtime that can do the work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_interleave, scenario, contenders, rounds or scenario.rounds).result()


def _interleave(scenario: Scenario, contenders: list[Runtime], rounds: int) -> Samples:
    machine.enter_view(scenario.cgroups)
    machine.adopt_orphans()
    samplers: dict[Runtime, Callable[[], float]] = {}
    samples: Samples = {}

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
    return {runtime: values[1:] for runtime, values in samples.items()}
