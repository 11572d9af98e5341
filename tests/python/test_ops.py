"""Each op's arguments reach the server with their meaning, and its outputs come back."""

import math

import kernelserve
import ml_dtypes
import numpy as np
import pytest
from kernelserve import _wire
from kernelserve._transport._connection import Connection, Deadline
from support import DEVICE, assert_same, integers, refused

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


def rows(*values, dtype=np.float32):
    """One batch and one head, where row i is values[i] in every channel."""
    return np.repeat(np.array(values, np.float32), 64).reshape(1, -1, 1, 64).astype(dtype)


def scoring(*scores, queries=1, dtype=np.float32):
    """A q and a k that give these scores under scale=1."""
    q, k = rows(*[0] * queries, dtype=dtype), rows(*scores, dtype=dtype)
    q[..., 0] = 1
    return q, k


def assert_rows(array, expected):
    values = array[..., 0] if array.shape[-1] == 64 else array
    np.testing.assert_allclose(values.astype(np.float64).ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 2]),
        ({"causal": True}, [1.5, 2]),
        ({"causal": True, "align": "top_left"}, [0, 0.5]),
        ({"window": (2, 0)}, [2, 3]),
        ({"window": (0, None)}, [3.5, 4]),
        ({"window": [None, 0]}, [1.5, 2]),
        ({"window": (-1, -1), "scale": None, "mask": None}, [2, 2]),
        ({"window": (0, 0), "prefix_lens": [1]}, [1.5, 2]),
        ({"chunk": 2}, [2.5, 4]),
        ({"kv_start": [2]}, [3, 3]),
        ({"kv_start": [1], "chunk": 3, "causal": True}, [2, 4]),
        ({"seqused_q": np.array([1]), "seqused_kv": (2,)}, [0.5, 0]),
        ({"mask": [False, True, False, False, True]}, [2.5, 2.5]),
        ({"bias": np.log(np.float32([1, 1, 1, 1, 4]))}, [2.75, 2.75]),
        ({"block_mask": [[False, True]], "block_size": 3}, [3.5, 3.5]),
        ({"block_mask": [[True, False], [False, True]], "block_size": (1, 4)}, [1.5, 4]),
        ({"sinks": [math.log(5)]}, [1, 1]),
        ({"alibi_slopes": np.array([math.log(2)])}, [6.25 / 2.375, 6.125 / 1.9375]),
    ],
)
def test_attention_options(client, options, expected):
    q, k = scoring(0, 0, 0, 0, 0, queries=2)
    assert_rows(client.attention(q, k, rows(0, 1, 2, 3, 4), **options).out, expected)


@pytest.mark.parametrize("seeds", [[7], np.array([7], np.uint64), np.array([-2], np.int64)])
def test_attention_takes_its_seed_from_a_tensor(client, seeds):
    q, k = scoring(*[0] * 40)
    v, seed = rows(*range(40)), int(seeds[0]) % 2**64
    stored = client.attention(q, k, v, dropout=0.5, seeds=seeds)
    assert stored.seeds == ()
    assert np.array_equal(stored.out, client.attention(q, k, v, dropout=0.5, seed=seed).out)
    assert not np.array_equal(stored.out, client.attention(q, k, v, dropout=0.5, seed=1).out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [1], "seed": 1}, "seeds is set, but so is seed"),
        ({"chunk": -1}, "chunk is -1"),
        ({"kv_start": [3]}, "it must be from 0 to the keys"),
        ({"float8_weights": True}, "float8_weights is set, but q is float32"),
    ],
)
def test_attention_refuses_bad_options(client, options, message):
    with refused("INVALID_ARGUMENT", message):
        client.attention(*scoring(0, 0), rows(1, 2), **options)


def test_attention_statistics(client):
    q, k = scoring(0, math.log(3))
    result = client.attention(q, k, rows(4, 8), scale=1, return_lse=True, return_stats=True)
    assert_rows(result.out, [7])
    assert_rows(result.lse, [math.log(4)])
    assert_rows(result.row_max, [math.log(3)])
    assert_rows(result.row_sum, [4 / 3])


def test_softcap_and_a_scale_of_zero(client):
    q, k = scoring(0, 10)
    assert_rows(client.attention(q, k, rows(1, 3), scale=1, softcap=1).out, [2.46212])
    assert_rows(client.attention(q, k, rows(1, 3), scale=0).out, [2])


