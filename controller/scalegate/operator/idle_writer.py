"""Carries out what concerns idleness: hands defaults over, ends clusters, and wakes them on request."""

import asyncio
import logging
import time

from scalegate.contract import names
from scalegate.contract.fields import is_true
from scalegate.contract.settings import namespace_defaults
from scalegate.kube.client import ApiError, Client
from scalegate.kube.history import HISTORY, add_to_history
from scalegate.kube.kinds import NAMESPACE, RAY_CLUSTER, WORKLOAD
from scalegate.model.clusters import Cluster
from scalegate.model.endings import Ended
from scalegate.operator.ending import end
from scalegate.operator.events import Events
from scalegate.operator.metrics import Metrics
from scalegate.operator.patches import Patch, marks_patch
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.operator.waking import answer_request
from scalegate.operator.writer import Writer
from scalegate.policy import notices
from scalegate.policy.defaults import handover
from scalegate.policy.idle import Ending, IdleDecision, is_stopped, outdated_marks
from scalegate.policy.notices import Notice

log = logging.getLogger(__name__)

_FORBIDDEN_PAUSE = 60.0
_HISTORY_ATTEMPTS = 4
_DONE = {Ending.DELETE: notices.IDLE_DELETED, Ending.SUSPEND: notices.IDLE_SUSPENDED}
_WARNINGS = notices.IDLE_SOON, notices.IDLE_EXPIRED


