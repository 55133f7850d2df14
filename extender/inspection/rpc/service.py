"""The methods of slo_extender.v1.Extender."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from grpc import StatusCode

from extender._proto import extender_pb2 as pb
from extender._proto.explain_pb2 import ExplainRequest, ExplainResponse
from extender._proto.extender_pb2_grpc import ExtenderServicer
from extender._proto.incident_pb2 import ListIncidentsRequest, ListIncidentsResponse
from extender._proto.rebalance_pb2 import PlanRebalanceRequest, PlanRebalanceResponse
from extender._proto.report_pb2 import GetReportRequest, GetReportResponse
from extender._proto.status_pb2 import GetStatusRequest, GetStatusResponse
from extender._proto.what_if_pb2 import WhatIfRequest, WhatIfResponse
from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.live import rows_of
from extender.inspection.explain.preview import preview_filter, preview_scores
from extender.inspection.rpc.explaining import Explainer
from extender.inspection.rpc.messages import decision_message, decoded, verdict_named
from extender.inspection.rpc.refusals import Context, RpcError, answering
from extender.inspection.rpc.watching import Readers
from extender.placement.placer import Placer
from extender.runtime import Clock, paced
from extender.state.fields import Malformed
from extender.state.pod_info import read_pod
from extender.state.pods import Pod

MAX_NODE_NAMES = 100_000
_WHAT_IF_SECONDS = 600.0
_REFUSALS = {int(verdict): (verdict_named(verdict.name), reason) for verdict, reason in REASONS.items()}


@dataclass(eq=False)
class Service(ExtenderServicer):
    _placer: Placer
    _clock: Clock
    _explainer: Explainer
    _readers: Readers
    _status: Callable[[GetStatusRequest], Awaitable[GetStatusResponse]]
    _report: Callable[[GetReportRequest], Awaitable[GetReportResponse]]
    _plan: Callable[[], Awaitable[PlanRebalanceResponse]]
    _incidents: Callable[[ListIncidentsRequest, float], ListIncidentsResponse]
    _what_if: Callable[[WhatIfRequest], Awaitable[WhatIfResponse]]
    _why_not_ready: Callable[[], str | None]

    async def Filter(self, request: pb.FilterRequest, context: Context) -> pb.FilterResponse:
        async with answering(context):
            pod, names = self._offer(request)
            verdicts = preview_filter(
                self._placer, pod, rows_of(self._placer.cluster, names), self._clock.now()
            )
            response = pb.FilterResponse()
            async for name, verdict in paced(zip(names, verdicts.tolist(), strict=True)):
                if verdict <= Verdict.RELAXED:
                    response.node_names.append(name)
                else:
                    code, reason = _REFUSALS[verdict]
                    response.refused.add(node=name, verdict=code, reason=reason)
            return response

    async def Prioritize(self, request: pb.PrioritizeRequest, context: Context) -> pb.PrioritizeResponse:
        async with answering(context):
            pod, names = self._offer(request)
            scores = preview_scores(
                self._placer, pod, rows_of(self._placer.cluster, names), self._clock.now()
            )
            response = pb.PrioritizeResponse()
            async for name, score in paced(zip(names, scores.tolist(), strict=True)):
                response.scores.add(node=name, score=score)
            return response

    async def Explain(self, request: ExplainRequest, context: Context) -> ExplainResponse:
        async with answering(context):
            self._require_ready()
            return await self._explainer.explain(request)

    async def GetStatus(self, request: GetStatusRequest, context: Context) -> GetStatusResponse:
        async with answering(context):
            return await self._status(request)

    async def GetReport(self, request: GetReportRequest, context: Context) -> GetReportResponse:
        async with answering(context):
            return await self._report(request)

    async def PlanRebalance(self, request: PlanRebalanceRequest, context: Context) -> PlanRebalanceResponse:
        async with answering(context):
            self._require_ready()
            return await self._plan()

    async def ListIncidents(self, request: ListIncidentsRequest, context: Context) -> ListIncidentsResponse:
        async with answering(context):
            self._require_ready()
            return self._incidents(request, self._clock.now())

    async def WhatIf(self, request: WhatIfRequest, context: Context) -> WhatIfResponse:
        async with answering(context, _WHAT_IF_SECONDS):
            self._require_ready()
            return await self._what_if(request)

    async def WatchDecisions(self, request: pb.WatchDecisionsRequest, context: Context) -> None:  # type: ignore[override]
        async with answering(context, seconds=None):
            with self._readers.open(request.namespace, request.backlog) as reader:
                await context.send_initial_metadata(())
                while True:
                    decision = decision_message(await reader.next())
                    await context.write(pb.WatchDecisionsResponse(decision=decision))

    def _require_ready(self) -> None:
        if reason := self._why_not_ready():
            raise RpcError(StatusCode.UNAVAILABLE, f"the extender is not ready: {reason}")

    def _offer(self, request: pb.FilterRequest | pb.PrioritizeRequest) -> tuple[Pod, list[str]]:
        if not request.HasField("pod"):
            raise Malformed("pod is missing")
        if len(request.node_names) > MAX_NODE_NAMES:
            raise Malformed(f"node_names may hold {MAX_NODE_NAMES} names at most")
        info = read_pod(decoded(request.pod))
        self._require_ready()
        cluster = self._placer.cluster
        names = list(request.node_names) or sorted(node.name for node in cluster.nodes.known())
        return cluster.describe(info), names
