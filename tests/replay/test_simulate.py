"""`slo-extender simulate`, and reading the past from a real Prometheus."""

import json
import time
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from extender.controllers.profiles.backfill import Backfill
from extender.lab.workspace import Workspace
from extender.policy.document import Prometheus, Queries
from extender.replay.prometheus_trace import read_prometheus
from extender.replay.trace import Trace, WorkloadKind
from extender.runtime import Clock
from extender.state.samples import CPU
from tests.replay import traces
from tests.support.cli import app
from tests.support.past import prometheus_with
from tests.support.world import World, pod

PODS = {
    "web-5d8f7c9b64-x2x7q": lambda ago: 2.0 if ago > 20 else None,
    "web-7c9b645d8f-bb2bb": lambda ago: 0.5 if ago <= 20.1 else None,
    "web-agent-x7k2p": lambda ago: 3.0,
    "db-0": lambda ago: 1.0,
    "db-1": lambda ago: 1.0,
    "lone.pod": lambda ago: 0.75,
    "nightly-29000000-x7k2p": lambda ago: 1.0 if 5 < ago < 6 else None,
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with (
        Workspace(logs=tmp_path_factory.mktemp("past")) as workspace,
        prometheus_with(workspace, "default", PODS, hours=49) as prometheus,
    ):
        yield prometheus


@pytest.fixture(scope="module")
def past_with_faults(tmp_path_factory):
    pods = {
        "glitch-0": lambda ago: 500 if 3 < ago < 4 else 0.5,
        "jvm-0": lambda ago: None if ago > 3 else 3.0 if ago > 2.94 else 0.2,
        "leaky-0": lambda ago: 0.2,
        "leaky-1": lambda ago: 0.2,
        "leaky-2": lambda ago: 6.0 if ago > 2 else None,
    }
    with (
        Workspace(logs=tmp_path_factory.mktemp("faults")) as workspace,
        prometheus_with(workspace, "default", pods, hours=6) as prometheus,
    ):
        yield prometheus


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces.write(tmp_path / "t.csv", 4, 2, request=100)
    (tmp_path / "<b>&.yaml").write_text("classes: {standard: {strategy: MostRequested}}")
    (tmp_path / "bad.yaml").write_text("mode: Loud")
    return lambda *arguments: CliRunner().invoke(app, ["simulate", *arguments])


def test_it_compares_policies_in_a_table_and_a_chart(simulate, tmp_path):
    flags = "--csv=t.csv", "--replicas=3", "--node-cpu=8", "--nodes=8", "--nodes=12"
    done = simulate("<b>&.yaml", *flags)
    assert done.exit_code == 0, done.output
    assert "Replaying 4 workloads (12 pods) over 2 days" in done.stderr
    assert "% default on 8 nodes" in done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.rstrip().endswith("%")]
    assert [row[:2] for row in rows] == [[n, name] for n in ("8", "12") for name in ("default", "<b>&.yaml")]
    assert float(rows[2][-1][:-1]) == 0 < float(rows[3][-1][:-1])
    chart = ElementTree.parse(tmp_path / "simulate.svg")
    assert {"default", "<b>&.yaml"} < {each.text for each in chart.findall(".//{*}text")}


def test_the_demand_of_refused_pods_counts_against_a_policy(simulate, tmp_path):
    (tmp_path / "strict.yaml").write_text(
        "classes: {standard: {maxUtilization: {cpu: 30%}, relaxAfter: never}}"
    )
    done = simulate(
        "default", "strict.yaml", "--csv=t.csv", "--nodes=1", "--node-cpu=64", "--replicas=20", "-o", "json"
    )
    default, strict = json.loads(done.stdout)
    assert (default["policy"], default["nodes"]) == ("default", 1)
    assert strict["unplaced"] > default["unplaced"] + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("default --csv=t.csv", "give a policy file"),
        ("bad.yaml --csv=t.csv", "bad.yaml is not a valid policy"),
        ("absent.yaml --csv=t.csv", "cannot read the policy file absent.yaml"),
        ("<b>&.yaml", "name the history"),
        ("<b>&.yaml --csv=absent.csv", "absent.csv: cannot read it"),
        ("<b>&.yaml --csv=t.csv --chart=t.csv", "ends in .svg"),
        ("<b>&.yaml --csv=t.csv --node-memory=128", "--node-memory takes a quantity"),
        ("<b>&.yaml --prometheus=nonsense", "--prometheus takes an address"),
    ],
)
def test_a_mistake_is_named(simulate, arguments, message):
    done = simulate(*arguments.split())
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr


