"""What `explain` says of the stock filters. tests/e2e checks its verdicts against kube-scheduler's."""

import copy
import math
from collections import Counter

import pytest
import yaml

from extender._proto.explain_pb2 import ExplainResponse
from extender.lab import objects
from extender.state.fields import Malformed
from tests.inspection.explained import AI, explain, explain_pod, groups, requiring, texts
from tests.support.world import World, capped, pod


@pytest.fixture
def pool():
    world = World()
    world.node("gpu", taints=[AI], labels={"pool": "ai"})
    return world


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"value": None}, 'its value is missing, and the taint\'s is "ai"'),
        ({"value": "AI"}, 'its value is "AI", but the taint\'s is "ai" (they differ in case)'),
        (
            {"key": "Dedicated"},
            'its key is "Dedicated", but the taint\'s is "dedicated" (they differ in case)',
        ),
        ({"effect": "NoExecute"}, 'its effect is "NoExecute", but the taint\'s is "NoSchedule"'),
        ({"operator": "equal"}, 'its operator is "equal", not Equal or Exists'),
        ({"key": "dedicated=ai", "value": None, "operator": "Exists"}, 'its key is "dedicated=ai"'),
    ],
)
def test_case_24_a_near_miss_names_the_field_and_a_toleration_that_matches(pool, change, difference):
    answer = explain_pod(pool, tolerations=[AI | change])
    assert answer.state == ExplainResponse.STATE_NO_NODE
    (fix,) = answer.mends
    assert f"tolerations[0] misses the taint dedicated=ai:NoSchedule: {difference}" in fix.text
    assert explain_pod(pool, **yaml.safe_load(fix.example)).node_names == ["gpu"]


def test_a_near_miss_is_a_warning_when_other_nodes_take_the_pod(pool):
    pool.node("plain")
    answer = explain_pod(pool, tolerations=[AI | {"value": "AI"}])
    assert answer.node_names == ["plain"]
    assert "they differ in case" in texts(answer.warnings)


def test_a_toleration_for_another_pool_is_no_near_miss(pool):
    pool.node("db", taints=[AI | {"value": "db"}])
    assert not explain_pod(pool, tolerations=[AI | {"value": "db"}]).warnings


def test_a_toleration_with_no_affinity_gets_the_selector_that_keeps_it_in_the_pool(pool):
    pool.node("plain")
    (warning,) = explain_pod(pool, tolerations=[AI]).warnings
    assert "has no affinity to that pool" in warning.text
    fixed = explain_pod(pool, tolerations=[AI], **yaml.safe_load(warning.example))
    assert (fixed.node_names, fixed.warnings) == (["gpu"], [])


def test_toleration_seconds_and_soft_taints_refuse_nothing_but_are_mentioned():
    world = World()
    world.node("spot", taints=[{"key": "spot", "effect": "NoExecute"}])
    world.node("old", taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 90}
    answer = explain_pod(world, tolerations=[toleration])
    assert sorted(answer.node_names) == ["old", "spot"]
    assert "stay only 1m30s on the 1 node tainted spot:NoExecute" in texts(answer.warnings)
    assert "old:PreferNoSchedule refuses no node" in texts(answer.warnings)


def test_an_unwell_node_is_not_fixed_by_a_toleration():
    world = World()
    world.node("sick", taints=[{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}])
    (fix,) = explain_pod(world).mends
    assert fix.example == "kubectl describe node sick"


@pytest.mark.parametrize("level", ["", "spec", "spec.template", "spec.template.metadata"])
def test_tolerations_at_the_wrong_level_of_a_deployment(pool, level):
    deployment = holder = objects.deployment(objects.pod("web"), 2)
    for key in filter(None, level.split(".")):
        holder = holder[key]
    holder["tolerations"] = [AI]
    answer = explain(pool, deployment)
    assert answer.state == ExplainResponse.STATE_NO_NODE
    assert answer.warnings[0].text.startswith(f"{level}.tolerations is at the wrong level".lstrip("."))
    assert answer.warnings[0].text.endswith("Move it to spec.template.spec.tolerations.")


def test_each_node_is_in_the_group_of_the_first_rule_that_refuses_it():
    world, ssd = World(), {"disk": "ssd", "rack": "7"}
    world.node("cordoned", unschedulable=True, taints=[AI])
    world.node("tainted", taints=[AI], labels=ssd)
    world.node("hdd", labels={"disk": "hdd"})
    world.node("rack", labels=ssd | {"rack": "2"})
    world.node("full", labels=ssd)
    world.node("hot", 0.9, labels=ssd)
    world.put(pod("tenant", cpu="3700m", nodeName="full", running_since=world.now - 600))
    affinity = requiring({"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["5"]}]})
    answer = explain_pod(world, cpu="500m", nodeSelector={"disk": "ssd"}, affinity=affinity)
    assert groups(answer) == {
        "cordoned": ["cordoned"],
        "untolerated taint dedicated=ai:NoSchedule": ["tainted"],
        "no match for the nodeSelector (disk=ssd)": ["hdd"],
        "no match for the required node affinity (rack Gt [5])": ["rack"],
        "insufficient cpu for the pod's requests": ["full"],
        "over the utilization ceiling with this pod": ["hot"],
    }
    assert "full, has 300m cpu unrequested, and the pod requests 500m" in texts(answer.mends)


@pytest.mark.parametrize(
    ("selector", "hint"),
    [({"pol": "ai"}, "No node has the label pol; did you mean pool?"), ({"pool": "AI"}, "Did you mean ai?")],
)
def test_a_slip_in_a_selector_is_named(pool, selector, hint):
    assert hint in explain_pod(pool, tolerations=[AI], nodeSelector=selector).mends[0].text


def test_a_limit_stands_in_for_a_missing_request_as_on_admission(pool):
    answer = explain_pod(pool, tolerations=[AI], cpu=None, limits={"cpu": "5", "nvidia.com/gpu": 1})
    assert list(groups(answer)) == ["insufficient cpu, nvidia.com/gpu for the pod's requests"]


def test_a_wrong_scheduler_name_is_the_cause_and_a_missing_one_a_warning():
    world = World()
    world.node("hot", 0.9)
    wrong = explain_pod(world, scheduler="slo-schedular")
    assert wrong.state == ExplainResponse.STATE_OTHER_SCHEDULER
    assert "did you mean slo-scheduler?" in wrong.mends[0].text
    missing = explain_pod(world, scheduler=None)
    assert missing.node_names == ["hot"]
    assert missing.groups[0].advisory
    assert missing.warnings[0].example == "schedulerName: slo-scheduler"


def test_a_rule_that_is_not_modelled_is_named_beside_the_schedulers_message():
    world = World()
    world.node("a")
    manifest = objects.pod("p", resourceClaims=[{"name": "gpu"}])
    manifest["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1 nodes"}]}
    answer = explain(world, manifest, live=True)
    assert (answer.not_modelled, answer.scheduler_message) == (["resource claims"], "0/1 nodes")
    assert "is Pending" in answer.summary
    assert "not modelled" in answer.summary


