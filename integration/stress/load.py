"""Many containers and commands at once, under any runtime."""

import random
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from threading import Barrier

from lab import Bundle
from lab.host import Word
from stress.subject import Hang, Subject, await_exit, strays

AT_ONCE = 32
SLEEP = ["sleep", "3600"]


@dataclass
class Tally:
    failures: list[str] = field(default_factory=list)
    hangs: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)


class Load:
    def __init__(self, template: Bundle, program: Word | None = None) -> None:
        self.tally = Tally()
        self._name = f"{template.id}-"
        self._subject = partial(Subject, template, program=program)

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            job()
        except AssertionError as failure:
            self.tally.failures.append(str(failure))
        except Hang as hang:
            self.tally.hangs.append(str(hang))

    def _all(self, jobs: Iterable[Callable[[], object]], at_once: int = AT_ONCE) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self._attempt, jobs))

    def _delete(self, subject: Subject, *options: str) -> None:
        try:
            subject.must("delete", *options, subject.id)
        finally:
            self.tally.leaks += subject.leftovers(look_at_processes=False)[:1]
            shutil.rmtree(subject.path)

    def _end(self) -> Tally:
        self.tally.leaks += strays(self._name)
        return self.tally

    def lifecycles(self, count: int) -> Tally:
        def lifecycle() -> None:
            subject = self._subject(["echo", "ran"])
            try:
                created = subject.begin(*subject.create)
                assert created.wait().code == 0, f"create: {created.text}"
                subject.must("start", subject.id)
                await_exit(subject.pid(), "echo")
                assert created.text.endswith("ran"), f"the command wrote {created.text!r}"
            except (AssertionError, Hang):
                self._delete(subject, "--force")
                raise
            self._delete(subject)

        self._all([lifecycle] * count)
        return self._end()

    def live(self, count: int) -> Tally:
        subjects = [self._subject(SLEEP) for _ in range(count)]

        def all_are_listed() -> None:
            running = subjects[0].must("list").split().count("running")
            assert running == count, f"list shows {running} running containers"

        self._all(subject.start for subject in subjects)
        self._attempt(all_are_listed)
        self._all(partial(subject.must, "exec", subject.id, "true") for subject in subjects)
        self._all(partial(self._delete, subject, "--force") for subject in subjects)
        return self._end()

    def execs(self, count: int) -> Tally:
        subject, together = self._subject(SLEEP), Barrier(count)

        def one(number: int) -> None:
            together.wait()
            said = subject.must("exec", subject.id, "echo", number)
            assert said == str(number), f"exec {number} wrote {said!r}"

        self._attempt(subject.start)
        self._all((partial(one, number) for number in range(count)), count)
        self._attempt(partial(self._delete, subject, "--force"))
        return self._end()

    def races(self, count: int) -> Tally:
        """Any of the commands may be refused. None may crash or hang, and the user's runs at most once."""

        def race(seed: int) -> None:
            subject = self._subject("echo ran; exec sleep 3600")
            name = subject.id
            commands = [
                ["start", name], ["start", name], ["kill", name, "KILL"], ["exec", name, "true"],
                ["pause", name], ["resume", name], ["delete", name], ["delete", "--force", name],
            ]  # fmt: skip
            chance = random.Random(seed)
            try:
                created = subject.begin(*subject.create)
                assert created.wait().code == 0, f"create: {created.text}"
                chosen = chance.sample(commands, chance.randint(3, len(commands)))
                calls = [(command, subject.begin(*command)) for command in chosen]
                # An `exec` rightly waits while its container is paused, so it is awaited after the end.
                outcomes = [(command, call.wait()) for command, call in calls if command[0] != "exec"]
            finally:
                self._delete(subject, "--force")
            outcomes += [(command, call.wait()) for command, call in calls if command[0] == "exec"]
            for command, outcome in outcomes:
                assert outcome.code >= 0 and "panic" not in outcome.text, f"{command[0]} crashed: {outcome}"
            assert created.text.split().count("ran") <= 1, "the command ran twice"

        self._all((partial(race, seed) for seed in range(count)), 4)
        return self._end()


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    play: Callable[[Load, int], Tally]
    full: int
    short: int


SCENARIOS = [
    Scenario("lifecycles", f"lifecycles, {AT_ONCE} at a time", Load.lifecycles, 10_000, 128),
    Scenario("live", "live containers", Load.live, 500, 32),
    Scenario("execs", "`exec`s at once", Load.execs, 200, 32),
    Scenario("races", "races of `start`, `kill`, `exec`, `pause`, `resume` and `delete` on one id", Load.races, 500, 32),
]