def test_it_replays_the_history_in_prometheus(simulate, prometheus):
    done = simulate("<b>&.yaml", f"--prometheus={prometheus.url}", "--days=2", "--node-cpu=7", "--nodes=1")
    assert done.exit_code == 0, done.output
    assert "Replaying 5 workloads (5 to 6 pods)" in done.stderr
    assert "only kube_pod_status_phase would show" in done.stdout


async def test_pods_become_workloads_with_their_replicas_and_requests(prometheus):
    settings = Prometheus(url=prometheus.url)
    history = await read_prometheus(settings, Queries(), "zone", 2, time.time(), lambda: None)
    trace = Trace.of(history.recordings, [1, 2])
    assert trace.names == [f"default/{name}" for name in ("db", "lone.pod", "nightly", "web", "web-agent")]
    assert trace.replicas[[-66, -1]].tolist() == [[2, 1, 1, 1, 1], [2, 1, 0, 1, 1]]
    assert trace.are(WorkloadKind.JOB).tolist() == [False, False, True, False, False]
    assert trace.requests[CPU].tolist() == [250] * 5
    assert trace.usage[[0, -1], CPU, 3].tolist() == pytest.approx([2000, 500])


def web(name, **keywords):
    return pod(name, owner=("ReplicaSet", "web-v2"), labels={"pod-template-hash": "v2"}, **keywords)


@pytest.mark.parametrize(
    ("policy", "scale"),
    [
        ("", 1),
        ("utilization: {queries: {podCpu: '2 * rate(container_cpu_usage_seconds_total[5m]) # own'}}", 2),
    ],
)
async def test_the_backfill_gives_each_workload_its_own_past_once(prometheus, policy, scale):
    world = World(policy)
    for info in (
        web("web-x"),
        pod("db-0", owner=("StatefulSet", "db")),
        pod("lone.pod", labels={"app": "l"}),
    ):
        world.put(info)
    backfill, settings = Backfill(world.cluster, None, Clock()), Prometheus(url=prometheus.url)
    assert await backfill.run_once(settings) == 3
    assert await backfill.run_once(settings) == 0
    assert {name: each.estimate for name, each in world.cluster.pods.items()} == {
        name: (scale * cpu, pytest.approx(100 * 2**20, rel=0.0013))
        for name, cpu in {"web-x": 2000, "db-0": 1000, "lone.pod": 750}.items()
    }


@pytest.mark.parametrize(("cpu", "estimate"), [("100m", 2000), ("3", 3000)])
async def test_a_changed_request_does_not_keep_the_backfill_from_high_usage(prometheus, cpu, estimate):
    world = World()
    world.put(web("old", cpu="50m"))
    world.advance(60)
    world.put(web("new", cpu=cpu))
    assert await Backfill(world.cluster, None, Clock()).run_once(Prometheus(url=prometheus.url)) == 1
    assert world.cluster.pods["new"].estimate[CPU] == estimate


async def test_the_backfill_leaves_out_500_cores_start_up_and_one_replicas_outlier(past_with_faults):
    world = World()
    world.node("n", cpu="8")
    for name in ("glitch", "jvm", "leaky"):
        world.put(pod(name, owner=("StatefulSet", name)))
    await Backfill(world.cluster, None, Clock()).run_once(Prometheus(url=past_with_faults.url))
    assert [each.estimate[CPU] for each in world.cluster.pods.values()] == [500, 200, 400]
