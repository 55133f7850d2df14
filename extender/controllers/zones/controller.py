"""Keeps the outages up to date and across restarts, and reports them."""

import logging
from collections.abc import Callable, Iterator

from prometheus_client import Metric
from pydantic import FiniteFloat

from extender.kube.events import Events, Reference
from extender.kube.store import Store, StoredSection
from extender.policy.document import Widen
from extender.quantity import format_time
from extender.runtime import Clock, Controller, Stage, family
from extender.state.cluster import Cluster

log = logging.getLogger(__name__)

_EFFECTS = {
    Widen.SHARES: "Caps given as shares are widened until one is. Counts stay, unless widen is All.",
    Widen.ALL: "Zone caps are widened until one is.",
    Widen.NEVER: "Zone caps stay as they are, since zoneOutage.widen is Never.",
}


class OutageDetector(Controller):
    name = "zone-outages"
    starts_at = Stage.CACHE_SYNCED

    def __init__(self, cluster: Cluster, store: Store, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        # Stored, because nothing else remembers a zone whose nodes were deleted.
        self._section = store.add(
            StoredSection("zones", dict[str, FiniteFloat], lambda: cluster.outages.down, self._load)
        )

    async def reconcile(self) -> float:
        self._cluster.outages.update(self._cluster.policy, self._clock.now())
        if self._cluster.outages.down != (self._section.value or {}):
            self._section.save(at_once=True)
        return 0.5

    def collect(self) -> Iterator[Metric]:
        outages = self._cluster.outages
        zones = dict.fromkeys(outages.live, 0) | dict.fromkeys(outages.down, 1)
        yield family(
            "zone_down", "1 while the zone has had no Ready node for zoneOutage.after.", "zone", zones
        )

    def _load(self, stored: dict[str, float]) -> None:
        self._cluster.outages.down |= stored


class OutageReporter(Controller):
    name = "zone-outage-events"
    leader_only = True

    def __init__(self, cluster: Cluster, events: Events, subject: Callable[[], Reference]) -> None:
        self._cluster, self._events, self._subject = cluster, events, subject
        self._reported: dict[str, float] = {}

    async def reconcile(self) -> float:
        outages, reported = self._cluster.outages, self._reported
        for zone in outages.down.keys() - reported.keys():
            effect, since = _EFFECTS[self._cluster.policy.zone_outage.widen], outages.down[zone]
            message = (
                f"The zone {zone} is down: no node there has been Ready since {format_time(since)}. {effect}"
            )
            self._events.emit(self._subject(), "Warning", "ZoneDown", message, f"{zone} {since}")
            log.warning("a zone is down", extra={"zone": zone})
        for zone in (reported.keys() - outages.down.keys()) & outages.live:
            message = f"The zone {zone} has a Ready node again, and no longer widens any zone cap."
            self._events.emit(self._subject(), "Normal", "ZoneRecovered", message, f"{zone} {reported[zone]}")
            log.info("a zone has recovered", extra={"zone": zone})
        self._reported = dict(outages.down)
        return 0.5
