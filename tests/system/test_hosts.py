"""Hosts that are set up otherwise than this one. `make test-hosts` tries whole distributions."""

import json
import os
import platform
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from harness.home import IMAGES, ROOT

pytestmark = pytest.mark.any_vmm

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
UBUNTU = 'PRETTY_NAME="Ubuntu 24.04.1 LTS"\nNAME="Ubuntu"\nVERSION_ID="24.04"\nID=ubuntu\nID_LIKE=debian\n'
SETTINGS = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "GOPROXY",
    "GOSUMDB",
]


class Host:
    """What a home's commands see in place of this machine's own files, in a mount namespace."""

    def __init__(self, home, folder, server):
        self.home, self.folder, self.server, self.program = home, folder, server, home.program
        self.url, self.mounts = f"http://127.0.0.1:{server.port}", []
        self.write("apt.conf", f'Dir "{folder}"; APT::Sandbox::User root;')
        for name in (
            "etc/apt/apt.conf.d",
            "etc/apt/trusted.gpg.d",
            "var/lib/apt/lists/partial",
            "var/cache/apt",
        ):
            (folder / name).mkdir(parents=True)
        for name in "python3", "npm":
            self.write(f"bin/{name}", "#!/bin/sh\nexit 1\n")
        self.env = dict.fromkeys(SETTINGS, "") | {
            "APT_CONFIG": str(folder / "apt.conf"),
            "HOME": str(folder),
            "CARGO_HOME": str(folder / ".cargo"),
            "PATH": f"{folder}/bin:/usr/bin:/bin",
        }
        self.replace("/etc/os-release", "ID=debian\n")
        for path in filter(os.path.exists, ["/etc/pip.conf", "/etc/npmrc", "/etc/maven/settings.xml"]):
            self.mounts.append(f"mount --bind /dev/null {path}")

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(0o755)
        return path

    def replace(self, path, text):
        self.mounts.append(f"mount --bind '{self.write(f'replaced/{len(self.mounts)}', text)}' {path}")

    def serve(self, path, body):
        self.server.routes[path] = lambda handler: handler.reply(200 if body else 404, body)

    def add_source(self, uri, path, suite, origin="Debian"):
        """Serves an archive at `path`, and has the real apt fetch its lists by way of `uri`."""
        index, packages = (
            f"main/binary-{ARCHITECTURE}/Packages",
            b"Package: a\nVersion: 1\nArchitecture: all\n",
        )
        release = (
            f"Origin: {origin}\nCodename: {suite}\nDate: Sat, 10 Jun 2023 08:00:00 UTC\nComponents: main\n"
            f"Architectures: {ARCHITECTURE}\n"
            f"SHA256:\n {sha256(packages).hexdigest()} {len(packages)} {index}\n"
        )
        for name, body in (
            ("Release", release.encode()),
            (index, packages),
            ("InRelease", b""),
            ("Release.gpg", b""),
        ):
            self.serve(f"{path}/dists/{suite}/{name}", body)
        with open(self.write("etc/apt/sources.list.d/.keep", "").with_name("host.sources"), "a") as sources:
            sources.write(f"Types: deb\nURIs: {uri}\nSuites: {suite}\nComponents: main\nTrusted: yes\n\n")
        subprocess.run(["apt-get", "update", "-qq"], env=os.environ | self.env, check=True)

    def add_cloud_sources(self, suite):
        """As /etc/apt/sources.list.d/debian.sources is in Debian's cloud images."""
        for name, suffix in ("debian", ""), ("debian-security", "-security"):
            listed = f"# A comment\n{self.url}/spare{suffix}\tpriority:2\n{self.url}/{name}\tpriority:1\n"
            for file in "InRelease", "Release.gpg":
                self.serve(f"/spare{suffix}/dists/{suite}{suffix}/{file}", b"")
            path = self.write(f"etc/apt/mirrors/{name}.list", listed)
            self.add_source(f"mirror+file://{path}", f"/{name}", suite + suffix)

    def become_ubuntu(self):
        self.replace("/etc/os-release", UBUNTU)
        for suite in "noble", "noble-security":
            self.add_source(f"{self.url}/ubuntu/", "/ubuntu", suite, "Ubuntu")

    def setup(self, *options, **more):
        script = "; ".join([*self.mounts, 'exec "$@"'])
        self.home.program = ["unshare", "--mount", "sh", "-ec", script, "sh", *self.program]
        try:
            return self.home.attempt("setup", *options, env=self.env, **more)
        finally:
            self.home.program = self.program

    def record_groups(self):
        (path := self.home.path / "images/packages.json").unlink()
        result = self.setup()
        assert result.returncode == 0, result.stderr
        return json.loads(path.read_text())

    def mmdebstrap_arguments(self):
        self.replace(
            "/usr/bin/mmdebstrap", f"#!/bin/sh\nprintf '%s\\n' \"$@\" >'{self.folder}/arguments'\nexit 1\n"
        )
        assert "cannot unpack Debian" in self.setup("--rebuild").stderr
        return (self.folder / "arguments").read_text().splitlines()


@pytest.fixture
def host(own_home, tmp_path, http):
    return Host(own_home, tmp_path, http)


def defaults(images=IMAGES):
    """Each tool's URLs, as they were found when `base` was built."""
    urls = {}
    for tool, url in map(str.split, (images / "templates/base/package_defaults").read_text().splitlines()):
        urls.setdefault(tool, []).append(url.replace("*", "files"))
    return urls


