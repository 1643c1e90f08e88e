"""The machine as hack/lab sets it up, and running commands on it."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

LAB = Path("/run/lab")
BIN = LAB / "bin"
SOURCE = Path(__file__).resolve().parents[2]
CGROUP = "/" + os.environ.get("LAB_CGROUP", "")

Word = str | int | os.PathLike[str]
# A string is a script for `sh -e`; a sequence is a program and its arguments.
Command = str | Sequence[Word]


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    home: Path

    @property
    def ids(self) -> str:
        """The value for an engine's --user."""
        return f"{self.uid}:{self.uid}"

    @property
    def env(self) -> dict[str, str]:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "USER": self.name, "LANG": "C.UTF-8"}
        return env | ({"XDG_RUNTIME_DIR": f"/run/user/{self.uid}"} if self.uid else {})


ROOT = User("root", 0, Path("/root"))
OWNER = User("owner", 4242, Path("/home/owner"))
OTHER = User("other", 4343, Path("/home/other"))


@dataclass(frozen=True, repr=False)
class Result:
    argv: list[str]
    code: int
    out: str
    err: str

    @property
    def lines(self) -> list[str]:
        return self.out.splitlines()

    def __repr__(self) -> str:
        return f"{shlex.join(self.argv)}\nexit status {self.code}\nstdout: {self.out}\nstderr: {self.err}"


def words(command: Command) -> list[str]:
    if isinstance(command, str):
        return ["sh", "-ec", command]
    return [str(word) if isinstance(word, int) else os.fspath(word) for word in command]


def execute(
    command: Command,
    *,
    user: User = ROOT,
    check: bool = True,
    stdin: str = "",
    cwd: Word = "/",
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
) -> Result:
    """Runs a command on the host. Unless `check` is off, it must succeed."""
    argv = words(command)
    # Files, since a detached container would hold a pipe open.
    with tempfile.TemporaryFile("a+b") as out, tempfile.TemporaryFile("a+b") as err:
        code = subprocess.run(
            argv, input=stdin.encode(), stdout=out, stderr=err, cwd=words([cwd])[0], timeout=timeout,
            env=user.env | dict(env or {}), user=user.uid, group=user.uid, extra_groups=[], start_new_session=True,
        ).returncode  # fmt: skip
        out.seek(0)
        err.seek(0)
        result = Result(argv, code, *(file.read().decode(errors="replace").strip() for file in (out, err)))
    assert not check or code == 0, repr(result)
    return result


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
