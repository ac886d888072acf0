"""How far the lists and watches of one kind have come, in resource versions."""

from collections.abc import Collection
from dataclasses import dataclass

from scalegate.contract.fields import Json
from scalegate.operator.lists import Page
from scalegate.operator.store import version_of


@dataclass(slots=True)
class _Watch:
    listed_at: int
    newest: int = 0  # of the objects that it has brought
    complete: bool = False  # its list has ended


class Progress:
    def __init__(self, namespaces: Collection[str]) -> None:
        self.paged = False  # whether its lists come as pages. Without them nothing is known
        self.server_version = 0  # one that the server is known to have reached
        self._namespaces = namespaces
        self._watches: dict[str, _Watch] = {}

    @property
    def listing(self) -> bool:
        return self.paged and sum(each.complete for each in self._watches.values()) < len(self._namespaces)

    @property
    def newest(self) -> int:
        """The server's cache has reached this version for certain, which it need not have a list's."""
        return max((each.newest for each in self._watches.values()), default=0)

    @property
    def highest(self) -> int:
        return max(self.server_version, self.newest, *(each.listed_at for each in self._watches.values()))

    def note_page(self, page: Page) -> None:
        self.paged = True
        watch = self._watches.get(page.namespace)
        if watch is None or watch.listed_at != page.version:
            self.server_version = self.highest  # or a list from a restored etcd would hide the step back
            watch = self._watches[page.namespace] = _Watch(page.version)
        watch.newest = max([watch.newest, *map(version_of, page.items)])
        watch.complete = page.last

    def note_event(self, obj: Json) -> bool:
        """False for an event that waited in kopf's queue until a list had overtaken it."""
        if watch := self._watch_of(obj["metadata"].get("namespace", "")):
            if version_of(obj) <= watch.listed_at:
                return False
            watch.newest = max(watch.newest, version_of(obj))
        return True

    def has_passed(self, namespace: str, version: int) -> bool:
        watch = self._watch_of(namespace)
        return watch is not None and watch.complete and version <= max(watch.listed_at, watch.newest)

    def start_over(self) -> None:
        self._watches, self.server_version = {}, 0

    def _watch_of(self, namespace: str) -> _Watch | None:
        return self._watches.get(namespace) or self._watches.get("")
