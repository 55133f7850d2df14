from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from extender.state.fields import Amounts
from extender.state.pod_info import Owner
from extender.state.pod_template import PodTemplate
from extender.state.pods import Reservation, Resize

FIELDS: tuple[str, ...]

@dataclass(frozen=True)
class PodInfo:
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # only those under our prefix
    controller: Owner | None
    template: PodTemplate
    scheduler: str
    node: str  # empty until bound
    nominated_node: str  # where the scheduler has preempted for it, or is about to bind it
    replaces: str  # the UID that its Binding named as its predecessor
    priority: int
    request: Amounts
    is_resize_deferred: bool  # its node has not yet made room for its new requests
    gated: bool
    claims: tuple[str, ...]
    ready: bool
    terminating: bool
    disruption: str  # why it is leaving, where that was an eviction or a preemption
    finished: bool
    unschedulable: bool
    scheduler_message: str  # why the scheduler last left it without a node
    stuck: bool  # it has not started, and is not about to
    # The API server's clock gives the first of these times, and the node's the other two.
    stage_since: float | None  # when it was bound, or else created
    running_since: float | None
    ready_since: float | None
    first_refused_at: float | None
    over_limit: str  # the first of our limits that it is past, so that we do not know all of it

    def _replace(self, **changes: Any) -> PodInfo: ...
    def share_names(self, same: PodInfo) -> None:
        """Takes the strings of an earlier reading of the pod, which the indexes hold on to."""

    def is_controlled_by(self, kind: str) -> bool: ...

class PodProgress:
    resource_version: str  # of `info`, while the pod is ours and has no node
    reservation: Reservation | None
    admitted_as: Amounts | None  # measured usage that counts in flight in place of a higher estimate
    resize: Resize | None
    ours: bool
    observed: bool  # the default scheduler's, and evaluated in Observe mode
    is_future_replacement: bool  # it stands for a replacement that has yet to be created
    watched: bool  # the watch has shown it, so the watch will also show its end
    makes_room: bool  # the rebalancer evicts it for a waiting pod
    usage: tuple[float | None, float | None] | None  # at the last poll of its namespace
    usage_at: float  # when that was measured
    usual_usage: tuple[float | None, float | None]  # a moving average of the readings before that
    counted_zone: int | None
    is_counted: bool  # in the cache's totals
    # By our own clock, as far as can be told. See lifecycle.py.
    saw_binding: bool
    stage_since: float
    pending_since: float  # 0 unless the watch has shown it without a node
    flight_until: float
    started_at: float | None
    ready_at: float | None
    def note_usage(
        self, usage: tuple[float | None, float | None], taken_at: float, memory_seconds: float
    ) -> None: ...
