"""Sets what the server has of one kind against what the store has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scalegate.kube.client import METADATA_ONLY, Client
from scalegate.kube.kinds import Kind
from scalegate.operator.lists import PAGE_SIZE
from scalegate.operator.settings import Settings
from scalegate.operator.store import version_of
from scalegate.operator.watches import namespaces_for, selector_for


@dataclass(frozen=True, slots=True)
class Listed:
    uid: str
    namespace: str
    version: int


@dataclass(slots=True)
class Differences:
    gone: set[str]
    behind: list[Listed] = field(default_factory=list)  # what the watches have yet to bring
    went_back: bool = False  # an object is older than it once was


def server_version(client: Client, settings: Settings, kind: Kind) -> int:
    """A list that names no version is never answered from an outdated cache."""
    path = kind.path(namespaces_for(kind, settings)[0])
    return version_of(client.request("GET", path, query={"limit": 1}, accept=METADATA_ONLY))


def compare(
    client: Client,
    settings: Settings,
    kind: Kind,
    stored: Mapping[str, int],
    newest: int,
    has_arrived: Callable[[Listed], bool],
) -> Differences:
    """With a list that is no older than `newest`. It keeps nothing of the objects that are as stored."""
    query: dict[str, object] = {"labelSelector": selector_for(kind, settings), "limit": PAGE_SIZE}
    if newest:  # lets the server answer from its cache, at a tenth of the cost
        query |= {"resourceVersion": newest, "resourceVersionMatch": "NotOlderThan"}
    found = Differences(set(stored))
    for namespace in namespaces_for(kind, settings):
        for page in client.pages(kind, namespace, query, METADATA_ONLY):
            for item in page["items"]:
                each = Listed(
                    item["metadata"]["uid"], item["metadata"].get("namespace", ""), version_of(item)
                )
                found.gone.discard(each.uid)
                found.went_back |= each.version < stored.get(each.uid, 0) <= newest
                if not has_arrived(each):
                    found.behind.append(each)
    return found
