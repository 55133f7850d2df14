"""The replacement starts first, with the real scheduler and controllers. No released pod is left behind."""

import pytest
from typer.testing import CliRunner

from extender.cli.main import application
from extender.lab.client import path_of
from extender.lab.kubelets import MANUAL
from extender.lab.waiting import wait_for
from extender.policy.pod_keys import MOVABLE_KEY, RELEASED_KEY
from tests.e2e.harness import CAP
from tests.e2e.test_rebalancing import QUICK, names, turn_on


def set_ready(cluster, name):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.api.request("PATCH", f"{path_of('Pod', name, cluster.namespace)}/status", {"status": status})


def released(cluster):
    return [pod for pod in cluster.pods() if RELEASED_KEY in pod["metadata"]["labels"]]


def begin_surge(cluster, **keys):
    """web's only replica is released on a1, and its replacement is on a2 but not Ready. Returns both."""
    cluster.add_nodes(a1=30)
    cluster.deploy("web", 1, cpu="1", annotations={MANUAL: "true"}, **keys)
    cluster.settle("web", 1)
    (old,) = names(cluster)
    set_ready(cluster, old)
    cluster.set_load(a1=60)
    cluster.add_nodes(a2=10)
    turn_on(cluster)
    assert cluster.settle("web", 2) == {"a1": 1, "a2": 1}
    assert [pod["metadata"]["name"] for pod in released(cluster)] == [old]
    return old, (names(cluster) - {old}).pop()


def assert_put_back(cluster, old):
    wait_for(lambda: names(cluster) == {old}, "the spare pod to go")
    metadata = cluster.pod(old)["metadata"]
    assert [owner["kind"] for owner in metadata["ownerReferences"]] == ["ReplicaSet"]
    assert not any(key.startswith(RELEASED_KEY) for key in metadata["labels"] | metadata["annotations"])


@pytest.mark.core
def test_an_only_replica_moves_with_no_gap_under_its_budget_and_its_cap_and_through_a_crash(cluster):
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    metadata = {"name": "web", "namespace": cluster.namespace}
    cluster.api.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget})
    old, new = begin_surge(cluster, labels={CAP: "1"})
    cluster.extender.restart()
    cluster.wait_for_polls(3)
    assert names(cluster) == {old, new}

    set_ready(cluster, new)
    assert "Its replacement was Ready first" in cluster.wait_for_event(old, "Rebalanced")["message"]
    assert names(cluster) == {new}
    assert cluster.api.get("Deployment", "web", cluster.namespace)["metadata"]["generation"] == 1
    wait_for(lambda: not cluster.extender.metric("slo_extender_moves_under_way"), "the move to end")


@pytest.mark.parametrize("end", ["option", "annotation", "stop"])
def test_the_pod_is_put_back_when_the_option_is_turned_off_it_opts_out_or_the_leader_stops(cluster, end):
    old, _ = begin_surge(cluster)
    if end == "option":
        cluster.set_policy(rebalance=QUICK)
    elif end == "annotation":
        cluster.api.patch(
            "Pod", old, cluster.namespace, {"metadata": {"annotations": {MOVABLE_KEY: "false"}}}
        )
    else:
        cluster.extender.process.stop()
    assert_put_back(cluster, old)


def test_untaint_puts_the_pod_back_while_the_extender_is_dead(cluster):
    old, _ = begin_surge(cluster)
    cluster.extender.process.kill()
    result = CliRunner().invoke(
        application(["untaint"]), ["untaint", f"--kubeconfig={cluster.lab.kubeconfig}"]
    )
    assert (result.exit_code, f"pod/{old} put back" in result.stdout) == (0, True)
    assert_put_back(cluster, old)


def test_kubernetes_collects_the_pod_with_its_deployment(cluster):
    begin_surge(cluster)
    cluster.extender.process.kill()
    cluster.api.delete("Deployment", "web", cluster.namespace)
    wait_for(lambda: not cluster.pods(), "the pods to be collected")
    cluster.extender.restart()
    wait_for(lambda: not cluster.extender.metric("slo_extender_moves_under_way"), "the move to be forgotten")


def test_a_rollout_ends_the_surge(cluster):
    old, spare = begin_surge(cluster, strategy={"rollingUpdate": {"maxUnavailable": 1}})
    cluster.roll_out("web", "app:2")
    (new,) = wait_for(lambda: names(cluster) - {old, spare}, "the new revision's pod")
    wait_for(lambda: cluster.node_of(cluster.pod(new)) and spare not in names(cluster), "it to be placed")
    cluster.wait_for_polls(3)
    assert old in names(cluster)
    set_ready(cluster, new)
    wait_for(lambda: names(cluster) == {new}, "the old pods to go")
