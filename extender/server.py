"""One running extender: builds the controllers, hands each what it uses, and opens the ports."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from extender import __version__
from extender._proto.status_pb2 import GetStatusResponse, PolicyStatus
from extender.controllers.admission.heartbeat import Heartbeat
from extender.controllers.admission.webhook import Adopter
from extender.controllers.autoscaling.assembly import autoscaling_controllers
from extender.controllers.autoscaling.rules.keeping import Holding
from extender.controllers.discovery.controller import SloDiscovery
from extender.controllers.discovery.empty import EmptySloReporter
from extender.controllers.hot_nodes.controller import HotNodeDetector, Tainter
from extender.controllers.observation.controller import Observer
from extender.controllers.policy_reload.controller import PolicyReloader
from extender.controllers.policy_reload.reclassifier import Reclassifier
from extender.controllers.policy_reload.source import OnText, follow_policy_configmap, follow_policy_file
from extender.controllers.profiles.backfill import Backfill
from extender.controllers.profiles.controller import CheckpointReader, Checkpoints, CheckpointWriter
from extender.controllers.profiles.stored import SHARDS
from extender.controllers.protection.controller import BudgetController, HoldController
from extender.controllers.protection.reviewer import EvictionReviewer
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.protection.webhook import eviction_review
from extender.controllers.rebalancing.controller import OverloadDetector, Rebalancer
from extender.controllers.rebalancing.evictor import Evictor
from extender.controllers.rebalancing.informer import OwnerInformer
from extender.controllers.rebalancing.recorder import MoveRecorder
from extender.controllers.rebalancing.rules.planner import Planner
from extender.controllers.rebalancing.rules.progress import Progress
from extender.controllers.rebalancing.surges import Surges
from extender.controllers.reporting.controller import Reporter
from extender.controllers.scheduling.binder import Binder
from extender.controllers.scheduling.cache import CacheCleaner
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.controllers.scheduling.predecessors import PredecessorCheckpoints
from extender.controllers.scheduling.preempt import PreemptVerb
from extender.controllers.scheduling.verbs import Unavailable, Verbs
from extender.controllers.scheduling.waker import Waker
from extender.controllers.tuning.controller import AttainmentController, TuningController
from extender.controllers.tuning.incidents import IncidentReporter
from extender.controllers.tuning.rules.loop import Loop
from extender.controllers.zones.controller import OutageDetector, OutageReporter
from extender.inspection.admin import add_status_page, admin_application
from extender.inspection.rpc.explaining import Explainer
from extender.inspection.rpc.incidents import list_incidents
from extender.inspection.rpc.rebalancing import plan_message
from extender.inspection.rpc.server import CannotListen, GrpcServer
from extender.inspection.rpc.service import Service
from extender.inspection.rpc.tls import server_credentials
from extender.inspection.rpc.watching import Readers
from extender.inspection.rpc.what_if import WhatIf
from extender.inspection.status.overview import Overview
from extender.inspection.status.report import Reports
from extender.kube.actions import ActionRecorder
from extender.kube.admission import webhook_application
from extender.kube.client import KubeClient, connect
from extender.kube.events import Events
from extender.kube.informers import Informers, OptionalInformers
from extender.kube.lease import Lease
from extender.kube.paths import ObjectName
from extender.kube.store import Store
from extender.placement.placer import Placer
from extender.placement.preemption import Preemptor
from extender.policy.autoscaler import PLACEHOLDER_IMAGE
from extender.policy.document import Policy
from extender.runtime import Clock, Metrics
from extender.runtime.addresses import DEFAULT_GRPC, Address, StartupError, Tls
from extender.runtime.clock import SteadyTime
from extender.runtime.garbage import collect_garbage
from extender.runtime.listening import allow_enough_files, listening
from extender.runtime.manager import Manager
from extender.runtime.serving_certificate import ServingCertificate
from extender.state.actions import ActionLog
from extender.state.cluster import Cluster
from extender.state.decisions import DecisionLog
from extender.state.signals import Signals
from extender.usage.node_signals import NodeSignalPoller
from extender.usage.pollers import NodePoller, PodPoller, Source, StartingPodPoller
from extender.usage.slo_poller import SloPoller

log = logging.getLogger(__name__)

_TAKEOVER_SECONDS = 3.0


@dataclass(frozen=True, kw_only=True)
class Options:
    scheduler_name: str
    identity: str
    listen: Address
    admin_listen: Address
    kubeconfig: Path | None = None
    policy_file: Path | None = None
    policy_configmap: ObjectName | None = None
    lease: ObjectName | None = None
    grpc_listen: Address | None = None  # None: DEFAULT_GRPC, if that port is free
    grpc_tls: Tls | None = None
    webhook_listen: Address | None = None
    webhook_tls: Tls | None = None
    webhook_configuration: str | None = None
    webhook_secret: ObjectName | None = None
    placeholder_image: str = PLACEHOLDER_IMAGE

    @property
    def namespace(self) -> str:
        return self.stored_in("").namespace

    def stored_in(self, suffix: str) -> ObjectName:
        """The ConfigMap in which this install keeps something of its own."""
        stem = self.policy_configmap or self.lease or ObjectName("kube-system", self.scheduler_name)
        return ObjectName(stem.namespace, f"{stem.name}-{suffix}")

    @property
    def heartbeat(self) -> ObjectName | None:
        """The Lease by which the leader tells a standby's webhook that it can place pods."""
        lease = self.webhook_listen and self.lease
        return ObjectName(lease.namespace, f"{lease.name}-extender") if lease else None

    def policy_source(self, kube: KubeClient) -> tuple[str, Callable[[OnText], Awaitable[None]] | None]:
        """Its name, and how to follow it."""
        if name := self.policy_configmap:
            return f"the ConfigMap {'/'.join(name)}", partial(follow_policy_configmap, kube, *name)
        if path := self.policy_file:
            return f"the file {path}", partial(follow_policy_file, path)
        return "the defaults", None


