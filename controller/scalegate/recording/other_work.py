"""Work that is not Ray's, from its Workloads."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from scalegate.contract.fields import Json, dig
from scalegate.contract.times import parse_time
from scalegate.model.ray_spec import SPEC_PATHS
from scalegate.model.view import View
from scalegate.model.workloads import PodSet, Workload, parse_workload
from scalegate.quota.cost import pod_cost
from scalegate.quota.flavors import is_eligible
from scalegate.recording.events import Seen
from scalegate.recording.output import Output
from scalegate.recording.state import OtherWork, Pods, State
from scalegate.traces.rows import Kind, Row


def is_rays(workload: Json) -> bool:
    """In pod mode the owner is a pod. KubeRay gives each of its own this variable."""
    owners = {each.get("kind") for each in dig(workload, "metadata", "ownerReferences") or ()}
    return bool(owners & SPEC_PATHS.keys()) or (
        "Pod" in owners
        and any(
            variable.get("name") == "RAY_CLUSTER_NAME" and "valueFrom" in variable
            for pod_set in dig(workload, "spec", "podSets") or ()
            for container in dig(pod_set, "template", "spec", "containers") or ()
            for variable in container.get("env") or ()
        )
    )


class OtherWorks:
    def __init__(self, state: State, output: Output, view: View) -> None:
        self._state = state
        self._output = output
        self._view = view

    def see(self, seen: Seen) -> None:
        workload, ended = _read(seen)
        if (work := self._state.others.get(workload.uid)) is None:
            missed = seen.listed and workload.created > self._state.newest.get(seen.kind, self._state.started)
            if not (missed if ended is not None else workload.active):
                return
            work = self._state.others[workload.uid] = OtherWork(
                name=f"{workload.namespace}/{workload.owner_name or workload.name}",
                queue="/".join(workload.local_queue),
                submitted=self._state.submitted(seen.moment(workload.created), workload.charged),
            )
        if ended is None or not work.pod_sets:
            self._update(work, workload, seen)
        if ended is not None or not workload.active:
            self._end(workload.uid, ended or seen.at)

    def end_missing(self, present: Collection[str], ended: float) -> None:
        for uid in [uid for uid in self._state.others if uid not in present]:
            self._end(uid, ended)

    def open_rows(self, now: float) -> Iterator[Row]:
        for work in self._state.others.values():
            yield from _rows(work, work.pod_sets.values(), now)

    def _end(self, uid: str, ended: float) -> None:
        work = self._state.others.pop(uid)
        self._output.rows += _rows(work, work.pod_sets.values(), ended)

    def _update(self, work: OtherWork, workload: Workload, seen: Seen) -> None:
        work.queue, work.priority = "/".join(workload.local_queue), workload.priority
        for pod_set in workload.pod_sets:
            before = work.pod_sets.get(pod_set.name)
            if before and work.admitted is not None and pod_set.count < before.count:  # some have finished
                self._output.rows += _rows(
                    work, [replace(before, count=before.count - pod_set.count)], seen.at
                )
            work.pod_sets[pod_set.name] = self._pods(workload, pod_set)
        if workload.charged and work.admitted is None:
            work.admitted = self._state.within(seen.moment(workload.reserved_at or seen.at))
        elif not workload.charged and work.admitted is not None:
            evicted = seen.moment(workload.eviction.time) if workload.eviction else seen.at
            work.ran_before, work.admitted = _ran(work, evicted), None

    def _pods(self, workload: Workload, pod_set: PodSet) -> Pods:
        """What Kueue has charged counts before our own sum, which lacks Kueue's configuration."""
        holding = workload.holdings.get(pod_set.name)
        cost = (holding and holding.cost) or pod_cost(self._view, workload.namespace, pod_set.shape)
        requests = {name: amount for name, amount in cost.items() if amount and name != "pods"}
        flavor = self._flavor(workload, pod_set, requests, holding.flavors.values() if holding else ())
        return Pods(count=pod_set.count, requests=requests, flavor=flavor)

    def _flavor(
        self, workload: Workload, pod_set: PodSet, wanted: Collection[str], got: Collection[str]
    ) -> str:
        """Empty where the pods could have had any. A row can name only one, so else the one that they got."""
        local = self._view.local_queue_named.one(workload.local_queue)
        queue = self._view.queue_named.one(local.cluster_queue) if local else None
        for group in queue.resource_groups if queue else ():
            flavors = filter(None, map(self._view.flavor_named.one, group.flavors))
            eligible = [each.name for each in flavors if is_eligible(pod_set.shape, each)]
            if group.resources.intersection(wanted) and 0 < len(eligible) < len(group.flavors):
                return next((each for each in eligible if each in got), eligible[0])
        return ""


def _read(seen: Seen) -> tuple[Workload, float | None]:
    """The Workload as it was before it finished, and when it ended."""
    status = seen.obj.get("status") or {}
    conditions = {each.get("type"): each for each in status.get("conditions") or ()}
    finished = conditions.pop("Finished", {})
    workload = parse_workload({**seen.obj, "status": {**status, "conditions": [*conditions.values()]}})
    assert workload is not None
    if finished.get("status") == "True":
        return workload, seen.moment(parse_time(finished.get("lastTransitionTime")))
    return workload, seen.at if seen.deleted else None


def _ran(work: OtherWork, until: float) -> float:
    return work.ran_before + (0 if work.admitted is None else max(0, until - work.admitted))


def _rows(work: OtherWork, pod_sets: Iterable[Pods], ended: float) -> Iterator[Row]:
    """Pod sets that are alike share a row, so that a replay admits them together."""
    counts: dict[tuple[str, tuple[tuple[str, int], ...]], int] = {}
    for each in pod_sets:
        key = each.flavor, tuple(sorted(each.requests.items()))
        counts[key] = counts.get(key, 0) + each.count
    duration = round(_ran(work, ended), 3)
    for (flavor, requests), count in counts.items():
        if count and requests:
            yield Row(
                submitted=work.submitted,
                duration=duration,
                cluster=work.name,
                count=count,
                resources=dict(("CPU", n / 1000) if name == "cpu" else (name, n) for name, n in requests),
                kind=Kind.POD,
                queue=work.queue,
                flavor=flavor,
                priority=work.priority,
                note="" if duration or work.admitted else "was not admitted",
            )
