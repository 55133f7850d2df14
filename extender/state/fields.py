"""Typed access to decoded Kubernetes JSON, with errors that name the field."""

import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import orjson

from extender._native import wire
from extender._native.fields import Malformed, condition, items_under, section, sections, text, whole_number
from extender.quantity import parse_bytes, parse_millicores, parse_time

__all__ = ["Malformed", "condition", "section", "sections", "text", "whole_number"]  # beside its own

OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
Json = dict[str, Any]
Amounts = tuple[int, int]  # millicores, bytes

# Keeps sums exact in the node table's float64 columns, whatever a pod asks for.
_LARGEST_AMOUNT = 2**47
_T = TypeVar("_T", bound=Hashable)


def read_object(body: bytes) -> Json:
    try:
        wire.check_extent(body)
    except ValueError as error:
        raise Malformed(str(error)) from None
    try:
        decoded = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"the body is not JSON: {error}") from None
    if not isinstance(decoded, dict):
        raise Malformed("the body must be a JSON object")
    return decoded


def moment(parent: Json, key: str, where: str) -> float | None:
    written = text(parent, key, where)
    try:
        return parse_time(written) if written else None
    except ValueError:
        raise Malformed(f"{where}.{key} must be an RFC 3339 time") from None


def amounts(parent: Json, key: str, where: str) -> Amounts:
    """CPU and memory of a resource list; one that is absent counts nothing."""
    resources = section(parent, key, where)
    try:
        return _parse_amounts(resources.get("cpu", 0), resources.get("memory", 0))
    except TypeError:
        raise Malformed(f"{where}.{key} must hold quantities") from None
    except ValueError as error:
        raise Malformed(f"{where}.{key}: {error}") from None


def other_amounts(parent: Json, key: str, where: str) -> dict[str, int]:
    """The rest of a resource list, such as GPUs."""
    try:
        return {
            name: min(parse_bytes(amount), _LARGEST_AMOUNT)
            for name, amount in section(parent, key, where).items()
            if name not in ("cpu", "memory")
        }
    except (TypeError, ValueError):
        raise Malformed(f"{where}.{key} must hold quantities such as 1 or 2Gi") from None


@lru_cache(maxsize=4096)
def _parse_amounts(cpu: str | float, memory: str | float) -> Amounts:
    return min(parse_millicores(cpu), _LARGEST_AMOUNT), min(parse_bytes(memory), _LARGEST_AMOUNT)


def _itself(value: _T) -> _T:
    return value


if TYPE_CHECKING:
    shared = _itself
else:
    # Gives one copy of equal values, so that replicas do not each hold their own.
    shared = lru_cache(maxsize=2048, typed=True)(_itself)


class _Strings(dict[str, str]):
    __slots__ = ("__weakref__", "common")

    def __init__(self, items: tuple[tuple[str, str], ...] = ()) -> None:
        super().__init__(items)
        self.common: object = None  # for PodInfo


_NO_STRINGS = _Strings()
# By the hash of its items. Weak, since every rollout brings labels that never come again.
_in_use: WeakValueDictionary[int, _Strings] = WeakValueDictionary()


def strings(parent: Json, key: str, where: str, prefix: str = "") -> Mapping[str, str]:
    """A string map such as labels. Replicas share one copy, so it must not be changed."""
    return shared_strings(items_under(parent, key, where, prefix))


def shared_strings(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    if not items:
        return _NO_STRINGS
    found = _in_use.get(digest := hash(items))
    if found is None or tuple(found.items()) != items:
        found = _in_use[digest] = _Strings(items)
    return found