class Extender:
    def __init__(self, options: Options, kube: KubeClient, clock: Clock) -> None:
        self._options = options
        cluster, signals, decisions = Cluster(Policy(), options.scheduler_name), Signals(), DecisionLog()
        cluster.system_namespaces.add(options.namespace)
        placer = self.placer = Placer(cluster)
        metrics = self.metrics = Metrics()
        lease = self._lease = Lease(
            kube, options.lease, options.identity, clock, lambda: self.manager.take_over()
        )
        manager = self.manager = Manager(clock, metrics, lease.is_leader)

        events = Events(kube, metrics, clock)
        actions = ActionLog()
        self._recorder = ActionRecorder(actions, events, metrics)
        store = Store(kube, options.stored_in("status"), metrics, clock, manager.is_leader)
        policy_name, follow = options.policy_source(kube)
        policy = self.policy = PolicyReloader(
            cluster, follow, store, events, metrics, clock, manager.policy_changed
        )
        informers = Informers(cluster, kube, events, metrics, clock)
        manager.add(events, store, policy, informers, lease)
        discovery = SloDiscovery(cluster, kube, events, clock, policy.change_rules, informers.waiting_for)
        manager.add(
            OptionalInformers(cluster, kube, clock), discovery, Reclassifier(cluster, policy.change_rules)
        )

        source = Source(cluster, kube, metrics, clock, manager.is_standby)
        slos = SloPoller(cluster, signals, metrics, clock, manager.is_standby)
        node_usage, pod_usage = NodePoller(cluster, source, metrics, clock), PodPoller(cluster, source, clock)
        node_signals = NodeSignalPoller(cluster, metrics, clock, manager.is_standby)
        manager.add(node_usage, pod_usage, StartingPodPoller(cluster, pod_usage), slos, node_signals)

        shards = [options.stored_in(f"profiles-{shard}") for shard in range(SHARDS)]
        checkpoints = Checkpoints(cluster, kube, shards, metrics, clock)
        backfill = Backfill(cluster, checkpoints.problems, clock, manager.is_standby)
        manager.add(
            CheckpointReader(checkpoints, backfill.start), backfill, CheckpointWriter(cluster, checkpoints)
        )

        node_load = cluster.node_load
        holds = HoldController(cluster, signals, slos, store, clock)
        protection = BudgetGuard(signals, holds.holds)
        reviewer = EvictionReviewer(
            cluster, protection, holds, node_load, events, metrics, clock, manager.ready.is_set
        )
        manager.add(BudgetController(cluster, signals, slos, store, clock), holds)

        self._certificate = ServingCertificate(options.webhook_tls) if options.webhook_tls else None
        self._registration = None
        if stem := options.webhook_configuration:
            # Its cryptography library takes 8 MB.
            from extender.controllers.admission.registration import Registration

            own_pod = ObjectName(options.namespace, os.environ.get("POD_NAME", options.identity))
            self._registration = Registration(cluster, kube, clock, stem, options.webhook_secret, own_pod)
        manager.add(*filter(None, (self._certificate, self._registration)))

        attainment = AttainmentController(Loop(cluster, signals, decisions), store, events, metrics, clock)
        status = {"apiVersion": "v1", "kind": "ConfigMap", **store.config_map.name._asdict()}
        cluster.on_leaving = manager.supervised(attainment, attainment.pod_leaving)
        manager.add(
            attainment, TuningController(attainment, lambda: policy.subject or status, metrics, clock)
        )

        incidents = attainment.loop.incidents
        announcer = IncidentReporter(cluster, incidents, self._recorder, pod_usage.measure, metrics, clock)
        attainment.on_incident = announcer.note
        manager.add(announcer, EmptySloReporter(cluster, events, lambda: policy.subject or status, clock))

        manager.add(
            OutageDetector(cluster, store, clock),
            OutageReporter(cluster, events, lambda: policy.subject or status),
        )

        tainter = Tainter(cluster, kube, events, metrics, clock)
        manager.add(HotNodeDetector(cluster, tainter, clock), tainter)

        holding = Holding(reviewer.would_hold, lambda slo, now: holds.holds.current(slo, now) is not None)
        scale_up, *autoscaling = autoscaling_controllers(
            placer,
            holding,
            kube,
            store,
            self._recorder,
            metrics,
            clock,
            image=options.placeholder_image,
            owner=lambda: policy.subject,
            measure=partial(pod_usage.measure, seconds=None),
        )
        manager.add(scale_up, *autoscaling)

        counters, on_bound = VerbMetrics(metrics), manager.supervised(attainment, attainment.pod_bound)
        binder = Binder(placer, kube, events, counters, clock, manager.is_leader, on_bound)
        binder.before_bind = manager.supervised(scale_up, scale_up.before_bind)
        observer = Observer(cluster, events, metrics, clock, manager.is_leader, on_bound)
        cluster.on_observed_binding = manager.supervised(observer, observer.pod_bound)
        heartbeat = Heartbeat(
            cluster,
            kube,
            options.heartbeat,
            options.identity,
            clock,
            manager.is_leader,
            lambda: binder.bound_at,
        )
        adopter = Adopter(cluster, kube, metrics, lambda: manager.ready.is_set() and heartbeat.can_place())

        def is_adopting() -> bool:
            return options.webhook_listen is not None and heartbeat.can_place()

        reviews = {"/evictions": eviction_review(manager.supervised(holds, reviewer.why_held))}
        self.reviews = reviews | {"/pods": adopter.review}
        manager.add(observer, heartbeat)

        owners, moves = OwnerInformer(kube), MoveRecorder(self._recorder, clock)
        planner = Planner(placer, protection, owners.owners, is_adopting)
        progress = Progress(placer, node_load)
        evictor = Evictor(cluster, kube, store, planner, progress, moves, clock, manager.is_leader)
        rebalancer = Rebalancer(cluster, kube, planner, evictor, moves, owners, clock, informers.is_watching)
        manager.add(OverloadDetector(node_load, clock), owners, rebalancer)
        manager.add(Surges(cluster, kube, evictor, owners, clock, informers.is_watching))

        preempt = PreemptVerb(
            placer, Preemptor(placer, protection), events, metrics, clock, pod_usage.measure
        )
        self.verbs = Verbs(placer, binder, preempt, events, counters, clock, self._admit, manager.is_leader)
        manager.add(binder, Waker(placer, kube, metrics, clock), CacheCleaner(placer, clock))
        manager.add(PredecessorCheckpoints(cluster, store, clock))

        report_maps = options.stored_in("report"), options.stored_in("report-days")
        reporter = Reporter(cluster, kube, *report_maps, metrics, clock)
        decisions.announce = manager.supervised(reporter, reporter.recorder.decided)
        actions.announce = manager.supervised(reporter, reporter.recorder.acted)
        placer.waiting.on_first_refusal = manager.supervised(reporter, reporter.pod_refused)
        reviewer.on_held = manager.supervised(reporter, reporter.eviction_held)
        manager.add(reporter, reporter.writer)
        reports = self.reports = Reports(
            options.scheduler_name, reporter, incidents, manager.is_leader, clock
        )

        install = GetStatusResponse(
            version=__version__,
            scheduler_name=options.scheduler_name,
            identity=options.identity,
            policy=PolicyStatus(source=policy_name),
        )
        overview = self.overview = Overview(
            install,
            manager,
            placer,
            policy,
            node_usage,
            pod_usage,
            node_signals,
            holds,
            attainment,
            actions,
            kube,
            clock,
        )
        self.admin = admin_application(metrics, manager.why_not_ready)
        add_status_page(self.admin, overview.json, reports.json)
        explainer, readers = Explainer(placer, decisions, actions, kube, clock), Readers(decisions)
        self.what_if = WhatIf(cluster, rebalancer.read_budgets, reviewer.would_hold, clock)
        service = Service(
            placer,
            clock,
            explainer,
            readers,
            overview.status,
            reports.report,
            partial(plan_message, rebalancer, node_load),
            partial(list_incidents, incidents),
            self.what_if.answer,
            manager.why_not_ready,
        )
        self._grpc = GrpcServer(service)
        self._readers = readers
        manager.add(self._grpc)

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            controllers = tasks.create_task(self.manager.run(self._on_ready))
            # The servers close first, so that binds in flight still have the rest.
            async with AsyncExitStack() as servers:
                await self._listen(servers)
                await stop.wait()
                log.info("stopping")
            await self.manager.stop()
            controllers.cancel()

    async def _listen(self, servers: AsyncExitStack) -> None:
        options = self._options
        await servers.enter_async_context(listening(self.admin, options.admin_listen))
        registration = self._registration
        tls = self._certificate or (registration.server if registration else None)
        if (address := options.webhook_listen) and tls:
            check = registration.is_registered if registration else None
            webhooks = webhook_application(self.reviews, self.metrics, check)
            await servers.enter_async_context(listening(webhooks, address, tls.context))
            log.info("serving the webhooks", extra={"listen": str(address)})
        await self._listen_for_grpc(servers)
        await servers.enter_async_context(listening(self.verbs, options.listen))
        addresses = {"listen": str(options.listen), "admin": str(options.admin_listen)}
        log.info("listening", extra=addresses | {"version": __version__, "scheduler": options.scheduler_name})

    async def _listen_for_grpc(self, servers: AsyncExitStack) -> None:
        address, tls = self._options.grpc_listen or DEFAULT_GRPC, self._options.grpc_tls
        try:
            await servers.enter_async_context(
                self._grpc.listening(*address, tls and server_credentials(*tls))
            )
        except CannotListen as cause:
            if self._options.grpc_listen:
                raise StartupError(f"cannot listen on {address}: {cause}") from None
            fields = {"address": str(address), "error": str(cause)}
            log.warning("running without gRPC; give --grpc-listen a free address", extra=fields)
        else:
            servers.callback(self._readers.close)
            log.info("serving gRPC", extra={"address": str(address), "tls": tls is not None})

    def _on_ready(self) -> None:
        cluster = self.placer.cluster
        log.info("ready", extra={"nodes": cluster.nodes.known_count, "pods": len(cluster.pods)})

    async def _admit(self) -> None:
        if not self.manager.ready.is_set():
            raise Unavailable("not ready; its /readyz says why")
        if not self._lease.is_leader() and not await self._lease.wait_until_leader(_TAKEOVER_SECONDS):
            raise Unavailable("not the leader: this replica's scheduler does not hold the lease")


async def serve(options: Options) -> None:
    """Runs until SIGTERM or SIGINT."""
    allow_enough_files()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(options.kubeconfig) as kube:
        # Every deadline in memory would be far off after the time is set back, so a new process takes over.
        steady = SteadyTime(Clock(), on_wrong=stop.set)
        kube.on_server_time = steady.note_server_time
        extender = Extender(options, kube, steady.clock)
        collector = asyncio.create_task(collect_garbage(extender.manager.ready))
        try:
            await extender.run(stop)
        finally:
            collector.cancel()
