"""Kueue's quota objects, in v1beta2 or, from files, v1beta1."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from scalegate.contract.fields import MAX_INT32, Json
from scalegate.model.parsing import Condition, LabelPairs, Name, Nanos, at, parse
from scalegate.model.pods import Requirement, Toleration
from scalegate.model.quantity import to_units

# A flavor and a resource: what Kueue keeps quota for.
Slot = tuple[str, str]
Usage = dict[Slot, int]

NEVER = "Never"


@dataclass(frozen=True, slots=True)
class Quota:
    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


@dataclass(frozen=True, slots=True)
class ResourceGroup:
    resources: frozenset[str]
    flavors: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cohort:
    name: str
    parent: str
    quotas: Mapping[Slot, Quota]


@dataclass(frozen=True, slots=True, kw_only=True)
class Policies:
    strategy: Annotated[str, at("queueingStrategy")] = "BestEffortFIFO"
    stop: Annotated[str, at("stopPolicy")] = "None"
    within_queue: Annotated[str, at("preemption.withinClusterQueue")] = NEVER
    reclaim: Annotated[str, at("preemption.reclaimWithinCohort")] = NEVER
    preempt_to_borrow: Annotated[str, at("preemption.borrowWithinCohort.policy")] = NEVER
    highest_victim: Annotated[int, at("preemption.borrowWithinCohort.maxPriorityThreshold")] = MAX_INT32
    when_can_borrow: Annotated[str, at("flavorFungibility.whenCanBorrow")] = "MayStopSearch"
    when_can_preempt: Annotated[str, at("flavorFungibility.whenCanPreempt")] = "TryNextFlavor"
    preference: Annotated[str, at("flavorFungibility.preference")] = "BorrowingOverPreemption"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterQueue(Cohort):
    """`parent` is its cohort: to the arithmetic a queue is a leaf of the cohort tree."""

    resource_groups: tuple[ResourceGroup, ...]
    policies: Policies
    reserved: Usage  # from the status, which lags by a second
    inactive: str  # Kueue's words, or empty
    namespaces: tuple[Requirement, ...] | None = ()  # its selector; without one it takes no namespace
    admission_checks: tuple[str, ...] = ()

    def covers(self, resource: str) -> bool:
        return any(resource in group.resources for group in self.resource_groups)


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalQueue:
    name: Annotated[str, at("metadata.name")]
    namespace: Annotated[Name, at("metadata.namespace")] = "default"
    cluster_queue: Annotated[Name, at("spec.clusterQueue")] = ""
    stop: Annotated[str, at("spec.stopPolicy")] = "None"


@dataclass(frozen=True, slots=True, kw_only=True)
class Taint:
    key: str
    value: str = ""
    effect: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Flavor:
    name: Annotated[Name, at("metadata.name")]
    node_labels: Annotated[LabelPairs, at("spec.nodeLabels")] = ()
    taints: Annotated[tuple[Taint, ...], at("spec.nodeTaints")] = ()
    tolerations: Annotated[tuple[Toleration, ...], at("spec.tolerations")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Amounts:
    name: Name
    nominal: Annotated[Nanos, at("nominalQuota", "total")]
    borrowing: Annotated[Nanos | None, at("borrowingLimit")] = None
    lending: Annotated[Nanos | None, at("lendingLimit")] = None

    def quota(self) -> Quota:
        borrowing, lending = (
            None if limit is None else to_units(self.name, limit) for limit in (self.borrowing, self.lending)
        )
        return Quota(to_units(self.name, self.nominal), borrowing, lending)


@dataclass(frozen=True, slots=True, kw_only=True)
class _FlavorAmounts:
    name: Name
    resources: tuple[_Amounts, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _ResourceGroup:
    covered: Annotated[frozenset[Name], at("coveredResources")]
    flavors: tuple[_FlavorAmounts, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _EffectiveQuotas:
    groups: Annotated[tuple[_ResourceGroup, ...] | None, at("resourceGroups")] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Selector:
    labels: Annotated[LabelPairs, at("matchLabels")] = ()
    expressions: Annotated[tuple[Requirement, ...], at("matchExpressions")] = ()

    def requirements(self) -> tuple[Requirement, ...]:
        equal = (Requirement(key=key, operator="In", values=(value,)) for key, value in self.labels)
        return (*equal, *self.expressions)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Check:
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class _Node:
    name: Annotated[Name, at("metadata.name")]
    parent: Annotated[Name, at("spec.cohortName", "spec.cohort", "spec.parentName", "spec.parent")] = ""
    specified: Annotated[tuple[_ResourceGroup, ...], at("spec.resourceGroups")] = ()
    effective: Annotated[_EffectiveQuotas | None, at("status.effectiveQuotas")] = None
    policies: Annotated[Policies, at("spec")] = Policies()
    namespaces: Annotated[_Selector | None, at("spec.namespaceSelector")] = None
    checks: Annotated[tuple[_Check, ...], at("spec.admissionChecksStrategy.admissionChecks")] = ()
    check_names: Annotated[tuple[str, ...], at("spec.admissionChecks")] = ()  # v1beta1
    reserved: Annotated[tuple[_FlavorAmounts, ...], at("status.flavorsReservation")] = ()
    conditions: Annotated[tuple[Condition, ...], at("status.conditions")] = ()

    @property
    def groups(self) -> tuple[_ResourceGroup, ...]:
        """From Kueue 0.20 on, effective quotas take the place of the spec's whole, even if they are empty."""
        return self.specified if self.effective is None else self.effective.groups or ()

    def quotas(self) -> dict[Slot, Quota]:
        return _by_slot(tuple(flavor for group in self.groups for flavor in group.flavors))


def _by_slot(flavors: tuple[_FlavorAmounts, ...]) -> dict[Slot, Quota]:
    return {(flavor.name, each.name): each.quota() for flavor in flavors for each in flavor.resources}


def parse_cohort(obj: Json) -> Cohort:
    node = parse(_Node, obj)
    return Cohort(name=node.name, parent=node.parent, quotas=node.quotas())


def parse_cluster_queue(obj: Json) -> ClusterQueue:
    node = parse(_Node, obj)
    inactive = (c.message or c.reason for c in node.conditions if (c.type, c.status) == ("Active", "False"))
    return ClusterQueue(
        name=node.name,
        parent=node.parent,
        quotas=node.quotas(),
        resource_groups=tuple(
            ResourceGroup(group.covered, tuple(flavor.name for flavor in group.flavors))
            for group in node.groups
        ),
        policies=node.policies,
        reserved={slot: total.nominal for slot, total in _by_slot(node.reserved).items() if total.nominal},
        inactive=next(inactive, ""),
        namespaces=node.namespaces.requirements() if node.namespaces else None,
        admission_checks=(*node.check_names, *(check.name for check in node.checks)),
    )
