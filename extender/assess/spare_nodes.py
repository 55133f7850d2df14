"""The nodes that could go together, and whether the rest would survive the loss of a zone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from extender.assess.inventory import Inventory, is_evaluated
from extender.planning.rehearsal import Rehearsal
from extender.simulation.diagnosis import Diagnosis
from extender.simulation.simulator import Simulator
from extender.state.node_load import TOLERANCE
from extender.state.pods import Pod

_MAX_FAILURES = 20  # in a row. The nodes after those are fuller still


@dataclass(frozen=True)
class ZoneLoss:
    zone: str
    pending: int  # pods that would be left without a node
    pending_without_spare_nodes: int


def find_spare_nodes(inventory: Inventory) -> list[str]:
    """The emptiest are tried first. No pod is relaxed, and every node is taken at its peak."""
    cluster = inventory.cluster
    rehearsal = _at_peak(inventory)
    load = np.nan_to_num(rehearsal.shares()[1]).max(axis=0)
    candidates = np.flatnonzero(inventory.schedulable() & rehearsal.is_usable).tolist()
    pods = {row: rehearsal.snapshot.pods_on(row) for row in candidates}
    spare, failures = list[int](), 0
    for row in sorted(candidates, key=lambda row: (load[row], cluster.nodes.at(row).name)):
        if failures < _MAX_FAILURES and all(_can_move(inventory, pod) for pod in pods[row]):
            is_spare = len(spare) + 1 < len(candidates) and _remove(rehearsal, [row])
            spare, failures = ([*spare, row], 0) if is_spare else (spare, failures + 1)
    # One by one, pods may have ended up packed more tightly than a drain of them all would manage.
    while spare and not _remove(_at_peak(inventory), spare):
        del spare[-max(len(spare) // 20, 1) :]
    return sorted(cluster.nodes.at(row).name for row in spare)


def find_zone_losses(inventory: Inventory, spare_nodes: Sequence[str]) -> list[ZoneLoss]:
    if not spare_nodes:
        return []
    now, spare = _at_peak(inventory), [inventory.cluster.nodes.row_of[name] for name in spare_nodes]
    smaller = _at_peak(inventory)
    _remove(smaller, spare)
    for row in spare:
        smaller.snapshot.change_node(row, None)
    zones = sorted(zone for zone in now.snapshot.zone_names if now.rows_in_zones([zone]))
    return [ZoneLoss(zone, _left_by(now, zone), _left_by(smaller, zone)) for zone in zones]


def _at_peak(inventory: Inventory) -> Rehearsal:
    rehearsal = Rehearsal(Simulator(inventory.cluster), inventory.now, enforces=True)
    rehearsal.is_usable &= inventory.measured()
    if history := inventory.history:
        table = rehearsal.snapshot.table
        peaks = np.fmax(np.fmax.reduce(history.shares, axis=2) * table.allocatable, table.measured)
        for row in np.flatnonzero(rehearsal.is_usable).tolist():
            rehearsal.snapshot.set_measured(row, peaks[:, row])
    # Pending pods need room too, unless no node would take them anyway. So do the pods of hot nodes.
    pending = [pod for pod in inventory.cluster.pending if not (pod.info.gated or pod.info.terminating)]
    for _ in rehearsal.place_again(sorted(pending, key=lambda pod: pod.info.name)):
        pass
    load, _, ceiling = rehearsal.shares()
    hot = np.flatnonzero((load > ceiling + TOLERANCE).any(axis=0)).tolist()
    pods = (pod for row in hot for pod in inventory.cluster.nodes.pods_at(row))
    movable = [
        pod for pod in pods if is_evaluated(pod) and _can_move(inventory, pod) and not pod.stays_on_its_node
    ]
    placements = rehearsal.place_again(sorted(movable, key=lambda pod: (-pod.estimate[0], pod.info.name)))
    if any(each.row is None for each in filter(None, placements)):
        rehearsal.is_usable[:] = False
    return rehearsal


def _can_move(inventory: Inventory, pod: Pod) -> bool:
    info = pod.info
    is_pinned = info.template.do_not_evict or info.template.local_storage or not info.controller
    is_unknown = info.claims and not inventory.knows_volumes
    return pod.stays_on_its_node or info.terminating or not (is_pinned or is_unknown or not info.node)


def _remove(rehearsal: Rehearsal, rows: list[int]) -> bool:
    """Drains the nodes if all their pods then run under their ceilings, and else changes nothing.

    They stay as cordoned nodes, which a spread constraint still counts as domains.
    """

    def choose(pod: Pod, diagnosis: Diagnosis) -> int | None:
        return None if diagnosis.stock.unknown else rehearsal.choose(pod, diagnosis)

    mark, used = rehearsal.snapshot.mark(), set[int]()
    for placement in filter(
        None,
        rehearsal.simulator.drain(
            rows, rehearsal.now, among=rehearsal.is_usable, choose=choose, remove=False
        ),
    ):
        if placement.row is None:
            rehearsal.snapshot.roll_back(mark)
            return False
        used.add(placement.row)
    _, peak, ceiling = rehearsal.shares()
    if (peak - ceiling)[:, list(used)].max(initial=0) > TOLERANCE:
        rehearsal.snapshot.roll_back(mark)
        return False
    rehearsal.snapshot.commit()
    rehearsal.is_usable[rows] = False
    return True


def _left_by(before: Rehearsal, zone: str) -> int:
    rehearsal = Rehearsal(before.simulator, before.now, enforces=True)
    rehearsal.is_usable &= before.is_usable
    placements = filter(None, rehearsal.drain(rehearsal.rows_in_zones([zone]), [zone]))
    return sum(row is None and not rehearsal.is_gone_for_good(pod) for pod, row, _ in placements)
