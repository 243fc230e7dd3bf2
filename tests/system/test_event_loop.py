"""What is slow for one caller holds up no other."""

import json
import os
import subprocess

import pytest

from harness.api import Api
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


def test_a_log_that_nobody_reads_stops_neither_the_server_nor_its_restart(empty_home):
    home = empty_home
    with home.start("serve", stdout=subprocess.DEVNULL) as launcher:
        try:
            wait_for(home.is_answering, "the server")
            with Api(home) as api:
                api.connect()
                api.sock.settimeout(seconds(10))
                for number in range(500):  # several times what a pipe holds
                    assert api.call("DELETE", f"/v1/sandboxes/{number:0200}")[0] == 404
            home.role("dialer").kill()
            home.role("dialer")
        finally:
            launcher.terminate()
            records = [json.loads(line) for line in launcher.stderr]
    assert sum(record["message"] == "request" for record in records) == 500
    assert any("the dialer ended" in record["message"] for record in records)


@pytest.mark.parametrize("path", ["/metrics", "/v1/sandboxes?usage=true"])
def test_figures_that_wait_for_the_disk_hold_up_nobody(home, sandbox, path):
    server, spent = home.role("server"), sandbox.folder / "spent"
    spent.unlink()
    os.mkfifo(spent, 0o644)  # opening it blocks, as on a disk that has stalled

    def is_opening():
        return any("wait_for_partner" in task.read_text() for task in server.proc.glob("task/*/wchan"))

    with Api(home) as slow, Api(home) as other:
        slow.request("GET", path)
        try:
            wait_for(is_opening, "the server to open it")
            other.connect()
            other.sock.settimeout(seconds(10))
            assert other.call("GET", "/v1")[0] == 200
        finally:
            writer = os.open(spent, os.O_RDWR)
            spent.unlink()
            os.close(writer)
        assert sandbox.id in slow.getresponse().read().decode()
