"""Ray's pods, and the parts of a pod spec that decide its cost and its flavors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator

from scalegate.contract.fields import Json, Unreadable, starts_extension
from scalegate.contract.injection import NOT_INJECTED
from scalegate.model.parsing import LabelPairs, Meta, Name, NanoPairs, at, parse, uid_of
from scalegate.model.resource_quotas import PodAffinity

RAY_POD_SELECTOR = "ray.io/is-ray-node=yes"

_LONGEST_MESSAGE = 300
_LARGEST_SHAPE = 32 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    requests: Annotated[NanoPairs, at("resources.requests")] = ()
    limits: Annotated[NanoPairs, at("resources.limits")] = ()
    restart_policy: Annotated[str, at("restartPolicy")] = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Term:
    requirements: Annotated[tuple[Requirement, ...], at("matchExpressions")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class PodShape:
    containers: tuple[Container, ...] = ()
    init_containers: Annotated[tuple[Container, ...], at("initContainers")] = ()
    pod_requests: Annotated[NanoPairs, at("resources.requests")] = ()
    pod_limits: Annotated[NanoPairs, at("resources.limits")] = ()
    overhead: NanoPairs = ()
    runtime_class: Annotated[str, at("runtimeClassName")] = ""
    node_selector: Annotated[LabelPairs, at("nodeSelector")] = ()
    affinity: Annotated[
        tuple[Term, ...],
        at("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"),
    ] = ()
    tolerations: tuple[Toleration, ...] = ()
    # Only the scopes of a ResourceQuota look at these.
    priority_class: Annotated[str, at("priorityClassName")] = ""
    active_deadline: Annotated[int | None, at("activeDeadlineSeconds")] = None
    pod_affinity: Annotated[PodAffinity | None, at("affinity")] = None


@lru_cache(maxsize=4096)
def _shared(shape: PodShape) -> PodShape:
    """A fleet has many pods and few shapes, so equal shapes are kept once."""
    if len(repr(shape)) > _LARGEST_SHAPE:  # one bound for all its lists, which every decision goes through
        raise Unreadable(
            "has over 32 KiB of containers' resources, selectors and tolerations", "shorten them"
        )
    return shape


SharedShape = Annotated[PodShape, AfterValidator(_shared)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    uid: str
    namespace: str
    cluster: str
    cluster_uid: str  # empty when the pod has no owner
    group: str  # empty for the head
    gated: bool
    leaving: bool
    kuberay_version: str  # KubeRay stamps it on the head
    created: float = 0.0
    replica: str = ""  # the name that the hosts of one replica share
    node: str = ""
    unschedulable: str | None = None  # the scheduler's words, while it finds no node
    nominated: bool = False  # the scheduler is making room for it on a node
    running: bool = False
    runs_extension: bool = False
    not_injected: str = ""  # why the webhook could not give a head the extension

    @property
    def scheduled(self) -> bool:
        return bool(self.node) or self.running


@dataclass(frozen=True, slots=True, kw_only=True)
class _PodCondition:
    type: str
    reason: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Pod(Meta):
    gates: Annotated[list[Any] | None, at("spec.schedulingGates")] = None
    phase: Annotated[str, at("status.phase")] = ""
    node: Annotated[Name, at("spec.nodeName")] = ""
    nominated: Annotated[str, at("status.nominatedNodeName")] = ""
    conditions: Annotated[tuple[_PodCondition, ...], at("status.conditions")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Head:
    containers: Annotated[tuple[dict[str, Any], ...], at("spec.containers")] = ()


def parse_pod(obj: Json) -> Pod:
    pod = parse(_Pod, obj)
    is_head = pod.label("ray.io/node-type") == "head"
    complaints = (
        each.message[:_LONGEST_MESSAGE]
        for each in pod.conditions
        if (each.type, each.reason) == ("PodScheduled", "Unschedulable") and not pod.node
    )
    return Pod(
        uid=uid_of(obj),
        namespace=pod.namespace,
        cluster=pod.label("ray.io/cluster"),
        cluster_uid=pod.owner.uid if pod.owner else "",
        group="" if is_head else pod.label("ray.io/group"),
        gated=bool(pod.gates),
        leaving=pod.deleted is not None or pod.phase in ("Succeeded", "Failed"),
        kuberay_version=pod.annotation("ray.io/kuberay-version") or "",
        created=pod.created,
        replica=pod.label("ray.io/worker-group-replica-name"),
        node=pod.node,
        unschedulable=next(complaints, None),
        nominated=bool(pod.nominated),
        running=pod.phase == "Running",
        runs_extension=is_head and any(map(starts_extension, parse(_Head, obj).containers)),
        not_injected=(pod.annotation(NOT_INJECTED) or "")[:_LONGEST_MESSAGE],
    )
