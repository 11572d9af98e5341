"""A tripped backend of a library op comes back by a self-test, unless its answers are wrong."""

import time

import kernelserve
import pytest
import torch
from support import PATIENCE_SECONDS, running_server

torch.manual_seed(0)
SQUARE, TALL, IMAGES = torch.eye(12).repeat(3, 1, 1), torch.randn(2, 14, 9), torch.randn(2, 4, 9, 9)

# Those whose made-up inputs, or whose checks, are their own.
CALLS = {
    "cholesky": (SQUARE, True),
    "lu_factor": (TALL,),
    "qr": (TALL.mT.cfloat(), "complete"),
    "svd": (TALL.double(),),
    "ormqr": (*torch.geqrf(TALL), TALL),
    "solve": (SQUARE, torch.ones(2, 1, 12, 5)),
    "roi_align": (IMAGES, torch.zeros(6, 5), 3),
    "conv2d": (IMAGES.bfloat16(), IMAGES[..., :3, :3].bfloat16()),
    "rfft": (TALL,),
}


@pytest.fixture(scope="module")
def client():
    flags = "--allow_fault_injection", "--breaker_delay=20ms", "--breaker_max_delay=40ms"
    with running_server(*flags) as address, kernelserve.connect(address) as client:
        yield client


@pytest.mark.parametrize("op", CALLS)
def test_only_right_answers_close_a_breaker(client, op):
    def await_breaker(holds):
        end = time.monotonic() + PATIENCE_SECONDS
        while not holds(breaker := client.admin.breakers(backend, op=op)[0]):
            assert time.monotonic() < end, breaker
            time.sleep(0.01)

    backend = getattr(client, op)(*CALLS[op], warm_up=True).backend
    client.admin.inject_fault(backend, "fail", op=op)
    assert getattr(client, op)(*CALLS[op]).backend != backend
    client.admin.inject_fault(backend, "wrong", op=op)
    await_breaker(lambda one: "is off by" in one.reason or "the reference has" in one.reason)
    client.admin.inject_fault(backend, "none", op=op)
    await_breaker(lambda one: one.state == "closed")
