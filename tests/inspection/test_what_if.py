"""What would follow from a drain, a lost zone or another policy. Nodes have 4 cores."""

import pytest

from extender._proto.what_if_pb2 import WhatIfRequest
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.inspection.rpc.refusals import RpcError
from extender.inspection.rpc.what_if import WhatIf
from extender.runtime import Clock
from extender.state.fields import Malformed
from extender.state.hpas import read_hpa
from extender.state.profiles import Hour, hour_of
from extender.state.samples import CPU
from tests.controllers.rebalancing.scene import Scene
from tests.support.world import CRITICAL, capped


async def ask(scene, **request):
    async def read_budgets():
        budgets = DisruptionBudgets()
        for each in scene.budgets:
            budgets.add(each)
        return budgets

    scene.cluster.outages.update(scene.cluster.policy, scene.now)
    before = scene.cluster.nodes.table.requested.copy()
    asked = WhatIf(scene.cluster, read_budgets, scene.protects, Clock(lambda: scene.now))
    answer = await asked.answer(WhatIfRequest(**request))
    assert (scene.cluster.nodes.table.requested == before).all()
    return answer


def three_pods_of_15_percent(policy="", **keys):
    scene = Scene(policy, a1=5, b1=66, c1=50)
    scene.run("web", 15, "a1", "a1", "a1", cpu="600m", **keys)
    scene.measure()
    return scene


async def test_pods_that_never_relax_are_left_and_the_reason_has_the_numbers():
    answer = await ask(three_pods_of_15_percent(labels=CRITICAL), drain=["a1"])
    assert (answer.placed, answer.pending_count, list(answer.over_ceiling)) == (1, 2, [])
    assert "2 nodes would go over. Nearest: c1 cpu 50% measured" in answer.pending[0].reason


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(three_pods_of_15_percent, id="they relax"),
        pytest.param(lambda: three_pods_of_15_percent("mode: Audit", labels=CRITICAL), id="audit"),
        pytest.param(
            lambda: three_pods_of_15_percent(labels=CRITICAL, scheduler="default-scheduler"), id="not ours"
        ),
    ],
)
async def test_pods_that_no_ceiling_stops_are_placed_and_the_hot_node_is_named(scene):
    answer = await ask(scene(), drain=["a1"])
    assert (answer.placed, answer.pending_count) == (3, 0)
    assert ("b1", 66) in [(each.node, each.before) for each in answer.over_ceiling if each.after > 80]


async def test_a_node_is_named_for_its_forecast_peak():
    scene = Scene(a1=5, b1=40)
    scene.run("web", 5, "a1")
    scene.run("nightly", 5, "b1")
    scene.measure()
    key, now = scene.cluster.pods["nightly-0"].profile_key, hour_of(scene.now)
    scene.cluster.estimates.fill(
        key, CPU, [Hour(now - ago, 1600 if ago == 12 else 200) for ago in range(30)], scene.now, 100
    )
    scene.cluster.refresh_estimates([key.workload])
    (node,) = (await ask(scene, drain=["a1"])).over_ceiling
    assert (node.node, node.after, node.peak) == ("b1", 50, 85)


async def test_stock_filters_pods_with_no_controller_holds_and_disruption_budgets():
    scene = Scene("slos: [{name: pay, selector: {matchLabels: {app: pay}}}]", a1=5, b1=5)
    scene.run("large", 1, "a1", "b1", cpu="3")
    scene.run("pay", 1, "a1", "a1")
    scene.run("debug", 1, "a1", kind=None)
    scene.run("agent", 1, "a1", kind="DaemonSet")
    scene.protected.add("pay")
    scene.add_budget("pay", 1)
    scene.add_budget("large", 1)
    scene.measure()
    answer = await ask(scene, drain=["a1"])
    assert [(each.name, each.reason) for each in answer.pending] == [
        ("large-0", "1 node: insufficient cpu for the pod's requests.")
    ]
    assert [each.name for each in (*answer.lost, *answer.held)] == ["debug-0", "pay-0", "pay-1"]
    assert [(each.name, each.evictions, each.allowed) for each in answer.disruption_budgets] == [
        ("pay", 2, 1)
    ]


