"""The kubelet's view of the API server. It outlasts restarts by trying again."""

import asyncio
import json
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

from scalegate.sandbox import names

Object = dict[str, Any]
_PAUSE = 0.5


class Api:
    def __init__(self, directory: Path) -> None:
        trust = ssl.create_default_context(cafile=directory / "pki/tls.crt")
        self._session = aiohttp.ClientSession(
            f"https://127.0.0.1:{names.API_PORT}",
            headers={"Authorization": f"Bearer {(directory / 'pki/token').read_text()}"},
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 22,  # a watch event is one line
        )

    async def call(self, method: str, path: str, body: Object | None = None) -> Object | None:
        """None when the object is gone, has changed or exists already."""
        form = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            try:
                async with self._session.request(
                    method, f"/api/v1/{path}", json=body, headers={"Content-Type": form}
                ) as response:
                    answer: Object = await response.json()
                if response.ok:
                    return answer
                if response.status not in (404, 409):
                    print(method, path, answer.get("message"), flush=True)
                if response.status != 429 and response.status < 500:
                    return None
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(_PAUSE)

    async def follow(self, path: str, changed: Callable[[Object, bool], object]) -> None:
        """Calls `changed(object, exists)` for the present state of a collection, and for ever after."""
        known: dict[str, Object] = {}
        while True:
            if listing := await self.call("GET", path):
                before, known = known, {item["metadata"]["uid"]: item for item in listing["items"]}
                for uid in before.keys() - known.keys():
                    changed(before[uid], False)
                for item in known.values():
                    changed(item, True)
                await self._watch(path, listing["metadata"]["resourceVersion"], known, changed)
            await asyncio.sleep(_PAUSE)

    async def _watch(
        self, path: str, version: str, known: dict[str, Object], changed: Callable[[Object, bool], object]
    ) -> None:
        try:
            async with self._session.get(f"/api/v1/{path}?watch=1&resourceVersion={version}") as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                        return
                    item, exists = event["object"], event["type"] != "DELETED"
                    known[item["metadata"]["uid"]] = item
                    if not exists:
                        del known[item["metadata"]["uid"]]
                    changed(item, exists)
        except (aiohttp.ClientError, ValueError):
            return
