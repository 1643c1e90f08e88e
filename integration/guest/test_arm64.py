"""The cross-built runtime on an arm64 kernel, where system calls have other numbers and some do not exist."""

import os
import re
import signal
import struct
from pathlib import Path

import pytest
from guest_engines import USER
from lab import AGENT, OFF, SOURCE, Project, execute, runtime_with
from protections import HARDENED, PROBE, protections
from test_chromium import assert_no_sandbox_when_off, assert_sandboxed

pytestmark = [
    pytest.mark.arm64,
    pytest.mark.skipif(os.uname().machine != "aarch64", reason="needs hack/guest --arch arm64"),
]
EXCHANGE = Path("/mnt/exchange")


def sandbox(command, project, **how):
    Project.watch_all()
    return execute([AGENT, "sandbox", "--", *command], user=USER, cwd=project, **how)


def test_sandbox_is_hardened(project):
    assert protections(sandbox(PROBE, project).out) == HARDENED
    # An ordinary user cannot write to /etc anywhere.
    assert protections(execute(PROBE, user=USER).out) == {"read_only_image"}


def test_sandbox_changes_the_project_and_nothing_else(project, make_project):
    sibling = make_project("sibling")
    sibling.write("file", "")
    project.git_init()
    project.expect("new")
    sandbox(["touch", "new"], project)
    assert (project / "new").stat().st_uid == USER.uid
    for act in (f"cat {sibling}/file", "touch .git/config", "chmod u+s new; chmod u-s new"):
        execute(act, user=USER, cwd=project)
        denied = sandbox(["sh", "-ec", f"echo started; {act}"], project, check=False)
        assert denied.out == "started" and denied.code != 0, denied


def test_container_and_exec_are_hardened(docker):
    assert protections(docker.run(PROBE, image="debian").out) == HARDENED
    assert protections(docker.start(image="debian").exec(PROBE).out) == HARDENED


def test_profile_off_has_none_of_the_protections(docker):
    assert protections(docker.run(PROBE, image="debian", runtime=OFF).out) == set()


def test_chromium_is_sandboxed(docker):
    assert_sandboxed(docker)


def test_chromium_has_no_sandbox_under_dockers_own_filter(docker):
    assert_no_sandbox_when_off(docker)


def aarch32_program(status):
    """An ELF file of one segment, which exits with that status."""
    # mov r0, #status; mov r7, #1, the number of exit; svc 0
    code = struct.pack("<3I", 0xE3A00000 | status, 0xE3A07001, 0xEF000000)
    base, start, executable, arm, eabi5 = 0x10000, 52 + 32, 2, 40, 0x5000000
    header = struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", executable, arm, 1, base + start, 52, 0, eabi5, 52, 32, 1, 0, 0, 0)
    size, load, read_execute = start + len(code), 1, 5
    return header + struct.pack("<8I", load, 0, base, base, size, size, read_execute, 0x1000) + code


def test_a_32_bit_program_runs_only_with_its_setting(docker, project):
    project.write("program", aarch32_program(42), mode=0o755)
    # SIGSYS would leave a core file in the project.
    act = (["./program"], "--ulimit=core=0")
    assert docker.run(*act, project=project, runtime=OFF, check=False).code == 42
    killed = docker.run(*act, project=project, check=False)
    assert killed.code == 128 + signal.SIGSYS and "allow_32bit=true" in killed.err
    assert docker.run(*act, project=project, runtime=runtime_with("--set", "allow_32bit=true"), check=False).code == 42


@pytest.fixture(scope="module")
def fixtures_where_cargo_saw_them():
    checkout = Path((EXCHANGE / "compiled-in").read_text().removesuffix("\n"))
    if not checkout.exists():
        checkout.parent.mkdir(parents=True, exist_ok=True)
        checkout.symlink_to(SOURCE)


@pytest.mark.parametrize("name", sorted(file.stem for file in SOURCE.glob("tests/seccomp_*.rs")))
def test_cargo_tests_pass_and_none_is_skipped(name, fixtures_where_cargo_saw_them):
    result = execute([EXCHANGE / name, "--nocapture"], timeout=1200)
    assert re.search(r"^test result: ok\. [1-9]\d* passed; 0 failed; 0 ignored; 0 measured; 0 filtered out", result.out, re.M), result
    # A test that lacks something says so and then passes.
    assert "skipped:" not in result.out + result.err, result
