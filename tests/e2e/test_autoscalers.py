"""Placeholders and annotations on the real API server, judged by the real scheduler."""

import pytest
from typer.testing import CliRunner

from extender.lab.waiting import wait_for
from extender.policy.autoscaler import KEEP_NODE_KEYS
from tests.e2e.budgets import Budgets, wait_until_ready
from tests.e2e.harness import is_refused
from tests.support.cli import app as cli


def placeholders(cluster):
    return cluster.api.items("Pod", "default", labels="slo-extender.io/placeholder")


def metadata_of(cluster, node, key="annotations"):
    return cluster.api.get("Node", cluster.node_name(node))["metadata"].get(key, {})


def ask_for_a_node(cluster, kind):
    cluster.set_policy(autoscaler={"kind": kind, "after": "1s"})
    cluster.add_nodes({"labels": {"pool": "web"}}, a1=70)
    tolerations = [{"key": "spot", "operator": "Exists"}]
    cluster.refuse("web", cpu="600m", nodeSelector={"pool": "web"}, tolerations=tolerations)
    (placeholder,) = wait_for(lambda: list(filter(is_refused, placeholders(cluster))), "a placeholder")
    assert tolerations[0] in placeholder["spec"]["tolerations"]
    return placeholder


@pytest.mark.parametrize("kind", list(KEEP_NODE_KEYS))
def test_the_stock_filters_refuse_a_placeholder_until_a_node_comes_for_the_waiting_pod(cluster, kind):
    placeholder = ask_for_a_node(cluster, str(kind))
    assert "didn't match Pod's node affinity" in placeholder["status"]["conditions"][0]["message"]
    assert placeholder["spec"]["nodeSelector"] == {"pool": "web"}
    assert placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "800m"
    assert placeholder["metadata"]["name"] in cluster.wait_for_event("web", "ScaleUpRequested")["message"]
    for command in (["status"], ["explain", "web"]):
        assert "the autoscaler is asked for room" in " ".join(cluster.command(*command).stdout.split())
    assert "ScaleUpRequested" in cluster.command("report").stdout

    cluster.add_nodes({"labels": {"pool": "web"}}, a2=5)
    assert cluster.settle("web", 1) == {"a2": 1}
    wait_for(lambda: not placeholders(cluster), "the placeholder to go")
    wait_for(lambda: KEEP_NODE_KEYS[kind] in metadata_of(cluster, "a2"), "the new node to be kept")


def test_status_doctor_and_assess_say_what_was_found(cluster):
    def said(*command):
        return " ".join(cluster.command(*command).stdout.split())

    cluster.add_nodes(a1=5)
    assert "Found neither Karpenter nor Cluster Autoscaler; autoscaler.kind is Auto" in said("status")
    cluster.add_nodes({"labels": {"karpenter.sh/nodepool": "default"}}, a2=5)
    status = {"name": "cluster-autoscaler-status", "namespace": "kube-system"}
    cluster.api.create({"kind": "ConfigMap", "metadata": status})
    try:
        both = "Found Karpenter and Cluster Autoscaler"
        wait_for(lambda: f"ok autoscaler {both}" in said("doctor"), "both to be found")
        assert both in CliRunner().invoke(cli, ["assess", f"--kubeconfig={cluster.lab.kubeconfig}"]).stdout
        cluster.set_policy(autoscaler={"kind": "None"})
        wait_for(
            lambda: f"warn autoscaler {both}, and autoscaler.kind is None" in said("doctor"), "a warning"
        )
    finally:
        cluster.api.delete("ConfigMap", *status.values())


def test_untaint_removes_what_a_dead_extender_left(cluster):
    ask_for_a_node(cluster, "Karpenter")
    cluster.add_nodes(b1=95)  # by requests, it has room for the pod
    cluster.run_since("old", "a1", 600)
    wait_for(lambda: "karpenter.sh/do-not-disrupt" in metadata_of(cluster, "a1"), "the annotation")
    cluster.extender.process.kill()
    result = CliRunner().invoke(cli, ["untaint", f"--kubeconfig={cluster.lab.kubeconfig}"])
    assert result.exit_code == 0, result.output
    assert (placeholders(cluster), metadata_of(cluster, "a1")) == ([], {})
    assert not [key for key in metadata_of(cluster, "a1", "labels") if key.startswith("slo-extender.io/")]
    cluster.write_policy("")


def test_a_node_with_a_protected_pod_is_kept_until_the_budget_recovers(cluster):
    budgets, key = Budgets(cluster.lab), KEEP_NODE_KEYS["ClusterAutoscaler"]
    try:
        policy = {"autoscaler": {"kind": "ClusterAutoscaler", "after": "1s"}}
        cluster.add_nodes(a1=5, a2=5)
        cluster.run_tenant("bare", "a2")
        cluster.run("pay", nodeName=cluster.node_name("a1"))
        wait_until_ready(cluster, "pay")
        budgets.declare(cluster, [cluster.extender], policy, pay=0.05)
        wait_for(lambda: key in metadata_of(cluster, "a1"), "the annotation")
        budgets.set(cluster, pay=0.9)
        wait_for(lambda: key not in metadata_of(cluster, "a1"), "the annotation to go")
    finally:
        budgets.close()
