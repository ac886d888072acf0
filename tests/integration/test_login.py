"""With the same files and flags, kubectl, the client and the watches present the same identity, or none."""

import asyncio
import base64
import json
import os
import ssl
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest
import typer
from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.errors import UserError
from scalegate.kube import login
from scalegate.kube.client import Client
from scalegate.operator.connection import Connection
from scalegate.sandbox import programs
from tests.support.logins import certify, kubeconfig, mirror, serving_tls

V1 = "client.authentication.k8s.io/v1"
ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The kubeconfig's folder, which is not the working directory."""
    folder = tmp_path / ".kube"
    folder.mkdir()
    root = certify(folder, "root", is_ca=True)
    ca = certify(folder, "ca", root, is_ca=True)
    certify(folder, "stranger", is_ca=True)
    certify(folder, "server", ca)
    for name in "alice", "bob", "refused":
        certify(folder, name, root)
    (folder / "token").write_text("from-file\n")
    (folder / "plugin").write_text('#!/bin/sh\nprintf %s "$ANSWER"\nexit $1\n')
    (folder / "plugin").chmod(0o700)
    monkeypatch.chdir(tmp_path)
    for name in "KUBECONFIG", "KUBERNETES_SERVICE_HOST", "https_proxy", "HTTPS_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{programs.tool('kubectl').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KUBERC", "off")
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    return folder


@pytest.fixture
def server(folder):
    tls = serving_tls(folder)
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_verify_locations(folder / "root.crt")
    with mirror(tls) as server:
        yield server


@pytest.fixture
def write(folder, server):
    """A text "@FILE" stands for that file in base64."""

    def write(user, cluster=None, file="config", **sections):
        text = json.dumps(kubeconfig(server.url, user, cluster, **sections), indent="\t")
        for pem in [*folder.glob("*.crt"), *folder.glob("*.key")]:
            text = text.replace(f"@{pem.name}", base64.b64encode(pem.read_bytes()).decode())
        (folder / file).write_text(text)

    return write