@pytest.mark.parametrize(
    ("layout", "q_shape", "kv_shape", "lse_shape", "options"),
    [
        ("bshd", (2, 3, 4), (2, 5, 2), (2, 4, 3), {}),
        ("bhsd", (2, 4, 3), (2, 2, 5), (2, 4, 3), {}),
        ("thd", (6, 4), (9, 2), (4, 6), {"cu_seqlens_q": [0, 1, 6], "cu_seqlens_kv": [0, 4, 9]}),
    ],
)
def test_output_shapes(client, layout, q_shape, kv_shape, lse_shape, options):
    q, k, v = integers(*q_shape, 16), integers(*kv_shape, 16), integers(*kv_shape, 8)
    options = dict(options, layout=layout, return_lse=True, out_dtype="bfloat16")
    forward = client.attention(q, k, v, **options)
    assert (forward.out.shape, forward.out.dtype) == ((*q_shape, 8), ml_dtypes.bfloat16)
    assert (forward.lse.shape, forward.row_max) == (lse_shape, None)
    back = client.attention_backward(forward.out, q, k, v, forward.out, forward.lse, **options)
    assert (back.dq.shape, back.dk.shape, back.dv.shape) == (q.shape, k.shape, v.shape)
    merged = client.merge_attention([forward.out], [forward.lse], layout=layout)
    assert_same(merged.out, forward.out)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.int8])
def test_quantised_tensors_and_their_scales(client, dtype):
    q, k = scoring(0, 4, dtype=dtype)
    v = rows(2, 6, dtype=dtype)
    out = client.attention(q, k, v, scale=1, q_scale=2, k_scale=0.125, v_scale=np.array([0.5])).out
    assert out.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(out.astype(np.float64), 2.46212, rtol=8e-3)


@pytest.mark.parametrize(
    ("page_layout", "shape"),
    [("nhd", (3, 2, 1, 64)), ("hnd", (3, 1, 2, 64)), ("nz", (3, 1, 8, 2, 8))],
)
def test_append_then_attend_to_pages(client, page_layout, shape):
    k_cache, v_cache = client.zeros(shape, np.float32), client.zeros(shape, np.float32)
    pages = {"block_table": [[2, 0]], "page_layout": page_layout}
    client.append_kv(k_cache, v_cache, rows(0, 0, 0), rows(1, 2, 6), seqused_kv=[0], **pages)
    assert_rows(client.attention(rows(0), k_cache, v_cache, seqused_kv=[3], **pages).out, [3])
    assert not v_cache[1].numpy().any()


def test_k_and_v_may_share_their_pages(client):
    pool = client.zeros((3, 2, 2, 1, 64), np.float32)
    caches, pages = (pool[:, 0], pool[:, 1]), {"block_table": [[2, 0]]}
    client.append_kv(*caches, rows(5, 5, 5), rows(1, 2, 6), seqused_kv=[0], **pages)
    assert_rows(client.attention(rows(0), *caches, seqused_kv=[3], **pages).out, [3])
    assert pool.numpy()[:, :, :, 0, 0].tolist() == [
        [[5, 0], [6, 0]],
        [[0, 0]] * 2,
        [[5, 5], [1, 2]],
    ]


def test_the_gradients_may_share_one_tensor(client):
    q, k, v = integers(3, 2, 5, 2, 8) / 4
    forward = client.attention(q, k, v, return_lse=True)
    arguments = q, q, k, v, forward.out, forward.lse
    apart = client.attention_backward(*arguments)
    packed = client.shared_array((2, 5, 3, 2, 8), np.float32)
    dq, dk, dv = np.moveaxis(packed, 2, 0)
    client.attention_backward(*arguments, dq=dq, dk=dk, dv=dv)
    assert_same(packed, np.stack([apart.dq, apart.dk, apart.dv], 2))


def test_merge(client):
    lses = [np.float32([[[0]]]), np.float32([[[math.log(3)]]])]
    merged = client.merge_attention([rows(1), client.upload(rows(5))], lses)
    assert_rows(merged.out, [4])
    assert_rows(merged.lse, [math.log(4)])


