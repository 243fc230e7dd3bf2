"""Usage: e2b_builds.py SCENARIO ARGUMENT... Each builds templates with E2B's Python package."""

import asyncio
import sys
import time

from e2b import (
    AsyncTemplate,
    BuildException,
    Sandbox,
    Template,
    TemplateException,
    wait_for_file,
    wait_for_port,
)


def refusal(action, *args, kind=BuildException, **options):
    try:
        action(*args, **options)
    except kind as error:
        return str(error)
    raise AssertionError("it succeeded")


def build(template, name, **options):
    """Returns its log."""
    log = []
    Template.build(template, name, on_build_logs=lambda entry: log.append(entry.message), **options)
    return log


def output_of(name, command):
    with Sandbox.create(name) as sandbox:
        return sandbox.commands.run(command, timeout=0).stdout.splitlines()


def from_a_private_image(image, context):
    assert "give a user and a password" in refusal(build, Template().from_image(image), "app")
    assert "check the name, the user" in refusal(build, Template().from_image(image, "bob", "wrong"), "app")
    template = (
        Template(file_context_path=context)
        .from_image(image, "bob", "word")
        .set_envs({"GREETING": "it's $WHO"})
        .copy("src", "app", mode=0o750)
        .run_cmd("id -un | tee built-by")
        .set_start_cmd("echo $GREETING >/tmp/up; sleep 1000", wait_for_file("/tmp/up"))
    )
    log = build(template, "app:v1", tags=["default"], memory_mb=256)
    assert {"Pulling layer 2 of 2", "[3] RUN id -un | tee built-by", "user"} <= set(log), log
    seen = output_of("app", "cat built-by /tmp/up app/deep/b.txt /asked; stat -c '%U %a' app/a.txt; pwd")
    assert seen == [
        "user",
        "it's the image",
        "b",
        "add --no-cache bash sudo curl procps iproute2",
        "user 750",
        "/home/user",
    ], seen


def catalogue():
    """Of what from_a_private_image has built."""

    def tags():
        return sorted(each.tag for each in Template.get_tags("app"))

    assert Template.exists("app") and not Template.exists("absent")
    assert Template.assign_tags("app:v1", ["stable"]).tags == ["stable"]
    assert "v9" in refusal(Template.remove_tags, "app", ["v1", "v9"], kind=TemplateException)
    assert tags() == ["default", "stable", "v1"]
    Template.remove_tags("app", ["v1"])
    assert tags() == ["default", "stable"]
    assert Template.get_info("app").default_build.memory_mb == 256
    listed = {each.template_id: each.public for each in Template.list().next_items()}
    assert (listed["app"], listed["base"]) == (False, True)
    assert "stays" in refusal(Template.delete, "base", kind=TemplateException)
    assert Template.delete("app") and not Template.delete("app") and not Template.exists("app:stable")


def refusals(*cases):
    for image, why in zip(cases[::2], cases[1::2], strict=True):
        assert why in (message := refusal(build, Template().from_image(image), "never")), message
    cloud = Template().from_aws_registry("api.test/app", "id", "secret", "region")
    assert "cloud's keys" in refusal(build, cloud, "never")
    assert "no template" in refusal(build, Template().from_template("absent"), "never")
    assert "cannot name a template" in refusal(build, Template().from_base_image(), "two words")
    assert "common to all" in refusal(build, Template().from_base_image(), "base")
    assert "maxCpuCount" in refusal(build, Template().from_base_image(), "never", max_cpu_count=4)
    assert not Template.exists("never")


def from_base(context, url):
    def recipe(fresh=False):
        template = (
            Template(file_context_path=context)
            .from_base_image()
            .set_user("builder")
            .set_workdir("/srv/app")
            .copy("src/**/*.txt", "texts", gzip=False)
            .copy("src/a.txt", "renamed", user="root")
            .set_envs({"PATH": "/opt/tools:$PATH"})
        )
        return (template.skip_cache() if fresh else template).run_cmd(f"curl -sSf {url} && echo $PATH >path")

    def cached(log):
        return [line[:3] for line in log if line.endswith("(cached)")]

    assert cached(build(recipe(), "tools")) == []
    log = build(recipe(fresh=True).set_start_cmd("python3 -m http.server 8000", wait_for_port(8000)), "tools")
    assert (
        cached(log) == ["[1]", "[2]", "[3]", "[4]"] and sum("Skipping upload" in line for line in log) == 2
    ), log

    asyncio.run(
        AsyncTemplate.build(AsyncTemplate().from_template("tools").run_cmd("echo more >more"), "child")
    )
    seen = output_of(
        "child", "stat -c '%n %U' renamed $(find texts -type f | sort); curl -s localhost:8000/more; cat path"
    )
    assert seen[:4] == ["renamed root", "texts/a.txt builder", "texts/deep/b.txt builder", "more"], seen
    assert seen[4].startswith("/opt/tools:")


def a_failing_step():
    template = Template().from_base_image().set_envs({"A": "1"}).run_cmd("echo no such luck; exit 3")
    info = Template.build_in_background(template, "failing")
    while (status := Template.get_build_status(info)).status in ("waiting", "building"):
        time.sleep(0.2)
    assert (status.status, status.reason.step) == ("error", "2") and "exited with 3" in status.reason.message
    assert "no such luck" in [entry.message for entry in status.log_entries]
    assert not Template.exists("failing")


globals()[sys.argv[1]](*sys.argv[2:])
