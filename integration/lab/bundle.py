"""An OCI bundle, driven by calling the runtime directly."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

from lab import images
from lab.host import BIN, CGROUP, ROOT, Command, Result, User, Word, execute, wait_until, words
from lab.project import Project
from lab.runtimes import AGENT

_serial = itertools.count()


class Bundle:
    """Edit `spec` and `flags` (the runtime's global flags), then call `run` or `start`."""

    def __init__(self, parent: Path, user: User = ROOT, image: str = "busybox", runtime: str = AGENT) -> None:
        self.id = f"bundle{next(_serial)}"
        self.user = user
        self.runtime = runtime
        self.flags: list[Word] = []
        self.path = parent / self.id
        self.rootfs = self.path / "rootfs"
        self.state_root = Path(user.env.get("XDG_RUNTIME_DIR", "/run")) / f"state-{self.id}"
        self.path.mkdir()
        os.chown(self.path, user.uid, user.uid)
        images.unpack(image, self.rootfs, user)
        execute([BIN / runtime, "spec", *(["--rootless"] if user.uid else [])], user=user, cwd=self.path)
        self.spec: dict[str, Any] = json.loads((self.path / "config.json").read_text())
        self.spec["process"]["terminal"] = False
        # As engines send it.
        self.spec["root"]["readonly"] = False
        if not user.uid:
            self.spec["linux"]["cgroupsPath"] = f"{CGROUP}/{self.id}"

    def mount(self, source: Word, destination: str, *options: str) -> None:
        mount = {"type": "bind", "source": str(source), "destination": destination, "options": ["rbind", *options]}
        self.spec["mounts"].append(mount)

    def use_project(self, project: Word, destination: str = "/workspace") -> None:
        self.mount(project, destination)
        self.spec["process"]["cwd"] = destination

    def annotate(self, key: str, value: str) -> None:
        self.spec.setdefault("annotations", {})[key] = value

    def save(self, command: Command | None = None) -> None:
        if command is not None:
            self.spec["process"]["args"] = words(command)
        (self.path / "config.json").write_text(json.dumps(self.spec))

    def argv(self, *args: Word) -> list[str]:
        Project.watch_all()
        return words([BIN / self.runtime, "--root", self.state_root, *self.flags, *args])

    def cli(self, *args: Word, **how: Any) -> Result:
        """Calls the runtime in the bundle's directory. `how` goes to `execute`."""
        return execute(self.argv(*args), user=self.user, cwd=self.path, **how)

    def run(self, command: Command, *options: Word, **how: Any) -> Result:
        self.save(command)
        return self.cli("run", *options, self.id, **how)

    def start(self, command: Command = ("sleep", "3600")) -> Result:
        """Creates and starts the container, and gives the result of `create`."""
        self.save(command)
        created = self.cli("create", self.id)
        self.cli("start", self.id)
        return created

    def exec(self, command: Command, *options: Word, **how: Any) -> Result:
        return self.cli("exec", *options, self.id, *words(command), **how)

    def state(self) -> Any:
        return json.loads(self.cli("state", self.id).out)

    def wait(self) -> None:
        wait_until(lambda: self.state()["status"] == "stopped", f"{self.id} to stop")

    def remove(self) -> None:
        self.flags = []
        self.cli("delete", "--force", self.id, check=False)
