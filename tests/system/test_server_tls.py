"""TLS on the server's own port. Whatever listens beyond loopback does so in a network namespace."""

import json
import re
import ssl
import subprocess
from pathlib import Path

import pytest

from git_server import make_certificate
from harness.e2b import Clients
from harness.lone_host import ADDRESS, ADDRESS_6, FULL_NAME, NAME, lone_host
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm


@pytest.fixture
def host(own_home, tmp_path):
    with lone_host(own_home, tmp_path) as host:
        yield host


def ca_of(home):
    return home.path / "tls/ca.pem"


def presented(host, home, *checks):
    """The server's certificate, which has to pass strict checks."""
    strictly = "-x509_strict", "-verify_return_error", "-purpose", "sslserver", "-CAfile", ca_of(home)
    output = host("openssl", "s_client", "-connect", "127.0.0.1:7447", *strictly, *checks, input="")
    return re.search(r"-----BEGIN CERTIFICATE.*?END CERTIFICATE-----", output, re.S)[0]


def age(home, days_left):
    """Replaces the stored certificate by one that differs only in its dates."""
    stored, authority = home.path / "tls/server.key", home.path / "tls/ca.key"
    x509 = "openssl", "x509", "-copy_extensions", "copy"
    request = subprocess.check_output([*x509, "-x509toreq", "-in", stored, "-key", stored], text=True)
    sign = [*x509, "-req", "-CA", authority, "-days", str(days_left)]
    aged = subprocess.check_output(sign, input=request, text=True)
    stored.write_text(subprocess.check_output(["openssl", "pkey", "-in", stored], text=True) + aged)
    return aged.strip()


def test_beyond_loopback_no_key_is_taken_in_the_clear(own_home, host, tmp_path):
    own_home.serve("--listen=[::]:7447")
    key = {"AIRLOCK_API_KEY": own_home("key", "create", "ci").strip()}
    assert "https://" in own_home.refuse("ls", env={**key, "AIRLOCK_URL": f"http://{ADDRESS}:7447"})
    assert str(ca_of(own_home)) in (own_home.path / "test.log").read_text()

    elsewhere = {**key, "AIRLOCK_HOME": str(tmp_path), "AIRLOCK_URL": f"https://{NAME}:7447"}
    assert "AIRLOCK_CA_FILE" in own_home.refuse("ls", env=elsewhere)
    assert own_home.json("ls", env={**elsewhere, "AIRLOCK_CA_FILE": str(ca_of(own_home))}) == []
    for name in ("localhost", "127.0.0.1", "[::1]", NAME, FULL_NAME, ADDRESS, f"[{ADDRESS_6}]"):
        assert own_home.json("ls", env={**key, "AIRLOCK_URL": f"https://{name}:7447"}) == []
    assert "tls.names" in own_home.refuse(
        "ls", env={**key, "AIRLOCK_URL": "https://airlock.example.com:7447"}
    )
    assert "<title>Airlock" in host("curl", "-s", "--cacert", ca_of(own_home), own_home("console").strip())

    modes = {
        path.name: (path.stat().st_uid, path.stat().st_mode & 0o777) for path in own_home.path.glob("tls/*")
    }
    assert modes == {"ca.pem": (0, 0o644), "ca.key": (0, 0o600), "server.key": (0, 0o600)}


def test_the_certificate_is_kept_until_it_is_old_or_lacks_a_name(own_home, host):
    def restarted(*checks):
        own_home.shutdown()
        own_home.serve("--listen=0.0.0.0:7447")
        return presented(host, own_home, *checks)

    first, authority = restarted("-verify_hostname", FULL_NAME), ca_of(own_home).read_text()
    assert restarted() == first
    assert age(own_home, 31) == restarted()
    assert age(own_home, 29) != restarted()

    host("ip", "address", "add", "192.0.2.2", "dev", "lo")
    own_home.configure(tls={"names": ["Airlock.Example.com", "203.0.113.9"]}, port_domain="ports.test")
    restarted("-verify_ip", "192.0.2.2")
    presented(host, own_home, "-verify_ip", "203.0.113.9")
    presented(host, own_home, "-verify_hostname", "80-0123456789ab.ports.test")
    link = own_home("console").strip()
    assert link.startswith("https://airlock.example.com:7447/")
    host("curl", "-sf", "--cacert", ca_of(own_home), link)
    assert ca_of(own_home).read_text() == authority

    own_home.shutdown()
    (own_home.path / "tls/ca.key").write_text("damaged")
    assert "ca.key: it is damaged" in own_home.refuse("serve", "--listen=0.0.0.0:7447")
    assert ca_of(own_home).read_text() == authority


