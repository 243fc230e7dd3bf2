"""The Helm chart on a real control plane. There is no kubelet, so the tests say when a pod is ready."""

import base64
import itertools
import json
from urllib.parse import unquote

import pytest

from git_server import Handler, LoopbackServer, make_certificate
from harness.kubernetes import Cluster, Release, name_of, render
from harness.network import own_network
from harness.servers import running
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

APPS, POLICY = "apis/apps/v1", "apis/policy/v1"
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_network(), Cluster.started(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def new_release(cluster, **values):
    return Release(cluster, f"fleet-{next(NUMBERS)}", **values)


def machine_of(pod):
    return pod["spec"].get("nodeName")


def start_pods(release, component, count):
    """As a kubelet would, once that many have a machine."""

    def placed():
        pods = [pod for pod in release.pods(component) if machine_of(pod)]
        return len(pods) == count and pods

    pods = wait_for(placed, f"{count} {component} pods to be placed")
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for pod in pods:
        release.cluster("PATCH", release.path(f"pods/{name_of(pod)}/status"), {"status": status})
    return pods


def evict(release, pod):
    """Returns the status, which is 429 if the budget forbids it."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    return release.cluster.request("POST", release.path(f"pods/{name_of(pod)}/eviction"), body)[0]


def await_budget(release, component):
    budget = f"poddisruptionbudgets/airlock-{component}"
    wait_for(lambda: release.get(budget, POLICY)["status"]["disruptionsAllowed"] == 1, "the budget")


def count_nodes(release):
    return release.get("deployments/airlock-node", APPS)["spec"]["replicas"]


def master_key(release):
    return base64.b64decode(release.get("secrets/airlock-master-key")["data"]["key"]).decode()


def check_pod_security(cluster, specs):
    """Only a control server's pod is admitted under the restricted standard."""
    namespace = f"restricted-{next(NUMBERS)}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
    for component, spec in specs.items():
        path = f"/api/v1/namespaces/{namespace}"
        cluster("POST", f"{path}/serviceaccounts", {"metadata": {"name": spec["serviceAccountName"]}})
        pod = {"metadata": {"name": component}, "spec": spec}
        status, text, _ = cluster.request("POST", f"{path}/pods?dryRun=All", pod)
        assert status == 201 if component == "control" else "violates PodSecurity" in text, text


def test_it_installs_and_its_pods_are_evicted_one_at_a_time(cluster):
    """It is one test, so that a run of the quick tests starts only one cluster."""
    for name in "a", "b", "c":
        cluster.add_machine(name, **{"example.com/kvm": "true"})
    cluster.add_machine("d", **{"example.com/plain": "true"})
    release = new_release(cluster, control={"nodeSelector": {"example.com/plain": "true"}})
    notes = release.apply()
    assert "airlock key create" in notes

    pods = {component: start_pods(release, component, 2) for component in ("control", "node")}
    assert len({machine_of(pod) for pod in pods["node"]}) == 2
    assert all(pod["status"]["qosClass"] == "Guaranteed" for pod in pods["node"])
    check_pod_security(
        cluster,
        {name: release.get(f"deployments/airlock-{name}", APPS)["spec"]["template"]["spec"] for name in pods},
    )

    key = master_key(release)
    assert len(base64.b64decode(key)) == 32
    assert key not in notes + json.dumps([release.get("configmaps"), pods])
    assert "secret" not in json.dumps([pod["spec"] for pod in pods["node"]]).lower()

    for component, (first, second) in pods.items():
        await_budget(release, component)
        assert (evict(release, first), evict(release, second)) == (201, 429)
        start_pods(release, component, 3)
        await_budget(release, component)
        assert evict(release, second) == 201

    # The evicted pods still have the time of a drain, and keep their machines to themselves.
    nodes = release.await_pods("node", 4)
    assert sorted(filter(None, map(machine_of, nodes))) == ["a", "b", "c"]
    assert [pod["metadata"].get("deletionGracePeriodSeconds") for pod in nodes].count(1800) == 2


@pytest.mark.lengthy
def test_no_upgrade_changes_the_master_key_or_the_cas_digest(cluster):
    release = new_release(cluster)
    release.apply()
    key = master_key(release)
    cluster("PATCH", release.path("configmaps/airlock-ca"), {"data": {"ca": "digest"}})
    for step in (
        lambda: release.apply("--set=image.tag=next"),
        lambda: release.run("helm", "rollback", "airlock", "1"),
        lambda: release.apply("--server-side=false"),
        lambda: release.apply("--set=masterKey.secret=own"),
        release.apply,
    ):
        step()
        assert master_key(release) == key and release.get("configmaps/airlock-ca")["data"] == {"ca": "digest"}

    # As a tool would that renders the chart without the cluster.
    other = {"data": render("minimal")["Secret", "airlock-master-key"]["data"]}
    assert cluster.request("PATCH", release.path("secrets/airlock-master-key"), other)[0] == 422

    release.run("helm", "uninstall", "airlock")
    release.apply()
    assert master_key(release) == key

    cluster("DELETE", release.path("secrets/airlock-master-key"))
    release.apply()
    assert cluster.request("GET", release.path("secrets/airlock-master-key"))[0] == 404


@pytest.mark.lengthy
def test_a_node_and_a_control_server_never_share_a_machine(cluster):
    cluster.add_machine("only", **(label := {"example.com/kvm": "alone"}))
    alone = {"replicas": 1, "nodeSelector": label}
    release = new_release(cluster, node=alone, control=alone)
    release.apply()

    def refused():
        pods = release.pods("node") + release.pods("control")
        return [pod for pod in pods if "anti-affinity" in json.dumps(pod["status"])]

    assert len(wait_for(refused, "the scheduler")) == 1
    assert [machine_of(pod) for pod in release.pods("node") + release.pods("control")].count("only") == 1


@pytest.mark.lengthy
def test_turning_on_autoscaling_keeps_the_nodes(cluster):
    release = new_release(cluster, node={"replicas": 5})
    release.apply()
    release.values["autoscaling"] = {"enabled": True}
    release.apply()
    assert count_nodes(release) == 5

    release.run("kubectl", "scale", "deployment/airlock-node", "--replicas=7")
    release.apply("--set=image.tag=next")
    assert count_nodes(release) == 7


class Adapter(Handler):
    """It stands in for prometheus-adapter, and says that a fleet has three nodes in use."""

    GROUP, METRIC = "external.metrics.k8s.io", "airlock_fleet_nodes_in_use"

    def do_GET(self):
        version = f"{self.GROUP}/v1beta1"
        question = f"namespaces/{self.server.namespace}/{self.METRIC}?labelSelector=job=airlock-metrics"
        metric = {"metricName": self.METRIC, "value": "3"}
        answer = {
            f"/apis/{version}": {"kind": "APIResourceList", "groupVersion": version, "resources": []},
            f"/apis/{version}/{question}": {
                "kind": "ExternalMetricValueList",
                "apiVersion": version,
                "items": [metric],
            },
        }.get(unquote(self.path))
        self.reply(200 if answer else 404, json.dumps(answer).encode(), {"Content-Type": "application/json"})


@pytest.mark.lengthy
def test_the_autoscaler_follows_the_load(cluster, tmp_path):
    release = new_release(cluster, autoscaling={"enabled": True})
    release.apply()
    services, name = "/apis/apiregistration.k8s.io/v1/apiservices", f"v1beta1.{Adapter.GROUP}"
    with running(LoopbackServer(Adapter, make_certificate(tmp_path, "localhost"))) as adapter:
        adapter.namespace = release.namespace
        alias = {"type": "ExternalName", "externalName": "localhost"}
        cluster("POST", release.path("services"), {"metadata": {"name": "adapter"}, "spec": alias})
        spec = {
            "service": {"namespace": release.namespace, "name": "adapter", "port": adapter.port},
            "insecureSkipTLSVerify": True,
            "group": Adapter.GROUP,
            "version": "v1beta1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
        }
        cluster("POST", services, {"metadata": {"name": name}, "spec": spec})
        try:
            # The target is a load of 0.7.
            wait_for(lambda: count_nodes(release) == 5, "five nodes", 90)
        finally:
            cluster("DELETE", f"{services}/{name}")


@pytest.mark.lengthy
@pytest.mark.parametrize("example", ["production", "load-balancer"])
def test_the_cluster_accepts_each_example(cluster, example):
    """But for the kinds that other projects define."""
    objects = render(example)
    own = [each for each in objects.values() if not each["apiVersion"].startswith(("monitoring.", "keda."))]
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": own})
    options = "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"
    release = new_release(cluster)
    release.namespace = "default"
    assert release.run("kubectl", "create", *options, input=listing).count("created") == len(own)
    check_pod_security(
        cluster, {"control": objects["Deployment", "airlock-control"]["spec"]["template"]["spec"]}
    )
