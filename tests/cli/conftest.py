import pytest

from tests.cli.laptop import Laptop


@pytest.fixture
def laptop(cluster, aws):
    return Laptop(cluster, aws)
