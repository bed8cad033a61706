import contextlib

import pytest

from bootstrap.lab import requirements
from tests.lab.driver import running_lab

_first_failure = {}


def pytest_runtest_setup(item):
    if reason := requirements.missing():
        pytest.skip(reason)
    if item.get_closest_marker("in_order") and item.module in _first_failure:
        pytest.fail(f"It builds on {_first_failure[item.module]}, which failed.", pytrace=False)


def pytest_runtest_makereport(item, call):
    if call.excinfo and item.get_closest_marker("in_order"):
        _first_failure.setdefault(item.module, item.name)


def pytest_configure(config):
    config.addinivalue_line("markers", "in_order: each test goes on from the state that the one before left")


@pytest.fixture
def new_lab(tmp_path):
    """Starts a lab with the given options, for one test."""
    with contextlib.ExitStack() as stack:
        yield lambda *options: stack.enter_context(running_lab(tmp_path, *options))


@pytest.fixture(scope="module")
def shared_lab(request, tmp_path_factory):
    """One lab for a module's tests, started with its LAB_OPTIONS."""
    with running_lab(tmp_path_factory.mktemp("lab"), *request.module.LAB_OPTIONS) as lab:
        yield lab
