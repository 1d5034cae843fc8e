import json
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import field

from netsteady.feed.projection import MAX_DEPTH, MAX_PATHS, Projection, paths_of, same_fields
from netsteady.model.objects import PAUSED, Model, Object

META = {"resourceVersion": "1", "uid": "u", "namespace": "n", "name": "a"}
KEYS = st.sampled_from(["a", "b", "c.d/e", "é"])
LEAVES = st.none() | st.integers(0, 9) | st.text(max_size=2)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner))


def walk(value, paths):
    """The obvious, slow way."""
    if () in paths or value is None:
        return value
    if isinstance(value, list):
        return [walk(item, paths) for item in value]
    heads = {path[0] for path in paths} & value.keys()
    return {head: walk(value[head], {p[1:] for p in paths if p[0] == head}) for head in heads}


@given(st.dictionaries(KEYS, VALUES), st.sets(st.lists(KEYS, min_size=1, max_size=3).map(tuple)))
def test_a_projection_is_the_wanted_fields_or_says_that_the_object_is_mistyped(body, paths):
    name, version, value = Projection(paths).project(json.dumps({**body, "metadata": META}).encode())
    assert (name, version) == (("n", "a"), "1")
    if isinstance(value, str):
        assert value.startswith("Expected `object")
    else:
        assert json.loads(value) == walk(body, paths) | {"metadata": META}


@given(st.lists(st.lists(st.text(max_size=3) | st.just("metadata"), max_size=3).map(tuple), max_size=4))
def test_any_paths_give_a_projection_or_a_value_error(paths):
    try:
        projection = Projection(paths)
    except ValueError as error:
        assert str(error)
    else:
        assert (
            json.loads(projection.project(json.dumps({"metadata": META}).encode()).value)["metadata"] == META
        )


@pytest.mark.parametrize(
    "paths", [[("a",) * (MAX_DEPTH + 1)], [(str(n),) for n in range(MAX_PATHS + 1)], [()]]
)
def test_paths_past_the_limits_are_refused(paths):
    with pytest.raises(ValueError, match="field paths"):
        Projection(paths)


def test_only_wanted_fields_count_as_a_change():
    def cut(version, **spec):
        whole = {"spec": spec, "metadata": META | {"resourceVersion": version}}
        return Projection([("spec", "read")]).project(json.dumps(whole).encode()).value

    assert same_fields(cut("9", read=1, other=1), cut("10", read=1, other=2))
    assert not same_fields(cut("9", read=1), cut("9", read=2))


def test_a_models_fields_are_its_paths():
    class Port(Model, frozen=True):
        container_port: int = 0

    class Spec(Model, frozen=True):
        ports: tuple[Port, ...] | None = None
        pod_cidrs: tuple[str, ...] = field(default=(), name="podCIDRs")
        conditions: tuple[dict[str, Any], ...] = ()

    class Thing(Object, frozen=True):
        spec: Spec = Spec()

    assert paths_of(Thing) == {
        *(("metadata", name) for name in META),
        ("metadata", "annotations", PAUSED),
        ("spec", "ports", "containerPort"),
        ("spec", "podCIDRs"),
        ("spec", "conditions"),
    }
