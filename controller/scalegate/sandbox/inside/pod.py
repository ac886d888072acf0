"""Running one pod's own commands."""

import asyncio
import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from scalegate.errors import UserError
from scalegate.sandbox import names
from scalegate.sandbox.inside import status
from scalegate.sandbox.inside.api import Api, Object
from scalegate.sandbox.inside.image import Image
from scalegate.sandbox.inside.inputs import Inputs, expand, sources_of, write_volume
from scalegate.sandbox.inside.network import Network
from scalegate.sandbox.inside.process import Process

_GRACE = 2  # at most, whatever the pod asks for
_HOME = "/run/home"


@dataclass(frozen=True)
class Host:
    """What all pods share."""

    directory: Path
    env: Mapping[str, str]  # stands in for that of an image
    api: Api
    network: Network
    images: dict[str, Image] = field(default_factory=dict)  # those that were loaded, by name


def pod_path(pod: Object) -> str:
    return f"namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


async def write_status(api: Api, pod: Object, report: Object) -> None:
    body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": report}
    await api.call("PATCH", f"{pod_path(pod)}/status", body)


class Pod:
    def __init__(self, host: Host, pod: Object) -> None:
        self.pod = pod
        self.processes: dict[str, Process] = {}
        self._host = host
        self._spec = pod["spec"]
        self._folder = host.directory / "memory/pods" / pod["metadata"]["uid"]
        self._inputs = Inputs(host.api, pod)
        self._started = status.now()
        self._writing = asyncio.Lock()
        self._statuses = {
            each["name"]: status.of_container(each, status.waiting("ContainerCreating"))
            for each in [*self._spec.get("initContainers", []), *self._spec["containers"]]
        }

    async def run(self) -> None:
        """Until the containers have ended for good. Cancelling stops them."""
        async with self._host.network.join(self.pod["metadata"]) as (holder, address):
            self.pod["status"] |= {"podIP": address, "hostIP": names.NODE_IP}
            try:
                await self._prepare(holder)
                await self._run_containers()
            finally:
                grace = min(_GRACE, self._spec["terminationGracePeriodSeconds"])
                await asyncio.gather(*(each.stop(grace) for each in self.processes.values()))
                shutil.rmtree(self._folder, ignore_errors=True)

    async def config_map_changed(self, name: str) -> None:
        for volume in self._spec.get("volumes", []):
            uses = any(source.get("configMap", {}).get("name") == name for source in sources_of(volume))
            if uses:
                with contextlib.suppress(UserError):  # the files of a deleted one stay
                    await self._fill(volume)

    async def _fill(self, volume: Object) -> None:
        async with self._writing:
            folder = self._folder / "volumes" / volume["name"]
            files = await self._inputs.files(volume)
            if files or (folder / "..data").exists():
                write_volume(folder, files)
            folder.mkdir(parents=True, exist_ok=True)

    async def _prepare(self, holder: int) -> None:
        while True:
            try:
                for volume in self._spec.get("volumes", []):
                    await self._fill(volume)
                for each in [*self._spec.get("initContainers", []), *self._spec["containers"]]:
                    self.processes[each["name"]] = await self._process(each, holder)
                return
            except UserError as missing:
                state = status.waiting("CreateContainerConfigError", str(missing))
                await self._report(self._spec["containers"][0], state=state)
                await asyncio.sleep(0.5)

    async def _process(self, container: Object, holder: int) -> Process:
        meta = self.pod["metadata"]
        image = self._host.images.get(container["image"])
        image = image or Image.standing_in_for(container["image"], self._host.env)
        security = self._spec.get("securityContext", {}) | container.get("securityContext", {})
        user = _user_of(security, image)
        home = "/" if user else _HOME  # what a runtime gives a user who has no account
        env = await self._inputs.env(container, {"HOME": home, "HOSTNAME": meta["name"], **image.env})
        own = self._folder / "containers" / container["name"]
        for name in ("run", "ray", "shm"):
            (own / name).mkdir(parents=True, exist_ok=True)
        mounts = {
            "/run": own / "run",
            "/tmp/ray": own / "ray",
            "/dev/shm": own / "shm",
            "/etc/hosts": self._host.network.hosts,
            "/etc/resolv.conf": "/dev/null",
            "/etc/profile": "/dev/null",  # `bash -l` would lose PATH to it
        }
        if image.root != "/":
            mounts |= {path: path for path in ("/proc", "/dev", "/sys")}
        for mount in container.get("volumeMounts", []):
            source = self._folder / "volumes" / mount["name"] / mount.get("subPath", "")
            if not source.exists():
                source.mkdir(parents=True)
            mounts[mount["mountPath"]] = source
        log = self._host.directory / "logs" / meta["namespace"] / meta["name"] / f"{container['name']}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        return Process(
            argv=[expand(word, env) for word in image.argv(container)],
            env=env,
            mounts={path: str(source) for path, source in mounts.items()},
            log=log,
            root=self._host.directory / "memory/root",
            cwd=container.get("workingDir") or image.working_dir or home,
            pod=holder,
            base=image.root,
            user=user,
            writable=self._writable(container) if security.get("readOnlyRootFilesystem") else None,
        )

    def _writable(self, container: Object) -> list[str]:
        """Under a read-only root."""
        fixed = {"configMap", "secret", "projected", "downwardAPI"}
        scratch = {volume["name"] for volume in self._spec.get("volumes", []) if not fixed & volume.keys()}
        mounts = [each for each in container.get("volumeMounts", []) if not each.get("readOnly")]
        return ["/dev/shm", *(each["mountPath"] for each in mounts if each["name"] in scratch)]

    async def _run_containers(self) -> None:
        policy = self._spec["restartPolicy"]
        async with asyncio.TaskGroup() as group:
            sidecars = []
            for each in self._spec.get("initContainers", []):
                if each.get("restartPolicy") == "Always":
                    sidecars.append(group.create_task(self._keep(each, "Always")))
                elif await self._keep(each, "Never" if policy == "Never" else "OnFailure"):
                    await write_status(self._host.api, self.pod, {"phase": "Failed"})
                    break
            else:
                await asyncio.gather(*(self._keep(each, policy) for each in self._spec["containers"]))
            for sidecar in sidecars:
                sidecar.cancel()

    async def _keep(self, container: Object, policy: str) -> int:
        process, restarts = self.processes[container["name"]], 0
        while True:
            await process.start()
            probe = asyncio.create_task(self._report_started(container, restarts))
            try:
                code = await process.wait()
            finally:
                probe.cancel()
            ended = status.terminated(code)
            if not _restarts(container, policy, code):
                await self._report(container, state=ended, ready=False)
                return code
            await self._report(
                container, state=status.waiting("CrashLoopBackOff"), lastState=ended, ready=False
            )
            await asyncio.sleep(min(10, 0.25 * 2**restarts))
            restarts += 1

    async def _report_started(self, container: Object, restarts: int) -> None:
        """Readiness is probed until it first holds. Liveness is not, so that a test may freeze a process."""
        probe = container.get("readinessProbe")
        await self._report(container, state=status.running(), restartCount=restarts, ready=not probe)
        if probe:
            while not await self._passes(container, probe):  # noqa: ASYNC110 - a probe is polled
                await asyncio.sleep(0.5)
            await self._report(container, ready=True)

    async def _passes(self, container: Object, probe: Object) -> bool:
        try:
            if "exec" in probe:
                return await self.processes[container["name"]].exec(probe["exec"]["command"]) == 0
            if target := probe.get("httpGet"):
                ports = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
                server = f"{self.pod['status']['podIP']}:{ports.get(target['port'], target['port'])}"
                url = f"{target['scheme'].lower()}://{server}/{target['path'].lstrip('/')}"
                async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(5)) as response:
                    return response.ok
        except (aiohttp.ClientError, TimeoutError, UserError):
            return False
        return True

    async def _report(self, container: Object, **changes: object) -> None:
        self._statuses[container["name"]] |= changes
        async with self._writing:
            main, init = (
                [self._statuses[each["name"]] for each in self._spec.get(part, [])]
                for part in ("containers", "initContainers")
            )
            report = status.of_pod(main, self.pod["status"]["podIP"], self._started)
            await write_status(self._host.api, self.pod, report | {"initContainerStatuses": init})


def _user_of(security: Object, image: Image) -> int | None:
    """None where nothing asks for a user or a read-only root: such a container needs no confining."""
    user: int | None = security.get("runAsUser", image.user)
    if security.get("runAsNonRoot"):
        if user == 0:
            raise UserError("container has runAsNonRoot and image will run as root")
        return user or names.NAMELESS_USER
    return (user or 0) if security.get("readOnlyRootFilesystem") else user


def _restarts(container: Object, pod_policy: str, code: int) -> bool:
    policy = container.get("restartPolicy", pod_policy)
    return bool(policy == "Always" or (policy == "OnFailure" and code))
