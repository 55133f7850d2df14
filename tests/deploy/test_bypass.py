"""Bypass from the worst start: one replica, a rollout stuck on a broken image, and every node tainted."""

from contextlib import closing

from extender.controllers.hot_nodes.rules import TAINT_KEY
from extender.lab import objects
from extender.lab.waiting import wait_for
from extender.policy.pod_keys import RELEASED_FROM, RELEASED_KEY
from tests.deploy.helm import CHART, NAME, NAMESPACE, container, one, pod_spec, render
from tests.deploy.release import NODES, QUICK_VALUES, Release, node_of, start_cluster

BROKEN = {"extender": {"image": {"tag": "broken"}}}
VALUES = QUICK_VALUES | {"replicas": 1, "rbac": {"patchNodes": True}}


def test_one_upgrade_places_the_waiting_pods_and_a_rollback_ends_it(lab):
    start_cluster(lab)
    with closing(Release(lab, version="4")) as release:
        release.install(VALUES, "--no-hooks", "--wait")
        dead = release.leader(replicas=1)
        dead.containers["extender"].kill()
        release.upgrade(VALUES | BROKEN, "--no-hooks")
        wait_for(lambda: len(release.kubelet.replicas("kube-scheduler")) == 2, "the rollout to stick")
        hot = {"key": TAINT_KEY, "value": NAME, "effect": "NoSchedule"}
        theirs = {"key": "theirs", "effect": "PreferNoSchedule"}
        for node in NODES:
            lab.api.patch("Node", node, None, {"spec": {"taints": [hot, theirs]}})
        lab.api.create(objects.pod("waits"))
        for scheduler in (NAME, "another"):
            release.create_placeholder(scheduler)
        marks = {"labels": {RELEASED_KEY: NAME}, "annotations": {RELEASED_FROM: "web-7d9c"}}
        lab.api.create(objects.pod("released", nodeName=next(iter(NODES)), **marks))
        lab.api.create(objects.deployment(objects.pod("web-7d9c"), 0) | {"kind": "ReplicaSet"})
        status = {"data": {"released": '[["default", "released"], ["default", "gone"]]'}}
        lab.api.patch("ConfigMap", f"{NAME}-policy-status", NAMESPACE, status)

        release.helm("upgrade", NAME, CHART, "--reuse-values", "--set=bypass=true", "--wait")
        wait_for(lambda: node_of(lab, "waits"), "the pod to be placed")
        wait_for(
            lambda: all(node["spec"]["taints"] == [theirs] for node in lab.api.items("Node")), "no taint"
        )
        wait_for(lambda: release.placeholders() == ["another"], "our placeholder to go")
        wait_for(
            lambda: (
                lab.api.get("Pod", "released", "default")["metadata"]["labels"]
                == {"app": "released", "pod-template-hash": "7d9c"}
            ),
            "the released pod to be put back",
        )
        assert "Succeeded" in release.helm("test", NAME)
        assert "in bypass, so no extender runs" in release.slo_extender("status").stderr

        # Back to the broken revision: the replica that works stays.
        (bypassing,) = release.kubelet.replicas("kube-scheduler")
        release.helm("rollback", NAME, "2")
        wait_for(lambda: len(release.kubelet.replicas("kube-scheduler")) == 2, "the rollout to stick")
        release.places_a_pod()
        assert not bypassing.ended.is_set()

        release.helm("rollback", NAME, "1", "--wait")
        leader = release.leader(replicas=1).extender
        release.places_a_pod()
        wait_for(lambda: leader.metric("slo_extender_binds_total", result="bound"), "the extender's bind")


def test_in_bypass_nothing_needs_the_extenders_image_or_a_secret_and_no_webhook_is_registered():
    values = {
        "monitoring": {"enabled": True},
        "policy": {"autoscaler": {"kind": "Karpenter"}, "rebalance": {"enabled": True}},
        "secretMounts": ["missing"],
        "grpc": {"tlsSecret": "missing"},
        "extraContainers": [{"name": "signer", "image": "signer:broken"}],
    }
    manifests = render(values | BROKEN | {"bypass": True})
    assert "broken" not in str(manifests)
    assert not any(each["kind"].endswith("WebhookConfiguration") for each in manifests)
    deployment = one(manifests, "Deployment")
    assert [volume["name"] for volume in pod_spec(deployment)["volumes"]] == ["scheduler-config"]
    assert container(deployment, "kube-scheduler")["livenessProbe"]["httpGet"]["port"] == "scheduler"
    rules = one(manifests, "ClusterRole")["rules"]
    assert {name for rule in rules if "patch" in rule["verbs"] for name in rule["resources"]} == {"pods"}
    assert not any("pods/eviction" in rule["resources"] for rule in rules)
