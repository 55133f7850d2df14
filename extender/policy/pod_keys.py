"""The labels and annotations by which a pod, or its namespace, chooses its settings."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from extender.policy.amounts import parse_delay, parse_zone_cap
from extender.policy.discovered import ID
from extender.policy.document import Policy
from extender.policy.suggest import choices, nearest, printable
from extender.quantity import parse_bytes, parse_millicores

KEY_PREFIX = "slo-extender.io/"
# The label of a pod that only asks for a node, and is never bound. Its value names the install.
PLACEHOLDER_KEY = KEY_PREFIX + "placeholder"
CLASS_KEY = KEY_PREFIX + "class"
MAX_PODS_PER_ZONE_KEY = KEY_PREFIX + "max-pods-per-zone"

ESTIMATE_KEYS = (KEY_PREFIX + "estimate-cpu", KEY_PREFIX + "estimate-memory")
WARM_UP_KEY = KEY_PREFIX + "warm-up"
GROUP_KEY = KEY_PREFIX + "group"
ID_KEYS = {KEY_PREFIX + tool: tool for tool in ("sloth", "pyrra")}
POD_KEYS = (CLASS_KEY, MAX_PODS_PER_ZONE_KEY, *ESTIMATE_KEYS, WARM_UP_KEY, GROUP_KEY, *ID_KEYS)
NAMESPACE_KEYS = (CLASS_KEY, MAX_PODS_PER_ZONE_KEY)
MOVABLE_KEY = KEY_PREFIX + "movable"
ALLOW_EVICTION_KEY = KEY_PREFIX + "allow-eviction"
ENABLED_KEY = KEY_PREFIX + "enabled"
# The extender writes these on pods.
ADOPTED_KEY = KEY_PREFIX + "adopted"
FIRST_REFUSED_AT = KEY_PREFIX + "first-refused-at"
WOKEN_AT = KEY_PREFIX + "woken-at"
REPLACES = KEY_PREFIX + "replaces"
# A pod that a surge has taken from its ReplicaSet has this label, whose value names the install.
RELEASED_KEY = KEY_PREFIX + "released"
RELEASED_FROM, RELEASED_AT = f"{RELEASED_KEY}-from", f"{RELEASED_KEY}-at"
OWN_KEYS = frozenset(
    {
        *(*POD_KEYS, MOVABLE_KEY, ALLOW_EVICTION_KEY, ENABLED_KEY),
        *(PLACEHOLDER_KEY, ADOPTED_KEY, FIRST_REFUSED_AT, WOKEN_AT, REPLACES),
        *(RELEASED_KEY, RELEASED_FROM, RELEASED_AT),
    }
)
LONGEST_IDS = 1024

Written = tuple[tuple[str, str], ...]


class NamespaceInfo(NamedTuple):
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # only those under our prefix


def labels_of(name: str, namespace: NamespaceInfo | None) -> Mapping[str, str]:
    """Of a namespace that has not been seen, only the label that the API server gives to each."""
    return namespace.labels if namespace else {"kubernetes.io/metadata.name": name}


def denied_classes(policy: Policy, namespace_labels: Mapping[str, str]) -> frozenset[str]:
    """Those that cannot be claimed in this namespace."""
    return frozenset(
        name
        for name, each in policy.classes.items()
        if name != policy.default_class and not each.namespace_selector.compile()(namespace_labels)
    )


def written_in(labels: Mapping[str, str], annotations: Mapping[str, str], keys: Collection[str]) -> Written:
    """These keys with their values, and misspellings of them."""
    own: dict[str, str] = {}
    for source in (labels, annotations):
        for key in source:
            if key in keys:
                own[key] = source[key]
            elif key.startswith(KEY_PREFIX) and key not in OWN_KEYS and _key_meant_by(key) in keys:
                own[key] = ""
    return tuple(sorted(own.items())) if own else ()


@lru_cache(1024)
def _key_meant_by(key: str) -> str | None:
    names = [known.removeprefix(KEY_PREFIX) for known in POD_KEYS]
    name = nearest(key.removeprefix(KEY_PREFIX), names, cutoff=0.7)
    return name and KEY_PREFIX + name


def read_settings(
    own: Iterable[tuple[str, str]], policy: Policy, denied: Collection[str]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The settings by key, and what is wrong with the rest."""

    def class_named(value: str) -> str:
        if value.lower() not in policy.classes:
            raise ValueError(f"names no class; {choices(value, policy.classes)}")
        return value.lower()

    parsers: dict[str, Callable[[str], object]] = {
        CLASS_KEY: class_named,
        MAX_PODS_PER_ZONE_KEY: parse_zone_cap,
        ESTIMATE_KEYS[0]: partial(_amount, parse_millicores, 0, "500m or 2"),
        ESTIMATE_KEYS[1]: partial(_amount, parse_bytes, 2**20, "512Mi"),
        WARM_UP_KEY: parse_delay,
        GROUP_KEY: str,
        **{key: partial(_ids, tool, policy) for key, tool in ID_KEYS.items()},
    }
    values, errors = {}, []
    for key, value in own:
        if key not in parsers:
            errors.append(f"The key {printable(key)} is ignored; did you mean {_key_meant_by(key)}?")
            continue
        try:
            values[key] = parsers[key](value.strip())
        except ValueError as error:
            errors.append(f'{key} "{printable(value, 40)}" is ignored because it {error}.')
    if (claimed := values.get(CLASS_KEY)) in denied:
        values[CLASS_KEY] = policy.default_class
        errors.append(
            f"The class {claimed} cannot be claimed in this namespace, which classes.{claimed}."
            f"namespaceSelector does not select. The class {policy.default_class} applies instead."
        )
    return values, tuple(errors)


def _ids(tool: str, policy: Policy, value: str) -> tuple[str, ...]:
    if tool not in policy.discovery.tools:
        raise ValueError(f"needs discovery.{tool}, which is off in the policy")
    if len(value) >= LONGEST_IDS:  # it may have been cut in the middle of an ID
        raise ValueError(f"has {LONGEST_IDS} characters or more")
    ids = set(value.replace(",", " ").split())
    if not all(map(ID.fullmatch, ids)):
        raise ValueError("is not a list of IDs such as shop-availability,shop-latency")
    return tuple(sorted(ids))


def _amount(parse: Callable[[str], int], least: int, example: str, value: str) -> int:
    """Memory written as 512 or 512m is a slip, and would count as nothing."""
    with suppress(ValueError):
        if (amount := parse(value)) == 0 or least <= amount < 2**47:
            return amount
    raise ValueError(f"is not a quantity such as {example}")
