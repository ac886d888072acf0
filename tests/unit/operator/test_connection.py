"""The watches' session, against a server that knows one token."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from scalegate.kube.client import Client
from scalegate.kube.kinds import POD
from scalegate.operator import connection


@contextlib.asynccontextmanager
async def connected(kubeconfig, token):
    async def answer(request):
        return web.Response(status=200 if request.headers["Authorization"] == "Bearer good" else 401)

    async with RawTestServer(answer, host="127.0.0.1") as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
            "users": [{"name": "u", "user": {"token": token}}],
        }
        kubeconfig.write_text(json.dumps(config))
        lists = []
        made = connection.Connection(Client(kubeconfig), [POD], lists.append)
        async with made.session().aiohttp_session as session:
            yield made, lambda path: session.get(server.make_url(path)), lists


@pytest.mark.parametrize(
    ("path", "is_list"),
    [
        ("/api/v1/pods?limit=500", True),
        ("/api/v1/namespaces/team/pods", True),
        ("/api/v1/pods?limit=500&continue=x", False),
        ("/api/v1/pods?watch=true", False),
        ("/api/v1", False),
    ],
)
def test_only_the_first_page_of_a_list_is_noted(tmp_path, path, is_list):
    async def scenario():
        async with connected(tmp_path / "config", "good") as (_, get, lists), get(path):
            return lists

    assert asyncio.run(scenario()) == [POD] * is_list


def test_a_refused_token_locks_out_in_the_end_and_kopf_never_sees_the_401(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REFUSED_FOR", 0.1)
    kubeconfig = tmp_path / "config"

    async def scenario():
        async with connected(kubeconfig, "old") as (made, get, _):
            renewed = kubeconfig.read_text().replace('"old"', '"good"')
            kubeconfig.write_text(renewed[:20])  # half written
            request = asyncio.ensure_future(get("/api/v1/pods"))
            await made.locked_out.wait()
            assert not request.done()
            kubeconfig.write_text(renewed)
            async with await request as response:
                return response.status

    assert asyncio.run(scenario()) == 200
