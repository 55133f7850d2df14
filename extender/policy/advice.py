"""Warnings about a policy that loads, but probably does not do what its author meant."""

import re
from collections.abc import Iterator

from extender.policy.amounts import show_ratio
from extender.policy.document import BUILT_IN_CLASSES, Policy, Prometheus, Queries, Slo, UsageSource
from extender.policy.errors import FieldError
from extender.policy.selector import Selector
from extender.policy.suggest import nearest

_LOW_CEILING = 0.2
_SOUNDS_SECRET = re.compile("api.?key|token|secret|password", re.IGNORECASE)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TEXT_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`|#.*""")


def policy_warnings(policy: Policy) -> Iterator[FieldError]:
    shadowed = _shadowed(policy.slos)
    for index, slo in enumerate(policy.slos):
        if policy.prometheus is None and _needs_prometheus(slo):
            yield FieldError(f"slos[{index}]", "has a query but no server to run it on; set prometheus.url")
        is_written = "selector" in slo.model_fields_set
        if slo.max_pods_per_zone and slo.selector == Selector() and (is_written or not slo.namespace):
            where = f"the namespace {slo.namespace}" if slo.namespace else "each namespace"
            message = f"is empty, so all the pods of {where} share one zone cap; give it matchLabels"
            yield FieldError(f"slos[{index}].selector", message)
        if earlier := shadowed.get(index):
            message = f"never applies, as {earlier.name} matches all its pods first; move it above that"
            yield FieldError(f"slos[{index}]", message)
        for tool in ("sloth", "pyrra"):
            if any("," in name for name in getattr(slo.error_budget, tool, ())):
                yield FieldError(f"slos[{index}].errorBudget.{tool}", "has a comma; write several as [a, b]")
    if policy.discovery.tools and policy.prometheus is None:
        yield FieldError("discovery", "has no server to read the budgets from; set prometheus.url")
    for name in policy.classes:
        if (meant := nearest(name, BUILT_IN_CLASSES, cutoff=0.8)) and meant not in name:
            message = f"is a new class, which leaves {meant} as it is; did you mean {meant}?"
            yield FieldError(f"classes.{name}", message)
    pools = {f"nodePools[{index}].classes": each.classes for index, each in enumerate(policy.node_pools)}
    holders = {"classes": policy.classes, **pools}
    for key, pod_class in ((f"{at}.{name}", each) for at in holders for name, each in holders[at].items()):
        for resource, ceiling in pod_class.max_utilization:
            if ceiling < _LOW_CEILING:
                message = f"is only {show_ratio(ceiling)}; it is a share of the node, not cores or bytes"
                yield FieldError(f"{key}.maxUtilization.{resource}", message)
    for index, pool in enumerate(policy.node_pools):
        labels = pool.node_selector.items()
        if first := next(
            (each for each in policy.node_pools[:index] if each.node_selector.items() <= labels), None
        ):
            message = f"never applies, as {first.name} matches all its nodes first; move it above that"
            yield FieldError(f"nodePools[{index}]", message)
    for key, query in _queries(policy):
        if query and (slip := _unbalanced(query)):
            yield FieldError(key, f"is not valid PromQL: {slip}")
    if policy.prometheus:
        yield from _server_warnings(policy, policy.prometheus)
    usage = policy.utilization
    if usage.queries != Queries() and usage.source is not UsageSource.PROMETHEUS:
        yield FieldError("utilization.queries", "has no effect; set utilization.source to Prometheus")
    if usage.stale_after <= usage.interval:
        yield FieldError(
            "utilization.staleAfter", "lets samples go stale between polls; set it above interval"
        )


def _server_warnings(policy: Policy, server: Prometheus) -> Iterator[FieldError]:
    if server.cert_file and not server.url.startswith("https:"):
        yield FieldError("prometheus.certFile", "has no effect; give prometheus.url an https address")
    for name in filter(_SOUNDS_SECRET.search, server.headers):
        message = "looks like a secret, which whoever reads the policy can see; use headerFiles"
        yield FieldError(f"prometheus.headers.{name}", message)
    for key, query in _queries(policy):
        if query and (unused := [label for label in server.matchers if label not in query]):
            message = f"is sent as written, without prometheus.matchers; select {unused[0]} in it yourself"
            yield FieldError(key, message)


def _queries(policy: Policy) -> Iterator[tuple[str, str | None]]:
    for key, query in policy.utilization.queries.model_dump(by_alias=True, exclude={"node_label"}).items():
        yield f"utilization.queries.{key}", query
    yield from ((f"nodeSignals[{index}].query", each.query) for index, each in enumerate(policy.node_signals))
    for index, slo in enumerate(policy.slos):
        parts = {
            "latency": slo.latency,
            "throughput": slo.throughput,
            "burnRate": slo.burn_rate,
            "errorBudget": slo.error_budget,
        }
        yield from ((f"slos[{index}].{key}.query", part.query) for key, part in parts.items() if part)


def _unbalanced(query: str) -> str:
    """Only brackets and quotes are checked, since each store has its own dialect."""
    opened: list[str] = []
    for mark in re.findall(r"""[][(){}"'`]""", _TEXT_OR_COMMENT.sub("", query)):
        if mark in _CLOSERS:
            opened.append(mark)
        elif mark in "\"'`":
            return f"a {mark} is never closed"
        elif not opened or _CLOSERS[opened.pop()] != mark:
            return f"a {mark} closes nothing, or the wrong bracket"
    return f"a {opened[-1]} is never closed" if opened else ""


def _needs_prometheus(slo: Slo) -> bool:
    budget = slo.error_budget
    has_query = any(part and part.query for part in (slo.latency, slo.throughput, slo.burn_rate, budget))
    return has_query or bool(budget and (budget.sloth or budget.pyrra))


def _shadowed(slos: tuple[Slo, ...]) -> dict[int, Slo]:
    """By index, the first earlier SLO that matches all of one's pods.

    An SLO covers only those that have all its terms. So it is filed under one of them, the least used,
    which spares comparing every pair.
    """
    filed: dict[tuple[str | None, object], list[int]] = {}
    shadowed = {}
    for index, slo in enumerate(slos):
        terms: list[object] = [*slo.selector.match_labels.items(), *slo.selector.match_expressions]
        places = [(namespace, term) for namespace in {None, slo.namespace} for term in (None, *terms)]
        candidates = sorted(earlier for place in places for earlier in filed.get(place, ()))
        if first := next((slos[each] for each in candidates if _covers(slos[each], slo)), None):
            shadowed[index] = first
        else:
            term = min(terms, key=lambda term: len(filed.get((slo.namespace, term), ())), default=None)
            filed.setdefault((slo.namespace, term), []).append(index)
    return shadowed


def _covers(earlier: Slo, later: Slo) -> bool:
    return (
        earlier.namespace in (None, later.namespace)
        and (earlier.namespace_selector.is_empty or earlier.namespace_selector == later.namespace_selector)
        and earlier.selector.match_labels.items() <= later.selector.match_labels.items()
        and all(each in later.selector.match_expressions for each in earlier.selector.match_expressions)
    )
