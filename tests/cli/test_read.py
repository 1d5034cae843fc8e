"""Manifests as people save them."""

import json

import pytest
import yaml

from netsteady.model.errors import StartupError
from netsteady_cli.manifests.read import MAX_BYTES, Reader, read_manifests, unread

A = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "annotations": {"by": "Zoë 😀"}}}
B = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "b"}}
CLEAN = yaml.safe_dump_all([A, B], allow_unicode=True)
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}
HEAD = "apiVersion: v1\nkind: Node\n"

SAME = {
    "several documents": CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "PowerShell's UTF-16": CLEAN.encode("utf-16"),
    "empty documents and comments": f"---\n# none\n---\n{CLEAN}---\n{{}}\n---\n".encode(),
    "a key repeated with its value": (CLEAN + "kind: 'Node'\nmetadata: {name: b}\n").encode(),
    "a List": yaml.safe_dump(LIST).encode(),
    "a List in a List": yaml.safe_dump(LIST | {"items": [LIST]}).encode(),
    "a typed list": json.dumps(
        LIST | {"kind": "NodeList", "items": [A, {"metadata": B["metadata"]}]}
    ).encode(),
    "JSON with tabs, escapes and a BOM": json.dumps(LIST, indent="\t").encode("utf-8-sig"),
    "one JSON value after another": f"{json.dumps(A)}\n{json.dumps(B)}\n".encode(),
}


def parse(data):
    return Reader().parse("in.yaml", data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize("data", SAME.values(), ids=list(SAME))
def test_a_file_as_people_save_it_gives_the_same_objects(data):
    assert [manifest.body for manifest in parse(data)] == [A, B]


def test_scalars_are_read_as_kubectl_reads_them():
    [found] = parse(HEAD + "base: &base {80: 1.0}\nspec: {<<: *base, day: 2024-01-02, at: 12:30, op: =}")
    assert found.body["spec"] == {"80": 1, "day": "2024-01-02", "at": "12:30", "op": "="}


def test_each_object_knows_its_line():
    text = f"# first\n{HEAD}---\napiVersion: v1\nkind: List\nitems:\n- kind: Pod\n\n- kind: Node\n"
    assert [manifest.place for manifest in parse(text)] == ["in.yaml:2", "in.yaml:8", "in.yaml:10"]


BOMB = HEAD + "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 901))
BROKEN = {
    "bad indentation": (HEAD + "metadata:\n  name: a\n labels: {}\n", "in.yaml:5: "),
    "a tab": (HEAD + "metadata:\n\tname: a\n", "in.yaml:4: not valid YAML: a tab"),
    "a bad item in JSON": (json.dumps(LIST | {"items": [A, 1]}), "in.yaml:1, item 2: this is not"),
    "a missing separator": (
        f"{HEAD}metadata: {{name: a}}\n{HEAD}metadata: {{name: b}}",
        "in.yaml:6: the key 'metadata' appears twice",
    ),
    "a kustomization": (
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
        "kubectl kustomize",
    ),
    "no kind": (f"{HEAD}---\napiVersion: v1\n", "in.yaml:4: this object has no kind"),
    "prose": ("\nhello", "in.yaml:2: this is not a Kubernetes object"),
    "broken JSON": ('{\n"kind": "Node",\n"a" 1}', "in.yaml:3: not valid JSON"),
    "Latin-1": ((HEAD + "a: é").encode("latin-1"), "in.yaml:3: this is not UTF-8"),
    "a control character": (HEAD + "a: \x1b", "in.yaml:3: not valid YAML"),
    "a Python tag": (HEAD + "a: !!python/name:len ''", "in.yaml:3: could not determine a constructor"),
    "a mistagged value": (HEAD + "a: !!int x", "in.yaml:3: not a valid int"),
    "infinity": (HEAD + "a: .inf", "in.yaml:1: the value inf has no form in JSON"),
    "aliases that double and double": (BOMB, "the manifests expand to over 1,000,000 values"),
    "many aliases of a long text": (HEAD + f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "or 32 MiB"),
    "an alias inside itself": (HEAD + "a: &a [*a]", "in.yaml:3: the alias *a contains itself"),
    "deep YAML": ("- " * 1_000_000, "in.yaml:1: it is nested more than 100 deep"),
    "deep JSON": ('{"a":' * 1_000_000, "in.yaml:1: not valid JSON: it is nested too deep"),
    "a repeated key over a chain of aliases": (HEAD + CHAIN + "b: *a900\nb: [*a899, 1]", "appears twice"),
    "or with equal values": (HEAD + CHAIN + "b: *a900\nb: [*a899]", "nested more than 100 deep"),
    "a key of 5,000 digits": (HEAD + f"? {'9' * 5000}\n: a", "in.yaml:3: not a valid int"),
    "or hexadecimal ones": (HEAD + f"? 0x{'f' * 5000}\n: a", "a number is too long"),
    "too much": (b"#" * (MAX_BYTES + 1), "exceed 8 MiB in all"),
}


@pytest.mark.parametrize(("data", "message"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_file_is_refused_with_its_line_and_cause(data, message):
    with pytest.raises(StartupError) as refusal:
        parse(data)
    assert message in str(refusal.value)


def test_a_folder_gives_its_manifests_in_order_and_its_subfolders_only_when_asked(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("b.yml", "a.YAML", "README.md", ".hidden.yaml", "more/c.json"):
        (tmp_path / name).write_text(json.dumps(B | {"from": name}))

    def names(**options):
        return [manifest.body["from"] for manifest in read_manifests([str(tmp_path)], **options)]

    assert names() == ["a.YAML", "b.yml"]
    assert names(recursive=True) == ["a.YAML", "b.yml", "more/c.json"]
    assert unread([str(tmp_path)]) == [str(tmp_path / "more/c.json")]
    assert unread([str(tmp_path)], recursive=True) == []

    (tmp_path / "more/kustomization.yaml").write_text("namePrefix: east-")
    with pytest.raises(StartupError, match=r"kubectl kustomize .*/more "):
        names(recursive=True)


def test_an_absent_or_empty_source_is_an_error(tmp_path):
    with pytest.raises(StartupError, match=r"cannot read .*: No such file"):
        read_manifests([str(tmp_path / "absent.yaml")])
    with pytest.raises(StartupError, match="there are no objects in"):
        read_manifests([str(tmp_path)])
