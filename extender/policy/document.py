"""The policy's types and defaults. The schema and the reference are generated from them."""

import hashlib
import json
import math
from enum import StrEnum
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from extender.policy import names
from extender.policy.amounts import (
    Count,
    Delay,
    DelayOrNever,
    Duration,
    Flag,
    Ratio,
    Strength,
    Weight,
)
from extender.policy.autoscaler import Autoscaler
from extender.policy.discovery import Discovery
from extender.policy.feedback import Attainment, Calibration, HotNodeTaint, Protection
from extender.policy.node_signals import NodeSignal
from extender.policy.prometheus import Prometheus as Prometheus
from extender.policy.prometheus import Queries as Queries
from extender.policy.rebalance import Rebalance
from extender.policy.section import Section
from extender.policy.selector import Selector
from extender.policy.slos import BurnRate as BurnRate
from extender.policy.slos import Slo as Slo
from extender.policy.spelling import one_of


class Mode(StrEnum):
    ENFORCE = "Enforce"
    AUDIT = "Audit"
    OBSERVE = "Observe"


class Strategy(StrEnum):
    SPREAD = "Spread"
    BINPACK = "Binpack"
    LEAST_REQUESTED = "LeastRequested"
    MOST_REQUESTED = "MostRequested"

    @property
    def packs(self) -> bool:
        return self in (Strategy.BINPACK, Strategy.MOST_REQUESTED)


class WhenStale(StrEnum):
    ESTIMATE = "Estimate"
    REJECT = "Reject"


class UsageSource(StrEnum):
    METRICS_API = "MetricsAPI"
    PROMETHEUS = "Prometheus"


class Widen(StrEnum):
    SHARES = "Shares"
    ALL = "All"
    NEVER = "Never"


class Ceiling(Section):
    cpu: Ratio = Field(default=0.8, description="Share of the node's allocatable CPU.")
    memory: Ratio = Field(default=0.8, description="Share of the node's allocatable memory.")


class RelaxLimit(Section):
    cpu: Ratio = Field(default=0.95, description="Share of the node's allocatable CPU.")
    memory: Ratio = Field(default=0.9, description="Share of the node's allocatable memory.")


class PodClass(Section):
    max_utilization: Ceiling = Field(
        default=Ceiling(), description="The ceiling: the most load a node may carry with the pod on it."
    )
    strategy: Annotated[Strategy, one_of(Strategy)] = Field(
        default=Strategy.SPREAD,
        description="How passing nodes are ranked. The first two use real load, the others requests.",
    )
    relax_after: DelayOrNever = Field(
        default=300.0, description="How long a refused pod waits before `relaxLimit` replaces its ceiling."
    )
    violation_weight: Weight = Field(
        default=0.5, description="What one violating decision costs in attainment."
    )
    spread_strength: Strength = Field(
        default=1.0,
        description="Scales how much zones and nodes with fewer of the group's pods are preferred.",
    )
    warm_up: Delay | None = Field(default=None, description="Without it, `utilization.warmUp`.")
    namespace_selector: Selector = Field(
        default=Selector(),
        description="Where pods and discovered SLOs may claim it. Elsewhere `defaultClass` applies.",
    )

    @property
    def ceiling(self) -> tuple[float, float]:
        return self.max_utilization.cpu, self.max_utilization.memory


BUILT_IN_CLASSES = {
    "critical": PodClass(
        max_utilization=Ceiling(cpu=0.75, memory=0.75), relax_after=math.inf, violation_weight=1.0
    ),
    "standard": PodClass(),
    "batch": PodClass(strategy=Strategy.BINPACK, relax_after=60.0),
}


class Utilization(Section):
    source: Annotated[UsageSource, one_of(UsageSource)] = Field(
        default=UsageSource.METRICS_API, description="Where usage is read. `Prometheus` needs its `url`."
    )
    interval: Duration = Field(default=15.0, description="How often node usage is read.")
    timeout: Duration = Field(
        default=60.0, description="How long one call of the metrics API may take. Prometheus has its own."
    )
    stale_after: Duration = Field(default=180.0, description="The age at which a sample is stale.")
    when_stale: Annotated[WhenStale, one_of(WhenStale)] = Field(
        default=WhenStale.ESTIMATE,
        description="With no fresh sample, evaluate a node by its last sample and its pods, or refuse it.",
    )
    warm_up: Delay = Field(
        default=60.0,
        description="How long a pod must have been Ready before a sample is taken to include it.",
    )
    queries: Queries = Field(
        default=Queries(),
        description="For the `Prometheus` source. An absent query is the node-exporter or cAdvisor preset.",
    )


class Shortlist(Section):
    enabled: Flag = Field(
        default=True,
        description="Of over 100 nodes, pass only the best.",
    )
    size: Count | None = Field(
        default=None,
        description="The fewest nodes in a shortlist. Without it, 16 or the best node alone.",
    )


class ZoneOutage(Section):
    after: Delay = Field(
        default=60.0, description="How long a zone must have no Ready node to count as down."
    )
    widen: Annotated[Widen, one_of(Widen)] = Field(
        default=Widen.SHARES,
        description="Which zone caps grow by zones / live zones meanwhile: shares, counts too, or none.",
    )


def merged_class(given: PodClass, base: PodClass) -> PodClass:
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    ceiling = given.max_utilization.model_dump(exclude_unset=True)
    return base.model_copy(
        update=changes | {"max_utilization": base.max_utilization.model_copy(update=ceiling)}
    )


