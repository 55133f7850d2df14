"""What the rebalancer moves and leaves among pods as charts and meshes make them."""

from extender.lab import objects
from extender.lab.client import path_of
from extender.lab.waiting import wait_for
from extender.policy.pod_keys import ENABLED_KEY
from extender.state.scheduling_rules import REQUIRED
from tests.e2e.harness import CLASS, create_priority_class
from tests.e2e.test_rebalancing import QUICK, names, plan, turn_on, wait_until_left_alone

OWN = {"labelSelector": {"matchLabels": {"app": "web"}}}


def test_a_pod_with_a_sidecars_volumes_and_spread_rules_moves_to_the_one_legal_node(cluster):
    cluster.add_nodes(a1=30, b1=30)
    cluster.deploy(
        "web",
        2,
        cpu="1",
        volumes=[
            {"name": name, "emptyDir": {}} for name in ("istio-data", "workload-socket", "workload-certs")
        ],
        affinity={"podAntiAffinity": {REQUIRED: [OWN | {"topologyKey": "kubernetes.io/hostname"}]}},
        topologySpreadConstraints=[
            OWN | {"topologyKey": objects.ZONE_LABEL, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ],
    )
    assert cluster.settle("web", 2) == {"a1": 1, "b1": 1}
    cluster.set_load(a1=67)
    cluster.add_nodes(a2=30, b2=0)
    turn_on(cluster)
    wait_for(lambda: sorted(map(cluster.node_of, cluster.pods("web"))) == ["a2", "b1"], "the move")


def test_a_deployment_whose_new_pods_a_quota_refuses_loses_one_pod_at_most(cluster):
    cluster.add_nodes(a1=10)
    cluster.deploy("web", 5, {"type": "Recreate"}, cpu="400m")
    cluster.settle("web", 5)
    metadata = {"name": "none", "namespace": cluster.namespace}
    cluster.api.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": "1"}}})
    status = {"hard": {"pods": "1"}, "used": {"pods": "5"}}
    cluster.api.request(
        "PATCH", f"{path_of('ResourceQuota', 'none', cluster.namespace)}/status", {"status": status}
    )
    cluster.set_load(a1=48)
    cluster.add_nodes(a2=0)
    # As if a first move had failed, and its pause were over.
    cluster.api.delete("Pod", min(names(cluster)), cluster.namespace)
    turn_on(cluster)
    wait_until_left_alone(cluster, "fewer replicas than it wants")
    assert len(names(cluster)) == 4


def test_small_pods_stay_beside_load_that_cannot_move_and_one_event_names_it(cluster):
    cluster.add_nodes(a1=0)
    for app in ("ingress", "web", "cart", "mail"):
        cluster.deploy(app, 1)
        cluster.settle(app, 1)
    cluster.run_tenant("database", "a1", uses={"cpu": "3440m"})
    cluster.add_nodes(a2=0)
    before = {pod["metadata"]["name"] for pod in cluster.pods()}
    turn_on(cluster)
    wait_until_left_alone(cluster, "nearly as hot")
    (event,) = cluster.events(cluster.node_name("a1"), "NodeStaysHot", "default")
    assert "The load that cannot move is that of" in event["message"]
    assert f"{cluster.namespace}/database (86%)" in plan(cluster)["hotNodes"][0]["why"]
    assert {pod["metadata"]["name"] for pod in cluster.pods()} == before


def test_the_lower_priority_moves_and_observe_shows_that_first(cluster):
    cluster.set_policy(mode="Observe", rebalance=QUICK)
    cluster.api.patch("Namespace", cluster.namespace, None, {"metadata": {"labels": {ENABLED_KEY: "true"}}})
    create_priority_class(cluster.api, high := f"{cluster.namespace}-high", 1000)
    cluster.add_nodes(a1=0)
    cluster.deploy("web", 1, cpu="800m")
    cluster.deploy("important", 1, cpu="1", priorityClassName=high)
    for app in ("web", "important"):
        cluster.settle(app, 1)
    cluster.set_load(a1=42)
    cluster.add_nodes(a2=0)
    wait_for(lambda: [move["pod"] for move in plan(cluster)["moves"]] == list(names(cluster)), "the plan")
    turn_on(cluster)
    wait_for(lambda: list(map(cluster.node_of, cluster.pods("web"))) == ["a2"], "the move")
    assert cluster.settle("important", 1) == {"a1": 1}


def test_two_batch_replicas_make_room_and_a_job_with_no_retries_does_not(cluster):
    create_priority_class(cluster.api, high := f"{cluster.namespace}-high", 100)
    cluster.add_nodes(a1=5)
    job = objects.deployment(cluster.template("once", cpu="1200m", restartPolicy="Never"), 1) | {
        "kind": "Job"
    }
    job["spec"] = {"backoffLimit": 0, "template": job["spec"]["template"]}
    cluster.api.create(job)
    try:
        cluster.settle("once", 1)
        cluster.deploy("web", 2, cpu="600m", labels={CLASS: "batch"})
        cluster.settle("web", 2)
        before = names(cluster)
        turn_on(cluster)
        cluster.run("urgent", cpu="1300m", priorityClassName=high, labels={CLASS: "critical"})
        wait_for(lambda: cluster.node_of(cluster.pod("urgent")), "the waiting pod to run")
        assert before.isdisjoint(names(cluster))
        assert cluster.settle("once", 1) == {"a1": 1}
    finally:
        cluster.api.request(
            "DELETE", path_of("Job", "once", cluster.namespace), {"propagationPolicy": "Background"}
        )
