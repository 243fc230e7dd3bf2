"""An `ssh:USER` secret, with OpenSSH and git at both ends."""

import base64
import hashlib
import os
import pty
import secrets
import subprocess

import pytest

from git_server import make_repository
from harness import host
from harness.databases import PASSWORD, SecuredPostgres
from harness.peers import PEERS, script
from harness.servers import Greeter, running
from harness.sshd import make_key, private_parts, public_half, sshd, with_guests_settings
from harness.timing import seconds, wait_for

AUTHOR = "git config --global user.name Agent; git config --global user.email agent@example.com"


@pytest.fixture(scope="module")
def server():
    with sshd("RekeyLimit 8M") as server:
        yield server


@pytest.fixture
def forge(server):
    """The server, with the repositories acme/private and acme/other."""
    acme = server.home / "acme"
    subprocess.run(["rm", "-rf", acme], check=True)
    acme.mkdir()
    make_repository(acme)
    subprocess.run(["cp", "-r", acme / "private.git", acme / "other.git"], check=True)
    server.give_home_away()
    server.refs = lambda: subprocess.check_output(
        ["git", f"--git-dir={acme}/private.git", "show-ref"], text=True
    )
    return server


def store(home, server, *options, key=None, pins=None, **more):
    to, pins = f"--to={server.host}=ssh:git", f"--known-hosts={pins or server.known_hosts}"
    return home.attempt(
        "secret", "set", "KEY", to, pins, *options, input=(key or server.key).read_text(), **more
    )


@pytest.fixture
def guest(home, server, neighbour, tmp_path):
    assert store(home, server).returncode == 0
    sandbox = home.create(f"--allow={server.host}", "--secret=KEY")
    guest = with_guests_settings(neighbour(sandbox), sandbox, tmp_path)
    guest.sandbox = sandbox
    guest.ssh = f"ssh -p {server.port} git@git.test"
    guest.environment["GIT_SSH_COMMAND"] = f"ssh -p {server.port}"
    guest.allow = lambda *rules, **lists: sandbox.set_policy(
        allow=[{"host": server.host, **rule} for rule in rules], secrets=["KEY"], **lists
    )
    return guest


# Signs in, and prints the first value of a query's result.
PG_CLIENT = """
import socket, struct
server = socket.create_connection(("api.test", %d))
startup, query = b"\\0\\3\\0\\0user\\0app\\0\\0", b"SELECT 'row-' || current_user\\0"
server.sendall(struct.pack(">I", 4 + len(startup)) + startup)
server.sendall(b"Q" + struct.pack(">I", 4 + len(query)) + query + b"X\\0\\0\\0\\4")
print(b"row-app" in server.makefile("rb").read())
"""


@pytest.mark.lengthy
def test_a_guest_clones_and_queries_and_no_secret_is_in_its_memory_disk_or_saves(home, forge, certificate):
    with SecuredPostgres.started() as database:
        database.prepare(certificate)
        assert store(home, forge).returncode == 0
        home("secret", "set", "DB", f"--to={database.host}=postgres:app", input=PASSWORD)
        home("secret", "set", "OTHER_DB", "--to=other.test=mysql:app", input=(other := secrets.token_hex(12)))
        allow = [{"host": forge.host, "git": {"repos": ["acme/private"]}}, database.host]
        sandbox = home.create_with(
            "--memory=256M", "--disk=256M", allow=allow, secrets=["KEY", "DB", "OTHER_DB"]
        )
        assert "holder of the token" in sandbox(
            f"git clone -q ssh://git@{forge.host}/~/acme/private && cat private/README"
        )
        assert sandbox.python(PG_CLIENT % database.port) == "True\n"

    sandbox("echo control-$((6 * 7))-marker > note && sync")
    key, passwords, marker = (
        private_parts(forge.key),
        {PASSWORD.encode(), other.encode()},
        b"control-42-marker",
    )
    needles = key | passwords | {marker}

    # The marker, and the passwords in the gateway, show that the search would find them.
    assert host.found_in(sandbox.vmm.memory(), needles) == {marker}
    assert host.found_in(host.file_pieces(sandbox.work / "disk"), needles) == {marker}
    assert host.found_in(sandbox.gateway.memory(), needles) == passwords
    sandbox.do("suspend")
    saves = host.tree(sandbox.work, home.work / "cache" / sandbox.id)
    assert set().union(*host.found_in_files(saves, needles).values()) == {marker}
    assert host.found_in_files([*home.tree("state", "vault"), home.path / "test.log"], key | passwords) == {}
    sandbox.do("resume")
    sandbox("git pull -q", "--cwd=private")


