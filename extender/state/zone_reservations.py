"""Keeps a pod's place in its zone while a StatefulSet recreates it, or until the watch shows its new volume.

Its volume lets it back in whatever the cap says, so a sibling that took the place would break the cap.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from extender.state.pods import GroupKey, Pod

RECREATION_SECONDS = 30.0
LONGEST_SECONDS = 600.0

PodsByName = Mapping[str, Mapping[str, Pod]]


@dataclass(slots=True)
class _Slot:
    zone: int
    last_seen_at: float  # when the old pod was last known to exist
    old_pod: Pod
    uid: str = ""  # only for a new volume: that of the pod which it belongs to

    def replacement_among(self, neighbours: Mapping[str, Pod]) -> Pod | None:
        """A stalled watch may still show an earlier pod of that name, in another zone."""
        replacement = neighbours.get(self.old_pod.info.name)
        return (
            replacement
            if replacement and (self.uid in ("", replacement.info.uid) or replacement.is_pending)
            else None
        )


class ZoneReservations:
    def __init__(self, pods_by_name: PodsByName) -> None:
        self._pods_by_name = pods_by_name
        self._slots: dict[GroupKey, dict[str, _Slot]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._slots.values()))

    def keep(self, pod: Pod, now: float) -> None:
        """Call when a pod starts to leave, and when it is gone."""
        capped = pod.ours and pod.settings.zone_cap is not None
        stateful = pod.info.node and pod.info.is_controlled_by("StatefulSet")
        if capped and stateful and pod.group and pod.counted_zone is not None:
            slots = self._slots.setdefault(pod.group, {})
            # After a stall, the watch may show an earlier pod leave once its replacement has a new volume.
            if pod.info.name not in slots or slots[pod.info.name].uid in ("", pod.info.uid):
                slots[pod.info.name] = _Slot(pod.counted_zone, now, pod)

    def keep_for_new_volume(self, pod: Pod, now: float) -> None:
        """Call once its volume has been made in the zone where it counts. If the bind then fails, its
        reservation ends, and a stalled watch may have shown neither the pod nor the volume."""
        if pod.group and pod.counted_zone is not None:
            slot = _Slot(pod.counted_zone, now, pod, pod.info.uid)
            self._slots.setdefault(pod.group, {})[pod.info.name] = slot

    def in_doubt(self, now: float) -> list[Pod]:
        """The pods with a new volume that the watch has long not shown. They may be gone, or it may be
        stalled, so their places are kept until `confirm` gets the API server's word."""
        return [
            slot.old_pod
            for key, slots in self._slots.items()
            for slot in slots.values()
            if slot.uid
            and now - slot.last_seen_at >= RECREATION_SECONDS
            and slot.replacement_among(self._pods_by_name.get(key.namespace, {})) is None
        ]

    def confirm(self, pod: Pod, uid: str | None, now: float) -> None:
        """`uid` is that of the pod which now has this one's name, if any."""
        for slots in self._slots.values():  # an edit may have given the pod another group since
            slot = slots.get(pod.info.name)
            if slot and slot.uid and slot.old_pod is pod:
                if uid:
                    slot.uid, slot.last_seen_at = uid, now
                else:
                    del slots[pod.info.name]

    def zones_reserved_against(self, pod: Pod) -> Iterator[int]:
        """One zone for each place that is kept for another pod of this pod's group."""
        if pod.group in self._slots:
            neighbours = self._pods_by_name.get(pod.info.namespace, {})
            for name, slot in self._slots[pod.group].items():
                replacement = slot.old_pod if slot.old_pod.reservation else slot.replacement_among(neighbours)
                counted = (
                    replacement is not None
                    and not replacement.info.terminating
                    and replacement.counted_zone is not None
                )
                if name != pod.info.name and not counted:
                    yield slot.zone

    def expire(self, now: float) -> None:
        for key, slots in list(self._slots.items()):
            neighbours = self._pods_by_name.get(key.namespace, {})
            for name in [name for name, slot in slots.items() if not _still_needed(slot, neighbours, now)]:
                del slots[name]
            if not slots:
                del self._slots[key]


def _still_needed(slot: _Slot, neighbours: Mapping[str, Pod], now: float) -> bool:
    replacement = slot.replacement_among(neighbours)
    if slot.uid:
        return replacement is None or replacement.is_pending
    if replacement is slot.old_pod:
        return True
    if replacement is not None and replacement.info.node:
        return False
    absent_for = now - slot.last_seen_at
    if absent_for < RECREATION_SECONDS:
        return True
    return absent_for < LONGEST_SECONDS and (
        replacement is not None or _has_later_sibling(slot.old_pod, neighbours)
    )


def _has_later_sibling(pod: Pod, neighbours: Mapping[str, Pod]) -> bool:
    """A StatefulSet shrinks from the top, so a later ordinal shows that this one is coming back."""
    stem, _, ordinal = pod.info.name.rpartition("-")
    if not ordinal.isdecimal():
        return False
    later = (neighbours.get(f"{stem}-{int(ordinal) + step}") for step in range(1, 33))
    return any(
        each and each.info.controller == pod.info.controller and not each.info.terminating for each in later
    )
