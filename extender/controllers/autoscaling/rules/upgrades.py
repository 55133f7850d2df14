"""Gives each kept node that Karpenter wants to replace a turn, in which room is found and it is released."""

import math
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import claim_of
from extender.policy.autoscaler import AutoscalerKind
from extender.state.cluster import Cluster

_ROOM_SECONDS = 900.0  # how long an upgrade waits for room
_RELEASED_SECONDS = 3600.0  # how long that room is then kept
_SHARE_AT_ONCE = 0.1  # as in Karpenter's default disruption budget
# Without its NodeClaim, nothing says whether a node has drifted.
_BLIND_SECONDS = 24 * 3600.0


class _Turn(NamedTuple):
    release_by: float
    ends_at: float


class Upgrades:
    def __init__(self, cluster: Cluster, install: str) -> None:
        self.outdated: frozenset[str] = frozenset()  # the nodes that are to be replaced, sooner or later
        self.turns: dict[str, _Turn] = {}  # by node
        self._cluster, self._install = cluster, install

    def update(self, now: float) -> None:
        nodes, claims = (
            self._cluster.nodes,
            {each.node: each for each in self._cluster.autoscalers.node_claims.values()},
        )
        expiring = {name for name, each in claims.items() if each.expires_at - now <= _ROOM_SECONDS}
        outdated = expiring | {name for name, each in claims.items() if each.is_drifted}
        self.turns = {
            name: turn
            for name, turn in self.turns.items()
            if name in nodes.row_of and now < turn.ends_at and (name in outdated or name not in claims)
        }
        places, kept = math.ceil(_SHARE_AT_ONCE * nodes.known_count), []
        for node in nodes.known():
            claim = claim_of(node.annotations, self._install) if node.annotations else None
            kept += [(claim.since, node.name)] if claim and claim.kind is AutoscalerKind.KARPENTER else []
        # A node whose turn has ended is kept anew, and so comes last.
        for since, name in sorted(kept):
            release_by = now + _ROOM_SECONDS if name in claims else since + _BLIND_SECONDS
            is_due = name in outdated or (name not in claims and release_by - now <= _ROOM_SECONDS)
            if name in expiring or (
                is_due and len(self.turns) < places
            ):  # no annotation holds back an expiry
                self.turns.setdefault(name, _Turn(release_by, max(release_by, now) + _RELEASED_SECONDS))
        self.outdated = frozenset(outdated | self.turns.keys())
