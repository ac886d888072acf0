"""Ray's sidecar from the outside: its command, its monitor loop and its Kubernetes client.

Ray's modules are imported where they are used, so that one that has moved costs only what depends on it.
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from scalegate.autoscaler.api import JSON_PATCH
from scalegate.contract.fields import Json

_SHORT_TIMEOUT = 3


class Loop(Protocol):
    def update(self) -> Any: ...

    def wait(self, seconds: float) -> None: ...


def ray_version() -> str:
    import ray

    return str(ray.__version__)


def run_sidecar(arguments: Sequence[str]) -> None:
    """`ray kuberay-autoscaler`, in this process."""
    from ray.scripts import scripts

    sys.argv = ["ray", "kuberay-autoscaler", *arguments]
    scripts.main()


class _MonitorTime:
    """The `time` module as Ray's monitor sees it. Its only sleep is the one between two loops."""

    def __init__(self, sleep: Callable[[float], None]) -> None:
        self.sleep = sleep

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


def on_v2(extend: Callable[[Any, str], Loop | None]) -> None:
    """Calls `extend` with the v2 autoscaler and the address of GCS, and runs the loop that it returns."""
    from ray.autoscaler.v2 import monitor

    stock = monitor.Autoscaler

    def build(*args: Any, **kwargs: Any) -> Any:
        autoscaler = stock(*args, **kwargs)
        if loop := extend(autoscaler, getattr(kwargs.get("gcs_client"), "address", "")):
            autoscaler.update_autoscaling_state = loop.update
            monitor.time = _MonitorTime(loop.wait)
        return autoscaler

    monitor.Autoscaler = build


def on_v1(notice: Callable[[str, Any], None]) -> None:
    """Calls `notice` with the address of GCS and Ray's config reader if the cluster runs autoscaler v1."""
    from ray.autoscaler._private.kuberay import run_autoscaler

    stock = getattr(run_autoscaler, "Monitor", None)
    if stock is None:
        return

    def build(*args: Any, **kwargs: Any) -> Any:
        notice(kwargs.get("address", ""), kwargs.get("autoscaling_config"))
        return stock(*args, **kwargs)

    run_autoscaler.Monitor = build


def on_each_read(config_reader: Any, see: Callable[[Json], None]) -> None:
    """Calls `see` with every RayCluster that the reader fetches, which is one a loop."""
    fetch = config_reader._fetch_ray_cr_from_k8s_with_retries

    def fetch_and_show() -> Any:
        cluster = fetch()
        see(cluster)
        return cluster

    config_reader._fetch_ray_cr_from_k8s_with_retries = fetch_and_show


def cluster_just_read(autoscaler: Any) -> Json | None:
    return getattr(getattr(autoscaler, "_cloud_instance_provider", None), "ray_cluster", None)


class StateTap:
    """Keeps the resource state that an autoscaler fetches, so that the extension need not ask GCS again."""

    def __init__(self, autoscaler: Any) -> None:
        self._reply: bytes | None = None
        self._gcs: Any = getattr(autoscaler, "_gcs_client", None)
        if self._gcs is not None:
            autoscaler._gcs_client = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gcs, name)

    def get_cluster_resource_state(self, *args: Any, **kwargs: Any) -> Any:
        self._reply = self._gcs.get_cluster_resource_state(*args, **kwargs)
        return self._reply

    def take(self) -> Any:
        """The state fetched since the last call, or None."""
        reply, self._reply = self._reply, None
        return None if reply is None else resource_state(reply)

    def nodes(self) -> Sequence[Any]:
        """Those in the state that has yet to be taken, dead ones included."""
        return list(resource_state(self._reply or b"").node_states)

    def pods_with_ray(self) -> set[str]:
        from ray.core.generated.autoscaler_pb2 import NodeStatus

        return {node.instance_id for node in self.nodes() if node.status != NodeStatus.DEAD}


def resource_state(reply: bytes) -> Any:
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    return GetClusterResourceStateReply.FromString(reply).cluster_resource_state


class ImpatientApi:
    """Requests with Ray's address and credentials, but not through its client.

    That waits 60 s for an answer, which would hold up scaling, and before Ray 2.56 it sends no merge patch.
    """

    def __init__(self, namespace: str) -> None:
        from ray.autoscaler._private.kuberay import node_provider

        self._ray: Any = node_provider
        self._namespace = namespace

    def get(self, path: str) -> dict[str, Any]:
        return self._request("GET", path, {}, None)

    def patch(self, path: str, payload: Any, content_type: str = JSON_PATCH) -> dict[str, Any]:
        return self._request("PATCH", path, {"Content-Type": content_type}, payload)

    def _request(self, method: str, path: str, headers: dict[str, str], body: Any) -> dict[str, Any]:
        # Read each time, since the kubelet rotates the token. Only a later Ray has a client certificate.
        login, authority, *certificate = self._ray.load_k8s_secrets()
        answer = self._ray.requests.request(  # on the connection that Ray's client has open
            method,
            self._ray.url_from_resource(self._namespace, path),
            headers=login | headers,
            json=body,
            verify=authority,
            cert=certificate[0] if certificate else None,
            timeout=_SHORT_TIMEOUT,
        )
        answer.raise_for_status()
        return dict(answer.json())
