"""Refuses every node while another pod uses one of the pod's ReadWriteOncePod claims."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal, Unknown
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal | Unknown]:
    if pod.template.has_inline_disk:
        yield Unknown.INLINE_DISK
    for key, claim in snapshot.cluster.volumes.claims_of(pod).items():
        is_exclusive = claim is not None and "ReadWriteOncePod" in claim.access_modes
        if is_exclusive and sum(index.claim_users.get(key, 0) for index in snapshot.indexes) > 0:
            yield Refusal.of(Filter.VOLUME_IN_USE, snapshot.table.nodes.exists, key[1])
