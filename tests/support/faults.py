"""The faults that strike a `Chaos`, each while demand and quota change."""

import itertools
import time

from scalegate.kube.kinds import RAY_CLUSTER
from tests.support.chaos import AUTOSCALED, WITNESSES
from tests.support.install import kubectl
from tests.support.proxy import WRITES


def stir_until_writes(chaos, count=1):
    """Returns once the controller has tried so many patches, and so has run into the fault."""
    since = time.monotonic()
    chaos.stir()

    def answered():
        return [each for each in chaos.proxy.writes("rayclusters", since) if each.status]

    chaos.scene.wait_for(lambda: len(answered()) >= count, "the controller to write")
    return since


def killed(chaos):
    with chaos.proxy.slow(0.1):  # so that the kill often finds a request under way
        chaos.stir()
        time.sleep(chaos.random.uniform(0, 1))
        chaos.controller.kill()
    chaos.controller.restart()


def slow(chaos):
    with chaos.proxy.slow(1):
        stir_until_writes(chaos, 2)


def conflicts(chaos):
    with chaos.proxy.answering(409, methods=WRITES):
        stir_until_writes(chaos, 8)


def throttled(chaos):
    with chaos.proxy.answering(429, methods=WRITES, retry_after=1):
        since = stir_until_writes(chaos, 5)
    for name in chaos.uids:
        tries = chaos.proxy.writes(f"rayclusters/{name}", since)
        for first, second in itertools.pairwise(tries):
            assert first.status != 429 or second.arrived - first.answered >= 1, "Retry-After was not kept"


def unavailable(chaos):
    with chaos.proxy.answering(503):
        chaos.proxy.end_watches()
        chaos.stir()
        chaos.scene.wait_for(lambda: not chaos.controller.is_ready(), "the controller to doubt its view")


def answers_lost(chaos):
    with chaos.proxy.answering(503, methods=WRITES, after_forwarding=True):
        stir_until_writes(chaos, 2)


def half_open_watch(chaos):
    chaos.proxy.half_open_watches()
    chaos.stir()


def deleted_in_a_gap(chaos):
    with chaos.proxy.gap():
        chaos.stir()
        eased = next(name for name in WITNESSES if name != chaos.short)
        chaos.scene.wait_for(lambda: not chaos.scene.pods(eased), "pods and their Workloads to go")


def made_again(chaos):
    """In a gap, so that the controller finds the new cluster while it still knows the old one."""
    scene, name = chaos.scene, chaos.short
    with chaos.proxy.gap():
        scene.delete(RAY_CLUSTER, name)
        scene.wait_for(lambda: not scene.pods(name, role=None), "the old cluster's pods to go")
        chaos.create(name)
        scene.scale({"reserved": 3}, name)


def token_rotated(chaos):
    """The old token is refused before the new one is there."""
    account, since = chaos.installed, time.monotonic()
    chaos.proxy.refused_tokens.add(chaos.controller.token)
    chaos.proxy.end_watches()
    chaos.stir()
    chaos.scene.wait_for(
        lambda: any(each.status == 401 and each.arrived > since for each in chaos.proxy.exchanges[-50:]),
        "a 401",
    )
    token = kubectl(chaos.scene.backend.kubeconfig, "-n", account.namespace, "create", "token", account.name)
    chaos.controller.use_token(token.strip())


def extension_restarted(chaos):
    chaos.restart_autoscaler_in_a_withdrawal(chaos.random.choice(list(AUTOSCALED)))


def api_server_restarted(chaos):
    backend = chaos.scene.backend
    with chaos.proxy.answering(503, methods=WRITES):
        chaos.stir()
        backend.compact_etcd()
        backend.stop("apiserver")
    backend.start("apiserver")
    for part in ("controller-manager", "scheduler"):  # or their watches back off for longer after each outage
        backend.restart(part)


def kueue_down(chaos):
    """Its webhook is down with it, so no RayCluster can be changed."""
    backend = chaos.scene.backend
    with chaos.proxy.answering(409, methods=WRITES):
        stir_until_writes(chaos)
        backend.stop("kueue")
    since = time.monotonic()
    try:
        chaos.scene.wait_for(
            lambda: any(each.status == 500 for each in chaos.proxy.writes("rayclusters", since)), "a refusal"
        )
    finally:
        backend.start("kueue")


LOCAL = [
    killed,
    slow,
    conflicts,
    throttled,
    unavailable,
    answers_lost,
    half_open_watch,
    deleted_in_a_gap,
    made_again,
    token_rotated,
    extension_restarted,
]
DISRUPTIVE = [kueue_down, api_server_restarted]
