import copy
import random

import pytest

from scalegate.manifests.text.editing import rewrite
from scalegate.manifests.text.syntax import parse_yaml
from tests.support.manifests import SAMPLE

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


def change(target, rng):
    new = copy.deepcopy(rng.choice([1, "no", "two\nlines\n", {}, {"name": "n", "k": [1]}, None]))
    keys = list(target) if isinstance(target, dict) else list(range(len(target)))
    if keys and rng.random() < 0.3:
        del target[rng.choice(keys)]
    elif keys and rng.random() < 0.5:
        target[rng.choice(keys)] = new
    elif isinstance(target, dict):
        target["new"] = new
    else:
        target.insert(rng.randint(0, len(target)), new)


def test_random_changes_are_made_in_place():
    text = SAMPLE.read_text().split("---\n")[1]
    for seed in range(300):
        rng, value = random.Random(seed), parse_yaml(text).value
        for _ in range(rng.randint(1, 4)):
            change(rng.choice(list(collections_in(value))), rng)
        edited = rewrite(text, value)
        assert edited is not None, seed
        assert parse_yaml(edited).value == value, seed
