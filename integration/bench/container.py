"""A container from a real engine's spec, and calls on it that add as little time of their own as possible."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.machine import Runtime
from lab import CGROUP, OWNER, ROOT, SOURCE, Project, User, execute, images

Spec = dict[str, Any]


class Failed(Exception):
    pass


def timed(action: Callable[[], object]) -> float:
    """Milliseconds."""
    began = time.perf_counter_ns()
    action()
    return (time.perf_counter_ns() - began) / 1e6


def _new_directory(parent: str | Path, owner: User) -> Path:
    os.makedirs(parent, exist_ok=True)
    path = Path(tempfile.mkdtemp(dir=parent))
    path.chmod(0o755)
    os.chown(path, owner.uid, owner.uid)
    return path


class Spawner:
    """Runs programs with posix_spawn, their output going to one file."""

    def __init__(self, user: User = ROOT) -> None:
        self._env = user.env
        self._output = os.memfd_create("output")
        null = os.open(os.devnull, os.O_RDONLY)
        self._files = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate((null, self._output, self._output))]

    def __call__(self, *argv: str) -> None:
        if os.waitpid(os.posix_spawn(argv[0], argv, self._env, file_actions=self._files), 0)[1]:
            raise Failed(self.last_line())

    def last_line(self) -> str:
        size = os.fstat(self._output).st_size
        return os.pread(self._output, 1000, max(0, size - 1000)).decode(errors="replace").strip().split("\n")[-1]


class Container:
    """Edit `spec`, then `save`. The project belongs to OWNER, so mapping its owner is part of our cost."""

    def __init__(
        self,
        runtime: Runtime,
        *,
        fixture: str = "docker26-workspace",
        image: str = "busybox",
        user: User = ROOT,
        user_namespace: bool = False,
        state_root: str | None = None,
        systemd: bool = False,
    ) -> None:
        self.runtime = runtime
        self.spawn = Spawner(user)
        self.bundle = _new_directory("/run/bundles", user)
        self.id = self.bundle.name
        self.state_root = state_root or str(_new_directory("/run/states", user))
        self.project = Project(_new_directory(OWNER.home, OWNER) / "project")
        self.project.git_init()
        self.spec: Spec = json.loads((SOURCE / f"tests/fixtures/specs/{fixture}.json").read_text())
        self.spec["root"]["path"] = self._rootfs(image, OWNER if user_namespace else ROOT)
        self._adapt()
        if user_namespace:
            self._add_user_namespace(user)
        self._pid_file = str(self.bundle / "pid")
        self._prefix = [runtime.path, "--root", self.state_root]
        if systemd:
            self._prefix.append("--systemd-cgroup")
            self.spec["linux"]["cgroupsPath"] = f"system.slice:bench:{self.id}"
        self.save("/bin/true")

    def _rootfs(self, image: str, owner: User) -> str:
        rootfs = _new_directory("/var/lib/docker/overlay2", owner) / "merged"
        images.overlay(image, rootfs, owner)
        return str(rootfs)

    def _adapt(self) -> None:
        """Points the spec at this machine, and takes out what needs the engine that wrote it."""
        process, linux = self.spec["process"], self.spec["linux"]
        self.spec.pop("hooks", None)
        for holder, keys in ((process, ("apparmorProfile", "rlimits")), (linux, ("uidMappings", "gidMappings"))):
            for key in keys:
                holder.pop(key, None)
        for key in ("construct.anno", "construct.dev/root"):
            self.spec.get("annotations", {}).pop(key, None)
        # Lowering it takes a capability that not every machine's root has.
        if process.get("oomScoreAdj", 0) < 0:
            del process["oomScoreAdj"]
        process["env"][0] = images.PATH
        linux["cgroupsPath"] = f"{CGROUP}/{self.id}"
        # A v2 view on a v1 machine has no controllers.
        linux["resources"] = {"devices": linux["resources"]["devices"]}
        # Engines ask for a cgroup namespace on v2 only.
        unwanted = ["user"] if Path("/sys/fs/cgroup/cgroup.controllers").exists() else ["user", "cgroup"]
        linux["namespaces"] = [namespace for namespace in linux["namespaces"] if namespace["type"] not in unwanted]
        # The fixture has --init and a named volume; this is a plain `run -v PROJECT:/workspace`.
        extras = ("/sbin/docker-init", "/data")
        self.spec["mounts"] = [mount for mount in self.spec["mounts"] if mount["destination"] not in extras]
        for mount in self.spec["mounts"]:
            source = Path(mount["source"])
            if mount["destination"] == "/workspace":
                mount["source"] = str(self.project)
            elif mount["type"] == "bind" and not source.exists():
                source.parent.mkdir(parents=True, exist_ok=True)
                source.touch() if mount["destination"].startswith(("/etc/", "/dev/termination-log")) else source.mkdir()

    def _add_user_namespace(self, user: User) -> None:
        linux = self.spec["linux"]
        linux["namespaces"].append({"type": "user"})
        linux["uidMappings"] = linux["gidMappings"] = [{"containerID": 0, "hostID": OWNER.uid, "size": 1}]
        linux["sysctl"]["net.ipv4.ping_group_range"] = "0 0"
        del self.spec["process"]["user"]["additionalGids"]
        for mount in self.spec["mounts"]:
            mount["options"] = [option for option in mount["options"] if option != "gid=5"]
        if user.uid:
            del linux["cgroupsPath"], linux["resources"]

    def join(self, pid: int | None) -> None:
        """Points the namespaces that the spec joins at a process, or makes them new."""
        for namespace in self.spec["linux"]["namespaces"]:
            if namespace.pop("path", None) and pid:
                namespace["path"] = f"/proc/{pid}/ns/{namespace['type'].replace('network', 'net')}"
        self.save()

    def add_mounts(self, count: int) -> None:
        for number in range(count):
            source = self.project.path.parent / str(number)
            source.mkdir()
            mount = {"type": "bind", "source": str(source), "destination": f"/mnt/{number}", "options": ["rbind", "ro"]}
            self.spec["mounts"].append(mount)
        self.save()

    def save(self, *args: str) -> None:
        self.spec["process"]["args"] = list(args) or self.spec["process"]["args"]
        (self.bundle / "config.json").write_text(json.dumps(self.spec))

    def call(self, *args: str) -> None:
        self.spawn(*self._prefix, *args)

    def run(self, *through: str) -> None:
        self.spawn(*through, *self._prefix, "run", "--bundle", str(self.bundle), self.id)

    def start(self) -> int:
        self.call("create", "--bundle", str(self.bundle), "--pid-file", self._pid_file, self.id)
        self.call("start", self.id)
        with open(self._pid_file, "rb", buffering=0) as file:
            return int(file.read(32))

    def lifecycle(self) -> None:
        """`create`, `start`, wait for the command, `delete`."""
        status = os.waitpid(self.start(), 0)[1]
        self.call("delete", self.id)
        if status:
            raise Failed(f"the container ended with wait status {status}: {self.spawn.last_line()}")

    def stop(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        self.call("delete", self.id)

    def discard(self) -> None:
        execute([*self._prefix, "delete", "--force", self.id], check=False)
