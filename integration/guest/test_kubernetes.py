"""Pods under a real kubelet, set up by `install containerd` and the manifests in deploy/kubernetes."""

import json
import tempfile
from pathlib import Path

import pytest
from guest_engines import USER
from lab import AGENT, NESTED, OFF, SERVICE, STRICT, execute
from node import MANIFESTS, STATE, Node, container
from protections import HARDENED, PROBE, protections

PROBE_AND_STAY = ["sh", "-ec", '"$@"; exec sleep 3600', "sh", *PROBE]
SCRATCH = {"name": "scratch", "mountPath": "/scratch"}
PATIENT = {"periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 30}


@pytest.fixture(scope="module")
def host(cluster):
    """Host directories of an ordinary user."""
    path = Path(tempfile.mkdtemp(dir=USER.home))
    for name in ("project", "data/part"):
        (path / name).mkdir(parents=True)
        (path / name / "file").write_text(name)
        # So that only the mount can stop a write.
        (path / name / "file").chmod(0o666)
    execute(["chown", "-R", USER.ids, path])
    return path


@pytest.fixture(scope="module")
def pod(cluster, host):
    """One Pod with everything in it, since each takes long to start."""
    node = Node()
    node.kubectl("delete", "secret/given", "configmap/given", "--ignore-not-found")
    node.kubectl("create", "secret", "generic", "given", "--from-literal=key=from the secret")
    node.kubectl("create", "configmap", "given", "--from-literal=key=from the config map")
    volumes = {
        "scratch": {"emptyDir": {}},
        "memory": {"emptyDir": {"medium": "Memory"}},
        "project": {"hostPath": {"path": str(host / "project")}},
        "data": {"hostPath": {"path": str(host / "data")}},
        "secret": {"secret": {"secretName": "given"}},
        "config": {"configMap": {"name": "given"}},
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes] + [
        {"name": "data", "mountPath": "/data-part", "subPath": "part"},
        {"name": "scratch", "mountPath": "/scratch-part", "subPath": "part"},
        {"name": "config", "mountPath": "/etc/setting", "subPath": "key"},
    ]
    main = container(
        "main", PROBE_AND_STAY, "debian", workingDir="/project", volumeMounts=mounts,
        readinessProbe={"httpGet": {"port": 80, "path": "/from-init"}, **PATIENT},
        startupProbe={"exec": {"command": ["touch", "/tmp/probed"]}, **PATIENT},
    )  # fmt: skip
    init = container("init", "echo from init >/scratch/from-init", volumeMounts=[SCRATCH])
    sidecar = container(
        "sidecar", "exec httpd -f -p 80 -h /scratch", volumeMounts=[SCRATCH], restartPolicy="Always",
        livenessProbe={"tcpSocket": {"port": 80}, **PATIENT},
    )  # fmt: skip
    pod = node.pod(main, initContainers=[init, sidecar], volumes=[{"name": name, **v} for name, v in volumes.items()])
    yield pod.wait_ready()
    node.remove_pods()


def test_container_is_hardened(pod):
    assert protections(pod.logs("--container=main")) == HARDENED


def test_exec_is_hardened(pod):
    assert protections(pod.exec(PROBE).out) == HARDENED


def test_exec_with_a_terminal_and_with_input(pod):
    argv = ["kubectl", f"--kubeconfig={STATE}/kubeconfig", "exec", "-qit", pod.name, "--", "tty"]
    assert "/dev/pts/" in execute(["script", "-qec", " ".join(argv), "/dev/null"]).out
    result = pod.exec("cat; exit 7", "--stdin", stdin="given", check=False)
    assert (result.code, result.out) == (7, "given")


def test_pause_container_and_sidecar_are_hardened(pod):
    statuses = [path.read_text() for path in Path("/proc").glob("[0-9]*/status") if command_of(path) in PAUSE_AND_SIDECAR]
    assert len(statuses) >= 2
    for status in statuses:
        assert {"CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} <= set(status.splitlines())


PAUSE_AND_SIDECAR = (["/bin/sleep", "inf"], ["httpd", "-f"])


def command_of(status):
    try:
        return status.with_name("cmdline").read_text().split("\0")[:2]
    except OSError:
        return None


def test_sidecar_serves_what_the_init_container_wrote_on_a_low_port(pod):
    assert pod.exec("busybox wget -qO- http://localhost/from-init").out == "from init"


def test_probes_ran_and_nothing_restarted(pod):
    pod.exec("test -e /tmp/probed")
    status = pod.status()
    assert [c["restartCount"] for c in status["containerStatuses"] + status["initContainerStatuses"]] == [0, 0, 0]


def test_empty_dirs_are_writable(pod):
    assert pod.exec("echo a >/memory/file; echo b >/scratch-part/file; cat /memory/file /scratch/part/file").lines == ["a", "b"]


def test_host_path_at_the_working_directory_is_written_as_its_owner(pod, host):
    pod.exec("echo new >created; echo more >>file")
    assert (host / "project/created").stat().st_uid == USER.uid
    assert (host / "project/file").read_text() == "projectmore\n"


@pytest.mark.parametrize("path", ["/data/part/file", "/data-part/file"])
def test_other_host_paths_are_read_only(pod, path):
    result = pod.exec(f"cat {path}; echo more >>{path}", check=False)
    assert result.out == "data/part"
    assert "Read-only file system" in result.err


def test_secret_and_config_map(pod):
    assert pod.exec("paste /secret/key /config/key /etc/setting").out.split("\t") == [
        "from the secret",
        "from the config map",
        "from the config map",
    ]


def test_token_is_accepted_by_the_api_server(pod):
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    answer = pod.exec(
        'cd /var/run/secrets/kubernetes.io/serviceaccount; curl -sS --cacert ca.crt --oauth2-bearer "$(cat token)" '
        f"--json '{review}' https://10.99.0.1:6443/apis/authentication.k8s.io/v1/selfsubjectreviews"
    )
    assert json.loads(answer.out)["status"]["userInfo"]["username"] == "system:serviceaccount:default:default"


def test_profile_off_has_none_of_the_protections(node, project):
    project.write("file", "")
    project.expect("file")
    main = container("main", PROBE_AND_STAY, "debian", volumeMounts=[{"name": "data", "mountPath": "/data"}])
    pod = node.pod(main, runtime=OFF, volumes=[{"name": "data", "hostPath": {"path": str(project)}}]).wait_ready()
    assert protections(pod.exec(PROBE).out) == set()
    assert protections(pod.logs()) == set()
    pod.exec("echo more >>/data/file")


def test_termination_log_exit_code_and_both_streams(node):
    pod = node.pod(container("main", "echo out; echo err >&2; printf why >/dev/termination-log; exit 3"))
    ended = pod.wait_ended()["containerStatuses"][0]["state"]["terminated"]
    assert (ended["exitCode"], ended["message"]) == (3, "why")
    assert sorted(pod.logs().splitlines()) == ["err", "out"]


def test_locked_down_pod_with_the_engines_seccomp_profile(node):
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
    command = ["sh", "-ec", 'touch /scratch/file; unshare --user true; exec "$@"', "sh", *PROBE]
    pod = node.pod(
        container("main", command, "debian", securityContext=context, volumeMounts=[SCRATCH]),
        securityContext={"runAsUser": 1000, "runAsNonRoot": True, "fsGroup": 2000, "seccompProfile": {"type": "RuntimeDefault"}},
        volumes=[{"name": "scratch", "emptyDir": {}}],
    )
    assert pod.wait_ended()["phase"] == "Succeeded", pod.logs()
    assert protections(pod.logs()) == HARDENED


@pytest.mark.parametrize(
    ("runtime", "annotations", "allowed"),
    [
        (AGENT, None, ["namespace"]),
        (AGENT, {"construct.profile": "strict"}, []),
        (STRICT, None, []),
        (SERVICE, None, ["image", "namespace"]),
        (NESTED, None, ["namespace", "mount"]),
    ],
    ids=["agent", "annotated", "strict", "service", "nested"],
)
def test_class_selects_its_profile(node, runtime, annotations, allowed):
    acts = {"image": "touch /etc/new", "namespace": "unshare -U true", "mount": "unshare -Urm mount -t tmpfs none /tmp"}
    script = "".join(f"{act} 2>/dev/null && echo {name}; " for name, act in acts.items()) + "true"
    # Without CAP_SETFCAP the kernel does not let uid 0 map itself into a new user namespace.
    user = {"runAsUser": 1000} if runtime == NESTED else {}
    pod = node.pod(container("main", script, securityContext=user), runtime=runtime, annotations=annotations)
    assert pod.wait_ended()["phase"] == "Succeeded", pod.events()
    assert pod.logs().split() == allowed


def test_containerds_apparmor_profile_forbids_user_namespaces_without_us_too(node):
    pod = node.pod(container("main", "unshare -U true"), runtime=OFF)
    assert pod.wait_ended()["phase"] == "Failed"
    assert "Permission denied" in pod.logs()


def test_privileged_pod_fails_with_our_message(node):
    privileged = container("main", "true", securityContext={"privileged": True})
    refused, compared = node.pod(privileged), node.pod(privileged, runtime=OFF)
    event = refused.wait_for_event("Failed")
    assert "a privileged container gives control of the host and cannot be hardened" in event
    assert compared.wait_ended()["phase"] == "Succeeded"


def test_annotation_cannot_loosen(node):
    pod = node.pod(container("main", "true"), annotations={"construct.image": "writable"})
    assert "trust_annotations" in pod.wait_for_event("Failed")


def test_example_pod(node):
    manifest = node.kubectl("create", "--dry-run=client", "--output=json", "--filename", MANIFESTS / "example-pod.yaml")
    pod = node.bind(json.loads(manifest.out))
    assert pod.wait_ended()["phase"] == "Succeeded"
    assert pod.logs().splitlines() == [
        "CapEff:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
        "the project is writable",
        "the image is read-only",
    ]
