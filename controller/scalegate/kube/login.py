"""Logging in as kubectl does: by --kubeconfig, KUBECONFIG, ~/.kube/config, or else as the pod's account."""

import functools
import math
import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies

from scalegate.errors import UserError
from scalegate.kube.credentials import Credentials, credentials_of, pem_file
from scalegate.kube.kubeconfig import Cluster, Context, LoginError, User, read_context

Headers = tuple[tuple[str, str], ...]  # a name may come several times

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Login:
    configuration: Configuration
    namespace: str  # the context's, or the pod's own
    context: str | None = None  # None for the pod's account
    impersonation: Headers = ()
    tls: ssl.SSLContext | None = None  # the same object for as long as the certificates stay the same
    renew_at: float = math.inf

    @property
    def authorization(self) -> str | None:
        header: str | None = self.configuration.get_api_key_with_prefix("BearerToken")
        return header

    @property
    def headers(self) -> Headers:
        """Every request must carry all of these, or it acts as somebody else."""
        authorization = self.authorization
        return (
            (("Authorization", authorization), *self.impersonation) if authorization else self.impersonation
        )

    @property
    def proxy(self) -> str | None:
        """The kubeconfig's, or the environment's unless NO_PROXY names the server."""
        configuration = self.configuration
        direct = should_bypass_proxies(configuration.host, configuration.no_proxy or "")
        return None if direct else configuration.proxy


def log_in(
    kubeconfig: Path | None = None,
    context: str | None = None,
    as_user: str | None = None,
    as_groups: Sequence[str] | None = None,
) -> Login:
    """Reads the credentials afresh, so calling it again picks up a rotated token."""
    if as_groups and "" in as_groups:
        raise UserError("--as-group is empty; name a group")
    named = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    paths = named or os.path.expanduser("~/.kube/config")  # noqa: PTH111 - Path.home fails for a nameless UID
    source = f"the kubeconfig {paths}"
    try:
        files = _files(paths)
        chosen = read_context(files, context) if files else None
        if not (chosen or named or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
            source, chosen = "the pod's service account", _pod_context()
        if not chosen and not files:
            raise UserError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")
        if not chosen:
            raise LoginError("it has no current-context, and there is no --context")
        return _login(chosen, _impersonation(chosen.user, as_user, as_groups))
    except (LoginError, OSError, ValueError) as error:
        detail = " ".join(str(error).split())
        raise UserError(f"cannot use {source} ({detail}); check it, or pass --kubeconfig") from None


def _files(paths: str) -> list[Path]:
    """Those of a list that exist. A pipe counts, as in `--kubeconfig <(...)`."""
    names = [paths] if os.access(paths, os.F_OK) else paths.split(os.pathsep)
    names = [os.path.expanduser(name) for name in names]  # noqa: PTH111
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def _pod_context() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster.model_validate({"server": server, "certificate-authority": f"{_POD_ACCOUNT}/ca.crt"})
    return Context("", cluster, User.model_validate({"tokenFile": f"{_POD_ACCOUNT}/token"}))


def _default_namespace() -> str:
    """In a pod it is the pod's, even with a kubeconfig."""
    file = _POD_ACCOUNT / "namespace"
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and os.access(file, os.R_OK)
    return file.read_text().strip() if in_pod else "default"


def _impersonation(user: User, as_user: str | None, as_groups: Sequence[str] | None) -> Headers:
    """Each flag takes the place of its own field, and the other fields stay."""
    name = as_user or user.as_user
    details = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    details += [("Impersonate-Group", group) for group in as_groups or user.as_groups]
    for key, values in user.as_user_extra.items():
        details += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if details and not name:
        raise LoginError("groups, a UID or extras to act as need a user to act as, which --as names")
    return (("Impersonate-User", name), *details) if name else ()


def _login(context: Context, impersonation: Headers) -> Login:
    cluster = context.cluster
    configuration = Configuration(host=cluster.server.rstrip("/"))
    configuration.retries = False  # the client decides what is worth another try
    configuration.connection_pool_maxsize = 32
    if cluster.proxy_url:
        configuration.proxy, configuration.no_proxy = cluster.proxy_url, ""
    credentials, tls = Credentials(), None
    if cluster.server.startswith("https://"):  # kubectl never sends credentials in the clear
        authority = pem_file(
            "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
        )
        if authority and cluster.insecure_skip_tls_verify:
            raise LoginError("both certificate-authority and insecure-skip-tls-verify are set")
        credentials = credentials_of(context)
        files = authority, credentials.certificate_file, credentials.key_file
        configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file = files
        configuration.verify_ssl = not cluster.insecure_skip_tls_verify
        configuration.tls_server_name = cluster.tls_server_name or None
        contents = tuple(Path(file).read_bytes() for file in files if file)
        tls = _tls(*files, configuration.verify_ssl, contents)
    if credentials.authorization:
        configuration.api_key["BearerToken"] = credentials.authorization
    namespace = context.namespace or _default_namespace()
    login = Login(configuration, namespace, context.name or None, impersonation, tls, credentials.renew_at)
    for name, value in login.headers:
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise LoginError(f"the value for {name} has a line break or control character")
    return login


@functools.lru_cache(maxsize=8)
def _tls(
    authority: str | None, certificate: str | None, key: str | None, verify: bool, contents: object
) -> ssl.SSLContext:
    """`contents` is for the cache alone: a file that has changed gives a new context."""
    try:
        tls = ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        raise LoginError("the certificate-authority holds no certificate in PEM") from None
    # As Go verifies. The strict checks of Python 3.13 refuse the CAs of older clusters, and any
    # certificate in the file is trusted, not only a root.
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.hostname_checks_common_name = False
    if not verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate:
        try:
            tls.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask on the terminal
        except ssl.SSLError:
            raise LoginError("the client certificate and key are no pair in plain PEM") from None
    return tls
