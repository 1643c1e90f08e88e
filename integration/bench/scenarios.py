"""What is measured. Each scenario prepares one runtime and yields a function that takes one sample."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from bench.container import Container, Failed, Spawner, timed
from bench.machine import HAS_V1, Runtime, adopt_orphans
from lab import AGENT, BIN, OWNER, ROOT, RUNC, Docker, Engine, Podman, User, execute
from lab.runtimes import POOL

Sampler = Iterator[Callable[[], float]]


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    prepare: Callable[[Runtime], Sampler]
    # The least that the peer's figure, divided by ours, should be.
    target: float
    peer: str = "crun"
    cgroups: str = "v2"
    unit: str = "ms"
    rounds: int = 40
    user: User = ROOT
    in_guest: bool = False


def lifecycle(runtime: Runtime, mounts: int = 0, files: int = 0, **how: Any) -> Sampler:
    container = Container(runtime, **how)
    container.add_mounts(mounts)
    add_files(container, files)
    yield partial(timed, container.lifecycle)


def add_files(container: Container, count: int) -> None:
    # Empty, since freeing so many blocks afterwards is slow on a disk that discards them.
    container.project.host(f"for d in $(seq {count // 100}); do mkdir $d; for f in $(seq 100); do : >$d/$f; done; done")


def in_pod(runtime: Runtime) -> Sampler:
    """A Pod's container, which joins the namespaces of the running pause container."""
    if not os.path.ismount("/var/lib/kubelet"):  # the lab's /var/lib is an overlay, unlike a node's
        execute("mount --mkdir -t tmpfs -o mode=755 tmpfs /var/lib/kubelet")
    pause, container = (Container(runtime, fixture=f"kubernetes-{name}") for name in ("pause", "app"))
    pause.join(None)
    pause.save("/bin/sleep", "3600")
    pid = pause.start()
    try:
        container.join(pid)
        yield partial(timed, container.lifecycle)
    finally:
        pause.stop(pid)


def crowded_host(runtime: Runtime, mounts: int) -> Sampler:
    if runtime.name == AGENT:  # prepared first, and once is enough
        execute("mkdir -p /run/crowd; mount -t tmpfs tmpfs /run/crowd; mount --make-private /run/crowd; cd /run/crowd;"
                "mkdir 0; mount -t tmpfs tmpfs 0; for i in $(seq 99); do mkdir 0/$i; mount -t tmpfs tmpfs 0/$i; done;"
                f"for i in $(seq 2 {mounts // 100}); do mkdir $i; mount --rbind 0 $i; done")  # fmt: skip
    yield from lifecycle(runtime)


