"""The judgements behind `status` and `doctor`, on a clock that the test moves."""

import json

import pytest

from extender._proto.status_pb2 import GetStatusResponse
from extender.cli.status_text import status_lines
from extender.cli.terminal import as_json
from extender.client.checks.deployment import check_lease, check_replicas
from extender.client.checks.dra import dra_of
from extender.client.checks.scheduler import scheduler_in
from extender.client.checks.versions import skew_of
from extender.client.install import Install
from extender.controllers.protection.rules.budgets import SloStatus
from extender.inspection.health.checks import check_release, check_running
from extender.inspection.status.encoding import json_pieces
from extender.inspection.status.nodes import fill_nodes
from extender.inspection.status.pending import fill_pending
from extender.inspection.status.slos import fill_slos
from extender.inspection.status.tuning import fill_attainment, fill_classes
from extender.quantity import format_time
from extender.state.signals import Reading, Signal
from tests.controllers.tuning.looped import HOUR, SLO, WITH_SLO, Looped
from tests.support.world import START, capped, pod


def status_of(world):
    usage = {"source": "MetricsAPI", "interval_seconds": 15}
    status, report = GetStatusResponse(leader=True, policy={"version": "v"}, usage=usage), world.report()
    status.autoscaler.kind = "Auto"
    for steps in (
        fill_nodes(status, world.cluster, world.now),
        fill_pending(status, world.placer, world.now),
        fill_slos(status, world.cluster, [], report.switches, world.now),
        fill_classes(status, report),
        fill_attainment(status.attainment, report),
    ):
        list(steps)
    return status


def faults_of(status):
    return [(each.check, each.result) for each in check_running(status) if each.result != "ok"]


@pytest.mark.parametrize(
    ("age", "faults"), [(30, []), (120, [("usage", "warn")]), (181, [("usage", "fail")])]
)
def test_a_sample_ages_from_fresh_through_late_to_stale(age, faults):
    world = Looped()
    world.node("a", 0.9)
    world.advance(age)
    status = status_of(world)
    (node,), (zone,) = status.nodes, status.zones
    assert faults_of(status) == faults
    assert (node.cpu.measured, node.sample_age_seconds) == (90, age)
    assert (
        node.HasField("headroom") == zone.HasField("measured") == bool(zone.nodes_over_ceiling) == (age < 180)
    )


@pytest.mark.parametrize(
    ("cap", "pods", "zones", "is_tight"),
    [
        (2, 4, "ab", False),
        (2, 5, "ab", True),
        ("50%", 9, "ab", False),
        ("30%", 10, "ab", True),
        (9, 1, [None], True),
    ],
)
def test_a_cap_is_too_low_when_all_zones_together_cannot_hold_the_group(cap, pods, zones, is_tight):
    world = Looped()
    for zone in zones:
        world.node(f"in-{zone}", zone=zone)
    for number in range(pods):
        world.put(pod(f"p{number}", labels=capped(cap, app="web")))
    assert (("caps", "fail") in faults_of(status_of(world))) == is_tight


def test_a_pending_pod_is_evaluated_again_on_the_nodes_that_were_offered_and_nothing_is_reserved():
    world = Looped()
    world.node("tainted", 0.1)
    world.node("hot", 0.9)
    info = world.put(pod("web"))
    assert status_of(world).pending[0].cause == "Not tried yet"
    world.filter(info, ["hot"])
    world.advance(20)
    (entry,) = status_of(world).pending
    assert (entry.cause, entry.waited_seconds) == ("Over the ceiling", 20)
    assert entry.detail.startswith("1 node would go over. Nearest: hot cpu 90% measured")
    world.sample("hot", 0.1)
    assert status_of(world).pending[0].cause == "Waits for another try"
    assert not world.cluster.reserved
    world.put(
        info._replace(unschedulable=True, scheduler_message="0/2 nodes are available: 2 Insufficient cpu.")
    )
    assert status_of(world).pending[0].cause == "Refused by kube-scheduler"


