"""A bare client that lists and parses all that the controller watches, and prints the seconds."""

import asyncio
import gc
import json
import sys
import time

from benchmarks.floor import session_for
from scalegate.operator.settings import Settings
from scalegate.operator.watches import EVENT_SELECTORS, WATCHED, optional_watches, selector_for


async def _list(session, path, query):
    query = {"limit": 500, **{key: value for key, value in query.items() if value}}
    while True:
        async with session.get(path, params=query) as answer:
            query["continue"] = json.loads(await answer.read())["metadata"].get("continue")
        if not query["continue"]:
            return


async def main(kubeconfig, namespace):
    gc.disable()
    settings = Settings(namespaces=(namespace,))
    async with session_for(kubeconfig) as session:
        started = time.monotonic()
        async with asyncio.TaskGroup() as lists:
            for kind in *WATCHED, *optional_watches(settings):
                for fields in EVENT_SELECTORS if kind.name == "Event" else [None]:
                    query = {"labelSelector": selector_for(kind, settings), "fieldSelector": fields}
                    lists.create_task(_list(session, kind.path(namespace), query))
        print(time.monotonic() - started)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
