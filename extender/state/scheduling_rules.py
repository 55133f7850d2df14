"""A pod's tolerations, affinities and spread constraints, parsed once for all pods that have the same."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson

from extender.state.fields import Json, Malformed, section, sections, text, whole_number
from extender.state.limits import MAX_POD_TERMS, MAX_RULE_BYTES, MAX_RULES, Limits
from extender.state.node_info import PREFER_NO_SCHEDULE, Taint
from extender.state.selectors import (
    ANY_NODE,
    Expressions,
    as_integer,
    read_label_selector,
    read_labels,
    read_node_term,
    read_node_terms,
    read_strings,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_FIELDS = ("tolerations", "nodeSelector", "affinity", "topologySpreadConstraints")
_SPEC, _AFFINITY = "Pod.spec", "Pod.spec.affinity"


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Exists"
    value: str = ""
    effect: str = ""
    seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)
        found, bound = as_integer(taint.value), as_integer(self.value)
        return (
            found is not None
            and bound is not None
            and (found > bound if self.operator == "Gt" else found < bound)
        )


class PodAffinityTerm(NamedTuple):
    selector: Expressions | None
    topology_key: str = ""
    namespaces: frozenset[str] = frozenset()  # with neither this nor the next, the pod's own
    namespace_selector: Expressions | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()
    weight: int = 1  # in the scheduler's score; negative for anti-affinity

    @property
    def is_in_own_namespace(self) -> bool:
        return not self.namespaces and self.namespace_selector is None


class SpreadConstraint(NamedTuple):
    selector: Expressions | None
    topology_key: str
    max_skew: int
    min_domains: int
    match_label_keys: tuple[str, ...]
    honors_node_affinity: bool
    honors_taints: bool


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class SchedulingRules:
    written: bytes = b"{}"  # as JSON
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Expressions = ()
    node_affinity: tuple[Expressions, ...] = ANY_NODE
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()  # those that filter
    soft_spread: tuple[SpreadConstraint, ...] = ()
    preferred_nodes: tuple[tuple[int, Expressions], ...] = ()  # with their weights
    preferred: tuple[PodAffinityTerm, ...] = ()
    scoring_terms: tuple[PodAffinityTerm, ...] = ()  # by which the pod changes the scores of others
    has_preferences: bool = False  # about where it goes itself

    @property
    def depends_on_pods(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spread)

    def tolerates(self, taint: Taint) -> bool:
        return any(each.tolerates(taint) for each in self.tolerations)

    def refusing(self, taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
        """Returns the taints that keep the pod off a node."""
        return tuple(
            each for each in taints if each.effect != PREFER_NO_SCHEDULE and not self.tolerates(each)
        )


NO_RULES = SchedulingRules()
# In place of rules that are past our limits. They refuse no node, and may change any score in the namespace.
UNREAD_RULES = SchedulingRules(
    tolerations=(Toleration(),), scoring_terms=(PodAffinityTerm(()),), has_preferences=True
)
_in_use: WeakValueDictionary[bytes, SchedulingRules] = WeakValueDictionary({NO_RULES.written: NO_RULES})


def read_rules(spec: Json, limits: Limits | None = None) -> SchedulingRules:
    """Raises Malformed. Give the limits for any pod that we did not make."""
    try:
        written = orjson.dumps({key: spec[key] for key in _FIELDS if spec.get(key)})
    except orjson.JSONEncodeError as error:  # only a manifest from a file can have such a value
        raise Malformed(
            f"{_SPEC} has a bad value in its tolerations, nodeSelector or affinity: {error}"
        ) from None
    if (found := _in_use.get(written)) is None:
        if limits and (len(written) > MAX_RULE_BYTES or written.count(b"{") > MAX_RULES):
            limits.note(f"over {MAX_RULES} rules or {MAX_RULE_BYTES // 1024} KiB of tolerations and affinity")
            return UNREAD_RULES
        found = _parse(bytes(memoryview(written)), spec)  # orjson's buffer has a kilobyte to spare
        if limits and len(found.affinity + found.anti_affinity + found.spread) > MAX_POD_TERMS:
            limits.note(f"over {MAX_POD_TERMS} required pod affinity terms and spread constraints")
            return UNREAD_RULES
        _in_use[found.written] = found
    return found


def _parse(written: bytes, spec: Json) -> SchedulingRules:
    affinity = section(spec, "affinity", _SPEC)
    nodes, towards, away = (
        section(affinity, key, _AFFINITY) for key in ("nodeAffinity", "podAffinity", "podAntiAffinity")
    )
    here, there = f"{_AFFINITY}.podAffinity", f"{_AFFINITY}.podAntiAffinity"
    required = tuple(_read_term(each, here) for each in sections(towards, REQUIRED, here))
    preferred = tuple(
        _read_term(section(each, "podAffinityTerm", where), where)._replace(
            weight=sign * whole_number(each, "weight", where)
        )
        for holder, where, sign in ((towards, here, 1), (away, there, -1))
        for each in sections(holder, PREFERRED, where)
    )
    spreads, on_nodes = sections(spec, "topologySpreadConstraints", _SPEC), f"{_AFFINITY}.nodeAffinity"
    hard = tuple(_read_spread(each) for each in spreads if each.get("whenUnsatisfiable") != "ScheduleAnyway")
    soft = tuple(_read_spread(each) for each in spreads if each.get("whenUnsatisfiable") == "ScheduleAnyway")
    preferred_nodes = tuple(
        (
            whole_number(each, "weight", on_nodes),
            read_node_term(section(each, "preference", on_nodes), on_nodes),
        )
        for each in sections(nodes, PREFERRED, on_nodes)
    )
    return SchedulingRules(
        written=written,
        tolerations=tuple(map(_read_toleration, enumerate(sections(spec, "tolerations", _SPEC)))),
        node_selector=read_labels(spec, "nodeSelector", _SPEC),
        node_affinity=read_node_terms(nodes, REQUIRED, on_nodes),
        affinity=required,
        anti_affinity=tuple(_read_term(each, there) for each in sections(away, REQUIRED, there)),
        spread=hard,
        soft_spread=soft,
        preferred_nodes=preferred_nodes,
        preferred=preferred,
        scoring_terms=preferred + required,  # the scheduler scores by required affinity too
        has_preferences=bool(preferred or preferred_nodes or soft),
    )


def _read_toleration(numbered: tuple[int, Json]) -> Toleration:
    entry, where = numbered[1], f"{_SPEC}.tolerations[{numbered[0]}]"
    key, operator, value, effect = (text(entry, field, where) for field in Toleration._fields[:4])
    seconds = (
        None if entry.get("tolerationSeconds") is None else whole_number(entry, "tolerationSeconds", where)
    )
    return Toleration(key, operator or "Equal", value, effect, seconds)


def _read_term(term: Json, where: str) -> PodAffinityTerm:
    return PodAffinityTerm(
        read_label_selector(term, "labelSelector", where),
        text(term, "topologyKey", where),
        frozenset(read_strings(term, "namespaces", where)),
        read_label_selector(term, "namespaceSelector", where),
        read_strings(term, "matchLabelKeys", where),
        read_strings(term, "mismatchLabelKeys", where),
    )


def _read_spread(entry: Json) -> SpreadConstraint:
    where = f"{_SPEC}.topologySpreadConstraints[]"
    return SpreadConstraint(
        read_label_selector(entry, "labelSelector", where),
        text(entry, "topologyKey", where),
        whole_number(entry, "maxSkew", where),
        whole_number(entry, "minDomains", where) or 1,
        read_strings(entry, "matchLabelKeys", where),
        honors_node_affinity=text(entry, "nodeAffinityPolicy", where) != "Ignore",
        honors_taints=text(entry, "nodeTaintsPolicy", where) == "Honor",
    )
