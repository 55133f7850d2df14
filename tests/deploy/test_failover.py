"""The chart's two replicas, with the leader failing in the middle of a burst."""

import os
import re
import signal
import time
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial
from uuid import uuid4

import pytest

from extender.lab import objects
from extender.lab.client import path_of
from extender.lab.errors import LabApiError
from extender.lab.waiting import wait_for
from tests.deploy.helm import ROOT
from tests.deploy.release import QUICK_POLICY, Release, add_node, node_of, start_cluster

LEASE_SECONDS = int(os.environ.get("LEASE_SECONDS", "6"))
APPS, REPLICAS, CAP, ZONES = 10, 8, 2, "abc"


@pytest.fixture(scope="module")
def cluster(lab):
    start_cluster(lab)
    return lab


@contextmanager
def installed(lab, namespace, policy, **options):
    with closing(Release(lab, namespace, **options)) as release:
        values = {"leaseDurationSeconds": LEASE_SECONDS, "schedulerName": namespace}
        release.install(values | {"policy": QUICK_POLICY | policy}, "--no-hooks")
        yield release
        assert release.forbidden() == []


def placing_replica(release):
    """On one host, only a call from its scheduler tells an extender that it is the one."""
    release.leader()
    name = f"probe-{uuid4()}"
    release.lab.api.create(objects.pod(name, scheduler=release.namespace))
    wait_for(lambda: node_of(release.lab, name), "a bind")
    return release.leader()


