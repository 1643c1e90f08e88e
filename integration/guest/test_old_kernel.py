"""Debian 12's Linux 6.1, whose Landlock is the oldest that hardened containers run on."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from lab import OFF, SOURCE, execute
from protections import HARDENED, PROBE, protections

pytestmark = pytest.mark.oldstable
BINFMT = Path("/proc/sys/fs/binfmt_misc")
RISCV = 243


def test_a_container_is_hardened(docker):
    assert os.uname().release.startswith("6.1.")
    assert protections(docker.run(PROBE, image="debian").out) == HARDENED


@pytest.mark.parametrize("place", ["/workspace", "/tmp", "/dev/shm"], ids=["project", "overlayfs", "tmpfs"])
def test_openat2_leaves_no_setuid_program(docker, make_project, place):
    def run(name, **how):
        project = make_project(name)
        project.expect("*")
        command = ["env", "-C", place, "python3", "-c", (SOURCE / "integration/data/fill_setuid.py").read_text()]
        return {line.split()[1] for line in docker.run(command, image="debian", project=project, **how).lines}

    assert run("hardened") == {"plain"}
    assert run("off", runtime=OFF) == {"setuid"}


@pytest.fixture
def emulator(workdir):
    """Registers the host's busybox for RISC-V programs, as `--platform` needs qemu-user to be. It runs them as scripts."""
    shutil.copy("/bin/busybox", workdir / "sh")
    rule = rf":riscv:M:18:\x{RISCV:02x}\x00::{workdir}/sh:F"
    execute(f"mountpoint -q {BINFMT} || mount -t binfmt_misc none {BINFMT}")
    (BINFMT / "register").write_text(rule)
    yield
    (BINFMT / "riscv").write_text("-1")


def test_an_image_of_another_processor_starts_and_is_confined(bundle, emulator):
    # To a shell, the header is one command that is not found.
    header = struct.pack("<16s2H", b"\x7fELF\2\1\1", 2, RISCV)
    script = b"\necho started; /bin/busybox touch /home/dev/planted 2>&1\n"
    (bundle.rootfs / "bin/program").write_bytes(header + script)
    (bundle.rootfs / "bin/program").chmod(0o755)
    # The mounts leave every home writable, so it is Landlock that refuses this one.
    (bundle.rootfs / "home/dev").mkdir(parents=True, exist_ok=True)
    (bundle.rootfs / "home/dev").chmod(0o777)

    result = bundle.run(["program"], check=False)
    assert result.out.startswith("started") and "Permission denied" in result.out, result
    assert "on writing only" in bundle.cli("explain", "--bundle", ".").out
    # In a native image, the rules on reading stay.
    assert "Permission denied" in bundle.run("true; /bin/program", check=False).err
    bundle.runtime = OFF
    assert bundle.run(["program"]).lines == ["started"]
