"""Homes and servers. A test that asks for a home runs on each VMM that is available."""

import contextlib
import itertools
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from git_server import make_certificate
from harness.chromium import launched
from harness.e2b import Clients
from harness.fleet import Fleet
from harness.home import AIRLOCK, BUILD, IS_SANITIZED, Home
from harness.images import keep_from_docker_hub, registry
from harness.neighbour import beside
from harness.postgres import Postgres
from harness.s3 import Bucket, S3Server, isolate_from_aws
from harness.servers import NameServer, Recorder, at_port_443, running
from harness.stock import add_stock, clone_stock
from harness.timing import seconds

isolate_from_aws()
keep_from_docker_hub()

# Or the CLI would act for the user who ran `make test`, and read that user's settings.
for variable in "SUDO_UID", "SUDO_GID":
    os.environ.pop(variable, None)

NAMES = ["api.test", "git.test", "other.test", "a.cdn.test", "b.a.cdn.test", "cdn.test", "evilcdn.test"]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames and metafunc.definition.get_closest_marker("also_on_fleet"):
        on_fleet = pytest.param("fleet", marks=pytest.mark.lengthy)
        is_emulated = metafunc.config.getoption("--only-firecracker")
        metafunc.parametrize("backend", ["machine"] if is_emulated else ["machine", on_fleet], indirect=True)
    if "vmm" not in metafunc.fixturenames:
        return
    vmms = ["qemu", "firecracker"]
    if metafunc.config.getoption("--only-firecracker"):
        vmms = ["firecracker"]
    elif metafunc.definition.get_closest_marker("any_vmm"):
        vmms = ["qemu"]
    metafunc.parametrize("vmm", vmms, indirect=True, scope="session")


@pytest.fixture(autouse=IS_SANITIZED)
def no_sanitizer_report():
    """The report of one test fails those that run beside it too."""
    with open(AIRLOCK.with_name("reports"), "a+", errors="replace") as reports:
        yield
        assert reports.read() == ""


@pytest.fixture(scope="session")
def scratch():
    """On the filesystem of the images, which homes link to. It is closed to all but root, as /root is."""
    path = Path(tempfile.mkdtemp(prefix="test-", dir=BUILD))
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def new_path(scratch):
    numbers = itertools.count()
    return lambda: scratch / f"home {next(numbers)}"


@pytest.fixture(scope="session")
def vmm(request, new_path):
    if request.param == "qemu":
        return request.param
    if not request.config.getoption("--firecracker"):
        pytest.skip("no Firecracker binary was given; run `make test-firecracker FIRECRACKER=DIR`")
    if not request.config.getoption("--only-firecracker"):
        doctor = Home(new_path(), "auto").attempt("doctor").stdout
        if "KVM works" not in doctor:
            pytest.skip("KVM does not work here; `make test-firecracker` emulates a host where it does")
    return request.param


@pytest.fixture(scope="session")
def seed(request, new_path, vmm):
    """A home that has been set up, and is only ever copied."""
    home = Home(new_path(), vmm)
    home.link_images()
    home(
        "setup",
        *(["--firecracker", request.config.getoption("--firecracker")] if vmm == "firecracker" else []),
    )
    return home


@pytest.fixture(scope="session")
def certificate(scratch):
    return make_certificate(scratch, *NAMES, NameServer.KNOWN)


@pytest.fixture(scope="session")
def name_server():
    with running(NameServer()) as server:
        yield server


@pytest.fixture(scope="session")
def egress(certificate, name_server):
    return {
        "hosts": dict.fromkeys([*NAMES, "unnamed.test"], "127.0.0.1"),
        "resolver": f"127.0.0.1:{name_server.port}",
        "private": ["127.0.0.1/32"],
        "ca_file": str(certificate),
        "groups": {"cdn": ["a.cdn.test:*", "b.a.cdn.test:*"]},
    }


@pytest.fixture(scope="session")
def clone_seed(seed, new_path, egress):
    def clone(path=None):
        home = Home(path or new_path(), seed.vmm)
        home.clone(seed, link=path is None)
        home.configure(egress=egress)
        return home

    return clone


@pytest.fixture(scope="session")
def shared_home(clone_seed):
    home = clone_seed()
    home.serve()
    yield home
    home.destroy()


@pytest.fixture(scope="session")
def postgres():
    with Postgres.started() as server:
        yield server


@pytest.fixture(scope="session")
def shared_fleet(postgres, s3_server, clone_seed, vmm, egress):
    settings = {"tenants": {"limited": {"sandboxes": 2}}, "egress": egress}
    with Fleet.started(postgres, s3_server, clone_seed, vmm, 2, ("n1", "n2"), **settings) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """Two control servers and two nodes, shared between tests that do them no harm."""
    yield shared_fleet
    shared_fleet.home.remove_sandboxes()
    for name, state in shared_fleet.node_states().items():
        if state != "ready":
            shared_fleet.home("node", "undrain", name)


@pytest.fixture(scope="module")
def backend(request):
    """What `home` and `e2b` lead to: "machine" or "fleet"."""
    return getattr(request, "param", request.config.getoption("--backend"))


