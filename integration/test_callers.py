"""What engines send and the runtime spec demands, beyond everyday use."""

import json

import pytest
from lab import AGENT, BIN, OFF, OWNER, execute, wrapper
from lab.cgroups import FORK_12, limit, value


def test_podmans_unlimited_pids(podman):
    """Podman 4 writes -1 as 0."""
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


def test_podmans_probe_for_restoring_into_a_pod(bundle):
    assert "requires an argument" in bundle.cli("restore", "--lsm-mount-context", check=False).err


def test_the_report_of_a_rootless_container_goes_where_its_user_keeps_data(rootless):
    """Podman gives `delete` no variable but XDG_RUNTIME_DIR."""
    elsewhere = f"XDG_DATA_HOME={OWNER.home}/elsewhere"
    at_create = f'case " $* " in *" create "*) export {elsewhere};; esac; exec "$0" "$@"'
    container = rootless.start("true", runtime=wrapper("sh", "-c", at_create, BIN / AGENT))
    full_id = container.inspect("ID")
    rootless.remove_containers()
    execute(["env", elsewhere, BIN / AGENT, "report", full_id], user=OWNER)
    assert (OWNER.home / "elsewhere/construct-runc/reports.jsonl").exists()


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


def test_empty_values_are_absent_ones_as_in_go(bundle):
    linux = bundle.spec["linux"]
    linux["namespaces"].remove({"type": "uts"})
    bundle.spec.update(hostname="", domainname="")
    linux["seccomp"] = {"defaultAction": ""}
    assert bundle.run("grep Seccomp: /proc/self/status").out.split() == ["Seccomp:", "2"]
    linux["seccomp"]["syscalls"] = [{"names": ["chmod"], "action": "SCMP_ACT_ERRNO"}]
    assert "defaultAction" in bundle.run("true", check=False).err


def test_a_cgroup_mount_can_be_recursively_read_only(make_bundle):
    bundle = make_bundle(runtime=OFF)
    (mount,) = (mount for mount in bundle.spec["mounts"] if mount["type"] == "cgroup")
    for option in "rw", "ro":
        mount["options"] = ["r" + option]
        assert bundle.run("grep /sys/fs/cgroup /proc/mounts | cut -d' ' -f4 | cut -c-2 | sort -u").out == option


def test_a_network_device_may_get_its_name_from_a_template(bundle):
    execute("ip link add moved0 type veth peer name moved1; ip address add 192.0.2.1/24 dev moved0")
    bundle.spec["linux"]["netDevices"] = {"moved0": {"name": "eth%d"}, "moved1": {"name": "other"}}
    shown = bundle.run("ip address show eth0; ip link show other").out
    assert "192.0.2.1/24" in shown and shown.count(",UP") == 2


NOFILE = {"type": "RLIMIT_NOFILE", "soft": 64, "hard": 64}


@pytest.mark.parametrize(
    "place, field, cause",
    [
        (None, {"ociVersion": "2.0.0"}, "ociVersion"),
        ("root", {"path": ""}, "root.path"),
        ("process", {"rlimits": [NOFILE, NOFILE]}, "RLIMIT_NOFILE twice"),
        (None, {"hooks": {"createContainer": [{"path": "bin/true"}]}}, "must be absolute"),
        (None, {"hooks": {"poststop": [{"path": "/bin/true", "timeout": 0}]}}, "greater than zero"),
        ("linux", {"devices": [{"path": "/etc/passwd", "type": "c", "major": 1, "minor": 3}]}, "no device is there"),
        ("linux", {"namespaces": [{"type": "mount"}, {"type": "uts", "path": "uts"}]}, "must be absolute"),
    ],
)
def test_what_the_runtime_spec_forbids_is_refused(bundle, place, field, cause):
    (bundle.spec[place] if place else bundle.spec).update(field)
    refused = bundle.run("echo ran", check=False)
    assert (refused.code, refused.out) == (1, "") and cause in refused.err
