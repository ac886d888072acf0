"""What changes a pod's cost from outside its spec: LimitRanges, RuntimeClasses and Kueue's configuration."""

from dataclasses import dataclass
from typing import Annotated, Literal

from scalegate.model.parsing import Name, NanoPairs, at


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    type: str
    default: NanoPairs = ()
    default_request: Annotated[NanoPairs, at("defaultRequest")] = ()
    max: NanoPairs = ()
    min: NanoPairs = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitRange:
    name: Annotated[str, at("metadata.name")]
    namespace: Annotated[Name, at("metadata.namespace")] = "default"
    limits: Annotated[tuple[Limit, ...], at("spec.limits")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeClass:
    name: Annotated[str, at("metadata.name")]
    overhead: Annotated[NanoPairs, at("overhead.podFixed")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Transformation:
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: Annotated[str, at("multiplyBy")] = ""
    outputs: NanoPairs = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _FairSharing:
    enable: bool = True  # only v1beta1 has the switch; in v1beta2 the section alone turns it on


@dataclass(frozen=True, slots=True, kw_only=True)
class KueueConfig:
    excluded_prefixes: Annotated[tuple[str, ...], at("resources.excludeResourcePrefixes")] = ()
    transformations: Annotated[tuple[Transformation, ...], at("resources.transformations")] = ()
    quota_check: Annotated[str, at("resources.quotaCheckStrategy")] = "BlockUndeclared"
    fair_sharing: Annotated[_FairSharing | None, at("fairSharing")] = None
