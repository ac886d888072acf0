"""The clusters that were deleted for idleness, in a ConfigMap of their namespace. Events last an hour."""

from scalegate.kube.client import Client, Object
from scalegate.kube.kinds import CONFIG_MAP
from scalegate.model.endings import Ended, parse_ended

HISTORY = "scalegate-ended"
KEPT = 200
_MOST_BYTES = 512 * 1024  # a ConfigMap holds twice that


def read_history(client: Client, namespace: str) -> dict[str, Ended]:
    """By cluster name, the last deletion of each."""
    stored = client.get(CONFIG_MAP, namespace, HISTORY) or {}
    return _records(stored.get("data") or {})


def add_to_history(client: Client, namespace: str, name: str, ended: Ended) -> None:
    """A merge patch, so that two deletions at once keep both records. Keys of others are left alone."""
    entry = {name: ended.as_text()}
    stored = client.get(CONFIG_MAP, namespace, HISTORY) or _create(client, namespace)
    data = (stored.get("data") or {}) | entry
    client.patch(CONFIG_MAP, namespace, HISTORY, {"data": dict.fromkeys(_oldest(data)) | entry})


def _create(client: Client, namespace: str) -> Object:
    """By a server-side apply, for which RBAC can limit the right to create to one name."""
    metadata = {"name": HISTORY, "labels": {"app.kubernetes.io/managed-by": "scalegate"}}
    return client.request(
        "PATCH",
        CONFIG_MAP.path(namespace, HISTORY),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata},
        query={"fieldManager": "scalegate"},
        content_type="application/apply-patch+yaml",
    )


def _records(data: dict[str, str]) -> dict[str, Ended]:
    return {name: ended for name, text in data.items() if (ended := parse_ended(text))}


def _oldest(data: dict[str, str]) -> list[str]:
    """The records for which there is no more room."""
    records = _records(data)
    newest_first = sorted(records, key=lambda name: -records[name].time)
    size = 0
    for count, name in enumerate(newest_first):
        size += len(name) + len(data[name])
        if count == KEPT or size > _MOST_BYTES:
            return newest_first[count:]
    return []
