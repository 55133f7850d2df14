"""Answers WhatIf, in short steps between the scheduler's calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from extender._proto import what_if_pb2 as pb
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.inspection.rpc.refusals import RpcError
from extender.planning.hpa_caps import hpas_over_caps
from extender.planning.other_policy import copy_cluster, runs_under_the_same_rules
from extender.planning.rehearsal import Rehearsal
from extender.policy.load import PolicyError, load_policy
from extender.policy.suggest import printable
from extender.runtime import Clock, finish, paced
from extender.simulation.messages import describe_no_node
from extender.simulation.simulator import Placement, Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Malformed
from extender.state.node_load import TOLERANCE
from extender.state.pods import Pod
from extender.state.samples import RESOURCE_NAMES
from extender.wording import counted, listed

MAX_ENTRIES = 5000


@dataclass(eq=False)
class WhatIf:
    _cluster: Cluster
    _read_budgets: Callable[[], Awaitable[DisruptionBudgets | None]]
    _would_hold: Callable[[Pod, float], bool]
    _clock: Clock
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # each answer may hold a copy of the cluster

    async def answer(self, request: pb.WhatIfRequest) -> pb.WhatIfResponse:
        if not (request.drain or request.lose_zones or request.HasField("policy")):
            raise Malformed("give nodes to drain, a zone to lose or a policy")
        async with self._turn:
            cluster = await self._under(request.policy) if request.HasField("policy") else self._cluster
            rehearsal = Rehearsal(Simulator(cluster), self._clock.now(), enforces=cluster.policy.enforces)
            drained, lost = _rows_of(request, rehearsal)
            before, response = rehearsal.shares()[0], pb.WhatIfResponse()
            await self._fill_delays(response, sorted(set(request.drain)))
            if rows := drained | lost:
                await finish(_fill_pods(response, rehearsal, rehearsal.drain(rows, list(request.lose_zones))))
                await finish(_fill_nodes(response, rehearsal, before))
            else:
                await finish(_fill_nodes(response, rehearsal, before))  # an edit moves no pod that runs
                pods = [
                    pod
                    async for pod in paced(list(cluster.pods.values()))
                    if _would_be_placed(pod) and not runs_under_the_same_rules(pod, cluster, self._cluster)
                ]
                await finish(_fill_pods(response, rehearsal, rehearsal.place_again(pods)))
            async for short in paced(hpas_over_caps(rehearsal.simulator)):
                if short and len(response.hpas_over_caps) < MAX_ENTRIES:
                    response.hpas_over_caps.add(**short._asdict())
            return response

    async def _under(self, text: bytes) -> Cluster:
        try:
            policy = await asyncio.to_thread(load_policy, text)
        except PolicyError as error:
            raise Malformed(f"the policy is not valid: {listed(list(map(str, error.errors)))}") from None
        other = Cluster(policy, self._cluster.scheduler_name)
        await finish(copy_cluster(self._cluster, other, self._clock.now()))
        return other

    async def _fill_delays(self, response: pb.WhatIfResponse, names: list[str]) -> None:
        """By the policy in force, whose budgets are the ones that were read."""
        budgets, nodes = await self._read_budgets() if names else DisruptionBudgets(), self._cluster.nodes
        if budgets is None:
            response.gaps.append("The PodDisruptionBudgets cannot be listed.")
        async for name in paced(names):
            for pod in [pod for pod in nodes.pods_at(nodes.row_of.get(name, -1)) if _is_evicted(pod)]:
                if budgets:
                    budgets.spend(pod)
                is_held = self._cluster.policy.enforces and self._would_hold(pod, self._clock.now())
                if is_held and pod.settings.slo and len(response.held) < MAX_ENTRIES:
                    response.held.append(_pod(pod, f"SLO {pod.settings.slo.name} is low on error budget."))
        for namespace, name, spent, allowed in sorted(budgets.overspent())[:MAX_ENTRIES] if budgets else ():
            response.disruption_budgets.add(namespace=namespace, name=name, evictions=spent, allowed=allowed)


def _rows_of(request: pb.WhatIfRequest, rehearsal: Rehearsal) -> tuple[set[int], set[int]]:
    nodes, zones = rehearsal.cluster.nodes, set(request.lose_zones)
    for name in request.drain:
        if not ((node := nodes.get(name)) and node.info):
            raise RpcError(StatusCode.NOT_FOUND, f"there is no node {printable(name)}")
    known = sorted(name for name in rehearsal.snapshot.zone_names if rehearsal.rows_in_zones([name]))
    for name in sorted(zones.difference(known)):
        others = f"the zones are {listed(known, 10)}" if known else "no node has a zone"
        raise RpcError(StatusCode.NOT_FOUND, f"there is no zone {printable(name)}; {others}")
    return {nodes.row_of[name] for name in request.drain}, set(rehearsal.rows_in_zones(zones))


def _would_be_placed(pod: Pod) -> bool:
    return pod.ours and pod.watched and not (pod.info.terminating or pod.info.gated or pod.stays_on_its_node)


def _is_evicted(pod: Pod) -> bool:
    return bool(pod.info.node) and not (pod.info.terminating or pod.stays_on_its_node)


def _pod(pod: Pod, reason: str) -> pb.LeftPod:
    return pb.LeftPod(namespace=pod.info.namespace, name=pod.info.name, node=pod.info.node, reason=reason)


def _fill_pods(
    response: pb.WhatIfResponse, rehearsal: Rehearsal, placements: Iterator[Placement | None]
) -> Iterator[None]:
    unknown: dict[str, int] = {}
    for placement in placements:
        yield
        if placement is None:
            continue
        pod, row, diagnosis = placement
        if row is not None:
            response.placed += 1
            for each in diagnosis.stock.unknown:
                unknown[each.value] = unknown.get(each.value, 0) + 1
        elif rehearsal.is_gone_for_good(pod):
            if len(response.lost) < MAX_ENTRIES:
                response.lost.append(_pod(pod, "It has no controller, so nothing would make it again."))
        else:
            response.pending_count += 1
            if len(response.pending) < MAX_ENTRIES:
                response.pending.append(
                    _pod(pod, describe_no_node(rehearsal.cluster, diagnosis, rehearsal.is_usable))
                )
    for what, count in unknown.items():
        response.gaps.append(f"For {counted(count, 'placed pod')}, this was not checked: {what}.")


def _fill_nodes(
    response: pb.WhatIfResponse, rehearsal: Rehearsal, before: NDArray[np.float64]
) -> Iterator[None]:
    after, peak, ceiling = rehearsal.shares()
    infos, is_usable = rehearsal.snapshot.table.nodes.infos, rehearsal.is_usable
    if blind := np.count_nonzero(is_usable & np.isnan(after).any(axis=0)):
        response.gaps.append(f"There is no fresh sample of {counted(int(blind), 'node')}, which may be hot.")
    excess = np.where(is_usable, np.nan_to_num(peak - ceiling), 0)
    for row in np.argsort(-excess.max(axis=0), kind="stable")[:MAX_ENTRIES].tolist():
        resource = int(excess[:, row].argmax())
        if excess[resource, row] > TOLERANCE and (info := infos[row]):
            shares = {"ceiling": ceiling, "before": before, "after": after, "peak": peak}
            figures = {name: round(100 * float(each[resource][row]), 2) for name, each in shares.items()}
            response.over_ceiling.add(node=info.name, resource=RESOURCE_NAMES[resource], **figures)
        yield
