"""The HTTPS server on loopback, with certificates from files and an API server in memory."""

import asyncio
import contextlib
import http.client
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry
from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.contract.injection import ENABLED
from scalegate.errors import UserError
from scalegate.kube.client import ApiError
from scalegate.kube.kinds import CONFIG_MAP, NAMESPACE, RAY_CLUSTER, WEBHOOK_CONFIGURATION
from scalegate.model.view import View
from scalegate.operator.admission.certificates import new_pair
from scalegate.operator.admission.configuration import PATH
from scalegate.operator.admission.server import MAX_REQUEST_BYTES, Webhook
from scalegate.operator.settings import Settings, WebhookSettings
from scalegate.sandbox.builders import Group, merged, ray_object
from scalegate.sandbox.controller import free_addresses
from scalegate.sandbox.waiting import wait_for
from tests.support.webhook import head_pod

HOST = "127.0.0.1"
CLUSTER = ray_object(RAY_CLUSTER, "ray", [Group("reserved", priority=1)], "ray:2.61.0")


class Api:
    """Namespaces have the label unless they are in `unlabelled`."""

    def __init__(self):
        self.written, self.unlabelled = [], {"other"}
        self.awake = threading.Event()
        self.awake.set()

    def get(self, kind, namespace, name):
        self.awake.wait()
        if kind is NAMESPACE:
            return {"metadata": {"labels": {ENABLED: "true"} if name not in self.unlabelled else {}}}
        return {"metadata": {"name": name, "uid": "1"}} if kind is WEBHOOK_CONFIGURATION else None

    def request(self, method, path, body=None, **_):
        self.written.append(path)


class Server:
    def __init__(self, folder):
        self.api, self.folder = Api(), folder
        self.port = int(free_addresses(1)[0].partition(":")[2])
        own = WebhookSettings(name="scalegate", address=(HOST, self.port), cert_dir=folder, cert_lifetime=3)
        self.webhook = Webhook(Settings(), own, self.api, View(), CollectorRegistry())

    def new_certificate(self):
        """From now on the client trusts only that one."""
        pair = new_pair([HOST], time.time(), 600)
        (self.folder / "tls.crt").write_bytes(pair.certificate)
        (self.folder / "tls.key").write_bytes(pair.pem.removeprefix(pair.certificate))
        self.tls = ssl.create_default_context(cadata=pair.certificate.decode())

    def post(self, body, **headers):
        with contextlib.closing(
            http.client.HTTPSConnection(HOST, self.port, context=self.tls, timeout=30)
        ) as link:
            link.request("POST", PATH, body, headers)
            answer = link.getresponse()
            return answer.status, answer.read().decode()

    def review(self, obj, **fields):
        request = {"uid": "7", "operation": "CREATE", "namespace": "team", "object": obj, **fields}
        status, text = self.post(json.dumps({"request": request}))
        response = json.loads(text)["response"]
        assert (status, response["uid"], response["allowed"]) == (200, "7", True)
        return response

    def injects(self):
        with contextlib.suppress(OSError):
            return "patch" in self.review(head_pod(), dryRun=True)


@pytest.fixture
def server(tmp_path):
    server, stop = Server(tmp_path), threading.Event()
    server.new_certificate()

    async def serve():
        task = asyncio.create_task(server.webhook.run())
        await asyncio.to_thread(stop.wait)
        task.cancel()
        await asyncio.wait([task])

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        wait_for(server.injects, "the webhook")
        yield server
    finally:
        server.api.awake.set()
        stop.set()
        thread.join()


def test_a_malformed_request_gets_its_fault_and_disturbs_no_other(server):
    for body, fault in {
        b"": "Expecting value",
        b"\xff\xfe\xfd": "decode",
        b"[1]": "no JSON object",
        b"[" * 100_000: "recursion",
        b"{}": "request.uid: is missing",
        b'{"request": {"uid": "7", "operation": "CREATE", "object": "pod"}}': "object: reads as 'pod'",
    }.items():
        status, text = server.post(body)
        assert status == 400
        assert text.startswith("the request is no AdmissionReview")
        assert fault in text
    assert server.injects()


