"""The MCP server, on stdio and over HTTP."""

import json
import re
import signal
from unittest.mock import ANY

import pytest

from harness.api import Api
from harness.home import AIRLOCK, Sandbox
from harness.mcp import STATELESS, call, request, sdk, stdio, text_of
from harness.timing import wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]

VERSIONS = {"legacy": "2025-11-25", "auto": STATELESS}


@pytest.fixture(scope="module")
def team(request, clone_seed, backend):
    if backend == "fleet":
        home = request.getfixturevalue("shared_fleet").home
        yield home
        home.remove_sandboxes()
        return
    home = clone_seed()
    home.listen()
    yield home
    home.destroy()


@pytest.fixture(scope="module")
def key(team):
    return team.key("model", "--role=admin")["AIRLOCK_API_KEY"]


@pytest.fixture(scope="module")
def work(team):
    return team.create()


@pytest.fixture(scope="module")
def tools(team, work):
    with sdk(team, "auto", AIRLOCK, "mcp", "--sandbox", work.id) as client:
        yield client


@pytest.fixture
def post(team, work):
    def post(message, **headers):
        with Api(team) as api:
            body = message if isinstance(message, str) else json.dumps(message)
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return api.call("POST", f"/v1/sandboxes/{work.id}/mcp", body, headers)

    return post


def names(home):
    return [sandbox["name"] for sandbox in home.json("ls")]


def is_running(sandbox, mark):
    processes = sandbox.home.json("ps", sandbox.id)
    return any(mark in process["argv"][-1] and process["state"] == "running" for process in processes)


def drive_every_tool(client):
    assert client("write_file", path="app/note", content="é one\n") == "[wrote 7 bytes]\n"
    checkpoint = re.fullmatch(r"\[took the checkpoint (\w+)\]\n", client("checkpoint"))[1]
    assert client("edit_file", path="app/note", old_text="one", new_text="two") == "[replaced 1 match]\n"
    assert client.run("cat note; echo $WHO >&2", cwd="/home/user/app") == "é two\nme\n"
    assert checkpoint in client("roll_back", checkpoint=checkpoint)
    assert client("read_file", path="app/note") == "é one\n"
    assert client("list_files", path="app") == "note\t7\n"
    job = int(re.search(r"job (\d+)", client("run_command", command="echo up; sleep 99", background=True))[1])
    wait_for(lambda: client("check_job", job=job).startswith("up\n[running"), "the job's output")
    assert client("list_refusals") == "[no request was refused]\n"
    assert client.called == set(client.tools)
    assert client.attempt("approve") == {
        "code": -32602,
        "text": 'there is no tool "approve"; tools/list names them',
    }


def cancel_a_command(client, sandbox):
    client.send(["run_command", {"command": "sleep 888"}])
    wait_for(lambda: is_running(sandbox, "888"), "the command")
    client.send("cancel")
    wait_for(lambda: not is_running(sandbox, "888"), "the command to be killed")
    assert client("list_files", path="app") == "note\t7\n"


@pytest.mark.parametrize("mode", VERSIONS)
def test_the_sdk_drives_every_tool_on_stdio(team, mode):
    with sdk(team, mode, AIRLOCK, "mcp", "--name", mode, "--env", "WHO=me") as client:
        assert client.version == VERSIONS[mode]
        drive_every_tool(client)
        cancel_a_command(client, Sandbox(team, mode))
    wait_for(lambda: mode not in names(team), "the sandbox to go with its client")


@pytest.mark.parametrize("mode", VERSIONS)
def test_the_sdk_drives_every_tool_over_http(team, key, mode):
    sandbox = team.create("--env", "WHO=me")
    with sdk(team, mode, f"http://127.0.0.1:{team.port}/v1/sandboxes/{sandbox.id}/mcp", key) as client:
        assert client.version == VERSIONS[mode]
        drive_every_tool(client)
        cancel_a_command(client, sandbox)
    sandbox.do("rm")


def test_a_slow_answer_is_an_event_stream_that_the_sdk_reads(team, key, work):
    path, slow = f"/v1/sandboxes/{work.id}/mcp", "sleep 5.2; echo late"
    with Api(team) as api, sdk(team, STATELESS, f"http://127.0.0.1:{team.port}{path}", key) as client:
        api.request(
            "POST", path, json.dumps(call("run_command", command=slow)), {"Accept": "text/event-stream"}
        )
        assert client.run(slow) == "late\n"
        response = api.getresponse()
        assert response.headers["Content-Type"] == "text/event-stream"
        assert re.fullmatch(rb"(:\n\n)+event: message\ndata: \{.*late.*\}\n\n", response.read())


