"""A pod's rules about nodes, as a placeholder can carry them."""

import orjson

from extender.state.fields import Json
from extender.state.scheduling_rules import REQUIRED, SchedulingRules

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def for_new_node(rules: SchedulingRules) -> Json | None:
    """None if the pod is tied to nodes by name. Karpenter ignores a pod that names nodes in any way."""
    constraints, terms = orjson.loads(rules.written), []
    for term in _terms_of(constraints):
        expressions = term.get("matchExpressions") or []
        by_name = [
            *(term.get("matchFields") or ()),
            *(each for each in expressions if each["key"] == HOSTNAME),
        ]
        if all(each["operator"] in ("NotIn", "Exists") for each in by_name):
            terms.append([each for each in expressions if each["key"] != HOSTNAME])
    if not terms or HOSTNAME in constraints.get("nodeSelector", ()):
        return None
    return _with_terms(constraints, terms)


def narrowed(constraints: Json, expressions: list[Json]) -> Json:
    terms = [[*term["matchExpressions"], *expressions] for term in _terms_of(constraints)]
    return _with_terms(constraints, terms)


def ignoring_taints(constraints: Json) -> Json:
    return constraints | {"tolerations": [{"operator": "Exists"}]}


def _terms_of(constraints: Json) -> list[Json]:
    required = ((constraints.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    return [{"matchExpressions": []}] if required is None else required.get("nodeSelectorTerms") or []


def _with_terms(constraints: Json, terms: list[list[Json]]) -> Json:
    """In place of all its affinity and spread. A term of no rules stands for any node."""
    rest = {key: value for key, value in constraints.items() if key in ("tolerations", "nodeSelector")}
    selector = {"nodeSelectorTerms": [{"matchExpressions": rules} for rules in terms]}
    return rest | {"affinity": {"nodeAffinity": {REQUIRED: selector}}} if all(terms) else rest
