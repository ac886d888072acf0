"""The rows and manifests that have not been saved yet."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from scalegate.contract.fields import Json, compact_json
from scalegate.kube.client import Object
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.traces.rows import Row

_LONGEST_STEM = 38  # with a digest, the longest name that KubeRay takes for a RayJob
_LONGEST_FILE = 200


def digest(obj: Json) -> str:
    return hashlib.sha256(compact_json(obj).encode()).hexdigest()[:8]


class Output:
    """The folder says which manifests there are, so that memory does not grow with them."""

    def __init__(self, manifests: Path) -> None:
        self._folder = manifests
        self.rows: list[Row] = []
        self.manifests: dict[str, str] = {}  # by the file's name

    def put(self, obj: Json) -> None:
        """In place of an earlier version."""
        file, text = _file(obj["kind"], obj), dump_yaml(obj)
        if self._text(file) != text:
            self.manifests[file] = text

    def put_cluster(self, obj: Object) -> str:
        """Returns NAMESPACE/NAME. Another cluster that had the same name earlier keeps its manifest."""
        if self._text(_file("ray", obj)) not in (None, dump_yaml(obj)):
            _rename(obj, obj["metadata"]["name"])
        return self._add(obj)

    def put_job(self, obj: Object, prefix: str) -> str:
        """Returns NAMESPACE/NAME. Jobs that differ only in their names share a manifest."""
        obj["metadata"]["name"] = prefix
        _rename(obj, prefix)
        return self._add(obj)

    def _add(self, obj: Json) -> str:
        if self._text(file := _file("ray", obj)) is None:
            self.manifests[file] = dump_yaml(obj)
        return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"

    def _text(self, file: str) -> str | None:
        if file in self.manifests:
            return self.manifests[file]
        path = self._folder / file
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else None


def _rename(obj: Object, stem: str) -> None:
    obj["metadata"]["name"] = f"{stem[:_LONGEST_STEM].rstrip('-.')}-{digest(obj)}"


def _file(prefix: str, obj: Json) -> str:
    metadata = obj["metadata"]
    parts = filter(None, [prefix.lower(), metadata.get("namespace"), metadata["name"]])
    stem = quote("_".join(parts), safe="")
    return f"{stem}.yaml" if len(stem) <= _LONGEST_FILE else f"{stem[:_LONGEST_FILE]}-{digest(metadata)}.yaml"
