"""What the parts of one run share: the scale, the sandbox, and the processes under test."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scalegate.kube.client import Client
from scalegate.kube.kinds import NAMESPACE
from scalegate.sandbox import names
from tests.support.backend import open_backend, setting
from tests.support.controller import Controller
from tests.support.scene import LiveScene


class Run:
    def __init__(self, scale, directory):
        self.scale = scale
        self.owns_sandbox = not setting("SANDBOX")
        self._directory = directory
        self._cleanup = contextlib.ExitStack()

    def close(self):
        self._cleanup.close()

    def scaled(self, count, least=1):
        return max(least, round(count * self.scale))

    @functools.cached_property
    def backend(self):
        return self._cleanup.enter_context(open_backend())

    @functools.cached_property
    def client(self):
        """Without a rate limit to speak of."""
        return Client(self.backend.kubeconfig, timeout=120, qps=10_000)

    def scene(self):
        return LiveScene(self.backend)

    def leave_alone(self, scene):
        """Keeps the kubelet and Kueue's webhooks away from objects that the benchmark makes up."""
        labels = {names.PODS: names.IGNORE, names.NO_WEBHOOKS: "true"}
        self.client.patch(NAMESPACE, None, scene.namespace, {"metadata": {"labels": labels}})

    def controller(self, scene):
        """Not yet started. It has the chart's arguments and rights, and the default timers."""
        return contextlib.closing(Controller(scene, Path(tempfile.mkdtemp(dir=self._directory))))

    def bare_list(self, scene):
        """The seconds in which a bare client lists what the controller syncs."""
        argv = [sys.executable, "-m", "benchmarks.bare_list", self.backend.kubeconfig, scene.namespace]
        return float(subprocess.check_output(argv))

    @contextlib.contextmanager
    def floor(self, scene):
        argv = [sys.executable, "-m", "benchmarks.floor", self.backend.kubeconfig, scene.namespace]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline(), "the floor did not start"
                yield
            finally:
                process.kill()


def in_parallel(function, items, threads=6):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
