"""Which of the scheduler's preemption candidates are worth their victims.

kube-scheduler chooses victims by requests alone and does not call filter, so the rules are applied here.
"""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, Protocol

from extender.evaluation.demand import SYSTEM_CRITICAL_PRIORITY, Verdict
from extender.evaluation.live import rows_of
from extender.placement.placer import Placer
from extender.placement.preemption_attempts import Victims
from extender.simulation.simulator import Simulator
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod

# The scheduler adds this to each victim's priority, so that a negative one still adds to the sum.
_PRIORITY_OFFSET = 2**31


class Guard(Protocol):
    def protects(self, pod: Pod, now: float) -> bool: ...

    def forbids_preemption(self, pod: Pod, now: float) -> bool: ...

    def note_preemption(self, pod: Pod, now: float) -> None:
        """The pod may be preempted now, or its protection is what keeps a preemptor waiting."""

    def lowest_of(self, pod: Pod, now: float) -> str:
        """The name of the lowest budget, if the pod's SLO has several."""

    def budget_of(self, pod: Pod, now: float) -> float | None:
        """The share that the pod's SLO has left; None without an SLO, or when it is unknown."""


class Candidate(NamedTuple):
    victims: tuple[str, ...]  # UIDs
    pdb_violations: int


class Veto(StrEnum):
    NO_VICTIMS = "no_victims"
    PROTECTED = "protected"
    ZONE = "zone"
    LOAD = "load"
    LOWER_BUDGET = "lower_budget"
    ROOM_ELSEWHERE = "room_elsewhere"
    SECOND_ROUND = "second_round"


class Preemption(NamedTuple):
    pod: Pod
    kept: list[str]  # in Audit, every candidate with victims
    vetoes: dict[str, Veto]
    protected_slos: set[str]


class Preemptor:
    def __init__(self, placer: Placer, guard: Guard) -> None:
        self._placer = placer
        self._cluster = placer.cluster
        self._guard = guard

    def unmeasured_namespaces(self, candidates: Mapping[str, Candidate]) -> set[str]:
        """Where victims run whose usage is unknown, or may be old: only our pods' namespaces are polled."""
        polled = self._cluster.our_pods_per_namespace
        victims = (victim for each in candidates.values() for victim in self._victims(each))
        return {
            each.info.namespace
            for each in victims
            if each.info.running_since and (each.usage is None or each.info.namespace not in polled)
        }

    def choose(self, info: PodInfo, candidates: Mapping[str, Candidate], now: float) -> Preemption:
        self._placer.count_guess(now)  # where its own filters leave no node, the scheduler skips ours
        pod, simulator = self._cluster.describe(info), Simulator(self._cluster)
        blanket = self._blanket_veto(pod, candidates, now)
        vetoes: dict[str, Veto] = {}
        proposals: dict[str, Victims] = {}
        protected_slos: set[str] = set()
        for node, candidate in candidates.items():
            victims = self._victims(candidate)
            if not candidate.victims:
                vetoes[node] = Veto.NO_VICTIMS
            elif blanket:
                vetoes[node] = blanket
            else:
                proposals[node] = Victims.of(self._cluster, node, victims)
                # The rules come first: a pod that they refuse anyway must not start a victim's hold.
                if veto := self._veto_by_rules(simulator, pod, node, victims, now):
                    vetoes[node] = veto
                elif slos := self._protected_among(victims, info, now):
                    vetoes[node] = Veto.PROTECTED
                    protected_slos |= slos
        vetoes |= self._break_ties(
            {node: each for node, each in candidates.items() if node not in vetoes}, now
        )
        if self._placer.auditing:
            return Preemption(
                pod, [node for node, each in candidates.items() if each.victims], vetoes, protected_slos
            )
        kept = [node for node in candidates if node not in vetoes]
        for node in kept or [node for node, veto in vetoes.items() if veto is Veto.PROTECTED]:
            for victim in self._victims(candidates[node]):
                self._guard.note_preemption(victim, now)
        if kept and pod.ours:
            self._placer.preemptions.propose(pod, {node: proposals[node] for node in kept}, now)
        return Preemption(pod, kept, vetoes, protected_slos)

    def _victims(self, candidate: Candidate) -> list[Pod]:
        return [pod for uid in dict.fromkeys(candidate.victims) if (pod := self._cluster.pods.get(uid))]

    def _blanket_veto(self, pod: Pod, candidates: Mapping[str, Candidate], now: float) -> Veto | None:
        if self._placer.preemptions.has_had_victims(pod.info, now):
            return Veto.SECOND_ROUND
        if self._placer.waiting.has_unseen_room(pod, rows_of(self._cluster, list(candidates)), now):
            return Veto.ROOM_ELSEWHERE
        return None

    def _protected_among(self, victims: list[Pod], preemptor: PodInfo, now: float) -> set[str]:
        if preemptor.priority >= SYSTEM_CRITICAL_PRIORITY:
            return set()
        return {
            each.settings.slo.name + (f" ({lowest})" if (lowest := self._guard.lowest_of(each, now)) else "")
            for each in victims
            if each.settings.slo and self._guard.forbids_preemption(each, now)
        }

    def _veto_by_rules(
        self, simulator: Simulator, pod: Pod, node: str, victims: list[Pod], now: float
    ) -> Veto | None:
        with simulator.snapshot.trial():
            for victim in victims:
                simulator.snapshot.remove_pod(victim)
            with simulator.evaluating(pod, now, waited=self._placer.waiting.waited(pod, now)) as evaluator:
                verdict = Verdict(evaluator.verdicts(rows_of(self._cluster, [node]))[0])
        if verdict.passes:
            return None
        return Veto.ZONE if verdict in (Verdict.ZONE_CAP, Verdict.NO_ZONE) else Veto.LOAD

    def _break_ties(self, candidates: Mapping[str, Candidate], now: float) -> dict[str, Veto]:
        """The scheduler picks by PDB violations, then priorities. Among its equals, spare low budgets."""
        ties: dict[tuple[int, int, int], dict[str, float]] = {}
        for node, candidate in candidates.items():
            victims = self._victims(candidate)
            priorities = [each.info.priority + _PRIORITY_OFFSET for each in victims]
            budgets = [left for each in victims if (left := self._guard.budget_of(each, now)) is not None]
            rank = (candidate.pdb_violations, max(priorities, default=0), sum(priorities))
            ties.setdefault(rank, {})[node] = min(budgets, default=math.inf)
        vetoes: dict[str, Veto] = {}
        for budget_by_node in ties.values():
            best = max(budget_by_node.values())
            vetoes |= {node: Veto.LOWER_BUDGET for node, left in budget_by_node.items() if left < best}
        return vetoes
