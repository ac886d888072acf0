"""Races of the election that a real server cannot be made to show."""

import asyncio
import threading

from scalegate.operator.lease import Elector
from scalegate.operator.settings import Election


class Server:
    """Holds one Lease. The first read waits until it is let through."""

    def __init__(self):
        self.lease = None
        self.reading, self.let_through = threading.Event(), threading.Event()

    def get(self, *_):
        if not self.reading.is_set():
            self.reading.set()
            self.let_through.wait(10)
        return self.lease

    def create(self, _, lease):
        self.lease = lease | {"metadata": {"resourceVersion": "1"}}

    def request(self, _, __, lease):
        self.lease = lease


def test_an_attempt_that_is_under_way_at_the_stop_leaves_no_lease_held():
    server = Server()
    elector = Elector(server, Election("team", "scalegate", 15))

    async def stop_during_the_attempt():
        holding = asyncio.create_task(elector.hold_forever(lambda: None))
        await asyncio.to_thread(server.reading.wait)
        holding.cancel()
        asyncio.get_running_loop().call_later(0.05, server.let_through.set)
        await asyncio.to_thread(elector.release)

    asyncio.run(stop_during_the_attempt())
    assert server.lease["spec"]["holderIdentity"] == ""
    assert not elector.leading()
