"""A decision that takes longer than the Lease lasts, and one that never ends."""

import subprocess
import sys

from scalegate.kube.kinds import LEASE
from scalegate.sandbox.controller import as_in_its_image, fetch, free_addresses

LEASE_SECONDS = 6

# `scalegate run`, but the decision about two clusters computes on and on. Each decision calls `standing`.
SLOWED = f"""
import runpy, time
from scalegate.operator import events, watchdog

watchdog._HUNG_AFTER = {LEASE_SECONDS} + 6
seconds = {{"slow": {LEASE_SECONDS} + 2, "endless": float("inf")}}

def compute(self, cluster, notices):
    if cluster.name in seconds:
        print("began", cluster.name, flush=True)
        end = time.monotonic() + seconds.pop(cluster.name)
        while time.monotonic() < end:
            pass
        print("ended", cluster.name, flush=True)

events.Events.standing = compute
runpy.run_module("scalegate.cli", run_name="__main__")
"""


def test_a_long_decision_keeps_the_lease_and_the_probes_and_an_endless_one_gives_way(scene, tmp_path):
    (address,), log = free_addresses(1), tmp_path / "log"
    flags = [
        f"--kubeconfig={scene.backend.kubeconfig}",
        f"--namespace={scene.namespace}",
        f"--health-probe-bind-address={address}",
        f"--metrics-bind-address={address}",
        "--leader-elect",
        f"--leader-elect-namespace={scene.namespace}",
        f"--leader-elect-lease-duration={LEASE_SECONDS}s",
    ]

    def lease():
        return scene.get(LEASE, "scalegate")["spec"]

    def decide_about(name):
        scene.apply(scene.ray_cluster(name=name, mode=None, spec={"suspend": True}))
        scene.wait_for(lambda: f"began {name}" in log.read_text(), "the decision to begin")

    with log.open("w") as output:
        process = subprocess.Popen(
            as_in_its_image([sys.executable, "-c", SLOWED, "run", *flags]), stdout=output, stderr=output
        )
    try:
        decide_about("slow")
        renewals = set()

        def look():
            answers = fetch(address, "/healthz"), fetch(address, "/readyz"), fetch(address, "/metrics")
            assert all(answers)
            assert "scalegate_leader 1" in answers[-1]
            renewal = lease()["renewTime"]
            if "ended slow" in log.read_text():
                return True
            renewals.add(renewal)  # so all of that was answered during the decision
            return False

        scene.wait_for(look, "the decision to end")
        assert len(renewals) >= 3
        assert (process.poll(), lease()["leaseTransitions"]) == (None, 0)

        decide_about("endless")
        assert process.wait(60) == 1
        assert lease()["holderIdentity"] == ""
        assert "in compute" in log.read_text().splitlines()[-1], "the log should show where it hung"
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
