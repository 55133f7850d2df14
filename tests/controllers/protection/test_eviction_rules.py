"""Which evictions are held and for how long, on a virtual clock."""

import random

import pytest

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.protection.rules.evictions import RECLAIM_TAINTS, EvictionOutcome, EvictionRules
from extender.controllers.protection.rules.holds import Hold, Holds
from extender.policy.load import load_policy
from extender.policy.pod_keys import ALLOW_EVICTION_KEY
from extender.quantity import format_time
from extender.state.signals import Signal, Signals
from tests.support.world import START, World, pod

HOUR = 3600
SLOS = "slos:\n" + "".join(
    f"- {{name: {name}, selector: {{matchLabels: {{app: {name}}}}}, errorBudget: {{query: q}}}}\n"
    for name in ("pay", "cart")
)


class Drain(World):
    def __init__(self, policy="", **node):
        super().__init__(SLOS + policy)
        self.left, self.holds = 0.03, Holds(HOUR)
        self.node_load = self.cluster.node_load
        self.node("n", **node)

    def evict(self, app="pay", dry_run=False, **keywords):
        signals = Signals()
        signals.record(app, Signal.BUDGET, self.left, self.now)
        self.put(pod(app, **{"nodeName": "n", "running_since": START} | keywords))
        rules = EvictionRules(self.cluster, BudgetGuard(signals), self.holds, self.node_load)
        return rules.evaluate(self.cluster.pods[app], self.now, dry_run=dry_run).outcome

    def evict_after(self, seconds, app="pay"):
        self.advance(seconds)
        return self.evict(app)


@pytest.mark.parametrize(
    ("left", "held"),
    [(0.21, False), (0.2, True), (1 - 0.7 - 0.1, True), (0, True), (-0.4, True), (float("nan"), False)],
)
def test_a_budget_at_or_below_protect_at_holds(left, held):
    drain = Drain()
    drain.left = left
    assert drain.evict() is (EvictionOutcome.HELD if held else EvictionOutcome.UNPROTECTED)


@pytest.mark.parametrize(
    ("keywords", "outcome"),
    [
        ({"scheduler": "default-scheduler"}, EvictionOutcome.HELD),
        ({"app": "other"}, EvictionOutcome.UNPROTECTED),
        ({"running_since": None}, EvictionOutcome.UNPROTECTED),
        ({"terminating": True}, EvictionOutcome.UNPROTECTED),
        ({"nodeName": "deleted"}, EvictionOutcome.NODE_GOING),
        ({"annotations": {ALLOW_EVICTION_KEY: " True\n"}}, EvictionOutcome.OVERRIDDEN),
        ({"labels": {ALLOW_EVICTION_KEY: "true"}}, EvictionOutcome.OVERRIDDEN),
        ({"annotations": {ALLOW_EVICTION_KEY: "false"}}, EvictionOutcome.HELD),
    ],
)
def test_which_pods_pass(keywords, outcome):
    drain = Drain()
    assert drain.evict(**keywords) is outcome
    assert bool(drain.holds.records) == (outcome is EvictionOutcome.HELD)


def tainted(key):
    return Drain(taints=[{"key": key, "effect": "NoSchedule"}])


def test_a_reclaimed_node_passes_but_a_voluntary_scale_down_waits():
    assert {tainted(key).evict() for key in RECLAIM_TAINTS} == {EvictionOutcome.NODE_GOING}
    voluntary = (
        "node.kubernetes.io/unschedulable",
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        "aws-node-termination-handler/rebalance-recommendation",
        "cloud.google.com/gke-spot",
    )
    assert {tainted(key).evict() for key in voluntary} == {EvictionOutcome.HELD}


@pytest.mark.parametrize(
    ("labels", "is_deleted", "outcome"),
    [
        ({"karpenter.sh/capacity-type": "spot"}, True, EvictionOutcome.NODE_GOING),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, True, EvictionOutcome.NODE_GOING),
        ({"karpenter.sh/capacity-type": "spot"}, False, EvictionOutcome.HELD),
        ({"karpenter.sh/capacity-type": "on-demand"}, True, EvictionOutcome.HELD),
    ],
)
def test_a_pod_may_leave_a_spot_node_that_is_being_deleted(labels, is_deleted, outcome):
    drain = Drain(labels=labels)
    drain.change_node("n", terminating=is_deleted)
    assert drain.evict() is outcome


