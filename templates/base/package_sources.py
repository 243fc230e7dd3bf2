#!/usr/bin/python3 -IB
"""Prints where package managers download from, as lines of `TOOL URL`, for src/setup/package_sources.c.

    package_sources.py        what this host's settings say
    package_sources.py TREE   the defaults, as a hook of mmdebstrap while it builds `base` in TREE

Airlock has no list of registries of its own. A tool's first URL is its main source.
"""

import configparser
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

Sources = dict[str, list[str]]

# pip's default index keeps its files on a second host.
ASK_PIP = """
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = create_command("install").parse_args([])[0]
print(options.index_url, *options.extra_index_urls)
if options.index_url.rstrip("/") == PyPI.simple_url: print("https://" + PyPI.file_storage_domain)
"""
ASK_NPM = "npm", "config", "get", "registry"
ASK_APT = "apt-get", "indextargets", "--format", "$(REPO_URI)"


def words(*argv: str | Path) -> list[str]:
    return subprocess.check_output(argv, text=True, cwd="/").split()


def words_if_installed(*argv: str) -> list[str]:
    if not shutil.which(argv[0]):
        return []
    return subprocess.run(argv, text=True, cwd="/", capture_output=True).stdout.split()


def read(name: str | Path, parse: Callable[[str], list[str]]) -> list[str]:
    """Parses a file of settings, if there is one."""
    path = Path(name).expanduser()
    try:
        return parse(path.read_text("utf-8-sig")) if path.is_file() else []
    except (OSError, ValueError, configparser.Error, ElementTree.ParseError, AttributeError, TypeError):
        sys.exit(f"{path} is malformed or unreadable; correct it")  # the details may quote a password


def first(*choices: list[str]) -> list[str]:
    return next(filter(None, choices), [])


def variable(name: str) -> list[str]:
    return os.environ.get(name, "").split()


def assignment(key: str) -> Callable[[str], list[str]]:
    """A parser for the last line `KEY=VALUE` of a file."""
    return lambda text: re.findall(rf"""^\s*{key}\s*=\s*["']?([^"'\n]+)""", text, re.MULTILINE)[-1:]


def host_apt() -> list[str]:
    """Another distribution's archives are of no use to a Debian guest."""
    if platform.freedesktop_os_release()["ID"] != "debian":
        return []
    urls = []
    for uri in words_if_installed(*ASK_APT):
        scheme, _, path = uri.partition(":")
        is_list = scheme == "mirror+file"
        urls += read(path, lambda text: re.findall(r"^http\S+", text, re.MULTILINE)) if is_list else [uri]
    return urls


def pip_setting(key: str) -> list[str]:
    def parse(text: str) -> list[str]:
        settings = configparser.RawConfigParser()
        settings.read_string(text)
        names = key, key.replace("-", "_")
        return first(
            *(
                settings.get(part, name, fallback="").split()
                for part in ("install", "global")
                for name in names
            )
        )

    files = *variable("PIP_CONFIG_FILE"), "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf"
    return first(variable("PIP_" + key.upper().replace("-", "_")), *(read(file, parse) for file in files))


def host_pip() -> Sources:
    if urls := words_if_installed("python3", "-c", ASK_PIP):
        return {"pip": urls}
    return {"pip": pip_setting("index-url"), "pip-extra": pip_setting("extra-index-url")}


def host_npm() -> list[str]:
    return words_if_installed(*ASK_NPM) or first(
        variable("npm_config_registry"),
        variable("NPM_CONFIG_REGISTRY"),
        *(read(file, assignment("registry")) for file in ("~/.npmrc", "/etc/npmrc")),
    )


def cargo_replacement(text: str) -> list[str]:
    """See "Source Replacement" in the Cargo Book."""
    settings = tomllib.loads(text)
    sources = settings.get("registries", {}) | settings.get("source", {})
    source = sources.pop("crates-io", {})
    while "replace-with" in source:
        source = sources.pop(source["replace-with"], {})
    return [source[key].removeprefix("sparse+") for key in ("registry", "index") if key in source]


def host_cargo() -> list[str]:
    home = Path(os.environ.get("CARGO_HOME", "~/.cargo")).expanduser()
    urls = first(*(read(home / name, cargo_replacement) for name in ("config", "config.toml")))
    # An index names the host that has its files, and Cargo keeps a copy of that.
    for host in re.findall(r"//(?:[^/]*@)?([^/:]+)", " ".join(urls)):
        for copy in sorted(home.glob(f"registry/index/{host}-*/config.json")):
            urls += read(copy, lambda text: [json.loads(text).get("dl", "")])
    return urls


