"""A report as one HTML page, with no script and nothing to fetch. Templates escape every text."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2


@dataclass(frozen=True)
class Cell:
    text: str  # it may have several lines
    details: Sequence[str] = ()  # small lines below it
    style: str = ""  # a class of page.css, for the details if there are any


Table = Sequence[Sequence[Cell | str]]  # the first row and the first column are headings


@dataclass(frozen=True)
class Panels:
    """The same chart for each variant, side by side."""

    heading: str
    legend: Sequence[tuple[str, str]]  # a name, and its class of charts.css
    charts: Sequence[tuple[str, str]]  # a variant's name, and what `Chart.svg` gives


def render_page(template: str, **values: object) -> str:
    """`template` is a path in the package. It extends charts/page.jinja."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("scalegate", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(template).render(values)
