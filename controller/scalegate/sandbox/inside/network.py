"""Pod addresses on one bridge, and a hosts file in place of cluster DNS."""

import asyncio
import contextlib
import ipaddress
import itertools
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from scalegate.sandbox import names
from scalegate.sandbox.inside.api import Object
from scalegate.sandbox.inside.process import command

_HOLD = """
import os, socket, sys
socket.sethostname(sys.argv[1])
print(flush=True)
os.execvp("sleep", ["sleep", "infinity"])
"""


class Network:
    def __init__(self, hosts: Path) -> None:
        self.hosts = hosts
        self._addresses = itertools.cycle(map(str, list(ipaddress.ip_network(names.NETWORK).hosts())[1:]))
        self._pods: dict[str, Object] = {}  # metadata, by address
        self._services: dict[str, Object] = {}

    @contextlib.asynccontextmanager
    async def join(self, metadata: Object) -> AsyncIterator[tuple[int, str]]:
        """A process that holds the pod's network and host name, and the pod's address."""
        address = next(self._addresses)
        argv = ["unshare", "--net", "--uts", sys.executable, "-IS", "-c", _HOLD, metadata["name"][:63]]
        holder = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
        try:
            assert holder.stdout
            await holder.stdout.readline()
            outer = (
                f"link add pod{holder.pid} up master {names.BRIDGE} type veth peer eth0 netns {holder.pid}"
            )
            await command("ip", *outer.split())
            inner = f"link set lo up\naddress add {address}/16 dev eth0\nlink set eth0 up\n"
            await command("nsenter", f"--target={holder.pid}", "--net", "ip", "-batch", "-", script=inner)
            self._pods[address] = metadata
            self._write()
            yield holder.pid, address
        finally:
            holder.kill()
            self._pods.pop(address, None)
            self._write()

    def service_changed(self, service: Object, exists: bool) -> None:
        self._services[service["metadata"]["uid"]] = service
        if not exists:
            del self._services[service["metadata"]["uid"]]
        self._write()

    def _write(self) -> None:
        lines = ["127.0.0.1 localhost", f"{names.NODE_IP} kubernetes.default kubernetes.default.svc"]
        for address, pod in self._pods.items():
            lines.append(f"{address} {pod['name'][:63]}")
            for service in self._services.values():
                selector, meta = service["spec"].get("selector"), service["metadata"]
                selected = selector and selector.items() <= pod.get("labels", {}).items()
                if selected and meta["namespace"] == pod["namespace"]:
                    name = f"{meta['name']}.{meta['namespace']}"
                    lines.append(f"{address} {name}.svc.cluster.local {name}.svc {name}")
        # In place, since it is mounted; in one write and never shorter, so that no reader finds it empty.
        with self.hosts.open("r+") as file:
            file.write("\n".join([*lines, ""]).ljust(self.hosts.stat().st_size))
