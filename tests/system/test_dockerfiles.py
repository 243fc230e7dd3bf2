"""Templates made of Dockerfiles; start commands; tags and digests."""

import gzip
import os

import pytest

from harness import host
from harness.images import Image, busybox, entry, layer
from harness.timing import seconds, wait_for

SMALL = ["--memory=256M", "--disk=256M"]


@pytest.fixture(scope="session")
def small(scratch):
    """A reference to a small image."""
    return Image(busybox(), Env=["FROM_IMAGE=yes"]).write_layout(scratch / "busybox")


def write(folder, **files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def steps_taken(home, name, *options):
    result = home.attempt("template", "build", name, *options, limit=600)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stderr.splitlines() if line.startswith("airlock: Dockerfile line")]
    return [
        int(line.split()[3].rstrip(":")) for line in lines if not line.endswith("(cached)")
    ], result.stdout


def test_every_instruction(home, small, tmp_path):
    outside = write(tmp_path, secret="of the host") / "secret"
    context = write(
        tmp_path / "context",
        **{
            ".dockerignore": "**/*.log\nprivate\n!private/public*\n",
            **dict.fromkeys(
                ["src/main.c", "src/deep/debug.log", "private/key", "private/public.txt"], "text"
            ),
            **dict.fromkeys(["one.txt", "two.txt", "with space", "run.sh"], "echo ran"),
            "vendor.tgz": gzip.compress(layer(entry("lib/"), entry("lib/vendored", b"v", uid=9))),
        },
        Dockerfile=f"""\
ARG IMAGE={small}
ARG GREETING=hello
FROM $IMAGE AS tools
ARG GREETING
ARG NAME=nobody
RUN mkdir /out && echo "$GREETING $NAME" >/out/made \\
# a comment within
    && chmod 4750 /out/made; sleep 1000 &
FROM tools AS unused
RUN false

FROM ${{IMAGE}}
ENV APP=/srv/app TITLE="two words" EARLIER=${{APP:-unset}}
ENV OLD_STYLE $APP and more
USER app
WORKDIR $APP
WORKDIR sub/..
COPY . context/
COPY --chown=app:staff *.txt texts/
COPY ["with space", "renamed"]
COPY --chmod=755 run.sh /bin
COPY --from=tools /out/ /opt/
ADD vendor.tgz /opt
RUN ["sh", "-c", "id -u >who; pwd >>who"]
LABEL purpose=tests
CMD ["never"]
""",
    )
    (context / "escape").symlink_to(outside)
    built = home.attempt(
        "template",
        "build",
        "app",
        "--file",
        context / "Dockerfile",
        context,
        "--build-arg=NAME=world",
        "--env=EXTRA=1",
        *SMALL,
        limit=600,
    )
    assert built.returncode == 0 and "CMD is not run" in built.stderr, built.stderr

    sandbox = home.create("--template=app")
    assert sandbox(
        "cat who; run.sh; echo $TITLE/$EARLIER/$OLD_STYLE/$FROM_IMAGE/$EXTRA/$NAME"
    ).splitlines() == [
        *("1200", "/srv/app", "ran"),
        "two words/unset//srv/app and more/yes/1/",
    ]
    assert sandbox("cd context; find . ! -type d | sort").split("\n./") == [
        *("./.dockerignore", "Dockerfile", "escape", "one.txt", "private/public.txt", "run.sh", "src/main.c"),
        *("two.txt", "vendor.tgz", "with space\n"),
    ]
    listing = "stat -c '%n %u:%g %a' . renamed texts texts/two.txt /opt/made /opt/lib/vendored; cat /opt/made"
    assert sandbox(listing, "--user=root").splitlines() == [
        *(". 1200:1300 755", "renamed 0:0 644", "texts 1200:50 755", "texts/two.txt 1200:50 644"),
        *("/opt/made 0:0 4750", "/opt/lib/vendored 9:0 644", "hello world"),
    ]

    for source in ("escape", f"../../../../..{outside}", "private/key"):
        refusal = home.refuse_build("app", "--file=-", context, input=f"FROM {small}\nCOPY {source} /\n")
        assert "line 2: there is no" in refusal


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("HEALTHCHECK CMD true", "HEALTHCHECK is not supported"),
        ("RUN --mount=type=secret,id=a true", "give the build a --secret"),
        ("RUN <<END", "here-documents"),
        ("ADD https://example.com/a /", "ADD of a URL"),
        ("COPY --from=7 a /", "not an earlier stage"),
        ("COPY lonely", "a source and a destination"),
        ("ENV A=${B%x}", "that form of ${B}"),
        ('ENV A="open', 'closing "'),
        ("FROM --platform=linux/mips base", "linux/mips is not supported"),
        ("WORKDIR", "nothing after it"),
    ],
)
def test_what_is_not_supported_is_refused_with_its_line(home, tmp_path, line, reason):
    write(
        tmp_path, Dockerfile=f"\ufeff# a comment\r\nfrom base\r\n\r\nRUN echo \\\r\n  continued\r\n{line}\r\n"
    )
    refusal = home.refuse("template", "build", "refused", tmp_path)
    assert refusal.startswith("airlock: Dockerfile line 6: ") and reason in refusal


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_steps_are_cached_and_a_failed_build_changes_nothing(own_home, small, tmp_path):
    home, lines = (
        own_home,
        [f"FROM {small}", "RUN head -c 9 /dev/urandom >/noise", "COPY note /", "RUN cat note >copy"],
    )
    write(tmp_path, note="first", Dockerfile="\n".join(lines))
    home.serve()
    clean = home.footprint()
    taken, first = steps_taken(home, "app", tmp_path, *SMALL)
    assert taken == [1, 2, 3, 4]
    os.utime(tmp_path / "note", (1, 1))
    assert steps_taken(home, "app", tmp_path, *SMALL) == ([], first)

    old = home.create("--template=app")
    noise = old("cat noise", text=False)
    old.do("suspend")
    home("template", "tag", "app", "app:first")
    write(tmp_path, note="second")
    taken, second = steps_taken(home, "app", tmp_path, *SMALL)
    assert taken == [3, 4] and second != first

    write(tmp_path, Dockerfile="\n".join([*lines, r"RUN echo -e 'why\033[2J'; exit 3"]))
    failed = home.attempt("template", "build", "app", tmp_path, *SMALL, limit=600)
    assert "  why?[2J\n" in failed.stderr and failed.stderr.endswith("; exit 3: it exited with 3\n")
    listed = {
        template["tag"]: template["digest"] + "\n"
        for template in home.json("template", "ls")
        if not template["common"]
    }
    assert listed == {"first": first, "latest": second}
    for name, content in ("app", b"second"), (f"app@{first.strip()}", b"first"):
        assert home("run", f"--template={name}", "--", "cat", "copy", "noise", text=False) == content + noise

    write(tmp_path, Dockerfile="\n".join(lines[:2]))
    assert steps_taken(home, "app", tmp_path, *SMALL)[0] == []
    assert steps_taken(home, "app", tmp_path, "--no-cache", *SMALL)[0] == [2]
    home("template", "rm", "app", "app:first")
    home("template", "prune")
    assert old("cat copy") == "first" and home.json("inspect", old.id)["template_digest"] == first.strip()
    home("rm", old.id)
    assert home.footprint() == clean
    assert sorted(row["kind"] for row in home.json("df") if row["kind"] not in ("audit", "other")) == [
        "snapshot",
        "template",
    ]


