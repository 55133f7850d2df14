"""The benchmarks that need the lab, as a user runs them, at their smallest."""

import subprocess
import sys
from pathlib import Path

import orjson
import pytest

from bench.chaos.schedule import KINDS, draw_schedule


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


def result_of(*arguments):
    run = bench(*arguments, "--json")
    assert run.stdout, run.stderr
    return run.returncode, orjson.loads(run.stdout)


@pytest.mark.timeout(600)
def test_one_fault_of_each_kind_breaks_no_rule(tmp_path):
    status, result = result_of(
        "chaos", "--placements=250", f"--faults={len(KINDS)}", "--seed=3", f"--logs={tmp_path}"
    )

    assert (result["findings"], status) == ([], 0), f"the logs are in {tmp_path}"
    assert result["faults"] == dict.fromkeys(KINDS, 1)
    # A run in which the faults missed, or the rules were never close, would pass for nothing.
    for effect in (
        *("Bindings: 429", "watches stalled", "watches ended by a 410", "usage polls falsified"),
        *("pods placed in a bypass", "webhook calls held up or refused"),
        "zone outages that both replicas reported",
    ):
        assert result["effects"][effect], effect
    for case in (
        "binds that filled a cap",
        "binds within 3 points of a ceiling",
        "waiting pods placed when load fell",
        "pods adopted by the webhook",
        "placeholders made",
        "evictions after a surge",
        "replacements",
        "writes of a careless team's pods",
    ):
        assert result["exercised"][case], case


def test_a_seed_fixes_the_schedule_and_a_full_run_has_every_variant():
    schedule = draw_schedule(10_000, 84, 1, list(KINDS))

    assert schedule == draw_schedule(10_000, 84, 1, list(KINDS)) != draw_schedule(10_000, 84, 2, list(KINDS))
    every_variant = {(name, variant) for name, kind in KINDS.items() for variant in kind.variants}
    assert {(fault.kind, fault.variant) for fault in schedule} == every_variant


def test_every_contender_places_every_pod_and_only_ours_keeps_both_rules():
    status, result = result_of("throughput", "--nodes=30", "--pods=120", "--rounds=1")

    statuses = result["nodes"]["30"]
    broken = {
        name: (each["groups_over_cap"]["median"] > 0, each["pods_on_hot_nodes"]["median"] > 0)
        for name, each in statuses.items()
    }
    assert status == 0
    assert (broken["ours"], broken["stock"], broken["plain"][1]) == ((False, False), (True, True), False)
    assert all(each["share_of"].keys() == {"stock", "no-work"} for each in statuses.values())


def test_a_deployments_pods_can_be_timed_one_at_a_time():
    flags = "--nodes=12 --pods=12 --rounds=1 --quiet --deployments --contenders stock ours"
    status, result = result_of("throughput", *flags.split())

    stock, ours = result["nodes"]["12"].values()
    added = ours["median_ms"]["median"] - stock["median_ms"]["median"]
    assert (status, ours["median_added_ms"]["median"]) == (0, pytest.approx(added))


def test_more_pods_than_the_nodes_can_hold_are_refused_at_once():
    run = bench("throughput", "--nodes=20")

    assert (run.returncode, "1500 pods need --nodes of at least 75" in run.stderr) == (2, True)
