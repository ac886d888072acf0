"""Idle termination on real Ray.

Ray is slow to start, so these tests share one cluster. Its controller has a grace of an hour, and they watch
the marks that it would act on. The last of them lets it act.
"""

import contextlib
import inspect
import signal
import time

import pytest

from scalegate.autoscaler.idle.jupyter import RUNTIME_DIR
from scalegate.contract.times import parse_time
from tests.support import notebook
from tests.support.controller import Controller
from tests.support.idle import PATIENCE, THRESHOLD, Ray
from tests.support.scene import Group, LiveScene

pytestmark = pytest.mark.live_ray


@pytest.fixture(scope="module")
def scene(backend):
    with LiveScene(backend) as scene:
        yield scene


@pytest.fixture(scope="module")
def stopped_controller(scene, tmp_path_factory):
    with contextlib.closing(Controller(scene, tmp_path_factory.mktemp("controller"))) as made:
        yield made


@pytest.fixture(scope="module")
def shared(scene, stopped_controller):
    scene.queue({"reserved": 0})
    stopped_controller.start("--idle-grace=1h")
    special = {"rayStartParams": {"num-cpus": "0", "resources": '"{\\"special\\": 1}"'}}
    return Ray(scene, Group("reserved", max=1, spec=special), dashboard=True)


@pytest.fixture
def ray(shared):
    """Expired, so that each test's work arrives during the grace."""
    shared.expires(timeout=60)  # a test that failed may have left its work behind
    return shared


def test_an_empty_cluster_expires_and_the_extension_keeps_confirming_it(ray, scene):
    first = scene.wait_for(lambda: (status := ray.status()).expired_at and status, "expiry")
    assert first.uid == scene.cluster()["metadata"]["uid"]
    assert first.expired_at >= first.idle_since + THRESHOLD - 1
    scene.wait_for(lambda: (ray.status().confirmed_at or 0) > first.confirmed_at, "a confirmation")
    scene.wait_for(lambda: scene.events("IdleExpired"), "the warning")


def test_sleeping_driver(ray):
    ray.shell("connect()")
    ray.stays_busy("driver of job")
    ray.is_freed_by(ray.shell, "ray.shutdown()")


@pytest.mark.sandbox_only
def test_short_driver_between_two_polls(ray):
    ray.shell("")
    with ray.frozen(container="autoscaler"):
        moment = time.time()
        ray.drive("")
    ray.expires_anew(moment)


def test_detached_actor(ray):
    ray.drive("""
        cache = ray.remote(Cache).options(name="cache", lifetime="detached").remote()
        ray.get(cache.__ray_ready__.remote())
    """)
    ray.stays_busy("detached actor `cache` in namespace `etl`")
    ray.is_freed_by(ray.drive, "ray.kill(ray.get_actor('cache'))")


def test_detached_placement_group(ray):
    ray.drive("ray.util.placement_group([{'CPU': 1}], name='gang', lifetime='detached').wait(60)")
    ray.stays_busy("detached placement group `gang`")
    ray.is_freed_by(ray.drive, "ray.util.remove_placement_group(ray.util.get_placement_group('gang'))")


def test_request_resources_until_it_is_cleared(ray):
    ray.drive("request_resources(num_cpus=1)")
    ray.stays_busy("request_resources for CPU")
    ray.is_freed_by(ray.drive, "request_resources()")


def test_work_that_a_gate_holds_back(ray, scene):
    ray.drive("""
        held = ray.remote(num_cpus=0, resources={"special": 1})(Cache)
        held.options(name="held", lifetime="detached").remote()
    """)
    scene.wait_for(lambda: scene.allowances() == {"reserved": 0}, "the gate", PATIENCE)
    ray.stays_busy("work waiting for special")
    ray.is_freed_by(ray.drive, "ray.kill(ray.get_actor('held'))")


def test_submitted_job_that_is_pending_and_then_plain_shell(ray):
    # Ray starts the job's supervisor through this script, so the job is pending for as long as we like.
    ray.shell(r"""
        import os, pathlib, tempfile
        folder = pathlib.Path(tempfile.mkdtemp())
        (folder / "wait").write_text('until [ -e "$1" ]; do sleep 0.2; done; shift; exec "$@"')
        JobSubmissionClient("http://127.0.0.1:8265").submit_job(
            submission_id="nightly",
            entrypoint=f"sh {folder}/wait {folder}/finish true",
            runtime_env={"py_executable": f"sh {folder}/wait {folder}/start {sys.executable}"},
        )
    """)
    ray.stays_busy("submitted job `nightly` (PENDING)")
    ray.shell("(folder / 'start').touch()")
    ray.stays_busy("submitted job `nightly` (RUNNING)")
    ray.is_freed_by(ray.shell, "(folder / 'finish').touch()")
    ray.shell("""
        jobs = ray._raylet.GcsClient("127.0.0.1:6379").get_all_job_info().values()
        assert [job.config.ray_namespace for job in jobs if not job.is_dead] == ["_ray_internal_dashboard"]
    """)


def test_a_notebook_cell_that_never_touches_ray(ray):
    # The server has a random token and port. The autoscaler's container finds both in the shared /tmp/ray.
    ray.shell(f"""
        import pathlib, tempfile
        scope = {{}}
        exec({inspect.getsource(notebook)!r}, scope)
        home = pathlib.Path(tempfile.mkdtemp())
        server = scope["Notebook"]({str(RUNTIME_DIR)!r}, home)
        server.start_cell(server.start_kernel(), scope["waiting_for"](home / "done"))
    """)
    ray.stays_busy("runs a cell")
    ray.is_freed_by(ray.shell, "(home / 'done').touch()")
    ray.shell("server.close()")


def test_serve_app_without_traffic(ray):
    ray.drive("""
        from ray import serve
        serve.run(serve.deployment(ray_actor_options={"num_cpus": 0})(Cache).bind())
    """)
    ray.stays_busy("Ray Serve")
    ray.is_freed_by(ray.drive, "serve.shutdown()")


def test_helpers_of_a_finished_ray_data_job(ray):
    job = """
        import ray.data
        assert ray.data.range(8, override_num_blocks=1).map(lambda row: row).take_all()[-1] == {"id": 7}
    """
    ray.is_freed_by(ray.drive, job)
    ray.drive("assert ray.get_actor('datasets_stats_actor', '_dataset_stats_actor')")


@pytest.mark.sandbox_only
def test_faults_end_nothing_early_and_then_the_cluster_is_deleted(ray, scene, stopped_controller):
    """Each fault begins within a grace, and lasts beyond its end."""
    grace = 8

    def survives():
        scene.holds(ray.lives, grace + 1, "the cluster's life")

    ray.shell("connect()")
    ray.stays_busy("driver of job")
    stopped_controller.restart(f"--idle-grace={grace}s")
    ray.is_freed_by(ray.shell, "ray.shutdown()")

    ray.shell("connect()")
    survives()
    assert ray.status().expired_at is None
    ray.is_freed_by(ray.shell, "ray.shutdown()")

    for target in ({"program": "gcs_server"}, {"container": "autoscaler"}):
        with ray.frozen(**target):
            survives()
            moment = time.time()
        ray.expires_anew(moment)

    moment = time.time()
    ray.signal(signal.SIGKILL, container="autoscaler")
    expired_at = ray.expires_anew(moment)

    stopped_controller.restart()
    event = ray.is_ended("IdleDeleted")
    assert parse_time(event["eventTime"]) >= expired_at + grace
