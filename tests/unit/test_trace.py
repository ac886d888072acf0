"""Reading and writing a trace."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.errors import UserError
from scalegate.traces.reading import read_trace
from scalegate.traces.rows import MAX_BYTES, MAX_ROWS, Kind, Row
from scalegate.traces.writing import format_trace
from tests.support.seeded import seeded

HEADER = "submitted,duration,cluster,count,CPU,GPU\n"
CLEAN = f"{HEADER}2026-03-02T09:00:00Z,3600,a/train,4,8,1\n2026-03-01T13:30:00Z,1250.5,embed,1200,0.5,\n"
ROWS = [
    Row(submitted=1772442000, duration=3600, cluster="a/train", count=4, resources={"CPU": 8, "GPU": 1}),
    Row(submitted=1772371800, duration=1250.5, cluster="embed", count=1200, resources={"CPU": 0.5}),
]
SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",")


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(content, resources=("licence",)):
        Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace("t.csv", resources)

    monkeypatch.chdir(tmp_path)
    return read


SAME = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("1250", "1.250"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("3600", '"3,600"'),
    "quoted decimal commas": CLEAN.replace("0.5,", '"0,5",').replace('125"0,5"', '"1250,5"'),
    "title rows": f"sep=,\nMarch, by cluster\n\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n  \n"),
    "header case and spaces": CLEAN.replace(HEADER, "Submitted , DURATION,Cluster,count,cpu,Gpu\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "short row": CLEAN.replace("0.5,\n", "0.5\n"),
    "joined files": CLEAN.replace(",1\n", f",1\n{HEADER}"),
    "offsets": CLEAN.replace("T09:00:00Z", " 10:00:00+0100").replace("T13:30:00Z", "t19:00:00.0+05:30"),
    "UTC in words": CLEAN.replace("T09:00:00Z", " 9:00 UTC"),
    "Unix times": CLEAN.replace("2026-03-02T09:00:00Z", "1772442000"),
    "durations with units": CLEAN.replace("3600", "1h").replace("1250.5", "0:20:50.5"),
    "exponents and points": CLEAN.replace("3600", "3.6E+03").replace(",4,", ",4.0,"),
    "quantities": CLEAN.replace(",0.5,", ",500m,"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=list(SAME))
def test_reads_the_same_as_a_clean_file(read, content):
    trace = read(content)
    assert (trace.rows, trace.notes, trace.started_at) == (ROWS, [], 1772371800)


REFUSED = {
    "empty file": ("", "is empty; a trace starts with"),
    "no header": ("0,60,a,1,1\n", "has no header"),
    "UTF-16": (CLEAN.encode("utf-16"), 'row 1: not UTF-8 text; save the file as "CSV UTF-8"'),
    "missing column": ("submitted,duration,cluster\n0,1,a", "row 1: the header has no column count"),
    "misspelt column": (CLEAN.replace("duration", "duraton"), "column 'duraton': .*; write duration"),
    "column with a unit": (CLEAN.replace("duration", "duration (h)"), "; write duration"),
    "misspelt resource": (CLEAN.replace("GPU", "num_gpus"), "row 1, column 'num_gpus': .*; write GPU"),
    "misspelt custom resource": (CLEAN.replace("GPU", "license"), "; write licence"),
    "column twice": (CLEAN.replace("GPU", "cpu"), "column 'cpu': CPU is there twice"),
    "day or month": (f"{HEADER}03/02/2026 09:00,1,a,1,1", "row 2, column submitted: .* the day or the month"),
    "no such day": (f"{HEADER}2026-02-30T00:00:00Z,1,a,1,1", "row 2, column submitted: .* is no date"),
    "spreadsheet days": (f"{HEADER}46083.375,1,a,1,1\n46090,1,a,1,1", "row 2, .* count of days"),
    "dates and seconds": (f"{CLEAN}5,1,a,1,1", "row 4, column submitted: .* but row 2 has a date"),
    "one time without a zone": (
        CLEAN.replace("00Z,12", "00,12"),
        "row 3, column submitted: has no time zone",
    ),
    "total row": (f"Title\n\n{CLEAN}Total,4850.5", "row 6, column submitted: 'Total' .* delete the row"),
    "thousands or decimals": ("submitted;duration;cluster;count\n0;1.200;a;1", "1200 or 1.2; write 1200"),
    "a comma that nothing explains": (f'{HEADER}0,"1,200",a,1,1', "row 2, column duration: '1,200' may mean"),
    "unquoted decimal comma": (f"{HEADER}0,60,a,1,0,5,", "row 2, column 7: the header has only 6"),
    "open quote": (f'{HEADER}0,1,a,1,1,"\n0,1,a,1,1,\n0,1,a,1,1,', "row 2, column 6: .* close its quote"),
    "hours or minutes": (f"{HEADER}0,1:30,a,1,1", "column duration: '1:30' is no duration"),
    "empty duration": (f"{HEADER}0,,a,1,1", "row 2, column duration: is empty"),
    "negative duration": (f"{HEADER}0,-1,a,1,1", "column duration: '-1' is out of range"),
    "NaN": (f"{HEADER}0,1,a,1,NaN", "column CPU: 'NaN' is no number"),
    "half an item": (f"{HEADER}0,1,a,1.5,1", "column count: '1.5' is no whole number"),
    "memory without a unit": (f"{HEADER}0,1,a,1,16".replace("CPU", "memory"), "would be 16 bytes"),
    "unknown kind": (f"{HEADER}0,1,a,1,1,acter".replace("GPU", "kind"), "column kind: .*; write actor$"),
    "bad labels": (f"{HEADER}0,1,a,1,1,spot".replace("GPU", "labels"), "column labels: 'spot' is no list"),
    "too many items": (f"{HEADER}0,1,a,100001,1", "column count: .* write from 0 to 100,000"),
    "too long a period": (CLEAN.replace("2026-03-02", "2062-03-02"), "row 2, .* 400 days after row 3"),
    "milliseconds": (f"{HEADER}1767225600000,1,a,1,1", "column submitted: .* divide them by 1000"),
    "too late": (f"{HEADER}40000000,1,a,1,1", "400 days after the start"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=list(REFUSED))
def test_names_the_row_the_column_and_the_mend(read, content, message):
    with pytest.raises(UserError, match=f"^t.csv: .*{message}"):
        read(content)


def test_refuses_a_large_file_before_parsing_it(read):
    with pytest.raises(UserError, match="more than 500,000 rows"):
        read(HEADER + "not a row\n" * (MAX_ROWS + 1))
    with pytest.raises(UserError, match="larger than 64 MiB"):
        read(bytes(MAX_BYTES + 1))


def test_says_what_it_leaves_out_or_assumes(read):
    trace = read(CLEAN.replace("GPU\n", "GPU,job id\n").replace(",1\n", ",1,17\n").replace("Z", ""))
    assert trace.rows == ROWS
    assert trace.notes == [
        "t.csv: column 'job id' is left out, since no worker group or queue has such a resource",
        "t.csv: its times have no zone, and are read as UTC",
    ]


TEXTS = st.text("=+-@'\",;a\u00e9", max_size=5)
ANY_ROW = st.builds(
    Row,
    submitted=st.integers(0, 10**9).map(lambda n: (1772442000_000 + n) / 1000),
    duration=st.integers(0, 10**7).map(lambda n: n / 1000),
    cluster=TEXTS,
    resources=st.dictionaries(st.sampled_from(["CPU", "GPU", "=x"]), st.sampled_from([0.0001, 1.125, 2**40])),
    kind=st.sampled_from(Kind),
    labels=st.dictionaries(st.sampled_from(["-a", "b"]), st.sampled_from(["in(x,y)", "!z"])),
    priority=st.integers(-5, 5),
    after=st.sampled_from([0, 2.5]),
    note=TEXTS,
)


@seeded(40)
@given(st.lists(ANY_ROW, max_size=4))
def test_rows_read_back_the_same(rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_text(format_trace(rows), encoding="utf-8")
        assert read_trace(path).rows == rows


def test_writes_no_formula():
    row = Row(submitted=0, duration=1.5, cluster="=1+1", note="@x", resources={"-r": 1})
    assert format_trace([row]) == "submitted,duration,cluster,count,'-r,note\n0,1.5,'=1+1,1,1,'@x\n"
