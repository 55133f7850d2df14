"""Each node against its ceiling, and the totals of each zone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from extender._proto import status_pb2 as pb
from extender.inspection.rpc.messages import percents, timestamp
from extender.policy.resolve import Resolver
from extender.state.cluster import Cluster
from extender.state.samples import RESOURCES
from extender.state.table import NodeTable
from extender.wording import in_percent


@dataclass
class _Zone:
    status: pb.ZoneStatus = field(default_factory=pb.ZoneStatus)
    used: list[float] = field(default_factory=lambda: [0.0, 0.0])
    sampled_size: list[float] = field(default_factory=lambda: [0.0, 0.0])

    def add(self, node: pb.NodeStatus, table: NodeTable, row: int) -> None:
        self.status.nodes += 1
        self.status.pods += node.pods
        if not node.HasField("headroom"):
            self.status.nodes_without_fresh_sample += 1
            return
        self.status.nodes_over_ceiling += node.headroom < 0
        for resource in RESOURCES:
            self.used[resource] += table.measured.item(resource, row)
            self.sampled_size[resource] += table.allocatable.item(resource, row)


def fill_nodes(response: pb.GetStatusResponse, cluster: Cluster, now: float) -> Iterator[None]:
    policy = cluster.policy
    # Resolved without the SLOs, so that one which matches every pod does not stand in for the default.
    default = Resolver(policy.model_copy(update={"slos": ()}), cluster.adjustments).resolve("", {}, {})
    zones: dict[str, _Zone] = defaultdict(_Zone)
    for name in sorted(cluster.nodes.row_of):
        yield
        node, table = cluster.nodes.get(name), cluster.nodes.table
        if node is None or node.info is None:
            continue
        info, zone = node.info, node.info.labels.get(policy.zone_label, "")
        status = response.nodes.add(
            name=name, zone=zone, ready=info.ready, cordoned=info.cordoned, pods=len(node.pods)
        )
        if all(info.allocatable):
            headroom = _fill_loads(status, table, node.row, default.on(node.pool).ceiling)
            age = now - min(table.sampled_at[:, node.row].tolist())
            if age < math.inf:
                status.sample_age_seconds = round(max(age, 0), 1)
            if cluster.node_load.is_measured(name, now):
                status.headroom = in_percent(headroom)
        for each in node.signals.values():
            is_stale = each.taken_at < cluster.node_load.fresh_since(now)
            is_over = each.is_over and not is_stale
            status.signals.add(name=each.name, value=each.value, max=each.limit, stale=is_stale, over=is_over)
        zones[zone].add(status, table, node.row)
    down = dict(cluster.outages.down)
    for name in sorted(zones.keys() | down.keys()):
        yield
        totals = zones[name]
        pairs = zip(totals.used, totals.sampled_size, strict=True)
        measured = percents([used / size if size else math.nan for used, size in pairs])
        since = timestamp(down[name]) if name in down else None
        response.zones.add(name=name, measured=measured, down_since=since).MergeFrom(totals.status)


def _fill_loads(status: pb.NodeStatus, table: NodeTable, row: int, default: tuple[float, float]) -> float:
    """Returns the share that is left under the nearer ceiling."""
    headroom = math.inf
    for resource, load in zip(RESOURCES, (status.cpu, status.memory), strict=True):
        size, lowest = table.allocatable.item(resource, row), table.ceiling.item(resource, row)
        measured = table.measured.item(resource, row) / size
        in_flight = table.in_flight.item(resource, row) / size
        ceiling = lowest if lowest < math.inf else default[resource]
        if table.sampled_at.item(resource, row) > -math.inf:
            load.measured = in_percent(measured)
        load.in_flight, load.ceiling = in_percent(in_flight), in_percent(ceiling)
        load.requested = in_percent(table.non_zero_requested.item(resource, row) / size)
        headroom = min(headroom, ceiling - measured - in_flight)
    return headroom
