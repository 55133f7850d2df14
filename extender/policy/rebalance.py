"""The policy's `rebalance` section."""

from pydantic import Field

from extender.policy.amounts import Count, Delay, Flag
from extender.policy.section import Section


class Rebalance(Section):
    enabled: Flag = Field(default=False, description="Evict pods to cool nodes, make room and restore caps.")
    dry_run: Flag = Field(default=False, description="Report each move, and evict nothing.")
    surge: Flag = Field(
        default=True,
        description="Where a Deployment allows it, evict a pod only once its replacement is Ready.",
    )
    after: Delay = Field(
        default=300.0, description="How long a node must be over its ceiling, or a pod wait for room."
    )
    min_pod_age: Delay = Field(default=600.0, description="A pod that has run for less is not moved.")
    max_per_node: Count = Field(default=2, description="The most evictions from one node within `after`.")
    max_concurrent: Count = Field(default=5, description="The most moves whose replacement is not yet Ready.")
    max_per_hour: Count = Field(default=60, description="The most evictions in any hour.")
