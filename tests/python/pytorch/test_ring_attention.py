"""ring_attention and shared_prefix_attention against attention over the whole, in float64."""

import contextlib

import kernelserve
import numpy as np
import pytest
import torch
from kernelserve._ring_attention import _Ring
from support import DEVICE, assert_same, eventually, refused, running_server

pytestmark = pytest.mark.usefixtures("one_thread")

TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 2e-2}


@pytest.fixture(scope="module")
def three_workers():
    with (
        running_server(device="cpu:0,cpu:1,cpu:2") as address,
        kernelserve.connect(address) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def two_servers(address):
    """On a GPU, they share it."""
    with contextlib.ExitStack() as stack:
        addresses = address, stack.enter_context(running_server())
        yield [stack.enter_context(kernelserve.connect(each)) for each in addresses]


def inputs(queries, keys, dtype=torch.float32, batch=2):
    torch.manual_seed(0)
    shapes = (queries, 4, 64), (keys, 2, 64), (keys, 2, 64)
    return [torch.randn(batch, *shape).to(dtype) for shape in shapes]


def attention(q, k, v, causal, scale=None):
    seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    options = {"attn_mask": seen if causal else None, "scale": scale, "enable_gqa": True}
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)


def assert_near(got, exact):
    assert got.shape == exact.shape
    assert (got.double() - exact).abs().max() <= TOLERANCES[got.dtype] * exact.abs().max()


def check_ring(clients, given, causal, scale=None):
    ours = [x.clone().requires_grad_() for x in given]
    theirs = [x.double().requires_grad_() for x in given]
    out = kernelserve.ring_attention(clients, *ours, causal=causal, scale=scale)
    exact, dout = attention(*theirs, causal, scale), torch.randn_like(out)
    assert_near(out, exact)
    out.backward(dout)
    exact.backward(dout.double())
    for x, reference in zip(ours, theirs, strict=True):
        assert_near(x.grad, reference.grad)


@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(67, 67, True), (29, 50, False), (5, 5, True), (1, 9, False)]
)
def test_three_workers_equal_one(three_workers, queries, keys, causal):
    check_ring(three_workers, inputs(queries, keys), causal, scale=0.2)
    devices = three_workers.admin.info
    eventually(lambda: not any(device.resident_bytes for device in devices().devices))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("causal", [True, False])
def test_two_servers_equal_one(two_servers, causal, dtype):
    check_ring(two_servers, inputs(301, 301, dtype), causal)


def test_a_ring_may_mix_servers_and_devices(three_workers, two_servers):
    check_ring([three_workers, two_servers[0], three_workers], inputs(40, 40), causal=True)


def test_numpy_arrays_in_bhsd(three_workers):
    given = inputs(20, 20)
    q, k, v = (x.numpy().swapaxes(1, 2) for x in given)
    out, lse = kernelserve.ring_attention(three_workers, q, k, v, layout="bhsd", return_lse=True)
    options = {"layout": "bhsd", "causal": True}
    whole = three_workers.attention(q, k, v, return_lse=True, **options)
    expected = three_workers.attention_backward(q, q, k, v, whole.out, whole.lse, **options)
    got = kernelserve.ring_attention_backward(three_workers, q, q, k, v, out, lse, layout="bhsd")
    wanted = whole.out, whole.lse, expected.dq, expected.dk, expected.dv
    for ours, theirs in zip((out, lse, *got), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_causal_work_is_the_same_on_each_device_in_each_step():
    q, k, v = (x.numpy() for x in inputs(80, 80))
    with contextlib.closing(_Ring([(None, "")] * 4, q, k, v, True, None)) as ring:
        for step in range(4):
            blocks = [(part, ring._block(part, step)) for part in ring.parts]
            scores = {len(p.queries[b.queries]) * len(b.source.keys[b.keys]) for p, b in blocks}
            assert scores == {200 if step else 400}


def test_a_ring_refuses_what_does_not_fit(three_workers):
    q, k, v = inputs(12, 14)
    for text, arguments in {
        "causal needs as many keys as queries": (three_workers, q, k, v),
        "14 keys but 12 values": (three_workers, q, k, v[:, :12], False),
        "q.shape is (12, 4, 64)": (three_workers, q[0], k, v),
        "at least one client": ([], q, k, v),
        "k.dtype": (three_workers, q, k.half(), v, False),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            kernelserve.ring_attention(*arguments)


def test_a_view_is_copied_between_devices_and_no_buffer_is_left():
    other = "cpu:1" if DEVICE.startswith("cpu") else "cpu:0"
    with (
        running_server(device=f"{DEVICE},{other}") as address,
        kernelserve.connect(address, transport="inline") as client,
    ):
        values = np.arange(24, dtype=np.int16).reshape(4, 6)
        here, there = client.upload(values), client.zeros((6, 4), "int16", device=other)
        there[1:] = here[:, :5].T
        assert_same(there.numpy(), np.vstack([np.zeros(4, np.int16), values[:, :5].T]))
        here[...] = there.T
        assert_same(here.numpy(), there.numpy().T)
        with refused("INVALID_ARGUMENT", "they must match"):
            there[...] = here
        assert [lease.shared_bytes for lease in client.admin.leases()] == [0]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("prefixes", "queries"), [(1, 1), (1, 3), (2, 3)])
def test_a_shared_prefix_is_as_if_each_sequence_had_it(shm_client, prefixes, queries, dtype):
    q, k, v = inputs(queries, 7, dtype, batch=4)
    prefix = torch.randn(2, prefixes, 50, 2, 64).to(dtype)
    out = kernelserve.shared_prefix_attention(shm_client, q, *prefix, k, v, causal=True, scale=0.2)
    pairs = zip(prefix.repeat_interleave(4 // prefixes, 1), (k, v), strict=True)
    assert_near(out, attention(q, *(torch.cat(pair, 1) for pair in pairs), True, 0.2))


def test_a_paged_prefix_in_a_program_of_varying_size(shm_client):
    torch.manual_seed(0)
    pools = [shm_client.upload(x) for x in torch.randn(2, 6, 16, 2, 64)]
    p = shm_client.program()
    rows, tokens = p.size("rows", at_most=4), p.size("tokens", at_most=16)
    out = kernelserve.shared_prefix_attention(
        p,
        p.input("q", (tokens, 4, 64), "float32"),
        *pools,
        *pools,
        prefix_block_table=np.array([[5, 1]], np.int32),
        prefix_seqused=np.array([32], np.int32),
        layout="thd",
        causal=True,
        cu_seqlens_q=p.input("starts", rows + 1, "int32"),
        block_table=p.input("table", (rows, 1), "int32"),
        seqused_kv=p.input("lengths", rows, "int32"),
    )
    q, starts = torch.randn(6, 4, 64), [0, 1, 6]
    given = {"q": q, "starts": starts, "table": [[3], [0]], "lengths": [9, 5]}
    whole = {"block_table": [[5, 1, 3], [5, 1, 0]], "seqused_kv": [41, 37], "causal": True}
    expected = shm_client.attention(q, *pools, layout="thd", cu_seqlens_q=starts, **whole).out
    assert_near(p.build({"out": out}).run(given)["out"], expected.double())
    with refused("INVALID_ARGUMENT", "does not take window"):
        kernelserve.shared_prefix_attention(shm_client, q, *pools, *pools, window=(4, 0))
