"""Runs the blocks of docs/recipes.md as the project's owner would."""

import os
import re

import pytest
from lab import GIT_WORK, OWNER, SOURCE, Project, execute

JOB = """#!/bin/sh -e
grep -q 'NoNewPrivs:.1' /proc/self/status
if touch .git/hooks/new 2>/dev/null; then exit 1; fi
touch new ~/new
"""
COMMIT = "git add new; git commit -qm second\n"


def recipe(heading, image):
    page = (SOURCE / "docs/recipes.md").read_text()
    block = re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)[1]
    return block.replace("IMAGE", image).replace("COMMAND", "./job")


@pytest.fixture
def follow(project):
    project.git_init()
    project.expect("new", *GIT_WORK)

    def run(lines, job=COMMIT):
        project.write("job", JOB + job, mode=0o755)
        Project.watch_all()
        result = execute(lines, user=OWNER, cwd=project)
        assert (project / "new").stat().st_uid == OWNER.uid
        if COMMIT in job:
            assert project.git("log", "-1", "--format=%s") == "second"
        return result

    return run


@pytest.fixture
def docker(docker):
    """The lab's Docker, with the owner in its group."""
    os.chown("/run/docker.sock", 0, OWNER.uid)
    docker.image("debian")
    yield docker
    os.chown("/run/docker.sock", 0, 0)
    docker.cli("rm", "--force", "construct", "dev", check=False)


def test_clio(docker, follow):
    result = follow(recipe("CLIO", "debian"), COMMIT + "echo saved >/root/.clio/state")
    assert result.err == ""
    assert docker.run("cat /state/state", "-v", "clio-state:/state").out == "saved"


ENTRYPOINT = """
useradd -M -d /home/construct construct; usermod -u $HOST_UID construct
chown -R construct /home/construct /opt/packages
echo 'export AGENT=1' >/etc/profile.d/agent.sh; ln -s /bin/true /usr/bin/agent
exec gosu construct sh -c 'touch /tmp/ready; exec sleep 600'
"""


def test_construct_cli(docker, follow, project):
    project.write("entrypoint", ENTRYPOINT)
    project.host("mkdir -p ~/.config/construct-cli/home; touch ~/.gitconfig")
    image = docker.image("construct", 'CMD ["sh", "-e", "entrypoint"]', base="debian")
    # The engine's client has no way to wait for an entrypoint.
    wait = "docker exec construct timeout 30 sh -c 'until test -e /tmp/ready; do sleep 0.05; done'\n"
    lines = recipe("Construct CLI", image).replace("docker exec", wait + "docker exec")
    follow(lines, COMMIT + "agent; touch /opt/packages/new")
    assert (OWNER.home / ".config/construct-cli/home/new").stat().st_uid == OWNER.uid


def test_development_container(docker, follow):
    follow(recipe("A development container", "debian"))
    docker.cli("exec", "dev", "git", "status")


def test_rootless_podman(rootless, follow):
    # On busybox, because this Podman copies the whole image for keep-id.
    lines = recipe("Rootless Podman", f"--network=none {rootless.image('busybox')}")
    assert follow(lines, "id -u").out == str(OWNER.uid)


def test_playwright(docker, follow, project):
    project.write("playwright.js", (SOURCE / "integration/data/playwright.js").read_text())
    assert "You are adequately sandboxed" in follow(recipe("Playwright", "debian"), "node playwright.js").out


def test_docker_compose(docker, follow, project):
    project.write("compose.yaml", recipe("Docker Compose", "debian"))
    follow("trap 'docker-compose down' EXIT; docker-compose up --exit-code-from agent")


def test_ci_job(docker, follow):
    assert follow("export CI=true\n" + recipe("A CI job", "debian"), COMMIT + "echo $CI").out == "true"
