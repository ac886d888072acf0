"""A namespace's ResourceQuota. The API server enforces it when a pod is created, whatever Kueue admits."""

from dataclasses import dataclass
from typing import Annotated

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
