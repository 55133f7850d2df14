"""The planning questions' answers, against real drains."""

import json
import random
import re

import pytest
from typer.testing import CliRunner

from extender.lab.objects import ZONE_LABEL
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


@pytest.mark.parametrize("kept_by", ["a cap", "a spread constraint"])
def test_no_pod_is_left_once_the_spare_nodes_are_drained(cluster, kept_by):
    cluster.add_nodes(FIELD_NODE, **dict.fromkeys(("a1", "a2", "b1", "b2", "c1", "c2"), 5))
    if kept_by == "a cap":
        cluster.deploy("web", 9, cpu="1200m", labels={CLASS: "critical", CAP: "3"})
    else:
        rule = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"}
        spread = [rule | {"labelSelector": {"matchLabels": {"app": "web"}}}]
        cluster.deploy("web", 6, cpu="10m", topologySpreadConstraints=spread)
    cluster.wait_for_rollout("web")
    cluster.wait_for_polls(3)
    found = CliRunner().invoke(app, ["assess", f"--kubeconfig={cluster.lab.kubeconfig}", "-o", "json"])
    spare = [name.removeprefix(f"{cluster.namespace}-") for name in json.loads(found.stdout)["spareNodes"]]
    assert (len(spare), drain(cluster, spare)) == (3, 0)


def test_doctor_and_what_if_say_how_many_of_an_hpas_replicas_a_cap_would_leave_waiting(cluster):
    cluster.add_nodes(a1=5, b1=5, c1=5)
    cluster.deploy("web", 3, cpu="10m", labels={CAP: "2"})
    cluster.wait_for_rollout("web")
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 12,
    }
    path = f"/apis/autoscaling/v2/namespaces/{cluster.namespace}/horizontalpodautoscalers"
    cluster.api.request("POST", path, {"metadata": {"name": "scaler"}, "spec": spec})

    def caps():
        findings = json.loads(cluster.command("doctor", "-o", "json").stdout)["findings"]
        return next((each["result"], each["message"]) for each in findings if each["check"] == "caps")

    wait_for(lambda: caps()[0] == "warn", "the warning")
    assert (
        "scaler may bring its group to 12 pods, but a cap of 2 in 3 zones admits 6, so 6 would" in caps()[1]
    )
    assert "in 2 zones admits 4, so 8 would wait" in cluster.command("what-if", "--lose-zone=c").stdout
    cluster.api.request("PATCH", f"{path}/scaler", {"spec": {"maxReplicas": 6}})
    wait_for(lambda: caps()[0] == "ok", "the warning to end")
    assert "would wait" not in cluster.command("what-if", "--policy=-", stdin="mode: Enforce").stdout


def test_a_gpu_node_at_85_percent_takes_pods_under_its_pools_ceiling_and_explain_names_the_pool(cluster):
    classes = {"standard": {"maxUtilization": {"cpu": "95%"}}}
    cluster.set_policy(nodePools=[{"name": "gpu", "nodeSelector": {"pool": "gpu"}, "classes": classes}])
    cluster.add_node("a-gpu", 85, labels={"pool": "gpu"})
    cluster.add_nodes(a1=82)
    standard = {"labels": {CLASS: "standard"}}
    assert cluster.place("train", cpu="100m", **standard) == "a-gpu"
    cluster.refuse("large", cpu="600m", **standard)

    def explained(name):
        return cluster.command("explain", name, "-n", cluster.namespace).stdout

    assert re.search(r"node pool +gpu\n.*ceiling +cpu 95%", explained("train"), re.DOTALL)
    assert re.search(r"a-gpu +a +gpu +cpu ", explained("large"))
