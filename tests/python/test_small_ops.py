"""The ops of a transformer step, quantisation and experts, against NumPy."""

import kernelserve
import ml_dtypes
import numpy as np
import pytest
from support import assert_same, integers, refused, running_server

EPS = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
floats = pytest.mark.parametrize("dtype", EPS)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def assert_close(actual, expected, dtype="float32"):
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), expected.shape)
    assert np.abs(wide(actual) - expected).max() <= EPS[dtype] * np.abs(expected).max()


def test_embedding_and_gather(client):
    table = integers(7, 5, dtype="bfloat16")
    assert_same(client.embedding(table, [[6, 0], [2, 2]]).out, table[[[6, 0], [2, 2]]])
    assert_same(client.gather(table, [4, 1], axis=-1).out, table[:, [4, 1]])
    with refused("INVALID_ARGUMENT", "ids"):
        client.embedding(table, [7])


@floats
def test_norms(client, dtype):
    x, r, w, b = (
        normal(*s, dtype=dtype, seed=i) for i, s in enumerate([(3, 70)] * 2 + [(70,)] * 2)
    )
    result = client.rms_norm(x, w, residual=r)
    total = (wide(x) + wide(r)).astype(dtype)
    assert_same(result.residual_out, total)
    rms = np.sqrt((wide(total) ** 2).mean(-1, keepdims=True) + 1e-6)
    assert_close(result.out, wide(total) / rms * wide(w), dtype)
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    expected = centred / np.sqrt(wide(x).var(-1, keepdims=True) + 0.5) * wide(w) + wide(b)
    assert_close(client.layer_norm(x, w, b, eps=0.5).out, expected, dtype)


@floats
def test_softmax_and_gates(client, dtype):
    x = normal(3, 40, dtype=dtype)
    powers = np.exp(wide(x))
    assert_close(client.softmax(x).out, powers / powers.sum(-1, keepdims=True), dtype)
    gate, up = np.split(wide(x), 2, -1)
    assert_close(client.gated_activation(x).out, gate / (1 + np.exp(-gate)) * up, dtype)
    apart = client.gated_activation(x[:, :20], x[:, 20:], activation="sigmoid", out_dtype="float32")
    assert_close(apart.out, up / (1 + np.exp(-gate)))


def test_a_clamped_gate_whose_halves_alternate(client):
    x = 5 * normal(3, 48)
    gate, up = np.minimum(wide(x[:, ::2]), 7), np.clip(wide(x[:, 1::2]), -7, 7)
    got = client.gated_activation(x, limit=7, alpha=1.702, up_offset=1, interleaved=True).out
    assert_close(got, gate / (1 + np.exp(-1.702 * gate)) * (up + 1))
    assert np.isnan(client.gated_activation(np.float32([np.nan, 1, 1, np.nan]), limit=7).out).all()
    for text, options in {
        "limit is 0": {"limit": 0},
        "only silu": {"alpha": 2, "activation": "gelu"},
        "interleaved is set": {"up": x, "interleaved": True},
    }.items():
        with refused("INVALID_ARGUMENT", text):
            client.gated_activation(x, **options)


def turned(x, angles):
    pairs = (wide(x[..., :4]) + 1j * wide(x[..., 4:])) * np.exp(1j * angles[..., None, :])
    return np.concatenate([pairs.real, pairs.imag], -1)


def test_rope_turns_q_and_k_and_appends_to_a_cache(client):
    q, k, v = normal(2, 3, 4, 8), normal(2, 3, 2, 8), normal(2, 3, 2, 8, seed=1)
    positions = np.array([[0, 1, 2], [2, 3, 4]])
    angles = positions[..., None] * 100.0 ** -(np.arange(4) / 4)
    result = client.rope(q, positions, k=k, theta=100)
    assert_close(result.out, turned(q, angles))
    assert_close(result.k_out, turned(k, angles))

    table, cache = normal(5, 4), client.zeros((2, 2, 6, 2, 8), "float32")
    into = {"k_cache": cache[0], "v_cache": cache[1], "seqused_kv": [0, 2]}
    result = client.rope(q, positions, cos=np.cos(table), sin=np.sin(table), k=k, v=v, **into)
    assert_close(result.out, turned(q, wide(table)[positions]))
    expected = np.zeros(cache.shape)
    expected[:, [[0], [1]], positions] = turned(k, wide(table)[positions]), v
    assert_close(cache.numpy(), expected)


