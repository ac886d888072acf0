"""Stock-outs, admission checks and Kueue's own numbers, alone and together."""

import pytest

from scalegate.contract import names
from scalegate.contract.gates import (
    ADMISSION_CHECK_FAILED,
    KUEUE_DISAGREES,
    NO_CAPACITY,
    QUOTA_EXCEEDED,
    Gate,
    format_gates,
    parse_gates,
)
from scalegate.contract.times import format_time
from scalegate.policy import notices
from scalegate.policy.assessment import ONE_LOOK
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import merged
from tests.support.objects import (
    T0,
    Policy,
    cluster,
    group,
    obj,
    pod_workloads,
    pods,
    queue,
    slices,
    view_of,
    workload,
)

NO_NODE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "0/2 nodes"}]}


def ray(replicas, hosts=1, queue=None, **more):
    return cluster(group("a", replicas, priority=10, hosts=hosts, queue=queue), group("b", 0), **more)


def workers(placed, stuck=0, phase="Running"):
    made = pods("a", placed + stuck, gated=False)
    on_node = {"spec": {"nodeName": "old"}, "status": {"phase": phase}}
    return [merged(pod, on_node if n < placed else {"status": NO_NODE}) for n, pod in enumerate(made)]


def stock_out(placed=2, stuck=2, quota=9, **more):
    count = placed + stuck
    return queue(a=quota, b=9), ray(count, **more), slices({"a": count, "b": 0}), workers(placed, stuck)


def hint(pod, source, reason, age=0):
    about = {"involvedObject": {"uid": f"ray-a-False-{pod}"}, "source": {"component": source}}
    said = {"reason": reason, "message": "so it is", "lastTimestamp": format_time(T0 - age)}
    return obj("Event", f"{pod}-{source}-{reason}", {}) | about | said


def node(age=-1000, pool="a", cpu=1, ready="True", **spec):
    status = {"allocatable": {"cpu": cpu}, "conditions": [{"type": "Ready", "status": ready}]}
    return obj("Node", "new", spec, age=age, labels={"pool": pool}, status=status)


def gate_of(policy):
    gate = policy.gates["ray"].get("a")
    return gate and (gate.reason, gate.allow)


def steps(policy):
    return [step for _, _, step in policy.steps if step != "renewed"]


HINTS = {
    "none": ([], 120),
    "the scheduler's own Event": ([("default-scheduler", "FailedScheduling")], 120),
    "Cluster Autoscaler gives up": ([("cluster-autoscaler", "NotTriggerScaleUp")], 30),
    "GKE is out of stock": ([("cluster-autoscaler", "FailedScaleUp")], 30),
    "Karpenter gives up": ([("karpenter", "FailedScheduling")], 30),
    "Cluster Autoscaler is at it": ([("cluster-autoscaler", "TriggeredScaleUp")], 900),
    "Karpenter is at it": ([("karpenter", "Nominated")], 900),
    "it tried, and failed": (
        [("cluster-autoscaler", "TriggeredScaleUp"), ("cluster-autoscaler", "FailedScaleUp")],
        30,
    ),
    "it failed, and tries another": (
        [("cluster-autoscaler", "FailedScaleUp", 5), ("cluster-autoscaler", "TriggeredScaleUp")],
        900,
    ),
}


@pytest.mark.parametrize(("said", "wait"), HINTS.values(), ids=list(HINTS))
def test_a_hint_moves_the_wait_for_a_node(said, wait):
    policy = Policy().show(*stock_out(), [hint(pod, *each) for pod in (2, 3) for each in said])
    assert gate_of(policy.wait(wait - 0.1)) is None
    assert gate_of(policy.wait(0.2)) == (NO_CAPACITY, 2)


def test_a_nominated_node_is_waited_for():
    *rest, made = stock_out(stuck=1)
    made[-1]["status"]["nominatedNodeName"] = "soon"
    assert gate_of(Policy().show(*rest, made).wait(899)) is None


