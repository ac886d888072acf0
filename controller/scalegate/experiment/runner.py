"""Plays an experiment. All variants take each step together, so that they share one time axis."""

import contextlib
import importlib.metadata
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from scalegate import __version__
from scalegate.contract.times import format_time
from scalegate.experiment.describing import describe, describe_limits
from scalegate.experiment.inputs import priorities
from scalegate.experiment.measures import measure, time_to_capacity
from scalegate.experiment.result import Outcome, Result, StepRecord, VariantRecord
from scalegate.experiment.scratch import Scratch
from scalegate.experiment.timeline import Experiment
from scalegate.experiment.variant_run import VariantRun
from scalegate.kube.client import Client
from scalegate.operator.installation import require_apis
from scalegate.sandbox.controller import ControllerProcess

_PAUSE = 0.3
# A step that is still changing this long after its longest timer is given up as unsettled.
_RESTLESS = 180.0


class Progress(Protocol):
    def say(self, line: str) -> None:
        """A milestone."""

    def waiting(self, what: str) -> None:
        """Called after every look."""


def play(
    experiment: Experiment,
    kubeconfig: Path,
    context: str | None,
    progress: Progress,
    as_user: str | None = None,
    as_groups: Sequence[str] | None = None,
) -> Result:
    client = Client(kubeconfig, context, as_user=as_user, as_groups=as_groups)
    require_apis(client)
    with Scratch(client) as scratch, contextlib.ExitStack() as stack:
        stack.callback(progress.say, "Cleaning up")
        progress.say(f"Creating copies of the manifests, labelled {scratch.selector}")
        runs = [VariantRun(scratch, experiment, index) for index in range(len(experiment.scenario.variants))]
        for run in runs:
            stack.callback(run.stop)
            run.create_queues()
        controller = None
        if namespaces := [name for run in runs if run.variant.scalegate for name in run.namespaces]:
            flags = [f"--namespace={','.join(namespaces)}", f"--selector={scratch.selector}"]
            flags += [f"--idle-grace={experiment.scenario.timers.idle_grace:f}s"]
            if seconds := experiment.scenario.timers.unschedulable_after:
                flags += [f"--unschedulable-after={seconds:f}s"]
            if seconds := experiment.scenario.timers.steady_room:
                flags += [f"--steady-room={seconds:f}s"]
            if seconds := experiment.scenario.timers.retry_after:
                flags += [f"--retry-after={seconds:f}s"]
            flags += [f"--context={context}"] if context else []
            flags += [f"--as={as_user}"] if as_user else []
            flags += [f"--as-group={group}" for group in as_groups or ()]
            controller = stack.enter_context(_controller(kubeconfig, flags))
        for run in runs:
            run.create_clusters()
        player = _Player(experiment, runs, controller, progress)
        stack.enter_context(_Faults(player.note))
        return player.play(client)


class _Faults(logging.Handler):
    """Keeps the autoscalers' logs off the terminal. A fault becomes a note, since it can skew the result."""

    _LEVELS = (
        ("ray", logging.ERROR),
        ("scalegate.autoscaler", logging.WARNING),
        ("scalegate", logging.ERROR),
    )

    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note
        self._left = 5

    def __enter__(self) -> None:
        for name, level in self._LEVELS:
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [self], False
            logger.setLevel(level)

    def __exit__(self, *_: object) -> None:
        self._left = 0

    def emit(self, record: logging.LogRecord) -> None:
        text = " ".join(record.getMessage().split())[:300]
        if self._left and " answered 404 " not in text:  # an idle cluster is deleted under its autoscaler
            self._left -= 1
            self._note(f"an autoscaler reported: {text}")


@contextlib.contextmanager
def _controller(kubeconfig: Path, flags: Sequence[str]) -> Iterator[ControllerProcess]:
    """Its log stays only if the controller has failed."""
    with tempfile.NamedTemporaryFile(prefix="scalegate-controller-", suffix=".log", delete=False) as file:
        log = Path(file.name)
    controller = ControllerProcess(kubeconfig, log, "--log-format=text", *flags)
    try:
        yield controller
    finally:
        if controller.process.poll() is None:
            log.unlink()
        controller.kill()


