"""Takes the objects out of kopf's lists before kopf sees them.

kopf gives every object a queue and a task, which costs more than reading it does, and it does not tell when
a list has ended. So kopf asks for each page, and gets it back empty.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

from scalegate.contract.fields import Json
from scalegate.kube.kinds import Kind

PAGE_SIZE = 100  # a page of 500 Workloads takes 30 MB while it is read


@dataclass(frozen=True, slots=True)
class Page:
    kind: Kind
    namespace: str  # empty for all of them
    version: int  # of the whole list. The watch goes on from there
    items: list[Json]
    last: bool


class Response(aiohttp.ClientResponse):
    _emptied: Json | None = None

    async def hand_over(self, kind: Kind, take: Callable[[Page], None]) -> None:
        async with self:  # gives the connection up, whatever happens
            listed = json.loads(await self.content.read())
        meta, parts = listed["metadata"], self.url.parts
        namespace = parts[-2] if kind.namespaced and parts[-3] == "namespaces" else ""
        items = listed.get("items") or []
        take(Page(kind, namespace, int(meta["resourceVersion"]), items, last=not meta.get("continue")))
        self._emptied = {"metadata": meta, "items": []}

    async def json(self, **options: Any) -> Any:
        return self._emptied or await super().json(**options)