def test_a_node_that_is_on_its_way_counts_in_the_allowance():
    said = (
        hint(2, "cluster-autoscaler", "TriggeredScaleUp"),
        hint(3, "cluster-autoscaler", "NotTriggerScaleUp"),
    )
    assert gate_of(Policy().show(*stock_out(), *said).wait(31)) == (NO_CAPACITY, 3)


def test_a_slow_image_pull_is_no_stock_out():
    objects = queue(a=9, b=9), ray(4), slices({"a": 4, "b": 0}), workers(4, phase="Pending")
    assert Policy().show(*objects).wait(7200).steps == []


def test_a_replica_has_its_nodes_only_when_all_of_its_hosts_do():
    made = workers(2, 2)
    for number, pod in enumerate(made):
        pod["metadata"]["labels"]["ray.io/worker-group-replica-name"] = f"replica-{number % 2}"
    policy = Policy().show(queue(a=9, b=9), ray(2, hosts=2), slices({"a": 4, "b": 0}), made)
    assert gate_of(policy.wait(121)) == (NO_CAPACITY, 0)


def test_free_quota_and_a_restart_end_no_stock_out():
    policy = Policy().show(*stock_out()).wait(121).show(*stock_out(stuck=0, quota=99)).wait(100)
    policy.memory = Memory()
    assert gate_of(policy.wait(100)) == (NO_CAPACITY, 2)


def test_pods_that_stay_keep_the_gate_across_a_restart_and_clear_it_with_their_nodes():
    policy = Policy().show(*stock_out()).wait(3600)
    policy.memory = Memory()
    assert gate_of(policy.show(*stock_out(3, 1)).wait(60)) == (NO_CAPACITY, 3)
    assert steps(policy.show(*stock_out(4, 0))) == ["raised", "adjusted", "cleared"]


NODES = {
    "it would hold one": ([node()], True),
    "it was there before": ([node(age=0)], False),
    "another pool": ([node(pool="b")], False),
    "too small": ([node(cpu="500m")], False),
    "not ready": ([node(ready="False")], False),
    "cordoned": ([node(unschedulable=True)], False),
    "tainted": ([node(taints=[{"key": "gpu", "effect": "NoSchedule"}])], False),
    "another cluster has filled it": (
        [
            node(),
            cluster(group("a", 1), name="other"),
            merged(pods("a", 1, gated=False, of="other")[0], {"spec": {"nodeName": "new"}}),
        ],
        False,
    ),
}


@pytest.mark.parametrize(("objects", "clears"), NODES.values(), ids=list(NODES))
def test_a_new_node_clears_the_gate_if_it_would_hold_a_pod(objects, clears):
    policy = Policy().show(*stock_out()).wait(121).show(*stock_out(stuck=0), objects).wait(10)
    assert (gate_of(policy) is None) == clears


def test_retries_try_one_replica_and_double_from_five_minutes_to_thirty():
    policy, waits = Policy().show(*stock_out()).wait(120), []
    for _ in range(5):
        waits.append(policy.gates["ray"]["a"].retry_at - policy.now)
        assert not policy.show(*stock_out(stuck=0)).wait(waits[-1] - 1).gates["ray"]["a"].probe
        assert policy.wait(1).gates["ray"]["a"].probe
        policy.show(*stock_out(stuck=1)).wait(120)
    assert waits == [300, 600, 1200, 1800, 1800]
    assert steps(policy) == ["raised"] + ["probing"] * 5
    assert steps(policy.show(*stock_out(stuck=0)).wait(1800).show(*stock_out(3, 0)))[-1] == "cleared"


def test_a_probe_that_no_work_wants_ends_in_a_lift():
    policy = Policy().show(*stock_out()).wait(121).show(*stock_out(stuck=0))
    assert steps(policy.wait(3 * 3600)) == ["raised", "probing"]
    assert steps(policy.wait(3600)) == ["raised", "probing", "lifted"]


def test_an_extension_that_knows_no_probes_gets_a_lift():
    released = {"annotations": {names.AUTOSCALER: '{"version": "0.1.0"}'}}
    policy = Policy().show(*stock_out(**released)).wait(121).show(*stock_out(stuck=0, **released))
    assert steps(policy.wait(301)) == ["raised", "lifted"]


