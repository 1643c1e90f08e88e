"""A one-node cluster: etcd, kube-apiserver, kubelet and containerd. Pods are bound to it without a scheduler."""

import hashlib
import io
import itertools
import json
import secrets
import shutil
import ssl
import tarfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guest_engines import PATH
from lab import AGENT, OFF, SOURCE, Project, Result, execute
from lab.host import Command, Word, words

MANIFESTS = SOURCE / "deploy/kubernetes"
STATE = Path("/var/lib/node")
ADDRESS = "10.99.0.1"
SERVER = f"https://{ADDRESS}:6443"
NAMESPACE = "api/v1/namespaces/default"
UNITS = ["kubelet", "kube-apiserver", "etcd"]
CRI = 'plugins."io.containerd.grpc.v1.cri"'

# A node as an administrator has it before our `install`, and the profile that tests compare with.
CONTAINERD = f"""version = 2

[{CRI}]
sandbox_image = "localhost/pause:1"

[{CRI}.cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{STATE}/cni"

[{CRI}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}

[{CRI}.containerd.runtimes.{OFF}]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true, BinaryName = "/usr/local/bin/{OFF}" }}
"""

_serial = itertools.count()


def _save(name: str, content: Any) -> Path:
    path = STATE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def _import_image(base: str, names: list[str], **config: Any) -> None:
    layer = Path(f"/var/lib/images/{base}.tar").read_bytes()
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    image = {"architecture": "amd64", "os": "linux", "config": {"Env": [PATH], **config}, "rootfs": rootfs}
    manifest = [{"Config": "image.json", "RepoTags": names, "Layers": ["layer.tar"]}]
    files = {"layer.tar": layer, "image.json": json.dumps(image).encode(), "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(STATE / "image.tar", "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    execute(["ctr", "--namespace=k8s.io", "images", "import", STATE / "image.tar"])


def _serve(program: str, *arguments: Word) -> None:
    path = shutil.which(program)
    assert path, f"{program} is missing: run hack/guest with --kubernetes"
    execute(["systemd-run", "--collect", f"--unit={program}", "--property=Restart=on-failure", path, *arguments])


def container(name: str, command: Command, image: str = "busybox", **fields: Any) -> dict[str, Any]:
    """A Pod's container. `fields` are further fields of it, such as `volumeMounts`."""
    programs = [{"name": "usr", "mountPath": "/usr", "readOnly": True}] if image == "debian" else []
    fields["volumeMounts"] = programs + fields.get("volumeMounts", [])
    return {"name": name, "image": f"localhost/{image}:1", "command": words(command), **fields}


class Node:
    """Starts the cluster, unless a kept guest has it running."""

    def __init__(self) -> None:
        self._pods: list[str] = []
        if execute(["systemctl", "is-active", "kubelet"], check=False).code:
            self.stop()
            shutil.rmtree(STATE, ignore_errors=True)
            self._start_containerd()
            self._start_control_plane()
            self._start_kubelet()

    def stop(self) -> None:
        execute(["systemctl", "stop", *UNITS], check=False)

    def kubectl(self, *args: Word, **how: Any) -> Result:
        Project.watch_all()
        return execute(["kubectl", f"--kubeconfig={STATE}/kubeconfig", *args], **{"timeout": 300, **how})

    def api(self, path: str, manifest: dict[str, Any] | None = None) -> Any:
        """Gets or creates an object, without the seconds that kubectl takes to start."""
        token = (STATE / "tokens").read_text().split(",")[0]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        body = json.dumps(manifest).encode() if manifest else None
        request = urllib.request.Request(f"{SERVER}/{path}", body, headers)
        with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=STATE / "certificate")) as reply:
            return json.load(reply)

    def bind(self, manifest: dict[str, Any]) -> "Pod":
        """Creates a Pod from a whole manifest, on this node."""
        manifest["spec"]["nodeName"] = "guest"
        Project.watch_all()
        self.api(f"{NAMESPACE}/pods", manifest)
        self._pods.append(manifest["metadata"]["name"])
        return Pod(self, self._pods[-1])

    def pod(self, *containers: Any, runtime: str = AGENT, annotations: Any = None, **spec: Any) -> "Pod":
        """Creates a Pod of the RuntimeClass `runtime`. `spec` holds further fields of its spec."""
        spec["volumes"] = [{"name": "usr", "hostPath": {"path": "/usr"}}, *spec.get("volumes", [])]
        defaults = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "runtimeClassName": runtime}
        metadata = {"name": f"pod{next(_serial)}-{secrets.token_hex(2)}", "annotations": annotations}
        spec = defaults | spec | {"containers": containers}
        return self.bind({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def remove_pods(self) -> None:
        names, self._pods = self._pods, []
        if names:
            self.kubectl("delete", "pods", "--ignore-not-found", "--wait=false", *names)

    def _start_containerd(self) -> None:
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True}
        ipam = {"type": "host-local", "subnet": "10.77.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        _save("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge | {"ipam": ipam}]})
        Path("/etc/containerd/config.toml").write_text(CONTAINERD)
        execute([AGENT, "install", "containerd"])
        execute(["systemctl", "restart", "containerd"])
        _import_image("busybox", ["localhost/pause:1"], Entrypoint=["/bin/sleep", "inf"], User="65535:65535")
        _import_image("busybox", ["localhost/busybox:1", "docker.io/library/busybox:stable"])
        _import_image("debian", ["localhost/debian:1"])

    def _start_control_plane(self) -> None:
        # The API server will not advertise a loopback address.
        execute(f"ip link show node || ip link add node type dummy; ip address replace {ADDRESS}/32 dev node; ip link set node up")
        key, certificate, token = STATE / "key", STATE / "certificate", secrets.token_hex(16)
        execute(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key])
        names = f"subjectAltName=IP:{ADDRESS}"
        execute(["openssl", "req", "-x509", "-key", key, "-subj", "/CN=guest", "-addext", names, "-out", certificate])
        (STATE / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": SERVER, "certificate-authority": str(certificate)}
        _save("kubeconfig", {
            "apiVersion": "v1", "kind": "Config", "current-context": "guest",
            "clusters": [{"name": "guest", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "guest", "context": {"cluster": "guest", "user": "admin"}}],
        })  # fmt: skip

        # Few timers: under emulation even an idle cluster takes a processor.
        _serve("etcd", f"--data-dir={STATE}/etcd", "--unsafe-no-fsync", "--heartbeat-interval=1000", "--election-timeout=5000")
        _serve(
            "kube-apiserver", "--etcd-servers=http://localhost:2379", f"--advertise-address={ADDRESS}",
            f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", f"--token-auth-file={STATE}/tokens",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://guest", "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
            "--enable-priority-and-fairness=false", "--endpoint-reconciler-type=none", "--watch-cache=false",
        )  # fmt: skip
        curl = f"curl --fail --retry 400 --retry-delay 2 --retry-all-errors --cacert {certificate}"
        execute(f"{curl} --oauth2-bearer {token} {SERVER}/readyz", timeout=1200)

        # What the controller manager would make.
        authority = {"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": certificate.read_text()}}
        self.api(f"{NAMESPACE}/configmaps", authority)
        self.api(f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
        self.kubectl("create", "--validate=false", "--filename", MANIFESTS / "runtimeclasses.yaml")
        self.api("apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": OFF}, "handler": OFF})

    def _start_kubelet(self) -> None:
        config = _save("kubelet.json", {
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "address": ADDRESS, "cgroupDriver": "systemd", "runtimeRequestTimeout": "5m",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
        })  # fmt: skip
        _serve("kubelet", f"--config={config}", f"--kubeconfig={STATE}/kubeconfig", f"--node-ip={ADDRESS}", "--housekeeping-interval=60s")
        self.kubectl("wait", "--for=create", "--timeout=240s", "node/guest")
        self.kubectl("wait", "--for=condition=Ready", "--timeout=240s", "node/guest")