@pytest.mark.lengthy
@pytest.mark.parametrize(("mode", "transport"), [("legacy", "stdio"), ("auto", "stdio"), ("auto", "http")])
def test_a_long_command_reports_its_progress(team, key, work, mode, transport):
    server = AIRLOCK, "mcp", "--sandbox", work.id
    if transport == "http":
        server = f"http://127.0.0.1:{team.port}/v1/sandboxes/{work.id}/mcp", key
    script = r"""rm -f on; printf 'old\n1%%\r 2%% \033[2J\n\n'; until [ -e on ]; do sleep 0.1; done
        rm on; printf a; yes € | head -99 | tr -d '\n'; until [ -e on ]; do sleep 0.1; done"""
    with sdk(team, mode, *server) as client:
        client.send(["run_command", {"command": script}, "with progress"])
        seen = []
        for expected in "2% ?[2J", "a" + "€" * 66:
            while not seen or seen[-1]["message"] != expected:
                seen.append(client.receive())
            work("touch on")
        while "progress" in (answer := client.receive()):
            seen.append(answer)
        assert answer["text"].startswith("old\n") and answer["failed"] is False
        numbers = [note["progress"] for note in seen]
        assert numbers == sorted(set(numbers))

        client.send(["run_command", {"command": "sleep 777"}, "with progress"])
        assert client.receive() == {"progress": ANY, "message": None}
        client.send("cancel")
        wait_for(lambda: not is_running(work, "777"), "the command to be killed")


def test_a_command_tells_how_it_ended(tools):
    assert tools.refuse("run_command", command="[[ a ]] && echo no; exit 3") == "no\n[exit status 3]\n"
    assert "signal 9" in tools.refuse("run_command", command="kill -9 $$")
    late = tools.refuse("run_command", command="echo begun; sleep 99", timeout=2)
    assert late.startswith("begun\n[exit status 124") and '"timeout"' in late
    assert "/nowhere" in tools.refuse("run_command", command="true", cwd="/nowhere")


def test_a_tool_wakes_a_suspended_sandbox(work, tools):
    work.do("suspend")
    assert tools.run("echo awake") == "awake\n"


@pytest.mark.lengthy
def test_running_out_of_memory_is_named(team):
    with stdio(team, "--memory=256M") as server:
        answer = server.ask(call("run_command", command="tail /dev/zero"))
        assert answer["result"]["isError"] and "ran out of memory" in text_of(answer)


def test_long_output_is_cut_between_characters(tools):
    output = tools.run("printf a; yes € | head -100000 | tr -d '\\n'; printf z")
    head, note, tail, _ = output.split("\n")
    assert (head, tail) == ("a" + "€" * 2730, "€" * 8191 + "z")
    assert note.startswith(f"[{300002 - len((head + tail).encode())} bytes are left out")
    assert tools.run(r"printf 'a\377\0b\342\202\n'") == "a\ufffd\ufffdb\ufffd\ufffd\n"


def test_a_background_job_is_followed_and_ended(tools):
    started = tools("run_command", command="head -c 3000000 /dev/zero; echo end; sleep 99", background=True)
    job = int(re.search(r"job (\d+)", started)[1])
    output = wait_for(lambda: "end\n" in (text := tools("check_job", job=job)) and text, "the job's output")
    assert "no longer kept" in output and output.endswith("offset 3000004]\n")
    tools.run(f"kill -- -{job}")
    wait_for(lambda: tools.attempt("check_job", job=job)["failed"], "the job to end")
    assert tools.refuse("check_job", job=job, offset=3000004) == "[exit status 143: signal 15 ended it]\n"
    assert "there is no job" in tools.refuse("check_job", job=999999)


