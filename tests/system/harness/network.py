"""A network of the test's own: the calling thread is one host on it, and each node gets another."""

import contextlib
import ctypes
import os
import subprocess

from harness.peers import started

HUB = "10.99.0.1"
CLONE_NEWNET = 0x40000000

# Servers listen on the hub's loopback, and other hosts reach them at its address.
RULES = f"""table ip hub {{
    set cut {{ type ipv4_addr; }}
    set spared {{ type inet_service; }}
    set stopped {{ type inet_service; }}
    chain arriving {{ type nat hook prerouting priority -100; ip daddr {HUB} dnat to 127.0.0.1; }}
    chain own {{ type nat hook output priority -100; ip daddr {HUB} dnat to 127.0.0.1; }}
    chain in {{
        type filter hook input priority 0;
        tcp dport @stopped reject with tcp reset
        ip saddr @cut tcp dport != @spared drop
    }}
    chain out {{ type filter hook output priority 0; ip daddr @cut tcp sport != @spared drop; }}
}}"""


def run(*argv, **options):
    subprocess.run(list(map(str, argv)), check=True, text=True, **options)


class Network:
    def __init__(self, stack):
        self.stack = stack
        self.count = 0

    def add_host(self):
        """Returns its address, and the words that run a command there."""
        self.count += 1
        address, link = f"10.99.0.{10 + self.count}", f"host{self.count}"
        holding = "unshare", "--net", "sh", "-c", "echo; exec sleep infinity"
        holder = self.stack.enter_context(started(*holding, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        prefix = ["nsenter", f"--target={holder.pid}", "--net"]
        run("ip", "link", "add", link, "up", "master", "hub", "type", "veth", "peer", "eth0", "netns", holder.pid)
        run(*prefix, "ip", "-batch", "-", input=f"link set lo up\nlink set eth0 up\naddress add {address}/24 dev eth0\n")
        return address, prefix

    @contextlib.contextmanager
    def member(self, name, element):
        run("nft", f"add element ip hub {name} {{ {element} }}")
        try:
            yield
        finally:
            run("nft", f"delete element ip hub {name} {{ {element} }}")

    def cut(self, address):
        """Drops that host's packets, but for those of a spared port."""
        return self.member("cut", address)

    def spared(self, port):
        return self.member("spared", port)

    def stopped(self, port):
        return self.member("stopped", port)


@contextlib.contextmanager
def own_network():
    """Meanwhile this thread is the hub, and so are the threads and processes that it starts."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as former, contextlib.ExitStack() as stack:
        assert libc.unshare(CLONE_NEWNET) == 0
        stack.callback(libc.setns, former.fileno(), CLONE_NEWNET)
        assert not os.path.samestat(os.fstat(former.fileno()), os.stat("/proc/thread-self/ns/net"))
        run("ip", "-batch", "-", input=f"link set lo up\nlink add hub up type bridge\naddress add {HUB}/24 dev hub\n")
        run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/hub/route_localnet")
        run("nft", "-f", "-", input=RULES)
        yield Network(stack)
