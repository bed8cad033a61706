import contextlib

import pytest

from bootstrap.lab import requirements
from tests.lab.driver import running_lab


def pytest_runtest_setup(item):
    if reason := requirements.missing():
        pytest.skip(reason)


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
