"""Refuses a node that would have more volumes of a CSI driver than its CSINode allows."""

from collections.abc import Iterator

import numpy as np

from extender.simulation.diagnosis import Filter, Refusal, Unknown
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo
from extender.state.volumes import Claim, ClaimKey, Volumes


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal | Unknown]:
    volumes, nodes = snapshot.cluster.volumes, snapshot.table.nodes
    if not (wanted := _by_driver(volumes.claims_of(pod), volumes)):
        return
    if "csinodes" not in snapshot.cluster.listed:
        yield Unknown.ATTACH_LIMITS
    # Only a node with that many claims of any driver needs its volumes counted.
    claims = np.zeros(len(snapshot.table))
    for index in snapshot.indexes:
        rows = [row for row in index.claims_on if row < len(claims)]
        claims[rows] += [len(index.claims_on[row]) for row in rows]
    column = nodes.field("attach_limits")
    for driver, handles in sorted(wanted.items()):
        limits = np.array([dict(each or ()).get(driver, np.inf) for each in column.numbers])[column.of_row]
        is_full = claims + len(handles) > limits
        for row in np.flatnonzero(is_full).tolist():
            in_use = {key: volumes.claims.get(key) for key in snapshot.claims_on(row)}
            attached = _by_driver(in_use, volumes).get(driver, set())
            is_full[row] = not handles <= attached and len(handles | attached) > limits[row]
        yield Refusal.of(Filter.VOLUME_LIMIT, is_full, driver)


def _by_driver(claims: dict[ClaimKey, Claim | None], volumes: Volumes) -> dict[str, set[object]]:
    found: dict[str, set[object]] = {}
    for key, claim in claims.items():
        if volume := claim and volumes.volumes.get(claim.volume):
            found.setdefault(volume.driver, set()).add(volume.handle)
        elif storage_class := claim and volumes.classes.get(claim.storage_class):
            found.setdefault(storage_class.driver, set()).add(key)
    found.pop("", None)
    return found
