"""Many containers from one bundle, and what each may have left behind."""

import copy
import itertools
import json
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab import BIN, CGROUP, Bundle
from lab.host import Command, Word, words

PATIENCE = 30
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_serial = itertools.count()


class Hang(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    code: int
    text: str


def await_exit(pid: int, what: str) -> None:
    """Waits for any process, ours or not."""
    with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
        waiter = select.poll()
        waiter.register(process, select.POLLIN)
        if not waiter.poll(PATIENCE * 1000):
            signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
            raise Hang(f"{what} took over {PATIENCE} s")


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Hang(f"waited {PATIENCE} s for {what}")
        time.sleep(0.003)


class Call:
    """A program whose output goes to a file, which a detached container may go on writing."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self._argv = argv
        self._output = open(os.memfd_create("output"), "rb", buffering=0)
        # Appending, so that the runtime and the container never write over each other.
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)] + [
            (os.POSIX_SPAWN_OPEN, to, f"/proc/self/fd/{self._output.fileno()}", os.O_WRONLY | os.O_APPEND, 0)
            for to in (1, 2)
        ]
        self.pid = os.posix_spawnp(argv[0], argv, env, file_actions=streams)

    @property
    def text(self) -> str:
        return os.pread(self._output.fileno(), 1 << 20, 0).decode(errors="replace").strip()

    def wait(self) -> Outcome:
        try:
            await_exit(self.pid, " ".join(self._argv).split("\n")[0])
        finally:
            status = os.waitpid(self.pid, 0)[1]
        return Outcome(os.waitstatus_to_exitcode(status), self.text)


class Subject:
    """One container. It shares its root file system and state root with the template's others."""

    def __init__(self, template: Bundle, command: Command, program: Word | None = None, name: str = "") -> None:
        self.id = name or f"{template.id}-{next(_serial)}x"
        self.path = template.state_root.with_suffix(".bundles") / self.id
        self.state = template.state_root / self.id
        self.user = template.user
        self.env = self.user.env
        self._prefix = words([program or BIN / template.runtime, "--root", template.state_root, *template.flags])
        self.spec = copy.deepcopy(template.spec)
        self.spec["root"]["path"] = str(template.rootfs)
        if self.user.uid:
            # It has no cgroup to know its processes by.
            self.spec["process"]["env"].append(f"SUBJECT={self.id}")
        else:
            self.spec["linux"]["cgroupsPath"] = f"{CGROUP}/{self.id}"
        self.spec["process"]["args"] = words(command)
        self.path.mkdir(parents=True, exist_ok=True)
        os.chown(self.path, self.user.uid, self.user.uid)
        self.save()
        self.create = ["create", "--bundle", str(self.path), "--pid-file", str(self.path / "pid"), self.id]

    def save(self) -> None:
        (self.path / "config.json").write_text(json.dumps(self.spec))

    def begin(self, *args: Word, through: Command = ()) -> Call:
        """A program given as `through` starts as root, and must change to the user itself."""
        if self.user.uid and not through:
            through = ["setpriv", "--reuid", self.user.uid, "--regid", self.user.uid, "--init-groups"]
        return Call([*words(through), *self._prefix, *words(args)], self.env)

    def call(self, *args: Word, through: Command = ()) -> Outcome:
        return self.begin(*args, through=through).wait()

    def must(self, *args: Word) -> str:
        outcome = self.call(*args)
        assert outcome.code == 0, f"{args[0]}: exit status {outcome.code}: {outcome.text}"
        return outcome.text

    def start(self) -> int:
        """Creates and starts it, and gives its pid."""
        self.must(*self.create)
        self.must("start", self.id)
        return self.pid()

    def pid(self) -> int:
        return int((self.path / "pid").read_text())

    def cgroups(self) -> list[Path]:
        places = (root / CGROUP[1:] / self.id for root in [_CGROUP_ROOT, *_CGROUP_ROOT.iterdir()])
        # crun also makes plain directories there, so look for a file that only the kernel makes.
        marks = ("cgroup.clone_children", "cgroup.events")
        return [place for place in places if any(os.path.exists(place / mark) for mark in marks)]

    def members(self) -> set[int]:
        if self.user.uid:
            return set(_processes(self.id))
        return {int(pid) for cgroup in self.cgroups() for pid in (cgroup / "cgroup.procs").read_text().split()}

    def remove(self) -> list[str]:
        """Deletes it by force, and lists what is wrong afterwards."""
        deleted = self.call("delete", "--force", self.id)
        return ([f"delete --force failed: {deleted.text}"] if deleted.code else []) + self.leftovers()

    def leftovers(self, look_at_processes: bool = True) -> list[str]:
        index = Path(self.env.get("XDG_RUNTIME_DIR", "/run"), "construct-runc/@index")
        paths = [self.state, index / self.id, *self.cgroups()]
        found = [f"left {path}" for path in paths if os.path.lexists(path)]
        return found + (strays(self.id) if look_at_processes else [])


def strays(name: str) -> list[str]:
    """The mounts and processes that bear this name. A process that is on its way out gets a moment."""
    mounts = [f"left the mount {line}" for line in Path("/proc/self/mountinfo").read_text().splitlines() if name in line]
    deadline = time.monotonic() + 5
    while (found := _processes(name)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return mounts + [f"left the process {line[:200]!r}" for line in found.values()]


def _processes(name: str) -> dict[int, str]:
    found = {}
    for process in (Path("/proc", pid) for pid in os.listdir("/proc") if pid.isdigit()):
        with suppress(OSError):
            marks = [(process / file).read_text(errors="replace") for file in ("cmdline", "cgroup", "environ")]
            if "network-helper" in marks[0]:
                # Only its log tells whose it is.
                marks += [os.readlink(link) for link in (process / "fd").iterdir()]
            if any(name in mark for mark in marks):
                found[int(process.name)] = marks[0]
    return found


@contextmanager
def faults_of(found: list[str]) -> Iterator[None]:
    """Turns a hang or an unexpected failure into an entry of `found`."""
    try:
        yield
    except (AssertionError, Hang) as fault:
        found.append(str(fault))
