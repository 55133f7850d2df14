"""Zone numbers, and the way to find a node by its address."""

from collections import Counter

from extender.state.node_info import NodeInfo
from extender.state.table import NO_ZONE


class Topology:
    def __init__(self) -> None:
        self.zone_names = ["(no zone)"]
        self._zone_numbers = {"": NO_ZONE}
        self._nodes_per_zone: Counter[int] = Counter()
        self._names_by_address: dict[str, tuple[str, ...]] = {}

    def number_zone(self, name: str) -> int:
        if name not in self._zone_numbers:
            self._zone_numbers[name] = len(self.zone_names)
            self.zone_names.append(name)
        return self._zone_numbers[name]

    def add(self, node: NodeInfo, zone: int) -> None:
        self._nodes_per_zone[zone] += 1
        for address in set(node.addresses):
            self._names_by_address[address] = (*self._names_by_address.get(address, ()), node.name)

    def remove(self, node: NodeInfo, zone: int) -> None:
        self._nodes_per_zone -= Counter([zone])
        for address in set(node.addresses):
            if others := tuple(name for name in self._names_by_address.pop(address) if name != node.name):
                self._names_by_address[address] = others

    def zones(self) -> set[int]:
        return set(self._nodes_per_zone)

    def name_at(self, address: str) -> str | None:
        """None also for an address that several nodes report: it identifies none of them."""
        names = self._names_by_address.get(address, ())
        return names[0] if len(names) == 1 else None
