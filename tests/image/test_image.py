"""The chart's pods, run from the image that hack/image.py has built. `make test-image` runs both."""

import json
import os
import stat

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.demo.story import CONTROLLER_FLAGS, Story
from scalegate.kube.kinds import POD
from scalegate.sandbox.cache import cache_dir
from tests.support.install import Release

pytestmark = pytest.mark.sandbox_only

FILES = cache_dir() / "image" / "files"
IMAGE = {"repository": "built-scalegate", "tag": "test"}
NAME = "{repository}:{tag}".format(**IMAGE)

LOOK_AROUND = """
import importlib.util, json, os, pwd, sys
named = os.getuid() in [each.pw_uid for each in pwd.getpwall()]
extras = [name for name in ("ray", "pytest") if importlib.util.find_spec(name)]
print(json.dumps([os.getuid(), named, sys.prefix, os.access("/tmp", os.W_OK), extras]))
"""


@pytest.fixture(autouse=True)
def loaded(backend):
    backend.load_image(NAME, FILES, json.loads(FILES.with_name("config.json").read_text()))


def run_once(scene, name, **container):
    """The output of a pod that must succeed."""
    container |= {"name": "main", "image": NAME, "securityContext": {"readOnlyRootFilesystem": True}}
    spec = {"containers": [container], "restartPolicy": "Never", "securityContext": {"runAsNonRoot": True}}
    scene.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    scene.wait_for(lambda: scene.get(POD, name)["status"]["phase"] in ("Succeeded", "Failed"), "its end")
    output = scene.backend.logs(scene.namespace, name, "main")
    assert scene.get(POD, name)["status"]["phase"] == "Succeeded", output
    return output


def test_a_pod_gets_the_images_entry_point_user_and_files(scene):
    assert "--leader-elect" in run_once(scene, "help", args=["run", "--help"])
    seen = run_once(scene, "look", command=["python", "-c", LOOK_AROUND])
    assert json.loads(seen) == [65532, False, "/opt/venv", False, []]


def test_every_user_can_read_our_files():
    """In the sandbox the pod's user stands for the owner of the files, so no pod would notice."""
    closed = [each for each in (FILES / "opt").rglob("*") if not os.lstat(each).st_mode & stat.S_IROTH]
    assert not closed


@pytest.mark.live_ray
def test_work_falls_back_and_returns_and_the_chart_leaves_no_gate_behind(scene, backend):
    with Release(scene) as release, Stage(backend, scene, Narrator()) as stage:
        release.install({"image": IMAGE, "extraArgs": list(CONTROLLER_FLAGS)})
        story = Story(stage)
        story.set_up()
        story.fall_back()
        story.raise_quota()
        assert scene.admitted() == {"reserved": 3, "spot": 2}

        pods = scene.client.list(POD, release.namespace)
        containers = [each for pod in pods for each in pod["status"]["containerStatuses"]]
        assert [(each["image"], each["restartCount"]) for each in containers] == [(NAME, 0)] * 2
        scene.check_memory(release.namespace)

        scene.set_quota("reserved", 3)
        story.driver.add_actors(1)
        scene.wait_for(lambda: scene.allowances() == {"reserved": 3}, "another gate")
        release.helm("uninstall", "--wait")
        assert names.GATES not in annotations(scene.cluster())
