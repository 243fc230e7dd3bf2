"""A fleet on this machine: control servers that run as `nobody`, and nodes with real VMs."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess

from harness import host
from harness.home import AIRLOCK, Home, Sandbox
from harness.postgres import AS_NOBODY, NOBODY, folder_for_nobody
from harness.s3 import REGION, Bucket
from harness.timing import seconds, wait_for


class Control(Home):
    """Its commands are the operator's, as on one machine."""

    def __init__(self, fleet, name):
        super().__init__(fleet.folder / name, fleet.vmm)
        os.chown(self.path, NOBODY.pw_uid, NOBODY.pw_gid)
        self.fleet = fleet
        self.port = host.free_port()
        self.configure(**fleet.settings)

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
    def __init__(self, folder, postgres, bucket, clone_seed, vmm, settings):
        self.folder, self.postgres, self.bucket, self.clone_seed, self.vmm = (
            folder,
            postgres,
            bucket,
            clone_seed,
            vmm,
        )
        self.database = postgres.new_database()
        self.controls, self.nodes = [], {}
        for name in "airlock", "airlock-control":
            shutil.copy(AIRLOCK.with_name(name), folder)
        (folder / "key").write_bytes(base64.b64encode(os.urandom(32)))
        self.settings = {
            "database": postgres.url(self.database),
            "master_key": str(folder / "key"),
            "store": bucket.store,
            "s3": {"endpoint": f"http://127.0.0.1:{bucket.server.port}", "region": REGION},
            **settings,
        }

    @classmethod
    @contextlib.contextmanager
    def started(cls, postgres, s3_server, clone_seed, vmm, controls=1, nodes=("n1",), **settings):
        with folder_for_nobody() as folder, Bucket.behind_proxy(s3_server) as bucket:
            fleet = cls(folder, postgres, bucket, clone_seed, vmm, settings)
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

    def add_node(self, name, **settings):
        node = self.nodes[name] = self.clone_seed()
        node.configure(**node.settings | settings)
        options = f"--join={self.home.url}", f"--node={name}", f"--listen=127.0.0.1:{host.free_port()}"
        node.serve(*options, env={"AIRLOCK_JOIN_TOKEN": self.home("node", "token").strip()})
        self.await_node(name, "ready")
        return node

    def node_states(self):
        return {node["name"]: node["state"] for node in self.home.json("node", "ls")}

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
            shutil.rmtree(node.path)
        for control in self.controls:
            if control.server.poll() is None:
                control.stop()
            print(*(line for line in control.log.splitlines(True) if '"request"' not in line), sep="")


def records(text):
    return [json.loads(line) for line in text.splitlines()]
