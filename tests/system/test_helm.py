"""The Helm chart, its alerts and its dashboard, without a cluster."""

import json
import re
import urllib.request

import pytest
import yaml

from harness import host
from harness.fleet import Fleet
from harness.home import ROOT, Home
from harness.kubernetes import CHART, attempt, render, run, with_values

pytestmark = pytest.mark.any_vmm

EXAMPLES = sorted(path.name.removesuffix("-values.yaml") for path in (CHART / "ci").iterdir())
ALERTS = CHART / "monitoring/alerts.yaml"
DASHBOARD = CHART / "monitoring/dashboard.json"


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_chart_passes_lint(example):
    run("helm", "lint", "--strict", CHART, *with_values(example), input="{}")


def test_the_chart_has_the_programs_version(tmp_path):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == Home(tmp_path)("--version").split()[1]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {"repository": ""}}, "repository"),
        ({"clusterRanges": {"pods": []}}, "pods"),
        ({"clusterRanges": {"machines": ["10.0.0.1"]}}, "machines"),
        ({"nodes": {"replicas": 3}}, "nodes"),
        ({"node": {"config": {"master_key": "/key"}}}, "master_key"),
        ({"control": {"config": {"database": "postgresql://db/other"}}}, "database"),
        ({"database": {"url": "postgresql://airlock:hunter2@db/airlock"}}, "put it in a Secret"),
        ({"database": {"url": "postgresql://db/airlock?password=hunter2"}}, "put it in a Secret"),
        ({"store": {"webIdentity": {"roleArn": "arn:aws:iam::1:role/r"}}}, "give one"),
        ({"tls": {"secret": "own", "names": ["a.test"]}}, "remove it"),
        ({"ingress": {"enabled": True}}, "set ingress.host"),
        (
            {"ingress": {"enabled": True, "host": "a.test"}, "service": {"port": 7447}},
            "leave service.port out",
        ),
        ({"autoscaling": {"minReplicas": 11}}, "above autoscaling.maxReplicas"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    result = attempt("helm", "template", CHART, *with_values("minimal"), input=json.dumps(values))
    assert result.returncode == 1 and complaint in result.stderr and "hunter2" not in result.stderr


def test_the_clusters_ranges_are_closed_beside_the_operators_own_settings():
    egress = {"private": ["10.0.0.0/8"], "closed_ranges": ["203.0.113.0/24"]}
    objects = render("minimal", node={"config": {"egress": egress}})
    assert yaml.safe_load(objects["ConfigMap", "airlock-node"]["data"]["config.yaml"])["egress"] == {
        "private": ["10.0.0.0/8"],
        "closed_ranges": ["10.244.0.0/16", "10.96.0.0/12", "10.0.0.0/16", "203.0.113.0/24"],
    }


def test_each_alert_fires_when_it_should_and_has_a_section_in_the_runbook():
    cases = ROOT / "tests/kubernetes/alerts.yaml"
    run("promtool", "test", "rules", cases)
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    names = [rule["alert"] for rule in group["rules"]]
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == set(names)
    assert re.findall(r"^## (.*)", (ROOT / "docs/operations/runbook.md").read_text(), re.M) == names
    for rule in group["rules"]:
        assert rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{rule['alert'].lower()}"


def test_prometheus_accepts_the_installed_rules_and_every_query(tmp_path):
    objects = render("production")
    rules = objects["PrometheusRule", "airlock"]["spec"]
    for rule in rules["groups"][0]["rules"]:
        selectors = re.findall(r"\{.*?\}", rule["expr"])
        assert selectors and all('namespace="default", job="airlock-metrics"' in each for each in selectors)
    assert ("Service", "airlock-metrics") in objects  # which Prometheus names the job after

    panels = json.loads(objects["ConfigMap", "airlock-dashboard"]["data"]["airlock.json"])["panels"]
    queries = [
        each["expr"].replace("$__rate_interval", "5m") for panel in panels for each in panel["targets"]
    ]
    (trigger,) = render("load-balancer")["ScaledObject", "airlock-node"]["spec"]["triggers"]
    queries.append(trigger["metadata"]["query"])
    records = [{"record": f"query_{i}", "expr": query} for i, query in enumerate(queries)]
    rules["groups"].append({"name": "queries", "rules": records})
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    run("promtool", "check", "rules", "--lint-fatal", tmp_path / "rules.yaml")


def test_every_metric_that_is_named_exists(postgres, s3_server):
    address = f"127.0.0.1:{host.free_port()}"
    with Fleet.started(postgres, s3_server, None, "qemu", nodes=(), metrics_listen=address):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address}/metrics") as response:
            metrics = response.read().decode()
    run("promtool", "check", "metrics", input=metrics)

    files = [path for path in (ROOT / "deploy").rglob("*") if path.is_file()]
    files += [ROOT / f"docs/operations/{page}.md" for page in ("kubernetes", "runbook")]
    named = {name for path in files for name in re.findall(r"\bairlock_[a-z]\w+", path.read_text())}
    assert len(named) > 10 and named <= set(re.findall(r"^# TYPE (\w+)", metrics, re.M))