@pytest.mark.any_vmm
@pytest.mark.sanitized
@pytest.mark.also_on_fleet
def test_a_command_runs_as_that_user_alone(guest, server):
    result = guest.attempt(f"{guest.ssh} 'cat; echo $USER >&2; exit 3'", "in\n")
    assert (result.stdout, result.stderr.splitlines()[-1], result.returncode) == ("in\n", "git", 3)
    refused = guest.attempt(f"ssh -p {server.port} other@git.test true")
    assert 'no secret for the user "other"' in refused.stderr and "sign in as git" in refused.stderr
    assert "user other" not in server.log()
    command = "cat; echo $USER >&2; exit 3"
    assert guest.sandbox.audit(kind="request", command=command, user="git", secret="KEY", verdict="allow")
    assert wait_for(lambda: guest.sandbox.audit(kind="response", exit_status=3, bytes_up=3), "the record")


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
def test_scp_rsync_a_terminal_and_many_sessions_on_one_connection(guest, server, tmp_path):
    (tmp_path / "sent").write_bytes(data := os.urandom(20 << 20))
    for number, copy in enumerate(
        [f"scp -P {server.port}", f"scp -O -P {server.port}", f"rsync -e 'ssh -p {server.port}'"]
    ):
        guest(f"{copy} sent git@git.test:{number} && {copy} git@git.test:{number} back{number}")
        assert (tmp_path / f"back{number}").read_bytes() == data

    # Each side has to wait for the other, and the gateway must not store what waits.
    slowly = guest(f"cat sent sent sent sent | {guest.ssh} -o RekeyLimit=5M cat | (sleep 3; sha256sum)")
    assert slowly.split()[0] == hashlib.sha256(data * 4).hexdigest()
    assert "AIRLOCK_TEST_SANITIZED" in os.environ or guest.sandbox.gateway.peak_memory() < 48 << 20

    noisy = "for n in $(seq 400); do head -c 100000 /dev/zero; echo $n >&2; done"
    assert guest(f"{guest.ssh} '{noisy}' 2>/dev/null | (sleep 5; wc -c)") == "40000000\n"
    assert guest(f"{guest.ssh} yes | head -n 1") == "y\n"

    assert "/dev/pts/" in guest(f"{guest.ssh} -tt tty")
    assert guest(f"{guest.ssh} -o SetEnv=COLOUR=red", "echo $COLOUR").endswith("red\n")
    assert guest.attempt(f"{guest.ssh} 'kill -9 $$'").returncode == 255
    guest(f"{guest.ssh} -MS shared -fN >/dev/null 2>&1")
    assert sorted(
        guest(f"for n in 1 2 3 4 5; do {guest.ssh} -S shared echo $n & done; wait").split()
    ) == list("12345")
    guest(f"{guest.ssh} -S shared -O exit")


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
def test_each_kind_of_key_and_of_host_key(home, guest, server, tmp_path):
    (tmp_path / "passphrase").write_bytes("open sesame\r\n".encode("utf-8-sig"))
    kinds = (
        ["-ted25519"],
        ["-tecdsa"],
        ["-tecdsa", "-b384", "-mPKCS8"],
        ["-tecdsa", "-b521"],
        ["-trsa"],
        ["-trsa", "-mPEM"],
    )
    for number, options in enumerate(kinds):
        key = make_key(tmp_path / f"key{number}", *options)
        server.authorize(key)
        pins = server.pin([*server.host_keys.values()][number % 3])
        subprocess.run(["ssh-keygen", "-qHf", pins], check=True, capture_output=True)
        assert store(home, server, key=key, pins=pins).returncode == 0
        assert guest(f"{guest.ssh} echo plain") == "plain\n"

        subprocess.run(
            ["ssh-keygen", "-qpf", key, "-a2", "-Nopen sesame", *options[1:]], check=True, capture_output=True
        )
        assert (
            store(home, server, f"--passphrase-file={tmp_path}/passphrase", key=key, pins=pins).returncode
            == 0
        )
        assert guest(f"{guest.ssh} echo locked") == "locked\n"


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_storing_a_key_asks_for_its_passphrase_and_explains_mistakes(home, server, tmp_path):
    key = make_key(tmp_path / "key", "-ted25519", "-a2", passphrase="open sesame")
    assert (
        "--passphrase-file"
        in store(home, server, key=key, start_new_session=True, env={"SSH_ASKPASS": ""}).stderr
    )
    asking = {"SSH_ASKPASS": "/bin/echo", "SSH_ASKPASS_REQUIRE": "force"}
    assert "does not open the key" in store(home, server, key=key, env=asking).stderr
    assert "not its .pub" in store(home, server, key=key.with_suffix(".pub")).stderr
    assert "ssh-keyscan" in store(home, server, pins="/dev/null").stderr
    assert "fewer than 2048" in store(home, server, key=make_key(tmp_path / "weak", "-trsa", "-b1024")).stderr
    assert "HOST=ssh:USER" in home.refuse(
        "secret", "set", "KEY", "--to=git.test", input=server.key.read_text()
    )

    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"git.test {public_half(server.host_keys['rsa'])}\n")
    ours, theirs = pty.openpty()
    with (
        open(key) as stdin,
        home.start(
            "secret",
            "set",
            "KEY",
            "--to=git.test=ssh:git",
            stdin=stdin,
            env={"HOME": str(tmp_path), "SSH_ASKPASS": ""},
            start_new_session=True,
            preexec_fn=lambda: os.open(os.ttyname(theirs), os.O_RDWR),
            close_fds=False,
        ) as command,
    ):
        assert os.read(ours, 100) == b"Passphrase of the key: "
        os.write(ours, b"open sesame\n")
        assert command.wait(seconds(30)) == 0, command.stderr.read()
    os.close(ours)
    os.close(theirs)
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", server.host_keys["rsa"]], text=True).split()[
        1
    ]
    (stored,) = (secret for secret in home.json("secret", "ls") if secret["name"] == "KEY")
    assert stored["host_keys"] == {"git.test:22": [fingerprint]}


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_wrong_host_key_hears_nothing_and_a_wrong_key_is_explained(home, guest, server, tmp_path):
    stranger = make_key(tmp_path / "stranger")
    store(home, server, pins=server.pin(stranger))
    before = server.log()
    assert "which the secret KEY does not pin" in guest.attempt(f"{guest.ssh} true").stderr
    heard = server.log()[len(before) :]
    assert "SSH2_MSG_KEXINIT received" in heard and "userauth-request" not in heard

    store(home, server, key=stranger)
    assert "does not let git in" in guest.attempt(f"{guest.ssh} true").stderr


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_relayed_host_is_still_checked_by_the_guest(guest, server):
    with script("ssh_server.py", "host") as other:
        guest.sandbox.set_policy(allow=[server.host, f"other.test:{other.port}"], secrets=["KEY"])
        ssh = f"ssh -p {other.port} -o UserKnownHostsFile=known other.test"
        assert "Host key verification failed" in guest.attempt(f"{ssh} -o BatchMode=yes uptime").stderr
        assert guest(f"{ssh} -o StrictHostKeyChecking=accept-new uptime") == "ran uptime\n"


