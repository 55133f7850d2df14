"""The life of every pod, from the API server's store.

Each write to etcd takes the next revision. So revisions order events with no clock, and a missing one
shows a gap.
"""

import base64
import gzip
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from bench.chaos.checker.rules import (
    CAP_KEY,
    CARELESS_NAMESPACE,
    CLASS_KEY,
    CLASSES,
    PLACEHOLDER_KEY,
    POOL_KEY,
    RELEASED_KEY,
    REPLACES_KEY,
    REVISION_KEY,
    SCHEDULER_NAME,
    SLO_CAPS,
    Class,
    Finding,
    Pair,
)
from bench.chaos.checker.units import amounts, moment

Json = dict[str, Any]
NEVER = math.inf
_ZONE = "topology.kubernetes.io/zone"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_MARKS = ("slo-extender.io/", "karpenter.sh/")


class Node(NamedTuple):
    name: str
    zone: str
    pool: str
    size: Pair
    marks: tuple[str, ...]  # the keys of the labels and annotations that an extender wrote


class Move(NamedTuple):
    """As stored in the status ConfigMap."""

    revision: int
    at: float
    destination: str


@dataclass
class Period:
    """In revisions."""

    since: int
    until: float = NEVER


@dataclass(slots=True, eq=False)
class Pod:
    uid: str
    name: str
    app: str
    revision: str
    rules: Class
    cap: int | None
    request: Pair
    pool: str
    daemon_on: str  # the node that a DaemonSet made it for
    claim: str
    is_ours: bool  # else the default scheduler's, because the webhook did not answer
    is_returning: bool  # its volume was placed before the pod was made, or in a bypass
    # The revisions at which each thing happened.
    created: int
    bound: float = NEVER
    started: float = NEVER
    leaving: float = NEVER
    gone: float = NEVER
    evicted: float = NEVER
    surges: list[Period] = field(default_factory=list)  # the times for which it was released
    node: str = ""
    bound_seen_at: float = NEVER  # by the clock, some time after the write
    started_at: float = NEVER  # as its kubelet says
    gone_seen_at: float = NEVER
    was_tried: bool = False
    replaces: "Pod | None" = None  # the predecessor that its Binding names

    @property
    def group(self) -> tuple[str, str]:
        return self.app, self.revision

    def is_released(self, revision: float) -> bool:
        return any(each.since <= revision < each.until for each in self.surges)

    @property
    def is_pending(self) -> bool:
        return self.bound == self.leaving == NEVER


