"""`explain` and grpcurl, as an operator runs them."""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml

from extender.lab import objects
from extender.lab.binaries import find_binary
from extender.lab.waiting import wait_for
from tests.inspection.explained import AI

SERVICE = "slo_extender.v1.Extender"
MANIFESTS = Path(__file__).parents[2] / "manifests"


@pytest.fixture
def explain(cluster):
    return partial(cluster.command, "explain")


def as_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_case_24_the_printed_toleration_gets_the_pod_its_node(cluster, explain):
    cluster.add_node("a1", 10, taints=[AI])
    cluster.wait_for_nodes()
    slips = {"no-value": ("value", None), "case": ("value", "AI"), "effect": ("effect", "NoExecute")}
    for name, (field, value) in slips.items():
        cluster.run(name, tolerations=[AI | {field: value}])
        cluster.settle(name, 0, waiting=1)
        printed = explain(name).stdout
        assert f"{name} is Pending: 0 of 1 node can take it" in printed
        assert f"tolerations[0] misses the taint dedicated=ai:NoSchedule: its {field} is" in printed
        assert "0/1 nodes are available" in printed
        example = "\n".join(line for line in printed.splitlines() if line.startswith(" " * 6))
        assert cluster.place(f"{name}-mended", **yaml.safe_load(example)) == "a1"


def test_a_refused_pod_gets_the_numbers_and_then_its_decision(cluster, explain):
    cluster.add_nodes(a1=82, b1=91)
    cluster.refuse("web", cpu="400m")
    pending = as_json(explain("web", "-o", "json"))
    assert pending["state"] == "STATE_NO_NODE"
    cpu = pending["groups"][0]["details"][0]["cpu"]
    assert [cpu[key] for key in ("measured", "inFlight", "thisPod", "ceiling")] == [82, 0, 10, 75]
    (asked,) = as_json(explain("web", "-o", "json", "--node", cluster.node_name("b1")))["groups"][0][
        "details"
    ]
    assert asked["cpu"]["measured"] == 91

    cluster.set_load(a1=40, b1=20)
    cluster.settle("web", 1)
    decision = wait_for(lambda: as_json(explain("pod/web", "-o", "json")).get("decision"), "the decision")
    assert decision["node"] == cluster.node_name("b1")
    printed = explain("web").stdout
    assert f"is on the node {cluster.node_name('b1')}" in printed
    assert f"runners-up  {cluster.node_name('a1')} (" in printed