def test_nodes_that_go_during_a_stock_out_are_not_waited_for_again():
    policy = Policy().show(*stock_out()).wait(121).show(*stock_out(0, 0)).wait(10)
    assert gate_of(policy.show(*stock_out(0, 2)).wait(3)) == (NO_CAPACITY, 0)


def both(quota, placed, admitted, asked):
    held, wanted = {"a": admitted, "b": 0}, {"a": asked, "b": 0} if asked > admitted else None
    return queue(a=quota, b=9), ray(asked), slices(held, wanted), workers(placed, admitted - placed)


def test_with_two_causes_the_lower_allowance_wins_and_each_ends_for_its_own_reason():
    policy = Policy().show(*both(quota=4, placed=2, admitted=4, asked=6))
    assert gate_of(policy) == (QUOTA_EXCEEDED, 4)
    assert gate_of(policy.wait(121)) == (NO_CAPACITY, 2)
    assert policy.gates["ray"]["a"].reasons == (NO_CAPACITY, QUOTA_EXCEEDED)
    stored = policy.gates["ray"]
    assert parse_gates(format_gates(stored)) == stored

    policy.memory = Memory()
    assert gate_of(policy.show(*both(quota=4, placed=4, admitted=4, asked=6))) == (QUOTA_EXCEEDED, 4)

    policy = Policy().show(*both(quota=4, placed=2, admitted=4, asked=6)).wait(121)
    policy.show(*both(quota=9, placed=2, admitted=4, asked=4)).wait(5)
    assert policy.gates["ray"]["a"].reasons == (NO_CAPACITY,)
    assert not policy.gates["ray"]["a"].is_kueues


EQUAL = [group("a", 4), group("b", 0)]
CHOICES = {
    "equal priorities": (cluster(*EQUAL), False),
    "named": (cluster(*EQUAL, annotations={names.CAUSES: " nocapacity ,QuotaExceeded"}), True),
    "left out": (ray(4, annotations={names.CAUSES: "QuotaExceeded"}), False),
    "misspelt, so as by default": (ray(4, annotations={names.CAUSES: "StockOut"}), True),
}


@pytest.mark.parametrize(("chosen", "gated"), CHOICES.values(), ids=list(CHOICES))
def test_which_clusters_a_stock_out_gates(chosen, gated):
    quota, _, *rest = stock_out()
    assert bool(Policy().show(quota, chosen, *rest).wait(200).allowances()) == gated


def test_a_bad_list_of_causes_is_named():
    policy = Policy().show(*stock_out(annotations={names.CAUSES: "StockOut"}))
    assert policy.notices[notices.INVALID_VALUE].startswith(f"{names.CAUSES}: 'StockOut' is not a cause")


def test_turning_a_cause_off_takes_its_gate_away():
    off = {names.CAUSES: "QuotaExceeded"}
    assert steps(Policy().show(*stock_out()).wait(121).show(*stock_out(annotations=off))) == [
        "raised",
        "cleared",
    ]


def test_a_cause_of_another_version_stands_until_its_retry():
    gates = {"a": Gate(2, "FromTheFuture", T0, T0 + 60)}
    policy = Policy().show(*stock_out(stuck=0, gates=gates))
    assert (steps(policy.wait(59)), steps(policy.wait(2))) == ([], ["lifted"])


def checked(passed, check=None, **changes):
    """Pod mode: two pods run, and a third has quota."""
    *made, last = pod_workloads("a", admitted=3)
    admitted = {"status": {"conditions": [{"type": "Admitted", "status": "True"}]}}
    state = {"status": {"admissionChecks": [{"name": "nodes", **(check or {"state": "Pending"})}]}}
    last = merged(merged(last, admitted if passed else state), changes)
    return queue(a=9, b=9), ray(3, queue="main"), made, last