@pytest.mark.slow
def test_a_running_server_renews_its_certificate(own_home, host):
    own_home.serve("--listen=0.0.0.0:7447")
    first, aged, server = presented(host, own_home), age(own_home, 29), own_home.role("server").pid
    wait_for(lambda: aged not in (own_home.path / "tls/server.key").read_text(), "the renewal", 90)
    wait_for(lambda: presented(host, own_home) not in (first, aged), "the new certificate")
    assert own_home.role("server").pid == server


def test_a_server_that_dies_comes_back_with_the_operators_newest_certificate(own_home, tmp_path):
    certificate = make_certificate(tmp_path, "localhost")
    own_home.listen(tls={"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))})
    assert make_certificate(tmp_path, "localhost") == certificate
    own_home.role("server").kill()
    wait_for(own_home.is_answering, "the server")
    assert ssl.get_server_certificate(("127.0.0.1", own_home.port)) == certificate.read_text()
    assert not ca_of(own_home).exists()


def test_tls_can_be_off_behind_a_proxy(own_home, host):
    own_home.configure(tls="off")
    own_home.serve(f"--listen={ADDRESS}:7447")
    assert json.loads(host("curl", "-s", f"http://{ADDRESS}:7447/healthz")) == {"status": "ok"}
    assert not ca_of(own_home).exists()


def test_e2b_clients_trust_the_server_beside_what_they_trusted_and_guests_do_not(own_home, host, tmp_path):
    own_home.serve(f"--listen={ADDRESS}:7447")
    clients = Clients(own_home, options=(), url=f"https://{ADDRESS}:7447", prefix=host.prefix)
    source = """
import e2b
sandbox = e2b.Sandbox.create()
print(sandbox.get_host(8000), sandbox.commands.run("cat $NODE_EXTRA_CA_CERTS").stdout)"""
    port, guests_ca = clients.python("-c", source).split(maxsplit=1)
    clients.node('import { Sandbox } from "e2b"; await Sandbox.list().nextItems();')
    visit = "curl", "-s", "--connect-to", f"::{ADDRESS}:", f"https://{port}/"
    assert "traffic token" in clients.run(*visit)
    (tmp_path / "guests.pem").write_text(guests_ca)
    assert host.attempt(*visit, "--cacert", tmp_path / "guests.pem").returncode == 60

    def trusted(path):
        return ssl.create_default_context(cafile=path).get_ca_certs()

    system, (own,) = trusted("/etc/ssl/certs/ca-certificates.crt"), trusted(ca_of(own_home))
    assert all(root in trusted(clients.env["SSL_CERT_FILE"]) for root in (own, system[0], system[-1]))

    # On another machine, whose user has a CA already, in a file that holds its key too.
    theirs = make_certificate(tmp_path, "company.test")
    (both := tmp_path / "both.pem").write_text(theirs.with_suffix(".key").read_text() + theirs.read_text())
    remote = {
        "AIRLOCK_URL": f"https://{NAME}:7447",
        "AIRLOCK_API_KEY": own_home("key", "create", "ci").strip(),
        "AIRLOCK_CA_FILE": str(ca_of(own_home)),
        "XDG_CACHE_HOME": str(tmp_path / "it's a cache"),
        "NODE_EXTRA_CA_CERTS": str(both),
    }
    clients = Clients(own_home, options=(), url=remote["AIRLOCK_URL"], prefix=host.prefix, env=remote)
    assert clients.python("-c", "import e2b; print(e2b.Sandbox.list().next_items())") == "[]\n"
    assert (
        Path(clients.env["NODE_EXTRA_CA_CERTS"]).read_text()
        == ca_of(own_home).read_text() + theirs.read_text()
    )
