"""The runtimes being compared, and the settings that they are compared in."""

import ctypes
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from lab import AGENT, BIN, RUNC, User, execute
from lab.host import LAB

_CLONE_NEWNS = 0x20000
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_libc = ctypes.CDLL(None, use_errno=True)

HAS_V1 = Path("/sys/fs/cgroup/memory/tasks").exists()


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str
    path: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def find_runtimes() -> list[Runtime]:
    # On disk, as the peers are and as it would be once installed.
    ours = Path("/home/bin") / AGENT
    ours.parent.mkdir()
    shutil.copy(BIN / AGENT, ours)
    with ours.open("rb") as file:
        os.fsync(file.fileno())
    peers = [LAB / "cache" / peer / "bin" / name for name in ("crun", RUNC) for peer in os.environ["LAB_PEERS"].split()]
    paths = [ours, *filter(Path.exists, peers)]
    if all(path.name != RUNC for path in paths):
        paths.append((BIN / RUNC).resolve())
    return list(map(_identify, paths))


def installed_runtimes() -> list[Runtime]:
    """The guest's. conda-forge's crun has no systemd driver."""
    return [_identify(Path(execute(f"command -v {name}").out)) for name in (AGENT, "crun", RUNC)]


def _identify(path: Path) -> Runtime:
    return Runtime(path.name, re.findall(r"\d+(?:\.\d+)+", execute([path, "--version"]).out)[0], str(path))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_view(cgroups: str) -> None:
    """Gives this process a mount namespace in which /sys/fs/cgroup is purely `v1` or `v2`."""
    _check(_libc.unshare(_CLONE_NEWNS))
    execute("mount --make-rprivate /")
    if cgroups == "v1" and os.path.ismount("/sys/fs/cgroup/unified"):
        # crun refuses a hybrid layout. It makes plain directories there all the same, which must end with us.
        execute("umount /sys/fs/cgroup/unified; mount -t tmpfs tmpfs /sys/fs/cgroup/unified")
    if cgroups == "v2" and HAS_V1:
        execute("umount --lazy /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup")
    execute("mount --make-rshared /")


def adopt_orphans() -> None:
    """As an engine's shim does, so that we can wait for a container's first process."""
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def become(user: User) -> None:
    os.setgroups([])
    os.setgid(user.uid)
    os.setuid(user.uid)
    _check(_libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0))


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}, Linux {os.uname().release}"
