"""Which pods leave a hot node or a full zone, and where they go."""

import pytest

from extender.controllers.rebalancing.rules.ledger import Cause, Move
from extender.policy.pod_keys import ADOPTED_KEY, ENABLED_KEY, MOVABLE_KEY, NamespaceInfo
from extender.state.pods import ProfileKey, WorkloadKey
from tests.controllers.rebalancing.scene import Scene
from tests.support.world import CRITICAL, START, capped, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
AWAY_FROM_WEB = {
    "podAntiAffinity": {
        REQUIRED: [
            {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
        ]
    }
}
MOVABLE = {MOVABLE_KEY: "true"}


def hot(policy="", **keys):
    """a1 is at 90%, of which web-0 is 30. An anchor of ours gives it a ceiling."""
    scene = Scene(policy, a1=60, a2=10, a3=40)
    scene.run("anchor", 0, "a1", kind=None)
    scene.run("web", 30, "a1", "a3", **keys)
    return scene


def test_a_pod_goes_to_the_node_that_lowers_risk_most_once_the_breach_has_lasted():
    assert hot().moves(after=299) == {}
    assert hot().moves(after=300) == {"web-0": "a2"}


def test_the_move_goes_by_usage_and_stops_when_the_node_is_under_its_ceiling():
    scene = Scene(a1=50, a2=10, a3=0)
    scene.run("idle", 2, "a1", "a3", cpu="1")
    scene.run("small", 12, "a1", "a3")
    scene.run("busy", 26, "a1", "a3")
    assert scene.moves() == {"busy-0": "a2"}


def test_the_destination_is_the_node_whose_pods_peak_at_other_hours():
    scene = Scene(a1=60, a2=20, a3=20, b1=0)
    hours = [int(START // 3600) - back for back in range(1, 25)]
    for app, is_busy_next in (("web", True), ("alike", True), ("opposite", False)):
        peaks = [
            (hour, 1200 if (0 < (hour - hours[0] - 1) % 24 <= 8) == is_busy_next else 400) for hour in hours
        ]
        scene.cluster.estimates.fill(
            ProfileKey(WorkloadKey("default", "ReplicaSet", app)), 0, peaks, START, 100
        )
    scene.run("web", 30, "a1", "b1")
    scene.run("alike", 10, "a2", kind="ReplicaSet")
    scene.run("opposite", 10.5, "a3", kind="ReplicaSet")
    scene.backgrounds["b1"] = 45
    assert scene.moves() == {"web-0": "a3"}


def test_two_moves_are_not_given_the_same_room():
    scene = Scene(a1=55, a2=55, a3=40, b1=10)
    scene.run("web", 30, "a1", "b1")
    scene.run("cart", 30, "a2", "b1")
    assert list(scene.moves().values()) == ["a3"]


def test_lower_classes_move_first_and_a_critical_pod_last():
    def moved(*apps):
        scene = Scene("rebalance: {maxPerNode: 1}", a1=65, a2=0, a3=0)
        for app, uses in apps:
            scene.run(app, uses, "a1", "a3", labels={"slo-extender.io/class": app})
        return list(scene.moves())

    assert moved(("critical", 25), ("standard", 15), ("batch", 10)) == ["batch-0"]
    assert moved(("critical", 25), ("standard", 15)) == ["standard-0"]
    assert moved(("critical", 25)) == ["critical-0"]


def test_a_protected_pod_s_neighbours_move_and_it_moves_only_when_released():
    scene = hot(labels=CRITICAL)
    scene.protected = {"web"}
    assert "low on error budget" in scene.plan().unhelped["a1"]
    scene.backgrounds["a1"] = 50
    scene.run("neighbour", 5, "a1", "a3", labels=CRITICAL)
    assert list(scene.moves()) == ["neighbour-0"]

    scene = hot("protection: {releaseOnHotNode: true}")
    scene.protected = {"web"}
    assert scene.moves() == {"web-0": "a2"}
    scene.run("neighbour", 5, "a1", "a3", labels=CRITICAL)
    assert list(scene.moves()) == ["web-0"]  # the neighbour's move would not have spared it


SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
PORTS = [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}], "resources": {}}]
OVERRIDDEN = {
    "it is a Job's": {"kind": "Job"},
    "a CloneSet": {"kind": "CloneSet"},
    "an emptyDir": {"volumes": [{"name": "scratch", "emptyDir": {}}]},
    "a hostPath": {"volumes": [{"name": "host", "hostPath": {"path": "/data"}}]},
    "resource claims": {"resourceClaims": [{"name": "gpu"}]},
    "where a volume can be found": {"claim": "data"},
}
NEVER = {
    "no controller": {"kind": None},
    "its node": {"kind": "DaemonSet"},
    "the system": {"priority": 2_000_000_000},
    "another scheduler": {"scheduler": "default-scheduler"},
    "safe-to-evict": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    "do-not-disrupt": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    "movable=false": {"annotations": {MOVABLE_KEY: "false"}},
    "minPodAge": {"running_since": START},
    "no other node": {"nodeSelector": {"kubernetes.io/hostname": "a1"}},
    "no other node can": {"cpu": "4500m"},
}


