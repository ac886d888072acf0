import pytest

from scalegate.errors import UserError
from scalegate.explain.plan.moves import parse_move, parse_move_sweep
from scalegate.explain.plan.moving import changes_of
from scalegate.explain.plan.quota_changes import parse_setting
from scalegate.model.view import View
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group
from tests.support.explain import GPU, anywhere, queue, ray

A100 = {"cpu": 96, "memory": "768Gi", GPU: 12}
EMPTY = dict.fromkeys(A100, 0)
PAIR = [*queue({"a100": A100}, "a"), *queue({"a100": EMPTY}, "b")]
TWO_TYPES = [*queue({"a100": A100, "t4": A100}, "a"), *queue({"a100": EMPTY}, "b")]
LENDS = [*queue({"a100": A100}, "a", lending={"a100": {GPU: 6}}, cohortName="lab"), *PAIR[4:]]


def apart(name, gpus, cpu=100):
    """GPUs in a resource group of their own."""
    *flavors, cluster_queue, local = queue({"a100": 0}, name)
    general = builders.resource_group({"system": {"cpu": cpu, "memory": "100Gi"}})
    a100 = {"name": "a100", "resources": [{"name": GPU, "nominalQuota": gpus}]}
    cluster_queue["spec"]["resourceGroups"] = [general, {"coveredResources": [GPU], "flavors": [a100]}]
    return [*flavors, cluster_queue, local]


def user(name, **size):
    return ray(anywhere("gpu", size=size | {GPU: 2}), Group("cpu", size={"cpu": 50}), name=name, queue=name)


def changes(objects, args):
    view = View()
    for each in objects:
        view.add(each)
    words = args.split()
    settings = [parse_setting(view, (), each) for each in words if ":" not in each and "/" in each]
    return changes_of(
        view, settings, [parse_move(view, each) for each in words if ":" in each or "/" not in each]
    )


# The input, the arguments of --move and --set, and then the GPUs, CPU and memory of a and of b.
CASES = {
    "the same share": (PAIR, "a:b=8", "4 8 32 64 256Gi 512Gi"),
    "by flavor": (TWO_TYPES, "a:b/a100=3", "9 3 72 24 576Gi 192Gi"),
    "by resource": (PAIR, f"a:b/{GPU}=12", "0 12 0 96 0 768Gi"),
    "in full": (TWO_TYPES, f"a:b/a100/{GPU}=3", "9 3 72 24 576Gi 192Gi"),
    "none": (PAIR, "a:b=0", "12 0"),
    "CPU goes alone": (PAIR, "a:b/a100/cpu=1.5", "94500m 1500m"),
    "a move of its own replaces the share": (PAIR, "a:b=6 a:b/a100/cpu=2", "6 6 384Gi 384Gi 94 2"),
    "in turn": (PAIR, "a:b=6 a:b=3", "3 9 24 72 192Gi 576Gi"),
    "after --set, rounded down": (PAIR, f"a/a100/{GPU}=7 a:b=1", "6 1 82286m 13714m 674085Mi 112347Mi"),
    "within the lending limit": (LENDS, "a:b=6", "6 6 48 48 384Gi 384Gi"),
    "with the limit lifted": (LENDS, f"a:b=12 a/a100/{GPU}.lendingLimit=none", "none 0 12 0 96 0 768Gi"),
    "by the taker's workers": (
        [*apart("a", 8), *apart("b", 0), user("a", cpu=2), user("b", cpu=6, memory="10Gi")],
        "a:b=4",
        "4 4 88 112 80Gi 120Gi",
    ),
    "or else by the giver's": (
        [*apart("a", 8), *apart("b", 0), user("a", cpu=2, memory="1Gi")],
        "a:b=4",
        "4 4 96 104 98Gi 102Gi",
    ),
    "at most what there is": (
        [*apart("a", 8, cpu=5), *apart("b", 0), user("b", cpu=6, memory="1Gi")],
        "a:b=4",
        "4 4 0 105 98Gi 102Gi",
    ),
    "with no worker to go by": ([*apart("a", 8), *apart("b", 0)], "a:b=4", "4 4"),
}


@pytest.mark.parametrize(("objects", "args", "want"), CASES.values(), ids=list(CASES))
def test_what_a_move_changes(objects, args, want):
    assert [figure.text(amount) for figure, amount in changes(objects, args).settings] == want.split()


def test_it_says_how_the_rest_was_worked_out():
    assert changes(PAIR, "a:b=8").notes == [
        "a gives b 8 nvidia.com/gpu of flavor a100.",
        "With them go 64 cpu, 512Gi memory: the same share (8 of 12) of what a has in that flavor.",
    ]
    by_workers = changes(*CASES["by the taker's workers"][:2]).notes[1]
    assert by_workers.endswith("memory of flavor system: what group gpu of default/b requests with so many.")
    assert "add --move a:b/FLAVOR/cpu=AMOUNT" in changes(*CASES["with no worker to go by"][:2]).notes[1]


ERRORS = {
    "no queues": (PAIR, "8", "write FROM:TO"),
    "no amount": (PAIR, "a:b=", "write FROM:TO"),
    "an unknown queue": (PAIR, "a:c=1", "there is no ClusterQueue c; write one such as a, b"),
    "one queue": (PAIR, "a:a=1", "the same queue"),
    "a sign": (PAIR, "a:b=-1", "swap the queues"),
    "a part of a GPU": (PAIR, "a:b=1.5", "whole units"),
    "no number": (PAIR, "a:b=many", "is not a quantity"),
    "a range": (PAIR, "a:b=0..4", "write one amount"),
    "too many": (PAIR, "a:b=13", "a has only 12 nvidia.com/gpu of flavor a100; move at most that"),
    "too many in all": (PAIR, "a:b=8 a:b=8", "a has only 4 "),
    "none to give": (PAIR, "b:a=1", "b has no nvidia.com/gpu to give"),
    "several flavors": (TWO_TYPES, "a:b=1", f"write one of a:b/a100/{GPU}, a:b/t4/{GPU}"),
    "the taker lacks it": (TWO_TYPES, "a:b/t4=1", "b has no nvidia.com/gpu of flavor t4; add that"),
    "an unknown flavor": (
        PAIR,
        "a:b/h100=1",
        f"no quota for h100; write what to move, such as a:b/a100/{GPU}",
    ),
    "no GPUs": (
        [*queue(name="a"), *queue(name="b")],
        "a:b/spot=1",
        "no GPUs of flavor spot; .* a:b/spot/cpu",
    ),
    "a lending limit": (LENDS, "a:b=8", f"would keep 4 .* add --set a/a100/{GPU}.lendingLimit=4, or =none"),
}


@pytest.mark.parametrize(("objects", "args", "message"), ERRORS.values(), ids=list(ERRORS))
def test_a_bad_move(objects, args, message):
    with pytest.raises(UserError, match=f"^--move .*{message}"):
        changes(objects, args)


@pytest.mark.parametrize(("text", "want"), [("0..8:4", [0, 4, 8]), ("1..3", [1, 2, 3]), ("2,8", [2, 8])])
def test_a_sweep(text, want):
    view = View()
    for each in PAIR:
        view.add(each)
    assert [each.amount for each in parse_move_sweep(view, f"a:b={text}")] == want