@pytest.mark.parametrize(("cap", "left"), [("2", 2), ("33%", 0)])
async def test_a_lost_zone_widens_only_a_cap_that_is_a_share(cap, left):
    scene = Scene(a1=5, b1=5, c1=5)
    scene.run("web", 1, *["a1", "b1", "c1"] * 2, annotations=capped(cap))
    scene.measure()
    assert (await ask(scene, lose_zones=["a"])).pending_count == left
    assert (await ask(scene, drain=["a1"])).pending_count == 2


async def test_another_policy_leaves_as_many_pods_as_its_cap_has_no_place_for():
    scene = Scene(a1=5, b1=5, c1=5)
    scene.run("web", 1, *["a1"] * 8)
    scene.measure()
    answer = await ask(scene, policy=b"slos: [{name: web, maxPodsPerZone: 2}]")
    assert (answer.placed, answer.pending_count) == (4, 2)
    assert "at the cap of 2" in answer.pending[0].reason
    assert (await ask(scene, policy=b"")).placed == 0


async def test_a_drain_under_another_policy():
    scene = three_pods_of_15_percent(labels=CRITICAL)
    answer = await ask(scene, drain=["a1"], policy=b"classes: {critical: {maxUtilization: {cpu: 85%}}}")
    assert (answer.placed, answer.pending_count) == (3, 0)


async def test_a_node_with_no_sample_is_a_gap():
    scene = Scene(a1=5)
    scene.node("b1", None)
    assert list((await ask(scene, drain=["a1"])).gaps) == [
        "There is no fresh sample of 1 node, which may be hot."
    ]


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({}, "give nodes to drain"),
        ({"drain": ["a2"]}, "there is no node a2"),
        ({"lose_zones": ["z"]}, "there is no zone z; the zones are a"),
        ({"policy": b"mood: Audit"}, "the policy is not valid: mood"),
    ],
)
async def test_a_bad_question_is_named(question, words):
    with pytest.raises((RpcError, Malformed), match=words):
        await ask(Scene(a1=5), **question)


async def test_the_hpas_of_one_capped_group_are_added_up_and_a_share_grows_with_them():
    scene = Scene("slos: [{name: shop, maxPodsPerZone: 4}]", a1=5, b1=5)
    for app in ("web", "api"):
        scene.run(app, 1, "a1", "b1")
        spec = {"scaleTargetRef": {"kind": "Deployment", "name": app}, "maxReplicas": 5}
        scene.cluster.hpas["default", app] = read_hpa(
            {"metadata": {"namespace": "default", "name": app}, "spec": spec}
        )
    (short,) = (await ask(scene, policy=b"slos: [{name: shop, maxPodsPerZone: 4}]")).hpas_over_caps
    assert (short.pods, short.max_pods_per_zone, short.zones) == (10, 4, 2)
    assert not (await ask(scene, policy=b"slos: [{name: shop, maxPodsPerZone: 50%}]")).hpas_over_caps


async def test_a_policy_answers_only_for_the_pods_whose_rules_it_changes():
    scene = Scene(a1=79, b1=79, c1=65)
    scene.run("web", 15, "a1", "b1", cpu="600m", labels=CRITICAL)
    scene.run("api", 1, "c1")
    scene.measure()
    assert (await ask(scene, policy=b"")).pending_count == 0
    answer = await ask(scene, policy=b"classes: {critical: {maxUtilization: {cpu: 70%}}}")
    assert answer.pending_count == 2
    answer = await ask(scene, policy=b"classes: {standard: {maxUtilization: {cpu: 50%}}}")
    assert "c1" in [each.node for each in answer.over_ceiling]
