"""The one check on usage, whether it is live, read from Prometheus's past, or restored from a checkpoint.

One overflowed counter would otherwise stand as a workload's peak for a week.
"""

from extender.state.fields import Amounts

_LARGEST_MACHINE: Amounts = (10**7, 2**50)
# A reading can pass what a node says it has, but only a broken counter passes it by this much.
_POD_MARGIN, NODE_MARGIN = 2, 10


def most_plausible(resource: int, capacity: Amounts, margin: int = _POD_MARGIN, request: int = 0) -> int:
    """In millicores or bytes. `capacity` is that of the node, or else of the largest one.

    A large request shows that there have been nodes for it, though their pool may be empty now.
    """
    size = capacity[resource] and max(capacity[resource], request)
    return margin * size or _LARGEST_MACHINE[resource]


def is_plausible(
    used: float, resource: int, capacity: Amounts = (0, 0), margin: int = _POD_MARGIN, request: int = 0
) -> bool:
    return 0 <= used <= most_plausible(resource, capacity, margin, request)
