"""The supported Python API. Every other module is private, and may change in any release.

`status`, `why`, `plan` and `simulate` read files, and return what the commands print with `-o json`.
"""

import os
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scalegate.contract.fields import FieldError
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Snapshot, from_files
from scalegate.explain.inputs.subjects import pick, subjects_in
from scalegate.explain.plan.question import Question
from scalegate.explain.status.report import statuses
from scalegate.explain.why.explainer import Explainer
from scalegate.manifests.enabling.objects import disable, enable
from scalegate.manifests.kueue_config import read_kueue_config
from scalegate.manifests.shipping.bundle import config_map
from scalegate.model.cost_rules import KueueConfig
from scalegate.simulation.answer.answering import answer
from scalegate.simulation.answer.report import check_writable, write_report
from scalegate.simulation.question.asking import ask
from scalegate.simulation.question.variants import Changes

__all__ = ["FieldError", "UserError", "config_map", "disable", "enable", "plan", "simulate", "status", "why"]

_File = str | os.PathLike[str]
_Files = _File | Iterable[_File]


def status(files: _Files, *, namespace: str | None = None) -> dict[str, Any]:
    snapshot = _read(files, namespace, None)
    subjects = [s for s in subjects_in(snapshot) if namespace in (None, s.entry.namespace) and not s.finished]
    found = statuses(snapshot, subjects, time.time())
    _warn_of_bad(snapshot)
    return {"items": [each.to_json() for each in found]}


def why(
    files: _Files, name: str | None = None, *, namespace: str | None = None, kueue_config: _File | None = None
) -> dict[str, Any]:
    snapshot = _read(files, namespace, kueue_config)
    subject = pick(snapshot, subjects_in(snapshot), name, namespace)
    _warn_of_bad(snapshot)
    return Explainer(snapshot, subject, time.time()).explain().to_json()


def plan(
    files: _Files,
    name: str | None = None,
    *,
    replicas: Mapping[str, int | str] | None = None,
    quotas: Mapping[str, int | str] | None = None,
    moves: Mapping[str, int | str] | None = None,
    namespace: str | None = None,
    kueue_config: _File | None = None,
) -> dict[str, Any]:
    """`replicas`, `quotas` and `moves` hold what `--replicas`, `--set` and `--move` take."""
    snapshot = _read(files, namespace, kueue_config)
    texts = ([f"{key}={value}" for key, value in (each or {}).items()] for each in (replicas, quotas, moves))
    question = Question(snapshot, name, namespace, *texts)
    _warn_of_bad(snapshot)
    return question.reply().to_json()


def simulate(
    files: _Files = (),
    *,
    trace: _File | None = None,
    scenario: _File | None = None,
    quotas: Mapping[str, int | str] | None = None,
    moves: Mapping[str, int | str] | None = None,
    compare_stock: bool = False,
    prices: _File | None = None,
    pod_start: float | None = None,
    report: _File | None = None,
    namespace: str | None = None,
    kueue_config: _File | None = None,
) -> dict[str, Any]:
    """`quotas` and `moves` hold what `--set` and `--move` take. `pod_start` is in seconds."""
    if report:
        check_writable(Path(report))
    question = ask(
        _paths(files),
        trace=os.fspath(trace) if trace else None,
        scenario=os.fspath(scenario) if scenario else None,
        changes=Changes(settings=_texts(quotas), moves=_texts(moves), compare_stock=compare_stock),
        prices=os.fspath(prices) if prices else None,
        pod_start=pod_start,
        namespace=namespace,
        config=_config(kueue_config),
    )
    found = answer(question)
    if report:
        write_report(found, Path(report))
    return found.result.to_json()


def _read(files: _Files, namespace: str | None, kueue_config: _File | None) -> Snapshot:
    return from_files(_paths(files), namespace, _config(kueue_config))


def _paths(files: _Files) -> list[str]:
    return [os.fspath(each) for each in ([files] if isinstance(files, str | os.PathLike) else files)]


def _config(path: _File | None) -> KueueConfig | None:
    return read_kueue_config(Path(path)) if path else None


def _texts(values: Mapping[str, int | str] | None) -> list[str]:
    return [f"{key}={value}" for key, value in (values or {}).items()]


def _warn_of_bad(snapshot: Snapshot) -> None:
    for entry, error in snapshot.bad:
        warnings.warn(f"left out {entry}: {error}", stacklevel=3)