def cold(runtime: Runtime) -> Sampler:
    container = Container(runtime)

    def sample() -> float:
        with open(runtime.path, "rb") as binary:
            os.posix_fadvise(binary.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(container.lifecycle)

    yield sample


def run(runtime: Runtime) -> Sampler:
    yield partial(timed, Container(runtime).run)


def parallel(runtime: Runtime) -> Sampler:
    containers = [Container(runtime)]
    containers += [Container(runtime, state_root=containers[0].state_root) for _ in range(7)]

    def work(lane: int) -> int:
        if pid := os.fork():
            return pid
        try:
            adopt_orphans()
            for _ in range(lane, 100, 8):
                containers[lane].lifecycle()
            os._exit(0)
        finally:
            os._exit(1)

    def hundred() -> None:
        if any([os.waitpid(pid, 0)[1] for pid in [work(lane) for lane in range(8)]]):
            raise Failed(max(container.spawn.last_line() for container in containers))

    yield partial(timed, hundred)


def on_running(runtime: Runtime, args: str, count: int = 1) -> Sampler:
    """Times one command while `count` containers run. ID and FILE in `args` are filled in."""
    container = Container(runtime)
    request = container.bundle / "request.json"
    limits = {"memory": {"limit": 256 << 20}, "pids": {"limit": 100}}
    request.write_text(json.dumps(limits if args.startswith("update") else container.spec["process"]))
    base, cgroup, pids = container.id, container.spec["linux"]["cgroupsPath"], {}
    try:
        for number in range(count):
            container.id, container.spec["linux"]["cgroupsPath"] = f"{base}-{number}", f"{cgroup}-{number}"
            container.save("/bin/sleep", "3600")
            pids[container.id] = container.start()
        argv = [{"ID": container.id, "FILE": str(request)}.get(word, word) for word in args.split()]
        yield partial(timed, partial(container.call, *argv))
    finally:
        for container.id, pid in pids.items():
            container.stop(pid)


def peak_memory(runtime: Runtime) -> Sampler:
    container = Container(runtime)
    container.run()

    def sample() -> float:
        # Through time(1): a child of ours would start with this interpreter's high-water mark.
        container.run("/usr/bin/time", "--format=%M")
        return int(container.spawn.last_line()) / 1024

    yield sample


def smallest_limit(runtime: Runtime) -> Sampler:
    container = Container(runtime)

    def starts(kilobytes: int) -> bool:
        container.spec["linux"]["resources"]["memory"] = {"limit": kilobytes << 10}
        container.save()
        try:
            for _ in range(3):
                container.run("/usr/bin/timeout", "--signal=KILL", "10")
        except Failed:
            container.discard()
            return False
        return True

    def sample() -> float:
        container.spec["linux"]["resources"].pop("memory", None)
        container.save()
        container.run()
        low, high = 0, 32 << 10
        while high - low > 64:
            middle = (low + high) // 2
            low, high = (low, middle) if starts(middle) else (middle, high)
        return high / 1024

    yield sample


@cache
def started(program: str) -> Engine:
    return Docker() if program == "docker" else Podman()


def through_engine(runtime: Runtime, program: str) -> Sampler:
    engine = started(program)
    # A link, since a wrapper script would add a shell to each call.
    link = next(BIN / name for name in POOL if not (BIN / name).exists())
    link.symlink_to(runtime.path)
    project = Container(runtime).project
    args = engine.run_args(["true"], "--rm", "--network=bridge", runtime=link.name, project=project)
    yield partial(timed, partial(Spawner(), f"/usr/bin/{program}", *args))


def workload(runtime: Runtime, script: str, files: int = 0) -> Sampler:
    """Timed inside the container, so that start-up does not count."""
    container = Container(runtime, image="debian")
    add_files(container, files)
    container.project.host("git add -A; git commit -qm more --allow-empty")
    for unit in range(20):
        container.project.write(f"unit{unit}.c", f"#include <stdio.h>\nint f{unit}(int n) {{ return printf(\"%d\", n); }}\n")
    container.project.write("page.html", "<script>for (let i = 0; i < 2000; i++) document.write(`<p>${i}`)</script>")
    container.save("sh", "-ec", f"began=$(date +%s%N); ({script}) >/dev/null; echo $(($(date +%s%N) - began))")

    def sample() -> float:
        container.run()
        return int(container.spawn.last_line()) / 1e6

    yield sample


COMPILE = "for unit in *.c; do gcc -O2 -c $unit; done"
GIT_STATUS = "for i in 1 2 3 4 5; do git -c safe.directory=/workspace status; done"
# Docker's own profile cannot run Chromium's sandbox, so it is off on both sides.
PAGE_LOAD = (
    "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --user-data-dir=$(mktemp -d) --dump-dom file:///workspace/page.html"
)
SYSTEM_CALLS = "dd if=/dev/zero of=/dev/null bs=1 count=1000000 status=none"

# Limits need controllers, which a v2 view on a v1 machine lacks.
LIMITS = "v1" if HAS_V1 else "v2"
WITHIN_3_PERCENT = 1 / 1.03
LIFE = "create + start + delete"

SCENARIOS = [
    Scenario("v2", f"{LIFE}, cgroup v2", lifecycle, 2.5),
    Scenario("v1", f"{LIFE}, cgroup v1", lifecycle, 4, cgroups="v1"),
    Scenario("podman-spec", f"{LIFE}, Podman's spec", partial(lifecycle, fixture="podman5-workspace"), 2.5),
    Scenario("pod-spec", f"{LIFE}, Kubernetes' spec", in_pod, 2.5),
    Scenario("systemd", f"{LIFE}, systemd (emulated)", partial(lifecycle, systemd=True), 1.5, in_guest=True),
    Scenario("rootless", f"{LIFE}, rootless", partial(lifecycle, user=OWNER, user_namespace=True), 1.5, user=OWNER),
    Scenario("userns", f"{LIFE}, user namespace", partial(lifecycle, user_namespace=True), 1.5),
    Scenario("run", "run", run, 2),
    Scenario("exec", "exec", partial(on_running, args="exec --process FILE ID"), 2),
    Scenario("parallel", "100 containers, 8 at a time", parallel, 2, rounds=3),
    Scenario("state", "state", partial(on_running, args="state ID"), 1),
    Scenario("kill", "kill", partial(on_running, args="kill ID CONT"), 1),
    Scenario("ps", "ps", partial(on_running, args="ps --format json ID"), 1),
    Scenario("update", "update", partial(on_running, args="update --resources FILE ID"), 1, cgroups=LIMITS),
    Scenario("list", "list of 500", partial(on_running, args="list", count=500), 1, rounds=10),
    Scenario("mounts-100", "100 mounts", partial(lifecycle, mounts=100), 1, rounds=10),
    Scenario("mounts-500", "500 mounts", partial(lifecycle, mounts=500), 1, rounds=10),
    Scenario("host-1000", "A host with 1,000 mounts", partial(crowded_host, mounts=1000), 1, rounds=10),
    Scenario("host-5000", "A host with 5,000 mounts", partial(crowded_host, mounts=5000), 1, rounds=10),
    Scenario("large-project", "A project of 50,000 files", partial(lifecycle, files=50_000), 2.5),
    Scenario("cold", "The binary not in the page cache", cold, 1, rounds=20),
    Scenario("memory", "Peak memory of run", peak_memory, 1, unit="MB", rounds=10),
    Scenario("limit", "Smallest memory limit that starts", smallest_limit, 1, cgroups=LIMITS, unit="MB", rounds=5),
    Scenario("compile", "Compiling 20 C files", partial(workload, script=COMPILE), WITHIN_3_PERCENT, RUNC, rounds=50),
    Scenario("git-status", "git status of 20,000 files, 5 times", partial(workload, script=GIT_STATUS, files=20_000),
             WITHIN_3_PERCENT, RUNC, rounds=120),
    Scenario("chromium", "A Chromium page load", partial(workload, script=PAGE_LOAD), WITHIN_3_PERCENT, RUNC, rounds=80),
    Scenario("syscalls", "2 million system calls", partial(workload, script=SYSTEM_CALLS), WITHIN_3_PERCENT, RUNC, rounds=20),
    Scenario("podman", "podman run --rm", partial(through_engine, program="podman"), 1, cgroups=LIMITS),
    # Last, because its daemons stay.
    Scenario("docker", "docker run --rm", partial(through_engine, program="docker"), 1, cgroups=LIMITS),
]  # fmt: skip
QUICK = ["v2", "v1", "memory"]
