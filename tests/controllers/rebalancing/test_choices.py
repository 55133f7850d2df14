"""Which moves help, and which of them start the replacement first."""

from collections import deque

import pytest

from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.progress import Progress
from extender.lab.objects import ZONE_LABEL
from extender.policy.pod_keys import ENABLED_KEY, MOVABLE_KEY, NamespaceInfo
from extender.state.scheduling_rules import REQUIRED
from extender.state.volumes import read_claim
from tests.controllers.rebalancing.scene import Scene
from tests.support.world import START, capped

OWN_ZONE = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": ZONE_LABEL}


def surges(scene):
    return [move.surges for step in scene.plan().steps for move in step.moves]


def with_claim(scene, mode):
    claim = {"metadata": {}, "spec": {"volumeName": mode, "accessModes": [mode]}}
    scene.claim(mode, zones=["a", "b"])
    scene.cluster.put_claim(("default", mode), read_claim(claim))


@pytest.mark.parametrize(
    ("policy", "keys", "may_surge"),
    [
        ("", {}, True),
        ("", {"claim": "ReadWriteMany"}, True),
        ("", {"labels": capped(1)}, True),
        ("rebalance: {surge: false}", {}, False),
        ("", {"strategy": {"type": "Recreate"}}, False),
        ("", {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0}}}, False),
        ("", {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "0%"}}}, False),
        ("", {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "10%"}}}, True),
        ("", {"claim": "ReadWriteOnce"}, False),
        ("", {"affinity": {"podAntiAffinity": {REQUIRED: [OWN_ZONE]}}}, False),
    ],
    ids=str,
)
def test_an_only_replica_moves_just_where_two_copies_are_safe_and_others_move_either_way(
    policy, keys, may_surge
):
    for nodes in (["a1"], ["a1", "b1"]):
        scene = Scene(policy, a1=60, a2=10, b1=60)
        with_claim(scene, keys.get("claim", "unused"))
        scene.deploy("web", 30 / len(nodes), *nodes, **keys)
        scene.backgrounds["a1"] = 90 - 30 / len(nodes)
        assert surges(scene) == [may_surge] * (may_surge or len(nodes) > 1)


@pytest.mark.parametrize(("spec", "moves"), [({"minAvailable": 1}, [True]), ({"maxUnavailable": 0}, [])])
def test_a_surge_needs_no_spare_disruption_unless_the_budget_is_meant_to_allow_none(spec, moves):
    scene = Scene(a1=60, a2=10)
    scene.deploy("web", 30, "a1")
    scene.add_budget("web", 0, **spec)
    assert surges(scene) == moves


def test_a_workload_that_is_short_of_the_replicas_it_wants_loses_none():
    scene = Scene(a1=60, a2=10, a3=0)
    scene.deploy("web", 30, "a1", "a3", wanted=3)
    assert "fewer replicas than it wants" in scene.plan().unhelped["a1"]


@pytest.mark.parametrize(("immovable", "count"), [(96, 0), (86, 0), (77, 2)])
def test_small_pods_move_only_if_that_can_cool_the_node(immovable, count):
    scene = Scene(a1=0, a2=0, a3=0)
    scene.run("database", immovable, "a1", kind=None)
    for number in range(4):
        scene.run(f"small{number}", 2.5, "a1", "a3")
    plan = scene.plan()
    assert (len(plan.steps), plan.immovable) == (count, [] if count else ["a1"])
    assert count or f"cannot move is that of default/database ({immovable}%)" in plan.unhelped["a1"]


def test_of_pods_that_would_do_the_lower_priority_goes_and_then_the_youngest():
    def moved(**apps):
        scene = Scene(a1=50, a2=0, a3=0)
        for app, keys in apps.items():
            scene.run(app, keys.pop("uses", 20), "a1", "a3", **keys)
        return list(scene.moves())

    young = {"running_since": START - 1000}
    assert moved(high={"priority": 1000, "uses": 25, **young}, low={"uses": 15}) == ["low-0"]
    assert moved(a={}, b=young) == moved(b=young, c={}) == ["b-0"]
    assert moved(high={"priority": 1000, "uses": 38}, needless={"uses": 2}) == ["high-0"]


def test_small_pods_of_a_low_rank_are_spared_where_they_would_not_help_or_share_one_place():
    scene = Scene(a1=62, a2=10, a3=10)
    scene.run("big", 30, "a1", "a3", priority=1000)
    scene.backgrounds["a3"] = -30
    for app in ("ingress", "other"):
        scene.run(app, 2, "a1", "a3")
    assert list(scene.moves()) == ["big-0"]

    scene = Scene(a1=76, a2=77, b1=70)
    for number in range(10):
        scene.run(f"small{number}", 2, "a1", "b1", nodeSelector={ZONE_LABEL: "a"})
    assert "a1" in scene.plan().immovable


def test_no_pod_moves_while_its_controller_cannot_be_read():
    scene = Scene(a1=60, a2=10, a3=0)
    scene.run("web", 30, "a1", "a3")
    scene.owners.unread.add("Deployment")
    assert "could not be read" in scene.plan().unhelped["a1"]


def test_a_namespace_gives_its_pods_a_default_for_movable():
    def moves(namespace, **keys):
        scene = Scene(a1=60, a2=10)
        scene.run("web", 30, "a1", kind="StatefulSet", **keys)
        scene.cluster.put_namespace("default", NamespaceInfo("", {MOVABLE_KEY: namespace}, {}))
        return len(scene.moves())

    assert (moves("true"), moves("")) == (1, 0)
    assert (moves("true", labels={MOVABLE_KEY: "false"}), moves("false", labels={MOVABLE_KEY: "true"})) == (
        0,
        1,
    )


def test_observe_plans_as_enforce_would():
    scene = Scene("mode: Observe", a1=60, a2=10, a3=40)
    scene.is_adopting = False
    scene.cluster.put_namespace("default", NamespaceInfo("", {ENABLED_KEY: "true"}, {}))
    scene.run("web", 30, "a1", "a3", scheduler="default-scheduler")
    assert scene.moves() == {"web-0": "a2"}


@pytest.mark.parametrize("steps", range(1, 4))
def test_a_destination_that_is_deleted_in_mid_plan_gives_way_to_another(steps):
    scene = Scene(a1=60, a2=0, a3=10, b1=45)
    scene.run("web", 30, "a1", "b1")
    scene.run("zero", 0, "a1", kind=None)
    assert scene.moves() == {"web-0": "a2"}
    plan = scene.planner.begin(scene.ledger, DisruptionBudgets(), scene.now)
    filling = scene.planner.fill(plan)
    for _ in range(steps):
        next(filling)
    scene.remove_node("a2")
    scene.advance(0)
    deque(filling, 0)
    assert [step.moves[0].destination for step in plan.steps] == ["a3"]


def test_a_move_is_dropped_once_its_zone_is_back_at_its_cap():
    scene = Scene(a1=0, a2=0, b1=0, c1=0)
    scene.run("web", 5, "a1", "a2", "c1", labels=capped(1))
    (step,) = scene.plan().steps
    Progress(scene.placer, scene.node_load).reserve(step.moves[0], scene.now)
    assert scene.planner.why_outdated(step, scene.ledger, scene.now) == ""
    scene.remove(({"web-0", "web-1"} - {step.moves[0].pod}).pop())
    assert scene.planner.why_outdated(step, scene.ledger, scene.now) == "the zone is no longer over its cap"
