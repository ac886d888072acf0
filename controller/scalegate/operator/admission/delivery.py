"""Brings the extension's zip into a namespace, before the head pod that mounts it exists."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from scalegate.contract import names
from scalegate.contract.fields import Json, dig
from scalegate.contract.injection import INJECTED_CONFIG_MAP
from scalegate.errors import UserError
from scalegate.kube.client import Client
from scalegate.kube.kinds import CONFIG_MAP
from scalegate.manifests.shipping.bundle import config_map
from scalegate.operator.admission.configuration import apply, read_configuration

T = TypeVar("T")


class Shared(Generic[T]):
    """A blocking call for each key, whose result or error serves all who ask within a second of it."""

    def __init__(self, call: Callable[[str], T]) -> None:
        self._call = call
        self._calls: dict[str, asyncio.Future[T]] = {}

    async def __call__(self, key: str) -> T:
        if key not in self._calls:
            loop = asyncio.get_running_loop()
            self._calls[key] = call = loop.run_in_executor(None, self._call, key)
            call.add_done_callback(lambda _: loop.call_later(1, self._calls.pop, key))
        return await asyncio.shield(self._calls[key])  # a caller that gives up must not end it for the others


class Delivery:
    def __init__(self, client: Client, configuration: str) -> None:
        self._client = client
        self._configuration = configuration
        self._config_map = config_map(name=INJECTED_CONFIG_MAP)

    def store(self, namespace: str) -> None:
        """Also replaces the zip of another version. Raises UserError."""
        found = self._client.get(CONFIG_MAP, namespace, INJECTED_CONFIG_MAP)
        if _zip_in(found) == _zip_in(self._config_map):
            return
        # Read afresh: the garbage collector would delete a ConfigMap whose owner has been replaced.
        owner = read_configuration(self._client, self._configuration)
        if owner is None:
            raise UserError(f"the MutatingWebhookConfiguration {self._configuration} is gone")
        meta = self._config_map["metadata"] | {"namespace": namespace, "ownerReferences": [owner.as_owner]}
        apply(self._client, CONFIG_MAP, self._config_map | {"metadata": meta})


def _zip_in(obj: Json | None) -> object:
    return dig(obj, "binaryData", names.EXTENSION_ZIP)
