"""A scene that can also reach into its pods."""

import contextlib
import textwrap

from kubernetes.utils.quantity import parse_quantity

from scalegate.kube.client import ApiError
from scalegate.sandbox.builders import Group
from scalegate.sandbox.cluster import Sandbox
from scalegate.sandbox.scene import Scene

__all__ = ["Group", "LiveScene"]

MIB = 2**20
# Ray kills tasks at 95% of a limit. The sandbox's `ray` also leaves out some imports, of this size.
USABLE, LEFT_OUT_MIB = 0.95, 80


class LiveScene(Scene):
    def __init__(self, backend, may_run_ray=True):
        super().__init__(backend.client, backend.ray_image, prefix="test", cpu_share=backend.cpu_share)
        self.backend = backend
        self._may_run_ray = may_run_ray
        self._commands = contextlib.ExitStack()

    def __exit__(self, *error):
        self._commands.close()
        super().__exit__(*error)

    def ray_cluster(self, *groups, real=False, **options):
        assert self._may_run_ray or not real, "mark the test live_ray, so that it has the cores to itself"
        return super().ray_cluster(*groups, real=real, **options)

    def exec(self, pod, argv, container=None, **popen):
        """A Popen with text pipes for stdin and stdout. It ends with the test."""
        process = self._commands.enter_context(
            self.backend.exec(self.namespace, pod, argv, container, **popen)
        )
        self._commands.callback(process.kill)
        return process

    def run(self, pod, argv, container=None):
        """The output of a command that must succeed."""
        process = self.exec(pod, argv, container)
        output, _ = process.communicate()
        assert process.returncode == 0, f"{argv} exited {process.returncode}: {output}"
        return output

    def driver(self, code, cluster=None):
        """Python in the head pod."""
        return self.exec(self.head(cluster), ["python", "-u", "-c", textwrap.dedent(code)])

    def autoscaler_log(self, cluster=None):
        heads = [pod["metadata"]["name"] for pod in self.pods(cluster, role="head")]
        return "".join(self.backend.logs(self.namespace, head, "autoscaler") for head in heads)

    def memory(self, namespace=None):
        """The peak and the limit in MiB, by POD/CONTAINER. Empty on kind, which enforces the limits."""
        if not isinstance(self.backend, Sandbox):
            return {}
        peaks = self.backend.peak_memory(namespace or self.namespace)
        return {
            name: (each["peak"] // MIB, int(parse_quantity(each["limit"])) // MIB)
            for name, each in peaks.items()
            if each["limit"]
        }

    def check_memory(self, namespace=None):
        over = [
            f"{name} used {peak} MiB of its {limit}"
            for name, (peak, limit) in self.memory(namespace).items()
            if peak + LEFT_OUT_MIB > USABLE * limit
        ]
        assert not over, f"a cluster would have killed these for their memory: {'; '.join(over)}"

    def report(self):
        """The sections that a failed test prints."""
        with contextlib.suppress(ApiError):
            yield "scene", self.describe()
            yield "autoscaler log", self.autoscaler_log()
