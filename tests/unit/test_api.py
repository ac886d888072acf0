import json
import re
from pathlib import Path

import pytest

from scalegate import api
from tests.support.explain import data, queue, ray

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "python.md").read_text()


@pytest.fixture
def saved(tmp_path):
    def save(*objects):
        path = tmp_path / "all.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return path

    return save


def test_the_manuals_example_runs_and_its_table_is_the_api(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert sorted(re.findall(r"(?m)^\| `(\w+)", PAGE)) == api.__all__


def test_it_answers_as_the_commands_do(saved):
    path = saved(*queue(), api.enable(ray(enabled=False)))
    assert api.status(path) == data("status", "-f", path)
    assert api.why([str(path)], "ray") == data("why", "ray", "-f", path)
    planned = api.plan(path, replicas={"reserved": 5}, quotas={"reserved/cpu": 3})
    assert planned == data("plan", "-f", path, "--replicas=reserved=5", "--set=reserved/cpu=3")


def test_a_bad_neighbour_warns_and_a_bad_queue_raises(saved):
    with pytest.warns(UserWarning, match="left out .*RayCluster default/bad"):
        assert api.plan(saved(*queue(), ray(), ray(name="bad") | {"spec": 5}), "ray")["starts"]
    with pytest.raises(api.UserError, match=r"ClusterQueue main.*nominalQuota"):
        api.plan(saved(*queue({"reserved": "two"}), ray()))
