"""The preempt verb's rules, and its wire format."""

import orjson
import pytest

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.scheduling.preempt import PreemptVerb
from extender.controllers.scheduling.requests import read_preempt
from extender.evaluation.demand import SYSTEM_CRITICAL_PRIORITY
from extender.kube.events import Events
from extender.lab import objects
from extender.placement.preemption import Candidate, Preemptor, Veto
from extender.runtime import Clock, Metrics
from extender.state.fields import Malformed
from extender.state.signals import Signal, Signals
from tests.support.world import START, World, capped, pod

SLOS = "defaultClass: critical\nslos:\n" + "".join(
    f"- {{name: {name}, selector: {{matchLabels: {{slo: {name}}}}}, errorBudget: {{query: q}}}}\n"
    for name in ("spent", "half", "healthy")
)
URGENT = pod("urgent", cpu="2", priority=1000)


class Stage(World):
    def __init__(self, policy=""):
        super().__init__(SLOS + policy)
        self.signals = Signals()
        for slo, left in {"spent": 0.03, "half": 0.5, "healthy": 0.8}.items():
            self.signals.record(slo, Signal.BUDGET, left, self.now)
        self.preemptor = Preemptor(self.placer, BudgetGuard(self.signals))
        self.candidates = {}

    def victim(self, node, *, slo="none", load=0.8, uses=3000, pdb_violations=0, zone="a", **keywords):
        """A node with one pod, which has the node's name and is its candidate."""
        self.node(node, load, zone)
        keywords = {"cpu": "3", "running_since": START - 600, "labels": {"slo": slo}} | keywords
        self.put(pod(node, nodeName=node, scheduler="default-scheduler", **keywords))
        self.pod_sample(node, uses)
        self.candidates[node] = Candidate((node,), pdb_violations)

    def choose(self, info=URGENT, *nodes):
        self.put(info)
        return self.preemptor.choose(
            info, {n: self.candidates[n] for n in nodes or self.candidates}, self.now
        )

    def vetoes(self, info=URGENT, *nodes):
        result = self.choose(info, *nodes)
        assert sorted([*result.kept, *result.vetoes]) == sorted(nodes or self.candidates)
        return result.vetoes

    def advance(self, seconds):
        super().advance(seconds)
        self.placer.preemptions.expire(self.now)


@pytest.fixture
def stage():
    return Stage()


def test_a_victim_frees_what_it_uses_and_not_what_it_requests(stage):
    stage.victim("busy", uses=3000)
    stage.victim("idle", uses=100)
    assert stage.vetoes() == {"idle": Veto.LOAD}


def test_a_victim_that_is_warming_up_frees_only_what_the_sample_can_hold_of_it(stage):
    stage.victim("sampled", running_since=START - 20)
    stage.victim("later", running_since=START + 1)
    stage.victim("unmeasured", running_since=START - 20, uses=None)
    assert stage.vetoes() == {"later": Veto.LOAD, "unmeasured": Veto.LOAD}


def test_evaluating_a_candidate_leaves_the_state_as_it_was(stage):
    stage.victim("n")
    table = stage.cluster.nodes.table
    before = table.measured.tolist(), table.estimated.tolist()
    assert stage.vetoes() == {}
    assert (table.measured.tolist(), table.estimated.tolist()) == before


def test_a_full_zone_is_vetoed_unless_the_victim_is_what_fills_it(stage):
    web = capped(1, app="web")
    stage.node("sibling", 0.1, "a")
    stage.put(pod("web-1", labels=web, nodeName="sibling"))
    stage.victim("full", zone="a")
    stage.victim("own", zone="b", labels=web)
    assert stage.vetoes(pod("web-3", labels=web, priority=1000)) == {"full": Veto.ZONE}


def test_a_zone_that_the_previous_pod_is_about_to_fill_is_vetoed(stage):
    stage.victim("taken")
    stage.node("free")
    first, second = (pod(name, cpu="2", priority=1000, labels=capped(1, app="web")) for name in "12")
    stage.placer.prioritize(stage.put(first), ["free"], stage.now, lazily=True)
    assert stage.vetoes(second) == {"taken": Veto.ZONE}


def test_a_low_budget_protects_from_all_but_system_critical_pods(stage):
    stage.victim("a", slo="spent")
    stage.victim("b", slo="healthy")
    assert stage.vetoes() == {"a": Veto.PROTECTED}
    assert stage.choose(URGENT, "a").kept == []
    assert stage.choose(URGENT._replace(priority=SYSTEM_CRITICAL_PRIORITY - 1), "a").kept == []
    critical = URGENT._replace(priority=SYSTEM_CRITICAL_PRIORITY)
    assert stage.choose(critical, "a").kept == ["a"]
    assert stage.choose(critical).kept == ["b"]