def test_a_node_that_is_not_ready_or_has_the_override_passes():
    assert Drain(labels={ALLOW_EVICTION_KEY: "true"}).evict() is EvictionOutcome.OVERRIDDEN
    drain = Drain()
    drain.change_node("n", ready=False)
    assert drain.evict() is EvictionOutcome.NODE_GOING


def test_neither_audit_nor_a_dry_run_starts_a_hold():
    audit, rehearsal = Drain("mode: Audit"), Drain()
    assert (audit.evict(), rehearsal.evict(dry_run=True)) == (
        EvictionOutcome.WOULD_HOLD,
        EvictionOutcome.HELD,
    )
    assert audit.holds.records == rehearsal.holds.records == {}


def test_each_slo_is_held_for_max_hold_from_its_first_refusal():
    drain = Drain()
    assert drain.evict_after(5 * HOUR) is EvictionOutcome.HELD
    assert drain.evict_after(HOUR - 1) is EvictionOutcome.HELD
    assert drain.evict_after(1) is EvictionOutcome.HOLD_SPENT
    assert drain.evict("cart") is EvictionOutcome.HELD


def test_a_long_upgrade_waits_once_and_a_later_drain_waits_again():
    drain = Drain()
    drain.evict()
    drain.advance(HOUR)
    assert {drain.evict_after(50 * 60) for _ in range(30)} == {EvictionOutcome.HOLD_SPENT}
    assert drain.evict_after(HOUR) is EvictionOutcome.HELD
    assert drain.evict_after(HOUR - 1) is EvictionOutcome.HELD


def test_a_recovery_arms_the_hold_again():
    drain = Drain()
    drain.evict()
    assert drain.evict_after(HOUR) is EvictionOutcome.HOLD_SPENT
    drain.holds.end("pay", drain.now)
    assert drain.evict_after(1) is EvictionOutcome.HELD


def merged(first, second, now=100):
    holds = Holds(HOUR)
    for each in (first, second):
        holds.merge({"pay": each}, now)
    return holds.records.get("pay")


@pytest.mark.parametrize(
    ("one", "other", "result"),
    [
        (Hold(10), Hold(12), Hold(10)),
        (Hold(10), Hold(10, ended_at=50), Hold(10, ended_at=50)),
        (Hold(10, ended_at=50), Hold(60), Hold(60)),
        (Hold(-3 * HOUR, passed_at=-2 * HOUR), Hold(10), Hold(10)),
        (Hold(10, passed_at=2 * HOUR), Hold(2.5 * HOUR), Hold(10, passed_at=2 * HOUR)),
    ],
)
def test_two_replicas_records_merge_alike_in_either_order(one, other, result):
    assert merged(one, other) == merged(other, one) == result


def test_replicas_agree_after_one_exchange_whatever_each_has_seen():
    draw = random.Random(4)
    replicas, now = [Holds(HOUR), Holds(HOUR)], START
    for _ in range(3000):
        now += draw.expovariate(1 / 1500)
        one, other = draw.sample(replicas, 2)
        draw.choices([one.note_eviction, one.end], [5, 1])[0]("pay", now)
        if draw.random() < 0.3:
            other.merge(one.records, now)
            one.merge(other.records, now)
            assert one.records == other.records


def test_a_hold_that_is_meant_for_ever_ends_on_a_date_that_can_be_shown():
    holds = Holds(load_policy("protection: {maxHold: 9999999d}").protection.max_hold)
    assert format_time(holds.until("pay", START)).startswith("9999-")


@pytest.mark.parametrize(
    ("release", "outcome"), [("true", EvictionOutcome.HOT_NODE), ("false", EvictionOutcome.HELD)]
)
def test_a_node_that_stays_hot_releases_a_protected_pod_only_by_choice(release, outcome):
    drain = Drain(f"protection: {{releaseOnHotNode: {release}}}\n")
    outcomes = []
    for _ in range(7):
        drain.sample("n", 0.95)
        drain.node_load.update(drain.now)
        outcomes.append(drain.evict())
        drain.advance(60)
    assert outcomes[:5] == [EvictionOutcome.HELD] * 5
    assert outcomes[-1] is outcome
