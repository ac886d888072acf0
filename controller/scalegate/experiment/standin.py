"""Ray's real autoscaler for a cluster whose pods are only marked Running.

    with StandIn(client, "team", "ray", interval=0.5) as ray:
        ray.gcs.set_actors(4)
        ...
        ray.snapshot().placed  # {"reserved": 2, "spot": 2}

The scheduler, reconciler, instance manager and provider are Ray's, and the loop is the sidecar's.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace, TracebackType
from typing import Any
from urllib.parse import parse_qsl

from scalegate.autoscaler.api import JSON_PATCH
from scalegate.experiment.standin_gcs import Gcs, Snapshot
from scalegate.experiment.standin_loop import Loop
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import POD, RAY_CLUSTER

log = logging.getLogger(__name__)


class _Refused(ApiError):
    """Carries its code where the errors of Ray's own client do."""

    @property
    def response(self) -> SimpleNamespace:
        return SimpleNamespace(status_code=self.status)


class _ClientApi:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    def get(self, path: str) -> dict[str, Any]:
        return self._request("GET", path)

    def patch(self, path: str, payload: Any, content_type: str = JSON_PATCH) -> dict[str, Any]:
        return self._request("PATCH", path, body=payload, content_type=content_type)

    def _request(self, method: str, path: str, **more: Any) -> dict[str, Any]:
        resource, _, query = path.partition("?")
        plural, _, name = resource.partition("/")
        url = (POD if plural == POD.plural else RAY_CLUSTER).path(self._namespace, name or None)
        try:
            return self._client.request(method, url, query=dict(parse_qsl(query)), **more)
        except ApiError as error:
            raise _Refused(error.status, str(error)) from None


class _Stopped(BaseException):
    """Ends a wait. It is no `Exception`, which the extension would contain."""


class _Clock:
    def __init__(self) -> None:
        self.stopping = threading.Event()

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, /) -> None:
        if self.stopping.wait(seconds):
            raise _Stopped


class StandIn:
    """One cluster's autoscaler, in a thread. Like the sidecar it acts only while the head pod is Running.

    `extension=False` gives stock Ray, and `allocate_timeout` is how long it waits for a pod to start.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        interval: float = 5.0,
        extension: bool = True,
        allocate_timeout: float | None = None,
    ) -> None:
        self.gcs = Gcs()
        self.interval = interval
        self.loops = 0
        self.loop: Loop | None = None
        self._api = _ClientApi(client, namespace)
        self._name = name
        self.clock = _Clock()
        self._syncing = threading.Lock()
        self._thread: threading.Thread | None = None
        self._new_loop: Callable[[], Loop] = lambda: Loop(
            name, namespace, self._api, self.gcs, self.clock, extension, allocate_timeout
        )

    def __enter__(self) -> "StandIn":
        self.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.stop()

    def start(self) -> None:
        """Raises if the RayCluster does not exist."""
        self.clock.stopping.clear()
        self.loop = self._new_loop()
        self._thread = threading.Thread(target=self._run, args=[self.loop], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self.clock.stopping.set()
        if self._thread:
            self._thread.join()

    def restart(self) -> None:
        """The autoscaler forgets everything. Nodes and demand stay, as they would in GCS."""
        self.stop()
        self.start()

    def snapshot(self) -> Snapshot:
        """As of now, however long ago the last loop was."""
        self._sync()
        return self.gcs.snapshot()

    def _sync(self) -> None:
        with self._syncing:  # an older list must not follow a newer one: a dead node stays dead
            cluster = self._api.get(f"rayclusters/{self._name}")
            self.gcs.sync(cluster, self._api.get(f"pods?labelSelector=ray.io/cluster={self._name}")["items"])

    def _run(self, loop: Loop) -> None:
        with contextlib.suppress(_Stopped):
            while not self.clock.stopping.is_set():
                try:
                    self._sync()
                except ApiError as error:
                    log.warning("%s", error)
                else:
                    loop.update()
                    self.loops += 1
                loop.wait(self.interval)
