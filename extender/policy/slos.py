"""The policy's section `slos`."""

from typing import Annotated

from pydantic import Field

from extender.policy import names
from extender.policy.amounts import BudgetShare, Cap, Duration, Rate
from extender.policy.section import Section
from extender.policy.selector import Selector
from extender.policy.spelling import Spelling, matching

STRICT_P99 = 0.1

_ID = matching("ID", r"[^\x00-\x20][^\x00-\x1f]*", "write one line of text, or a list such as [a, b]")


def _parse_ids(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    return tuple(sorted({str(_ID.parse(each)) for each in given}))


_ONE_OR_LIST = {"anyOf": [_ID.schema, {"type": "array", "items": _ID.schema}]}
Ids = Annotated[tuple[str, ...], Spelling("text, or a list of texts", _parse_ids, _ONE_OR_LIST)]


class Latency(Section):
    p99: Duration | None = Field(
        default=None,
        description="The objective. At 100ms or less, `class` defaults to `critical` and pods never relax.",
    )
    query: names.Query | None = Field(default=None, description="Gives the P99 in seconds.")


class Throughput(Section):
    min: Rate | None = Field(default=None, description="The objective, in requests a second.")
    query: names.Query | None = Field(default=None, description="Gives requests a second.")


class BurnRate(Section):
    max: Rate = Field(default=14.4, description="The highest acceptable burn rate.")
    query: names.Query | None = Field(default=None, description="Gives the burn rate.")


class ErrorBudget(Section):
    query: names.Query | None = Field(default=None, description="Gives the share left.")
    sloth: Ids = Field(default=(), description="Sloth SLOs' IDs, in place of `query`.")
    pyrra: Ids = Field(default=(), description="Pyrra SLOs' names, in place of `query`.")
    protect_at: BudgetShare = Field(
        default=0.2, description="The share left at or below which the SLO's pods are protected."
    )


class Slo(Section):
    name: names.Name = Field(description="Unique among the SLOs.")
    namespace: names.Namespace | None = Field(default=None, description="Without it, every namespace.")
    namespace_selector: Selector = Field(
        default=Selector(), description="The labels of the namespaces in which it applies."
    )
    selector: Selector = Field(
        default=Selector(), description="A Kubernetes label selector. Without it, every pod."
    )
    class_name: names.ClassName | None = Field(
        default=None, alias="class", description="The pods' class. Without it, each pod's own."
    )
    max_pods_per_zone: Cap | None = Field(
        default=None, description="The zone cap: a count, or a share of the group's pods, rounded up."
    )
    latency: Latency | None = Field(default=None, description="The latency objective.")
    throughput: Throughput | None = Field(default=None, description="The throughput objective.")
    burn_rate: BurnRate | None = Field(default=None, description="The burn rate objective.")
    error_budget: ErrorBudget | None = Field(
        default=None, description="From `query`, or from `sloth` and `pyrra`. Of several, the lowest counts."
    )

    @property
    def is_strict(self) -> bool:
        return self.latency is not None and self.latency.p99 is not None and self.latency.p99 <= STRICT_P99
