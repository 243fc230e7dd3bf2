"""The real image and chart under a real kubelet, containerd and kube-proxy, with sandboxes on Firecracker.

Those run in an emulated host, the cluster's one machine. The control plane, the database, the bucket, a
registry and a name server run outside it, in a network of the test's own. The tests share one sandbox, whose
process counts.
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness import images
from harness.home import BUILD, ROOT, Home, Sandbox
from harness.kubernetes import SERVICES, Cluster, Release, name_of, program
from harness.network import HUB, own_network, run
from harness.peers import started
from harness.postgres import PASSWORD, Postgres
from harness.s3 import BUCKET, REGION, S3Server
from harness.timing import wait_for

pytestmark = pytest.mark.slow

HOST = BUILD / "kubernetes-host"
MACHINE, MACHINES, PODS = "10.99.0.11", "10.99.0.0/24", "10.244.0.0/24"
LIMIT = 120  # for each step, before the time factor
MEMORY = 1536 << 20


def poll(condition, what):
    """Seldom, since each question takes some of the machine's time."""
    return wait_for(lambda: condition() or time.sleep(3), what, LIMIT)


def push_images(folder, port, archive):
    """Airlock's, as the manual does it, and one that holds each pod's namespaces."""
    layout, tree = folder / "pause", folder / "tree"
    tree.mkdir()
    shutil.copy(images.TOOLS / "busybox", tree)
    run("umoci", "init", f"--layout={layout}")
    run("umoci", "new", f"--image={layout}")
    run("umoci", "insert", f"--image={layout}", tree, "/")
    run(
        "umoci", "config", f"--image={layout}", *(f"--config.cmd={w}" for w in ("/busybox", "sleep", "1000d"))
    )
    for source, name in (f"oci:{layout}", "pause"), (f"oci-archive:{archive}", "airlock:test"):
        run(
            "skopeo",
            "copy",
            "--quiet",
            "--dest-tls-verify=false",
            source,
            f"docker://127.0.0.1:{port}/{name}",
        )


@contextlib.contextmanager
def booted(folder, cluster, registry_port):
    """The emulated host. What it prints is kept in HOST/console."""
    files, disk = folder / "files", folder / "disk"
    files.mkdir()
    own = Path(__file__).with_name("machine")
    for path in program("kubelet"), program("kube-proxy"), cluster.config, cluster.ca, own:
        shutil.copy(path, files)
    (files / "command").write_text(f"./machine {MACHINE} {HUB} {PODS} {registry_port}")
    run("mkfs.ext4", "-q", "-d", files, disk, "32G", stdout=subprocess.DEVNULL)

    links = f"tuntap add machine mode tap\nlink set machine up master hub\nroute add {PODS} via {MACHINE}\n"
    run("ip", "-batch", "-", input=links)
    command = [
        ROOT / "tests/firecracker/boot-host",
        HOST,
        "init=/init net.ifnames=0",
        f"file={disk},cache=unsafe",
    ]
    command += ["-netdev", "tap,id=net,ifname=machine,script=no,downscript=no"]
    command += ["-device", "virtio-net-pci,netdev=net,romfile="]
    environment = {**os.environ, "TMPDIR": str(folder)}
    with (
        open(HOST / "console", "wb") as console,
        started(*command, stdin=subprocess.DEVNULL, stdout=console, env=environment),
    ):
        yield


