"""The pure decision. A group is spelled as its replicas, with a letter for each host's stage."""

import itertools

import hypothesis
import pytest
from hypothesis import strategies as st

from scalegate.autoscaler.caps import Group, Stage, Worker, cap
from scalegate.autoscaler.decision import Need, withdrawals
from tests.support.seeded import seeded

# queued requested held starting idle draining busy, and u for one that is starting without a node
STAGES = dict(zip("qrhsidb", Stage, strict=True)) | {"u": Stage.STARTING}


def group(replicas, allow=None, name="a", overdue=False, **fields):
    """`group("b h h")` has workers a0, a1 and a2. Only pods know their replica."""
    hosts = [(f"replica{n}", letter) for n, replica in enumerate(replicas.split()) for letter in replica]
    workers = tuple(
        Worker(
            f"{name}{n}",
            STAGES[letter],
            "" if letter in "qr" else replica,
            overdue and letter == "h",
            unscheduled=letter == "u",
        )
        for n, (replica, letter) in enumerate(hosts)
    )
    return Group(name, workers, allow, **fields)


def need(useful="", gang="", launches=False, **waiting):
    return Need(frozenset(useful.split()), launches, waiting, frozenset(gang.split()))


CAPS = {
    "no gate": (group("b h h"), None, None, ""),
    "allow counts running replicas": (group("b h h", 2), 2, 2, "a2"),
    "room to launch": (group("b", 3), 3, 3, ""),
    "never below what is admitted": (group("b i s h", 1), 3, 3, "a3"),
    "never below minReplicas": (group("h h h", 0, min_replicas=2), 2, 2, "a2"),
    "the furthest along are kept": (group("q r h", 1), 1, 1, "a0 a1"),
    "whole replicas": (group("bb hh hh", 2, hosts=2), 2, 4, "a4 a5"),
    "half admitted is not admitted": (group("bb sh", 1, hosts=2), 1, 2, "a2 a3"),
    "half admitted goes before held": (group("hh sh", 1, hosts=2), 1, 2, "a0 a1"),
    "a half with work counts, but not its held host": (group("bb bh", 1, hosts=2), 2, 3, "a3"),
    "a half with work and room for the rest": (group("bh", 1, hosts=2), 1, 2, ""),
    "a pod still to come joins its replica": (group("hh hr", 1, hosts=2), 1, 2, "a2 a3"),
    "pods without a node are surplus": (group("b s u u", 1, other_cause=True), 2, 2, "a2 a3"),
    "unless they are allowed": (group("b u u", 2, other_cause=True), 2, 2, "a2"),
    "no demand counts on the probe": (group("b u", 1, other_cause=True, probe=True), 1, 1, "a1"),
    "nor takes its place": (group("b", 1, other_cause=True, probe=True), 1, 1, ""),
    "nor on minReplicas without nodes": (group("u u", 0, other_cause=True, min_replicas=2), 2, 0, "a0 a1"),
    "a half with a node counts, but not its other host": (
        group("iu", 0, other_cause=True, hosts=2),
        1,
        1,
        "a1",
    ),
}


@pytest.mark.parametrize(("given", "replicas", "workers", "hidden"), CAPS.values(), ids=list(CAPS))
def test_cap(given, replicas, workers, hidden):
    capped = cap(given)
    assert (capped.replicas, capped.max_workers, capped.hidden) == (replicas, workers, set(hidden.split()))


@pytest.mark.parametrize(
    ("given", "asked", "want"),
    [
        (group("b"), 3, 3),
        (group("", hosts=4), 1, 4),
        (group("", hosts=4), 5, 8),
        (group("b", 1, hosts=2), 1, 1),
    ],
)
def test_launches_are_whole_replicas_within_the_cap(given, asked, want):
    assert cap(given).whole_launch(asked, max_workers=8) == want


def test_hosts_without_a_replica_label_are_paired_by_stage():
    workers = tuple(Worker(str(n), STAGES[letter]) for n, letter in enumerate("hbhb"))
    assert cap(Group("a", workers, allow=0, hosts=2)).hidden == {"0", "2"}


