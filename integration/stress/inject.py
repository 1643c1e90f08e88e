"""Has strace kill one process at one system call, or make that call fail.

strace counts calls for each process separately, so under -f a rule meant for a child would hit the
parent first. A child is therefore stopped as it begins, and a second strace attaches to it alone.
"""

import os
import re
import signal
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lab.host import Word
from stress.subject import Call, Subject, await_exit, until

# The kernel never fails these, so no program can be asked to cope with it. A `close` that reports an
# error has still closed, whereas strace would skip it.
INFALLIBLE = {
    "brk", "close", "exit", "exit_group", "getegid", "geteuid", "getgid", "getpid", "getppid", "gettid",
    "getuid", "rt_sigreturn", "set_tid_address", "umask",
}  # fmt: skip


@dataclass(frozen=True)
class Injection:
    call: str
    nth: int
    # "signal=KILL" or "error=NAME".
    effect: str

    def __str__(self) -> str:
        return f"{self.call}:{self.effect}:when={self.nth}"


@dataclass(frozen=True)
class Landmark:
    """A call that the wanted child makes early, and its ancestors never."""

    call: str
    # One of these must be its file. ID stands for the container's.
    on_paths: tuple[str, ...] = ()


class Tracer:
    """Traces one process of one command. Without an injection it only records."""

    def __init__(self, child_at: Landmark | None, injection: Injection | None) -> None:
        self._child_at = child_at
        self._injection = injection
        self._attached: Call | None = None
        self._log = Path()

    def run(self, subject: Subject, *args: Word) -> Call:
        """Runs the command to its end."""
        self._log = subject.path / "trace"
        options = ["-o", str(self._log)]
        if self._injection:
            options += ["-e", f"trace={self._injection.call}", "-e", f"inject={self._injection}"]
        if self._child_at:
            command, child = self._begin_and_hold(subject, args, self._child_at)
            self._attached = Call(["strace", *options, "--detach-on=execve", "-p", str(child)], subject.env)
            until(lambda: self._attached and "attached" in self._attached.text, "strace to attach")
            os.kill(child, signal.SIGCONT)
        else:
            command = subject.begin(*args, through=["strace", "-u", subject.user.name, *options])
        command.wait()
        return command

    def _begin_and_hold(self, subject: Subject, args: tuple[Word, ...], at: Landmark) -> tuple[Call, int]:
        log = subject.path / "hold"
        log.touch()
        rule = ["-e", f"trace={at.call}", "-e", f"inject={at.call}:signal=STOP:when=1"]
        rule += [f"--trace-path={path.replace('/ID/', f'/{subject.id}/')}" for path in at.on_paths]
        command = subject.begin(*args, through=["strace", "-u", subject.user.name, "-D", "-f", "-qq", "-o", log, *rule])
        until(lambda: "stopped by SIGSTOP" in log.read_text(), "the child to stop")
        child = int(re.findall(r"(\d+) +--- stopped by", log.read_text())[0])
        assert child != command.pid, f"the runtime itself calls {at.call}"
        holder = int(re.findall(r"TracerPid:\s*(\d+)", Path(f"/proc/{child}/status").read_text())[0])
        assert holder, "the child is not traced"
        os.kill(holder, signal.SIGKILL)
        await_exit(holder, "strace")
        return command, child

    def finish(self) -> str:
        """The trace, once the traced process has ended or become the user's command."""
        if self._attached:
            self._attached.wait()
        return self._log.read_text(errors="replace")


def injections(trace: str, error: str) -> list[Injection]:
    """A kill and a failure for each call in a trace."""
    seen: Counter[str] = Counter()
    found = []
    for call in re.findall(r"^(\w+)\(", trace, re.MULTILINE):
        seen[call] += 1
        found.append(Injection(call, seen[call], "signal=KILL"))
        if call not in INFALLIBLE:
            found.append(Injection(call, seen[call], f"error={error}"))
    return found


def hit(trace: str, injection: Injection) -> str | None:
    """The call that the injection struck, unless this run did not get that far."""
    calls = [line for line in trace.splitlines() if line.startswith(f"{injection.call}(")]
    if injection.effect == "signal=KILL":
        return calls[-1] if len(calls) >= injection.nth and "killed by SIGKILL" in trace else None
    return next((line for line in calls if line.endswith("(INJECTED)")), None)
