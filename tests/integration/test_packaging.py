"""The chart, the kustomize tree and the workflow, without a cluster."""

import json
import shutil
import sys

import pytest

from scalegate import __version__
from scalegate.sandbox.programs import tool
from tests.support.install import CHART, CONFIG, ROOT, build, documents, only, overlay, pod_spec, render, run

MONITORING = {name: {"enabled": True} for name in ("serviceMonitor", "prometheusRule", "dashboard")}
EVERYTHING = {
    **MONITORING,
    "idleActions": {"enabled": True},
    "injection": {"enabled": True, "certManager": {"enabled": True}},
    "scope": {"namespaces": ["a", "123"], "selector": "team in (x, y),!b"},
    "extension": {"namespaces": ["a", "123"]},
    "kueueConfig": "kind: Configuration\nresources:\n  excludeResourcePrefixes: ['a.io/{{ x }}']\n",
}


def args(objects, kind="Deployment"):
    return pod_spec(objects, kind)["containers"][0]["args"]


def test_generated_files_are_current():
    run(sys.executable, ROOT / "hack" / "generate.py", "--check")


def test_an_edit_of_the_chart_is_noticed_and_carried_over(tmp_path):
    for folder in (CONFIG, ROOT / "hack"):
        shutil.copytree(folder, tmp_path / folder.name)
    values = tmp_path / "config" / "chart" / "values.yaml"
    values.write_text(values.read_text().replace("replicas: 2", "replicas: 3"))
    with pytest.raises(AssertionError, match=r"config/manager/generated\.yaml.*make manifests"):
        run(sys.executable, tmp_path / "hack" / "generate.py", "--check")
    run(sys.executable, tmp_path / "hack" / "generate.py")
    assert only(build(tmp_path / "config" / "default"), "Deployment")["spec"]["replicas"] == 3


@pytest.mark.parametrize(
    ("components", "values"),
    [
        ([], {}),
        (["idle-actions", "monitoring"], {**MONITORING, "idleActions": {"enabled": True}}),
        (["injection"], {"injection": {"enabled": True}}),
    ],
    ids=["default", "components", "injection"],
)
def test_kustomize_installs_what_the_chart_does(tmp_path, components, values):
    def by_name(objects):
        for obj in objects:
            for label in ("managed-by", "version"):
                obj["metadata"]["labels"].pop(f"app.kubernetes.io/{label}", None)
        # A component appends its flags, and of two with one name the later wins.
        (container,) = pod_spec(objects)["containers"]
        container["args"] = {arg.partition("=")[0].replace("--no-", "--"): arg for arg in container["args"]}
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["kind"] != "Namespace"}

    # Another namespace than the default shows that nothing is left pointing at that.
    built = build(overlay(tmp_path, resources=["default"], components=components, namespace="ops"))
    assert by_name(built) == by_name(render(values, namespace="ops"))


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])
def test_helm_lint(values):
    run(tool("helm"), "lint", "--strict", CHART, "--values", "-", stdin=json.dumps(values))


