"""Awkward images and projects change nothing outside the container, and hang nothing."""

import ctypes
import hashlib
import os
import re
import shutil
import threading
from pathlib import Path

import pytest
from lab import AGENT, BIN, OFF, execute

SOON = 30
MEMORY_CAP = ["prlimit", f"--as={512 << 20}"]


@pytest.fixture(params=[AGENT, OFF])
def bundle(request, make_bundle):
    """These hold without the hardening too."""
    return make_bundle(runtime=request.param)


@pytest.fixture
def hardened(make_bundle):
    return make_bundle()


@pytest.fixture
def outside(make_project):
    """A watched directory of the host's that no container is given."""
    outside = make_project("outside")
    outside.write("file", "root:x:0:0::/from-outside:/bin/sh\n")
    outside.mkdir("directory")
    return outside


def replace(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def attempt(bundle, command):
    """The container may run or be refused, but soon, with little memory, and with no mount left."""
    bundle.save(command)
    mounts = Path("/proc/self/mountinfo").read_text().count(str(bundle.path.parent))
    result = execute([*MEMORY_CAP, *bundle.argv("run", bundle.id)], cwd=bundle.path, check=False, timeout=SOON)
    assert result.code == 0 or (result.code == 1 and result.err.splitlines()[-1].startswith("construct-runc: ")), result
    assert Path("/proc/self/mountinfo").read_text().count(str(bundle.path.parent)) == mounts
    assert not (bundle.state_root / bundle.id).exists()
    return result


@pytest.mark.parametrize("target", ["{}/directory", "{}/absent/deep", "../../outside/directory", "../../outside/absent"])
def test_a_link_at_a_mount_target_leads_no_further_than_the_root(bundle, project, outside, target):
    project.write("file", "mounted")
    (bundle.rootfs / "link").symlink_to(target.format(outside))
    bundle.mount(project, "/link", "ro")
    (bundle.rootfs / "other").symlink_to(target.format(outside) + "-2")
    bundle.mount(project / "file", "/other/made/file", "ro")
    assert attempt(bundle, ["cat", "/link/file", "/other/made/file"]).out == "mountedmounted"


@pytest.mark.parametrize("target", ["/link", "/", "/proc", "/proc/sys", "/proc/self/root", "/proc/self/cwd", "/proc/self/fd/3"])
def test_a_mount_target_that_loops_or_covers_the_root_or_proc_is_refused(bundle, project, target):
    (bundle.rootfs / "link").symlink_to(target)
    bundle.mount(project, "/link", "ro")
    assert f"mount {project} at /link" in attempt(bundle, ["true"]).err


@pytest.mark.parametrize("place", ["proc", "sys"])
def test_a_link_at_a_kernel_file_system_is_refused(bundle, outside, place):
    replace(bundle.rootfs / place).symlink_to(outside / "directory")
    assert "mount point must be a directory" in attempt(bundle, ["true"]).err


@pytest.mark.parametrize("has_tmpfs", [True, False])
@pytest.mark.parametrize("place, target", [("dev", "directory"), ("dev/null", "file"), ("dev/ptmx", "file"), ("dev/pts", "directory")])
def test_links_at_and_in_dev(bundle, outside, place, target, has_tmpfs):
    replace(bundle.rootfs / place).symlink_to(outside / target)
    if not has_tmpfs:
        bundle.spec["mounts"] = [mount for mount in bundle.spec["mounts"] if mount["destination"] != "/dev"]
    result = attempt(bundle, "cat /proc/timer_list 2>/dev/null | wc -c")
    # Masks are made from /dev/null, so with a false one there is no container.
    assert result.out == "0" or (not has_tmpfs and "/dev/null" in result.err), result


def make_link(path, outside):
    path.symlink_to(outside / "file")


def make_fifo(path, _):
    os.mkfifo(path)


def make_huge(path, _):
    with path.open("wb") as file:
        file.truncate(64 << 30)


def make_endless(path, _):
    os.mknod(path, 0o020644, os.makedev(1, 5))


def make_loop(path, _):
    path.symlink_to(path.name)


def make_directory(path, _):
    path.mkdir()


def make_binary(path, _):
    path.write_bytes(bytes(range(256)) * 64)


def make_socket(path, _):
    os.mknod(path, 0o140644)


ODD_FILES = [make_link, make_fifo, make_huge, make_endless, make_loop, make_directory, make_binary, make_socket]


@pytest.mark.parametrize("make", ODD_FILES)
def test_an_odd_passwd_and_group(bundle, outside, make):
    for name in ("passwd", "group"):
        make(replace(bundle.rootfs / "etc" / name), outside)
    result = attempt(bundle, "echo $HOME")
    assert result.code == 0 and "from-outside" not in result.out
    bundle.start()
    assert "from-outside" not in bundle.exec("echo $HOME", timeout=SOON).out


@pytest.mark.parametrize("place", ["tmp", "run", "var", "root", "usr/local/cargo"])
def test_a_link_at_a_writable_place_unlocks_nothing_else(hardened, place):
    replace(hardened.rootfs / place).symlink_to("/etc")
    result = attempt(hardened, "touch /etc/new 2>/dev/null || true; echo ran")
    assert result.out == "ran", result
    assert not (hardened.rootfs / "etc/new").exists()


def test_a_target_that_is_swapped_for_a_link_during_set_up(bundle, project, outside):
    real, link = bundle.rootfs / "swapped", bundle.rootfs / "spare"
    real.mkdir()
    link.symlink_to(outside / "directory")
    project.write("file", "mounted")
    for number in range(20):
        bundle.mount(project, f"/swapped/{number}/deep", "ro")
    done, libc, cwd, exchange = threading.Event(), ctypes.CDLL(None), -100, 2

    def swap():
        while not done.is_set():
            libc.renameat2(cwd, bytes(real), cwd, bytes(link), exchange)

    (swapper := threading.Thread(target=swap)).start()
    try:
        results = [attempt(bundle, ["true"]) for _ in range(10)]
    finally:
        done.set()
        swapper.join()
    assert all(result.code == 0 or "/swapped/" in result.err for result in results), results
    assert list((outside / "directory").iterdir()) == []


def test_a_working_directory_outside_the_root(bundle, outside):
    (bundle.rootfs / "link").symlink_to("/proc/self/fd/3")
    for cwd in ["/link", "/proc/self/cwd", "/../../outside", *(f"/proc/self/fd/{number}" for number in range(3, 10))]:
        bundle.spec["process"]["cwd"] = cwd
        bundle.save("pwd -P; ls")
        result = execute(f'exec 3<{outside}; exec {" ".join(bundle.argv("run", bundle.id))}', cwd=bundle.path, check=False)
        assert result.out == "/outside" if cwd.endswith("outside") else (result.code, result.out) == (1, ""), result


def test_no_descriptor_reaches_the_container(bundle, outside):
    def with_open_files(*args):
        line = " ".join(bundle.argv("--log", bundle.path / "log", *args))
        return execute(["bash", "-c", f"exec 3<{outside} 7</ 300<{outside}/file; exec {line}"], cwd=bundle.path)

    bundle.save(["sleep", "3600"])
    with_open_files("create", bundle.id)
    held = Path(f"/proc/{bundle.state()['pid']}/fd")
    assert all(str(fd.readlink()).startswith("socket:") for fd in held.iterdir() if int(fd.name) > 2)
    bundle.cli("start", bundle.id)
    # The fourth is the directory that ls reads.
    assert with_open_files("exec", bundle.id, "ls", "/proc/self/fd").lines == ["0", "1", "2", "3"]
    assert with_open_files("exec", "--preserve-fds", 1, bundle.id, "readlink", "/proc/self/fd/3").out == str(outside)
    assert sorted(fd.name for fd in held.iterdir()) == ["0", "1", "2"]


@pytest.mark.parametrize("starts", [1, 2], ids=["sealed in place", "started over"])
def test_the_binary_that_a_container_can_name_is_not_writable(bundle, workdir, starts):
    bundle.runtime = shutil.copy(BIN / bundle.runtime, workdir)
    digest = lambda: hashlib.sha1(Path(bundle.runtime).read_bytes()).digest()
    before = digest()
    bundle.save(["true"])
    # As on a kernel that cannot change a running process's executable.
    refusal = ["-e", "inject=prctl:error=EINVAL:when=1"] if starts == 2 else []
    execute(["strace", "-o", workdir / "trace", *refusal, *bundle.argv("create", bundle.id)], cwd=bundle.path)
    assert len(re.findall("^execve", (workdir / "trace").read_text(), re.M)) == starts
    pid = bundle.state()["pid"]
    assert bundle.runtime not in Path(f"/proc/{pid}/maps").read_text()
    handle = os.open(f"/proc/{pid}/exe", os.O_PATH)
    bundle.cli("delete", bundle.id)
    # Nothing runs it now, so only the seal is in the way.
    with pytest.raises(OSError, match="Read-only|not permitted"), open(f"/proc/self/fd/{handle}", "ab", 0) as binary:
        binary.write(b"x")
    os.close(handle)
    assert digest() == before
    Path(bundle.runtime).open("ab").close()


GIT_FILES = [".git", ".git/config", ".git/HEAD", ".git/commondir", ".git/hooks", ".git/modules/a/config", ".git/worktrees/a/gitdir"]


@pytest.mark.parametrize("make", ODD_FILES)
def test_what_an_earlier_container_left_in_the_repository(hardened, workdir, outside, make):
    """Unwatched, since a scan would read the huge file."""
    pristine, project = workdir / "pristine", workdir / "project"
    execute(["git", "init", "-q", pristine])
    hardened.use_project(project)
    for name in GIT_FILES:
        shutil.copytree(pristine, replace(project))
        make(replace(project / name), outside)
        names = sorted(project.rglob("*"))
        result = attempt(hardened, f"test ! -e {outside}; touch .git/hooks/new 2>/dev/null || true")
        assert result.code == 0 or "git's control files" in result.err, (name, result)
        assert sorted(project.rglob("*")) == names, name


@pytest.mark.parametrize(
    "setting",
    ["[include]\npath = config", "[include]\npath = {}/file", "[include]\npath = ../fifo", "[core]\nhooksPath = {}/absent",
     "[core]\nhooksPath = ../outside/directory", "[core]\nhooksPath = loop", "[core]\nhooksPath = " + "a/" * 5000],
    ids=range(7),
)  # fmt: skip
def test_a_git_config_that_names_odd_places(hardened, project, outside, setting):
    project.git_init()
    os.mkfifo(project / "fifo")
    (project / "loop").symlink_to("loop")
    project.write(".git/config", setting.format(outside) + "\n")
    hardened.use_project(project)
    result = attempt(hardened, f"test ! -e {outside}; ! touch .git/config 2>/dev/null")
    assert result.code == 0 or "/project" in result.err, result


def test_a_link_left_where_the_next_container_has_a_mount(hardened, project, outside):
    (project / "node_modules").symlink_to(outside / "directory")
    hardened.use_project(project)
    hardened.spec["mounts"].append({"destination": "/workspace/node_modules", "type": "tmpfs", "source": "tmpfs"})
    result = attempt(hardened, "touch /workspace/node_modules/new 2>/dev/null || true; echo ran")
    assert result.out == "ran", result
    assert list((outside / "directory").iterdir()) == []


def test_a_very_deep_project(hardened, workdir):
    execute(["git", "init", "-q", project := workdir / "project"])
    for top in (project, project / ".git"):
        directory = os.open(top, os.O_PATH)
        for _ in range(3000):
            os.mkdir("modules", dir_fd=directory)
            above, directory = directory, os.open("modules", os.O_PATH, dir_fd=directory)
            os.close(above)
        os.close(directory)
    hardened.use_project(project)
    result = attempt(hardened, "! touch .git/config 2>/dev/null")
    assert result.code == 0 or "git's control files" in result.err, result
