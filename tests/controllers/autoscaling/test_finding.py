"""`autoscaler.kind: Auto`, in virtual time."""

import asyncio

import pytest

from tests.controllers.autoscaling.scaled import ScaledCluster
from tests.controllers.autoscaling.stand_ins import ClusterAutoscaler, Karpenter
from tests.controllers.autoscaling.test_with_stand_ins import HUNGRY, MINUTE
from tests.support.simulation import Simulation
from tests.support.virtual_time import in_virtual_time, seconds_until

POOL = {"karpenter.sh/nodepool": "default"}


def without_autoscaler(**labels):
    cluster = ScaledCluster(ClusterAutoscaler)
    for name in ("a1", "a2"):
        Simulation.add_node(cluster, name, 4, labels=labels.get(name))
        cluster.deploy("web", 3, nodeName=name, **HUNGRY)
    return cluster


def put_status(cluster, namespace="kube-system"):
    cluster.api.put("configmaps", {"metadata": {"name": "cluster-autoscaler-status", "namespace": namespace}})


def taint(cluster):
    unneeded = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
    cluster.api.update("nodes", "a1", {"spec": {"taints": [unneeded]}}, None)


@pytest.mark.parametrize("install", [put_status, taint])
@in_virtual_time
async def test_nothing_is_made_or_marked_until_an_autoscaler_is_installed(install):
    cluster = without_autoscaler()
    put_status(cluster, "a-team")
    async with cluster.serving():
        cluster.deploy("web")
        await asyncio.sleep(2 * MINUTE)
        assert (cluster.most_placeholders, cluster.marks()) == (0, set())
        install(cluster)
        await seconds_until(lambda: cluster.placeholders() and "a1" in cluster.blocked(), limit=3)


@in_virtual_time
async def test_nodes_stay_kept_through_a_restart_of_cluster_autoscaler_but_not_its_removal():
    cluster = without_autoscaler()
    put_status(cluster)
    async with cluster.serving():
        await seconds_until(lambda: len(cluster.blocked()) == 2, limit=MINUTE)
        cluster.api.delete("configmaps", "cluster-autoscaler-status", "kube-system")
        assert await seconds_until(lambda: not cluster.marks(), limit=2 * MINUTE) > 20


@in_virtual_time
async def test_each_node_is_kept_from_its_own_autoscaler():
    cluster = without_autoscaler(a1=POOL)
    async with cluster.serving():
        await asyncio.sleep(MINUTE)
        assert (cluster.blocked(Karpenter.annotation), cluster.blocked()) == ({"a1"}, set())
        put_status(cluster)
        await asyncio.sleep(10)
        assert (cluster.blocked(Karpenter.annotation), cluster.blocked()) == ({"a1"}, {"a2"})


@in_virtual_time
async def test_with_both_one_is_asked_and_the_other_only_if_no_node_comes():
    cluster = without_autoscaler(a1=POOL)
    async with cluster.scaling():
        cluster.deploy("web")
        await asyncio.sleep(5 * MINUTE)
        assert (len(cluster.placeholders()), cluster.autoscaler.added) == (1, [])
        await seconds_until(lambda: not cluster.waiting(), limit=3 * MINUTE)
    assert len(cluster.autoscaler.added) == 1


@in_virtual_time
async def test_karpenter_is_asked_before_it_has_a_node():
    cluster = without_autoscaler()
    cluster.autoscaler = Karpenter(cluster)
    cluster.api.put("nodepools", {"metadata": {"name": "default"}})
    async with cluster.scaling():
        cluster.deploy("web")
        await seconds_until(lambda: not cluster.waiting(), limit=3 * MINUTE)
        await asyncio.sleep(20)
    assert cluster.blocked() == set(cluster.autoscaler.added) != set()
