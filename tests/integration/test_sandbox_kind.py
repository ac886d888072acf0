"""What can be checked of the kind backend without a container engine."""

import json
import subprocess
import sys

import pytest
import yaml

from scalegate.errors import UserError
from scalegate.sandbox import kind, programs
from scalegate.sandbox.scene import Scene
from scalegate.sandbox.settings import Settings
from tests.support import install
from tests.support.kind import VALUES


def run_kind(command, directory, config):
    """With an empty PATH, kind gets as far as its first call of Docker."""
    (directory / "kind.json").write_text(json.dumps(config))
    argv = [*kind.commands("test", directory)[command], *(["image"] if command == "load" else [])]
    env = {"PATH": "", "HOME": str(directory)}
    return subprocess.run(argv, env=env, capture_output=True, text=True).stderr


@pytest.mark.parametrize("command", ["create", "nodes", "load", "delete"])
def test_kind_accepts_our_flags_and_config(command, tmp_path):
    complaint = run_kind(command, tmp_path, kind.cluster_config())
    assert '"docker": executable file not found' in complaint or "not present locally" in complaint


def test_kind_reads_its_config_strictly_before_it_needs_docker(tmp_path):
    complaint = run_kind("create", tmp_path, kind.cluster_config() | {"nodes": [{"lables": {}}]})
    assert "field lables not found" in complaint


def test_the_operators_render_with_released_images_and_our_configuration(tmp_path):
    settings = Settings(kueue_gates={"TopologyAwareScheduling": False})
    kuberay, kueue = (
        list(yaml.load_all(text, yaml.CSafeLoader)) for text in kind.operator_manifests(settings, tmp_path)
    )
    images = [install.pod_spec(objects)["containers"][0]["image"] for objects in (kuberay, kueue)]
    assert [image.partition("/")[2] for image in images] == [
        f"kuberay/operator:v{programs.KUBERAY}",
        f"kueue/kueue:v{programs.KUEUE}",
    ]
    for objects in (kuberay, kueue):
        assert install.pod_spec(objects)["nodeSelector"] == {"node-role.kubernetes.io/control-plane": ""}
    (text,) = install.only(kueue, "ConfigMap")["data"].values()
    assert json.loads(text)["featureGates"]["TopologyAwareScheduling"] is False


def test_the_chart_takes_the_values_for_kind():
    assert install.pod_spec(install.render(VALUES))["containers"][0]["image"] == "scalegate:test"


@pytest.mark.sandbox_only
def test_the_demos_pods_fit_on_the_nodes_of_a_host_with_two_cpus(backend):
    with Scene(backend.client, backend.ray_image, cpu_share=kind.KindCluster.cpu_share) as scene:
        for pool in kind.POOLS:
            scene.nodes(pool, 1, size="1900m")  # the network's pod has the rest
        scene.queue({"reserved": 2, "spot": 8})
        scene.set_quota("reserved", 4)
        scene.start(scene.ray_cluster(name="other", mode="pod"), timeout=60)
        scene.start(scene.ray_cluster(mode="pod"), timeout=60)
        scene.scale({"reserved": 5, "spot": 4}, "ray")
        want = {"reserved": 4, "spot": 4}, {"reserved": 1}
        scene.wait_for(lambda: (scene.ready(), scene.gated()) == want, "all that the quota allows")
        scene.wait_for(lambda: scene.reservation().items() >= want[0].items(), "the quota, in whole CPUs")
        assert {pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] for pod in scene.pods()} == {"1"}


def test_kind_starts_before_any_test_and_its_timeout():
    """Without Docker the run ends there, although the one test needs no cluster."""
    argv = [sys.executable, "-m", "pytest", f"{__file__}::test_missing_docker_is_named"]
    env = {"PATH": "", "SCALEGATE_TEST_BACKEND": "kind"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (
        pytest.ExitCode.USAGE_ERROR,
        "ERROR: kind needs Docker, and `docker info` fails; install or start Docker",
    )


def test_missing_docker_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="kind needs Docker"), kind.KindCluster.up():
        pass
