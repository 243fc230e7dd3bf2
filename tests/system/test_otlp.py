"""OpenTelemetry, against the real collector."""

import contextlib
import json

import pytest

from harness import host
from harness.api import Api
from harness.fleet import Control
from harness.peers import PEERS, is_listening, started
from harness.timing import wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.slow]

TRACE, PARENT = "1f" * 16, "2e" * 8


class Collector:
    def __init__(self, folder):
        self.folder, self.port = folder, host.free_port()

    @contextlib.contextmanager
    def running(self):
        pipeline = {"receivers": ["otlp"], "exporters": ["file"]}
        http = {"endpoint": f"127.0.0.1:{self.port}", "max_request_body_size": 12000}  # less than the backlog
        settings = {
            "receivers": {"otlp": {"protocols": {"http": http}}},
            "exporters": {
                "file": {"path": str(self.folder / "out"), "append": True, "flush_interval": "100ms"}
            },
            "service": {
                "pipelines": {"logs": pipeline, "traces": pipeline},
                "telemetry": {"metrics": {"level": "none"}},
            },
        }
        (self.folder / "collector.yaml").write_text(json.dumps(settings))
        with started(PEERS / "full/collector/collector", f"--config={self.folder}/collector.yaml"):
            wait_for(lambda: is_listening(self.port), "the collector")
            yield

    def items(self, resources, scopes, items):
        """Each has its attributes as a plain dictionary."""
        batches = map(json.loads, (self.folder / "out").read_text().split("\n")[:-1])
        return [
            item
            | {"attributes": {each["key"]: next(iter(each["value"].values())) for each in item["attributes"]}}
            for batch in batches
            for resource in batch.get(resources, [])
            for scope in resource[scopes]
            for item in scope[items]
        ]

    def logs(self):
        return self.items("resourceLogs", "scopeLogs", "logRecords")

    def spans(self):
        return self.items("resourceSpans", "scopeSpans", "spans")


@pytest.mark.parametrize("kind", ["machine", "fleet"])
def test_a_collector_that_was_down_gets_every_record_and_the_callers_trace(request, vmm, kind, tmp_path):
    collector = Collector(tmp_path)
    otlp = {"endpoint": f"http://127.0.0.1:{collector.port}"}
    if kind == "fleet":
        home = Control(request.getfixturevalue("fleet"), "with-otlp")
        home.configure(**home.settings, otlp=otlp)
        stop = home.stop
        request.addfinalizer(stop)
    else:
        home = request.getfixturevalue("own_home")
        home.configure(otlp=otlp)
        stop = home.shutdown
    home.serve()
    home("key", "create", f"exported-{kind}")
    with Api(home) as api:
        sandbox = api.call("POST", "/v1/sandboxes", {}, {"traceparent": f"00-{TRACE}-{PARENT}-01"})[1]["id"]
        api.call("GET", "/v1/keys", None, {"traceparent": f"00-{'3d' * 16}-{PARENT}-00"})
    home.attempt("exec", sandbox, "--", "curl", "-s", "https://api.test/")
    home("rm", sandbox)
    stop()
    home.serve()

    with collector.running():
        hashes = [record["hash"] for record in home.audit(sandbox)]

        def exported():
            return [
                log["attributes"]
                for log in collector.logs()
                if log["attributes"].get("airlock.sandbox") == sandbox
            ]

        wait_for(lambda: len(exported()) >= len(hashes), "the records", 90)
        assert [each["airlock.hash"] for each in exported()] == hashes
        refusal = next(log for log in collector.logs() if log["attributes"].get("airlock.verdict") == "deny")
        assert (
            refusal["severityText"] == "WARN"
            and json.loads(refusal["body"]["stringValue"])["host"] == "api.test"
        )
        assert any(log["attributes"].get("airlock.key") == f"exported-{kind}" for log in collector.logs())

        (span,) = wait_for(
            lambda: [span for span in collector.spans() if span["traceId"] == TRACE], "the span", 90
        )
        assert (span["parentSpanId"], span["name"]) == (PARENT, "POST /v1/sandboxes")
        assert span["attributes"]["http.response.status_code"] == "201"
        assert int(span["startTimeUnixNano"]) < int(span["endTimeUnixNano"])
        assert not any(span["traceId"] == "3d" * 16 for span in collector.spans())
