"""The whole install at a glance, for GetStatus and the status page."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from extender._proto.status_pb2 import GetStatusRequest, GetStatusResponse, PolicyStatus, UsageStatus
from extender.controllers.policy_reload.controller import PolicyReloader
from extender.controllers.protection.controller import HoldController
from extender.controllers.tuning.controller import AttainmentController
from extender.controllers.tuning.rules.report import report_of
from extender.inspection.health.checks import check_running
from extender.inspection.health.finding import Result
from extender.inspection.rpc.incidents import incident_message, incidents_since
from extender.inspection.rpc.messages import action_message, decision_message, timestamp
from extender.inspection.status.encoding import json_pieces
from extender.inspection.status.nodes import fill_nodes
from extender.inspection.status.pending import fill_pending
from extender.inspection.status.sharing import Shared
from extender.inspection.status.slos import fill_slos
from extender.inspection.status.tuning import fill_attainment, fill_classes
from extender.kube.client import KubeClient
from extender.kube.errors import ApiUnreachable, KubeError
from extender.placement.placer import Placer
from extender.policy.errors import FieldError
from extender.runtime import Clock, finish, paced
from extender.runtime.manager import Manager
from extender.state.actions import ActionLog
from extender.usage.clashes import describe_clashes
from extender.usage.node_signals import NodeSignalPoller
from extender.usage.pollers import NodePoller, PodPoller
from extender.wording import one_line

MAX_DECISIONS = MAX_ACTIONS = 50
_MAX_ERRORS, _MAX_INCIDENTS = 20, 5
_DAY, _PROBE_SECONDS = 86_400.0, 3.0


@dataclass
class Overview:
    install: GetStatusResponse  # the fields that never change
    manager: Manager
    placer: Placer
    policy: PolicyReloader
    usage: NodePoller
    pod_usage: PodPoller
    node_signals: NodeSignalPoller
    holds: HoldController
    attainment: AttainmentController
    actions: ActionLog
    kube: KubeClient
    clock: Clock

    def __post_init__(self) -> None:
        self._message = Shared(self._build)
        self.json = Shared(self._encode).get

    async def status(self, request: GetStatusRequest) -> GetStatusResponse:
        return await self._message.get()

    async def _build(self) -> GetStatusResponse:
        api_problem, now = await self._probe_api_server(), self.clock.now()
        response = GetStatusResponse(
            api_problem=api_problem,
            at=timestamp(now),
            leader=self.manager.is_leader(),
            why_not_ready=self.manager.why_not_ready() or "",
            policy=self._policy(),
            usage=self._usage(),
        )
        response.MergeFrom(self.install)
        if self.policy.is_loaded:  # or the defaults would pass for the user's policy
            cluster = self.placer.cluster
            response.autoscaler.kind = cluster.policy.autoscaler.kind.value
            response.autoscaler.found.extend(kind.value for kind in cluster.autoscalers.found)
            await finish(self._fill(response, now))
        for name, failure in self.manager.failures.items():
            response.failed_controllers.add(
                name=name,
                failures=failure.times,
                failed_at=timestamp(failure.at),
                error=failure.error,
                failing=failure.is_recent(now),
            )
        findings = [each for each in check_running(response) if each.result in (Result.FAIL, Result.WARN)]
        for each in sorted(findings, key=lambda each: each.result is not Result.FAIL):
            response.health.add(**each._asdict())
        return response

    async def _probe_api_server(self) -> str:
        """A watch on a server that hangs looks like a quiet cluster for half a minute."""
        try:
            await self.kube.request("GET", "/api/v1/namespaces/kube-system", timeout=_PROBE_SECONDS)
        except ApiUnreachable as error:
            return str(error)
        except KubeError:
            pass  # a refusal is an answer
        return ""

    async def _encode(self) -> bytes:
        body = bytearray()
        async for piece in paced(json_pieces(await self._message.get())):
            body += piece
        return bytes(body)

    def _fill(self, response: GetStatusResponse, now: float) -> Iterator[None]:
        """A feature that fails costs the status only its own part."""
        cluster, loop, switches = self.placer.cluster, self.attainment.loop, {}
        response.attainment.SetInParent()
        with self.manager.supervising(self.attainment):
            report = report_of(loop, now)
            switches = report.switches
            yield from fill_classes(response, report)
            yield from fill_attainment(response.attainment, report)
        with self.manager.supervising(self.holds):
            yield from fill_slos(response, cluster, self.holds.statuses(now), switches, now)
        incidents = incidents_since(loop.incidents, now - _DAY)
        response.incident_count = len(incidents)
        response.incidents.extend(map(incident_message, incidents[:_MAX_INCIDENTS]))
        yield from fill_nodes(response, cluster, now)
        yield from fill_pending(response, self.placer, now)
        for decision in list(islice(reversed(loop.log.entries), MAX_DECISIONS)):
            yield
            response.decisions.append(decision_message(decision))
        for action in list(islice(reversed(self.actions.entries), MAX_ACTIONS)):
            yield
            response.actions.append(action_message(action))

    def _policy(self) -> PolicyStatus:
        cluster = self.placer.cluster
        return PolicyStatus(
            version=cluster.policy_version if self.policy.is_loaded else "",
            mode=cluster.policy.mode.value,
            faults=_in_words(self.policy.errors),
            warnings=describe_clashes(self.usage.clashes() + self.holds.clashes())
            + self.node_signals.warnings()
            + _in_words([*cluster.discovery.warnings, *self.policy.warnings]),
            default_class=cluster.policy.default_class,
            zone_label=cluster.policy.zone_label,
            taints_hot_nodes=cluster.policy.hot_node_taint.enabled,
        )

    def _usage(self) -> UsageStatus:
        settings = self.placer.cluster.policy.utilization
        return UsageStatus(
            source=settings.source.value,
            interval_seconds=settings.interval,
            stale_after_seconds=settings.stale_after,
            when_stale=settings.when_stale.value,
            problem=self.usage.problem,
            pod_problem=self.pod_usage.problem,
        )


def _in_words(errors: list[FieldError]) -> list[str]:
    return [one_line(error) for error in errors[:_MAX_ERRORS]]
