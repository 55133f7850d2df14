"""The command, with read rights only, against a real API server and a real Prometheus."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from extender.lab import objects
from extender.lab.cluster import Lab
from extender.lab.kubelets import MANUAL
from extender.lab.metrics_api import METRICS_PATH
from extender.lab.waiting import wait_for
from tests.assess.scene import LISTS, STORAGE, prometheus_with_nodes, reader, replica, running_since
from tests.support.cli import app

PAGE = (Path(__file__).parents[2] / "docs/getting-started/assess.md").read_text()
NODES = {
    f"node-{name}": f"10.0.0.{number}" for number, name in enumerate(("a1", "a2", "b1", "b2", "c1", "c2"), 1)
}
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
SEARCH = [replica("catalog/search", n, "node-a1", cpu="250m", uses={"cpu": "1600m"}) for n in range(2)]
PODS = [
    *SEARCH,
    replica("catalog/search", 2, "node-b1", cpu="250m", uses={"cpu": "1600m"}),
    *(replica("shop/payments", n, node, cpu="500m") for n, node in enumerate(["node-a1", *["node-a2"] * 3])),
    replica("shop/db", 0, "node-c1", cpu="1", volumes=CLAIM),
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    logs = tmp_path_factory.mktemp("lab")
    rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
    audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    (logs / "audit.yaml").write_text(yaml.safe_dump(audit))
    flags = [f"--audit-policy-file={logs / 'audit.yaml'}", f"--audit-log-path={logs / 'audit.json'}"]
    with Lab(logs, api_server_flags=flags) as lab:
        for name, address in NODES.items():
            lab.api.create(objects.node(name, f"zone-{name[-2]}", address=address))
        for name in ("catalog", "shop"):
            lab.api.create(objects.namespace(name))
        for pod in PODS:
            pod["metadata"]["annotations"][MANUAL] = "true"
            name, namespace = lab.api.create(pod)["metadata"]["name"], pod["metadata"]["namespace"]
            lab.api.patch("Pod", f"{name}/status", namespace, {"status": running_since(time.time() - 86400)})
        wait_for(lambda: len(lab.usage.pod_metrics(None)) == len(PODS))
        lab.reader = reader(lab, "reader")
        yield lab


@pytest.fixture(autouse=True)
def usual_usage(lab):
    lab.usage.reset()


@pytest.fixture(scope="module")
def prometheus(lab):
    """node-b2 was hot for three hours, and node-c2 is not scraped."""
    loads = {f"{address}:9100": lambda ago: 0.3 for address in list(NODES.values())[:5]}
    loads["10.0.0.4:9100"] = lambda ago: 0.92 if 10 < ago <= 13 else 0.1
    with prometheus_with_nodes(lab, loads, 30, [(pod, 0.4) for pod in SEARCH]) as prometheus:
        yield prometheus


def run(kubeconfig, *flags):
    return CliRunner().invoke(app, ["assess", f"--kubeconfig={kubeconfig}", *flags], catch_exceptions=False)


def found_by(kubeconfig, *flags):
    result = run(kubeconfig, "-o", "json", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def notes(found):
    return "\n".join(found["gaps"])


@contextmanager
def without_metrics_api(lab):
    service = lab.api.get("APIService", "v1beta1.metrics.k8s.io")
    lab.api.delete("APIService", "v1beta1.metrics.k8s.io")
    wait_for(lambda: not lab.api.answers(METRICS_PATH))
    try:
        yield
    finally:
        lab.api.create(service | {"metadata": {"name": service["metadata"]["name"]}})
        wait_for(lambda: lab.api.answers(f"{METRICS_PATH}/nodes"))


def test_it_finds_the_hot_node_with_lists_alone(lab, monkeypatch):
    monkeypatch.setattr("extender.assess.reading.PAGE_SIZE", 3)
    found = found_by(lab.reader, "--context=lab")
    assert (found["verdict"], found["gaps"], found["coverage"]["pods"]) == ("WouldHelp", [], len(PODS))
    (node,) = found["hotNodes"]
    assert (node["name"], node["cpu"]["used"], node["cpu"]["requested"]) == ("node-a1", 92.5, 25)
    assert [each["name"] for each in found["concentratedWorkloads"]] == ["payments"]
    assert {(each["name"], each["pods"]) for each in found["refusals"]} == {("search", 2), ("payments", 1)}
    assert found["namespacesToLabel"] == ["catalog", "shop"]
    events = [json.loads(line) for line in (lab.logs / "audit.json").read_text().splitlines()]
    events = [event for event in events if "objectRef" in event]  # any user may read discovery
    assert {event["verb"] for event in events} == {"list"}
    assert {event["objectRef"]["resource"] for event in events} == {
        *LISTS,
        *STORAGE,
        "configmaps",
        "nodepools",
    }


def test_the_page_shows_real_output_and_enough_rights(lab):
    shown = "\n".join(line.rstrip() for line in run(lab.reader).stdout.splitlines())
    assert shown in PAGE, shown
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    lists, storage, metrics = (rule["resources"] for rule in role["rules"])
    assert found_by(reader(lab, "documented", lists, metrics, storage))["gaps"] == []


def test_validate_accepts_the_starter_policy(lab):
    starter = run(lab.reader, "-o", "policy")
    checked = CliRunner().invoke(app, ["validate", "-"], input=starter.stdout)
    assert (checked.exit_code, checked.stderr) == (0, "")
    assert "mode Observe" in checked.stdout
    assert "kubectl label namespace catalog shop slo-extender.io/enabled=true" in starter.stderr
    assert yaml.safe_load(run(lab.reader, "-o", "values").stdout) == {
        "policy": yaml.safe_load(starter.stdout)
    }
    again = found_by(lab.reader, f"--policy={lab.write('policy.yaml', starter.stdout)}")
    assert ("payments", "ZoneCap", 4) in {
        (each["name"], each["rule"], each["pods"]) for each in again["refusals"]
    }


def test_a_cluster_that_is_hot_everywhere_needs_nodes(lab):
    for name in NODES:
        lab.usage.set_background(name, memory=0.9)
    assert found_by(lab.reader)["verdict"] == "NeedsNodes"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"fault": "error"}, "Node usage is missing: cannot read metrics.k8s.io"),
        ({"fault": "empty"}, "lists no nodes"),
        ({"timestamp": 1e9}, "Every node's sample is over 180s old"),
        ({"absent": {"node-a1"}}, "no fresh sample of 1 node, which may be hot: node-a1"),
    ],
)
def test_missing_samples_give_no_verdict(lab, change, said):
    vars(lab.usage).update(change)
    found = found_by(lab.reader)
    assert (found["verdict"], found["hotNodes"], found["refusals"]) == ("CannotTell", [], [])
    assert said in notes(found)
    assert "would refuse none" not in run(lab.reader).stdout


def test_each_missing_right_is_named(lab):
    refused = run(reader(lab, "no-lists", lists=()))
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "needs the right to list nodes and pods" in refused.stderr

    found = found_by(reader(lab, "no-metrics", metrics=()))
    assert found["verdict"] == "CannotTell"
    assert "allow list on nodes and pods in the API group metrics.k8s.io" in notes(found)

    found = found_by(reader(lab, "least", lists=("nodes", "pods"), metrics=("nodes",)))
    assert found["verdict"] == "WouldHelp"
    assert {each["cpu"]["used"] for each in found["workloadsOnHotNodes"]} == {None}
    for said in (
        "list namespaces",
        "list persistentvolumeclaims and persistentvolumes",
        "Pod usage is missing",
    ):
        assert said in notes(found)


def test_prometheus_shows_a_node_that_was_hot_last_night(lab, prometheus):
    lab.usage.set_app("catalog", "search", cpu="250m")
    assert found_by(lab.reader)["verdict"] == "ZoneCapsOnly"
    found = found_by(lab.reader, f"--prometheus={prometheus.url}", "--days=2")
    (node,) = found["hotNodes"]
    assert (found["verdict"], node["name"], node["hotNow"]) == ("WouldHelp", "node-b2", False)
    assert (node["cpu"]["peak"], node["hotHours"]) == (92, pytest.approx(3, abs=0.2))
    assert found["coverage"]["historyHours"] == pytest.approx(30, abs=0.2)
    assert "of the last 48 hours" in notes(found)
    assert "no history of 1 node: node-c2" in notes(found)
    assert "peak 92%" in run(lab.reader, f"--prometheus={prometheus.url}").stdout


def test_without_a_metrics_api_only_prometheus_can_tell(lab, prometheus):
    with without_metrics_api(lab):
        blind = found_by(lab.reader)
        policy = lab.write("policy.yaml", {"prometheus": {"url": prometheus.url}})
        found = found_by(lab.reader, f"--policy={policy}")
    assert (blind["verdict"], blind["coverage"]["usageSource"]) == ("CannotTell", None)
    assert "install metrics-server" in notes(blind)
    assert (found["verdict"], found["coverage"]["usageSource"]) == ("WouldHelp", "Prometheus")
    assert found["starterPolicy"]["utilization"] == {"source": "Prometheus"}
    assert CliRunner().invoke(app, ["validate", "-"], input=json.dumps(found["starterPolicy"])).exit_code == 0


def test_a_prometheus_that_fails_leaves_the_present(lab, prometheus):
    found = found_by(lab.reader, f"--prometheus={prometheus.url}/wrong")
    assert (found["verdict"], found["coverage"]["historyHours"]) == ("WouldHelp", None)
    assert "The nodes' history is missing: Prometheus at" in notes(found)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--days=2", "--days needs --prometheus"),
        ("--prometheus=http://me:hunter2@127.0.0.1", "with no credentials"),
        ("--context=other", "other"),
        ("--policy=absent.yaml", "cannot read the policy file absent.yaml"),
    ],
)
def test_bad_input_is_named(lab, flag, said):
    result = run(lab.reader, flag)
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr
    assert "hunter2" not in result.stderr


def test_pods_that_have_just_started_are_not_counted_twice(lab):
    young = [replica("default/young", number, "node-c2", cpu="1400m") for number in range(2)]
    for pod in young:
        lab.api.create(pod)
    try:
        wait_for(lambda: len(lab.usage.pod_metrics("default")) == len(young))
        lab.usage.delay = 1.0  # so that each answer is of a later second than the one before
        assert "young" not in [each["name"] for each in found_by(lab.reader)["refusals"]]
    finally:
        lab.api.delete("Pod", namespace="default", grace=0)
        wait_for(lambda: not lab.usage.pod_metrics("default"))
