"""Ending a command that the sandbox runs for a caller."""

import asyncio
import os
import select
import subprocess

import pytest

from scalegate.sandbox.inside.process import run_as_group


@pytest.mark.parametrize("turns", range(1, 8))
def test_a_cancel_at_any_moment_of_the_start_ends_the_children_too(turns):
    reading, writing = os.pipe()

    async def scenario():
        argv = ["sh", "-c", "(echo started; sleep 60) & wait"]
        running = asyncio.create_task(run_as_group(argv, os.environ, [subprocess.DEVNULL, writing, writing]))
        for _ in range(1 + turns):
            await asyncio.sleep(0)
        assert os.read(reading, 100) == b"started\n"  # blocks the loop, as a busy machine would
        running.cancel()
        await asyncio.wait([running])
        os.close(writing)
        closed, _, _ = await asyncio.to_thread(select.select, [reading], [], [], 30)
        return closed and os.read(reading, 100)

    assert asyncio.run(scenario()) == b""
    os.close(reading)
