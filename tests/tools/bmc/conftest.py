import contextlib

import pytest

from tests.tools.bmc.redfish_standin import Standard, serving


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda kind=Standard, certificate=None: stack.enter_context(serving(kind(), certificate))
