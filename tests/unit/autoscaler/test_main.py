"""The sidecar's entry point, down to Ray's own monitor loop and Kubernetes client."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ray.autoscaler._private.kuberay import node_provider, run_autoscaler
from ray.autoscaler.v2 import monitor

from scalegate.autoscaler import main
from scalegate.autoscaler.seams import connections, loop
from scalegate.contract import names
from scalegate.contract.status import parse_status
from scalegate.experiment.standin_autoscaler import build_autoscaler
from tests.support.rayworld import NAME, World, group
from tests.support.rayworld_server import serving

ARGUMENTS = ["--cluster-name", NAME, "--cluster-namespace=team", "--a-later-flag", "1"]


class Done(BaseException):
    pass


class ClientBefore256(node_provider.KubernetesHttpApiClient):
    def patch(self, path, payload):
        return super().patch(path, payload)


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = World(group("reserved", priority=10), group("spot"), quota={"reserved": 2})

    def autoscaler(**_):
        return build_autoscaler(NAME, "team", node_provider.KubernetesHttpApiClient("team"), world.gcs)

    extension = main.Extension
    monkeypatch.setattr(main, "Extension", lambda *arguments: extension(*arguments, clock=world))
    monkeypatch.setattr(monitor, "Autoscaler", autoscaler)
    monkeypatch.setattr(monitor, "time", monitor.time)
    monkeypatch.setattr(run_autoscaler, "Monitor", lambda **_: "v1")
    with serving(world, tmp_path, monkeypatch) as world.server:
        yield world


def record(world):
    return parse_status(world.cluster["metadata"]["annotations"][names.AUTOSCALER])


def start(monkeypatch, sidecar):
    passed = []
    monkeypatch.setattr(loop, "run_sidecar", lambda arguments: passed.append((arguments, sidecar())))
    main.main(ARGUMENTS)
    ((arguments, result),) = passed
    assert arguments == ARGUMENTS
    return result


def run_monitor(world, monkeypatch, until):
    world.sync()
    world.gcs.set_actors(4)

    def reported(*_):
        if until() or world.now > 20:
            raise Done

    def sidecar():
        gcs = SimpleNamespace(address="127.0.0.1:6379")
        stock = SimpleNamespace(
            autoscaler=monitor.Autoscaler(gcs_client=gcs),
            gcs_client=gcs,
            _resume_after_promotion=lambda: True,
            _report_autoscaling_state=reported,
        )
        with pytest.raises(Done):
            monitor.AutoscalerMonitor._run(stock)

    start(monkeypatch, sidecar)


@pytest.mark.parametrize("client", [node_provider.KubernetesHttpApiClient, ClientBefore256])
def test_rays_monitor_runs_the_extension_and_wakes_for_a_gate(world, monkeypatch, client):
    monkeypatch.setattr(node_provider, "KubernetesHttpApiClient", client)
    run_monitor(world, monkeypatch, lambda: "spot" in world.replicas)
    assert world.replicas == {"reserved": 2, "spot": 2}
    assert world.now < 0.2
    assert record(world).fallback == "active"


def test_a_whole_fallback_needs_no_new_connection(world, monkeypatch):
    monkeypatch.setattr(connections, "KEEP_FOR", math.inf)  # however slow this machine is
    keep = connections.keep
    monkeypatch.setattr(connections, "keep", lambda: (world.server.connections.clear(), keep()))
    run_monitor(world, monkeypatch, lambda: "spot" in world.replicas)
    assert world.replicas == {"reserved": 2, "spot": 2}
    assert len(world.server.connections) == 1


def test_a_patch_that_the_api_server_refuses_for_a_reordering_is_sent_again(world, monkeypatch):
    def reorder(payload):
        world.before_patch = lambda payload: None
        world.cluster["spec"]["workerGroupSpecs"].reverse()

    world.before_patch = reorder
    run_monitor(world, monkeypatch, lambda: True)
    assert world.replicas == {"reserved": 4}


def test_an_older_ray_scales_by_itself_and_the_record_says_what_is_off(world, monkeypatch, caplog):
    monkeypatch.setattr(node_provider, "KubernetesHttpApiClient", ClientBefore256)
    monkeypatch.setattr("ray.__version__", "2.53.0")
    run_monitor(world, monkeypatch, lambda: world.replicas)
    assert sum(world.replicas.values()) == 4
    assert record(world).fallback == "off: Ray 2.53.0 is not supported (fallback needs 2.54 or later)"
    (warning,) = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    assert "use Ray 2.54 to 2.61" in warning


def test_autoscaler_v1_runs_as_it_is_with_one_warning_and_another_for_a_later_idle_setting(
    world, monkeypatch, caplog
):
    def warnings():
        return [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]

    world.requests.clear()
    config = run_autoscaler.AutoscalingConfigProducer(NAME, "team")  # v1 calls it once a loop
    arguments = {"address": "127.0.0.1:6379", "autoscaling_config": config}
    assert start(monkeypatch, lambda: run_autoscaler.Monitor(**arguments)) == "v1"
    assert config()["cluster_name"] == NAME
    assert record(world).fallback == main.V1
    (warning,) = warnings()
    assert "spec.autoscalerOptions.version" in warning

    world.annotate(names.IDLE_SECONDS, "300")
    config(), config()
    _, warning = warnings()
    assert "idle termination needs autoscaler v2" in warning
    assert [method for method, _ in world.requests].count("GET") == 3  # Ray's own


def test_a_ray_whose_monitor_has_changed_still_starts(world, monkeypatch, caplog):
    monkeypatch.delattr(monitor, "Autoscaler")
    assert start(monkeypatch, lambda: "stock") == "stock"
    assert len([each for each in caplog.records if each.levelname == "WARNING"]) == 1


def test_the_arguments_reach_rays_own_command():
    code = "from scalegate.autoscaler.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "--cluster-name=x"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Missing option '--cluster-namespace'" in done.stderr
