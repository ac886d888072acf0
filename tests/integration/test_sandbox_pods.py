"""The stand-in for the kubelet, running pods' own commands."""

import signal
import subprocess
from pathlib import Path

import pytest

from scalegate.errors import UserError
from scalegate.kube.kinds import CONFIG_MAP, NAMESPACE, POD
from scalegate.sandbox import names
from scalegate.sandbox.builders import manifest
from scalegate.sandbox.reader import is_true
from tests.support.scene import LiveScene

pytestmark = pytest.mark.sandbox_only


def pod(script="sleep infinity", *, name="pod", container=None, metadata=None, **spec):
    main = {"name": "main", "image": "any", "command": ["bash", "-lc", script], **(container or {})}
    spec = {"containers": [main], "terminationGracePeriodSeconds": 1, **spec}
    return manifest(POD, name, spec, **(metadata or {}))


def plain(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def start(scene, obj):
    name = scene.apply(obj)["metadata"]["name"]
    scene.wait_for(lambda: is_true(scene.get(POD, name), "Ready"), f"pod {name}")


def phase(scene, name="pod"):
    return scene.get(POD, name)["status"]["phase"]


@pytest.mark.parametrize(("code", "want"), [(0, "Succeeded"), (3, "Failed")])
def test_a_pod_gets_its_environment_and_ends_with_its_command(scene, code, want):
    scene.apply(plain("Secret", "secret", stringData={"word": "sesame"}))
    env = [
        {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "secret", "key": "word"}}},
        {"name": "TEAM", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['a.b/team']"}}},
        {"name": "ALL", "value": "$(WORD) $(TEAM) $$(WORD) $(UNSET)"},
    ]
    script = f'echo "$ALL $HOSTNAME"; type ray > /dev/null && exit {code}'
    labels = {"labels": {"a.b/team": "search"}}
    scene.apply(pod(script, container={"env": env}, metadata=labels, restartPolicy="Never"))

    scene.wait_for(lambda: phase(scene) == want, want)
    assert scene.backend.logs(scene.namespace, "pod", "main") == "sesame search $(WORD) $(UNSET) pod\n"


def test_a_config_map_volume_may_be_missing_and_follows_changes(scene):
    mount = "/opt/only-in-the-pod"
    volume = {"name": "files", "configMap": {"name": "files", "optional": True}}
    start(scene, pod(container={"volumeMounts": [{"name": "files", "mountPath": mount}]}, volumes=[volume]))

    def contents():
        return scene.run("pod", ["sh", "-c", f"cd {mount}; grep -s '' * /dev/null; true"])

    assert contents() == ""
    scene.apply(plain("ConfigMap", "files", data={"a": "one"}))
    scene.wait_for(lambda: contents() == "a:one\n", "the new file")
    scene.patch(CONFIG_MAP, "files", {"data": None, "binaryData": {"b": "dHdv"}})
    scene.wait_for(lambda: contents() == "b:two\n", "the change")
    assert not Path(mount).exists()


def test_a_pod_waits_for_a_config_map_that_it_requires(scene):
    scene.apply(pod(volumes=[{"name": "files", "configMap": {"name": "files"}}]))
    scene.wait_for(lambda: "not found" in str(scene.get(POD, "pod")["status"]), "the complaint")
    assert phase(scene) == "Pending"
    scene.apply(plain("ConfigMap", "files"))
    scene.wait_for(lambda: phase(scene) == "Running", "the start")


def test_a_pod_has_only_the_rights_of_its_service_account(scene):
    start(scene, pod())
    script = """
        cd /var/run/secrets/kubernetes.io/serviceaccount
        python -c '
import os, ssl, urllib.request as u
url = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT_HTTPS}/api/v1/pods".format(**os.environ)
request = u.Request(url, headers={"Authorization": "Bearer " + open("token").read()})
try: u.urlopen(request, context=ssl.create_default_context(cafile="ca.crt"))
except u.HTTPError as error: print(error.code, error.read())'
    """
    answer = scene.run("pod", ["sh", "-c", script])
    assert answer.startswith("403")
    assert f"system:serviceaccount:{scene.namespace}:default" in answer


