"""When the controller ends a cluster that is marked idle."""

import pytest

from scalegate.contract import names
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.contract.times import format_time
from scalegate.policy import notices
from scalegate.policy.idle import Ending, decide_idle, outdated_marks
from scalegate.policy.memory import Memory, Timers
from scalegate.sandbox.builders import QUEUE_LABEL
from tests.support.defaults import handed, namespace
from tests.support.objects import T0, cluster, group, pod_workloads, slices, view_of

EXTENSION = {"autoscalerOptions": {"args": [f"python {names.EXTENSION_PATH}"]}}
SUSPEND = {names.IDLE_ACTION: "suspend"}
QUEUED = {QUEUE_LABEL: "main"}


def marked(annotations=None, **more):
    marks = {names.IDLE_SECONDS: "120", names.IDLE_EXPIRED: "true"}
    return cluster(annotations=marks | (annotations or {}), **more)


def record(confirmed, expired=0, uid="ray", idle_since=None):
    since = None if idle_since is None else T0 + idle_since
    status = AutoscalerStatus(uid=uid, idle_since=since, expired_at=T0 + expired, confirmed_at=T0 + confirmed)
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
    "an ignore that cannot be read": lambda t: marked({names.IGNORE: "yes"}),
    "an empty ignore": lambda t: marked({names.IGNORE: ""}),
    "a keep-until that cannot be read": lambda t: marked({names.KEEP_UNTIL: "2001-01-01"}),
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


@pytest.mark.parametrize("field", ["suspend", "idleSuspend"])
def test_a_suspended_cluster_only_loses_its_marks(field):
    assert watch(lambda t: marked(spec={field: True}))[1].ending is Ending.UNMARK


def until(second):
    return {names.KEEP_UNTIL: format_time(T0 + second)}


def expired(t, own=None, defaults=None, idle_since=-125):
    """As the first release of the extension leaves it, which knows neither defaults nor `keep-until`."""
    made = marked(record(t, idle_since=idle_since) | (own or {}), spec=EXTENSION)
    return handed(made, namespace(defaults))


NO_THRESHOLD = {names.IDLE_SECONDS: None}
DEFAULT = {names.IDLE_SECONDS: "120"}
ENFORCE = {names.ENFORCE: "true"}
LIMIT = {names.MAX_KEEP: "190"}
# With defaults the owner gets the whole warning first, which is 60 s here, and then the grace.
ENDED_AT = {
    "kept for a while": (lambda t: expired(t, until(40)), 70),
    "kept for good": (lambda t: expired(t, until(10**6)), None),
    "kept during the grace": (lambda t: expired(t, until(60) if t >= 29 else {}), 90),
    "kept, with another writer's mark": (lambda t: marked(until(40)), 70),
    "kept until long ago": (lambda t: expired(t, until(-(10**6))), 30),
    "kept by the Namespace": (lambda t: expired(t, until(-(10**6)), until(65)), 95),
    "kept up to the limit": (lambda t: expired(t, until(10**6), LIMIT), 95),
    "an unreadable keep has the limit too": (lambda t: expired(t, {names.KEEP_UNTIL: "ever"}, LIMIT), 95),
    "an unreadable limit": (lambda t: expired(t, until(10**6), {names.MAX_KEEP: "8h"}), None),
    "a cluster's own limit": (lambda t: expired(t, until(10**6) | LIMIT), None),
    "by the default": (lambda t: expired(t, NO_THRESHOLD, DEFAULT), 90),
    "enforced over ignore": (lambda t: expired(t, {names.IGNORE: "true"}, ENFORCE), 90),
    "an unreadable enforce": (lambda t: expired(t, {}, {names.ENFORCE: "yes"}), None),
    "a longer threshold is enforced": (
        lambda t: expired(t, {}, {names.IDLE_SECONDS: "3600"} | ENFORCE),
        None,
    ),
    "the default has just changed": (
        lambda t: [expired(t, NO_THRESHOLD, DEFAULT)[0], namespace({names.IDLE_SECONDS: "3600"})],
        None,
    ),
    "the Namespace has just asked to keep it": (lambda t: [expired(t)[0], namespace(until(10**6))], None),
    "the default is made up": (lambda t: [expired(t, NO_THRESHOLD, DEFAULT)[0], namespace()], None),
    "the Namespace cannot be read": (lambda t: expired(t, {}, SUSPEND)[0], None),
    "the Namespace's only setting, a keep, is taken off": (lambda t: expired(t, idle_since=-9000), 90),
    "the Namespace never had a setting": (lambda t: expired(t), 30),
    "a default trusts no other writer": (lambda t: handed(marked(NO_THRESHOLD), namespace(DEFAULT)), None),
}


@pytest.mark.parametrize(("objects_at", "second"), ENDED_AT.values(), ids=list(ENDED_AT))
def test_keeping_and_defaults(objects_at, second):
    assert watch(objects_at)[0] == second


