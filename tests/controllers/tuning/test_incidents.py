"""What an incident says of a missed objective, and what follows from it."""

import math
from collections import deque

import pytest

from extender._proto.incident_pb2 import ListIncidentsRequest
from extender.controllers.tuning.rules.incident_wording import describe_incident
from extender.controllers.tuning.rules.incidents import MAX_INCIDENTS, MAX_POINTS, IncidentCause
from extender.controllers.tuning.stored import StoredIncidents
from extender.inspection.rpc.incidents import list_incidents
from extender.state.samples import PodSample
from tests.controllers.tuning.looped import SLO, WITH_SLO, Looped
from tests.support.world import START, pod

FAST, SLOW = 0.08, 0.9


class Shop(Looped):
    """web runs on two nodes of 8 cores. The first also has two pods of another team and scheduler."""

    def __init__(self, **policy):
        super().__init__(**WITH_SLO, **policy)
        self.uses = {"indexer": 400, "cache": 3000}
        for node in ("hot", "cool"):
            self.node(node, 0.1, cpu="8")
            self.uses[self.bind(node, labels={"app": "web"}).pod] = 500
        keys = {"namespace": "other", "scheduler": "default-scheduler", "running_since": START - 9999}
        for name in ("indexer", "cache"):
            self.put(pod(name, nodeName="hot", cpu="500m", **keys))
        self.live(FAST, 20)

    def live(self, latency, polls=1, unsampled=(), throughput=500, **uses):
        self.uses |= uses
        for _ in range(polls):
            self.now += 30
            loads = {"hot": 0, "cool": 0}
            for name, used in self.uses.items():
                info = self.cluster.pods[name].info
                loads[info.node] += used / 8000
                if name not in unsampled:
                    self.cluster.record_pod_usage(
                        info.namespace, [PodSample(name, used, 1, self.now)], self.now
                    )
            for signal, value in (("latency", latency), ("throughput", throughput), ("burn_rate", 0.1)):
                self.signals.record("web", signal, value, self.now)
            self.tick(0, **{node: load for node, load in loads.items() if node not in unsampled})
            deque(self.loop.investigate(self.now), 0)

    @property
    def incident(self):
        (only,) = self.loop.incidents.entries
        return only

    def blamed_nodes(self):
        return [each.node for each in map(self.loop.log.of, ("p0", "p1")) if each.violation]


def test_an_incident_names_the_node_and_the_neighbor_that_rose_and_ends_with_the_miss():
    shop = Shop()
    shop.live(SLOW, indexer=4000)
    start, incident = shop.now, shop.incident
    assert (incident.cause, incident.nodes, incident.end) == (IncidentCause.NOISY_NEIGHBOR, ["hot"], None)
    assert [each.workload.name for each in incident.suspects] == ["indexer"]
    assert shop.blamed_nodes() == ["hot"]
    assert list(shop.cluster.node_load.blames) == ["hot"]
    shop.live(FAST, indexer=400)
    assert (incident.start, incident.end, shop.cluster.node_load.blames) == (start, shop.now, {})
    (message,) = list_incidents(shop.loop.incidents, ListIncidentsRequest(), shop.now).incidents
    assert [(each.value, each.usage) for each in message.points] == [(FAST, 400), (SLOW, 4000), (FAST, 400)]


def test_of_two_that_rose_alike_the_one_further_over_its_request_is_first():
    shop = Shop()
    shop.live(SLOW, indexer=2000, cache=4600)
    assert [each.workload.name for each in shop.incident.suspects] == ["cache", "indexer"]


def test_a_cause_that_is_read_after_the_miss_is_still_found():
    shop = Shop()
    shop.live(SLOW, 2)
    shop.live(SLOW, indexer=4000)
    assert (shop.incident.cause, shop.blamed_nodes()) == (IncidentCause.NOISY_NEIGHBOR, ["hot"])


def test_a_bad_release_is_no_violation_and_changes_no_setting():
    shop = Shop(attainment={"minDecisions": 1})
    shop.live(SLOW, 20)
    shop.live(SLOW, indexer=4000)  # too late to be the cause
    assert (shop.incident.cause, shop.blamed_nodes(), shop.changes) == (IncidentCause.NOT_PLACEMENT, [], [])
    assert describe_incident(shop.incident).endswith("so placement is not the cause.")


