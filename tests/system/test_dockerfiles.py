"""Templates made of Dockerfiles; start commands; tags and digests."""

import bz2
import gzip
import lzma
import os
import re
import subprocess

import pytest
import zstandard

from git_server import GitServer
from harness import host
from harness.images import ARCHITECTURE, Image, busybox, digest, entry, layer
from harness.servers import running
from harness.timing import seconds, wait_for

SMALL = ["--memory=256M", "--disk=256M"]


@pytest.fixture
def small(publish):
    """A reference to a small image."""
    return publish(Image(busybox(), Env=["FROM_IMAGE=yes"]))


def write(folder, **files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def steps_taken(home, name, *options):
    result = home.attempt("template", "build", name, *options, limit=600)
    assert result.returncode == 0, result.stderr
    steps = re.findall(r"^airlock: \[\d+/\d+\] Dockerfile line (\d+):(.*)$", result.stderr, re.MULTILINE)
    return [int(number) for number, text in steps if not text.endswith("(cached)")], result.stdout


def files_below(sandbox, folder):
    """Maps each path to its owner and mode, and then a file's text."""
    describe = "stat -c '%n %u:%g %a' $f; test -d $f || cat $f; echo @"
    script = f"cd {folder}; for f in $(find *); do {describe}; done"
    listed = [item.partition(" ") for item in sandbox(script, "--user=root").split("@\n")[:-1]]
    return {name: rest.replace("\n", " ", 1).strip() for name, _, rest in listed}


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


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_copy_add_and_here_documents(home, small, tmp_path):
    codings = {
        "gz": gzip.compress,
        "bz2": bz2.compress,
        "xz": lzma.compress,
        "zst": zstandard.compress,
        "": bytes,
    }
    noise = os.urandom(300_000)
    context = write(
        tmp_path / "context",
        **{name: name for name in ["x/a.txt", "x/y/b.txt", "x/y/c.md", "x/y/z/d.txt", "home.txt", "home.c"]},
        **{
            f"archives/{name}.tar": code(layer(entry(f"in{name}", b"packed", uid=9, mode=0o640)))
            for name, code in codings.items()
        },
        **{"archives/empty.tar.gz": b"", "noise.gz": gzip.compress(noise)},
        Dockerfile=f"""\
# syntax=docker/dockerfile:1
FROM scratch AS files
COPY --chown=7:8 x /x
FROM --platform=$BUILDPLATFORM {small}
ARG TARGETPLATFORM VERSION=v1.22.3
ENV PLATFORM=${{TARGETPLATFORM//\\//-}} MINOR=${{VERSION%.*}} BARE=${{VERSION#v}}
WORKDIR /out
COPY --parents ./x/./y/*.txt x/**/d.txt parents/
COPY --from=files --parents --exclude=**/z /x/y staged/
COPY --from=files --link --exclude=x/y / whole/
COPY --exclude=*.txt --exclude=z hom* x/y excluded/
RUN mkdir -p modes/z && mkdir clash && touch clash/z
COPY --chmod=u=rwX,g=rX,o= --chown=1200 x/y modes/
COPY --parents x/y/./z/d.txt modes/
COPY --link x/y clash/
COPY --from=other note other
ADD archives/* unpacked/
ADD --unpack=false archives/gz.tar /kept/
ADD noise.gz /kept/
COPY <<ONE <<-"TWO" documents/
"$BARE" \\$BARE '${{NONE:-default}}'
# no comment
ONE
\t$BARE \\
\tTWO
RUN <<END
mkdir ran
echo "$BARE" >ran/alone
END
RUN <<END
#!/bin/sh -u
test $0 != /bin/sh && echo by the script >ran/program
END
RUN cat <<A >ran/first && cat << 'B' >ran/second; echo $((1 << 4)) >ran/shift
$MINOR
A
$MINOR
B
VOLUME /out/made
RUN test ! -e made
VOLUME ["/out/ran"]
STOPSIGNAL SIGKILL
HEALTHCHECK --interval=5m --start-period=1s CMD false
USER 4321
""",
    )
    (context / "x/y").chmod(0o750)
    other = write(tmp_path / "other", note="named")
    built = home.attempt(
        "template", "build", "app", context, f"--build-context=other={other}", *SMALL, limit=900
    )
    assert built.returncode == 0 and "HEALTHCHECK is not run" in built.stderr, built.stderr
    numbers = re.findall(r"^airlock: \[(\d+)/(\d+)\]", built.stderr, re.MULTILINE)
    assert numbers == [(str(i + 1), str(len(numbers))) for i in range(len(numbers))]

    sandbox = home.create("--template=app")
    assert (
        sandbox("echo $PLATFORM $MINOR $BARE $(id -u):$(id -g)")
        == f"linux-{ARCHITECTURE} v1.22 1.22.3 4321:0\n"
    )
    assert sandbox("cat /kept/gz.tar /kept/noise.gz", text=False) == b"".join(
        (context / name).read_bytes() for name in ("archives/gz.tar", "noise.gz")
    )
    folders = "parents parents/x parents/x/y/z staged whole excluded modes clash clash/z"
    assert files_below(sandbox, "/out") == {
        **dict.fromkeys([*folders.split(), "unpacked", "documents", "ran", "made"], "0:0 755"),
        **dict.fromkeys(["parents/y", "parents/x/y"], "0:0 750"),
        "parents/y/b.txt": "0:0 644 x/y/b.txt",
        "parents/x/y/z/d.txt": "0:0 644 x/y/z/d.txt",
        "staged/x": "7:8 755",
        "staged/x/y": "7:8 750",
        "staged/x/y/b.txt": "7:8 644 x/y/b.txt",
        "staged/x/y/c.md": "7:8 644 x/y/c.md",
        "whole/x": "7:8 755",
        "whole/x/a.txt": "7:8 644 x/a.txt",
        "excluded/home.c": "0:0 644 home.c",
        "excluded/c.md": "0:0 644 x/y/c.md",
        "modes/z": "1200:1200 750",
        **{f"modes/{name}": f"1200:1200 640 x/y/{name}" for name in ("b.txt", "c.md")},
        "modes/z/d.txt": "0:0 644 x/y/z/d.txt",
        **{f"clash/{name}": f"0:0 644 x/y/{name}" for name in ("b.txt", "c.md", "z/d.txt")},
        "other": "0:0 644 named",
        **{f"unpacked/in{name}": "9:0 640 packed" for name in codings},
        "unpacked/empty.tar.gz": "0:0 644",
        "documents/ONE": "0:0 644 \"1.22.3\" $BARE 'default'\n# no comment",
        "documents/TWO": "0:0 644 $BARE \\",
        "ran/alone": "0:0 644 1.22.3",
        "ran/program": "0:0 644 by the script",
        "ran/first": "0:0 644 v1.22",
        "ran/second": "0:0 644 $MINOR",
        "ran/shift": "0:0 644 16",
    }

    clash = f"FROM {small}\nCOPY <<z /clash/\nz\nCOPY x/y /clash/\n"
    refusal = home.refuse_build("refused", "--file=-", context, *SMALL, input=clash)
    assert "a folder cannot replace the file /clash" in refusal


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.also_on_fleet
def test_triggers_run_once_in_the_next_build(home, publish, tmp_path):
    triggers = ["ARG WHO=image", "RUN <<END\necho $WHO >>/log\nEND"]
    image = publish(Image(busybox(), OnBuild=triggers, Volumes={"/data": {}}))
    write(
        tmp_path,
        Dockerfile=f"""\
FROM {image} AS parent
ONBUILD RUN echo stage >>/log
FROM parent
ONBUILD COPY --from=notes note /
ONBUILD RUN cat note >>/log
""",
    )
    home.build("triggers", tmp_path, "--build-arg=WHO=given", *SMALL)
    write(tmp_path, Dockerfile="FROM triggers\n")
    assert "line 1: ONBUILD: " in home.refuse_build(
        "child", tmp_path, "--build-context=notes=/nowhere", *SMALL
    )
    notes = write(tmp_path / "notes", note="template\n")
    home.build("child", tmp_path, f"--build-context=notes={notes}", *SMALL)
    assert (
        home("run", "--template=child", "--", "sh", "-c", "cat /log; ls -d /data")
        == "given\nstage\ntemplate\n/data\n"
    )
    write(tmp_path, Dockerfile="FROM child\n")
    assert steps_taken(home, "grandchild", tmp_path, *SMALL)[0] == []
    home("template", "rm", "triggers", "child", "grandchild")


@pytest.mark.lengthy
def test_mounts_are_there_for_one_step_and_stay_out_of_the_image(home, small, http, token, tmp_path):
    home("secret", "set", "NPM_TOKEN", "--to=api.test", input=token)
    bound, cached = os.urandom(16).hex(), os.urandom(16).hex()
    url = f"http://other.test:{http.port}"
    write(
        tmp_path,
        **{"src/bound": bound, "src/cached": cached, "one[1].txt": "one\n"},
        Dockerfile=f"""\
FROM scratch AS tools
COPY --chown=5:6 <<END /opt/tool
tool
END
FROM {small}
WORKDIR /out
ARG PLACE=/work
RUN --mount=type=cache,target=$PLACE/src/nested,uid=1200,gid=50,mode=0770 --mount=target=$PLACE \\
    --mount=type=bind,source=one[1].txt,target=one --mount=from=tools,source=/opt,target=/tools,rw \\
    --mount=type=tmpfs,target=/deep/tmp,size=1m --mount=type=cache,id=c,from=tools,target=/seeded,ro <<END
set -e
stat -c '%n %u:%g %a' /work/src/bound /work/src/nested /tools/tool /deep/tmp >seen
cat /work/src/cached >/work/src/nested/file
cat one /seeded/opt/tool >>seen
echo changed >/tools/tool
for full in /work/new one /seeded/new; do if touch $full; then exit 1; fi; done
if head -c 2000000 /dev/zero >/deep/tmp/large; then exit 1; fi
END
RUN --mount=type=secret,id=npm-token --mount=type=secret,id=absent --mount=type=ssh \\
    --mount=type=secret,id=NPM_TOKEN,env=AS_VARIABLE,target=/etc/npmrc,uid=1200,mode=0440,required \\
    --mount=from=tools,source=opt/tool,target=/tool \\
    stat -c '%n %u:%g %a' /run/secrets/* /etc/npmrc >>seen; echo $(cat /etc/npmrc /tool) $AS_VARIABLE >>seen
RUN --network=none if wget -q {url}/offline; then exit 1; fi
RUN --network=host --security=insecure wget -qO- {url}/online >>seen
RUN ls -d /work /deep /run /tool* >>seen; true
""",
    )
    policy = ["--allow=api.test", f"--allow=other.test:{http.port}", "--secret=NPM_TOKEN"]
    home.build("mounted", tmp_path, *policy, *SMALL)
    placeholder = "airlock-placeholder-NPM_TOKEN"
    assert home("run", "--template=mounted", "--", "sh", "-c", "ls; cat seen").splitlines() == [
        *("seen", "/work/src/bound 0:0 644", "/work/src/nested 1200:50 770", "/tools/tool 5:6 644"),
        *("/deep/tmp 0:0 1777", "one", "tool", "/run/secrets/npm-token 0:0 400", "/etc/npmrc 1200:0 440"),
        *(f"{placeholder}tool {placeholder}", "hello"),
    ]
    assert [request.path for request in http.requests] == ["/online"]
    image = host.file_pieces(home.path / "state/templates/default/mounted:latest/image")
    assert host.found_in(image, [bound.encode(), cached.encode(), token.encode(), b"hello\n"]) == {b"hello\n"}

    required = f"FROM {small}\nRUN --mount=type=secret,id=absent,required true\n"
    assert "requires the secret absent" in home.refuse_build(
        "no", "--file=-", tmp_path, *SMALL, input=required
    )
    home("secret", "rm", "NPM_TOKEN")


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.also_on_fleet
def test_a_cache_mount_lasts_between_builds_until_it_is_pruned(home, small, tmp_path):
    def found_by(name, then="true", *options):
        """Each build ends in a failure, which spares the snapshot."""
        script = f"cd /c; echo has $(ls); touch {name}; {then}; false"
        text = f"FROM {small}\nRUN --network=none --mount=type=cache,target=/c {script}"
        result = home.attempt(
            "template", "build", "c", "--file=-", tmp_path, *SMALL, *options, input=text, limit=600
        )
        assert result.stderr.endswith("it exited with 1\n"), result.stderr
        return re.search(r"^  has ?(.*)$", result.stderr, re.MULTILINE)[1], "was not kept" in result.stderr

    home("template", "prune")
    assert found_by("a") == ("", False)
    assert found_by("b", "head -c 140000000 /dev/zero >more-than-half-the-disk") == ("a", True)
    assert found_by("c") == ("a", False)
    assert found_by("d", "true", "--no-cache") == ("", False)
    home("template", "prune")
    assert found_by("e") == ("", False)


@pytest.fixture
def repository(tmp_path, certificate, token):
    """Gives the URL of one that needs the token, and a way to run git in it."""
    work = write(tmp_path / "served/app.git", **{"README": "tagged", "docs/run.sh": "script"})
    (work / "docs/run.sh").chmod(0o700)

    def git(command):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", work, *author, *command.split()], text=True).strip()

    for command in ("init -q -b main", "add .", "commit -qm First", "tag -am Release v1"):
        git(command)
    write(work, README="newest")
    git("clone -q --bare . ../library.git")
    git("-c protocol.file.allow=always submodule -q add ../library.git library")
    git("commit -qam Second")
    with running(GitServer(work.parent, certificate, "bot", token)) as server:
        yield f"git.test:{server.port}", git


@pytest.mark.lengthy
@pytest.mark.also_on_fleet
def test_add_downloads_under_the_builds_policy(home, small, https, http, repository, token, tmp_path):
    git_host, git = repository
    site, clone, tagged = (
        f"https://api.test:{https.port}",
        f"https://{git_host}/app.git",
        git("rev-parse v1^{}"),
    )
    packed = lzma.compress(layer(entry("inside", b"packed", uid=9)))
    git(f"update-ref refs/heads/{tagged} main")  # which must not pass for that commit
    modified = {"Last-Modified": "Sun, 09 Sep 2001 01:46:40 GMT"}
    https.routes["/a.tar.xz"] = lambda handler: handler.reply(200, packed)
    https.routes["/version"] = lambda handler: handler.reply(200, b"first", modified)
    home("secret", "set", "GIT_TOKEN", f"--to={git_host}=basic:bot", input=token)
    policy = [f"--allow=api.test:{https.port}", f"--allow={git_host}", "--secret=GIT_TOKEN", *SMALL]
    write(
        tmp_path,
        Dockerfile=f"""\
FROM {small}
ADD --checksum={digest(packed)} --unpack=true --chmod=700 {site}/a.tar.xz /out/unpacked
ADD --checksum={tagged} --exclude=docs {clone}#v1 /out/tagged
ADD --chown=app {clone}#{tagged}:docs /out/docs
ADD --keep-git-dir=true --checksum={git("rev-parse main")} {clone.replace("//", "//bot:typed@")} /kept
ADD {site}/version {site}/redirect?/version /out/
""",
    )
    assert steps_taken(home, "added", tmp_path, *policy)[0][-6:] == [2, 3, 4, 5, 6, 6]
    sandbox = home.create("--template=added")
    assert files_below(sandbox, "/out") == {
        **dict.fromkeys(["unpacked", "tagged"], "0:0 755"),
        "unpacked/inside": "9:0 644 packed",
        "tagged/README": "0:0 644 tagged",
        "docs": "1200:1300 755",
        "docs/run.sh": "1200:1300 755 script",
        **dict.fromkeys(["version", "redirect"], "0:0 600 first"),
    }
    assert sandbox("stat -c %Y /out/version; ls -A /out/tagged") == "1000000000\nREADME\n"
    assert (
        sandbox("cd /kept; cat .git/HEAD README library/README") == git("rev-parse main") + "\nnewesttagged"
    )
    assert sandbox("grep -rl typed@ /kept; true") == ""

    # Only what no checksum pins is fetched again, and only a change of content runs a step.
    https.requests.clear()
    https.routes["/version"] = lambda handler: handler.reply(200, b"first")
    https.routes["/redirect"] = lambda handler: handler.reply(200, b"second")
    assert steps_taken(home, "added", tmp_path, *policy)[0] == [6]
    assert [request.path for request in https.requests] == ["/version", "/redirect?/version"]

    for source, reason in [
        (f"--checksum={digest(b'other')} {site}/version", f"has the checksum {digest(b'first')}"),
        (f"--checksum={tagged[:12]} {clone}#main", f"main is the commit {git('rev-parse main')}"),
        (f"http://other.test:{http.port}/", f"other.test:{http.port}"),
    ]:
        write(tmp_path, Dockerfile=f"FROM {small}\nADD {source} /\n")
        failed = home.attempt("template", "build", "refused", tmp_path, *policy, limit=600)
        assert failed.returncode == 1 and reason in failed.stderr.splitlines()[-2], failed.stderr
    assert http.connections == 0
    home("secret", "rm", "GIT_TOKEN")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("RUM true", "RUM is not an instruction"),
        ("HEALTHCHECK true", "HEALTHCHECK is malformed"),
        ("RUN --mount=type=cache,size=1m,target=/a true", "a cache mount takes no size"),
        ("RUN --mount=type=tmpfs true", "needs a target"),
        ("RUN --device=vendor.example/gpu,required true", "no devices of the host's"),
        ("RUN <<END", "the here-document has no end"),
        ("COPY https://example.com/a /", "use ADD"),
        ("COPY --chmod=u+q a /", "is not a mode"),
        ("COPY --chown=a --chown=b a /", "given twice"),
        ("ADD --checksum=sha256:0 https://example.com/a /", "64 hex digits"),
        ("ONBUILD FROM base", "FROM cannot follow ONBUILD"),
        ("COPY --from=7 a /", "not an earlier stage"),
        ("COPY lonely", "a source and a destination"),
        ("ENV A=${B:=x}", "${B is malformed"),
        ('ENV A="open', 'closing "'),
        ("FROM --platform=linux/mips base", '"linux/mips" is not supported'),
        ("COPY --from=docker-archive:/private.tar / /", "cannot name an image on your disk"),
        ("FROM http://localhost:1/app", "--build-arg 'IMAGE=http://localhost:1/app'"),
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
    silent_later = "[ -e /tmp/tried ] && sleep 1000; touch /tmp/tried; echo not yet; false"
    assert "not yet" in home.refuse_build(
        "service", *broken, f"--ready={silent_later}", f"--ready-timeout={seconds(2)}s"
    )
    assert first in home("template", "ls")
