"""`construct-runc sandbox`: no engine, no image, no root."""

import os
import socket

import pytest
from lab import GIT_WORK, OWNER, ROOT, Project, Terminal, execute


@pytest.fixture(params=[OWNER, ROOT], ids=lambda user: user.name)
def user(request):
    return request.param


@pytest.fixture
def sandbox(project, user):
    def run(script, *options, cwd=project, **how):
        Project.watch_all()
        return execute(["construct-runc", "sandbox", *options, "--", "sh", "-ec", script], user=user, cwd=cwd, **how)

    return run


def test_it_is_hardened_and_not_root(sandbox):
    result = sandbox("id -u; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f 2")
    assert result.lines[0] != "0"
    assert result.lines[1:] == ["0" * 16] * 5 + ["1", "2"]
    assert result.err == ""


def test_it_commits_in_the_project_from_a_subdirectory(sandbox, project):
    project.write("src/old", "")
    project.git_init()
    project.expect("new", *GIT_WORK)
    sandbox("test -f old; touch ../new /tmp/new ~/new; git add -A; git commit -qm second", cwd=project / "src")
    assert project.git("log", "-1", "--format=%s") == "second"
    assert (project / "new").stat().st_uid == OWNER.uid
    assert not (OWNER.home / "new").exists()


def test_root_can_work_in_a_project_that_root_owns(make_project):
    project = make_project("roots", ROOT)
    project.expect("new")
    Project.watch_all()
    execute(["construct-runc", "sandbox", "touch", "new"], cwd=project)
    assert (project / "new").stat().st_uid == 0


def test_no_file_capability_can_be_left_in_a_project_that_root_owns(make_project):
    project = make_project("roots", ROOT)
    file = project.write("file", "")
    # Revision 2, granting NET_BIND_SERVICE.
    script = "import os, struct; os.setxattr('file', 'security.capability', struct.pack('5I', 2 << 24, 1 << 10, 0, 0, 0))"
    act = ["sandbox", "--", "unshare", "-Ur", "/usr/bin/python3", "-c", script]
    assert "not supported" in execute(["construct-runc", *act], cwd=project, check=False).err
    assert os.listxattr(file) == []
    execute(["construct-runc", "sandbox", "--", "sh", "-ec", "cp -a file copy; sed -i s/a/b/ copy; rm copy"], cwd=project)
    execute(["construct-runc", "--set", "setuid_files=true", *act], cwd=project)
    assert os.listxattr(file) == ["security.capability"]


def test_the_rest_of_the_host_is_out_of_reach(sandbox, project, make_project, user):
    sibling = make_project("sibling")
    sibling.write("file", "", mode=0o666)
    project.git_init()
    project.host("echo private >~/private")
    acts = [f"cat {sibling}/file", f"touch {sibling}/file", f"cat {OWNER.home}/private", "touch .git/config"]
    if user is ROOT:
        # The lab's /etc is its own overlay.
        acts += ["head -c 0 /etc/shadow", "touch /etc/new"]
    for act in acts:
        execute(act, user=user, cwd=project)
        denied = sandbox(f"echo started; {act}", check=False)
        assert denied.out == "started" and denied.code != 0, denied


def test_the_network_is_loopback_only_unless_asked(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"bash -c ': </dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        assert "Connection refused" in sandbox(connect, check=False).err
        sandbox(connect, "--network", "host")


def test_stdin_and_the_exit_status_pass_through(sandbox):
    result = sandbox("tr a-z A-Z; exit 42", stdin="piped", check=False)
    assert (result.out, result.code) == ("PIPED", 42)


def test_without_a_command_it_opens_a_shell(project, user):
    Project.watch_all()
    terminal = Terminal(["construct-runc", "sandbox"], user=user, cwd=project)
    terminal.expect("$ ")
    terminal.send("test -t 0 && echo $((6 * 7)) in $PWD; exit 3")
    terminal.expect(f"42 in {project}")
    assert terminal.wait() == 3


def test_a_whole_home_is_refused_as_the_project(sandbox):
    refused = sandbox("echo started", cwd=OWNER.home, check=False)
    assert refused.code != 0 and refused.out == ""
    assert str(OWNER.home) in refused.err
