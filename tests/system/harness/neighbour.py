"""A network namespace that is plugged in beside a guest, so that the gateway takes it for the guest.

Programs in it run at the host's speed, for the tests in which an emulated guest would be the bottleneck.
"""

import contextlib
import os
import subprocess
import sys

from harness.peers import started
from harness.timing import seconds

GATEWAY, ADDRESS = "198.19.255.253", "198.19.255.1"


class Neighbour:
    def __init__(self, holder, authority):
        self.prefix = [
            "nsenter",
            "--target",
            str(holder),
            "--net",
            "--mount",
            "--wd=" + str(authority.parent),
        ]
        trust = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"], str(authority))
        self.environment = {"PATH": os.defpath + ":/usr/sbin", "HOME": str(authority.parent), **trust}

    def start(self, script, **options):
        return subprocess.Popen(
            [*self.prefix, "sh", "-c", script],
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )

    def attempt(self, script, input=None):
        argv = [*self.prefix, "sh", "-c", script]
        return subprocess.run(
            argv, env=self.environment, input=input, capture_output=True, text=True, timeout=seconds(300)
        )

    def __call__(self, script, input=None):
        result = self.attempt(script, input)
        assert result.returncode == 0, result
        return result.stdout

    def python(self, source, path=""):
        return self(f"PYTHONPATH={path} {sys.executable} -B -", source)


@contextlib.contextmanager
def beside(sandbox, folder, vmm=None):
    authority, resolver = folder / "authority.pem", folder / "resolv.conf"
    authority.write_text(sandbox("cat $NODE_EXTRA_CA_CERTS"))
    resolver.write_text(f"nameserver {GATEWAY}\n")
    holding = "unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep infinity"
    with started(*holding, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        plug = f"""link add name beside type veth peer name eth0 netns {holder.pid}
                   address add {GATEWAY} peer {ADDRESS} dev beside
                   link set beside up"""
        subprocess.run(
            ["nsenter", f"--net={(vmm or sandbox.vmm).proc}/ns/net", "ip", "-batch", "-"],
            input=plug.encode(),
            check=True,
        )
        neighbour = Neighbour(holder.pid, authority)
        neighbour(f"""mount --bind {resolver} /etc/resolv.conf &&
                      ip address add {ADDRESS} peer {GATEWAY} dev eth0 &&
                      ip link set eth0 up && ip route add default via {GATEWAY}""")
        yield neighbour
