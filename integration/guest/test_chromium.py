"""Chromium keeps its own sandbox under AppArmor and Linux 6.12."""

import pytest
from lab import OFF

USER = ("--user=1000:1000", "--network=none")
SHOW_SANDBOX = [
    "chromium", "--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--allow-chrome-scheme-url", "--dump-dom", "chrome://sandbox",
]  # fmt: skip


def assert_sandboxed(engine):
    page = engine.run(SHOW_SANDBOX, *USER, image="debian", timeout=600).out
    assert "You are adequately sandboxed" in page


def assert_no_sandbox_when_off(docker):
    result = docker.run(SHOW_SANDBOX, *USER, image="debian", runtime=OFF, check=False, timeout=600)
    assert result.code and "No usable sandbox" in result.err


def test_sandbox_starts_under_docker(docker):
    assert_sandboxed(docker)


@pytest.mark.slow
def test_sandbox_starts_under_rootless_podman(rootless):
    assert_sandboxed(rootless)


@pytest.mark.slow
def test_dockers_own_filter_leaves_no_sandbox(docker):
    assert_no_sandbox_when_off(docker)
