"""A Ray driver in a head pod that does what it is told, one expression at a time."""

import collections
import contextlib
import json
import queue
import subprocess
import threading
from typing import Any, Self

from scalegate.errors import UserError
from scalegate.sandbox.backend import Backend

_PATIENCE = 180
_ANSWER = "answer: "

_PROGRAM = f"""
import json, os, sys, threading, time
import ray

@ray.remote(num_cpus=1)
class Worker:
    def group(self):
        return os.environ["RAY_NODE_TYPE_NAME"]

actors = []

def add(count, **options):
    for _ in range(count):
        actor = Worker.options(**options).remote()
        actors.append((actor, actor.group.remote()))

def answers():
    # Each is asked anew. Ray does not restart them, so this raises if one has been lost.
    started = [actor for actor, first in actors if ray.wait([first], timeout=0)[0]]
    return ray.get([actor.group.remote() for actor in started])

@ray.remote(num_cpus=1, max_retries=0)
def task():
    time.sleep(1)
    return os.environ["RAY_NODE_TYPE_NAME"]

ran = []

def run_tasks():
    # One after the other. A failure ends them, and is the last entry.
    try:
        while not ray.available_resources().get("CPU"):  # or Ray might add a worker for them
            time.sleep(0.1)
        while True:
            ran.append(ray.get(task.remote()))
    except Exception as error:
        ran.append(repr(error))

ray.init("auto", log_to_driver=False, logging_level="ERROR")
for line in sys.stdin:
    print("\\n{_ANSWER}" + json.dumps(eval(line), default=repr))
"""


class Driver:
    """A context manager. Its actors take one CPU each."""

    def __init__(self, backend: Backend, namespace: str, head: str) -> None:
        argv = ["python", "-u", "-c", _PROGRAM]
        self._process = backend.exec(namespace, head, argv, stderr=subprocess.STDOUT, start_new_session=True)
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._said = collections.deque(["no output"], maxlen=3)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()
            self._reader.join(10)

    def _read(self) -> None:
        for line in self._process.stdout or ():
            if line.startswith(_ANSWER):
                self._answers.put(line.removeprefix(_ANSWER))
            elif line.strip():
                self._said.append(line.strip()[:300])
        self._answers.put(None)

    def evaluate(self, expression: str) -> Any:
        """In the driver, where `ray`, `actors` and `add` are at hand."""
        with contextlib.suppress(BrokenPipeError):
            print(expression, file=self._process.stdin, flush=True)
        try:
            answer = self._answers.get(timeout=_PATIENCE)
        except queue.Empty:
            raise UserError(f"the Ray driver did not answer in {_PATIENCE} s") from None
        if answer is None:
            raise UserError(f"the Ray driver has ended ({' '.join(self._said)})")
        return json.loads(answer)

    def add_actors(self, count: int) -> None:
        self.evaluate(f"add({count})")

    def swap_newest_actor_for_tasks(self) -> None:
        self.evaluate("ray.kill(actors.pop()[0]), threading.Thread(target=run_tasks, daemon=True).start()")

    def tasks(self) -> list[str]:
        """The group of each task that has finished."""
        return list(self.evaluate("ran"))

    def answers(self) -> dict[str, int]:
        """The actors that answer, by worker group. Raises if any has died."""
        return dict(collections.Counter(self.evaluate("answers()")))
