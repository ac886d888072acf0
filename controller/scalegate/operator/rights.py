"""What the controller's account may list."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace

from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.operator.settings import Settings
from scalegate.operator.watches import WATCHED, namespaces_for

log = logging.getLogger(__name__)

_PAUSE = 30.0


class Rights:
    """Raises for a missing right or a bad selector, but only leaves out a namespace that is closed to us.

    A deleted namespace takes our Role with it, and that must not stop the work for the others.
    """

    def __init__(self, client: Client, asked: Settings) -> None:
        self._client = client
        self._closed = self._closed_of(asked.namespaces)
        still_open = tuple(each for each in asked.namespaces if each not in self._closed)
        self.settings = settings = replace(asked, namespaces=still_open or asked.namespaces)
        for kind in WATCHED:
            # Only the user's selector can be bad, and ours would make the server go through every pod.
            query = {"limit": 1, "labelSelector": settings.selector if kind is RAY_CLUSTER else None}
            for namespace in namespaces_for(kind, settings):
                client.request("GET", kind.path(namespace), query=query)
        for namespace in sorted(self._closed):
            log.error(
                "leaving out namespace %s, which is gone or does not let us list RayClusters", namespace
            )

    async def until_a_namespace_opens(self) -> None:
        """kopf cannot take on another namespace while it runs."""
        while True:
            await asyncio.sleep(min(_PAUSE, self.settings.audit_interval))
            with contextlib.suppress(ApiError):
                if opened := self._closed - await asyncio.to_thread(self._closed_of, self._closed):
                    raise UserError(
                        f"namespace {min(opened)} can be read now; exiting, to start again with it"
                    )

    def _closed_of(self, namespaces: Iterable[str]) -> set[str]:
        closed = set()
        for namespace in namespaces:
            try:
                self._client.request("GET", RAY_CLUSTER.path(namespace), query={"limit": 1})
            except ApiError as error:
                if error.status != 403:
                    raise
                closed.add(namespace)
        return closed