def test_one_protected_victim_among_several_vetoes_the_node(stage):
    stage.victim("a", slo="healthy")
    stage.put(pod("small", nodeName="a", labels={"slo": "spent"}, running_since=START - 600))
    stage.candidates["a"] = Candidate(("a", "small"), 0)
    assert stage.vetoes() == {"a": Veto.PROTECTED}


def test_a_pod_that_is_not_ready_or_whose_budget_is_unknown_is_not_protected(stage):
    stage.victim("a", slo="spent")
    ready = stage.cluster.pods["a"].info
    stage.put(ready._replace(ready=False))
    assert stage.vetoes() == {}
    stage.put(ready)
    stage.advance(3600)
    stage.sample("a", 0.8)
    assert stage.vetoes() == {"a": Veto.PROTECTED}
    stage.advance(1)
    assert stage.vetoes() == {}


@pytest.mark.parametrize(
    ("healthy_one", "kept"),
    [({}, ["healthy"]), ({"pdb_violations": 1}, ["half", "healthy"]), ({"priority": 5}, ["half", "healthy"])],
)
def test_the_budget_only_breaks_ties(stage, healthy_one, kept):
    stage.victim("half", slo="half")
    stage.victim("healthy", slo="healthy", **healthy_one)
    assert stage.choose().kept == kept


def test_a_vetoed_candidate_wins_no_tie(stage):
    stage.victim("half", slo="half")
    stage.victim("healthy", slo="healthy", uses=100)
    assert stage.choose().kept == ["half"]


def two_candidates(stage):
    stage.victim("a")
    stage.victim("b")
    assert stage.choose().kept == ["a", "b"]


@pytest.mark.parametrize("nomination_is_in", ["both", "request", "watch", "neither"])
def test_the_preemptor_lands_where_the_sample_still_includes_its_victims(stage, nomination_is_in):
    two_candidates(stage)
    nominated = URGENT._replace(nominated_node="a")
    stage.put(nominated if nomination_is_in in ("both", "watch") else URGENT)
    asked = nominated if nomination_is_in in ("both", "request") else URGENT
    stage.remove("a")
    assert stage.passing(pod("bystander")) == []
    assert stage.preemptor.choose(asked, {"b": stage.candidates["b"]}, stage.now).kept == []
    assert stage.passing(asked) == ["a"]
    assert stage.reserve(asked, "a").is_reserved


def test_a_capped_sibling_waits_for_the_nomination_and_then_finds_the_zone_full(stage):
    first, second = (pod(name, labels=capped(1, app="web"), priority=1000) for name in ("web-1", "web-2"))
    stage.victim("a")
    stage.victim("b")
    assert stage.choose(first).kept == ["a", "b"]

    def waits(info, after):
        return stage.placer.preemptions.awaits_nomination(stage.cluster.describe(info), stage.now + after)

    assert [waits(second, after) for after in (0, 2, 4)] == [True, True, False]
    assert [waits(URGENT, after) for after in (0, 2)] == [True, False]
    assert not waits(first, 0)
    stage.put(first._replace(nominated_node="a"))
    assert not waits(second, 0)
    assert stage.vetoes(second, "b") == {"b": Veto.ZONE}


def test_the_scheduler_may_see_the_victims_go_before_we_do(stage):
    two_candidates(stage)
    nominated = URGENT._replace(nominated_node="a")
    assert stage.vetoes(nominated, "b") == {"b": Veto.SECOND_ROUND}
    assert stage.passing(nominated, ["a"]) == ["a"]


def test_the_victims_load_is_not_taken_off_twice(stage):
    two_candidates(stage)
    nominated = stage.put(URGENT._replace(nominated_node="a"))
    stage.remove("a")
    stage.advance(10)
    stage.sample("a", 0.4)
    assert stage.passing(nominated, ["a"]) == ["a"]
    stage.advance(61)
    stage.sample("a", 0.4)
    assert stage.passing(nominated, ["a"]) == []


def test_a_pod_whose_place_was_lost_may_preempt_again_in_the_end(stage):
    two_candidates(stage)
    stage.put(URGENT._replace(nominated_node="a"))
    stage.remove("a")
    stage.advance(1)
    stage.advance(200)
    assert stage.vetoes(URGENT, "b") == {"b": Veto.SECOND_ROUND}
    stage.advance(60)
    stage.sample("b", 0.8)
    assert stage.vetoes(URGENT, "b") == {}


@pytest.mark.parametrize("deleted", [[], ["small"]])
def test_victims_that_were_never_deleted_do_not_block_the_pod_for_ever(stage, deleted):
    stage.victim("a")
    stage.put(pod("small", nodeName="a"))
    stage.candidates["a"] = Candidate(("a", "small"), 0)
    assert stage.choose().kept == ["a"]
    nominated = stage.put(URGENT._replace(nominated_node="a"))
    for uid in deleted:
        stage.remove(uid)
    stage.advance(1)
    stage.advance(61)
    assert stage.choose(nominated).kept == ["a"]


