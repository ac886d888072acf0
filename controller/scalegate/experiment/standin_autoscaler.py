"""Ray's autoscaler on a Kubernetes client and a GCS of the caller's choice, for experiments and tests."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ray.autoscaler._private.kuberay.autoscaling_config import (
    AutoscalingConfigProducer,
    _node_type_from_group_spec,
)
from ray.autoscaler.v2.autoscaler import Autoscaler
from ray.autoscaler.v2.instance_manager.config import KubeRayConfigReader
from ray.autoscaler.v2.instance_manager.subscribers.ray_stopper import RayStopper

from scalegate.autoscaler.api import Api
from scalegate.contract.fields import Json


class _ConfigReader(KubeRayConfigReader):  # type: ignore[misc]
    allocate_timeout: float | None = None

    def get_cached_autoscaling_config(self) -> Any:
        config = super().get_cached_autoscaling_config()
        if self.allocate_timeout is not None:  # Ray reads this from the environment, once a process
            timeouts = replace(
                config.get_instance_reconcile_config(), allocate_status_timeout_s=self.allocate_timeout
            )
            config.get_instance_reconcile_config = lambda: timeouts
        return config


class _InlineExecutor:
    """Drains within the loop, so that a run is repeatable and leaves no thread behind."""

    def submit(self, function: Callable[..., Any], *args: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_result(function(*args))
        return future


def build_autoscaler(
    name: str, namespace: str, api: Api, gcs: Any, allocate_timeout: float | None = None
) -> Any:
    producer = AutoscalingConfigProducer(name, namespace)
    producer.kubernetes_api_client = api
    reader = _ConfigReader(producer)
    reader.allocate_timeout = allocate_timeout
    autoscaler = Autoscaler(session_name=name, config_reader=reader, gcs_client=gcs)
    autoscaler._cloud_instance_provider._k8s_api_client = api
    for subscriber in autoscaler._instance_manager._status_update_subscribers:
        if isinstance(subscriber, RayStopper):
            subscriber._executor = _InlineExecutor()
    return autoscaler


def node_shape(group: Json, *, head: bool) -> tuple[dict[str, float], dict[str, str]]:
    """The Ray resources and labels of a group's nodes."""
    node_type = _node_type_from_group_spec(group, is_head=head)
    return node_type["resources"], node_type["labels"]