def is_allowed(home, group, url):
    return home.attempt("policy", "check", "-", "GET", url, input=f"allow: group:{group}").returncode == 0


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_a_guest_gets_the_mirrors_that_a_cloud_images_lists_lead_to(host, suite):
    host.add_cloud_sources(suite)
    assert host.mmdebstrap_arguments()[-2:] == [
        f"deb {host.url}/debian trixie main",
        f"deb {host.url}/debian-security trixie-security main",
    ]


def test_a_mirror_that_is_known_to_have_the_guests_release_is_preferred(host):
    host.add_cloud_sources("bookworm")
    host.add_source(f"{host.url}/new", "/new", "trixie")
    assert host.mmdebstrap_arguments()[-2] == f"deb {host.url}/new/ trixie main"


def test_on_ubuntu_a_guest_gets_debians_keys_and_archives(host):
    host.become_ubuntu()
    assert f"127.0.0.1:{host.server.port}" not in host.record_groups()["hosts"]
    assert all(is_allowed(host.home, "packages", url) for url in defaults()["guest-apt"])
    arguments = host.mmdebstrap_arguments()
    assert f"--keyring={KEYRING}" in arguments and arguments[-2:] == ["trixie", "setup.tmp/tree"]

    host.mounts.append("mount -t tmpfs tmpfs /usr/share/keyrings")
    assert "install debian-archive-keyring" in host.setup("--rebuild").stderr.splitlines()[-1]


@pytest.mark.slow
def test_setup_from_nothing_where_apt_is_ubuntus(empty_home, tmp_path, http):
    """Its apt trusts no key of Debian's, and its copy of Debian's keyring is from before Debian 13."""
    (host := Host(empty_home, tmp_path, http)).become_ubuntu()
    host.replace(
        KEYRING, b"".join(map(Path.read_bytes, Path(KEYRING).parent.glob("debian-*-bookworm-*.gpg")))
    )
    empty_home.vmm = "qemu"
    empty_home.configure()
    result = host.setup(limit=900)
    assert result.returncode == 0, result.stderr
    sources = empty_home(
        "run", "--", "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"
    )
    assert sources and all(is_allowed(empty_home, "packages", url) for url in sources.split())


def test_a_host_with_no_package_managers_gets_their_defaults(host):
    record, urls = host.record_groups(), defaults()
    for tool in "pip", "npm", "cargo", "maven":
        assert all(is_allowed(host.home, "packages", url) for url in urls[tool])
    for url in urls["go"] + urls["go-checksums"]:
        assert is_allowed(host.home, "go", url) and not is_allowed(host.home, "packages", url)
    assert record["env"] == {"PIP_INDEX_URL": urls["pip"][0], "NPM_CONFIG_REGISTRY": urls["npm"][0]}


def test_the_hosts_settings_replace_the_defaults_and_lose_their_passwords(host):
    host.add_cloud_sources("bookworm")
    host.write(".config/pip/pip.conf", "\ufeff[global]\r\nindex-url = https://me:hunter2@pip.test/simple\r\n")
    host.write(".npmrc", "; registry=https://old.test\nregistry=https://npm.test:8443/npm/\n")
    host.write(
        ".cargo/config.toml",
        '[source.crates-io]\nreplace-with = "ours"\n[registries.ours]\nindex = "sparse+https://cargo.test/i/"\n',
    )
    host.write(".cargo/registry/index/cargo.test-0123/config.json", '{"dl": "https://crates.test/{crate}"}')
    mirrors = {"external:http:*": "blocked", "*,!central": "others", "*": "maven"}
    host.write(
        ".m2/settings.xml",
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0"><mirrors>'
        + "".join(
            f"<mirror><mirrorOf>{of}</mirrorOf><url>https://{to}.test/</url></mirror>"
            for of, to in mirrors.items()
        )
        + "</mirrors></settings>",
    )
    host.write(".config/go/env", "GOPROXY=https://go.test,direct\nGOSUMDB=sums.test+0123+key\n")

    record = host.record_groups()
    assert set(record["hosts"]) - {url.split("/")[2] for url in defaults()["guest-apt"]} == {
        f"127.0.0.1:{host.server.port}",
        "pip.test",
        "npm.test:8443",
        "cargo.test",
        "crates.test",
        "maven.test",
    }
    assert record["go"]["hosts"] == ["go.test", "sums.test"]
    show = "--", "sh", "-c", "echo $PIP_INDEX_URL $NPM_CONFIG_REGISTRY $GOPROXY"
    assert (
        host.home("run", "--allow=group:packages", *show)
        == "https://pip.test/simple https://npm.test:8443/npm/\n"
    )
    assert host.home("run", "--allow=group:go", *show) == "https://go.test\n"


def test_a_malformed_setting_is_named_and_opens_nothing(host):
    path = host.write(".cargo/config.toml", "[source\ntoken = hunter2")
    (record := host.home.path / "images/packages.json").unlink()
    message = host.setup().stderr.splitlines()[-1]
    assert f"{path} is malformed" in message and "hunter2" not in message and not record.exists()


def test_base_knows_the_time_zones(sandbox):
    assert sandbox("TZ=Asia/Tokyo date -d @0 +%H") == "09\n"


@pytest.mark.parametrize(
    ("program", "answer"), [("getconf", "glibc 2.35"), ("uname", "Darwin arm64"), ("uname", "Linux riscv64")]
)
def test_a_host_that_cannot_build_it_gets_one_line(tmp_path, program, answer):
    (tmp_path / program).write_text(f"#!/bin/sh\necho {answer}\n")
    (tmp_path / program).chmod(0o755)
    result = subprocess.run(
        [ROOT / "scripts/install-packages", "build"],
        env={"PATH": f"{tmp_path}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert answer in result.stderr and "; use " in result.stderr
