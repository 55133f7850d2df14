"""Label selectors and node selector terms, as kube-scheduler matches them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from extender.state.fields import Json, Malformed, section, sections, strings, text
from extender.wording import listed

NAME_FIELD = "metadata.name"
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def as_integer(value: str | None) -> int | None:
    return int(value) if value and value.isascii() and value.isdecimal() and len(value) < 20 else None


class Expression(NamedTuple):
    key: str
    operator: str  # also "=", for a nodeSelector or matchLabels
    values: frozenset[str] = frozenset()
    on_field: bool = False
    error: str = ""  # why it matches nothing

    @property
    def needs_a_value(self) -> bool:
        return self.operator in ("=", "In")

    def accepts(self, found: str | None) -> bool:
        if self.error:
            return False
        match self.operator:
            case "=" | "In":
                return found in self.values
            case "NotIn":
                return found not in self.values
            case "Exists" | "DoesNotExist":
                return (found is not None) == (self.operator == "Exists")
        number, bound = as_integer(found), int(min(self.values))
        return number is not None and (number > bound if self.operator == "Gt" else number < bound)

    def __str__(self) -> str:
        if self.operator == "=":
            return f"{self.key}={min(self.values)}"
        values = f" [{listed(sorted(self.values))}]" if self.values else ""
        return f"{self.key} {self.operator}{values}".strip() or "an empty term"


Expressions = tuple[Expression, ...]  # all must hold
ANY_NODE: tuple[Expressions, ...] = ((),)


def matches(selector: Expressions | None, labels: Mapping[str, str]) -> bool:
    """A missing selector matches nothing, and an empty one everything."""
    return selector is not None and all(each.accepts(labels.get(each.key)) for each in selector)


def read_strings(parent: Json, key: str, where: str) -> tuple[str, ...]:
    values = parent.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise Malformed(f"{where}.{key} must be an array of strings")
    return tuple(values)


def read_labels(parent: Json, key: str, where: str) -> Expressions:
    pairs = sorted(strings(parent, key, where).items())
    return tuple(Expression(name, "=", frozenset([value])) for name, value in pairs)


def read_label_selector(parent: Json, key: str, where: str) -> Expressions | None:
    if parent.get(key) is None:
        return None
    selector, where = section(parent, key, where), f"{where}.{key}"
    return read_labels(selector, "matchLabels", where) + _read_all(selector, "matchExpressions", where)


def read_node_terms(parent: Json, key: str, where: str) -> tuple[Expressions, ...]:
    """A node must meet any one of them."""
    if parent.get(key) is None:
        return ANY_NODE
    terms = sections(section(parent, key, where), "nodeSelectorTerms", f"{where}.{key}")
    where = f"{where}.{key}.nodeSelectorTerms[]"
    return tuple(read_node_term(term, where) for term in terms or [{}])


def read_node_term(term: Json, where: str) -> Expressions:
    found = _read_all(term, "matchExpressions", where) + _read_all(term, "matchFields", where)
    return found or (Expression("", "", error="it has no matchExpressions and no matchFields"),)


def _read_all(parent: Json, key: str, where: str) -> Expressions:
    found, here = [], f"{where}.{key}[]"
    for entry in sections(parent, key, where):
        values = frozenset(read_strings(entry, "values", here))
        read = Expression(
            text(entry, "key", here), text(entry, "operator", here), values, key == "matchFields"
        )
        found.append(read._replace(error=_error_of(read)))
    return tuple(found)


def _error_of(expression: Expression) -> str:
    key, operator, values, on_field, _ = expression
    if on_field:
        is_valid = key == NAME_FIELD and operator in ("In", "NotIn") and len(values) == 1
        return "" if is_valid else f"matchFields takes {NAME_FIELD}, In or NotIn, and one value"
    if operator not in _OPERATORS:
        return f"the operator must be one of {', '.join(_OPERATORS)}"
    if not all(map(_LABEL_VALUE.fullmatch, values)):
        return "one of its values is not a label value"
    if operator in ("Gt", "Lt"):
        is_valid = len(values) == 1 and as_integer(min(values)) is not None
        return "" if is_valid else f"{operator} takes one whole number"
    if bool(values) != (operator in ("In", "NotIn")):
        return f"{operator} takes {'no' if values else 'one or more'} values"
    return ""
