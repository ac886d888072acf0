"""The MutatingWebhookConfiguration. It owns all that the webhook creates, so that all goes with it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from scalegate.contract.fields import Json
from scalegate.contract.injection import ENABLED
from scalegate.kube.client import Client, Object
from scalegate.kube.kinds import WEBHOOK_CONFIGURATION, Kind

PATH = "/inject"
TIMEOUT = 2  # seconds until the API server goes on without us
LABELS = {"app.kubernetes.io/name": "scalegate", "app.kubernetes.io/component": "webhook"}


@dataclass(frozen=True, slots=True)
class Configuration:
    """As it is stored."""

    obj: Json

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])

    @property
    def hosts(self) -> frozenset[str]:
        """The names that the API server expects in our certificate."""
        return frozenset(_host(each["clientConfig"]) for each in self._webhooks)

    @property
    def as_owner(self) -> Object:
        kind = WEBHOOK_CONFIGURATION
        uid = self.obj["metadata"]["uid"]
        return {"apiVersion": kind.api_version, "kind": kind.name, "name": self.name, "uid": uid}

    def trust_patch(self, certificates: bytes) -> list[Object]:
        """Makes the API server trust just these. It fails if the configuration has changed meanwhile."""
        bundle = base64.b64encode(certificates).decode()
        changes = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index, each in enumerate(self._webhooks)
            if each["clientConfig"].get("caBundle") != bundle
        ]
        version = self.obj["metadata"]["resourceVersion"]
        return changes and [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            *changes,
        ]

    @property
    def _webhooks(self) -> list[Json]:
        return self.obj.get("webhooks") or []


def _host(client_config: Json) -> str:
    if service := client_config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(client_config["url"]).hostname or ""


def read_configuration(client: Client, name: str) -> Configuration | None:
    found = client.get(WEBHOOK_CONFIGURATION, None, name)
    return Configuration(found) if found else None


def register(client: Client, name: str, url: str, namespaces: Sequence[str]) -> Configuration:
    """For a controller outside the cluster. The chart has the same webhooks, behind a Service."""
    body = {
        "metadata": {"name": name, "labels": LABELS},
        "webhooks": webhooks({"url": url + PATH}, namespaces),
    }
    return Configuration(apply(client, WEBHOOK_CONFIGURATION, body))


def webhooks(client_config: Json, namespaces: Sequence[str]) -> list[Object]:
    """Two, since only pods can be picked by their labels. No request matches both."""
    selector: dict[str, Any] = {"matchLabels": {ENABLED: "true"}}
    if namespaces:
        in_scope = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(namespaces)}
        selector["matchExpressions"] = [in_scope]

    def webhook(name: str, group: str, *resources: str) -> Object:
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": list(resources)}
        return {
            "name": f"{name}.scalegate.dev",
            "rules": [{"operations": ["CREATE"], **rule}],
            "namespaceSelector": selector,
            "clientConfig": client_config,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "timeoutSeconds": TIMEOUT,
            "reinvocationPolicy": "Never",
            "sideEffects": "NoneOnDryRun",
        }

    return [
        webhook("heads", "", "pods") | {"objectSelector": {"matchLabels": {"ray.io/node-type": "head"}}},
        webhook("ray-objects", "ray.io", "rayclusters", "rayjobs", "rayservices"),
    ]


def apply(client: Client, kind: Kind, obj: Json) -> Object:
    """Creates or updates by server-side apply, the only way to create that RBAC can limit to one name."""
    meta = obj["metadata"]
    return client.request(
        "PATCH",
        kind.path(meta.get("namespace"), meta["name"]),
        {"apiVersion": kind.api_version, "kind": kind.name, **obj},
        query={"fieldManager": "scalegate", "force": "true"},
        content_type="application/apply-patch+yaml",
    )
