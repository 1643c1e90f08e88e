"""The rest of what engines ask of a runtime, under the default profile."""

import json
from pathlib import Path

from lab import AGENT, OWNER, wait_until

NO_CAPABILITIES = "CapBnd:\t" + "0" * 16
CAPABILITIES = "grep CapBnd /proc/self/status"
SERVER = "mkdir /tmp/www; echo served >/tmp/www/index.html; httpd -h /tmp/www; echo ready; exec sleep 600"


def cgroup_file(container, controller, v1_name, v2_name):
    lines = Path(f"/proc/{container.inspect('State.Pid')}/cgroup").read_text().split()
    paths = {name: line.split(":")[2] for line in lines for name in line.split(":")[1].split(",")}
    if controller in paths:
        return Path(f"/sys/fs/cgroup/{controller}{paths[controller]}/{v1_name}")
    return Path(f"/sys/fs/cgroup{paths['']}/{v2_name}")


def test_pause_freezes_and_unpause_thaws(docker, project):
    container = docker.start(project=project)
    freezer = cgroup_file(container, "freezer", "freezer.state", "cgroup.freeze")
    docker.cli("pause", container.name)
    assert freezer.read_text().strip() in ("FROZEN", "1")
    docker.cli("unpause", container.name)
    assert freezer.read_text().strip() in ("THAWED", "0")
    assert container.exec("echo awake").out == "awake"


def test_update_changes_only_what_it_names(docker, project):
    container = docker.start(["sleep", "600"], "--memory=64m", "--pids-limit=50", project=project)
    memory = cgroup_file(container, "memory", "memory.limit_in_bytes", "memory.max")
    pids = cgroup_file(container, "pids", "pids.max", "pids.max")
    docker.cli("update", "--memory=128m", "--memory-swap=256m", container.name)
    assert (int(memory.read_text()), int(pids.read_text())) == (128 << 20, 50)
    docker.cli("update", "--pids-limit=20", container.name)
    assert (int(memory.read_text()), int(pids.read_text())) == (128 << 20, 20)


def test_top_and_stats(docker, project):
    container = docker.start(["sleep", "601"], "--memory=64m", project=project)
    container.exec(["sleep", "602"], "-d")
    wait_until(lambda: "sleep 602" in docker.cli("top", container.name).out, "the exec to show in top")
    assert [line.split()[-1] for line in docker.cli("top", container.name).lines[1:]] == ["601", "602"]
    stats = json.loads(docker.cli("stats", "--no-stream", "--format={{json .}}", container.name).out)
    assert stats["PIDs"] == "2"
    assert stats["MemUsage"].endswith("/ 64MiB")


def test_restart_is_hardened_again(docker, project):
    project.expect("starts")
    container = docker.start(f"{CAPABILITIES} >>starts; exec sleep 600", project=project)
    wait_until(lambda: (project / "starts").exists() and (project / "starts").read_text(), "the first start")
    docker.cli("restart", "-t", "0", container.name)
    wait_until(lambda: (project / "starts").read_text().splitlines() == [NO_CAPABILITIES] * 2, "the second start")


def test_health_checks_run_hardened(docker, project):
    container = docker.start(["sleep", "600"], f"--health-cmd={CAPABILITIES}", "--health-interval=200ms", project=project)
    wait_until(lambda: container.inspect("State.Health.Status") == "healthy", "a health check")
    assert container.inspect("State.Health.Log")[-1]["Output"].strip() == NO_CAPABILITIES


def test_bridge_network_and_a_shared_network(docker, project):
    server = docker.start(SERVER, project=project)
    server.wait_for("ready")
    assert docker.run(f"wget -qO- http://{server.inspect('NetworkSettings.IPAddress')}/").out == "served"
    shared = docker.run(f"wget -qO- http://127.0.0.1/; {CAPABILITIES}", f"--network=container:{server.name}")
    assert shared.lines == ["served", NO_CAPABILITIES]


def test_ctr_run(ctr, project):
    project.expect("new")
    result = ctr.run(f"touch new; {CAPABILITIES}; grep Seccomp: /proc/self/status; touch /etc/new", project=project, check=False)
    assert result.lines == [NO_CAPABILITIES, "Seccomp:\t2"]
    assert result.code == 1 and "/etc/new" in result.err
    assert (project / "new").stat().st_uid == OWNER.uid


def test_podman_pod(podman, project):
    podman.cli(f"--runtime={AGENT}", "pod", "create", "--name=pod", *podman.placement)
    try:
        podman.start(SERVER, "--pod=pod", project=project).wait_for("ready")
        assert podman.run(f"wget -qO- http://127.0.0.1/; {CAPABILITIES}", "--pod=pod").lines == ["served", NO_CAPABILITIES]
    finally:
        podman.cli("pod", "rm", "--force", "--time=0", "pod")