def test_pages_add_up_to_the_file(tools):
    content = "".join(f"{n}\n" for n in range(2500)) + "é€" * 20000 + "\n" + ("x" * 99 + "\n") * 400 + "end"
    tools("write_file", path="long", content=content)
    pages, place = [], {}
    while place is not None:
        page = tools("read_file", path="long", **place)
        note = re.search(r"(\[there is more|\n\[this line is longer); go on with (.*)\]\n\Z", page)
        pages.append(page[: note.start()] if note else page)
        place = note and {name: int(number) for name, number in re.findall(r"(\w+) (\d+)", note[2])}
    assert "".join(pages) == content and max(len(page.encode()) for page in pages) <= 32768
    assert tools("read_file", path="long", line=3, lines=2) == "2\n3\n[there is more; go on with line 5]\n"
    assert tools("read_file", path="long", offset=99, lines=2) == "\n1\n[there is more; go on with line 3]\n"
    assert "ends before that" in tools.refuse("read_file", path="long", line=9999)


def test_what_is_not_plain_text_is_said_to_be_so(tools):
    tools.run(r"mkdir odd; cd odd; mkdir sub; ln -s sub link; printf 'caf\351\n' >latin; : >$'two\nlines'")
    assert tools("list_files", path="odd") == "latin\t5\nlink -> sub\nsub/\ntwo?lines\t0\n"
    assert tools("read_file", path="odd/latin").startswith("caf\ufffd\n[bytes that are not UTF-8")
    assert tools("read_file", path="odd/two\nlines") == "[the file is empty]\n"
    assert "binary file" in tools.refuse("read_file", path="/bin/sh")
    assert "binary file" in tools.refuse("read_file", path="/dev/zero", line=2)
    assert "list_files" in tools.refuse("read_file", path="odd")
    assert "No such file or directory; list_files" in tools.refuse("read_file", path="odd/none")
    assert "with sudo" in tools.refuse("write_file", path="/etc/passwd", content="x" * 1000000)


def test_a_long_folder_comes_in_pages(tools):
    tools.run("mkdir many; cd many; seq -f %0200g 200 | xargs touch")
    *first, note = tools("list_files", path="many").splitlines()
    assert note == f"[there is more; go on with offset {len(first)}]"
    rest = tools("list_files", path="many", offset=len(first)).splitlines()
    assert first + rest == [f"{n + 1:0200}\t0" for n in range(200)]


def test_an_edit_is_exact_and_keeps_the_mode_and_the_other_bytes(tools):
    tools.run(r"printf 'aaa b b \377' >script; chmod 750 script; truncate -s 2097153 big")
    assert "not in the file" in tools.refuse("edit_file", path="script", old_text="c", new_text="")
    assert "more than once" in tools.refuse("edit_file", path="script", old_text="aa", new_text="")
    assert "would be larger" in tools.refuse(
        "edit_file", path="script", old_text="a", new_text="a" * 1000000, replace_all=True
    )
    assert "is larger than 2 MiB" in tools.refuse("edit_file", path="big", old_text="a", new_text="")
    assert "2 matches" in tools("edit_file", path="script", old_text="b", new_text="bb", replace_all=True)
    assert tools.run("stat -c %a script; cat -v script") == "750\naaa bb bb M-^?\n"


def test_edits_that_are_sent_together_all_take_effect(tools):
    tools("write_file", path="shared", content="abcdef")
    for letter in "abcdef":
        tools.send(["edit_file", {"path": "shared", "old_text": letter, "new_text": ""}])
    assert [tools.receive()["failed"] for _ in range(6)] == [False] * 6
    assert tools("read_file", path="shared") == "[the file is empty]\n"


def test_bad_arguments_are_results_that_name_the_cure(tools):
    assert '"command" is missing' in tools.refuse("run_command")
    assert "not a string" in tools.refuse("run_command", command=["ls"])
    assert "holds a NUL" in tools.refuse("run_command", command="true\0false")
    assert "not a boolean" in tools.refuse("run_command", command="true", background="yes")
    for timeout in (0, 1.5, 3601, 1e300, "5"):
        assert "from 1 to 3600" in tools.refuse("run_command", command="true", timeout=timeout)
    assert tools.run("echo fine", timeout=60.0, cwd=None) == "fine\n"
    assert "give 0 to 2097152" in tools.refuse("write_file", path="a", content="a" * 3000000)
    assert "send less" in tools.refuse("write_file", path="a", content="a" * 5000000)
    assert "the checkpoint tool takes one" in tools.refuse("roll_back")
    checkpoint = tools("checkpoint").split()[-1].rstrip("]")
    assert checkpoint in tools.refuse("roll_back", checkpoint="../..")


