"""Zone caps, volumes and the reservations."""

import random
from collections import Counter

import numpy as np
import pytest

from extender.evaluation.demand import Verdict
from extender.policy.load import load_policy
from tests.support.world import CRITICAL, START, World, capped, pod


@pytest.fixture
def world():
    world = World()
    for zone in "abc":
        world.node(zone, zone=zone, cpu="64")
    return world


def web(name, cap=1, **keywords):
    return pod(name, labels=capped(cap, app="web", **keywords.pop("labels", {})), **keywords)


def db(ordinal, **keywords):
    return pod(
        f"db-{ordinal}", owner=("StatefulSet", "db"), labels=capped(1), claim=f"data-{ordinal}", **keywords
    )


def test_a_burst_holds_the_cap_with_no_word_from_the_watch(world):
    assert Counter(world.place(web(f"p{i}", 2)) for i in range(7)) == {"a": 2, "b": 2, "c": 2, None: 1}


def test_bind_refuses_what_filter_passed_before_the_zone_filled(world):
    first, second = web("first"), web("second")
    assert world.passing(first) == world.passing(second) == ["a", "b", "c"]
    assert world.reserve(first, "a").is_reserved
    assert world.reserve(second, "a")[:2] == (Verdict.ZONE_CAP, False)


def test_a_running_pod_that_is_relabelled_leaves_its_group_and_one_that_turns_ready_does_not(world):
    running = world.put(web("running", nodeName="a"))
    world.put(running._replace(ready=True))
    assert (world.passing(web("probe")), world.cluster.pods["running"].info.ready) == (["b", "c"], True)
    world.put(running._replace(labels={"app": "debugged"}))
    assert world.passing(web("probe")) == ["a", "b", "c"]


def test_a_share_is_of_pending_and_bound_pods_rounded_up(world):
    pods = [world.put(pod(f"p{i}", labels={"app": "web"}, annotations=capped("20%"))) for i in range(10)]
    assert Counter(map(world.place, pods)) == {"a": 2, "b": 2, "c": 2, None: 4}


def test_other_revisions_namespaces_and_terminating_pods_do_not_count(world):
    world.put(web("old", labels={"pod-template-hash": "old"}, nodeName="a"))
    world.put(web("elsewhere", namespace="other", nodeName="b"))
    world.put(web("leaving", nodeName="c", terminating=True))
    assert world.passing(web("new")) == ["a", "b", "c"]


def test_only_a_capped_pod_needs_a_zone(world):
    world.node("bare", zone=None)
    assert world.filter(web("p"))["bare"] is Verdict.NO_ZONE
    assert world.filter(pod("p"))["bare"] is Verdict.PASS


def test_counts_follow_a_node_into_its_new_zone(world):
    world.put(web("p", nodeName="a"))
    world.node("a2", zone="a")
    world.node("a", zone="b")
    assert world.passing(web("q")) == ["c", "a2"]


def test_a_guess_ends_by_itself_but_a_binding_does_not(world):
    world.passing(world.put(web("guessed")), ["a"])
    world.reserve(web("binding"), "b")
    assert world.passing(web("probe")) == ["c"]
    world.advance(3600)
    assert world.passing(web("probe")) == ["a", "c"]


@pytest.mark.parametrize(
    ("bound_to", "seconds", "left"), [(None, 0, ["b", "c"]), ("b", 0, ["a", "c"]), (None, 3, ["a", "b", "c"])]
)
def test_a_lazy_guess_counts_for_the_next_pod_unless_its_bind_or_its_end_came_first(
    world, bound_to, seconds, left
):
    guessed = world.put(web("guessed"))
    world.placer.prioritize(guessed, ["a"], world.now, lazily=True)
    if bound_to:
        world.reserve(guessed, bound_to)
    world.advance(seconds)
    assert world.passing(web("probe")) == left


def test_a_volumes_reservation_follows_the_scores_at_once_since_its_bind_comes_late(world):
    world.node("a2", zone="a", cpu="64")
    info = world.put(db(0))
    world.passing(info, ["a"])
    world.placer.prioritize(info, ["a2"], world.now, lazily=True)
    assert world.cluster.pods["db-0"].reservation.node == "a2"


def test_a_pod_whose_binding_is_in_doubt_is_offered_only_that_node(world):
    info = world.put(web("p"))
    world.reserve(info, "b")
    assert world.passing(info) == ["b"]
    assert not world.reserve(info, "a").is_reserved


def test_pods_with_unbound_claims_are_each_offered_one_zone(world):
    assert sorted(world.passing(db(i)) for i in range(4)) == [[], ["a"], ["b"], ["c"]]


def test_a_pod_that_is_filtered_just_after_its_deletion_reserves_no_zone(world):
    deleted = world.put(db(0))
    world.remove(deleted.uid)
    world.passing(deleted)
    assert len(world.placer.reservations) == 0
    assert sorted(world.passing(db(i)) for i in (1, 2, 3)) == [["a"], ["b"], ["c"]]


def test_a_selected_node_rebuilds_the_reservation(world):
    world.put(db(0))
    world.claim("data-0", selected_node="b")
    assert world.filter(db(1))["b"] is Verdict.ZONE_CAP


