"""A small JSON client over the `kubernetes` package. Its typed APIs cost 100 MB and lose unknown fields."""

import dataclasses
import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import tenacity
import urllib3
from kubernetes.client.rest import RESTClientObject

from scalegate import __version__
from scalegate.contract.fields import Json
from scalegate.errors import UserError
from scalegate.kube.kinds import Kind, api_root
from scalegate.kube.login import Login, log_in

Object = dict[str, Any]

METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
USER_AGENT = f"scalegate/{__version__}"
_LONGEST_WAIT = 30.0
_RENEW_AGAIN_AFTER = 10.0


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


def _pool(login: Login) -> urllib3.PoolManager:
    try:
        pool: urllib3.PoolManager = RESTClientObject(login.configuration).pool_manager
    except (ImportError, urllib3.exceptions.HTTPError):
        raise UserError("cannot use the proxy of proxy-url or HTTPS_PROXY; name an HTTP proxy") from None
    # The login's context holds the certificates already. Only the handshake with a proxy needs the CA's file.
    pool.connection_pool_kw |= {"ssl_context": login.tls, "cert_file": None, "key_file": None}
    if not login.proxy:
        pool.connection_pool_kw["ca_certs"] = None
    return pool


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
        as_user: str | None = None,
        as_groups: Sequence[str] | None = None,
    ) -> None:
        self._timeout = timeout
        self._attempts = attempts
        self._limit = RateLimit(qps)
        # Hooks around each attempt. `before` may raise to hold the request back.
        self.before: Callable[[str], None] = lambda method: None
        self.after: Callable[[str, int], None] = lambda method, status: None
        self.login = log_in(kubeconfig, context, as_user, as_groups)
        # By the context's name, so that `kubectl config use-context` moves no running command elsewhere.
        self._source = kubeconfig, self.login.context, as_user, as_groups
        self._pool = _pool(self.login)
        self._renewing = threading.Lock()

    def log_in(self) -> None:
        """Reads the credentials again."""
        old, new = self.login, log_in(*self._source)
        if (server := new.configuration.host) != old.configuration.host:
            raise UserError(f"the kubeconfig now names another server, {server}; start the command again")
        if new.tls is not old.tls:
            self._pool = _pool(new)
        self.login = new

    def renew(self, stale: Login) -> str:
        """Logs in again, unless another thread just has. Returns what went wrong, if anything.

        The old credentials then stay, since a file that is half written must not end the controller.
        """
        with self._renewing:
            try:
                if self.login is stale:
                    self.log_in()
            except UserError as error:
                self.login = dataclasses.replace(stale, renew_at=time.time() + _RENEW_AGAIN_AFTER)
                return str(error)
        return ""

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
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
            stop=tenacity.stop_after_attempt(self._attempts),
            wait=_backoff,
            reraise=True,
        )
        login = self.login
        try:
            return retrying(self._attempt, method, path, query, headers, body)
        except ApiError as error:
            if error.status != 401:
                raise
        if problem := self.renew(login):  # the token may have been rotated
            raise ApiError(401, f"{login.configuration.host} answered 401 to {method} {path}, and {problem}")
        return retrying(self._attempt, method, path, query, headers, body)

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        body: Any = None,
        timeout: urllib3.Timeout | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """One signed request, whose answer is still to be read, as a watch needs it."""
        if time.time() >= (login := self.login).renew_at:
            self.renew(login)
        signed = urllib3.HTTPHeaderDict({"User-Agent": USER_AGENT, **(headers or {})})
        for name, value in self.login.headers:
            signed.add(name, value.encode().decode("latin-1"))  # so that it is sent as UTF-8
        params = {key: value for key, value in (query or {}).items() if value not in (None, "")}
        url = (
            self.login.configuration.host
            + path
            + ("?" + urlencode(params, quote_via=quote) if params else "")
        )
        data = None if body is None else json.dumps(body)
        return self._pool.urlopen(
            method, url, redirect=False, body=data, headers=signed, timeout=timeout, preload_content=False
        )

    def _attempt(
        self, method: str, path: str, query: Mapping[str, object] | None, headers: dict[str, str], body: Any
    ) -> Object:
        self._limit.wait()
        self.before(method)
        server = self.login.configuration.host
        try:
            timeout = urllib3.Timeout(connect=min(3.0, self._timeout), read=self._timeout)
            response = self.send(method, path, query, headers, body, timeout)
            data = response.data
        except (urllib3.exceptions.HTTPError, OSError) as error:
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
        wait = response.headers.get("Retry-After") or ""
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