def test_victims_with_a_long_grace_period_are_still_the_only_round(stage):
    two_candidates(stage)
    nominated = stage.put(URGENT._replace(nominated_node="a"))
    stage.put(stage.cluster.pods["a"].info._replace(terminating=True))
    stage.advance(1)
    stage.advance(900)
    assert stage.vetoes(nominated, "b") == {"b": Veto.SECOND_ROUND}


def test_after_a_restart_a_nominated_pod_waits_for_the_sample(stage):
    stage.node("a", 0.8)
    stage.victim("b")
    nominated = stage.put(URGENT._replace(nominated_node="a", unschedulable=True))
    assert stage.passing(nominated, ["a"]) == []
    assert stage.vetoes(nominated) == {"b": Veto.SECOND_ROUND}


@pytest.mark.parametrize(("unseen_load", "vetoes"), [(0.1, {"a": Veto.ROOM_ELSEWHERE}), (0.9, {})])
def test_a_refused_sample_costs_no_victims_while_another_node_has_room(stage, unseen_load, vetoes):
    sample = [f"hot-{number}" for number in range(100)]
    for name in sample:
        stage.node(name, 0.9)
    stage.node("unseen", unseen_load)
    stage.victim("a")
    assert stage.passing(stage.put(URGENT), sample) == []
    assert stage.vetoes() == vetoes


def test_usage_is_asked_for_where_it_is_unknown_or_not_kept_fresh(stage):
    stage.victim("a")
    assert stage.preemptor.unmeasured_namespaces(stage.candidates) == {"default"}
    stage.put(URGENT)
    assert stage.preemptor.unmeasured_namespaces(stage.candidates) == set()
    stage.cluster.pods["a"].usage = None
    assert stage.preemptor.unmeasured_namespaces(stage.candidates) == {"default"}


def test_audit_records_vetoes_and_keeps_every_candidate():
    stage = Stage("mode: Audit")
    stage.victim("a", slo="spent")
    stage.victim("b", uses=100)
    result = stage.choose()
    assert (result.kept, result.vetoes) == (["a", "b"], {"a": Veto.PROTECTED, "b": Veto.LOAD})


def body(**keys):
    return orjson.dumps({"Pod": objects.pod("urgent", priority=1000), **keys})


@pytest.mark.parametrize(
    ("key", "other", "victim"),
    [
        ("NodeNameToMetaVictims", "NodeNameToVictims", lambda uid: {"UID": uid}),
        ("NodeNameToVictims", "NodeNameToMetaVictims", lambda uid: {"metadata": {"uid": uid}}),
    ],
)
async def test_either_shape_of_request_gets_uids_and_no_empty_list(stage, key, other, victim):
    stage.victim("a", slo="spent")
    stage.victim("b", slo="healthy")
    entries = {name: {"Pods": [victim(name)], "NumPDBViolations": 2} for name in ("a", "b", "unknown")}
    entries |= {"empty": {"Pods": []}, "null": {"Pods": None}, "nothing": None}
    asked = []

    async def measure(namespaces):
        asked.extend(namespaces)

    metrics = Metrics()
    verb = PreemptVerb(
        stage.placer, stage.preemptor, Events(None, metrics, Clock()), metrics, Clock(), measure
    )
    reply = await verb.answer(read_preempt(body(**{key: entries, other: None})))
    kept = {"b": {"Pods": [{"UID": "b"}], "NumPDBViolations": 2}}
    assert orjson.loads(reply) == {"NodeNameToMetaVictims": kept}
    assert asked == ["default"]
    assert await verb.answer(read_preempt(body(**{key: {}}))) == b'{"NodeNameToMetaVictims":{}}'


@pytest.mark.parametrize(
    ("request_body", "cause"),
    [
        (b"", "not JSON"),
        (b"{}", "Pod is missing"),
        (body(), "NodeNameToMetaVictims or NodeNameToVictims is needed"),
        (body(NodeNameToMetaVictims=[]), "NodeNameToMetaVictims must be an object"),
        (body(NodeNameToMetaVictims={"a": 1}), r"\.a must be an object"),
        (body(NodeNameToMetaVictims={"a": {"Pods": ["x"]}}), "Pods must hold objects"),
        (body(NodeNameToVictims={"a": {"Pods": [{}]}}), "has no UID"),
        (body(NodeNameToMetaVictims={"a": {"NumPDBViolations": "1"}}), "must be a whole number"),
    ],
)
def test_a_malformed_request_names_its_fault(request_body, cause):
    with pytest.raises(Malformed, match=cause):
        read_preempt(request_body)
