"""A replica's reporter on a World, stepped by hand so that a test can live through weeks."""

from extender.controllers.reporting.controller import Reporter
from extender.controllers.reporting.rules.ledger import DAY, PeriodKey, day_of
from extender.controllers.tuning.rules.incidents import Incidents
from extender.inspection.status.report import Reports
from extender.kube.paths import ObjectName
from extender.runtime import Clock, Metrics
from extender.state.pods import WorkloadKey
from extender.state.signals import Signals


class Replica:
    def __init__(self, world, api):
        self.world, self.metrics = world, Metrics()
        clock = Clock(lambda: world.now, lambda: world.now)
        names = (ObjectName("default", name) for name in ("report", "report-days"))
        self.reporter = Reporter(world.cluster, api, *names, self.metrics, clock)
        self.recorder, self.save = self.reporter.recorder, self.reporter.writer.stop
        self.incidents = Incidents(world.cluster, Signals())
        self.reports = Reports("slo-scheduler", self.reporter, self.incidents, lambda: True, clock)

    def period(self, enforced=True, days_ago=0):
        return self.recorder.ledger.periods[PeriodKey(day_of(self.world.now) - days_ago, enforced)]

    def counts(self, name="web", namespace="shop", **period):
        return self.period(**period).rows[WorkloadKey(namespace, "ReplicaSet", name)]

    async def lead(self, seconds, **loads):
        """The nodes that are named stay sampled at those loads."""
        for step in [0] + [60] * (seconds // 60):
            self.world.now += step
            for node, load in loads.items():
                self.world.sample(node, load)
            await self.reporter.reconcile()

    async def report(self, days=7, rows=1000):
        return await self.reports.build(days * DAY, rows)

    def faults(self, kind):
        return self.metrics.registry.get_sample_value("slo_extender_report_faults_total", {"fault": kind})
