import copy
import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.manifests.text.editing import rewrite
from scalegate.manifests.text.syntax import parse_yaml
from tests.support.manifests import SAMPLE
from tests.support.seeded import seeded

CASES = {
    "a new key follows the comments under the last": (
        "a:\n    b: 1 # one\n    # c: 2\n# about d\n",
        "a:\n    b: 1 # one\n    # c: 2\nd: 1\n# about d\n",
    ),
    "a changed value keeps its comment": ("a: 1  # why\nb: 'x'\n", "a: 2  # why\nb: 'x'\n"),
    "null becomes a mapping": ("a:  # none\nb: 1\n", "a:  # none\n  c: 1\nb: 1\n"),
    "a mapping becomes null": ("a:  # none\n  c: 1 # c\nb: 1\n", "a: null  # none\nb: 1\n"),
    "after a block of text": ("a: |+\n  x\n\n", "a: |+\n  x\n\nb: 1\n"),
    "flow grows": ("a: {b: [x,  z]} # c\n", "a: {b: [x,  z, w], c: 1} # c\n"),
    "flow shrinks": ("{a: 1, b:  2, c: 3}\n", "{b:  2}\n"),
    "an item in the middle": ("- name: a\n# b\n-   name: c\n", "- name: a\n# b\n- name: b\n-   name: c\n"),
    "the key beside the dash goes": ("- a: 1\n  b: 2\n", "- b: 2\n"),
    "an alias follows its anchor": ("a: &x\n  k: 1\nb: *x\n", "a: &x\n  k: 1\n  l: 2\nb: *x\n"),
    "an alias keeps the old value": ("a: &x\n  k: 1\nb: *x\n", "a: &x\n  k: 1\n  l: 2\nb:\n  k: 1\n"),
    "an anchor that goes": ("a: &x 1\nb: *x\n", "b: 1\n"),
    "a merge is overridden": ("a: &x {k: 1}\nb:\n  <<: *x\n", "a: &x {k: 1}\nb:\n  <<: *x\n  k: 2\n"),
    "a merge would bring too much": ("a: &x {k: 1}\nb:\n  <<: *x\n", "a: &x {k: 1, l: 2}\nb:\n  k: 1\n"),
}


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=list(CASES))
def test_rewrite(before, after):
    assert rewrite(before, parse_yaml(after).value) == after


def collections_in(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from collections_in(child)


VALUES = st.sampled_from([1, "no", "two\nlines\n", {}, {"name": "n", "k": [1]}, None])


def change(target, draw):
    new = copy.deepcopy(draw(VALUES))
    keys = list(target) if isinstance(target, dict) else list(range(len(target)))
    kind = draw(st.sampled_from(["add", "replace", "delete"])) if keys else "add"
    if kind == "delete":
        del target[draw(st.sampled_from(keys))]
    elif kind == "replace":
        target[draw(st.sampled_from(keys))] = new
    elif isinstance(target, dict):
        target["new"] = new
    else:
        target.insert(draw(st.integers(0, len(target))), new)


@functools.cache
def sample():
    text = SAMPLE.read_text().split("---\n")[1]
    return text, parse_yaml(text).value


@seeded(300)
@given(st.data(), st.integers(1, 4))
def test_random_changes_are_made_in_place(data, changes):
    text, value = copy.deepcopy(sample())
    for _ in range(changes):
        targets = list(collections_in(value))
        change(targets[data.draw(st.integers(0, len(targets) - 1))], data.draw)
    edited = rewrite(text, value)
    assert edited is not None
    assert parse_yaml(edited).value == value
