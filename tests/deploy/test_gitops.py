"""The rendered chart, applied with no hook and no `lookup`, as Argo CD and Flux's Kustomizations do."""

import base64
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from extender.controllers.hot_nodes.rules import TAINT_KEY
from extender.controllers.rebalancing.rules.surge import HASH_LABEL, put_back_patch, release_patch
from extender.lab import objects
from extender.lab.errors import LabError
from extender.lab.waiting import wait_for
from extender.policy.pod_keys import FIRST_REFUSED_AT, WOKEN_AT
from extender.state.pod_info import Owner, read_pod
from tests.deploy.helm import CHART, NAME, NAMESPACE, helm
from tests.deploy.release import PLACEHOLDER, QUICK_POLICY, QUICK_VALUES, Release, start_cluster

VALUES = QUICK_VALUES | {"policy": QUICK_POLICY | {"autoscaler": {"kind": "Karpenter"}}}
ACCOUNT = f"--as=system:serviceaccount:{NAMESPACE}:{NAME}"
KEEP = "karpenter.sh/do-not-disrupt"
OWNER = Owner("Rollout", "web-7d9c", "1")


def rendered(lab, values):
    flags = f"--namespace={NAMESPACE}", "--no-hooks", "--kube-version=1.34.3"
    (path := lab.new_path("rendered.yaml")).write_text(helm("template", NAME, CHART, *flags, values=values))
    return f"--filename={path}"


@pytest.fixture(scope="module")
def release(lab):
    start_cluster(lab)
    labels = {"slo-extender.io/enabled": "true"}
    lab.api.create({"kind": "Namespace", "metadata": {"name": "shop", "labels": labels}})
    with closing(Release(lab)) as release:
        lab.kubectl("apply", rendered(lab, VALUES))
        release.route_webhook_to(release.leader())
        yield release


@pytest.mark.parametrize(
    "flags", [(), ("--server-side", "--force-conflicts")], ids=["client-side", "server-side"]
)
def test_a_second_apply_changes_nothing_and_a_real_review_is_answered(lab, release, flags):
    wait_for(lambda: release.adopts_in("shop"), "a pod to be adopted")
    before = release.webhook_clients(), release.get("Secret", f"{NAME}-webhook-tls")["data"]
    lab.kubectl("apply", *flags, rendered(lab, VALUES))
    assert lab.kubectl("diff", *flags, rendered(lab, VALUES)) == ""
    assert (release.webhook_clients(), release.get("Secret", f"{NAME}-webhook-tls")["data"]) == before
    assert release.adopts_in("shop")
    assert release.forbidden() == []
    assert release.doctor("rbac").startswith("ok: ")


def test_a_review_that_is_not_from_the_api_server_is_refused(release):
    wait_for(release.has_secret_paths, "the paths to get their tokens")
    client = release.webhook_clients()[0]
    tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    tls.check_hostname = False
    request = {"uid": "1", "subResource": "eviction", "namespace": "shop", "name": "web"}

    def status_of(replica, path):
        with closing(HTTPSConnection(replica.address, 9443, context=tls, timeout=10)) as connection:
            connection.request("POST", path, json.dumps({"request": request}))
            return connection.getresponse().status

    for replica in release.kubelet.replicas():
        paths = "/evictions", "/pods", "/evictions/guess", client["service"]["path"]
        assert [status_of(replica, path) for path in paths] == [403, 403, 403, 200]
        assert client["service"]["path"] not in replica.extender.process.output()


def test_a_configuration_that_is_replaced_is_filled_in_again(lab, release):
    wait_for(release.has_secret_paths, "the paths to get their tokens")
    before = release.webhook_clients()
    lab.api.delete("MutatingWebhookConfiguration", f"{NAME}.{NAMESPACE}.pods")
    lab.kubectl("apply", rendered(lab, VALUES))
    wait_for(lambda: release.webhook_clients() == before, "the path and the CA")


def test_what_an_option_left_is_removed_after_the_apply_that_turns_it_off(lab, release):
    lab.kubectl(
        "apply", rendered(lab, QUICK_VALUES | {"policy": QUICK_POLICY | {"autoscaler": {"kind": "None"}}})
    )
    claim = {KEEP: "true", f"slo-extender.io/scale-down-blocked.{NAME}": "v1 Karpenter 2026-01-01T00:00:00Z"}
    marks = {"annotations": claim, "labels": {f"slo-extender.io/full.{NAME}": "true"}}
    taint = {"key": TAINT_KEY, "value": NAME, "effect": "NoSchedule"}
    lab.api.patch("Node", "a1", None, {"metadata": marks, "spec": {"taints": [taint]}})
    release.create_placeholder(NAME)

    def is_clean():
        node = lab.api.get("Node", "a1")
        return not (
            release.placeholders()
            or "slo-extender" in json.dumps(node["spec"])
            or KEEP in node["metadata"].get("annotations", {})
            or marks["labels"].keys() & node["metadata"]["labels"].keys()
        )

    wait_for(is_clean, "the marks to go")


