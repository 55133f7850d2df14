"""Which zones are down, and how far that widens the zone caps."""

from collections.abc import Collection
from copy import copy
from fractions import Fraction

from extender.policy.amounts import ZoneCap
from extender.policy.document import Policy, Widen
from extender.state.nodes import Nodes

# A zone that has been down for this long and has no node left was given up on purpose.
FORGOTTEN_AFTER_SECONDS = 7 * 86_400.0


class ZoneOutages:
    def __init__(self, nodes: Nodes) -> None:
        self.down: dict[str, float] = {}  # by zone, since when it has had no Ready node
        self.live: set[str] = set()  # the zones that have a Ready node
        self._nodes = nodes
        self._not_ready: dict[str, float] = {}
        self._version: tuple[int, str] | None = None

    def update(self, policy: Policy, now: float) -> None:
        if self._version != (self._nodes.version, policy.zone_label):
            self._survey(policy.zone_label, now)
        due = {
            zone: since for zone, since in self._not_ready.items() if now - since >= policy.zone_outage.after
        }
        self.down = due | {
            zone: since
            for zone, since in self.down.items()
            if zone not in self.live and (zone in self._not_ready or now - since < FORGOTTEN_AFTER_SECONDS)
        }

    def with_down(self, zones: Collection[str], now: float) -> "ZoneOutages":
        """Returns a copy in which these zones are down too."""
        other = copy(self)
        other.down, other.live = self.down | dict.fromkeys(zones, now), self.live.difference(zones)
        return other

    def widening(self, cap: ZoneCap, policy: Policy) -> Fraction | int:
        widen = policy.zone_outage.widen
        if not self.down or widen is Widen.NEVER or (cap.share is None and widen is not Widen.ALL):
            return 1
        up = len(self.live | (self._not_ready.keys() - self.down.keys()))
        return Fraction(up + len(self.down), up) if up else 1

    def _survey(self, label: str, now: float) -> None:
        if self._version and self._version[1] != label:
            self.down = {}
        was_live, self.live, self._version = self.live, set(), (self._nodes.version, label)
        reported: dict[str, float] = {}
        for node in self._nodes.known():
            zone = node.labels.get(label, "")
            if zone and node.ready:
                self.live.add(zone)
            elif zone:
                reported[zone] = max(reported.get(zone, 0), min(node.ready_changed_at or now, now))
        # The nodes' own word counts only for an outage that began before we looked.
        self._not_ready = {
            zone: now if zone in was_live else self._not_ready.get(zone, since)
            for zone, since in reported.items()
            if zone not in self.live
        }
