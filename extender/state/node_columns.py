"""The nodes' labels and taints as columns, so that a rule is tested once for each distinct value."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.state.node_info import NodeInfo
from extender.state.selectors import Expression, Expressions

Mask = NDArray[np.bool_]


@dataclass(slots=True)
class Domains:
    """Numbers the values of a label or a field. 0 stands for a node that has none, and a row with no node."""

    of_row: NDArray[np.intp]
    numbers: dict[Any, int]
    value_of: Callable[[NodeInfo], Any]

    def put(self, row: int, node: NodeInfo | None) -> None:
        self.of_row[row] = self.numbers.setdefault(node and self.value_of(node), len(self.numbers))

    def where(self, test: Callable[[Any], object]) -> Mask:
        return np.array([value is not None and bool(test(value)) for value in self.numbers])[self.of_row]

    def among(self, values: Iterable[str]) -> Mask:
        is_wanted = np.zeros(len(self.numbers), np.bool_)
        is_wanted[[self.numbers[value] for value in values if value in self.numbers]] = True
        return is_wanted[self.of_row]


class NodeColumns:
    """A column is made when a rule first asks for it, and kept up from then on."""

    def __init__(self, size: int) -> None:
        self.infos: list[NodeInfo | None] = [None] * size
        self.exists = np.zeros(size, np.bool_)
        self._label_keys: Counter[str] = Counter()
        self._columns: dict[tuple[bool, str], Domains] = {}

    def copy(self, size: int) -> "NodeColumns":
        new, more = copy(self), size - len(self.infos)
        new.infos, new.exists = self.infos + [None] * more, np.pad(self.exists, (0, more))
        new._label_keys = self._label_keys.copy()
        new._columns = {
            key: Domains(np.pad(each.of_row, (0, more)), each.numbers.copy(), each.value_of)
            for key, each in self._columns.items()
        }
        return new

    def put(self, row: int, node: NodeInfo | None) -> None:
        old, self.infos[row], self.exists[row] = self.infos[row], node, node is not None
        self._label_keys.update(node.labels.keys() if node else ())
        for key in old.labels if old else ():
            self._label_keys[key] -= 1
            if not self._label_keys[key]:
                del self._label_keys[key]
                self._columns.pop((False, key), None)
        for name, column in list(self._columns.items()):
            column.put(row, node)
            if len(column.numbers) > 2 * len(self.infos):  # most of its values are of nodes that are gone
                del self._columns[name]

    def at(self, row: int) -> NodeInfo:
        node = self.infos[row]
        assert node
        return node

    def field(self, name: str) -> Domains:
        return self._columns.get((True, name)) or self._make((True, name), attrgetter(name))

    def has_label(self, key: str) -> bool:
        return key in self._label_keys

    def label(self, key: str) -> Domains:
        if not self.has_label(key):  # or any pod could add a column
            return Domains(np.zeros(len(self.infos), np.intp), {None: 0}, lambda node: None)
        return self._columns.get((False, key)) or self._make((False, key), lambda node: node.labels.get(key))

    def matching(self, *terms: Expressions) -> Mask:
        """Returns the nodes that meet any of the terms."""
        found = np.zeros_like(self.exists)
        for term in terms:
            meets = self.exists
            for expression in term:
                meets = meets & self._accepted_by(expression)
            found |= meets
        return found

    def _accepted_by(self, expression: Expression) -> Mask:
        column = self.field("name") if expression.on_field else self.label(expression.key)
        if expression.error or expression.operator in ("Gt", "Lt"):
            return column.where(expression.accepts)
        has_it = column.among(expression.values) if expression.values else column.of_row > 0
        return ~has_it if expression.operator in ("NotIn", "DoesNotExist") else has_it

    def _make(self, name: tuple[bool, str], value_of: Callable[[NodeInfo], Any]) -> Domains:
        numbers: dict[Any, int] = {None: 0}
        of_row = [numbers.setdefault(node and value_of(node), len(numbers)) for node in self.infos]
        return self._columns.setdefault(name, Domains(np.array(of_row, np.intp), numbers, value_of))