@pytest.fixture
def home(request, vmm, backend):
    """A running server, shared between tests that do it no harm."""
    home = (
        request.getfixturevalue("fleet").home
        if backend == "fleet"
        else request.getfixturevalue("shared_home")
    )
    yield home
    home.remove_sandboxes()


@pytest.fixture(scope="session")
def e2b_of_machine(clone_seed):
    home = clone_seed()
    home.listen()
    yield Clients(home)
    home.destroy()


@pytest.fixture(scope="session")
def e2b_of_fleet(shared_fleet):
    return Clients(shared_fleet.home)


@pytest.fixture
def e2b(request, vmm, backend):
    """E2B's clients, with an admin's key to a server on TCP: `e2b.home`."""
    if backend == "fleet":
        request.getfixturevalue("fleet")
    return request.getfixturevalue(f"e2b_of_{backend}")


@pytest.fixture(scope="session")
def stock_home(request, vmm, new_path, egress):
    """Gives a running server that has that stock template. It is shared, and only for slow tests."""
    homes = {}

    def get(name):
        if name not in homes:
            if vmm == "qemu":
                clone_stock(name, home := Home(new_path()))
            else:
                add_stock(name, home := request.getfixturevalue("clone_seed")())
            home.configure(egress=egress)
            home.listen()
            homes[name] = home
        return homes[name]

    yield get
    for home in homes.values():
        home.destroy()


@pytest.fixture
def browser_home(stock_home):
    yield stock_home("browser")
    stock_home("browser").remove_sandboxes()


@pytest.fixture
def browser_sandbox(browser_home):
    """Gives a sandbox with a browser and these further options. harness.browser.driven() connects to it."""
    return lambda *options: browser_home.create("--template=browser", *options)


@pytest.fixture
def own_home(clone_seed):
    """Set up, with no server running."""
    home = clone_seed()
    yield home
    home.destroy()


@pytest.fixture
def new_home(new_path, vmm):
    """It has nothing but its config.yaml."""
    home = Home(new_path(), vmm)
    yield home
    home.destroy()


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("mirror"), {}, "") as server:
        yield server


@pytest.fixture
def publish(mirror, monkeypatch):
    """Puts an image where the CLI looks for Docker Hub's, and gives its name."""
    monkeypatch.setenv("AIRLOCK_REGISTRY", f"http://localhost:{mirror.port}")
    return lambda image: mirror.push(image, tag=image.top["digest"][-12:]).partition("/")[2]


@pytest.fixture
def small_disk(new_path, clone_seed):
    """Gives a home on an ext4 of its own, or on a tmpfs with those options."""
    with contextlib.ExitStack() as stack:

        def make(size, tmpfs=None):
            path = new_path()
            path.mkdir()
            source = ["-t", "tmpfs", "-o", f"size={size},mode=755,{tmpfs}", "tmpfs"]
            if not tmpfs:
                source = ["-o", "loop", path.with_suffix(".ext4")]
                subprocess.run(
                    ["mkfs.ext4", "-q", "-m0", source[-1], size], check=True, stdout=subprocess.DEVNULL
                )
                stack.callback(source[-1].unlink)
            if subprocess.run(["mount", *source, path]).returncode != 0:
                pytest.skip(
                    "this host has no loop devices" if not tmpfs else f"this host has no tmpfs with {tmpfs}"
                )
            stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)
            home = clone_seed(path)
            stack.callback(home.destroy)
            return home

        yield make


@pytest.fixture
def empty_home(new_path):
    home = Home(new_path(), "auto")
    yield home
    home.attempt("shutdown")
    shutil.rmtree(home.path)


@pytest.fixture(scope="session")
def s3_server(new_path):
    with S3Server.started(new_path()) as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    """A store of its own in a real S3 server, behind a proxy that can inject faults."""
    with Bucket.behind_proxy(s3_server) as bucket:
        yield bucket


@pytest.fixture
def sandbox(home):
    return home.create()


@pytest.fixture
def neighbour(request, tmp_path):
    """Gives the Neighbour of a sandbox."""

    def vmm_of(sandbox):
        fleet = "fleet" in request.fixturenames and request.getfixturevalue("fleet")
        return (fleet.on_its_node(sandbox) if fleet and sandbox.home is fleet.home else sandbox).vmm

    with contextlib.ExitStack() as stack:
        yield lambda sandbox: stack.enter_context(beside(sandbox, tmp_path, vmm_of(sandbox)))


@pytest.fixture
def token():
    return "token-" + secrets.token_hex(16)


@pytest.fixture
def https(certificate):
    with running(Recorder(certificate)) as server:
        yield server


@pytest.fixture
def other_https(certificate):
    with running(Recorder(certificate)) as server:
        yield server


@pytest.fixture
def http():
    with running(Recorder()) as server:
        yield server


@pytest.fixture
def example_site(tmp_path):
    with at_port_443(Recorder, tmp_path, "example.com", "api.example.com", "shop.example.com") as server:
        yield server


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    """Fails its test on an uncaught error, a breach of the page's policy, or an outside request."""
    faults = []
    with chromium.new_context(viewport={"width": 1200, "height": 720}) as context:
        context.set_default_timeout(seconds(30_000))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("popup", faults.append)
        page.on(
            "console", lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line)
        )
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent))
        yield page
    assert faults == []
