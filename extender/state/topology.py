"""Zone numbers, and the ways to find a node other than by its name."""

from collections import Counter
from collections.abc import Iterable, Iterator

from extender.state.node_info import NodeInfo
from extender.state.selectors import NAME_FIELD
from extender.state.table import NO_ZONE

Label = tuple[str, str]


class Topology:
    def __init__(self) -> None:
        self.zone_names = ["(no zone)"]
        self._zone_numbers = {"": NO_ZONE}
        self._nodes_per_zone: Counter[int] = Counter()
        self._zones_by_label: dict[Label, Counter[int]] = {}
        self._names_by_label: dict[Label, set[str]] = {}
        self._names_by_address: dict[str, set[str]] = {}

    def number_zone(self, name: str) -> int:
        if name not in self._zone_numbers:
            self._zone_numbers[name] = len(self.zone_names)
            self.zone_names.append(name)
        return self._zone_numbers[name]

    def add(self, node: NodeInfo, zone: int) -> None:
        self._nodes_per_zone[zone] += 1
        for label in labels_and_name(node):
            self._zones_by_label.setdefault(label, Counter())[zone] += 1
            self._names_by_label.setdefault(label, set()).add(node.name)
        for address in node.addresses:
            self._names_by_address.setdefault(address, set()).add(node.name)

    def remove(self, node: NodeInfo, zone: int) -> None:
        self._nodes_per_zone -= Counter([zone])
        for label in labels_and_name(node):
            self._zones_by_label[label] -= Counter([zone])
            self._names_by_label[label].discard(node.name)
            if not self._zones_by_label[label]:
                del self._zones_by_label[label], self._names_by_label[label]
        for address in set(node.addresses):
            self._names_by_address[address].discard(node.name)
            if not self._names_by_address[address]:
                del self._names_by_address[address]

    def zones(self) -> set[int]:
        return set(self._nodes_per_zone)

    def zones_with(self, key: str, values: Iterable[str]) -> set[int]:
        """The zones that have a node with one of these values for the label."""
        return {zone for value in values for zone in self._zones_by_label.get((key, value), ())}

    def nodes_with(self, key: str, values: Iterable[str]) -> set[str]:
        return {name for value in values for name in self._names_by_label.get((key, value), ())}

    def name_at(self, address: str) -> str | None:
        """None also for an address that several nodes report: it identifies none of them."""
        names = self._names_by_address.get(address, ())
        return next(iter(names)) if len(names) == 1 else None


def labels_and_name(node: NodeInfo) -> Iterator[Label]:
    yield from node.labels.items()
    yield NAME_FIELD, node.name
