"""A whole extender in virtual time, beside a stand-in for each autoscaler."""

import asyncio

import pytest

from extender.controllers.autoscaling import scale_up
from extender.kube.errors import ApiUnreachable
from tests.controllers.autoscaling.scaled import PLACEHOLDER, ScaledCluster
from tests.controllers.autoscaling.stand_ins import ClusterAutoscaler, Karpenter
from tests.controllers.autoscaling.stock_filters import REQUIRED, node_terms
from tests.support.virtual_time import in_virtual_time, seconds_until
from tests.support.world import capped

pytestmark = pytest.mark.parametrize("stand_in", [ClusterAutoscaler, Karpenter])

MINUTE = 60
# A quarter of a node, for a request that would let forty pods on it.
HUNGRY = {"cpu": "100m", "uses": {"cpu": "900m"}, "annotations": {"slo-extender.io/estimate-cpu": "900m"}}


def hot(stand_in, zones="a", **autoscaler):
    """Two nodes at 72%, which the autoscaler finds half empty."""
    cluster = ScaledCluster(stand_in, zones, **autoscaler)
    for name in ("a1", "a2"):
        cluster.add_node(name, 4)
        cluster.deploy("web", 3, nodeName=name, **HUNGRY)
    return cluster


@in_virtual_time
async def test_the_node_comes_in_the_zone_that_is_under_the_cap(stand_in):
    cluster = ScaledCluster(stand_in, "ab")
    cluster.add_node("a1", 10)
    cluster.add_node("b1", 74)
    cluster.deploy("tenant", nodeName="b1", cpu="3900m", uses={"cpu": "1m"}, scheduler="default-scheduler")
    async with cluster.scaling():
        cluster.deploy("pay", 2, cpu="500m", labels=capped(1))
        await seconds_until(cluster.placeholders, limit=MINUTE)
        await seconds_until(lambda: not cluster.waiting(), limit=5 * MINUTE)
    assert [name[0] for name in cluster.autoscaler.added] == ["b"]


@in_virtual_time
async def test_nodes_that_do_not_help_end_the_asking_even_across_a_restart(stand_in):
    cluster = hot(stand_in, policy={"utilization": {"whenStale": "Reject"}})
    cluster.autoscaler.new_load = 90
    async with cluster.scaling():
        cluster.deploy("web")
        await seconds_until(lambda: cluster.events("ScaleUpPaused"), limit=20 * MINUTE)
    async with cluster.scaling():
        await asyncio.sleep(3 * MINUTE)
    assert (len(cluster.autoscaler.added), cluster.placeholders()) == (2, [])


@pytest.mark.parametrize("has_finalizer", [False, True])
@in_virtual_time
async def test_a_placeholder_that_stays_terminating_is_deleted_again_and_holds_nothing_up(
    stand_in, has_finalizer, monkeypatch
):
    cluster, deletions, delete = hot(stand_in), [], scale_up.delete_placeholder

    async def first_is_cut_short(kube, namespace, name, uid):
        deletions.append(name)
        if len(deletions) == 1:
            terminating = {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}
            cluster.api.update("pods", name, terminating, namespace)
            raise ApiUnreachable("the connection was lost")
        return (has_finalizer and name == deletions[0]) or await delete(kube, namespace, name, uid)

    monkeypatch.setattr(scale_up, "delete_placeholder", first_is_cut_short)
    async with cluster.serving():
        cluster.deploy("first", **HUNGRY)
        await seconds_until(cluster.placeholders, limit=MINUTE)
        cluster.scale("first", 0)
        await seconds_until(lambda: deletions, limit=MINUTE)
        cluster.deploy("other", **HUNGRY)
        await seconds_until(lambda: any("/other-" in each for each in cluster.asked_for()), limit=MINUTE)
        assert len(cluster.placeholders()) == 1 + has_finalizer


@in_virtual_time
async def test_placeholders_are_bounded_and_everything_goes_with_the_option(stand_in):
    cluster = hot(stand_in, maxPlaceholders=3)
    theirs = {"metadata": {"annotations": {stand_in.annotation: "true"}}}
    cluster.api.update("nodes", "a2", theirs, None)
    async with cluster.serving():
        cluster.deploy("web", 20)
        await asyncio.sleep(3 * MINUTE)
        assert cluster.most_placeholders == cluster.metric("placeholders") == 3
        assert cluster.blocked() == {"a1", "a2"}
        cluster.configure(kind="None")
        await seconds_until(lambda: not cluster.placeholders() and not cluster.marks(), limit=10)
    assert cluster.blocked() == {"a2"}


@pytest.mark.parametrize("passive", [{"dryRun": True}, {"policy": {"mode": "Observe"}}])
@in_virtual_time
async def test_a_dry_run_reports_and_changes_nothing(stand_in, passive):
    cluster = hot(stand_in, **passive)
    async with cluster.serving():
        cluster.deploy("web")
        await asyncio.sleep(3 * MINUTE)
    assert (cluster.most_placeholders, cluster.marks(), cluster.blocked()) == (0, set(), set())
    assert cluster.events("ScaleDownBlocked")
    assert bool(cluster.events("ScaleUpRequested")) == ("dryRun" in passive)


