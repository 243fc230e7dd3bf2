"""What `airlock agent` finds on its user's machine, and a registry from which to install the real agents."""

import functools
import json
import os
import subprocess
import tarfile

from harness.peers import PEERS


class Checkout:
    """A repository with an untracked file, and its owner's home folder."""

    def __init__(self, folder):
        self.path, self.home = folder / "app", folder / "me"
        self.path.mkdir()
        (self.home / ".config/airlock/agents").mkdir(parents=True)
        (self.path / "notes").write_text("first\n")
        git = ["git", "-C", self.path, "-c", "user.name=Me", "-c", "user.email=me@example.com"]
        for step in "init -q -b main", "add notes", "commit -q -m Start":
            subprocess.run([*git, *step.split()], check=True)
        (self.path / "draft").write_text("untracked\n")

        # The credentials of whoever runs the tests must not be found.
        prefixes = "ANTHROPIC_", "CLAUDE_", "CODEX_", "OPENAI_", "GEMINI_", "GOOGLE_", "XDG_"
        self.env = {name: "" for name in os.environ if name.startswith(prefixes)} | {"HOME": str(self.home)}

    def add_preset(self, name, text):
        (self.home / f".config/airlock/agents/{name}.yaml").write_text(text)

    def read(self, name):
        return (self.path / name).read_text()


def send(handler, content):
    handler.reply(200, content(), {"Content-Type": "application/json"})


def publish_agents(registry, url):
    """Gives a Recorder the routes with which npm installs them."""
    packages = {}
    for path in sorted((PEERS / "agents").glob("*.tgz")):
        with tarfile.open(path) as archive:
            member = next(each for each in archive if each.name == "package/package.json")
            manifest = json.load(archive.extractfile(member))
        name, version = manifest["name"], manifest["version"]
        package = packages.setdefault(name, {"name": name, "versions": {}, "dist-tags": {}})
        package["versions"][version] = manifest | {"dist": {"tarball": f"{url}/{path.name}"}}
        if "-" not in version:
            package["dist-tags"]["latest"] = version
        registry.routes[f"/{path.name}"] = functools.partial(send, content=path.read_bytes)
    for name, package in packages.items():
        listing = json.dumps(package).encode
        registry.routes["/" + name.replace("/", "%2f")] = functools.partial(send, content=listing)