@pytest.mark.parametrize(
    ("command", "is_allowed"),
    [
        (f"annotate node b1 {KEEP}=true slo-extender.io/scale-down-blocked.x=1", True),
        ("label node b1 slo-extender.io/full.x=true", True),
        (f"taint node b1 {TAINT_KEY}=x:NoSchedule", True),
        ("annotate node b1 other=1", False),
        ("label node b1 topology.kubernetes.io/zone=x --overwrite", False),
        ("label node b1 topology.kubernetes.io/zone-", False),
        ("taint node b1 other=x:NoExecute", False),
        ('patch node b1 --patch={"spec":{"unschedulable":true}}', False),
        ('patch node b1 --patch={"metadata":{"finalizers":["a.example/b"]}}', False),
    ],
)
def test_the_extender_may_change_only_its_own_marks_on_a_node(lab, release, command, is_allowed):
    if is_allowed:
        lab.kubectl(*command.split(), ACCOUNT, "--dry-run=server")
    else:
        with pytest.raises(LabError, match="slo-extender may change only its own"):
            lab.kubectl(*command.split(), ACCOUNT, "--dry-run=server")


def as_extender(lab, verb, manifest):
    (path := lab.new_path("object.json")).write_text(json.dumps({"apiVersion": "v1"} | manifest))
    return lab.kubectl(verb, f"--filename={path}", ACCOUNT, "--dry-run=server", "--validate=false")


def placeholder(release, container=(), **spec):
    ours = release.get("Deployment")["spec"]["template"]["spec"]
    pod = objects.pod(
        "slo-placeholder-1", NAMESPACE, labels={PLACEHOLDER: NAME}, image="mirror.example/slo-extender:1"
    )
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    pod["spec"]["containers"][0] |= {"name": "placeholder", "securityContext": restricted} | dict(container)
    pod["spec"] |= {"securityContext": ours["securityContext"], "automountServiceAccountToken": False} | spec
    return pod


@pytest.mark.parametrize(
    "change",
    [
        {"nodeName": "a1"},
        {"schedulerName": "default-scheduler"},
        {"automountServiceAccountToken": True},
        {"serviceAccountName": NAME},
        {"volumes": [{"name": "key", "secret": {"secretName": "any"}}]},
        {"container": {"image": "other:1"}},
        {"container": {"command": ["sh"]}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_extender_may_create_only_placeholders(lab, release, change):
    assert "created" in as_extender(lab, "create", placeholder(release))
    with pytest.raises(LabError, match="only placeholder pods"):
        as_extender(lab, "create", placeholder(release, **change))


def test_the_extender_may_not_bind_a_placeholder(lab, release):
    metadata = {"name": "slo-placeholder-1", "namespace": NAMESPACE}
    with pytest.raises(LabError, match="A placeholder never runs"):
        as_extender(lab, "create", {"kind": "Binding", "metadata": metadata, "target": {"name": "a1"}})


@pytest.fixture(scope="module")
def theirs(lab, release):
    pod = objects.pod("theirs", scheduler="none", labels={HASH_LABEL: "7d9c"})
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "a.example/v1", **OWNER._asdict(), "controller": True}
    ]
    return lab.api.create(pod)


def patch_as_extender(lab, patch, mode="server"):
    lab.kubectl("patch", "pod", "theirs", f"--patch={json.dumps(patch)}", ACCOUNT, f"--dry-run={mode}")


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"annotations": {"other": "1"}}},
        {"metadata": {"annotations": {"slo-extender.io/allow-eviction": "true"}}},
        {"metadata": {"labels": {"app": "payments"}}},
        {"metadata": {"labels": {HASH_LABEL: None}}},
        {"metadata": {"finalizers": ["a.example/b"]}},
        {"metadata": {"ownerReferences": [{"$patch": "delete", "uid": "1"}]}},
        {"spec": {"containers": [{"name": "app", "image": "other:1"}]}},
        {"spec": {"activeDeadlineSeconds": 1}},
    ],
    ids=json.dumps,
)
def test_the_extender_may_change_nothing_else_on_a_pod(lab, theirs, patch):
    with pytest.raises(LabError, match="slo-extender may change only"):
        patch_as_extender(lab, patch)


def test_the_extender_may_wake_a_pod_release_it_and_put_it_back(lab, theirs):
    patch_as_extender(lab, {"metadata": {"annotations": {WOKEN_AT: "now", FIRST_REFUSED_AT: "now"}}})
    deployment = lab.api.create(objects.deployment(objects.pod("web"), 0))["metadata"]
    patch = release_patch(read_pod(theirs), Owner("Deployment", "web", deployment["uid"]), "another", 0)
    patch_as_extender(lab, patch, "none")
    patch_as_extender(lab, put_back_patch(lab.api.get("Pod", "theirs", "default")["metadata"]), "none")
    assert lab.api.get("Pod", "theirs", "default")["metadata"]["labels"] == theirs["metadata"]["labels"]
