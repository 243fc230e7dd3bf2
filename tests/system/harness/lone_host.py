"""A host of the test's own, in which a server may listen on every address: nothing leads in or out of it."""

import contextlib
import subprocess

from harness.home import AIRLOCK
from harness.peers import started
from harness.timing import seconds

NAME, FULL_NAME, ADDRESS, ADDRESS_6 = "lab", "lab.example.test", "192.0.2.1", "2001:db8::1"


class LoneHost:
    def __init__(self, holder):
        self.prefix = ["nsenter", f"--target={holder}", "--net", "--uts", "--mount", "--wd=."]

    def attempt(self, *argv, **options):
        command = [*self.prefix, *map(str, argv)]
        return subprocess.run(command, capture_output=True, text=True, timeout=seconds(120), **options)

    def __call__(self, *argv, **options):
        result = self.attempt(*argv, **options)
        assert result.returncode == 0, result
        return result.stdout


@contextlib.contextmanager
def lone_host(home, folder):
    """Meanwhile the home's commands run there, its server among them."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {FULL_NAME} {NAME} airlock.example.com\n")
    holding = "unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec sleep infinity"
    with started(*holding, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        host = LoneHost(holder.pid)
        host("mount", "--bind", folder / "hosts", "/etc/hosts")
        host("hostname", NAME)
        addresses = "".join(f"address add {address} dev lo\n" for address in (ADDRESS, ADDRESS_6))
        host("ip", "-batch", "-", input=f"link set lo up\n{addresses}")
        home.program = [*host.prefix, AIRLOCK]
        try:
            yield host
        finally:
            home.program = [AIRLOCK]
