import contextlib

import kernelserve
import pytest

pytest.register_assert_rewrite("support", "weights")

from proxy import Proxy  # noqa: E402
from support import running_server  # noqa: E402


@pytest.fixture(scope="session")
def address():
    with running_server("--allow_fault_injection") as address:
        yield address


@pytest.fixture(params=["shm", "inline"])
def client(request, address):
    with kernelserve.connect(address, transport=request.param) as client:
        yield client


@pytest.fixture
def shm_client(address):
    with kernelserve.connect(address, transport="shm") as client:
        yield client


@pytest.fixture
def proxy(address):
    with contextlib.closing(Proxy(address)) as proxy:
        yield proxy
