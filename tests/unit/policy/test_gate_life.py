"""What becomes of a gate over time."""

import pytest

from scalegate.contract import names
from scalegate.contract.gates import KUEUE_DISAGREES, QUOTA_EXCEEDED, Gate
from scalegate.policy import notices
from scalegate.policy.memory import Memory
from tests.support.objects import T0, Policy, cluster, group, pod_workloads, queue, slices, workload

GATE = Gate(2, QUOTA_EXCEEDED, T0, T0 + 60)


def refused(quota, held=0, asked=4, **more):
    return queue(a=quota), cluster(group("a", asked)), slices({"a": held}, {"a": asked}, **more)


def trimmed(quota, held=2, mode="elastic", hosts=1):
    if mode == "pod":
        ray = cluster(group("a", held, hosts=hosts, queue="main"), gates={"a": GATE})
        return queue(a=quota), ray, pod_workloads("a", admitted=held * hosts)
    return (
        queue(a=quota),
        cluster(group("a", held, hosts=hosts), gates={"a": GATE}),
        slices({"a": held * hosts}),
    )


def steps(policy):
    return [step for _, _, step in policy.steps]


@pytest.mark.parametrize("mode", ["elastic", "pod"])
@pytest.mark.parametrize(
    ("quota", "hosts", "clears"), [(2, 1, False), (3, 1, True), (5, 2, False), (6, 2, True)]
)
def test_it_clears_with_room_for_one_whole_replica_more(mode, quota, hosts, clears):
    assert steps(Policy().show(*trimmed(quota, mode=mode, hosts=hosts)).wait(30)) == ["cleared"] * clears


def test_room_that_is_gone_in_a_moment_clears_nothing():
    policy = Policy()
    for _ in range(20):
        policy.show(*trimmed(3)).wait(0.3).show(*trimmed(2)).wait(0.3)
    assert policy.steps == []


def test_a_waiting_workload_gets_freed_room_before_a_gate_does():
    assert Policy().show(*trimmed(3), workload("job", {"a": 1}, verdict="no")).wait(10).steps == []


def test_a_workload_that_kueue_never_admits_does_not_keep_the_room():
    assert steps(Policy().show(*trimmed(3), workload("job", {"a": 1}, verdict="no")).wait(17)) == ["cleared"]


def test_the_allowance_follows_the_room_while_pods_are_queued():
    policy = Policy().show(*refused(1))
    assert policy.show(*refused(3)).allowances() == {"a": 1}
    assert policy.wait(1).allowances() == {"a": 3}
    assert policy.show(*refused(2)).wait(2).allowances() == {"a": 2}
    assert policy.show(*refused(4)).wait(1).allowances() == {"a": 4}
    assert policy.show(*refused(5)).wait(1).allowances() == {}


