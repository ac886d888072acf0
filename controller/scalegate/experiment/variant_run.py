"""One variant on the cluster: setting it up, making each step's changes, and looking at it."""

import re
import time
from collections.abc import Iterator, Sequence

from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.errors import UserError
from scalegate.experiment.describing import describe_quota, describe_resource_quota
from scalegate.experiment.inputs import namespace_of, priorities, templates
from scalegate.experiment.isolation import NEIGHBOURS, Copies, set_quota
from scalegate.experiment.neighbours import Neighbours
from scalegate.experiment.observing import CONTENDED, OWED, Doubt, Look, Settling, preemptions_under_way
from scalegate.experiment.preemptions import Preemptions
from scalegate.experiment.quota_use import quota_states
from scalegate.experiment.ray_side import RaySide
from scalegate.experiment.result import ClusterState, GroupState, Sample
from scalegate.experiment.scenario import Quota, Step, Variant
from scalegate.experiment.scratch import Scratch
from scalegate.experiment.shortages import Shortages
from scalegate.experiment.timeline import Experiment
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Object
from scalegate.manifests.reading import Manifest
from scalegate.model.parsing import QUEUE_LABEL
from scalegate.policy.memory import Timers
from scalegate.sandbox.reader import Reader, condition, is_true, is_unschedulable
from scalegate.sandbox.waiting import wait_for


