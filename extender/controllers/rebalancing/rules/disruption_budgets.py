"""PodDisruptionBudgets, so that no plan counts on an eviction that the API server would refuse."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from extender.policy.selector import Matcher, Selector
from extender.state.fields import Json, section
from extender.state.pods import Pod


class _Budget(NamedTuple):
    namespace: str
    name: str
    matches: Matcher
    allowed: int
    allows_a_surge: (
        bool  # it would allow a disruption with one more Ready pod, and is not meant to allow none
    )


class DisruptionBudgets:
    def __init__(self) -> None:
        self._by_namespace: defaultdict[str, list[_Budget]] = defaultdict(list)
        self._spent: Counter[_Budget] = Counter()

    def add(self, budget: Json) -> None:
        metadata, selector = budget["metadata"], section(budget, "spec", "PDB").get("selector")
        if selector is None:
            return
        try:
            matches = Selector.model_validate(selector).compile()
        except ValueError:
            return  # the API server skips such a budget too
        spec, status = section(budget, "spec", "PDB"), section(budget, "status", "PDB")
        is_absolute = spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%"
        is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 1)
        found = _Budget(
            metadata["namespace"],
            metadata["name"],
            matches,
            status.get("disruptionsAllowed", 0),
            is_met and not is_absolute,
        )
        self._by_namespace[metadata["namespace"]].append(found)

    def why_refused(self, *pods: Pod, surges: bool = False) -> str:
        """Empty if all of them may be evicted together."""
        for pod in pods:
            if len(self._over([pod])) > 1:
                return "it is under more than one PodDisruptionBudget"
        for budget, wanted in self._over(pods).items():
            if self._spent[budget] + wanted > budget.allowed and not (surges and budget.allows_a_surge):
                return f"the PodDisruptionBudget {budget.name} allows no more disruptions"
        return ""

    def spend(self, *pods: Pod) -> None:
        self._spent.update(self._over(pods))

    def overspent(self) -> Iterator[tuple[str, str, int, int]]:
        """Gives the namespace and name of each such budget, what was spent and what it allows."""
        for budget, spent in self._spent.items():
            if spent > budget.allowed:
                yield budget.namespace, budget.name, spent, budget.allowed

    def _over(self, pods: Iterable[Pod]) -> Counter[_Budget]:
        return Counter(
            budget
            for pod in pods
            for budget in self._by_namespace.get(pod.info.namespace, ())
            if budget.matches(pod.info.labels)
        )
