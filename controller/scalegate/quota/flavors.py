"""Whether a pod may use a flavor."""

import operator
import re
from collections.abc import Mapping
from functools import lru_cache

from scalegate.model.pods import PodShape, Requirement, Toleration
from scalegate.model.queues import Flavor, Taint

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")  # `int` also takes 1_0, which is a valid label value


@lru_cache(maxsize=8192)
def is_eligible(shape: PodShape, flavor: Flavor) -> bool:
    """Kueue looks only at the label keys that this flavor defines."""
    tolerations = shape.tolerations + flavor.tolerations
    for taint in flavor.taints:
        if taint.effect != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations):
            return False
    labels = dict(flavor.node_labels)
    if any(labels.get(key, value) != value for key, value in shape.node_selector):
        return False
    return not shape.affinity or any(
        all(_meets(labels, each) for each in term.requirements if each.key in labels)
        for term in shape.affinity
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in _COMPARISONS:
        return _compares(toleration.operator, taint.value, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value = labels[requirement.key]
    if requirement.operator in _COMPARISONS:
        return len(requirement.values) == 1 and _compares(requirement.operator, value, requirement.values[0])
    listed = value in requirement.values
    return {"In": listed, "NotIn": not listed, "Exists": True}.get(requirement.operator, False)


def _compares(comparison: str, left: str, right: str) -> bool:
    numbers = _INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)
    return bool(numbers and _COMPARISONS[comparison](int(left), int(right)))