class VariantRun:
    def __init__(self, scratch: Scratch, experiment: Experiment, index: int) -> None:
        self.variant = experiment.scenario.variants[index]
        self.samples: list[Sample] = []
        self.awaited = "the first look"  # empty while it is settled
        self.patience = 0.0  # the longest that it has had reason to wait in this step
        self._scratch = scratch
        self._client = scratch.client
        self._inputs = experiment.inputs
        self._timers = timers = experiment.scenario.timers
        self._copies = Copies(self._inputs, self.variant, timers, scratch.run, index)
        self.namespaces = list(self._copies.namespaces.values())
        self._shortages = Shortages(scratch, self._copies)
        self._rays = {
            name: RaySide(self._client, self.variant, timers.autoscaler_interval)
            for name in self._inputs.clusters
        }
        self._queues: list[Object] = []  # only we change their quota
        self._cohorts: list[Object] = []
        self._preemptions = Preemptions()
        self._existed: set[str] = set()
        self._neighbours = Neighbours(scratch, self._copies)
        self._settling = Settling()

    def create_queues(self) -> None:
        for name in self.namespaces:
            self._scratch.create(self._copies.namespace(name))
        for manifest in self._inputs.others:
            self._create(manifest)
        self._set_shortages(self.variant)

    def create_clusters(self) -> None:
        def ready(queue: Json) -> bool:
            return is_true(queue, "Active") or condition(queue, "Active").get("reason") == "Stopped"

        wait_for(
            lambda: all(map(ready, self._read_queues())), "Kueue to take up the queues; see that it runs", 90
        )
        for manifest in self._inputs.clusters.values():
            self._create(manifest)

    def check_start(self) -> list[str]:
        """Raises if the variant says nothing about quota, and returns what is worth a note."""
        notes = []
        for name, manifest in self._inputs.clusters.items():
            reader = Reader(self._client, self._copies.namespaces[namespace_of(manifest.obj)])
            parts = [manifest.obj, *templates(manifest.obj)]
            if self.samples[-1].clusters[name].state != "running":
                if any(map(is_unschedulable, reader.pods(role="head"))):
                    notes.append(f"in variant {self.variant.name}, the head of {name} has no node")
                    continue
                if not (refused := reader.refused()):
                    warnings = [each.get("note") for each in reader.events() if each.get("type") == "Warning"]
                    why = (
                        self._plain(warnings[-1]) if warnings else "no Event says why; see that KubeRay runs"
                    )
                    raise manifest.error(f"it did not start: {why}")
                why = self._plain(condition(refused[0], "QuotaReserved").get("message"))
                notes.append(f"in variant {self.variant.name}, Kueue refuses {name} at its start: {why}")
            elif (
                any(dig(each, "metadata", "labels", QUEUE_LABEL) for each in parts) and not reader.workloads()
            ):
                mend = "turn on its integration, and let managedJobsNamespaceSelector match new namespaces"
                raise manifest.error(f"Kueue does not manage its copy; {mend}")
        return notes

    def apply(self, step: Step, at: float) -> None:
        for quota in step.quota:
            self._set_quota(quota)
            self._read_queues()
        self._set_shortages(step)
        for neighbour in step.neighbour:
            self._neighbours.set(neighbour)
        for driver in step.driver:
            self._rays[str(driver.cluster)].driver = driver.connected
        for demand in step.demand:
            self._rays[str(demand.cluster)].set_demand(demand)
        last = self.samples[-1]  # the next look takes a while, and the work waits from now on
        clusters = {
            name: last.clusters[name].model_copy(update={"demand": ray.demand, "waiting": ray.waiting})
            for name, ray in self._rays.items()
        }
        self.samples.append(Sample(at=at, clusters=clusters, quota=last.quota))
        self._settling.disturb()
        self.patience = 0

    def remarks(self) -> Iterator[str]:
        """What the tables would leave unexplained."""
        if self.awaited:
            yield "things were still changing"
        for name, ray in self._rays.items():
            if ray.infeasible and ray.waiting:
                yield f"work on {name} fits no worker group; check its resources, labels and maxReplicas"
        yield from self._neighbours.remarks()

    def preemptions(self) -> dict[str, int]:
        """Those since the last call."""
        for namespace in self.namespaces:
            self._preemptions.hear(Reader(self._client, namespace).events())
        return self._preemptions.take()

    def stop(self) -> None:
        for ray in self._rays.values():
            ray.stop()

    def look(self, began: float | None) -> None:
        """`began` is the monotonic time of the first step. Before that no cluster is ended for being idle."""
        clusters, seen = {}, set()
        doubts: list[Doubt] = []
        every_workload: list[Object] = []
        used = {
            key: each
            for key, each in self._copies.namespaces.items()
            if key != NEIGHBOURS or self._neighbours.jobs_made
        }
        listed = [pod for each in used.values() for pod in self._client.list(kinds.POD, each)]
        every_pod = self._shortages.play_nodes(listed)
        for original, namespace in used.items():
            pods = [pod for pod in every_pod if pod["metadata"]["namespace"] == namespace]
            workloads = Reader(self._client, namespace).workloads()
            every_workload += workloads
            seen |= {(pod["metadata"]["uid"], pod["status"]["phase"]) for pod in pods}
            if original == NEIGHBOURS:
                doubts += self._neighbours.doubts(workloads)
                self._preemptions.see("neighbours", workloads)
                continue
            found = self._client.list(kinds.RAY_CLUSTER, namespace)
            for name, manifest in self._inputs.clusters.items():
                if namespace_of(manifest.obj) == original:
                    look = self._look_at(name, manifest.obj, found, pods, workloads)
                    self._preemptions.see(name, look.own_workloads())
                    clusters[name] = self._follow(name, look, began is not None)
                    doubts += self._doubts(self._rays[name], look, clusters[name], began is not None)
        doubts += preemptions_under_way(every_workload)
        quota = quota_states(self._queues, every_workload, self._copies.original, self._cohorts)
        now = time.monotonic()
        sample = Sample(at=round(now - began, 2) if began else 0, clusters=clusters, quota=quota)
        if began is None:
            self.samples = [sample]
        elif (clusters, quota) != (self.samples[-1].clusters, self.samples[-1].quota):
            self.samples.append(sample)
        loops = {name: each.loops for name, each in self._rays.items() if each.loops is not None}
        nodes = [each.workers for each in self._rays.values()]
        self.awaited = self._settling.awaited((clusters, quota, seen, nodes), loops, doubts, now)
        self.patience = max([self.patience, *(each.patience for each in doubts)])

    def _look_at(
        self,
        name: str,
        obj: Json,
        found: Sequence[Object],
        pods: Sequence[Object],
        workloads: Sequence[Object],
    ) -> Look:
        def is_ours(cluster: Json) -> bool:
            maker = (cluster["metadata"].get("ownerReferences") or [cluster["metadata"]])[0]
            return bool(maker["name"] == obj["metadata"]["name"])

        cluster = next(filter(is_ours, found), {})
        if cluster:
            self._existed.add(name)
        real_name = dig(cluster, "metadata", "name") or obj["metadata"]["name"]
        own = [pod for pod in pods if dig(pod, "metadata", "labels", "ray.io/cluster") == real_name]
        return Look(cluster, own, workloads, existed=name in self._existed and obj["kind"] != "RayJob")

    def _follow(self, name: str, look: Look, playing: bool) -> ClusterState:
        ray, state, wanted = self._rays[name], look.state(), priorities(self._inputs.clusters[name].obj)
        head = look.running("head")[0] if state == "running" else None
        if head and not self.variant.scalegate:
            self._put_priorities_back(look.cluster, wanted)
        ray.follow(look.cluster, head, frozenset(look.running()))
        if playing:
            ray.report(look.cluster)
        groups = dict.fromkeys(wanted, GroupState()) | look.groups()
        return ClusterState(state=state, demand=ray.demand, waiting=ray.waiting, groups=groups)

    def _put_priorities_back(self, cluster: Json, wanted: dict[str, int]) -> None:
        """Kueue erases them, and stock Ray would then spread its workers over the groups."""
        changes = [
            {"op": "add", "path": f"/spec/workerGroupSpecs/{index}/priority", "value": priority}
            for index, group in enumerate(worker_groups(cluster))
            if (priority := wanted[group["groupName"]]) != group.get("priority", 0)
        ]
        if changes:
            metadata = cluster["metadata"]
            self._client.patch(kinds.RAY_CLUSTER, metadata["namespace"], metadata["name"], changes)

    def _doubts(self, ray: RaySide, look: Look, state: ClusterState, playing: bool) -> Iterator[Doubt]:
        yield from look.owed(self.variant.scalegate)
        if ray.workers < len(look.running("worker")):
            yield Doubt(OWED, "Ray to remove drained workers")
        if state.waiting or any(each.allow is not None or each.queued for each in state.groups.values()):
            yield Doubt(CONTENDED, "things to settle")
        held = any(each.queued or each.unschedulable for each in state.groups.values())
        if state.waiting and self.variant.allocate_timeout and held:
            yield Doubt(self.variant.allocate_timeout + CONTENDED, "Ray to give up on the waiting pods")
        if self.variant.scalegate:
            yield from look.stock_out(self._timers.unschedulable_after or Timers().unschedulable_after)
            yield from look.room(self._timers.steady_room or Timers().steady_room)
        if playing:
            yield from look.idle_workers(ray.idle_groups())
        if playing and not ray.demand and not ray.driver:
            yield from look.idle_cluster(self._timers.idle_grace)

    def _read_queues(self) -> list[Object]:
        found = self._client.list(kinds.CLUSTER_QUEUE, None, self._scratch.selector)
        self._queues = [each for each in found if each["metadata"]["name"].startswith(self._copies.name(""))]
        if self._inputs.named("Cohort"):
            self._cohorts = self._client.list(kinds.COHORT, None, self._scratch.selector)
        return self._queues

    def _set_quota(self, quota: Quota) -> None:
        kind = kinds.CLUSTER_QUEUE if quota.queue in self._inputs.named("ClusterQueue") else kinds.COHORT
        name = self._copies.name(quota.queue)
        queue = self._client.request("GET", kind.path(None, name))
        set_quota(queue, self._copies.name(quota.flavor), quota)
        try:
            self._client.patch(
                kind, None, name, {"spec": {"resourceGroups": queue["spec"]["resourceGroups"]}}
            )
        except ApiError as error:
            raise UserError(f"cannot set {describe_quota(quota)}: {self._plain(error)}") from None

    def _set_shortages(self, changes: Step | Variant) -> None:
        for quota in changes.resource_quota:
            try:
                self._shortages.set_resource_quota(quota)
            except ApiError as error:
                raise UserError(
                    f"cannot set {describe_resource_quota(quota)}: {self._plain(error)}"
                ) from None
        for nodes in changes.nodes:
            self._shortages.set_nodes(nodes)

    def _create(self, manifest: Manifest) -> None:
        try:
            self._scratch.create(self._copies.of(manifest.obj))
        except UserError as error:
            raise manifest.error(f"in variant {self.variant.name}: {self._plain(error)}") from None

    def _plain(self, text: object) -> str:
        """A server's words, with the user's own names."""
        for original, namespace in reversed(self._copies.namespaces.items()):
            text = re.sub(rf"{namespace}(?![-.\w])", (original or "neighbours").replace("\\", ""), str(text))
        return " ".join(str(text).replace(self._copies.name(""), "").split())