def test_a_calibrated_ceiling_is_shown_beside_the_configured_one_with_the_reason():
    world = Looped(calibration={"enabled": True, "interval": "1h"})
    world.node("a")
    world.node("empty")
    for _ in range(3):
        world.bind("a", pods=30)
        world.heat("a")
        world.tick(HOUR, a=0.1, empty=0.1)
    status = status_of(world)
    (standard,) = (each for each in status.classes if each.name == "standard")
    effective = standard.effective.ceiling.cpu
    text = "\n".join(status_lines(status, show_all=False))
    assert effective == round(100 * world.settings({}).ceiling[0], 2) < 80
    assert status.nodes[1].cpu.ceiling == effective
    assert f"{effective:g}% (configured 80%)" in text
    assert standard.reasons[0] in text


def test_an_slo_shows_its_hold_and_the_objectives_that_it_misses():
    world = Looped(**WITH_SLO | {"slos": [SLO | {"errorBudget": {"query": "left"}}]})
    readings = {Signal.LATENCY: Reading(0.2, START), Signal.THROUGHPUT: Reading(250, START)}
    (slo,) = world.cluster.policy.slos
    world.put(pod("web"))

    def line(now):
        slo_status = SloStatus(slo, -0.05, True, readings, {}, START + 600)
        status = GetStatusResponse(at={"seconds": int(now)}, policy={"version": "v", "mode": "Enforce"})
        list(fill_slos(status, world.cluster, [slo_status], {}, now))
        return next(each for each in status_lines(status, show_all=False) if each.startswith("web"))

    assert "-5%     protected, evictions held 10m more" in line(START)
    assert line(START + 601).endswith(
        "hold over  p99 200ms (misses 150ms), throughput 250/s, burn rate unknown  policy"
    )


def test_the_text_lists_the_fullest_nodes_and_the_pieces_of_json_make_the_whole():
    world = Looped()
    for number in range(30):
        world.node(f"n{number:02}", number / 50)
    status = status_of(world)
    some, every = (
        [line[:3] for line in status_lines(status, show_all) if line[:1] == "n"] for show_all in (False, True)
    )
    assert every == world.names[::-1]
    assert some == every[:20]
    assert json.loads(b"".join(json_pieces(status))) == as_json(status)


def test_an_extender_that_is_not_ready_is_not_judged_on_half_a_cluster():
    assert faults_of(GetStatusResponse(why_not_ready="still listing pods")) == [("extender", "fail")]


def test_another_release_is_a_warning():
    assert check_release(GetStatusResponse(version="99.0.0")).result == "warn"


def scheduler_pod(image, *args):
    return {"containers": [{"name": "kube-scheduler", "image": image, "args": list(args)}]}


@pytest.mark.parametrize(
    ("image", "result"),
    [
        ("mirror:5000/kube-scheduler:v1.33.0", "ok"),
        ("kube-scheduler:v1.33.9@sha256:abc", "ok"),
        ("kube-scheduler:v1.32.4", "warn"),
        ("kube-scheduler:v1.31.4", "fail"),
        ("kube-scheduler:v1.34.0", "fail"),
        ("mirror:5000/kube-scheduler@sha256:1.33", "skip"),
    ],
)
def test_skew(image, result):
    server = {"gitVersion": "v1.33.2-eks-4096722", "minor": "33+"}
    assert [each.result for each in skew_of([scheduler_pod(image)] * 2, server)] == [result]


@pytest.mark.parametrize(
    ("server", "args", "result", "fix"),
    [
        ({"emulationMinor": "33"}, [], "fail", "scheduler.emulatedVersion=1.33"),
        ({"minor": "33"}, [], "fail", "scheduler.emulatedVersion=1.33"),
        ({"emulationMinor": "33"}, ["--emulated-version=1.33"], "ok", ""),
        ({"emulationMinor": "33"}, ["--emulated-version", "kube=1.33"], "ok", ""),
        ({"emulationMinor": "34"}, ["--emulated-version=1.33"], "warn", "scheduler.emulatedVersion unset"),
    ],
)
def test_skew_is_between_the_emulated_versions(server, args, result, fix):
    version = {"gitVersion": "v1.34.1-gke.1", "minor": "34"} | server
    (finding,) = skew_of([scheduler_pod("kube-scheduler:v1.34.1", *args)], version)
    assert finding.result == result
    assert fix in finding.fix