def make_release(cluster, postgres, s3):
    with open(postgres.folder / "data/pg_hba.conf", "a") as rules:
        rules.write(f"host all all {PODS} password\n")  # SCRAM can take too long under emulation
    postgres.query("postgres", "SELECT pg_reload_conf()")

    probe = {"periodSeconds": 20, "timeoutSeconds": 60}
    release = Release(
        cluster,
        "airlock",
        image={"repository": "registry.test/airlock", "tag": "test"},
        database={
            "url": f"postgresql://airlock@{HUB}:{postgres.port}/{postgres.new_database()}",
            "ca": {"secret": ""},
        },
        store={
            "url": f"s3://{BUCKET}/fleet",
            "s3": {"endpoint": f"http://{HUB}:{s3.port}", "region": REGION},
        },
        clusterRanges={"pods": [PODS], "services": [SERVICES], "machines": [MACHINES]},
        separateMachines=False,
        service={"type": "NodePort"},
        tls={"names": [MACHINE]},
        control={
            "replicas": 1,
            "probe": probe,
            "resources": {"requests": {"cpu": "10m"}},
            "config": {"node_lease": "10m"},
        },
        node={"replicas": 1, "probe": probe, "cpu": "400m", "memory": f"{MEMORY >> 20}Mi", "disk": "4Gi"},
    )
    keys = {"AWS_ACCESS_KEY_ID": s3.key_id, "AWS_SECRET_ACCESS_KEY": s3.key}
    for name, data in ("airlock-database", {"password": PASSWORD}), ("airlock-store", keys):
        cluster("POST", release.path("secrets"), {"metadata": {"name": name}, "stringData": data})
    return release


def name_server(release):
    """It stands in for the cluster's DNS, and knows only the Service."""
    record = f"airlock.airlock.svc.cluster.local,{release.get('services/airlock')['spec']['clusterIP']}"
    options = "--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--pid-file="
    return started(
        images.TOOLS / "dnsmasq",
        *options,
        "--listen-address=127.0.0.1",
        "--bind-interfaces",
        "--local=/#/",
        f"--host-record={record}",
    )


class Installation:
    def __init__(self, release, folder, stack):
        self.release, self.folder, self.stack = release, folder, stack

    def install(self):
        self.stack.close()
        self.release.apply()
        self.stack.enter_context(name_server(self.release))
        for component in "control", "node":
            self.await_pods(component, 1)

    def kubectl(self, *arguments):
        return self.release.run("kubectl", *arguments, limit=LIMIT)

    def on_control(self, *command):
        return self.kubectl("exec", "deploy/airlock-control", "--", *command)

    def await_pods(self, component, count, but=()):
        """Until there are just that many, all ready and none of them in `but`. Returns their names."""

        def are_ready():
            pods = {
                name_of(pod): pod["status"].get("containerStatuses") for pod in self.release.pods(component)
            }
            ready = [
                name for name, status in pods.items() if status and status[0]["ready"] and name not in but
            ]
            return len(ready) == len(pods) == count and ready

        return poll(are_ready, f"{count} {component} pods")

    def connect(self, name):
        """Makes a key as the chart's notes say. Returns a client outside the cluster."""
        key = self.on_control("airlock", "key", "create", name, "--role", "admin").strip()
        (self.folder / "ca.pem").write_text(
            self.on_control("cat", "/var/lib/airlock-control/home/tls/ca.pem")
        )
        (port,) = self.release.get("services/airlock")["spec"]["ports"]
        client = Home(self.folder / "client")
        client.program = [
            "env",
            f"AIRLOCK_URL=https://{MACHINE}:{port['nodePort']}",
            f"AIRLOCK_API_KEY={key}",
            f"AIRLOCK_CA_FILE={self.folder}/ca.pem",
            *client.program,
        ]
        return client

    def nodes(self):
        return {node["name"]: node for node in json.loads(self.on_control("airlock", "node", "ls", "--json"))}


@pytest.fixture(scope="module")
def fleet():
    if not (archive := os.environ.get("AIRLOCK_TEST_IMAGE")):
        pytest.skip("it needs the image; run `make test-kubernetes`")
    with (
        tempfile.TemporaryDirectory(prefix="test-", dir=BUILD) as scratch,
        own_network(),
        Cluster.started(folder := Path(scratch)) as cluster,
        Postgres.started() as postgres,
        S3Server.started(folder / "s3") as s3,
        images.registry(folder, {}, "") as registry,
        booted(folder, cluster, registry.port),
        contextlib.ExitStack() as stack,
    ):
        push_images(folder, registry.port, archive)
        fleet = Installation(make_release(cluster, postgres, s3), folder, stack)
        fleet.install()
        yield fleet


