"""The webhook as the chart and the kustomize component install it."""

import base64
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scalegate.contract.injection import INJECTED_CONFIG_MAP
from scalegate.kube.kinds import CONFIG_MAP, POD, SECRET, WEBHOOK_CONFIGURATION
from scalegate.operator.admission.configuration import PATH, Configuration, webhooks
from tests.support.install import Release, only, pod_spec, render
from tests.support.webhook import head_pod, is_answering, is_injected, label_namespace, requests_served

ON = {"injection": {"enabled": True}}
CERT_MANAGER = {"injection": {"enabled": True, "certManager": {"enabled": True}}}


def rules(objects, resource):
    found = (rule for obj in objects for rule in obj.get("rules", []) if resource in rule["resources"])
    return [(rule.get("resourceNames"), rule["verbs"]) for rule in found]


@pytest.mark.parametrize("namespaces", [[], ["a", "123"]])
def test_the_chart_registers_what_the_flag_does(namespaces):
    configuration = only(render(ON | {"scope": {"namespaces": namespaces}}), WEBHOOK_CONFIGURATION.name)
    service = {"name": "scalegate-webhook", "namespace": "scalegate-system", "path": PATH}
    assert configuration["webhooks"] == webhooks({"service": service}, namespaces)


def test_each_new_right_to_write_names_one_object():
    objects = render(ON)
    assert rules(objects, "secrets") == [(["scalegate-tls"], ["get", "create", "patch"])]
    assert rules(objects, "configmaps") == [([INJECTED_CONFIG_MAP], ["get", "create", "patch"])]
    assert rules(objects, WEBHOOK_CONFIGURATION.plural) == [(["scalegate"], ["get", "patch"])]


def test_a_dry_run_has_no_webhook():
    objects = render(ON | {"dryRun": True})
    assert WEBHOOK_CONFIGURATION.name not in {obj["kind"] for obj in objects}
    assert rules(objects, "secrets") == rules(objects, "configmaps") == []


def test_cert_managers_objects_lead_from_its_ca_to_the_pods_and_need_no_right_on_secrets():
    objects = render(CERT_MANAGER | {"kueueConfig": "a: b"})
    named = {(obj["kind"], obj["metadata"]["name"]): obj.get("spec") for obj in objects}
    configuration = only(objects, WEBHOOK_CONFIGURATION.name)
    namespace, name = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].split("/")
    serving = named["Certificate", name]
    assert (namespace, set(serving["dnsNames"])) == ("scalegate-system", Configuration(configuration).hosts)
    ca = named["Certificate", "scalegate-ca"]
    assert named["Issuer", serving["issuerRef"]["name"]] == {"ca": {"secretName": ca["secretName"]}}
    assert named["Issuer", ca["issuerRef"]["name"]] == {"selfSigned": {}}

    pod = pod_spec(objects)
    assert {"name": "certificate", "secret": {"secretName": serving["secretName"]}} in pod["volumes"]
    (folder,) = [
        each["mountPath"] for each in pod["containers"][0]["volumeMounts"] if each["name"] == "certificate"
    ]
    assert f"--webhook-cert-dir={folder}" in pod["containers"][0]["args"]
    assert rules(objects, "secrets") == []
    assert rules(objects, WEBHOOK_CONFIGURATION.plural) == [(["scalegate"], ["get"])]


def test_with_an_issuer_of_the_users_the_chart_makes_no_ca():
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    objects = render({"injection": {"enabled": True, "certManager": {"enabled": True, "issuerRef": issuer}}})
    assert only(objects, "Certificate")["spec"]["issuerRef"] == issuer
    assert "Issuer" not in {obj["kind"] for obj in objects}


@contextlib.contextmanager
def load(scene):
    """Creates head pods from four threads. Gives, for each, whether it was injected and how long it took."""
    created, done = [], threading.Event()

    def create_heads():
        while not done.wait(0.2):
            started = time.monotonic()
            pod = scene.client.request("POST", POD.path(scene.namespace), head_pod())
            created.append((is_injected(pod), time.monotonic() - started))

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(create_heads) for _ in range(4)]
        try:
            yield created
        finally:
            done.set()
    for thread in threads:
        thread.result()


@pytest.mark.sandbox_only
@pytest.mark.disruptive  # a head counts as missed if the webhook gets no CPU for two seconds
def test_two_replicas_renew_under_load_and_are_upgraded_and_removed(scene):
    def trusted():
        configuration = scene.client.get(WEBHOOK_CONFIGURATION, None, release.name)
        bundle = base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"])
        return set(filter(None, bundle.split(b"-----BEGIN")))

    def both_have_served():
        replicas = scene.client.list(POD, release.namespace)
        served = [requests_served(scene.backend, pod["status"]["podIP"])["injected"] for pod in replicas]
        return len(served) == 2 and all(served)

    with Release(scene) as release:
        release.install(ON | {"extraArgs": ["--webhook-cert-lifetime=16s"]})
        label_namespace(scene)
        scene.wait_for(lambda: is_answering(scene), "the webhook")
        first = trusted()
        with load(scene) as created:
            scene.wait_for(lambda: not first & trusted(), "every certificate to be replaced")
            count = len(created)
            scene.wait_for(lambda: len(created) > count + 20 and both_have_served(), "both replicas to serve")
        print(f"{len(created)} heads during the renewal")
        assert [each for each in created if not each[0]] == []

        with load(scene) as created:
            release.upgrade("--set-string=podAnnotations.release=next")
        print(f"{len(created)} heads during the upgrade, {sum(not each[0] for each in created)} missed")
        assert max(seconds for _, seconds in created) < 3
        scene.wait_for(lambda: is_answering(scene), "the new replicas")

        made = [
            (WEBHOOK_CONFIGURATION, None, release.name),
            (SECRET, release.namespace, f"{release.name}-tls"),
        ]
        made.append((CONFIG_MAP, scene.namespace, INJECTED_CONFIG_MAP))
        assert all(scene.client.get(*each) for each in made)
        release.helm("uninstall")
        scene.wait_for(lambda: not any(scene.client.get(*each) for each in made), "all to go")
