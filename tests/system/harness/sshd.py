"""Debian's OpenSSH server on loopback, with users of its own that the host never has."""

import base64
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.home import BUILD
from harness.host import free_port
from harness.peers import is_listening, started
from harness.timing import wait_for

OPENSSH = BUILD / "tools/openssh"
UID = 65534


def make_key(path, *options, passphrase=""):
    subprocess.run(
        ["ssh-keygen", "-q", "-f", path, "-N", passphrase, *(options or ["-ted25519"])], check=True
    )
    return path


def public_half(key):
    return " ".join(key.with_suffix(".pub").read_text().split()[:2])


def private_parts(key):
    """Of an Ed25519 key: what would show that it had been somewhere."""
    lines = key.read_text().splitlines()[1:-1]
    return {base64.b64decode("".join(lines))[161:193], lines[3].encode()}


class Sshd:
    """The users git and other share `home`, and `key` lets either in."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.host = f"git.test:{self.port}"
        self.home = folder / "home"
        self.home.mkdir()
        self.key = make_key(folder / "id")
        self.authorize(self.key)
        self.host_keys = {
            kind: make_key(folder / f"host_{kind}", f"-t{kind}") for kind in ("ed25519", "ecdsa")
        }
        self.host_keys["rsa"] = make_key(folder / "host_rsa", "-trsa", "-b2048")
        self.known_hosts = self.pin(*self.host_keys.values())

    def authorize(self, key):
        with open(self.folder / "authorized", "a") as file:
            print(public_half(key), file=file)

    def pin(self, *keys):
        path = Path(tempfile.mkstemp(dir=self.folder)[1])
        path.write_text("".join(f"[git.test]:{self.port} {public_half(key)}\n" for key in keys))
        return path

    def give_home_away(self):
        subprocess.run(["chown", "-R", f"{UID}:{UID}", self.home], check=True)

    def log(self):
        return (self.folder / "log").read_text()


@contextlib.contextmanager
def sshd(more=""):
    with tempfile.TemporaryDirectory(prefix="airlock-test-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        server = Sshd(folder)
        server.give_home_away()
        (folder / "bin").mkdir()
        (folder / "passwd").write_text(
            f"root:*:0:0::/:/bin/sh\nsshd:*:{UID - 1}:{UID}::/:/bin/false\n"
            + "".join(f"{user}:*:{UID}:{UID}::{server.home}:/bin/sh\n" for user in ("git", "other"))
        )
        # Newer releases are in three programs.
        parts = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
        paths = {option: OPENSSH / "usr/lib/openssh" / part for option, part in parts.items()}
        (folder / "config").write_text(f"""
            ListenAddress 127.0.0.1:{server.port}
            {"".join(f"HostKey {key}{chr(10)}" for key in server.host_keys.values())}
            {"".join(f"{option} {path}{chr(10)}" for option, path in paths.items() if path.exists())}
            {"PerSourcePenalties no" if paths["SshdSessionPath"].exists() else ""}
            AuthorizedKeysFile {folder}/authorized
            StrictModes no
            PidFile none
            LogLevel DEBUG1
            MaxStartups 100
            AcceptEnv GIT_PROTOCOL COLOUR
            SetEnv PATH={folder}/bin:/usr/bin:/bin
            Subsystem sftp internal-sftp
            X11Forwarding yes
            AddressFamily inet
            {more}""")
        script = f"""mount --bind {folder}/passwd /etc/passwd && mount -t tmpfs tmpfs /run &&
                     mkdir /run/sshd && mount -t tmpfs tmpfs /var/log &&
                     exec {OPENSSH}/usr/sbin/sshd -Df {folder}/config -E {folder}/log"""
        with started(shutil.which("unshare"), "--mount", "sh", "-c", script):
            wait_for(lambda: is_listening(server.port), "sshd")
            yield server


def with_guests_settings(neighbour, sandbox, folder):
    """Gives the neighbour the settings that guest init has written for ssh, and no key or known host."""
    (folder / "ssh_config.d").mkdir(exist_ok=True)
    (folder / "ssh_config.d/airlock.conf").write_text(sandbox("cat /etc/ssh/ssh_config.d/airlock.conf"))
    neighbour(f"""mount --bind {folder}/ssh_config.d /etc/ssh/ssh_config.d &&
                  {{ [ ! -d ~root/.ssh ] || mount -t tmpfs tmpfs ~root/.ssh; }}""")
    return neighbour
