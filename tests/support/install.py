"""Renders the chart and the kustomize tree, and lends a test the chart's arguments and rights."""

import json
import os
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scalegate.manifests.reading import parse_documents
from scalegate.sandbox.programs import tool

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
CHART = CONFIG / "chart"
RIGHTS = {"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}


def run(*command, stdin=None, **options):
    """The command's output. A failure is an AssertionError that shows what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{' '.join(words)} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def kubectl(kubeconfig, *args, objects=None):
    stdin = None if objects is None else json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return run(tool("kubectl"), "--kubeconfig", kubeconfig, *args, stdin=stdin)


def documents(text):
    return [document.value for document in parse_documents(text, "output") if document.value]


def render(values=None, *, name="scalegate", namespace="scalegate-system", hooks=False):
    command = [tool("helm"), "template", name, CHART, "--namespace", namespace, "--values", "-"]
    return documents(run(*command, *([] if hooks else ["--no-hooks"]), stdin=json.dumps(values or {})))


def overlay(directory, *, resources=(), components=(), **fields):
    """Writes the kustomization that a user would. `components` are names in config/components."""
    config = Path(os.path.relpath(CONFIG, directory.resolve()))  # kustomize takes no absolute path
    kustomization = {
        "resources": [str(config / "default") if name == "default" else name for name in resources],
        "components": [str(config / "components" / name) for name in components],
        **fields,
    }
    (directory / "kustomization.yaml").write_text(json.dumps(kustomization))
    return directory


def build(directory):
    return documents(run(tool("kustomize"), "build", directory))


def only(objects, kind):
    (found,) = [obj for obj in objects if obj["kind"] == kind]
    return found


def pod_spec(objects, kind="Deployment"):
    return only(objects, kind)["spec"]["template"]["spec"]


@dataclass(frozen=True)
class Installed:
    name: str  # of the release, its ServiceAccount and its Lease
    namespace: str
    args: list[str]  # the container's, starting with "run"; of two flags the later wins
    kubeconfig: Path  # the ServiceAccount's token, with its namespace as the context's


@contextmanager
def chart_rights(admin, directory, values=None, namespace="scalegate-test"):
    """Applies the chart's ServiceAccount and RBAC under a fresh name, and removes them afterwards.

    `admin` is a kubeconfig. The namespaces in `scope.namespaces` must exist.
    """
    name = f"scalegate-{uuid.uuid4().hex[:8]}"
    objects = render(values, name=name, namespace=namespace)
    rights = [obj for obj in objects if obj["kind"] in RIGHTS]
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    kubectl(admin, "apply", "--server-side", "--validate=false", "-f", "-", objects=[home, *rights])
    try:
        kubeconfig = account_kubeconfig(admin, namespace, name, directory / f"{name}.kubeconfig")
        wait_for_rights(kubeconfig, rights)
        yield Installed(name, namespace, _local_args(objects, directory / name), kubeconfig)
    finally:
        kubectl(admin, "delete", "--ignore-not-found", "--wait=false", "-f", "-", objects=rights)


def account_kubeconfig(admin, namespace, account, path):
    config = json.loads(kubectl(admin, "config", "view", "--minify", "--flatten", "-o", "json"))
    token = kubectl(admin, "-n", namespace, "create", "token", account, "--duration=4h").strip()
    config["users"][0]["user"] = {"token": token}
    config["contexts"][0]["context"]["namespace"] = namespace
    path.write_text(json.dumps(config))
    return path


def wait_for_rights(kubeconfig, rights):
    """The authorizer reads roles from a cache, which a write reaches a moment later."""
    wanted = [
        (
            role["metadata"].get("namespace", ""),
            *(rule.get(field, [""])[0] for field in ("apiGroups", "resources", "verbs", "resourceNames")),
        )
        for role in rights
        for rule in role.get("rules", [])[:1]
    ]
    deadline = time.monotonic() + 30
    while allowed(kubeconfig, wanted) != set(wanted):
        assert time.monotonic() < deadline, f"the rights {wanted} never took effect"
        time.sleep(0.1)


def allowed(kubeconfig, requests):
    """Those of the (namespace, group, resource, verb[, name]) that the kubeconfig's user may make."""
    fields = ("namespace", "group", "resource", "verb", "name")
    reviews = [
        {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": dict(zip(fields, request, strict=False))},
        }
        for request in requests
    ]
    output = ["--validate=false", "-o", "jsonpath={.status.allowed} "]
    answers = kubectl(kubeconfig, "create", *output, "-f", "-", objects=reviews).split()
    return {request for request, answer in zip(requests, answers, strict=True) if answer == "true"}


def _local_args(objects, mount):
    """The container's arguments, with its ConfigMap volume, if any, written to `mount`."""
    (container,) = pod_spec(objects)["containers"]
    args = container["args"]
    for volume in container.get("volumeMounts", []):
        mount.mkdir()
        (config_map,) = [obj for obj in objects if obj["metadata"]["name"].endswith("-kueue")]
        for file, text in config_map["data"].items():
            (mount / file).write_text(text)
        args = [arg.replace(volume["mountPath"], str(mount)) for arg in args]
    return args


class Release:
    """A real Helm release that watches one scene, from a `restricted` namespace of its own."""

    def __init__(self, scene):
        self.name = self.namespace = scene.unique("scalegate")
        self._scene = scene

    def __enter__(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self._scene.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}}
        )
        return self

    def __exit__(self, *_):
        self.helm("uninstall", "--ignore-not-found", "--no-hooks")

    def helm(self, verb, *args, stdin=None):
        place = ["--kubeconfig", self._scene.backend.kubeconfig, "--namespace", self.namespace]
        return run(tool("helm"), verb, self.name, *args, *place, "--timeout=3m", stdin=stdin)

    def install(self, values=None, *args):
        values = {"scope": {"namespaces": [self._scene.namespace]}, **(values or {})}
        self.helm("install", CHART, "--wait", "--values", "-", *args, stdin=json.dumps(values))

    def upgrade(self, *args, chart=CHART):
        self.helm("upgrade", chart, "--wait", "--reset-then-reuse-values", *args)

    def objects(self):
        """Whatever carries the release's label, in any namespace."""
        kinds = ",".join([*RIGHTS, "Deployment", "Pod", "Job", "Service", "PodDisruptionBudget", "ConfigMap"])
        selector = f"--selector=app.kubernetes.io/instance={self.name}"
        return kubectl(self._scene.backend.kubeconfig, "get", kinds, "-A", selector, "-o", "name").split()
