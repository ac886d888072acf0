"""Each fault strikes once. `Chaos.settle` holds the invariants, and tests/soak goes on for long."""

import pytest

from tests.support.backend import setting
from tests.support.chaos import Chaos
from tests.support.faults import DISRUPTIVE, LOCAL
from tests.support.scene import LiveScene

pytestmark = pytest.mark.sandbox_only

SEED = int(setting("SEED", "1"))


@pytest.fixture(scope="module")
def chaos(backend, tmp_path_factory):
    with LiveScene(backend) as scene, Chaos(scene, tmp_path_factory.mktemp("chaos"), SEED) as chaos:
        yield chaos


@pytest.mark.parametrize(
    "fault", [*LOCAL, *(pytest.param(each, marks=pytest.mark.disruptive) for each in DISRUPTIVE)]
)
def test_no_harm_is_done_and_the_gates_come_right(chaos, fault):
    chaos.random.seed(f"{SEED} {fault.__name__}")
    fault(chaos)
    chaos.settle()
