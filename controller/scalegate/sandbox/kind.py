"""The same cluster on kind, for machines that have Docker but cannot run the sandbox."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scalegate.errors import UserError
from scalegate.kube.client import Client, Object
from scalegate.sandbox import builders, programs
from scalegate.sandbox.backend import kubectl, kueue_answers, output_of, piped, ray_image_for
from scalegate.sandbox.builders import POOLS
from scalegate.sandbox.cache import Build, cache_folder, cached
from scalegate.sandbox.settings import Settings
from scalegate.sandbox.shrinking import KIND_CPU_SHARE
from scalegate.sandbox.waiting import wait_for

# The operators would otherwise take CPU on the Nodes that Ray's pods need.
_ROLE = "node-role.kubernetes.io/control-plane"
_ON_THE_CONTROL_PLANE: list[Object] = [
    {"op": "add", "path": "/spec/template/spec/nodeSelector", "value": {_ROLE: ""}},
    {"op": "add", "path": "/spec/template/spec/tolerations", "value": [{"key": _ROLE, "operator": "Exists"}]},
]


def docker_answers() -> bool:
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def cluster_config() -> Object:
    workers = [{"role": "worker", "labels": {builders.POOL: pool}} for pool in POOLS]
    nodes = [{"role": "control-plane"}, *workers]
    return {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes}


def _kueue_image(version: str) -> str:
    """The module's manifests name a staging image. Only its release script knows the released one."""

    def find(build: Build) -> None:
        script = programs.module_source("kueue", version, build) / "hack/helm-chart-package.sh"
        found = re.search(r'k8s_registry="(.+)"', script.read_text())
        if not found:
            raise UserError(f"cannot find the image of Kueue {version}; use Kueue {programs.KUEUE}")
        (build.folder / "image").write_text(f"{found[1]}/kueue:v{version}")

    return (cached(f"kueue-{version}-image", f"kueue {version}'s image name", find) / "image").read_text()


def operator_manifests(settings: Settings, directory: Path) -> Iterator[str]:
    """KubeRay first: Kueue starts an integration only once its CRDs are there."""
    data = {"controller_manager_config.yaml": json.dumps(settings.kueue_configuration())}
    image = {
        "op": "add",
        "path": "/spec/template/spec/containers/0/image",
        "value": _kueue_image(settings.kueue),
    }
    patches = {
        "ConfigMap": [{"op": "add", "path": "/data", "value": data}],
        "Deployment": [image, *_ON_THE_CONTROL_PLANE],
    }
    for operator, changes in (
        (programs.kuberay(settings.kuberay), {"Deployment": _ON_THE_CONTROL_PLANE}),
        (programs.kueue(settings.kueue), patches),
    ):
        overlay = {
            "resources": [os.path.relpath(operator.config / "default", directory.resolve())],
            "patches": [
                {"target": {"kind": kind}, "patch": json.dumps(ops)} for kind, ops in changes.items()
            ],
        }
        (directory / "kustomization.yaml").write_text(json.dumps(overlay))
        yield output_of(programs.tool("kubectl"), "kustomize", directory)


def commands(name: str, directory: Path) -> dict[str, list[str | Path]]:
    """Every call of kind that we make, so that a test can check the flags without Docker."""
    kind, cluster = programs.tool("kind"), [f"--name={name}", f"--kubeconfig={directory / 'kubeconfig'}"]
    return {
        "create": [kind, "create", "cluster", *cluster, f"--config={directory / 'kind.json'}", "--wait=5m"],
        "nodes": [kind, "get", "nodes", f"--name={name}"],
        "load": [kind, "load", "docker-image", f"--name={name}"],
        "delete": [kind, "delete", "cluster", *cluster],
    }


class KindCluster:
    cpu_share = KIND_CPU_SHARE

    def __init__(self, name: str, directory: Path, ray_image: str) -> None:
        self.kubeconfig = directory / "kubeconfig"
        self.client = Client(self.kubeconfig)
        self.ray_image = ray_image
        self._kind = commands(name, directory)

    @classmethod
    @contextlib.contextmanager
    def up(cls, settings: Settings | None = None) -> Iterator["KindCluster"]:
        settings = settings or Settings()
        if not docker_answers():
            raise UserError("kind needs Docker, and `docker info` fails; install or start Docker")
        name, ray_image = f"scalegate-{secrets.token_hex(3)}", ray_image_for(settings.ray_python)
        with tempfile.TemporaryDirectory(dir=cache_folder("kind")) as folder:
            directory = Path(folder)
            (directory / "kind.json").write_text(json.dumps(cluster_config()))
            try:
                output_of(*commands(name, directory)["create"])
                cluster = cls(name, directory, ray_image)
                cluster._install(settings)
                yield cluster
            finally:
                output_of(*commands(name, directory)["delete"])

    def _install(self, settings: Settings) -> None:
        for manifests in operator_manifests(settings, self.kubeconfig.parent):
            output_of(*kubectl(self.kubeconfig), "apply", "--server-side", "--filename=-", stdin=manifests)
        for node in output_of(*self._kind["nodes"]).split():
            if "worker" in node:  # now, or the first pod's wait would include the download
                output_of("docker", "exec", node, "crictl", "pull", self.ray_image)
        available = ["--for=condition=Available", "--timeout=5m", "--all-namespaces", "--all", "deployments"]
        output_of(*kubectl(self.kubeconfig), "wait", *available)
        wait_for(lambda: kueue_answers(self.client), "Kueue's webhook")

    def load_image(self, image: str) -> None:
        output_of(*self._kind["load"], image)

    def exec(
        self, namespace: str, pod: str, argv: Sequence[str], container: str | None = None, **popen: Any
    ) -> subprocess.Popen[str]:
        target = [f"--namespace={namespace}", pod, *([f"--container={container}"] if container else [])]
        return piped([*kubectl(self.kubeconfig), "exec", "--stdin", "--quiet", *target, "--", *argv], **popen)

    def logs(self, namespace: str, pod: str, container: str) -> str:
        argv = [*kubectl(self.kubeconfig), "logs", f"--namespace={namespace}", pod, container]
        return subprocess.run(argv, capture_output=True, text=True).stdout
