"""What is measured about a pod, as against guessed: whom it replaces, and what its like use."""

from dataclasses import dataclass
from functools import cached_property

from extender.evaluation.demand import Demand
from extender.evaluation.replacement import Replacement
from extender.state.cluster import Cluster
from extender.state.estimates import Usage, current_usage
from extender.state.fields import Amounts
from extender.state.pods import Pod
from extender.state.predecessors import keeps_its_name
from extender.state.samples import CPU, MEMORY

# For this long a learned estimate may keep a pod waiting, in case a node gets room for it meanwhile.
GUESS_SECONDS = 30.0


@dataclass
class Evidence:
    cluster: Cluster
    pod: Pod
    now: float
    waited: float | None  # since its first refusal

    def __post_init__(self) -> None:
        candidates = self.cluster.predecessors.candidates_for(self.pod)
        # Set whether or not the pod uses much more than its predecessor.
        self.succession = Replacement(self.cluster, self.pod, candidates, self.now) if candidates else None

    def applied_to(self, demand: Demand) -> Demand:
        if self.succession is None:
            return demand
        return demand._replace(estimate=self.succession.estimate, is_replacement=True)

    @cached_property
    def outgrown_resource(self) -> int | None:
        if self.succession is None or not self.succession.is_release:
            return None
        return self.succession.outgrown_resource(self.measured)

    @property
    def replacement(self) -> Replacement | None:
        """None if the pod adds lasting load."""
        return self.succession if self.outgrown_resource is None else None

    @cached_property
    def measured(self) -> Usage:
        """What the pods of its revision and size use. Their last reading stands while others run."""
        cluster, key = self.cluster, self.pod.profile_key
        if key is None:
            return None, None
        fresh_since = cluster.node_load.fresh_since(self.now)
        usage = current_usage(self._siblings, self.pod.request, fresh_since)
        if usage != (None, None):
            return usage
        pods = cluster.pods_of(key.workload) if key.revision else ()
        if any(each.info.node and not each.info.terminating for each in pods):
            return cluster.estimates.last_usage(key, self.now)
        return cluster.estimates.completed_usage(key, self.now)

    @cached_property
    def is_trial(self) -> bool:
        """Whether the pod is the one of its kind that is placed by its request, to be measured."""
        if not self._is_overdue or self.measured != (None, None):
            return False
        if self.replacement and self.replacement.is_restart:
            return False
        return not any(each.reservation or self.now < each.flight_until for each in self._siblings)

    @cached_property
    def usage(self) -> Amounts:
        """The pod's estimate without our guess, as far as it may yet do without that."""
        return self._usage(CPU), self._usage(MEMORY)

    def _usage(self, resource: int) -> int:
        """The least of the figures that may stand for the pod."""
        pod, replacement, measured = self.pod, self.replacement, self.measured[resource]
        stated = pod.settings.estimate[resource]
        requested, figures = pod.request[resource] if stated is None else stated, [pod.estimate[resource]]
        if self.is_trial:
            figures.append(requested)
        if self._is_overdue and measured is not None:
            figures.append(max(requested, round(measured)))
        # A StatefulSet's pods may each have a role of their own, so a namesake says more than a sibling.
        if replacement and (measured is None or replacement.is_restart or keeps_its_name(pod)):
            figures.append(replacement.usage_after(replacement.predecessor)[resource])
        elif replacement and measured is not None:
            figures.append(round(measured))
        return min(figures)

    @property
    def _is_overdue(self) -> bool:
        return self.waited is not None and self.waited >= min(GUESS_SECONDS, self.pod.settings.relax_after)

    @cached_property
    def _siblings(self) -> list[Pod]:
        """The other pods of its revision and size that have a node, or are about to."""
        key, uid = self.pod.profile_key, self.pod.info.uid
        return [
            each
            for each in (self.cluster.pods_like(key) if key else ())
            if each.counted_row is not None and each.info.uid != uid and not each.info.terminating
        ]
