"""The dashboard's first panels, against made-up series. test_running.py runs every query on real ones."""

import itertools
import json

from tests.deploy.chart import CHART
from tests.deploy.test_alerts import Case, input_series, run_promtool

PANELS = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
UNKNOWN = -1
# Replica a leads, and b is its standby.
WELL = {
    f"{name} pod={pod}": value
    for name, values in {
        "leader_election_master_status": (1, 0),
        "netsteady_feed_connected": (1, 1),
        "netsteady_problems_omitted": (0, 0),
    }.items()
    for pod, value in zip("ab", values, strict=True)
}
NODE = "netsteady_problems kind=Node name=a reason=R"
POD = "netsteady_problems kind=Pod name=web reason=R"


def scene(title, changes, *samples):
    (panel,) = (panel for panel in PANELS if panel["title"] == title and panel["type"] != "row")
    query = panel["targets"][0]["expr"].replace("$component", ".+")
    expected = [{"labels": labels, "value": value} for labels, value in samples]
    return {
        "interval": "1m",
        "input_series": list(input_series(Case("ipam", WELL, {}, "", []), changes)),
        "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": expected}],
    }


def test_the_count_of_problems_is_zero_only_when_that_is_known(tmp_path):
    info = "netsteady_build_info component=ipam"
    cases = [
        ({}, 0),
        ({NODE: 1, POD: 1, "netsteady_problems_omitted pod=a": 5}, 7),
        ({"leader_election_master_status pod=a": 0}, UNKNOWN),
        ({"netsteady_feed_connected pod=a": 0}, UNKNOWN),
        ({info: "1x9", f"{info} pod=b": "1x9"}, UNKNOWN),
    ]
    run_promtool(
        [scene("Problems", changes, ('{component="ipam"}', count)) for changes, count in cases], tmp_path
    )


def test_the_table_has_the_objects_namespace_with_honor_labels_and_without(tmp_path):
    node = '{component="ipam",kind="Node",name="a",reason="R"}', 1
    pod = '{component="ipam",kind="Pod",exported_namespace="shop",name="web",reason="R"}', 1
    labels = "exported_namespace", "namespace"
    run_promtool(
        [scene("What is wrong now", {NODE: 1, f"{POD} {label}=shop": 1}, node, pod) for label in labels],
        tmp_path,
    )


def test_serving_is_counted_by_object_and_is_unknown_without_series(tmp_path):
    def binding(name, healthy, unprotected):
        counts = {"wanted_targets": 2, "healthy_targets": healthy, "unprotected_pods": unprotected}
        return {f"netsteady_{metric} kind=TargetGroupBinding name={name}": n for metric, n in counts.items()}

    well = binding("web", 2, 0)
    down = well | binding("cart", 0, 2) | {"netsteady_problems kind=K name=cart reason=NotServing": 1}
    scenes = []
    for title, count in ("Not serving", 1), ("Short of healthy targets", 1), ("Unprotected pods", 2):
        scenes += scene(title, {}), scene(title, well, ("{}", 0)), scene(title, down, ("{}", count))
    run_promtool(scenes, tmp_path)


def test_it_opens_on_serving_and_no_panels_overlap():
    assert min(PANELS, key=lambda panel: panel["gridPos"]["y"])["title"] == "Serving"
    cells = [
        cell
        for at in (panel["gridPos"] for panel in PANELS)
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(cells) == len(set(cells)) == 24 * (max(y for _, y in cells) + 1)