def withdrawn_as_admitted(stage):
    """Of quota for two, one pod runs, one was withdrawn with quota, and the one that was kept is refused."""
    ray = cluster(group("a", 2, queue="main"), gates={"a": GATE})
    running, leaving, kept, *workloads = pod_workloads("a", admitted=2, waiting=1)
    leaving["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
    left = {"pod": [leaving, workloads[1]], "workload": [workloads[1]], "status": []}[stage]
    return queue(a=2, reserved={"a": 2}), ray, running, kept, workloads[0], workloads[2], left


def test_quota_that_a_withdrawn_pod_is_giving_back_does_not_lower_the_allowance():
    policy = Policy().show(*withdrawn_as_admitted("pod")).wait(10)
    policy.show(*withdrawn_as_admitted("workload")).wait(0.5).show(*withdrawn_as_admitted("status")).wait(1)
    assert policy.show(*trimmed(2, mode="pod")).wait(30).steps == []


@pytest.mark.parametrize(("stage", "seconds"), [("pod", 15), ("workload", 2)])
def test_quota_that_does_not_come_back_lowers_it_after_all(stage, seconds):
    assert Policy().show(*withdrawn_as_admitted(stage)).wait(seconds).allowances() == {"a": 1}


def test_a_status_that_is_ahead_of_the_workload_does_not_lower_the_allowance():
    policy = Policy().show(*refused(2))
    policy.show(queue(a=2, reserved={"a": 2}), *refused(2, asked=2)[1:]).wait(1)
    assert steps(policy.show(*trimmed(2)).wait(10)) == ["raised"]


def gated_at_zero(name, since, replicas=0):
    gate = Gate(0, QUOTA_EXCEEDED, T0 - since, T0 + 60)
    ray = cluster(group("a", replicas), name=name, gates={"a": gate})
    return [ray, *slices({"a": replicas}, owner=("RayCluster", name))]


def test_freed_room_goes_to_the_oldest_gate_and_the_others_never_notice():
    others = gated_at_zero("second", 5), gated_at_zero("third", 1)
    policy = Policy().show(queue(a=1), gated_at_zero("first", 9), *others).wait(6)
    policy.show(queue(a=1), gated_at_zero("first", 9, replicas=1), *others).wait(30)
    assert policy.steps == [("first", "a", "cleared")]


def test_room_that_the_first_does_not_want_clears_the_others_once():
    policy = Policy().show(queue(a=1), *(gated_at_zero(f"c{n}", 30 - n) for n in range(20))).wait(9)
    assert steps(policy) == ["cleared"] * 20


def crowd(quota, mode, asking, seen=None):
    """Twenty clusters with two replicas each. Some ask for five, and Kueue has `seen` that of some."""
    made = [queue(a=quota)]
    for number in range(20):
        name = f"c{number:02}"
        asks, shown = (name in each for each in (asking, asking if seen is None else seen))
        ray = group("a", 5 if asks else 2, queue="main" if mode == "pod" else None)
        made.append(cluster(ray, name=name, age=1000 - number))
        if mode == "pod":
            made.append(pod_workloads("a", admitted=2, waiting=3 * shown, of=name))
        else:
            made.append(slices({"a": 2}, {"a": 5} if shown else None, owner=("RayCluster", name)))
    return made


def invited(policy):
    return sorted(name for name, gates in policy.gates.items() if not gates)


def crowd_that_has_withdrawn(mode):
    policy = Policy().show(*crowd(40, mode, [f"c{number:02}" for number in range(20)]))
    assert invited(policy.show(*crowd(40, mode, [])).wait(5)) == []
    return policy


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_a_doubled_quota_invites_only_as_many_replicas_as_fit(mode):
    policy = crowd_that_has_withdrawn(mode)
    first = invited(policy.show(*crowd(80, mode, [])).wait(1))
    assert first == [f"c{number:02}" for number in range(14)], "thirteen get their three, and one gets one"
    # They ask, and it takes a while until Kueue has Workloads for that.
    assert invited(policy.show(*crowd(80, mode, first, seen=[])).wait(2)) == first
    assert invited(policy.show(*crowd(80, mode, first, seen=first[:7])).wait(2)) == first
    assert set(invited(policy.show(*crowd(80, mode, first)).wait(10))) <= set(first)


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_room_for_replicas_that_are_no_longer_wanted_goes_to_the_others_after_one_turn(mode):
    policy = crowd_that_has_withdrawn(mode)
    assert len(invited(policy.show(*crowd(80, mode, [])).wait(9))) == 20


def test_kueue_has_the_last_word():
    policy = Policy().show(*refused(9, held=1))
    assert policy.wait(14.9).allowances() == {}
    assert policy.wait(0.2).allowances() == {"a": 2}
    assert policy.gates["ray"]["a"].reason == KUEUE_DISAGREES
    assert policy.show(*refused(9, held=1, asked=2)).wait(2).allowances() == {"a": 1}
    assert policy.show(*trimmed(9, held=1)).wait(53).allowances() == {"a": 1}
    assert steps(policy.wait(10)) == ["raised", "adjusted", "lifted"]


def test_an_admission_ends_a_disagreement():
    policy = Policy().show(*refused(9, held=1)).wait(16)
    assert steps(policy.show(*trimmed(9, held=4))) == ["raised", "cleared"]


def test_new_counts_get_their_own_time_to_be_admitted():
    assert Policy().show(*refused(9)).wait(10).show(*refused(9, asked=5)).wait(10).steps == []


def test_a_disagreement_spares_the_group_that_kueue_does_not_name():
    verdict = "couldn't assign flavors to pod set b: topology doesn't allow to fit"
    both = cluster(group("a", 2), group("b", 2)), slices({"a": 0, "b": 0}, {"a": 2, "b": 2}, verdict=verdict)
    assert Policy().show(queue(a=9, b=9), *both).wait(16).allowances() == {"b": 0}


def test_failed_retries_double_up_to_ten_minutes():
    policy, waits = Policy(), []
    for _ in range(6):
        gate = policy.show(*refused(2, held=2)).gates["ray"]["a"]
        waits.append(gate.retry_at - policy.now)
        policy.show(*trimmed(2)).wait(waits[-1])
    assert waits == [60, 120, 240, 480, 600, 600]
    assert steps(policy) == ["raised", "lifted"] * 6


def test_a_gate_that_cleared_starts_over():
    policy = Policy().show(*refused(2)).wait(200).show(*trimmed(3)).wait(1).show(*refused(3))
    assert policy.gates["ray"]["a"].retry_at == policy.now + 60


def test_while_any_pods_are_queued_all_of_a_clusters_gates_are_renewed():
    ray = cluster(group("a", 2), group("b", 3), gates={"a": GATE})
    policy = Policy().show(queue(a=2, b=0), ray, slices({"a": 2, "b": 0}, {"a": 2, "b": 3})).wait(3600)
    assert policy.allowances() == {"a": 2, "b": 0}
    assert set(steps(policy)[1:]) == {"renewed"}
    assert all(gate.retry_at > policy.now for gate in policy.gates["ray"].values())


def test_a_restart_changes_nothing():
    policy = Policy().show(*refused(2)).show(*trimmed(2)).wait(10)
    policy.memory = Memory()
    assert steps(policy.wait(10)) == ["raised"]


def test_a_doubted_view_loosens_nothing_but_still_gates():
    policy = Policy()
    policy.trusted = False
    assert policy.show(*refused(2)).show(*trimmed(9)).wait(300).allowances() == {"a": 2}


@pytest.mark.parametrize(
    "ray",
    [
        cluster(group("a", 2), gates={"gone": GATE}),
        cluster(group("a", 2), gates={"a": GATE}, annotations={names.IGNORE: "true"}),
        cluster(group("a", 2), gates={"a": Gate(2, QUOTA_EXCEEDED, T0, T0 + 10**8)}),
    ],
    ids=["its group is gone", "the cluster is ignored", "an absurd retryAt"],
)
def test_a_gate_that_has_no_business_goes_at_once(ray):
    assert Policy().show(queue(a=2), ray, slices({"a": 2})).allowances() == {}


@pytest.mark.parametrize("key", [names.GATES, names.PRIORITIES, names.IDLE_SECONDS, names.AUTOSCALER])
def test_a_malformed_annotation_is_named_and_gating_goes_on(key):
    ray = cluster(group("a", 4), annotations={key: "{nonsense"})
    policy = Policy().show(queue(a=2), ray, slices({"a": 0}, {"a": 4}))
    assert policy.allowances() == {"a": 2}
    assert policy.notices[notices.INVALID_VALUE].startswith(key)
