"""A real Kubernetes control plane, at the hub of a network of the test's own, and Helm."""

import contextlib
import http.client
import json
import os
import secrets
import ssl
import subprocess

import pytest
import yaml

from harness.home import BUILD, ROOT
from harness.network import HUB
from harness.peers import PEERS, is_listening, started
from harness.timing import seconds, wait_for

PROGRAMS = PEERS / "kubernetes/bin"
CHART = ROOT / "deploy/helm"
PORT = 6443
SERVICES = "10.96.0.0/16"

# Nothing here notices that a machine has no kubelet, so a test can make machines by hand.
CONTROLLERS = (
    "deployment,replicaset,disruption,endpointslice,serviceaccount,root-ca-cert-publisher,"
    "garbagecollector,horizontalpodautoscaling"
)


def program(name):
    if name == "promtool":
        return BUILD / "tools" / name
    if not (PROGRAMS / name).exists():
        pytest.skip("Kubernetes and Helm come from conda-forge; install micromamba, and run `make test`")
    return PROGRAMS / name


def attempt(name, *arguments, config=os.devnull, limit=120, **options):
    """Runs helm, kubectl or promtool. It knows of no cluster but the one in `config`."""
    command = [program(name), *map(str, arguments)]
    environment = {"PATH": os.defpath, "HOME": os.path.dirname(config), "KUBECONFIG": str(config)}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=seconds(limit), **options
    )


def run(name, *arguments, **options):
    result = attempt(name, *arguments, **options)
    assert result.returncode == 0, f"{name} {arguments}: {result.stdout} {result.stderr}"
    return result.stdout


def with_values(example):
    """Options for one of the chart's examples, and then for more values on stdin."""
    return f"--values={CHART}/ci/{example}-values.yaml", "--values=-"


def render(example, **values):
    """The chart's objects, by kind and name."""
    text = run("helm", "template", "airlock", CHART, *with_values(example), input=json.dumps(values))
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.token = secrets.token_hex(16)
        self.ca = folder / "apiserver.crt"
        self.config = folder / "kubeconfig"

    @classmethod
    @contextlib.contextmanager
    def started(cls, folder):
        """Call it within own_network(), as its ports are fixed."""
        cluster = cls(folder)
        with contextlib.ExitStack() as stack:

            def start(name, *options):
                log = stack.enter_context(open(folder / f"{name}.log", "wb"))
                return stack.enter_context(started(program(name), *options, stdout=log, stderr=log))

            start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
            server = start("kube-apiserver", *cluster.prepare_server())
            wait_for(lambda: server.poll() is not None or cluster.is_ready(), "kube-apiserver", 60)
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-3000:]

            cluster.write_config()
            common = f"--kubeconfig={cluster.config}", "--secure-port=0", "--leader-elect=false"
            own = f"--controllers={CONTROLLERS}", f"--root-ca-file={cluster.ca}", "--kube-api-qps=200"
            start("kube-controller-manager", *common, *own, f"--flex-volume-plugin-dir={folder}/plugins")
            start("kube-scheduler", *common)
            yield cluster

    def prepare_server(self):
        key, users = self.folder / "accounts.key", self.folder / "users.csv"
        subprocess.run(["openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", key], check=True)
        users.write_text(f"{self.token},admin,admin,system:masters\n")
        return [
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={HUB}",
            f"--secure-port={PORT}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={users}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-cluster-ip-range={SERVICES}",
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def write_config(self):
        server = {"server": f"https://{HUB}:{PORT}", "certificate-authority": self.ca.name}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))

    def is_ready(self):
        with contextlib.suppress(OSError):
            return is_listening(PORT) and self.request("GET", "/readyz")[0] == 200
        return False

    def request(self, method, path, body=None):
        """Returns the status, the body and the headers."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        context = ssl.create_default_context(cafile=self.ca)
        connection = http.client.HTTPSConnection(HUB, PORT, context=context, timeout=seconds(60))
        with contextlib.closing(connection):
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers

    def __call__(self, method, path, body=None):
        status, text, _ = self.request(method, path, body)
        assert status < 300, text
        return json.loads(text)

    def add_machine(self, name, **labels):
        """One with no kubelet."""
        room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "100"}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}}
        self("POST", "/api/v1/nodes", {"metadata": metadata, "status": {"allocatable": room}})


class Release:
    """The chart, as the release `airlock` in a new namespace."""

    def __init__(self, cluster, namespace, example="minimal", **values):
        self.cluster, self.namespace, self.example, self.values = cluster, namespace, example, values
        cluster("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})

    def run(self, name, *arguments, **options):
        return run(name, f"--namespace={self.namespace}", *arguments, config=self.cluster.config, **options)

    def apply(self, *options):
        """Installs or upgrades it, and returns what Helm prints."""
        arguments = "upgrade", "--install", "airlock", CHART, *with_values(self.example), *options
        return self.run("helm", *arguments, input=json.dumps(self.values))

    def path(self, tail, group="api/v1"):
        return f"/{group}/namespaces/{self.namespace}/{tail}"

    def get(self, tail, group="api/v1"):
        return self.cluster("GET", self.path(tail, group))

    def pods(self, component):
        return self.get(f"pods?labelSelector=app.kubernetes.io/component={component}")["items"]

    def await_pods(self, component, count):
        return wait_for(
            lambda: len(pods := self.pods(component)) == count and pods, f"{count} {component} pods"
        )

    def settings(self, component):
        return yaml.safe_load(self.get(f"configmaps/airlock-{component}")["data"]["config.yaml"])


def name_of(item):
    return item["metadata"]["name"]