def test_dropout_follows_its_seed(client):
    q, k, v = rows(0), rows(*[0] * 8), np.eye(8, dtype=np.float32).reshape(1, 8, 1, 8)
    seeded = client.attention(q, k, v, dropout=0.5, seed=7)
    assert_rows(seeded.out, [0.25 * int(kept) for kept in "11000101"])
    assert seeded.seeds == ()
    picked = client.attention(q, k, v, dropout=0.5)
    assert_same(client.attention(q, k, v, dropout=0.5, seed=picked.seeds[0]).out, picked.out)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gemm_broadcasts_leading_dimensions(client, dtype):
    a, b = integers(2, 1, 3, 8), integers(5, 8, 4)
    assert_same(client.gemm(a.astype(dtype), b.astype(dtype)).out, (a @ b).astype(dtype))


def test_gemm_options(client):
    a, b, c, bias = integers(8, 3), integers(4, 8), integers(3, 1), integers(4)
    options = {"alpha": 2, "beta": np.float64(0.5), "activation": "relu", "out_dtype": np.float16}
    result = client.gemm(a, b, trans_a=True, trans_b=True, c=c, bias=bias, **options)
    assert_same(result.out, np.maximum(2 * a.T @ b.T + c / 2 + bias, 0).astype(np.float16))


def test_empty_arrays(client):
    assert client.gemm(integers(0, 3), integers(3, 2)).out.shape == (0, 2)
    assert_same(client.gemm(integers(2, 0), integers(0, 3)).out, np.zeros((2, 3), np.float32))


def test_sampling_options(client):
    logits = np.tile(np.log(np.float32([0.4, 0.2, 0.2, 0.15, 0.05])), (8, 1))
    tokens = client.sample(logits, seed=7, offset=np.arange(8)).tokens
    assert_same(tokens, np.int32([3, 1, 3, 1, 2, 0, 2, 0]))
    assert not client.sample(logits, top_k=2, top_p=0.45).tokens.any()
    assert not client.sample(logits, min_p=[0.6] * 8).tokens.any()


def test_seeds_use_all_64_bits(client):
    logits = np.zeros((3, 1000), np.float32)
    picked = client.sample(logits)
    assert_same(client.sample(logits, seed=picked.seeds).tokens, picked.tokens)
    tokens = client.sample(logits, seed=[2**64 - 1, 2**64 - 2, 1]).tokens
    assert tokens[0] != tokens[1]


def test_a_history_is_a_list_of_any_length_for_each_row(client):
    logits = np.tile(np.float32([2, 1.5, 1]), (3, 1))
    greedy = {"temperature": 0, "presence_penalty": 5}
    history = [None, np.array([0]), (1, 0, 0)]
    assert client.sample(logits, history=history, **greedy).tokens.tolist() == [0, 1, 2]
    padded = np.array([[9, 9], [0, 9], [0, 1]])
    result = client.sample(logits, history=padded, history_lens=[0, 1, 2], **greedy)
    assert result.tokens.tolist() == [0, 1, 2]
    assert not client.sample(logits, history=[[], [], []], **greedy).tokens.any()
    with pytest.raises(kernelserve.Error, match="history row 1 holds 3"):
        client.sample(logits, history=[[], [3], []], **greedy)
    with pytest.raises(kernelserve.Error, match=r"history.shape is \[3\]"):
        client.sample(logits, history=[0, 1, 2], **greedy)


def test_masks_and_biases_choose_the_token_but_not_its_logprob(client):
    logits = np.log(np.float32([[0.5, 0.3, 0.2]]))
    for option in (
        {"token_mask": np.array([False, False, True])},
        {"token_mask": np.int32([[0b100]])},
        {"token_mask": np.uint32([0xFFFFFFFC])},
        {"logit_bias": np.float16([0, 0, 100])},
        {"logit_bias": [0, 0, 100.0]},
    ):
        result = client.sample(logits, top_logprobs=2, **option)
        assert (result.tokens.tolist(), result.top_tokens.tolist()) == ([2], [[0, 1]])
        np.testing.assert_allclose(np.exp(result.logprobs), [0.2], rtol=1e-5)
        np.testing.assert_allclose(np.exp(result.top_logprobs), [[0.5, 0.3]], rtol=1e-5)


