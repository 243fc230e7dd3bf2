"""Requests that overlap while the server waits for its disk or its database."""

import contextlib
import json

import pytest

from harness.api import Api

pytestmark = pytest.mark.any_vmm


def at_once(home, calls):
    """POSTs each (path, body, headers) so that the server finds them all waiting, and returns the answers."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Api(home)) for _ in calls]
        for api in connections:
            api.call("GET", "/v1")
        with home.role("server").frozen():
            for api, (path, body, headers) in zip(connections, calls, strict=True):
                api.request("POST", path, json.dumps(body), headers)
        return [(response.status, json.load(response)) for response in map(Api.getresponse, connections)]


def test_one_idempotency_key_makes_one_sandbox_while_a_quota_is_measured(own_home):
    own_home.configure(quota={"disk": "25G"})
    own_home.serve()
    own_home("rm", own_home.create().id)  # the first create waits for more than the others
    answers = at_once(own_home, 8 * [("/v1/sandboxes", {}, {"Idempotency-Key": "order"})])
    (sandbox,) = own_home.json("ls")
    assert [(status, answer.get("id")) for status, answer in answers] == 8 * [(201, sandbox["id"])]


def test_each_change_of_policy_is_recorded_as_itself(home, sandbox):
    hosts = [f"host-{number}.test" for number in range(16)]
    answers = at_once(
        home, [(f"/v1/sandboxes/{sandbox.id}/policy/allow", {"rule": each}, {}) for each in hosts]
    )
    assert {status for status, _ in answers} == {200}
    added = [record["added"] for record in sandbox.audit(kind="policy")]
    assert sorted(added) == sorted([f"allow: {each}"] for each in hosts)
