"""Zone caps in an outage, with gated pods and across controllers."""

from extender.lab import objects
from extender.lab.client import path_of
from extender.lab.waiting import wait_for
from tests.e2e.harness import CAP, CLASS
from tests.support.world import FIELD_NODE

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def set_ready(cluster, node, ready):
    name, conditions = cluster.node_name(node), [{"type": "Ready", "status": str(ready)}]
    cluster.api.request("PATCH", f"{path_of('Node', name)}/status", {"status": {"conditions": conditions}})
    cluster.api.patch("Node", name, None, {"spec": {"taints": [] if ready else [NOT_READY]}})


def said(cluster, *arguments):
    return " ".join(cluster.command(*arguments).stdout.split())


def test_cases_38_and_52_a_share_widens_while_a_zone_is_down(cluster):
    cluster.set_policy(zoneOutage={"after": "1h"})
    cluster.add_nodes(FIELD_NODE, a1=10, b1=10, c1=10)
    set_ready(cluster, "c1", False)
    try:
        cluster.deploy("web", 30, annotations={CAP: "34%"})
        assert cluster.zones("web", 22, waiting=8) == {"a": 11, "b": 11}
        waiting = next(pod for pod in cluster.pods("web") if not cluster.node_of(pod))
        advice = said(cluster, "explain", waiting["metadata"]["name"])
        assert "allow 15 pods a zone (50%), which frees all 8 waiting pods" in advice
        # The zones that have a Ready node are counted twice a second.
        wait_for(lambda: "a cap of 11 in 2 zones admits 22" in said(cluster, "doctor"))
        assert cluster.command("doctor").exit_code == 1

        cluster.set_policy(zoneOutage={"after": "1s"})
        assert max(cluster.zones("web", 30).values()) <= 16
        assert cluster.extender.metric("slo_extender_zone_down", zone="c") == 1
        assert "Zone down c has had no Ready node" in said(cluster, "status")
        wait_for(lambda: cluster.events("slo-policy", "ZoneDown", "default"))
    finally:
        set_ready(cluster, "c1", True)
        wait_for(lambda: cluster.extender.metric("slo_extender_zone_down") == 0, "the zone to recover")


def test_case_39_only_admitted_pods_count_towards_a_share(cluster):
    cluster.add_nodes(FIELD_NODE, a1=40, b1=10, c1=10)
    job = {"labels": {"app": "job", CLASS: "batch", CAP: "0.4"}}
    for number in range(24):
        cluster.run(f"gated-{number}", schedulingGates=[{"name": "example.com/quota"}], **job)
    for number in range(6):
        cluster.run(f"admitted-{number}", **job)

    def zones():
        return [node[0] for pod in cluster.pods("job") if (node := cluster.node_of(pod))]

    wait_for(lambda: len(zones()) == 6)
    assert zones().count("a") <= 3


def test_case_40_a_cap_that_cannot_bind_is_reported_and_a_group_makes_it_bind(cluster):
    cluster.add_nodes(FIELD_NODE, a1=40, b1=10, c1=10)

    def run(app, **labels):
        for number in range(3):
            template = cluster.template(f"{app}{number}", labels={CLASS: "batch", CAP: "1", **labels})
            cluster.api.create(objects.stateful_set(template, 1))
        return sorted(zone for number in range(3) for zone in cluster.zones(f"{app}{number}", 1))

    assert run("apart") == ["a", "a", "a"]
    for command in (["explain", "apart0-0"], ["doctor"]):
        wait_for(lambda command=command: "cap cannot bind" in said(cluster, *command))
        assert "slo-extender.io/group" in said(cluster, *command)
    assert run("joined", **{"slo-extender.io/group": "db"}) == ["a", "b", "c"]
