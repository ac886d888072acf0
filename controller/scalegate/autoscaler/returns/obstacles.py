"""What keeps a worker where it is. Each function gives the reason in words, or nothing."""

import math
from collections import Counter
from collections.abc import Mapping

from scalegate.autoscaler.faults import describe
from scalegate.autoscaler.returns.records import BUNDLE, Look, Nodes, Pool, Started
from scalegate.contract.fallback import ACCELERATORS

LOOK_AGAIN_AFTER = 30.0
BETWEEN_TASKS = 2.0
_SHORT_IDLE_TIMEOUT = 600.0


def mismatch(replica: Started, old: Pool, new: Pool) -> str:
    """Why a replica of `new` could not stand in for this one."""
    if new.hosts != old.hosts:
        return f"a replica of {new.name} has {new.hosts} host(s), not {old.hosts}"
    # A node can have more than its spec says, such as the type of its GPU. That counts while it is in use.
    for needed in old.resources, *(host.used for host in replica.hosts):
        for name, amount in sorted(needed.items()):
            if new.resources.get(name, 0) < amount:
                return f"a worker of {new.name} has {'less' if new.resources.get(name) else 'no'} {name}"
    for key, value in sorted(old.labels.items()):
        if new.labels.get(key) != value:
            return f"a worker of {new.name} lacks the label {key}={value}"
    for name in ACCELERATORS:
        if new.resources.get(name) and not old.resources.get(name):
            return f"it would take up a {name} of {new.name} for work that needs none"
    return ""


def ends_by_itself(replica: Started, pool: Pool, look: Look) -> str:
    idle = (replica.idle_for or 0) > BETWEEN_TASKS and pool.idle_timeout <= _SHORT_IDLE_TIMEOUT
    return "it is idle, so Ray will remove it" if replica.stopping or (idle and not look.requested) else ""


def others_have_space(replica: Started, look: Look) -> bool:
    """Whether what it uses is free on the other workers."""
    missing: Counter[str] = Counter()
    for each in (each for pool in look.pools.values() for each in pool.running):
        for host in each.hosts:
            missing.update(host.used) if each is replica else missing.subtract(host.free)
    return all(amount < 1e-6 for amount in missing.values())


class Holders:
    """The work on a node that a drain would harm, or would wait for in vain. A failed read counts as such."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._actors: Mapping[str, str] = {}
        self._failure = ""
        self._read_at = -math.inf
        self._found: dict[str, tuple[float, str]] = {}  # by replica, what its nodes last said, and when

    def known(self, replica: Started, now: float) -> str:
        """As of the last half minute, which is good enough to plan with."""
        in_table = self._in_table(replica, now, LOOK_AGAIN_AFTER)
        return _evident(replica) or in_table or self._found.get(replica.name, (0, ""))[1]

    def look(self, replica: Started, now: float) -> str:
        """As of this loop."""
        return _evident(replica) or self._ask_nodes(replica, now) or self._in_table(replica, now, 0)

    def last_look(self, replica: Started, now: float) -> str:
        """As of this moment. Actors come last, to leave them the least time to arrive unseen."""
        self._read_at = -math.inf
        return self.look(replica, now)

    def _ask_nodes(self, replica: Started, now: float) -> str:
        try:
            reason = next(filter(None, (self._nodes.processes(host.node) for host in replica.hosts)), "")
        except Exception as error:
            reason = f"its raylet does not say what runs there ({describe(error)})"
        if reason:
            self._found[replica.name] = now, reason
        return reason

    def _read(self, now: float) -> None:
        self._read_at = now
        # A loop asks only a few nodes. So the more are held, the longer it takes until each is asked again.
        kept_for = max(LOOK_AGAIN_AFTER, 5 * len(self._found))
        self._found = {name: each for name, each in self._found.items() if now - each[0] < kept_for}
        try:
            self._actors, self._failure = self._nodes.actors(), ""
        except Exception as error:
            self._failure = f"Ray's actors cannot be read ({describe(error)})"

    def _in_table(self, replica: Started, now: float, oldest: float) -> str:
        if abs(now - self._read_at) > oldest:
            self._read(now)
        return self._failure or next(filter(None, (self._actors.get(one.node) for one in replica.hosts)), "")


def _evident(replica: Started) -> str:
    if any(host.has_bundle for host in replica.hosts):
        return BUNDLE
    # The host that is done first fails its probe some minutes later, and KubeRay then deletes them all.
    if len(replica.hosts) > 1 and replica.liveness_probe and replica.idle_for is None:
        return "its hosts have a liveness probe, so they can only leave at a moment when all are idle"
    return ""