def test_a_gate_or_a_missing_claim_holds_the_pod(pool):
    gated = explain_pod(pool, schedulingGates=[{"name": "quota"}])
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    claiming = explain(pool, objects.pod("p", volumes=claim), live=True)
    assert gated.state == claiming.state == ExplainResponse.STATE_HELD
    assert "scheduling gate quota" in gated.summary
    assert "PersistentVolumeClaim data does not exist" in claiming.summary


def test_a_cron_job_and_an_unknown_kind_with_a_template_are_read(pool):
    spec = objects.deployment(objects.pod("p", tolerations=[AI]), 1)["spec"]
    cron = {"kind": "CronJob", "metadata": {"name": "p"}, "spec": {"jobTemplate": {"spec": spec}}}
    rollout = {"kind": "Rollout", "metadata": {"name": "p"}, "spec": spec}
    assert explain(pool, cron).node_names == explain(pool, rollout).node_names == ["gpu"]


def test_more_replicas_than_the_cap_allows_is_a_warning():
    world = World()
    for zone in "ab":
        world.node(zone, zone=zone)
    answer = explain(world, objects.deployment(objects.pod("web", labels=capped(2)), 5))
    assert "Only 4 of the 5 replicas can run" in texts(answer.warnings)


@pytest.mark.parametrize(
    ("keywords", "fault"),
    [
        ({"tolerations": {"key": "a"}}, "spec.template.spec.tolerations must be an array"),
        ({"tolerations": [{"value": True}]}, "spec.template.spec.tolerations[0].value must be a string"),
        ({"nodeSelector": {"gpu": True}}, "spec.template.spec.nodeSelector must hold strings"),
        (
            {"cpu": "2 cores"},
            "spec.template.spec.containers[].resources.requests: '2 cores' is not a quantity",
        ),
        ({"containers": None}, "spec.template.spec.containers is missing"),
    ],
)
def test_a_broken_manifest_names_its_field(pool, keywords, fault):
    with pytest.raises(Malformed) as raised:
        explain(pool, objects.deployment(objects.pod("web", **keywords), 1))
    assert fault in str(raised.value)


def test_a_pod_that_could_preempt_is_told_that_this_is_not_modelled(pool):
    pool.put(pod("tenant", cpu="4", nodeName="gpu"))
    answer = explain_pod(pool, tolerations=[AI], priorityClassName="high")
    assert answer.not_modelled == ["preemption of pods with a lower priority"]


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def test_a_wrong_value_anywhere_gives_an_answer_or_a_named_fault(pool):
    pool.node("plain", 0.9, labels={"rack": "3"})
    pool.node("spot", taints=[{"key": "spot", "effect": "NoExecute"}])
    expression = {"key": "rack", "operator": "Gt", "values": ["1"]}
    field = {"key": "metadata.name", "operator": "NotIn", "values": ["x"]}
    template = objects.pod(
        "web",
        labels=capped("50%"),
        limits={"example.com/gpu": "0"},
        tolerations=[
            AI,
            {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5},
        ],
        nodeSelector={"kubernetes.io/os": "linux"},
        affinity=requiring({"matchExpressions": [expression], "matchFields": [field]}),
        initContainers=[{"name": "init", "ports": [{"hostPort": 80}], "resources": {"limits": {"cpu": "1"}}}],
        resources={"limits": {"memory": "1Gi"}},
        volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
        topologySpreadConstraints=[{"whenUnsatisfiable": "DoNotSchedule"}],
        schedulingGates=[{"name": "gate"}],
        nodeName="",
        priority=1,
    )
    whole, outcomes = objects.deployment(template, 3), Counter()
    for position in range(len(list(places_in(whole)))):
        for junk in (None, True, -1, int(1e300), math.nan, "", "plain", "9" * 5000, [], [[]], {}, {"a": []}):
            manifest = copy.deepcopy(whole)
            holder, key = list(places_in(manifest))[position]
            holder[key] = junk
            try:
                outcomes[bool(explain(pool, manifest).summary)] += 1
            except Malformed:
                outcomes["refused"] += 1
    assert set(outcomes) == {True, "refused"}
