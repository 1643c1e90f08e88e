"""The guest's own Docker and Podman, as Debian configures them, behind the interface of `lab.Engine`."""

import json
from pathlib import Path
from typing import Any

from lab import BIN, ROOT, RUNC, Engine, User, execute
from lab.host import Command, Word
from lab.runtimes import POOL, PROFILES

USER = User("user", 1000, Path("/home/user"))
PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Docker and Podman probe each runtime whenever they start, so they get only a few of the names for `runtime_with`.
RUNTIMES = PROFILES + POOL[:12]


class GuestEngine(Engine):
    def image(self, name: str, *changes: str, base: str | None = None) -> str:
        """`busybox` and `debian` are there already; another name is `base` with Dockerfile `changes`."""
        if base:
            self.cli("import", *(f"--change={line}" for line in changes), f"/var/lib/images/{base}.tar", f"localhost/{name}")
        return f"localhost/{name}"

    def run_args(self, command: Command, *options: Word, image: str = "busybox", **what: Any) -> list[str]:
        programs = ["--volume=/usr:/usr:ro"] if image == "debian" else []
        reference = f"localhost/{image.removeprefix('localhost/')}"
        return super().run_args(command, f"--env={PATH}", *programs, *options, image=reference, **what)


class Docker(GuestEngine):
    program = "docker"

    def __init__(self) -> None:
        super().__init__()
        wanted = json.dumps({"runtimes": {name: {"path": str(BIN / name)} for name in RUNTIMES}})
        config = Path("/etc/docker/daemon.json")
        changed = not config.exists() or config.read_text() != wanted
        config.parent.mkdir(exist_ok=True)
        config.write_text(wanted)
        execute(["systemctl", "restart" if changed else "start", "docker"])

    def _run(self, runtime: str, options: list[str]) -> list[str]:
        return ["run", "--pull=never", f"--runtime={runtime}"]

    def _remove(self) -> list[str]:
        return ["rm", "--force", "--volumes"]


class Podman(GuestEngine):
    program = "podman"

    def __init__(self, user: User = ROOT) -> None:
        super().__init__()
        self.user = user
        drop_in = Path("/etc/containers/containers.conf.d/tests.conf")
        drop_in.parent.mkdir(exist_ok=True)
        runtimes = "".join(f'{name} = ["{BIN / name}"]\n' for name in RUNTIMES)
        json_logs = json.dumps([*RUNTIMES, RUNC, "crun"])
        drop_in.write_text(f"[engine]\nruntime_supports_json = {json_logs}\n[engine.runtimes]\n{runtimes}")

    def _run(self, runtime: str, options: list[str]) -> list[str]:
        placed = {option.split("=")[0] for option in options} & {"--network", "--pod"}
        return [f"--runtime={runtime}", "run", "--pull=never", *([] if placed else ["--network=none"])]

    def _remove(self) -> list[str]:
        return ["rm", "--force", "--time=0", "--volumes", "--ignore"]
