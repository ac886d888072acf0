"""Each example's page, run as it is written."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.experiment.result import Result
from scalegate.manifests.reading import manifests_in, parse_documents
from scalegate.simulation.scenarios import read_simulation
from tests.support.simulated import differences

ROOT = Path(__file__).parents[2]
NAMES = sorted(each.parent.name for each in ROOT.glob("examples/*/scenario.yaml"))
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

pytestmark = pytest.mark.sandbox_only

# For each variant with scalegate and each cluster, what to ask `plan` for where the scenario ends.
GPU = "nvidia.com/gpu"
VISION = "detect --replicas reserved=8"
SPEECH = "transcribe --replicas detect/reserved=8 --replicas reserved=2"
LENDS = f"--set speech/reserved/{GPU}.lendingLimit=4"
PLANS = {
    "reserved-to-spot": {"scalegate": ["--replicas reserved=6"]},
    "gpu-types": {"8 H100": ["--replicas h100=24"], "16 H100": [f"--replicas h100=24 --set h100/{GPU}=16"]},
    "two-teams": {
        "speech lends 2": [VISION, SPEECH],
        "speech lends 4": [f"{VISION} {LENDS}", f"{SPEECH} {LENDS}"],
    },
    "rayjob": {"scalegate": ["--replicas reserved=8 --set reserved/cpu=24"]},
    "idle-notebook": {"scalegate": ["--replicas gpu=3"]},
}
# The notebook ends suspended, which is no question of quota.
COMPARED_STEP = {"idle-notebook": 0}


def shell(command):
    argv = ["bash", "-o", "pipefail", "-c", command]
    done = subprocess.run(argv, cwd=ROOT, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def shown(name):
    """The page's commands, each with its answer."""
    page = (ROOT / "examples" / name / "README.md").read_text()
    return dict(re.findall(r"^```console\n\$ (.*?)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


def experiment_command(name):
    return f"scalegate experiment examples/{name}/scenario.yaml"


@pytest.fixture(scope="module")
def played(backend, request, tmp_path_factory):
    """Gives an example's output and result. They all run at once, since they mostly wait."""
    folder = tmp_path_factory.mktemp("examples")
    tests = [item for item in request.session.items if item.module is request.module]
    with contextlib.ExitStack() as stack:
        running = {}
        for name in {item.callspec.params["name"] for item in tests if "played" in item.fixturenames}:
            argv = [
                *shlex.split(experiment_command(name)),
                f"--sandbox={backend.directory}",
                f"--out={folder / name}",
            ]
            out, err = (stack.enter_context((folder / f"{name}.{end}").open("w")) for end in ("out", "err"))
            running[name] = stack.enter_context(
                subprocess.Popen(argv, cwd=ROOT, env=ENV, stdout=out, stderr=err)
            )
            stack.callback(running[name].terminate)

        def played(name):
            assert running[name].wait() == 0, (folder / f"{name}.err").read_text()
            result = Result.model_validate_json((folder / name / "result.json").read_text())
            assert result.title in (folder / name / "report.html").read_text()
            return (folder / f"{name}.out").read_text(), result

        yield played


@pytest.mark.parametrize("name", NAMES)
def test_the_page_shows_what_the_instant_commands_answer(name):
    instant = {command: text for command, text in shown(name).items() if command != experiment_command(name)}
    assert any("scalegate plan" in command for command in instant)
    for command, answer in instant.items():
        assert shell(command) == answer, command


@pytest.mark.parametrize("name", NAMES)
def test_doctor_finds_nothing(name):
    report = shell(f"scalegate enable -f examples/{name}/manifests | scalegate doctor -f - -o json")
    assert json.loads(report)["findings"] == []


@pytest.mark.parametrize("name", NAMES)
def test_the_api_server_accepts_the_enabled_manifests(scene, name):
    documents = parse_documents(shell(f"scalegate enable -f examples/{name}/manifests"), name)
    for obj in (manifest.obj for document in documents for manifest in manifests_in(document)):
        kind = scene.client.served(obj["apiVersion"])[obj["kind"]]
        if kind.namespaced:
            obj["metadata"]["namespace"] = scene.namespace
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        assert scene.client.request("POST", kind.path(scene.namespace), obj, query=query)["metadata"]["uid"]


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_the_page_shows_what_the_experiment_answers(played, name):
    output, result = played(name)
    endings, _, measures = output.partition("\nMeasure ")  # these depend on time, so no page shows them
    assert endings == shown(name)[experiment_command(name)], result.notes
    assert "Time to capacity" in measures


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_plan_agrees_with_the_experiment(played, name):
    for variant in (each for each in played(name)[1].variants if each.scalegate):
        planned = {}
        for flags in PLANS[name][variant.name]:
            plan = json.loads(shell(f"scalegate plan -f examples/{name}/manifests {flags} -o json"))
            planned[plan["name"]] = {group: each["afterFallback"] for group, each in plan["groups"].items()}
        ended = variant.outcomes[COMPARED_STEP.get(name, -1)].clusters
        assert planned == {
            cluster: {group: each.running for group, each in state.groups.items()}
            for cluster, state in ended.items()
        }


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_the_simulation_ends_every_step_as_the_experiment_does(played, name):
    staged = read_simulation(str(ROOT / "examples" / name / "scenario.yaml"))
    assert differences(staged, played(name)[1]) == []
