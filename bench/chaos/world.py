"""The nodes and the policy of a run."""

import math
import random
import time

import yaml

from bench.chaos.checker import rules
from extender.lab import objects
from extender.lab.client import Json
from extender.lab.cluster import Lab

NAMESPACE, OWN_NAMESPACE = "default", "kube-system"
GENERAL, EDGE, LARGE = "general", "edge", "large"
# The DaemonSet runs on the edge nodes, which are always hot. Only large pods use the idle ones.
_POOLS = {GENERAL: 45, EDGE: 3, LARGE: 3}
_NODE_CORES = 8
_HOT_SHARE = 0.2
_DRIFTS_BEFORE_FIRST_WAVE = 15
_DRIFTS_BETWEEN_WAVES = 150
_WAVE_SECONDS = 5


def policy() -> Json:
    def shares(pair: rules.Pair) -> Json:
        return {"cpu": f"{pair[0]:.0%}", "memory": f"{pair[1]:.0%}"}

    return {
        "classes": {
            name: {
                "maxUtilization": shares(each.ceiling),
                "relaxAfter": "never" if each.relax_after == math.inf else f"{each.relax_after}s",
                "strategy": each.strategy,
            }
            for name, each in rules.CLASSES.items()
        },
        "slos": [
            {"name": app, "selector": {"matchLabels": {"app": app}}, "maxPodsPerZone": cap}
            for app, cap in rules.SLO_CAPS.items()
        ],
        "utilization": {
            "interval": "1s",
            "warmUp": f"{rules.WARM_UP}s",
            "timeout": "10s",
            "staleAfter": f"{rules.STALE_AFTER}s",
        },
        "relaxLimit": shares(rules.RELAX_LIMIT),
        # Binpack presses hardest on the ceilings, so it must last the whole run.
        "attainment": {"autoSwitch": False},
        "zoneOutage": {"after": "1s", "widen": "All"},
        "rebalance": {
            "enabled": True,
            "after": f"{rules.MOVE_AFTER}s",
            "minPodAge": "0s",
            "maxPerNode": rules.MAX_PER_NODE,
            "maxConcurrent": rules.MAX_CONCURRENT,
            "maxPerHour": rules.MAX_PER_HOUR,
        },
        # Its placeholders need a label on the nodes, so it has the more to leave behind.
        "autoscaler": {"kind": "Karpenter", "after": "2s", "maxPlaceholders": rules.MAX_PLACEHOLDERS},
    }


def policy_config_map(document: Json | str) -> Json:
    text = document if isinstance(document, str) else yaml.safe_dump(document)
    return objects.policy_config_map(text, namespace=OWN_NAMESPACE)


class Nodes:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.changed_at = 0.0
        self._usage = lab.usage
        self._random = random.Random(f"nodes {seed}")
        self._drifts_to_wave, self._wave_ends_at = _DRIFTS_BEFORE_FIRST_WAVE, math.inf
        self.general = [f"{GENERAL}-{number}" for number in range(_POOLS[GENERAL])]
        for pool, count in _POOLS.items():
            for number in range(count):
                name, labels = f"{pool}-{number}", {rules.POOL_KEY: pool}
                lab.api.create(
                    objects.node(
                        name, "abc"[number % rules.ZONES], cpu=str(_NODE_CORES), memory="32Gi", labels=labels
                    )
                )
                self._usage.set_background(name, cpu=0.93 if pool == EDGE else 0.05, memory=0.05)
        for name in self.general:
            self._draw_load(name)

    def drift(self) -> None:
        """One node's other tenants change. Now and then all run hot, so that pods wait and relax."""
        self._drifts_to_wave -= 1
        if not self._drifts_to_wave:
            self._set_all(0.77)
            self._wave_ends_at = time.monotonic() + _WAVE_SECONDS
        elif self._drifts_to_wave > 0:
            self._draw_load(self._random.choice(self.general))
        elif time.monotonic() > self._wave_ends_at:
            self._drifts_to_wave = _DRIFTS_BETWEEN_WAVES
            for name in self.general:
                self._draw_load(name)

    def heat(self) -> None:
        self._set_all(0.95)

    def cool(self) -> None:
        self._set_all(0.3)

    def heat_just_over(self, name: str, ceiling: float, cores_of_pods: float) -> None:
        """By so little that moving one pod cools it. The rebalancer leaves a hotter node alone."""
        background = max(ceiling + 0.01 - cores_of_pods / _NODE_CORES, 0)
        self._usage.set_background(name, cpu=background, memory=0.1)

    def _set_all(self, cpu: float) -> None:
        for name in self.general:
            self._usage.set_background(name, cpu=cpu, memory=0.3)
        self.changed_at = time.time()

    def _draw_load(self, name: str) -> None:
        draw = self._random.uniform
        cpu = draw(0.74, 0.92) if self._random.random() < _HOT_SHARE else draw(0.2, 0.6)
        self._usage.set_background(name, cpu=cpu, memory=draw(0.2, 0.6))
