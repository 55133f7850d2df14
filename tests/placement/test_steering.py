"""Shortlists and insistent scores, and the soft rules that rule them out."""

import random

import numpy as np
import pytest

from bench.verbs.baseline import plain_shortlist
from extender._native.shortlist import choose, with_runners_up
from tests.support.world import World, pod

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NEAR_WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
REPLICA = {"owner": ("ReplicaSet", "web")}
SOFT_TAINT = {"key": "spot", "effect": "PreferNoSchedule"}


def large_world(policy=""):
    """The later a node, the hotter. The last is alone in its zone."""
    world = World(policy)
    for number in range(120):
        world.node(f"n{number}", 0.1 + number / 250, zone="b" if number == 119 else "a")
    return world


def listed(world, info, names=None):
    names = names or world.names
    shortlist = world.placer.filter(info, names, world.now, shorten=True).shortlist
    return None if shortlist is None else [names[index] for index in np.flatnonzero(shortlist)]


@pytest.mark.parametrize("seed", range(30))
def test_the_kernel_lists_what_plain_python_does(seed):
    rng = random.Random(seed)
    count, size = rng.randrange(80), rng.choice([1, 2, 7, 16, 200])
    rows = np.array(rng.sample(range(100), count), np.int32)
    zone = np.array([rng.randrange(5) for _ in range(100)], np.int32)
    tainted = np.array([rng.random() < 0.1 for _ in range(100)], np.uint8)
    raw_scores = np.array([rng.choice([np.nan, 0.5, -0.5, rng.random(), rng.random()]) for _ in range(count)])
    chosen = np.full(count, 9, np.uint8)
    choose(np.outer([0.5, 0.25, 0.25], raw_scores), rows, zone, tainted, 5, size, chosen)
    assert np.flatnonzero(chosen).tolist() == plain_shortlist(raw_scores, zone[rows], tainted[rows], size)


def test_a_pod_with_no_group_gets_the_coolest_nodes_and_the_best_of_each_zone():
    world = large_world()
    assert listed(world, world.put(pod("p")._replace(labels={}))) == [*world.names[:16], "n119"]


@pytest.mark.parametrize("size", [16, 30])
def test_a_size_that_the_user_set_is_honoured(size):
    world = large_world(f"shortlist: {{size: {size}}}")
    assert listed(world, world.put(pod("p", **REPLICA))) == [*world.names[:size], "n119"]


@pytest.mark.parametrize(("policy", "best"), [("", "n0"), ("defaultClass: batch", "n119")])
def test_the_best_node_is_passed_alone_and_counts_against_the_next_pod(policy, best):
    world = large_world(policy)
    assert listed(world, world.put(pod("p", **REPLICA))) == [best]
    world.filter(world.put(pod("next")))
    assert world.cluster.pods["p"].reservation.node == best


@pytest.mark.parametrize("seed", range(30))
def test_the_runners_up_are_those_of_a_stable_sort(seed):
    rng = random.Random(seed)
    rows = rng.sample(range(12), rng.randrange(12))
    scores = [rng.randrange(11) for _ in rows]
    for row in range(-1, 12):
        ranked = sorted(enumerate(scores), key=lambda entry: (rows[entry[0]] != row, -entry[1]))
        found = with_runners_up(np.array(rows, np.int32), np.array(scores, np.uint8), row, 3)
        assert found == (ranked[:4] if row in rows else [])


def test_a_node_that_was_passed_alone_has_its_runners_up_on_record():
    world = large_world()
    listed(world, world.put(pod("p", **REPLICA)))
    ranking = world.placer.reserve(world.cluster.pods["p"], "n0", world.now).ranking
    assert ranking == (("n0", 10), ("n1", 9), ("n2", 9), ("n3", 9))


def test_only_a_pod_that_was_passed_one_node_spares_the_next_the_wait_for_its_bind():
    world = large_world()
    pods = pod("alone", **REPLICA), pod("listed", owner=("StatefulSet", "db"))
    results = [world.placer.filter(world.put(each), world.names, world.now, shorten=True) for each in pods]
    assert [each.has_its_node for each in results] == [True, False]


def test_the_scheduler_keeps_a_choice_where_its_default_spreading_would_differ():
    world = large_world()
    for name in world.names[1:]:
        world.sample(name, 0.6)
    world.put(pod("first", nodeName="n0", **REPLICA))
    assert listed(world, world.put(pod("p", **REPLICA)), world.names[:119]) == world.names[:16]


@pytest.mark.parametrize(
    ("policy", "keywords", "is_alone"),
    [
        ("classes: {standard: {spreadStrength: 0}}", REPLICA, False),
        ("zoneLabel: kubernetes.io/os", REPLICA, False),
        ("", {"owner": ("StatefulSet", "db")}, False),
        ("", REPLICA | {"labels": {"slo-extender.io/group": "shared"}}, False),
        ("slos: [{name: all}]", REPLICA, False),
        ("slos: [{name: all}]", REPLICA | {"labels": {"pod-template-hash": "1"}}, True),
    ],
)
def test_the_scheduler_keeps_a_choice_where_it_counts_other_siblings(policy, keywords, is_alone):
    world = large_world(policy)
    assert (len(listed(world, world.put(pod("p", **keywords)))) == 1) == is_alone


