"""Events in, rows and manifests out. It reads no clock and makes no request."""

from collections.abc import Callable
from dataclasses import replace

from scalegate.contract.fields import dig
from scalegate.contract.times import parse_time
from scalegate.model.clusters import PARENT_KINDS
from scalegate.model.parsing import uid_of
from scalegate.model.view import View
from scalegate.recording import quotas, ray_pods
from scalegate.recording.cleaning import cleaned
from scalegate.recording.demand import OPEN
from scalegate.recording.events import Event, Listed, Lost, Seen
from scalegate.recording.other_work import OtherWorks, is_rays
from scalegate.recording.output import Output, digest
from scalegate.recording.ray_work import RayWork
from scalegate.recording.state import Gap, State
from scalegate.traces.rows import Kind, Row

# The cost and the flavors of other work depend on these.
_IN_VIEW = ("ClusterQueue", "LocalQueue", "ResourceFlavor", "LimitRange", "RuntimeClass")


class Tracker:
    def __init__(self, state: State, output: Output, warn: Callable[[str], None]) -> None:
        self.state = state
        self._output = output
        self._warn = warn
        self._view = View()
        self._ray = RayWork(state, output)
        self._others = OtherWorks(state, output, self._view)
        self._digests: dict[str, dict[str, str]] = {}  # of the set-up by kind and UID, to pass over statuses
        self._newest_listed: dict[str, float] = {}

    def take(self, event: Event) -> None:
        self.state.until = max(self.state.until, event.at)
        if isinstance(event, Lost):
            self.state.gap = self.state.gap or Gap(since=event.since, reason=event.reason)
            self.state.gap.since = min(self.state.gap.since, event.since)
            self.state.gap.kinds.setdefault(event.kind, event.since)
        elif isinstance(event, Listed):
            self._end_list(event)
        else:
            try:
                self._see(event)
            except ValueError as error:
                name = "/".join(
                    filter(None, (dig(event.obj, "metadata", key) for key in ("namespace", "name")))
                )
                self._warn(f"left out {event.kind} {name}: {error}")

    def settle(self, now: float) -> None:
        """Ends the rows that no later event can change. All events up to `now` must have been taken."""
        self.state.until = max(self.state.until, now)
        self._ray.settle(self._horizon("Pod", "RayCluster"))

    def open_rows(self) -> list[Row]:
        """Those that would be added if the recording ended now."""
        rows = [
            *self._ray.open_rows(self._horizon("Pod", "RayCluster")),
            *self._others.open_rows(self._horizon("Workload")),
            *([_gap_row(self.state.gap, self.state.until)] if self.state.gap else []),
        ]
        return [replace(row, note=f"{OPEN}; {row.note}" if row.note else OPEN) for row in rows]

    def _horizon(self, *kinds: str) -> float:
        """Until when these kinds have been seen."""
        unseen = self.state.gap.kinds if self.state.gap else {}
        return min(unseen.get(kind, self.state.until) for kind in kinds)

    def _see(self, seen: Seen) -> None:
        if seen.kind == "Pod":
            ray_pods.see_pod(self.state, seen)
        elif seen.kind == "RayCluster":
            self._ray.see_cluster(seen)
        elif seen.kind in PARENT_KINDS:
            self._ray.see_parent(seen)
            self._note_creation(seen)
        elif seen.kind != "Workload":
            self._see_set_up(seen)
        elif is_rays(seen.obj):
            for owner in seen.obj["metadata"]["ownerReferences"]:
                self._ray.see_workload(owner["uid"], dig(seen.obj, "spec", "active") is not False)
        else:
            self._others.see(seen)
            self._note_creation(seen)

    def _note_creation(self, seen: Seen) -> None:
        """A list is in no order of time, so what it brings counts only from its end."""
        newest = self._newest_listed if seen.listed else self.state.newest
        created = parse_time(seen.obj["metadata"].get("creationTimestamp"))
        newest[seen.kind] = max(newest.get(seen.kind, self.state.started), created)

    def _see_set_up(self, seen: Seen) -> None:
        uid, manifest = uid_of(seen.obj), cleaned(seen.obj)
        digests, now = self._digests.setdefault(seen.kind, {}), digest(manifest)
        if digests.get(uid) == now and not seen.deleted:
            return
        if seen.kind in quotas.QUOTA_KINDS:
            quotas.see_quotas(self.state, self._output, seen, self._warn)
        else:
            self._output.put(manifest)
        digests[uid] = now
        if seen.deleted:
            self._forget(seen.kind, uid)
        elif seen.kind in _IN_VIEW:
            self._view.add(seen.obj)

    def _forget(self, kind: str, uid: str) -> None:
        del self._digests[kind][uid]
        if kind in _IN_VIEW:
            self._view.put(kind, uid, None)

    def _end_list(self, listed: Listed) -> None:
        """What went during a gap ends where the gap begins, since only that much of it was seen."""
        kind, uids, state = listed.kind, listed.uids, self.state
        ended = self._horizon(kind)
        if kind == "Pod":
            ray_pods.end_missing_pods(state, uids, ended)
        elif kind == "Workload":
            self._others.end_missing(uids, ended)
        elif kind in quotas.QUOTA_KINDS:
            quotas.end_missing_quotas(state, self._output, kind, uids, ended)
        else:
            self._ray.end_missing(kind, uids, ended)
        for uid in self._digests.get(kind, {}).keys() - uids:
            self._forget(kind, uid)
        if kind in self._newest_listed:
            state.newest[kind] = max(state.newest.get(kind, 0), self._newest_listed.pop(kind))
        if state.gap and state.gap.kinds.pop(kind, None) is not None and not state.gap.kinds:
            self._output.rows.append(_gap_row(state.gap, listed.at))
            state.gap = None


def _gap_row(gap: Gap, until: float) -> Row:
    return Row(
        submitted=gap.since, duration=round(max(0, until - gap.since), 3), kind=Kind.GAP, note=gap.reason
    )
