"""A Service that selects nothing. Finding the cause needs the right to list workloads."""

import pytest

from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually
from tests.cli import scenes


def deployment(app):
    template = {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [{"name": "web", "image": "web"}]},
    }
    spec = {"selector": {"matchLabels": {"app": app}}, "template": template}
    return manifest("apps/v1", "Deployment", app, spec=spec)


@pytest.mark.parametrize("service", ["readiness", "lattice"])
def test_the_workload_that_a_selector_misses_is_named(cluster, aws, product, service):
    scenes.SCENES[service].build(cluster, aws)
    for kind in "EndpointSlice", "Pod":
        for obj in cluster.list(kind, "default"):
            cluster.delete(kind, obj["metadata"]["name"])
    for obj in cluster.list("Service", "default"):
        cluster.patch("Service", obj["metadata"]["name"], {"spec": {"selector": {"app": "wbe"}}})
    cluster.apply(deployment("web"))
    product.start(**{service: []})

    def told():
        return [event for event in cluster.list("Event") if event["reason"] == "ServingChanged"]

    assert "the pods of Deployment/web have app=web" in eventually(told, 90)[0]["message"]
