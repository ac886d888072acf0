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
from scalegate.operator.lists import Page
from tests.support.logins import certify, serving_tls


async def answer(request):
    if request.secure and request.headers["Authorization"] != "Bearer good":
        return web.Response(status=401)
    if request.query.get("limit") == "1":
        return web.json_response({"metadata": {"resourceVersion": "7", "continue": "x"}, "items": [{"a": 1}]})
    return web.json_response(
        {"from": "server"}, status=403 if request.query.get("watch") == "denied" else 200
    )


@contextlib.asynccontextmanager
async def connected(kubeconfig, token, host="127.0.0.1", tls=True, cluster=None, stop=None, on_page=None):
    certify(kubeconfig.parent, "server", is_ca=True)
    cluster = {"certificate-authority": "server.crt", **(cluster or {})}
    server = RawTestServer(answer, host=host)
    await server.start_server(ssl=serving_tls(kubeconfig.parent) if tls else None)
    async with server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url("")), **cluster}}],
            "users": [{"name": "u", "user": {"token": token}}],
        }
        kubeconfig.write_text(json.dumps(config))
        lists = []
        made = connection.Connection(
            Client(kubeconfig), [POD], lists.append, stop or asyncio.Event(), on_page=on_page
        )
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


@pytest.mark.parametrize("namespace", ["", "team", "namespaces"])
def test_a_pages_objects_are_handed_over_and_kopf_gets_the_rest(tmp_path, namespace):
    pages = []

    async def scenario():
        async with (
            connected(tmp_path / "config", "good", on_page=pages.append) as (_, get, _),
            get(f"{POD.path(namespace)}?limit=1") as response,
        ):
            return await response.json()

    assert asyncio.run(scenario()) == {"metadata": {"resourceVersion": "7", "continue": "x"}, "items": []}
    assert pages == [Page(POD, namespace, 7, [{"a": 1}], last=False)]


def test_a_refused_token_locks_out_in_the_end_and_kopf_never_sees_the_401(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REFUSED_FOR", 0.1)
    kubeconfig = tmp_path / "config"

    async def scenario():
        stop = asyncio.Event()
        async with connected(kubeconfig, "old", stop=stop) as (made, get, _):
            renewed = kubeconfig.read_text().replace('"old"', '"good"')
            kubeconfig.write_text(renewed[:20])  # half written
            request = asyncio.ensure_future(get("/api/v1/pods"))
            await stop.wait()
            assert "renew them" in made.refusal
            assert not request.done()
            kubeconfig.write_text(renewed)
            async with await request as response:
                return response.status

    assert asyncio.run(scenario()) == 200


def test_a_watch_that_stays_forbidden_locks_out_though_lists_work(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REFUSED_FOR", 0)

    async def scenario():
        stop, seen = asyncio.Event(), []
        async with connected(tmp_path / "config", "good", stop=stop) as (made, get, _):
            # A good watch forgives the first refusal. A good list does not forgive the second.
            for query in "watch=denied", "watch=true", "watch=denied", "limit=500", "watch=denied":
                async with get(f"/api/v1/pods?{query}"):
                    seen.append(stop.is_set())
            return seen, made.refusal

    seen, refusal = asyncio.run(scenario())
    assert seen == [False, False, False, False, True]
    assert "forbids us to watch /api/v1/pods" in refusal


def test_the_kubeconfigs_tls_server_name_is_checked_in_place_of_the_address(tmp_path):
    cluster = {"tls-server-name": "kubernetes.default"}

    async def scenario():
        not_in_the_certificate = "127.0.0.2"
        async with (
            connected(tmp_path / "config", "good", not_in_the_certificate, cluster=cluster) as (_, get, _),
            get("/api/v1/pods") as response,
        ):
            return response.status

    assert asyncio.run(scenario()) == 200


@pytest.mark.parametrize(
    ("no_proxy", "answerer"),
    [("", "proxy"), ("example.com", "proxy"), ("127.0.0.1", "server"), ("127.0.0.0/8", "server")],
)
def test_the_watches_keep_no_proxy(tmp_path, monkeypatch, no_proxy, answerer):
    async def as_proxy(_):
        return web.json_response({"from": "proxy"})

    async def scenario():
        async with RawTestServer(as_proxy, host="127.0.0.1") as proxy:
            for name, value in ("http_proxy", str(proxy.make_url(""))), ("no_proxy", no_proxy):
                monkeypatch.setenv(name, value)
                monkeypatch.setenv(name.upper(), value)
            async with (
                connected(tmp_path / "config", "good", tls=False) as (_, get, _),
                get("/api/v1/pods") as response,
            ):
                return (await response.json())["from"]

    assert asyncio.run(scenario()) == answerer