@dataclass(frozen=True)
class Pod:
    node: Node
    name: str

    def status(self) -> Any:
        return self.node.api(f"{NAMESPACE}/pods/{self.name}")["status"]

    def events(self) -> str:
        events = self.node.api(f"{NAMESPACE}/events?fieldSelector=involvedObject.name%3D{self.name}")["items"]
        return "\n".join(f"{event['reason']}: {event['message']}" for event in events)

    def _until(self, arrived: Any, timeout: float = 600) -> Any:
        deadline = time.monotonic() + timeout
        while not arrived(status := self.status()):
            assert status["phase"] not in ("Succeeded", "Failed"), f"{status}\n{self.events()}"
            assert time.monotonic() < deadline, f"{status}\n{self.events()}"
            time.sleep(3)
        return status

    def wait_ready(self) -> "Pod":
        self._until(lambda status: any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", [])))
        return self

    def wait_ended(self) -> Any:
        """Waits until no container runs any more, and gives the Pod's status."""
        return self._until(lambda status: status["phase"] in ("Succeeded", "Failed"))

    def wait_for_event(self, text: str) -> str:
        """Waits for an event whose reason or message holds `text`, and gives its line."""
        deadline = time.monotonic() + 300
        while not (found := [line for line in self.events().splitlines() if text in line]):
            assert time.monotonic() < deadline, self.events()
            time.sleep(3)
        return found[0]

    def exec(self, command: Command, *options: Word, **how: Any) -> Result:
        return self.node.kubectl("exec", "--quiet", *options, self.name, "--", *words(command), **how)

    def logs(self, *options: Word) -> str:
        return self.node.kubectl("logs", self.name, *options).out