def test_drafts_are_accepted_up_to_the_first_miss(client):
    logits = np.tile(np.eye(3, dtype=np.float32), (2, 1, 1))
    result = client.sample(logits, draft_tokens=[[0, 1], [2, 1]], temperature=0)
    assert result.tokens.tolist() == [[0, 1, 2], [0, -1, -1]]
    assert result.num_accepted.tolist() == [2, 0]


def test_a_second_round_of_drafts_is_independent_of_the_first(client):
    rows = 2000
    logits, seeds = np.zeros((rows, 3, 2), np.float32), np.arange(rows)
    first = client.sample(logits, draft_tokens=np.zeros((rows, 2), int), seed=seeds)
    offsets = first.num_accepted + 1
    second = client.sample(
        logits, draft_tokens=np.zeros((rows, 2), int), seed=seeds, offset=offsets
    )
    for accepted in range(3):
        assert 0.4 < second.tokens[first.num_accepted == accepted, 0].mean() < 0.6


def test_zero_is_not_read_as_unset(client):
    logits = np.tile(np.float32([0, 0.1, 0]), (200, 1))
    assert set(client.sample(logits, temperature=0).tokens) == {1}
    assert set(client.sample(logits).tokens) == {0, 1, 2}
    assert len(set(client.sample(logits, seed=0).tokens)) == 1


def test_zero_is_not_read_as_unset_in_a_bare_message(address):
    data = np.tile(np.float32([0, 0.1, 0]), 200).tobytes()
    logits = {"dtype": "DTYPE_FLOAT32", "shape": [200, 3], "data": data}
    items = [{"logits": logits, **more} for more in ({"temperature": [0]}, {}, {"seed": [0]})]
    request = _wire.new("SampleRequest", items=items)
    results = Connection(address, None).call("Kernels/Sample", request, Deadline(None)).results
    greedy, free, seeded = (set(np.frombuffer(r.outputs["tokens"].data, np.int32)) for r in results)
    assert (greedy, free, len(seeded)) == ({1}, {0, 1, 2}, 1)


def test_a_result_says_where_it_ran(client):
    a = integers(64, 64)
    device = client.admin.info().devices[0].name
    result = client.gemm(a, a, backend="reference", device=device, warm_up=True)
    assert (result.backend, result.device, result.fallbacks) == ("reference", device, ())
    assert device.startswith(DEVICE)
    assert result.timing.kernel_seconds > 0


VIEWS = {
    "transposed": lambda x: x.swapaxes(1, 2),
    "stepped": lambda x: x[:, ::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1, ::-1],
    "broadcast batch": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast column": lambda x: np.broadcast_to(x[..., :1], x.shape),
}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(client, view, dtype):
    shared = client.shared_array((3, 6, 8), dtype)
    shared[...] = integers(3, 6, 8)
    for a in map(VIEWS[view], (shared, shared.copy())):
        assert_same(client.gemm(a, np.eye(a.shape[-1]).astype(dtype)).out, a)
        assert_same(client.upload(a).numpy(), a)


def test_a_shared_array_that_is_not_aligned(client):
    a = client.shared_array(65, np.int8)[1:].view(np.float32).reshape(4, 4)
    a[...] = integers(4, 4)
    assert_same(client.gemm(a, a).out, a @ a)


@pytest.mark.parametrize("place", ["ordinary", "shared", "resident"])
def test_out_writes_where_it_is_told(client, place):
    make = {"ordinary": np.zeros, "shared": client.shared_array, "resident": client.zeros}[place]
    whole, expected = make((3, 8), np.float32), np.zeros((3, 8), np.float32)
    a, b, out = integers(3, 5), integers(5, 4), whole[:, ::2]
    assert client.gemm(a, b, out=out).out is out
    expected[:, ::2] = a @ b
    assert_same(whole.numpy() if place == "resident" else whole, expected)


def test_every_output_can_have_a_destination(client):
    lse, tokens = np.zeros((1, 1, 1), np.float32), np.zeros(1, np.int32)
    result = client.attention(*scoring(0, 0), rows(1, 3), return_lse=True, lse=lse)
    assert_rows(lse, [math.log(2)])
    assert_rows(result.out, [2])
    assert client.sample(np.float32([[0, 0, 1]]), top_k=1, out=tokens).tokens is tokens
    assert tokens == [2]
