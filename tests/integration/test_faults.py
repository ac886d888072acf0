"""Each fault strikes while demand and quota change. `Chaos.settle` holds the invariants.

SCALEGATE_TEST_SOAK=20m repeats them in random order for that long, and SCALEGATE_TEST_SEED picks the run.
"""

import itertools
import statistics
import time

import pytest

from scalegate.contract.times import parse_duration
from scalegate.kube.kinds import RAY_CLUSTER
from tests.support.backend import setting
from tests.support.chaos import AUTOSCALED, WITNESSES, Chaos
from tests.support.install import kubectl
from tests.support.proxy import WRITES
from tests.support.scene import LiveScene

pytestmark = pytest.mark.sandbox_only

SEED = int(setting("SEED", "1"))
SOAK = parse_duration(setting("SOAK", "0"))
MIB = 2**20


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


@pytest.fixture(scope="module")
def chaos(backend, tmp_path_factory):
    with LiveScene(backend) as scene, Chaos(scene, tmp_path_factory.mktemp("chaos"), SEED) as chaos:
        yield chaos


if not SOAK:

    @pytest.mark.parametrize(
        "fault", [*LOCAL, *(pytest.param(each, marks=pytest.mark.disruptive) for each in DISRUPTIVE)]
    )
    def test_no_harm_is_done_and_the_gates_come_right(chaos, fault):
        chaos.random.seed(f"{SEED} {fault.__name__}")
        fault(chaos)
        chaos.settle()

else:

    @pytest.mark.timeout(SOAK + 900)
    def test_soak(chaos):
        # A sandbox that was there before may have other users.
        faults = LOCAL if setting("SANDBOX") else LOCAL + DISRUPTIVE
        started, memory = time.monotonic(), []
        while (spent := time.monotonic() - started) < SOAK:
            # Kills end after the first third, so that a leak has time to show.
            choice = [each for each in faults if each is not killed or spent < SOAK / 3]
            for fault in chaos.random.sample(choice, len(choice)):
                began = time.monotonic()
                fault(chaos)
                chaos.settle()
                chaos.delete_finished_workloads()
                resident = chaos.controller.metric("process_resident_memory_bytes") / MIB
                memory = [] if fault is killed else [*memory, resident]
                print(
                    f"seed {SEED}: {fault.__name__} took {time.monotonic() - began:.0f} s; {resident:.1f} MiB"
                )
                if time.monotonic() - started > SOAK:
                    break
        third = len(memory) // 3
        assert third, "the soak was too short to judge memory"
        assert statistics.median(memory[-third:]) - statistics.median(memory[third:-third]) < 5, memory
