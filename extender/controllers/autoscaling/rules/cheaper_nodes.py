"""Whether Karpenter's swap of nodes for one of a cheaper type would break a ceiling.

It takes the cheapest type that holds the pods' requests. Its types cannot be listed, so they are taken to be
the sizes that it has launched, and every power of two in cores and GiB.
"""

from typing import NamedTuple

import numpy as np

from extender.controllers.autoscaling.rules.overhead import Overhead, Pair, total
from extender.policy.pools import Pool
from extender.state.fields import Amounts
from extender.state.pods import Pod, replacement_estimate

_UNIT = np.array([1000.0, 2.0**30])
_FEWEST_GIB_A_CORE, _MOST_GIB_A_CORE = 2, 8
_ALLOCATABLE_SHARE = np.array([0.95, 0.85])


class Swap(NamedTuple):
    """The pods that the new node would get, and the size of the nodes that it would replace."""

    requested: Pair
    load: Pair
    ceiling: Pair
    replaced: Pair

    @classmethod
    def of(cls, pods: list[Pod], replaced: Amounts, pool: Pool) -> "Swap":
        ceilings = [pod.settings.on(pool).ceiling for pod in pods if pod.is_evaluated]
        return cls(
            total([pod.info.request for pod in pods]),
            total([replacement_estimate(pod) for pod in pods]),
            np.min([(np.inf, np.inf), *ceilings], axis=0),
            total([replaced]),
        )

    def plus(self, other: "Swap") -> "Swap":
        ceiling = np.minimum(self.ceiling, other.ceiling)
        return Swap(
            self.requested + other.requested, self.load + other.load, ceiling, self.replaced + other.replaced
        )

    def is_padded(self) -> bool:
        """Whether any node that holds the requests has room for the load."""
        return bool((self.load / self.ceiling <= self.requested).all())

    def breaks_ceiling(self, overhead: Overhead, launched: set[Amounts]) -> bool:
        requested, needed = (
            self.requested + overhead.requested,
            overhead.allocatable_for(self.load, self.ceiling),
        )
        cores, gib = requested / _UNIT
        cores = _power_of_two(max(cores, gib / _MOST_GIB_A_CORE))
        nominal = _UNIT * (cores, _power_of_two(max(gib, _FEWEST_GIB_A_CORE * cores)))
        types = [(nominal, np.maximum(nominal * _ALLOCATABLE_SHARE, requested))]
        types += [(size, size) for size in map(np.array, launched) if (size >= requested).all()]
        return any(((size < self.replaced) & (room < needed)).any() for size, room in types)


def _power_of_two(least: float) -> float:
    return float(2 ** np.ceil(np.log2(max(least, 1))))
