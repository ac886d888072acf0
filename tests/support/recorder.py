"""`scalegate record` as a process, with exactly the rights of its ClusterRole."""

import contextlib
import json
import subprocess
import sys

from scalegate.sandbox.waiting import wait_for
from scalegate.traces.reading import read_trace
from tests.support.install import CONFIG, account_kubeconfig, documents, wait_for_rights
from tests.support.logins import certify, serving_tls
from tests.support.proxy import Proxy

RBAC = "rbac.authorization.k8s.io"


def shipped_rules():
    (role,) = documents((CONFIG / "record" / "role.yaml").read_text())
    return role["rules"]


def login_with(scene, directory, rules, name="record"):
    """The kubeconfig of a new ServiceAccount in the scene."""
    unique = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": scene.unique(name)}}
    role = unique | {"kind": "ClusterRole", "rules": rules}
    binding = unique | {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": scene.unique(name)},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": scene.namespace}],
    }
    for obj in {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, role, binding:
        scene.apply(obj)
    path = directory / f"{name}.kubeconfig"
    kubeconfig = account_kubeconfig(scene.backend.kubeconfig, scene.namespace, name, path)
    wait_for_rights(kubeconfig, [role])
    return kubeconfig


class Recorder(contextlib.ExitStack):
    """A context manager. It records the scene's namespace into `folder`."""

    def __init__(self, scene, directory):
        super().__init__()
        self.folder = directory / "recording"
        self.kubeconfig = login_with(scene, directory, shipped_rules())
        self.process = None
        self._directory = directory
        self._log = directory / "record.log"
        self.callback(self.kill)

    def through_proxy(self):
        """Returns the proxy, whose faults then hit the recorder alone."""
        certify(self._directory, "proxy", is_ca=True)
        proxy = self.enter_context(Proxy(self.kubeconfig, serving_tls(self._directory, "proxy")))
        config = json.loads(self.kubeconfig.read_text())
        trusted = str(self._directory / "proxy.crt")
        config["clusters"][0]["cluster"] = {"server": proxy.url, "certificate-authority": trusted}
        self.kubeconfig = self._directory / "proxied.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        return proxy

    def start(self, wait=True):
        """`wait` is until it has listed everything and saved."""
        before = self._saved_until()
        arguments = ["record", self.folder, f"--kubeconfig={self.kubeconfig}"]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scalegate.cli", *arguments], stdout=log, stderr=log
            )
        if wait:
            self.wait_for(lambda: self._saved_until() != before, "the recorder's first save")

    def wait_for(self, condition, what):
        def checked():
            assert self.process.poll() is None, f"the recorder exited {self.process.returncode}:\n{self.log}"
            return condition()

        return wait_for(checked, what, 90)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        if self.process:
            with self.process:
                self.process.kill()

    @property
    def log(self):
        """Across restarts."""
        return self._log.read_text()

    def rows(self, *kinds):
        trace = self.folder / "trace.csv"
        rows = read_trace(trace).rows if trace.exists() else []
        return [row for row in rows if not kinds or row.kind in kinds]

    def _saved_until(self):
        state = self.folder / "state.json"
        return json.loads(state.read_text())["state"]["until"] if state.exists() else None


def batch_job(scene, name, pool, cpu, count=1, queue="main", seconds=3600):
    resources = {"requests": {"cpu": str(cpu), "memory": "1Gi"}}
    container = {"name": "main", "image": scene.ray_image, "command": ["sleep", str(seconds)]}
    pod = {
        "restartPolicy": "Never",
        "nodeSelector": {"pool": pool},
        "containers": [container | {"resources": resources}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": queue}},
        "spec": {"parallelism": count, "completions": count, "template": {"spec": pod}},
    }
