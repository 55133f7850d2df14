"""Which pods are evicted for a pod that waits for load alone."""

import pytest

from extender.controllers.rebalancing.rules.progress import Progress
from tests.controllers.rebalancing.scene import Scene
from tests.support.world import CRITICAL, pod


def full(policy="", **keys):
    """Both nodes are at 70%, and a critical pod of 25% waits."""
    scene = Scene(policy, a1=30, a2=30)
    scene.run("small", 10, *["a1"] * 4, kind="Job")
    scene.run("large", 20, "a2", "a2", kind="Job")
    scene.measure()
    assert scene.place(pod("urgent", **{"cpu": "1", "priority": 10, "labels": CRITICAL} | keys)) is None
    return scene


def victims(scene, **keys):
    return [
        (move.pod.partition("-")[0], move.waiting_uid)
        for step in scene.plan(**keys).steps
        for move in step.moves
    ]


def test_the_fewest_pods_go_once_the_pod_has_waited():
    assert victims(full(), after=299) == []
    assert victims(full()) == [("large", "urgent")]


def test_several_go_together_or_none_does():
    scene = full()
    scene.add_budget("large", 0)
    assert victims(scene) == [("small", "urgent")] * 2
    scene.add_budget("small", 1)
    assert victims(scene) == []

    scene = full("rebalance: {maxPerNode: 1}")
    scene.protected = {"large"}
    assert victims(scene) == []


@pytest.mark.parametrize("keys", [{"priority": 0}, {"preemptionPolicy": "Never"}, {"cpu": "2700m"}], ids=str)
def test_nobody_goes_for_a_pod_that_may_not_preempt_or_would_still_not_fit(keys):
    assert victims(full(**keys)) == []


def test_nobody_goes_where_load_is_not_the_only_obstacle_or_has_fallen():
    assert victims(full(nodeSelector={"kubernetes.io/hostname": "a1"})) == [("small", "urgent")] * 2
    scene = full()
    scene.backgrounds["a1"] = 0
    assert victims(scene) == []


@pytest.mark.parametrize(("allowed", "count"), [(1, 0), (2, 2)])
def test_several_replicas_go_as_far_as_their_budget_allows(allowed, count):
    scene = Scene(a1=50)
    scene.run("web", 10, "a1", "a1")
    scene.add_budget("web", allowed)
    scene.measure()
    assert scene.place(pod("urgent", cpu="1", priority=10, labels=CRITICAL)) is None
    assert victims(scene) == [("web", "urgent")] * count


DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
KILLED = {"onExitCodes": {"operator": "In", "values": [137]}}


@pytest.mark.parametrize(
    ("spec", "rules", "failed", "may_go"),
    [
        ({"backoffLimit": 0}, [], 0, False),
        ({"backoffLimit": 1}, [], 0, False),  # two pods would go
        ({"backoffLimit": 2}, [], 0, True),
        ({}, [], 5, False),
        ({"activeDeadlineSeconds": 7200}, [], 0, False),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, [], 0, False),
        ({"backoffLimit": 0}, [DISRUPTED | {"action": "Ignore"}], 0, True),
        ({}, [DISRUPTED | {"action": "FailJob"}], 0, False),
        ({}, [KILLED | {"action": "FailJob"}, DISRUPTED | {"action": "Ignore"}], 0, False),
        ({}, [DISRUPTED | {"action": "Ignore"}, KILLED | {"action": "FailJob"}], 0, True),
        ({"backoffLimit": 0}, [KILLED | {"action": "Count"}, DISRUPTED | {"action": "Ignore"}], 0, False),
    ],
)
def test_no_job_is_made_to_fail_for_good(spec, rules, failed, may_go):
    scene = full(nodeSelector={"kubernetes.io/hostname": "a1"})
    scene.own("Job", "small", spec | {"podFailurePolicy": {"rules": rules}}, active=4, failed=failed)
    assert len(victims(scene)) == 2 * may_go


def test_no_more_room_is_made_for_a_pod_while_the_last_is_not_judged():
    scene = full()
    scene.ledger.start(scene.plan().steps[0].moves[0])
    assert victims(scene) == []


def test_a_victim_s_replacement_does_not_take_the_room_back():
    scene = full()
    (move,) = scene.plan().steps[0].moves
    Progress(scene.placer, scene.node_load).reserve(move, scene.now)
    scene.change(move.uid, disruption="EvictionByEvictionAPI", terminating=True)
    scene.remove(move.uid)
    scene.backgrounds["a1"] = 40
    scene.measure()
    assert scene.place(pod("again", cpu="800m", owner=("Job", "large"))) is None