def test_a_node_with_a_soft_taint_is_never_passed_alone():
    world = large_world()
    world.node("n0", None, taints=[SOFT_TAINT])
    assert listed(world, world.put(pod("p", **REPLICA))) == [*world.names[:17], "n119"]


def test_the_node_that_scores_best_of_all_scores_best_of_the_shortlist():
    world = large_world("defaultClass: batch\nshortlist: {size: 16}")
    info = world.put(pod("p"))
    of_all, of_few = world.scores(info), world.scores(info, listed(world, info))
    assert max(of_all, key=of_all.get) == max(of_few, key=of_few.get) == "n119"


def test_nodes_with_a_soft_taint_are_listed_and_take_no_others_place():
    world = large_world()
    for name in ("n0", "n60"):
        world.node(name, None, taints=[SOFT_TAINT])
    assert listed(world, world.put(pod("p"))) == [*world.names[:17], "n60", "n119"]


def test_a_shortlist_of_one_is_counted_as_the_pods_likely_place():
    world = large_world("shortlist: {size: 1}")
    assert listed(world, world.put(pod("p")), world.names[:119]) == ["n0"]
    assert world.cluster.pods["p"].reservation.node == "n0"


def preferring(kind, *terms, weight=1):
    return {"affinity": {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": each} for each in terms]}}}


def spread_over(key):
    rule = {"whenUnsatisfiable": "ScheduleAnyway", "maxSkew": 1, "topologyKey": key}
    return {"topologySpreadConstraints": [NEAR_WEB | rule]}


def on_node(name):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}}


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        (on_node("n70"), ["n70", "n119"]),
        (preferring("podAffinity", NEAR_WEB), ["n100", "n119"]),
        (spread_over("topology.kubernetes.io/zone"), ["n119"]),
        (on_node("n0"), None),
        (preferring("podAntiAffinity", NEAR_WEB), None),
        (spread_over("kubernetes.io/hostname"), None),
    ],
)
def test_the_best_node_is_passed_alone_unless_a_soft_rule_prefers_another(spec, wanted):
    world = large_world()
    world.put(pod("web", nodeName="n100", labels={"app": "web"}))
    found = listed(world, world.put(pod("p", **REPLICA, **spec)))
    assert found == ([*world.names[:16], *wanted] if wanted else ["n0"])


def test_a_running_pods_affinity_counts_for_the_pods_that_it_selects_while_it_runs():
    world = large_world()
    world.put(pod("cache", nodeName="n100", **preferring("podAffinity", NEAR_WEB)))
    web, other = (world.put(pod(app, labels={"app": app}, **REPLICA)) for app in ("web", "other"))
    assert "n100" in listed(world, web)
    assert "n100" not in listed(world, other)
    world.remove("cache")
    assert "n100" not in listed(world, web)


@pytest.mark.parametrize(
    "spec",
    [
        preferring("podAffinity", *[NEAR_WEB] * 17),
        preferring("podAffinity", NEAR_WEB | {"namespaceSelector": {}}),
        {"claim": "unbound"},
    ],
)
def test_a_pod_whose_scores_cannot_be_known_quickly_gets_every_node(spec):
    world = large_world()
    world.claim("unbound")
    assert listed(world, world.put(pod("p", **spec))) is None


@pytest.mark.parametrize("policy", ["shortlist: {enabled: false}", "mode: Audit"])
def test_the_policy_can_rule_it_out(policy):
    world = large_world(policy)
    assert listed(world, world.put(pod("p"))) is None


def test_there_is_none_of_few_nodes_or_for_a_pod_that_the_watch_has_not_shown():
    world = large_world()
    assert listed(world, world.put(pod("p")), world.names[:100]) is None
    assert listed(world, pod("unseen")) is None


def test_packing_outweighs_default_spreading_but_no_soft_rule():
    world, replica = World("defaultClass: batch"), {"owner": ("ReplicaSet", "web")}
    world.node("full", 0.5)
    world.node("empty", 0.1)
    world.put(pod("first", nodeName="full", **replica))

    def best_score(info):
        return world.placer.prioritize(world.put(info), world.names, world.now, insist=True)[0]

    assert best_score(pod("plain", **replica)) == 30
    # In a burst the scheduler is often ahead of the watch.
    assert world.placer.prioritize(pod("unseen", **replica), world.names, world.now, insist=True)[0] == 30
    assert best_score(pod("spreading", labels={"slo-extender.io/class": "standard"}, **replica)) < 10
    preference = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": {}}]}}
    assert best_score(pod("choosy", affinity=preference, **replica)) == 10
    world.node("full", None, taints=[SOFT_TAINT])
    assert best_score(pod("intolerant", **replica)) == 10
