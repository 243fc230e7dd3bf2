"""A fleet on this machine: control servers that run as `nobody`, and nodes with real VMs."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess

from harness import host
from harness.home import AIRLOCK, IMAGES, Home, Sandbox
from harness.network import HUB
from harness.postgres import AS_NOBODY, NOBODY, folder_for_nobody
from harness.s3 import REGION, Bucket
from harness.timing import seconds, wait_for


def print_log(home):
    with contextlib.suppress(FileNotFoundError):
        lines = (home.path / "test.log").read_text().splitlines()
        print(home.path.name, *(line for line in lines if '"message":"request"' not in line), sep="\n")


class Control(Home):
    """Its commands are the operator's, as on one machine."""

    def __init__(self, fleet, name):
        super().__init__(fleet.folder / name, fleet.vmm)
        os.chown(self.path, NOBODY.pw_uid, NOBODY.pw_gid)
        (self.path / "images").mkdir()
        shutil.copy(IMAGES / "public_suffix_list.dat", self.path / "images")
        self.fleet = fleet
        self.port = host.free_port()
        self.configure(**fleet.settings, advertise=f"{fleet.hub}:{self.port}")

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def launch(self):
        """Returns before it is ready. The programs are copies, since `nobody` may be unable to reach the build."""
        with open(self.path / "test.log", "ab") as log:
            self.server = subprocess.Popen(
                [self.fleet.folder / "airlock", "control", f"--listen=127.0.0.1:{self.port}"],
                env=os.environ | self.fleet.bucket.variables | {"AIRLOCK_HOME": str(self.path)},
                stdout=log,
                stderr=log,
                **AS_NOBODY,
            )

    def await_ready(self):
        wait_for(lambda: self.server.poll() is not None or self.is_answering(), "the control server")
        assert self.server.poll() is None, self.log

    def serve(self):
        self.launch()
        self.await_ready()

    @property
    def log(self):
        return (self.path / "test.log").read_text()

    def stop(self, how=signal.SIGTERM):
        children = [process for process in host.processes() if process.parent == self.server.pid]
        self.server.send_signal(how)
        self.server.wait(seconds(90))
        wait_for(
            lambda: not any(process.argv for process in children), "the control server's processes to end"
        )


class Fleet:
    def __init__(self, folder, postgres, bucket, clone_seed, vmm, settings, network=None):
        self.folder, self.postgres, self.bucket, self.clone_seed, self.vmm = (
            folder,
            postgres,
            bucket,
            clone_seed,
            vmm,
        )
        self.database = postgres.new_database()
        self.controls, self.nodes, self.addresses = [], {}, {}
        self.network, self.hub = network, HUB if network else "127.0.0.1"
        for name in "airlock", "airlock-control":
            shutil.copy(AIRLOCK.with_name(name), folder)
        (folder / "key").write_bytes(base64.b64encode(os.urandom(32)))
        self.settings = {
            "database": postgres.url(self.database),
            "master_key": str(folder / "key"),
            "store": bucket.store,
            "s3": {"endpoint": f"http://{self.hub}:{bucket.server.port}", "region": REGION},
            **settings,
        }

    @classmethod
    @contextlib.contextmanager
    def started(cls, postgres, s3_server, clone_seed, vmm, controls=1, nodes=("n1",), network=None, **settings):
        """With a `network`, each node is a host of its own there."""
        with folder_for_nobody() as folder, Bucket.behind_proxy(s3_server) as bucket:
            fleet = cls(folder, postgres, bucket, clone_seed, vmm, settings, network)
            try:
                fleet.add_controls(controls)
                for name in nodes:
                    fleet.add_node(name)
                yield fleet
            finally:
                fleet.destroy()

    @property
    def home(self):
        return self.controls[0]

    def add_controls(self, count):
        """They start at the same moment, and so race to make the schema and the CAs."""
        added = [Control(self, f"control-{len(self.controls) + i}") for i in range(count)]
        self.controls += added
        for control in added:
            control.launch()
        for control in added:
            control.await_ready()

    def join_options(self, name):
        listen = f"{self.addresses[name]}:{host.free_port()}"
        return f"--join=http://{self.hub}:{self.home.port}", f"--node={name}", f"--listen={listen}"

    def add_node(self, name, **settings):
        node = self.nodes[name] = self.clone_seed()
        self.addresses[name], prefix = self.network.add_host() if self.network else (self.hub, [])
        node.program = [*prefix, AIRLOCK]
        hosts = dict.fromkeys(node.settings["egress"]["hosts"], self.hub)
        node.configure(egress=node.settings["egress"] | {"hosts": hosts, "private": [f"{self.hub}/32"]}, **settings)
        node.serve(*self.join_options(name), env={"AIRLOCK_JOIN_TOKEN": self.home("node", "token").strip()})
        self.await_node(name, "ready")
        return node

    def node_states(self):
        """It is empty while the control server cannot say."""
        listed = json.loads(self.home.attempt("node", "ls", "--json").stdout or "[]")
        return {node["name"]: node["state"] for node in listed}

    def await_node(self, name, state, limit=60):
        wait_for(lambda: self.node_states().get(name) == state, f"{name} to be {state}", limit)

    def node_of(self, sandbox):
        return self.home.json("inspect", sandbox.id)["node"]

    def on_its_node(self, sandbox, name=None):
        """For looking at its processes and files."""
        return Sandbox(self.nodes[name or self.node_of(sandbox)], sandbox.id)

    def other_node(self, sandbox):
        return next(name for name in self.nodes if name != self.node_of(sandbox))

    def query(self, sql):
        return self.postgres.query(self.database, sql)

    def destroy(self):
        """The guests are killed, as a node removes none without a control server."""
        for node in self.nodes.values():
            if node.server and node.server.poll() is None:
                node.power_off()
                node.server.wait(seconds(30))
            print_log(node)
            shutil.rmtree(node.path)
        for control in self.controls:
            if control.server.poll() is None:
                control.stop()
            print_log(control)
