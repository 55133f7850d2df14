"""Turns a trace into pods that are redeployed at random, the same for every policy under one seed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extender.replay.trace import STEPS_PER_DAY, Trace, WorkloadKind

REDEPLOY_CHANCE = 1 / 144  # at each step: twice a day
FIRST_STEP = STEPS_PER_DAY - 1  # the first day is history, and every pod is placed at its end
MEASURED = slice(FIRST_STEP + 1, None)


@dataclass(frozen=True)
class Scenario:
    """A workload has as many pod numbers as it ever has pods. A scale-down ends the highest."""

    trace: Trace
    node_size: tuple[int, int]  # millicores and bytes
    zones: int
    seed: int
    workload_of: NDArray[np.intp]  # by pod
    ordinal_of: NDArray[np.intp]  # by pod: its place in its workload, from 0
    redeployed: NDArray[np.bool_]  # by step, then workload
    classes: tuple[str, ...] = ()  # by workload. Without them, each is of the policy's default class

    @classmethod
    def of(cls, trace: Trace, node_size: tuple[int, int], seed: int, zones: int = 1) -> "Scenario":
        rng = np.random.default_rng([seed, 1])
        most = trace.replicas[FIRST_STEP:].max(axis=0)
        workload_of = np.repeat(np.arange(len(most)), most)
        ordinal_of = np.concatenate([np.arange(count) for count in most])
        redeployed = rng.random((trace.steps, len(most))) < REDEPLOY_CHANCE
        redeployed[: FIRST_STEP + 1] = False
        redeployed[:, trace.are(WorkloadKind.JOB)] = False
        return cls(trace, node_size, zones, seed, workload_of, ordinal_of, redeployed)

    def existing(self, step: int) -> NDArray[np.bool_]:
        """Which pods there are at this step, with a node or without."""
        exists: NDArray[np.bool_] = self.ordinal_of < self.trace.replicas[step][self.workload_of]
        return exists & (step >= FIRST_STEP)

    def ending(self, step: int) -> NDArray[np.bool_]:
        """Which pods are deleted as this step begins, by a scale-down, a Job's end or a rollout."""
        is_redeployed: NDArray[np.bool_] = self.redeployed[step][self.workload_of]
        return self.existing(step - 1) & (~self.existing(step) | is_redeployed)
