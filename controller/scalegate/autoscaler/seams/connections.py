"""Lets requests that follow each other closely share one connection to the API server.

Ray's client opens a new one for each request. A fallback takes about a dozen, and their TLS handshakes cost
more than all else in that loop.
"""

import threading
import time
from typing import Any

from scalegate.autoscaler.clock import Clock

# Shorter than the wait between two loops. A load balancer may drop an idle connection without a word, and
# Ray's client would wait 60 s for an answer on it.
KEEP_FOR = 1.0


class KeptConnection(threading.local):
    """Stands in for the `requests` module. Each thread has its own connection."""

    def __init__(self, requests: Any, clock: Clock = time) -> None:
        self._requests = requests
        self._clock = clock
        self._session = requests.Session()
        self._last_used = clock.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._requests, name)

    def get(self, url: str, params: Any = None, **options: Any) -> Any:
        return self.request("GET", url, params=params, **options)

    def patch(self, url: str, data: Any = None, **options: Any) -> Any:
        return self.request("PATCH", url, data=data, **options)

    def request(self, method: str, url: str, **options: Any) -> Any:
        if self._clock.monotonic() - self._last_used > KEEP_FOR:
            self._session.close()
            self._session = self._requests.Session()
        answer = self._session.request(method, url, **options)
        self._last_used = self._clock.monotonic()
        return answer


def keep() -> None:
    from ray.autoscaler._private.kuberay import node_provider

    module: Any = node_provider
    module.requests = KeptConnection(module.requests)
