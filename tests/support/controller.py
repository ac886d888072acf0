"""`scalegate run` as a process, with the arguments, rights and confinement that the chart gives it."""

import compileall
import contextlib
import functools
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from scalegate.sandbox.builders import merged
from scalegate.sandbox.controller import ControllerProcess, fetch
from scalegate.sandbox.waiting import wait_for
from tests.support.install import ROOT, chart_rights

# Without a Lease, so that a restart has nothing to wait for.
VALUES = {"replicas": 1, "leaderElection": {"enabled": False}, "idleActions": {"enabled": True}}
TIMERS = ["--retry-after=60s", "--disagree-after=15s", "--verdict-grace=2s", "--idle-grace=30s"]


@functools.cache
def compile_once():
    """As the image does. A confined controller cannot save bytecode, and would compile at every start."""
    compileall.compile_dir(ROOT / "controller", quiet=1)


class Controller:
    """Watches one scene's namespace. `values` are the chart's, and count at the first start."""

    def __init__(self, scene, directory, values=None):
        self.values = values or {}
        self.running = None
        self._scene = scene
        self._directory = directory
        self._log = directory / "controller.log"
        self._log.touch()
        self._args = ()
        self._installed = None
        self._cleanup = contextlib.ExitStack()

    @property
    def process(self):
        return self.running.process

    @property
    def installed(self):
        return self._installed

    def start(self, *args, wait=True):
        """Of two flags the later wins, so `args` may shorten a timer."""
        assert self.running is None or self.process.poll() is not None, "it runs already; use restart"
        if self._installed is None:
            namespace = self._scene.namespace
            values = merged(VALUES | {"scope": {"namespaces": [namespace]}}, self.values)
            rights = chart_rights(self._scene.backend.kubeconfig, self._directory, values, namespace)
            self._installed = self._cleanup.enter_context(rights)
        compile_once()
        self._args = args
        command, *flags = self._installed.args
        assert command == "run"
        self.kill()
        self.running = ControllerProcess(
            self._installed.kubeconfig, self._log, *flags, *TIMERS, *args, confined=True
        )
        if wait:
            wait_for(self.is_ready, "the controller's /readyz")
        return self

    def is_ready(self):
        assert self.process.poll() is None, f"the controller exited {self.process.returncode}:\n{self.log}"
        return self.running.is_ready()

    def stop(self):
        """By SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.running:
            self.running.kill()

    def restart(self, *args):
        """A crash and a new start, with the last arguments unless others are given."""
        self.kill()
        return self.start(*(args or self._args))

    @property
    def log(self):
        """Across restarts."""
        return self._log.read_text()

    def metrics(self):
        text = fetch(self.running.metrics_address, "/metrics")
        assert text is not None, "/metrics does not answer"
        return text

    def metric(self, name, **labels):
        """The sum over the samples that carry these labels."""
        families = text_string_to_metric_families(self.metrics())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    def report(self):
        yield "controller log", self.log

    def close(self):
        self.kill()
        self._cleanup.close()