@in_virtual_time
async def test_two_nodes_are_not_given_the_same_spare_room(stand_in):
    cluster = ScaledCluster(stand_in)
    for name in ("a1", "a2", "a3"):
        cluster.add_node(name, 4)
        cluster.deploy("web", 2, nodeName=name, **HUNGRY)
    async with cluster.serving():
        await asyncio.sleep(5 * MINUTE)
    assert len(cluster.blocked()) == 2


@in_virtual_time
async def test_no_node_is_asked_for_on_stale_usage(stand_in):
    cluster = hot(stand_in)
    async with cluster.serving():
        cluster.deploy("web")
        await seconds_until(cluster.placeholders, limit=MINUTE)
        cluster.api.metrics = lambda path: []
        await asyncio.sleep(4 * MINUTE)
        cluster.deploy("late", **HUNGRY)
        await asyncio.sleep(2 * MINUTE)
    assert not any("late" in str(each["metadata"]["annotations"]) for each in cluster.placeholders())


@in_virtual_time
async def test_a_node_is_asked_for_while_the_policys_config_map_is_missing(stand_in):
    cluster = hot(stand_in)
    async with cluster.scaling():
        cluster.api.delete("configmaps", "slo-policy")
        cluster.deploy("web", 5)
        await seconds_until(cluster.placeholders, limit=MINUTE)
        assert cluster.placeholders()[0]["metadata"]["ownerReferences"] == []


@in_virtual_time
async def test_a_stalled_watch_does_not_lift_the_limit_on_placeholders(stand_in, monkeypatch):
    cluster = hot(stand_in, maxPlaceholders=1)
    announce = cluster.api._announce

    def late_for_placeholders(kind, resource, obj):
        if PLACEHOLDER in obj["metadata"].get("labels", {}):
            asyncio.get_running_loop().call_later(30, announce, kind, resource, obj)
        else:
            announce(kind, resource, obj)

    monkeypatch.setattr(cluster.api, "_announce", late_for_placeholders)
    async with cluster.serving():
        cluster.deploy("web", 2)
        await seconds_until(cluster.placeholders, limit=MINUTE)
        served = cluster.placeholders()[0]["metadata"]["annotations"][f"{PLACEHOLDER}-for"]
        cluster.api.delete("pods", served.removeprefix("default/"))
        await asyncio.sleep(25)
        assert len(cluster.placeholders()) == 1


def rule(app, key="kubernetes.io/hostname"):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


ZONE = "topology.kubernetes.io/zone"
TWO_RULES = {
    "affinity and anti-affinity": {
        "affinity": {
            "podAffinity": {REQUIRED: [rule("tenant", ZONE)]},
            "podAntiAffinity": {REQUIRED: [rule("web")]},
        }
    },
    "a host port and spread": {
        "ports": [{"containerPort": 80, "hostPort": 80}],
        "topologySpreadConstraints": [
            rule("web", ZONE) | {"maxSkew": 5, "whenUnsatisfiable": "DoNotSchedule"}
        ],
    },
}


@pytest.mark.parametrize("rules", [{}, *TWO_RULES.values()], ids=["no rule", *TWO_RULES])
@in_virtual_time
async def test_a_node_stays_if_the_only_cool_one_has_a_replica_that_repels_its_pod(stand_in, rules):
    cluster = ScaledCluster(stand_in)
    for name in ("a1", "a2"):
        cluster.add_node(name, 10)
        cluster.deploy("web", nodeName=name, **rules)
    cluster.add_node("a3", 90)
    cluster.deploy("tenant", nodeName="a3", cpu="3", uses={"cpu": "1m"}, scheduler="default-scheduler")
    async with cluster.serving():
        await asyncio.sleep(MINUTE)
        kept = cluster.blocked() & {"a1", "a2"}
    assert len(kept) == (2 if rules else 1)


@in_virtual_time
async def test_pods_that_repel_each_other_get_their_nodes_in_one_round(stand_in):
    cluster = hot(stand_in)
    cluster.add_node("a3", 80)
    async with cluster.scaling():
        cluster.deploy("apart", 3, cpu="500m", affinity={"podAntiAffinity": {REQUIRED: [rule("apart")]}})
        await seconds_until(lambda: not cluster.waiting(), limit=2.5 * MINUTE)


