"""Asks `explain` about a World."""

from extender.inspection.explain.explanation import Explanation
from extender.inspection.explain.subject import Manifest, live_subject
from extender.lab import objects

AI = {"key": "dedicated", "value": "ai", "effect": "NoSchedule"}


def explain(world, manifest, *, live=False):
    if live:
        subject = live_subject(manifest)
    else:
        reader = Manifest(manifest, "default")
        for pod in world.cluster.pods.values():
            reader.consider(pod)
        subject = reader.subject(world.cluster)
    explanation = Explanation(world.placer, subject, 5, frozenset())
    for _ in explanation.write(world.now):
        pass
    return explanation.response


def explain_pod(world, **keywords):
    return explain(world, objects.pod("p", **keywords))


def groups(answer):
    return {group.summary: sorted(group.node_names) for group in answer.groups}


def texts(advice):
    return "\n".join(each.text for each in advice)


def requiring(*terms):
    """A pod's `affinity`."""
    return {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    }