def _without_empty_classes(given: object) -> object:
    if isinstance(given, dict):
        return {name: {} if body is None else body for name, body in given.items()}
    return given


class ClassChanges(Section):
    classes: dict[names.ClassName, PodClass] = Field(
        default={}, description="Each is merged over the policy's class of that name."
    )

    _empty_class_changes_nothing = field_validator("classes", mode="before")(_without_empty_classes)


class NodePool(ClassChanges):
    """Its classes stay as they were written, since they are merged over the canary's too."""

    name: names.Name = Field(description="What `explain` calls the pool.")
    node_selector: dict[names.LabelKey, names.LabelValue] = Field(description="The labels of its nodes.")


class Canary(ClassChanges):
    share: Ratio | None = Field(default=None, description="The share of workloads that get these classes.")
    node_selector: dict[names.LabelKey, names.LabelValue] = Field(
        default={}, description="In place of `share`: the labels of the nodes on which these classes apply."
    )
    selector: Selector | None = Field(
        default=None, description="In place of `share`: the pods that get these classes."
    )
    namespace: names.Namespace | None = Field(default=None, description="Limits `selector` to one namespace.")


class Policy(Section):
    """Rules that span several keys are checked by `load_policy`."""

    api_version: names.ApiVersion = Field(
        default="slo-extender.io/v1alpha1", description="The version of this format."
    )
    kind: names.Kind = Field(default="Policy", description="The kind of document.")
    mode: Annotated[Mode, one_of(Mode)] = Field(
        default=Mode.ENFORCE,
        description="`Audit` records what would be refused, and refuses nothing. "
        "`Observe` does that for the default scheduler's pods too, and adopts none.",
    )
    default_class: names.ClassName = Field(
        default="standard", description="The class of a pod that has no other."
    )
    classes: dict[names.ClassName, PodClass] = Field(
        default=BUILT_IN_CLASSES,
        description="Each is merged over the built-in class of its name, or over this policy's `standard`.",
    )
    node_pools: tuple[NodePool, ...] = Field(
        default=(), description="Other classes for some nodes. The first pool that matches a node applies."
    )
    slos: tuple[Slo, ...] = Field(default=(), description="The first entry that matches a pod applies.")
    discovery: Discovery = Field(default=Discovery(), description="Adds the SLOs that teams declare.")
    utilization: Utilization = Field(default=Utilization(), description="How real load is measured.")
    prometheus: Prometheus | None = Field(default=None, description="The server that answers queries.")
    node_signals: tuple[NodeSignal, ...] = Field(
        default=(), description="Values from Prometheus that keep pods off a node, as its ceiling does."
    )
    relax_limit: RelaxLimit = Field(
        default=RelaxLimit(), description="The most load that relaxing or a replacement may bring to a node."
    )
    zone_label: names.LabelKey = Field(
        default="topology.kubernetes.io/zone", description="The node label that names the zone."
    )
    zone_outage: ZoneOutage = Field(
        default=ZoneOutage(), description="What happens to caps when a zone is lost."
    )
    revision_labels: tuple[names.LabelKey, ...] = Field(
        default=("pod-template-hash", "rollouts-pod-template-hash"),
        description="Pod labels that tell revisions apart. Each revision has its own zone count.",
    )
    shortlist: Shortlist = Field(
        default=Shortlist(), description="Saves the scheduler time in large clusters."
    )
    protection: Protection = Field(default=Protection(), description="How low budgets hold back evictions.")
    attainment: Attainment = Field(
        default=Attainment(), description="How decisions are evaluated afterwards."
    )
    calibration: Calibration = Field(
        default=Calibration(), description="Small steps from attainment's trend."
    )
    canary: Canary | None = Field(default=None, description="Other classes for some workloads or nodes.")
    hot_node_taint: HotNodeTaint = Field(
        default=HotNodeTaint(), description="For clusters with an autoscaler."
    )
    rebalance: Rebalance = Field(default=Rebalance(), description="Moves pods off nodes that stay hot.")
    autoscaler: Autoscaler = Field(
        default=Autoscaler(), description="Asks an autoscaler for nodes, and keeps those that are needed."
    )

    _empty_class_changes_nothing = field_validator("classes", mode="before")(_without_empty_classes)

    @field_validator("canary")
    @classmethod
    def _merge_canary_classes(cls, canary: Canary | None, info: ValidationInfo) -> Canary | None:
        stable = info.data.get("classes", {})
        if canary is None:
            return None
        merged = {name: merged_class(body, stable.get(name, body)) for name, body in canary.classes.items()}
        return canary.model_copy(update={"classes": merged})

    @field_validator("classes")
    @classmethod
    def _merge_classes(cls, given: dict[str, PodClass]) -> dict[str, PodClass]:
        standard = merged_class(given.get("standard", PodClass()), BUILT_IN_CLASSES["standard"])
        return BUILT_IN_CLASSES | {
            name: merged_class(body, BUILT_IN_CLASSES.get(name, standard)) for name, body in given.items()
        }

    @property
    def enforces(self) -> bool:
        return self.mode is Mode.ENFORCE

    @property
    def version(self) -> str:
        """A short hash of the meaning: two spellings of one policy have the same version."""
        # Defaults are left out, so that a release that adds a key keeps every version as it was.
        meaning = self.model_dump(by_alias=True, exclude_defaults=True)
        if self.node_pools:  # where a default that is written overrides the class's value
            meaning["nodePools"] = [each.model_dump(exclude_unset=True) for each in self.node_pools]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True, default=str).encode()).hexdigest()[:12]
