"""When the controller ends a cluster that is marked idle."""

import pytest

from scalegate.contract import names
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.policy import notices
from scalegate.policy.idle import Ending, decide_idle
from scalegate.policy.memory import Memory, Timers
from scalegate.sandbox.builders import QUEUE_LABEL
from tests.support.objects import T0, cluster, slices, view_of

EXTENSION = {"autoscalerOptions": {"args": [f"python {names.EXTENSION_PATH}"]}}
SUSPEND = {names.IDLE_ACTION: "suspend"}
QUEUED = {QUEUE_LABEL: "main"}


def marked(annotations=None, **more):
    marks = {names.IDLE_SECONDS: "120", names.IDLE_EXPIRED: "true"}
    return cluster(annotations=marks | (annotations or {}), **more)


def record(confirmed, expired=0, uid="ray"):
    status = AutoscalerStatus(uid=uid, expired_at=T0 + expired, confirmed_at=T0 + confirmed)
    return {names.AUTOSCALER: format_status(status)}


def watch(objects_at, restart_at=None):
    """The first second at which something is done, and that decision; or None and the last decision."""
    memory = Memory()
    for second in range(100):
        memory = Memory() if second == restart_at else memory
        view = view_of(objects_at(second))
        decision = decide_idle(view, view.clusters.get("ray"), memory, T0 + second, Timers())
        if decision.ending:
            return second, decision
    return None, decision


DELETED_AT = {
    "another writer's mark": (lambda t: marked(), 30),
    "confirmed on every loop": (lambda t: marked(record(t - t % 5), spec=EXTENSION), 30),
    "a confirmation must come after the grace": (lambda t: marked(record(t - t % 8), spec=EXTENSION), 32),
    "younger than its threshold": (lambda t: marked(age=60), 61),
    "work interrupts the grace": (lambda t: marked({names.IDLE_EXPIRED: None} if t == 20 else {}), 51),
    "a new expiry between two looks": (lambda t: marked(record(t, expired=20 if t >= 20 else 0)), 50),
    "the action changes": (lambda t: marked(SUSPEND if t < 20 else {}), 50),
}


@pytest.mark.parametrize(("objects_at", "second"), DELETED_AT.values(), ids=list(DELETED_AT))
def test_it_is_deleted_after_the_grace(objects_at, second):
    when, decision = watch(objects_at)
    assert (when, decision.ending, decision.notice.reason) == (second, Ending.DELETE, notices.IDLE_EXPIRED)


def test_a_restart_starts_the_grace_over():
    assert watch(lambda t: marked(), restart_at=25)[0] == 55


KEPT = {
    "no setting": lambda t: marked({names.IDLE_SECONDS: None}),
    "a setting below idleTimeoutSeconds": lambda t: marked({names.IDLE_SECONDS: "60"}),
    "a mistyped action": lambda t: marked({names.IDLE_ACTION: "suspnd"}),
    "Ray's own mechanism": lambda t: marked(spec={"idleTerminationOptions": {"timeoutSeconds": 5}}),
    "marked false": lambda t: marked({names.IDLE_EXPIRED: "false"}),
    "ignored": lambda t: marked({names.IGNORE: "true"}),
    "a RayJob's": lambda t: marked(owner=("RayJob", "job")),
    "a RayService's": lambda t: marked(owner=("RayService", "service")),
    "our extension, and no record": lambda t: marked(spec=EXTENSION),
    "a copied record": lambda t: marked(record(t, uid="another")),
    "a malformed record": lambda t: marked({names.AUTOSCALER: "{"}),
    "a record that says busy": lambda t: marked({names.AUTOSCALER: '{"uid": "ray", "busy": "a driver"}'}),
    "hung in the grace": lambda t: marked(record(min(t, 25))),
    "hung before we started": lambda t: marked(record(0, expired=-40)),
    "hung, with a clock that runs ahead": lambda t: marked(record(35)),
    "suspend, with two live slices": lambda t: [marked(SUSPEND, labels=QUEUED), *slices({}, {})],
    "suspend, with its Workload out of view": lambda t: marked(SUSPEND, labels=QUEUED),
}


@pytest.mark.parametrize("objects_at", KEPT.values(), ids=list(KEPT))
def test_it_is_kept(objects_at):
    assert watch(objects_at)[0] is None


def test_suspending_goes_through_the_workload_where_there_is_one():
    _, elastic = watch(lambda t: [marked(SUSPEND, labels=QUEUED), *slices({})])
    _, plain = watch(lambda t: marked(SUSPEND))
    assert (elastic.ending, elastic.workload.name) == (Ending.SUSPEND, "ray-old")
    assert (plain.ending, plain.workload) == (Ending.SUSPEND, None)


def test_a_suspended_cluster_only_loses_its_marks():
    assert watch(lambda t: marked(spec={"suspend": True}))[1].ending is Ending.UNMARK