def test_no_tool_widens_the_policy_or_approves(team, https):
    closed, guarded = f"other.test:{https.port}", f"api.test:{https.port}"
    sandbox = team.create_with(allow=[closed])
    with sdk(team, "auto", AIRLOCK, "mcp", "--sandbox", sandbox.id) as client:
        client("checkpoint")
        sandbox.set_policy(ask=[{"host": guarded, "methods": ["GET"]}])
        policy = team("policy", "get", sandbox.id)
        client("roll_back")
        for tool in client.tools:
            assert 'has no argument "allow"' in client.refuse(tool, allow=closed)

        client.run(f"curl -s https://{closed}/a https://{closed}/a")
        client("run_command", command=f"curl -s https://{guarded}/pay", background=True)
        (held,) = wait_for(lambda: team.json("approvals"), "the request to be held")
        text = client("list_refusals")
        refusal = sandbox.audit(verdict="deny")[-1]
        assert re.findall(r" refused (.*)", text) == [closed, f"GET {closed}/a"]
        assert f"/a\n  reason: {refusal['reason']}\n  rule that would allow it: {closed}\n" in text
        assert f"waiting GET {guarded}/pay\n" in text and f"airlock approve {held['id']}" in text

    assert team("policy", "get", sandbox.id) == policy and team.json("approvals") == [held]
    assert https.requests == []
    sandbox.do("rm")


def test_refusals_come_from_the_end_of_a_large_log(team, work, tools, backend):
    if backend == "fleet":
        pytest.skip("it writes to the log's file, and a fleet's logs are in PostgreSQL")
    with open(team.path / "state/audit" / work.id, "a") as file:
        for n in range(40000):
            record = {
                "kind": "request",
                "verdict": "deny",
                "host": f"{n}.test",
                "port": 443,
                "reason": "no" * 99,
            }
            file.write(f"\x1e{json.dumps(record)}\n")
    text = tools("list_refusals", count=2)
    assert re.findall(r"refused (\S+)", text) == ["39998.test:443", "39999.test:443"]
    assert "only the last 8 MiB" in text


def test_the_handshake_agrees_on_a_version(post):
    for wanted in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS, "1999-01-01"):
        agreed = post(request("initialize", protocolVersion=wanted))[1]["result"]["protocolVersion"]
        assert agreed == (wanted if "2024" < wanted < "2026" else "2025-11-25")
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert post(notice) == post([notice]) == (202, None)
    status, answers = post([request("ping", 1), notice, call("list_files", 2)])
    assert (status, [answer["id"] for answer in answers if "result" in answer]) == (200, [1, 2])


def test_http_refuses_what_the_specification_says_to(team, work, post):
    def error(message, **headers):
        status, answer = post(message, **headers)
        return status, answer["error"]["code"]

    listing = call("list_files", version=STATELESS)
    good = {"MCP_Protocol_Version": STATELESS, "Mcp_Method": "tools/call", "Mcp_Name": "list_files"}
    assert (
        post(listing, **good | {"Mcp_Name": "=?base64?bGlzdF9maWxlcw==?="})[1]["result"]["isError"] is False
    )
    for name in good:
        assert error(listing, **good | {name: "2025-11-25"}) == (400, -32020)
        assert error(listing, **{other: good[other] for other in good if other != name}) == (400, -32020)
    assert error(call("list_files"), **good) == (400, -32602)
    assert error(request("ping", version=STATELESS), **good | {"Mcp_Method": "ping"}) == (404, -32601)
    assert error(request("prompts/list")) == (200, -32601)
    assert error(request("ping"), MCP_Protocol_Version="1999-01-01") == (400, -32022)
    assert error([request("ping")], MCP_Protocol_Version="2025-06-18") == (400, -32600)
    for malformed in ([], [request("ping")] * 33, {"id": 1}, request("ping", None), request(7)):
        assert error(malformed) == (400, -32600)
    assert error("{") == (400, -32700)
    assert error(request("ping"), Origin="http://localhost") == (403, "forbidden")
    assert error(request("ping"), Airlock_Tenant="rival") == (404, "not_found")
    approver = team.key("approver", "--role=approver")["AIRLOCK_API_KEY"]
    assert error(request("ping"), Authorization=f"Bearer {approver}") == (403, "forbidden")
    with Api(team) as api:
        assert [api.call(verb, f"/v1/sandboxes/{work.id}/mcp")[0] for verb in ("GET", "DELETE")] == [405, 405]