def by_kubectl(context=None, as_user=None, as_groups=()):
    flags = [f"--context={context or ''}", f"--as={as_user or ''}", *(f"--as-group={g}" for g in as_groups)]
    command = ["kubectl", *flags, "get", "--raw", "/who"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return None if done.returncode else json.loads(done.stdout)


def by_watches(client, between=lambda: None):
    async def ask():
        kopfs = Connection(client, [], lambda _: None, asyncio.Event()).session()
        async with kopfs.aiohttp_session as session:
            between()
            async with asyncio.timeout(10), session.get(f"{kopfs.server}/who") as response:
                return await response.json()

    return asyncio.run(ask())


def agreed(**flags):
    """What all three present."""
    client = Client(**flags)
    presented = client.request("GET", "/who")
    assert presented == by_watches(client) == by_kubectl(**flags)
    return presented


def plugin(status, code=0, answers_in=V1, **fields):
    answer = json.dumps({"apiVersion": answers_in, "kind": "ExecCredential", "status": status})
    env = [{"name": "ANSWER", "value": answer}]
    spec = {"apiVersion": V1, "command": "./plugin", "args": [str(code)], "env": env}
    return {"exec": spec | {"interactiveMode": "IfAvailable"} | fields}


def id_token(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + seconds}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


def oidc(issuer="https://127.0.0.1:1", **config):
    return {
        "auth-provider": {"name": "oidc", "config": {"client-id": "k", "idp-issuer-url": issuer, **config}}
    }


def bearer(token):
    return {"authorization": [f"Bearer {token}"]}


FRESH = id_token(86400)
TOKEN = {"token": "t"}
VIEWER = TOKEN | {"as": "viewer", "as-groups": ["a", "b, c"], "as-uid": "7"}
AS_VIEWER = bearer("t") | {
    "impersonate-user": ["viewer"],
    "impersonate-group": ["a", "b, c"],
    "impersonate-uid": ["7"],
}
USERS = {
    "a token": (TOKEN, bearer("t")),
    "a relative tokenFile": ({"tokenFile": "token"}, bearer("from-file")),
    "tokenFile beats token": (TOKEN | {"tokenFile": "token"}, bearer("from-file")),
    "token stands in for a missing file": (TOKEN | {"tokenFile": "gone"}, bearer("t")),
    "a relative certificate": (ALICE, {"certificate": ["alice"]}),
    "a certificate as data": (
        {"client-certificate-data": "@bob.crt", "client-key-data": "@bob.key"},
        {"certificate": ["bob"]},
    ),
    "a certificate and a token": (ALICE | TOKEN, bearer("t") | {"certificate": ["alice"]}),
    "empty and null fields": (
        ALICE | {"client-certificate-data": "", "exec": None},
        {"certificate": ["alice"]},
    ),
    "a password": ({"username": "a", "password": "b"}, {"authorization": ["Basic YTpi"]}),
    "a plugin": (plugin({"token": "p"}), bearer("p")),
    "a beta plugin needs no mode": (
        plugin({"token": "p"}, answers_in=f"{V1}beta1", apiVersion=f"{V1}beta1", interactiveMode=None),
        bearer("p"),
    ),
    "a token beats a plugin": (TOKEN | plugin({"token": "p"}), bearer("t")),
    "a certificate beats a plugin": (ALICE | plugin({"token": "p"}), {"certificate": ["alice"]}),
    "a password beats a plugin": (
        {"username": "a", "password": "b"} | plugin({"token": "p"}),
        {"authorization": ["Basic YTpi"]},
    ),
    "oidc": (oidc(**{"id-token": FRESH}), bearer(FRESH)),
    "a token beats oidc": (TOKEN | oidc(**{"id-token": FRESH}), bearer("t")),
    "as": (VIEWER, AS_VIEWER),
    "as, with extras and other letters": (
        TOKEN | {"as": "Zoë 李", "as-user-extra": {"acme.com/project": ["x", "y"]}},
        bearer("t") | {"impersonate-user": ["Zoë 李"], "impersonate-extra-acme.com%2fproject": ["x", "y"]},
    ),
}


@pytest.mark.parametrize(("user", "presented"), USERS.values(), ids=list(USERS))
def test_a_user_presents(write, user, presented):
    write(user)
    assert agreed() == presented


REFUSED = {
    "no credentials": ({"user": {}}, "has no credentials"),
    "a missing user": ({"user": TOKEN, "users": None}, "users has no entry named 'u'"),
    "a missing context": ({"user": TOKEN, "current-context": "x"}, "contexts has no entry named 'x'"),
    "a user twice": ({"user": None, "users": [{"name": "u", "user": TOKEN}] * 2}, "two entries named 'u'"),
    "a missing tokenFile": ({"user": ALICE | {"tokenFile": "gone"}}, "gone is missing"),
    "a token and a password": ({"user": TOKEN | {"username": "a"}}, "both a token and"),
    "a token that is a list": ({"user": {"token": ["secret"]}}, "users.0.user.token"),
    "a line break": ({"user": {"token": "secret\nX: y"}}, "line break"),
    "no key": ({"user": {"client-certificate": "alice.crt"}}, "no client-key"),
    "another's key": ({"user": ALICE | {"client-key": "bob.key"}}, "no pair"),
    "a file and data": ({"user": ALICE | {"client-certificate-data": "@bob.crt"}}, "both client-certificate"),
    "a plugin fails": ({"user": plugin({"token": "secret"}, code=3)}, "failed with exit code 3"),
    "a plugin is missing": (
        {"user": plugin({}, command="no-such-plugin", installHint="Get it\nfrom IT.")},
        "not installed. Get it from IT",
    ),
    "a plugin gives nothing": ({"user": plugin({})}, "neither a token nor"),
    "a plugin gives half": (
        {"user": plugin({"token": "secret", "clientKeyData": "k"})},
        "neither a token nor",
    ),
    "a plugin prints nothing": ({"user": plugin({}, env=None)}, "printed no ExecCredential"),
    "a plugin of another version": ({"user": plugin(TOKEN, answers_in=f"{V1}beta1")}, "answered in"),
    "a plugin that needs a terminal": ({"user": plugin(TOKEN, interactiveMode="Always")}, "needs a terminal"),
    "a plugin without a mode": ({"user": plugin(TOKEN, interactiveMode=None)}, "an interactiveMode"),
    "an outdated plugin": ({"user": plugin(TOKEN, apiVersion=f"{V1}alpha1")}, "has the apiVersion"),
    "a plugin and a provider": ({"user": plugin(TOKEN) | oidc()}, "both exec and auth-provider"),
    "a removed provider": (
        {"user": {"auth-provider": {"name": "gcp", "config": {"access-token": "secret"}}}},
        "no auth-provider 'gcp'",
    ),
    "an expired id-token": ({"user": oidc(**{"id-token": id_token(-60)})}, "has expired"),
    "groups without a user": ({"user": TOKEN | {"as-groups": ["a"]}}, "need a user to act as"),
    "a missing CA": ({"user": TOKEN, "cluster": {"certificate-authority": "gone"}}, "there is no file"),
    "another CA": ({"user": TOKEN, "cluster": {"certificate-authority": "stranger.crt"}}, "verify failed"),
    "no CA": ({"user": TOKEN, "cluster": {"certificate-authority": None}}, "verify failed"),
    "another name": ({"user": TOKEN, "cluster": {"tls-server-name": "server"}}, "(?i)hostname"),
    "a CA and no check": (
        {"user": TOKEN, "cluster": {"insecure-skip-tls-verify": True}},
        "both certificate-a",
    ),
}


@pytest.mark.parametrize(("config", "message"), REFUSED.values(), ids=list(REFUSED))
def test_what_kubectl_refuses_sends_no_request(write, server, config, message):
    write(**config)
    assert by_kubectl() is None
    with pytest.raises(UserError, match=message) as error:
        Client(attempts=1).request("GET", "/who")
    assert "secret" not in str(error.value)
    assert server.seen == []


@pytest.mark.parametrize(
    "cluster",
    [
        {"certificate-authority": None, "certificate-authority-data": "@ca.crt"},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
        {"tls-server-name": "kubernetes.default"},
    ],
)
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_ways_to_trust_the_server(write, cluster):
    write(TOKEN, cluster)
    assert agreed() == bearer("t")


def test_the_watches_check_the_server_too(write):
    write(TOKEN, {"certificate-authority": "stranger.crt"})
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        by_watches(Client())


def test_an_older_ca_passes_where_python_is_strict(write, monkeypatch):
    def as_from_python_3_13(create=ssl.create_default_context, **arguments):
        tls = create(**arguments)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    write(TOKEN)
    assert agreed() == bearer("t")


def test_no_credentials_travel_in_the_clear(write):
    with mirror() as plain:
        write(TOKEN | {"as": "viewer"}, {"server": plain.url})
        assert agreed() == {"impersonate-user": ["viewer"]}


def test_each_flag_replaces_only_its_own_field(write):
    write(VIEWER)
    assert agreed(as_user="other") == AS_VIEWER | {"impersonate-user": ["other"]}
    assert agreed(as_groups=["x,y", "z"]) == AS_VIEWER | {"impersonate-group": ["x,y", "z"]}


def test_the_first_file_of_a_list_gives_an_entry_whole(write, folder, monkeypatch):
    (folder / "sub").mkdir()
    (folder / "sub" / "token").write_text("beside-the-first")
    write({"tokenFile": "token"}, file="sub/first", clusters=None, contexts=None, **{"current-context": ""})
    write(ALICE | VIEWER, file="second")
    write(TOKEN, {"server": "https://127.0.0.1:1"}, file="third", **{"current-context": "x"})
    (folder / "empty").touch()
    files = ["gone", "empty", "sub/first", "second", "third"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *(f".kube/{name}" for name in files)]))
    assert agreed() == bearer("beside-the-first")