def maven_mirror(text: str) -> list[str]:
    """Maven takes a mirror that names `central` before one that has a wildcard."""
    exact, wildcard = [], []
    for mirror in ElementTree.fromstring(text).iterfind("{*}mirrors/{*}mirror"):
        mirrored = {name.strip() for name in mirror.findtext("{*}mirrorOf", "").split(",")}
        if mirrored == {"central"}:
            exact += mirror.findtext("{*}url", "").split()
        elif mirrored & {"central", "*", "external:*"} and "!central" not in mirrored:
            wildcard += mirror.findtext("{*}url", "").split()
    return (exact + wildcard)[:1]


def go_sources(proxies: str, checksums: str) -> Sources:
    """GOSUMDB is `NAME[+KEY] [URL]`. Words such as `direct` and `off` name no host."""
    name, *url = checksums.split() or [""]
    urls = [
        proxy if "://" in proxy else f"https://{proxy}" for proxy in re.split("[,|]", proxies) if "." in proxy
    ]
    return {"go": urls, "go-checksums": url or ([f"https://{name.split('+')[0]}"] if "." in name else [])}


def go_setting(key: str) -> str:
    return " ".join(first(variable(key), read("~/.config/go/env", assignment(key))))


def host_sources() -> Sources:
    return {
        "apt": host_apt(),
        **host_pip(),
        "npm": host_npm(),
        "cargo": host_cargo(),
        "maven": first(
            *(read(file, maven_mirror) for file in ("~/.m2/settings.xml", "/etc/maven/settings.xml"))
        ),
        **go_sources(go_setting("GOPROXY"), go_setting("GOSUMDB")),
    }


def unpack_packages(folder: Path, *names: str) -> None:
    environment = {**os.environ, "APT_CONFIG": os.environ["MMDEBSTRAP_APT_CONFIG"]}
    download = ["apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", *names]
    subprocess.run(download, cwd=folder, env=environment, stdout=sys.stderr, check=True)
    for package in list(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def defaults_of_absent_tools(folder: Path) -> Sources:
    """`base` has no Cargo, Maven or Go, so their defaults are read out of Debian's packages."""
    unpack_packages(folder, "cargo", "libmaven3-core-java", "golang-1.24-go")

    # The index keeps its files on other hosts of its own domain.
    cargo = (folder / "usr/bin/cargo").read_text("latin-1")
    index, domain = re.findall(r"sparse\+(https://\w+\.([\w.]+)/)", cargo)[0]

    with zipfile.ZipFile(folder / "usr/share/java/maven3-model-builder.jar") as jar:
        super_pom = ElementTree.fromstring(jar.read("org/apache/maven/model/pom-4.0.0.xml"))

    go_file = next(path for path in folder.glob("usr/*/go-*/go.env") if not path.is_symlink())
    go = dict(re.findall(r"^(\w+)=(.*)", go_file.read_text(), re.MULTILINE))
    return {
        "cargo": [index, f"https://*.{domain}/"],
        "maven": super_pom.findtext("{*}repositories/{*}repository/{*}url", "").split(),
        **go_sources(go["GOPROXY"], go["GOSUMDB"]),
    }


def default_sources(tree: Path) -> Sources:
    inside = "chroot", str(tree), "env", "-i", "PATH=/usr/bin", "HOME=/nonexistent"
    with tempfile.TemporaryDirectory(dir=tree.parent) as folder:
        return {
            "guest-apt": words(*inside, *ASK_APT),
            "pip": words(*inside, "python3", "-Bc", ASK_PIP),
            "npm": words(*inside, *ASK_NPM, "--cache=/dev/null", "--no-update-notifier"),
            **defaults_of_absent_tools(Path(folder)),
        }


def main() -> None:
    sources = default_sources(Path(sys.argv[1]).resolve()) if sys.argv[1:] else host_sources()
    for tool, urls in sources.items():
        for url in dict.fromkeys(urls):
            if re.match("https?://", url):
                print(tool, re.sub("://[^/]*@", "://", url, count=1))  # without any user and password


if __name__ == "__main__":
    main()
