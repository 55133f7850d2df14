"""The outcome of one check."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

_MAX_PER_CHECK = 10


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"  # it could not be checked, which says nothing either way


class Finding(NamedTuple):
    check: str
    result: Result
    message: str
    fix: str = ""


def problems_or_ok(check: str, faults: Iterable[Finding], all_is_well: str) -> list[Finding]:
    found = sorted(faults, key=lambda finding: finding.result is not Result.FAIL)
    if rest := found[_MAX_PER_CHECK:]:
        return [*found[:_MAX_PER_CHECK], Finding(check, rest[0].result, f"And {len(rest):,} more.")]
    return found or [Finding(check, Result.OK, all_is_well)]
