"""Reads the scheduler's requests. Anything wrong raises Malformed before any state is touched."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from extender._native import wire
from extender.controllers.scheduling.binder import BindRequest
from extender.placement.preemption import Candidate
from extender.state.fields import (
    OBJECT_NAME,
    Json,
    Malformed,
    read_object,
    section,
    sections,
    text,
    whole_number,
)
from extender.state.pod_info import PodInfo, read_pod
from extender.state.pods import Pod

# As kube-scheduler writes it. A pod that a person has edited comes with its keys in another order.
_POD_IDENTITY = re.compile(
    rb'\{"Pod":\{"metadata":\{(?:"(?:name|generateName|namespace)":"[-.a-z0-9]++",)++'
    rb'"uid":"([-0-9a-f]++)","resourceVersion":"([0-9]++)"'
)


class ExtenderArgs(NamedTuple):
    """The body of filter and of prioritize."""

    pod: PodInfo
    names: wire.Names
    nodes: list[Json] | None  # the whole Nodes, when the scheduler sent those instead of names


class PreemptRequest(NamedTuple):
    pod: PodInfo
    candidates: dict[str, Candidate]  # by node


def read_request_pod(request: Json) -> PodInfo:
    if request.get("Pod") is None:
        raise Malformed("Pod is missing")
    pod = read_pod(section(request, "Pod", ""))
    if max(len(pod.name), len(pod.namespace)) > wire.LONGEST_NAME:
        raise Malformed(f"Pod.metadata has a name or namespace longer than {wire.LONGEST_NAME} characters")
    return pod


class OfferReader:
    """Decodes a pod only if the watch has not shown that version of it, and then once for both verbs."""

    def __init__(self, pods_by_uid: Mapping[str, Pod]) -> None:
        self._pods_by_uid = pods_by_uid
        self._last: tuple[bytes, PodInfo] | None = None

    def read(self, body: bytes) -> ExtenderArgs:
        cut = wire.cut_names(body)
        if cut is None:
            return decode_offer(body)
        rest, names = cut
        if identity := _POD_IDENTITY.match(rest):
            pod = self._pods_by_uid.get(identity[1].decode())
            if pod and pod.resource_version == identity[2].decode():
                return ExtenderArgs(pod.info, names, None)
        if self._last is None or self._last[0] != rest:
            try:
                self._last = rest, read_request_pod(orjson.loads(rest))
            except (orjson.JSONDecodeError, Malformed):
                return decode_offer(body)  # for the fault's place in the body as it was sent
        return ExtenderArgs(self._last[1], names, None)


def decode_offer(body: bytes) -> ExtenderArgs:
    """Reads any offer, with orjson alone."""
    request = read_object(body)
    pod = read_request_pod(request)
    names = request.get("NodeNames")
    if names is not None:
        if not isinstance(names, list):
            raise Malformed("NodeNames must be an array of strings")
        return ExtenderArgs(pod, _names(names, "NodeNames"), None)
    if request.get("Nodes") is None:
        raise Malformed("NodeNames or Nodes is needed")
    nodes = sections(section(request, "Nodes", ""), "items", "Nodes")
    names = [
        text(section(node, "metadata", "Nodes.items[]"), "name", "Nodes.items[].metadata") for node in nodes
    ]
    if not all(names):
        raise Malformed(f"Nodes.items[{names.index('')}].metadata.name is missing")
    return ExtenderArgs(pod, _names(names, "Nodes"), nodes)


def _names(names: Sequence[object], where: str) -> wire.Names:
    try:
        return wire.Names.of(names)
    except ValueError as error:
        raise Malformed(f"{where}: {error}") from None


def read_preempt(body: bytes) -> PreemptRequest:
    request = read_object(body)
    pod = read_request_pod(request)
    key = "NodeNameToVictims" if request.get("NodeNameToMetaVictims") is None else "NodeNameToMetaVictims"
    if key not in request:
        raise Malformed("NodeNameToMetaVictims or NodeNameToVictims is needed")
    by_node, candidates = section(request, key, ""), {}
    for node in by_node:
        if len(node) > wire.LONGEST_NAME:
            raise Malformed(f"{key} has a name that is longer than {wire.LONGEST_NAME} characters")
        entry, where = section(by_node, node, key), f"{key}.{node}"
        uids = tuple(_victim_uid(victim, f"{where}.Pods[]") for victim in sections(entry, "Pods", where))
        candidates[node] = Candidate(uids, whole_number(entry, "NumPDBViolations", where))
    return PreemptRequest(pod, candidates)


def _victim_uid(victim: Json, where: str) -> str:
    uid = text(victim, "UID", where) or text(section(victim, "metadata", where), "uid", f"{where}.metadata")
    if not uid:
        raise Malformed(f"{where} has no UID")
    return uid


def read_bind(body: bytes) -> BindRequest:
    request = read_object(body)
    values = []
    for key in ("PodNamespace", "PodName", "PodUID", "Node"):
        value = text(request, key, "")
        if not value:
            raise Malformed(f"{key} is missing")
        if key != "PodUID" and not OBJECT_NAME.fullmatch(value):
            raise Malformed(f"{key} is not a Kubernetes name")
        values.append(value)
    return BindRequest(*values)
