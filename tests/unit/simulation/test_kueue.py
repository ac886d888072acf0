"""The model of Kueue's admission. tests/e2e/test_simulated_scenes.py holds it against Kueue itself."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.model.workloads import PodSet
from scalegate.policy.verdict import Verdict, is_fresh, read_verdict
from scalegate.quota.ledger import Ledger
from scalegate.simulation.kueue import Evicted, Job, Kueue, unmodelled
from tests.support.objects import obj, queue, template, view_of
from tests.support.seeded import seeded

COHORT = {"cohortName": "all"}
OWN = {"withinClusterQueue": "LowerPriority"}
RECLAIMS = {"reclaimWithinCohort": "Any"}
TO_BORROW = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}


def shape(pool):
    """The pool `any` selects no flavor."""
    spec = template(pool)["spec"]
    return parse(PodShape, spec | {"nodeSelector": {}} if pool == "any" else spec)


def line(name, preemption=None, *, cpus=4, **spec):
    return queue(name, a=cpus, spec={**COHORT, "preemption": preemption, **spec})


class Driven:
    """Each call is a second after the last, and lets Kueue finish unless it says `together`."""

    def __init__(self, *objects):
        self.view = view_of(*objects)
        self.kueue = Kueue(self.view)
        self.now = 0
        self.evicted = []
        self.names = []

    def submit(self, name, queue="main", priority=0, kind="RayCluster", together=False, **counts):
        sets = tuple(PodSet(name=pool, count=count, shape=shape(pool)) for pool, count in counts.items())
        self.names.append(name)
        job = Job(name, kind, "team", name, ("team", queue), sets, priority, elastic=kind == "RayCluster")
        self.kueue.submit(job, self.now)
        return self if together else self.run()

    def resize(self, name, together=False, **counts):
        self.kueue.resize(name, counts, self.now)
        return self if together else self.run()

    def finish(self, name):
        self.kueue.finish(name)
        return self.run()

    def change(self, objects):
        for each in objects:
            self.view.add(each)
        self.kueue.quota_changed(self.now)
        return self.run()

    def run(self):
        self.evicted += [each for each in self.kueue.schedule(self.now) if isinstance(each, Evicted)]
        self.now += 1
        return self

    @property
    def granted(self):
        return {name: sum(counts.values()) for name in self.names if (counts := self.kueue.granted(name))}

    def waiting(self, name):
        return next(each for each in self.view.owned_by[name] if each.pending)


def test_priority_goes_first_and_then_age():
    kueue = Driven(line("main")).submit("full", a=4).submit("old", a=2).submit("new", a=2)
    assert kueue.submit("urgent", priority=1, a=2).finish("full").granted == {"urgent": 2, "old": 2}


@pytest.mark.parametrize(("strategy", "granted"), [("BestEffortFIFO", 1), ("StrictFIFO", None)])
def test_only_a_strict_queue_keeps_a_small_workload_behind_a_large_one(strategy, granted):
    kueue = Driven(line("main", queueingStrategy=strategy)).submit("first", a=3).submit("large", a=2)
    assert kueue.submit("small", a=1).granted.get("small") == granted
    assert kueue.finish("first").granted == {"large": 2, "small": 1}


def test_a_queue_within_its_own_quota_goes_before_an_older_borrower_of_higher_priority():
    kueue = Driven(line("main"), line("other")).submit("full", a=8)
    kueue.submit("borrower", priority=9, a=6).submit("owner", "other", a=4)
    assert kueue.finish("full").granted == {"owner": 4}


@pytest.mark.parametrize(
    ("fungibility", "flavor"),
    [({}, "a"), ({"whenCanBorrow": "TryNextFlavor"}, "b")],
    ids=["stops", "goes on"],
)
def test_a_flavor_that_must_be_borrowed(fungibility, flavor):
    main = queue(head=0, a=1, b=4, spec={**COHORT, "flavorFungibility": fungibility})
    kueue = Driven(main, queue("other", head=0, a=4, spec=COHORT)).submit("job", any=3)
    assert kueue.kueue.usage("job") == {(flavor, "cpu"): 3000}


@pytest.mark.parametrize(
    ("fungibility", "granted"),
    [({}, {"low": 4, "high": 4}), ({"whenCanPreempt": "MayStopSearch"}, {"high": 4})],
    ids=["goes on", "stops"],
)
def test_a_flavor_that_must_be_preempted_for(fungibility, granted):
    kueue = Driven(queue(head=0, a=4, b=4, spec={"preemption": OWN, "flavorFungibility": fungibility}))
    assert kueue.submit("low", a=4).submit("high", priority=1, any=4).granted == granted


# A row is main's policy, the queue and CPUs of a job of priority 0, those that main then asks for at priority
# 1, and whether it gets them. Each queue has 4.
PREEMPTIONS = {
    "never by default": (None, "other", 8, 2, False),
    "within the queue": (OWN, "main", 8, 2, True),
    "from a borrower": (RECLAIMS, "other", 8, 4, True),
    "not in order to borrow": (RECLAIMS, "other", 8, 5, False),
    "unless that is allowed": (TO_BORROW, "other", 8, 5, True),
    "never from a queue within its quota": (TO_BORROW, "other", 4, 5, False),
}


@pytest.mark.parametrize(("policy", "where", "held", "asked", "wins"), PREEMPTIONS.values(), ids=PREEMPTIONS)
def test_preemption(policy, where, held, asked, wins):
    kueue = Driven(line("main", policy), line("other")).submit("low", where, a=held)
    kueue.submit("high", priority=1, a=asked)
    assert kueue.granted == ({"high": asked} if wins else {"low": held})
    assert kueue.evicted == [Evicted("low", "Preempted", "high")] * wins
    assert kueue.finish("high").granted == {"low": held}


def test_a_preempted_pod_is_gone_and_a_preempted_cluster_says_by_whom():
    kueue = Driven(line("main", OWN)).submit("pod", kind="Pod", a=1).submit("ray", a=3)
    kueue.submit("high", priority=1, a=4)
    assert not kueue.view.owned_by["pod"]
    assert kueue.view.preemptor(kueue.waiting("ray").eviction) == "RayCluster team/high"


def test_a_slice_is_all_or_nothing_and_holds_a_shrink_back():
    kueue = Driven(queue(a=4, b=4)).submit("ray", a=2, b=2).resize("ray", a=5, b=3)
    assert read_verdict(kueue.waiting("ray")) is Verdict.REFUSED
    assert kueue.resize("ray", b=0).kueue.granted("ray") == {"a": 2, "b": 2}
    assert is_fresh(kueue.waiting("ray"))
    assert kueue.resize("ray", a=4).kueue.granted("ray") == {"a": 4, "b": 0}
    assert len(kueue.view.owned_by["ray"]) == 1


def test_a_slice_keeps_the_flavor_that_it_got_with_no_pods():
    kueue = Driven(queue(head=0, a=1, b=8)).submit("ray", any=0).resize("ray", any=2)
    assert kueue.granted == {"ray": 0}


@pytest.mark.parametrize(("first", "granted"), [(4, {"high": 4, "ray": 4}), (3, {"high": 4})])
def test_a_preempted_cluster_takes_another_flavor_only_if_it_has_never_grown(first, granted):
    kueue = Driven(queue(head=0, a=4, b=4, spec={"preemption": OWN})).submit("ray", any=first)
    assert kueue.resize("ray", any=4).submit("high", priority=1, a=4).granted == granted


def test_a_cluster_that_is_preempted_while_its_next_slice_waits_runs_on_and_needs_its_whole_size():
    kueue = Driven(line("main", OWN)).submit("ray", a=4).resize("ray", a=5).submit("high", priority=1, a=1)
    assert kueue.evicted == [Evicted("ray", "Preempted", "high", runs_on=True)]
    assert kueue.resize("ray", a=4).granted == {"high": 1}
    assert kueue.resize("ray", a=3).granted == {"high": 1, "ray": 3}


@pytest.mark.parametrize(("together", "second"), [(False, 2), (True, 5)], ids=["in turn", "in one cycle"])
def test_slices_that_each_fit_alone_both_get_in_if_one_cycle_judges_them(together, second):
    kueue = Driven(line("main"), line("other")).submit("one", a=2).submit("two", "other", a=2)
    kueue.resize("one", together, a=5).resize("two", a=5)
    assert kueue.granted == {"one": 5, "two": second}
    assert kueue.kueue.over_admissions == together


def test_new_workloads_in_one_cycle_do_not_overdraw():
    kueue = Driven(line("main"), line("other")).submit("one", together=True, a=5).submit("two", "other", a=5)
    assert kueue.granted == {"one": 5}


def test_a_cut_in_quota_stops_nothing_and_a_rise_admits():
    kueue = Driven(line("main")).submit("ray", a=4).submit("next", a=1)
    assert kueue.change(line("main", cpus=1)).granted == {"ray": 4}
    assert kueue.change(line("main", cpus=5)).granted == {"ray": 4, "next": 1}


@pytest.mark.parametrize(("policy", "granted"), [("Hold", {"ray": 1}), ("HoldAndDrain", {})])
def test_a_stopped_queue(policy, granted):
    kueue = Driven(line("main")).submit("ray", a=1).change(line("main", stopPolicy=policy))
    assert kueue.submit("next", a=1).granted == granted
    assert kueue.kueue.why_waiting("next").startswith("ClusterQueue main is stopped")
    assert kueue.change(line("main")).granted == {"ray": 1, "next": 1}


def test_a_namespace_that_the_queue_does_not_select_is_told_so_until_it_does():
    others = {"matchLabels": {"kubernetes.io/metadata.name": "others"}}
    kueue = Driven(line("main", namespaceSelector=others)).submit("ray", a=5)
    assert read_verdict(kueue.waiting("ray")) is Verdict.MISCONFIGURED
    assert read_verdict(kueue.change(line("main")).waiting("ray")) is Verdict.REFUSED


def test_a_refusal_names_each_flavor_that_was_tried_for_the_pod_set_that_is_short():
    kueue = Driven(queue(head=0, a=4, b=8)).submit("ray", any=9).kueue
    assert re.findall(r"flavor (\w+), (\d) more", kueue.why_waiting("ray")) == [
        ("head", "9"),
        ("a", "5"),
        ("b", "1"),
    ]


POLICIES = st.sampled_from([None, OWN, RECLAIMS, OWN | TO_BORROW])
STRATEGIES = st.sampled_from(["BestEffortFIFO", "StrictFIFO"])
MOVES = st.tuples(st.integers(0, 8), st.none() | st.integers(0, 7), st.integers(0, 2))


@seeded(150)
@given(st.lists(st.tuples(POLICIES, STRATEGIES), min_size=3, max_size=3), st.lists(MOVES, min_size=8))
def test_the_view_always_shows_what_is_granted_and_all_of_it_comes_back(policies, moves):
    lines = [line(f"q{n}", policy, queueingStrategy=order) for n, (policy, order) in enumerate(policies)]
    kueue = Driven(*lines)
    for number, size, priority in moves:
        name = f"job{number}"
        if size is None:
            kueue.finish(name)
        elif kueue.view.owned_by[name]:
            kueue.resize(name, a=size)
        else:
            kueue.submit(name, f"q{number % 3}", priority, head=1, a=size)
        used = sum(Ledger(kueue.view).used(each, ("a", "cpu")) for each in kueue.view.queues)
        assert used == 1000 * sum(count - 1 for count in kueue.granted.values())
        assert used <= 12_000 or kueue.kueue.over_admissions
    for name in kueue.names:
        kueue.finish(name)
    assert not list(kueue.view.workloads)
    assert kueue.submit("all", "q0", a=12).granted == {"all": 12}


LEFT_OUT = {
    "fair sharing": obj("Cohort", "all", {"fairSharing": {"weight": 2}}),
    "admission fair sharing": obj(
        "ClusterQueue", "q", {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
    ),
    "admission checks": obj("ClusterQueue", "q", {"admissionChecksStrategy": {"admissionChecks": [{}]}}),
    "topology-aware scheduling": obj("ResourceFlavor", "racks", {"topologyName": "default"}),
    "a maximum execution time": obj("RayJob", "j", {}, labels={"kueue.x-k8s.io/max-exec-time-seconds": "9"}),
}


@pytest.mark.parametrize(("feature", "manifest"), LEFT_OUT.items(), ids=LEFT_OUT)
def test_what_is_not_modelled_gets_a_note(feature, manifest):
    (note,) = unmodelled([*line("main", OWN | TO_BORROW), manifest])
    assert f"leaves out {feature} ({manifest['kind']} {manifest['metadata']['name']})" in note


@pytest.mark.parametrize(("section", "notes"), [(None, 0), ({}, 1), ({"enable": False}, 0)])
def test_fair_sharing_needs_no_weights_so_kueues_configuration_is_read_too(section, notes):
    assert len(unmodelled([], parse(KueueConfig, {"fairSharing": section}))) == notes
