"""Browsers keep their own sandboxes inside ours."""

import json

import pytest
from lab import OWNER, RUNC, SOURCE

CHROMIUM = (
    "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' --allow-chrome-scheme-url"
)
DIRECTLY = f"{CHROMIUM} --dump-dom file:///workspace/page.html; {CHROMIUM} --dump-dom chrome://sandbox"
SANDBOXED = "You are adequately sandboxed"


@pytest.fixture
def site(project):
    project.write("page.html", "<p id=answer></p><script>answer.textContent = 'rendered ' + 6 * 7</script>")
    for name in ("playwright.js", "firefox.py"):
        project.write(name, (SOURCE / "integration/data" / name).read_text())
    return project


@pytest.mark.parametrize(
    ("script", "rendered"),
    [(DIRECTLY, "rendered 42"), ("node playwright.js", "clicked 42")],
    ids=["directly", "playwright"],
)
def test_chromium_keeps_its_sandbox(engine, site, script, rendered):
    result = engine.run(script, "--user=1000", image="debian", project=site)
    assert rendered in result.out
    assert SANDBOXED in result.out


def test_under_runc_chromium_needs_our_profile(engine, site):
    # Podman's stock profile allows namespaces. It allows chroot only with SYS_CHROOT, which Debian's Podman grants.
    options = ["--user=1000", *(["--cap-drop=SYS_CHROOT"] if engine.program == "podman" else [])]
    stock = engine.run(DIRECTLY, *options, image="debian", project=site, runtime=RUNC, check=False)
    assert stock.code != 0 and "rendered 42" not in stock.out
    assert "No usable sandbox" in stock.err or "sys_chroot" in stock.err

    options.append(f"--security-opt=seccomp={SOURCE}/profiles/chrome.json")
    result = engine.run(DIRECTLY, *options, image="debian", project=site, runtime=RUNC)
    assert "rendered 42" in result.out
    assert SANDBOXED in result.out


def run_firefox(docker, site, user):
    # No network, since Firefox has no one flag that stops its background requests.
    result = docker.run("timeout 90 python3 firefox.py", "--network=none", f"--user={user}", image="debian", project=site)
    return json.loads(result.out)


def test_firefox_keeps_its_sandbox(docker, site):
    seen = run_firefox(docker, site, OWNER.ids)
    assert seen["widths"] == [42]
    assert seen["tabs"]
    for tab in seen["tabs"]:
        assert tab["filters"] > seen["self"]["filters"]
        assert tab["uid_map"] != seen["self"]["uid_map"]


def test_firefox_does_not_hang_as_root(docker, site):
    assert run_firefox(docker, site, "0")["widths"] == [42]
