"""The answer as one HTML page."""

import os
from pathlib import Path

from scalegate import __version__
from scalegate.charts.page import Cell, Panels, Table, render_page
from scalegate.contract.times import format_duration
from scalegate.errors import UserError
from scalegate.simulation.answer import ranking, summary
from scalegate.simulation.answer.answering import Answer
from scalegate.simulation.answer.plots import Plots
from scalegate.simulation.answer.result import Result

# Each is a queue in one variant. This keeps the page near a megabyte.
_MOST_QUEUE_PANELS = 120
_MOST_OPEN = 4  # with more queues, only those that a variant changes are unfolded


def check_writable(path: Path) -> None:
    """Before the replay, so that nobody waits for nothing."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report writes HTML; name the file {path.stem or 'report'}.html")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"cannot write in {path.parent}; make that folder, or choose another --report")


def write_report(answer: Answer, path: Path) -> None:
    try:
        path.write_text(render(answer), encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; choose another --report") from None


def render(answer: Answer) -> str:
    result, plots = answer.result, Plots(answer)
    queues = ranking.ranked_queues(result)
    drawn = queues[: _MOST_QUEUE_PANELS // len(result.variants)]
    return render_page(
        "simulation/answer/report.jinja",
        title=result.title,
        result=result,
        version=__version__,
        period=summary.period(result),
        column=format_duration(plots.step),
        comparison=summary.comparison(result),
        use=[plots.use([slot]) for slot in ranking.headline_slots(result)],
        waiting=plots.waiting(),
        endings=summary.endings(result),
        flavors=_grouped(summary.by_flavor(result, ranking.ranked_flavors(result))),
        queues=_grouped(summary.by_queue(result, queues)),
        queue_plots={name: _queue_plots(result, plots, name) for name in drawn},
        opened=queues if len(queues) <= _MOST_OPEN else ranking.changed_queues(result),
        undrawn=len(queues) - len(drawn),
    )


def _grouped(table: list[list[str]]) -> Table:
    """A name stands once, beside its first variant."""
    names = [row[0] for row in table]
    return [
        [Cell(name, style="again" if name == before else ""), *map(Cell, row[1:])]
        for before, name, row in zip([None, *names], names, table, strict=False)
    ]


def _queue_plots(result: Result, plots: Plots, name: str) -> list[Panels]:
    every = [each.queues[name] for each in result.variants]
    slots = ranking.leading_slots(every)
    resources = dict.fromkeys(resource for _, resource in slots)
    use = [plots.use([slot for slot in slots if slot[1] == each], name) for each in resources]
    return [*use, plots.waiting(name)] if any(each.items for each in every) else use
