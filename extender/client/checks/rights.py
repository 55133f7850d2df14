"""Asks the API server whether the install's ServiceAccount may do what it must."""

import asyncio
from collections import defaultdict

from extender._proto.status_pb2 import GetStatusResponse
from extender.client.access import ClusterAccess
from extender.client.checks.deployment import BY_HAND
from extender.client.checks.needs import NeededRight, needs_of
from extender.client.install import Install, policy_name_of
from extender.controllers.policy_reload.source import POLICY_KEY
from extender.inspection.health.finding import Finding, Result, problems_or_ok
from extender.kube.configmap import entries_of
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import object_path
from extender.policy.document import Policy
from extender.policy.load import PolicyError, load_policy
from extender.state.fields import Json

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_AT_ONCE = 8


async def check_rights(
    access: ClusterAccess, install: Install, status: GetStatusResponse | None
) -> list[Finding]:
    if install.deployment is None:
        return [Finding("rbac", Result.SKIP, BY_HAND)]
    namespace = install.deployment["metadata"]["namespace"]
    name = install.deployment["spec"]["template"]["spec"].get("serviceAccountName") or "default"
    policy, unchecked = await _policy(access, install.deployment)
    needs = needs_of(install.deployment, status, policy)
    asked = [(need, verb) for need in needs for verb in need.verbs.split()]
    turns = asyncio.Semaphore(_AT_ONCE)

    async def is_allowed(need: NeededRight, verb: str) -> bool:
        async with turns:
            body = _review(namespace, name, need, verb)
            reply = await access.kube.request("POST", _REVIEWS, body=body, timeout=access.target.timeout)
        return bool(reply["status"].get("allowed"))

    try:
        # One alone first, so that a user who may not ask is refused once.
        answers = [
            await is_allowed(*asked[0]),
            *await asyncio.gather(*(is_allowed(*each) for each in asked[1:])),
        ]
    except KubeError as error:
        is_forbidden = isinstance(error, ApiError) and error.status == 403
        cause = "you may not create subjectaccessreviews" if is_forbidden else error
        return [Finding("rbac", Result.SKIP, f"Its rights cannot be checked: {cause}.")]
    missing: dict[NeededRight, list[str]] = defaultdict(list)
    for (need, verb), allowed in zip(asked, answers, strict=True):
        if not allowed:
            missing[need].append(verb)
    account = f"The ServiceAccount {namespace}/{name}"
    faults = (
        Finding("rbac", Result.FAIL, f"{account} may not {', '.join(verbs)} {need}, to {need.purpose}.")
        for need, verbs in missing.items()
    )
    *first, last = problems_or_ok("rbac", faults, f"{account} has the {len(asked)} rights that were checked.")
    fix = "Grant that, or restore the chart's roles with helm upgrade." if missing else ""
    if values := sorted({f"rbac.{need.chart_value}=true" for need in missing if need.chart_value}):
        fix += f" For a policy that the chart cannot see, set {', '.join(values)}."
    return [*first, last._replace(fix=fix), *unchecked]


async def _policy(access: ClusterAccess, deployment: Json) -> tuple[Policy, list[Finding]]:
    """From its ConfigMap, since an extender that lacks a right may be unable to answer."""
    if name := policy_name_of(deployment):
        try:
            config_map = await access.get(object_path("configmaps", *name))
            return load_policy(entries_of(config_map).get(POLICY_KEY, "")), []
        except (KubeError, PolicyError) as error:
            cause = "it is not valid" if isinstance(error, PolicyError) else error
            message = f"The rights that the policy in {'/'.join(name)} needs cannot be checked: {cause}."
            return Policy(), [Finding("rbac", Result.SKIP, message)]
    return Policy(), []


def _review(namespace: str, account: str, need: NeededRight, verb: str) -> Json:
    kind, _, subresource = need.resource.partition("/")
    resource, _, group = kind.partition(".")
    what = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    return {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [
                "system:serviceaccounts",
                f"system:serviceaccounts:{namespace}",
                "system:authenticated",
            ],
            "resourceAttributes": what | {"namespace": need.namespace, "name": need.name},
        },
    }