REJECTED = {
    "spec": {"active": False},
    "status": {
        "admission": None,
        "conditions": [{"type": "Evicted", "status": "True", "reason": "DeactivatedDueToAdmissionCheck"}],
    },
}
CHECKS = {
    "pending": (checked(False), 600),
    "Retry": (checked(False, {"state": "Retry"}), 0),
    "pending again after a Retry": (checked(False, {"state": "Pending", "retryCount": 1}), 0),
    "Rejected": (checked(False, **REJECTED), 0),
}


@pytest.mark.parametrize(("objects", "wait"), CHECKS.values(), ids=list(CHECKS))
def test_an_admission_check_gates_until_it_passes(objects, wait):
    policy = Policy().show(*objects)
    assert bool(gate_of(policy.wait(max(0, wait - 1)))) == (wait == 0)
    assert gate_of(policy.wait(1)) == (ADMISSION_CHECK_FAILED, 2)
    assert steps(policy.wait(100).show(*checked(True))) == ["raised", "cleared"]


def test_a_rejected_pod_that_stays_does_not_keep_the_retry_away():
    assert steps(Policy().show(*checked(False, **REJECTED)).wait(301)) == ["raised", "probing"]


@pytest.mark.parametrize("rejected", [0, 1])
def test_a_pod_whose_check_is_not_listed_yet_has_not_passed_it(rejected):
    """Kueue reserves the quota first, and only then lists the checks of that flavor."""
    held = pods("a", 1 + rejected, gated=True)
    reserved = [
        workload(f"wl-{uid}", {"main": 1}, admitted=True, pools={"main": "a"}, owner=("Pod", uid))
        for uid in (pod["metadata"]["uid"] for pod in held)
    ]
    reserved[1:] = [merged(each, REJECTED) for each in reserved[1:]]
    policy = Policy().show(*checked(False, {"state": "Retry"}))
    running = pod_workloads("a", admitted=2)
    policy.show(queue(a=9, b=9), ray(3 + rejected, queue="main"), running, held, reserved)
    assert (gate_of(policy), steps(policy)) == ((ADMISSION_CHECK_FAILED, 2), ["raised"])


def test_two_slow_causes_at_one_allowance_share_a_probe():
    failed = Gate(2, ADMISSION_CHECK_FAILED, T0, T0 + 300)
    gates = {"a": Gate(2, NO_CAPACITY, T0, T0 + 300, also=(failed,))}
    policy = Policy().show(*stock_out(stuck=0, gates=gates)).wait(301)
    assert policy.gates["ray"]["a"].probe
    assert not policy.show(*checked(False, {"state": "Retry"})).gates["ray"]["a"].probe
    assert gate_of(policy.show(*stock_out(stuck=0)).wait(9 * 3600)) is None


def test_an_event_does_not_hold_a_group_at_more_replicas_than_it_has():
    gates = {"a": Gate(2, NO_CAPACITY, T0, T0 + 300, also=(Gate(4, ADMISSION_CHECK_FAILED, T0, T0 + 300),))}
    view = view_of(*stock_out(3, 0, gates=gates))
    (decision,) = decide(view, whole_view(view), Memory(), T0, ONE_LOOK).decisions
    assert decision.changes[0].notice.note.startswith("Group a may have at most 4 replicas: an admission")


def test_a_pending_check_on_a_slice_gates_only_the_group_that_grew():
    (grown,) = slices({"a": 4, "b": 1})
    grown["status"]["admissionChecks"] = [{"name": "nodes", "state": "Pending"}]
    running = workers(2), pods("a", 2, gated=True), pods("b", 1, gated=False)
    both_groups = cluster(group("a", 4, priority=10), group("b", 1))
    assert Policy().show(queue(a=9, b=9), both_groups, grown, *running).wait(601).allowances() == {"a": 2}


