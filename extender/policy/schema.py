"""The JSON Schema of the policy as users type it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from extender.policy.document import Policy
from extender.policy.section import Section
from extender.policy.spelling import Spelling


@dataclass(frozen=True)
class ListOf:
    item: "Shape"


@dataclass(frozen=True)
class MapOf:
    key: Spelling
    item: "Shape"


@dataclass(frozen=True)
class PolicyKey:
    shape: "Shape"
    description: str
    required: bool
    default: str | list[str] | None


Shape = Spelling | ListOf | MapOf | dict[str, PolicyKey]


def _shape(annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next(each for each in arguments if isinstance(each, Spelling))
    if origin in (Union, UnionType):
        return _shape(next(each for each in arguments if each is not NoneType))
    if origin is tuple:
        return ListOf(_shape(arguments[0]))
    if origin is dict:
        return MapOf(get_args(arguments[0])[1], _shape(arguments[1]))
    return section_keys(annotation)


@cache
def section_keys(section: type[Section]) -> dict[str, PolicyKey]:
    """A section's keys by their names in the document. The schema, reference and key check all read it."""
    keys = {}
    for name, field in section.model_fields.items():
        shape = _shape(field.rebuild_annotation())
        default: str | list[str] | None = None
        if isinstance(shape, Spelling) and not field.is_required() and field.default not in (None, ()):
            default = shape.show(field.default)
        elif isinstance(shape, ListOf) and field.default:
            default = list(field.default)
        keys[field.alias or name] = PolicyKey(shape, field.description or "", field.is_required(), default)
    return keys


def every_key(shape: Shape, path: str = "") -> Iterator[tuple[str, PolicyKey]]:
    """All keys under `shape`, with paths such as `slos[].name` and `classes.NAME.strategy`."""
    if isinstance(shape, ListOf):
        yield from every_key(shape.item, f"{path}[]")
    elif isinstance(shape, MapOf):
        yield from every_key(shape.item, f"{path}.NAME")
    elif isinstance(shape, dict):
        for name, key in shape.items():
            inner = f"{path}.{name}" if path else name
            yield inner, key
            yield from every_key(key.shape, inner)


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        return schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    types = schema["type"]
    return schema | {"type": [*([types] if isinstance(types, str) else types), "null"]}


def _schema(shape: Shape) -> dict[str, Any]:
    if isinstance(shape, Spelling):
        return deepcopy(shape.schema)
    if isinstance(shape, ListOf):
        return {"type": "array", "items": _schema(shape.item)}
    if isinstance(shape, MapOf):
        item = _schema(shape.item)
        return {
            "type": "object",
            "propertyNames": {"pattern": shape.key.schema["pattern"]},
            "additionalProperties": _or_null(item) if isinstance(shape.item, dict) else item,
        }
    properties = {}
    for name, key in shape.items():
        value = _schema(key.shape) if key.required else _or_null(_schema(key.shape))
        default = {} if key.default is None else {"default": deepcopy(key.default)}
        properties[name] = {"description": key.description, **default, **value}
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    required = [name for name, key in shape.items() if key.required]
    return schema | {"required": required} if required else schema


def policy_schema() -> dict[str, Any]:
    """Draft 7, with no `$ref`, so that it can be placed inside another schema.

    It checks each value alone. Rules that span keys, such as that a class exists, are the loader's.
    """
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "slo-extender policy",
        **_or_null(_schema(section_keys(Policy))),
    }