def test_arithmetic_broadcasts(client):
    a, b = integers(2, 1, 5), integers(5, 3).T
    assert_same(client.add(a, b).out, a + b)
    assert_same(client.subtract(a, b).out, a - b)
    assert_same(client.multiply(a, b).out, a * b)
    assert_same(client.scale(a, 0.5, out_dtype="float16").out, (a / 2).astype(np.float16))
    with refused("INVALID_ARGUMENT", "shape"):
        client.add(a, b.T)


@pytest.mark.parametrize("name", ["int4", "float4_e2m1fn", "uint8", "int8"])
def test_narrow_dtypes_survive_casts_and_uploads(client, name):
    values = integers(4, 7)
    values = np.abs(values) if name == "uint8" else values
    narrow = values.astype(getattr(ml_dtypes, name, name))
    assert_same(client.cast(values, name).out, narrow)
    assert_same(client.cast(narrow.T, "float32").out, values.T)
    resident = client.upload(narrow)
    resident[0] = narrow[0] = narrow[3]
    assert_same(resident.numpy(), narrow)
    assert_same(client.cast(resident[1::2], "float32").out, values[1::2])


def test_a_part_of_a_row_of_nibbles_is_refused(client):
    with refused("INVALID_ARGUMENT", "share bytes"):
        client.cast(client.zeros((2, 6), "int4")[:, 1:], "float32")


def test_bools_multiply_as_signs_and_nibbles_exactly(client):
    a, b = integers(3, 21), integers(5, 21)
    assert_same(client.cast(a, "bit").out, a > 0)
    signs = np.where(a > 0, 1, -1) @ np.where(b > 0, 1, -1).T
    assert_same(client.gemm(a > 0, b > 0, trans_b=True).out, signs.astype(np.int32))
    nibbles = client.gemm(a.astype("int4"), b.T.astype("int4")).out
    assert_same(nibbles, (a @ b.T).astype(np.int32))


@pytest.mark.parametrize(
    ("granularity", "shape"), [(None, ()), ("row", (3, 1)), ("block", (3, 2)), ("tile", (1, 2))]
)
def test_quantised_values_are_within_half_a_step(client, granularity, shape):
    x = normal(3, 130)
    result = client.quantize(x, "int8", granularity=granularity)
    assert (result.out.dtype, result.out_scale.shape) == (np.int8, shape)
    assert_close(result.out_scale.max(), wide(np.abs(x).max()) / 127)
    restored = client.dequantize(result.out, result.out_scale).out
    assert np.abs(restored - x).max() <= result.out_scale.max() / 2


def test_gemm_takes_scales_and_a_packed_weight(client):
    a, w, scales = integers(3, 32, dtype=np.int8), integers(5, 32, dtype=np.int8), integers(5)
    expected = a.astype(np.float32) @ (w.T * scales)
    assert_same(client.gemm(a, w.T, a_scale=2, b_scale=scales).out, 2 * expected)
    packed = client.pack_weight("int8", shape=w.shape, weight=w, weight_scale=scales)
    assert_same(client.unpack_weight(packed).out, w * scales[:, None])
    assert_same(client.gemm(a, packed, trans_b=True).out, expected)
    assert_same(client.gemm(a.astype(np.float32), packed, trans_b=True).out, expected)
    packed.release()
    with refused("NOT_FOUND", "b"):
        client.gemm(a, packed, trans_b=True)
    with refused("INVALID_ARGUMENT", "weight"):
        client.pack_weight("int8", shape=(6, 32), weight=w, weight_scale=1.0)


