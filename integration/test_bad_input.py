"""Bad input gets one clear line, and nothing is left behind."""

import json
from pathlib import Path

import pytest
from lab import CGROUP, RUNC


def traces(bundle):
    def command_line(process):
        try:
            return (process / "cmdline").read_bytes()
        except OSError:
            return b""

    return {
        "state": sorted(bundle.state_root.rglob("*")),
        "cgroups": [path for depth in ("", "*/") for path in Path("/sys/fs/cgroup").glob(f"{depth}{CGROUP[1:]}/{bundle.id}")],
        "mounts": [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if bundle.id in line],
        "processes": [path for path in Path("/proc").glob("[0-9]*") if bundle.id.encode() in command_line(path)],
    }


def refusal(bundle, *args):
    """Checks how the call fails, and gives its message."""
    log = bundle.path / "log.json"
    before = traces(bundle)
    result = bundle.cli("--log", log, "--log-format", "json", *args, check=False)
    assert (result.code, result.out) == (1, ""), result
    assert len(result.err.splitlines()) == 1, result
    entry = json.loads(log.read_text().splitlines()[-1])
    assert entry["level"] == "error" and entry["msg"] in result.err
    assert traces(bundle) == before
    return entry["msg"]


def no_bundle(bundle):
    return ["--bundle", "/no/such/bundle", bundle.id], "/no/such/bundle"


def no_config(bundle):
    (bundle.path / "config.json").unlink()
    return [bundle.id], "config.json"


def broken_json(bundle):
    (bundle.path / "config.json").write_text('{"ociVersion": "1.2.0", "process": {')
    return [bundle.id], "config.json"


def no_rootfs(bundle):
    bundle.spec["root"]["path"] = "no-such-rootfs"
    bundle.save()
    return [bundle.id], "no-such-rootfs"


def no_mount_source(bundle):
    bundle.mount("/no/such/source", "/data", "ro")
    bundle.save()
    return [bundle.id], "/no/such/source"


def no_command(bundle):
    bundle.save(["no-such-program"])
    return [bundle.id], "no-such-program"


def slash_in_id(bundle):
    return ["../escape"], "../escape"


def terminal_without_socket(bundle):
    bundle.spec["process"]["terminal"] = True
    bundle.save()
    return [bundle.id], "console"


@pytest.mark.parametrize(
    "spoil",
    [no_bundle, no_config, broken_json, no_rootfs, no_mount_source, no_command, slash_in_id, terminal_without_socket],
)
def test_create_refuses(make_bundle, project, spoil):
    ours, theirs = make_bundle(), make_bundle(runtime=RUNC)
    for bundle in ours, theirs:
        bundle.use_project(project)
        bundle.save(["true"])
    args, cause = spoil(ours)
    assert cause in refusal(ours, "create", *args)
    assert theirs.cli("create", *spoil(theirs)[0], check=False).code == 1


def test_an_id_that_is_taken_leaves_its_container_alone(bundle):
    bundle.start()
    before = bundle.state()
    assert "exists" in refusal(bundle, "create", bundle.id)
    assert bundle.state() == before
    assert bundle.exec("echo alive").out == "alive"


@pytest.mark.parametrize("command", ["start", "state", "kill", "delete", "ps"])
def test_an_unknown_id(bundle, command):
    assert "does not exist" in refusal(bundle, command, bundle.id)


def test_a_finished_container_leaves_nothing(bundle, project):
    bundle.use_project(project)
    bundle.start(["true"])
    bundle.wait()
    assert traces(bundle)["state"] and traces(bundle)["cgroups"]
    bundle.cli("delete", bundle.id)
    assert not any(traces(bundle).values())


BAD_SETTINGS = {
    "unknown-key": ('imgae = "writable"', ["imgae", "image", "other_mounts"]),
    "unknown-value": ('landlock = "maybe"', ["landlock", "maybe", "required", "best-effort"]),
    "unknown-profile": ('profile = "agnet"', ["agnet", "agent", "strict"]),
    "cycle": ('profile = "a"\n[profiles.a]\nextends = "b"\n[profiles.b]\nextends = "a"', ["extends"]),
    "missing-seccomp-file": ('seccomp = "/no/such/profile.json"', ["seccomp", "/no/such/profile.json"]),
    "broken-toml": ("image = ", []),
}


@pytest.mark.parametrize("case", BAD_SETTINGS)
def test_a_bad_config_file(bundle, case):
    text, words = BAD_SETTINGS[case]
    config = bundle.path / "settings.toml"
    config.write_text(text)
    bundle.save(["true"])
    message = refusal(bundle, "--config", config, "create", bundle.id)
    assert [word for word in [str(config), *words] if word not in message] == [], message


def test_a_config_file_that_others_can_write(bundle):
    config = bundle.path / "settings.toml"
    config.write_text('image = "writable"')
    bundle.flags = ["--config", config]
    bundle.run("touch /etc/new")
    config.chmod(0o666)
    assert str(config) in refusal(bundle, "create", bundle.id)


@pytest.mark.parametrize("where", ["flag", "annotation"])
def test_a_bad_setting_elsewhere(bundle, where):
    if where == "flag":
        bundle.flags = ["--set", "other_mounts=visible"]
    else:
        bundle.annotate("construct.other_mounts", "visible")
    bundle.save(["true"])
    message = refusal(bundle, "create", bundle.id)
    assert all(word in message for word in ("other_mounts", "visible", "hidden", "as-is")), message


def test_the_engine_shows_our_message(engine):
    result = engine.run(["true"], "--pid=host", check=False)
    assert result.code in (125, 126) and "PID namespace" in result.err, result
