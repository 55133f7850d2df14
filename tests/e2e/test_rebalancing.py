"""Moves through the real Eviction API, scheduler and controllers."""

import json

import pytest

from extender.lab import objects
from extender.lab.waiting import wait_for
from tests.e2e.harness import CAP, CLASS, create_priority_class

QUICK = {"after": "1s", "minPodAge": "0s"}


def turn_on(cluster, **keys):
    cluster.set_policy(rebalance=QUICK | {"enabled": True} | keys)


def heat(cluster, spare=10):
    """web runs on a1 and a2, each pod with 25%. Then a3 joins, and a1 goes to 85%."""
    cluster.set_policy(rebalance=QUICK)
    cluster.add_nodes(a1=30, a2=30)
    cluster.deploy("web", 2, cpu="1")
    assert cluster.settle("web", 2) == {"a1": 1, "a2": 1}
    cluster.set_load(a1=60, a2=45)
    cluster.add_nodes(a3=spare)
    return {pod["metadata"]["name"] for pod in cluster.pods("web")}


def plan(cluster):
    return json.loads(cluster.command("rebalance", "-o", "json").stdout)


def wait_until_left_alone(cluster, why):
    wait_for(
        lambda: any(why in each["why"] for each in plan(cluster)["hotNodes"]), f"the plan to say {why!r}"
    )
    cluster.wait_for_polls(3)


def names(cluster):
    return {pod["metadata"]["name"] for pod in cluster.pods("web")}


@pytest.mark.core
def test_a_hot_node_cools_as_the_plan_said(cluster):
    before = heat(cluster)
    (move,) = wait_for(lambda: plan(cluster)["moves"], "a plan")
    assert f"{move['pod']} from {cluster.node_name('a1')} to {cluster.node_name('a3')}" in (
        cluster.command("rebalance").stdout
    )
    assert names(cluster) == before

    turn_on(cluster)
    assert "85%, over its ceiling of 75%" in cluster.wait_for_event(move["pod"], "Rebalanced")["message"]
    assert cluster.settle("web", 2) == {"a2": 1, "a3": 1}
    wait_for(lambda: not cluster.extender.metric("slo_extender_moves_under_way"), "the move to end")
    (new,) = names(cluster) - before
    for command in (["status"], ["explain", new]):
        assert f"Evicted {move['pod']}" in " ".join(cluster.command(*command).stdout.split())
    assert "Rebalanced" in cluster.command("report").stdout


def test_nothing_is_evicted_without_room_or_past_a_disruption_budget(cluster):
    before = heat(cluster, spare=60)
    turn_on(cluster, surge=False)
    wait_until_left_alone(cluster, "no other node can take it")

    budget = {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}
    metadata = {"name": "web", "namespace": cluster.namespace}
    cluster.api.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget})
    cluster.set_load(a3=10)
    wait_until_left_alone(cluster, "the PodDisruptionBudget web allows no more")
    assert names(cluster) == before

    cluster.api.patch("PodDisruptionBudget", "web", cluster.namespace, {"spec": {"minAvailable": 1}})
    wait_for(lambda: names(cluster) != before, "the move")
    assert cluster.settle("web", 2) == {"a2": 1, "a3": 1}


def test_a_crash_in_mid_move_loses_no_pod(cluster):
    heat(cluster, spare=30)
    with cluster.controllers_paused():
        turn_on(cluster, surge=False)
        wait_for(lambda: len(names(cluster)) == 1, "the eviction")
        cluster.extender.restart()
        assert "25% in flight" in cluster.refuse("rival", cpu="1")
    assert cluster.settle("web", 2) == {"a2": 1, "a3": 1}


def test_a_zone_cap_is_restored_after_an_outage(cluster):
    keys = {"rebalance": QUICK | {"enabled": True}, "zoneOutage": {"after": "0s", "widen": "All"}}
    cluster.set_policy(**keys)
    cluster.add_node("b1", 10, ready=False, unschedulable=True)
    cluster.add_nodes(a1=10, a2=10)
    cluster.deploy("web", 2, labels={CAP: "1"})
    assert cluster.zones("web", 2) == {"a": 2}
    cluster.api.delete("Node", cluster.node_name("b1"))
    cluster.add_nodes(b2=10)
    wait_for(lambda: "b2" in map(cluster.node_of, cluster.pods("web")), "a pod to return to its zone")
    assert cluster.zones("web", 2) == {"a": 1, "b": 1}


def test_a_job_s_pod_makes_room_and_its_replacement_waits(cluster):
    turn_on(cluster)
    cluster.add_nodes(a1=10)
    high = f"{cluster.namespace}-high"
    create_priority_class(cluster.api, high, 100)
    template = cluster.template("crunch", cpu="1", labels={CLASS: "standard"}, restartPolicy="Never")
    job = objects.deployment(template, 2) | {"kind": "Job"}
    job["spec"] = {"parallelism": 2, "template": job["spec"]["template"]}
    cluster.api.create(job)
    try:
        cluster.settle("crunch", 2)
        cluster.run("urgent", cpu="1", priorityClassName=high)
        wait_for(lambda: cluster.node_of(cluster.pod("urgent")), "the waiting pod to run")
        assert cluster.extender.metric("slo_extender_actions_total", reason="MadeRoom") == 1
        assert sum(bool(cluster.node_of(pod)) for pod in cluster.pods("crunch")) == 1
    finally:
        cluster.api.request(
            "DELETE",
            f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/crunch",
            {"propagationPolicy": "Background"},
        )
