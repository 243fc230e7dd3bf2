"""Real nodes enrol by the tokens of a real kube-apiserver, with the chart's accounts, rights and settings."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from harness import host
from harness.fleet import Fleet
from harness.kubernetes import PORT, Cluster, Release
from harness.network import HUB, own_network
from harness.postgres import Postgres, folder_for_nobody
from harness.s3 import S3Server
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

NUMBERS = itertools.count()
MEMORY = 3 << 30


class Pod:
    """An object in the cluster, for tokens to be bound to. Nothing runs it."""

    def __init__(self, release, account):
        self.release, self.account, self.name = release, account, f"pod-{next(NUMBERS)}"
        spec = {"serviceAccountName": account, "containers": [{"name": "c", "image": "none"}]}
        wait_for(
            lambda: release.cluster.request("GET", release.path(f"serviceaccounts/{account}"))[0] == 200,
            account,
        )
        release.cluster("POST", release.path("pods"), {"metadata": {"name": self.name}, "spec": spec})

    def token(self, audiences=("airlock",), is_bound=True):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": self.name} if is_bound else None
        path = self.release.path(f"serviceaccounts/{self.account}/token")
        answer = self.release.cluster(
            "POST", path, {"spec": {"audiences": audiences, "boundObjectRef": bound}}
        )
        return answer["status"]["token"]

    def delete(self):
        self.release.cluster("DELETE", self.release.path(f"pods/{self.name}"))


class Lab:
    def __init__(self, release, fleet, folder):
        self.release, self.fleet, self.folder = release, fleet, folder
        self.ca = wait_for(lambda: release.get("configmaps/airlock-ca").get("data"), "the CA's digest")["ca"]

    def mount(self, name, **files):
        """Returns the options of a node whose volume has those files."""
        volume = self.folder / name
        volume.mkdir(exist_ok=True)
        for file, text in files.items():
            (volume / file).write_text(text)
        listen = f"--listen=127.0.0.1:{host.free_port()}"
        return f"--join={self.fleet.home.url}", f"--node={name}", listen, f"--service-account={volume}"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, new_path, clone_seed, vmm):
    folder = tmp_path_factory.mktemp("cluster")
    with (
        own_network(),
        Cluster.started(folder) as cluster,
        Postgres.started() as postgres,
        S3Server.started(new_path()) as s3,
        folder_for_nobody() as credentials,
        pytest.MonkeyPatch.context() as patch,
    ):
        release = Release(cluster, "airlock")
        release.apply()
        (credentials / "token").write_text(Pod(release, "airlock-control").token(audiences=()))
        (credentials / "namespace").write_text(release.namespace)
        shutil.copyfile(cluster.ca, credentials / "ca.crt")
        patch.setenv("KUBERNETES_SERVICE_HOST", HUB)
        patch.setenv("KUBERNETES_SERVICE_PORT", str(PORT))
        settings = release.settings("control")["kubernetes"] | {"credentials": str(credentials)}
        options = {"nodes": (), "kubernetes": settings, "node_lease": f"{seconds(4):.0f}s"}
        with Fleet.started(postgres, s3, clone_seed, vmm, **options) as fleet:
            yield Lab(release, fleet, folder)


@contextlib.contextmanager
def container(name):
    """A cgroup with a limit on memory. Yields the words that run a command in it."""
    is_v2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    cgroup = Path("/sys/fs/cgroup", "" if is_v2 else "memory", f"test-{os.getpid()}-{name}")
    cgroup.mkdir()
    try:
        (cgroup / ("memory.max" if is_v2 else "memory.limit_in_bytes")).write_text(str(MEMORY))
        yield ["sh", "-c", f'echo $$ >{cgroup}/cgroup.procs && exec "$@"', "sh"]
    finally:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            wait_for(
                lambda folder=folder: not Path(folder, "cgroup.procs").read_text(), "its processes to end"
            )
            os.rmdir(folder)


class NodePod(Pod):
    """One whose node runs on this host."""

    def __init__(self, lab, home, stack):
        super().__init__(lab.release, "airlock-node")
        self.lab, self.home, self.stack = lab, home, stack
        home.configure(**lab.release.settings("node") | {"vmm": home.vmm})
        lab.fleet.nodes[self.name] = home

    def launch(self, **files):
        """In a new container, as a kubelet would."""
        own = self.home.program
        self.home.program = [*self.stack.enter_context(container(next(NUMBERS))), *own]
        options = self.lab.mount(self.name, token=self.token(), **files)
        with open(self.home.path / "test.log", "ab") as log:
            self.home.server = self.home.start("serve", *options, stdout=log, stderr=log)
        self.home.program = own
        self.stack.callback(self.stop)

    def await_ready(self):
        self.lab.fleet.await_node(self.name, "ready")
        wait_for(lambda: self.home.attempt("node", "ready").returncode == 0, "the probe")

    def start(self):
        self.launch(ca=self.lab.ca)
        self.await_ready()
        return self

    def stop(self):
        self.home.server.terminate()
        return self.home.server.wait(seconds(120))


@pytest.fixture
def new_pod(lab, clone_seed):
    with contextlib.ExitStack() as stack:
        yield lambda: NodePod(lab, clone_seed(), stack)
        lab.fleet.home.remove_sandboxes()


def test_a_pod_enrols_by_its_token_and_leaves_when_it_is_stopped(lab, new_pod):
    pod = new_pod()
    pod.home.refuse("node", "ready")

    # As in a first install, the pod starts before a control server has published the CA.
    pod.launch()
    wait_for(lambda: "waiting for a control server" in (pod.home.path / "test.log").read_text(), "it to wait")
    lab.mount(pod.name, ca=lab.ca)
    pod.await_ready()

    (node,) = lab.fleet.home.json("node", "ls")
    assert node["memory"] == 4 * MEMORY and node["available_memory"] < MEMORY

    assert pod.stop() == 0 and lab.fleet.node_states() == {}
    pod.home.refuse("node", "ready")


def test_a_process_outlives_its_pod_with_room_elsewhere_and_without(lab, new_pod):
    fleet, first = lab.fleet, new_pod().start()
    wait_for(lambda: fleet.home.json("template", "ls"), "the node to supply its template", 120)
    sandbox = fleet.home.create("--memory=256M")
    sandbox.count()
    counted = sandbox.counted()
    assert f"/test-{os.getpid()}-" in (fleet.on_its_node(sandbox).vmm.proc / "cgroup").read_text()

    second = new_pod().start()
    assert first.stop() == 0
    assert (sandbox.state, fleet.node_of(sandbox)) == ("running", second.name)

    assert second.stop() == 0
    assert sandbox.state == "suspended" and fleet.node_states() == {}

    # Its container is started again, with the same home and name.
    first.start()
    sandbox.await_state("running", 120)
    assert sandbox.counted() > counted


def test_a_pod_that_is_killed_is_forgotten(lab, new_pod):
    pod = new_pod().start()
    pod.home.power_off()
    lab.fleet.await_node(pod.name, "lost")
    lab.fleet.await_node(pod.name, None, 120)


def of_another_account(lab):
    pod = Pod(lab.release, "airlock-control")
    return pod.name, pod.token(), "not that of the nodes' service account"


def of_another_namespace(lab):
    other = Release(lab.release.cluster, "other")
    other.cluster("POST", other.path("serviceaccounts"), {"metadata": {"name": "airlock-node"}})
    pod = Pod(other, "airlock-node")
    return pod.name, pod.token(), "not that of the nodes' service account"


def for_another_audience(lab):
    pod = Pod(lab.release, "airlock-node")
    return pod.name, pod.token(audiences=["vault"]), "does not accept the token"


def for_kubernetes_itself(lab):
    pod = Pod(lab.release, "airlock-node")
    return pod.name, pod.token(audiences=()), "does not accept the token"


def of_another_pod(lab):
    own, other = Pod(lab.release, "airlock-node"), Pod(lab.release, "airlock-node")
    return own.name, other.token(), "not that of the pod"


def of_no_pod(lab):
    pod = Pod(lab.release, "airlock-node")
    return pod.name, pod.token(is_bound=False), "not that of the pod"


def of_a_deleted_pod(lab):
    pod = Pod(lab.release, "airlock-node")
    token = pod.token()
    pod.delete()
    return pod.name, token, "does not accept the token"


@pytest.mark.parametrize(
    "case",
    [
        of_another_account,
        of_another_namespace,
        for_another_audience,
        for_kubernetes_itself,
        of_another_pod,
        of_no_pod,
        of_a_deleted_pod,
    ],
)
def test_a_wrong_token_is_refused(lab, own_home, case):
    name, token, complaint = case(lab)
    result = own_home.attempt("serve", *lab.mount(name, token=token, ca=lab.ca))
    assert result.returncode == 1 and complaint in result.stderr, result.stderr
    assert name not in lab.fleet.node_states()
    assert token.rpartition(".")[2] not in result.stderr + lab.fleet.home.log


def test_the_accounts_have_no_further_rights(lab):
    def may(account, verb, resource, name=""):
        attributes = {"namespace": "airlock", "verb": verb, "resource": resource, "name": name}
        review = {
            "spec": {"user": f"system:serviceaccount:airlock:{account}", "resourceAttributes": attributes}
        }
        return lab.release.cluster("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)[
            "status"
        ]["allowed"]

    assert may("airlock-control", "patch", "configmaps", "airlock-ca")
    assert not may("airlock-control", "patch", "configmaps", "airlock-node")
    assert not may("airlock-node", "patch", "configmaps", "airlock-ca")
    assert not any(
        may(f"airlock-{kind}", "get", "secrets", "airlock-master-key") for kind in ("control", "node")
    )
