"""The reference pages name everything that the code offers, and links lead somewhere."""

import re
from pathlib import Path

import pytest
import typer

from scalegate.cli.main import build_app
from scalegate.contract import names
from scalegate.operator.metrics import Metrics
from scalegate.policy import notices

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
COMMANDS = typer.main.get_command(build_app()).commands


def constants(module):
    return [value for name, value in vars(module).items() if name.isupper() and isinstance(value, str)]


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("reference", list(COMMANDS)),
        ("reference", [option.opts[0] for option in COMMANDS["run"].params]),
        ("reference", constants(notices)),
        ("reference", [name for name in constants(names) if "." in name.partition("/")[0] and "/" in name]),
        ("monitoring", [each.name for each in Metrics().registry.collect() if "scalegate" in each.name]),
    ],
    ids=["commands", "flags", "events", "annotations", "metrics"],
)
def test_the_reference_is_complete(page, words):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert words
    assert [word for word in words if not re.search(f"`{re.escape(word)}(_total)?`", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_in(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []
