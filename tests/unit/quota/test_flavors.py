import pytest

from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.model.queues import Flavor
from scalegate.quota.flavors import is_eligible


def eligible(pod, **flavor):
    return is_eligible(parse(PodShape, pod), parse(Flavor, {"metadata": {"name": "f"}, "spec": flavor}))


def affinity(*terms):
    """A term is a list of requirements such as `zone In a b`."""

    def requirement(text):
        key, operator, *values = text.split()
        return {"key": key, "operator": operator, "values": values}

    terms = [{"matchExpressions": [*map(requirement, term)]} for term in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


PLACEMENTS = {
    "no constraint": ({}, True),
    "a selector that matches": ({"nodeSelector": {"zone": "a"}}, True),
    "one that does not": ({"nodeSelector": {"zone": "b", "age": "3"}}, False),
    "a key that the flavor lacks": ({"nodeSelector": {"disk": "ssd"}}, True),
    "In": (affinity(["zone In a b"]), True),
    "NotIn": (affinity(["zone NotIn a"]), False),
    "Exists": (affinity(["zone Exists"]), True),
    "DoesNotExist": (affinity(["zone DoesNotExist"]), False),
    "Gt": (affinity(["age Gt 2"]), True),
    "Lt": (affinity(["age Lt 3"]), False),
    "Gt on a word": (affinity(["zone Gt 2"]), False),
    "Gt on what only Python takes for a number": (affinity(["rack Gt 2"]), False),
    "all of a term": (affinity(["zone In a", "age In 4"]), False),
    "any of the terms": (affinity(["zone In b"], ["age In 3"]), True),
    "a term of unknown keys matches all": (affinity(["zone In b"], ["disk In ssd"]), True),
    "selector and affinity both": (affinity(["zone In a"]) | {"nodeSelector": {"age": "4"}}, False),
}


@pytest.mark.parametrize(("pod", "want"), PLACEMENTS.values(), ids=list(PLACEMENTS))
def test_labels(pod, want):
    assert eligible(pod, nodeLabels={"zone": "a", "age": "3", "rack": "1_0"}) == want


TOLERATIONS = {
    "the same value": ({"key": "tier", "value": "5"}, True),
    "another value": ({"key": "tier", "value": "6"}, False),
    "any value": ({"key": "tier", "operator": "Exists"}, True),
    "any key": ({"operator": "Exists"}, True),
    "another key": ({"key": "spot", "operator": "Exists"}, False),
    "another effect": ({"operator": "Exists", "effect": "NoExecute"}, False),
    "above": ({"key": "tier", "operator": "Gt", "value": "4"}, True),
    "below": ({"key": "tier", "operator": "Lt", "value": "4"}, False),
}


@pytest.mark.parametrize(("toleration", "want"), TOLERATIONS.values(), ids=list(TOLERATIONS))
def test_the_pod_or_the_flavor_may_tolerate_a_taint(toleration, want):
    taints = [{"key": "tier", "value": "5", "effect": "NoSchedule"}]
    assert eligible({"tolerations": [toleration]}, nodeTaints=taints) == want
    assert eligible({}, nodeTaints=taints, tolerations=[toleration]) == want


@pytest.mark.parametrize(
    ("effect", "want"), [("NoSchedule", False), ("NoExecute", False), ("PreferNoSchedule", True)]
)
def test_an_untolerated_taint(effect, want):
    assert eligible({}, nodeTaints=[{"key": "tier", "effect": effect}]) == want
