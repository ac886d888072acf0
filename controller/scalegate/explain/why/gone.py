"""What `why` can tell of a cluster that the controller has deleted."""

from dataclasses import dataclass
from typing import Any

from scalegate.errors import UserError
from scalegate.explain.inputs.live import readable
from scalegate.explain.status.idleness import ending_sentence
from scalegate.kube.client import ApiError, Client
from scalegate.kube.history import read_history
from scalegate.kube.kinds import CORE_EVENT, RAY_CLUSTER
from scalegate.model.clusters import Cluster
from scalegate.model.endings import Ended
from scalegate.policy.notices import IDLE_DELETED


@dataclass(frozen=True, slots=True)
class Gone:
    namespace: str
    name: str
    sentence: str
    ended: Ended | None = None  # None where only an Event tells of it

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": RAY_CLUSTER.name,
            "namespace": self.namespace,
            "name": self.name,
            "rayCluster": None,
            "ended": self.ended and self.ended.as_json(),
            "explanation": [self.sentence],
        }


def look_back(client: Client, namespace: str, name: str | None, missing: UserError, now: float) -> Gone:
    """Raises `missing` if no cluster of that name was deleted for being idle."""
    name = (name or "").rpartition("/")[2]
    title, deleted = f"RayCluster {namespace}/{name}", _deletions(client, namespace)
    if ended := deleted.get(name):
        return Gone(namespace, name, f"{title} {ending_sentence(ended, now)}", ended)
    # The controller or the user may lack the right to the record. The Event lasts an hour.
    events = readable(client, CORE_EVENT, namespace, fields=f"reason={IDLE_DELETED}") or []
    told = [
        (e.get("eventTime") or "", e.get("message"))
        for e in events
        if e["involvedObject"].get("name") == name
    ]
    if told:
        time, note = max(told, key=lambda each: each[0])
        return Gone(namespace, name, f"{title} is gone. At {time[:19]}Z the controller said: {note}.")
    newest = sorted(deleted, key=lambda each: -deleted[each].time)[:5]
    raise UserError(f"{missing}. Last deleted for being idle: {', '.join(newest)}") if newest else missing


def namesake_sentence(client: Client, cluster: Cluster, now: float) -> str:
    """GitOps makes a deleted cluster again, and its owner then wonders where the files are."""
    ended = None if cluster.parent else _deletions(client, cluster.namespace).get(cluster.name)
    return f"A cluster of this name {ending_sentence(ended, now)}" if ended else ""


def _deletions(client: Client, namespace: str) -> dict[str, Ended]:
    try:
        return read_history(client, namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        return {}