def test_a_file_as_people_keep_it(folder, server):
    (folder / "config").write_text(
        f"""\
current-context: 2026-01-05
preferences: {{}}
clusters:
- {{name: c, cluster: {{server: "{server.url}/", certificate-authority: ca.crt}}}}
contexts:
- {{name: 2026-01-05, context: {{cluster: c, user: u}}}}
- {{name: deleted, context: {{cluster: gone, user: gone}}}}
users:
- {{name: outdated, user: {{exec: {{apiVersion: {V1}alpha1, command: aws, env: null}}}}}}
- {{name: base, user: &base {{token: t, as: viewer, as-uid: "1"}}}}
- name: u
  user:
    as: admin
    <<: *base
    as-uid: "2"
---
""",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    assert agreed() == bearer("t") | {"impersonate-user": ["viewer"], "impersonate-uid": ["2"]}


def certificate_of(folder, name):
    return {
        "clientCertificateData": (folder / f"{name}.crt").read_text(),
        "clientKeyData": (folder / f"{name}.key").read_text(),
    }


def test_a_plugin_may_give_a_certificate_and_a_token(write, folder):
    write(plugin(certificate_of(folder, "bob") | TOKEN))
    assert agreed() == bearer("t") | {"certificate": ["bob"]}


def test_a_plugin_is_told_and_started_as_by_kubectl(write, folder):
    (folder / "plugin").write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> told\nprintf %s "$ANSWER"\n')
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    write(plugin(TOKEN, provideClusterInfo=True), {"extensions": extensions, "tls-server-name": "127.0.0.1"})
    agreed()
    ours, kubectls = map(json.loads, filter(None, Path("told").read_text().splitlines()))
    assert ours == kubectls


def test_kubectl_renews_an_id_token_and_keeps_the_next_refresh_token(write, folder, server):
    server.pages["/.well-known/openid-configuration"] = {"token_endpoint": f"{server.url}/token"}
    server.pages["/token"] = {"access_token": "a", "id_token": FRESH, "refresh_token": "second"}
    trust = {"idp-certificate-authority": str(folder / "ca.crt")}
    write(oidc(server.url, **{"id-token": id_token(-60), "refresh-token": "first"}, **trust))
    assert Client().request("GET", "/who") == bearer(FRESH)
    assert "refresh-token: second" in (folder / "config").read_text()


def ask_after(change, through):
    client = Client()
    if through == "watches":
        return by_watches(client, change)
    change()
    return client.request("GET", "/who")


@pytest.mark.parametrize("through", ["client", "watches"])
def test_credentials_are_renewed_when_they_expire_or_are_refused(write, folder, through):
    write(plugin({"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}))
    assert ask_after(lambda: write(plugin({"token": "new"})), through) == bearer("new")

    write(plugin(certificate_of(folder, "refused")) | {"as": "viewer"})
    renewed = ask_after(lambda: write(plugin(certificate_of(folder, "bob")) | {"as": "viewer"}), through)
    assert renewed == {"certificate": ["bob"], "impersonate-user": ["viewer"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": plugin({}, code=1)}, "401.*failed with exit code 1"),
        ({"user": TOKEN, "cluster": {"server": "https://127.0.0.1:1"}}, "now names another server"),
        (
            {
                "user": None,
                "current-context": "admin",
                "contexts": [{"name": n, "context": {"cluster": "c", "user": n}} for n in ("c", "admin")],
                "users": [{"name": "c", "user": {"token": "refused"}}, {"name": "admin", "user": TOKEN}],
            },
            "answered 401",
        ),
    ],
    ids=["the plugin fails", "another server", "another current context"],
)
def test_a_running_command_never_becomes_somebody_else(write, server, change, message):
    write({"token": "refused"})
    with pytest.raises(UserError, match=message):
        ask_after(lambda: write(**change), "client")
    assert all(seen == bearer("refused") for seen in server.seen)


def test_in_a_pod_the_users_own_kubeconfig_comes_first(write, folder, server, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    monkeypatch.setattr(login, "_POD_ACCOUNT", folder)
    (folder / "namespace").write_text("team")
    pods = Client()
    assert (pods.request("GET", "/who"), pods.login.namespace) == (bearer("from-file"), "team")
    write(TOKEN)
    assert Client().request("GET", "/who") == bearer("t")


def commands_with(flag, group=None, words=()):
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands_with(flag, command, (*words, name))
        elif any(flag in option.opts for option in command.params):
            yield " ".join([*words, name])


ARGUMENTS = {
    "record": ["recording"],
    "resume": ["train"],
    "keep": ["train", "--for=1h"],
    "run": ["--health-probe-bind-address=0", "--metrics-bind-address=0"],
    "experiment": [str(Path(__file__).parents[2] / "examples/rayjob/scenario.yaml"), "--context=c"],
}


@pytest.mark.parametrize("command", list(commands_with("--kubeconfig")))
def test_every_command_that_reaches_a_cluster_acts_as_it_is_told(
    write, server, monkeypatch, tmp_path, command
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scalegate.operator.logs.set_up_logging", lambda *_, **__: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write(TOKEN)
    flags = ["--as", "refused", "--as-group", "a", "--as-group", "b"]
    result = CliRunner().invoke(build_app(), [*command.split(), *ARGUMENTS.get(command, []), *flags])
    assert server.seen, result.output
    acting = bearer("t") | {"impersonate-user": ["refused"], "impersonate-group": ["a", "b"]}
    assert all(seen == acting for seen in server.seen)


def test_the_real_server_takes_us_for_the_same_user_as_kubectl(backend, tmp_path):
    config = json.loads(
        subprocess.check_output(
            [
                programs.tool("kubectl"),
                f"--kubeconfig={backend.kubeconfig}",
                "config",
                "view",
                "--raw",
                "-ojson",
            ]
        )
    )
    acting = {"as": "Zoë", "as-uid": "7", "as-groups": ["a", "b, c"], "as-user-extra": {"x.io/y": ["1", "2"]}}
    config["users"][0]["user"] |= acting
    (file := tmp_path / "config").write_text(json.dumps(config))
    whoami = [programs.tool("kubectl"), f"--kubeconfig={file}", "auth", "whoami", "-ojson"]
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    ours = Client(file).request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]
    assert ours == json.loads(subprocess.check_output(whoami))["status"]
    assert ours["userInfo"]["username"] == "Zoë"
    result = CliRunner().invoke(build_app("release"), ["release", "--dry-run", f"--kubeconfig={file}"])
    assert 'User "Zoë" cannot list' in str(result.exception)
