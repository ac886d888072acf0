"""scalegate as users get it: from a wheel and from a git URL, installed and run outside the checkout."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.manifests.shipping import bundle
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.sandbox.controller import as_in_its_image, fetch, free_addresses
from tests.support.backend import setting
from tests.support.install import ROOT, documents, run

ENV = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def uv(*args):
    # With the system's certificates, which a mirror of the package index may need.
    run(sys.executable, "-m", "uv", "--quiet", *args, env={"UV_NATIVE_TLS": "1", **ENV})


class Installed:
    def __init__(self, folder, requirement):
        self.folder = folder
        self.program = folder / "venv/bin/scalegate"
        self.outside = {"cwd": folder, "env": ENV}
        uv("venv", f"--python={sys.executable}", folder / "venv")
        locked = f"--constraints={ROOT / 'requirements.lock'}"
        uv("pip", "install", f"--python={folder / 'venv'}", locked, requirement)
        (self.packages,) = folder.glob("venv/lib/*/site-packages")

    def files(self):
        return files_of(self.packages / "scalegate")

    def requirements(self):
        (distribution,) = importlib.metadata.distributions(name="scalegate", path=[str(self.packages)])
        return distribution.requires


def files_of(package):
    files = (each for each in package.rglob("*") if each.is_file() and each.suffix != ".pyc")
    return {each.relative_to(package): each.read_bytes() for each in files}


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The work tree as a commit, so that what git ignores is missing as it would be for users."""
    folder = tmp_path_factory.mktemp("source") / "scalegate"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__"))
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Test")
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """With the demo's extra. The wheel is built from the source distribution."""
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", f"--python={sys.executable}", f"--out-dir={folder}", repository)
    (built,) = folder.glob("*.whl")
    return Installed(folder, f"scalegate[demo] @ {built.as_uri()}")


@pytest.fixture(scope="session")
def git(repository, tmp_path_factory):
    """Without extras."""
    return Installed(tmp_path_factory.mktemp("git"), f"git+{repository.as_uri()}")


def test_both_installs_have_every_file_and_the_same_extras(repository, wheel, git):
    """So the demo, which is played from the wheel, would be the same from the git URL."""
    assert wheel.files() == git.files() == files_of(repository / "controller/scalegate")
    assert wheel.requirements() == git.requirements()


def test_the_plain_install_has_no_ray_and_its_demo_says_what_to_install(git):
    assert not list(git.packages.glob("ray*"))
    done = subprocess.run([git.program, "demo"], capture_output=True, text=True, **git.outside)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"error: the demo needs ray.*scalegate\[demo\]\n", done.stderr)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_simulate(request, source, repository, tmp_path):
    installed, report = request.getfixturevalue(source), tmp_path / "report.html"
    scenario = repository / "examples/two-teams/scenario.yaml"
    output = run(installed.program, "simulate", scenario, f"--report={report}", **installed.outside)
    assert re.search(r"Speech needs 2 +transcribe +reserved=2 spot=0 +reserved=0 spot=2", output), output
    assert "<svg" in report.read_text()


@pytest.mark.sandbox_only
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_enable_and_run(request, source, scene):
    installed = request.getfixturevalue(source)
    manifest = dump_yaml(scene.ray_cluster())
    output = run(installed.program, "enable", "-f", "-", stdin=manifest, **installed.outside)
    config_map, cluster = documents(output)
    assert config_map == bundle.config_map()

    (address,) = free_addresses(1)
    where = f"--kubeconfig={scene.backend.kubeconfig}", f"--namespace={scene.namespace}"
    ports = f"--health-probe-bind-address={address}", "--metrics-bind-address=0"
    with subprocess.Popen(as_in_its_image([installed.program, "run", *where, *ports])) as controller:
        try:
            scene.queue()
            scene.start(cluster)
            scene.wait_for(lambda: fetch(address, "/readyz") is not None, "the controller", 120)
            scene.scale({"reserved": 4})
            scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
        finally:
            controller.terminate()
    assert controller.returncode == 0


@pytest.mark.own_sandbox
@pytest.mark.long
def test_the_demo_plays_to_its_end(wheel):
    """The suite's one whole run of it. It starts its own sandbox, unless the tests were given one."""
    where = [f"--sandbox={Path(setting('SANDBOX')).absolute()}"] if setting("SANDBOX") else []
    output = run(wheel.program, "demo", *where, **wheel.outside)
    story, _, times = " ".join(output.split()).partition("Measured in this run")
    beats = [
        "Refuses",
        "allowance of 2",
        "All 4 actors answer: 2 reserved + 2 spot",
        "clears the gate",
        "lands in reserved: 3 reserved + 2 spot",
        "allowance of 3",
        "Deletes it",
        "clears the gate",
        "lands in reserved: 4 reserved + 3 spot",
        "finds no node",
        "reason: NoCapacity",
        "lands in spot: 4 reserved + 4 spot",
        "Starts a replacement",
        "Drains the spot worker",
        "tasks failed, and every actor answers: 4 reserved + 3 spot",
    ]
    assert re.search(".*".join(map(re.escape, beats)), story), output
    assert len(re.findall(r"\d+\.\d\d s from", times)) == 7, output
