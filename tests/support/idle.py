"""A real Ray cluster with idle termination on, and what its marks say."""

import contextlib
import math
import signal
import textwrap
import time

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.status import AutoscalerStatus, parse_status
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.manifests.enabling import objects
from scalegate.manifests.shipping import bundle

THRESHOLD = 3
PATIENCE = 180

# One process plays many drivers in turn, which spares each of them the import of Ray.
SHELL = """
    import sys, ray
    from ray.autoscaler.sdk import request_resources
    from ray.job_submission import JobSubmissionClient

    class Cache:
        pass

    def connect():
        ray.init("auto", namespace="etl", log_to_driver=False, logging_level="ERROR")

    for line in sys.stdin:
        exec(eval(line))
        print("next?")
"""


class Ray:
    def __init__(self, scene, *groups, action="delete", **options):
        self.scene = scene
        self._shell = None
        often = [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]
        spec = {
            "autoscalerOptions": {"idleTimeoutSeconds": 1, "env": often},
            "headGroupSpec": {"rayStartParams": {"num-cpus": "2"}},
        }
        manifest = scene.ray_cluster(*groups, real=True, cluster=spec, **options)
        scene.apply(bundle.config_map())
        scene.start(objects.enable(manifest, idle_seconds=THRESHOLD, idle_action=action), PATIENCE)

    def shell(self, code):
        self._shell = self._shell or self.scene.driver(SHELL)
        print(repr(textwrap.dedent(code)), file=self._shell.stdin, flush=True)
        assert "next?\n" in iter(self._shell.stdout.readline, ""), f"the shell died of {code}"

    def drive(self, code):
        """As a driver that then leaves."""
        self.shell(f"connect()\n{textwrap.dedent(code)}\nray.shutdown()")

    def signal(self, number, **target):
        self.scene.backend.signal(self.scene.namespace, self.scene.head(), number, **target)

    @contextlib.contextmanager
    def frozen(self, **target):
        self.signal(signal.SIGSTOP, **target)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT, **target)

    def annotate(self, changes):
        self.scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": changes}})

    def status(self):
        marks = annotations(self.scene.cluster())
        status = parse_status(marks[names.AUTOSCALER]) if names.AUTOSCALER in marks else AutoscalerStatus()
        assert (marks.get(names.IDLE_EXPIRED) == "true") == (status.expired_at is not None)
        return status

    def lives(self):
        cluster = self.scene.cluster()
        return (
            cluster and "deletionTimestamp" not in cluster["metadata"] and not cluster["spec"].get("suspend")
        )

    def expires(self, timeout=PATIENCE):
        return self.scene.wait_for(lambda: self.status().expired_at, "expiry", timeout)

    def expires_anew(self, moment):
        """And a whole threshold after `moment`. The record has whole seconds."""

        def later():
            expired_at = self.status().expired_at
            return expired_at if expired_at and expired_at > moment else None

        expired_at = self.scene.wait_for(later, "a new expiry", PATIENCE)
        assert expired_at >= math.floor(moment + THRESHOLD)
        return expired_at

    def stays_busy(self, reason):
        self.scene.wait_for(lambda: reason in self.status().busy, f"the record to say {reason!r}", PATIENCE)
        self.scene.holds(lambda: self.status().busy, THRESHOLD + 2, "being busy")

    def is_freed_by(self, step, code):
        moment = time.time()
        step(code)
        self.expires_anew(moment)

    def is_ended(self, reason):
        (event,) = self.scene.wait_for(lambda: self.scene.events(reason), f"the Event {reason}", PATIENCE)
        self.scene.wait_for(lambda: not self.lives(), "the cluster's end")
        self.scene.wait_for(lambda: not self.scene.reservation(), "the quota to come back", PATIENCE)
        return event
