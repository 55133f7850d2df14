"""From a placement to its violation to a change of policy, behind the real scheduler."""

from contextlib import closing

import pytest

from extender.lab.waiting import wait_for
from tests.e2e.harness import CLASS, ceiling_75
from tests.support.exporter import Exporter


def policy_event(cluster, reason):
    def found():
        messages = [event["message"] for event in cluster.events("slo-policy", reason, "default")]
        return [message for message in messages if message.startswith(f"Class {cluster.namespace} ")]

    (message,) = wait_for(found, f"a {reason} Event")
    return message


@pytest.fixture
def latency(lab):
    """A gauge in a real Prometheus."""
    state = {"seconds": 0.1}
    with closing(Exporter({"/p99": lambda: [f"p99 {state['seconds']}"]})) as exporter:
        prometheus = lab.start_prometheus(exporter.scrape_config({"/p99": {}}))
        state["prometheus"] = {"url": prometheus.url, "interval": "1s"}
        state["process"] = prometheus.process
        yield state
        prometheus.process.kill()


def test_a_rise_in_latency_names_the_drain_that_moved_the_pod(cluster, latency):
    name, metric = cluster.namespace, cluster.extender.metric
    slo = {"name": name, "namespace": name, "latency": {"p99": "150ms", "query": "p99"}}
    cluster.set_policy(slos=[slo], prometheus=latency["prometheus"])
    cluster.add_nodes(a1=10, a2=40)
    cluster.deploy("pay", 1)
    assert cluster.settle("pay", 1) == {"a1": 1}
    wait_for(lambda: cluster.pods("pay")[0]["status"]["phase"] == "Running")
    cluster.lab.kubectl("drain", cluster.node_name("a1"))
    assert cluster.settle("pay", 1) == {"a2": 1}
    wait_for(lambda: metric("slo_extender_slo_latency_seconds", slo=name), "the first reading")
    cluster.wait_for_polls(1)

    latency["seconds"] = 0.3
    wait_for(lambda: metric("slo_extender_open_incidents"), "the miss")
    cluster.set_load(a2=90)
    event = cluster.wait_for_event(cluster.pods("pay")[0]["metadata"]["name"], "PlacementViolated")
    assert "rose from 100ms to 300ms" in event["message"]
    assert f"placed on {cluster.node_name('a2')}" in event["message"]
    assert f"after the drain of node {cluster.node_name('a1')}" in event["message"]
    assert metric("slo_extender_slo_attainment", slo=name, strategy="Spread") == 0.5


def test_a_switch_changes_where_pods_go_until_the_operator_turns_it_off(cluster):
    name, metric = cluster.namespace, cluster.extender.metric
    policy = {"defaultClass": name, "classes": {name: ceiling_75(strategy="Binpack")}}
    text = cluster.set_policy(**policy, attainment={"autoSwitch": True, "minDecisions": 1})
    cluster.add_nodes(a1=10, a2=40, a3=60)
    assert cluster.place("before") == "a3"

    cluster.set_load(a3=90)
    assert "from Binpack to Spread: attainment was 0.500" in policy_event(cluster, "StrategySwitched")
    assert cluster.place("during") == "a1"
    assert cluster.api.get("ConfigMap", "slo-policy", "default")["data"]["policy.yaml"] == text

    cluster.set_policy(**policy, attainment={"autoSwitch": False})
    assert "after an edit" in policy_event(cluster, "StrategyRestored")
    assert not metric("slo_extender_strategy_switched")
    assert cluster.place("after") == "a2"


def test_a_calibrated_ceiling_refuses_what_the_configured_one_would_pass(cluster):
    name = cluster.namespace
    cluster.set_policy(
        defaultClass=name,
        classes={name: ceiling_75(), f"{name}-other": ceiling_75()},
        attainment={"minDecisions": 1},
        calibration={"enabled": True, "step": "5%"},
    )
    cluster.add_nodes(a1=10, a2=70)
    assert cluster.place("before") == "a1"

    cluster.set_load(a1=90)
    assert "to ceiling 70% cpu" in policy_event(cluster, "ClassCalibrated")
    labels = {"class": name, "resource": "cpu"}
    ceilings = [
        cluster.extender.metric("slo_extender_class_ceiling", value=value, **labels)
        for value in ("configured", "effective")
    ]
    assert ceilings == [0.75, 0.7]
    assert "70%" in cluster.refuse("after")

    # The pod that was there before the step now guards the lower ceiling too.
    cluster.cordon("a2")
    cluster.set_load(a1=69)
    cluster.wait_for_polls(3)
    assert "70%" in cluster.refuse("neighbour", labels={CLASS: f"{name}-other"})


def test_with_prometheus_down_pods_are_placed_and_nothing_is_held_against_them(cluster, latency):
    name, metric = cluster.namespace, cluster.extender.metric
    latency["process"].kill()
    objectives = {"throughput": {"min": 200, "query": "rps"}, "errorBudget": {"sloth": name}}
    cluster.set_policy(
        defaultClass=name,
        classes={name: ceiling_75(strategy="Binpack")},
        slos=[{"name": name, "namespace": name, **objectives}],
        utilization={"source": "Prometheus"},
        prometheus=latency["prometheus"],
        attainment={"autoSwitch": True, "minDecisions": 1},
    )
    cluster.add_nodes(a1=None)
    cluster.deploy("web", 3)
    assert cluster.settle("web", 3) == {"a1": 3}
    failed = cluster.polls(result="error")
    wait_for(lambda: cluster.polls(result="error") >= failed + 2, "two more polls to fail")
    assert metric("slo_extender_slo_attainment", slo=name, strategy="Binpack") == 1
    assert not metric("slo_extender_strategy_switched")
