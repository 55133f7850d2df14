"""The planning questions' answers, against real drains."""

import json
import random

import pytest
from typer.testing import CliRunner

from extender.lab.waiting import wait_for
from tests.e2e.harness import CAP, CLASS, is_refused
from tests.support.cli import app
from tests.support.world import FIELD_NODE


def drain(cluster, nodes):
    """Returns how many pods are left Pending."""
    pods = len(cluster.pods())
    for node in nodes:
        cluster.cordon(node)
    cluster.wait_for_polls(1)
    for node in nodes:
        wait_for(lambda node=node: cluster.evict_from(node), "the drain")
    wait_for(lambda: len(cluster.pods()) == pods, "the replacements")
    cluster.wait_for_polls(3)

    def left():
        waiting = [pod for pod in cluster.pods() if not cluster.node_of(pod)]
        return all(map(is_refused, waiting)) and [len(waiting)]

    return wait_for(left, "each pod to be tried")[0]


@pytest.mark.parametrize("seed", [1, 2])
def test_what_if_lists_as_many_pods_as_a_real_drain_leaves(cluster, seed):
    rng = random.Random(seed)
    cluster.add_nodes(FIELD_NODE, a1=5)
    cluster.deploy("web", 4, cpu="1200m", labels={CLASS: "critical"})
    cluster.deploy("capped", 2, cpu="10m", labels={CLASS: "standard", CAP: "2"})
    cluster.wait_for_rollout("web")
    cluster.wait_for_rollout("capped")
    cluster.add_nodes(FIELD_NODE, b1=rng.choice([52, 66]), c1=rng.choice([38, 52]))
    cluster.wait_for_polls(3)
    asked = "what-if", f"--drain=node/{cluster.node_name('a1')}"
    answer = cluster.command(*asked, "-o", "json")
    pending = json.loads(answer.stdout)["pending"]
    checked = cluster.command(*asked, "--check")
    assert (answer.exit_code, checked.exit_code) == (0, 1)
    assert f"{cluster.namespace}/{pending[0]['name']}: 2 nodes would go over" in checked.stdout
    assert drain(cluster, ["a1"]) == len(pending)


def test_no_pod_is_left_once_the_spare_nodes_are_drained(cluster):
    cluster.add_nodes(FIELD_NODE, **dict.fromkeys(("a1", "a2", "b1", "b2", "c1", "c2"), 5))
    cluster.deploy("web", 9, cpu="1200m", labels={CLASS: "critical", CAP: "3"})
    cluster.wait_for_rollout("web")
    cluster.wait_for_polls(3)
    found = CliRunner().invoke(app, ["assess", f"--kubeconfig={cluster.lab.kubeconfig}", "-o", "json"])
    spare = [name.removeprefix(f"{cluster.namespace}-") for name in json.loads(found.stdout)["spareNodes"]]
    assert (len(spare), drain(cluster, spare)) == (3, 0)
