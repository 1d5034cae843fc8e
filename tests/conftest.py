"""Fixtures for tests against a real API server. docs/testing.md describes them."""

import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from netsteady_sandbox.aws import Aws
from netsteady_sandbox.baseline import Baseline
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.product import Product
from tests.cli.policies import enforce_printed_policies
from tests.deploy.permissions import PermissionCheck

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

LOG_LINES_SHOWN = 60
PRODUCT = pytest.StashKey[Product]()


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and so would every process that a test sends Ctrl-C to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line(
        "markers", "apiserver(flags, service_cidrs, crds, crd_folder): give the test an API server of its own"
    )
    config.addinivalue_line("markers", "live: needs an API server; set for each test that asks for one")
    config.pluginmanager.register(PermissionCheck())


def pytest_itemcollected(item):
    if {"cluster", "shared_cluster"} & set(item.fixturenames):
        item.add_marker("live")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (product := item.stash.get(PRODUCT, None)):
        for label, component in product.components.items():
            tail = component.output().splitlines()[-LOG_LINES_SHOWN:]
            report.sections.append((f"log of {label}", "\n".join(tail)))
        report.sections.append(("last writes", "\n".join(product.writes()[-LOG_LINES_SHOWN:])))
    return report


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster, Baseline(cluster)
    shutil.rmtree(cluster.home / "etcd")


@pytest.fixture
def cluster(request, tmp_path):
    """An empty cluster with every CRD, on the API server that this worker's tests share."""
    if marker := request.node.get_closest_marker("apiserver"):
        with Cluster(tmp_path / "cluster", **marker.kwargs) as own:
            yield own
        shutil.rmtree(own.home / "etcd")
    else:
        shared, baseline = request.getfixturevalue("shared_cluster")
        baseline.restore()
        yield shared


@pytest.fixture
def aws():
    """An empty AWS account on loopback."""
    with Aws() as account:
        yield account


@pytest.fixture
def product(request, cluster, aws):
    """netsteady, not yet started. The logs of its processes are shown if the test fails."""
    enforce_printed_policies(aws)
    with Product(cluster, aws) as product:
        request.node.stash[PRODUCT] = product
        yield product
