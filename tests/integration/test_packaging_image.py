"""The Dockerfile's own steps, run in a scratch folder since the tests cannot count on a container engine."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from scalegate import __version__
from tests.support.install import ROOT, pod_spec, render, run

STEPS = re.findall(r"^([A-Z]+) (.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def steps(instruction):
    return [text for name, text in STEPS if name == instruction]


def copy_context(target):
    """.dockerignore leaves everything out, lets paths back in, then drops names at any depth."""
    first, *lines = re.findall(r"^[^#\n].*$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert first == "*"
    assert all(line.startswith(("!", "**/")) for line in lines)
    dropped = shutil.ignore_patterns(*(line[3:] for line in lines if line.startswith("**/")))
    target.mkdir()
    for path in (line[1:] for line in lines if line.startswith("!")):
        if (ROOT / path).is_dir():
            shutil.copytree(ROOT / path, target / path, ignore=dropped)
        else:
            shutil.copy(ROOT / path, target / path)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """What the last stage copies. The sources are gone by then, as they are in the image."""
    root = tmp_path_factory.mktemp("image")
    assert steps("COPY") == [". .", "--from=build /opt/venv /opt/venv"]
    copy_context(root / "src")
    run(sys.executable, "-m", "venv", root / "base")  # stands for the base image: Python and pip
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env["PATH"] = f"{root}/base/bin{os.pathsep}{env['PATH']}"
    env["PIP_NO_COMPILE"] = "0"  # pip reads 0 as "do not compile", which saves most of the time
    for command in steps("RUN"):
        run("sh", "-c", command.replace("/opt/", f"{root}/opt/"), cwd=root / "src", env=env)
    shutil.rmtree(root / "src")
    return root / "opt" / "venv"


def test_the_image_has_the_locked_versions_and_no_ray(venv):
    def pin(name, version):
        return re.sub(r"[-_.]+", "-", name).lower(), version

    locked = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    installed = {pin(*path.stem.split("-")) for path in venv.glob("lib/*/site-packages/*.dist-info")}
    assert installed - {pin(*entry) for entry in locked} == {("scalegate", __version__)}
    assert not {"ray", "pip", "pytest"} & {name for name, _ in installed}


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_the_image_understands_the_charts_command(venv, kind, tmp_path):
    """With no cluster to find, a command whose flags all parse gets as far as logging in."""
    values = {"scope": {"namespaces": ["a", "b"], "selector": "team=x"}}
    (container,) = pod_spec(render(values, hooks=True), kind)["containers"]
    assert container["command"] == json.loads(*steps("ENTRYPOINT"))
    env = {"PATH": str(venv / "bin"), "HOME": str(tmp_path)}
    with pytest.raises(AssertionError, match=r"exited 1:\n.*no kubeconfig at"):
        run(*container["command"], *container["args"], env=env, cwd=Path("/"))


def test_the_image_runs_as_a_numbered_user_that_is_not_root():
    last_stage = STEPS[max(index for index, (name, _) in enumerate(STEPS) if name == "FROM") :]
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", dict(last_stage)["USER"])
