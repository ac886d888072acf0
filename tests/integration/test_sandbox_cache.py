"""Filling the cache."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from scalegate.errors import UserError
from scalegate.sandbox.cache import cached


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGATE_CACHE", str(tmp_path))


def test_a_failed_build_says_why_and_leaves_nothing_to_the_next():
    failing = [sys.executable, "-c", "open('half', 'w'); exit('no such [package]')"]
    with pytest.raises(UserError, match=r"cannot get a thing \(no such \[package\]\)"):
        cached("thing", "a thing", lambda build: build.run(failing))

    folder = cached("thing", "a thing", lambda build: (build.folder / "whole").touch())
    assert [file.name for file in folder.glob("[!.]*")] == ["whole"]


def test_runs_at_the_same_time_build_once():
    together, builds = threading.Barrier(4), []

    def fill(build):
        builds.append(build.run([sys.executable, "-c", "open('whole', 'w')"]))

    def fetch(_):
        together.wait()
        return (cached("thing", "a thing", fill) / "whole").exists()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fetch, range(4)))
    assert len(builds) == 1
