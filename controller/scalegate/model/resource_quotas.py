"""A namespace's ResourceQuota. The API server enforces it when a pod is created, whatever Kueue admits."""

import contextlib
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import PlainValidator

from scalegate.model.parsing import Condition, Name, NanoPairs, at
from scalegate.model.quantity import parse_quantity

# The API server's words, which KubeRay passes on. `failed quota:` means a missing request, and is no match.
_EXCEEDED = re.compile(
    r'pods "([^"]{1,253})" is forbidden: exceeded quota: ([^,]{1,253}), requested: (\S{1,2000}), used'
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScopeRequirement:
    scope: Annotated[str, at("scopeName")]
    operator: str = "Exists"
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceQuota:
    name: Annotated[str, at("metadata.name")]
    namespace: Annotated[Name, at("metadata.namespace")] = "default"
    # The server enforces the copy in the status. A manifest has only the spec.
    hard: Annotated[NanoPairs, at("status.hard", "spec.hard")] = ()
    used: Annotated[NanoPairs, at("status.used")] = ()
    scopes: Annotated[tuple[str, ...], at("spec.scopes")] = ()
    selector: Annotated[tuple[ScopeRequirement, ...], at("spec.scopeSelector.matchExpressions")] = ()


@dataclass(frozen=True, slots=True)
class Refusal:
    """The API server would not create a pod, since a ResourceQuota was full."""

    pod: str
    quota: str
    requested: tuple[tuple[str, int], ...]  # what the pod needed of the resources that were short


@lru_cache(maxsize=64)
def refusals_in(conditions: tuple[Condition, ...]) -> tuple[Refusal, ...]:
    """Of a RayCluster's workers. KubeRay 1.7 reports the first group that fails, and 1.8 all of them."""
    refusals = []
    for each in conditions:
        if (each.type, each.status, each.reason) == ("ReplicaFailure", "True", "FailedCreateWorkerPod"):
            for pod, quota, requested in _EXCEEDED.findall(each.message):
                with contextlib.suppress(ValueError):
                    pairs = (entry.split("=") for entry in requested.split(","))
                    refusals.append(Refusal(pod, quota, tuple((key, parse_quantity(n)) for key, n in pairs)))
    return tuple(refusals)


_IsSet = Annotated[bool, PlainValidator(lambda value: value is not None)]
_REQUIRED, _PREFERRED = (
    f"{each}DuringSchedulingIgnoredDuringExecution" for each in ("required", "preferred")
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Term:
    namespaces: Annotated[tuple[str, ...], at("namespaces", "podAffinityTerm.namespaces")] = ()
    selects: Annotated[_IsSet, at("namespaceSelector", "podAffinityTerm.namespaceSelector")] = False


@dataclass(frozen=True, slots=True, kw_only=True)
class PodAffinity:
    """As much of it as the scope CrossNamespacePodAffinity needs."""

    required: Annotated[tuple[_Term, ...], at(f"podAffinity.{_REQUIRED}")] = ()
    preferred: Annotated[tuple[_Term, ...], at(f"podAffinity.{_PREFERRED}")] = ()
    anti_required: Annotated[tuple[_Term, ...], at(f"podAntiAffinity.{_REQUIRED}")] = ()
    anti_preferred: Annotated[tuple[_Term, ...], at(f"podAntiAffinity.{_PREFERRED}")] = ()

    @property
    def crosses_namespaces(self) -> bool:
        terms = self.required + self.preferred + self.anti_required + self.anti_preferred
        return any(term.namespaces or term.selects for term in terms)
