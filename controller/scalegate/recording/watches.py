"""Lists and watches, one thread for each kind. Nothing is cached: each object is passed on as it comes."""

import contextlib
import json
import random
import threading
import time
from collections.abc import Callable, Iterator

import urllib3

from scalegate.errors import UserError
from scalegate.explain.inputs.live import EVERYTHING
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import Kind
from scalegate.model.pods import RAY_POD_SELECTOR
from scalegate.recording.events import Event, Listed, Lost, Seen

# In the order of the first lists: an object comes after those that explain it.
_WORK = (kinds.RAY_JOB, kinds.RAY_SERVICE, kinds.RAY_CLUSTER, kinds.POD, kinds.WORKLOAD)
WATCHED = (kinds.NAMESPACE, *(kind for kind in EVERYTHING if kind not in _WORK), *_WORK)

# The server ends each watch after this long, so a longer silence means that the connection is dead.
_WATCH_SECONDS = 30
_TIMEOUT = urllib3.Timeout(connect=3, read=_WATCH_SECONDS + 10)
_LONGEST_PAUSE = 10.0
_BROKEN = (urllib3.exceptions.HTTPError, OSError)


class Watch:
    def __init__(self, client: Client, kind: Kind, namespace: str | None) -> None:
        self.kind = kind
        self._client = client
        self._namespace = namespace
        self._selectors = {
            "labelSelector": RAY_POD_SELECTOR if kind == kinds.POD else None,
            "fieldSelector": f"metadata.name={namespace}" if kind == kinds.NAMESPACE and namespace else None,
        }
        self._version = ""
        self._heard = 0.0  # nothing before this was missed

    def missing_verbs(self) -> list[str]:
        missing = []
        queries: dict[str, dict[str, object]] = {
            "list": {"limit": 1},
            "watch": {"watch": "true", "resourceVersion": "0", "timeoutSeconds": 1},
        }
        for verb, query in queries.items():
            with contextlib.closing(self._open(query)) as response:
                if response.status == 404:
                    maker = "KubeRay" if self.kind.group == "ray.io" else "Kueue 0.17 or later"
                    raise UserError(
                        f"the cluster has no {self.kind.plural} in {self.kind.api_version}; install {maker}"
                    )
                if response.status == 403:
                    missing.append(verb)
        return missing

    def listing(self) -> Iterator[Event]:
        uids: set[str] = set()
        began = time.time()
        for page in self._client.pages(self.kind, self._namespace, self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                uids.add(item["metadata"]["uid"])
                named = {"apiVersion": self.kind.api_version, "kind": self.kind.name}
                yield Seen(self.kind.name, named | item, time.time(), listed=True)
        self._version, self._heard = version, began
        yield Listed(self.kind.name, frozenset(uids), time.time())

    def follow(self, send: Callable[[Event], None], stop: threading.Event) -> None:
        """From the last list on. Whatever goes wrong, it says so, lists again and goes on."""
        pause = 0.2
        while not stop.wait(random.uniform(pause / 2, pause)):
            login = self._client.login
            try:
                for event in self._changes() if self._version else self.listing():
                    send(event)
                pause = 0.2
            except UserError as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status == 401:
                    self._client.renew(login)
                    if self._client.login.headers != login.headers:
                        continue
                if self._version:
                    send(Lost(self.kind.name, self._heard, self._reason(status), time.time()))
                self._version, pause = "", min(2 * pause, _LONGEST_PAUSE)

    def _reason(self, status: int) -> str:
        if status == 410:
            return f"the watch of {self.kind.plural} fell too far behind"
        if status:
            return f"the API server answered {status} for {self.kind.plural}"
        return "the API server could not be reached"

    def _open(self, query: dict[str, object]) -> urllib3.BaseHTTPResponse:
        try:
            path = self.kind.path(self._namespace)
            return self._client.send("GET", path, query | self._selectors, timeout=_TIMEOUT)
        except _BROKEN as error:
            raise ApiError(0, f"cannot reach the API server ({error}); check the cluster") from None

    def _changes(self) -> Iterator[Event]:
        """One watch. If it is cut off, the next goes on from the same version, and nothing is missed."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        with contextlib.closing(self._open(query | {"resourceVersion": self._version})) as response:
            if response.status != 200:
                raise ApiError(response.status, "the watch was refused")
            try:
                for line in response:
                    change = json.loads(line)
                    obj = change["object"]
                    if change["type"] == "ERROR":
                        raise ApiError(obj.get("code", 0), "the watch has failed")
                    self._version, self._heard = obj["metadata"]["resourceVersion"], time.time()
                    if change["type"] != "BOOKMARK":
                        yield Seen(self.kind.name, obj, self._heard, deleted=change["type"] == "DELETED")
            except (urllib3.exceptions.ReadTimeoutError, ValueError):
                raise ApiError(0, "the watch has gone silent, or brings no JSON") from None
            except _BROKEN:
                pass
        self._heard = time.time()


def check_rights(watches: list[Watch]) -> None:
    missing = [
        f"{' and '.join(verbs)} {each.kind.plural}{f'.{each.kind.group}' if each.kind.group else ''}"
        for each in watches
        if (verbs := each.missing_verbs())
    ]
    if missing:
        mend = "ask for the ClusterRole scalegate-record, which is in config/record"
        raise UserError(f"you may not {', nor '.join(missing)}; {mend}")
