"""The floor: a bare client that watches Workloads, and patches the RayCluster without thinking."""

import asyncio
import json
import ssl
import sys
from pathlib import Path

import aiohttp

from scalegate.kube.kinds import RAY_CLUSTER, WORKLOAD
from scalegate.kube.login import log_in
from scalegate.sandbox.reader import condition

PREFIX = "floor"  # of the clusters that are left to it. Their names have no dash, and begin their pods'
MARK = "example.com/floor"


async def _gate(session, namespace, cluster, uid):
    """As large a change as the controller's."""
    patch = [
        {"op": "add", "path": f"/metadata/annotations/{MARK.replace('/', '~1')}", "value": uid},
        {
            "op": "add",
            "path": "/spec/workerGroupSpecs/0/scaleStrategy",
            "value": {"scaleGate": [{"type": MARK}]},
        },
    ]
    headers = {"Content-Type": "application/json-patch+json"}
    async with session.patch(RAY_CLUSTER.path(namespace, cluster), json=patch, headers=headers) as answer:
        await answer.read()


def session_for(kubeconfig):
    login = log_in(Path(kubeconfig))
    return aiohttp.ClientSession(
        login.configuration.host,
        connector=aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=login.configuration.ssl_ca_cert)
        ),
        headers={"Authorization": login.authorization},
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


async def main(kubeconfig, namespace):
    session, done = session_for(kubeconfig), set()
    async with session, asyncio.TaskGroup() as patches:
        listed = await (await session.get(WORKLOAD.path(namespace), params={"limit": 1})).json()
        query = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
        watch = await session.get(WORKLOAD.path(namespace), params=query)
        print("watching", flush=True)
        async for line in watch.content:
            workload = json.loads(line)["object"]
            meta = workload["metadata"]
            cluster = meta.get("ownerReferences", [{"name": ""}])[0]["name"].partition("-")[0]
            refused = condition(workload, "QuotaReserved").get("status") == "False"
            if refused and cluster.startswith(PREFIX) and meta["uid"] not in done:
                done.add(meta["uid"])
                patches.create_task(_gate(session, namespace, cluster, meta["uid"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
