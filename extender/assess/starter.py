"""A first policy. It only observes, and caps a workload only where the other zones have room for it."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import yaml
from pydantic import ValidationError

from extender.assess.inventory import Inventory
from extender.assess.zones import Concentration, replicas_by_workload
from extender.policy.amounts import ZoneCap
from extender.policy.document import Mode, Policy, Slo, UsageSource
from extender.policy.pod_keys import KEY_PREFIX
from extender.simulation.simulator import Simulator
from extender.state.fields import Json
from extender.state.namespaces import is_enabled
from extender.state.pods import Pod
from extender.state.table import NO_ZONE

_MAX_CAPS = 20
_LARGEST_NAMESPACES = 3
# A share grows with the replicas and widens when a zone is lost, which a count does not.
_CAP = ZoneCap(share=Fraction(1, 2))
_NAMING_LABELS = (
    "app",
    "k8s-app",
    *(f"app.kubernetes.io/{key}" for key in ("name", "instance", "component")),
)
_CHANGING = ("hash", "version", "revision", "chart", "commit", "sha")


def starter_policy(inventory: Inventory, concentrations: list[Concentration]) -> Json:
    """Of the policy that was assessed, it keeps only how to read the cluster."""
    given, default = inventory.policy, Policy()
    starter: Json = {"apiVersion": default.api_version, "kind": default.kind, "mode": Mode.OBSERVE.value}
    if given.zone_label != default.zone_label:
        starter["zoneLabel"] = given.zone_label
    if given.prometheus and inventory.source is UsageSource.PROMETHEUS:
        queries = given.utilization.queries.model_dump(by_alias=True, exclude_none=True)
        starter["utilization"] = {"source": inventory.source.value} | (
            {"queries": queries} if queries else {}
        )
        starter["prometheus"] = given.prometheus.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude={"interval", "timeout"}
        )
    if slos := _caps(inventory, concentrations):
        starter["slos"] = slos
    return starter


def namespaces_to_label(inventory: Inventory, with_findings: list[str]) -> list[str]:
    """Those with findings, in their order, or else the largest. Those that have opted in are left out."""
    sizes = Counter(pod.info.namespace for pod in inventory.evaluated_pods())
    chosen = [name for name in dict.fromkeys(with_findings) if name in sizes]
    chosen = chosen or [name for name, _ in sizes.most_common(_LARGEST_NAMESPACES)]
    return [name for name in chosen if not is_enabled(inventory.cluster.namespaces.get(name))]


def _caps(inventory: Inventory, concentrations: list[Concentration]) -> list[Json]:
    slos: dict[str, Json] = {}
    replicas = replicas_by_workload(inventory)
    simulator = inventory.simulator.fork()
    for each in concentrations:
        pods, name = replicas[each.workload], f"{each.namespace}-{each.name}"[:63].rstrip("-.")
        has_own_cap = any(pod.settings.zone_cap and not pod.settings.slo for pod in pods)
        if len(slos) == _MAX_CAPS or each.has_volumes or has_own_cap or not _is_plain(name) or name in slos:
            continue
        if (labels := _selector(inventory, pods)) and _reserve_room(inventory, pods, simulator):
            slos[name] = {
                "name": name,
                "namespace": each.namespace,
                "selector": {"matchLabels": labels},
                "maxPodsPerZone": str(_CAP),
            }
    return list(slos.values())


def _is_plain(name: str) -> bool:
    """An owner's name may be any text, and an SLO's may not."""
    try:
        Slo(name=name)
    except ValidationError:
        return False
    return True


def _selector(inventory: Inventory, pods: list[Pod]) -> dict[str, str] | None:
    """Labels that outlast a rollout and that no other workload has, since it would share the cap."""
    shared = set.intersection(*(set(pod.info.labels.items()) for pod in pods))
    lasting = {
        key: value
        for key, value in sorted(shared)
        if not (
            key.startswith(KEY_PREFIX) or key.endswith(_CHANGING) or key in inventory.policy.revision_labels
        )
    }
    neighbours = inventory.cluster.pods_by_name[pods[0].info.namespace].values()
    others = [pod.info.labels for pod in neighbours if pod.workload != pods[0].workload]
    for labels in ({key: value for key, value in lasting.items() if key in _NAMING_LABELS}, lasting):
        if labels and not any(labels.items() <= theirs.items() for theirs in others):
            return labels
    return None


def _reserve_room(inventory: Inventory, pods: list[Pod], simulator: Simulator) -> bool:
    """Places a copy of each replica over the cap. The copies stay, so that no two caps count on one place."""
    cluster, cap = inventory.cluster, _CAP.limit(len(pods))
    per_zone = Counter(pod.counted_zone for pod in pods)
    misplaced = per_zone.pop(NO_ZONE, 0) + sum(max(count - cap, 0) for count in per_zone.values())
    zones, measured = cluster.nodes.table.zone, inventory.measured()
    model = max(pods, key=lambda pod: pod.estimate)
    mark = simulator.snapshot.mark()
    for number in range(misplaced):
        info = model.info._replace(uid=f"{model.info.uid}/{number}", node="", claims=())
        copy = replace(model, info=info, settings=replace(model.settings, zone_cap=None), group=None)
        copy.ours = True
        full = [NO_ZONE, *(zone for zone, count in per_zone.items() if zone and count >= cap)]
        is_open = inventory.feasible(model) & ~np.isin(zones, full) & (measured | ~measured.any())
        rows = simulator.fit(copy, inventory.now, among=is_open, last_resorts=False).passing
        if not len(rows):
            simulator.snapshot.roll_back(mark)
            return False
        simulator.snapshot.add_pod(copy, rows.item(0))
        per_zone[zones.item(rows[0])] += 1
    return True


class _Dumper(yaml.SafeDumper):
    """Helm reads y, n and 1e3 as a flag or a number, and PyYAML would leave them unquoted."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        is_doubtful = tag.endswith(":str") and (len(value) < 2 or value[0].isdigit())
        return super().represent_scalar(tag, value, '"' if is_doubtful else style)


def written(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000).rstrip()
