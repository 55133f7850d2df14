"""Finds the pods that affinity, spread, host ports and volumes are about, without a walk through all pods."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace

from extender.state.multisets import Multiset, add_count, changed, file_under
from extender.state.pod_info import PodInfo
from extender.state.pod_template import PodTemplate
from extender.state.scheduling_rules import PodAffinityTerm, SchedulingRules
from extender.state.selectors import Expressions, matches

NO_ROW = -1
_MAX_ANCHORS = 8
# A namespace and a label that a pod must have to meet a term. An empty part stands for any.
_Anchor = tuple[str, str, str]
Author = tuple[str, SchedulingRules]  # a namespace, and rules that pods there have


@dataclass(slots=True, eq=False)
class PodSet:
    """Pods that no filter can tell apart."""

    namespace: str
    labels: Mapping[str, str]
    template: PodTemplate
    terminating: bool
    rows: Multiset[int] = ()  # of each one's node, or NO_ROW


@dataclass(slots=True)
class _Namespace:
    sets: dict[tuple[int, PodTemplate, bool], PodSet] = field(default_factory=dict)
    by_label: dict[str, dict[str, Multiset[PodSet]]] = field(default_factory=dict)  # only the keys asked for


class PodIndex:
    """Counts may be negative, so that a snapshot can keep its changes in an index of its own."""

    def __init__(self) -> None:
        self.by_author: dict[Author, Multiset[PodSet]] = {}  # those whose rules reach other pods
        self.with_host_ports: dict[PodTemplate, Multiset[PodSet]] = {}
        self.claims_on: dict[int, dict[tuple[str, str], int]] = {}  # by row
        self.claim_users: dict[tuple[str, str], int] = {}
        self.namespaces: dict[str, _Namespace] = {}
        self._repelling: dict[_Anchor, Multiset[Author]] = {}
        self._scoring: dict[_Anchor, Multiset[Author]] = {}

    def copy(self) -> "PodIndex":
        new = PodIndex()
        for name, namespace in self.namespaces.items():
            own = new.namespaces[name] = _Namespace()
            for key, pods in namespace.sets.items():
                own.sets[key] = replace(pods, rows=copy(pods.rows))
                new._file(own, own.sets[key], 1)
        new.claims_on, new.claim_users = deepcopy(self.claims_on), dict(self.claim_users)
        return new

    def count(self, pod: PodInfo, row: int, sign: int) -> None:
        namespace = self.namespaces.get(pod.namespace) or self.namespaces.setdefault(
            pod.namespace, _Namespace()
        )
        key = id(pod.labels), pod.template, pod.terminating  # replicas share their labels
        if (found := namespace.sets.get(key)) is None:
            found = namespace.sets[key] = PodSet(pod.namespace, pod.labels, pod.template, pod.terminating)
            self._file(namespace, found, 1)
        found.rows = changed(found.rows, row, sign)
        if not found.rows:
            self._file(namespace, namespace.sets.pop(key), -1)
        for claim in pod.claims if row != NO_ROW else ():
            add_count(self.claim_users, (pod.namespace, claim), sign)
            add_count(self.claims_on.setdefault(row, {}), (pod.namespace, claim), sign)

    def matching(self, namespace: str, selector: Expressions) -> Iterator[PodSet]:
        if (found := self.namespaces.get(namespace)) is None:
            return
        candidates: Iterable[PodSet] = found.sets.values()
        narrowed = [self._with_label(found, each.key, each.values) for each in selector if each.needs_a_value]
        if narrowed:
            candidates = (
                each for sets in min(narrowed, key=lambda lists: sum(map(len, lists))) for each in sets
            )
        yield from (each for each in candidates if matches(selector, each.labels))

    def may_repel(self, pod: PodInfo) -> set[Author]:
        """Returns the authors whose required anti-affinity the pod may meet."""
        return set().union(*_anchored(self._repelling, pod))

    def scoring_authors(self, pod: PodInfo, most: int) -> set[Author] | None:
        """Returns those by whose affinity the scheduler may score the pod, or None if there are more."""
        found = _anchored(self._scoring, pod)
        return set().union(*found) if sum(map(len, found)) <= most else None

    def _with_label(self, namespace: _Namespace, key: str, values: frozenset[str]) -> list[Multiset[PodSet]]:
        if (by_value := namespace.by_label.get(key)) is None:
            by_value = {}
            for each in namespace.sets.values():
                if key in each.labels:
                    file_under(by_value, each.labels[key], each, 1)
            if by_value:
                namespace.by_label[key] = by_value
        return [by_value[value] for value in values if value in by_value]

    def _file(self, namespace: _Namespace, pods: PodSet, sign: int) -> None:
        for key in namespace.by_label.keys() & pods.labels.keys() if namespace.by_label else ():
            file_under(namespace.by_label[key], pods.labels[key], pods, sign)
            if not namespace.by_label[key]:
                del namespace.by_label[key]
        if not namespace.sets:
            del self.namespaces[pods.namespace]
        if pods.template.host_ports:
            file_under(self.with_host_ports, pods.template, pods, sign)
        rules = pods.template.rules
        if rules.anti_affinity or rules.scoring_terms:
            was_known = (author := (pods.namespace, rules)) in self.by_author
            file_under(self.by_author, author, pods, sign)
            if was_known != (author in self.by_author):
                for index, terms in (
                    (self._repelling, rules.anti_affinity),
                    (self._scoring, rules.scoring_terms),
                ):
                    for anchor in _anchors(pods.namespace, terms):
                        file_under(index, anchor, author, sign)


def _anchors(namespace: str, terms: tuple[PodAffinityTerm, ...]) -> set[_Anchor]:
    found: set[_Anchor] = set()
    for term in terms:
        where = namespace if term.is_in_own_namespace else ""
        needed = [each for each in term.selector or () if each.needs_a_value]
        if label := min(needed, key=lambda each: len(each.values), default=None):
            found.update((where, label.key, value) for value in label.values)
        elif term.selector is not None:
            found.add((where, "", ""))
    return found if len(found) <= _MAX_ANCHORS else {(where, "", "") for where, _, _ in found}


def _anchored(index: dict[_Anchor, Multiset[Author]], pod: PodInfo) -> list[Multiset[Author]]:
    labels = (("", ""), *pod.labels.items()) if index else ()
    return [
        found for where in (pod.namespace, "") for label in labels if (found := index.get((where, *label)))
    ]
