"""Ray's own Kubernetes client, and ours, on a connection that is kept open."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from ray.autoscaler._private.kuberay import node_provider
from urllib3.util.wait import wait_for_read

from scalegate.autoscaler.api import status_of
from scalegate.autoscaler.seams.connections import KEEP_FOR, KeptConnection
from scalegate.autoscaler.seams.loop import ImpatientApi
from tests.support.rayworld import NAME, World, group
from tests.support.rayworld_server import serving

CLUSTER = f"rayclusters/{NAME}"


@pytest.fixture
def server(monkeypatch, tmp_path):
    world = World(group("reserved"))
    with serving(world, tmp_path, monkeypatch) as server:
        node_provider.requests = KeptConnection(requests, world)
        yield server


@pytest.fixture(params=[node_provider.KubernetesHttpApiClient, ImpatientApi])
def client(request, server):
    return request.param("team")


@pytest.mark.parametrize(("pause", "expected"), [(0.9 * KEEP_FOR, 1), (1.1 * KEEP_FOR, 3)])
def test_a_connection_is_kept_only_over_a_short_pause(server, client, pause, expected):
    for _ in range(3):
        assert client.get(CLUSTER)["metadata"]["name"] == NAME
        server.world.sleep(pause)
    assert len(server.connections) == expected


def test_a_connection_that_the_server_has_closed_is_replaced(server, client):
    answer = node_provider.requests.get(
        node_provider.url_from_resource("team", CLUSTER),
        headers=node_provider.load_k8s_secrets()[0],
        verify=node_provider.load_k8s_secrets()[1],
        stream=True,
    )
    ours = answer.raw.connection.sock
    answer.json()
    server.connections[0].shutdown(socket.SHUT_RDWR)
    assert wait_for_read(ours, timeout=30)
    assert client.get(CLUSTER)["metadata"]["name"] == NAME
    assert len(server.connections) == 2


def test_a_refusal_is_still_an_error_that_ray_knows(client):
    with pytest.raises(node_provider.requests.HTTPError) as refusal:
        client.get("pods/no-such-pod")
    assert status_of(refusal.value) == 404
    assert client.get(CLUSTER)["metadata"]["name"] == NAME


def test_a_rotated_token_is_used_on_the_open_connection(server):
    client = ImpatientApi("team")
    client.get(CLUSTER)
    server.token.write_text("rotated")
    assert client.get(CLUSTER)["metadata"]["name"] == NAME
    assert len(server.connections) == 1


def test_each_thread_has_its_own(server, client):
    client.get(CLUSTER)
    with ThreadPoolExecutor(1) as other:
        other.submit(client.get, CLUSTER).result()
    client.get(CLUSTER)
    assert len(server.connections) == 2