@pytest.fixture(scope="module")
def sandbox(fleet):
    client = fleet.connect("lead")
    poll(lambda: client.json("template", "ls"), "the node to supply its template")
    sandbox = Sandbox(client, client("create", "--memory=256M", "--ttl=1d").strip())
    sandbox.count()
    return sandbox


def node_of(sandbox):
    return sandbox.home.json("inspect", sandbox.id)["node"]


@contextlib.contextmanager
def surviving(fleet, sandbox):
    """Yields the sandbox's node, which is to go. The sandbox is not used until it has woken by itself."""
    old, before = node_of(sandbox), sandbox.counted()
    yield old
    (new,) = fleet.await_pods("node", 1, but=[old])
    poll(lambda: sandbox.state == "running", "the sandbox to run again")
    assert node_of(sandbox) == new and list(fleet.nodes()) == [new]
    assert sandbox.counted() > before


def test_a_vm_is_within_its_pod_and_the_nodes_room_follows_the_limit(fleet, sandbox):
    (pod,) = fleet.release.pods("node")
    script = (
        "cat /sys/fs/cgroup/$(cut -d: -f3 /proc/1/cgroup)/../memory.oom.group; grep -h vmm /proc/*/cgroup"
    )
    kills_all, cgroup = fleet.kubectl("exec", name_of(pod), "--", "sh", "-c", script).split()
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    assert f"/pod{pod['metadata']['uid']}/{container}/" in cgroup and sandbox.id in cgroup
    assert kills_all == "0"

    node = fleet.nodes()[name_of(pod)]
    assert node["vmm"] == "firecracker" and node["available_memory"] < MEMORY and node["memory"] == 4 * MEMORY


def test_the_pods_do_the_rest_of_their_jobs(fleet, sandbox):
    assert "firecracker" in fleet.kubectl("exec", "deploy/airlock-node", "--", "airlock", "doctor")
    assert "store" in fleet.on_control("airlock", "doctor")
    sandbox.home("secret", "set", "TOKEN", "--to=*.example.com", input="needs-the-public-suffix-list")
    sandbox.home("volume", "create", "needs-mkfs", "--size=64M")


def test_a_process_survives_a_drain_of_the_only_machine(fleet, sandbox):
    with surviving(fleet, sandbox):
        only_nodes = "--pod-selector=app.kubernetes.io/component=node"
        assert "evicted" in fleet.kubectl("drain", "machine", only_nodes, "--delete-emptydir-data")
        assert sandbox.state == "suspended" and fleet.nodes() == {}
        fleet.kubectl("uncordon", "machine")


def test_a_process_survives_an_upgrade_of_both_kinds_of_pod(fleet, sandbox):
    controls = fleet.await_pods("control", 1)
    with surviving(fleet, sandbox):
        fleet.release.apply("--set=control.config.audit_retention=30d", "--set=node.config.cache_size=2G")
        fleet.await_pods("control", 1, but=controls)


def test_a_process_moves_when_its_node_is_scaled_away(fleet, sandbox):
    release = fleet.release
    with surviving(fleet, sandbox) as old:
        fleet.kubectl("scale", "deploy/airlock-node", "--replicas=2")

        # The scheduler would wait for a second machine.
        (new,) = {name_of(pod) for pod in release.await_pods("node", 2)} - {old}
        binding = {"metadata": {"name": new}, "target": {"kind": "Node", "name": "machine"}}
        release.cluster("POST", release.path(f"pods/{new}/binding"), binding)
        fleet.await_pods("node", 2)

        fleet.kubectl("annotate", "pod", old, "controller.kubernetes.io/pod-deletion-cost=-1")
        fleet.kubectl("scale", "deploy/airlock-node", "--replicas=1")
    assert f"{sandbox.id} has moved from {old} to {new}" in fleet.kubectl("logs", "deploy/airlock-control")


def test_a_process_survives_an_uninstall(fleet, sandbox):
    with surviving(fleet, sandbox):
        fleet.release.run("helm", "uninstall", "airlock")
        poll(lambda: not fleet.release.get("pods")["items"], "the pods to end")
        fleet.install()
        sandbox.home = fleet.connect("next")
