"""Answers Explain: finds the pod, then works through the nodes between the scheduler's calls."""

import asyncio
from itertools import islice

from grpc import StatusCode

from extender._proto.explain_pb2 import ExplainRequest, ExplainResponse
from extender.inspection.explain.actions import actions_about
from extender.inspection.explain.explanation import Explanation
from extender.inspection.explain.subject import Manifest, Subject, live_subject
from extender.inspection.rpc.messages import action_message, decision_message, decoded
from extender.inspection.rpc.refusals import RpcError
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError
from extender.kube.paths import object_path
from extender.placement.placer import Placer
from extender.policy.suggest import nearest, printable
from extender.runtime import Clock, finish, paced
from extender.state.actions import ActionLog
from extender.state.decisions import DecisionLog
from extender.state.fields import OBJECT_NAME, Json, Malformed
from extender.wording import listed

USUAL_DETAILS, MAX_DETAILS = 5, 100
_MAX_NAMES_COMPARED = 100


class Explainer:
    def __init__(
        self, placer: Placer, decisions: DecisionLog, actions: ActionLog, kube: KubeClient, clock: Clock
    ) -> None:
        self._clock = clock
        self._placer = placer
        self._decisions = decisions
        self._actions = actions
        self._kube = kube
        # A verb waits for one slice of each running answer, so they take turns.
        self._turn = asyncio.Lock()

    async def explain(self, request: ExplainRequest) -> ExplainResponse:
        if max(request.details_per_group, len(request.detailed_nodes)) > MAX_DETAILS:
            raise Malformed(f"numbers are given for {MAX_DETAILS} nodes of a group at most")
        for name in request.detailed_nodes:
            node = self._placer.cluster.nodes.get(name)
            if node is None or node.info is None:
                raise RpcError(StatusCode.NOT_FOUND, f"there is no node {printable(name, 253)}")
        subject = await self._subject_of(request)
        async with self._turn:
            most = request.details_per_group or USUAL_DETAILS
            explanation = Explanation(self._placer, subject, most, frozenset(request.detailed_nodes))
            await finish(explanation.write(self._clock.now()))
        decision = self._decisions.of(subject.info.uid)
        if decision and subject.is_live and subject.info.node:
            explanation.response.decision.CopyFrom(decision_message(decision))
        actions = actions_about(
            self._actions, self._placer.cluster.describe(subject.info), explanation.response
        )
        explanation.response.actions.extend(map(action_message, actions))
        return explanation.response

    async def _subject_of(self, request: ExplainRequest) -> Subject:
        namespace = request.namespace or "default"
        if not OBJECT_NAME.fullmatch(namespace):
            raise Malformed(f'"{printable(namespace)}" is not the name of a namespace')
        if request.HasField("manifest"):
            return await self._next_pod_of(decoded(request.manifest), namespace)
        if not request.pod:
            raise Malformed("pod or manifest is needed")
        if not OBJECT_NAME.fullmatch(request.pod):
            raise Malformed(f'"{printable(request.pod)}" is not the name of a pod')
        try:
            # The state keeps neither tolerations nor affinity, nor pods that have ended.
            return live_subject(await self._kube.request("GET", object_path("pods", namespace, request.pod)))
        except ApiError as error:
            if error.status != 404:
                raise
        hint = await self._hint(namespace, request.pod)
        raise RpcError(
            StatusCode.NOT_FOUND, f"there is no pod {request.pod} in the namespace {namespace}{hint}"
        )

    async def _next_pod_of(self, document: Json, namespace: str) -> Subject:
        manifest, cluster = Manifest(document, namespace), self._placer.cluster
        async for pod in paced(list(cluster.pods_by_name.get(manifest.namespace, {}).values())):
            manifest.consider(pod)
        return manifest.subject(cluster)

    async def _hint(self, namespace: str, name: str) -> str:
        for action in reversed(self._actions.entries):
            if (action.namespace, action.pod) == (namespace, name) and not action.dry_run:
                return f"; the last action about it was {action.reason}: {action.message}"
        by_namespace = self._placer.cluster.pods_by_name
        if homes := sorted(each for each, pods in by_namespace.items() if name in pods and each != namespace):
            return f"; there is one in {listed(homes, 3)}"
        pods = by_namespace.get(namespace, {})
        longer = [pod async for each, pod in paced(list(pods.items())) if each.startswith(name)]
        if longer:
            guess: str | None = min(longer, key=lambda pod: (not pod.is_pending, pod.info.name)).info.name
        else:
            guess = nearest(name, islice(pods, _MAX_NAMES_COMPARED), cutoff=0.8)
        return f"; did you mean {guess}?" if guess and guess != name else ""
