"""Reading the audit log, and trusting it."""

import hashlib
import json

import pytest

from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


def test_it_can_be_followed_through_a_restart_and_filtered(own_home, http):
    home = own_home
    sandbox = home.create(f"--allow=api.test:{http.port}")
    with home.start(
        "audit", sandbox.id, "--follow", "--json", "--kind=request", "--verdict=deny"
    ) as follower:
        sandbox(f"curl -s api.test:{http.port} a.cdn.test/one")
        assert json.loads(follower.stdout.readline())["path"] == "/one"
        home.role("server").kill()
        wait_for(lambda: "no rule" in sandbox.attempt("curl -s b.a.cdn.test/two").stdout, "the new server")
        home("rm", sandbox.id)
        assert [json.loads(line)["path"] for line in follower.stdout] == ["/two"]
        assert follower.wait(seconds(30)) == 0

    def selected(*options):
        return [json.loads(line) for line in home("audit", sandbox.id, "--json", *options).splitlines()]

    assert {record["host"] for record in selected("--host=*.cdn.test")} == {"a.cdn.test", "b.a.cdn.test"}
    assert {record["kind"] for record in selected("--kind=lookup", "--kind=policy")} == {"lookup", "policy"}
    everything = selected()
    assert selected("--since=1h") == everything and selected("--since=2999-01-01") == []
    assert selected("--since", everything[-1]["time"])[-1] == everything[-1]
    assert "not a time" in home.refuse("audit", sandbox.id, "--since=yesterday")


@pytest.mark.also_on_fleet
def test_the_end_of_a_long_log_is_what_reading_it_all_gives(home, http):
    sandbox = home.create(f"--allow=api.test:{http.port}")
    sandbox("curl -s other.test")
    for _ in range(2):
        sandbox(f"curl -s 'api.test:{http.port}/[1-200]'")
        home("audit", sandbox.id, "--verify")
    everything = sandbox.audit()

    def selected(*options):
        return [json.loads(line) for line in home("audit", sandbox.id, "--json", *options).splitlines()]

    def check():
        for count in 1, 10, 256, 511, 512, 513, 1000:
            assert selected(f"--last={count}") == everything[-count:]
        refused = [record for record in everything if record.get("verdict") == "deny"]
        assert selected("--last=1", "--verdict=deny") == refused[-1:] != []
        for at in 254, 255, 256, 600, -1:
            assert selected(f"--after={everything[at]['seq']}") == everything[at:][1:]
            since = everything[at]["time"]
            assert selected(f"--since={since}") == [each for each in everything if each["time"] >= since]

    check()
    for index in home.path.glob(f"state/audit/{sandbox.id}.index"):
        whole = index.read_bytes()
        index.write_bytes(bytes(100) + whole[100:-10] + bytes(10))
        check()


@pytest.mark.parametrize("is_removed", [True, False], ids=["removed", "running"])
def test_verify_finds_an_edited_removed_or_cut_off_record(home, is_removed):
    sandbox = home.create()
    sandbox("curl -s api.test/one api.test/two")
    if is_removed:
        home("rm", sandbox.id)
    verified = home.json("audit", sandbox.id, "--verify")
    log = home.path / "state/audit" / sandbox.id
    lines, chain = log.read_bytes().splitlines(keepends=True), ""
    for line in lines:
        chain = hashlib.sha256(chain.encode() + line).hexdigest()
    assert (
        verified == {"intact": True, "records": len(lines) - 1, "hash": chain}
        and sandbox.audit()[-1]["hash"] == chain
    )

    (at,) = [number for number, line in enumerate(lines) if b'"/one"' in line]
    forgeries = {
        f"record {at} has been edited or removed": [line.replace(b"/one", b"/won") for line in lines],
        f"record {at} has been edited": lines[:at] + lines[at + 1 :],
        f"cut off at record {len(lines) - 1}": lines[:-1],
        "cut off at record 0": [],
    } | ({"added": [*lines, lines[-1]]} if is_removed else {})
    for problem, forged in forgeries.items():
        log.write_bytes(b"".join(forged))
        assert problem in home.refuse("audit", sandbox.id, "--verify")
    log.write_bytes(b"".join(lines))
    assert home("audit", sandbox.id, "--verify").startswith("intact")


def test_a_removed_sandboxs_log_goes_when_its_retention_ends(own_home):
    own_home.configure(audit_retention="1s")
    own_home.serve()
    kept, gone = own_home.create(), own_home.create()
    own_home("rm", gone.id)
    wait_for(lambda: "no sandbox" in own_home.attempt("audit", gone.id).stderr, "the log to expire")
    assert {path.stem for path in (own_home.path / "state/audit").iterdir()} == {kept.id}