class _Player:
    def __init__(
        self,
        experiment: Experiment,
        runs: Sequence[VariantRun],
        controller: ControllerProcess | None,
        progress: Progress,
    ) -> None:
        self._experiment = experiment
        self._runs = runs
        self._controller = controller
        self._controller_ready = controller is None
        self._progress = progress
        self._notes = list(experiment.inputs.notes)

    def play(self, client: Client) -> Result:
        scenario = self._experiment.scenario
        self._settle(None, 0)
        for run in self._runs:
            self.note(*run.check_start())
        started_at, began = time.time(), time.monotonic()
        steps: list[StepRecord] = []
        outcomes: list[list[Outcome]] = [[] for _ in self._runs]
        for number, step in enumerate(scenario.steps, 1):
            self._progress.say(f"[{number}/{len(scenario.steps)}] {step.name}")
            start = steps[-1].end if steps else 0
            self._together(VariantRun.apply, step, start)
            self._settle(began, step.hold)
            end = round(time.monotonic() - began, 2)
            steps.append(StepRecord(name=str(step.name), changes=describe(step), start=start, end=end))
            for run, own in zip(self._runs, outcomes, strict=True):
                own.append(self._outcome(run, steps[-1]))

        ranks = {name: priorities(each.obj) for name, each in self._experiment.inputs.clusters.items()}
        return Result(
            title=scenario.title,
            started_at=format_time(started_at),
            seconds=steps[-1].end,
            versions={
                "scalegate": __version__,
                "ray": importlib.metadata.version("ray"),
                "kubernetes": client.request("GET", "/version")["gitVersion"],
            },
            timers=scenario.timers.model_dump(by_alias=True, exclude_none=True),
            notes=self._notes,
            priorities=ranks,
            steps=steps,
            variants=[
                VariantRecord(
                    name=run.variant.name,
                    scalegate=run.variant.scalegate,
                    changes=describe_limits(run.variant),
                    measures=measure(run.samples, own, ranks, steps[-1].end),
                    outcomes=own,
                    samples=run.samples,
                )
                for run, own in zip(self._runs, outcomes, strict=True)
            ],
        )

    def _outcome(self, run: VariantRun, step: StepRecord) -> Outcome:
        self.note(*(f"{run.variant.name}, at the end of {step.name}: {each}" for each in run.remarks()))
        seconds = time_to_capacity(run.samples, step.start, step.end)
        return Outcome(
            settled=not run.awaited,
            time_to_capacity=seconds,
            clusters=run.samples[-1].clusters,
            preemptions=run.preemptions(),
        )

    def note(self, *notes: str) -> None:
        for note in notes:
            if note not in self._notes:
                self._notes.append(note)
                self._progress.say(f"note: {note}")

    def _together(self, method: Callable[..., None], *args: object) -> None:
        """So that no variant is always the later one. All have ended when this returns or raises."""
        with ThreadPoolExecutor(len(self._runs)) as pool:
            list(pool.map(lambda run: method(run, *args), self._runs))

    def _settle(self, began: float | None, hold: float) -> None:
        start = time.monotonic()
        while True:
            if self._controller:
                self._controller.check()
                self._controller_ready = self._controller_ready or self._controller.is_ready()
            looked_at = time.monotonic()
            self._together(VariantRun.look, began)
            awaited = [run.awaited for run in self._runs if run.awaited]
            awaited += [] if self._controller_ready else ["the controller"]
            waited = time.monotonic() - start
            if waited > hold + max(run.patience for run in self._runs) + _RESTLESS:
                return
            if waited >= hold and not awaited:
                return
            self._progress.waiting(awaited[0] if awaited else "the step's hold to end")
            time.sleep(max(_PAUSE, (time.monotonic() - looked_at) / 2))  # spare a slow API server
