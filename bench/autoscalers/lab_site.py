"""A lab with a real autoscaler. Its kwok provider only creates Node objects, so we play their kubelets."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from bench.autoscalers.scenarios import POLICY
from bench.autoscalers.site import BACKGROUND, Pool, cores_of, name_of, pool_node, zone_of
from extender.lab import objects
from extender.lab.client import Json, path_of
from extender.lab.cluster import Lab
from extender.lab.errors import LabApiError
from extender.lab.informer import Informer
from extender.lab.waiting import wait_for

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class LabSite:
    def __init__(self, lab: Lab, program: Path) -> None:
        self.lab, self.api, self.program, self.pool = lab, lab.api, program, Pool()
        self._booted: set[str] = set()
        self._nodes, self._pods = Informer(lab.api, "Node", self._register), Informer(lab.api, "Pod")
        for name in ("slo-system", "daemons"):
            lab.api.create(objects.namespace(name))
        lab.api.create(objects.policy_config_map(yaml.safe_dump(POLICY), namespace="slo-system"))
        lab.start_controllers()
        extender = lab.start_extender("--policy-configmap=slo-system/slo-policy")
        config = lab.scheduler_config(extender.url)
        lab.start_scheduler(config)

    def close(self) -> None:
        self._nodes.close()
        self._pods.close()

    def now(self) -> float:
        return time.monotonic()

    def nodes(self) -> list[Json]:
        return self._nodes.items()

    def pods(self) -> list[Json]:
        return self._pods.items()

    def node_metrics(self) -> list[Json]:
        return self.lab.usage.node_metrics()

    async def open(self, pool: Pool, nodes: Sequence[tuple[str, int]]) -> None:
        self.pool = pool
        self.install(nodes)
        wait_for(
            lambda: sum(not each["spec"].get("taints") for each in self.nodes()) == len(nodes),
            "the nodes",
            180,
        )

    def install(self, nodes: Sequence[tuple[str, int]]) -> None:
        raise NotImplementedError

    def unleash(self) -> None:
        raise NotImplementedError

    def drift(self) -> None:
        raise NotImplementedError

    def deploy(self, app: str, replicas: int, **keys: Any) -> None:
        self.api.create(objects.deployment(objects.pod(app, **keys), replicas))

    def deploy_daemon(self, app: str, **keys: Any) -> None:
        self.lab.start_scheduler(self.lab.stock_scheduler_config())
        self.api.create(objects.daemon_set(objects.pod(app, "daemons", **keys)))

    def scale(self, app: str, replicas: int) -> None:
        self.api.patch("Deployment", app, "default", {"spec": {"replicas": replicas}})

    def _register(self, node: Json) -> None:
        if (name := name_of(node)) not in self._booted:
            self._booted.add(name)
            self.lab.usage.set_background(name, cpu=BACKGROUND, memory=BACKGROUND)
            is_booting = NOT_READY["key"] in (each["key"] for each in node["spec"].get("taints", ()))
            timer = threading.Timer(self.pool.boot_seconds * is_booting, self._boot, (node, is_booting))
            timer.daemon = True
            timer.start()

    def _boot(self, node: Json, is_tainted: bool) -> None:
        name = name_of(node)
        with suppress(LabApiError):  # it was removed meanwhile
            status = pool_node(name, zone_of(node), cores_of(node))["status"]
            ready = {"capacity": status["capacity"], "conditions": status["conditions"]}
            self.api.request("PATCH", f"{path_of('Node', name)}/status", {"status": ready})
            self.api.patch("Node", name, None, self.joined(name, is_tainted))

    def joined(self, name: str, is_tainted: bool) -> Json:
        """The patch for a node that has become Ready."""
        return {}
