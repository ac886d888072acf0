"""Every feature of the controller, turned on for the fleet, and the objects that those features watch."""

import base64
import contextlib
import json
import ssl
import time
import urllib.request

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.kube import kinds
from scalegate.operator.admission.configuration import PATH, register
from scalegate.sandbox.builders import merged
from scalegate.sandbox.controller import free_addresses
from scalegate.sandbox.nodes import node
from tests.support.webhook import head_pod, label_namespace

VALUES = {"injection": {"enabled": True}, "namespaceDefaults": {"enabled": True}}
DEFAULTS = {names.RETURN_AFTER: "600", names.IDLE_SECONDS: "3600", names.IDLE_ACTION: "suspend"}
# Brings a Node to about 9 KB as stored.
_IMAGES = [
    {
        "names": [f"registry.example.com/team/image-{n}@sha256:{n:064}", f"team/image-{n}:1"],
        "sizeBytes": 10**9,
    }
    for n in range(40)
]
_ONLY_OURS = {"key": "example.com/fleet", "effect": "NoSchedule"}


def large_node(name):
    made = node(name, {}, {"cpu": "16", "memory": "64Gi"}, [_ONLY_OURS])
    return merged(made, {"status": {"images": _IMAGES}})


def heartbeat():
    now = format_time(time.time())
    return {"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}}


def node_events(node_name, pod):
    """What a node autoscaler and a kubelet say when a Node comes. The controller watches only the first."""
    about_pod = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")} | {"kind": "Pod"}
    about_node = {"kind": "Node", "name": node_name}
    return [
        {
            "metadata": {"generateName": f"{about['name']}-", "namespace": about.get("namespace", "default")},
            "involvedObject": about,
            "source": {"component": source},
            "reason": reason,
            "message": message,
            "lastTimestamp": format_time(time.time()),
        }
        for about, source, reason, message in (
            (about_pod, "cluster-autoscaler", "TriggeredScaleUp", "pod triggered scale-up: [{fleet 1->2}]"),
            (about_node, "kubelet", "NodeReady", f"Node {node_name} status is now: NodeReady"),
        )
    ]


@contextlib.contextmanager
def resource_quota(scene):
    """With its status, since the controller manager is stopped. The API server counts each new pod in it."""
    hard = {"pods": "100k"}
    scene.client.create(
        kinds.RESOURCE_QUOTA,
        {"metadata": {"namespace": scene.namespace, "name": "all"}, "spec": {"hard": hard}},
    )
    path = f"{kinds.RESOURCE_QUOTA.path(scene.namespace, 'all')}/status"
    status = {"status": {"hard": hard, "used": {"pods": "0"}}}
    scene.client.request("PATCH", path, status, content_type="application/merge-patch+json")
    yield
    scene.delete(kinds.RESOURCE_QUOTA, "all")


@contextlib.contextmanager
def with_every_feature(controller, scene):
    """Starts the controller, and gives a function that has its webhook inject a cluster's head.

    The API server cannot reach a process outside the sandbox, so that function sends the review in its place.
    """
    (address,) = free_addresses(1)
    label_namespace(scene, DEFAULTS)
    controller.values = VALUES
    controller.start(f"--webhook-bind-address={address}", wait=False)
    name = controller.installed.name
    register(scene.client, name, f"https://{address}", [scene.namespace])
    openers = []

    def inject(cluster):
        if not openers:
            hook = scene.client.get(kinds.WEBHOOK_CONFIGURATION, None, name)["webhooks"][0]
            tls = ssl.create_default_context(
                cadata=base64.b64decode(hook["clientConfig"]["caBundle"]).decode()
            )
            direct = urllib.request.ProxyHandler({})
            openers.append(urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls)))
        pod = head_pod(cluster["metadata"]["name"], cluster["metadata"]["uid"])
        review = {"request": {"uid": "1", "operation": "CREATE", "namespace": scene.namespace, "object": pod}}
        with openers[0].open(f"https://{address}{PATH}", json.dumps(review).encode(), timeout=30) as answer:
            response = json.load(answer)["response"]
        assert "patch" in response, response

    try:
        yield inject
    finally:
        controller.kill()
        scene.client.delete(kinds.WEBHOOK_CONFIGURATION, None, name)
