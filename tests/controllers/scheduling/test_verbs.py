"""The verbs called directly, on a real API server: bad requests, and binds whose reply goes wrong."""

import asyncio
import time

import orjson
import pytest
from aiohttp.test_utils import RawTestServer, TestClient

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.scheduling.binder import Binder
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.controllers.scheduling.preempt import PreemptVerb
from extender.controllers.scheduling.verbs import Verbs
from extender.kube.client import connect
from extender.kube.errors import ApiError, ApiUnreachable
from extender.kube.events import Events
from extender.lab import objects
from extender.placement.preemption import Preemptor
from extender.runtime import Clock, Metrics
from extender.state import reservations
from extender.state.pods import ReservationKind
from extender.state.signals import Signals
from tests.support.world import World, capped


class FaultyBinds:
    """Each fault is whether the Binding lands, and the error that the binder then sees."""

    def __init__(self, kube):
        self.kube, self.faults = kube, []

    async def request(self, method, path, **keywords):
        if not (path.endswith("/binding") and self.faults):
            return await self.kube.request(method, path, **keywords)
        lands, error = self.faults.pop(0)
        if lands:
            await self.kube.request(method, path, **keywords)
        raise error


class Rig:
    """No watch runs, as if it had stalled."""

    def __init__(self, lab, kube):
        self.lab, self.kube, self.world = lab, FaultyBinds(kube), World()
        self.world.now = time.time()
        for zone in "ab":
            self.world.node(zone, 0.1, zone)
        self.placer = self.world.placer
        metrics = Metrics()
        events = Events(kube, metrics, Clock())
        counters = VerbMetrics(metrics)
        self.binder = Binder(self.placer, self.kube, events, counters, Clock(), lambda: True, lambda *_: None)
        preemptor = Preemptor(self.placer, BudgetGuard(Signals()))
        preempt = PreemptVerb(self.placer, preemptor, events, metrics, Clock(), lambda _: asyncio.sleep(0))
        verbs = Verbs(
            self.placer,
            self.binder,
            preempt,
            events,
            counters,
            Clock(),
            lambda: asyncio.sleep(0),
            lambda: False,
        )
        self.client = TestClient(RawTestServer(verbs.handle))

    def create(self, **keywords):
        manifest = objects.pod("p", labels=capped(1), **keywords)
        manifest["metadata"] |= {"name": None, "generateName": "p-"}
        return self.lab.api.create(manifest)

    def node_of(self, pod):
        return self.lab.api.get("Pod", pod["metadata"]["name"], "default")["spec"].get("nodeName")

    async def call(self, verb, body):
        response = await self.client.post(
            f"/{verb}", data=body if isinstance(body, bytes) else orjson.dumps(body)
        )
        return response.status, await response.json()

    async def bind(self, pod, node="a", **changes):
        metadata = pod["metadata"]
        request = {
            "PodName": metadata["name"],
            "PodNamespace": "default",
            "PodUID": metadata["uid"],
            "Node": node,
        }
        return (await self.call("bind", request | changes))[1].get("Error")


@pytest.fixture
async def rig(lab):
    async with connect(lab.kubeconfig) as kube:
        rig = Rig(lab, kube)
        async with rig.client:
            yield rig


