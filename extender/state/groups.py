"""How many pods each group has in each zone and on each node."""

from collections.abc import Callable
from dataclasses import dataclass

from extender.state.multisets import Multiset, add_count, changed, counts_of
from extender.state.pods import GroupKey, Pod

Place = tuple[GroupKey | None, int | None]  # a pod's group and zone


@dataclass(slots=True)
class Group:
    size: int = 0  # pending and bound, but not gated
    zones: Multiset[int] = ()
    rows: Multiset[int] = ()

    @property
    def per_zone(self) -> dict[int, int]:
        return counts_of(self.zones)

    def plus(self, more: "Group") -> "Group":
        return Group(self.size + more.size, _sum(self.zones, more.zones), _sum(self.rows, more.rows))


class Regrouping:
    """What the counts must gain and lose under new rules, for the pods that still have their old ones.

    It is worked out in slices while the old rules stand. From the moment that the new ones do, it is added
    to each count that is read, and it shrinks as the pods are reclassified. So no cap is checked against a
    half-counted group.
    """

    def __init__(self, new_place: Callable[[Pod], Place]) -> None:
        self.is_in_force = False
        self.moves: dict[Pod, Place] = {}
        self.differences: dict[GroupKey, Group] = {}
        self._new_place = new_place

    def count(self, pod: Pod, sign: int) -> None:
        old = pod.group, pod.counted_zone
        new = self._new_place(pod) if sign > 0 else self.moves.pop(pod, old)
        if new != old:
            tally(self.differences, *old, pod.counted_row, -sign)
            tally(self.differences, *new, pod.counted_row, sign)
            if sign > 0:
                self.moves[pod] = new

    def examine(self, pod: Pod) -> None:
        """A tracked pod. It does no harm to examine one again."""
        if counts_in_group(pod):
            self.count(pod, -1)
            self.count(pod, 1)


class Groups:
    def __init__(self) -> None:
        self.regrouping: Regrouping | None = None
        self._groups: dict[GroupKey, Group] = {}

    def get(self, key: GroupKey | None) -> Group:
        group = (self._groups.get(key) if key else None) or Group()
        if key and self.regrouping and self.regrouping.is_in_force and key in self.regrouping.differences:
            return group.plus(self.regrouping.differences[key])
        return group

    def count(self, pod: Pod, sign: int) -> None:
        if counts_in_group(pod):
            tally(self._groups, pod.group, pod.counted_zone, pod.counted_row, sign)
            if self.regrouping:
                self.regrouping.count(pod, sign)


def counts_in_group(pod: Pod) -> bool:
    return not (pod.info.terminating or pod.info.gated)


def tally(
    groups: dict[GroupKey, Group], key: GroupKey | None, zone: int | None, row: int | None, sign: int
) -> None:
    if key is None:
        return
    group = groups.get(key)
    if group is None:
        group = groups[key] = Group()
    group.size += sign
    if zone is not None:
        group.zones = changed(group.zones, zone, sign)
    if row is not None:
        group.rows = changed(group.rows, row, sign)
    if not (group.size or group.zones or group.rows):
        del groups[key]


def _sum(items: Multiset[int], more: Multiset[int]) -> dict[int, int]:
    total = dict(counts_of(items))
    for place, count in counts_of(more).items():
        add_count(total, place, count)
    return total
