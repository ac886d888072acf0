"""A stand-in for the kubelets of all Nodes: it starts every pod that the scheduler has placed."""

import asyncio
import traceback
from collections.abc import Coroutine
from typing import Any

from scalegate.errors import UserError
from scalegate.sandbox import names
from scalegate.sandbox.inside import status
from scalegate.sandbox.inside.api import Object
from scalegate.sandbox.inside.fleet import Fleet
from scalegate.sandbox.inside.memory import Peaks
from scalegate.sandbox.inside.pod import Host, Pod, pod_path, write_status
from scalegate.sandbox.inside.process import Process

_NOWHERE = "192.0.2.1"  # the address of a pod that is only marked; no route leads there
_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    def done(task: asyncio.Task[Any]) -> None:
        _tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            traceback.print_exception(error)

    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(done)
    return task


class Kubelet:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.peaks = Peaks()
        self._fleet = Fleet(host.api)
        self._watches: dict[str, tuple[str, asyncio.Task[None]]] = {}  # by namespace, with its mode
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by pod UID, like the next two
        self._pods: dict[str, Pod] = {}
        self._ending: set[str] = set()

    async def run(self) -> None:
        follow = self._host.api.follow
        await asyncio.gather(
            follow("nodes", lambda node, exists: exists and spawn(self._fleet.bring_up(node))),
            follow("namespaces", self._namespace_changed),
            self._fleet.add_usual_nodes(),
            self._keep_measuring(),
        )

    def measure_memory(self) -> None:
        for each in self._pods.values():
            for container in each.pod["spec"]["containers"]:
                if process := each.processes.get(container["name"]):
                    self.peaks.note(each.pod, container, process.memory())

    async def _keep_measuring(self) -> None:
        while True:
            await asyncio.sleep(2)
            self.measure_memory()

    def processes(self, namespace: str, name: str, container: str | None) -> list[Process]:
        """Those of a pod's containers in their order, or of the one that is named."""
        for each in reversed(self._pods.values()):
            if pod_path(each.pod) == f"namespaces/{namespace}/pods/{name}" and each.processes:
                wanted = [container] if container else [one["name"] for one in each.pod["spec"]["containers"]]
                if not each.processes.keys() >= set(wanted):
                    choices = ", ".join(each.processes)
                    raise UserError(f"pod {namespace}/{name} has no container {container}; it has {choices}")
                return [each.processes[one] for one in wanted]
        raise UserError(f"pod {namespace}/{name} has no processes; it is missing, waiting or only marked")

    def _namespace_changed(self, namespace: Object, exists: bool) -> None:
        name = namespace["metadata"]["name"]
        mode = namespace["metadata"].get("labels", {}).get(names.PODS, names.RUN) if exists else names.IGNORE
        if name in self._watches and self._watches[name][0] != mode:
            self._watches.pop(name)[1].cancel()
        if name not in self._watches and mode != names.IGNORE:
            self._watches[name] = mode, spawn(self._watch(name, mode))
        if not exists:  # its pods' last events may still be on their way
            self.peaks.forget(name)
            for each in list(self._pods.values()):
                if each.pod["metadata"]["namespace"] == name:
                    self._pod_changed(each.pod, False, mode)

    async def _watch(self, namespace: str, mode: str) -> None:
        follow, path = self._host.api.follow, f"namespaces/{namespace}"
        await asyncio.gather(
            follow(f"{path}/pods", lambda pod, exists: self._pod_changed(pod, exists, mode)),
            follow(f"{path}/services", self._host.network.service_changed),
            follow(f"{path}/configmaps", self._config_map_changed),
        )

    def _config_map_changed(self, config_map: Object, exists: bool) -> None:
        for each in self._pods.values():
            if each.pod["metadata"]["namespace"] == config_map["metadata"]["namespace"]:
                spawn(each.config_map_changed(config_map["metadata"]["name"]))

    def _pod_changed(self, pod: Object, exists: bool, default: str) -> None:
        meta, uid = pod["metadata"], pod["metadata"]["uid"]
        if not exists or "deletionTimestamp" in meta:
            if uid not in self._ending and (uid in self._tasks or meta.get("deletionGracePeriodSeconds")):
                self._ending.add(uid)
                spawn(self._end(pod, exists))
        elif not pod["spec"].get("nodeName"):
            spawn(self._fleet.make_room(pod))
        elif uid not in self._tasks:
            mode = meta.get("annotations", {}).get(names.PODS, default)
            if mode == names.RUN:
                self._pods[uid] = Pod(self._host, pod)
                self._tasks[uid] = spawn(self._pods[uid].run())
            elif mode == names.MARK:
                self._tasks[uid] = spawn(self._mark(pod))
            elif "containerStatuses" not in pod["status"]:
                spawn(self._report_starting(pod))

    async def _report_starting(self, pod: Object) -> None:
        pulling = status.waiting("ContainerCreating")
        each = [status.of_container(one, pulling) for one in pod["spec"]["containers"]]
        # With the version, so that this cannot land after the pod has been told to start.
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        body = {"metadata": unchanged, "status": status.of_pod(each, "", status.now())}
        await self._host.api.call("PATCH", f"{pod_path(pod)}/status", body)

    async def _mark(self, pod: Object) -> None:
        if pod["status"]["phase"] == "Pending":
            each = [status.of_container(one, status.running(), True) for one in pod["spec"]["containers"]]
            await write_status(self._host.api, pod, status.of_pod(each, _NOWHERE, status.now()))

    async def _end(self, pod: Object, exists: bool) -> None:
        uid = pod["metadata"]["uid"]
        if task := self._tasks.get(uid):
            task.cancel()
            await asyncio.wait([task])
        if exists:
            # Finalizers, Kueue's among them, wait for a final phase.
            if pod["status"]["phase"] in ("Pending", "Running") and pod["metadata"].get("finalizers"):
                await write_status(self._host.api, pod, {"phase": "Failed"})
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            await self._host.api.call("DELETE", pod_path(pod), options)
        self._tasks.pop(uid, None)
        self._pods.pop(uid, None)
        self._ending.discard(uid)