class Burst:
    """Deployments with more replicas than their cap allows, so that any slip shows."""

    def __init__(self, release, namespace):
        self._release, self._api, self._namespace = release, release.lab.api, namespace
        self._api.create(objects.namespace(namespace))

    def around(self, fault):
        """Returns the time at which the fault began."""
        self._deploy(range(APPS - 1))
        wait_for(self._bound, "the first bind")
        since = time.monotonic()
        fault()
        self._deploy([APPS - 1])
        return since

    def around_failover(self, fault, leader):
        """Prints the time from the fault to the first bind by the other replica."""
        (standby,) = (pod.extender for pod in self._release.kubelet.replicas() if pod is not leader)
        binds = partial(standby.metric, "slo_extender_binds_total", result="bound")
        before = binds()
        since = self.around(fault)
        wait_for(lambda: binds() > before, "placing to resume", 90)
        print(f"{self._namespace}: placing resumed after {time.monotonic() - since:.1f} s")

    def check(self):
        def settled():
            pods = self._api.items("Pod", self._namespace)
            tried = [pod for pod in pods if pod["status"].get("conditions")]
            return len(tried) == APPS * REPLICAS and len(self._bound()) >= APPS * CAP * len(ZONES)

        wait_for(settled, "every pod to be bound or refused")
        counts = Counter(
            (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"][0]) for pod in self._bound()
        )
        assert counts == {(f"app{app}", zone): CAP for app in range(APPS) for zone in ZONES}
        self._api.delete("Deployment", namespace=self._namespace)

    def _deploy(self, apps):
        keys = {
            "annotations": {"slo-extender.io/max-pods-per-zone": str(CAP)},
            "scheduler": self._release.namespace,
        }
        for app in apps:
            self._api.create(objects.deployment(objects.pod(f"app{app}", self._namespace, **keys), REPLICAS))

    def _bound(self):
        return self._api.items("Pod", self._namespace, fields="spec.nodeName!=")


@pytest.fixture(scope="module")
def installation(cluster):
    prometheus = cluster.start_prometheus({})
    slo = {
        "name": "spent",
        "selector": {"matchLabels": {"app": "spent"}},
        "errorBudget": {"query": "vector(0.1)"},
    }
    policy = {"slos": [slo], "prometheus": {"url": prometheus.url, "interval": "1s"}}
    with installed(cluster, "apart", policy) as release:
        yield release


@pytest.fixture
def release(installation):
    for pod in installation.kubelet.replicas():
        for container in pod.containers.values():
            container.revive()
    return installation


def test_killing_the_leader_breaks_no_cap_and_loses_no_pod(release):
    leader, burst = placing_replica(release), Burst(release, "killed")
    if release.kubelet.own_hostnames:
        assert release.get("Lease")["spec"]["holderIdentity"].startswith(f"{leader.name}_")

    burst.around_failover(lambda: [container.kill() for container in leader.containers.values()], leader)
    burst.check()
    assert release.leader(replicas=1) is not leader


def test_a_leader_whose_extender_is_dead_is_deposed_by_its_probe(release):
    leader, burst = placing_replica(release), Burst(release, "dead-extender")
    scheduler = leader.containers["kube-scheduler"]
    wait_for(lambda: scheduler.has_started, "the startup probe to pass")
    failed_probes = scheduler.failed_probes

    burst.around_failover(leader.containers["extender"].kill, leader)
    burst.check()
    assert scheduler.failed_probes >= failed_probes + 3
    assert release.leader(replicas=1) is not leader


def test_with_every_extender_down_drains_work_and_the_default_scheduler_brings_them_back(lab, release):
    """Also the chart's webhook while it is up, and the documented way to place a stranded pod."""
    leader, down = release.leader(), release.kubelet.replicas()
    release.route_webhook_to(leader)
    add_node(lab, "a9")
    lab.api.create(objects.pod("spent", scheduler=release.namespace, nodeName="a9"))
    wait_for(lambda: is_held(lab, "spent"), "the webhook to hold the eviction")

    for pod in down:
        pod.containers["extender"].kill()
    lab.kubectl("drain", "a9", "--force", "--pod-selector=app=spent", "--timeout=60s")
    assert not lab.api.items("Pod", labels="app=spent")

    for name in ("waits", "urgent"):
        lab.api.create(objects.pod(name, scheduler=release.namespace))
    lab.kubectl("create", "--filename=-", stdin=documented_binding("urgent", "default", "b1"))
    assert (node_of(lab, "urgent"), node_of(lab, "waits")) == ("b1", None)

    for pod in down:
        lab.api.delete("Pod", pod.name, release.namespace, grace=1)
    wait_for(lambda: node_of(lab, "waits"), "a new replica to place the waiting pod", 120)
    assert release.leader() not in down


def is_held(lab, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        lab.api.request("POST", f"{path_of('Pod', pod, 'default')}/eviction?dryRun=All", eviction)
    except LabApiError as error:
        return error.status == 429 and "10% of its error budget" in str(error)
    return False


def documented_binding(pod, namespace, node):
    (binding,) = re.findall(
        r"(?s)<<EOF\n(apiVersion: v1\nkind: Binding.*?)EOF",
        (ROOT / "docs/guides/troubleshooting.md").read_text(),
    )
    return binding.replace("POD", pod).replace("NAMESPACE", namespace).replace("NODE", node)


def test_a_frozen_scheduler_that_wakes_beside_its_successor_on_one_host_breaks_no_cap(cluster):
    with installed(cluster, "together", {}, own_hostnames=False) as release:
        leader, burst = placing_replica(release), Burst(release, "frozen")
        scheduler = leader.containers["kube-scheduler"].process
        holder = release.get("Lease")["spec"]["holderIdentity"]

        def freeze_until_deposed():
            scheduler.send_signal(signal.SIGSTOP)
            wait_for(lambda: release.get("Lease")["spec"]["holderIdentity"] != holder, "a new holder")
            scheduler.send_signal(signal.SIGCONT)

        # Either may place the rest: the woken one goes on until it learns that it has lost the lease.
        burst.around(freeze_until_deposed)
        burst.check()


def test_the_scheduler_waits_for_a_slow_extender_and_is_not_restarted(cluster):
    release = Release(cluster, "slow")
    with closing(release):
        values = {"schedulerName": "slow", "replicas": 1, "policy": {"existingConfigMap": "late"}}
        release.install(values, "--no-hooks")
        (replica,) = wait_for(release.kubelet.replicas, "the replica to start")
        scheduler = replica.containers["kube-scheduler"]
        wait_for(lambda: scheduler.failed_startup_probes >= 13, "the extender to be unready for 24 s")

        cluster.api.create(objects.policy_config_map("{}", "late", "slow"))
        cluster.api.create(objects.pod("after-a-slow-start", scheduler="slow"))
        wait_for(lambda: node_of(cluster, "after-a-slow-start"), "a bind")
        assert (scheduler.restarts, scheduler.process.returncode) == (0, None)
