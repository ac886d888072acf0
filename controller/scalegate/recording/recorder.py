"""Runs a recording: the watches feed the tracker, and the folder is saved as it goes."""

import functools
import queue
import shlex
import threading
import time
from collections.abc import Callable
from pathlib import Path

from scalegate.contract.times import format_duration, format_time
from scalegate.errors import UserError
from scalegate.explain.inputs.live import readable
from scalegate.kube import kinds
from scalegate.kube.client import Client
from scalegate.recording.events import Event, Lost
from scalegate.recording.folder import Folder
from scalegate.recording.output import Output
from scalegate.recording.state import State
from scalegate.recording.tracker import Tracker
from scalegate.recording.watches import WATCHED, Watch, check_rights
from scalegate.traces.rows import MAX_BYTES, MAX_ROWS

UNSEEN = (
    "Ray's tasks and actors: a worker counts as full from its start until one idle timeout before its end",
    "work on a head, and demand for which Ray makes no pod, as when every group is gated or at maxReplicas",
    "nodes and stock-outs, Kueue's configuration, and later edits to a Ray object",
    "what comes and goes while the recorder is stopped or the API server is down; the trace marks each gap",
)

_SAVE_EVERY = 2.0
_BYTES_PER_SECOND = 100_000  # a large fleet is saved less often
_MOST_WAITING = 1000  # events; the watches then wait for the tracker


class Recorder:
    def __init__(
        self, client: Client, namespace: str | None, path: Path, tell: Callable[[str], None]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._folder = Folder(path)
        self._tell = tell
        self._warn = functools.lru_cache(1000)(lambda text: tell(f"warning: {text}"))  # each one once
        self._watches = [Watch(client, kind, namespace) for kind in WATCHED]
        self._events: queue.Queue[Event] = queue.Queue(_MOST_WAITING)

    def run(self, stop: threading.Event, seconds: float | None = None) -> None:
        """Until `stop` is set, or for `seconds`."""
        system = readable(self._client, kinds.NAMESPACE, None, fields="metadata.name=kube-system")
        check_rights(self._watches)
        with self._folder as folder:
            resumed = folder.last is not None
            cluster = system[0]["metadata"]["uid"] if system else ""
            state = folder.begin(cluster, self._namespace, time.time())
            output = Output(folder.manifests)
            tracker = Tracker(state, output, self._warn)
            self._greet(state, resumed)
            stopped = state.until
            for watch in self._watches if resumed else ():
                tracker.take(Lost(watch.kind.name, stopped, "the recorder was not running", time.time()))
            for watch in self._watches:
                for event in watch.listing():
                    tracker.take(event)
            try:
                self._follow(tracker, output, stop, time.monotonic() + (seconds or float("inf")))
            finally:
                stop.set()
            self._sum_up(state)

    def _follow(self, tracker: Tracker, output: Output, stop: threading.Event, deadline: float) -> None:
        threads = [
            threading.Thread(
                target=each.follow, args=(self._events.put, stop), name=each.kind.plural, daemon=True
            )
            for each in self._watches
        ]
        for thread in threads:
            thread.start()
        while True:
            self._save(tracker, output)
            pause = max(_SAVE_EVERY, self._folder.written / _BYTES_PER_SECOND)
            self._take_until(tracker, min(time.monotonic() + pause, deadline), stop)
            # A trace that silently lacked one kind would be worse than one that ends here.
            dead = [thread.name for thread in threads if not thread.is_alive()]
            if stop.is_set() or time.monotonic() >= deadline:
                self._save(tracker, output)
                return
            if dead:
                raise UserError(f"the watch of {dead[0]} has failed; start the recorder again")

    def _take_until(self, tracker: Tracker, deadline: float, stop: threading.Event) -> None:
        while not stop.is_set() and time.monotonic() < deadline:
            try:
                event = self._events.get(timeout=0.2)
            except queue.Empty:
                continue
            before = tracker.state.gap
            tracker.take(event)
            if tracker.state.gap and not before:
                self._tell(f"warning: a gap begins, since {tracker.state.gap.reason}; trying again")
            elif before and not tracker.state.gap:
                self._tell(f"The gap has ended after {format_duration(event.at - before.since)}.")

    def _save(self, tracker: Tracker, output: Output) -> None:
        tracker.settle(time.time() if self._events.empty() else tracker.state.until)
        self._folder.save(output, tracker.open_rows())
        last = self._folder.last
        if last and (last.rows > 0.9 * MAX_ROWS or last.most_bytes > 0.9 * MAX_BYTES):
            self._warn("the trace is nearly as large as simulate takes; go on in a new folder")

    def _greet(self, state: State, resumed: bool) -> None:
        scope = f"namespace {self._namespace}" if self._namespace else "all namespaces"
        since = f", going on from {format_time(state.until)}" if resumed else ""
        self._tell(f"Recording {scope} into {self._folder.path}{since}. Ctrl-C stops it. It cannot see:")
        elsewhere = ["other namespaces, though their work may use the same quota; -A records them all"]
        for each in (*(elsewhere if self._namespace else ()), *UNSEEN):
            self._tell(f"- {each}")

    def _sum_up(self, state: State) -> None:
        folder = self._folder
        command = ["scalegate", "simulate", "-f", str(folder.manifests), "--trace", str(folder.trace)]
        if state.pod_starts:
            command += ["--pod-start", f"{state.pod_start_seconds / state.pod_starts:.1f}s"]
        self._tell(f"Recorded {format_duration(state.until - state.started)}. To replay it:")
        self._tell(shlex.join(command))
