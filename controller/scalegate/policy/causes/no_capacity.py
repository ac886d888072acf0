"""A stock-out: the group's pods have their quota, and the scheduler finds no node for them."""

from scalegate.contract.gates import NO_CAPACITY, Gate
from scalegate.model.nodes import NodeHint
from scalegate.model.pods import Pod
from scalegate.policy.causes.limit import Cause, Ended, GroupFacts, Limit
from scalegate.quota.node_fit import would_hold


def _assess(facts: GroupFacts, gate: Gate | None) -> Limit | Ended | None:
    allocation, timers = facts.allocation, facts.timers
    stuck = [pod for pod in allocation.pods if pod.unschedulable is not None]
    if not stuck:
        return _ended(facts, gate) or _limit(gate.allow, "no node was found for its pods") if gate else None

    # By our own clock, since the condition's lastTransitionTime includes the time spent gated.
    overdue = {pod.uid: pod for pod in stuck if facts.lasted(("no node", pod.uid), _wait(facts, pod))}
    awaited = [pod for pod in stuck if pod.uid not in overdue and _node_is_coming(facts, pod)]
    allow = allocation.replicas_of([*(pod for pod in allocation.pods if pod.scheduled), *awaited])
    if overdue:
        return _limit(allow, _evidence(facts, stuck, next(iter(overdue.values()))), waiting=True)
    if gate is None:
        return None
    # Nodes have gone since the gate was raised. The stock-out is known, so nobody waits for it again.
    lost = allow < gate.allow and facts.lasted("nodes lost", timers.verdict_grace)
    allow = allow if lost else max(gate.allow, allocation.scheduled)
    return _limit(allow, _evidence(facts, stuck, stuck[0]))


def _ended(facts: GroupFacts, gate: Gate) -> Ended | None:
    view, allocation = facts.view, facts.allocation
    if allocation.scheduled > gate.allow:
        return Ended("its pods got nodes")
    namespace, shape = facts.member.cluster.namespace, allocation.group.shape
    for node in view.nodes_ready_after(gate.since):
        # A node that came for other pods is given a moment to fill up.
        if would_hold(view, node, namespace, shape):
            settled = facts.lasted(("new node", node.name), facts.timers.verdict_grace)
            return Ended(f"the new Node {node.name} would hold one of its pods") if settled else None
    return None


def _hint(facts: GroupFacts, pod: Pod) -> NodeHint | None:
    """The node autoscaler's last word. Within one second, a failure follows the attempt."""
    return max(facts.view.hints_for[pod.uid], key=lambda each: (each.time, not each.coming), default=None)


def _node_is_coming(facts: GroupFacts, pod: Pod) -> bool:
    hint = _hint(facts, pod)
    return pod.nominated or (hint is not None and hint.coming)


def _wait(facts: GroupFacts, pod: Pod) -> float:
    """Events get lost, so a hint only moves the timer."""
    timers = facts.timers
    if _node_is_coming(facts, pod):
        return max(timers.node_wait, timers.unschedulable_after)
    return timers.unschedulable_after / 4 if _hint(facts, pod) else timers.unschedulable_after


def _evidence(facts: GroupFacts, stuck: list[Pod], example: Pod) -> str:
    hint = _hint(facts, example)
    words = f"{hint.source} says: {hint.message}" if hint else f"the scheduler says: {example.unschedulable}"
    return f"no node is found for {len(stuck)} of its pods ({words.rstrip('. ')})"


def _limit(allow: int, evidence: str, waiting: bool = False) -> Limit:
    ends_when = "one more replica gets its node, or a new Node would hold one"
    return Limit(cause=NO_CAPACITY, allow=allow, evidence=evidence, ends_when=ends_when, waiting=waiting)


CAUSE = Cause(reason=NO_CAPACITY, assess=_assess, needs=frozenset({"Node"}), slow=True)