@pytest.mark.parametrize("why", [*OVERRIDDEN, *NEVER])
def test_a_pod_stays_and_movable_overrides_only_our_own_judgement(why):
    keys = (OVERRIDDEN | NEVER)[why]
    plan = hot(**keys).plan()
    assert not plan.steps
    assert why in plan.unhelped["a1"]
    assert hot(labels=MOVABLE, **keys).moves() == ({"web-0": "a2"} if why in OVERRIDDEN else {})


@pytest.mark.parametrize(
    "keys",
    [
        {"volumes": [{"name": "socket", "emptyDir": {"medium": "Memory"}}]},
        {"topologySpreadConstraints": [SPREAD | {"whenUnsatisfiable": "ScheduleAnyway"}]},
        {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
        | OVERRIDDEN["an emptyDir"],
        {"kind": "StatefulSet"},
    ],
)
def test_what_looks_like_a_tie_and_is_none(keys):
    assert hot(**keys).moves() == {"web-0": "a2"}


def test_a_volume_keeps_a_movable_pod_in_its_zone_or_on_its_node():
    scene = Scene(a1=60, a2=30, b1=0, b2=0)
    scene.claim("data", zones=["a"])
    scene.run("db", 30, "a1", labels=MOVABLE, claim="data")
    assert scene.moves() == {"db-0": "a2"}
    scene.claim("data", zones=["a1"], key="kubernetes.io/hostname")
    assert "its volume is on this node" in scene.plan().unhelped["a1"]


def test_a_move_keeps_to_anti_affinity_spread_and_host_ports():
    def moves(keys, neighbour, **its_keys):
        scene = Scene(a1=60, a2=0, a3=20, b1=25, b2=0)
        scene.run("web", 30, "a1", "b2", **keys)
        scene.run(neighbour, 0, "a2", **its_keys)
        return scene.moves()

    assert moves({}, "other") == {"web-0": "a2"}
    assert moves({}, "shy", affinity=AWAY_FROM_WEB) == {"web-0": "a3"}
    assert moves({"containers": PORTS}, "other", containers=PORTS) == {"web-0": "a3"}
    apart = SPREAD | {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "db"}},
    }
    assert moves({"topologySpreadConstraints": [apart]}, "db", labels={"app": "db"}) == {"web-0": "a2"}
    apart["labelSelector"] = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    assert moves({"topologySpreadConstraints": [apart]}, "db") == {"web-0": "a3"}