class History:
    def __init__(self) -> None:
        self.revision = 1  # that of an empty etcd
        self.gaps: list[Finding] = []
        self.nodes: dict[str, Node] = {}
        self.live: dict[str, Pod] = {}  # by name
        self.binds: list[Pod] = []  # in order
        self.moved_at = 0.0  # when a pod was last seen to be bound or gone
        self.volume_zones: dict[str, str] = {}  # by claim
        self.evictions: list[Pod] = []  # in order
        self.moves: dict[str, Move] = {}  # the last before its eviction, by the pod's UID
        self.placeholders: dict[str, int] = {}  # those that exist, with the revision that made them
        self.placeholder_counts: list[int] = []  # how many there were as each was made
        self.bound_placeholders: dict[str, int] = {}
        self.marks_made = self.careless_writes = 0
        # The faults add these before they begin.
        self.bypasses: list[Period] = []
        self.outages: list[Period] = []
        self._placed_claims: set[str] = set()
        self._bound: dict[str, Pod] = {}  # by UID

    def add(self, revision: int, key: str, value: bytes | None, now: float) -> None:
        if revision not in (self.revision, self.revision + 1):
            self.gaps.append(Finding("history", f"revision {revision} came after {self.revision}"))
        kind = key.removeprefix("/registry/").partition("/")[0]
        if key.startswith(f"/registry/pods/{CARELESS_NAMESPACE}/"):
            self.careless_writes += 1  # the rules are checked for everyone else
        elif value is None:
            if kind == "pods":
                name = key.rpartition("/")[2]
                self.placeholders.pop(name, None)
                if pod := self.live.pop(name, None):
                    pod.leaving, pod.gone = min(pod.leaving, revision), revision
                    self.moved_at = pod.gone_seen_at = now
        elif kind == "pods":
            self._add_pod(orjson.loads(value), revision, now)
        elif kind == "minions":
            self._add_node(orjson.loads(value))
        elif kind == "persistentvolumes":
            spec = orjson.loads(value)["spec"]
            (term,) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
            self.volume_zones[spec["claimRef"]["name"]] = term["matchExpressions"][0]["values"][0]
        elif kind == "persistentvolumeclaims":
            self._add_claim(orjson.loads(value)["metadata"], revision)
        elif kind == "configmaps" and key.endswith("-status"):
            self._add_moves(orjson.loads(value), revision)
        self.revision = revision

    def is_bypassed(self, revision: float) -> bool:
        return any(each.since < revision <= each.until for each in self.bypasses)

    def was_checked(self, pod: Pod) -> bool:
        """Whether only an extender can have bound it."""
        return pod.is_ours and not self.is_bypassed(pod.bound)

    def zone_of(self, pod: Pod) -> str:
        return self.nodes[pod.node].zone

    def _add_node(self, node: Json) -> None:
        name, labels = node["metadata"]["name"], node["metadata"]["labels"]
        marks = tuple(
            key for key in labels | node["metadata"].get("annotations", {}) if key.startswith(_MARKS)
        )
        size = amounts(node["status"]["allocatable"])
        self.marks_made += len(set(marks).difference(self.nodes[name].marks if name in self.nodes else ()))
        self.nodes[name] = Node(name, labels[_ZONE], labels[POOL_KEY], size, marks)

    def _add_claim(self, metadata: Json, revision: int) -> None:
        name = metadata["name"]
        if _SELECTED_NODE in metadata.get("annotations", {}) and name not in self._placed_claims:
            self._placed_claims.add(name)
            for pod in self.live.values() if self.is_bypassed(revision) else ():
                pod.is_returning |= pod.claim == name

    def _add_moves(self, config_map: Json, revision: int) -> None:
        packed = config_map.get("binaryData", {}).get("rebalancing.gz")
        stored = (
            gzip.decompress(base64.b64decode(packed))
            if packed
            else config_map.get("data", {}).get("rebalancing")
        )
        for move in orjson.loads(stored or "{}").get("moves", ()):
            pod, known = self.live.get(move["pod"]), self.moves.get(move["uid"])
            if pod and pod.evicted == NEVER and (known is None or known.at != move["at"]):
                self.moves[move["uid"]] = Move(revision, move["at"], move.get("destination", ""))

    def _add_placeholder(self, name: str, spec: Json, revision: int) -> None:
        if self.placeholders.setdefault(name, revision) == revision:
            self.placeholder_counts.append(len(self.placeholders))
        if spec.get("nodeName"):
            self.bound_placeholders.setdefault(name, revision)

    def _add_pod(self, stored: Json, revision: int, now: float) -> None:
        metadata, status = stored["metadata"], stored["status"]
        if PLACEHOLDER_KEY in metadata["labels"]:
            self._add_placeholder(metadata["name"], stored["spec"], revision)
            return
        if metadata["name"] not in self.live:
            self.live[metadata["name"]] = self._new_pod(metadata, stored["spec"], revision)
        pod = self.live[metadata["name"]]
        if RELEASED_KEY not in metadata["labels"] and pod.is_released(revision):
            pod.surges[-1].until = revision
        elif RELEASED_KEY in metadata["labels"] and not pod.is_released(revision):
            pod.surges.append(Period(revision))
        pod.was_tried = bool(status.get("conditions"))
        reasons = [each.get("reason") for each in status.get("conditions", ())]
        if pod.evicted == NEVER and "EvictionByEvictionAPI" in reasons:
            pod.evicted = revision
            self.evictions.append(pod)
        if "deletionTimestamp" in metadata:
            pod.leaving = min(pod.leaving, revision)
        if not pod.node and (node := stored["spec"].get("nodeName")):
            pod.node, pod.bound, pod.bound_seen_at = node, revision, now
            pod.replaces = self._bound.get(metadata.get("annotations", {}).get(REPLACES_KEY))
            self._bound[pod.uid] = pod
            self.binds.append(pod)
            self.moved_at = now
        if pod.started == NEVER and status["phase"] == "Running":
            pod.started, pod.started_at = revision, moment(status["startTime"])

    def _new_pod(self, metadata: Json, spec: Json, revision: int) -> Pod:
        labels = metadata["labels"]
        claims = (volume["persistentVolumeClaim"]["claimName"] for volume in spec.get("volumes", ()))
        claim, daemon_on = next(claims, ""), ""
        if any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ())):
            affinity = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            daemon_on = affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
        return Pod(
            uid=metadata["uid"],
            name=metadata["name"],
            app=labels["app"],
            revision=labels.get(REVISION_KEY, ""),
            rules=CLASSES[labels[CLASS_KEY]],
            cap=SLO_CAPS.get(labels["app"]) or (int(labels[CAP_KEY]) if CAP_KEY in labels else None),
            request=amounts(spec["containers"][0]["resources"]["requests"]),
            pool=spec["nodeSelector"][POOL_KEY],
            daemon_on=daemon_on,
            claim=claim,
            is_ours=spec["schedulerName"] == SCHEDULER_NAME,
            is_returning=claim in self._placed_claims,
            created=revision,
        )
