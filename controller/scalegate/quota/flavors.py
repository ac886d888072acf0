"""Whether a pod may use a flavor, or a Node."""

import operator
import re
from collections.abc import Mapping
from functools import lru_cache

from scalegate.model.nodes import Node
from scalegate.model.pods import PodShape, Requirement, Toleration
from scalegate.model.queues import Flavor, Taint

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")  # `int` also takes 1_0, which is a valid label value


@lru_cache(maxsize=8192)
def is_eligible(shape: PodShape, flavor: Flavor) -> bool:
    """Kueue looks only at the label keys that this flavor defines."""
    if not _tolerates_all(shape.tolerations + flavor.tolerations, flavor.taints):
        return False
    labels = dict(flavor.node_labels)
    if any(labels.get(key, value) != value for key, value in shape.node_selector):
        return False
    return not shape.affinity or any(
        all(meets(labels, each) for each in term.requirements if each.key in labels)
        for term in shape.affinity
    )


def matches_node(shape: PodShape, node: Node) -> bool:
    """The scheduler, unlike Kueue, minds a label that is missing."""
    labels = dict(node.labels)

    def is_met(each: Requirement) -> bool:
        return meets(labels, each) if each.key in labels else each.operator in ("NotIn", "DoesNotExist")

    return (
        all(labels.get(key) == value for key, value in shape.node_selector)
        and _tolerates_all(shape.tolerations, node.taints)
        and (not shape.affinity or any(all(map(is_met, term.requirements)) for term in shape.affinity))
    )


def _tolerates_all(tolerations: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> bool:
    hard = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    return all(any(_tolerates(each, taint) for each in tolerations) for taint in hard)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in _COMPARISONS:
        return _compares(toleration.operator, taint.value, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    if (value := labels.get(requirement.key)) is None:
        return requirement.operator in ("NotIn", "DoesNotExist")
    if requirement.operator in _COMPARISONS:
        return len(requirement.values) == 1 and _compares(requirement.operator, value, requirement.values[0])
    listed = value in requirement.values
    return {"In": listed, "NotIn": not listed, "Exists": True}.get(requirement.operator, False)


def _compares(comparison: str, left: str, right: str) -> bool:
    numbers = _INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)
    return bool(numbers and _COMPARISONS[comparison](int(left), int(right)))
