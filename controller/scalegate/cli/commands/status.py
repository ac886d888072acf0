"""`scalegate status`."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.sources import Source, warn_of
from scalegate.contract.fields import MAX_INT32
from scalegate.contract.times import format_duration
from scalegate.errors import UserError

if TYPE_CHECKING:
    from scalegate.explain.status.report import GroupStatus, Status

_PAUSE = 2.0
_COUNTS = ["WANTED", "ADMITTED", "SCHEDULED", "RUNNING"]
_HEADER = ["NAME", "GROUP", "PRIORITY", *_COUNTS, "ALLOWED", "REASON", "GATED", "RETRY", "IDLE"]
_WIDE = ["MIN", "MAX", "CLUSTERQUEUE", "LAST FALLBACK", "FALLBACK", "BUSY WITH", "SETTINGS"]


def command(
    name: Annotated[str | None, typer.Argument(help="Only this RayCluster, RayJob or RayService.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on printing what changes.")] = False,
    files: Annotated[list[str] | None, FILES] = None,
    output: out.Output = out.Format.TABLE,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Show the clusters' replicas, gates and idle timers."""
    from scalegate.explain.inputs.subjects import pick, subjects_in
    from scalegate.explain.status.report import statuses

    if watch and files:
        raise UserError("--watch needs a live cluster; leave out -f")
    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups, name)

    def look(first: bool = False) -> list["Status"]:
        snapshot = source.read()
        subjects = [
            each for each in subjects_in(snapshot) if source.namespace in (None, each.entry.namespace)
        ]
        if name and first:
            chosen.append(pick(snapshot, subjects, name, source.namespace).reference())
        subjects = [each for each in subjects if (each.reference() in chosen if name else not each.finished)]
        found = statuses(snapshot, subjects, time.time())
        warn_of(snapshot.bad if first else ())
        return found

    chosen: list[dict[str, str]] = []
    found = look(first=True)
    printer = _Printer(output, with_namespace=source.namespace is None)
    if not found:
        out.tell(f"No Ray clusters in {source}.")
    if watch:
        _watch(found, look, printer)
    elif not out.print_data(output, {"items": [each.to_json() for each in found]}):
        printer.rows(found)


class _Printer:
    def __init__(self, output: out.Format, with_namespace: bool) -> None:
        self.output = output
        self._first = 0 if with_namespace else 1
        self._last = None if output is out.Format.WIDE else 1 + len(_HEADER)
        self._widest: list[out.Row] = []

    def rows(self, found: list["Status"]) -> None:
        """Later rows line up with the first table, and repeat no header."""
        now = time.time()
        rows: list[out.Row] = [row for status in found for row in _rows(status, now)]
        if rows:
            rows = rows if self._widest else [["NAMESPACE", *_HEADER, *_WIDE], *rows]
            lines = out.table(row[self._first : self._last] for row in [*self._widest, *rows])
            out.say("\n".join(lines[len(self._widest) :]))
            self._widest = self._widest or rows
        for status in found:
            for note in status.notes():  # on standard error, so that a pipe gets the table alone
                out.tell(f"{status.subject.entry.title}: {note}")


def _watch(found: list["Status"], look: Callable[[], list["Status"]], printer: _Printer) -> None:
    from scalegate.kube.client import ApiError

    known: dict[tuple[str, str], object] = {}
    failing = False
    while True:
        current = {(each.subject.entry.title, each.subject.cluster.name): each for each in found}
        changed = [each for key, each in current.items() if known.get(key) != each.to_json()]
        for title in {title for title, _ in known} - {title for title, _ in current}:
            out.tell(f"{title} is gone.")
        known = {key: each.to_json() for key, each in current.items()}
        if printer.output in (out.Format.TABLE, out.Format.WIDE):
            printer.rows(changed)
        for each in changed:
            if printer.output is out.Format.YAML:
                out.say("---")
            out.print_data(printer.output, each.to_json())
        time.sleep(_PAUSE)
        try:
            found, failing = look(), False
        except ApiError as error:
            if not error.transient:
                raise
            if not failing:
                out.tell(f"warning: {error}")
            failing = True


def _rows(status: "Status", now: float) -> Iterator[out.Row]:
    from scalegate.explain.status.idleness import idle_cell
    from scalegate.explain.status.settings import settings_cell

    entry, idle = status.subject.entry, idle_cell(status.idle, status.subject.cluster, now)
    start = [
        entry.namespace,
        entry.name if entry.kind == "RayCluster" else f"{entry.kind.lower()}/{entry.name}",
    ]
    end = [status.fallback, status.idle.detail if status.idle.state == "busy" else None]
    end.append(settings_cell(status.subject.cluster))
    for each in status.groups:
        group, last = each.group, each.last_fallback
        counts = ["?" if count is None else count for count in (each.admitted, each.scheduled, each.running)]
        limits = [group.min_replicas, None if group.max_replicas == MAX_INT32 else group.max_replicas]
        fell_back = last and f"to {','.join(last.to)} {format_duration(now - last.at)} ago"
        first = [*start, group.name, group.priority, group.replicas, *counts, *_gate(each, now), idle]
        yield [*first, *limits, each.queue, fell_back, *end]
    if not status.groups:
        yield [*start, *[None] * 10, idle, *[None] * 4, *end]


def _gate(status: "GroupStatus", now: float) -> out.Row:
    gate = status.gate
    causes = gate.reasons if gate else [each.cause for each in status.limits]
    reasons = ",".join([*causes, *status.other_gates])
    if gate is None:
        return None, reasons, "by another" if status.other_gates else None, None
    retry = "now" if gate.probe else f"in {format_duration(gate.retry_at - now)}"
    return gate.allow, reasons, format_duration(now - gate.since), "overdue" if gate.is_stale(now) else retry
