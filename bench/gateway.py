"""The gateway beside HAProxy. docs/operations/performance.md has the method."""

import contextlib
import ctypes
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from report import report
from rig import Home, cpu_seconds, find_tool, in_turns, serving, started, wait_for

GATEWAY, CLIENT = "198.19.255.253", "198.19.255.1"
TOKEN = "ghp_9Zk2Lq7Vx4Rb8Nd1Tf6Hs3Mw5Yc0JpAeUgKi"
HAPROXY_PORT = 8443
LARGE = 256 << 20

NGINX = """
daemon off; master_process off; pid {folder}/pid; events {{ worker_connections 4096; }}
http {{
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    access_log off; keepalive_requests 1000000000; open_file_cache max=8;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3; root {folder};
        ssl_certificate {folder}/both.pem; ssl_certificate_key {folder}/both.pem;
        if ($http_authorization != "Bearer {token}") {{ return 401; }}
    }}
}}"""

# The gateway gives its guest no session to resume, so neither does this.
HAPROXY = """
global
    nbthread 1
    maxconn 1000
    tune.ssl.cachesize 0
listen proxy
    mode http
    timeout connect 1m
    timeout client 1m
    timeout server 1m
    bind fd@{listener} ssl crt {folder}/both.pem no-tls-tickets
    http-request set-header Authorization "Bearer {token}"
    server nginx 127.0.0.1:{port} ssl ca-file {folder}/both.pem verifyhost bench.test sni str(bench.test)
"""

# Ahead of the sandbox's own redirection, so that both proxies are reached in the same way.
DETOUR = f"""table ip bench {{ chain detour {{
    type nat hook prerouting priority -110; tcp dport {HAPROXY_PORT} redirect to :{HAPROXY_PORT}; }}; }}"""


@dataclass
class Proxy:
    pid: int
    url: str
    client: list[str]  # runs a program beside the guest

    def drive(self, *argv: str) -> tuple[str, float]:
        """The client's output, and the proxy's processor time."""
        before = cpu_seconds(self.pid)
        output = subprocess.check_output([*self.client, *argv], text=True)
        return output, cpu_seconds(self.pid) - before

    def load(self, *options: str) -> tuple[float, float]:
        """Requests a second, and processor time for each."""
        output, cpu = self.drive(find_tool("wrk"), "-t1", *options, f"{self.url}/small")
        figures = re.search(r"(\d+) requests in .*Requests/sec: *(\S+)", output, re.S)
        if not figures or "Non-2xx" in output or "Socket errors" in output:
            raise RuntimeError(output)
        return float(figures[2]), cpu / int(figures[1])

    def cpu_per_request(self) -> float:
        return self.load("-c32", "-d2s")[1]

    def connection_rate(self) -> float:
        return self.load("-c8", "-d1s", "-H", "Connection: close")[0]

    def cpu_per_gib(self) -> float:
        size, cpu = self.drive(
            "curl", "-fsk", "--http1.1", "-o/dev/null", "-w%{size_download}", f"{self.url}/large"
        )
        return cpu * (1 << 30) / int(size)


def listen_in(pid: int) -> socket.socket:
    """In the network namespace of that process."""
    enter = ctypes.CDLL(None).setns
    with open("/proc/self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        if enter(theirs.fileno(), 0) != 0:
            raise OSError("cannot enter the sandbox's network")
        try:
            return socket.create_server((GATEWAY, HAPROXY_PORT), backlog=1024)
        finally:
            enter(ours.fileno(), 0)


@contextlib.contextmanager
def plugged_in(gateway: int, folder: Path) -> Iterator[list[str]]:
    """A namespace that the gateway takes for its guest."""
    (folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
    with started(
        "unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep infinity", stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout
        holder.stdout.readline()
        outside = f"""ip link add name beside type veth peer name eth0 netns {holder.pid}
            ip address add {GATEWAY} peer {CLIENT} dev beside; ip link set beside up; nft '{DETOUR}'"""
        inside = f"""mount --bind {folder}/resolv.conf /etc/resolv.conf; ip link set eth0 up
            ip address add {CLIENT} peer {GATEWAY} dev eth0; ip route add default via {GATEWAY}"""
        client = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        subprocess.run(["nsenter", f"--target={gateway}", "--net", "sh", "-ec", outside], check=True)
        subprocess.run([*client, "sh", "-ec", inside], check=True)
        yield client


@contextlib.contextmanager
def origin(folder: Path) -> Iterator[int]:
    """Gives the port of an nginx that demands the token."""
    both = folder / "both.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench.test"
    pem = subprocess.check_output([*make.split(), "-keyout", "-"], stderr=subprocess.DEVNULL)
    both.write_bytes(pem)
    (folder / "small").write_text(os.urandom(512).hex())
    (folder / "large").write_bytes(os.urandom(LARGE))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, token=TOKEN))
    with started(find_tool("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"):
        wait_for((folder / "pid").exists)
        yield port


@contextlib.contextmanager
def proxies(home: Home, folder: Path, port: int) -> Iterator[dict[str, Proxy]]:
    home("secret", "set", "TOKEN", f"--to=bench.test:{port}", stdin=TOKEN)
    home("create", f"--allow=bench.test:{port}", "--secret=TOKEN")
    gateway = home.role("gateway")
    with plugged_in(gateway, folder) as client, listen_in(gateway) as listener:
        settings = folder / "haproxy.cfg"
        settings.write_text(HAPROXY.format(listener=listener.fileno(), folder=folder, port=port, token=TOKEN))
        with started(find_tool("haproxy"), "-q", "-f", settings, pass_fds=[listener.fileno()]) as haproxy:
            yield {
                "gateway": Proxy(gateway, f"https://bench.test:{port}", client),
                "HAProxy": Proxy(haproxy.pid, f"https://bench.test:{HAPROXY_PORT}", client),
            }


def main() -> None:
    with tempfile.TemporaryDirectory() as name, origin(folder := Path(name)) as port:
        egress = {
            "hosts": {"bench.test": "127.0.0.1"},
            "private": ["127.0.0.1/32"],
            "ca_file": f"{folder}/both.pem",
        }
        with serving(egress=egress) as home, proxies(home, folder, port) as both:

            def compare(measure: Callable[[Proxy], float]) -> dict[str, list[float]]:
                return in_turns(7, {name: partial(measure, proxy) for name, proxy in both.items()})

            report("Processor time for a request of 1 KiB", compare(Proxy.cpu_per_request), at_most=0.8)
            report("Processor time for a GiB", compare(Proxy.cpu_per_gib), at_most=0.8)
            report("New inspected connections", compare(Proxy.connection_rate), "a second", at_least=1)


if __name__ == "__main__":
    main()
