"""The eviction webhook behind the real API server, with real `kubectl drain` and a real Prometheus."""

import json
from contextlib import closing

import pytest

from extender.lab.binaries import find_binary
from extender.lab.client import path_of
from extender.lab.errors import LabApiError
from extender.lab.waiting import wait_for
from extender.policy.pod_keys import ALLOW_EVICTION_KEY
from tests.e2e.budgets import Budgets, slo_of, wait_until_ready
from tests.e2e.harness import POLICY_FLAG
from tests.support.slo_objects import definition, pyrra, sloth

WEBHOOK = "ValidatingWebhookConfiguration"
HOLD_LEFT = "slo_extender_slo_hold_remaining_seconds"


@pytest.fixture(scope="module")
def budgets(lab):
    with closing(Budgets(lab)) as budgets:
        yield budgets


@pytest.fixture(scope="module")
def standby(lab, control_plane):
    """It gets every review, while the control plane's extender is the writer."""
    standby = lab.start_extender(POLICY_FLAG, "--lease=default/nobody", webhook=True)
    hook = {
        "name": "evictions.slo-extender.io",
        "clientConfig": {"url": standby.webhook_url, "caBundle": lab.certificate.ca_bundle},
        "rules": [
            {
                "operations": ["CREATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods/eviction"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        # The chart has Ignore, which would make a fault here look like a pass.
        "failurePolicy": "Fail",
    }
    lab.api.create({"kind": WEBHOOK, "metadata": {"name": "evictions"}, "webhooks": [hook]})
    yield standby
    lab.api.delete(WEBHOOK, "evictions")
    standby.process.kill()


def refusal(cluster, pod, version="policy/v1", query="", **keys):
    """The message of the 429, or None if the eviction passed."""
    eviction = {"apiVersion": version, "kind": "Eviction", "metadata": {"name": pod}, **keys}
    try:
        cluster.api.request("POST", f"{path_of('Pod', pod, cluster.namespace)}/eviction{query}", eviction)
    except LabApiError as error:
        assert error.status == 429, error
        return str(error)
    return None


def rehearse(cluster, pod):
    return refusal(cluster, pod, query="?dryRun=All")


def run_protected(cluster, app, node="a1", name=None):
    name = name or app
    cluster.run_tenant(name, node, labels={"app": app})
    wait_until_ready(cluster, name)
    wait_for(lambda: rehearse(cluster, name), f"{name} to be protected")


def start_drain(cluster, node):
    lab = cluster.lab
    flags = [f"--kubeconfig={lab.kubeconfig}", f"--cache-dir={lab.scratch / 'kubectl'}", "--force"]
    return lab.start("kubectl", [find_binary("kubectl"), "drain", cluster.node_name(node), *flags])


def finishes(drain):
    wait_for(lambda: drain.returncode is not None, "the drain to end")
    return drain.returncode == 0


def stored(cluster, section):
    found = cluster.api.items("ConfigMap", "default", fields="metadata.name=slo-policy-status")
    return json.loads(found[0]["data"].get(section, "{}")) if found else {}


def set_ready(cluster, kind, name, namespace, status):
    conditions = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
    cluster.api.request("PATCH", f"{path_of(kind, name, namespace)}/status", conditions)


def test_a_drain_of_a_workload_with_a_pdb_waits_until_the_budget_recovers(cluster, budgets, standby):
    cluster.add_nodes(a1=10)
    cluster.deploy("pay", 2)
    pdb = {"maxUnavailable": 2, "selector": {"matchLabels": {"app": "pay"}}}
    metadata = {"name": "pay", "namespace": cluster.namespace}
    cluster.api.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": pdb})
    budgets.declare(cluster, [standby], pay=0.2)
    cluster.settle("pay", 2)
    names = [pod["metadata"]["name"] for pod in cluster.pods("pay")]
    wait_for(lambda: all("SLO" in (rehearse(cluster, name) or "") for name in names), "protection")
    cluster.add_nodes(a2=10)

    drain, slo = start_drain(cluster, "a1"), slo_of(cluster, "pay")
    wait_for(lambda: drain.output().count("will retry") >= 2, "both evictions to be refused")
    assert f"SLO {slo} has 20% of its error budget left" in drain.output()
    assert slo in cluster.wait_for_event(names[0], "EvictionHeld")["message"]
    assert (drain.returncode, cluster.settle("pay", 2)) == (None, {"a1": 2})
    wait_for(lambda: cluster.extender.metric(HOLD_LEFT, slo=slo), "the writer to learn of the hold")

    budgets.set(cluster, pay=0.6)
    assert finishes(drain), drain.output()
    assert cluster.settle("pay", 2) == {"a2": 2}
    assert "Internal error" not in drain.output()
    wait_for(lambda: stored(cluster, "holds")[slo].get("endedAt"), "the hold's end to be stored")
    wait_for(lambda: cluster.extender.metric(HOLD_LEFT, slo=slo) == standby.metric(HOLD_LEFT, slo=slo) == 0)


def test_a_drain_takes_the_pods_that_are_not_ready_or_whose_budget_is_unknown(cluster, budgets, standby):
    cluster.add_nodes(a1=10, a2=10)
    unknown = {"nan": "NaN", "inf": "+Inf", "absent": None}
    budgets.declare(cluster, [standby], **unknown, spent=-0.4)
    for app in unknown:
        cluster.run_tenant(app, "a1")
    wait_until_ready(cluster, *unknown)
    run_protected(cluster, "spent", "a1", "broken")
    run_protected(cluster, "spent", "a2")
    set_ready(cluster, "Pod", "broken", cluster.namespace, "False")
    wait_for(lambda: not rehearse(cluster, "broken"), "the pod to lose its protection")
    assert standby.metric("slo_extender_slo_error_budget_known") == 1
    assert standby.metric("slo_extender_slo_error_budget_remaining") == -0.4

    assert finishes(start_drain(cluster, "a1"))
    assert [pod["metadata"]["name"] for pod in cluster.pods()] == ["spent"]
    assert "has -40% of its error budget left" in refusal(cluster, "spent")


def test_dry_runs_start_no_hold_and_each_way_out_works(cluster, budgets, standby):
    cluster.add_nodes(a1=10, a2=10, a3=10, a4=10)
    budgets.declare(cluster, [standby], pay=0.03)
    for name, node in {"marked": "a1", "spot": "a2", "lost": "a3", "upgraded": "a4"}.items():
        run_protected(cluster, "pay", node, name)
    assert refusal(cluster, "marked", deleteOptions={"dryRun": ["All"]})
    assert standby.metric(HOLD_LEFT) == 0
    assert refusal(cluster, "marked", "policy/v1beta1")
    assert standby.metric(HOLD_LEFT) > 3000

    override = {"metadata": {"annotations": {ALLOW_EVICTION_KEY: "true"}}}
    cluster.api.patch("Pod", "marked", cluster.namespace, override)
    cluster.api.patch("Node", cluster.node_name("a4"), None, override)
    taint = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    cluster.api.patch("Node", cluster.node_name("a2"), None, {"spec": {"taints": [taint]}})
    set_ready(cluster, "Node", cluster.node_name("a3"), None, "Unknown")
    for name in ("marked", "spot", "lost", "upgraded"):
        wait_for(lambda name=name: not refusal(cluster, name), f"{name} to be evicted")
    assert cluster.pods() == []
    cluster.wait_for_event("marked", "EvictionOverridden")


def test_a_drain_that_deletes_cannot_be_held(cluster, budgets, standby):
    cluster.add_nodes(a1=10)
    budgets.declare(cluster, [standby], pay=0.03)
    run_protected(cluster, "pay")
    cluster.lab.kubectl("drain", cluster.node_name("a1"), "--force", "--disable-eviction")
    assert cluster.pods() == []


def test_audit_holds_nothing_and_says_what_it_would(cluster, budgets, standby):
    cluster.add_nodes(a1=10)
    budgets.declare(cluster, [standby], pay=0.03)
    run_protected(cluster, "pay")
    budgets.declare(cluster, [standby], {"mode": "Audit"}, pay=0.03)
    wait_for(lambda: not rehearse(cluster, "pay"), "Audit to apply")
    assert refusal(cluster, "pay") is None
    assert "3% of its error budget" in cluster.wait_for_event("pay", "WouldHoldEviction")["message"]
    assert standby.metric(HOLD_LEFT) == 0


def test_the_hold_and_the_budget_outlive_a_restart_while_prometheus_is_down(cluster, budgets, standby):
    cluster.add_nodes(a1=10)
    budgets.declare(cluster, [standby, cluster.extender], pay=0.03)
    run_protected(cluster, "pay")
    first, slo = refusal(cluster, "pay"), slo_of(cluster, "pay")
    wait_for(lambda: slo in stored(cluster, "holds") and slo in stored(cluster, "budgets"), "the status")
    since = stored(cluster, "holds")[slo]["since"]

    budgets.prometheus.process.kill()
    try:
        for extender in (standby, cluster.extender):
            extender.process.kill()
            extender.process.start()
        for extender in (standby, cluster.extender):
            extender.process.wait_until(extender.is_ready)
        assert standby.metric("slo_extender_slo_polls_total", result="error") > 0
        assert refusal(cluster, "pay") == first  # with the same end time
        assert cluster.place("web") == "a1"
    finally:
        budgets.prometheus.process.start()
        budgets.prometheus.process.wait_until(budgets.prometheus.is_ready)

    budgets.declare(cluster, [standby], {"protection": {"maxHold": "1s"}}, pay=0.03)
    wait_for(lambda: not refusal(cluster, "pay"), "the hold to be spent")
    cluster.wait_for_event("pay", "EvictionHoldSpent")
    assert stored(cluster, "holds")[slo]["since"] == since


@pytest.mark.parametrize("tool", ["sloth", "pyrra"])
def test_a_team_applies_only_its_slo_object_and_its_pods_are_protected(cluster, budgets, standby, tool):
    service = slo_of(cluster, "pay")
    prometheus = {"url": budgets.prometheus.url, "interval": "1h"}  # so that no periodic poll can help
    cluster.set_policy(discovery={tool: True}, prometheus=prometheus)
    budgets.set(cluster, **{"pay": 0.125, "pay-up": 0.9, "pay-fast": 0.125})
    cluster.add_nodes(a1=10)
    cluster.run_tenant("pay", "a1", labels={"app.kubernetes.io/name": service})
    wait_until_ready(cluster, "pay")
    assert rehearse(cluster, "pay") is None
    assert json.loads(cluster.command("status", "-o", "json").stdout)["policy"]["warnings"] == []

    declared = {
        "sloth": sloth(service, "up", "fast", namespace=cluster.namespace),
        "pyrra": pyrra(service, cluster.namespace),
    }[tool]
    crd, crds = definition(declared), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    path = f"/apis/{declared['apiVersion']}/namespaces/{cluster.namespace}/{crd['spec']['names']['plural']}"
    cluster.api.request("POST", crds, crd)
    wait_for(lambda: cluster.api.answers(path), "the CRD to be served")
    cluster.api.request("POST", path, declared)

    message = wait_for(lambda: rehearse(cluster, "pay"), "the pod to be protected")
    assert "12.5% of its error budget left" in message
    assert (f"Sloth SLO {service}-fast" in message) == (tool == "sloth")
    source = f"{declared['kind']} {cluster.namespace}/{service}"
    for command in (["status"], ["explain", "pay"]):
        wait_for(lambda c=command: source in " ".join(cluster.command(*c).stdout.split()), command[0])

    cluster.api.request("DELETE", f"{crds}/{crd['metadata']['name']}")
    wait_for(lambda: not rehearse(cluster, "pay"), "the protection to end")