DRA = "DynamicResourceAllocation"


@pytest.mark.parametrize(
    ("tag", "args", "served", "result", "words"),
    [
        ("v1.33.4", [], [], "ok", "off in both"),
        ("v1.34.3", [], ["v1"], "ok", "on in both"),
        (
            "v1.33.4",
            [],
            ["v1beta2", "v1beta1"],
            "fail",
            f"without its device. Run helm upgrade with scheduler.featureGates.{DRA}=true.",
        ),
        ("v1.33.4", ["--feature-gates", f"A=false, kube:{DRA}=True"], ["v1beta1"], "ok", "on in both"),
        ("v1.33.4", [f"--feature-gates={DRA}=true", "--feature-gates=A=true"], [], "fail", f"{DRA}=false."),
        ("v1.34.3", [], [], "fail", "waits for resource.k8s.io/v1,"),
        ("v1.34.3", ["--emulated-version=1.33"], [], "ok", "off in both"),
        ("v1.34.3", ["--emulated-version=1.33"], ["v1beta1"], "fail", "that uses resource.k8s.io/v1beta1"),
        ("latest", [], ["v1"], "skip", "tag"),
    ],
)
def test_dra(tag, args, served, result, words):
    finding = dra_of(scheduler_in(scheduler_pod(f"kube-scheduler:{tag}", *args)), served)
    assert finding.result == result
    assert words in f"{finding.message} {finding.fix}"


@pytest.mark.parametrize(("mode", "warns_of"), [("Enforce", "slos"), ("Observe", "policy")])
def test_in_observe_mode_the_default_schedulers_pods_are_no_fault(mode, warns_of):
    world = Looped()
    world.node("a")
    status = status_of(world)
    status.policy.mode = mode
    status.slos.add(name="web", pods=2, pods_of_other_schedulers=2)
    assert faults_of(status) == [(warns_of, "warn")]


def install(ready=(True, True), holder="pod-0_uuid", renewed=START, args=("--lease=ns/lease",)):
    template = {"spec": {"containers": [{"name": "extender", "args": list(args)}]}}
    metadata = {"namespace": "ns", "name": "slo"}
    pods = [
        {
            "metadata": {"name": f"pod-{number}"},
            "status": {"conditions": [{"type": "Ready", "status": str(each)}]},
        }
        for number, each in enumerate(ready)
    ]
    lease = {"holderIdentity": holder, "renewTime": format_time(renewed), "leaseDurationSeconds": 15}
    deployment = {"metadata": metadata, "spec": {"replicas": len(ready), "template": template}}
    return Install(deployment, pods, {"metadata": metadata, "spec": lease})


@pytest.mark.parametrize(
    ("keys", "result", "words"),
    [
        ({}, "ok", "held by pod-0"),
        ({"holder": ""}, "fail", "No scheduler holds"),
        ({"renewed": START - 16}, "fail", "not renewed it for 16s"),
        ({"holder": "stranger_uuid"}, "fail", "none of this install's pods"),
        ({"args": ()}, "fail", "every replica writes"),
        ({"args": (), "ready": [True]}, "ok", "needs none"),
    ],
)
def test_lease(keys, result, words):
    finding = check_lease(install(**keys), START)
    assert finding.result == result
    assert words in finding.message


@pytest.mark.parametrize(
    ("ready", "result"),
    [([True, True], "ok"), ([True, False], "warn"), ([True], "warn"), ([False, False], "fail")],
)
def test_replicas(ready, result):
    assert [each.result for each in check_replicas(install(ready))] == [result]


@pytest.mark.parametrize(
    ("seconds", "gates", "fails"), [(59, [], False), (60, [], True), (600, ["quota"], False)]
)
def test_doctor_fails_when_a_pod_has_waited_a_minute_and_says_why(seconds, gates, fails):
    world = Looped()
    world.node("a", 0.9)
    info = world.put(pod("web", schedulingGates=[{"name": name} for name in gates]))
    if not gates:
        world.filter(info)
    world.advance(seconds)
    world.sample("a", 0.9)
    (finding,) = (each for each in check_running(status_of(world)) if each.check == "pending")
    assert (finding.result == "fail", "90% measured" in finding.message) == (fails, fails)
