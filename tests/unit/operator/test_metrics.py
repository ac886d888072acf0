"""How the causes of a gate are counted."""

from dataclasses import replace

from scalegate.contract.gates import NO_CAPACITY, QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED, Gate
from scalegate.model.clusters import parse_cluster
from scalegate.operator.metrics import Metrics
from scalegate.policy.allocation import Allocation
from scalegate.policy.decide import Decision
from scalegate.policy.gates import Change, Step
from tests.support.objects import T0, cluster, group

RAY = parse_cluster(cluster(group("reserved", 5)))
FULL = Gate(3, QUOTA_EXCEEDED, T0, T0 + 60)


def after(*gates):
    """The metrics once the group has had these gates, one after the other."""
    metrics, before = Metrics(), None
    allocation = Allocation(group=RAY.groups[0], queue="main", held=0, granted=0, asked=5)
    for gate in gates:
        change = Change("reserved", Step.ADJUSTED, before, gate)
        decision = Decision(RAY, {"reserved": gate} if gate else {}, [change], [allocation], [])
        metrics.show(decision)
        metrics.count_changes(decision, 0, T0)
        before = gate
    samples = [sample for family in metrics.registry.collect() for sample in family.samples if sample.value]
    return lambda name: {s.labels.get("reason"): s.value for s in samples if s.name == f"scalegate_{name}"}


def test_a_group_with_two_causes_counts_once_and_shows_both():
    read = after(FULL, replace(FULL, allow=1, reason=NO_CAPACITY, also=(FULL,)))
    assert read("gated_groups") == {NO_CAPACITY: 1}
    assert read("gate_causes") == read("gates_raised_total") == {NO_CAPACITY: 1, QUOTA_EXCEEDED: 1}
    assert read("replicas_held_back") == {None: 4}


def test_only_the_counter_remembers_a_gate_that_has_ended():
    read = after(replace(FULL, reason=RESOURCE_QUOTA_EXCEEDED), None)
    assert read("gated_groups") == read("gate_causes") == {}
    assert read("gates_raised_total") == {RESOURCE_QUOTA_EXCEEDED: 1}


def test_a_made_up_reason_never_becomes_a_label():
    read = after(replace(FULL, reason="anything", also=(replace(FULL, reason="else"),)))
    assert read("gated_groups") == read("gate_causes") == read("gates_raised_total") == {QUOTA_EXCEEDED: 1}
