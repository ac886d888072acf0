"""The Kubernetes client behind Ray's provider: it remembers what was read, and its patches keep gates."""

import re
from typing import Any, Protocol

from scalegate.autoscaler.faults import Warnings
from scalegate.contract.fields import Json, worker_groups
from scalegate.contract.settings import is_ignored

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"

_GROUP_FIELD = re.compile(r"/spec/workerGroupSpecs/(\d+)/(.+)")
_ATTEMPTS = 4


class Api(Protocol):
    """The shape of Ray's client. Paths start at the resource: `rayclusters/NAME`, `pods?...`."""

    def get(self, path: str) -> dict[str, Any]: ...

    def patch(self, path: str, payload: Any, content_type: str = JSON_PATCH) -> dict[str, Any]: ...


def status_of(error: Exception) -> int | None:
    """The HTTP status in an error of Ray's client."""
    return getattr(getattr(error, "response", None), "status_code", None)


class ProviderApi:
    def __init__(self, inner: Api, cluster_name: str, warnings: Warnings) -> None:
        self._inner = inner
        self._path = f"rayclusters/{cluster_name}"
        self._warnings = warnings
        self.cluster: Json = {}
        self.pod_list: Json = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def get(self, path: str) -> dict[str, Any]:
        answer = self._inner.get(path)
        if path == self._path:
            self.cluster = answer
        elif path.startswith("pods?"):
            self.pod_list = answer
        return answer

    def patch(self, path: str, payload: Any, content_type: str = JSON_PATCH) -> dict[str, Any]:
        if path != self._path or not isinstance(payload, list) or is_ignored(self.cluster):
            # Before Ray 2.56 the client sends only JSON patches, and takes no third argument.
            other_type = [] if content_type == JSON_PATCH else [content_type]
            return self._inner.patch(path, payload, *other_type)
        planned_on = self.cluster
        careful = payload
        with self._warnings.contained("keeping scaleGate in a patch"):
            careful = careful_patch(payload, planned_on, planned_on)
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._send(careful)
            except Exception as error:
                # 422 is how the API server reports a failed `test` or a missing path.
                if status_of(error) != 422:
                    raise
                again = careful_patch(payload, planned_on, self._inner.get(path))
                if again == careful:
                    raise
                careful = again
        return self._send(careful)

    def _send(self, operations: list[Json]) -> dict[str, Any]:
        answer = self.cluster = self._inner.patch(self._path, operations)
        return answer


def careful_patch(operations: list[Json], planned_on: Json, current: Json) -> list[Json]:
    """Ray's patch, aimed at the groups by name and without its replacing of a whole `scaleStrategy`.

    It never writes `scaleGate`, so it can neither bring back a cleared gate nor drop a new one.
    """
    places = {group["groupName"]: index for index, group in enumerate(worker_groups(current))}
    tests: dict[str, Any] = {}
    changes: list[Json] = []
    for operation in operations:
        match = _GROUP_FIELD.fullmatch(operation["path"])
        if not match:
            changes.append(operation)
            continue
        name = worker_groups(planned_on)[int(match[1])]["groupName"]
        if name not in places:
            raise LookupError(f"worker group {name} was removed")
        group = f"/spec/workerGroupSpecs/{places[name]}"
        tests[f"{group}/groupName"] = name
        path = f"{group}/{match[2]}"
        if match[2] != "scaleStrategy":
            changes.append({**operation, "path": path})
        elif worker_groups(current)[places[name]].get("scaleStrategy") is None:
            tests["/metadata/resourceVersion"] = current["metadata"]["resourceVersion"]
            changes.append({"op": "add", "path": path, "value": operation["value"]})
        else:
            changes += [
                {"op": "add", "path": f"{path}/{key}", "value": value}
                for key, value in operation["value"].items()
            ]
    return [*({"op": "test", "path": path, "value": value} for path, value in tests.items()), *changes]