def test_a_service_name_leads_to_its_pod_and_no_route_leads_out(scene):
    scene.apply(plain("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}))
    probe = {"readinessProbe": {"httpGet": {"port": 80}}}
    start(scene, pod("python -m http.server 80", container=probe, metadata={"labels": {"app": "web"}}))
    start(scene, pod(name="client"))

    connect = f"exec 3<> /dev/tcp/web.{scene.namespace}.svc.cluster.local/80 && ip route"
    (route,) = scene.run("client", ["bash", "-c", connect]).splitlines()
    assert route.startswith(names.NETWORK)


def test_exec_passes_streams_and_status_and_ends_with_its_caller(scene):
    start(scene, pod())
    echo = scene.exec("pod", ["sh", "-c", "cat; exit 4"])
    assert (echo.communicate("hello")[0], echo.returncode) == ("hello", 4)

    sleeper = scene.exec("pod", ["sh", "-c", "echo started; sleep 1000"])
    assert sleeper.stdout.readline() == "started\n"
    sleeper.kill()
    assert sleeper.stdout.read() == ""  # the pipe closes only when the command has ended too

    lost = scene.exec("pod", ["true"], "sidecar", stderr=subprocess.PIPE)
    assert "has no container sidecar; it has main" in lost.communicate()[1]


def test_a_program_can_be_frozen_and_a_killed_container_restarts(scene):
    start(scene, pod("echo started; tail -f /dev/null & wait"))
    scene.wait_for(lambda: "tail" in scene.run("pod", ["sh", "-c", "cat /proc/[0-9]*/comm"]), "tail")

    scene.backend.signal(scene.namespace, "pod", signal.SIGSTOP, program="tail")
    states = ["sh", "-c", "cut -d ' ' -f 2,3 /proc/[0-9]*/stat; true"]
    scene.wait_for(
        lambda: {"(tail) T", "(bash) S"} <= set(scene.run("pod", states).splitlines()), "the freeze"
    )
    with pytest.raises(UserError, match="gcs_server is not running"):
        scene.backend.signal(scene.namespace, "pod", signal.SIGSTOP, program="gcs_server")

    scene.backend.signal(scene.namespace, "pod", signal.SIGKILL, "main")
    scene.wait_for(lambda: scene.backend.logs(scene.namespace, "pod", "main") == "started\n" * 2, "a restart")
    scene.wait_for(
        lambda: scene.get(POD, "pod")["status"]["containerStatuses"][0]["restartCount"], "its count"
    )


def test_deletion_ends_the_processes_and_then_the_pod(scene):
    start(scene, pod())
    sleeper = scene.exec("pod", ["sh", "-c", "echo started; sleep 1000"])
    assert sleeper.stdout.readline() == "started\n"
    scene.delete(POD, "pod")
    scene.wait_for(lambda: scene.get(POD, "pod") is None, "the pod to go")
    assert sleeper.wait(30) != 0


def test_a_restricted_pod_has_no_name_no_home_and_only_its_volumes_to_write_to(scene):
    script = """
        echo $(id -u) "$(id -un 2> /dev/null)" $HOME $(grep CapEff /proc/self/status)
        for place in / /tmp /run /var/run/secrets/kubernetes.io/serviceaccount /scratch /dev/shm; do
            test -w $place && echo $place
        done
    """
    container = {
        "securityContext": {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    spec = {"securityContext": {"runAsNonRoot": True}, "volumes": [{"name": "scratch", "emptyDir": {}}]}
    scene.apply(pod(script, container=container, restartPolicy="Never", **spec))

    scene.wait_for(lambda: phase(scene) in ("Succeeded", "Failed"), "its end")
    said = scene.backend.logs(scene.namespace, "pod", "main").splitlines()
    assert said == ["65532 65532 / CapEff: 0000000000000000", "/scratch", "/dev/shm"]


def test_a_container_above_its_memory_limit_fails_the_test(backend):
    hog = "python -c 'import time; held = b\"x\" * 200 * 2**20; print(); time.sleep(1000)'"
    with LiveScene(backend) as scene:
        for name, limit in {"small": "128Mi", "large": "512Mi"}.items():
            start(scene, pod(hog, name=name, container={"resources": {"limits": {"memory": limit}}}))
            scene.wait_for(lambda name=name: backend.logs(scene.namespace, name, "main"), "its memory")
        with pytest.raises(AssertionError, match=r"memory: small/main used 2\d\d MiB of its 128($|\n)"):
            scene.check_memory()


def test_a_job_runs_to_completion(scene):
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}}
    scene.apply(job | {"spec": {"template": {"spec": pod("true", restartPolicy="Never")["spec"]}}})
    path = f"/apis/batch/v1/namespaces/{scene.namespace}/jobs/job"
    scene.wait_for(lambda: is_true(scene.client.request("GET", path), "Complete"), "the Job")


def test_a_namespace_can_have_its_pods_ignored_or_only_marked(scene):
    def label(mode):
        scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": {"labels": {names.PODS: mode}}})

    label(names.IGNORE)
    scene.holds(lambda: True, 0.5)  # the label and the pod reach the kubelet by different watches
    scene.apply(pod("echo ran"))
    scene.holds(lambda: phase(scene) == "Pending", 1)
    label(names.MARK)
    scene.wait_for(lambda: phase(scene) == "Running", "the mark")
    assert scene.backend.logs(scene.namespace, "pod", "main") == ""
