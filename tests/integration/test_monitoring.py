"""The alert rules and the dashboard, against promtool and a live controller's metrics."""

import json
import re
import shutil
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from scalegate.contract import names
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.model.view import View
from scalegate.operator.admission.server import Webhook
from scalegate.operator.settings import Settings, WebhookSettings
from scalegate.sandbox.builders import Group
from scalegate.sandbox.cache import cached
from tests.support.install import CHART, ROOT, documents, only, pod_spec, render, run

RULES = CHART / "alerts" / "rules.yaml"
(GROUP,) = documents(RULES.read_text())[0]["groups"]
PANELS = json.loads((CHART / "dashboard" / "scalegate.json").read_text())["panels"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
SCRAPE_LABELS = {"job", "namespace", "pod"}


@pytest.fixture(scope="module")
def promtool():
    """From PATH, or else unpacked from the distribution's package: conda-forge's Prometheus lacks it."""

    def unpack(build):
        # With package lists of its own, apt needs no root and changes nothing on the host.
        lists = build.folder / "apt" / "lists"
        (lists / "partial").mkdir(parents=True)
        own = ["-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={lists.parent}"]
        build.run(["apt-get", *own, "update"])
        split_off = build.run(["apt-cache", *own, "search", "--names-only", "^promtool$"])
        build.run(["apt-get", *own, "download", "promtool" if split_off else "prometheus"])
        (package,) = build.folder.glob("*.deb")
        build.run(["dpkg-deb", "--extract", package, lists.parent])
        (lists.parent / "usr" / "bin" / "promtool").rename(build.folder / "promtool")
        shutil.rmtree(lists.parent)
        package.unlink()

    if found := shutil.which("promtool"):
        return Path(found)
    assert shutil.which("apt-get"), "promtool is not on PATH; install Prometheus"
    return cached("promtool", "promtool from the distribution's packages", unpack) / "promtool"


def test_the_alerts_pass_their_unit_tests(promtool):
    tests = RULES.with_name("rules_test.yaml")
    run(promtool, "test", "rules", tests)
    assert [rule["alert"] for rule in GROUP["rules"] if rule["alert"] not in tests.read_text()] == []


def test_an_install_alerts_on_the_job_that_its_service_monitor_makes(promtool, tmp_path):
    objects = render({"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}, name="trial")
    service, monitor, rules = (
        only(objects, kind) for kind in ("Service", "ServiceMonitor", "PrometheusRule")
    )
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (endpoint,), (port,) = monitor["spec"]["endpoints"], service["spec"]["ports"]
    (container,) = pod_spec(objects)["containers"]
    numbers = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert endpoint["port"] == port["name"]
    assert f"--metrics-bind-address=:{numbers[port['targetPort']]}" in container["args"]
    for rule in rules["spec"]["groups"][0]["rules"]:
        assert set(re.findall(r'job="(.*?)"', rule["expr"])) == {service["metadata"]["name"]}
    (tmp_path / "rules.yaml").write_text(json.dumps(rules["spec"]))
    run(promtool, "check", "rules", "--lint-fatal", tmp_path / "rules.yaml")


def test_the_dashboards_queries_parse(promtool, tmp_path):
    queries = [re.sub(r"\$__rate_interval|\$__range", "2m", target["expr"]) for target in TARGETS]
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run(promtool, "check", "rules", tmp_path / "rules.yaml")


def labels_in(query):
    grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
    return {*grouped, *re.findall(r'(\w+)(?:=|=~|!=|!~)"', query)}


@pytest.mark.sandbox_only
def test_a_live_controller_has_every_metric_that_is_used(promtool, scene, controller):
    scene.queue()
    scene.start(scene.ray_cluster(Group("reserved", priority=10), Group("spot", priority=1, replicas=1)))
    marked = {names.IDLE_SECONDS: "600", names.IDLE_EXPIRED: "true"}
    scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": marked}})
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: controller.metric("scalegate_idle_clusters_expiring") == 1, "the idle warning")
    scene.wait_for(lambda: controller.metric("scalegate_gated_groups") == 1, "the gate's metric")
    scene.wait_for(lambda: controller.metric("scalegate_fallback_replicas") == 1, "the fallback's metric")
    text = controller.metrics()
    run(promtool, "check", "metrics", stdin=text)

    labels = {"up": set()}
    for family in text_string_to_metric_families(text):
        labels |= {sample.name: set(sample.labels) for sample in family.samples}
    for query in [each["expr"] for each in [*GROUP["rules"], *TARGETS]]:
        used = re.findall(r"(\w+)\{", query)
        assert used, query
        for name in used:
            assert name in labels, query
            assert labels_in(query) <= labels[name] | SCRAPE_LABELS, query

    manual = (ROOT / "docs" / "monitoring.md").read_text()
    of_the_webhook = CollectorRegistry()
    Webhook(
        Settings(), WebhookSettings(name="unserved", address=("", 0)), scene.client, View(), of_the_webhook
    )
    served = set(re.findall(r"(?m)^# TYPE (scalegate_\w+) ", text + generate_latest(of_the_webhook).decode()))
    served -= {"scalegate_webhook_requests_created"}  # the controller turns these off
    assert set(re.findall(r"`(scalegate_\w+)`", manual)) == served
