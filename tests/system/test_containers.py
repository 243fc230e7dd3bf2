"""Docker, Compose and Podman in the stock template `dev`."""

import gzip
import json
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from harness import postgres
from harness.images import Image, busybox, entry, layer, link, program, registry
from harness.timing import wait_for

pytestmark = pytest.mark.slow

PATIENCE = 900  # for one of Docker's commands, which are slow under emulation
GROUP = "--allow=group:container-registries"

COMPOSE = """
services:
  db:
    image: {image}
    user: app
    volumes: [data:/srv]
    ports: ["5432:5432"]
    ulimits: {{core: -1}}
    command:
      - sh
      - -ec
      - |
        initdb --no-sync --auth=trust --locale=C --wal-segsize=1 /srv/db
        echo host all all all trust >>/srv/db/pg_hba.conf
        exec postgres -D /srv/db -h '*' -k /tmp
    healthcheck: {{test: [CMD, pg_isready, -h, localhost], interval: 15s, timeout: 10m, retries: 400}}
  tests:
    build: .
    depends_on: {{db: {{condition: service_healthy}}}}
    command: psql -h db -U app -d postgres -v ON_ERROR_STOP=1 -qAtf /tests.sql
volumes:
  data:
"""
TESTS = b"""
create table if not exists runs (number serial);
insert into runs default values;
select 'passed ' || count(*) from runs;
"""

# Each has a trust store of its own, or a library that finds one in its own way.
CLIENTS = {
    "curl": "curl -sSf $URL",
    "curl-with-no-variables": "env -i /usr/bin/curl -sSf $URL",
    "wget": "wget -qO- $URL",
    "git": "git ls-remote $URL || true",
    "apt": "env -i /usr/lib/apt/apt-helper -oAPT::Sandbox::User=root download-file $URL /tmp/file",
    "python": "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' $URL",
    "node": "node -e 'require(\"https\").get(process.argv[1], answer => answer.resume())' $URL",
}


def with_libraries(programs, modules):
    """Those of this host's files, and the libraries that they need."""
    listing = subprocess.check_output(["ldd", *programs, *modules], text=True)
    return sorted({*map(str, [*programs, *modules]), *re.findall(r"(/\S+) \(0x", listing)})


