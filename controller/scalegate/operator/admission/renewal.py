"""Where a replica gets the certificate that it serves: from a Secret that all share, or from files."""

import base64
import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import SECRET, WEBHOOK_CONFIGURATION
from scalegate.operator.admission.certificates import KeyPair, read_pair, renewed
from scalegate.operator.admission.configuration import (
    LABELS,
    Configuration,
    apply,
    read_configuration,
    register,
)
from scalegate.operator.settings import WebhookSettings

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10.0


class Renewal:
    """Any replica may renew: each write has a precondition, so one wins and the others read its result.

    A new certificate goes first into the Secret, then into the configuration's `caBundle`, and is served only
    after a while. The old one stays trusted until it expires. So replicas need not change over together.
    """

    def __init__(self, client: Client, settings: WebhookSettings, namespaces: Sequence[str]) -> None:
        self.pause = min(_LONGEST_PAUSE, settings.cert_lifetime / 30)  # between two calls of `current`
        self._client = client
        self._settings = settings
        self._namespaces = namespaces
        self._url = settings.url  # None once we have unregistered
        self._registered = False
        self._registering = threading.Lock()
        self._trusted_since: dict[KeyPair, float] = {}

    def current(self) -> KeyPair | None:
        """The pair to serve now, or None until the configuration exists. Raises UserError."""
        if self._settings.cert_dir:
            return _from_files(self._settings.cert_dir)
        # The configuration is read before the Secret, so a bundle is never overwritten with an older one.
        configuration = self._configuration()
        if configuration is None or not configuration.hosts:
            return None
        pairs = self._renew_secret(configuration)
        if patch := configuration.trust_patch(b"".join(pair.certificate for pair in pairs)):
            self._client.patch(WEBHOOK_CONFIGURATION, None, configuration.name, patch)
        now = time.monotonic()
        self._trusted_since = {pair: self._trusted_since.get(pair, now) for pair in pairs}
        # Each API server reads the bundle from a cache of its own.
        settled = [pair for pair in pairs if now - self._trusted_since[pair] >= 3 * self.pause]
        return settled[-1] if settled else pairs[0]

    def unregister(self) -> None:
        """Removes the configuration if this process has registered it."""
        with self._registering:
            self._url = None
        try:
            if self._registered:
                self._client.delete(WEBHOOK_CONFIGURATION, None, self._settings.name)
        except ApiError as error:
            if error.status != 404:
                mend = f"kubectl delete mutatingwebhookconfiguration {self._settings.name}"
                log.error("the webhook is still registered (%s); run: %s", error, mend)

    def _configuration(self) -> Configuration | None:
        name = self._settings.name
        found = read_configuration(self._client, name)
        with self._registering:
            if self._url and not (found and self._registered):
                found = register(self._client, name, self._url, self._namespaces)
                self._registered = True
                log.info("registered the webhook %s at %s", name, self._url)
        return found

    def _renew_secret(self, configuration: Configuration) -> list[KeyPair]:
        namespace, name = self._client.login.namespace, f"{configuration.name}-tls"
        owners = [configuration.as_owner]
        secret = self._client.get(SECRET, namespace, name)
        if secret is None or owners[0] not in secret["metadata"].get("ownerReferences", []):
            meta = {"namespace": namespace, "name": name, "labels": LABELS, "ownerReferences": owners}
            secret = apply(self._client, SECRET, {"metadata": meta})
        stored = secret.get("data") or {}
        pairs = renewed(_readable(secret), configuration.hosts, time.time(), self._settings.cert_lifetime)
        data = {
            f"{hashlib.sha256(pair.certificate).hexdigest()[:16]}.pem": base64.b64encode(pair.pem).decode()
            for pair in pairs
        }
        if data != stored:
            precondition = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            patch = {"metadata": precondition, "data": dict.fromkeys(stored) | data}
            self._client.patch(SECRET, namespace, name, patch)
        return pairs


def _readable(secret: Object) -> list[KeyPair]:
    pairs = []
    for key, text in (secret.get("data") or {}).items():
        try:
            pairs.append(read_pair(base64.b64decode(text)))
        except ValueError as error:
            log.warning("dropping %s of Secret %s: %s", key, secret["metadata"]["name"], error)
    return pairs


def _from_files(folder: Path) -> KeyPair:
    try:
        return read_pair(b"\n".join((folder / name).read_bytes() for name in ("tls.crt", "tls.key")))
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot use the certificate in {folder} ({error}); "
            "--webhook-cert-dir needs tls.crt and its key tls.key, both in PEM"
        ) from None