def test_a_pod_affinity_is_explained_beside_the_schedulers_message(cluster, explain):
    cluster.add_nodes(a1=10)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "absent"}}}
    cluster.run("web", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    cluster.settle("web", 0, waiting=1)
    printed = explain("web").stdout
    assert "Start a pod that the rule selects" in printed
    assert "didn't match pod affinity rules" in printed


def test_helm_template_can_be_piped_in_and_creates_nothing(cluster, explain, tmp_path):
    cluster.add_nodes(a1=10, b1=90)
    job = objects.pod("report", cluster.namespace, cpu="9")
    chart = shutil.copytree(
        MANIFESTS / "examples/payments", tmp_path / "payments", ignore=lambda *_: ["charts"]
    )
    shutil.copytree(MANIFESTS / "slo-workload", chart / "charts/slo-workload")
    rendered = cluster.lab.run([find_binary("helm"), "template", "payments", chart, "-n", cluster.namespace])
    documents = f"kind: Service\n{rendered}\n---\n{yaml.safe_dump(job)}"
    payments, report = as_json(explain("-f", "-", "-o", "json", stdin=documents))
    assert (payments["kind"], payments["nodeNames"]) == ("Deployment", [cluster.node_name("a1")])
    assert report["groups"][0]["cause"] == "CAUSE_REQUESTS"
    assert not cluster.pods()


def test_each_mistake_gives_one_line_and_a_failure(cluster, explain, tmp_path):
    unquoted = yaml.safe_dump(objects.pod("p", nodeSelector={"gpu": True}))
    mistakes = {
        f"there is no pod nobody in the namespace {cluster.namespace}": explain("nobody"),
        "connection refused": explain("web", f"--server=127.0.0.1:{cluster.lab.free_port()}"),
        "that is an HTTP port": explain("web", f"--server=127.0.0.1:{cluster.extender.admin_port}"),
        "--server takes HOST:PORT": explain("web", "--server=nowhere"),
        "standard input, line 2, column 1: not valid YAML": explain("-f", "-", stdin="kind: [Pod\n"),
        "line 1: spec.nodeSelector must hold strings; put quotes": explain("-f", "-", stdin=unquoted),
        "No such file or directory": explain("-f", str(tmp_path / "absent.yaml")),
        "give the name of a pod or -f FILE": explain(),
        "for a workload, pipe kubectl get": explain("deploy/web"),
        r'"\x1b[2J" is not the name of a pod': explain("\x1b[2J"),
    }
    for cause, result in mistakes.items():
        (line,) = result.stderr.splitlines()
        assert cause in line
        assert (result.exit_code, result.stdout) == (1, "")


def test_serve_and_explain_speak_tls_with_a_client_certificate(cluster, explain):
    lab, tls = cluster.lab, cluster.lab.certificate
    flags = [f"--grpc-tls-cert={tls.cert}", f"--grpc-tls-key={tls.key}", f"--grpc-client-ca={tls.cert}"]
    # Nobody holds this lease, so the second process writes nothing.
    standby = lab.start_extender(*flags, "--lease=default/nobodys")
    try:
        cluster.run("web")
        asking = ["web", f"--server={standby.grpc}", f"--tls-ca={tls.cert}"]
        assert "web is Pending" in explain(*asking, f"--tls-cert={tls.cert}", f"--tls-key={tls.key}").stdout
        assert "it may need --tls-cert and --tls-key" in explain(*asking).stderr
    finally:
        standby.process.kill()


def test_grpcurl_lists_and_calls_the_service(cluster):
    def command(*words, data=None):
        flags = ["-d", json.dumps(data)] if data else []
        return [find_binary("grpcurl"), "-plaintext", "-max-time=60", *flags, cluster.extender.grpc, *words]

    def call(method, **data):
        return json.loads(cluster.lab.run(command(method, data=data)))

    cluster.add_nodes(a1=10, b1=90)
    cool, hot, pod = cluster.node_name("a1"), cluster.node_name("b1"), cluster.template("web")
    assert SERVICE in cluster.lab.run(command("list")).split()
    methods = (
        "Explain",
        "Filter",
        "GetReport",
        "GetStatus",
        "ListIncidents",
        "PlanRebalance",
        "Prioritize",
        "WatchDecisions",
        "WhatIf",
    )
    assert cluster.lab.run(command("list", SERVICE)).split() == [f"{SERVICE}.{each}" for each in methods]
    assert call("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    assert call(f"{SERVICE}/GetStatus")["version"]
    filtered = call(f"{SERVICE}/Filter", pod=pod)
    assert filtered["node_names"] == call(f"{SERVICE}/Explain", manifest=pod)["node_names"] == [cool]
    assert [(each["node"], each["verdict"]) for each in filtered["refused"]] == [(hot, "VERDICT_CEILING")]
    assert call(f"{SERVICE}/Prioritize", pod=pod, node_names=[cool])["scores"] == [
        {"node": cool, "score": 10}
    ]

    watch = command(f"{SERVICE}/WatchDecisions", data={"namespace": cluster.namespace, "backlog": 1})
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            cluster.place("web")
            assert any(f'"node": "{cool}"' in line for line in watcher.stdout)
        finally:
            watcher.terminate()


def test_case_54_objects_with_no_pod_template_are_listed(cluster, explain, tmp_path):
    cluster.add_nodes(a1=10)
    others = [{"kind": kind, "metadata": {"name": "main"}} for kind in ("Prometheus", "Alertmanager")]
    (tmp_path / "operator.yaml").write_text(yaml.safe_dump_all(others))
    (tmp_path / "web.yaml").write_text(yaml.safe_dump(cluster.template("web")))
    note = "Skipped for having no pod template: Prometheus main; Alertmanager main."
    assert note in explain("-f", str(tmp_path)).stdout
    as_data = explain("-f", str(tmp_path), "-o", "json")
    assert (len(as_json(as_data)), note in as_data.stderr) == (1, True)
