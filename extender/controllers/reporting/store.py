"""Adds a replica's counts to the report's ConfigMaps, each exactly once.

    the recorder's ledger --> unsent --> sent --> NAME-report --(the next day)--> NAME-report-days

Any replica may write, since any may hold an eviction. A write reads the ConfigMap, adds to it, and fails if
another came between. One whose reply was lost is recognised by its serial number at the next read.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping

from extender.controllers.reporting import stored
from extender.controllers.reporting.rules.ledger import (
    MAX_DAYS,
    MAX_INCIDENTS,
    Period,
    PeriodKey,
    ReportLedger,
    day_of,
)
from extender.controllers.reporting.rules.recorder import Recorder
from extender.controllers.reporting.rules.summary import Summary
from extender.controllers.reporting.stored import CorruptReport, State
from extender.kube.configmap import StoredConfigMap
from extender.kube.errors import ApiError, KubeError
from extender.runtime import Metrics, Problems, finish

log = logging.getLogger(__name__)

Entries = Mapping[str, str | bytes]
Changes = dict[str, str | bytes | None]

_STATE, _CLOSED = "state.gz", "closed"
_MAX_WRITERS = 10
_ATTEMPTS = 4
_READ_SECONDS = 3.0
_PROBLEMS = {
    "read": "cannot read the report's ConfigMaps; a report may lack what they hold",
    "write": "cannot write the report's ConfigMaps; a restart would lose the latest counts",
    "corrupt": "an entry of the report's ConfigMaps cannot be understood, and is ignored",
    "newer_format": "a newer release wrote the report's ConfigMaps, so they are left alone",
}


class NewerFormat(Exception):
    pass


class ReportStore:
    def __init__(
        self, recorder: Recorder, today: StoredConfigMap, days: StoredConfigMap, metrics: Metrics
    ) -> None:
        self._recorder, self._today, self._days = recorder, today, days
        self._unsent, self._sent = ReportLedger(), ReportLedger()
        self._process, self._serial = secrets.token_hex(4), 0
        self._days_read_for = ""  # the closed days change only along with the state's ID
        self._turn = asyncio.Lock()
        self._problems = Problems(
            log, metrics, "report_faults", "Faults in reading or writing the report's ConfigMaps.", _PROBLEMS
        )

    @property
    def is_saved(self) -> bool:
        return not (self._recorder.ledger or self._unsent or self._sent)

    @property
    def size(self) -> int:
        """What etcd stores again at each write."""
        return sum(len(name) + len(value) for name, value in self._today.entries.items())

    async def save(self, now: float) -> bool:
        async with self._turn:
            await finish(self._unsent.add(self._recorder.take(), day_of(now)))
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    while self._unsent or self._sent:
                        await self._write(now)
                except NewerFormat as error:
                    self._report("newer_format", format=str(error))
                except KubeError as error:
                    if attempts_left and isinstance(error, ApiError) and error.status == 409:
                        continue
                    self._report("write", error=str(error))
                break
            return not (self._unsent or self._sent)

    async def summarize(self, first_day: int, now: float) -> Summary:
        """What is stored, and what this replica has yet to store."""
        summary = Summary(first_day, day_of(now))
        async with self._turn:
            try:
                async with asyncio.timeout(_READ_SECONDS):
                    await self._today.read()
                    if (state_id := self._state(now).id) != self._days_read_for:
                        await self._days.read()
                        self._days_read_for = state_id
            except (KubeError, TimeoutError) as error:
                self._report("read", error=(cause := str(error) or "the API server did not answer"))
                summary.problems.append(
                    f"The stored days could not be read, so some may be missing: {cause}."
                )
            state = self._state(now)
            for config_map in (self._days, *([] if self._is_closed(state) else [self._today])):
                if config_map.unknown_format:
                    summary.problems.append(
                        f"A newer release wrote {config_map.name.name}, so it is left out."
                    )
                    continue
                summary.has_earlier_days |= any(
                    k.day < first_day for k in stored.periods_in(config_map.entries)
                )
                async for key, period in self._periods(config_map.entries, first_day):
                    await finish(summary.add(key, period))
            counted = dict.fromkeys(state.counted)
            for ledger in (
                ReportLedger() if self._has_landed(state) else self._sent,
                self._unsent,
                self._recorder.ledger,
            ):
                await finish(step for part in ledger.parts(counted) for step in summary.add(*part))
        return summary

    async def _write(self, now: float) -> None:
        await self._read(self._today)
        state, today = self._state(now), day_of(now)
        if self._has_landed(state):
            self._sent = ReportLedger()
        if not self._sent:  # or it is sent again as it was, since the first try may yet land
            self._sent, self._unsent, self._serial = self._unsent, ReportLedger(), self._serial + 1
        if not self._sent:
            return
        entries: Entries = self._today.entries
        changes: Changes = {}
        if state.day not in (today, today + 1):  # another replica's clock may be a little ahead
            await self._close(state)
            state = State(day=today, writes=state.writes, counted=state.counted)
            entries, changes = {}, dict.fromkeys(stored.periods_in(entries).values())
        counted = dict.fromkeys(state.counted)
        changes |= await self._added(entries, self._sent.parts(counted))
        state.counted = [each for each in counted if self._recorder.may_recur(each, now)][-MAX_INCIDENTS:]
        state.writes.pop(self._process, None)
        state.writes = dict([*state.writes.items(), (self._process, self._serial)][-_MAX_WRITERS:])
        await self._today.write(changes | {_STATE: stored.encode_state(state)})
        self._sent = ReportLedger()

    async def _close(self, state: State) -> None:
        await self._read(self._days)
        if not self._is_closed(state):
            periods = [each async for each in self._periods(self._today.entries, 0)]
            await self._days.write(await self._added(self._days.entries, periods) | {_CLOSED: state.id})

    async def _added(self, entries: Entries, parts: Iterable[tuple[PeriodKey, Period]]) -> Changes:
        """The entries that change when these periods are added, and those too old to keep."""
        # The days are counted, not dated, so that a clock that is far ahead erases none.
        names, added = stored.periods_in(entries), list(parts)
        days = sorted({key.day for key in names} | {key.day for key, _ in added})
        changes: Changes = {name: None for key, name in names.items() if key.day not in days[-MAX_DAYS:]}
        sums: defaultdict[PeriodKey, Period] = defaultdict(Period)

        def add() -> Iterator[None]:
            for key, period in added:
                if key not in sums and (name := stored.name_of(key)) in entries:
                    sums[key] = self._period(entries, name)
                yield from sums[key].add(period)

        await finish(add())
        return changes | {stored.name_of(key): await stored.encode_period(each) for key, each in sums.items()}

    async def _read(self, config_map: StoredConfigMap) -> None:
        await config_map.read()
        if found := config_map.unknown_format:
            raise NewerFormat(found)

    async def _periods(self, entries: Entries, first_day: int) -> AsyncIterator[tuple[PeriodKey, Period]]:
        for key, name in stored.periods_in(entries).items():
            if key.day >= first_day:
                await asyncio.sleep(0)
                yield key, self._period(entries, name)

    def _period(self, entries: Entries, name: str) -> Period:
        try:
            return stored.decode_period(entries[name])
        except CorruptReport as error:
            self._report("corrupt", entry=name, error=str(error))
            return Period()

    def _state(self, now: float) -> State:
        if not self._today.unknown_format and (content := self._today.entries.get(_STATE)):
            try:
                return stored.decode_state(content)
            except CorruptReport as error:
                self._report("corrupt", entry=_STATE, error=str(error))
        return State(day=day_of(now))

    def _has_landed(self, state: State) -> bool:
        return state.writes.get(self._process) == self._serial

    def _is_closed(self, state: State) -> bool:
        return self._days.entries.get(_CLOSED) == state.id

    def _report(self, problem: str, **fields: object) -> None:
        self._problems.report(problem, configmap="/".join(self._today.name), **fields)
