"""What engines send and expect, beyond everyday use: their flags, environments and older meanings."""

import json

import pytest
from lab import AGENT, BIN, OWNER, execute
from lab.cgroups import FORK_12, limit, value


def test_podmans_unlimited_pids(podman):
    """Podman 4 and 5 write -1 as 0."""
    podman.run(FORK_12, "--pids-limit=-1")


@pytest.mark.parametrize("version, at_create, updated", [("1.0.2-dev", "max", "20"), ("1.2.1", "max", "20"), ("1.3.0", "1", "1")])
def test_zero_pids_is_a_limit_from_spec_1_3(bundle, version, at_create, updated):
    bundle.spec["ociVersion"] = version
    limit(bundle, pids={"limit": 0})
    bundle.start()
    assert value(bundle, "pids.max") == at_create
    for count in 20, 0:
        bundle.cli("update", "--resources=-", bundle.id, stdin=json.dumps({"pids": {"limit": count}}))
    assert value(bundle, "pids.max") == updated


@pytest.mark.parametrize(
    "line, cause",
    [
        ("checkpoint --image-path i --work-path w --leave-running --tcp-established --leave-running", "container does not exist"),
        ("restore --image-path i --work-path w --detach --pid-file p -no-subreaper --bundle /no/such", "/no/such/config.json"),
        ("restore --bundle /no/such --pid-file p --detach --image-path i --tcp-close", "/no/such/config.json"),
    ],
    ids=["podman-leave-running", "containerd-restore", "podman-tcp-close"],
)
def test_checkpoint_flags_as_engines_spell_them(bundle, line, cause):
    assert cause in bundle.cli(*line.split(), bundle.id, check=False).err


@pytest.mark.parametrize(
    "env, root",
    [
        # Root's Podman in a system container keeps its environment for `create` alone.
        (["USER=root", "XDG_RUNTIME_DIR="], "/run"),
        (["XDG_RUNTIME_DIR="], "/run"),
        # So does a rootless one.
        (["USER=owner", "XDG_RUNTIME_DIR=/run/own"], "/run/own"),
        (["XDG_RUNTIME_DIR=/run/own"], "/run/own"),
    ],
)
def test_the_default_root_in_a_user_namespace_does_not_depend_on_a_stripped_environment(env, root):
    script = f"""
        cd {BIN}; mount -t tmpfs none /run; mkdir -p {root}/construct-runc/one
        env -i {" ".join(env)} ./{AGENT} delete one; ls {root}/construct-runc"""
    assert execute(["unshare", "--map-root-user", "--mount", "sh", "-ec", script], user=OWNER).out == ""


def test_a_device_rule_may_leave_out_its_access(bundle):
    limit(bundle, devices=[{"allow": False}])
    assert bundle.run("head -c 1 /dev/zero | wc -c").out == "1"


NOFILE = {"type": "RLIMIT_NOFILE", "soft": 64, "hard": 64}


@pytest.mark.parametrize(
    "place, field, cause",
    [
        (None, {"ociVersion": "2.0.0"}, "ociVersion"),
        ("root", {"path": ""}, "root.path"),
        ("process", {"rlimits": [NOFILE, NOFILE]}, "RLIMIT_NOFILE twice"),
        (None, {"hooks": {"createContainer": [{"path": "bin/true"}]}}, "must be absolute"),
        (None, {"hooks": {"poststop": [{"path": "/bin/true", "timeout": 0}]}}, "greater than zero"),
        ("linux", {"namespaces": [{"type": "mount"}, {"type": "uts", "path": "uts"}]}, "must be absolute"),
    ],
)
def test_what_the_runtime_spec_forbids_is_refused(bundle, place, field, cause):
    (bundle.spec[place] if place else bundle.spec).update(field)
    refused = bundle.run("echo ran", check=False)
    assert (refused.code, refused.out) == (1, "") and cause in refused.err
