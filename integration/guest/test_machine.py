"""The guest is the kind of host that the other tests say they ran on."""

import ctypes
import json
from pathlib import Path

import pytest


def landlock_abi():
    create_ruleset, version = 444, 1
    return ctypes.CDLL(None).syscall(create_ruleset, None, ctypes.c_size_t(0), version)


def test_stable_kernel_has_landlock_abi_6():
    assert landlock_abi() == 6


@pytest.mark.backports
def test_backports_kernel_can_audit_landlock():
    assert landlock_abi() >= 7
    assert "audit=1" in Path("/proc/cmdline").read_text().split()


def test_docker_26_uses_systemd_cgroup_v2_and_apparmor(docker):
    info = json.loads(docker.cli("info", "--format={{json .}}").out)
    assert info["ServerVersion"].startswith("26.")
    assert (info["CgroupDriver"], info["CgroupVersion"]) == ("systemd", "2")
    assert "name=apparmor" in info["SecurityOptions"]


def test_rootless_podman_uses_systemd(rootless):
    host = json.loads(rootless.cli("info", "--format=json").out)["host"]
    assert (host["cgroupManager"], host["security"]["rootless"]) == ("systemd", True)