def test_a_bound_volume_lets_its_pod_into_a_full_zone_unless_it_reaches_everywhere(world):
    for ordinal, zone in enumerate("abc"):
        world.put(db(ordinal, nodeName=zone))
    world.claim("data-3", zones="a")
    world.claim("data-4", zones="abc")
    assert world.passing(db(3)) == ["a"]
    assert world.passing(db(4)) == []


def test_a_regional_disk_uses_its_zone_with_room(world):
    world.put(db(0, nodeName="a"))
    world.claim("data-1", zones="ab")
    assert world.passing(db(1), ["a", "b"]) == ["b"]


def test_a_sibling_cannot_take_the_place_of_a_stateful_pod_that_is_being_recreated(world):
    world.claim("data-0", zones="a")
    sibling = world.put(db(1))
    world.put(db(0, nodeName="a", terminating=True))
    assert world.passing(sibling, ["a"]) == []
    world.remove("db-0")
    world.advance(120)
    assert world.passing(sibling, ["a"]) == []
    again = world.put(db(0, uid="again"))
    assert world.passing(sibling, ["a"]) == []
    assert world.passing(again, ["a"]) == ["a"]


def test_the_place_of_a_stateful_pod_that_was_scaled_away_is_given_up(world):
    world.put(db(1, nodeName="a"))
    world.remove("db-1")
    assert world.passing(db(0), ["a"]) == []
    world.advance(31)
    assert world.passing(db(0), ["a"]) == ["a"]


@pytest.mark.parametrize("seed", range(5))
def test_totals_kept_through_random_changes_equal_those_of_a_fresh_start(seed):
    rng, world, policy = random.Random(seed), World(), ""
    nodes, pods = {}, {}
    for step in range(600):
        name, node, action = f"p{rng.randrange(40)}", f"n{rng.randrange(80)}", rng.randrange(13)
        if action < 3:
            nodes[node] = rng.choice("abc"), rng.random(), world.now
            world.node(node, nodes[node][1], nodes[node][0])
        elif action < 6 and nodes:
            world.remove(name)
            labels = capped(2, app=rng.choice("xy"), **rng.choice([{}, CRITICAL]))
            pods[name] = world.put(pod(name, cpu=f"{step + 1}m", labels=labels))
            if rng.random() < 0.7:
                bound_to = world.place(pods[name]) or rng.choice(list(nodes))
                since = rng.choice([None, START, world.now])
                pods[name] = world.put(pods[name]._replace(node=bound_to, running_since=since))
        elif action == 6:
            world.remove(name)
            pods.pop(name, None)
        elif action == 7 and name in pods:
            pods[name] = world.put(pods[name]._replace(terminating=True))
        elif action == 8:
            slo = f"{{name: s, selector: {{matchLabels: {{app: {rng.choice('xy')}}}}}, class: batch}}"
            policy = f"{{slos: [{slo}], utilization: {{warmUp: {rng.choice([10, 500])}s}}}}"
            world.cluster.set_policy(load_policy(policy))
        elif name in pods:
            edits = {
                "ready": rng.random() < 0.5,
                "labels": capped(2, app=rng.choice("xy")),
                "annotations": rng.choice([{}, CRITICAL]),
                "request": (pods[name].request[0] // 2, 2**20),  # a rise would be in flight
                "running_since": pods[name].running_since or START,
            }
            pods[name] = world.put(pods[name]._replace(**dict([rng.choice(list(edits.items()))])))
        world.advance(5)

    fresh = World(policy)
    fresh.now = world.now
    for info in pods.values():
        fresh.put(info)
    for node, (zone, load, at) in nodes.items():
        fresh.node(node, None, zone)
        fresh.sample(node, load, at=at)

    def totals(each):
        table, rows = each.cluster.nodes.table, [each.cluster.nodes.row_of[node] for node in nodes]
        columns = (
            "measured",
            "estimated",
            "non_zero_requested",
            "requested",
            "pods",
            "ceiling",
            "strict_pods",
        )
        probes = [each.filter(pod("probe", labels=capped(2, app=app)), list(nodes)) for app in "xy"]
        capped_out = [[node for node in nodes if probe[node] is Verdict.ZONE_CAP] for probe in probes]
        return {column: getattr(table, column)[..., rows] for column in columns}, capped_out

    np.testing.assert_equal(totals(world), totals(fresh))
    # A fresh start has not seen when each pod became Ready, so these are checked against the pods.
    for node in map(world.cluster.nodes.get, nodes):
        flying = sum(each.estimate[0] for each in node.pods if each in node.in_flight[0])
        assert world.cluster.nodes.table.in_flight[0, node.row] == flying
    assert len(world.placer.reservations) == 0


def test_a_binding_in_doubt_is_checked_again_and_keeps_its_place_until_it_is_settled():
    world = World()
    world.node("a", 0.1)
    doubtful = world.put(pod("p", labels=capped(1, app="x")))
    assert world.reserve(doubtful, "a").is_reserved
    assert world.reserve(doubtful, "a").is_reserved
    world.put(pod("q", labels=capped(1, app="x"), nodeName="a"))
    assert world.reserve(doubtful, "a")[:2] == (Verdict.ZONE_CAP, False)
    assert world.cluster.pods["p"].is_binding
