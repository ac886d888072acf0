"""The controller with every feature on, among 1,000 RayClusters on a real API server and among 100."""

import contextlib
import math
import random
import sys
import time
from statistics import median

from benchmarks import features
from benchmarks.floor import PREFIX
from benchmarks.moments import gated, refused
from benchmarks.objects import CLUSTERS_A_QUEUE, PROBED, WORKERS, Fleet, cluster_name, gated_workers
from benchmarks.report import p99
from benchmarks.run import in_parallel
from benchmarks.writes import room_renewals, unexplained_writes, wait_until_calm
from scalegate.kube import kinds
from scalegate.policy.memory import Timers
from scalegate.sandbox.control_plane import converted_crds
from scalegate.sandbox.history import History
from scalegate.sandbox.waiting import wait_for
from tests.support.controller import fetch

QUEUES = 100
SERVING_SECONDS, QUIET_SECONDS = 40, 60
# For each queue, a second. A probe is four events, so the whole fleet has 50 a second, the gates aside.
PROBES, OTHER_EVENTS = 0.07, 0.22
_KINDS = {kind.name: kind for kind in (kinds.RAY_CLUSTER, kinds.POD, kinds.WORKLOAD)}
_ROOM_SETTLES = Timers().steady_room + 1


def measure(run):
    queues = run.scaled(QUEUES, 2)
    few = max(1, queues // 10)
    with contextlib.ExitStack() as stack:
        scene = run.scene().__enter__()
        if not run.owns_sandbox:  # deleting the fleet takes longer than ending the sandbox
            stack.push(scene)
        bench = _Bench(run, scene, queues, math.gcd(5, few, queues))  # both sizes are whole cohorts
        if run.owns_sandbox:
            _stand_in_for_the_operators(run)
        tenth = bench.serve(few, quiet_seconds=0)
        whole = bench.serve(queues, quiet_seconds=run.scaled(QUIET_SECONDS, 5))
    return whole | {
        "cpu_growth_10x": whole["fleet_cpu_s"] / tenth["fleet_cpu_s"],
        "tenth_cpu_s": tenth["fleet_cpu_s"],
        "tenth_rss_mib": tenth["fleet_rss_mib"],
        "tenth_sync_vs_list": tenth["sync_vs_list"],
        "tenth_sync_s": tenth["fleet_sync_s"],
    }


def _stand_in_for_the_operators(run):
    """Without Kueue nothing converts its objects, and the API server keeps a cache of each served version."""
    for name in converted_crds(run.backend.settings):
        run.client.patch(
            kinds.CRD, None, name, _only_the_stored_version(run.client.get(kinds.CRD, None, name))
        )
    for part in "kueue", "kuberay", "controller-manager", "scheduler":
        run.backend.stop(part)


def _only_the_stored_version(crd):
    served = [
        {"op": "replace", "path": f"/spec/versions/{index}/served", "value": version["storage"]}
        for index, version in enumerate(crd["spec"]["versions"])
    ]
    return [*served, {"op": "add", "path": "/spec/conversion", "value": {"strategy": "None"}}]


class _Bench:
    def __init__(self, run, scene, queues, queues_a_cohort):
        self._run, self._scene, self._client = run, scene, run.client
        self._fleet = fleet = Fleet(scene.namespace, queues_a_cohort)
        self._random = random.Random(1)
        self._clusters = []
        self._heads = {}  # by their cluster's name
        self._probed = set()
        run.leave_alone(scene)
        made = [make(queue) for make in (fleet.cluster_queue, fleet.local_queue) for queue in range(queues)]
        for obj in *fleet.flavors(), *made:
            scene.apply(obj)

    def serve(self, queues, quiet_seconds):
        """Grows the fleet to so many queues, and has a new controller sync and serve it."""
        run, scene = self._run, self._scene
        self._grow(queues * CLUSTERS_A_QUEUE)
        gates = sum(1 for number in range(len(self._clusters)) if gated_workers(number))
        with contextlib.ExitStack() as stack:
            stack.enter_context(features.resource_quota(scene))
            listed = run.bare_list(scene)
            controller = stack.enter_context(run.controller(scene))
            self._inject = stack.enter_context(features.with_every_feature(controller, scene))
            wait_for(lambda: fetch(controller.running.health_address, "/healthz"), "the controller to start")
            started, cpu_at_start = time.monotonic(), controller.metric("process_cpu_seconds_total")
            wait_for(controller.is_ready, "the controller to sync", 600)
            synced = time.monotonic() - started
            figures = {"sync_vs_list": synced / listed, "fleet_sync_s": synced, "fleet_list_s": listed}
            figures["fleet_sync_cpu_s"] = controller.metric("process_cpu_seconds_total") - cpu_at_start
            clusters = stack.enter_context(History(self._client, kinds.RAY_CLUSTER, scene.namespace))
            stack.enter_context(run.floor(scene))
            self._inject(self._clusters[2])
            time.sleep(_ROOM_SETTLES)
            wait_until_calm(controller, clusters, gates, 2)

            ours, floor, rate = self._events(queues, clusters)
            figures |= {
                "fleet_cpu_s": controller.metric("process_cpu_seconds_total") - cpu_at_start,
                "fleet_events_a_second": rate,
                "fleet_probes": len(ours),
                "fleet_gate_vs_floor": p99(ours) / p99(floor),
                "fleet_gate_p99_ms": 1000 * p99(ours),
                "fleet_floor_p99_ms": 1000 * p99(floor),
                "fleet_gate_median_ms": 1000 * median(ours),
                "fleet_floor_median_ms": 1000 * median(floor),
            }
            if quiet_seconds:
                wait_until_calm(controller, clusters, gates, _ROOM_SETTLES)
                before, renewed = unexplained_writes(controller, clusters), room_renewals(clusters)
                time.sleep(quiet_seconds)
                figures["steady_writes"] = unexplained_writes(controller, clusters) - before
                figures["steady_room_renewals"] = room_renewals(clusters) - renewed
            return figures | {"fleet_rss_mib": controller.peak_mib()}

    def _grow(self, clusters):
        started, numbers = time.monotonic(), range(len(self._clusters), clusters)
        made = self._fleet.populate(numbers, self._create, in_parallel)
        in_parallel(
            lambda cluster: self._scene.apply(features.large_node(self._fleet.node_of(cluster))), made
        )
        in_parallel(lambda cluster: [self._tell_of_node(cluster, which) for which in (0, 1)], made)
        self._clusters += made
        print(f"fleet: {clusters} clusters after {time.monotonic() - started:.0f} s", file=sys.stderr)

    def _create(self, obj, status):
        kind = _KINDS[obj["kind"]]
        created = self._client.create(kind, obj)
        if created["metadata"].get("labels", {}).get("ray.io/node-type") == "head":
            self._heads[created["metadata"]["labels"]["ray.io/cluster"]] = created
        if status:
            self._set_status(kind, obj["metadata"]["name"], status)
        return created

    def _set_status(self, kind, name, status):
        path = f"{kind.path(self._scene.namespace, name)}/status"
        self._client.request("PATCH", path, status, content_type="application/merge-patch+json")

    def _tell_of_node(self, cluster, which):
        events = features.node_events(self._fleet.node_of(cluster), self._heads[cluster["metadata"]["name"]])
        self._client.create(kinds.CORE_EVENT, events[which])

    def _events(self, queues, clusters):
        """Returns the times to a gate, the controller's and the floor's, and the rate that was reached."""
        seconds = self._run.scaled(SERVING_SECONDS, 15)
        count = max(1, round(PROBES * queues * seconds / 2))
        free = [number for number in range(len(self._clusters)) if number not in self._probed]
        floors = self._random.sample([number for number in free if PREFIX in cluster_name(number)], count)
        ours = self._random.sample([number for number in free if number % 4 > 1], count)
        self._probed.update(ours + floors)

        jobs = [(self._probe, number) for number in ours + floors]
        others = round(OTHER_EVENTS * queues * seconds)
        jobs += [(self._other_event, serial) for serial in self._random.sample(range(10**6), others)]
        self._random.shuffle(jobs)
        moments = sorted(self._random.uniform(0, seconds) for _ in jobs)

        def at_its_moment(index):
            time.sleep(max(0, started + moments[index] - time.monotonic()))
            jobs[index][0](jobs[index][1])

        with History(self._client, kinds.WORKLOAD, self._scene.namespace, PROBED) as workloads:
            started = time.monotonic()
            in_parallel(at_its_moment, range(len(jobs)), threads=16)
            rate = (4 * 2 * count + others) / max(seconds, time.monotonic() - started)

            def time_to_gate(number):
                name = cluster_name(number)
                refusal = wait_for(lambda: workloads.first(refused, f"pod-{name}-{WORKERS + 1}"), "a refusal")
                return wait_for(lambda: clusters.first(gated, name), f"the gate of {name}").at - refusal.at

            return list(map(time_to_gate, ours)), list(map(time_to_gate, floors)), rate

    def _probe(self, number):
        """A cluster asks for one more worker, and is refused."""
        fleet, cluster = self._fleet, self._clusters[number]
        grown = [{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": WORKERS + 1}]
        self._client.patch(kinds.RAY_CLUSTER, self._scene.namespace, cluster_name(number), grown)
        pod = self._create(fleet.pod(cluster, WORKERS + 1, gated=True), None)
        self._create(fleet.workload(pod, **{PROBED: "true"}), fleet.refusal())

    def _other_event(self, serial):
        """Seven kinds, in equal parts."""
        fleet, number = self._fleet, serial // 7 % len(self._clusters)
        cluster, name = self._clusters[number], cluster_name(number)
        match serial % 7:
            case 0:
                self._set_status(kinds.POD, f"{name}-1", {"status": {"message": str(serial)}})
            case 1:
                self._set_status(kinds.RAY_CLUSTER, name, {"status": {"reason": str(serial)}})
            case 2:
                queue = fleet.unique(f"q{number // CLUSTERS_A_QUEUE}")
                self._set_status(kinds.CLUSTER_QUEUE, queue, fleet.queue_status(serial % 97))
            case 3:  # a refusal in new words
                refused_pod = f"pod-{cluster_name(number - number % 4)}-{WORKERS}"
                self._set_status(kinds.WORKLOAD, refused_pod, fleet.refusal(serial))
            case 4:
                self._set_status(kinds.NODE, fleet.node_of(cluster), features.heartbeat())
            case 5:
                self._tell_of_node(cluster, serial % 2)
            case _:
                self._inject(self._clusters[number - number % 4])  # never one that is left to the floor
