"""What a scenario asks of a cluster, and what it sees happen there."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from extender.lab import objects
from extender.lab.client import Json
from extender.policy.autoscaler import KEEP_NODE_KEYS
from extender.policy.pod_keys import PLACEHOLDER_KEY
from extender.quantity import parse_millicores

BACKGROUND = 0.05  # of every node, used by no pod
RESERVED_MILLICORES, GIB_A_CORE = 100, 4
_POLL_SECONDS = 0.5


class Pool(NamedTuple):
    """A node's price is in proportion to its cores."""

    zones: str = "a"
    cores: tuple[int, ...] = (4,)
    boot_seconds: float = 15
    first_nodes_expire: str = "Never"


class Site(Protocol):
    def now(self) -> float: ...

    def nodes(self) -> list[Json]: ...

    def pods(self) -> list[Json]: ...

    def node_metrics(self) -> list[Json]: ...

    async def open(self, pool: Pool, nodes: Sequence[tuple[str, int]]) -> None:
        """Makes nodes of these zones and cores. The autoscaler removes none until it is unleashed."""

    def unleash(self) -> None: ...

    def drift(self) -> None: ...

    def deploy(self, app: str, replicas: int, **keys: Any) -> None: ...

    def deploy_daemon(self, app: str, **keys: Any) -> None: ...

    def scale(self, app: str, replicas: int) -> None: ...


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def zone_of(node: Json) -> str:
    return str(node["metadata"]["labels"][objects.ZONE_LABEL])


def cores_of(node: Json) -> int:
    return round(parse_millicores(node["status"]["allocatable"]["cpu"]) / 1000)


def pool_node(name: str, zone: str, cores: int, **keys: Any) -> Json:
    allocatable = {"cpu": f"{1000 * cores - RESERVED_MILLICORES}m"}
    return objects.node(
        name, zone, cpu=str(cores), memory=f"{GIB_A_CORE * cores}Gi", allocatable=allocatable, **keys
    )


@dataclass
class Watcher:
    """Counts from its last `reset`."""

    site: Site
    added: dict[str, Json] = field(default_factory=dict)
    most_nodes: int = 0
    evictions: int = 0
    repeated_evictions: int = 0  # of a pod that was itself made since then
    longest_wait: float = 0.0
    dropped: set[str] = field(default_factory=set)  # added nodes that were kept, and then for a time were not
    _first_nodes: set[str] = field(default_factory=set)
    _first_pods: set[str] = field(default_factory=set)
    _seen_at: dict[str, float] = field(default_factory=dict)
    _kept: set[str] = field(default_factory=set)

    def reset(self) -> None:
        self._first_nodes, self._first_pods = (
            set(map(name_of, self.site.nodes())),
            set(map(name_of, self.pods())),
        )
        self._seen_at, self.added = dict.fromkeys(self._first_pods, self.site.now()), {}
        self.most_nodes = self.evictions = self.repeated_evictions = 0
        self.longest_wait = 0.0

    def pods(self) -> list[Json]:
        """Those of the workloads."""
        return [
            pod
            for pod in self.site.pods()
            if PLACEHOLDER_KEY not in pod["metadata"]["labels"]
            and "deletionTimestamp" not in pod["metadata"]
            and pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
        ]

    def waiting(self) -> list[Json]:
        return [pod for pod in self.pods() if not pod["spec"].get("nodeName")]

    def hottest(self) -> float:
        """Percent of CPU, among the nodes that have a pod of our scheduler."""
        ours = {
            p["spec"].get("nodeName")
            for p in self.pods()
            if p["spec"]["schedulerName"] == objects.SCHEDULER_NAME
        }
        sizes = {
            name_of(each): parse_millicores(each["status"]["allocatable"]["cpu"])
            for each in self.site.nodes()
        }
        used = {name_of(each): parse_millicores(each["usage"]["cpu"]) for each in self.site.node_metrics()}
        return max(
            (100 * used[name] / sizes[name] for name in ours & sizes.keys() & used.keys()), default=0.0
        )

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        ends_at = self.site.now() + seconds
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._look()
            if (holds := bool(condition())) or self.site.now() >= ends_at:
                return holds

    async def watch(self, seconds: float) -> None:
        await self.until(lambda: False, seconds)

    def _look(self) -> None:
        nodes, now = {name_of(each): each for each in self.site.nodes()}, self.site.now()
        self.added |= {name: each for name, each in nodes.items() if name not in self._first_nodes}
        self.most_nodes = max(self.most_nodes, len(nodes))
        kept = {
            name
            for name, each in nodes.items()
            if each["metadata"].get("annotations", {}).keys() & KEEP_NODE_KEYS.values()
        }
        self.dropped |= (self._kept - kept) & self.added.keys()
        self._kept, present = kept, set(map(name_of, self.pods()))
        gone = self._seen_at.keys() - present
        self.evictions += len(gone)
        self.repeated_evictions += len(gone - self._first_pods)
        self._seen_at = {name: self._seen_at.get(name, now) for name in present}
        waits = (now - self._seen_at.get(name_of(pod), now) for pod in self.waiting())
        self.longest_wait = max([self.longest_wait, *waits])
