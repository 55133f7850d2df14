"""Which of the policy's classes apply on a node."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from extender.policy.document import PodClass, Policy, merged_class


class Pool(NamedTuple):
    """Nodes on which every class has the same settings."""

    name: str = ""  # of its entry in `nodePools`
    is_canary: bool = False


NO_POOL = Pool()


def pool_of(policy: Policy, labels: Mapping[str, str]) -> Pool:
    if not (policy.node_pools or policy.canary):
        return NO_POOL
    names = (each.name for each in policy.node_pools if each.node_selector.items() <= labels.items())
    canary = policy.canary.node_selector if policy.canary else {}
    return Pool(next(names, ""), bool(canary) and canary.items() <= labels.items())


def pool_selectors(policy: Policy) -> object:
    """Returns all that `pool_of` depends on."""
    canary = policy.canary.node_selector if policy.canary else {}
    return canary, [(each.name, each.node_selector) for each in policy.node_pools]


def pools_for(policy: Policy, class_name: str) -> Iterator[Pool]:
    """Gives every pool on which the class may have other settings."""
    own = [each.name for each in policy.node_pools if class_name in each.classes]
    yield from map(Pool, own)
    if policy.canary and policy.canary.node_selector:
        every = ["", *(each.name for each in policy.node_pools)]
        yield from (
            Pool(name, is_canary=True) for name in (every if class_name in policy.canary.classes else own)
        )


def class_on(policy: Policy, class_name: str, pool: Pool) -> PodClass:
    """A node pool's keys win over the canary's."""
    stable = policy.classes[class_name]
    found = policy.canary.classes.get(class_name, stable) if pool.is_canary and policy.canary else stable
    own = next((each.classes.get(class_name) for each in policy.node_pools if each.name == pool.name), None)
    return found if own is None else merged_class(own, found)


def default_ceiling(policy: Policy, pool: Pool) -> tuple[float, float]:
    return class_on(policy, policy.default_class, pool).ceiling
