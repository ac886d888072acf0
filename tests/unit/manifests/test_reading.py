import codecs
import io
import json
import sys

import pytest

from scalegate.errors import UserError
from scalegate.manifests import reading
from scalegate.manifests.reading import parse_documents, read_manifests
from scalegate.manifests.text.syntax import Budget, dump_yaml, parse_yaml
from tests.support.manifests import SCALARS, as_json, objects_in

A = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "note": "Zoë\n"}
B = A | {"metadata": {"name": "b"}}
BOTH = f"{dump_yaml(A)}---\n{dump_yaml(B)}"
HEAD = "apiVersion: v1\nkind: Thing\n"

SAVED = {
    "documents": BOTH,
    "empty documents": f"---\n# none\n---\n\n---  # two\n{BOTH}...\n---\nnull\n---",
    "directive": f"%YAML 1.1\n---\n{BOTH}",
    "no last line break": BOTH.rstrip(),
    "CRLF": BOTH.replace("\n", "\r\n"),
    "BOM": BOTH.encode("utf-8-sig"),
    "files with a BOM, joined": f"\ufeff{dump_yaml(A)}\ufeff---\n{dump_yaml(B)}",
    "PowerShell": BOTH.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + BOTH.encode("utf-16-be"),
    "List": dump_yaml({"kind": "List", "items": [A, {"kind": "List", "items": [B]}, {"kind": "List"}]}),
    "typed list": as_json(
        {"apiVersion": "v1", "kind": "ThingList", "items": [{"metadata": {"name": "a"}, "note": "Zoë\n"}, B]}
    ),
    "JSON with tabs": json.dumps(A, indent="\t") + json.dumps(B),
    "JSON and YAML": f"{as_json(A)}\n---\n{dump_yaml(B)}",
    "flow": f"{dump_yaml(A, flow=True)}---\n{dump_yaml(B, flow=True)}",
    "merge": f"kind: List\nitems:\n- &a {as_json(A)}\n- <<: *a\n  metadata: {{name: b}}\n",
    "a key twice, alike": f"kind: Thing\n{BOTH}",
}


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_files_as_people_save_them(tmp_path, content):
    assert [each.obj for each in read_manifests([save(tmp_path / "x", content)])] == [A, B]


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalars_mean_what_they_mean_to_kubectl(text, value):
    assert json.dumps(parse_yaml(f"v: {text}\n").value) == json.dumps({"v": value})


@pytest.mark.parametrize("flow", [False, True])
def test_written_text_stays_text(flow):
    texts = [*SCALARS, "<<", ".inf", "a\n\n", " a\nb", "a\x85b", "\n", "a: b # c", "😀"]
    value = {text: text for text in texts}
    assert parse_yaml(dump_yaml(value, flow=flow)).value == value


def test_folders_and_standard_input(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    for name in ("README.md", "kustomization.yaml", ".hidden.yaml", "sub/x.yaml"):
        save(tmp_path / name, "[")
    save(tmp_path / "2.JSON", as_json(B))
    save(tmp_path / "1.yml", dump_yaml(A))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BOTH.encode("utf-16"))))
    assert [str(each) for each in read_manifests([tmp_path, "-"])] == [
        f"{tmp_path}/1.yml:1: Thing a",
        f"{tmp_path}/2.JSON:1: Thing b",
        "standard input:1: Thing a",
        "standard input:8: Thing b",
    ]


def test_items_of_a_list_have_their_own_lines_and_parts(tmp_path):
    first, second = read_manifests(
        [save(tmp_path / "x", SAVED["merge"].replace("metadata: {name: b}", "n: 1"))]
    )
    assert (first.source.line, second.source.line) == (3, 4)
    assert first.obj["metadata"] is not second.obj["metadata"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MISTAKES = {
    "indentation": (f"{HEAD}---\n{HEAD}a: 1\n b: 2\n", "x:7: not valid YAML"),
    "tab": (f"{HEAD}a:\n\tb: 1\n", "x:4: .*not tabs"),
    "no-break space": ("a:\xa0b\nc: d\n", "x:2: .*no-break space"),
    "Markdown": (f"```yaml\n{HEAD}```\n", "x:1: .*Markdown fence"),
    "JSON comment": (f"// mine\n{as_json(A)}", "remove the // comment"),
    "open quote": (f'{HEAD}a: "b\nc: d\n', "x:3: not valid YAML"),
    "template": (f"{HEAD}a: {{{{ .Values.a }}}}\n", "x:3: .*render the template"),
    "JSON": ('{"kind": "Thing",\n"a": 1\n"b": 2}', "x:3: not valid JSON"),
    "forgotten separator": (dump_yaml(A) + dump_yaml(B), "x:9: 'metadata' is set twice"),
    "JSON key twice": ('{"a": 1, "a": 2}', "'a' is set twice"),
    "no kind": ("apiVersion: v1\nmetadata: {name: a}\n", "x:1: kind of 'a' is missing"),
    "item without kind": ("kind: List\nitems:\n- {}\n", r"x:3: items\[0\].kind is missing"),
    "items": ("kind: List\nitems: 3\n", "items: 3 is not a list"),
    "numeric name": (f"{HEAD}metadata: {{name: 1e3}}\n", "metadata.name: reads as 1000.*quote it"),
    "prose": ("hello\n", "x:1: 'hello' is not a Kubernetes object"),
    "anchor of another document": (f"{HEAD}a: &a 1\n---\nb: *a\n", r"x:5: \*a has no"),
    "cycle": ("a: &a [*a]\n", r"\*a has no complete anchor"),
    "merge of text": ("<<: a\n", "not a mapping"),
    "infinity": (f"{HEAD}a: .inf\n", "x:3: .*no number"),
    "JSON NaN": ('{"a": NaN}', "no number"),
    "wrong tag": ("a: !!int b\n", "not a !!int"),
    "Latin-1": (f"{HEAD}# Zoë\n".encode("latin-1"), "x:3: not UTF-8"),
    "terminal colours": (f"{HEAD}\x1b[0m\n", "x:3: .*U\\+001B"),
    "expanding": (LAUGHS, "aliases expand to more than 250,000"),
    "a long text repeated": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "aliases expand"),
    "deep": ("[" * 10**6, "more than 100 levels"),
    "deep by aliases": (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "more than 100 levels"),
    "deep JSON": ('{"a":' * 200 + "1" + "}" * 200, "more than 100 levels"),
    "very deep JSON": ('{"a":' * 10**5, "more than 100 levels"),
    "endless values": ("- a\n" * 4_000_001, "x:1: .*more than 4,000,000 values"),
    "endless documents": ("---\n" * 200_000, "more than 100,000 documents"),
}


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_mistakes_get_one_line(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as error:
        read_manifests([save(tmp_path / "x", content)])
    assert "\n" not in str(error.value)


def test_missing_files(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*nope: No such file"):
        read_manifests([tmp_path / "nope"])
    with pytest.raises(UserError, match="the folder has no"):
        read_manifests([tmp_path])


def test_size_limits(tmp_path):
    with (tmp_path / "big").open("wb") as big:
        big.truncate(reading.MAX_BYTES + 1)
    with pytest.raises(UserError, match="larger than 64 MiB"):
        read_manifests([tmp_path / "big"])
    with pytest.raises(UserError, match="more than 4,000,000 values"):
        parse_documents(BOTH, "x", Budget(values=20))


def test_thousands_of_objects():
    assert len(objects_in("kind: List\nitems:\n" + dump_yaml([A]) * 5000)) == 5000
