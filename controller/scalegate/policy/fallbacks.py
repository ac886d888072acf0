"""Each group's last fallback. Ray does not say why it adds a replica, so this goes by what grew when."""

from collections.abc import Mapping

from scalegate.contract import names
from scalegate.contract.gates import Gate
from scalegate.model.clusters import Group
from scalegate.model.fallbacks import Fallback, parse_fallbacks
from scalegate.policy.scope import Member


def last_fallbacks(member: Member) -> Mapping[str, Fallback]:
    """The recorded ones, brought up to date with the gates that stand."""
    cluster = member.cluster
    recorded = parse_fallbacks(cluster.mark(names.FALLBACKS))
    found = {}
    for group in () if cluster.ignored else cluster.groups:
        gate, last = cluster.gates.get(group.name), recorded.get(group.name)
        if fallback := (gate and _during(member, group, gate, last)) or last:
            found[group.name] = fallback
    return found


def _during(member: Member, gated: Group, gate: Gate, last: Fallback | None) -> Fallback | None:
    since = min(each.since for each in (gate, *gate.also))
    started = [
        pod
        for other in member.cluster.groups
        # A group with a higher priority would have been chosen anyway.
        if other is not gated and other.priority <= gated.priority and other.replicas > other.min_replicas
        for pod in member.pods.get(other.name, ())
        if pod.created >= since and not pod.gated
    ]
    known = set(last.to) if last and last.at >= since else set()
    if all(pod.group in known for pod in started):
        return None
    to = tuple(sorted(known | {pod.group for pod in started}))
    return Fallback(at=min(pod.created for pod in started), reason=gate.reason, allow=gate.allow, to=to)
