"""How the controller was asked to run."""

from dataclasses import dataclass, field
from pathlib import Path

from scalegate.model.cost_rules import KueueConfig
from scalegate.policy.memory import Timers

Address = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Election:
    namespace: str | None  # None for the login's
    name: str
    duration: float


@dataclass(frozen=True, slots=True, kw_only=True)
class WebhookSettings:
    name: str  # of the MutatingWebhookConfiguration
    address: Address
    url: str | None = None  # to register it at; None when an install has made it
    cert_dir: Path | None = None  # None for certificates of our own
    cert_lifetime: float = 90 * 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    kubeconfig: Path | None = None
    context: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # empty for all
    selector: str | None = None  # of RayClusters
    health_address: Address | None = None
    metrics_address: Address | None = None
    election: Election | None = None
    webhook: WebhookSettings | None = None
    dry_run: bool = False
    kueue_config: KueueConfig | None = None
    timers: Timers = field(default_factory=Timers)
    audit_interval: float = 300
    qps: float = 100
    idle_actions: bool = True  # whether idle clusters may be deleted or suspended
