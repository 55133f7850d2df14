"""How many nodes a scenario gets, and how many a policy needs to match another's outcome."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from extender.replay.engine import SizedOutcome
from extender.replay.scenario import Scenario
from extender.state.samples import CPU


def nodes_at(scenario: Scenario, fill: float) -> int:
    """How many nodes the 95th percentile of CPU demand fills to this share."""
    demand = scenario.trace.demand().sum(axis=1)
    return max(math.ceil(float(np.percentile(demand, 95)) / (scenario.node_size[CPU] * fill)), 1)


def nodes_needed(curve: Sequence[SizedOutcome], total: float) -> float | None:
    """The fewest nodes from which exposed + unplaced stays within `total`, by linear interpolation.

    It never goes below the fewest that were tried, and is None if even the most were not enough.
    """
    points = sorted(curve, reverse=True)
    if points[0].outcome.total > total:
        return None
    for more, fewer in pairwise(points):
        if fewer.outcome.total > total:
            share = (total - more.outcome.total) / (fewer.outcome.total - more.outcome.total)
            return more.nodes - share * (more.nodes - fewer.nodes)
    return points[-1].nodes
