"""Checkpoints of the profiles, in a real API server."""

import base64
import random
import zlib
from pathlib import Path

import orjson
import pytest
import yaml

from extender.controllers.profiles.controller import Checkpoints
from extender.controllers.profiles.stored import SHARDS, CorruptCheckpoint, encode, restore, shard_of
from extender.kube.client import connect
from extender.kube.paths import ObjectName
from extender.runtime import Clock, Metrics
from extender.state.estimates import MAX_PROFILES
from extender.state.pods import ProfileKey, WorkloadKey
from extender.state.profiles import Hour, hour_of
from extender.state.samples import CPU, MEMORY, PodSample
from tests.support.simulation import Simulation
from tests.support.virtual_time import in_virtual_time
from tests.support.world import START, World, pod

pytestmark = pytest.mark.shared_lab

FIXTURE = yaml.safe_load((Path(__file__).parents[2] / "compatibility/fixtures/profiles-v1.yaml").read_text())
WEB, REQUEST = WorkloadKey("shop", "ReplicaSet", "web"), (500, 2**28)
ANY_WEB = ProfileKey(WEB)


def next_pod(cluster, cpu="500m"):
    return cluster.describe(pod("p", namespace="shop", owner=("ReplicaSet", "web"), cpu=cpu, memory="256Mi"))


def line(requests, cpu_peaks, memory_peaks, hours_ago=0):
    last = hour_of(START) - hours_ago
    return orjson.dumps([*WEB, requests, [last, cpu_peaks], [last, memory_peaks]]) + b"\n"


def holding(packed):
    return {"data": {"format": "1"}, "binaryData": {"profiles": base64.b64encode(packed).decode()}}


async def restored(config_map, now=START):
    cluster = World().cluster
    await restore(cluster, base64.b64decode(config_map["binaryData"]["profiles"]), now)
    return cluster


async def packed(cluster):
    return await encode(cluster, cluster.estimates.profile_keys())


async def test_format_1_is_read():
    web = next_pod(await restored(FIXTURE))
    assert web.estimate == (1240, 105_000_000)
    assert web.forecasts[CPU].hours.tolist() == [1240 if hour in (18, 19) else 100 for hour in range(24)]


async def test_format_1_reaches_pods_that_were_measured_before_it_was_read():
    world = World()
    world.put(
        pod("p", namespace="shop", owner=("ReplicaSet", "web"), nodeName="n", running_since=START - 999)
    )
    world.cluster.record_pod_usage("shop", [PodSample("p", 50, None, START)], START)
    await restore(world.cluster, base64.b64decode(FIXTURE["binaryData"]["profiles"]), START)
    assert world.cluster.pods["p"].estimate == (1240, 105_000_000)


async def test_each_revision_gets_its_own_history_back():
    def of(revision, **keys):
        return pod(
            revision, owner=("ReplicaSet", f"web-{revision}"), labels={"pod-template-hash": revision}, **keys
        )

    world = World()
    for revision, millicores in (("good", 400), ("bad", 3000)):
        world.put(of(revision, nodeName="n", running_since=START - 999))
        world.pod_sample(revision, millicores)
    cluster = await restored(holding(await packed(world.cluster)))
    assert [cluster.describe(of(each)).estimate[CPU] for each in ("good", "bad")] == [400, 3000]


async def test_the_first_releases_lines_for_each_request_of_a_workload_are_joined():
    newest, older = line([700, 2**28], [50] * 3, [1e8] * 3), line(REQUEST, [1500] * 30, [1e8] * 30, 3)
    cluster = await restored(holding(zlib.compress(newest + older)))
    assert [profile.hours_seen for profile in cluster.estimates.profiles_of(ANY_WEB)] == [33, 33]
    assert next_pod(cluster, "700m").estimate == (1500, 1e8)


async def test_a_request_that_was_just_raised_is_still_believed_after_a_restart():
    cluster = await restored(holding(zlib.compress(line(REQUEST, [50] * 30, [1e8] * 30))))
    assert next_pod(cluster).estimate[CPU] == 50
    cluster.estimates.observe(ANY_WEB, CPU, 50, START, 700)
    assert next_pod(await restored(holding(await packed(cluster))), "700m").estimate[CPU] == 700


