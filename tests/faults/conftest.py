import pytest

pytest.register_assert_rewrite("tests.faults.runs", "tests.faults.process_faults")


def pytest_collection_modifyitems(items):
    """The storm is by far the longest test. Begun last, it would leave the other workers idle."""
    items.sort(key=lambda item: item.path.name != "test_storm.py")
