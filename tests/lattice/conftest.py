import pytest

from .world import simulation


@pytest.fixture
def world(aws):
    """With the Gateway town on port 80, and the service not yet started."""
    with simulation(aws) as made:
        yield made
