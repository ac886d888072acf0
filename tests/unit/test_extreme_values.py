"""Any value in any field is either refused by name, or decided on without a fault."""

import copy
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.gates import REASONS, Gate, format_gates, parse_gates
from scalegate.contract.priorities import parse_priorities
from scalegate.contract.times import format_time
from scalegate.kube.crd import GateShape
from scalegate.model.ray_spec import MAX_GROUPS
from scalegate.model.view import PARSERS, View
from scalegate.operator.metrics import Metrics
from scalegate.operator.patches import gate_patch
from scalegate.operator.release import release
from scalegate.policy.decide import decide
from scalegate.policy.idle import decide_idle
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import merged
from tests.support.objects import (
    T0,
    cluster,
    group,
    obj,
    pod_workloads,
    pods,
    queue,
    slices,
    template,
    workload,
)

HUGE = 10**4299  # Python prints no longer number
NUMBERS = [
    -HUGE,
    -(2**63),
    -(2**31),
    -1,
    0,
    2**31 - 1,
    2**63 - 1,
    HUGE,
    0.5,
    1e308,
    float("inf"),
    float("nan"),
]
TEXTS = [
    *["", " ", "-1", "0", "1n", "9e999999", "8Ei", "-8Ei", "1e308", "inf", "nan", "9" * 4300, "9" * 5000],
    *[
        "0001-01-01T00:00:00Z",
        "1970-01-01T00:00:00+23:59",
        "9998-12-31T23:59:59-23:59",
        "2026-02-30T25:00:00Z",
    ],
    *["a=b,c/d e", "\ud800\x00\n", "²٣", "x" * 100_000, "[" * 5000, "a=" * 30_000, "{}"],
]
SHAPES = [None, True, [], [None], [[]], ["x"] * 300, {}, {"": None}, {"x": {"x": HUGE}}]
EXTREMES = [*NUMBERS, *TEXTS, *SHAPES]
NOW = format_time(T0)


class Embedded(dict):
    """JSON inside an annotation, whose fields are tried too."""


def condition(name, status="True", reason="", message=""):
    return {"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": NOW}


def rich_template(pool):
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    term = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["1"]}]}
    resources = {
        "requests": {"cpu": "1", "memory": "1Gi"},
        "limits": {"memory": "1Gi", "nvidia.com/gpu": "0"},
    }
    container = {"name": "ray", "image": "rayproject/ray:2.61.0", "resources": resources}
    spec = {
        "containers": [container | {"env": [{"name": "RAY_enable_autoscaler_v2", "value": "1"}]}],
        "initContainers": [container | {"name": "side", "restartPolicy": "Always"}],
        "runtimeClassName": "heavy",
        "activeDeadlineSeconds": 9,
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [term]}}},
    }
    return merged(template(pool), {"spec": spec})


def ray_spec():
    first = group("a", 4, priority=10) | {"template": rich_template("a"), "minReplicas": 1, "maxReplicas": 9}
    first |= {"rayStartParams": {"num-gpus": "1", "resources": "'{\"x\": 1}'"}, "idleTimeoutSeconds": 5}
    first |= {"resources": {"CPU": "1"}, "scaleStrategy": {"scaleGate": [{"type": names.QUOTA_GATE}]}}
    return {
        "rayVersion": "2.61.0",
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": 5, "args": ["x"], "command": ["y"]},
        "headGroupSpec": {"rayStartParams": {}, "template": template("head")},
        "workerGroupSpecs": [first, group("b", 1, hosts=2)],
    }


def our_annotations():
    gate = {"allow": 2, "since": format_time(T0 - 50), "retryAt": format_time(T0 + 9), "probe": False}
    first, *others = (gate | {"reason": reason} for reason in REASONS)
    status = {"version": "0.2.0", "uid": "ray", "busy": "", "expiredAt": NOW, "confirmedAt": NOW}
    return {
        names.GATES: Embedded(a=first | {"podCost": {"cpu": 1000, "memory": 1}, "also": others}),
        names.AUTOSCALER: Embedded(status | {"idleSince": NOW, "fallback": "active"}),
        names.FALLBACKS: Embedded(a={"at": NOW, "reason": REASONS[0], "allow": 2, "to": ["b"]}),
        names.DEFAULTS: Embedded(uid="ray", namespace={names.MAX_KEEP: "9"}, ranks={"a": 1}),
        names.PRIORITIES: "a=10,b=1",
        names.CAUSES: ",".join(REASONS),
        names.ON_REFUSAL: "fall-back",
        names.IGNORE: "false",
        names.IDLE_SECONDS: "600",
        names.IDLE_ACTION: "suspend",
        names.IDLE_EXPIRED: "true",
        names.KEEP_UNTIL: NOW,
        "kueue.x-k8s.io/elastic-job": "true",
    }


