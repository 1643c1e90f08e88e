"""The ordinary container, through each engine."""

import json
import time

import pytest
from lab import AGENT, GIT_WORK, OFF, OWNER

PROBE = """
grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
for place in /workspace /tmp /etc /data; do
    if touch $place/new 2>/dev/null; then echo "$place: written"; else echo "$place: denied"; fi
done
"""
HARDENED = {
    **dict.fromkeys(["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"], "0" * 16),
    "NoNewPrivs": "1",
    "Seccomp": "2",
    "/workspace": "written",
    "/tmp": "written",
    "/etc": "denied",
    "/data": "denied",
}


def findings(result):
    return {key: value.strip() for key, value in (line.split(":") for line in result.lines)}


@pytest.fixture
def data(make_project):
    data = make_project("data")
    # So that only the runtime can be what stops a write.
    data.path.chmod(0o777)
    return data


def test_the_first_process_is_hardened(engine, project, data):
    project.expect("new")
    assert findings(engine.run(PROBE, "-v", f"{data}:/data", project=project)) == HARDENED
    assert (project / "new").exists()


@pytest.mark.parametrize("options", [[], ["--privileged"]], ids=["plain", "privileged"])
def test_exec_is_hardened(engine, project, data, options):
    project.expect("new")
    container = engine.start(["sleep", "600"], "-v", f"{data}:/data", project=project)
    assert findings(container.exec(PROBE, *options)) == HARDENED
    assert (project / "new").exists()


def test_off_hardens_nothing(engine, project, data):
    project.expect("new")
    data.expect("new")
    found = findings(engine.run(PROBE, "-v", f"{data}:/data", project=project, runtime=OFF))
    assert int(found["CapEff"], 16) != 0
    assert (found["NoNewPrivs"], found["/etc"], found["/data"]) == ("0", "written", "written")


def test_our_filter_applies_when_the_engine_sends_none(engine):
    for runtime, mode in ((AGENT, "2"), (OFF, "0")):
        result = engine.run("grep Seccomp: /proc/self/status", "--security-opt=seccomp=unconfined", runtime=runtime)
        assert findings(result) == {"Seccomp": mode}


def test_an_ordinary_container_gets_no_notice(engine, project):
    result = engine.run("echo hello", project=project)
    assert (result.out, result.err) == ("hello", "")


def test_interactive_terminal(engine, project):
    terminal = engine.terminal(["sh"], project=project)
    terminal.expect("/workspace # ")
    terminal.send("stty -echo && tty && echo $((6 * 7))")
    terminal.expect("/dev/pts/0\r\n42")
    terminal.send("exit 3")
    assert terminal.wait() == 3


def test_exec_with_a_terminal(engine, project):
    assert engine.start(project=project).exec("stty -echo; tty", "-t").out == "/dev/pts/0"


def test_piped_stdin(engine, project):
    assert engine.run(["tr", "a-z", "A-Z"], stdin="through a pipe\n", project=project).out == "THROUGH A PIPE"


def test_init(engine, project):
    result = engine.run("echo $PPID; grep CapBnd /proc/1/status; cat /proc/1/comm", "--init", project=project)
    assert result.lines[:2] == ["1", "CapBnd:\t" + "0" * 16]
    assert result.lines[2].endswith("-init")


def test_exit_codes(engine, project):
    project.write("text", "not a program\n")
    assert engine.run("exit 42", check=False).code == 42
    assert engine.run(["no-such-program"], check=False).code == 127
    assert engine.run(["/workspace/text"], project=project, check=False).code == 126
    assert engine.start().exec("exit 7", check=False).code == 7


def test_stop_delivers_the_signal(engine, project):
    container = engine.start("trap 'exit 9' TERM; echo ready; sleep 600 & wait", project=project)
    container.wait_for("ready")
    began = time.monotonic()
    engine.cli("stop", "-t", "60", container.name)
    assert time.monotonic() - began < 30
    assert container.inspect("State.ExitCode") == 9


def test_root_commits_and_the_files_belong_to_the_owner(engine, project):
    project.git_init()
    project.expect("src", "src/new", *GIT_WORK)
    script = "test $(id -u) = 0; mkdir src; echo new >src/new; git add -A; git commit -qm second"
    engine.run(script, image="debian", project=project)
    assert project.git("log", "--format=%s").split() == ["second", "first"]
    assert project.git("status", "--porcelain") == ""
    assert {(path.stat().st_uid, path.stat().st_gid) for path in project.path.rglob("*")} == {(OWNER.uid, OWNER.uid)}


def test_a_custom_seccomp_profile_is_never_loosened(engine, workdir):
    profile = workdir / "custom.json"
    denied = {"names": ["mkdir", "mkdirat", "unshare"], "action": "SCMP_ACT_ERRNO"}
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [denied]}))
    script = "mkdir /tmp/new && echo mkdir; unshare -U true && echo unshare; true"
    assert engine.run(script).lines == ["mkdir", "unshare"]
    result = engine.run(script, f"--security-opt=seccomp={profile}")
    assert result.out == ""
    assert result.err.count("Operation not permitted") == 2
