"""A small JSON client over the `kubernetes` package. Its typed APIs cost 100 MB and lose unknown fields."""

import contextlib
import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tenacity
import urllib3
from kubernetes.client import ApiClient
from kubernetes.client.exceptions import ApiException

from scalegate import __version__
from scalegate.contract.fields import Json
from scalegate.errors import UserError
from scalegate.kube.kinds import Kind, api_root
from scalegate.kube.login import log_in

Object = dict[str, Any]

METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
USER_AGENT = f"scalegate/{__version__}"
_LONGEST_WAIT = 30.0


class ApiError(UserError):
    """`status` is the HTTP code, or 0 when the server did not answer."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 429, 500, 502, 503, 504)


class RateLimit:
    """A token bucket that callers on any thread wait for."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next = 0.0
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now - 2) + self._gap  # bursts of two seconds' worth
            delay = self._next - now
        if delay > 0:
            time.sleep(delay)


def _backoff(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ApiError) else 0
    return min(_LONGEST_WAIT, asked + random.uniform(0.05, 0.1 * 2**state.attempt_number))


class Client:
    """Blocking and safe to share between threads. Only transient faults are tried again."""

    def __init__(
        self,
        kubeconfig: Path | None = None,
        context: str | None = None,
        *,
        timeout: float = 30,
        attempts: int = 3,
        qps: float = 200,
    ) -> None:
        self._source = kubeconfig, context
        self._timeout = timeout
        self._attempts = attempts
        self._limit = RateLimit(qps)
        # Hooks around each attempt. `before` may raise to hold the request back.
        self.before: Callable[[str], None] = lambda method: None
        self.after: Callable[[str, int], None] = lambda method, status: None
        self.log_in()

    def log_in(self) -> None:
        self.login = log_in(*self._source)
        self._api = ApiClient(self.login.configuration)
        self._api.user_agent = USER_AGENT

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, object] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Object:
        headers = {"Accept": accept, "Content-Type": content_type}
        params = [(key, str(value)) for key, value in (query or {}).items() if value not in (None, "")]
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
            stop=tenacity.stop_after_attempt(self._attempts),
            wait=_backoff,
            reraise=True,
        )
        try:
            return retrying(self._attempt, method, path, params, headers, body)
        except ApiError as error:
            if error.status != 401:
                raise
        with contextlib.suppress(UserError):  # a file that is half written must not end the controller
            self.log_in()  # the token may have been rotated
        return retrying(self._attempt, method, path, params, headers, body)

    def _attempt(
        self, method: str, path: str, params: Sequence[tuple[str, str]], headers: dict[str, str], body: Any
    ) -> Object:
        self._limit.wait()
        self.before(method)
        server = self.login.configuration.host
        try:
            _, url, signed, _, _ = self._api.param_serialize(
                method, path, query_params=params, header_params=dict(headers), auth_settings=["BearerToken"]
            )
            timeouts = min(3.0, self._timeout), self._timeout
            response = self._api.call_api(method, url, signed, body, _request_timeout=timeouts)
            data = response.read()
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            self.after(method, 0)
            cause = " ".join(str(error.__cause__ or getattr(error, "reason", None) or error).split())
            raise ApiError(
                0, f"cannot reach {server} ({cause}); check the cluster and your context"
            ) from None
        self.after(method, response.status)
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        if response.status < 300 and isinstance(answer, dict):
            return answer
        message = answer.get("message") if isinstance(answer, dict) else data[:200].decode(errors="replace")
        wait = response.getheader("Retry-After") or ""
        text = " ".join(f"{server} answered {response.status} to {method} {path}: {message}".split())
        raise ApiError(response.status, text, float(wait) if wait.isdecimal() else 0)

    def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        """None when there is no such object."""
        try:
            return self.request("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def pages(
        self, kind: Kind, namespace: str | None, query: Mapping[str, object], accept: str = "application/json"
    ) -> Iterator[Object]:
        query = {"limit": 500, **query}
        while True:
            page = self.request("GET", kind.path(namespace), query=query, accept=accept)
            page["items"] = page.get("items") or []  # null for an empty list of metadata
            yield page
            token = page["metadata"].get("continue")
            if not token:
                return
            # The token carries the version, and the server refuses to be told both.
            query = {**query, "continue": token, "resourceVersion": None, "resourceVersionMatch": None}

    def list(self, kind: Kind, namespace: str | None = None, selector: str | None = None) -> list[Object]:
        named = {"apiVersion": kind.api_version, "kind": kind.name}  # built-in kinds leave these out
        pages = self.pages(kind, namespace, {"labelSelector": selector})
        return [named | item for page in pages for item in page["items"]]

    def create(self, kind: Kind, obj: Json) -> Object:
        return self.request("POST", kind.path(obj["metadata"].get("namespace")), obj)

    def patch(self, kind: Kind, namespace: str | None, name: str, patch: Any) -> Object:
        """A list is a JSON patch, a mapping a merge patch."""
        form = "merge" if isinstance(patch, Mapping) else "json"
        path = kind.path(namespace, name)
        return self.request("PATCH", path, patch, content_type=f"application/{form}-patch+json")

    def delete(self, kind: Kind, namespace: str | None, name: str, options: Json | None = None) -> Object:
        return self.request("DELETE", kind.path(namespace, name), options)

    def served(self, api_version: str) -> dict[str, Kind]:
        """The kinds of one API version by name; empty when it is not installed."""
        try:
            resources = self.request("GET", api_root(api_version)).get("resources") or []
        except ApiError as error:
            if error.status == 404:
                return {}
            raise
        return {
            each["kind"]: Kind(api_version, each["kind"], each["name"], each["namespaced"])
            for each in resources
            if "/" not in each["name"]
        }
