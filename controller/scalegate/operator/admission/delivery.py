"""Brings the extension's zip into a namespace, before the head pod that mounts it exists."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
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

_RENEWED_AFTER, _FORGOTTEN_AFTER = 1.0, 3.0  # seconds


class Shared(Generic[T]):
    """A blocking call for each key, whose result or error serves all who ask soon after.

    It is made again in the background while they keep asking, so a burst waits for it only at its start.
    """

    def __init__(self, call: Callable[[str], T]) -> None:
        self._call = call
        self._running: dict[str, asyncio.Future[T]] = {}
        self._done: dict[str, tuple[float, asyncio.Future[T]]] = {}

    async def __call__(self, key: str) -> T:
        loop = asyncio.get_running_loop()
        at, call = self._done.get(key, (-math.inf, None))
        if loop.time() - at > _RENEWED_AFTER and key not in self._running:
            self._running[key] = loop.run_in_executor(None, self._call, key)
            self._running[key].add_done_callback(partial(self._keep, key))
        if call is None or (call.exception() and key in self._running):
            call = self._running[key]
        return await asyncio.shield(call)  # a caller that gives up must not end it for the others

    def _keep(self, key: str, call: asyncio.Future[T]) -> None:
        def forget() -> None:
            if self._done[key][1] is call:
                del self._done[key]

        del self._running[key]
        self._done[key] = call.get_loop().time(), call
        call.get_loop().call_later(_FORGOTTEN_AFTER, forget)
        call.exception()  # or asyncio would log one that nobody has asked for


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