@pytest.mark.parametrize(
    ("why", "change"),
    [
        ("only Ready replica", lambda scene: scene.remove("web-1")),
        ("is not Ready", lambda scene: scene.change("web-1", ready=False)),
        ("is not Ready", lambda scene: scene.put(pod("web-new", owner=("ReplicaSet", "web")))),
        ("in a rollout", lambda scene: scene.run("web", 0, "a3", labels={"controller-revision-hash": "new"})),
        ("no other node", lambda scene: scene.backgrounds.update(a2=51)),
        ("no other node", lambda scene: scene.node("a2", unschedulable=True)),
        ("no other node", lambda scene: scene.node("a2", taints=[{"key": "gpu", "effect": "NoSchedule"}])),
        (
            "no other node",
            lambda scene: scene.node("a2", taints=[{"key": "x", "effect": "PreferNoSchedule"}]),
        ),
        ("no other node", lambda scene: scene.run("filler", 0, "a2", cpu="3950m")),
        ("no other node", lambda scene: scene.ledger.origins.update({"web-0": "a2"})),
        ("web allows no more", lambda scene: scene.add_budget("web", 0)),
        ("more than one", lambda scene: [scene.add_budget("web", 1, name) for name in "xy"]),
    ],
)
def test_the_state_of_the_workload_and_the_cluster_keeps_a_pod(why, change):
    scene = hot()
    change(scene)
    plan = scene.plan()
    assert not plan.steps
    assert why in plan.unhelped["a1"]


@pytest.mark.parametrize("stale", ["a1", "a2", "web-0"])
def test_nothing_moves_on_stale_data(stale):
    assert hot().moves(but=[stale]) == {}


def test_an_adopted_pod_moves_only_while_its_replacement_would_be_adopted():
    scene = hot(annotations={ADOPTED_KEY: "true"})
    assert scene.moves() == {}
    scene.cluster.put_namespace("default", NamespaceInfo("", {ENABLED_KEY: "true"}, {}))
    assert scene.moves() == {"web-0": "a2"}
    scene.is_adopting = False
    assert scene.moves() == {}


def test_a_pod_of_the_default_scheduler_moves_once_its_namespace_has_an_adopted_pod():
    scene = hot(scheduler="default-scheduler")
    scene.cluster.put_namespace("default", NamespaceInfo("", {ENABLED_KEY: "true"}, {}))
    assert scene.moves() == {}
    scene.run("new", 0, "a3", annotations={ADOPTED_KEY: "true"})
    assert scene.moves() == {"web-0": "a2"}


def test_one_pod_of_a_workload_moves_at_a_time():
    scene = Scene(a1=60, a2=60, b1=0, b2=0)
    scene.run("web", 30, "a1", "a2")
    assert len(scene.moves()) == 1
    web = WorkloadKey("default", "ReplicaSet", "web")
    scene.ledger.start(
        Move(cause=Cause.HOT_NODE, workload=web, pod="x", uid="x", source="c1", replicas=2, at=START)
    )
    assert scene.moves() == {}


@pytest.mark.parametrize(
    ("limits", "moves"), [("", 4), ("maxPerNode: 1", 2), ("maxConcurrent: 3", 3), ("maxPerHour: 1", 1)]
)
def test_the_limits_bound_a_plan(limits, moves):
    scene = Scene(f"rebalance: {{{limits}}}", a1=75, a2=75, b1=0, b2=0, b3=0)
    for number in range(6):
        scene.run(f"app{number}", 8, f"a{number % 2 + 1}", "b3")
    assert len(scene.moves()) == moves


def test_a_zone_over_its_cap_gives_up_one_pod_at_a_time_to_a_zone_under_it():
    scene = Scene(a1=0, a2=0, b1=0, c1=50)
    scene.run("web", 5, "a1", "a1", "a2", "a2", "b1", "b1", labels=capped(2))
    assert scene.moves(after=299) == {}
    ((move,),) = (step.moves for step in scene.plan().steps)
    assert (move.cause, move.source[0], move.destination) == (Cause.ZONE_CAP, "a", "c1")
    scene.backgrounds["c1"] = 79
    assert scene.moves() == {}
