"""Head pods as KubeRay writes them, and a controller that serves the webhook."""

import collections
import contextlib
import re
import secrets
import sys

from scalegate.contract.fields import starts_extension
from scalegate.contract.injection import ENABLED
from scalegate.kube.client import ApiError
from scalegate.kube.kinds import NAMESPACE, POD, WEBHOOK_CONFIGURATION
from scalegate.manifests.shipping.command import START_VARIABLE

START = (
    "ray kuberay-autoscaler --cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
)


def head_pod(cluster="ray", uid=None, **autoscaler):
    """With a `uid` it belongs to that RayCluster. No scheduler takes it."""
    fields = {"RAY_CLUSTER_NAME": "labels['ray.io/cluster']", "RAY_CLUSTER_NAMESPACE": "namespace"}
    env = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{path}"}}}
        for name, path in fields.items()
    ]
    shared = {
        "image": "rayproject/ray",
        "command": ["/bin/bash", "-c", "--"],
        "volumeMounts": [{"name": "ray-logs", "mountPath": "/tmp/ray"}],
        "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}},
    }
    own = {"args": [START], "env": [*env, {"name": START_VARIABLE, "value": START}]}
    labels = {"ray.io/cluster": cluster, "ray.io/node-type": "head", "ray.io/is-ray-node": "yes"}
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": cluster, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": f"{cluster}-head-",
            "labels": labels,
            "ownerReferences": [owner] if uid else [],
        },
        "spec": {
            "schedulerName": "none",
            "containers": [
                {"name": "ray-head", **shared, "args": ["ray start --head --block"], "env": env},
                {"name": "autoscaler", **shared, **own, **autoscaler},
            ],
            "volumes": [{"name": "ray-logs", "emptyDir": {}}],
        },
    }


def is_injected(pod):
    return any(map(starts_extension, pod["spec"]["containers"]))


def label_namespace(scene, annotations=None, **labels):
    changes = {"labels": {ENABLED: "true", **labels}, "annotations": annotations or {}}
    scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": changes})


def is_answering(scene):
    """By a dry run. A new configuration takes a moment to reach the API server's cache."""
    return is_injected(
        scene.client.request("POST", POD.path(scene.namespace), head_pod(), query={"dryRun": "All"})
    )


def on_node(backend, *argv):
    output, _ = (process := backend.exec_on_node(argv)).communicate()
    assert process.returncode == 0, f"{argv} exited {process.returncode}"
    return output


def requests_served(backend, host):
    """By result, from the metrics of the replica at that address."""
    script = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    text = on_node(backend, sys.executable, "-IS", "-c", script, f"http://{host}:8080/metrics")
    counts = re.findall(r'(?m)^scalegate_webhook_requests_total\{result="(\w+)"\} (.+)', text)
    return collections.Counter({result: int(float(count)) for result, count in counts})


def loopback_address():
    """One of its own for each server, so that no two tests need the same port."""
    return f"127.{'.'.join(str(1 + secrets.randbelow(254)) for _ in range(3))}"


class External:
    """`scalegate run --webhook-url` for these scenes' namespaces, where the API server can reach it."""

    def __init__(self, directory, *scenes, flags=()):
        self.name, self.host = scenes[0].unique("webhook"), loopback_address()
        self._scene, self._backend = scenes[0], scenes[0].backend
        self._log = directory / f"{self.name}.log"
        self._flags = [
            f"--kubeconfig={self._backend.directory / 'pki/kubeconfig'}",
            *(f"--namespace={scene.namespace}" for scene in scenes),
            f"--webhook-url=https://{self.host}:9444",
            f"--webhook-bind-address={self.host}:9444",
            f"--webhook-name={self.name}",
            f"--metrics-bind-address={self.host}:8080",
            "--health-probe-bind-address=0",
            *flags,
        ]

    def __enter__(self):
        """Labels the first scene's namespace, and returns once its heads get the extension."""
        label_namespace(self._scene)
        return self._start()

    def _start(self):
        run = [sys.executable, "-Pm", "scalegate.cli", "run", *self._flags]
        with self._log.open("a") as log:
            self._process = self._backend.exec_on_node(
                ["sh", "-c", 'echo $$; exec "$@"', "sh", *run], stderr=log
            )
        self._pid = self._process.stdout.readline().strip()
        try:
            self._scene.wait_for(
                lambda: self._process.poll() is not None or is_answering(self._scene), "the webhook"
            )
            assert self._process.poll() is None
        except BaseException:
            self.__exit__(BaseException)
            raise
        return self

    def __exit__(self, failure, *_):
        with self._process:
            self._process.kill()
        with contextlib.suppress(ApiError):
            self._scene.client.delete(WEBHOOK_CONFIGURATION, None, self.name)
        if failure:
            print(self.log[-6000:], file=sys.stderr)

    @property
    def log(self):
        """Across restarts."""
        return self._log.read_text()

    def restart(self):
        """A crash, which leaves the webhook registered, and a new start."""
        self.signal("KILL")
        with self._process:
            self._process.wait(30)
        self._start()

    def signal(self, name):
        on_node(self._backend, "sh", "-c", f"kill -{name} {self._pid}")

    def stop(self):
        """Returns the exit code."""
        self.signal("TERM")
        return self._process.wait(30)

    def served(self):
        return requests_served(self._backend, self.host)
