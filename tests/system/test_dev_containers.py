"""Templates made of dev containers. tests/unit has the rules for merging and ordering."""

import gzip
import json
import subprocess

import pytest

from git_server import make_certificate
from harness import images
from harness.images import Feature, Image, busybox, entry, layer, link
from harness.servers import Recorder, running
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def build(home, name, project, *options, **more):
    """Returns its log."""
    result = home.attempt("template", "build", name, "--devcontainer", project, *options, limit=600, **more)
    assert result.returncode == 0, result.stderr
    return result.stderr


def small_image(*metadata):
    tools = layer(link("bin/chown", "busybox"), entry("srv/", uid=1200), entry("log", mode=0o666))
    return Image(busybox(), tools, Labels={"devcontainer.metadata": json.dumps(metadata)})


def note(words):
    return f'echo "{words}" >>/log'


@pytest.mark.lengthy
@pytest.mark.also_on_fleet
def test_an_image_its_label_and_features_of_each_kind(home, tmp_path):
    certificate = make_certificate(tmp_path, "localhost")
    with images.registry(tmp_path, {}, "") as registry, running(Recorder(certificate)) as web:
        image = registry.push(small_image({"remoteUser": "app", "postCreateCommand": note("label")}))
        features = f"localhost:{registry.port}/features"
        common = Feature(
            note("common"), id="common", legacyIds=["old"], containerEnv={"PATH": "/common:${PATH}"}
        )
        tool = Feature(
            note(
                "tool $VERSION $INSTALL_ALL $_D $_REMOTE_USER $_REMOTE_USER_HOME $_CONTAINER_USER ${PATH%%:*}"
            ),
            id="tool",
            options={"version": {"default": "latest"}, "install-all": {"default": True}},
            dependsOn={registry.push(common, "features/common", "1"): {}},
            entrypoint=note("entrypoint"),
            postCreateCommand=note("feature in ${containerWorkspaceFolder}"),
        )
        registry.push(tool, "features/tool", "pinned")
        registry.push(Feature("exit 1", id="tool"), "features/tool", "1")
        packed = Feature(note("packed"), id="packed", installsAfter=[f"{features}/old", f"{features}/tool"])
        web.routes["/devcontainer-feature-packed.tgz"] = lambda handler: handler.reply(
            200, gzip.compress(packed.archive)
        )
        config = f"""\ufeff// As an editor on Windows saves it.
        {{
            "image": "{image}",
            "features": {{
                "https://localhost:{web.port}/devcontainer-feature-packed.tgz": {{}},
                "{features}/tool:1": {{"version": "2", "3d": "it's \\"$HOME\\""}},
                "./local": {{}}, /* has no order of its own */
            }},
            "initializeCommand": "touch {tmp_path}/ran",
            "containerEnv": {{"LINES": "one\\ntwo", "TOKEN": "${{localEnv:HOSTS_TOKEN}}"}},
            "remoteEnv": {{"PATH": "${{containerEnv:PATH}}:/remote"}},
            "mounts": ["source=modules,target=${{containerWorkspaceFolder}}/modules"],
            "onCreateCommand": ["sh", "-c", "echo \\"create $0 $USER\\" >>/log; touch modules/made", "$a b"],
            "updateContentCommand": {{
                "waits": "while [ ! -e other ]; do sleep 1; done; echo both >>/log",
                "other": ["touch", "other"],
            }},
            "postCreateCommand": "cat main.c >>/log",
            "postStartCommand": "echo start >>/log; httpd -p 8000",
        }}"""
        project = write(
            tmp_path / "my app",
            {
                ".devcontainer/devcontainer.json": config.replace("\n", "\r\n"),
                ".devcontainer/devcontainer-lock.json": {
                    "features": {f"{features}/tool:1": {"integrity": tool.top["digest"]}}
                },
                ".devcontainer/local/devcontainer-feature.json": {"id": "local"},
                ".devcontainer/local/install.sh": note("local $(id -u)"),
                "main.c": "source\n",
                ".gitignore": ".env\n",
                ".env": "PASSWORD=hunter2\n",
            },
        )
        for step in "init -q", "remote add origin https://me:hunter2@git.test/app":
            subprocess.run(["git", "-C", project, *step.split()], check=True)
        env = {"AIRLOCK_CA_FILE": str(certificate), "HOSTS_TOKEN": "hunter2"}
        log = build(home, "featured", project, "--memory=256M", env=env)
        for words in '"initializeCommand", as it would run', "HOSTS_TOKEN is not read", "what git ignores: ":
            assert words in log

        sandbox = home.create("--template=featured")
        assert sandbox("cat /log").splitlines() == [
            *("local 0", "common", 'tool 2 true it\'s "/root" app /srv root /common', "packed"),
            *(
                "entrypoint",
                "create $a b app",
                "both",
                "label",
                "feature in /workspaces/my app",
                "source",
                "start",
            ),
            *("entrypoint", "start"),
        ]
        assert sandbox(
            'pwd; echo "$LINES ${TOKEN-unset} ${PATH##*:}"; stat -c %U:%G . main.c'
        ).splitlines() == [*("/workspaces/my app", "one", "two unset /remote", "app:app", "app:app")]
        assert sandbox("wget -qO- localhost:8000/main.c") == "source\n"
        assert "hunter2" not in sandbox("cat .git/config; test ! -e .env") and not (tmp_path / "ran").exists()

        (project / "main.c").write_text("changed\n")
        log = build(home, "featured", project, "--memory=256M", env=env)
        assert log.count("install the feature") == 4 and log.count("(cached)") == 9
        assert "changed" in home("run", "--template=featured", "--", "cat", "/log")