def test_an_oversized_request_is_refused_unread_and_the_largest_real_one_is_served(server):
    refusal = (413, f"the request is larger than {MAX_REQUEST_BYTES} bytes\n")
    assert server.post(b"", **{"Content-Length": str(10**10)}) == refusal
    assert server.post(iter([b" " * (MAX_REQUEST_BYTES + 1)])) == refusal  # in chunks, with no length
    assert "patch" in server.review(merged(head_pod(), {"status": {"message": "x" * 3 * 1024 * 1024}}))


def test_an_object_of_the_wrong_shape_is_allowed_with_a_warning(server):
    for obj, warning in [
        (merged(CLUSTER, {"spec": {"workerGroupSpecs": "none"}}), "spec.workerGroupSpecs: reads as 'none'"),
        (merged(CLUSTER, {"spec": {"workerGroupSpecs": [{"priority": 1}]}}), "is not a group name"),
        (merged(head_pod(), {"spec": {"containers": [1]}}), "unchanged after a TypeError"),
    ]:
        response = server.review(obj)
        assert "patch" not in response
        assert warning in response["warnings"][0]


def test_nothing_is_stored_for_a_dry_run_an_update_or_a_namespace_without_the_label(server):
    for fields in {"namespace": "other"}, {"namespace": ""}, {"operation": "UPDATE"}:
        assert "patch" not in server.review(head_pod(), **fields)
    assert "patch" in server.review(head_pod(), dryRun=True)
    assert server.api.written == []


def test_a_change_of_the_namespace_counts_for_the_very_next_head(server):
    assert "patch" not in server.review(head_pod(), namespace="other")
    server.api.unlabelled.clear()
    assert "patch" in server.review(head_pod(), namespace="other")


@pytest.mark.parametrize(
    ("unreadable", "reason"),
    [(NAMESPACE, "cannot read the Namespace new"), (CONFIG_MAP, "cannot store the ConfigMap")],
    ids=["namespace", "config map"],
)
def test_a_head_without_the_extension_is_told_which_request_failed(server, unreadable, reason):
    def get(kind, *where):
        if kind is unreadable:
            raise ApiError(403, "forbidden")
        return Api.get(server.api, kind, *where)

    server.api.get = get
    (warning,) = server.review(head_pod(), namespace="new")["warnings"]
    assert reason in warning


def test_a_slow_api_server_costs_no_head_its_extension_and_a_burst_stores_the_zip_once(server):
    server.api.awake.clear()
    with ThreadPoolExecutor(10) as pool:
        answers = pool.map(lambda _: server.review(head_pod(), namespace="new"), range(10))
        assert all("patch" in each for each in answers)
    server.api.awake.set()
    assert wait_for(lambda: server.api.written, "the zip") == [
        "/api/v1/namespaces/new/configmaps/scalegate-injected"
    ]


def test_new_files_are_served_and_damaged_ones_leave_the_last_certificate(server, caplog):
    (server.folder / "tls.key").write_text("half written")
    wait_for(lambda: "cannot use the certificate" in caplog.text, "the warning")
    assert server.injects()
    server.new_certificate()
    wait_for(server.injects, "the new certificate")


def test_missing_files_end_it_at_its_start(tmp_path):
    with pytest.raises(UserError, match=r"--webhook-cert-dir needs tls\.crt"):
        asyncio.run(Server(tmp_path).webhook.run())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--webhook-url=http://host:9443", "is not https://HOST:PORT"),
        ("--webhook-url=https://host:9443/path", "is not https://HOST:PORT"),
        ("--webhook-url=https://host:99999", "is not https://HOST:PORT"),
        ("--webhook-url=https://host --dry-run", "the webhook changes pods"),
        ("--webhook-url=https://host --webhook-cert-dir=.", "makes its own certificates"),
        ("--webhook-name=A/b", "is not the name of an object"),
        ("--webhook-name=a --webhook-bind-address=0", "has to listen"),
        ("--webhook-name=a --webhook-cert-lifetime=1s", "is not between 10s and 3650d"),
        ("--webhook-name=a --webhook-cert-lifetime=soon", "is not a duration"),
        ("--webhook-bind-address=:9443", "add --webhook-url or --webhook-name"),
    ],
)
def test_bad_flags_are_refused(flags, message, tmp_path):
    arguments = ["run", f"--kubeconfig={tmp_path / 'none'}", *flags.split()]
    result = CliRunner().invoke(build_app(), arguments, standalone_mode=False)
    assert message in str(result.exception)