def clone(guest):
    guest(f"{AUTHOR}; git clone -q git@git.test:acme/private app")
    guest("cd app && head -c 3000000 /dev/urandom > large && git add large && git commit -qm Work")


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
def test_git_rules_hold_and_nothing_else_runs(home, guest, forge):
    guest.allow({"git": {"repos": ["acme/private"], "push": ["agent/*"], "delete": False}})
    clone(guest)
    before = forge.refs()
    assert "airlock: no rule allows a fetch" in guest.attempt("git clone git@git.test:acme/other").stderr
    for command in (
        "",
        "id",
        "\"git-upload-pack 'acme/private'; touch ran\"",
        "git-upload-pack acme/private/../other",
        "-s sftp",
    ):
        refused = guest.attempt(f"{guest.ssh} {command}", "")
        assert (refused.returncode, refused.stdout) == (1, "") and "airlock: no rule allows" in refused.stderr
    assert not (forge.home / "ran").exists()

    for refspecs in "HEAD:main", "HEAD:agent/ok HEAD:main", ":main", "HEAD:refs/tags/agent/v1":
        push = guest.attempt(f"git -C app push origin {refspecs}")
        assert push.returncode == 1 and "[remote rejected]" in push.stderr
        assert f"airlock: {guest.sandbox.audit(verdict='deny')[-1]['reason']}" in push.stderr
    assert (
        "cannot be read"
        in guest.attempt(f"{guest.ssh} git-receive-pack acme/private", "000dpush-cert").stderr
    )
    assert forge.refs() == before

    guest("git -C app push -q origin HEAD:agent/one && git -C app push -q origin HEAD:agent/one")
    assert (
        "a push that deletes refs/heads/agent/one"
        in guest.attempt("git -C app push origin :agent/one").stderr
    )
    assert guest("git -C app rev-parse HEAD").strip() + " refs/heads/agent/one" in forge.refs()
    assert guest.sandbox.audit(verdict="allow", git="/acme/private", refs=["refs/heads/agent/one"])
    assert "git: {repos: [acme/private], push: [agent/one]}}\n" in home("policy", "suggest", guest.sandbox.id)

    guest.allow({}, deny=[{"host": "git.test", "git": {"repos": ["acme/other"]}}])
    guest("git ls-remote git@git.test:acme/private")
    for path in "acme/other", f"{forge.home}/acme/other.git", "~git/acme/other":
        assert "denies a fetch" in guest.attempt(f"git ls-remote git@git.test:{path}").stderr
    assert "no rule allows the command" in guest.attempt(f"{guest.ssh} cat acme/other.git/HEAD").stderr


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_push_can_wait_for_approval(home, guest, forge):
    guest.allow({"git": {"repos": ["acme/private"]}}, ask=[{"host": forge.host, "git": {"push": ["work"]}}])
    clone(guest)
    for refspec, answer, status in (
        ("HEAD:work", "refuse", 1),
        ("HEAD:work", "approve", 0),
        (":work", "refuse", 1),
    ):
        before = forge.refs()
        with guest.start(f"git -C app push -q origin {refspec}", stderr=subprocess.DEVNULL) as push:
            (held,) = wait_for(lambda: home.json("approvals"), "the push")
            assert (held["refs"], held["secrets"], "deletes" in held) == (
                ["refs/heads/work"],
                ["KEY"],
                refspec == ":work",
            )
            assert forge.refs() == before
            home(answer, held["id"], *(["--task"] if status == 0 else []))
            assert push.wait(seconds(60)) == status
        assert (forge.refs() == before) == bool(status)


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_rule_lists_the_commands_and_an_answer_covers_one(home, guest, server):
    guest.allow(
        {"commands": ["echo *", "tty", "printenv COLOUR", "subsystem:sftp"]},
        ask=[{"host": server.host, "commands": ["id *"]}],
    )
    assert guest(f"{guest.ssh} echo one two") == "one two\n"
    guest(f"sftp -P {server.port} git@git.test", "ls")
    for command in "'echo one; id'", "'echo $(id)'", "uptime", "":
        assert "no rule allows" in guest.attempt(f"{guest.ssh} {command}", "").stderr
    assert guest.attempt(f"{guest.ssh} -tt tty").stdout == "not a tty\n"
    assert guest.attempt(f"{guest.ssh} -o SetEnv=COLOUR=red printenv COLOUR").stdout == ""

    for option in "-un", "-u":
        with guest.start(f"{guest.ssh} id {option}") as client:
            (held,) = wait_for(lambda: home.json("approvals"), "the question")
            assert held["body"] == f"user: git\ncommand: id {option}\n"
            home("approve", held["id"], "--task")
            assert client.wait(seconds(60)) == 0
    assert guest(f"{guest.ssh} id -un") == "git\n"


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
def test_forwarding_is_off_unless_a_rule_opens_it(guest, server, tmp_path):
    own_key, remote_port = make_key(tmp_path / "own"), host.free_port()
    agent = f"ssh-agent sh -c 'ssh-add -q {own_key}; {guest.ssh} -A ssh-add -L'"
    listener = (
        "import socket; socket.create_server(('127.0.0.1', 7000)).accept()[0].sendall(b'from the guest')"
    )
    fetch = f"import socket; print(socket.create_connection(('127.0.0.1', {remote_port})).recv(99).decode())"
    remote = f"{guest.ssh} -o ExitOnForwardFailure=yes -R {remote_port}:127.0.0.1:7000 python3"
    x11 = f"DISPLAY=:9 {guest.ssh} -Y true"
    guest("ip link set lo up")
    with running(Greeter()) as greeter:
        local = f"{guest.ssh} -W 127.0.0.1:{greeter.port}"
        before = server.log()
        assert "administratively prohibited" in guest.attempt(local, "").stderr and greeter.connections == 0
        assert guest.attempt(agent).stdout == ""
        assert "remote port forwarding failed" in guest.attempt(remote, fetch).stderr
        guest(x11)
        assert not any(word in server.log()[len(before) :] for word in ("tcpip", "auth-agent-req", "x11-req"))
        refused = {record["forward"] for record in guest.sandbox.audit(verdict="deny")}
        assert refused == {f"127.0.0.1:{greeter.port}", "agent", "remote", "x11"}

        guest.allow({"forward": [f"127.0.0.1:{greeter.port}", "agent", "remote", "x11"]})
        assert guest(local, "abc") == "220 ready\ncba"
        assert "prohibited" in guest.attempt(f"{guest.ssh} -W 127.0.0.1:{server.port}", "").stderr
    assert [line.split()[1] for line in guest(agent).splitlines()] == [public_half(own_key).split()[1]]
    with guest.start(f'exec python3 -c "{listener}"'):
        wait_for(lambda: ":7000" in guest("ss -ltn"), "the listener")
        assert guest(remote, fetch) == "from the guest\n"
    guest(x11)
    assert "x11-req" in server.log()[len(before) :]


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
@pytest.mark.parametrize("change", ["withdrawn", "no rule allows", "no longer trusts"])
def test_a_change_cuts_a_command_that_is_running(home, guest, server, tmp_path, change):
    with guest.start(
        f"{guest.ssh} 'echo ready; cat'", stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as client:
        assert client.stdout.readline() == "ready\n"
        guest.allow({"commands": ["*"]})
        assert not guest.sandbox.audit(verdict="deny")
        if change == "withdrawn":
            home("secret", "rm", "KEY")
        elif change == "no rule allows":
            guest.allow({"commands": ["uptime"]})
        else:
            store(home, server, pins=server.pin(make_key(tmp_path / "stranger")))
        assert client.wait(seconds(30)) == 255 and change in client.stderr.read()


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_budgets_count(guest):
    guest.allow({}, budget={"requests": 4, "download": "1MB"})
    assert guest(f"{guest.ssh} echo one") == "one\n"
    cut = guest.attempt(f"{guest.ssh} head -c 2000000 /dev/zero")
    assert len(cut.stdout) < 1 << 20 and "budget.download" in cut.stderr
    guest.allow({}, budget={"requests": 4})
    assert "budget.requests" in guest.attempt(f"{guest.ssh} true").stderr


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.sanitized
def test_another_client_and_an_attempt_with_gssapi(guest, server):
    gateway = guest.sandbox.gateway.pid
    output = guest.python(
        f"""
import asyncio, asyncssh
from asyncssh.connection import SSHClientConnection
from asyncssh.packet import String, UInt32

# The gateway's libssh has no GSSAPI library to call.
send = SSHClientConnection.send_packet
def send_gssapi_first(self, kind, *parts, **options):
    if kind == 50:
        kerberos = String(bytes.fromhex("06092a864886f712010202"))
        send(self, 50, *map(String, ["git", "ssh-connection", "gssapi-with-mic"]), UInt32(1), kerberos)
    send(self, kind, *parts, **options)
SSHClientConnection.send_packet = send_gssapi_first

async def main():
    options = dict(username="git", known_hosts=None, config=None)
    async with asyncssh.connect("git.test", {server.port}, **options) as connection:
        command = "stty size; read line; stty size"
        process = await connection.create_process(command, term_type="vt100", term_size=(80, 24))
        print((await process.stdout.readline()).strip())
        process.change_terminal_size(100, 30)
        await asyncio.sleep(1)
        process.stdin.write("\\n")
        print((await process.stdout.read()).strip())
        process = await connection.create_process("echo; exec sleep 600")
        await process.stdout.readline()
        process.terminate()
        print((await process.wait()).exit_signal[0])
asyncio.run(main())
""",
        PEERS / "host",
    )
    assert output.splitlines() == ["24 80", "30 100", "TERM"] and guest.sandbox.gateway.pid == gateway


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_key_never_comes_to_a_node(fleet, server, neighbour, tmp_path):
    assert store(fleet.home, server).returncode == 0
    sandbox = fleet.home.create(f"--allow={server.host}", "--secret=KEY")
    on_node = fleet.on_its_node(sandbox)
    guest = with_guests_settings(neighbour(sandbox), sandbox, tmp_path)
    assert guest(f"ssh -p {server.port} git@git.test echo hello") == "hello\n"
    public = public_half(server.key).split()[1].encode()
    needles = private_parts(server.key) | {public, base64.b64decode(public)}
    for process in on_node.gateway, on_node.home.role("vault"), on_node.home.role("uplink"):
        assert not host.found_in(process.memory(), needles) & private_parts(server.key)
    assert public in host.found_in(on_node.gateway.memory(), needles)
