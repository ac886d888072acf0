"""Nodes, and what a node autoscaler says about a pod that has none."""

from dataclasses import dataclass
from typing import Annotated

from scalegate.contract.fields import Json
from scalegate.model.parsing import Condition, LabelPairs, Name, Time, Units, at, parse
from scalegate.model.quantity import Resources
from scalegate.model.queues import Taint

# By an Event's source and reason: whether it says that a node is coming. GKE reports as Cluster
# Autoscaler does. The scheduler sends FailedScheduling too, and means nothing of the kind by it.
NODE_HINTS = {
    ("cluster-autoscaler", "TriggeredScaleUp"): True,
    ("cluster-autoscaler", "NotTriggerScaleUp"): False,
    ("cluster-autoscaler", "FailedScaleUp"): False,
    ("karpenter", "Nominated"): True,
    ("karpenter", "FailedScheduling"): False,
}
_LONGEST_MESSAGE = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """One that takes pods. A heartbeat changes none of this."""

    name: str
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    allocatable: Resources
    ready_since: float


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeHint:
    pod_uid: str
    coming: bool
    source: str
    message: str
    time: float


@dataclass(frozen=True, slots=True, kw_only=True)
class _Node:
    name: Annotated[str, at("metadata.name")]
    created: Annotated[Time, at("metadata.creationTimestamp")] = 0.0
    deleted: Annotated[Time | None, at("metadata.deletionTimestamp")] = None
    labels: Annotated[LabelPairs, at("metadata.labels")] = ()
    cordoned: Annotated[bool, at("spec.unschedulable")] = False
    taints: Annotated[tuple[Taint, ...], at("spec.taints")] = ()
    allocatable: Annotated[Units | None, at("status.allocatable")] = None
    conditions: Annotated[tuple[Condition, ...], at("status.conditions")] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Event:
    pod_uid: Annotated[str, at("involvedObject.uid", "regarding.uid")] = ""
    source: Annotated[Name, at("source.component", "reportingComponent", "reportingController")] = ""
    reason: str = ""
    message: Annotated[str, at("message", "note")] = ""
    time: Annotated[
        Time, at("series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp")
    ] = 0.0


def parse_node(obj: Json) -> Node | None:
    """None for a Node that takes no pods."""
    wire = parse(_Node, obj)
    ready = next((each for each in wire.conditions if (each.type, each.status) == ("Ready", "True")), None)
    if ready is None or wire.cordoned or wire.deleted is not None:
        return None
    return Node(
        name=wire.name,
        labels=wire.labels,
        taints=wire.taints,
        allocatable=wire.allocatable or {},
        ready_since=max(wire.created, ready.since),
    )


def parse_node_hint(obj: Json) -> NodeHint | None:
    """None for any other Event."""
    wire = parse(_Event, obj)
    coming = NODE_HINTS.get((wire.source, wire.reason))
    if coming is None:
        return None
    message = wire.message[:_LONGEST_MESSAGE]
    return NodeHint(pod_uid=wire.pod_uid, coming=coming, source=wire.source, message=message, time=wire.time)
