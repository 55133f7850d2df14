"""What an install writes on nodes, and how it tells its own marks from anyone else's.

An autoscaler's annotation can only say "true", so each install that relies on it adds a claim of its own
beside it. Without a claim the annotation is someone else's, and it is removed only with the last claim.
"""

from collections.abc import Mapping
from typing import NamedTuple

from extender.policy.autoscaler import KEEP_NODE_KEYS, AutoscalerKind
from extender.policy.pod_keys import KEY_PREFIX
from extender.quantity import format_time, parse_time
from extender.state.fields import Json

# Each is followed by the install's name.
CLAIM_PREFIX = f"{KEY_PREFIX}scale-down-blocked."
FULL_PREFIX = f"{KEY_PREFIX}full."
_FORMAT = "v1"

Annotations = Mapping[str, str]


class Ownership(NamedTuple):
    kind: AutoscalerKind
    since: float


def claim_of(annotations: Annotations, install: str) -> Ownership | None:
    """None also for a format that this release does not know, which is then left alone."""
    if (written := annotations.get(CLAIM_PREFIX + install)) is None:
        return None
    try:
        version, kind, since = written.split()
        claim = Ownership(AutoscalerKind(kind), parse_time(since))
    except ValueError:
        return None
    return claim if version == _FORMAT and claim.kind in KEEP_NODE_KEYS else None


def installs_in(keys: Mapping[str, str], prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]


def is_foreign(annotations: Annotations, kind: AutoscalerKind) -> bool:
    """Whether someone other than an install has set the autoscaler's annotation, or changed its value."""
    value = annotations.get(KEEP_NODE_KEYS[kind])
    return value is not None and (value != "true" or not _is_claimed(annotations, kind))


def blocking(annotations: Annotations, install: str, kind: AutoscalerKind, now: float) -> Json:
    """The changes of annotations that keep the node. Empty if there are none to make."""
    key, own, claim = KEEP_NODE_KEYS[kind], CLAIM_PREFIX + install, claim_of(annotations, install)
    if own in annotations:
        return {key: "true"} if claim and claim.kind is kind and key not in annotations else {}
    return {} if is_foreign(annotations, kind) else {key: "true", own: f"{_FORMAT} {kind} {format_time(now)}"}


def releasing(annotations: Annotations, *installs: str) -> Json:
    """The changes of annotations that take back what these installs have set."""
    claims = {CLAIM_PREFIX + each: claim for each in installs if (claim := claim_of(annotations, each))}
    rest = {key: value for key, value in annotations.items() if key not in claims}
    unclaimed = [KEEP_NODE_KEYS[kind] for kind, _ in claims.values() if not _is_claimed(rest, kind)]
    return dict.fromkeys([*claims, *(key for key in unclaimed if rest.get(key) == "true")])


def _is_claimed(annotations: Annotations, kind: AutoscalerKind) -> bool:
    """A claim that cannot be read may be for any kind."""
    claims = (claim_of(annotations, install) for install in installs_in(annotations, CLAIM_PREFIX))
    return any(claim is None or claim.kind is kind for claim in claims)


def unmarking(node: Json, install: str | None) -> Json | None:
    """The patch that takes an install's annotations and label off a Node. None stands for every install."""
    labels, annotations = (node["metadata"].get(key) or {} for key in ("labels", "annotations"))
    claimants = [install] if install else installs_in(annotations, CLAIM_PREFIX)
    full = [FULL_PREFIX + each for each in installs_in(labels, FULL_PREFIX) if install in (None, each)]
    changes = {"annotations": releasing(annotations, *claimants), "labels": dict.fromkeys(full)}
    metadata = {key: changed for key, changed in changes.items() if changed}
    return {"metadata": metadata} if metadata else None
