"""`scalegate simulate` from end to end, on traces whose answer can be worked out by hand.

A pod takes 30 s to start, and an idle worker stays for 60 s. Each loop of the autoscaler adds up to 5 s.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.generated_load import example_trace
from scalegate import api
from scalegate.kube import kinds
from scalegate.sandbox.builders import Group
from tests.support.explain import GPU, data, queue, ray, run
from tests.support.simulate import GROUPS, HEADER, WORKER, fleet, gpus, write
from tests.unit.experiment.test_results import tags

ROOT = Path(__file__).parents[3]
PRICES = f"""
currency: EUR
flavors:
  reserved: {{perHour: {{{GPU}: 1}}, paidWhenUnused: true}}
  spot: {{perHour: {{{GPU}: 3}}}}
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.yaml").write_text(PRICES)


def gpu_hours(variant):
    return [variant["resourceHours"][flavor][GPU] for flavor in ("reserved", "spot")]


def hours(*numbers):
    """With each worker's start and idle time."""
    return pytest.approx([each * (3600 + 100) / 3600 for each in numbers], rel=0.005)


def test_four_gpus_for_an_hour_under_three_quotas():
    flags = *write("600,3600,ray,4,1"), "--prices=p.yaml", "--move=other:main=2", "--compare-stock"
    answer = data("simulate", *flags)
    today, moved, stock = answer["variants"]

    assert [each["name"] for each in answer["variants"]] == ["today", "changed", "stock Ray"]
    assert (gpu_hours(today), gpu_hours(moved)) == (hours(2, 2), hours(4, 0))
    assert list(today["waitSeconds"]) == ["mean", "p50", "p95", "max"]
    assert 30 <= today["waitSeconds"]["p50"] <= today["waitSeconds"]["max"] <= 45
    assert stock["waitSeconds"]["max"] > 3600  # Ray waits an hour for the pods that Kueue holds back
    # All 6 reserved GPUs are paid for until the slowest variant ends.
    paid = 6 * answer["seconds"] / 3600
    assert today["cost"] == pytest.approx(paid + 3 * gpu_hours(today)[1], abs=0.01)
    assert moved["cost"] == pytest.approx(paid, abs=0.01)
    assert moved["queues"]["main"]["cost"] == pytest.approx(paid * 4 / 6, abs=0.01)
    assert "The cost leaves out the CPU-hours of flavor system" in answer["warnings"][0]
    assert answer == api.simulate(
        "fleet.json", trace="t.csv", prices="p.yaml", moves={"other:main": 2}, compare_stock=True
    )


def test_each_row_of_a_rayjob_is_a_job_of_its_own():
    (today,) = data("simulate", *write("0,3600,job,1,1", "0,3600,job,1,1"), "--pod-start=0s")["variants"]
    assert gpu_hours(today) == pytest.approx([2, 0], abs=0.01)
    assert (today["items"], today["cost"]) == (2, None)
    assert today["waitSeconds"]["max"] <= 10


def test_work_that_does_not_fit_waits_for_the_work_before_it():
    objects = [*queue(gpus(1, 0)), ray(GROUPS[0])]
    (today,) = data("simulate", *write("100,1000,ray,1,1", "200,1000,ray,1,1", objects=objects))["variants"]
    assert today["waitSeconds"]["max"] == pytest.approx(935, abs=6)


def test_a_variant_that_starves_its_work_does_not_look_quick():
    flags = *write("600,3600,ray,2,1"), f"--set=main/reserved/{GPU}=0", f"--set=main/spot/{GPU}=0"
    today, starved = data("simulate", *flags)["variants"]
    assert (today["neverRan"], starved["neverRan"]) == (0, 2)
    assert starved["waitSeconds"]["p50"] > 3600
    table = run("simulate", *flags).stdout
    assert re.search(r"Wait, mean +3\ds +\u2265 1h", table)
    assert re.search(r"In variant changed, 2 items never ran.* On default/ray, row 2: ", table)


def test_more_gpus_without_their_cpus_are_pointed_out():
    answer = data("simulate", *write("0,600,ray,4,1"), f"--set=main/reserved/{GPU}=4")
    (warning,) = answer["warnings"]
    assert f"In variant changed, main/reserved ran out of cpu with only 2 of its 4 {GPU} in use" in warning


def test_a_cluster_outside_kueue_is_not_passed_off_as_free():
    unqueued = ray(*GROUPS)
    del unqueued["metadata"]["labels"]
    answer = data("simulate", *write("0,60,ray,1,1", objects=[unqueued]), "--report=r.html")
    assert answer["warnings"][0].startswith("The hours and the cost leave out default/ray")


def test_a_lender_takes_its_quota_back():
    lender = queue(gpus(2, 0), "other", cohortName="all", preemption={"reclaimWithinCohort": "Any"})
    objects = [*queue(gpus(0, 0), cohortName="all"), *lender, ray(GROUPS[0])]
    rows = "100,3600,ray,2,1", "1000,600,batch,2,1,pod,other"
    (today,) = data("simulate", *write(*rows, header=f"{HEADER},kind,queue", objects=objects))["variants"]
    main, other = today["queues"]["main"], today["queues"]["other"]
    assert (today["preemptions"], main["preemptions"], other["preemptions"]) == (1, 1, 0)
    assert other["resourceHours"]["reserved"][GPU] == pytest.approx(2 * 600 / 3600, abs=0.01)
    assert main["waitSeconds"]["max"] == pytest.approx(30 + 600 + 30, abs=45)


