import pytest

from tests.faults.safeguards import QUICK, caught


@pytest.mark.parametrize("case", QUICK, ids=str)
def test_the_loss_of_a_safeguard_is_caught(cluster, case):
    assert caught(cluster, case)