@pytest.mark.parametrize("days_later", [2, 40, -40])
async def test_a_checkpoint_opens_whole_on_a_clock_that_has_jumped(days_later):
    jumped, right = [await restored(FIXTURE, START + 86_400 * days) for days in (days_later, 0)]
    assert next_pod(jumped).estimate == next_pod(right).estimate != next_pod(right).request


async def test_a_damaged_line_costs_only_its_own_workload():
    cluster = World().cluster
    lines = zlib.decompress(base64.b64decode(FIXTURE["binaryData"]["profiles"]))
    with pytest.raises(CorruptCheckpoint, match="3 of its 4"):
        await restore(
            cluster,
            zlib.compress(b'{\n5\n["a","b","c",[1,2],[500000,["x"]],[1,[]]]\n' + lines),
            START,
        )
    assert cluster.estimates.profile_keys() == [ANY_WEB]


async def test_a_full_share_of_noisy_workloads_fits_one_config_map():
    rng, cluster, now = random.Random(0), World().cluster, hour_of(START)
    count = MAX_PROFILES // SHARDS
    for number in range(count):
        workload = WorkloadKey(f"team-{number % 99}", "ReplicaSet", rng.randbytes(10).hex())
        key = ProfileKey(workload, rng.randbytes(5).hex(), 0, (18, 56))
        for resource, most in ((CPU, 4000), (MEMORY, 2**32)):
            hours = [Hour(now - ago, most * rng.random()) for ago in range(48)]
            cluster.estimates.fill(key, resource, hours, START, REQUEST[resource])
    content = await packed(cluster)
    assert len(content) < 2**20
    assert zlib.decompress(content).count(b"\n") == count


def checkpoints_of(cluster, kube, stem):
    names, metrics = [ObjectName("default", f"{stem}-{shard}") for shard in range(SHARDS)], Metrics()
    return Checkpoints(cluster, kube, names, metrics, Clock(now=lambda: START)), metrics


async def test_a_checkpoint_is_read_before_it_is_written_over(lab):
    cluster, other = await restored(FIXTURE), World().cluster
    async with connect(lab.kubeconfig) as kube:
        (first, _), (second, _) = (
            checkpoints_of(cluster, kube, "shared"),
            checkpoints_of(other, kube, "shared"),
        )
        await second.load(shard_of(WEB))
        await first.save(shard_of(WEB))
        await second.save(shard_of(WEB))
    assert await packed(other) == await packed(cluster)
    assert other.estimates.profile_keys() == [ANY_WEB]


@pytest.mark.parametrize(
    ("version", "problem", "is_replaced"), [("3", "read", False), ("1", "corrupt", True)]
)
async def test_a_newer_format_is_left_alone_and_a_damaged_one_replaced(lab, version, problem, is_replaced):
    name, cluster = f"in-{version}-{shard_of(WEB)}", await restored(FIXTURE)
    stored = holding(b"not zlib") | {"data": {"format": version}}
    lab.api.create({"kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, **stored})
    async with connect(lab.kubeconfig) as kube:
        checkpoints, metrics = checkpoints_of(cluster, kube, f"in-{version}")
        await checkpoints.save(shard_of(WEB))
    assert metrics.registry.get_sample_value("slo_extender_profile_faults_total", {"fault": problem}) == 1
    expected = holding(await packed(cluster)) if is_replaced else stored
    assert lab.api.get("ConfigMap", name, "default")["binaryData"] == expected["binaryData"]


@in_virtual_time
async def test_an_impossible_peak_is_dropped_and_the_rest_is_restored_and_saved_at_a_stop():
    stored = line(REQUEST, [700] * 30 + [1e39], [1e39])
    simulation, name = Simulation(), f"profiles-{shard_of(WEB)}"
    metadata = {"name": f"slo-policy-{name}", "namespace": "default"}
    simulation.api.put("configmaps", {"metadata": metadata, **holding(zlib.compress(stored))})
    async with simulation.serving() as extender:
        cluster = extender.placer.cluster
        assert (next_pod(cluster).estimate, extender.manager.failures) == ((700, 2**28), {})
        cluster.estimates.fill(
            ANY_WEB, CPU, [Hour(hour_of(START) - ago, 900) for ago in range(9)], START, 500
        )
        await extender.manager.stop()
    assert next_pod(await restored(simulation.stored(name))).estimate == (900, 2**28)