def test_the_order_of_the_rows_and_the_form_of_the_times_change_nothing():
    rows = ["0,900,ray,3,1", "0,100,job,2,1", "0,500,ray,8,1", "60,50,ray,1,0.5"]
    plain = data("simulate", *write(*rows))
    dated = [f"2026-06-01T10:0{int(row[0]) // 6}:00+02:00,{row.partition(',')[2]}" for row in rows[::-1]]
    assert data("simulate", *write(*dated)) == plain | {"startedAt": "2026-06-01T08:00:00Z"}


def test_the_report_shows_names_as_text_and_fetches_nothing():
    def page(name):
        objects = [
            *queue({name: {"cpu": 8, GPU: 2}}, name),
            ray(Group("gpu", size=WORKER, pool=name), queue=name, kind=kinds.RAY_CLUSTER),
        ]
        Path("p.yaml").write_text(json.dumps({"currency": name, "flavors": {name: {"perHour": {GPU: 1}}}}))
        flags = write("0,600,ray,1,1,,x", "9,60,,,,gap", header=f"{HEADER},kind,{name}", objects=objects)
        run("simulate", *flags, "--prices=p.yaml", "--report=r.html")
        return Path("r.html").read_text(encoding="utf-8")

    name = "'><b>&<i>"
    marked_up = page(name)
    assert tags(marked_up) == tags(page("a" * len(name)))
    assert name not in marked_up
    assert "The recording has 1 gap, of 1m in all" in marked_up
    assert not re.search(r"<script|src=|href=|url\(|@import|\b(nan|inf)\b", marked_up)


def test_the_table_of_many_queues_starts_with_the_changed_ones():
    idle = [each for n in range(11) for each in queue(gpus(1, 0), f"idle-{n:02}")]
    flags = *write("0,60,ray,1,1", objects=[*fleet(), *idle]), "--move=idle-09:idle-10=1"
    table = run("simulate", *flags).stdout
    assert re.findall(r"(?m)^(\S+) +today +reserved:", table)[:3] == ["idle-09", "idle-10", "main"]
    assert "10 of 13 queues; -o wide shows all" in table


def test_gpus_lead_and_cpus_follow_where_no_gpu_is_used():
    objects = [*queue(gpus(2, 8)), ray(Group("reserved"))]
    table = run(
        "simulate", *write("0,60,ray,1,1", header=HEADER.replace("GPU", "CPU"), objects=objects)
    ).stdout
    assert re.findall(r"(?m)^(.PU)-hours on (\w+)", table) == [
        ("GPU", "reserved"),
        ("GPU", "spot"),
        ("CPU", "reserved"),
        ("CPU", "system"),
    ]


def test_a_scenario_is_played_with_its_variants():
    scenario = ROOT / "examples/gpu-types/scenario.yaml"
    table = run("simulate", scenario, "--compare-stock", "--report=r.html").stdout
    assert re.search(r"\nStep +Cluster .* stock Ray\n.* embed +h100=\d+ a100=\d+", table)
    assert "Where each step ended" in Path("r.html").read_text(encoding="utf-8")


def test_a_trace_takes_the_place_of_a_scenarios_steps():
    write("0,3600,embed,10,1")
    answer = data("simulate", ROOT / "examples/gpu-types/scenario.yaml", "--trace=t.csv")
    first = answer["variants"][0]
    assert (answer["podStartSeconds"], len(answer["variants"]), first["outcomes"]) == (30, 2, [])
    assert [round(first["resourceHours"][flavor][GPU]) for flavor in ("h100", "a100")] == [8, 2]


def test_the_readme_gives_a_report_without_ray_and_the_example_says_what_it_shows():
    pages = [(ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "examples/month/README.md")]
    (command,) = {re.search(r"(?ms)^scalegate (simulate .*?[^\\])$", page)[1] for page in pages}
    Path("examples").symlink_to(ROOT / "examples")
    program = "import sys; sys.modules['ray'] = None; from scalegate.cli.main import main; main()"
    argv = [sys.executable, "-c", program, *shlex.split(command.replace("\\\n", "")), "-o", "json"]
    done = subprocess.run(argv, capture_output=True, encoding="utf-8")

    assert done.returncode == 0, done.stderr
    assert "Replaying today: " in done.stderr
    assert Path("month.html").stat().st_size < 200_000
    today, changed, stock = json.loads(done.stdout)["variants"]
    assert changed["cost"] / today["cost"] == pytest.approx(5 / 6, abs=0.03)
    assert today["resourceHours"]["on-demand"][GPU] == pytest.approx(4500, rel=0.05)
    assert changed["resourceHours"]["on-demand"][GPU] == pytest.approx(2550, rel=0.05)
    research = [each["queues"]["research"]["waitSeconds"]["mean"] for each in (today, changed)]
    assert research[0] < research[1]
    assert today["waitSeconds"]["mean"] < 600 < 3600 < stock["waitSeconds"]["mean"]


def test_the_examples_trace_is_the_generated_one():
    assert (ROOT / "examples/month/trace.csv").read_text() == example_trace()
