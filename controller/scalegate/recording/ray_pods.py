"""Notes when each of Ray's pods was created, was ready and ended."""

from collections.abc import Collection

from scalegate.contract.fields import dig
from scalegate.contract.times import parse_time
from scalegate.model.pods import Pod, parse_pod
from scalegate.recording.demand import NOTICING
from scalegate.recording.events import Seen
from scalegate.recording.items import alike
from scalegate.recording.state import Cluster, State, Worker


def see_pod(state: State, seen: Seen) -> None:
    pod = parse_pod(seen.obj)
    cluster = state.clusters.get(pod.cluster_uid)
    if pod.leaving or seen.deleted:
        if cluster and (worker := cluster.workers.get(pod.uid)) and worker.ended is None:
            worker.ended = _end_of(seen)
        return
    if not pod.cluster_uid or (cluster and cluster.ended is not None):
        return
    cluster = cluster or state.clusters.setdefault(pod.cluster_uid, Cluster(created=seen.at))
    ready = _since(seen, "Ready")
    if pod.group:
        _see_worker(state, cluster, pod, seen, ready)
    elif ready is not None and cluster.head_ready is None:
        cluster.head_ready = state.within(ready)


def end_missing_pods(state: State, present: Collection[str], ended: float) -> None:
    for cluster in state.clusters.values():
        for uid, worker in cluster.workers.items():
            if worker.ended is None and uid not in present:
                worker.ended, worker.scaled_down = ended, False  # its idle timeout may lie in the gap


def _see_worker(state: State, cluster: Cluster, pod: Pod, seen: Seen, ready: float | None) -> None:
    if (worker := cluster.workers.get(pod.uid)) is None:
        if cluster.put_aside:
            return
        name, created = seen.obj["metadata"]["name"], seen.moment(pod.created)
        asked = min(created, max(created - NOTICING, cluster.head_ready or created))
        worker = cluster.workers[pod.uid] = Worker(
            name=name,
            group=pod.group,
            replica=pod.replica or name,
            created=created,
            submitted=state.submitted(asked, running=ready is not None),
            speculative=pod.group in cluster.probing and ready is None,
        )
    if worker.ready is not None:
        return
    if own := cluster.groups.get(worker.group):
        passed_over = {
            name
            for name, each in alike(cluster, own).items()
            if each.priority > own.priority and (each.held_back or cluster.borrows_last)
        }
        worker.stands_in_for = sorted(passed_over.union(worker.stands_in_for))
    if ready is not None:
        worker.ready, worker.speculative = state.within(ready), False
        if (scheduled := _since(seen, "PodScheduled")) is not None and scheduled >= state.started:
            state.pod_starts += 1
            state.pod_start_seconds += max(0, ready - scheduled)


def _since(seen: Seen, condition: str) -> float | None:
    for each in dig(seen.obj, "status", "conditions") or ():
        if (each.get("type"), each.get("status")) == (condition, "True"):
            stamp = each.get("lastTransitionTime")
            return seen.moment(parse_time(stamp)) if stamp else seen.at
    return None


def _end_of(seen: Seen) -> float:
    """`deletionTimestamp` is the end of the grace period."""
    metadata = seen.obj["metadata"]
    if not (stamp := metadata.get("deletionTimestamp")):
        return seen.at
    return seen.moment(parse_time(stamp) - (metadata.get("deletionGracePeriodSeconds") or 0))
