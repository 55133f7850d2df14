"""Faults that no single value shows: unknown keys, and rules that span keys.

They read the document as typed, so they are reported together with errors in its values.
"""

import re
from collections.abc import Iterator
from functools import cache

from extender.policy.document import BUILT_IN_CLASSES, Policy, UsageSource
from extender.policy.errors import FieldError, KeyPath, error_at
from extender.policy.schema import ListOf, MapOf, PolicyKey, Shape, every_key, section_keys
from extender.policy.suggest import choices, fold, nearest, printable

MAX_NODE_POOLS = 32  # each is evaluated apart for every pod
_CREDENTIALS = ("password", "token", "bearertoken", "apikey", "authorization")
_SECRET_HEADERS = ("authorization", "proxy-authorization", "cookie")
_OWN_HEADERS = ("content-type", "content-length", "content-encoding", "transfer-encoding", "connection")


@cache
def _homes() -> dict[str, list[str]]:
    homes: dict[str, list[str]] = {}
    for path, _ in every_key(section_keys(Policy)):
        homes.setdefault(path.rpartition(".")[2], []).append(path)
    return homes


def _fix_for_key(typed: str, path: KeyPath, known: dict[str, PolicyKey]) -> str:
    name = re.split("[:=]", typed)[0]
    if fold(name) in _CREDENTIALS:
        return "credentials live in files: use prometheus.bearerTokenFile or basicAuth.passwordFile"
    if name in known:
        return f"write a colon and a space after {name}"
    if path and path[-1] == "selector" and not nearest(name, known) and name not in _homes():
        return "labels go under matchLabels"
    elsewhere = None if nearest(name, known, cutoff=0.85) else nearest(name, _homes(), cutoff=0.85)
    if elsewhere is None:
        return choices(name, known)
    homes = [home for home in _homes()[elsewhere] if path and home.startswith(str(path[0]))]
    places = " or ".join(home if "." in home else "the top level" for home in homes or _homes()[elsewhere])
    guess = nearest(name, known, cutoff=0.7)
    return (f"did you mean {guess}? Otherwise " if guess else "") + f"{elsewhere} belongs at {places}"


def unknown_keys(value: object, shape: Shape, path: KeyPath = ()) -> Iterator[FieldError]:
    if isinstance(shape, ListOf) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_keys(item, shape.item, (*path, index))
    elif isinstance(shape, MapOf) and isinstance(value, dict):
        for name, item in value.items():
            yield from unknown_keys(item, shape.item, (*path, name))
    elif isinstance(shape, dict) and isinstance(value, dict):
        for name, item in value.items():
            if name in shape:
                yield from unknown_keys(item, shape[name].shape, (*path, name))
            else:
                yield error_at((*path, name), f"is not a known key; {_fix_for_key(name, path, shape)}")


def _section(value: object) -> dict[str, object]:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else {}


def _entries(document: dict[str, object], key: str) -> list[dict[str, object]]:
    return list(map(_section, listed)) if isinstance(listed := document.get(key), list) else []


def _repeated_names(key: str, entries: list[dict[str, object]]) -> Iterator[FieldError]:
    first_use: dict[str, int] = {}
    for index, entry in enumerate(entries):
        name = entry.get("name")
        if isinstance(name, str) and (first := first_use.setdefault(name.strip(), index)) != index:
            yield error_at((key, index, "name"), f"is also the name of {key}[{first}]; rename one")


