"""PyTorch tensors as arguments and results."""

import numpy as np
import pytest
import torch
from examples import run_examples
from kernelserve.torch import attention
from support import integers, refused
from torch.utils.checkpoint import checkpoint

A = torch.from_numpy(integers(4, 4))
DTYPES = ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "int32", "bool"]
DTYPES += ["int16", "int64", "float64", "complex64", "complex128"]


def leaf(dtype=torch.float32):
    return (torch.from_numpy(integers(1, 6, 2, 8)) / 4).to(dtype).requires_grad_()


def assert_same(actual, expected):
    assert (actual.dtype, actual.device) == (expected.dtype, expected.device)
    assert torch.equal(actual.cdouble(), expected.cdouble())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_there_and_back(client, dtype):
    tensor = A.to(getattr(torch, dtype)).T[::2]
    resident = client.upload(tensor)
    assert resident.dtype.name == dtype
    assert_same(resident.torch(), tensor)


def test_a_conjugated_view_is_read_as_it_looks(client):
    z = torch.complex(A, A.T).conj()
    assert_same(client.upload(z).torch(), z)
    with refused("INVALID_ARGUMENT", "conjugated"):
        client.exp(z, out=z)


def test_results_are_of_the_kind_that_went_in(client):
    from_torch, from_numpy = client.upload(A), client.upload(A.numpy())
    for a, b in [(A, A.numpy()), (from_numpy, A), (from_torch, from_numpy)]:
        assert_same(client.gemm(a, b).out, A @ A)
    for a, b in [(A.numpy(), A), (from_torch, A.numpy()), (from_numpy, from_torch)]:
        assert isinstance(client.gemm(a, b).out, np.ndarray)
    assert_same(client.gemm(A, A, out_dtype=torch.bfloat16).out, (A @ A).bfloat16())
    tokens = client.sample(A, temperature=torch.zeros(4), seed=torch.tensor(1)).tokens
    assert_same(tokens, A.argmax(1).int())


def test_out(client):
    a = A.bfloat16()
    for out in (torch.zeros(4, 4, dtype=a.dtype).T, client.shared_array((4, 4), a.dtype)):
        assert client.gemm(a, a, out=out).out is out
        assert_same(out, a @ a)


def test_autograd_notices_that_out_was_overwritten(client):
    for out in (torch.zeros(4, 4), client.shared_array((4, 4), torch.float32)):
        loss = (A.clone().requires_grad_() * out).sum()
        client.gemm(A, A, out=out)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_out_may_come_from_inference_mode(shm_client):
    with torch.inference_mode():
        out = torch.zeros(4, 4)
    assert_same(shm_client.gemm(A, A, out=out).out, A @ A)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_tensors_on_a_gpu_of_the_clients(client):
    a, out = A.cuda(), torch.zeros(4, 4, device="cuda")
    assert_same(client.gemm(a, a).out, (A @ A).cuda())
    client.gemm(a, a, out=out)
    assert_same(out, (A @ A).cuda())


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"a": A.double()}, "a.dtype is float64"),
        ({"a": A.to_sparse()}, "a cannot be read"),
        ({"b": A.to("meta")}, "b cannot be read"),
        ({"out_dtype": torch.complex64}, "out_dtype"),
        ({"out": torch.zeros(4).expand(4, 4)}, "out is read-only or broadcast"),
        ({"out": A.clone().requires_grad_()}, "out requires a gradient"),
        ({"out": torch.complex(A, A).conj().imag}, "out is a negated view"),
    ],
)
def test_a_bad_argument_is_named(shm_client, arguments, text):
    with refused("INVALID_ARGUMENT", text):
        shm_client.gemm(**{"a": A, "b": A} | arguments)


def test_a_gradient_that_would_be_lost_is_refused(shm_client):
    x = leaf()
    slopes = torch.zeros(x.shape[2], requires_grad=True)
    with refused("INVALID_ARGUMENT", "alibi_slopes requires a gradient"):
        attention(shm_client, x, x, x, alibi_slopes=slopes)
    with torch.no_grad():
        assert attention(shm_client, x, x, x, alibi_slopes=slopes).shape == x.shape


def test_a_mask_that_changes_before_the_backward_pass_is_noticed(shm_client):
    x, mask = leaf(), torch.ones(6, 6, dtype=torch.bool)
    out = attention(shm_client, x, x, x, mask=mask)
    mask[0, 1] = False
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_sinks_get_a_gradient_in_their_own_dtype(shm_client):
    x, sinks = leaf(torch.bfloat16), torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    attention(shm_client, x, x, x.abs(), sinks=sinks).sum().backward()
    assert sinks.grad.dtype == torch.bfloat16
    assert (sinks.grad < 0).all()


def test_dropout_differs_between_calls_and_survives_checkpointing(shm_client):
    def layer(x):
        return attention(shm_client, x, x, x, dropout=0.5, backend="reference")

    def gradient(function):
        torch.manual_seed(1)
        return torch.autograd.grad(function(x).square().sum(), x)[0]

    x = leaf()
    assert not torch.equal(layer(x), layer(x))
    assert_same(gradient(lambda x: checkpoint(layer, x, use_reentrant=False)), gradient(layer))


def test_the_manuals_examples_run(address):
    assert run_examples(address, "pytorch.md") >= 1


@pytest.mark.parametrize("text", ["torch.as_tensor(t)", "torch.tensor([t])", "A == t", "t != A"])
def test_a_handle_does_not_pass_for_a_tensor(shm_client, text):
    packed = shm_client.pack_weight("int8", (4, 4), weight=A.to(torch.int8), weight_scale=1)
    for t in (shm_client.upload(A), packed, shm_client.program().input("x", (4, 4), "float32")):
        with pytest.raises((TypeError, RuntimeError)):
            bool(eval(text, globals(), {"t": t}))  # Comparing a Value gives another.


def test_a_program_follows_a_shared_array(client):
    x, p = client.shared_array(2, torch.bfloat16), client.program()
    program = p.build({"y": p.scale(x, 2)})
    for step in (1, 2, 3):
        x.fill_(step)
        assert program.run()["y"].tolist() == [2 * step] * 2
