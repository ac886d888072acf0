"""Follows RayClusters, RayJobs, RayServices and their pods, and notes what happens to them."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace

from scalegate.contract import names, returns
from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.contract.times import parse_time
from scalegate.manifests.ray_objects import as_cluster
from scalegate.model import clusters
from scalegate.model.parsing import Meta, parse
from scalegate.recording import demand
from scalegate.recording.cleaning import cleaned_ray_object
from scalegate.recording.events import Seen
from scalegate.recording.output import Output
from scalegate.recording.state import Cluster, Group, Move, State, Subject
from scalegate.traces.rows import Kind, Row

_RAY_IDLE_TIMEOUT = 60


class RayWork:
    def __init__(self, state: State, output: Output) -> None:
        self._state = state
        self._output = output

    def see_parent(self, seen: Seen) -> None:
        obj, meta = seen.obj, parse(Meta, seen.obj)
        if not dig(as_cluster(obj), "spec", "headGroupSpec") or dig(obj, "spec", "clusterSelector"):
            return  # a job on an existing cluster shows in that cluster's workers
        uid, ended = meta.given_uid, _end_of(seen, meta)
        missed = seen.listed and meta.created > self._state.newest.get(seen.kind, self._state.started)
        if uid not in self._state.subjects and (ended is None or missed):
            running = bool(dig(obj, "status", "rayClusterStatus", "state") or seen.kind == "RayService")
            self._open(uid, seen, self._state.submitted(seen.moment(meta.created), running))
            if ended is not None and (started := dig(obj, "status", "rayJobInfo", "startTime")):
                self._state.subjects[uid].started = parse_time(started)
            for cluster in self._state.clusters.values():
                if cluster.subject == uid:
                    cluster.manifest = self._state.subjects[uid].manifest
        if ended is not None:
            self._end_subject(uid, ended)

    def see_cluster(self, seen: Seen) -> None:
        parsed = clusters.parse_cluster(seen.obj)
        uid, created = parsed.uid, seen.moment(parsed.created)
        if seen.deleted or parsed.deleting:
            self._end_cluster(uid, seen.at)
            return
        cluster = self._state.clusters.setdefault(uid, Cluster(created=created))
        first_sight = not cluster.subject
        cluster.subject = parsed.parent.uid if parsed.parent else uid
        cluster.of_job = parsed.parent is not None and parsed.parent.kind == "RayJob"
        cluster.groups = cluster.groups | _groups(parsed, seen.obj)
        cluster.probing = [name for name, gate in parsed.gates.items() if gate.probe]
        cluster.borrows_last, cluster.suspended = parsed.borrows_last, parsed.suspended
        by_others = cluster.deactivated or parsed.suspended_by_ray or not parsed.local_queue
        cluster.put_aside = parsed.suspended and (by_others or parsed.mark(names.SUSPENDED) is not None)
        if parsed.parent is None and cluster.put_aside:
            self._end_subject(uid, seen.at)
        elif parsed.parent is None and uid not in self._state.subjects:
            since = self._state.submitted(created, not parsed.suspended) if first_sight else seen.at
            self._open(uid, seen, since, cluster.manifest)
        if subject := self._state.subjects.get(cluster.subject):
            cluster.manifest = subject.manifest
            self._note_activity(cluster, parsed, subject.submitted if first_sight else seen.at)
        _note_removals(cluster, seen.obj)
        _note_moves(cluster, parsed, seen)

    def see_workload(self, owner: str, active: bool) -> None:
        if cluster := self._state.clusters.get(owner):
            cluster.deactivated = not active

    def end_missing(self, kind: str, present: Collection[str], ended: float) -> None:
        if kind == "RayCluster":
            for uid in [uid for uid in self._state.clusters if uid not in present]:
                self._end_cluster(uid, ended)
        for uid, subject in list(self._state.subjects.items()):
            if subject.kind == kind and uid not in present:
                self._end_subject(uid, ended)

    def settle(self, now: float) -> None:
        self._find_attempts()
        for uid, cluster in list(self._state.clusters.items()):
            self._output.rows += demand.settle(uid, cluster, now)
            # Pods can outlive their cluster, and their last events bring its entry back with no subject.
            gone = cluster.ended if cluster.subject else cluster.created
            if gone is not None and not cluster.workers and now > gone + demand.HANDOVER:
                del self._state.clusters[uid]

    def open_rows(self, now: float) -> Iterator[Row]:
        self._find_attempts()
        for uid, subject in self._state.subjects.items():
            yield _life(uid, subject, now)
        for uid, cluster in self._state.clusters.items():
            yield from _busy(cluster, now)
            workers = {key: copy.copy(each) for key, each in cluster.workers.items()}
            yield from demand.open_rows(uid, replace(cluster, workers=workers), now)

    def _open(self, uid: str, seen: Seen, submitted: float, manifest: str = "") -> None:
        if not manifest:
            new = not seen.listed or dig(seen.obj, "metadata", "generation") == 1
            obj = cleaned_ray_object(seen.obj, new=new or seen.kind != "RayCluster")
            if seen.kind == "RayJob":
                manifest = self._output.put_job(obj, dig(seen.obj, "metadata", "generateName") or "job")
            else:
                manifest = self._output.put_cluster(obj)
        self._state.subjects[uid] = Subject(kind=seen.kind, manifest=manifest, submitted=submitted)

    def _find_attempts(self) -> None:
        """A job that is preempted or retried starts over, so only its last attempt says what it needs."""
        for uid, cluster in self._state.clusters.items():
            job = self._state.subjects.get(cluster.subject) if cluster.of_job else None
            if job and cluster.head_ready is not None and cluster.head_ready > (job.started or 0):
                job.attempt, job.started = uid, cluster.head_ready

    def _end_subject(self, uid: str, ended: float) -> None:
        if uid not in self._state.subjects:
            return
        self._find_attempts()
        self._output.rows.append(_life(uid, self._state.subjects.pop(uid), ended))
        for cluster in self._state.clusters.values():
            if cluster.subject == uid:
                self._stop_work(cluster, ended)
                if cluster.of_job:  # Kueue frees its quota now, though the pods may stay
                    cluster.ended = cluster.ended or ended

    def _end_cluster(self, uid: str, ended: float) -> None:
        self._end_subject(uid, ended)
        if (cluster := self._state.clusters.get(uid)) and cluster.ended is None:
            self._stop_work(cluster, ended)
            cluster.ended = ended

    def _stop_work(self, cluster: Cluster, ended: float) -> None:
        self._output.rows += _busy(cluster, ended)
        cluster.busy_since = None
        for worker in cluster.workers.values():
            worker.ended = min(worker.ended or ended, ended)

    def _note_activity(self, cluster: Cluster, parsed: clusters.Cluster, now: float) -> None:
        """Drivers, notebooks and `keep` hold off idle termination, as the extension's record shows."""
        if parsed.idle is None or parsed.parent:
            return
        status = parsed.autoscaler
        quiet = status.expires_at - parsed.idle.seconds if status and status.expires_at else None
        if quiet is None or quiet > now:
            cluster.busy_since = cluster.busy_since or now
        else:
            self._output.rows += _busy(cluster, quiet)
            cluster.busy_since = None


