"""The policy of a run, and what breaking it is called."""

import math
from typing import NamedTuple

Pair = tuple[float, float]  # CPU, then memory
RESOURCES = (0, 1)


class Class(NamedTuple):
    ceiling: Pair
    relax_after: float
    strategy: str


# Stricter than the defaults, so that falling back to those after a bad edit would show.
CLASSES = {
    "critical": Class((0.65, 0.70), math.inf, "Spread"),
    "standard": Class((0.72, 0.75), 2, "Spread"),
    "batch": Class((0.78, 0.75), 1, "Binpack"),
}
RELAX_LIMIT = (0.90, 0.85)
WARM_UP = 1
STALE_AFTER = 4
# Under the request, so that a learned estimate stays at the request, which is what the checker counts.
USED_SHARE = 0.8
# Apps that an SLO caps. Other pods carry their own cap, if they have one.
SLO_CAPS = {f"slo-{number}": 1 + number % 3 for number in range(8)}

ZONES = 3
# The apps that the rebalancer may move: their replicas, and how many a PDB keeps available.
REPLICA_SETS = {f"web-{number}": (6, (6, 5, 5, 5, 0, 0)[number % 6]) for number in range(12)}
DEPLOYMENTS = frozenset(list(REPLICA_SETS)[6:])  # their moves surge
STATEFUL_SET_PREFIX = "set-"  # these may move too, within their volume's zone, and have no PDB
MOVE_AFTER, MAX_PER_NODE, MAX_CONCURRENT, MAX_PER_HOUR = 2, 1, 2, 450
MAX_PLACEHOLDERS = 4

SCHEDULER_NAME = "slo-scheduler"
PLACEHOLDER_KEY = "slo-extender.io/placeholder"
CLASS_KEY = "slo-extender.io/class"
CARELESS_NAMESPACE = "careless"
CAP_KEY = "slo-extender.io/max-pods-per-zone"
REPLACES_KEY = "slo-extender.io/replaces"
REVISION_KEY = "pod-template-hash"
RELEASED_KEY = "slo-extender.io/released"
POOL_KEY = "pool"


class Finding(NamedTuple):
    invariant: str
    detail: str
