"""Fills in the label keys of an affinity term or a spread constraint."""

from collections.abc import Mapping

from extender.state.selectors import Expression, Expressions


def with_label_keys(
    selector: Expressions | None, labels: Mapping[str, str], keys: tuple[str, ...], operator: str = "="
) -> Expressions | None:
    """Adds `matchLabelKeys`, or with NotIn `mismatchLabelKeys`, as the pod's own labels fill them in."""
    if selector is None or not keys:
        return selector
    return (
        *selector,
        *(Expression(key, operator, frozenset([labels[key]])) for key in keys if key in labels),
    )
