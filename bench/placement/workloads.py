"""The benchmark's workloads: a trace's CPU series, with replicas and requests drawn from the seed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from extender.replay.scenario import Scenario
from extender.replay.trace import STEPS_PER_DAY, Recording, Trace
from extender.state.samples import CPU, MEMORY

NODE_SIZE = (32_000, 2**50)  # so much memory that it plays no part
DAYS = 3
_LARGEST_REQUEST = 8000
_CLASSES = {"critical": 0.2, "standard": 0.5, "batch": 0.3}


def scenario_of(recordings: Mapping[str, Recording], seed: int, first_day: int, shuffled: bool) -> Scenario:
    """A trace with requests is read as Bitbrains, and one without as Google."""
    rng = np.random.default_rng([seed, 0])
    if shuffled:
        recordings = {name: recordings[name] for name in rng.permutation(list(recordings)).tolist()}
    trace = Trace.of(recordings, range(first_day, first_day + DAYS))
    replicas = np.tile(rng.integers(2, 13, len(trace.names)), (trace.steps, 1))
    usage, requests = trace.usage.copy(), np.zeros_like(trace.requests)
    usage[:, MEMORY] = np.nan
    if trace.requests[CPU].any():
        wanted = 0.2 * trace.requests[CPU]
    else:
        usage *= 4
        wanted = 0.75 * usage[:STEPS_PER_DAY, CPU].mean(axis=0) * rng.lognormal(0, 0.7, len(trace.names))
    requests[CPU] = np.minimum(wanted, _LARGEST_REQUEST).round()
    return Scenario.of(replace(trace, replicas=replicas, requests=requests, usage=usage), NODE_SIZE, seed)


def with_classes(scenario: Scenario) -> Scenario:
    draws = np.random.default_rng([scenario.seed, 3])
    classes = draws.choice(list(_CLASSES), len(scenario.trace.names), p=list(_CLASSES.values()))
    return replace(scenario, classes=tuple(classes.tolist()))
