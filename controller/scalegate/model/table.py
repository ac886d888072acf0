"""Records by UID, with indexes that stay in step."""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Index(Generic[T]):
    """The records that share a key. A record whose key is empty is left out."""

    def __init__(self, key: Callable[[T], Hashable]) -> None:
        self._key = key
        self._records: dict[Hashable, dict[str, T]] = {}

    def __getitem__(self, key: Hashable) -> Collection[T]:
        return self._records[key].values() if key in self._records else ()

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._records)

    def one(self, key: Hashable) -> T | None:
        """The newest, for the moment in which an object and its successor of the same name are both known."""
        return next(reversed(self._records[key].values())) if key in self._records else None

    def move(self, uid: str, old: T | None, new: T | None) -> None:
        if old is not None and (key := self._key(old)):
            del self._records[key][uid]
            if not self._records[key]:
                del self._records[key]
        if new is not None and (key := self._key(new)):
            self._records.setdefault(key, {})[uid] = new


class Table(Generic[T]):
    def __init__(self) -> None:
        self._records: dict[str, T] = {}
        self._indexes: list[Index[T]] = []

    def __iter__(self) -> Iterator[T]:
        return iter(self._records.values())

    def get(self, uid: str) -> T | None:
        return self._records.get(uid)

    def index(self, key: Callable[[T], Hashable]) -> Index[T]:
        self._indexes.append(Index(key))
        return self._indexes[-1]

    def put(self, uid: str, new: T | None) -> T | None:
        """Stores a record, or with None removes it. Returns the one before."""
        old = self._records.pop(uid, None)
        if new is not None:
            self._records[uid] = new
        for index in self._indexes:
            index.move(uid, old, new)
        return old
