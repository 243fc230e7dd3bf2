"""The kernel's modules, and what guest init does for a container engine. See test_containers.py too."""

import json

import pytest

from harness.images import Image, busybox
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

# Answers one request on the socket that it was given.
DOCKERD = """#!/usr/bin/python3
import os, socket
assert os.environ["LISTEN_PID"] == str(os.getpid())
listener = socket.socket(fileno=3)
listener.setblocking(True)
client = listener.accept()[0]
client.recv(1000)
client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % os.getpid())
"""
ASK_DOCKER = "curl -s --unix-socket /var/run/docker.sock http://docker/"


def install(sandbox, name, text):
    sandbox(
        f"cat >/tmp/new; chmod +x /tmp/new; mv /tmp/new /usr/sbin/{name}", "-i", "--user=root", input=text
    )


def test_modules_load_when_they_are_first_used(sandbox):
    script = """set -e
        grep -cE '^(veth|bridge|tun|loop|dummy) ' /proc/modules || true
        ip link add one type veth peer name two; ip link add joint type bridge; ip tuntap add mode tun
        : </dev/loop-control; ls /dev/loop0; modprobe dummy; stat -c %a /dev/fuse
        grep -cE '^(veth|bridge|tun|loop|dummy) ' /proc/modules"""
    assert sandbox(script, "--user=root").split() == ["0", "/dev/loop0", "666", "5"]


@pytest.mark.lengthy
def test_every_module_has_those_that_it_needs(sandbox):
    """Some are left out of the guest. depmod says nothing of a dependency that is missing."""
    script = "cd /lib/modules/$(uname -r); cat modules.dep"
    names = {line.split(":")[0].split("/")[-1].split(".")[0] for line in sandbox(script).splitlines()}
    wanted = (
        "br_netfilter nft_compat nft_masq xt_MASQUERADE vxlan wireguard binfmt_misc squashfs dm-crypt xfs"
    )
    assert set(wanted.split()) <= names and "kvm" not in names
    sandbox(f"modprobe --all {wanted}", "--user=root", limit=300)


@pytest.mark.lengthy
def test_an_image_with_no_modprobe_has_them_too_and_so_has_its_build(home, tmp_path):
    home.build("tiny", "--image", Image(busybox()).write_layout(tmp_path / "layout"), "--memory=256M")
    (tmp_path / "Dockerfile").write_text("FROM tiny\nRUN busybox ip link add joint type bridge\n")
    home.build("joined", tmp_path, "--memory=256M")
    sandbox = home.create("--template=joined")
    assert "\nbridge " in "\n" + sandbox("busybox ip link add joint type bridge; cat /proc/modules")
    assert sandbox.attempt("test -e /lib || test -e /var").returncode == 1


@pytest.mark.lengthy
def test_a_daemon_that_is_installed_later_is_started_on_demand_and_gets_storage(sandbox):
    assert sandbox.attempt("test -e /var/run/docker.sock || test -e /var/lib/docker").returncode == 1
    install(sandbox, "dockerd", DOCKERD)
    assert sandbox("stat -fc %T /var/lib/docker") == "ext2/ext3\n"
    assert sandbox.attempt(ASK_DOCKER).returncode == 7
    sandbox("sudo groupadd docker --users user")
    assert int(sandbox(ASK_DOCKER)) < int(sandbox(ASK_DOCKER))

    install(sandbox, "dockerd", "#!/bin/sh\necho its reason; exit 1\n")
    assert sandbox(ASK_DOCKER) == "dockerd does not start; see /var/log/docker.log\n"
    assert "its reason" in sandbox("cat /var/log/docker.log")
    install(sandbox, "dockerd", DOCKERD)
    wait_for(lambda: sandbox.attempt(ASK_DOCKER).stdout.isdigit(), "another attempt")


@pytest.mark.lengthy
def test_files_that_are_in_the_place_of_storage_are_not_hidden(sandbox):
    sandbox("sudo mkdir /var/lib/docker; sudo touch /var/lib/docker/old")
    install(sandbox, "dockerd", DOCKERD)
    assert sandbox("ls /var/lib/docker") == "old\n"


@pytest.mark.lengthy
def test_layers_that_a_build_left_in_the_image_are_copied_whole(home, tmp_path):
    (tmp_path / "Dockerfile").write_text("""FROM base
USER root
RUN touch /usr/sbin/dockerd && mkdir -p /var/lib/docker/layer && cd /var/lib/docker/layer \\
    && echo text >file && chown 7:8 file && chmod 4750 file && ln file same && mknod deleted c 0 0 \\
    && python3 -c 'import os; os.setxattr(".", "trusted.overlay.opaque", b"y")'
""")
    home.build("with-layers", tmp_path)
    script = """cd /var/lib/docker/layer; stat -fc %T .; cat same; stat -c '%a %u:%g %h' file
        stat -c %F deleted
        python3 -c 'import os; print(os.getxattr(".", "trusted.overlay.opaque"))'"""
    assert home.create("--template=with-layers")(script).splitlines() == [
        "ext2/ext3",
        "text",
        "4750 7:8 2",
        "character special file",
        "b'y'",
    ]


@pytest.mark.lengthy
def test_the_runtime_adds_to_a_bundle_once_and_can_be_told_not_to(sandbox):
    install(sandbox, "dockerd", DOCKERD)
    install(sandbox, "runc", '#!/bin/sh\nls "$3/root/etc/ssl/certs"; exit 3\n')
    config = {"root": {"path": "root"}, "mounts": [{"destination": "/dev"}], "limit": 2**64 - 1}

    def start(*variables, times=1):
        text = json.dumps(config | {"process": {"env": variables}})
        sandbox("mkdir -p b/root/etc/ssl/certs; cat >b/config.json", "-i", input=text)
        for _ in range(times):
            result = sandbox.attempt("runc run --bundle b --keep name")
            assert (result.returncode, result.stderr) == (3, "")
        return result.stdout, json.loads(sandbox("cat b/config.json"))

    seen, amended = start("CURL_CA_BUNDLE=/on/a/volume", times=2)
    assert seen == sandbox("echo $(openssl x509 -hash -noout -in $NODE_EXTRA_CA_CERTS).0")
    assert sandbox("ls b/root/etc/ssl/certs") == ""
    assert len(amended["mounts"]) == 2 and amended["limit"] == config["limit"]
    assert "CURL_CA_BUNDLE=/on/a/volume" in amended["process"]["env"]
    assert start("AIRLOCK_TRUST=off") == ("", config | {"process": {"env": ["AIRLOCK_TRUST=off"]}})


@pytest.mark.lengthy
def test_the_group_of_registries_is_for_pulls_only(own_home):
    """Nothing is dialled."""

    def is_allowed(method, url):
        check = own_home.attempt(
            "policy", "check", "-", method, url, input="allow: group:container-registries"
        )
        return check.returncode == 0

    for host in "registry-1.docker.io", "ghcr.io", "quay.io", "mcr.microsoft.com", "public.ecr.aws":
        assert is_allowed("GET", f"https://{host}/v2/team/app/manifests/1")
        assert not is_allowed("PUT", f"https://{host}/v2/team/app/manifests/1")
        assert not is_allowed("POST", f"https://{host}/v2/token/blobs/uploads/")
    assert is_allowed("POST", "https://auth.docker.io/token")
    assert is_allowed("GET", "https://cdn01.quay.io/blob")
