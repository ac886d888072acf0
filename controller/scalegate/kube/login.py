"""Finding the cluster: --kubeconfig, then KUBECONFIG, then the pod's account, then ~/.kube/config."""

import os
from dataclasses import dataclass
from pathlib import Path

from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import kube_config, load_incluster_config

from scalegate.errors import UserError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Login:
    configuration: Configuration
    namespace: str  # the context's, or the pod's own

    @property
    def authorization(self) -> str | None:
        header: str | None = self.configuration.get_api_key_with_prefix("BearerToken")
        return header

    @property
    def proxy(self) -> str | None:
        """The kubeconfig's or the environment's, unless NO_PROXY names the server."""
        configuration = self.configuration
        direct = should_bypass_proxies(configuration.host, configuration.no_proxy or "")
        return None if direct else configuration.proxy


def log_in(kubeconfig: Path | None = None, context: str | None = None) -> Login:
    """Reads the credentials afresh, so calling it again picks up a rotated token."""
    configuration = Configuration()
    configuration.retries = False  # the client decides what is worth another try
    configuration.connection_pool_maxsize = 32
    files = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    in_pod = not files and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    files = files or str(Path.home() / ".kube" / "config")
    if not in_pod and not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        raise UserError(f"no kubeconfig at {files}; pass --kubeconfig or set KUBECONFIG")
    try:
        if in_pod:
            load_incluster_config(configuration)
            return Login(configuration, _POD_NAMESPACE.read_text().strip())
        loader = kube_config.KubeConfigLoader(kube_config.KubeConfigMerger(files).config, context)
        loader.load_and_set(configuration)
        return Login(configuration, loader.current_context["context"].get("namespace") or "default")
    except Exception as error:  # the loader raises whatever a malformed file happens to cause
        source = "the pod's service account" if in_pod else f"the kubeconfig {files}"
        detail = " ".join(str(error).split())
        raise UserError(f"cannot use {source} ({detail}); check it, or pass --kubeconfig") from None
