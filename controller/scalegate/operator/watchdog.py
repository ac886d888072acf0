"""Keeps the Lease and the health probe apart from the decisions, and ends a controller that hangs.

A decision holds the main event loop for as long as it takes. What must answer meanwhile gets a thread.
"""

import asyncio
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)

_HUNG_AFTER = 120  # seconds


class SideLoop:
    """A second event loop. It has threads of its own too, so a renewal never queues behind writes."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="side loop", daemon=True).start()

    async def run(self, job: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self._loop))


async def exit_when_hung(main_loop: asyncio.AbstractEventLoop, release_lease: Callable[[], None]) -> None:
    """Runs on the side loop, where the Lease would otherwise be renewed for ever."""
    answered = threading.Event()
    silent_for = 0  # counted, since a clock would also run while the whole process is frozen
    while silent_for < _HUNG_AFTER:
        answered.clear()
        main_loop.call_soon_threadsafe(answered.set)
        await asyncio.sleep(1)
        silent_for = 0 if answered.is_set() else silent_for + 1
    stack = traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0], limit=12)
    log.critical("stuck for %d s; exiting, to start afresh. It was at:\n%s", silent_for, "".join(stack))
    await asyncio.to_thread(release_lease)
    os._exit(1)  # the main thread cannot be asked to
