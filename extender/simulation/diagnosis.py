"""What the simulator finds for one pod. `messages` puts it into words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from extender.evaluation.evaluator import Evaluator, LastResort, Verdicts, passing
from extender.state.node_columns import Mask
from extender.state.node_info import Taint
from extender.state.selectors import Expressions
from extender.state.table import Rows


class Filter(Enum):
    """kube-scheduler's filters, in its order."""

    CORDON = auto()
    NODE_NAME = auto()
    TAINT = auto()
    NODE_SELECTOR = auto()
    NODE_AFFINITY = auto()
    HOST_PORT = auto()
    REQUESTS = auto()
    VOLUME_IN_USE = auto()
    VOLUME_LIMIT = auto()
    VOLUME_UNBOUND = auto()
    VOLUME_NODE = auto()
    VOLUME_ZONE = auto()
    TOPOLOGY_SPREAD = auto()
    POD_AFFINITY = auto()
    POD_ANTI_AFFINITY = auto()


class Unknown(Enum):
    """What may refuse more nodes than the simulator can tell."""

    RULES = "scheduling rules that are past slo-extender's limits"
    DEVICES = "resource claims"
    INLINE_DISK = "a disk that is named in the pod itself"
    NEW_VOLUME = "where a volume can be found or made"
    NAMESPACES = "the labels of namespaces, which slo-extender may not list"
    ATTACH_LIMITS = "the limit on a node's attached volumes"


class Shortage(NamedTuple):
    resource: str
    wanted: float
    free: float


class Reason(NamedTuple):
    """Why a filter refuses one node."""

    filter: Filter
    names: tuple[str, ...] = ()  # of resources, ports, claims, drivers or topology keys
    taints: tuple[Taint, ...] = ()
    expressions: Expressions = ()  # that the node does not meet
    shortages: tuple[Shortage, ...] = ()


class Refusal(NamedTuple):
    """The nodes that a filter refuses. The reason is worked out only for a row that is asked about."""

    filter: Filter
    nodes: Mask
    reason: Callable[[int], Reason]

    @classmethod
    def of(cls, by: Filter, nodes: Mask, *names: str) -> "Refusal":
        return cls(by, nodes, lambda row: Reason(by, names))


@dataclass(slots=True)
class Feasibility:
    """What kube-scheduler's filters say. With anything unknown, a feasible node is only a maybe."""

    feasible: Mask
    refusals: list[Refusal] = field(default_factory=list)
    unknown: list[Unknown] = field(default_factory=list)

    def reasons(self, row: int) -> tuple[Reason, ...]:
        return tuple(dict.fromkeys(each.reason(row) for each in self.refusals if each.nodes[row]))


class Diagnosis(NamedTuple):
    stock: Feasibility
    rows: Rows  # the feasible nodes that were asked about
    verdicts: Verdicts  # ours, for each of those
    last_resort: LastResort | None
    evaluator: Evaluator  # its numbers for the pod's own node are right only inside `Simulator.diagnosing`

    @property
    def passing(self) -> Rows:
        return self.rows[passing(self.verdicts)]

    def best(self) -> int | None:
        """Returns the passing node that we score highest."""
        if not passing(self.verdicts).any():
            return None
        return int(self.rows[self.evaluator.scores(self.rows, self.verdicts).argmax()])


def rows_in(mask: Mask) -> Rows:
    return np.flatnonzero(mask).astype(np.int32)
