"""Each service's descriptor, against the service itself, the chart and the sandbox."""

import subprocess
import sys

import pytest

from netsteady.base.flags import parse_settings
from netsteady.controller.manager import Manager
from netsteady.model.descriptor import SERVICES
from netsteady_cli.components import descriptor, service_type
from netsteady_sandbox import crds
from tests.deploy import chart
from tests.deploy.permissions import Permission, granted

# The runtime's own writes, and objects that a service makes and owns whole.
UNDESCRIBED = {"events", "leases", "configmaps", "dnsendpoints"}


@pytest.mark.parametrize("name", SERVICES)
async def test_it_names_what_the_service_watches_and_explains(name):
    described, flags = descriptor(name), ["--dry-run", *(["--cluster-name=a"] if name == "readiness" else [])]
    settings = parse_settings(service_type(name).settings_type, flags, {})
    manager = Manager(service_type(name), settings, kube=None)

    needed = {store.resource for store in manager.runtime.stores if not store.optional}
    watched = {store.resource for store in manager.runtime.stores}
    planned = {kind for reconciler in manager.service.reconcilers for kind in reconciler.kinds}
    kinds = {kind.resource for kind in described.kinds}
    assert {resource for resource in needed if resource.plural not in UNDESCRIBED} <= kinds <= watched
    explained = {kind.resource.kind for kind in described.kinds if kind.explained}
    assert explained == planned & {resource.kind for resource in watched} - {"Pod"}
    assert (described.name, described.lease) == (service_type(name).name, settings.lease_name)
    assert bool(described.gate) == bool(manager.service.webhooks())


def test_the_chart_grants_the_described_watches_and_writes_and_no_other_write():
    grants, desired = granted(chart.render(chart.enable())), set()
    for name in SERVICES:
        for kind in descriptor(name).kinds:
            group, plural = kind.resource.group, kind.resource.plural
            assert {Permission("gateway", verb, group, plural) for verb in ("list", "watch")} <= grants
            if kind.patched or kind.finalizer:
                desired.add(Permission(name, "patch", group, plural))
            if kind.status:
                desired.add(Permission(name, "patch", group, f"{plural}/status"))
    writes = {grant for grant in grants if grant.verb not in ("get", "list", "watch")}
    assert {write for write in writes if write.resource not in UNDESCRIBED} == desired


def test_the_sandbox_serves_each_described_crd_under_the_same_names():
    stand_ins = {(kind.group, kind.name): kind for kind in crds.KINDS}
    for kind in (kind for name in SERVICES for kind in descriptor(name).kinds):
        resource = kind.resource
        if resource.group not in ("", "discovery.k8s.io", "networking.k8s.io"):
            served = stand_ins[resource.group, resource.kind]
            assert (served.plural, served.namespaced) == (resource.plural, resource.namespaced)
            assert set(served.versions) & set(resource.versions)
            assert served.status or not kind.status


def test_reading_every_descriptor_imports_no_client():
    code = "import sys, netsteady_cli.kinds; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"grpc", "botocore", "aiohttp", "kubernetes"}.isdisjoint(loaded.split())
