"""Docker, Podman and ctr, driven through their own command lines."""

import itertools
import json
import os
import resource
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import daemons, images
from lab.host import BIN, CGROUP, LAB, ROOT, Command, Result, User, Word, execute, wait_until, words
from lab.project import Project
from lab.runtimes import AGENT, PROFILES, RUNC
from lab.terminal import Terminal

_serial = itertools.count()


class Engine:
    """What Docker's and Podman's command lines have in common."""

    program: str
    user = ROOT

    def __init__(self) -> None:
        self._images: set[str] = set()
        self._containers: list[str] = []

    def cli(self, *args: Word, **how: Any) -> Result:
        """Runs the engine's client. `how` goes to `execute`."""
        Project.watch_all()
        return execute([self.program, *args], user=self.user, **how)

    def image(self, name: str, *changes: str, base: str | None = None) -> str:
        """Imports `busybox` or `debian`, or under another name `base` with Dockerfile `changes`."""
        if name not in self._images:
            # A layer of one file, then swapped for a link to the cached tree: as if imported, without the copy.
            archive = LAB / f"{self.program}-{self.user.name}-{name}.tar"
            with tarfile.open(archive, "w") as tar:
                tar.addfile(tarfile.TarInfo(name))
            lines = [f"ENV {images.PATH}", *changes]
            execute([self.program, "import", *(f"--change={line}" for line in lines), archive, name], user=self.user)
            inspect = [self.program, "image", "inspect", "--format={{.GraphDriver.Data.UpperDir}}", name]
            layer = execute(inspect, user=self.user).out
            shutil.rmtree(layer)
            os.symlink(images.view(base or name, self.user), layer)
            self._images.add(name)
        return name

    def run_args(
        self, command: Command, *options: Word, image: str = "busybox", runtime: str = AGENT, project: Word | None = None
    ) -> list[str]:
        """The client's arguments for a container that is removed after the test."""
        self._containers.append(f"lab{next(_serial)}")
        if image in ("busybox", "debian"):
            self.image(image)
        mount = [] if project is None else ["-v", f"{project}:/workspace", "-w", "/workspace"]
        given = words([*mount, *options])
        return [*self._run(runtime, given), f"--name={self._containers[-1]}", *given, image, *words(command)]

    def run(
        self, command: Command, *options: Word, check: bool = True, stdin: str = "", timeout: float = 120, **what: Any
    ) -> Result:
        """Runs a container to its end. `what` goes to `run_args`."""
        args = self.run_args(command, "--rm", *(["-i"] if stdin else []), *options, **what)
        result = self.cli(*args, check=False, stdin=stdin, timeout=timeout)
        self._containers.pop()
        assert not check or result.code == 0, repr(result)
        return result

    def start(self, command: Command = ("sleep", "3600"), *options: Word, **what: Any) -> "Container":
        self.cli(*self.run_args(command, "-d", *options, **what))
        return Container(self, self._containers[-1])

    def terminal(self, command: Command, *options: Word, **what: Any) -> Terminal:
        args = self.run_args(command, "--rm", "-it", *options, **what)
        Project.watch_all()
        return Terminal([self.program, *args], user=self.user)

    def remove_containers(self) -> None:
        names, self._containers = self._containers, []
        if names:
            self.cli(*self._remove(), *reversed(names), check=False)

    def _run(self, runtime: str, options: list[str]) -> list[str]:
        raise NotImplementedError

    def _remove(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Container:
    engine: Engine
    name: str

    def exec(self, command: Command, *options: Word, **how: Any) -> Result:
        return self.engine.cli("exec", *options, self.name, *words(command), **how)

    def inspect(self, field: str) -> Any:
        """A field of the engine's `inspect`, such as `State.Pid`."""
        return json.loads(self.engine.cli("inspect", f"--format={{{{json .{field}}}}}", self.name).out)

    def logs(self) -> Result:
        return self.engine.cli("logs", self.name)

    def wait_for(self, text: str) -> None:
        """Waits until the container has printed `text`."""
        wait_until(lambda: text in (logs := self.logs()).out + logs.err, f"{text!r} from {self.name}")

    def wait(self) -> int:
        return int(self.engine.cli("wait", self.name).out)


class Docker(Engine):
    program = "docker"

    def __init__(self) -> None:
        super().__init__()
        daemons.dockerd()

    def _run(self, runtime: str, options: list[str]) -> list[str]:
        return ["run", "--pull=never", f"--runtime={runtime}"]

    def _remove(self) -> list[str]:
        return ["rm", "--force", "--volumes"]


class Podman(Engine):
    program = "podman"

    def __init__(self, user: User = ROOT) -> None:
        super().__init__()
        self.user = user
        files, processes = (resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
        runtimes = "\n".join(f'{name} = ["{BIN / name}"]' for name in [*PROFILES, RUNC])
        Path("/etc/containers/containers.conf").write_text(f"""
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "{AGENT}"
runtime_supports_json = {json.dumps([*PROFILES, RUNC])}
[engine.runtimes]
{runtimes}
""")
        Path("/etc/containers/storage.conf").write_text(
            '[storage]\ndriver = "overlay"\nrunroot = "/run/containers/storage"\n'
            'graphroot = "/var/lib/containers/storage"\n'
        )

    @property
    def placement(self) -> list[str]:
        """Keeps a container or pod beneath the lab's cgroup."""
        return [] if self.user.uid else [f"--cgroup-parent={CGROUP}"]

    def _run(self, runtime: str, options: list[str]) -> list[str]:
        given = {option.split("=")[0] for option in options}
        network = [] if given & {"--network", "--pod"} else ["--network=none"]
        placement = [] if "--pod" in given else self.placement
        name = runtime if runtime in [*PROFILES, RUNC] else BIN / runtime
        return [f"--runtime={name}", "run", "--pull=never", *placement, *network]

    def _remove(self) -> list[str]:
        return ["rm", "--force", "--time=0", "--volumes", "--ignore"]


class Ctr:
    def __init__(self) -> None:
        daemons.containerd()

    def run(
        self, command: Command, *options: Word, runtime: str = AGENT, project: Word | None = None, **how: Any
    ) -> Result:
        """Runs a busybox container to its end."""
        name = f"lab{next(_serial)}"
        rootfs = LAB / f"ctr-{name}"
        images.unpack("busybox", rootfs, ROOT)
        if project is not None:
            options = ("--cwd=/workspace", f"--mount=type=bind,src={project},dst=/workspace,options=rbind:rw", *options)
        Project.watch_all()
        runtime_flags = [f"--runc-binary={BIN / runtime}", f"--cgroup={CGROUP}/{name}", f"--env={images.PATH}"]
        return execute(["ctr", "run", "--rm", *runtime_flags, *options, "--rootfs", rootfs, name, *words(command)], **how)
