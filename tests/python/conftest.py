import contextlib

import kernelserve
import pytest

pytest.register_assert_rewrite("comparison", "sample_inputs", "support", "tiny_models", "weights")

from proxy import Proxy  # noqa: E402
from readers import Kernelctl, PythonReader  # noqa: E402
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
def own_client():
    """For tests that count, or that break things."""
    with (
        running_server("--allow_fault_injection") as address,
        kernelserve.connect(address) as client,
    ):
        yield client


@pytest.fixture
def in_use(shm_client):
    """The client of `torch.compile` and of the stand-ins."""
    import torch
    from kernelserve.torch import use

    torch.compiler.reset()
    use(shm_client)
    return shm_client


@pytest.fixture
def proxy(address):
    with contextlib.closing(Proxy(address)) as proxy:
        yield proxy


@pytest.fixture
def kernelctl(address, tmp_path_factory):
    return Kernelctl(address, tmp_path_factory.mktemp("kernelctl"))


@pytest.fixture(params=["python", "kernelctl"])
def reader(request, shm_client, kernelctl):
    return PythonReader(shm_client) if request.param == "python" else kernelctl


@pytest.fixture(scope="module")
def one_thread():
    """PyTorch's threads spin while they wait for each other, which crawls on a busy machine."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
