"""Makes SLOs of what teams have declared, and finds what is wrong with it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

from extender.controllers.discovery.rules import quota
from extender.controllers.discovery.rules.objects import SELECTOR_KEY, SloObject
from extender.policy.discovered import DiscoveredSlo, budget_from, name_in
from extender.policy.document import Policy
from extender.policy.names import WORD
from extender.policy.pod_keys import (
    CLASS_KEY,
    MAX_PODS_PER_ZONE_KEY,
    NamespaceInfo,
    denied_classes,
    labels_of,
    read_settings,
)
from extender.policy.selector import Operator, Requirement, Selector, show_requirement
from extender.policy.suggest import printable
from extender.wording import listed

_OVER_QUOTA = (
    f"Its error budgets are not read: at most {quota.MAX_BUDGETS:,} are discovered in a cluster, "
    "and this namespace has used its share. Remove the SLOs that it does not need."
)


class Problem(NamedTuple):
    about: Mapping[str, str]  # an Event's involved object
    message: str


class Combined(NamedTuple):
    slo: DiscoveredSlo
    pod: Mapping[str, str]  # one that has it


class SloSurvey:
    """One pass over everything. The older of two objects wins, so every replica finds the same."""

    def __init__(
        self,
        policy: Policy,
        namespaces: Mapping[str, NamespaceInfo],
        found: Mapping[str, tuple[str, str]] = MappingProxyType({}),
    ) -> None:
        """`found` has, by an object's UID, the label of its pods where that is not its service's."""
        self.objects: dict[str, Mapping[str, str]] = {}  # by SLO
        self._found = found
        self.slos: list[DiscoveredSlo] = []
        self.problems: list[Problem] = []
        self.over_quota: list[str] = []  # namespaces
        self._policy, self._namespaces = policy, namespaces

    def run(self, objects: Iterable[SloObject], combined: Iterable[Combined]) -> Iterator[None]:
        """In small steps."""
        declared: dict[str, list[SloObject]] = defaultdict(list)
        for each in objects:
            self.problems += (Problem(each.reference, message) for message in each.problems)
            if each.ids:
                declared[each.namespace].append(each)
            yield
        of_pods: dict[str, list[Combined]] = defaultdict(list)
        for one in combined:
            of_pods[one.slo.namespace or ""].append(one)
            yield
        budgets: dict[str, list[int]] = {}
        for namespace in sorted(declared.keys() | of_pods.keys()):
            declared[namespace].sort(key=lambda each: (each.created, each.name, each.tool))
            of_pods[namespace].sort(key=lambda one: one.slo.name)
            budgets[namespace] = [len(each.ids) for each in declared[namespace]]
            budgets[namespace] += (sum(map(len, one.slo.ids.values())) for one in of_pods[namespace])
            yield
        used: list[SloObject] = []
        for namespace, count in quota.admitted_counts(budgets).items():
            own, pods = declared[namespace], of_pods[namespace]
            pods_count = max(count - len(own), 0)
            used += own[:count]
            yield from self._add_namespace(namespace, own[:count])
            self.slos += (one.slo for one in pods[:pods_count])
            if count < len(budgets[namespace]):
                self.over_quota.append(namespace)
            for about in chain(
                (each.reference for each in own[count:]), (one.pod for one in pods[pods_count:])
            ):
                self.problems.append(Problem(about, _OVER_QUOTA))
                yield
        yield from self._find_shared_ids(used)

    def _add_namespace(self, namespace: str, objects: list[SloObject]) -> Iterator[None]:
        by_selector: dict[tuple[Requirement, ...], list[SloObject]] = defaultdict(list)
        for each in objects:
            if requirements := self._requirements_of(each):
                by_selector[requirements].append(each)
            yield
        denied = denied_classes(self._policy, labels_of(namespace, self._namespaces.get(namespace)))
        for requirements, sharing in by_selector.items():
            name, settings = name_in(namespace, self._name_of(requirements)), self._settings(sharing, denied)
            slo = DiscoveredSlo.model_construct(
                name=name,
                namespace=namespace,
                selector=Selector.model_construct(match_expressions=requirements),
                class_name=settings.get(CLASS_KEY),
                max_pods_per_zone=settings.get(MAX_PODS_PER_ZONE_KEY),
                error_budget=budget_from([{each.tool: each.ids} for each in sharing]),
                sources=tuple(each.title for each in sharing),
                capped_with=name if MAX_PODS_PER_ZONE_KEY in settings else "",
            )
            self.slos.append(slo)
            self.objects[name] = sharing[0].reference
            yield

    def _requirements_of(self, each: SloObject) -> tuple[Requirement, ...]:
        if each.selector:
            return each.selector.match_expressions
        label, value = self._found.get(each.uid, (self._policy.discovery.service_label, each.service))
        if re.fullmatch(WORD, value):
            return (Requirement.model_construct(key=label, operator=Operator.IN, values=(value,)),)
        message = (
            f'It is ignored because "{printable(each.service)}" cannot be a value of the label {label}. '
            f"Say which pods it is for in the annotation {SELECTOR_KEY}."
        )
        self.problems.append(Problem(each.reference, message))
        return ()

    def _name_of(self, requirements: tuple[Requirement, ...]) -> str:
        """It outlasts any one object, and so do the SLO's hold and attainment."""
        written = ",".join(map(show_requirement, requirements))
        service = written.removeprefix(f"{self._policy.discovery.service_label}=")
        return service if service != written and re.fullmatch(WORD, service) else f"{{{written}}}"

    def _settings(self, sharing: list[SloObject], denied: frozenset[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        setters: dict[str, SloObject] = {}
        for each in (each for each in sharing if each.settings):
            values, errors = read_settings(each.settings, self._policy, denied)
            self.problems += (Problem(each.reference, error) for error in errors)
            for key, value in values.items():
                first = setters.setdefault(key, each)
                if settings.setdefault(key, value) != value:
                    message = f"{key} is ignored because {first.title} gives the same pods {settings[key]}."
                    self.problems.append(Problem(each.reference, message))
        return settings

    def _find_shared_ids(self, objects: list[SloObject]) -> Iterator[None]:
        """The recording rules of neither tool say which namespace their object is in."""
        namespaces: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for each in objects:
            for name in each.ids:
                namespaces[each.tool, name][each.namespace] = None
            yield
        for each in objects:
            if shared := next((name for name in each.ids if len(namespaces[each.tool, name]) > 1), None):
                message = (
                    f"The namespaces {listed(namespaces[each.tool, shared])} each declare {shared}, "
                    "so their budgets may be mixed up in Prometheus. Give each a name of its own."
                )
                self.problems.append(Problem(each.reference, message))
            yield
