"""Jupyter's kernels and terminals, from its API on the loopback that the head pod's containers share."""

import json
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from scalegate.autoscaler.idle.predicate import quoted
from scalegate.autoscaler.idle.records import Use
from scalegate.contract.fields import Json, dig

# KubeRay mounts /tmp/ray in both containers. With JUPYTER_RUNTIME_DIR here, each server leaves its address.
RUNTIME_DIR = Path("/tmp/ray/jupyter")

_USUAL_PORT = 8888
_TIMEOUT = 2
_AFTER_REFUSAL = 600.0  # Jupyter logs each one
_LONGEST_ANSWER = 1024 * 1024
_PORT_NAME = re.compile(r"jupyter|notebook")
_PORT_FLAG = re.compile(r"jupyter(?:\\\n|[^;&|\n])*?--(?:\w+\.)?port[= ]([0-9]{1,5})")  # in one command
_TOKEN_FLAG = re.compile(r"--\w+\.token[= ]['\"]?([^\s'\"$-][^\s'\"]*)")


@dataclass(frozen=True, slots=True)
class _Server:
    port: int
    token: str
    base_url: str = "/"
    certain: bool = False  # a port that is merely declared may belong to another program


class Jupyter:
    def __init__(self, runtime_dir: Path = RUNTIME_DIR) -> None:
        self._runtime_dir = runtime_dir
        self._has_answered: set[int] = set()
        self._refused_at: dict[_Server, float] = {}

    def use(self, head_pod: Json) -> Use:
        """`head_pod` is the pod's spec. No port is tried unless it or the runtime folder names one."""
        servers = {server.port: server for server in (*_declared(head_pod), *self._announced())}
        traces: list[object] = []
        for port, server in sorted(servers.items()):
            try:
                kernels, terminals = self._ask(server)
            except ConnectionRefusedError:
                continue
            except PermissionError:
                return Use(
                    f"unknown: Jupyter on port {port} wants a token; "
                    f"set JUPYTER_RUNTIME_DIR={RUNTIME_DIR} where it runs"
                )
            except (OSError, HTTPException, ValueError):
                if server.certain or port in self._has_answered:
                    return Use(f"unknown: Jupyter on port {port} does not answer over plain HTTP")
                continue
            for kernel in kernels:
                if kernel.get("execution_state") == "busy":
                    return Use(f"Jupyter kernel {quoted(str(kernel.get('id'))[:8])} runs a cell")
            traces += sorted(str(each.get("last_activity")) for each in (*kernels, *terminals))
        return Use(traces=tuple(traces))

    def _ask(self, server: _Server) -> tuple[list[Json], list[Json]]:
        # This one needs no token, so the token goes only to what has answered as Jupyter does.
        if dig(_get(server, "api", signed=False), "version") is None:
            raise ValueError("not Jupyter")
        self._has_answered.add(server.port)
        if time.monotonic() - self._refused_at.get(server, -math.inf) < _AFTER_REFUSAL:
            raise PermissionError
        try:
            kernels = _get(server, "api/kernels")
        except PermissionError:
            self._refused_at[server] = time.monotonic()
            raise
        if not isinstance(kernels, list):
            raise ValueError("no list of kernels")
        return kernels, _get(server, "api/terminals") or []

    def _announced(self) -> Iterator[_Server]:
        """Oldest first: a server that was killed leaves its file, and the next may have taken its port."""
        files = self._runtime_dir.glob("??server-*.json")
        for file in sorted(files, key=lambda each: each.stat().st_mtime):
            info = json.loads(file.read_text())
            yield _Server(int(info["port"]), info.get("token") or "", info.get("base_url") or "/", True)


def _declared(head_pod: Json) -> Iterator[_Server]:
    for container in head_pod.get("containers") or []:
        hook = dig(container, "lifecycle", "postStart", "exec", "command")
        command = " ".join([*(container.get("command") or []), *(container.get("args") or []), *(hook or [])])
        env = {each.get("name"): each.get("value") for each in container.get("env") or []}
        flagged = _TOKEN_FLAG.search(command)
        token = flagged[1] if flagged else env.get("JUPYTER_TOKEN") or os.environ.get("JUPYTER_TOKEN", "")
        ports = {
            each["containerPort"]
            for each in container.get("ports") or []
            if each["containerPort"] == _USUAL_PORT or _PORT_NAME.search(each.get("name") or "")
        }
        if "jupyter" in command:
            ports |= set(map(int, _PORT_FLAG.findall(command))) or ports or {_USUAL_PORT}
        yield from (_Server(port, token) for port in ports if 0 < port < 65536)


def _get(server: _Server, path: str, signed: bool = True) -> Any:
    """None where there is no such path. It goes past any proxy, and follows no redirect."""
    headers = {"Authorization": f"token {server.token}"} if signed and server.token else {}
    connection = HTTPConnection("127.0.0.1", server.port, timeout=_TIMEOUT)
    try:
        # Without the parameter our looks would count as activity for Jupyter's own culler.
        connection.request("GET", f"{server.base_url}{path}?no_track_activity=1", headers=headers)
        answer = connection.getresponse()
        if signed and answer.status in (401, 403):
            raise PermissionError(path)
        if answer.status == 404:
            return None
        if answer.status != 200:
            raise ValueError(f"status {answer.status}")
        return json.loads(answer.read(_LONGEST_ANSWER))
    finally:
        connection.close()
