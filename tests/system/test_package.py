"""The Debian package, installed where only this test can see it."""

import subprocess

import pytest

from harness.home import ROOT
from harness.peers import started

pytestmark = [pytest.mark.slow, pytest.mark.any_vmm]

# With no /run, the package finds no systemd to speak to.
PRIVATE_SYSTEM = """mount -t tmpfs tmpfs "$1"; mount -t tmpfs tmpfs /run
    for folder in /etc /usr /var/cache /var/lib/dpkg /var/log; do
        mkdir -p "$1/upper$folder" "$1/work$folder"
        mount -t overlay -o "lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder" overlay $folder
    done
    echo; exec sleep infinity"""


@pytest.fixture
def inside(tmp_path):
    """The start of a command line that runs there."""
    with started(
        "unshare", "--mount", "sh", "-ec", PRIVATE_SYSTEM, "sh", tmp_path, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline()
        yield ["nsenter", f"--target={holder.pid}", "--mount"]


def check_unit(shell):
    """Systemd finds it where it was put, knows each of its settings, and has the units that it names."""
    assert shell("systemd-analyze verify airlock.service airlock-control.service 2>&1") == ""
    wanted = " ".join(shell(f"sed -n 's/^Wants=//p' '{ROOT}/packaging/airlock.service'").split())
    assert shell(f"systemd-analyze verify --man=no {wanted} 2>&1") == ""


@pytest.mark.parametrize("way", ["deb", "install"])
def test_installed_it_does_its_main_job_and_outlasts_an_upgrade(inside, own_home, https, token, way):
    def shell(script):
        return subprocess.check_output([*inside, "sh", "-ec", script], text=True)

    install = f"make -sC '{ROOT}' install"
    if way == "deb":
        package = subprocess.check_output(["make", "-s", "deb"], cwd=ROOT, text=True).split()[-1]
        install = f"dpkg --install '{ROOT / package}'"
    shell(install)
    check_unit(shell)
    assert "--secret NAME" in shell("man airlock-run") and "airlock-secret-set" in shell("man airlock")
    assert shell("man --warnings airlock airlock-run airlock-secret-set 2>&1 >/dev/null") == ""

    home, built, host = own_home, own_home.program, f"api.test:{https.port}"
    home.program = [*inside, shell("command -v airlock").strip()]
    try:
        home("setup")
        assert "a control server needs database" in home.refuse("control")
        home("secret", "set", "TOKEN", f"--to={host}", input=token)
        sandbox = home.create(f"--allow={host}", "--secret=TOKEN")
        sandbox.count()
        shell(install)
        home.shutdown()
        assert (
            sandbox.counted()
            and sandbox(f"curl -s --retry 9 --retry-all-errors https://{host}/") == "hello\n"
        )
        assert https.requests[-1].headers["Authorization"] == f"Bearer {token}"
        home.shutdown()
    finally:
        home.program = built
    if way == "deb":
        shell("getent group airlock; dpkg --purge airlock; ! command -v airlock")
    assert [secret["name"] for secret in home.json("secret", "ls")] == ["TOKEN"] and sandbox.counted()