def test_another_key_cancels_nothing_and_a_hangup_does(team, key, work, post):
    with Api(team) as api:
        api.request(
            "POST", f"/v1/sandboxes/{work.id}/mcp", json.dumps(call("run_command", command="sleep 555"))
        )
        wait_for(lambda: is_running(work, "555"), "the command")
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert post(notice, Authorization=f"Bearer {key}") == (202, None)
        assert is_running(work, "555")
    wait_for(lambda: not is_running(work, "555"), "the command to be killed")


def test_stdio_outlasts_bad_lines_and_answers_no_cancelled_call(team, work):
    with stdio(team, "--sandbox", work.id) as server:
        assert server.ask("\n\r\nnot JSON")["error"]["code"] == -32700
        assert "exceeds 32 MiB" in server.ask(" " * (33 << 20) + "{}")["error"]["message"]
        error = server.ask(request("server/discover", version="2099-01-01"))["error"]
        assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
        assert STATELESS in error["data"]["supported"]
        assert server.ask(call("é\r\n", version=STATELESS))["error"]["code"] == -32602

        server.send(call("run_command", "slow", command="sleep 444"))
        wait_for(lambda: is_running(work, "444"), "the command")
        server.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}})
        assert server.ask(request("ping", 2)) == {"jsonrpc": "2.0", "id": 2, "result": {}}
        assert server.finish() == 0
    assert work.state == "running"


def test_stdio_refuses_more_than_64_requests_at_once(team):
    with stdio(team, "--memory=288M") as server:  # whose boot holds the calls back
        for id in range(65):
            server.send(call("list_files", id))
        answer = server.receive()
        assert answer["id"] == 64 and "64 requests are under way" in text_of(answer)


def test_bad_options_fail_with_one_line(team, work):
    before = len(team.json("ls"))
    assert "MISSING" in team.refuse("mcp", "--secret=MISSING")
    assert "nowhere" in team.refuse("mcp", "--template=nowhere")
    assert "to copy" in team.refuse("mcp", "--copy=/nowhere:a")
    assert "no sandbox" in team.refuse("mcp", "--sandbox=nowhere")
    assert "--allow is for a new sandbox" in team.refuse("mcp", "--sandbox", work.id, "--allow=api.test")
    wait_for(lambda: len(team.json("ls")) <= before, "nothing to be left")


def test_the_handshake_does_not_wait_for_the_vm(team):
    with stdio(team, "--name=unbooted", "--memory=320M") as server:  # a size that has to boot first
        assert "serverInfo" in server.ask(request("initialize", protocolVersion="2025-11-25"))["result"]
        assert server.ask(request("tools/list"))["result"]["tools"]
        assert Sandbox(team, "unbooted").state == "starting"
        assert server.finish() == 0
    assert "unbooted" not in names(team)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_sandbox_goes_however_the_client_does(team, ending):
    with stdio(team, "--name=doomed") as server:
        assert not server.ask(call("list_files"))["result"]["isError"]
        server.process.send_signal(ending)
        wait_for(lambda: "doomed" not in names(team), "the sandbox to go")


def test_tools_wait_for_the_copy_and_keep_leaves_the_sandbox(team, tmp_path):
    (tmp_path / "note").write_text("copied\n")
    with stdio(team, "--name=kept", "--keep", f"--copy={tmp_path}:app") as server:
        assert text_of(server.ask(call("read_file", path="app/note"))) == "copied\n"
        assert server.finish() == 0
    team("rm", "kept")

    with stdio(team, "--name=kept", "--keep", f"--copy={tmp_path}:/etc/app") as server:
        server.send(call("list_files"))
        assert server.process.stderr.read().count("\n") == 1 and server.finish() == 1
    assert "kept" not in names(team)


def test_stdio_carries_on_across_a_restart(own_home):
    own_home.serve()
    with stdio(own_home, "--name=steady") as server:
        server.send(call("run_command", command="echo once >>count; sleep 333"))
        sandbox = Sandbox(own_home, "steady")
        wait_for(lambda: names(own_home) and sandbox.attempt("cat count").returncode == 0, "the command")
        own_home.shutdown()
        assert "may have taken effect" in text_of(server.receive())
        server.send(call("read_file", 2, path="count"))
        own_home.serve()
        assert text_of(server.receive()) == "once\n"
    wait_for(lambda: not names(own_home), "the renewed lease to end")