@pytest.mark.parametrize("other", [{"namespace": "other"}, {}], ids=["another team", "the same team"])
@in_virtual_time
async def test_a_pool_at_its_limit_leaves_a_placeholder_to_another(stand_in, other):
    cluster = ScaledCluster(stand_in)
    for name, pool in (("a1", "full"), ("a2", "open")):
        cluster.add_node(name, 74, labels={"pool": pool})
    async with cluster.serving():
        cluster.deploy("stuck", 12, cpu="2", nodeSelector={"pool": "full"})
        await seconds_until(lambda: len(cluster.placeholders()) == 10, limit=MINUTE)
        cluster.deploy("late", nodeSelector={"pool": "open"}, **other)
        await seconds_until(lambda: any("late" in each for each in cluster.asked_for()), limit=40)
        made = cluster.events("ScaleUpRequested")
        await asyncio.sleep(MINUTE)
        assert (cluster.most_placeholders, cluster.events("ScaleUpRequested")) == (10, made)


@in_virtual_time
async def test_a_pod_that_is_too_large_for_every_type_still_gets_an_empty_node(stand_in):
    cluster = hot(stand_in)
    async with cluster.scaling():
        cluster.deploy("large", cpu="1", annotations={"slo-extender.io/estimate-cpu": "3500m"})
        await seconds_until(lambda: not cluster.waiting(), limit=4 * MINUTE)
    assert len(cluster.autoscaler.added) == 1


@in_virtual_time
async def test_the_node_is_asked_for_in_the_zone_of_the_pods_volume(stand_in):
    cluster = hot(stand_in, "ab")
    cluster.add_node("b1", 80)
    in_b = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
    claim = {"name": "data", "namespace": "default"}
    spec = {"claimRef": claim, "nodeAffinity": {"required": {"nodeSelectorTerms": [in_b]}}}
    cluster.api.put("persistentvolumes", {"metadata": {"name": "disk"}, "spec": spec})
    cluster.api.put("persistentvolumeclaims", {"metadata": claim, "spec": {"volumeName": "disk"}})
    async with cluster.serving():
        cluster.deploy(
            "db", cpu="1", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        )
        await seconds_until(cluster.placeholders, limit=MINUTE)
    assert in_b["matchExpressions"][0] in node_terms(cluster.placeholders()[0])[0]["matchExpressions"]


@pytest.mark.parametrize("is_dra", [False, True])
@in_virtual_time
async def test_a_gpu_is_asked_for_however_it_is_served(stand_in, is_dra):
    cluster, gpu = ScaledCluster(stand_in), {"example.com/gpu": "1"}
    cluster.add_node("a1", 80, allocatable={} if is_dra else gpu)
    if is_dra:
        device_class = {"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.com/gpu"}}
        cluster.api.put("deviceclasses", device_class)
    async with cluster.serving():
        cluster.deploy("train", 2, limits=gpu)
        await seconds_until(lambda: len(cluster.placeholders()) == 2, limit=MINUTE)
        for each in cluster.placeholders():
            assert gpu.items() <= each["spec"]["containers"][0]["resources"]["requests"].items()
        cluster.set_load("a1", 10)
        await seconds_until(lambda: len(cluster.waiting()) < 2, limit=MINUTE)


@in_virtual_time
async def test_a_wrong_estimate_is_named_as_the_reason_for_no_more_nodes(stand_in):
    cluster = hot(stand_in)
    async with cluster.scaling():
        cluster.deploy("typo", 3, uses={"cpu": "600m"}, annotations={"slo-extender.io/estimate-cpu": "2900m"})
        await seconds_until(lambda: cluster.events("ScaleUpPaused"), limit=7 * MINUTE)
    assert "uses less than half of its stated estimate" in cluster.events("ScaleUpPaused")[0]
    assert len(cluster.autoscaler.added) == 1


@in_virtual_time
async def test_nodes_that_could_not_hold_the_pod_are_no_answer(stand_in):
    cluster, gpu = ScaledCluster(stand_in), {"example.com/gpu": "1"}
    cluster.add_node("a1", 80, allocatable=gpu)
    async with cluster.serving():
        cluster.deploy("train", limits=gpu)
        for name in ("a2", "a3"):
            await seconds_until(cluster.placeholders, limit=MINUTE)
            cluster.add_node(name, 5)
            await asyncio.sleep(40)
    assert (len(cluster.events("ScaleUpRequested")), cluster.events("ScaleUpPaused")) == (1, [])


@in_virtual_time
async def test_an_idle_node_in_a_zone_at_the_cap_says_nothing_against_an_estimate(stand_in):
    cluster = ScaledCluster(stand_in, "ab")
    cluster.add_node("a1", 5)
    async with cluster.scaling():
        cluster.deploy("pay", 4, labels=capped(2), annotations={"slo-extender.io/estimate-cpu": "300m"})
        await seconds_until(lambda: cluster.autoscaler.added, limit=MINUTE)


@in_virtual_time
async def test_an_unproven_estimate_buys_no_more_nodes_than_the_requests_would(stand_in):
    cluster = hot(stand_in)
    async with cluster.scaling():
        stated = {"slo-extender.io/estimate-cpu": "1800m"}
        cluster.deploy("padded", 6, cpu="900m", uses={"cpu": "50m"}, annotations=stated)
        await seconds_until(lambda: not cluster.waiting(), limit=8 * MINUTE)
    assert len(cluster.autoscaler.added) == 3
