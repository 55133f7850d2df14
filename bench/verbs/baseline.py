"""Filter and prioritize in plain Python: `json`, a dict of nodes, and the reference rules in a loop.

What depends on the pod alone is worked out by the product's code, so only the work for each node differs.
"""

import json
import math
from collections.abc import Sequence

from bench import reference
from extender.evaluation.demand import Demand, demand_of
from extender.state.cluster import Cluster
from extender.state.pod_info import read_pod


def plain_shortlist(
    raw_scores: Sequence[float], zones: Sequence[int], tainted: Sequence[bool], size: int
) -> list[int]:
    """The indexes that native/shortlist.pyx lists."""
    passing = [index for index, raw_score in enumerate(raw_scores) if not math.isnan(raw_score)]
    ranked = sorted((index for index in passing if not tainted[index]), key=lambda index: -raw_scores[index])
    best_of_zone = {zones[index]: index for index in reversed(ranked)}
    return sorted({*ranked[:size], *best_of_zone.values(), *(index for index in passing if tainted[index])})


class PlainVerbs:
    """Answers for the cluster as it is when this is made."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        table = cluster.nodes.table
        self._nodes = {name: reference.plain_node(table, row) for name, row in cluster.nodes.row_of.items()}

    def filter(self, body: bytes, now: float) -> bytes:
        names, nodes, demand = self._read(body, now)
        verdicts = reference.filter_nodes(nodes, demand)
        passed = [name for name, verdict in zip(names, verdicts, strict=True) if verdict.passes]
        return json.dumps({"NodeNames": passed}).encode()

    def prioritize(self, body: bytes, now: float) -> bytes:
        names, nodes, demand = self._read(body, now)
        scores = reference.score_nodes(nodes, reference.filter_nodes(nodes, demand), demand)
        hosts = [{"Host": name, "Score": score} for name, score in zip(names, scores, strict=True)]
        return json.dumps(hosts).encode()

    def _read(self, body: bytes, now: float) -> tuple[list[str], list[reference.PlainNode | None], Demand]:
        request = json.loads(body)
        pod, names = self._cluster.describe(read_pod(request["Pod"])), request["NodeNames"]
        demand = demand_of(
            self._cluster, pod, pod.settings, now, None, False, group=self._cluster.groups.get(pod.group)
        )
        return names, [self._nodes.get(name) for name in names], demand
