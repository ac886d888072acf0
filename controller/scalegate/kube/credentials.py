"""What a kubeconfig's user presents to the server, chosen in kubectl's order."""

import base64
import functools
import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pydantic
from kubernetes.config.kube_config import FileOrData

from scalegate.kube.kubeconfig import Cluster, Context, ExecPlugin, LoginError, read_context

_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_TOKEN_FILE_SECONDS = 60  # the kubelet replaces a pod's token long before it expires
_ID_TOKEN_MARGIN = 10  # kubectl renews an id-token this many seconds early


@dataclass(frozen=True, slots=True)
class Credentials:
    authorization: str | None = field(default=None, repr=False)
    certificate_file: str | None = None
    key_file: str | None = None
    renew_at: float = math.inf


def credentials_of(context: Context) -> Credentials:
    """A certificate goes along with any token. An exec plugin runs only if there is nothing else."""
    user = context.user
    if user.exec and user.auth_provider:
        raise LoginError("the user has both exec and auth-provider")
    if user.auth_provider and user.auth_provider.name != "oidc":
        raise LoginError(f"kubectl has no auth-provider {user.auth_provider.name!r}; it needs an exec plugin")
    found = _from_the_file(context)
    if certificate := pem_file("client-certificate", user.client_certificate, user.client_certificate_data):
        if not (key := pem_file("client-key", user.client_key, user.client_key_data)):
            raise LoginError("the user has a client-certificate but no client-key")
        return replace(found, certificate_file=certificate, key_file=key)
    if found.authorization:
        return found
    if user.exec:
        return _from_plugin(user.exec, context.cluster)
    raise LoginError(f"the user of context {context.name!r} has no credentials")


def pem_file(name: str, path: str, data: str) -> str | None:
    """The file for a field or its `-data` twin, since Python reads TLS keys only from files."""
    if path and data:
        raise LoginError(f"both {name} and {name}-data are set")
    if path and not Path(path).is_file():
        raise LoginError(f"{name}: there is no file {path}")
    try:
        return file_holding(base64.b64decode(data).decode()) if data else path or None
    except ValueError:
        raise LoginError(f"{name}-data is not PEM in base64") from None


@functools.cache
def file_holding(text: str) -> str:
    """A file for this program alone. On Linux it is in memory, since our pod has no writable /tmp."""
    if sys.platform != "linux":
        return str(FileOrData({"data": text}, None, "data", base64_file_content=False).as_file())
    path = Path(f"/proc/self/fd/{os.memfd_create('pem')}")
    path.write_text(text)
    return str(path)


def _from_the_file(context: Context) -> Credentials:
    user = context.user
    if (user.token or user.token_file) and (user.username or user.password):
        raise LoginError("the user has both a token and a username or password")
    if user.token_file:
        # The file wins over `token`, which only stands in while the file is missing or empty.
        path = Path(user.token_file)
        token = (path.read_text().strip() if path.exists() else "") or user.token
        if not token:
            raise LoginError(f"tokenFile: {path} is missing or empty")
        return Credentials(f"Bearer {token}", renew_at=time.time() + _TOKEN_FILE_SECONDS)
    if user.token:
        return Credentials(f"Bearer {user.token}")
    if user.username:
        return Credentials(f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}")
    return _from_oidc(context) if user.auth_provider else Credentials()


def _from_oidc(context: Context) -> Credentials:
    """kubectl renews the token: a refresh token may work only once, so the new one must get into its file."""
    if found := _id_token(context):
        return found
    expired = "the oidc id-token is missing or has expired, and kubectl did not renew it"
    try:
        subprocess.run(
            ["kubectl", f"--context={context.name}", "version"],
            env=os.environ | {"KUBECONFIG": os.pathsep.join(map(str, context.files))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        raise LoginError(expired) from None
    if found := _id_token(read_context(context.files, context.name)):
        return found
    raise LoginError(expired)


def _id_token(context: Context | None) -> Credentials | None:
    provider = context.user.auth_provider if context else None
    token = provider.config.get("id-token", "") if provider else ""
    try:
        _, claims, _ = token.split(".")
        renew_at = float(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["exp"]) - _ID_TOKEN_MARGIN
    except (ValueError, KeyError, TypeError):
        return None
    return Credentials(f"Bearer {token}", renew_at=renew_at) if time.time() < renew_at else None


class _PluginStatus(pydantic.BaseModel):
    token: str | None = None
    certificate: str | None = pydantic.Field(None, alias="clientCertificateData")
    key: str | None = pydantic.Field(None, alias="clientKeyData")
    expires: pydantic.AwareDatetime | None = pydantic.Field(None, alias="expirationTimestamp")


class _PluginAnswer(pydantic.BaseModel):
    api_version: str | None = pydantic.Field(None, alias="apiVersion")
    status: _PluginStatus


def _from_plugin(plugin: ExecPlugin, cluster: Cluster) -> Credentials:
    name = f"the exec plugin {plugin.command}"
    try:
        answer = _PluginAnswer.model_validate_json(_run(plugin, cluster))
    except pydantic.ValidationError:
        raise LoginError(f"{name} printed no ExecCredential") from None
    status = answer.status
    if answer.api_version not in (None, plugin.api_version):
        raise LoginError(f"{name} answered in {answer.api_version}, not in {plugin.api_version}")
    if bool(status.certificate) != bool(status.key) or not (status.token or status.key):
        raise LoginError(f"{name} gave neither a token nor a certificate with its key")
    return Credentials(
        f"Bearer {status.token}" if status.token else None,
        file_holding(status.certificate) if status.certificate else None,
        file_holding(status.key) if status.key else None,
        status.expires.timestamp() if status.expires else math.inf,
    )


def _run(plugin: ExecPlugin, cluster: Cluster) -> bytes:
    """The plugin keeps our standard error, where it may ask the user to open a browser."""
    name = f"the exec plugin {plugin.command}"
    if plugin.api_version not in _PLUGIN_VERSIONS:
        raise LoginError(f"{name} has the apiVersion {plugin.api_version!r}, not {_PLUGIN_VERSIONS[0]}")
    mode = plugin.interactive_mode or ("IfAvailable" if plugin.api_version.endswith("beta1") else "")
    if not plugin.command or mode not in ("Never", "IfAvailable", "Always"):
        raise LoginError(f"{name} needs a command, and an interactiveMode of Never, IfAvailable or Always")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise LoginError(f"{name} needs a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": json.dumps(request)}
    try:
        return subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | variables,
            stdin=None if interactive else subprocess.DEVNULL,  # it may hold the manifests of `-f -`
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    except FileNotFoundError:
        raise LoginError(f"{name} is not installed. {plugin.install_hint}".rstrip(". \n")) from None
    except subprocess.CalledProcessError as error:
        raise LoginError(f"{name} failed with exit code {error.returncode}") from None


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info = cluster.model_dump(
        by_alias=True, exclude_defaults=True, exclude={"certificate_authority", "extensions"}
    )
    if cluster.certificate_authority:
        authority = Path(cluster.certificate_authority).read_bytes()
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {each.name: each.extension for each in cluster.extensions}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}
