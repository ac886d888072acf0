"""Creating a burst of head pods through our webhook, and through one that changes nothing."""

import asyncio
import base64
import contextlib
import json
import ssl
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks import empty_webhook
from benchmarks.report import p99
from benchmarks.run import in_parallel
from scalegate.contract.injection import INJECTED_CONFIG_MAP
from scalegate.kube.kinds import CONFIG_MAP, POD, RAY_CLUSTER, WEBHOOK_CONFIGURATION
from scalegate.operator.admission.certificates import new_pair
from scalegate.operator.admission.configuration import webhooks
from scalegate.sandbox.builders import merged
from tests.support.webhook import External, head_pod, is_injected, loopback_address

BURST, AT_ONCE, ROUNDS = 200, 20, 5
ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}  # so that KubeRay leaves the pods to us


def measure(run):
    with run.scene() as ours, run.scene() as empty, tempfile.TemporaryDirectory() as directory:
        heads = {scene: _heads(run, scene) for scene in (ours, empty)}
        times = {ours: [], empty: []}
        # The controller watches both namespaces, so that its watches cost both sides the same.
        with External(Path(directory), ours, empty), _empty_webhook(empty, Path(directory)):
            for scene in [empty, ours] * (1 + run.scaled(ROUNDS)):
                time.sleep(2)  # the deletions are digested; by its next turn our webhook remembers nothing
                answers = asyncio.run(_burst(run.client.login, scene.namespace, heads[scene]))
                served = [is_injected(pod) if scene is ours else warned for _, pod, warned in answers]
                assert all(served), f"{served.count(False)} pods have missed the webhook"
                times[scene].append([1000 * seconds for seconds, _, _ in answers])
                side = "ours" if scene is ours else "empty"
                print(f"webhook: p99 of {p99(times[scene][-1]):.0f} ms for {side}", file=sys.stderr)
                run.client.request("DELETE", POD.path(scene.namespace))
                if scene is ours:  # each burst pays for storing the zip
                    scene.delete(CONFIG_MAP, INJECTED_CONFIG_MAP)

    def typical(figure, scene):
        return median(map(figure, times[scene][1:]))  # the first round opens the connections

    return {
        "webhook_vs_empty": typical(p99, ours) / typical(p99, empty),
        "webhook_p99_ms": typical(p99, ours),
        "webhook_empty_p99_ms": typical(p99, empty),
        "webhook_median_ms": typical(median, ours),
        "webhook_empty_median_ms": typical(median, empty),
    }


def _heads(run, scene):
    """The requests' bodies, each for a RayCluster that exists."""

    def head(number):
        manifest = scene.ray_cluster(name=f"ray{number}", mode=None, spec=ELSEWHERE)
        cluster = run.client.request("POST", RAY_CLUSTER.path(scene.namespace), manifest)["metadata"]
        return json.dumps(head_pod(cluster["name"], cluster["uid"]))

    run.leave_alone(scene)
    return in_parallel(head, range(run.scaled(BURST, 10)))


@contextlib.contextmanager
def _empty_webhook(scene, directory):
    host = loopback_address()
    pair = new_pair([host], time.time(), 3600)
    (directory / "empty.pem").write_bytes(pair.pem)
    reach = {
        "url": f"https://{host}:{empty_webhook.PORT}/",
        "caBundle": base64.b64encode(pair.certificate).decode(),
    }
    heads = merged(webhooks(reach, [scene.namespace])[0], {"namespaceSelector": {"matchLabels": None}})
    kind = {"apiVersion": WEBHOOK_CONFIGURATION.api_version, "kind": WEBHOOK_CONFIGURATION.name}
    argv = [sys.executable, "-Pu", empty_webhook.__file__, host, str(directory / "empty.pem")]
    with scene.backend.exec_on_node(argv) as process:
        try:
            assert process.stdout.readline(), "the empty webhook did not start"
            scene.apply(kind | {"metadata": {"name": scene.unique("empty")}, "webhooks": [heads]})
            yield
        finally:
            process.kill()


async def _burst(login, namespace, bodies):
    """For each pod: the seconds that it took, the pod as stored, and whether the empty webhook answered."""
    tls = ssl.create_default_context(cafile=login.configuration.ssl_ca_cert)
    headers = {"Authorization": login.authorization, "Content-Type": "application/json"}
    turn = asyncio.Semaphore(AT_ONCE)

    async def create(body):
        async with turn:
            started = time.monotonic()
            async with session.post(POD.path(namespace), data=body) as answer:
                text = await answer.read()
            return time.monotonic() - started, json.loads(text), "empty" in answer.headers.get("Warning", "")

    connector = aiohttp.TCPConnector(ssl=tls)
    async with aiohttp.ClientSession(
        login.configuration.host, connector=connector, headers=headers, raise_for_status=True
    ) as session:
        await asyncio.gather(*(_connect(session) for _ in range(AT_ONCE)))
        return await asyncio.gather(*map(create, bodies))


async def _connect(session):
    """So that no handshake of ours is counted."""
    async with session.get("/version") as answer:
        await answer.read()