class IdleWriter:
    """Its requests take their turn with the gates', through `writer`."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        store: Store,
        writer: Writer,
        events: Events,
        metrics: Metrics,
    ) -> None:
        self._dry_run = settings.dry_run
        self._may_end = settings.idle_actions
        self._client = client
        self._store = store
        self._writer = writer
        self._events = events
        self._metrics = metrics
        self._paused_until: dict[str, float] = {}

    def hand_over(self, cluster: Cluster) -> None:
        """Comes before the gates are written, so that none rests on settings that a tenant has made up."""
        self._mark(cluster, {names.DEFAULTS: handover(self._store.view, cluster)})

    def announce(self, decision: IdleDecision) -> list[Notice]:
        """The notices to tell. Nobody is warned of an end that will not come."""
        will_end = self._may_end and not self._dry_run and decision.due_at is not None
        self._metrics.expiring.show(decision.cluster, will_end)
        notice = decision.notice
        return [notice] if notice and (self._may_end or notice.reason not in _WARNINGS) else []

    def carry_out(self, decision: IdleDecision) -> None:
        cluster = decision.cluster
        if not cluster.idle_expired:
            self._paused_until.pop(cluster.uid, None)
        if decision.ending:
            self._end_soon(decision, decision.ending)
        elif is_true(cluster.mark(names.RESUME)) and not cluster.parent:
            if self._may_write(cluster):
                self._writer.start(cluster, self._wake(cluster))
        else:
            self._mark(cluster, dict.fromkeys(outdated_marks(self._store.view, cluster)))

    def forget(self, uid: str) -> None:
        self._paused_until.pop(uid, None)
        self._metrics.expiring.forget(uid)

    def _may_write(self, cluster: Cluster) -> bool:
        return cluster.exists and not (self._dry_run or cluster.deleting or self._writer.is_busy(cluster))

    def _mark(self, cluster: Cluster, marks: dict[str, str | None]) -> None:
        if self._may_write(cluster) and (patch := marks_patch(cluster, marks)):
            self._writer.start(cluster, self._patch(cluster, patch))

    async def _patch(self, cluster: Cluster, patch: Patch) -> None:
        async with self._writer.routine:  # a change to a Namespace concerns all its clusters at once
            stored = await asyncio.to_thread(
                self._client.patch, RAY_CLUSTER, cluster.namespace, cluster.name, patch
            )
        self._store.refresh(RAY_CLUSTER.name, stored)

    async def _wake(self, cluster: Cluster) -> None:
        stopped = is_stopped(self._store.view, cluster)
        stored, refusal = await asyncio.to_thread(answer_request, self._client, cluster, stopped)
        self._store.refresh(RAY_CLUSTER.name, stored)
        if refusal:
            notice = Notice(notices.RESUME_REFUSED, f"The cluster was not resumed: {refusal}")
            self._events.tell(cluster, notice, cluster.resource_version)
        elif stopped:
            notice = Notice(notices.RESUMED, "The cluster was resumed on request, and asks for quota again")
            self._events.tell(cluster, notice, cluster.resource_version)

    def _end_soon(self, decision: IdleDecision, ending: Ending) -> None:
        cluster = decision.cluster
        if self._writer.is_busy(cluster) or time.monotonic() < self._paused_until.get(cluster.uid, 0):
            return
        if ending in _DONE and not self._may_end:
            self._forbidden(cluster, ending)
        elif not self._dry_run:
            self._writer.start(cluster, self._end(decision, ending))
        elif ending in _DONE:
            self._paused_until[cluster.uid] = float("inf")  # until it is no longer marked
            self._tell_of_end(decision, ending, "dry_run")

    async def _end(self, decision: IdleDecision, ending: Ending) -> None:
        cluster = decision.cluster
        if ending in _DONE:
            await self._check_namespace(cluster)
        held = self._metrics.savings.held(cluster)
        try:
            workload = await asyncio.to_thread(end, self._client, decision)
        except ApiError as error:
            if error.status != 403 or ending not in _DONE:
                raise
            self._forbidden(cluster, ending)
            return
        if workload:  # or the cluster would look resumed, and lose the record of its suspension
            self._store.refresh(WORKLOAD.name, workload)
        if ending in _DONE:
            self._metrics.savings.count_idle_ending(cluster, held)
            self._tell_of_end(decision, ending, "done")
        if ending is Ending.DELETE and decision.record:
            await self._remember(cluster, decision.record)
        await asyncio.sleep(0.2)  # for the watch to bring the result; a second try would only conflict

    async def _check_namespace(self, cluster: Cluster) -> None:
        """No precondition covers the Namespace, and its watch may lag. So it is read once more."""
        if self._store.view.namespace_named.one(cluster.namespace) is None:
            return  # we may not read Namespaces, and the decision has allowed for that
        query = {"fieldSelector": f"metadata.name={cluster.namespace}"}  # a list needs no further right
        listed = await asyncio.to_thread(self._client.request, "GET", NAMESPACE.path(), query=query)
        for namespace in listed["items"]:
            if namespace_defaults(namespace) != cluster.settings.defaults:
                self._store.put(NAMESPACE.name, namespace)
                raise ApiError(409, f"Namespace {cluster.namespace} has changed")

    async def _remember(self, cluster: Cluster, ended: Ended) -> None:
        for attempt in range(1, _HISTORY_ATTEMPTS + 1):
            try:
                await asyncio.to_thread(add_to_history, self._client, cluster.namespace, cluster.name, ended)
                return
            except ApiError as error:
                if not error.transient or attempt == _HISTORY_ATTEMPTS:
                    extra = {"cluster": f"{cluster.namespace}/{cluster.name}"}
                    log.warning("the deletion is missing from ConfigMap %s: %s", HISTORY, error, extra=extra)
                    return
                await asyncio.sleep(error.retry_after + attempt)

    def _forbidden(self, cluster: Cluster, ending: Ending) -> None:
        self._paused_until[cluster.uid] = time.monotonic() + _FORBIDDEN_PAUSE
        asyncio.get_running_loop().call_later(_FORBIDDEN_PAUSE + 1, self._store.touch, cluster.uid)
        self._metrics.idle_actions.labels(ending, "forbidden").inc()
        note = (
            f"The cluster is idle, but the controller may not {ending} it. Allow that with the "
            "chart value idleActions.enabled, or with the idle-actions kustomize component"
        )
        self._events.tell(cluster, Notice(notices.IDLE_FORBIDDEN, note))

    def _tell_of_end(self, decision: IdleDecision, ending: Ending, result: str) -> None:
        cluster, record = decision.cluster, decision.record
        sentences = [
            f"The cluster was idle and has been {'deleted' if ending is Ending.DELETE else 'suspended'}"
        ]
        if ending is Ending.SUSPEND:
            sentences.append(f"To bring it back: scalegate resume {cluster.name} -n {cluster.namespace}")
        if record:
            sentences.insert(1, record.details)
        self._metrics.idle_actions.labels(ending, result).inc()
        self._events.tell(cluster, Notice(_DONE[ending], ". ".join(sentences)), cluster.resource_version)
