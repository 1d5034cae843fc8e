import pytest

from .scene import Scene


@pytest.fixture
def scene(cluster, aws, product):
    return Scene(cluster, aws, product)