def _end_of(seen: Seen, meta: Meta) -> float | None:
    if dig(seen.obj, "status", "jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed"):
        stamp = dig(seen.obj, "status", "endTime")
        return seen.moment(parse_time(stamp)) if stamp else seen.at
    if meta.deleted is not None:
        return seen.moment(meta.deleted)
    return seen.at if seen.deleted else None


def _life(uid: str, subject: Subject, ended: float) -> Row:
    row = Row(submitted=subject.submitted, duration=0, cluster=subject.manifest, kind=Kind.CLUSTER)
    if subject.kind != "RayJob":
        return replace(row, duration=round(max(0, ended - subject.submitted), 3))
    job = replace(row, kind=Kind.JOB, job=subject.attempt or uid)
    if subject.started is None:
        return replace(job, note="did not start")
    return replace(job, duration=round(max(0, ended - subject.started), 3))


def _busy(cluster: Cluster, until: float) -> Iterator[Row]:
    if cluster.busy_since is None or cluster.head_ready is None:
        return
    if until > (since := max(cluster.busy_since, cluster.head_ready)):
        yield Row(
            submitted=since, duration=round(until - since, 3), cluster=cluster.manifest, kind=Kind.DRIVER
        )


def _groups(parsed: clusters.Cluster, obj: Json) -> dict[str, Group]:
    if not parsed.autoscaler_spec.enabled:  # its workers are in its manifest, and answer no demand
        return {}
    timeout = dig(obj, "spec", "autoscalerOptions", "idleTimeoutSeconds")
    timeout = _RAY_IDLE_TIMEOUT if timeout is None else timeout
    return {
        group.name: Group(
            offers={name: int(amount / group.hosts) for name, amount in group.offers},
            labels=dict(written.get("labels") or {}),
            priority=group.priority,
            idle_timeout=written.get("idleTimeoutSeconds", timeout),
            held_back=group.name in parsed.gates or group.replicas >= group.max_replicas,
        )
        for group, written in zip(parsed.groups, worker_groups(obj), strict=True)
    }


def _note_removals(cluster: Cluster, obj: Json) -> None:
    named = {
        pod for group in worker_groups(obj) for pod in dig(group, "scaleStrategy", "workersToDelete") or ()
    }
    for worker in cluster.workers.values() if named else ():
        worker.scaled_down |= worker.name in named


def _note_moves(cluster: Cluster, parsed: clusters.Cluster, seen: Seen) -> None:
    """The extension writes each move into its record before it begins."""
    entries = {each.pod: each for each in (parsed.autoscaler.returns.moves if parsed.autoscaler else ())}
    for pod, entry in entries.items():
        if entry.state == returns.STARTING and pod not in cluster.moves:
            cluster.moves[pod] = Move(to=entry.to, began=entry.at or seen.at)
    for pod, move in cluster.moves.items():
        state = entries[pod].state if pod in entries else returns.GIVEN_UP
        if move.ended is None and state != returns.STARTING:
            move.ended, move.given_up = seen.at, state not in (returns.DRAINING, returns.MOVED)