def conflicts(document: dict[str, object]) -> Iterator[FieldError]:
    given, slos, pools = document.get("classes"), _entries(document, "slos"), _entries(document, "nodePools")

    classes: dict[str, None] = {}
    for name in given if isinstance(given, dict) else ():
        if name.strip().lower() in classes:
            yield error_at(("classes", name), "is given twice, as case is ignored in class names; keep one")
        classes[name.strip().lower()] = None
    classes = dict.fromkeys([*BUILT_IN_CLASSES, *classes])
    uses: list[tuple[KeyPath, object]] = [(("defaultClass",), document.get("defaultClass"))]
    uses += [(("slos", index, "class"), slo.get("class")) for index, slo in enumerate(slos)]
    canary = _section(document.get("canary"))
    holders: list[tuple[KeyPath, dict[str, object]]] = [(("canary",), canary)]
    holders += [(("nodePools", index), pool) for index, pool in enumerate(pools)]
    for path, holder in holders:
        if isinstance(changed := holder.get("classes"), dict):
            uses += [((*path, "classes", name), name) for name in changed]
    if (
        canary
        and sum(map(bool, (canary.get("share"), canary.get("nodeSelector"), "selector" in canary))) != 1
    ):
        yield FieldError("canary", "takes one of share, selector and nodeSelector; give exactly one")
    elif "namespace" in canary and "selector" not in canary:
        yield FieldError(
            "canary.namespace", "limits only a selector; remove it, or choose the pods by selector"
        )
    for index, pool in enumerate(pools):
        for name, body in _section(pool.get("classes")).items():
            if "namespaceSelector" in _section(body):
                path = ("nodePools", index, "classes", name, "namespaceSelector")
                yield error_at(path, "cannot differ by node; set it under the policy's classes")
    if len(pools) > MAX_NODE_POOLS:
        yield FieldError("nodePools", f"has over {MAX_NODE_POOLS} entries; let alike pools share a label")
    yield from _repeated_names("nodePools", pools)
    for path, used in uses:
        if isinstance(used, str) and used.strip().lower() not in classes:
            hint = choices(used, map(printable, classes))
            yield error_at(path, f"names no class; {hint}, or one that you add under classes")

    yield from _repeated_names("slos", slos)
    for index, slo in enumerate(slos):
        budget = _section(slo.get("errorBudget"))
        if "query" in budget and (budget.get("sloth") or budget.get("pyrra")):
            message = "takes a query or IDs from Sloth and Pyrra, not both; remove one"
            yield error_at(("slos", index, "errorBudget"), message)

    source = _section(document.get("utilization")).get("source")
    if fold(str(source)) == fold(UsageSource.PROMETHEUS) and document.get("prometheus") is None:
        yield FieldError(
            "prometheus.url", "is needed by utilization.source: Prometheus; add the server's address"
        )
    yield from _server_conflicts(_section(document.get("prometheus")))
    if signals := _entries(document, "nodeSignals"):
        yield from _signal_conflicts(signals)
        if document.get("prometheus") is None:
            yield FieldError("prometheus.url", "is needed by nodeSignals; add the server's address")


def _signal_conflicts(signals: list[dict[str, object]]) -> Iterator[FieldError]:
    yield from _repeated_names("nodeSignals", signals)
    for index, signal in enumerate(signals):
        if ("query" in signal) == ("preset" in signal):
            yield error_at(("nodeSignals", index), "takes one of query and preset; give exactly one")


def _server_conflicts(server: dict[str, object]) -> Iterator[FieldError]:
    if server.keys() >= {"bearerTokenFile", "basicAuth"}:
        yield FieldError("prometheus.basicAuth", "cannot be used with bearerTokenFile; keep one")
    if "keyFile" in server and "certFile" not in server:
        yield FieldError("prometheus.certFile", "is needed by keyFile; add the client certificate's file")
    if "__name__" in _section(server.get("matchers")):
        yield FieldError("prometheus.matchers.__name__", "is the metric's name, not a label; remove it")
    login = server.keys() & {"basicAuth", "bearerTokenFile"}
    set_by = {"authorization": min(login)} if login else {}
    for key in ("headers", "headerFiles"):
        for typed in _section(server.get(key)):
            path, name = ("prometheus", key, typed), typed.strip().lower()
            if name in _OWN_HEADERS:
                yield error_at(path, "is set by the extender itself; remove it")
            elif key == "headers" and name in _SECRET_HEADERS:
                yield error_at(path, "is a credential; put it in a file, and name that under headerFiles")
            elif name in set_by:
                yield error_at(path, f"is also set by prometheus.{set_by[name]}; keep one")
            set_by[name] = key


def crossed_bounds(policy: Policy) -> Iterator[FieldError]:
    """These need the values themselves, defaults included, so they are checked on a valid document."""
    calibration, taint = policy.calibration, policy.hot_node_taint
    if calibration.ceiling.min > (calibration.ceiling.max or 1):
        yield FieldError("calibration.ceiling.min", "is over calibration.ceiling.max; lower it")
    if calibration.spread_strength.min > calibration.spread_strength.max:
        yield FieldError("calibration.spreadStrength.min", "is over calibration.spreadStrength.max; lower it")
    if taint.below >= taint.above:
        yield FieldError(
            "hotNodeTaint.below", "must be under hotNodeTaint.above, or taints would flap; lower it"
        )
