"""The limits on what a pod or a namespaced object may say. docs/design/trust.md lists them.

They are applied where the object is parsed, so nothing further in checks them again.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

from extender._native.fields import items_under
from extender.policy.pod_keys import ID_KEYS, KEY_PREFIX, LONGEST_IDS, OWN_KEYS
from extender.state.fields import Json, shared_strings

LONGEST_NAME = 253
MAX_LABELS = 128
MAX_UNKNOWN_KEYS = 16
MAX_RULES, MAX_POD_TERMS = 200, 12
MAX_RULE_BYTES = 32 * 2**10
MAX_RESOURCE_NAMES = 16
MAX_CLAIMS = MAX_HOST_PORTS = 256
_LONGEST_KEY, _LONGEST_VALUE = 317, 256
# They say which workload and revision a pod belongs to.
_NAMING_LABELS = frozenset({"app", "app.kubernetes.io/name", "pod-template-hash", "controller-revision-hash"})
_Item = TypeVar("_Item")


class Limits:
    """Cuts one object's fields down, and remembers the first limit that it was past."""

    __slots__ = ("exceeded",)

    def __init__(self) -> None:
        self.exceeded = ""

    def note(self, what: str) -> None:
        self.exceeded = self.exceeded or what

    def name(self, name: str, what: str) -> str:
        """Names that differ still do."""
        if len(name) <= LONGEST_NAME:
            return name
        self.note(f"{what} of over {LONGEST_NAME} characters")
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]
        return f"{name[: LONGEST_NAME - 13]}~{digest}"

    def first(self, items: Sequence[_Item], most: int, what: str) -> Sequence[_Item]:
        if len(items) <= most:
            return items
        self.note(f"over {most} {what}")
        return items[:most]

    def labels(self, metadata: Json, where: str) -> Mapping[str, str]:
        """Replicas share one copy, so it must not be changed."""
        items = items_under(metadata, "labels", where, "")
        if len(items) > MAX_UNKNOWN_KEYS:
            items = self._without_unknown_keys(items)
        if len(items) > MAX_LABELS:
            ranked = sorted(items, key=lambda each: each[0] not in OWN_KEYS and each[0] not in _NAMING_LABELS)
            items = tuple(self.first(ranked, MAX_LABELS, "labels"))
        return shared_strings(items)

    def annotations(self, metadata: Json, where: str) -> tuple[tuple[str, str], ...]:
        """Those under our prefix."""
        items = items_under(metadata, "annotations", where, KEY_PREFIX)
        return tuple(
            (key[:_LONGEST_KEY], value[: (LONGEST_IDS if key in ID_KEYS else _LONGEST_VALUE)])
            for key, value in self._without_unknown_keys(items)
        )

    def _without_unknown_keys(self, items: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        """A few are kept, since each may be a misspelling that deserves an Event."""
        unknown = {key for key, _ in items if key.startswith(KEY_PREFIX) and key not in OWN_KEYS}
        if len(unknown) <= MAX_UNKNOWN_KEYS:
            return items
        self.note(f"over {MAX_UNKNOWN_KEYS} unknown keys under {KEY_PREFIX}")
        return tuple(each for each in items if each[0] not in unknown)
