"""How many pods each group has in each zone and on each node."""

from collections.abc import Callable
from dataclasses import dataclass, field

from extender.state.pods import GroupKey, Pod

Place = tuple[GroupKey | None, int | None]  # a pod's group and zone


@dataclass(slots=True)
class Group:
    size: int = 0  # pending and bound, but not gated
    per_zone: dict[int, int] = field(default_factory=dict)
    per_row: dict[int, int] = field(default_factory=dict)

    def plus(self, more: "Group") -> "Group":
        return Group(
            self.size + more.size, _sum(self.per_zone, more.per_zone), _sum(self.per_row, more.per_row)
        )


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
    for counts, place in ((group.per_zone, zone), (group.per_row, row)):
        if place is not None and (count := counts.pop(place, 0) + sign):
            counts[place] = count
    if not (group.size or group.per_zone or group.per_row):
        del groups[key]


def _sum(counts: dict[int, int], more: dict[int, int]) -> dict[int, int]:
    return {place: total for place in counts | more if (total := counts.get(place, 0) + more.get(place, 0))}
