import asyncio

import pytest

from extender.kube.errors import ApiError, ApiUnreachable
from extender.kube.events import Events
from extender.runtime import Metrics
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import CLOCK, in_virtual_time, managed, seconds_until


def emit(events, namespace="default"):
    return events.emit({"namespace": namespace, "name": "web", "uid": namespace}, "Warning", "Refused", "why")


@pytest.mark.parametrize("error", [ApiUnreachable("down"), ApiError(403, "forbidden"), ApiError(500, "etcd")])
@in_virtual_time
async def test_an_event_is_written_once_when_an_outage_ends(error):
    api = FakeApi()
    api.refuse = lambda *_: error if CLOCK.monotonic() < 600 else None
    async with managed(events := Events(api, Metrics(), CLOCK)):
        assert (emit(events), emit(events)) == (True, False)
        assert 600 <= await seconds_until(lambda: api.items("events"), 700) <= 611
        await asyncio.sleep(60)
    assert len(api.items("events")) == 1
    assert len(api.requests) < 70


@in_virtual_time
async def test_an_event_that_keeps_failing_delays_no_other_and_may_be_emitted_again_once_given_up():
    api, metrics = FakeApi(), Metrics()
    api.refuse = lambda _, path: ApiError(403, "over quota") if "/full/" in path else None
    async with managed(events := Events(api, metrics, CLOCK)):
        emit(events, "full")
        await asyncio.sleep(100)
        emit(events)
        assert await seconds_until(lambda: api.items("events")) < 0.1
        await asyncio.sleep(3600)
        assert metrics.registry.get_sample_value("slo_extender_events_dropped_total") == 1
        assert emit(events, "full")


@in_virtual_time
async def test_a_step_that_waited_for_the_last_writes_finds_nothing_left():
    api = FakeApi()
    events = Events(api, Metrics(), CLOCK)
    for namespace in ("a", "b"):
        emit(events, namespace)
    await asyncio.gather(events.stop(), events.reconcile())
    assert len(api.items("events")) == 2


@pytest.mark.parametrize("round_trip", [0, 0.03])
@in_virtual_time
async def test_a_burst_is_written_at_100_a_second_whether_the_api_server_is_quick_or_busy(round_trip):
    api = FakeApi()
    request = api.request

    async def delayed(*arguments, **keys):
        await asyncio.sleep(round_trip)
        return await request(*arguments, **keys)

    api.request = delayed
    async with managed(events := Events(api, Metrics(), CLOCK)):
        for number in range(500):
            emit(events, f"team-{number}")
        assert 4.9 <= await seconds_until(lambda: len(api.items("events")) == 500) <= 5.2
