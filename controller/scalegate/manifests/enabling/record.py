"""What `enable` notes on an object, so that `disable` can give the user's own values back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, compact_json, json_object, shown
from scalegate.manifests.reading import Object

# The settings that were not there before, like `idle-action,priorities`.
ADDED = "scalegate.dev/added-by-enable"
# The user's values that were replaced, like `{"idle-action": {"from": "delete", "to": "suspend"}}`.
CHANGED = "scalegate.dev/changed-by-enable"

_SETTINGS = (
    names.PRIORITIES,
    names.IDLE_SECONDS,
    names.IDLE_ACTION,
    names.ON_REFUSAL,
    names.RETURN_AFTER,
    names.BORROWING,
)
_MEND = "restore it, or remove it and check by hand what `disable` prints"


def annotate(obj: Object, name: str, text: str | None) -> None:
    """None takes the annotation off, and the mapping too if that leaves it empty."""
    if text is not None:
        metadata = obj["metadata"] = obj.get("metadata") or {}
        metadata["annotations"] = {**annotations(obj), name: text}
    elif name in annotations(obj):
        del obj["metadata"]["annotations"][name]
        if not annotations(obj):
            del obj["metadata"]["annotations"]


def _short(name: str) -> str:
    return name.rpartition("/")[2]


@dataclass
class Record:
    added: set[str]
    changed: dict[str, Any]  # without "from" the field was absent; without "to" `disable` takes it off

    @classmethod
    def of(cls, obj: Json) -> "Record":
        changed = json_object(CHANGED, annotations(obj).get(CHANGED) or "{}", _MEND)
        for key, change in changed.items():
            if not isinstance(change, dict):
                raise FieldError(CHANGED, f"the entry {shown(key)} is not a JSON object", _MEND)
        return cls(set(filter(None, (annotations(obj).get(ADDED) or "").split(","))), changed)

    def write_on(self, obj: Object) -> None:
        text = compact_json(self.changed)
        json_object(
            CHANGED, text, "set replicas and the annotations by hand"
        )  # what is too long to read back
        annotate(obj, ADDED, ",".join(sorted(self.added)) or None)
        annotate(obj, CHANGED, text if self.changed else None)

    def set_annotation(self, obj: Object, name: str, text: str) -> None:
        key = _short(name)
        if name not in annotations(obj):
            self.added.add(key)
            self.changed.pop(key, None)
        if key in self.added:
            annotate(obj, name, text)
        else:
            self.set_field(key, obj["metadata"]["annotations"], name, text)

    def set_field(self, key: str, parent: Object, field: str, value: Any) -> None:
        if field in parent and parent[field] == value:
            return
        # A value that an earlier `enable` wrote is not the user's.
        if not self._stands(key, parent, field):
            self.changed[key] = {"from": parent[field]} if field in parent else {}
        self.changed[key]["to"] = parent[field] = value

    def undo_field(self, key: str, parent: Object, field: str, kind: type) -> bool:
        """False if there is nothing to undo, as when the user has changed the field since."""
        if not self._stands(key, parent, field):
            return False
        if "from" not in self.changed[key]:
            del parent[field]
        elif (value := self.changed[key]["from"]) is None or type(value) is kind:
            parent[field] = value
        else:
            raise FieldError(CHANGED, f"{shown(value)} cannot have been the value of {field}", _MEND)
        return True

    def undo_annotations(self, obj: Object) -> Iterator[tuple[str, str]]:
        """Yields each setting that it has undone, with the text that it held."""
        for name in _SETTINGS:
            text = annotations(obj).get(name) or ""
            if _short(name) in self.added:
                annotate(obj, name, None)
                yield name, text
            elif annotations(obj) and self.undo_field(
                _short(name), obj["metadata"]["annotations"], name, str
            ):
                yield name, text

    def keep_blank(self, parent: Json, field: str, *blanks: Any) -> None:
        """For a field like `volumes: []`: `disable` could not tell it from one that `enable` added."""
        if field in parent and parent[field] in (None, *blanks):
            self.changed[field] = {"from": parent[field].copy() if parent[field] is not None else None}

    def restore_blank(self, parent: Object, field: str) -> None:
        if field not in parent and "from" in self.changed.get(field, ()):
            parent[field] = self.changed[field]["from"]

    def _stands(self, key: str, parent: Json, field: str) -> bool:
        return (
            field in parent and "to" in self.changed.get(key, ()) and self.changed[key]["to"] == parent[field]
        )
