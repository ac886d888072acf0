"""docs/tutorial.md, run as it is written: every command after a `$`, and the output that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.sandbox.programs import tool
from scalegate.sandbox.waiting import Unmet, wait_for

ROOT = Path(__file__).parents[2]
# These change nothing, so a reader who is too quick would simply run them again.
LOOKS = ("scalegate status", "scalegate why", "scalegate doctor", "kubectl get", "kubectl events")
TIMES = r"\d{4}-\d\d-\d\dT[\d:]+Z|\b(?:\d+[hms])+\b"


def steps_in(text):
    blocks = re.findall(r"^```console\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [step.split("\n", 1) for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]


def matches(shown, output):
    """`...` stands for any text. Times, the widths of columns and line breaks may differ."""

    def plain(text):
        return " ".join(re.sub(TIMES, "TIME", text).split())

    return re.fullmatch(".*".join(re.escape(plain(part)) for part in shown.split("...")), plain(output))


def follow(command, shown, env):
    outputs = []

    def is_as_shown():
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-c", command], cwd=ROOT, env=env, **merged)
        outputs.append(done.stdout)
        return done.returncode == 0 and matches(shown, done.stdout)

    try:
        as_shown = wait_for(is_as_shown, command, 30) if command.startswith(LOOKS) else is_as_shown()
    except Unmet:
        as_shown = False
    assert as_shown, f"$ {command}\n{outputs[-1]}\nThe page shows:\n{shown}"


def test_other_words_or_counts_do_not_match():
    shown = "gated at 2 replicas for 20s.\n...\nDone ...\n"
    assert matches(shown, "gated at 2   replicas for 1m3s.\nmore\nDone now")
    assert not matches(shown, "gated at 3 replicas for 20s.\nDone")
    assert not matches(shown, "warning\ngated at 2 replicas for 20s.\nDone")


@pytest.mark.live_ray
@pytest.mark.sandbox_only
def test_a_reader_sees_what_the_page_shows(backend):
    folders = [Path(sys.executable).parent, tool("kubectl").parent, tool("helm").parent, os.environ["PATH"]]
    env = os.environ | {"KUBECONFIG": str(backend.kubeconfig), "PATH": os.pathsep.join(map(str, folders))}
    lesson, clean_up = map(steps_in, (ROOT / "docs/tutorial.md").read_text().split("\n## Clean up\n"))
    assert lesson
    assert clean_up
    try:
        for command, shown in lesson:
            follow(command, shown, env)
    except BaseException:
        subprocess.run(["bash", "-c", "\n".join(command for command, _ in clean_up)], cwd=ROOT, env=env)
        raise
    for command, shown in clean_up:
        follow(command, shown, env)
