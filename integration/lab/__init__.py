"""What the tests drive: engines, bundles and projects inside hack/lab. See docs/testing.md."""

from lab.bundle import Bundle
from lab.engines import Container, Ctr, Docker, Engine, Podman
from lab.host import BIN, CGROUP, OTHER, OWNER, ROOT, SOURCE, Result, User, execute, wait_until
from lab.project import GIT_WORK, Project
from lab.runtimes import AGENT, NESTED, OFF, RUNC, SERVICE, STRICT, runtime_with, wrapper
from lab.terminal import Terminal

__all__ = [
    "AGENT", "BIN", "CGROUP", "GIT_WORK", "NESTED", "OFF", "OTHER", "OWNER", "ROOT", "RUNC", "SERVICE",
    "SOURCE", "STRICT", "Bundle", "Container", "Ctr", "Docker", "Engine", "Podman", "Project", "Result",
    "Terminal", "User", "execute", "runtime_with", "wait_until", "wrapper",
]  # fmt: skip