@pytest.mark.lengthy
def test_a_run_has_a_policy_and_secrets_and_none_ends_up_in_the_image(home, https, http, token, tmp_path):
    home("secret", "set", "BUILD_TOKEN", f"--to=api.test:{https.port}", input=token)
    https.routes["/echo"] = lambda handler: handler.reply(200, handler.headers["Authorization"].encode())
    write(
        tmp_path, Dockerfile=f"FROM base\nRUN curl -sf https://api.test:{https.port}/echo >got; env >>got\n"
    )
    policy = [f"--allow=api.test:{https.port}", "--secret=BUILD_TOKEN"]
    home.build("fetched", tmp_path, *policy)
    assert https.requests[0].headers["Authorization"] == f"Bearer {token}"
    got = home("run", "--template=fetched", "--", "sh", "-c", "id -un; sudo cat got")
    assert got.startswith("user\nBearer ") and token not in got
    image = home.path / "state/templates/default/fetched:latest/image"
    assert host.found_in(host.file_pieces(image), [token.encode(), b"BUILD_TOKEN="]) == {b"BUILD_TOKEN="}

    write(tmp_path, Dockerfile=f"FROM fetched\nRUN curl -sf other.test:{http.port}\n")
    failed = home.attempt("template", "build", "refused", tmp_path, *policy, limit=600)
    assert (
        failed.returncode == 1
        and f"other.test:{http.port}" in failed.stderr.splitlines()[-2]
        and http.connections == 0
    )
    home("secret", "rm", "BUILD_TOKEN")


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_output_streams_and_an_interrupted_build_leaves_nothing(home, small, tmp_path):
    clean = home.footprint()
    write(tmp_path, Dockerfile=f"FROM {small}\nRUN echo working; sleep 1000\n")
    with home.start("template", "build", "slow", tmp_path, *SMALL) as build:
        assert b"  working\n" in iter(build.stderr.readline, b"")
        (builder,) = home.json("ls", "--label=airlock/build=slow")
        assert "cannot be saved" in home.refuse("suspend", builder["id"])
        build.kill()
    wait_for(lambda: home.footprint() == clean and home.json("ls") == [], "the build to be cleared away")
    assert "raise --timeout" in home.refuse_build("slow", tmp_path, "--timeout=1s", *SMALL)


@pytest.mark.lengthy
def test_the_snapshot_is_taken_with_the_service_up(home, small):
    start = "--start=sleep 2; head -c 9 /dev/urandom >/tmp/index.html; exec httpd -f -p 8000 -h /tmp"
    fetch = "wget -qO- 127.0.0.1:8000"
    first = home.build("service", "--image", small, start, f"--ready={fetch}", *SMALL)
    sandboxes = [home.create("--template=service", f"--idle={seconds(2)}s") for _ in range(2)]
    assert len({sandbox(fetch, text=False) for sandbox in sandboxes}) == 1
    assert home.create("--template=service", "--memory=300M")(fetch, text=False)
    sandboxes[0].await_state("suspended")

    broken = ["--image", small, *SMALL]
    assert "exited with 4: no port" in home.refuse_build(
        "service", *broken, "--start=echo no port; exit 4", "--ready=false"
    )
    assert "not yet" in home.refuse_build(
        "service", *broken, "--ready=echo not yet; false", f"--ready-timeout={seconds(2)}s"
    )
    assert first in home("template", "ls")
