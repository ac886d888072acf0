"""For tests of the controller's parts, each on an event loop of its own."""

import asyncio
import functools


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 - it looks at plain values
            await asyncio.sleep(0.002)
