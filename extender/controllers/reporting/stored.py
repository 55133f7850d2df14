"""The entries of the report's two ConfigMaps. docs/reference/stored-state.md describes the format."""

import gzip
import math
import re
import secrets
import zlib
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from operator import attrgetter
from typing import Annotated, TypeVar

import orjson
from pydantic import BaseModel, Field

from extender.controllers.reporting.rules.counts import FIELDS, ActionKey, Counts, Rows
from extender.controllers.reporting.rules.ledger import MAX_ROWS, Occurrence, Period, PeriodKey, RecordedTime
from extender.runtime import finish
from extender.state.pods import WorkloadKey
from extender.wording import one_line

# With two periods for each of 31 days, a ConfigMap stays under its 1 MB.
MAX_PERIOD_BYTES = 15_000
_EPOCH = date(1970, 1, 1)
_PERIOD_NAME = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})\.(enforce|audit)\.gz")
_values = attrgetter(*FIELDS)

_Number = Annotated[int, Field(ge=0, lt=2**53)]
_Values = Annotated[list[_Number], Field(min_length=len(FIELDS), max_length=len(FIELDS))]
_Model = TypeVar("_Model", bound=BaseModel)


class CorruptReport(Exception):
    pass


class State(BaseModel):
    """What keeps a count from being added twice."""

    day: int  # on which these periods began to be written
    id: str = Field(default_factory=lambda: secrets.token_hex(8))  # the closed days name the last they took
    writes: dict[str, int] = {}  # the last serial number of each recent process
    counted: list[Occurrence] = []


class _Period(BaseModel):
    since: _Number | None
    seconds: dict[str, _Number]
    measured: _Number
    rows: list[tuple[str, str, str, _Values]]
    actions: list[tuple[str, bool, str, str, str, _Number]]


def date_of(day: int) -> str:
    return (_EPOCH + timedelta(day)).isoformat()


def name_of(key: PeriodKey) -> str:
    return f"{date_of(key.day)}.{'enforce' if key.enforced else 'audit'}.gz"


def periods_in(entries: Mapping[str, object]) -> dict[PeriodKey, str]:
    """The names of the entries that hold a period."""
    found = {}
    for match in filter(None, map(_PERIOD_NAME.fullmatch, entries)):
        try:
            found[PeriodKey((date.fromisoformat(match[1]) - _EPOCH).days, match[2] == "enforce")] = match[0]
        except ValueError:
            continue
    return found


def encode_state(state: State) -> bytes:
    return gzip.compress(state.model_dump_json().encode(), 4, mtime=0)


def decode_state(content: str | bytes) -> State:
    """Raises Corrupt."""
    return _decode(State, content)


async def encode_period(period: Period) -> bytes:
    """Folds the period until it fits."""
    limit = MAX_ROWS
    while True:
        await finish(period.fold(limit))
        coverage = period.coverage
        document = {
            "since": None if coverage.since == math.inf else int(coverage.since),
            "seconds": coverage.seconds,
            "measured": coverage.measured_seconds,
            "rows": [(*key, _values(period.rows[key])) for key in sorted(period.rows)],
            "actions": [(reason, dry, *key, count) for (reason, dry, key), count in period.actions.items()],
        }
        content = gzip.compress(orjson.dumps(document), 4, mtime=0)
        if len(content) <= MAX_PERIOD_BYTES or limit == 1:
            return content
        limit = max(limit * 3 // 4, 1)


def decode_period(content: str | bytes) -> Period:
    """Raises Corrupt."""
    stored = _decode(_Period, content)
    since = math.inf if stored.since is None else stored.since
    return Period(
        RecordedTime(since, Counter(stored.seconds), stored.measured),
        Rows(Counts, {WorkloadKey(*row[:3]): Counts(*row[3]) for row in stored.rows}),
        Counter({ActionKey(*row[:2], WorkloadKey(*row[2:5])): row[5] for row in stored.actions}),
    )


def _decode(shape: type[_Model], content: str | bytes) -> _Model:
    try:
        return shape.model_validate_json(content if isinstance(content, str) else gzip.decompress(content))
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise CorruptReport(one_line(error, 200)) from None
