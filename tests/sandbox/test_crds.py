import json

import pytest
import yaml

from netsteady.model.errors import StartupError
from netsteady_sandbox.crds import catalogue, real_crds

POOL, ROUTE = ({**catalogue()[kind], "status": {"storedVersions": []}} for kind in ("IPPool", "HTTPRoute"))
SEVERAL = yaml.safe_dump_all([POOL, None, {"kind": "ConfigMap"}, ROUTE])
AS_SAVED = {
    "several documents": ("crds.yaml", SEVERAL),
    "a BOM and CRLF": ("deep/crds.yml", "\ufeff" + SEVERAL.replace("\n", "\r\n")),
    "a List in JSON": ("crds.json", json.dumps({"kind": "List", "items": [POOL, ROUTE]})),
}


@pytest.mark.parametrize(("name", "text"), AS_SAVED.values(), ids=list(AS_SAVED))
def test_real_crds_are_read_from_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(text.encode())
    found = real_crds(tmp_path)
    assert {kind: crd["spec"] for kind, crd in found.items()} == {
        "IPPool": POOL["spec"],
        "HTTPRoute": ROUTE["spec"],
    }
    assert "status" not in found["IPPool"]


def test_a_real_crd_replaces_its_stand_in_and_no_other(tmp_path):
    real = POOL | {"spec": POOL["spec"] | {"scope": "Namespaced"}}
    (tmp_path / "pool.json").write_text(json.dumps(real))
    chosen = catalogue(tmp_path)
    assert [kind for kind, crd in catalogue().items() if chosen[kind] != crd] == ["IPPool"]
    assert chosen["IPPool"]["spec"] == real["spec"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("kind: ConfigMap", "found no CustomResourceDefinition under"),
        ("kind: [\nspec: 1", r"crds\.yaml.*line \d"),
        ("kind: CustomResourceDefinition\nmetadata: {name: a}", r"crds\.yaml.*lacks 'spec'"),
    ],
)
def test_a_folder_without_usable_crds_is_refused_in_one_line(tmp_path, text, complaint):
    (tmp_path / "crds.yaml").write_text(text)
    with pytest.raises(StartupError, match=complaint) as failure:
        real_crds(tmp_path)
    assert "\n" not in str(failure.value)
