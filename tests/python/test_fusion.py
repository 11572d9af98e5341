"""Elementwise ops and reductions that a GPU compiles at run time, through the server."""

import os
import signal

import kernelserve
import numpy as np
import pytest
from support import ON_GPU, assert_same, eventually, integers, running_server

pytestmark = pytest.mark.skipif(not ON_GPU, reason="only a GPU compiles kernels")

X = integers(64, 1024)


def chain(client, **options):
    """So long that intermediates share memory, with values that skip ahead."""
    p = client.program()
    x = p.input("x", X.shape, "float32")
    y, expected = p.neg(x, **options), -X
    for _ in range(4):
        size = p.abs(y)
        y = p.minimum(p.subtract(p.amax(size, dim=1, keepdim=True), y), p.add(size, x))
        size = np.abs(expected)
        expected = np.minimum(size.max(1, keepdims=True) - expected, size + X)
    program = p.build({"y": y, "sums": p.sum(y, dim=1)})

    def backends():
        result = program.run({"x": X}, explain=True)
        assert_same(result["y"], expected)
        assert_same(result["sums"], expected.sum(1))
        return {op.backend for op in result.ops}

    return backends


def fused_runs(client):
    return client.admin.stats(op="fused_elementwise")[0].success


def test_a_program_is_answered_at_once_and_is_one_kernel_later(own_client):
    backends = chain(own_client)
    assert "jit" not in backends()
    eventually(lambda: backends() == {"jit"})
    own_client.admin.reset_stats()
    for _ in range(3):
        backends()
    assert fused_runs(own_client) == 3


def test_its_parts_answer_when_it_fails_and_a_self_test_brings_it_back():
    with (
        running_server("--allow_fault_injection", "--breaker_delay=200ms") as address,
        kernelserve.connect(address) as client,
    ):
        backends = chain(client, warm_up=True)
        assert backends() == {"jit"}
        client.admin.inject_fault("jit", "fail", op="fused_elementwise")
        client.admin.reset_stats()
        backends()
        assert fused_runs(client) == 0
        client.admin.inject_fault("jit", "none", op="fused_elementwise")
        eventually(lambda: backends() and fused_runs(client) > 0)


def test_a_new_worker_compiles_it_again(own_client):
    backends = chain(own_client, warm_up=True)
    assert backends() == {"jit"}
    os.kill(own_client.admin.info().devices[0].worker_pid, signal.SIGKILL)
    assert backends() == {"jit"}


def test_one_op_is_compiled_only_if_it_is_large(own_client):
    assert own_client.abs(X[:1], warm_up=True).backend == "generic"
    assert own_client.abs(X).backend == "generic"
    result = own_client.abs(X, warm_up=True)
    assert result.backend == "jit"
    assert_same(result.out, np.abs(X))
    assert own_client.abs(X[:50]).backend == "jit"