@pytest.mark.lengthy
def test_a_compose_service_with_a_dockerfile_runs_its_commands_under_the_builds_policy(home, http, tmp_path):
    dockerfile = """FROM base AS wanted
        ARG GREETING
        RUN echo "export FROM_PROFILE=$GREETING; echo noise" >>~/.profile
        USER root
        COPY . /code/
        FROM scratch
    """
    service = {
        "build": {"context": "..", "dockerfile": ".devcontainer/Dockerfile", "target": "wanted"},
        "volumes": ["..:/code:cached", "/var/run/docker.sock:/var/run/docker.sock"],
    }
    service["build"]["args"] = {"GREETING": "${GREETING:-hello}"}
    config = {
        "dockerComposeFile": "../compose.yml",
        "service": "app",
        "workspaceFolder": "/code",
        "remoteUser": "user",
        "features": {"./daemon": {}},
        "postCreateCommand": f"curl -sf api.test:{http.port} >src/fetched && echo $FROM_PROFILE $GIVEN >seen",
        "postStartCommand": "echo serving >/tmp/served; sleep infinity",
    }
    project = write(
        tmp_path / "app",
        {
            ".devcontainer/web/devcontainer.json": config,
            ".devcontainer/web/daemon/devcontainer-feature.json": {"entrypoint": "id -un >/entered"},
            ".devcontainer/web/daemon/install.sh": "",
            ".devcontainer/other/devcontainer.json": {},
            ".devcontainer/compose.yml": {"services": {"app": service, "db": {"image": "postgres"}}},
            ".devcontainer/Dockerfile": dockerfile,
            "src/main.c": "",
        },
    )
    assert "there are 2 dev containers" in home.refuse_build("composed", "--devcontainer", project)
    options = [
        f"--file={project}/.devcontainer/web/devcontainer.json",
        "--env=GIVEN=1",
        f"--ready-timeout={seconds(6):.0f}s",
    ]
    refused = home.attempt("template", "build", "composed", "--devcontainer", project, *options, limit=600)
    assert "postCreateCommand of devcontainer.json exited with" in refused.stderr, refused.stderr
    assert refused.returncode == 1 and http.requests == []
    assert "left out the lifecycle commands" in build(home, "composed", project, *options, "--skip-commands")
    assert home("run", "--template=composed", "--", "ls", "src") == "main.c\n"

    log = build(
        home, "composed", project, *options, f"--allow=api.test:{http.port}", "--start=touch /tmp/own"
    )
    for words in (
        "other Compose services: db",
        "docker.sock, as its source is on the host",
        "counts as a service",
    ):
        assert words in log
    seen = home(
        "run",
        "--template=composed",
        "--",
        "cat",
        "src/fetched",
        "seen",
        "/entered",
        "/tmp/served",
        "/tmp/own",
    )
    assert seen.splitlines() == ["hello", "hello 1", "root", "serving"]


def test_what_is_not_a_dev_container(home, tmp_path):
    assert "has no .devcontainer/devcontainer.json" in home.refuse_build("wrong", "--devcontainer", tmp_path)
    assert "either --image" in home.refuse_build("wrong", tmp_path, "--devcontainer", tmp_path)
    write(tmp_path, {".devcontainer.json": {"image": small_image().write_layout(tmp_path / "layout")}})
    assert "no image from a folder" in home.refuse_build("wrong", "--devcontainer", tmp_path)
