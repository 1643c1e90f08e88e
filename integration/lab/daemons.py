"""Starts containerd and dockerd on their usual paths, once. They end with the lab."""

import json
import subprocess
from functools import cache
from pathlib import Path

from lab.host import BIN, CGROUP, LAB, ROOT, execute, wait_until
from lab.runtimes import POOL, PROFILES


def _start(argv: list[str], probe: list[str]) -> None:
    log = LAB / f"{argv[0]}.log"
    with log.open("w") as file:
        daemon = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=ROOT.env, cwd="/")

    def ready() -> bool:
        assert daemon.poll() is None, log.read_text()
        return execute(probe, check=False).code == 0

    wait_until(ready, argv[0], timeout=90)


@cache
def containerd() -> None:
    config = LAB / "containerd.toml"
    config.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n')
    _start(["containerd", "--config", str(config)], ["test", "-S", "/run/containerd/containerd.sock"])


@cache
def dockerd() -> None:
    containerd()
    settings = {
        "containerd": "/run/containerd/containerd.sock",
        "cgroup-parent": CGROUP,
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "storage-driver": "overlay2",
        "runtimes": {name: {"path": str(BIN / name)} for name in PROFILES + POOL},
    }
    Path("/etc/docker").mkdir(exist_ok=True)
    Path("/etc/docker/daemon.json").write_text(json.dumps(settings))
    _start(["dockerd"], ["docker", "ps"])
