"""Binds that go wrong: how the binder paces its tries, and what it keeps reserved."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from extender.controllers.scheduling import binder
from extender.controllers.scheduling.binder import Binder, BindFailed, BindRequest
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.kube.errors import ApiError, ApiUnreachable
from extender.kube.events import Events
from extender.lab import objects
from extender.runtime import Clock, Metrics
from extender.state.pod_info import read_pod
from extender.state.zone_reservations import LONGEST_SECONDS, RECREATION_SECONDS
from tests.support.servers import eventually
from tests.support.world import World, capped, pod


class Rig:
    """The API server gives each of `errors` in turn, then accepts. Pauses are noted, and take no time."""

    def __init__(self, monkeypatch):
        self.world, self.errors, self.pauses, self.is_leader = World(), [], [], True
        self.stored_pod, self.world.now = None, time.time()
        self.world.node("a")
        self.world.put(pod("p"))
        monkeypatch.setattr(binder, "asyncio", SimpleNamespace(sleep=self._sleep))
        metrics = Metrics()
        self._binder = Binder(
            self.world.placer,
            self,
            Events(self, metrics, Clock()),
            VerbMetrics(metrics),
            SimpleNamespace(now=lambda: self.world.now, monotonic=time.monotonic),
            lambda: self.is_leader,
            lambda *_: None,
        )

    async def request(self, method, *_, **__):
        if method == "GET":
            if isinstance(self.stored_pod, Exception):
                raise self.stored_pod
            return self.stored_pod
        if self.errors:
            raise self.errors.pop(0)
        return None

    async def bind(self, name="p"):
        await self._binder.bind(BindRequest("default", name, name, "a"), lambda: None)

    async def wait(self, seconds):
        self.world.advance(seconds)
        self.world.sample("a", 0.0)
        await self._binder.reconcile()

    async def _sleep(self, seconds):
        self.pauses.append(seconds)
        await asyncio.sleep(0)


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


async def test_a_429_is_tried_again_no_sooner_than_the_server_asks(rig):
    rig.errors = [ApiError(429, "slow down", 1.0)]
    await rig.bind()
    assert (rig.pauses, len(rig.world.placer.reservations)) == ([1.0], 1)


async def test_a_long_retry_after_frees_the_place_at_once(rig):
    rig.errors = [ApiError(429, "slow down", 30.0)]
    with pytest.raises(BindFailed, match="429"):
        await rig.bind()
    assert (rig.pauses, len(rig.world.placer.reservations)) == ([], 0)


async def test_a_429_after_a_lost_reply_does_not_free_the_place(rig):
    rig.errors = [ApiUnreachable("lost"), ApiError(429, "slow down", 30.0)]
    with pytest.raises(BindFailed, match="429"):
        await rig.bind()
    assert len(rig.world.placer.reservations) == 1


async def test_nothing_is_written_without_the_lease(rig):
    rig.is_leader = False
    with pytest.raises(BindFailed, match="no longer holds the lease"):
        await rig.bind()
    assert len(rig.world.placer.reservations) == 0


async def test_a_binding_that_queued_is_not_written_once_the_lease_has_gone(rig, monkeypatch):
    monkeypatch.setattr("extender.controllers.scheduling.batches._LONGEST_QUEUE_SECONDS", 3600)
    names, written, may_reply = [f"p{number}" for number in range(20)], [], asyncio.Event()

    async def reply_late(method, path, **_):
        written.append(path)
        await may_reply.wait()

    rig.request = reply_late
    for name in names:
        rig.world.put(pod(name))
    binds = asyncio.gather(*map(rig.bind, names), return_exceptions=True)
    await eventually(lambda: len(written) == 16)
    rig.is_leader = False
    may_reply.set()
    failures = [str(each) for each in await binds if each]
    assert (len(written), failures) == (16, ["this replica no longer holds the lease"] * 4)


async def test_a_reply_that_is_no_pod_fails_the_bind_and_nothing_else(rig):
    rig.world.remove("p")
    with pytest.raises(BindFailed, match="the reply is not a pod"):
        await rig.bind()


@pytest.mark.parametrize("watched", ["nothing", "the pod", "an earlier pod of that name"])
async def test_a_failed_bind_keeps_the_zone_of_a_volume_that_the_watch_has_not_shown(rig, watched):
    world, labels = rig.world, capped(1, app="db")
    world.cluster.set_policy(World("slos: [{name: db}]").cluster.policy)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-0"}}]
    rig.stored_pod = objects.pod("db-0", labels=labels, volumes=volumes)
    rig.stored_pod["metadata"]["uid"] = "db-0"
    first, sibling = read_pod(rig.stored_pod), pod("db-1", labels=labels, claim="data-1")
    if watched == "the pod":
        world.put(first)
    elif watched != "nothing":
        world.node("b", zone="b")
        earlier = pod("db-0", labels=labels, owner=("StatefulSet", "db"), nodeName="b")
        world.put(earlier._replace(uid="earlier"))
    assert world.passing(first) == ["a"]
    rig.errors = [ApiError(429, "slow down", 30.0)]
    with pytest.raises(BindFailed, match="429"):
        await rig.bind("db-0")

    for answer in (rig.stored_pod, ApiUnreachable("down"), rig.stored_pod):
        rig.stored_pod = answer
        await rig.wait(LONGEST_SECONDS)
        assert world.passing(sibling, ["a"]) == []
        world.remove("earlier")

    world.cluster.set_policy(World().cluster.policy)  # which regroups the pod
    world.remove("db-0")
    rig.stored_pod = ApiError(404, "not found")
    await rig.wait(RECREATION_SECONDS + 5)
    assert (world.passing(sibling, ["a"]), len(world.cluster.zone_reservations)) == (["a"], 0)
