"""The GCS reads against a real head node.

Ray runs in namespaces of its own, without an uplink. This file is also the program that runs in there: it
answers each line of Python with a line of JSON.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import pytest

from scalegate.autoscaler.idle.predicate import Busy, judge
from scalegate.autoscaler.seams.gcs import Gcs, GcsError

pytestmark = pytest.mark.live_ray

ADDRESS = "127.0.0.1:6379"
RAY = str(Path(sys.executable).with_name("ray"))
CONNECT = f"import ray; ray.init('{ADDRESS}', namespace='etl')\n"
ACTOR = "@ray.remote\nclass A:\n    def ping(self): pass\n"


# Inside the namespaces.


def run(*command, **env):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start(dashboard):
    run("ip", "link", "set", "lo", "up")
    options = "--num-cpus=1", "--object-store-memory=80000000", f"--include-dashboard={dashboard}"
    run(RAY, "start", "--head", "--node-ip-address=127.0.0.1", *options)


def drive(code):
    run(sys.executable, "-c", CONNECT + code)


def look(gcs):
    try:
        verdict = judge({}, gcs.load(), gcs.tables())
    except GcsError as error:
        return {"error": str(error)}
    return {"busy": verdict.reason} if isinstance(verdict, Busy) else {"history": repr(verdict.history)}


def look_with(**env):
    """Ray reads its token once, so other credentials need another process."""
    code = f"import runpy; here = runpy.run_path({__file__!r}); print(here['ask'](\"look(Gcs(ADDRESS))\"))"
    return json.loads(run(sys.executable, "-c", code, **env).splitlines()[-1])["value"]


def error_of(read):
    with pytest.raises(GcsError) as caught:
        read()
    return str(caught.value)


def look_at_frozen_gcs():
    names = Path("/proc").glob("[0-9]*/comm")
    (pid,) = (int(name.parent.name) for name in names if name.read_text() == "gcs_server\n")
    os.kill(pid, signal.SIGSTOP)
    try:
        gcs = Gcs(ADDRESS, timeout=0.3)
        reads = gcs.load, gcs._drivers, gcs._submissions, gcs._actors, gcs._placement_groups
        return [error_of(read) for read in reads]
    finally:
        os.kill(pid, signal.SIGCONT)


def bytes_of_one_look(gcs):
    received, send = [], gcs._send

    def measured(*request):
        received.append((reply := send(*request)).ByteSize())
        return reply

    with mock.patch.object(gcs, "_send", measured):
        gcs.tables()
    return sum(received)


def drivers_ended(gcs, most_bytes):
    """As if the table were longer than a first answer."""
    with mock.patch.multiple("scalegate.autoscaler.seams.gcs", _ROWS=2, _JOB_TABLE_BYTES=most_bytes):
        return gcs._drivers()[1][0]


def ask(line, **names):
    try:
        return json.dumps({"value": eval(line, globals() | names)})
    except BaseException:
        return json.dumps({"failure": traceback.format_exc()})


if __name__ == "__main__":
    shared = Gcs(ADDRESS, timeout=30)
    for request in sys.stdin:
        print(ask(request, gcs=shared), flush=True)


# Outside.


class Head:
    def __init__(self, process):
        self._process = process

    def __call__(self, line):
        print(line, file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        assert "failure" not in answer, answer["failure"]
        return answer["value"]

    def drive(self, code):
        self(f"drive({code!r})")

    def until(self, key, text=""):
        deadline = time.monotonic() + 90
        while text not in (seen := self("look(gcs)")).get(key, "") or key not in seen:
            assert time.monotonic() < deadline, f"wanted {key} with {text!r}, and last saw {seen}"
            time.sleep(0.2)
        return seen[key]


@contextlib.contextmanager
def ray_head(*, dashboard, **auth):
    home = tempfile.mkdtemp(prefix="ray")  # short, since Ray's sockets go below it
    env = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_enable_autoscaler_v2": "1"}
    isolate = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*isolate, sys.executable, __file__], env=os.environ | env | auth, **pipes
    ) as process:
        try:
            head = Head(process)
            head(f"start({dashboard})")
            yield head
        finally:
            process.kill()
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(scope="module")
def token_head():
    with ray_head(dashboard=True, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)) as head:
        yield head


@pytest.fixture
def head(token_head):
    token_head.until("history")
    return token_head


def test_reads_work_without_token_auth():
    with ray_head(dashboard=False, RAY_AUTH_MODE="disabled") as head:
        head.until("history")
        head.drive(ACTOR + "A.options(lifetime='detached').remote()")
        head.until("busy", "detached actor of class `A` in namespace `etl`")


def test_a_driver_that_came_and_went_changes_the_history(head):
    before = head.until("history")
    assert head.until("history") == before
    head.drive("")
    assert head.until("history") != before


def test_detached_work_and_requests_are_named_until_each_is_removed(head):
    head.drive(
        ACTOR + "ray.get(A.options(name='cache', lifetime='detached').remote().ping.remote())\n"
        "ray.util.placement_group([{'GPU': 1}], name='gang', lifetime='detached')\n"
        "import ray.autoscaler.sdk; ray.autoscaler.sdk.request_resources(num_cpus=1)"
    )
    head.until("busy", "request_resources for CPU")
    head.drive("import ray.autoscaler.sdk; ray.autoscaler.sdk.request_resources(bundles=[{'CPU': 0}])")
    head.until("busy", "detached actor `cache` in namespace `etl`")
    head.drive("ray.kill(ray.get_actor('cache'))")
    head.until("busy", "detached placement group `gang`; a placement group waiting for nodes")
    head.drive("ray.util.remove_placement_group(ray.util.get_placement_group('gang'))")
    head.until("history")


def test_a_shell_job_is_busy_and_the_dashboards_driver_is_not(head, tmp_path):
    done = tmp_path / "done"
    script = f"until [ -e {done} ]; do sleep 0.2; done"
    head(f"run(RAY, 'job', 'submit', '--no-wait', '--submission-id=nightly', '--', 'sh', '-c', {script!r})")
    head.until("busy", "submitted job `nightly` (RUNNING)")
    done.touch()
    head.until("history")
    assert head("[driver.namespace for driver in gcs.tables().drivers]") == ["_ray_internal_dashboard"]


def test_a_helper_keeps_its_node_running_and_counts_for_nothing(head):
    options = (
        "name='train_v2_state_actor', namespace='_train_state_actor', lifetime='detached', "
        "num_cpus=0, resources={'node:__internal_head__': 0.001}"
    )
    head.drive(ACTOR + f"ray.get(A.options({options}).remote().ping.remote())")
    head.until("history")
    assert head("[node.status for node in gcs.load().nodes]") == ["RUNNING"]


def test_a_look_does_not_grow_with_the_dead_and_they_hide_nothing_that_lives(head):
    # None of these can be placed, so they live and die without a process.
    bury = (
        ACTOR + "[ray.kill(A.options(num_gpus=1).remote()) for _ in range(600)]\n"
        "for _ in range(600): ray.util.remove_placement_group(ray.util.placement_group([{'GPU': 1}]))"
    )
    head.drive(bury)
    history, size = head.until("history"), head("bytes_of_one_look(gcs)")
    head.drive(bury)
    assert head.until("history") != history
    assert head("bytes_of_one_look(gcs)") < 1.1 * size

    # The table may leave this one out, and only a sliver of the node is used, as by a helper.
    sliver = "[{'node:__internal_head__': 0.001}]"
    head.drive(f"ray.util.placement_group({sliver}, name='sliver', lifetime='detached').wait(60)")
    head.until("busy", "a placement group holds a node")
    head.drive("ray.util.remove_placement_group(ray.util.get_placement_group('sliver'))")
    head.until("history")


def test_the_table_of_drivers_is_read_whole_or_refused(head):
    while (ended := head("gcs._drivers()[1][0]")) < 3:
        head.drive("")
    assert head("drivers_ended(gcs, 10**7)") == ended
    assert "table of past drivers is larger" in head("error_of(lambda: drivers_ended(gcs, 1))")


@pytest.mark.parametrize("token", ["wrong", ""], ids=["wrong token", "no token"])
def test_bad_credentials_fail_the_read_and_not_the_process(head, token):
    assert list(head(f"look_with(RAY_AUTH_TOKEN={token!r})")) == ["error"]


def test_every_read_of_a_frozen_gcs_times_out(head):
    errors = head("look_at_frozen_gcs()")
    assert [error.partition(": ")[2] for error in errors] == ["DEADLINE_EXCEEDED"] * 5
    head.until("history")
