"""A user with a home of the test's own, who runs `sandbox` in a project."""

from pathlib import Path
from typing import Any

from lab.host import BIN, OWNER, Command, Result, Word, execute, words
from lab.project import Project
from lab.runtimes import AGENT


class Desk:
    """The home is a watched project, so a change to it fails the test. Edit `env` and `path` freely."""

    def __init__(self, workdir: Path) -> None:
        self.home = Project(workdir / "home")
        self.project = Project(self.home / "work/project")
        self.home.expect("work/project*")
        self.path = [str(BIN), "/usr/bin", "/bin"]
        self.env = {"HOME": str(self.home), "CONSTRUCT_RUNC_DATA": str(workdir / "data")}

    def program(self, name: str, script: str) -> Path:
        return self.home.write(name, f"#!/bin/sh\n{script}\n", mode=0o755)

    def on_path(self, *directories: str) -> None:
        self.path[:0] = [str(self.home / directory) for directory in directories]

    def host(self, command: Command, **how: Any) -> Result:
        how.setdefault("user", OWNER)
        how.setdefault("cwd", self.project)
        return execute(command, env=self.env | {"PATH": ":".join(self.path)}, **how)

    def cli(self, *args: Word, **how: Any) -> Result:
        Project.watch_all()
        return self.host([AGENT, *args], **how)

    def run(self, command: Command, *flags: Word, **how: Any) -> Result:
        return self.cli("sandbox", *flags, "--", *words(command), **how)
