"""The last release's real extender is replaced by this one in the middle of its work: `make test-upgrade`."""

import json
import os

import pytest

from extender import __version__
from extender.lab.waiting import wait_for
from extender.policy.autoscaler import KEEP_NODE_KEYS
from tests.e2e.budgets import slo_of, wait_until_ready
from tests.e2e.harness import policy_text
from tests.e2e.test_autoscalers import metadata_of
from tests.e2e.test_evictions import budgets, refusal, rehearse, standby, stored  # noqa: F401
from tests.e2e.test_rebalancing import QUICK, heat, names

pytestmark = pytest.mark.upgrade
KEPT = KEEP_NODE_KEYS["ClusterAutoscaler"]


def run_from(folder, *extenders):
    for each in extenders:
        each.process.stop()
        each.process.env |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": folder}
        each.process.start()
    for each in extenders:
        each.process.wait_until(each.is_ready)


def answer(cluster, command):
    return json.loads(cluster.command(command, "-o", "json").stdout)


def test_a_move_a_hold_and_a_kept_node_go_on_as_they_were(cluster, budgets, standby):  # noqa: F811
    run_from(os.environ["SLO_EXTENDER_RELEASED"], cluster.extender, standby)
    assert answer(cluster, "status")["version"] != __version__
    heat(cluster, spare=30)
    cluster.add_nodes(b1=70)
    cluster.run("pay", nodeName=cluster.node_name("b1"), cpu="10m")
    wait_until_ready(cluster, "pay")
    slo = slo_of(cluster, "pay")
    policy = {
        "autoscaler": {"kind": "ClusterAutoscaler", "after": "1s"},
        "rebalance": QUICK | {"enabled": True},
        "prometheus": {"url": budgets.prometheus.url, "interval": "1s"},
        "slos": [{"name": slo, "selector": {"matchLabels": {"app": "pay"}}, "errorBudget": {"sloth": slo}}],
    }
    with cluster.controllers_paused():
        budgets.set(cluster, pay=0.03)
        cluster.write_policy(policy_text(**policy))  # the two releases may give it different versions
        wait_for(lambda: rehearse(cluster, "pay") and refusal(cluster, "pay"), "the hold")
        wait_for(
            lambda: len(names(cluster)) == 1 and KEPT in metadata_of(cluster, "b1"), "the move and the mark"
        )
        hold = wait_for(lambda: stored(cluster, "holds").get(slo), "the hold to be stored")
        kept = cluster.api.get("Node", cluster.node_name("b1"))["metadata"]

        budgets.prometheus.process.kill()  # so that only what was stored can keep the hold and the node
        run_from("", cluster.extender, standby)
        assert answer(cluster, "status")["version"] == __version__
        assert cluster.extender.metric("slo_extender_moves_under_way") == 1
        assert "25% in flight" in cluster.refuse("rival", cpu="1")
    assert cluster.settle("web", 2) == {"a2": 1, "a3": 1}
    wait_for(lambda: not cluster.extender.metric("slo_extender_moves_under_way"), "the move to end")
    assert refusal(cluster, "pay")
    assert [each["since"] for each in stored(cluster, "holds").values()] == [hold["since"]]
    assert cluster.api.get("Node", cluster.node_name("b1"))["metadata"] == kept
    assert "Rebalanced" in cluster.command("report").stdout
    assert not cluster.extender.metric("slo_extender_status_store_faults_total")

    budgets.prometheus.process.start()
    budgets.prometheus.process.wait_until(budgets.prometheus.is_ready)
    cluster.api.delete("Pod", "rival", cluster.namespace)
    budgets.set(cluster, pay=0.9)
    wait_for(lambda: not rehearse(cluster, "pay"), "the hold to end")
    cluster.set_policy(autoscaler={"kind": "None"})
    wait_for(lambda: KEPT not in metadata_of(cluster, "b1"), "the old mark to be removed")
