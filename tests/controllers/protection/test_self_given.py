"""Protection that a team gave itself ends at maxHold, and no edit renews it."""

from extender.controllers.autoscaling.rules.keeping import Holding, NodeAnnotations
from extender.controllers.autoscaling.rules.scale_down import ScaleDown
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.protection.rules.evictions import EvictionOutcome, EvictionRules
from extender.controllers.protection.rules.holds import Hold, Holds
from extender.placement.preemption import Candidate, Preemptor, Veto
from extender.policy.load import load_policy
from extender.state.signals import Signal, Signals
from tests.support.world import START, World, pod

HOUR = 3600


class Squat(World):
    """A pod of priority 0 names another team's spent Sloth SLO."""

    def __init__(self):
        super().__init__("{prometheus: {url: 'http://prometheus'}, discovery: {sloth: true}}")
        self.signals, self.holds = Signals(), Holds(HOUR)
        self.protection = BudgetGuard(self.signals, self.holds)
        self.node("a", 0.1)

    def wait_naming(self, seconds, slo):
        self.advance(seconds)
        self.sample("a", 0.1)
        self.put(pod("low", nodeName="a", running_since=START, annotations={"slo-extender.io/sloth": slo}))
        self.signals.record(self.cluster.pods["low"].settings.slo.name, Signal.BUDGET, 0.01, self.now)

    def veto(self, **others):
        candidates = {"a": Candidate(("low",), 0), **others}
        chosen = Preemptor(self.placer, self.protection).choose(
            pod("high", priority=1000), candidates, self.now
        )
        return chosen.vetoes.get("a")

    def eviction(self):
        rules = EvictionRules(self.cluster, self.protection, self.holds, self.cluster.node_load)
        return rules.evaluate(self.cluster.pods["low"], self.now, dry_run=False).outcome


def test_a_preemptor_waits_for_max_hold_whichever_slo_the_pod_names():
    world = Squat()
    for seconds, slo, veto in ((0, "a", Veto.PROTECTED), (HOUR - 1, "b", Veto.PROTECTED), (1, "c", None)):
        world.wait_naming(seconds, slo)
        assert world.veto() is veto


def test_a_preemptor_that_has_another_node_starts_no_hold():
    world = Squat()
    world.wait_naming(0, "a")
    world.node("b", 0.1)
    world.put(pod("plain", nodeName="b", running_since=START))
    assert world.veto(b=Candidate(("plain",), 0)) is Veto.PROTECTED
    assert not world.holds.records


def test_neither_a_new_name_nor_a_feigned_recovery_renews_the_hold_of_evictions():
    world = Squat()
    world.wait_naming(0, "a")
    assert world.eviction() is EvictionOutcome.HELD
    world.holds.end("default/sloth:a", world.now)
    world.wait_naming(HOUR, "b")
    assert world.eviction() is EvictionOutcome.HOLD_SPENT


def test_the_holds_that_0_2_0_stored_for_each_slo_become_their_namespace_s():
    holds = Holds(HOUR)
    stored = {"shop/cart": Hold(START + 9), "shop/pay": Hold(START), "bank/api": Hold(START, 0, START + 1)}
    holds.merge(stored | {"payments": Hold(START + 5)}, START + 10)
    assert holds.records == {"shop/": Hold(START), "payments": Hold(START + 5)}


def test_a_preemptor_that_the_rules_refuse_anyway_starts_no_hold():
    world = Squat()
    world.wait_naming(0, "a")
    world.advance(1)
    world.sample("a", 0.99)
    assert (world.veto(), world.holds.records) == (Veto.LOAD, {})


def test_a_hold_from_a_clock_that_was_far_ahead_is_dropped():
    holds = Holds(HOUR)
    holds.merge({"payments": Hold(START + 40 * 24 * HOUR)}, START)
    assert not holds.records


def test_taking_the_slo_away_for_a_moment_does_not_keep_the_node_from_the_autoscaler_again():
    world = Squat()
    policy = "{prometheus: {url: 'http://p'}, discovery: {sloth: true}, autoscaler: {kind: Karpenter}}"
    world.cluster.set_policy(load_policy(policy))
    blocks = NodeAnnotations(world.cluster, Holding(lambda pod, now: True, lambda slo, now: False))

    def is_kept():
        return any(
            each and each.is_blocked for each in blocks.changes(ScaleDown(world.cluster), {}, world.now)
        )

    for seconds, expected in ((0, True), (HOUR - 1, True), (2, False)):
        world.wait_naming(seconds, "a")
        assert is_kept() == expected
    world.change("low", annotations={})
    assert not is_kept()
    world.wait_naming(10, "a")
    assert not is_kept()
