"""How each part of the control plane is started, and how Kueue is wired to the API server."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from scalegate.sandbox import names
from scalegate.sandbox.builders import merged
from scalegate.sandbox.programs import kuberay, kueue, tool
from scalegate.sandbox.settings import Settings

_CONTROLLERS = (
    "garbagecollector,serviceaccount,namespace,resourcequota,root-ca-cert-publisher,"
    "clusterrole-aggregation,job,deployment,replicaset,podgc,endpointslice"
)


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, str] = field(default_factory=dict)


def _argv(program: Path, **flags: object) -> list[str]:
    return [str(program), *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]


def _etcd(directory: Path, settings: Settings) -> Launch:
    return Launch(_argv(tool("etcd"), data_dir=directory / "memory/etcd", quota_backend_bytes=8 << 30))


def _api_server(directory: Path, settings: Settings) -> Launch:
    pki = directory / "pki"
    argv = _argv(
        tool("kube-apiserver"),
        etcd_servers="http://127.0.0.1:2379",
        advertise_address=names.NODE_IP,
        secure_port=names.API_PORT,
        tls_cert_file=pki / "tls.crt",
        tls_private_key_file=pki / "tls.key",
        token_auth_file=pki / "tokens.csv",
        authorization_mode="RBAC",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=pki / "tls.key",
        service_account_signing_key_file=pki / "tls.key",
        service_cluster_ip_range="10.96.0.0/16",
        endpoint_reconciler_type="none",
        enable_aggregator_routing="true",  # a webhook's Service leads to its ready pods, with no kube-proxy
    )
    return Launch(argv)


def _controller_manager(directory: Path, settings: Settings) -> Launch:
    argv = _argv(
        tool("kube-controller-manager"),
        kubeconfig=directory / "pki/kubeconfig",
        root_ca_file=directory / "pki/tls.crt",
        controllers=_CONTROLLERS,
        leader_elect="false",
        secure_port=0,
        kube_api_qps=200,
        kube_api_burst=400,
    )
    return Launch(argv)


def _scheduler(directory: Path, settings: Settings) -> Launch:
    argv = _argv(
        tool("kube-scheduler"),
        kubeconfig=directory / "pki/kubeconfig",
        leader_elect="false",
        secure_port=0,
        kube_api_qps=200,
        kube_api_burst=400,
    )
    return Launch(argv)


def _kueue(directory: Path, settings: Settings) -> Launch:
    pki, file = str(directory / "pki"), directory / "kueue.json"
    local = {
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"port": 9443, "certDir": pki},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": False},  # its server needs a Service
    }
    file.write_text(json.dumps(merged(settings.kueue_configuration(), local)))
    argv = _argv(kueue(settings.kueue).program, config=file, kubeconfig=f"{pki}/kubeconfig")
    return Launch(argv, mounts={"/etc/kueue/metrics/certs": pki})  # a path that Kueue has built in


def _kuberay(directory: Path, settings: Settings) -> Launch:
    argv = _argv(
        kuberay(settings.kuberay).program,
        kubeconfig=directory / "pki/kubeconfig",
        enable_leader_election="false",
        metrics_addr=0,
        reconcile_concurrency=4,
    )
    # The init container would start Python again and again, only to wait for the head as `ray start` does.
    return Launch(argv, env={"ENABLE_INIT_CONTAINER_INJECTION": "false"})


PARTS: dict[str, Callable[[Path, Settings], Launch]] = {
    "etcd": _etcd,
    "apiserver": _api_server,
    "controller-manager": _controller_manager,
    "scheduler": _scheduler,
    "kueue": _kueue,
    "kuberay": _kuberay,
}


def _webhook_client(directory: Path, path: str) -> dict[str, str]:
    bundle = base64.b64encode((directory / "pki/tls.crt").read_bytes()).decode()
    return {"url": f"https://127.0.0.1:9443{path}", "caBundle": bundle}


def kueue_webhooks(directory: Path, settings: Settings) -> list[dict[str, Any]]:
    """Kueue's own webhook configurations, pointed at its process."""
    manifests = kueue(settings.kueue).config / "components/webhook/manifests.yaml"
    configurations = list(yaml.safe_load_all(manifests.read_text()))
    for configuration in configurations:
        configuration["metadata"]["name"] = f"kueue-{configuration['metadata']['name']}"
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"] = _webhook_client(directory, webhook["clientConfig"]["service"]["path"])
            webhook["namespaceSelector"] = {
                "matchExpressions": [{"key": names.NO_WEBHOOKS, "operator": "DoesNotExist"}]
            }
    return configurations


def converted_crds(settings: Settings) -> list[str]:
    """The CRDs whose v1beta1 needs Kueue's conversion webhook."""
    folder = kueue(settings.kueue).config / "components/crd"
    listed = yaml.safe_load((folder / "kustomization.yaml").read_text())["patches"]
    patches = [yaml.safe_load((folder / each["path"]).read_text()) for each in listed]
    return [patch["metadata"]["name"] for patch in patches if "conversion" in patch.get("spec", {})]


def kueue_conversion(directory: Path) -> dict[str, Any]:
    webhook = {"clientConfig": _webhook_client(directory, "/convert"), "conversionReviewVersions": ["v1"]}
    return {"strategy": "Webhook", "webhook": webhook}
