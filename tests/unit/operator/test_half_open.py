"""Dead watches are noticed, and live ones left alone."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from scalegate.kube.kinds import POD, RUNTIME_CLASS, WORKLOAD
from scalegate.operator import half_open


@contextlib.asynccontextmanager
async def watching(keeps_time):
    """Watches of pods and Workloads, and the canary. None brings anything."""

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        if not (keeps_time and "timeoutSeconds" in request.query):
            await asyncio.Future()
        return response

    watches = half_open.OpenWatches()
    async with (
        RawTestServer(answer, host="127.0.0.1") as server,
        aiohttp.ClientSession(middlewares=[watches]) as session,
    ):
        kinds = POD, WORKLOAD, RUNTIME_CLASS
        yield watches, [await session.get(server.make_url(f"{kind.path()}?watch=true")) for kind in kinds]


@pytest.mark.parametrize("keeps_time", [True, False])
def test_all_watches_are_closed_when_the_short_one_does_not_end(monkeypatch, keeps_time):
    monkeypatch.setattr(half_open, "_CANARY_SECONDS", 0.5)
    monkeypatch.setattr(half_open, "_ANSWER_WITHIN", 0.5)

    async def scenario():
        async with watching(keeps_time) as (_, (pods, workloads, canary)):
            with contextlib.suppress(aiohttp.ClientConnectionError):  # on which kopf opens it again
                await canary.read()
            await asyncio.sleep(1.01 * keeps_time)  # on the same loop, so after the check
            return pods.closed, workloads.closed

    assert asyncio.run(scenario()) == (not keeps_time, not keeps_time)


def test_one_kind_can_be_reopened_but_not_again_and_again(monkeypatch):
    async def scenario():
        async with watching(keeps_time=False) as (watches, (pods, workloads, _)):
            watches.reopen(POD)
            assert not pods.closed
            monkeypatch.setattr(half_open, "_ANSWER_WITHIN", 0)
            watches.reopen(POD)
            assert (pods.closed, workloads.closed) == (True, False)

    asyncio.run(scenario())


def test_a_kind_that_must_be_listed_again_is_watched_from_an_expired_version_until_it_is():
    async def scenario():
        watches, versions = half_open.OpenWatches(), []

        async def answer(request):
            versions.append(request.query.get("resourceVersion"))
            return web.Response()

        async with (
            RawTestServer(answer, host="127.0.0.1") as server,
            aiohttp.ClientSession(middlewares=[watches]) as session,
        ):
            for query in (
                "limit=1",
                "watch=true&resourceVersion=7",
                "continue=x",
                "watch=true&resourceVersion=7",
            ):
                await session.get(server.make_url(f"{POD.path()}?{query}"))
                if query == "limit=1":
                    watches.list_again(POD)
            for query in "limit=1", "watch=true&resourceVersion=5":
                await session.get(server.make_url(f"{POD.path()}?{query}"))
        return list(filter(None, versions))

    assert asyncio.run(scenario()) == ["1", "1", "5"]


@pytest.mark.parametrize(("failure", "next_version"), [("cut", "1"), (503, "1"), (429, "7"), (403, "7")])
def test_a_watch_that_finds_the_server_away_does_not_go_on_from_its_last_version(failure, next_version):
    """etcd may have been restored meanwhile, and may have reached that version again with other changes."""

    async def scenario():
        versions, away = [], True

        async def answer(request):
            versions.append(request.query["resourceVersion"])
            if away and failure == "cut":
                request.transport.abort()
            return web.Response(status=failure if away and failure != "cut" else 200)

        async with (
            RawTestServer(answer, host="127.0.0.1") as server,
            aiohttp.ClientSession(middlewares=[half_open.OpenWatches()]) as session,
        ):
            url = server.make_url(f"{POD.path()}?watch=true&resourceVersion=7")
            with contextlib.suppress(aiohttp.ClientError):
                await session.get(url)
            away = False
            await session.get(url)
        return versions

    assert asyncio.run(scenario())[-1] == next_version


def test_the_kernel_gives_a_silent_peer_up_within_15_seconds():
    async def scenario():
        async with watching(keeps_time=False) as (_, (pods, *_)):
            option = pods.connection.transport.get_extra_info("socket").getsockopt
            names = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
            idle, interval, probes = (option(socket.IPPROTO_TCP, name) for name in names)
            assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert idle + interval * probes <= 15

    asyncio.run(scenario())
