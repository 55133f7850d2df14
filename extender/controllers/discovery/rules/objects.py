"""The few fields of a Sloth or Pyrra object that are used. Its PromQL is never run."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.controllers.discovery.rules.indicators import aliases_of
from extender.policy.discovered import ID
from extender.policy.pod_keys import KEY_PREFIX, NAMESPACE_KEYS, Written
from extender.policy.selector import Selector, parse_selector
from extender.policy.suggest import choices, printable
from extender.state.fields import Json, section, sections, strings, text
from extender.state.limits import LONGEST_NAME

SELECTOR_KEY = KEY_PREFIX + "selector"
_KEYS = (SELECTOR_KEY, *NAMESPACE_KEYS)
_LONGEST_VALUE = 1024
_MAX_PROBLEMS = 5
_MAX_SLOS = 100


class SloKind(NamedTuple):
    api_version: str
    name: str

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}/{self.name.lower()}s"


KINDS = {
    "sloth": SloKind("sloth.slok.dev/v1", "PrometheusServiceLevel"),
    "pyrra": SloKind("pyrra.dev/v1alpha1", "ServiceLevelObjective"),
}


class SloObject(NamedTuple):
    tool: str
    namespace: str
    name: str
    uid: str
    created: str  # in RFC 3339, which sorts by time
    service: str = ""
    aliases: tuple[str, ...] = ()  # what else its pods may be called, the likeliest first
    ids: tuple[str, ...] = ()  # none if it cannot be used
    selector: Selector | None = None  # in place of the service's label
    settings: Written = ()  # its class and cap, as written
    problems: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{KINDS[self.tool].name} {self.namespace}/{self.name}"

    @property
    def reference(self) -> Mapping[str, str]:
        api_version, kind = KINDS[self.tool]
        names = {"namespace": self.namespace, "name": self.name, "uid": self.uid}
        return {"apiVersion": api_version, "kind": kind, **names}


def read_object(tool: str, obj: Json) -> SloObject:
    """The API server vouches for the metadata, and for nothing else."""
    metadata = obj["metadata"]
    found = SloObject(
        tool, metadata["namespace"], metadata["name"], metadata["uid"], metadata.get("creationTimestamp", "")
    )
    own = {
        **strings(metadata, "labels", "metadata", KEY_PREFIX),
        **strings(metadata, "annotations", "metadata", KEY_PREFIX),
    }
    try:
        selector = _selector(own[SELECTOR_KEY]) if SELECTOR_KEY in own else None
        service, ids = _sloth_ids(obj) if tool == "sloth" else (found.name, [found.name])
    except ValueError as error:
        return found._replace(problems=(f"It is ignored because {error}.",))
    unknown, odd = [key for key in own if key not in _KEYS], [each for each in ids if not ID.fullmatch(each)]
    problems = [
        *(
            f"The key {printable(key)} is ignored; {choices(key[:LONGEST_NAME], _KEYS)}."
            for key in unknown[:_MAX_PROBLEMS]
        ),
        *(
            f'The ID "{printable(each)}" is ignored because Sloth does not allow it.'
            for each in odd[:_MAX_PROBLEMS]
        ),
    ]
    return found._replace(
        service=service,
        aliases=aliases_of(found.name, obj) if tool == "pyrra" else (),
        ids=tuple(sorted(set(ids) - set(odd))),
        selector=selector,
        settings=tuple((key, own[key][:_LONGEST_VALUE]) for key in NAMESPACE_KEYS if key in own),
        problems=tuple(problems),
    )


def _selector(written: str) -> Selector:
    if len(written) > _LONGEST_VALUE:
        raise ValueError(f"{SELECTOR_KEY} has over {_LONGEST_VALUE} characters")
    try:
        return parse_selector(written)
    except ValueError as error:
        raise ValueError(f'{SELECTOR_KEY} "{printable(written)}" {error}') from None


def _sloth_ids(obj: Json) -> tuple[str, list[str]]:
    """The service, and each SLO's `sloth_id`."""
    spec = section(obj, "spec", "the object")
    service = text(spec, "service", "spec")
    names = [text(slo, "name", "spec.slos[]") for slo in sections(spec, "slos", "spec")]
    if not (service and names):
        raise ValueError(f"{'spec.slos' if service else 'spec.service'} is empty")
    if len(service) > LONGEST_NAME or len(names) > _MAX_SLOS:
        raise ValueError(
            f"spec.service has over {LONGEST_NAME} characters, or spec.slos over {_MAX_SLOS} items"
        )
    return service, [f"{service}-{name[:LONGEST_NAME]}" for name in names]
