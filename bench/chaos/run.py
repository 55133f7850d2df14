"""One run: churn under faults, then rest, then the checks."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from bench.chaos import world
from bench.chaos.checker.caps import check_caps
from bench.chaos.checker.ceilings import check_ceilings
from bench.chaos.checker.evictions import check_evictions
from bench.chaos.checker.history import NEVER, History
from bench.chaos.checker.replacements import check_replacements
from bench.chaos.checker.rest import (
    Growth,
    check_held,
    check_left_behind,
    check_memory,
    check_placeholders,
    check_released,
    check_waiting,
    memory_growth,
)
from bench.chaos.checker.rules import DEPLOYMENTS, USED_SHARE, WARM_UP, Finding
from bench.chaos.churn import STORAGE_CLASS, Churn
from bench.chaos.faults import Faults
from bench.chaos.relays import Relays, Tampering
from bench.chaos.replica import Replica
from bench.chaos.schedule import KINDS, Fault
from bench.chaos.webhook import Webhook
from bench.common import Progress
from bench.etcd import Etcd
from bench.provisioner import Provisioner
from extender.lab.client import HTTP_CLIENT_ERRORS
from extender.lab.cluster import Lab
from extender.lab.errors import LabError

API_SERVER_FLAGS = (
    "--storage-media-type=application/json",  # so that the checker needs no Kubernetes library
    "--enable-priority-and-fairness=false",  # it only costs time: the relay gives the 429s
)
_CONTROLLERS = (
    *("statefulset", "daemonset", "deployment", "replicaset", "disruption"),
    *("persistentvolume-binder", "pv-protection", "pvc-protection"),
)
_MAX_UNTRIED = 30
_STEP_SECONDS = 0.1
_LONGEST_DELETION_SECONDS = 5
# Well under the 5 minutes after which kube-scheduler retries a pod unasked, which would hide a lost wake-up.
_PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Outcome:
    placements: int
    seconds: float
    faults: dict[str, int]
    effects: dict[str, int]
    exercised: dict[str, int]
    bytes_per_placement: dict[str, Growth]
    resident_bytes: dict[str, list[tuple[int, float]]]  # by the placements so far
    findings: list[Finding]
    is_complete: bool  # a finding can end the run before its last checks


class Run:
    def __init__(self, lab: Lab, cleanup: ExitStack, seed: int, progress: Progress) -> None:
        self._progress, self._cleanup = progress, cleanup
        self._etcd = Etcd(lab.etcd_port)
        self._history = History()
        self._seen: Counter[str] = Counter()
        self._begun: Counter[str] = Counter()
        self._tampering = Tampering()
        self._is_complete = False
        self._recorder = threading.Thread(target=self._record, name="history", daemon=True)
        self._recorder.start()

        lab.api.create(world.policy_config_map(world.policy()))
        self._nodes = world.Nodes(lab, seed)
        lab.start_controllers(_CONTROLLERS)
        cleanup.enter_context(closing(Provisioner(lab.api, STORAGE_CLASS)))
        relays = cleanup.enter_context(closing(Relays()))
        self._replicas = [
            Replica(f"replica {number}", lab, relays, self._tampering, self._seen) for number in (1, 2)
        ]
        self._memory: dict[str, list[tuple[int, float]]] = {each.name: [] for each in self._replicas}
        self._faults = Faults(lab, self._replicas, self._tampering, self._history, seed)
        extenders = [replica.extender for replica in self._replicas]
        self._webhook = Webhook(lab, relays, extenders, self._tampering, self._seen)
        self._default_scheduler = lab.start_scheduler(lab.stock_scheduler_config())
        for extender in extenders:
            extender.process.wait_until(extender.is_ready)
        workers = cleanup.enter_context(ThreadPoolExecutor(4))
        self._churn = Churn(lab.api, self._history, self._nodes, workers, seed)

    def carry_out(self, placements: int, schedule: Sequence[Fault]) -> Outcome:
        began = time.monotonic()
        findings = (
            self._churn_under_faults(placements, schedule) or self._see_a_move() or self._come_to_rest()
        )
        findings += self._read_history_to_the_end()
        findings += check_caps(self._history, self._seen)
        traffic = [each.traffic for each in self._replicas]
        findings += check_ceilings(self._history, traffic, self._seen)
        findings += check_replacements(self._history, traffic, self._seen)
        findings += check_evictions(self._history, traffic, self._seen)
        findings += check_placeholders(self._history, self._seen) + self._webhook.findings
        self._seen["labels and annotations put on nodes"] = self._history.marks_made
        self._seen["pods left to the default scheduler"] = sum(not pod.is_ours for pod in self._history.binds)
        self._seen["writes of a careless team's pods"] = self._history.careless_writes
        growth = {name: memory_growth(samples) for name, samples in self._memory.items()}
        for replica in self._replicas:
            findings += check_memory(replica.name, growth[replica.name]) + replica.crashes()
        return Outcome(
            placements=len(self._history.binds),
            seconds=round(time.monotonic() - began, 1),
            faults=dict(sorted(self._begun.items())),
            effects=dict(sorted(self._tampering.hits.items())),
            exercised=dict(sorted(self._seen.items())),
            bytes_per_placement=growth,
            resident_bytes=self._memory,
            findings=findings,
            is_complete=self._is_complete,
        )

    def _record(self) -> None:
        """If this ends early, for whatever cause, the history falls short of the store and the run fails."""
        with suppress(*HTTP_CLIENT_ERRORS):
            for revision, key, value in self._etcd.changes():
                self._history.add(revision, key, value, time.time())

    def _read_history_to_the_end(self) -> list[Finding]:
        last = self._etcd.revision()

        def missing() -> list[Finding]:
            read = self._history.revision
            return [Finding("history", f"it ends at revision {read} of {last}")] if read < last else []

        return (self._until_clear(missing) if self._recorder.is_alive() else missing()) + self._history.gaps

    def _churn_under_faults(self, placements: int, schedule: Sequence[Fault]) -> list[Finding]:
        injectors = self._cleanup.enter_context(ThreadPoolExecutor(max(len(schedule), 1)))
        self._cleanup.callback(self._faults.stopping.set)
        due = deque(schedule)
        active: dict[Future[None], Fault] = {}
        placed, moved_at = 0, time.monotonic()
        while due or active or placed < placements:
            if active or placed < len(self._history.binds):
                placed, moved_at = len(self._history.binds), time.monotonic()
            elif time.monotonic() > moved_at + _PATIENCE_SECONDS or not self._recorder.is_alive():
                return [Finding("placed", f"placing stopped after {placed} pods, with no fault in force")]
            while due and due[0].at <= placed:
                fault = due.popleft()
                active[injectors.submit(KINDS[fault.kind].inject, self._faults, fault.variant)] = fault
                self._begun[fault.kind] += 1
            for ended in [each for each in active if each.done()]:
                ended.result()
                del active[ended]
            if not any(KINDS[fault.kind].ends_processes for fault in (*due, *active.values())):
                self._sample_memory(placed)
            doing = ", ".join(
                f"{fault.kind} ({fault.variant})".removesuffix(" ()") for fault in active.values()
            )
            self._progress.show(doing or "churn", min(placed, placements))
            next_step = time.monotonic() + _STEP_SECONDS
            if self._churn.untried() < _MAX_UNTRIED:
                self._churn.step()
            self._tend(next_step - time.monotonic())
        return []

    def _sample_memory(self, placed: int) -> None:
        for replica in self._replicas:
            samples = self._memory[replica.name]
            if not samples or placed >= samples[-1][0] + 100:
                with suppress(LabError):  # it is still starting
                    samples.append((placed, replica.extender.metric("process_resident_memory_bytes")))

    def _see_a_move(self) -> list[Finding]:
        """Faults can fill a short run from end to end, and leave the rebalancer no time to act."""

        def has_surged() -> bool:
            return any(pod.surges for pod in list(self._history.evictions))

        if has_surged():
            return []
        self._nodes.cool()
        homes = {pod.app: pod.node for pod in list(self._history.live.values()) if pod.is_ours and pod.node}

        def keep_hot() -> list[Finding]:
            for node in {homes[app] for app in DEPLOYMENTS & homes.keys()}:
                pods = [pod for pod in list(self._history.live.values()) if pod.node == node]
                ceiling = min((pod.rules.ceiling[0] for pod in pods if pod.is_ours), default=0)
                self._nodes.heat_just_over(node, ceiling, USED_SHARE * sum(pod.request[0] for pod in pods))
            return (
                []
                if has_surged()
                else [Finding("eviction", "no pod was moved off a hot node, though others had room")]
            )

        return self._until_clear(keep_hot)

    def _come_to_rest(self) -> list[Finding]:
        """The last pods are refused for load, which then falls: only a wake-up brings them back."""
        self._progress.show("coming to rest")
        self._churn.sweep()
        self._churn.end_slips()
        self._nodes.heat()
        self._tend(2)
        self._churn.burst(10)
        missing = Finding("placeholder", "none was made, though pods wait for load")
        if findings := self._until_clear(
            lambda: self._unrest() or ([] if self._history.placeholder_counts else [missing])
        ):
            return findings
        self._nodes.cool()
        placed = len(self._history.binds)
        findings = self._until_clear(lambda: self._unrest() + check_released(self._history))
        self._seen["waiting pods placed when load fell"] = len(self._history.binds) - placed

        def left_over() -> list[Finding]:
            self._churn.clear()
            if self._history.live:
                return [Finding("leak", "the pods could not be deleted")]
            return self._held() + check_left_behind(self._history, may_keep_nodes=True)

        if findings := findings or self._until_clear(left_over):
            return findings
        self._faults.write_policy(world.policy() | {"autoscaler": {"kind": "None"}})
        self._is_complete = True
        return self._until_clear(lambda: check_left_behind(self._history, may_keep_nodes=False))

    def _unrest(self) -> list[Finding]:
        polls = [poll for each in self._replicas for poll in each.traffic.polls[-2:] if poll.readings]
        newest = max(polls, key=lambda poll: poll.asked_at, default=None)
        # Pods in flight would hide room that they are about to give back. A pod that ends makes the
        # scheduler try the waiting ones again, which would hide a lost wake-up.
        changed_at = max(self._nodes.changed_at, self._history.moved_at)
        if ending := [pod for pod in list(self._history.live.values()) if pod.leaving != NEVER]:
            if time.time() > changed_at + _LONGEST_DELETION_SECONDS:
                self._tampering.hits["deletions cut short"] += len(ending)
                self._churn.finish_deleting(ending)
            return [
                Finding("placed", f"the cluster did not come to rest: {ending[0].name} is still terminating")
            ]
        if newest is None or newest.asked_at < changed_at + WARM_UP + 1:
            return [
                Finding("placed", "the cluster did not come to rest: no usage was read after the last change")
            ]
        return check_waiting(self._history, newest.readings, time.time()) or self._held()

    def _held(self) -> list[Finding]:
        findings = []
        for replica in self._replicas:
            if not replica.extender.is_ready():
                return [Finding("crash", f"{replica.name}'s extender is not ready")]
            gauges = map(replica.extender.metric, ("slo_extender_reservations", "slo_extender_pending_pods"))
            findings += check_held(self._history, replica.name, *gauges)
        return findings

    def _until_clear(self, check: Callable[[], list[Finding]]) -> list[Finding]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (findings := check()) and time.monotonic() < deadline:
            self._tend(0.25)
        return findings

    def _tend(self, seconds: float) -> None:
        for replica in self._replicas:
            replica.tend()
        # kube-scheduler exits when it misses that a StatefulSet's pod was recreated on another node.
        if self._default_scheduler.returncode is not None:
            self._default_scheduler.start()
        time.sleep(max(seconds, 0))
