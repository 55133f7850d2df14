"""What a cluster that is padded, not hot, is told."""

import numpy as np

from extender.assess.assessment import assess_inventory
from extender.assess.inventory import LoadHistory
from extender.lab import objects
from tests.assess.test_findings import CAP_OF_TWO, assessed, inventory_of, web

NODES = ("a1", "a2", "b1", "b2", "c1", "c2")


def test_nodes_go_until_the_rest_would_be_over_their_ceiling():
    found = assessed(dict.fromkeys(NODES, 25), web(*NODES, cpu="100m"), uses={"web": 1000})
    assert len(found.spare_nodes) == 4
    assert [each.pending for each in found.zone_losses] == [0, 0, 0]
    assert max(each.pending_without_spare_nodes for each in found.zone_losses) >= 3


def test_requests_and_caps_keep_nodes_too():
    loads = dict.fromkeys(NODES, 1)
    assert len(assessed(loads, web(*NODES, cpu="2"), uses={"web": 10}).spare_nodes) == 3
    spare = assessed(loads, web(*NODES), CAP_OF_TWO, uses={"web": 10}).spare_nodes
    assert [name[0] for name in spare] == ["a", "b", "c"]


def test_a_node_stays_for_a_pod_that_cannot_move_or_a_missing_sample():
    loads = {"a1": 1, "a2": None, "b1": 1, "b2": 9}
    assert assessed(loads, [objects.pod("bare", nodeName="a1")]).spare_nodes == ["b1", "b2"]


def test_a_past_peak_keeps_a_node():
    inventory = inventory_of({"a1": 25, "b1": 25}, web("a1", "b1"), uses={"web": 1000})
    assert assess_inventory(inventory).spare_nodes == ["a1"]
    inventory.history = LoadHistory(np.full((2, len(inventory.cluster.nodes.table), 4), 0.6), 3600)
    assert assess_inventory(inventory).spare_nodes == []


def test_requests_far_from_the_usage_are_listed_and_an_unknown_usage_is_not_zero():
    (advice,) = assessed({"a1": 10}, web("a1", "a1", cpu="2"), uses={"web": 200}).requests
    assert (advice.pods, advice.cpu.used, advice.cpu.suggested, advice.history_hours) == (2, 200, 230, 0)
    assert advice.memory.suggested == advice.memory.requested
    assert assessed({"a1": 10}, web("a1", cpu="2")).requests == []
    assert assessed({"a1": 10}, web("a1", cpu="250m"), uses={"web": 200}).requests == []


def test_room_is_kept_for_the_pods_of_a_hot_node():
    found = assessed({"a1": 95, "b1": 1, "c1": 1}, web("a1", "a1"), uses={"web": 1800})
    assert len(found.spare_nodes) == 1


def test_a_drained_zone_still_counts_for_a_spread_constraint():
    rule = {"maxSkew": 1, "topologyKey": objects.ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    found = assessed(dict.fromkeys(NODES, 1), web(*NODES, topologySpreadConstraints=spread), uses={"web": 10})
    assert [name[0] for name in found.spare_nodes] == ["a", "b", "c"]


def test_a_pending_pod_keeps_only_the_node_that_it_would_take():
    def spare_beside(zone):
        pending = objects.pod("waiting", nodeName="", nodeSelector={objects.ZONE_LABEL: zone})
        return assessed({"a1": 1, "b1": 9}, [pending]).spare_nodes

    assert (spare_beside("nowhere"), spare_beside("a")) == (["a1"], ["b1"])
