"""The sidecar's entry point, down to Ray's own monitor loop. Only the processes around it are made up."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from ray.autoscaler._private.kuberay import node_provider, run_autoscaler
from ray.autoscaler.v2 import monitor

from scalegate.autoscaler import main
from scalegate.autoscaler.seams import loop
from scalegate.contract import names
from scalegate.contract.status import parse_status
from scalegate.experiment.standin_autoscaler import build_autoscaler
from tests.support.rayworld import NAME, World, group

ARGUMENTS = ["--cluster-name", NAME, "--cluster-namespace=team", "--a-later-flag", "1"]


class Done(BaseException):
    pass


@pytest.fixture
def world(monkeypatch):
    world = World(group("reserved", priority=10), group("spot"), quota={"reserved": 2})
    world.written = []

    def patch(path, body, content_type):
        assert (content_type, node_provider.KUBERAY_REQUEST_TIMEOUT_S) == ("application/merge-patch+json", 3)
        world.written.append(parse_status(body["metadata"]["annotations"][names.AUTOSCALER]))
        return {}

    client = SimpleNamespace(get=world.get, patch=patch)
    monkeypatch.setattr(node_provider, "KubernetesHttpApiClient", lambda namespace: client)
    monkeypatch.setattr(monitor, "Autoscaler", lambda **_: build_autoscaler(NAME, "team", world, world.gcs))
    monkeypatch.setattr(monitor, "time", monitor.time)
    monkeypatch.setattr(run_autoscaler, "Monitor", lambda **_: "v1")
    return world


def start(monkeypatch, sidecar):
    passed = []
    monkeypatch.setattr(loop, "run_sidecar", lambda arguments: passed.append((arguments, sidecar())))
    main.main(ARGUMENTS)
    ((arguments, result),) = passed
    assert arguments == ARGUMENTS
    return result


def test_rays_monitor_runs_the_extension_and_wakes_for_a_gate(world, monkeypatch):
    extension = main.Extension
    monkeypatch.setattr(main, "Extension", lambda *arguments: extension(*arguments, clock=world))
    world.sync()
    world.gcs.set_actors(4)

    def reported(*_):
        if "spot" in world.replicas:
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
    assert world.replicas == {"reserved": 2, "spot": 2}
    assert world.now < 0.2
    assert [status.fallback for status in world.written] == ["active"]
    assert node_provider.KUBERAY_REQUEST_TIMEOUT_S == 60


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
    assert [status.fallback for status in world.written] == [main.V1]
    (warning,) = warnings()
    assert "spec.autoscalerOptions.version" in warning

    world.annotate(names.IDLE_SECONDS, "300")
    config(), config()
    _, warning = warnings()
    assert "idle termination needs autoscaler v2" in warning
    assert len(world.requests) == 3  # Ray's own


def test_a_ray_whose_monitor_has_changed_still_starts(world, monkeypatch, caplog):
    monkeypatch.delattr(monitor, "Autoscaler")
    assert start(monkeypatch, lambda: "stock") == "stock"
    assert len([each for each in caplog.records if each.levelname == "WARNING"]) == 1


def test_the_arguments_reach_rays_own_command():
    code = "from scalegate.autoscaler.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "--cluster-name=x"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Missing option '--cluster-namespace'" in done.stderr