def test_the_default_is_two_replicas_with_a_lease():
    objects = render()
    assert only(objects, "Deployment")["spec"]["replicas"] == 2
    assert "--leader-elect" in args(objects)
    assert only(objects, "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    assert pod_spec(objects)["containers"][0]["image"] == f"scalegate:{__version__}"


def test_without_a_lease_two_pods_never_overlap():
    objects = render({"replicas": 1, "leaderElection": {"enabled": False}})
    assert only(objects, "Deployment")["spec"]["strategy"] == {"type": "Recreate"}
    assert not [arg for arg in args(objects) if arg.startswith("--leader-elect")]
    assert "PodDisruptionBudget" not in {obj["kind"] for obj in objects}


def test_values_reach_the_objects_as_text():
    objects = render(EVERYTHING, hooks=True)
    scope = ["--namespace=a", "--namespace=123", "--selector=team in (x, y),!b"]
    assert args(objects)[-3:] == scope
    assert args(objects, "Job") == ["release", *scope]
    maps = {
        (o["metadata"]["namespace"], o["metadata"]["name"]): o for o in objects if o["kind"] == "ConfigMap"
    }
    assert maps["scalegate-system", "scalegate-kueue"]["data"] == {"kueue.yaml": EVERYTHING["kueueConfig"]}
    assert {("a", "scalegate-autoscaler"), ("123", "scalegate-autoscaler")} <= maps.keys()


def test_a_new_kueue_configuration_restarts_the_pods():
    old, new = (only(render({"kueueConfig": text}), "Deployment") for text in ("a: 1", "a: 2"))
    assert old["spec"]["template"] != new["spec"]["template"]


def test_the_hook_pod_is_not_taken_for_a_replica():
    objects = render({"podLabels": {"app.kubernetes.io/component": "controller", "team": "x"}}, hooks=True)
    labels = only(objects, "Job")["spec"]["template"]["metadata"]["labels"]
    assert labels["team"] == "x"
    assert not only(objects, "Service")["spec"]["selector"].items() <= labels.items()


def test_a_dry_run_shares_nothing_with_a_real_install_and_releases_nothing():
    real, trial = render(hooks=True), render({"dryRun": True}, name="trial", hooks=True)
    assert "--dry-run" in args(trial)
    assert "--leader-elect-name=scalegate-trial" in args(trial)
    assert not {obj["metadata"]["name"] for obj in real} & {obj["metadata"]["name"] for obj in trial}
    assert not [obj for obj in trial if "helm.sh/hook" in obj["metadata"].get("annotations", {})]


def test_the_longest_release_name_gives_valid_names():
    objects = render(EVERYTHING, name="x" * 53, hooks=True)
    assert all(len(obj["metadata"]["name"]) <= 63 for obj in objects if obj["kind"] in ("Job", "Service"))


BAD_VALUES = {
    "a misspelt key": ({"dryrun": True}, "dryrun"),
    "a misspelt inner key": ({"scope": {"namespace": ["a"]}}, "namespace"),
    "one namespace instead of a list": ({"scope": {"namespaces": "a"}}, "scope.namespaces"),
    "an empty namespace, which would grant all": ({"scope": {"namespaces": [""]}}, "scope.namespaces"),
    "a namespace twice": ({"extension": {"namespaces": ["a", "a"]}}, "extension.namespaces"),
    "false as text, which is true": ({"idleActions": {"enabled": "false"}}, "idleActions.enabled"),
    "a duration with no unit": ({"leaderElection": {"leaseDuration": "15"}}, "leaseDuration"),
    "two writers": ({"leaderElection": {"enabled": False}}, "set replicas=1"),
    "a dry run that the hook would not know of": ({"extraArgs": ["--dry-run"]}, "use the values"),
    "a scope that the hook would not know of": ({"extraArgs": ["--selector=a=b"]}, "use the values"),
}


@pytest.mark.parametrize(("values", "named"), BAD_VALUES.values(), ids=list(BAD_VALUES))
def test_bad_values_are_refused(values, named):
    with pytest.raises(AssertionError, match=f"(?s)Error: .*{named}"):
        render(values)


def package_chart(tag, image, folder):
    return run(sys.executable, ROOT / "hack" / "package_chart.py", tag, image, folder)


def test_the_published_chart_names_the_published_image(tmp_path):
    package_chart(f"v{__version__}", "registry.example.com:5000/team/scalegate", tmp_path)
    chart = tmp_path / f"scalegate-{__version__}.tgz"
    (container,) = pod_spec(documents(run(tool("helm"), "template", "--no-hooks", chart)))["containers"]
    assert container["image"] == f"registry.example.com:5000/team/scalegate:{__version__}"


@pytest.mark.parametrize(
    ("tag", "image", "words"),
    [
        ("v99.0.0", "example.com/a", f"tag it v{__version__}"),
        (f"v{__version__}", "example.com/Team/a", "no image"),
    ],
)
def test_a_wrong_tag_or_image_publishes_nothing(tmp_path, tag, image, words):
    with pytest.raises(AssertionError, match=words):
        package_chart(tag, image, tmp_path)
    assert not list(tmp_path.iterdir())


def test_actionlint_accepts_the_workflows():
    workflows = list((ROOT / ".github" / "workflows").iterdir())
    assert workflows
    run(tool("actionlint"), *workflows, cwd=ROOT)
