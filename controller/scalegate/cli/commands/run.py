"""`scalegate run`: the controller."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scalegate.cli.options import As, AsGroup, Context, Kubeconfig, duration
from scalegate.contract.fields import FieldError
from scalegate.contract.gates import REASONS, parse_causes

if TYPE_CHECKING:
    from scalegate.operator.settings import WebhookSettings


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    JSON = "json"
    TEXT = "text"


def _flag(name: str, text: str, *short: str, **more: Any) -> Any:
    return typer.Option(
        f"--{name}", *short, envvar=f"SCALEGATE_{name.upper().replace('-', '_')}", help=text, **more
    )


def _time(name: str, text: str, least: float = 0) -> Any:
    def check(value: str) -> str:
        if not least <= duration(value) <= 86400:
            raise typer.BadParameter(f"{value} is not between {least:g}s and 24h")
        return value

    return _flag(name, text, metavar="DURATION", callback=check)


def _address(text: str, flag: str) -> tuple[str, int] | None:
    if text in ("", "0"):
        return None
    match = re.fullmatch(r"\[?(.*?)\]?:([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, :PORT or 0", param_hint=flag)
    return match[1], int(match[2])


def _namespaces(given: list[str] | None) -> tuple[str, ...]:
    names = {name.strip() for each in given or () for name in each.split(",")}
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise typer.BadParameter(f"{name!r} is not the name of a namespace", param_hint="--namespace")
    return tuple(sorted(names))


def _causes(text: str | None) -> tuple[str, ...] | None:
    try:
        return None if text is None else parse_causes(text)
    except FieldError as error:
        raise typer.BadParameter(f"{error.problem}; {error.mend}", param_hint="--causes") from None


def _webhook(
    name: str | None,
    url: str | None,
    address: str | None,
    cert_dir: Path | None,
    lifetime: str,
    dry_run: bool,
) -> "WebhookSettings | None":
    from scalegate.operator.settings import WebhookSettings

    def refuse(flag: str, problem: str) -> typer.BadParameter:
        return typer.BadParameter(problem, param_hint=f"--webhook-{flag}")

    if not (name or url):
        if address or cert_dir:
            raise refuse("bind-address" if address else "cert-dir", "add --webhook-url or --webhook-name")
        return None
    if dry_run:
        raise refuse("url" if url else "name", "the webhook changes pods; leave it or --dry-run out")
    if name and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,200}[a-z0-9])?", name):
        raise refuse("name", f"{name!r} is not the name of an object")
    parts = re.fullmatch(r"https://(?:[-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(?::([0-9]{1,5}))?/?", url or "")
    if url and not (parts and 0 < int(parts[1] or 443) <= 65535):
        raise refuse("url", f"{url!r} is not https://HOST:PORT")
    if url and cert_dir:
        raise refuse("cert-dir", "with --webhook-url the controller makes its own certificates; leave it out")
    if not 10 <= duration(lifetime) <= 3650 * 86400:
        raise refuse("cert-lifetime", f"{lifetime} is not between 10s and 3650d")
    bound = _address(address or f":{parts[1] or 443 if parts else 9443}", "--webhook-bind-address")
    if bound is None:
        raise refuse("bind-address", "the webhook has to listen; give HOST:PORT or :PORT")
    return WebhookSettings(
        name=name or "scalegate-external",
        address=bound,
        url=url and url.rstrip("/"),
        cert_dir=cert_dir,
        cert_lifetime=duration(lifetime),
    )


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        list[str] | None, _flag("namespace", "Watch only this namespace. Repeatable.", "-n")
    ] = None,
    selector: Annotated[
        str | None, _flag("selector", "Act only on RayClusters with these labels.", "-l")
    ] = None,
    dry_run: Annotated[bool, _flag("dry-run", "Only log and count what it would do.")] = False,
    kueue_config: Annotated[
        Path | None, _flag("kueue-config", "Kueue's Configuration, or its ConfigMap.", metavar="FILE")
    ] = None,
    health: Annotated[
        str, _flag("health-probe-bind-address", "Where to serve /healthz and /readyz, or 0.")
    ] = ":8081",
    metrics: Annotated[str, _flag("metrics-bind-address", "Where to serve /metrics, or 0.")] = ":8080",
    leader_elect: Annotated[bool, _flag("leader-elect", "Write only while holding a Lease.")] = False,
    lease_namespace: Annotated[
        str | None, _flag("leader-elect-namespace", "The Lease's namespace. Default: the pod's or context's.")
    ] = None,
    lease_name: Annotated[str, _flag("leader-elect-name", "The Lease's name.")] = "scalegate",
    lease_duration: Annotated[
        str, _time("leader-elect-lease-duration", "How long a standby waits before it takes over.", 1)
    ] = "15s",
    idle_grace: Annotated[
        str, _time("idle-grace", "How long an expired cluster waits until it is ended.")
    ] = "30s",
    retry_after: Annotated[
        str, _time("retry-after", "The wait before a gate's first retry. Later waits are longer.", 1)
    ] = "60s",
    disagree_after: Annotated[
        str,
        _time("disagree-after", "How long Kueue may refuse what seems to fit, before a gate is raised.", 1),
    ] = "15s",
    verdict_grace: Annotated[
        str, _time("verdict-grace", "How long to wait for Kueue to answer a Workload.")
    ] = "2s",
    audit_interval: Annotated[
        str, _time("audit-interval", "How often to check that no change was missed.", 1)
    ] = "5m",
    qps: Annotated[float, _flag("kube-api-qps", "The most writes to clusters a second.", min=1)] = 100,
    log_level: Annotated[LogLevel, _flag("log-level", "The lowest level that is logged.")] = LogLevel.INFO,
    log_format: Annotated[LogFormat, _flag("log-format", "The form of a log line.")] = LogFormat.JSON,
    as_user: As = None,
    as_groups: AsGroup = None,
    webhook_url: Annotated[
        str | None, _flag("webhook-url", "Serve the webhook, and register it at this URL.", metavar="URL")
    ] = None,
    webhook_name: Annotated[
        str | None, _flag("webhook-name", "Serve the MutatingWebhookConfiguration of this name.")
    ] = None,
    webhook_address: Annotated[
        str | None,
        _flag("webhook-bind-address", "Where the webhook listens. Default: the URL's port, or :9443."),
    ] = None,
    webhook_cert_dir: Annotated[
        Path | None, _flag("webhook-cert-dir", "Serve tls.crt and tls.key from here.", metavar="DIR")
    ] = None,
    webhook_cert_lifetime: Annotated[
        str,
        _flag(
            "webhook-cert-lifetime", "How long the webhook's own certificates are valid.", metavar="DURATION"
        ),
    ] = "90d",
    causes: Annotated[
        str | None,
        _flag(
            "causes",
            f"The reasons that may gate, of {', '.join(REASONS)}. "
            "Default: all, but the last three only where groups have different priorities.",
            metavar="LIST",
        ),
    ] = None,
    unschedulable_after: Annotated[
        str,
        _time("unschedulable-after", "How long admitted pods may have no node, before a gate is raised.", 1),
    ] = "2m",
    node_wait: Annotated[
        str, _time("node-wait", "How long to wait for a node that is said to be coming.", 1)
    ] = "15m",
    admission_check_after: Annotated[
        str, _time("admission-check-after", "How long an admission check may be pending.", 1)
    ] = "10m",
    idle_warning: Annotated[
        str, _time("idle-warning", "How long before expiry the Event IdleSoon comes.")
    ] = "10m",
    steady_room: Annotated[
        str, _time("steady-room", "How long quota must be free before workers move back into it.")
    ] = "15s",
    idle_actions: Annotated[
        bool,
        typer.Option(
            "--idle-actions/--no-idle-actions",
            envvar="SCALEGATE_IDLE_ACTIONS",
            help="Whether idle clusters are deleted or suspended.",
        ),
    ] = True,
) -> None:
    """Run the controller.

    It gates the worker groups that cannot grow, and ends idle clusters that have a threshold.
    """
    from scalegate.experiment.label import outside_experiments
    from scalegate.manifests.kueue_config import read_kueue_config
    from scalegate.operator.app import run
    from scalegate.operator.logs import set_up_logging
    from scalegate.operator.settings import Election, Settings
    from scalegate.policy.memory import Timers

    settings = Settings(
        kubeconfig=kubeconfig,
        context=context,
        as_user=as_user,
        as_groups=tuple(as_groups or ()),
        namespaces=_namespaces(namespace),
        selector=outside_experiments(selector),
        health_address=_address(health, "--health-probe-bind-address"),
        metrics_address=_address(metrics, "--metrics-bind-address"),
        election=Election(lease_namespace, lease_name, duration(lease_duration)) if leader_elect else None,
        webhook=_webhook(
            webhook_name, webhook_url, webhook_address, webhook_cert_dir, webhook_cert_lifetime, dry_run
        ),
        dry_run=dry_run,
        kueue_config=read_kueue_config(kueue_config) if kueue_config else None,
        timers=Timers(
            verdict_grace=duration(verdict_grace),
            disagree_after=duration(disagree_after),
            retry_after=duration(retry_after),
            idle_grace=duration(idle_grace),
            unschedulable_after=duration(unschedulable_after),
            node_wait=duration(node_wait),
            admission_check_after=duration(admission_check_after),
            steady_room=duration(steady_room),
            causes=_causes(causes),
            idle_warning=duration(idle_warning),
        ),
        audit_interval=duration(audit_interval),
        qps=qps,
        idle_actions=idle_actions,
    )
    set_up_logging(log_level, as_json=log_format is LogFormat.JSON)
    run(settings)
