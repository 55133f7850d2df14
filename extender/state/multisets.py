"""Counts of items. There are several for each workload, so a small one is a tuple, at a third of the size."""

from collections.abc import Hashable
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item", bound=Hashable)
Multiset = tuple[_Item, ...] | dict[_Item, int]  # only a dict has negative counts
_LONGEST_TUPLE = 48


def changed(items: Multiset[_Item], item: _Item, sign: int) -> Multiset[_Item]:
    """Returns the items with one more or one less. A dict is changed in place."""
    if isinstance(items, tuple):
        if sign > 0 and len(items) < _LONGEST_TUPLE:
            return (*items, item)
        if sign < 0 and item in items:
            return items[: (at := items.index(item))] + items[at + 1 :]
        items = counts_of(items)
    add_count(items, item, sign)
    return items


def counts_of(items: Multiset[_Item]) -> dict[_Item, int]:
    return items if isinstance(items, dict) else {item: items.count(item) for item in items}


def add_count(counts: dict[_Key, int], key: _Key, change: int) -> None:
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        counts.pop(key, None)


def file_under(index: dict[_Key, Multiset[_Item]], key: _Key, item: _Item, sign: int) -> None:
    if items := changed(index.get(key, ()), item, sign):
        index[key] = items
    else:
        del index[key]