# groups, need, then what goes now in elastic mode and in pod mode
WITHDRAWALS = {
    "another group takes it": ([group("h h", 0)], need(launches=True), "a0 a1", "a0 a1"),
    "another group takes a part": ([group("h h", 0)], need(launches=True, a=1), "a0 a1", "a1"),
    "Kueue may admit either pod": ([group("h h", 1)], need("a0", launches=True), "a1", ""),
    "but not after so long": ([group("h h", 1, overdue=True)], need("a0", launches=True), "a1", "a1"),
    "nothing to gain": ([group("b h h", 1)], need(a=2), "", ""),
    "it blocks the part that fits": ([group("h h h", 1)], need("a0", a=2), "a1 a2", ""),
    "it blocks another group": ([group("h", 0), group("h", name="b")], need("b0", a=1), "a0", ""),
    "every group is short": ([group("h", 0), group("h", 0, "b")], need(a=1, b=1), "", ""),
    "the demand is gone": ([group("b h h", 2)], need(), "a1 a2", "a1 a2"),
    "some of it is gone": ([group("h h h", 0)], need(a=2), "a2", "a2"),
    "minReplicas needs no demand": ([group("h h", 0, min_replicas=1)], need(), "a1", "a1"),
    "queued instances have no place to keep": ([group("h q", 0)], need(a=2), "a1", "a1"),
    "requested ones wait for their pod": ([group("h r", 0)], need(), "a0", "a0"),
    "a slow start is left alone": ([group("s s", 0)], need(), "", ""),
    "no gate, just held": ([group("h")], need(), "", ""),
    "no gate, long held, no demand": ([group("h h", overdue=True)], need("a0"), "a1", "a1"),
    "a gang stays whole": ([group("h h h", 2)], need(gang="a", a=1), "", ""),
    "also before its last pod exists": ([group("h h r", 2)], need(gang="a", a=1), "", ""),
    "a gang makes way whole": ([group("h h h", 2)], need(gang="a", launches=True, a=1), "a0 a1 a2", ""),
    "a gang keeps no part that would be admitted": ([group("h h", 2)], need(gang="a"), "a0 a1", "a0 a1"),
    "a half replica takes the queue with it": (
        [group("sh hh", 0, hosts=2)],
        need(a=4),
        "a0 a1 a2 a3",
        "a0 a1 a2 a3",
    ),
    "a running half is drained first": ([group("ih", 0, hosts=2)], need(), "a0", "a0"),
    "and waited for": ([group("dh", 0, hosts=2)], need(), "", ""),
    "a half with work stays": ([group("bh", 0, hosts=2)], need(launches=True), "", ""),
    "no node, and another group takes it": (
        [group("s u", 0, other_cause=True)],
        need(launches=True),
        "a1",
        "a1",
    ),
    "no node holds up no slice": ([group("u", 0, other_cause=True)], need(launches=True, a=1), "", ""),
    "nor does it wait for one": (
        [group("u", 1, other_cause=True), group("h", 0, "b")],
        need("a0", b=1),
        "",
        "",
    ),
    "a half with a node stays": ([group("su uu", 0, other_cause=True, hosts=2)], need(), "a2 a3", "a2 a3"),
    "no pod, no place to keep": ([group("b r r", 1, other_cause=True)], need(a=2), "a1 a2", "a1 a2"),
    "but minReplicas stay": ([group("r r", 0, other_cause=True, min_replicas=1)], need(), "a1", "a1"),
    "the probe stays": ([group("u u", 0, other_cause=True, probe=True)], need(launches=True), "a1", "a1"),
    "unless its slice holds up demand": (
        [group("h", 0, other_cause=True, probe=True)],
        need(launches=True),
        "a0",
        "",
    ),
}


def ended(groups, wanted, **facts):
    found = withdrawals([cap(each) for each in groups], wanted, **facts)
    return " ".join(sorted(worker.id for each in found for worker in each.now + each.podless))


@pytest.mark.parametrize(("groups", "wanted", "elastic", "pods"), WITHDRAWALS.values(), ids=list(WITHDRAWALS))
def test_withdrawals(groups, wanted, elastic, pods):
    assert ended(groups, wanted, elastic=True, shrunk=False) == elastic
    assert ended(groups, wanted, elastic=False, shrunk=False) == pods


@pytest.mark.parametrize(("elastic", "want"), [(True, "a0"), (False, "")])
def test_only_a_slice_holds_up_a_shrink(elastic, want):
    assert ended([group("h", 0)], need(a=1), elastic=elastic, shrunk=True) == want


def test_no_input_costs_an_admitted_replica_or_work():
    seen = []

    @seeded(100)
    @hypothesis.given(st.data(), st.integers(1, 3), st.integers(0, 3))
    def check(data, hosts, waiting):
        replica = st.lists(st.sampled_from("hhhqrsidb"), min_size=hosts, max_size=hosts).map("".join)
        replicas = " ".join(data.draw(st.lists(replica, max_size=5)))
        useful = " ".join(f"a{n}" for n in data.draw(st.lists(st.integers(0, 14), max_size=5)))
        for allow in None, 0, 1, 3:
            given = group(replicas, allow, overdue=True, hosts=hosts)
            capped = cap(given)
            assert capped.max_workers is None or capped.max_workers >= len(given.workers) - len(capped.hidden)
            for gang, launches, elastic, shrunk in itertools.product(["", "a"], *[(False, True)] * 3):
                wanted = need(useful, gang, launches, a=waiting)
                for each in withdrawals([capped], wanted, elastic=elastic, shrunk=shrunk):
                    seen.append(each)
                    stages = {worker.stage for worker in each.replica.workers}
                    assert min(stages) <= Stage.HELD
                    assert Stage.BUSY not in stages
                    assert Stage.REQUESTED not in {worker.stage for worker in each.now}

    check()
    assert len(seen) > 1000


@seeded(300)
@hypothesis.given(
    st.data(), st.integers(1, 3), st.integers(0, 3), st.integers(0, 3), st.booleans(), st.booleans()
)
def test_under_the_other_causes_no_replica_with_a_node_goes(data, hosts, allow, least, probe, elastic):
    replicas = data.draw(st.lists(st.text("qrhuuusidb", min_size=hosts, max_size=hosts), max_size=6))
    made = group(" ".join(replicas), allow, hosts=hosts, min_replicas=least, other_cause=True, probe=probe)
    wanted = need(launches=data.draw(st.booleans()), a=data.draw(st.integers(0, 4)))
    capped = cap(made)
    found = withdrawals([capped], wanted, elastic=elastic, shrunk=False)
    assert not any(worker.has_node for each in found for worker in each.replica.workers)
    assert len({each.replica for each in found}) == len(found)
    before = len(capped.settled + capped.pending + capped.surplus)
    assert before - len(found) >= min(before, least)
    assert capped.max_workers >= len(made.workers) - len(capped.hidden)
