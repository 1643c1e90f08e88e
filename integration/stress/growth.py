"""How the time and memory of `run` grow with the size of the input."""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from lab import Bundle
from stress.subject import Subject

ROUNDS = 7


def mounts(subject: Subject, count: int) -> None:
    for number in range(count):
        (source := subject.path / f"source{number}").mkdir()
        mount = {"type": "bind", "source": str(source), "destination": f"/mnt/{number}", "options": ["rbind", "ro"]}
        subject.spec["mounts"].append(mount)


def variables(subject: Subject, count: int) -> None:
    subject.spec["process"]["env"] += [f"VARIABLE_{number}=value-{number}" for number in range(count)]


def seccomp_rules(subject: Subject, count: int) -> None:
    calls = ["ioctl", "fcntl", "prctl", "setsockopt", "madvise"]
    subject.spec["linux"]["seccomp"] = {
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [
            {
                "names": [calls[number % len(calls)]],
                "action": "SCMP_ACT_ERRNO",
                "args": [{"index": 1, "op": "SCMP_CMP_EQ", "value": 100_000 + 3 * number}],
            }
            for number in range(count)
        ],
    }


def device_rules(subject: Subject, count: int) -> None:
    rules = [{"allow": True, "type": "c", "major": 240, "minor": 2 * minor, "access": "rw"} for minor in range(count)]
    subject.spec["linux"]["resources"]["devices"] += rules


def hidden_paths(subject: Subject, count: int) -> None:
    subject.spec["annotations"] = {"construct.hidden": ",".join(f"/etc/absent{number}" for number in range(count))}


@dataclass(frozen=True)
class Dimension:
    title: str
    enlarge: Callable[[Subject, int], None]
    usual: int


DIMENSIONS = [
    Dimension("Host mounts", mounts, 20),
    Dimension("Environment variables", variables, 100),
    Dimension("Seccomp rules on arguments", seccomp_rules, 10),
    Dimension("Device rules", device_rules, 10),
    Dimension("Hidden paths", hidden_paths, 10),
]


def measure(template: Bundle, dimension: Dimension, count: int) -> tuple[float, float]:
    """The medians of processor time in ms, which other load disturbs least, and of peak memory in MB."""
    subject = Subject(template, ["true"])
    dimension.enlarge(subject, count)
    subject.save()
    peak, times, peaks = subject.path / "peak", [], []
    for _ in range(ROUNDS):
        # A child's peak starts from its parent's, so a small program has to be the parent.
        call = subject.begin("run", "--bundle", subject.path, subject.id, through=["time", "-f", "%M", "-o", peak])
        _, status, usage = os.wait4(call.pid, 0)
        assert status == 0, call.text
        times.append((usage.ru_utime + usage.ru_stime) * 1000)
        peaks.append(int(peak.read_text()) / 1024)
    return statistics.median(times), statistics.median(peaks)