def test_a_weight_larger_than_a_message_can_be_packed_inline():
    weight = integers(1100, 1024, dtype=np.int8)
    with (
        running_server(f"--max_message_bytes={1 << 20}") as address,
        kernelserve.connect(address, transport="inline") as client,
    ):
        packed = client.pack_weight("int8", weight.shape, weight=weight, weight_scale=1)
        sums = client.gemm(np.ones((1, 1024), np.float32), packed, trans_b=True).out
    assert_same(sums[0], weight.sum(1, dtype=np.float32))


def test_routing_feeds_a_grouped_product(client):
    logits = np.float32([[1, 0, 2, 0], [2, 1, 0, 0], [1, 0, 2, 0]])
    route = client.moe_route(logits, 2)
    assert route.experts.tolist() == [[2, 0], [0, 1], [2, 0]]
    assert (route.offsets.tolist(), route.order.tolist()) == ([0, 3, 4, 6, 6], [1, 2, 5, 3, 0, 4])
    assert_same(route.mask, logits > 0)
    x, b = normal(3, 8), normal(4, 8, 5)
    options = {"order": route.order, "gather": True, "weights": route.weights}
    expected = np.einsum("r,tk,trkn->tn", np.array([np.e, 1]) / (np.e + 1), x, b[route.experts])
    assert_close(client.grouped_gemm(x, b, route.offsets, **options).out, expected)


def test_a_bias_and_groups_steer_the_choice_but_not_the_weights(client):
    scores = np.float64([[0.9, 0.1, 0.6, 0.5, 0.3, 0.3]])
    logits = np.log(scores / (1 - scores)).astype(np.float32)
    options = {"scoring": "sigmoid", "groups": 3, "top_groups": 1, "scale": 2}
    for bias, experts in [(None, [0, 1]), ([0] * 6, [2, 3]), ([0, 0, 0, 0, 0.2, 0.4], [5, 4])]:
        bias = bias and np.float32(bias)
        route, chosen = client.moe_route(logits, 2, bias=bias, **options), scores[:, experts]
        assert route.experts.tolist() == [experts]
        assert_close(route.weights, 2 * chosen / chosen.sum())
        plain = client.moe_route(logits, 2, bias=bias, renormalize=False, **options)
        assert_close(plain.weights, 2 * chosen)
    for text, bad in {
        "groups is 4": {"groups": 4},
        "top_groups is 2": {"top_groups": 2},
        "leaves only 1": {"groups": 6, "top_groups": 1},
        "bias.shape": {"bias": np.zeros(5, np.float32)},
        "bias[2] is not finite": {"bias": np.float32([0, 0, np.inf, 0, 0, 0])},
    }.items():
        with refused("INVALID_ARGUMENT", text):
            client.moe_route(logits, 2, **bad)


def test_seeds_and_offsets_may_be_tensors(client):
    logits = np.log(np.tile(np.float32([0.4, 0.2, 0.2, 0.15, 0.05]), (8, 1)))
    seeds = client.upload(np.full(8, 7, np.uint64))
    tokens = client.sample(logits, seeds=seeds, offsets=np.arange(8)).tokens
    assert tokens.tolist() == [3, 1, 3, 1, 2, 0, 2, 0]
    with refused("INVALID_ARGUMENT", "offsets[0]"):
        client.sample(logits, offsets=[-1] * 8)


@pytest.mark.parametrize("in_program", [False, True])
def test_a_row_that_is_normalised_again_in_float64_may_be_its_own_output(shm_client, in_program):
    x = shm_client.upload(np.float32([[2e19, -2e19], [3, -3]]))
    if in_program:
        p = shm_client.program()
        p.rms_norm(x, eps=0, out=x)
        p.build({}).run({})
    else:
        shm_client.rms_norm(x, eps=0, out=x)
    assert_close(x.numpy(), np.array([[1, -1], [1, -1]]))
