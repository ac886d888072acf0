"""A namespace's ResourceQuota. The API server enforces it when a pod is created, whatever Kueue admits."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainValidator

from scalegate.model.parsing import Name, NanoPairs, at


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
