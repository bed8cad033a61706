"""The marker `in_order`, for tests that share a lab."""

import pytest

_first_failure = {}


def pytest_configure(config):
    config.addinivalue_line("markers", "in_order: each test goes on from the state that the one before left")


def pytest_runtest_setup(item):
    if item.get_closest_marker("in_order") and item.module in _first_failure:
        pytest.fail(f"It builds on {_first_failure[item.module]}, which failed.", pytrace=False)


def pytest_runtest_makereport(item, call):
    failed = call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception)
    if failed and item.get_closest_marker("in_order"):
        _first_failure.setdefault(item.module, item.name)
