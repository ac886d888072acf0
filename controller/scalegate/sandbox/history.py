"""Every version of a namespace's objects of one kind, from a watch. Polling would miss the short-lived."""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import urllib3

from scalegate.errors import UserError
from scalegate.kube.client import Client, Object
from scalegate.kube.kinds import Kind

_LONGEST_WATCH = 86400


@dataclass(frozen=True)
class Version:
    at: float  # when it arrived, by time.time()
    obj: Object
    deleted: bool = False

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])


class History:
    """A context manager. It begins with the objects that exist, and can still be read after its end."""

    def __init__(self, client: Client, kind: Kind, namespace: str, selector: str = "") -> None:
        self._client, self._kind, self._namespace = client, kind, namespace
        self._selected = {"labelSelector": selector}
        self._versions: list[Version] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._ended = False

    def __enter__(self) -> Self:
        listed = self._client.request("GET", self._kind.path(self._namespace), query=self._selected)
        self._versions += [Version(time.time(), obj) for obj in listed["items"]]
        self._watch_after(listed)
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # the server has hung up already
            self._stream.shutdown()
        self._reader.join(5)
        self._stream.close()

    def _watch_after(self, obj: Object) -> None:
        start = obj["metadata"]["resourceVersion"]
        query = {"watch": "true", "resourceVersion": start, "timeoutSeconds": _LONGEST_WATCH}
        self._stream = self._client.send("GET", self._kind.path(self._namespace), {**query, **self._selected})

    def _read(self) -> None:
        with contextlib.suppress(urllib3.exceptions.HTTPError, OSError, ValueError, UserError):
            while not self._ended:
                known = len(self._versions)
                for line in self._stream:
                    event = json.loads(line)
                    if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                        return
                    self._versions.append(Version(time.time(), event["object"], event["type"] == "DELETED"))
                if self._ended or len(self._versions) == known:
                    return
                self._watch_after(self._versions[-1].obj)  # the server ends a watch that falls behind

    def versions(self, name: str | None = None, since: float = 0) -> list[Version]:
        if not (self._ended or self._reader.is_alive()):
            raise UserError(f"the watch of {self._kind.name} objects broke off; check the API server")
        return [each for each in self._versions[:] if name in (None, each.name) and each.at >= since]

    def first(
        self, test: Callable[[Version], object], name: str | None = None, since: float = 0
    ) -> Version | None:
        return next(filter(test, self.versions(name, since)), None)
