"""A directory to mount, which is checked after the test for anything left behind."""

import hashlib
import os
import stat
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from lab.host import OWNER, Command, Result, User, Word, execute

# What everyday git commands write. Control files, and mount points for them, are not among these.
GIT_WORK = [
    f"*.git/{prefix}{name}"
    for prefix in ("", "modules/*/", "worktrees/*/")
    for name in ("objects/*", "refs*", "logs*", "index", "*HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "packed-refs")
]


class Project:
    live: ClassVar[list["Project"]] = []

    def __init__(self, path: Path, owner: User = OWNER) -> None:
        self.path = path
        self.owner = owner
        self._before: dict[str, object] | None = None
        self._expected: list[str] = []
        self.mkdir(".")
        Project.live.append(self)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def mkdir(self, name: str) -> Path:
        path = self / name
        for directory in reversed([path, *path.parents]):
            if not directory.exists():
                directory.mkdir()
                os.chown(directory, self.owner.uid, self.owner.uid)
        return path

    def write(self, name: str, content: str | bytes, mode: int = 0o644) -> Path:
        """Writes a file as the owner, with the directories above it."""
        path = self.mkdir(os.path.dirname(name)) / os.path.basename(name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.chown(path, self.owner.uid, self.owner.uid)
        path.chmod(mode)
        return path

    def host(self, command: Command) -> Result:
        """Runs a command here, on the host, as the owner."""
        return execute(command, user=self.owner, cwd=self.path)

    def git(self, *args: Word) -> str:
        return self.host(["git", "-c", "protocol.file.allow=always", *args]).out

    def git_init(self) -> None:
        """Makes this a repository, with one commit of what is here and a README."""
        self.write("README", "first\n")
        self.host(
            "git init -q -b main; git config user.name Test; git config user.email test@example.invalid;"
            "git add -A; git commit -qm first"
        )

    def expect(self, *patterns: str) -> None:
        """Names what the test may create, change or remove. `*` matches slashes too."""
        self._expected += patterns

    def changes(self) -> list[str]:
        """The paths that differ from when the test first called an engine or the runtime."""
        if self._before is None:
            return []
        now = self._scan()
        return sorted(name for name in now | self._before if now.get(name) != self._before.get(name))

    def _scan(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for path in [self.path, *self.path.rglob("*")]:
            info = path.lstat()
            content: object = None
            if stat.S_ISREG(info.st_mode):
                content = hashlib.sha1(path.read_bytes()).digest()
            elif stat.S_ISLNK(info.st_mode):
                content = os.readlink(path)
            found[str(path.relative_to(self.path))] = (info.st_mode, info.st_uid, info.st_gid, content)
        return found

    @classmethod
    def watch_all(cls) -> None:
        for project in cls.live:
            if project._before is None:
                project._before = project._scan()

    @classmethod
    def check_all(cls) -> None:
        projects, cls.live = cls.live, []
        strays = [
            str(project / name)
            for project in projects
            for name in project.changes()
            if not any(fnmatchcase(name, pattern) for pattern in project._expected)
        ]
        assert not strays, f"changed, but not named by expect(): {strays[:20]}"