POD = objects.pod("p", labels=capped(1), volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
BIND = {"PodName": "p", "PodNamespace": "default", "PodUID": "u", "Node": "a"}
BAD_OFFERS = [
    (b"", "not JSON"),
    (b'{"Pod": \xff}', "not JSON"),
    (b"[" * 100_000, "nested more than"),
    ([], "must be a JSON object"),
    ({"NodeNames": ["a"]}, "Pod is missing"),
    ({"Pod": "p", "NodeNames": ["a"]}, "Pod must be an object"),
    ({"Pod": POD, "NodeNames": None, "Nodes": None}, "NodeNames or Nodes"),
    ({"Pod": POD, "NodeNames": "a"}, "NodeNames must be an array"),
    ({"Pod": POD, "NodeNames": ["a", 7]}, "NodeNames: item 1 must be a string"),
    ({"Pod": POD, "Nodes": {"items": [{}]}}, "Nodes.items[0].metadata.name is missing"),
    ({"Pod": objects.pod("p", cpu="much"), "NodeNames": ["a"]}, "'much' is not a quantity"),
]
BAD_BINDS = [
    ({}, "PodNamespace is missing"),
    (BIND | {"Node": 3}, "Node must be a string"),
    (BIND | {"PodName": "../secrets/x"}, "PodName is not a Kubernetes name"),
]


async def test_a_malformed_request_gets_a_400_that_names_the_fault_and_changes_nothing(rig):
    cases = [(verb, *case) for verb in ("filter", "prioritize") for case in BAD_OFFERS]
    for verb, body, fault in [*cases, *(("bind", *case) for case in BAD_BINDS)]:
        status, reply = await rig.call(verb, body)
        assert (status, fault in reply["Error"]) == (400, True), (verb, reply)
    assert not rig.world.cluster.pods
    assert not rig.placer.waiting.waiters


async def test_whole_nodes_come_back_as_they_were_sent(rig):
    nodes = [objects.node("a", "a"), objects.node("stranger", "a")]
    _, reply = await rig.call(
        "filter", {"Pod": objects.pod("p"), "Nodes": {"items": nodes}, "NodeNames": None}
    )
    assert reply["Nodes"]["items"] == nodes[:1]
    assert list(reply["FailedAndUnresolvableNodes"]) == ["stranger"]


async def test_concurrent_binds_cannot_share_the_last_place(rig):
    pods = [rig.create() for _ in range(6)]
    errors = await asyncio.gather(*map(rig.bind, pods))
    assert errors.count(None) == 1
    assert [rig.node_of(pod) for pod in pods].count("a") == 1


async def test_a_forged_filter_call_does_not_make_another_schedulers_pod_ours(rig):
    pod = rig.create(scheduler="default-scheduler")
    await rig.call("filter", {"Pod": {**pod, "spec": POD["spec"]}, "NodeNames": ["a"]})
    assert "binds only for slo-scheduler" in await rig.bind(pod)
    assert rig.node_of(pod) is None


async def test_a_namesake_with_another_uid_is_not_bound(rig):
    pod = rig.create()
    assert "another UID" in await rig.bind(pod, PodUID="an-earlier-pod")
    assert (rig.node_of(pod), len(rig.placer.reservations)) == (None, 0)


@pytest.mark.parametrize("fault", [(True, ApiUnreachable("lost")), (False, ApiError(429, "slow down", None))])
async def test_one_lost_reply_or_429_still_ends_in_a_bind(rig, fault):
    pod = rig.create()
    rig.kube.faults = [fault]
    assert await rig.bind(pod) is None
    assert (rig.node_of(pod), len(rig.placer.reservations)) == ("a", 1)


async def test_a_refused_binding_frees_its_place(rig):
    rig.kube.faults = [(False, ApiError(403, "a webhook says no", None))]
    assert "a webhook says no" in await rig.bind(rig.create())
    assert await rig.bind(rig.create()) is None


@pytest.mark.parametrize("lands", [True, False])
async def test_a_binding_in_doubt_keeps_its_place_until_the_api_server_settles_it(rig, monkeypatch, lands):
    monkeypatch.setitem(reservations.RESERVATION_SECONDS, ReservationKind.BINDING, 0)
    rig.kube.faults = [(lands, ApiUnreachable("lost"))] + [(False, ApiUnreachable("down"))] * 3
    assert "could not write" in await rig.bind(rig.create())
    assert "zone cap" in await rig.bind(rig.create())
    (held,) = rig.world.cluster.reserved
    first = held.reservation

    await rig.binder.reconcile()
    assert held.reservation is not first

    assert len(rig.placer.reservations) == int(lands)