def world():
    """Every kind, and clusters in each mode that wait for every cause."""
    in_queue = {"kueue.x-k8s.io/queue-name": "main"}
    refusal = 'pods "ray-a-worker-x" is forbidden: exceeded quota: cap, requested: cpu=2, used: cpu=9'
    failure = {"conditions": [condition("ReplicaFailure", "True", "FailedCreateWorkerPod", refusal)]}
    ray = cluster(spec=ray_spec(), labels=in_queue, status=failure)
    ray["metadata"]["annotations"] = our_annotations()
    job = obj("RayJob", "job", {"rayClusterSpec": ray_spec(), "suspend": True}, labels=in_queue)
    job["metadata"]["annotations"] = {names.ON_REFUSAL: "fall-back", "kueue.x-k8s.io/elastic-job": "true"}
    job["spec"] |= {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 1, "backoffLimit": 0}

    stuck, running = pods("a", 2, gated=False)
    stuck["status"] = {"conditions": [condition("PodScheduled", "False", "Unschedulable", "no node")]}
    running = merged(running, {"spec": {"nodeName": "node"}, "status": {"phase": "Running"}})
    hint = {"involvedObject": {"uid": stuck["metadata"]["uid"]}, "source": {"component": "karpenter"}}
    node = {"conditions": [condition("Ready")], "allocatable": {"cpu": "1", "pods": "9"}}
    waits = {
        "resourceRequests": [{"name": "a", "resources": {"cpu": "4"}}],
        "reclaimablePods": [{"name": "b", "count": 0}],
        "admissionChecks": [{"name": "check", "state": "Retry", "retryCount": 1, "message": "later"}],
    }
    policies = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    limit = {"type": "Container", "default": {"cpu": "1"}, "max": {"cpu": "9"}, "min": {"cpu": "1m"}}
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "NotIn", "values": ["x"]}]}
    counted = {"hard": {"cpu": "9", "pods": "9"}, "used": {"cpu": "9", "pods": "2"}}
    spec = {"cohortName": "all", "preemption": policies, "namespaceSelector": {}}
    return [
        *queue(a=3, b=4, reserved={"a": 2}, spec=spec),
        obj("Cohort", "all", {"parentName": "top"}),
        ray,
        stuck,
        running,
        *slices({"a": 2, "b": 0}, {"a": 4, "b": 2}, status=waits),
        job,
        *slices(None, {"a": 4, "b": 2}, owner=("RayJob", "job")),
        obj("RayService", "service", {"rayClusterConfig": {"workerGroupSpecs": [group("a", 1)]}}),
        cluster(group("b", 2, queue="main"), name="by-pod"),
        *pod_workloads("b", admitted=1, waiting=1, of="by-pod"),
        workload("foreign", {"a": 1}, admitted=True, spec={"priority": -1}),
        obj("Event", "hint", {}) | hint | {"reason": "Nominated", "lastTimestamp": NOW, "message": "soon"},
        obj("Node", "node", {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, age=1, status=node),
        obj("ResourceQuota", "cap", {"scopeSelector": scope}, status=counted),
        obj("LimitRange", "limits", {"limits": [limit]}),
        obj("RuntimeClass", "heavy", {}) | {"overhead": {"podFixed": {"cpu": "1m"}}},
        obj("Namespace", "team", {}, annotations={names.IDLE_SECONDS: "700", names.MAX_KEEP: "9"}),
    ]


def fields_of(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from fields_of(child, (*path, key))


def with_value(value, path, new):
    """A copy. Where an earlier change has taken the field away, nothing changes."""
    if not path:
        return new
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if path[0] not in keys:
        return value
    value = copy.copy(value)
    value[path[0]] = with_value(value[path[0]], path[1:], new)
    return value


def as_stored(each):
    meta = each["metadata"]
    if not isinstance(written := meta.get("annotations"), dict):
        return each
    texts = {key: json.dumps(text) if isinstance(text, Embedded) else text for key, text in written.items()}
    return each | {"metadata": meta | {"annotations": texts}}


WORLD = world()
# What picks the parser and the table is the API server's, and no user can change it.
FIELDS = [
    path
    for path in fields_of(WORLD)
    if path[1:] not in [(), ("kind",), ("metadata",), ("metadata", "uid"), ("metadata", "resourceVersion")]
]


def decisions_after(changes):
    objects, view, memory, timers, decisions = WORLD, View(), Memory(), Timers(), []
    for path, value in changes:
        objects = with_value(objects, path, value)
    for each in objects:
        try:
            view.add(as_stored(each))
        except FieldError as error:
            assert error.field  # noqa: PT017 - a refusal is one of the two good outcomes
            assert len(error.problem) < 500  # noqa: PT017
    for now in T0, T0 + 1000:  # before every timer, and after
        outcome = decide(view, whole_view(view), memory, now, timers)
        for fault in outcome.faults.values():
            raise fault.error
        for decision in outcome.decisions:
            ray = decision.cluster
            decide_idle(view, ray, memory, now, timers)
            METRICS.show(decision)
            json.dumps(gate_patch(ray, decision.gates, GateShape.OBJECTS, marks=decision.marks))
            # What we cannot read back, we would write again for ever.
            assert parse_gates(format_gates(decision.gates)).keys() == decision.gates.keys()
            parse_priorities(ray.unsaved_priorities)
        decisions += outcome.decisions
    list(METRICS.registry.collect())
    return decisions


METRICS = Metrics()


def test_the_world_has_every_kind_and_reaches_every_decision():
    assert PARSERS.keys() <= {each["kind"] for each in WORLD}
    view = View()
    for each in WORLD:
        view.add(as_stored(each))
    decisions = decisions_after([])
    assert {each.cluster.name for each in decisions} == {"ray", "job", "service", "by-pod"}
    assert [each.cluster.bad_values for each in decisions] == [()] * len(decisions)
    assert {reason for each in decisions for gate in each.gates.values() for reason in gate.reasons} >= {
        "QuotaExceeded",
        "NoCapacity",
        "ResourceQuotaExceeded",
    }


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=600
)
@given(
    st.lists(st.tuples(st.sampled_from(FIELDS), st.integers(0, len(EXTREMES) - 1)), min_size=1, max_size=4)
)
def test_extreme_values_in_any_fields(changes):
    decisions_after([(path, EXTREMES[index]) for path, index in changes])


def in_cluster(*ending):
    return next(
        path for path in FIELDS if WORLD[path[0]]["kind"] == "RayCluster" and path[-len(ending) :] == ending
    )


ONCE_FAULTS = {
    "a cost too long to print": (("podCost", "memory"), HUGE),
    "a time that its zone moves before 1970": (("retryAt",), "1970-01-01T00:00:00+23:59"),
    "a name that the priorities cannot hold": (("groupName",), "a=b,c"),
    "the lowest priority": (("priority",), -(2**31)),
    "a command that is no list": (("command",), True),
    "gates that are no list": (("scaleGate",), True),
}


@pytest.mark.parametrize(("field", "value"), ONCE_FAULTS.values(), ids=list(ONCE_FAULTS))
def test_values_that_once_caused_a_fault(field, value):
    assert "by-pod" in {each.cluster.name for each in decisions_after([(in_cluster(*field), value)])}


TOO_LARGE = {
    "spec.workerGroupSpecs: has 129 entries": [group(f"g{n}", 1) for n in range(129)],
    "template.spec: has over 32 KiB": [group("a", 1) | {"template": {"spec": {"containers": [{}] * 5000}}}],
    r"\].replicas: 2147483648 is not valid": [group("a", 2**31)],
}


@pytest.mark.parametrize(("complaint", "groups"), TOO_LARGE.items(), ids=list(TOO_LARGE))
def test_a_cluster_past_a_limit_is_refused_by_name_and_fails_no_uninstall(complaint, groups):
    with pytest.raises(FieldError, match=complaint):
        View().add(cluster(*groups))
    server = SimpleNamespace(served=lambda _: ["RayCluster"], list=lambda *_: [cluster(*groups)])
    assert list(release(server, [], None, dry_run=False)) == []


def test_the_gates_of_the_largest_cluster_fit_into_their_annotation():
    first, *others = (Gate(2**31 - 1, reason, T0, T0) for reason in REASONS[1:4])
    gates = {f"{n:063}": replace(first, also=tuple(others)) for n in range(MAX_GROUPS)}
    assert parse_gates(format_gates(gates)) == gates
