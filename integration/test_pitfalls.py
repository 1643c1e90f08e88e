"""Faults that users of other sandboxes have met. Those of browsers and of a missing Landlock have their own files."""

import json
import os

import pytest
from lab import GIT_WORK, OFF, OWNER, SOURCE, Terminal, execute

CLONE3, FACCESSAT2 = 435, 439
ERRNO_OF = (
    "import ctypes, errno; ctypes.CDLL(None, use_errno=True).syscall({}, 0, 0, 0, 0);"
    "print(errno.errorcode[ctypes.get_errno()])"
)


def test_clone3_gets_enosys_so_threads_start(engine):
    script = ERRNO_OF.format(CLONE3) + "; import threading; threading.Thread(target=print, args=['thread']).start()"
    assert engine.run(["python3", "-c", script], image="debian").lines == ["ENOSYS", "thread"]


def test_an_old_allow_list_starts_and_newer_calls_get_enosys(docker, workdir):
    stock = json.loads((SOURCE / "tests/fixtures/specs/docker20-init.json").read_text())["linux"]["seccomp"]
    newer = ("statx", "rseq", "openat2", "faccessat2", "close_range", "landlock", "pidfd", "clone3", "epoll_pwait2",
             "io_uring", "futex_waitv", "process_m", "memfd_secret", "io_pgetevents", "pkey")  # fmt: skip
    names = {name for rule in stock["syscalls"] for name in rule["names"]}
    allowed = {"names": [name for name in names if not name.startswith(newer) and "time64" not in name]}
    profile = workdir / "old.json"
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [allowed | {"action": "SCMP_ACT_ALLOW"}]}))
    script = f"bash -c 'test -r /etc/passwd'; python3 -c '{ERRNO_OF.format(FACCESSAT2)}'"
    assert docker.run(script, f"--security-opt=seccomp={profile}", image="debian").out == "ENOSYS"


def test_protective_mounts_keep_locked_flags_in_a_user_namespace(make_bundle, make_project, workdir):
    (workdir / "locked").mkdir()
    execute(["mount", "-t", "tmpfs", "-o", "nosuid,nodev,noatime", "tmpfs", workdir / "locked"])
    project, data = make_project("locked/project"), make_project("locked/data")
    project.git_init()
    project.expect("new")
    bundle = make_bundle(user=OWNER)
    bundle.use_project(project)
    bundle.mount(data, "/data")
    assert bundle.run("touch new; touch .git/config /data/new", check=False).err.count("Read-only file system") == 2


def test_a_nested_user_namespace_can_write_its_id_map(engine):
    assert engine.run("unshare -Ur id -u", "--user=1000").out == "0"


def test_chroot_works_inside_a_nested_namespace_without_the_capability(engine):
    result = engine.run("unshare -Ur chroot / echo inside; ! chroot / true", "--user=1000", "--cap-drop=ALL")
    assert result.out == "inside"


def test_proc_sys_stays_read_only(docker):
    assert "Read-only" in docker.run("echo 1 >/proc/sys/net/ipv4/ip_forward", check=False).err


def test_links_and_renames_cross_directories(docker, project):
    script = "for place in . /tmp ~; do (cd $place; mkdir d; touch f; ln f d/f; rm -r d f); done"
    docker.run(script, project=project)


def test_a_file_replaced_by_rename_stays_readable(docker, project, make_project):
    data = make_project("data")
    data.write("file", "old")
    data.expect("file")
    container = docker.start(["sleep", "600"], "-v", f"{data}:/data:ro", project=project)
    os.rename(data.write("next", "new"), data / "file")
    assert container.exec("cat /data/file").out == "new"


@pytest.mark.parametrize("uid", [0, OWNER.uid])
@pytest.mark.parametrize("how", ["| cat", "> out; cat out"], ids=["pipe", "host-file"])
def test_reopening_the_stdout_of_the_runtime(bundle, uid, how):
    bundle.spec["process"]["user"] = {"uid": uid, "gid": uid}
    bundle.save("echo reopened >/dev/stdout")
    assert execute(["sh", "-c", f'"$@" {how}', "sh", *bundle.argv("run", bundle.id)], cwd=bundle.path).out == "reopened"


@pytest.mark.parametrize("own_terminal", [True, False])
def test_reopening_a_terminal(bundle, own_terminal):
    bundle.spec["process"]["terminal"] = own_terminal
    bundle.save("read line; echo got $line >/dev/stdout")
    terminal = Terminal(bundle.argv("run", bundle.id), cwd=bundle.path)
    terminal.send("typed")
    terminal.expect("got typed")
    assert terminal.wait() == 0


def test_typing_into_the_terminal_is_denied(docker):
    script = ["python3", "-c", "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b' ')"]
    assert "PermissionError" in docker.run(script, "-t", "--cap-add=SYS_ADMIN", image="debian", check=False).out
    docker.run(script, "-t", "--cap-add=SYS_ADMIN", image="debian", runtime=OFF)


def test_a_child_reads_its_own_proc(docker):
    assert docker.run("sh -c 'grep -c stack /proc/self/maps'; true").out == "1"


def test_a_linked_worktree_without_its_git_directory_gets_a_notice_and_no_mount(docker, project, make_project):
    main = make_project("main")
    main.git_init()
    main.git("worktree", "add", project)
    assert f"{main}/.git" in docker.run(f"test ! -e {main}", project=project).err


def test_a_git_file_cannot_claim_a_repository_that_does_not_point_back(docker, project, make_project):
    main, linked = make_project("main"), make_project("linked")
    main.git_init()
    main.git("worktree", "add", linked)
    project.write(".git", (linked / ".git").read_text())
    result = docker.run(f"touch {main}/.git/new", "-v", f"{main}/.git:{main}/.git", project=project, check=False)
    assert "Read-only file system" in result.err


def test_push_works_and_says_that_it_cannot_record_the_upstream(docker, project):
    project.git_init()
    project.git("remote", "add", "origin", "/tmp/remote")
    project.expect(*GIT_WORK)
    script = "git init -q --bare /tmp/remote; git push -qu origin main || true; git -C /tmp/remote log --format=%s main"
    result = docker.run(script, image="debian", project=project)
    assert result.out == "first"
    assert "could not write config file" in result.err


def test_absent_control_files_get_no_mount_points(engine, project):
    project.git_init()
    project.host("rm -r .git/hooks; git config core.hooksPath absent/hooks; git config include.path ../absent.config")
    engine.start(project=project)
    assert project.changes() == []


def test_delete_names_a_control_file_that_appeared(bundle, project):
    project.git_init()
    project.expect(".git/commondir")
    bundle.use_project(project)
    bundle.start("echo . >.git/commondir")
    bundle.wait()
    assert ".git/commondir" in bundle.cli("delete", bundle.id).err