FOR_A = "couldn't assign flavors to pod set a: "
NUMBERS = {
    "topology, with a number": (FOR_A + 'topology "t" allows to fit only 3 out of 8 pod(s)', 2, 4),
    "topology, with no place": (FOR_A + 'topology "t" doesn\'t allow to fit any of 8 pod(s)', 2, 1),
    "fair sharing": (FOR_A + "insufficient unused quota for cpu in flavor a, 1500m more needed", 15, 7),
    "fair sharing, where all is taken": (
        FOR_A + "insufficient unused quota for cpu in flavor a, 8 more needed",
        15,
        5,
    ),
    "no number": ('Flavor "spot" does not support TopologyAwareScheduling', 15, 5),
}


def disagreeing(asked, verdict="no", quota=99):
    return queue(a=quota), cluster(group("a", asked)), slices({"a": 1}, {"a": asked}, verdict=verdict)


@pytest.mark.parametrize(("verdict", "wait", "allow"), NUMBERS.values(), ids=list(NUMBERS))
def test_a_slice_that_kueue_refuses_anyway_asks_for_what_kueue_says_or_for_half(verdict, wait, allow):
    policy = Policy().show(*disagreeing(9, verdict))
    assert gate_of(policy.wait(wait - 0.1)) is None
    assert gate_of(policy.wait(0.2)) == (KUEUE_DISAGREES, allow)


def test_a_number_counts_though_kueue_writes_over_it():
    view = view_of(*disagreeing(9, NUMBERS["topology, with a number"][0]))
    view.add(disagreeing(9, "couldn't assign flavors to pod set head: no match")[-1][-1])
    (decision,) = decide(view, whole_view(view), Memory(), T0, ONE_LOOK).decisions
    assert decision.gates["a"].allow == 4


def test_a_workload_that_is_evicted_does_not_go_on_with_the_clocks_of_its_first_wait():
    def scene(**more):
        return queue(a=9), cluster(group("a", 2)), workload("w", counts, owner=("RayCluster", "ray"), **more)

    counts = {"head": 1, "a": 2}
    policy = Policy().show(*scene(verdict="no")).wait(1).show(*scene(admitted=True)).wait(3600)
    evicted = {"type": "Evicted", "status": "True", "lastTransitionTime": format_time(policy.now)}
    again = {"conditions": [evicted, {"type": "QuotaReserved", "status": "False", "reason": "Pending"}]}
    assert gate_of(policy.show(*scene(status=again)).wait(14)) is None
    assert gate_of(policy.wait(2))[0] == KUEUE_DISAGREES


def test_it_asks_for_less_and_less_before_it_gives_up():
    policy, tried = Policy().show(*disagreeing(9)).wait(15), []
    while (allow := policy.allowances()["a"]) > 1:
        tried.append(allow)
        policy.show(*disagreeing(allow)).wait(2)
    assert tried == [5, 3, 2]


OTHERS_FAULT = {
    "its quota is short": (1, "no"),
    "Kueue names it": (
        9,
        'couldn\'t assign flavors to pod set b: topology "t" allows to fit only 1 out of 3 pod(s)',
    ),
}


@pytest.mark.parametrize(("quota", "verdict"), OTHERS_FAULT.values(), ids=list(OTHERS_FAULT))
def test_a_refusal_for_another_group_does_not_lower_the_allowance(quota, verdict):
    trimmed = cluster(group("a", 5), group("b", 3), gates={"a": Gate(5, KUEUE_DISAGREES, T0, T0 + 60)})
    asked = slices({"a": 1, "b": 0}, {"a": 5, "b": 3}, verdict=verdict)
    assert Policy().show(queue(a=99, b=quota), trimmed, asked).wait(10).allowances() == {"a": 5, "b": 1}


def test_with_nobody_to_trim_the_slice_it_ends_at_what_is_admitted():
    assert gate_of(Policy().show(*disagreeing(9)).wait(61)) == (KUEUE_DISAGREES, 1)


def test_a_disagreement_does_not_stick_once_the_quota_is_short():
    policy = Policy().show(*disagreeing(9)).wait(61)
    assert gate_of(policy.show(*disagreeing(9, quota=3))) == (QUOTA_EXCEEDED, 3)
    assert gate_of(policy.show(queue(a=9), cluster(group("a", 3)), slices({"a": 3})).wait(1)) is None