def test_a_mark_that_nobody_confirms_any_more_stops_announcing_an_end():
    _, decision = watch(lambda t: marked(record(10, idle_since=-120)))
    assert (decision.notice.reason, decision.due_at) == (notices.IDLE_KEPT, None)
    assert "stopped confirming" in decision.notice.note


def resting(seconds, own=None, **more):
    status = format_status(AutoscalerStatus(uid="ray", idle_since=T0))
    return cluster(
        annotations={names.IDLE_SECONDS: str(seconds), names.AUTOSCALER: status} | (own or {}), **more
    )


@pytest.mark.parametrize(
    ("made", "warned", "due"),
    [(resting(3600), 3000, 3600), (resting(300), 150, 300), (resting(3600, until(9000)), 8400, 9000)],
    ids=["ten minutes", "half the threshold", "kept"],
)
def test_the_warning_comes_before_expiry(made, warned, due):
    view = view_of(made)
    before, then = (
        decide_idle(view, view.clusters.get("ray"), Memory(), T0 + at, Timers())
        for at in (warned - 1, warned)
    )
    assert (before.notice, before.due_at, before.wake_at) == (None, None, T0 + warned)
    assert (then.notice.reason, then.notice.type, then.due_at) == ("IdleSoon", "Warning", T0 + due)
    assert f"will be deleted after {format_time(T0 + due)}" in then.notice.note
    assert "scalegate keep ray -n team" in then.notice.note


@pytest.mark.parametrize(
    ("own", "defaults", "advice"),
    [
        ({}, {names.MAX_KEEP: "86400"}, "--for 4h"),
        ({}, {names.MAX_KEEP: "5400"}, "--for 1h30m"),
        ({}, {names.MAX_KEEP: "3600"}, "Its Namespace lets nobody keep it longer"),
        (until(10**6), {names.MAX_KEEP: "3700"}, "Its Namespace lets nobody keep it longer"),
        ({}, until(-1) | ENFORCE, "Its Namespace lets nobody keep it longer"),
    ],
    ids=["a wide limit", "a short limit", "a limit of one threshold", "the limit is used up", "enforced"],
)
def test_the_warning_advises_only_a_keep_that_would_hold(own, defaults, advice):
    view = view_of(handed(resting(3600, own), namespace(defaults)))
    note = decide_idle(view, view.clusters.get("ray"), Memory(), T0 + 3500, Timers()).notice.note
    assert note.endswith(advice)


def test_the_warning_ends_where_the_extension_never_marks_the_cluster():
    view = view_of(resting(300))
    due = [decide_idle(view, *view.clusters, Memory(), T0 + at, Timers()).due_at for at in (359, 360)]
    assert due == [T0 + 300, None]


@pytest.mark.parametrize(
    "made",
    [
        resting(300, {names.IGNORE: "true"}),
        resting(300, {names.KEEP_UNTIL: "later"}),
        resting(300, owner=("RayJob", "job")),
        resting(300, spec={"suspend": True}),
        resting(300, uid="a copy"),
        resting(1e300),
    ],
    ids=["ignored", "kept for good", "a RayJob's", "suspended", "a copied record", "an endless threshold"],
)
def test_no_warning_where_no_end_follows(made):
    view = view_of(made)
    (found,) = view.clusters
    assert decide_idle(view, found, Memory(), T0 + 299, Timers()).notice is None


@pytest.mark.parametrize(
    ("workloads", "quota"),
    [
        (slices({"gpu": 2}), "2 cpu of flavor gpu; 1 cpu of flavor head"),
        (pod_workloads("gpu", admitted=2), "2 cpu of flavor gpu"),
    ],
    ids=["elastic", "pod"],
)
def test_the_record_says_what_the_cluster_held(workloads, quota):
    def objects_at(t):
        marks = {names.IDLE_SECONDS: "120", names.IDLE_EXPIRED: "true"} | record(t, idle_since=-120)
        return [cluster(group("gpu", 2), group("spot", 0), annotations=marks), *workloads]

    assert watch(objects_at)[1].record.details == (
        "It had been idle for 2m30s, and its own threshold was 2m. "
        f"It had a head and 2 replicas of gpu, with quota for {quota}"
    )


@pytest.mark.parametrize(
    ("more", "active", "outdated"),
    [
        ({"spec": {"suspend": True}}, False, []),
        ({}, False, []),
        ({"spec": {"suspend": True}}, None, []),
        ({"spec": {"suspend": True}}, True, [names.SUSPENDED]),
        ({}, None, [names.SUSPENDED, names.RESUME]),
        ({"spec": {"suspend": True}, "uid": "a copy"}, None, [names.SUSPENDED]),
    ],
    ids=["suspended", "about to be", "without Kueue", "queued again", "running", "a copy"],
)
def test_the_record_of_a_suspension_stays_only_while_it_is_true(more, active, outdated):
    text = watch(lambda t: marked(SUSPEND))[1].record.as_text()
    made = cluster(annotations={names.SUSPENDED: text, names.RESUME: "refused: no"}, **more)
    view = view_of(made, [] if active is None else slices({}, spec={"active": active}))
    assert outdated_marks(view, *view.clusters) == outdated