def debian_image():
    """PostgreSQL and curl, from the distribution's packages as they are installed here. It trusts no CA."""
    binaries = postgres.program("postgres").parent
    programs = [binaries / name for name in ("postgres", "initdb", "psql", "pg_isready")]
    modules = [binaries.parent / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    share = Path("/usr/share/postgresql", binaries.parent.name)
    data = [
        *(path for path in share.iterdir() if path.is_file()),
        *share.glob("extension/plpgsql*"),
        *share.glob("timezonesets/*"),
        *share.glob("tsearch_data/*.stop"),
        Path("/usr/share/zoneinfo/UTC"),
    ]
    files = [*with_libraries([*programs, shutil.which("curl", path="/usr/bin")], modules), *map(str, data)]
    return Image(
        busybox(),
        layer(entry("srv/", uid=1200, gid=1300), *(program(path[1:], path) for path in files)),
        codings=["+gzip"],
        Env=[f"PATH={binaries}:/usr/bin:/bin"],
    )


def borrowing_image(certificate):
    """Has the settings of Debian and of other systems. It is run with the sandbox's /usr."""
    folders = "etc etc/ssl etc/ssl/certs etc/apt etc/apt/apt.conf.d etc/dnf jdk jdk/lib jdk/lib/security"
    return Image(
        layer(
            *(entry(f"{name}/") for name in folders.split()),
            *(link(name, f"usr/{name}") for name in ("bin", "lib", "lib64")),
            entry("tmp/", mode=0o1777),
            entry("etc/ssl/certs/ca-certificates.crt", certificate.read_bytes()),
            entry("etc/dnf/dnf.conf", b"[main]\n"),
            entry("own.pem", certificate.read_bytes()),
        ),
        codings=["+gzip"],
        Env=["PATH=/usr/bin", "JAVA_HOME=/jdk", "AWS_CA_BUNDLE=/own.pem"],
    )


@pytest.fixture(scope="session")
def dev_home(stock_home, egress):
    """Its group of registries has the tests' own."""
    home = stock_home("dev")
    home.shutdown()
    home.configure(egress=egress | {"groups": {"container-registries": ["other.test:*"]}})
    home.serve()
    return home


@pytest.fixture
def dev(dev_home, https):
    yield dev_home.create("--template=dev", GROUP, f"--allow=api.test:{https.port}")
    dev_home.remove_sandboxes()


@pytest.fixture
def publish(tmp_path, certificate):
    """Pushes an image to a registry, and gives the name by which a guest pulls it."""
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    with registry(tmp_path, {}, "", certificate, context) as server:
        yield lambda image: server.push(image).replace("localhost", "other.test")


def run(sandbox, script):
    return sandbox(f"set -e; {script}", limit=PATIENCE)


def write(sandbox, path, text):
    sandbox(f"mkdir -p $(dirname {path}); cat >{path}", "-i", input=text)


def last_layer(sandbox, engine, image):
    """The last layer of an image that was built in the sandbox."""
    script = f"{engine} save {image} | tar -xC $(mkdir saved; echo saved); cd saved; cat manifest.json"
    last = json.loads(run(sandbox, script))[0]["Layers"][-1]
    data = sandbox(f"cat saved/{last}; rm -rf saved", text=False)
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def test_a_compose_project_with_postgresql_passes_its_tests_and_survives_suspend_and_fork(
    dev, publish, https
):
    image = publish(debian_image())
    https.routes["/tests.sql"] = lambda handler: handler.reply(200, TESTS)
    write(dev, "app/compose.yaml", COMPOSE.format(image=image))
    write(dev, "app/Dockerfile", f"FROM {image}\nRUN curl -sSfO https://api.test:{https.port}/tests.sql\n")

    def run_tests(sandbox):
        return run(sandbox, "cd app; docker compose run --rm -T tests").splitlines()[-1]

    # dockerd gives containerd 15 seconds to start, which an emulated host may need more tries for.
    wait_for(lambda: dev.attempt("docker ps", limit=PATIENCE).returncode == 0, "Docker", PATIENCE)
    run(dev, "cd app; docker compose pull -q db; docker compose build")
    assert run_tests(dev) == "passed 1"
    assert run(dev, "docker info --format '{{.Driver}}'") == "overlay2\n"
    assert dev.audit(path="/tests.sql", verdict="allow") and dev.audit(path="/v2/team/app/manifests/v1")

    dev.do("suspend")
    dev.do("resume")
    (child,) = dev.fork()
    assert run_tests(child) == "passed 2"
    assert run_tests(dev) == "passed 2"
    dev.python("import socket; socket.create_connection(('127.0.0.1', 5432))")

    fetch = f"docker exec app-db-1 curl -sS https://api.test:{https.port}/child https://cdn.test/refused"
    assert run(child, fetch).startswith("hello\n")
    assert child.audit(path="/child", verdict="allow") and child.audit(host="cdn.test", verdict="deny")


@pytest.mark.any_vmm
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_every_client_in_a_container_trusts_the_gateway(dev, publish, https, certificate, engine):
    image = publish(borrowing_image(certificate))
    script = "".join(
        f"URL=https://api.test:{https.port}/{name}; {{ {command}; }} >&2\n"
        for name, command in CLIENTS.items()
    )
    script += 'grep -c BEGIN "$AWS_CA_BUNDLE"; od -An -tx1 -N4 /jdk/lib/security/jssecacerts; cat /etc/dnf/*'
    write(dev, "job/run", script)
    output = run(dev, f"{engine} run --name job -v /usr:/usr:ro -v ~/job:/job {image} sh -e /job/run")
    assert output.split()[:6] == ["2", "fe", "ed", "fe", "ed", "[main]"] and "\nsslcacert=/dev/" in output
    assert {request.path.split("/")[1] for request in https.requests} == set(CLIENTS)

    left = run(dev, f"{engine} export job >c.tar; tar -tvf c.tar; tar -xOf c.tar etc/dnf/dnf.conf")
    assert "airlock" not in left and left.endswith("\n[main]\n")


@pytest.mark.any_vmm
@pytest.mark.parametrize("engine", ["docker", "podman", "sudo podman"])
def test_a_build_trusts_the_gateway_and_its_image_does_not(dev, publish, https, engine):
    image = publish(debian_image())
    steps = f"RUN mkdir -p /etc/ssl/certs\nRUN ls /etc/ssl/certs/*.0 && curl -sSfO https://api.test:{https.port}/page"
    write(dev, "app/Dockerfile", f"FROM {image}\n{steps}\n")
    run(dev, f"{engine} build -t built app")
    assert "overlay" in run(dev, f"{engine} info | grep -iE 'Storage Driver|graphDriverName'")
    added = last_layer(dev, engine, "built")
    assert b"hello\n" in added and b"airlock" not in added and b"CERTIFICATE" not in added
    assert "airlock" not in run(dev, f"{engine} inspect built")


@pytest.mark.any_vmm
def test_the_group_lets_docker_pull_but_not_push(dev, publish):
    image = publish(Image(busybox(), codings=["+gzip"]))
    run(dev, f"docker pull {image}; echo stolen >file; tar -c file | docker import - {image}-stolen")
    assert dev.attempt(f"docker push {image}-stolen", limit=PATIENCE).returncode == 1
    assert {record["method"] for record in dev.audit(kind="request", verdict="allow")} == {"GET", "HEAD"}
    assert dev.audit(method="POST", verdict="deny")


@pytest.mark.any_vmm
def test_a_containers_connections_are_reset_by_a_resume_and_its_files_outlast_a_boot(dev, publish, http):
    image = publish(Image(busybox(), codings=["+gzip"]))
    dev.set_policy(allow=["group:container-registries", f"api.test:{http.port}"])
    script = f"test -f /kept && exec cat /kept; wget -qO /kept http://api.test:{http.port}/events"
    run(dev, f"docker run -d --name reader {image} sh -c '{script}'")
    wait_for(lambda: "first" in dev.attempt("docker exec reader cat /kept").stdout, "the reply", PATIENCE)
    dev.do("suspend")
    dev.do("resume")
    assert run(dev, "docker wait reader") == "1\n"

    dev.do("suspend")
    dev.home("resume", dev.id, "--boot", limit=PATIENCE)
    assert run(dev, "docker start -a reader") == "first\n"


@pytest.mark.any_vmm
def test_podmans_services_find_each_other_after_a_fork_and_it_works_after_a_boot(dev, publish):
    image = publish(Image(busybox(), codings=["+gzip"]))
    services = {
        "web": {"image": image, "command": "httpd -f -h /etc"},
        "client": {"image": image, "command": "sleep 1d"},
    }
    write(dev, "app/compose.yaml", json.dumps({"services": services}))
    run(dev, "cd app; podman compose up -d")
    (child,) = dev.fork()
    assert "staff" in run(child, "podman exec app_client_1 wget -qO- http://web/group")

    dev.do("suspend")
    dev.home("resume", dev.id, "--boot", limit=PATIENCE)
    assert run(dev, f"podman run --rm --pull=never {image} echo again") == "again\n"