def test_a_service_that_heats_its_own_node_blames_no_neighbor():
    shop = Shop()
    shop.live(SLOW, p0=3500, indexer=1200)
    assert (shop.incident.cause, shop.incident.suspects) == (IncidentCause.CONTENTION, [])


def test_without_a_fresh_sample_the_cause_is_unknown():
    shop = Shop()
    shop.live(FAST, 10, unsampled=["hot"])
    shop.live(SLOW, 10, unsampled=["hot"])
    assert shop.incident.cause is IncidentCause.UNKNOWN


@pytest.mark.parametrize(("reader", "is_named"), [(None, True), ("other", True), ("default", False)])
def test_one_team_is_not_given_anothers_names(reader, is_named):
    shop = Shop()
    shop.live(SLOW, indexer=4000)
    assert ("other/indexer" in describe_incident(shop.incident, reader)) is is_named


def test_incidents_and_their_points_are_bounded():
    shop = Shop()
    shop.live(SLOW, 2 * MAX_POINTS, indexer=4000)
    assert len(shop.incident.points) == len(shop.incident.suspects[0].course) == MAX_POINTS
    for _ in range(MAX_INCIDENTS + 5):
        shop.live(FAST)
        shop.live(SLOW)
    assert len(shop.loop.incidents.entries) == MAX_INCIDENTS
    assert shop.loop.incidents.entries[-1].start == shop.now


def test_the_next_leader_goes_on_with_an_open_incident():
    old, new = Shop(), Shop()
    old.live(SLOW, indexer=4000)
    StoredIncidents.model_validate_json(StoredIncidents.of(old.loop).model_dump_json()).restore(new.loop)
    new.now = old.now
    deque(new.loop.investigate(new.now), 0)  # its last reading is from before the miss
    new.live(SLOW, indexer=4000)
    assert (new.incident.start, new.incident.suspects[0].workload.name) == (old.incident.start, "indexer")
    assert list(new.cluster.node_load.blames) == ["hot"]
    new.live(FAST)
    assert new.incident.end == new.now


def test_an_slo_that_burns_fast_counts_for_more_until_ten_minutes_after():
    shop = Shop()
    shop.read(burn_rate=50)
    assert shop.settings({"app": "web"}).risk_weight == 2
    shop.live(FAST, 21)
    assert shop.settings({"app": "web"}).risk_weight == 1


def test_another_objective_that_has_no_data_neither_hides_an_incident_nor_keeps_it_open():
    shop = Shop()
    shop.live(FAST, 10, throughput=math.nan)
    shop.live(SLOW, throughput=math.nan, indexer=4000)
    shop.live(FAST, throughput=math.nan)
    assert (shop.incident.cause, shop.incident.end) == (IncidentCause.NOISY_NEIGHBOR, shop.now)


@pytest.mark.parametrize(("polls", "incidents"), [(1, 1), (20, 2)])
def test_a_second_objective_joins_a_young_incident_and_is_not_hidden_by_an_old_one(polls, incidents):
    shop = Shop()
    shop.live(FAST, polls, throughput=1)
    shop.live(SLOW, throughput=1, indexer=4000)
    entries = shop.loop.incidents.entries
    assert (len(entries), entries[-1].cause) == (incidents, IncidentCause.NOISY_NEIGHBOR)


def test_neighbors_that_were_not_measured_are_not_cleared():
    shop = Shop()
    shop.live(FAST, 10, unsampled=["indexer", "cache"])
    shop.live(SLOW, 10, unsampled=["indexer", "cache"], indexer=4000)
    assert (shop.incident.cause, shop.incident.nodes) == (IncidentCause.UNKNOWN, ["hot"])


def test_more_misses_than_places_do_not_push_each_other_out():
    slos = [
        {**SLO, "name": f"s{n}", "selector": {"matchLabels": {"app": f"s{n}"}}}
        for n in range(MAX_INCIDENTS + 10)
    ]
    world = Looped(**WITH_SLO | {"slos": slos})
    world.node("n")
    for slo in slos:
        world.put(pod(slo["name"], nodeName="n"))
    concluded = []
    for _ in range(8):
        for slo in slos:
            world.signals.record(slo["name"], "latency", SLOW, world.now + 30)
        world.tick(30, n=0.1)
        concluded += filter(None, world.loop.investigate(world.now))
    assert [each.start for each in concluded] == [START + 30] * 150
