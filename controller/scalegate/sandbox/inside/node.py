"""Runs the kubelet and the control plane's processes, and answers requests from outside."""

import asyncio
import contextlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

from scalegate.errors import UserError
from scalegate.sandbox import control
from scalegate.sandbox.inside.api import Api, Object
from scalegate.sandbox.inside.image import Image, image_env
from scalegate.sandbox.inside.kubelet import Kubelet, spawn
from scalegate.sandbox.inside.network import Network
from scalegate.sandbox.inside.pod import Host
from scalegate.sandbox.inside.process import Process


class Node:
    """Each `do_` method answers one kind of request."""

    def __init__(self, directory: Path) -> None:
        host = Host(directory, image_env(directory), Api(directory), Network(directory / "memory/hosts"))
        self._directory = directory
        self._parts: dict[str, Process] = {}
        self._images = host.images
        self.kubelet = Kubelet(host)

    async def do_start(self, name: str, argv: list[str], env: dict[str, str], mounts: dict[str, str]) -> None:
        if name not in self._parts or not self._parts[name].running:
            log, root = self._directory / f"logs/{name}.log", self._directory / "memory/root"
            self._parts[name] = Process(argv, {"PATH": os.environ["PATH"], **env}, mounts, log, root)
            await self._parts[name].start()

    async def do_stop(self, name: str) -> None:
        if part := self._parts.pop(name, None):
            await part.stop(grace=0)

    async def do_crashed(self) -> list[str]:
        return [name for name, part in self._parts.items() if not part.running]

    async def do_load_image(self, name: str, root: str, config: Object) -> None:
        self._images[name] = Image.loaded(root, config)

    async def do_peak_memory(self, namespace: str) -> dict[str, Object]:
        self.kubelet.measure_memory()
        return self.kubelet.peaks.of(namespace)

    async def do_signal(self, target: list[Any], number: int, program: str | None) -> None:
        if not sum(each.send_signal(number, program) for each in self._find(target)):
            raise UserError(f"{program or 'nothing'} is not running in {'/'.join(filter(None, target))}")

    async def do_exec(self, target: list[Any], argv: list[str], streams: list[int]) -> int:
        return await self._find(target)[0].exec(argv, streams)

    def _find(self, target: list[Any]) -> list[Process]:
        """A target is [part of the control plane] or [namespace, pod, container]."""
        if len(target) > 1:
            return self.kubelet.processes(*target)
        if target[0] not in self._parts:
            raise UserError(f"{target[0]} is stopped; start it first")
        return [self._parts[target[0]]]

    async def answer(self, connection: socket.socket) -> None:
        with connection, contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
            message, fds, _, _ = await asyncio.to_thread(socket.recv_fds, connection, control.MAX_MESSAGE, 3)
            for fd in fds:
                stack.callback(os.close, fd)
            request = json.loads(message) | ({"streams": fds} if fds else {})
            work = asyncio.create_task(getattr(self, f"do_{request.pop('do')}")(**request))
            loop = asyncio.get_running_loop()
            if fds:  # a command ends with its caller
                loop.add_reader(connection, work.cancel)
                stack.callback(loop.remove_reader, connection)
            try:
                answer = {"result": await work}
            except UserError as error:
                answer = {"error": str(error)}
            connection.send(json.dumps(answer).encode())


async def main(directory: Path) -> None:
    node = Node(directory)
    spawn(node.kubelet.run())
    listener = control.new_socket()
    with control.address(directory) as path:
        listener.bind(path)
    listener.listen()
    listener.setblocking(False)
    while True:
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        connection.setblocking(True)
        spawn(node.answer(connection))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
