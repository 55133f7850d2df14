"""A whole extender moves pods in virtual time, against a model of the Eviction API and of ReplicaSets."""

import asyncio
import json
from itertools import count

import pytest

from extender.kube.errors import ApiError, ApiUnreachable
from extender.lab import objects
from tests.support.simulation import Simulation
from tests.support.virtual_time import CLOCK, in_virtual_time, seconds_until


class Replicas(Simulation):
    """a1 is at 90% and a2 at 10%. Each app has a pod of 30% on a1 and an idle one on a3."""

    def __init__(self, apps=("web",), uses=30, mode="Enforce", **rebalance):
        limits = {"enabled": True, "after": "1m", "minPodAge": "0s"} | rebalance
        super().__init__(mode=mode, rebalance=limits, utilization={"warmUp": "10s"})
        self.evictions, self.recreates, self.error, self._serial = [], True, None, count()
        for node, load in (("a1", 90 - uses * len(apps)), ("a2", 10), ("a3", 78)):
            self.add_node(node, load)
        for app in apps:
            self.create(app, uses, nodeName="a1")
            self.create(app, 0, nodeName="a3")
        self._request, self.api.request = self.api.request, self._answer

    def create(self, app, uses, **keys):
        pod = objects.pod(
            f"{app}-{next(self._serial)}", labels={"app": app}, uses={"cpu": f"{40 * uses}m"}, **keys
        )
        pod["metadata"]["ownerReferences"] = [
            {"kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
        ]
        self.api.put("pods", pod | {"status": {"phase": "Pending"}})
        return pod["metadata"]["name"]

    def nodes_of(self, app):
        pods = (each for each in self.api.items("pods") if each["metadata"]["labels"]["app"] == app)
        return sorted(each["spec"].get("nodeName", "") for each in pods)

    def events(self, reason):
        return [each["message"] for each in self.api.items("events") if each["reason"] == reason]

    async def _answer(self, method, path, **keys):
        if not path.endswith("/eviction"):
            return await self._request(method, path, **keys)
        if self.error:
            raise self.error
        pod = self.api.get("pods", name := path.split("/")[-2])
        assert keys["body"]["deleteOptions"]["preconditions"]["uid"] == pod["metadata"]["uid"]
        assert name in self.stored()["data"]["rebalancing"]
        assert self.metric("reservations") >= 1
        self.evictions.append(CLOCK.now())
        self.api.delete("pods", name)
        if self.recreates:
            used = pod["metadata"]["annotations"]["lab.slo-extender.io/uses-cpu"]
            self.create(pod["metadata"]["labels"]["app"], int(used[:-1]) // 40)
        return None


@in_virtual_time
async def test_a_hot_node_is_cooled_once_and_every_trace_of_the_move_ends():
    cluster = Replicas()
    async with cluster.serving():
        assert 60 <= await seconds_until(lambda: cluster.evictions) <= 60 + 15 + 2
        await asyncio.sleep(600)
        assert (cluster.nodes_of("web"), len(cluster.evictions)) == (["a2", "a3"], 1)
        assert cluster.metric("reservations") == cluster.metric("moves_under_way") == 0
        assert cluster.metric("actions_total", reason="Rebalanced", dry_run="false") == 1
    assert cluster.events("Rebalanced") == [
        "Evicted web-0 from a1, because the node has cpu at 90%, over its ceiling of 80%. "
        "Room for its replacement is kept on a2."
    ]
    assert cluster.events("MoveDidNotHelp") == []


@pytest.mark.parametrize(
    "keys", [{"dryRun": True}, {"mode": "Audit"}, {"mode": "Observe"}, {"enabled": False}]
)
@in_virtual_time
async def test_only_enforce_evicts_and_a_dry_run_says_what_it_would(keys):
    cluster = Replicas(**keys)
    async with cluster.serving():
        await asyncio.sleep(300)
        assert cluster.metric("reservations") == 0
    assert cluster.evictions == []
    said = [
        message.startswith("Dry run: web-0 would leave a1 for a2") for message in cluster.events("Rebalanced")
    ]
    assert said == ([] if "enabled" in keys else [True])


@pytest.mark.parametrize(
    "rival", [{"cpu": "2"}, {"cpu": "100m", "memory": "16350Mi"}], ids=["load", "requests"]
)
@in_virtual_time
async def test_the_room_is_kept_through_a_failover_and_goes_to_the_replacement(rival):
    cluster = Replicas()
    cluster.recreates = False
    async with cluster.serving():
        await seconds_until(lambda: cluster.evictions)
        cluster.set_load("a1", 79)
    async with cluster.serving():
        cluster.run("rival", annotations={"slo-extender.io/estimate-memory": "1Gi"}, **rival)
        await asyncio.sleep(20)
        assert cluster.node_of("rival") is None
        cluster.add_node("a4", 0, memory="8Gi", cpu="2")
        cluster.create("web", 30)
        assert await seconds_until(lambda: cluster.nodes_of("web") == ["a2", "a3"]) < 1


@in_virtual_time
async def test_kept_room_ends_by_time_and_a_missing_replacement_is_reported():
    cluster = Replicas()
    cluster.recreates = False
    async with cluster.serving():
        await seconds_until(lambda: cluster.evictions)
        assert 60 <= await seconds_until(lambda: not cluster.metric("reservations")) <= 62
        await seconds_until(lambda: cluster.events("MoveDidNotHelp"))
        assert cluster.metric("moves_under_way") == 0
    assert "its replacement is not Ready after 10m" in cluster.events("MoveDidNotHelp")[0]


@in_virtual_time
async def test_the_next_move_waits_for_the_replacement_to_be_ready():
    cluster = Replicas(apps=("web", "cart"), uses=4, maxConcurrent=1)
    cluster.recreates = False
    async with cluster.serving():
        await seconds_until(lambda: cluster.evictions)
        app = min(("web", "cart"), key=lambda app: len(cluster.nodes_of(app)))
        name = cluster.create(app, 4, nodeName="a2")
        cluster.api.update("pods", name, {"status": {"conditions": []}})
        await asyncio.sleep(300)
        assert len(cluster.evictions) == 1
        cluster.api.update("pods", name, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        assert await seconds_until(lambda: len(cluster.evictions) == 2) <= 15 + 2


@in_virtual_time
async def test_the_hourly_limit_survives_a_failover():
    cluster = Replicas(apps=("web", "cart"), uses=4, maxPerHour=1)
    async with cluster.serving():
        await seconds_until(lambda: cluster.evictions)
    stored = json.loads(cluster.stored()["data"]["rebalancing"])
    stored["evictions"][0][0] -= 3400  # which saves playing most of the hour
    cluster.api.update("configmaps", "slo-policy-status", {"data": {"rebalancing": json.dumps(stored)}})
    async with cluster.serving():
        await seconds_until(lambda: len(cluster.evictions) == 2)
    assert 199 <= cluster.evictions[1] - cluster.evictions[0] <= 200 + 15 + 2


@in_virtual_time
async def test_a_node_whose_load_does_not_fall_is_left_alone_for_longer_each_time():
    cluster = Replicas(apps=("a", "b", "c", "d"), uses=5, maxPerNode=1)
    async with cluster.serving():
        cluster.usage.freeze()
        await seconds_until(lambda: len(cluster.evictions) == 3)
    first, second, third = cluster.evictions
    assert second - first >= 120
    assert third - second >= 240
    assert "the node's load did not fall" in cluster.events("MoveDidNotHelp")[0]


@in_virtual_time
async def test_nothing_is_evicted_that_cannot_be_stored():
    cluster = Replicas()
    cluster.api.refuse = lambda method, path: method != "GET" and "configmaps" in path and ApiError(403, "no")
    async with cluster.serving():
        await asyncio.sleep(200)
        assert cluster.evictions == []
        cluster.api.refuse = lambda method, path: None
        await seconds_until(lambda: cluster.evictions, limit=40)


@pytest.mark.parametrize(
    ("error", "kept"), [(ApiError(429, "the budget is spent"), 0), (ApiUnreachable("lost"), 1)]
)
@in_virtual_time
async def test_a_refusal_frees_the_room_at_once_and_a_lost_reply_only_later(error, kept):
    cluster = Replicas()
    cluster.error = error
    async with cluster.serving():
        await seconds_until(lambda: cluster.events("EvictionRefused"))
        cluster.error = None
        assert str(error) in cluster.events("EvictionRefused")[0]
        assert cluster.metric("reservations") == kept
        await seconds_until(lambda: not cluster.metric("reservations"), limit=31)
        assert await seconds_until(lambda: cluster.evictions) > 80


@in_virtual_time
async def test_each_refusal_of_one_pods_eviction_is_counted():
    cluster = Replicas()
    cluster.error = ApiError(429, "the budget is spent")
    async with cluster.serving():
        await seconds_until(lambda: len(cluster.events("EvictionRefused")) == 3)
        assert cluster.metric("actions_total", reason="EvictionRefused", dry_run="false") == 3


@pytest.mark.parametrize(
    ("replacement", "seconds", "why"),
    [
        ("missing", 60, "made no replacement"),
        ("refused", 60, "no node can take"),
        ("bound", 600, "not Ready"),
    ],
)
@in_virtual_time
async def test_a_released_pod_is_put_back_when_its_replacement_does_not_come(replacement, seconds, why):
    cluster = Replicas()
    deployment = {"kind": "Deployment", "name": "web", "uid": "web", "controller": True}
    for resource, name, owners in (("deployments", "web", []), ("replicasets", "web-v1", [deployment])):
        metadata = {"name": name, "namespace": "default", "uid": name, "ownerReferences": owners}
        cluster.api.put(
            resource, {"metadata": metadata, "spec": {"replicas": 2, "strategy": {"type": "RollingUpdate"}}}
        )
    owner = {"kind": "ReplicaSet", "name": "web-v1", "uid": "web-v1", "controller": True}
    owned = {"metadata": {"labels": {"pod-template-hash": "v1"}, "ownerReferences": [owner]}}
    for name in ("web-0", "web-1"):
        cluster.api.update("pods", name, owned)

    def has_hash():
        return "pod-template-hash" in cluster.api.get("pods", "web-0")["metadata"]["labels"]

    async with cluster.serving():
        await seconds_until(lambda: not has_hash())
        if replacement == "bound":
            name = cluster.create("web", 0, nodeName="a2")
            cluster.api.update("pods", name, owned | {"status": {"conditions": []}})
        elif replacement == "refused":
            cluster.fits = lambda pod, node: False
            refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            cluster.api.update(
                "pods", cluster.create("web", 0), owned | {"status": {"conditions": [refusal]}}
            )
        assert seconds - 2 <= await seconds_until(has_hash, limit=700) <= seconds + 2
        await seconds_until(lambda: cluster.events("MoveDidNotHelp"))
        assert cluster.metric("reservations") == 0
    assert cluster.evictions == []
    assert why in cluster.events("MoveDidNotHelp")[0]
