"""The report, for GetReport and the status page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

from extender._proto import report_pb2 as pb
from extender.controllers.reporting.controller import Reporter
from extender.controllers.reporting.rules.counts import OTHERS
from extender.controllers.reporting.rules.folding import by_namespace, fold_actions, top_rows
from extender.controllers.reporting.rules.ledger import DAY, MAX_DAYS, RecordedTime, day_of
from extender.controllers.reporting.rules.summary import Summary
from extender.controllers.reporting.stored import date_of
from extender.controllers.tuning.rules.incidents import Incidents
from extender.inspection.rpc.incidents import incident_message, incidents_since
from extender.inspection.rpc.messages import timestamp
from extender.inspection.status.encoding import json_pieces
from extender.inspection.status.figures import comparison_of, figures_of, recorded_figures
from extender.inspection.status.sharing import Shared
from extender.policy.document import Mode
from extender.runtime import Clock, finish, paced
from extender.state.fields import Malformed
from extender.wording import counted, duration

USUAL_SECONDS = 7 * DAY
USUAL_ROWS, MAX_ROWS = 50, 1000
_BUILDS_KEPT = 8


@dataclass
class Reports:
    scheduler_name: str
    reporter: Reporter
    incidents: Incidents
    is_leader: Callable[[], bool]
    clock: Clock

    def __post_init__(self) -> None:
        self._shared: Callable[[int, int], Shared[pb.GetReportResponse]] = lru_cache(_BUILDS_KEPT)(
            lambda *asked: Shared(partial(self.build, *asked))
        )

    async def report(self, request: pb.GetReportRequest) -> pb.GetReportResponse:
        """Raises Malformed."""
        if request.since_seconds > MAX_DAYS * DAY:
            raise Malformed(f"a report reaches {MAX_DAYS} days back at most")
        if request.max_rows > MAX_ROWS:
            raise Malformed(f"a report has {MAX_ROWS} rows in a table at most")
        return await self._shared(
            request.since_seconds or USUAL_SECONDS, request.max_rows or USUAL_ROWS
        ).get()

    async def json(self, days: str) -> bytes:
        """Raises Malformed."""
        if days not in map(str, range(1, MAX_DAYS + 1)):
            raise Malformed(f"days takes a whole number from 1 to {MAX_DAYS}")
        report = await self.report(pb.GetReportRequest(since_seconds=int(days) * DAY))
        return b"".join([piece async for piece in paced(json_pieces(report))])

    async def build(self, since_seconds: int, max_rows: int) -> pb.GetReportResponse:
        now = self.clock.now()
        until = self.reporter.reported_until(now)
        summary = await self.reporter.summarize(now - since_seconds, now)
        response = pb.GetReportResponse(scheduler_name=self.scheduler_name, notes=summary.problems)
        if not self.is_leader():
            response.notes.append("A standby answered, so the leader's last minutes may be missing.")
        await finish(fill_report(response, summary, until, max_rows))
        for incident in incidents_since(self.incidents, summary.day_numbers.start * DAY)[:max_rows]:
            response.incidents.append(incident_message(incident, with_points=False))
        return response


def fill_report(
    response: pb.GetReportResponse, summary: Summary, until: int, max_rows: int
) -> Iterator[None]:
    asked = summary.day_numbers.start * DAY
    began = asked if summary.has_earlier_days or summary.problems else summary.whole.coverage.since
    since = int(min(max(asked, began), until))
    response.MergeFrom(
        pb.GetReportResponse(
            since=timestamp(since),
            until=timestamp(until),
            coverage=_coverage(summary.whole.coverage, until - since),
            total=recorded_figures(summary.whole),
            comparison=comparison_of(summary.before, summary.enforced),
        )
    )
    for day in range(day_of(since), summary.day_numbers.stop):
        total, seconds = summary.days[day], min(until, (day + 1) * DAY) - max(since, day * DAY)
        coverage = _coverage(total.coverage, seconds)
        response.days.add(date=date_of(day), coverage=coverage, figures=recorded_figures(total))
        yield
    namespaces = yield from by_namespace(summary.rows)
    for table, rows, named in (
        (response.namespaces, namespaces, "namespace"),
        (response.workloads, summary.rows, "name"),
    ):
        for key, counts in (yield from top_rows(rows, max_rows, named=named)):
            table.add(**key._asdict(), others=key == OTHERS, figures=figures_of(counts))
            yield
    yield from _fill_actions(response, summary, max_rows)
    response.notes.extend(_notes(response, summary, is_short=since > asked))


def _fill_actions(response: pb.GetReportResponse, summary: Summary, max_rows: int) -> Iterator[None]:
    actions = summary.actions
    yield from fold_actions(actions, max_rows)
    for key in sorted(actions, key=lambda k: (k.dry_run, k.reason, k.workload == OTHERS, -actions[k], k)):
        response.actions.add(
            reason=key.reason,
            dry_run=key.dry_run,
            **key.workload._asdict(),
            others=key.workload == OTHERS,
            count=actions[key],
        )
        yield


def _coverage(coverage: RecordedTime, seconds: int) -> pb.ReportCoverage:
    recorded = coverage.seconds.total()
    return pb.ReportCoverage(
        measured_seconds=coverage.measured_seconds,
        seconds_without_usage=max(recorded - coverage.measured_seconds, 0),
        seconds_without_leader=max(seconds - recorded, 0),
        modes=[mode.value for mode in reversed(Mode) if mode.value in coverage.seconds],
    )


def _notes(response: pb.GetReportResponse, summary: Summary, *, is_short: bool) -> Iterator[str]:
    coverage, total = response.coverage, response.total
    if not response.HasField("total"):
        yield "Nothing has been recorded in this time, so all of it is unmeasured."
        return
    if is_short:
        yield "The records begin later than was asked for. The time before them is unmeasured."
    if seconds := coverage.seconds_without_leader:
        yield f"{duration(seconds)} without a leader is unmeasured: no figure includes what happened then."
    if seconds := coverage.seconds_without_usage:
        yield f"{duration(seconds)} without usage data is unmeasured: hot nodes could not be seen then."
    if total.unmeasured_placements and total.HasField("attainment"):
        placements = counted(total.unmeasured_placements, "placement")
        yield f"{placements} went to a node with no fresh sample, so attainment may read too high."
    if any(not key.name for key in summary.rows):
        yield "Not every workload could be stored by name, so a part of a row's figures may be in (others)."
