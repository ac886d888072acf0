"""The idle half of the released `Writer`, which is now `IdleWriter`."""

from typing import Any

from scalegate.operator.idle_writer import IdleWriter
from scalegate.operator.settings import Settings
from scalegate.policy.idle import IdleDecision


def _idle_half(writer: Any) -> IdleWriter:
    if not hasattr(writer, "_idle_half"):
        settings = Settings(dry_run=writer._dry_run)
        writer._idle_half = IdleWriter(
            settings, writer._client, writer._store, writer, writer._events, writer._metrics
        )
    half: IdleWriter = writer._idle_half
    return half


def end_idle(self: Any, decision: IdleDecision) -> None:
    _idle_half(self).carry_out(decision)


def forget_idle(self: Any, uid: str) -> None:
    _idle_half(self).forget(uid)
