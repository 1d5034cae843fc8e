import pytest

from netsteady_sandbox.aws import Aws

from .world import simulation


@pytest.fixture
def world():
    """With the Gateway town on port 80, and the service not yet started."""
    with simulation(Aws(listen=False)) as made:
        yield made
