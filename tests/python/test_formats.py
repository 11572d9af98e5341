"""Weights of seeded bytes, against the formulas of docs/gemm.md, ml_dtypes and gguf."""

import importlib
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, integers, oracle, refused
from weights import Case, WeightChecks, check_unpacked, from_oracle

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def codes(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape)


def scales(*shape, dtype=np.float16):
    return np.asarray(np.random.default_rng(shape).uniform(0.002, 0.03, shape)).astype(dtype)


def fields(values, bits, dtype=np.int32):
    """Each row as one stream of bits, lowest first, padded to whole words."""
    stream = (values[..., None] >> np.arange(bits) & 1).reshape(len(values), -1)
    stream = np.pad(stream, [(0, 0), (0, -stream.shape[1] % (8 * np.dtype(dtype).itemsize))])
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(dtype)


def gptq(bits=4, version="gptq", group=128, order=None, n=160, k=512, dtype=np.float16):
    groups = 1 if group == -1 else -(-k // group)
    q, zero, scale = codes(2**bits, n, k), codes(2**bits, groups, n), scales(groups, n, dtype=dtype)
    qzeros = fields(zero, bits)
    if version == "gptq":
        ones = fields(np.ones_like(zero), bits)
        qzeros = fields((zero - 1) % 8, bits) if bits == 3 else qzeros - ones
    index = np.arange(k) // (k if group == -1 else group)
    tensors = {"qweight": fields(q, bits).T, "qzeros": qzeros, "scales": scale}
    if order:
        index = np.random.default_rng(0).permutation(index) if order == "act" else codes(groups, k)
        tensors["g_idx"] = index.astype(np.int32)
    options = {"bits": bits, "group_size": group, "checkpoint_format": version}
    return Case("gptq", tensors | options, scale.astype(float)[index].T * (q - zero[index].T))


def awq(group=128, n=136, k=384):
    def interleaved(values):
        return fields(values.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].reshape(-1, n), 4)

    q, zero, scale = codes(16, k, n), codes(16, k // group, n), scales(k // group, n)
    tensors = {"qweight": interleaved(q), "qzeros": interleaved(zero), "scales": scale}
    return Case(
        "awq", tensors, (scale.astype(float).repeat(group, 0) * (q - zero.repeat(group, 0))).T
    )


def nf4(n, k, nested=False):
    q, blocks = codes(16, n * k + n * k % 2), -(-n * k // 64)
    table = np.tanh(np.linspace(-2, 2, 16, dtype=np.float32))
    absmax = scales(blocks, dtype=np.float32)
    tensors = {"weight": (q[::2] << 4 | q[1::2]).astype(np.uint8), "quant_map": table}
    tensors["absmax"] = absmax
    if nested:
        outer, inner = scales(-(-blocks // 256), dtype=np.float32), codes(256, blocks)
        steps = np.linspace(-1, 1, 256, dtype=np.float32)
        tensors |= {"absmax": inner.astype(np.uint8), "nested_absmax": outer}
        tensors |= {"nested_quant_map": steps, "nested_offset": 0.0625}
        absmax = steps[inner].astype(float) * outer.repeat(256)[:blocks] + 0.0625
    matrix = table[q[: n * k]].astype(float) * absmax.repeat(64)[: n * k]
    return Case("nf4", tensors, matrix.reshape(n, k))


def mxfp4(n=130, k=352):
    q, exponents = codes(16, n, k).astype(np.uint8), (codes(12, n, k // 32) + 115).astype(np.uint8)
    values = q.view(ml_dtypes.float4_e2m1fn).astype(float)
    scale = exponents.view(ml_dtypes.float8_e8m0fnu).astype(float).repeat(32, 1)
    blocks = fields(q, 4, np.uint8).reshape(n, -1, 16)
    return Case("mxfp4", {"blocks": blocks, "scales": exponents}, values * scale)


def nvfp4(n=70, k=208, modelopt=False):
    q, scale = codes(16, n, k).astype(np.uint8), codes(127, n, k // 16).astype(np.uint8).view(E4M3)
    values = q.view(ml_dtypes.float4_e2m1fn).astype(float) * scale.astype(float).repeat(16, 1)
    packed, unit = fields(q, 4, np.uint8), np.float32([3e-5])
    if modelopt:
        tensors = {"weight": packed, "weight_scale_2": unit.reshape(())}
    else:
        tensors = {"weight_packed": packed, "weight_global_scale": 1 / unit}
    return Case("nvfp4", tensors | {"weight_scale": scale}, values * unit)


def stored_values(dtype, *shape):
    if dtype == np.int8:
        return (codes(256, *shape) - 128).astype(dtype)
    values = codes(256, *shape).astype(np.uint8).view(dtype)
    return np.where(np.abs(values.astype(np.float32)) <= 448, values, dtype(0))


def eight_bits(dtype, scale_shape, n=131, k=272):
    weight = stored_values(dtype, n, k)
    if scale_shape == "blocks":
        scale = scales(-(-n // 128), -(-k // 128), dtype=np.float32)
        name, spread = "weight_scale_inv", scale.repeat(128, 0).repeat(128, 1)[:n, :k]
    else:
        scale = scales(*scale_shape, dtype=np.float32)
        name, spread = "weight_scale", scale.reshape(-1, 1)
    tensors = {"weight": weight, name: scale}
    return Case("int8" if dtype == np.int8 else "fp8", tensors, weight.astype(float) * spread)


def bytes_in_groups(dtype, group, zeros=False, n=40, k=320):
    weight, scale = stored_values(dtype, n, k), scales(n, -(-k // group))
    zero = stored_values(np.int8, *scale.shape) * zeros
    tensors = {"weight": weight, "weight_scale": scale, "group_size": group}
    tensors |= {"weight_zero_point": zero} if zeros else {}
    scale, zero = (each.astype(float).repeat(group, 1)[:, :k] for each in (scale, zero))
    return Case(
        "int8" if dtype == np.int8 else "fp8", tensors, (weight.astype(float) - zero) * scale
    )


def mxfp8(n=40, k=160):
    weight, exponents = stored_values(E4M3, n, k), (codes(6, n, k // 32) + 112).astype(np.uint8)
    scale = exponents.view(ml_dtypes.float8_e8m0fnu).astype(float).repeat(32, 1)
    return Case("fp8", {"weight": weight, "weight_scale": exponents}, weight.astype(float) * scale)


def int4(n, k, group):
    q, scale = codes(16, n, k), scales(n, -(-k // group), dtype=BF16)
    tensors = {"weight_packed": fields(q, 4), "weight_scale": scale, "group_size": group}
    return Case("int4", tensors, (q - 8) * scale.astype(float).repeat(group, 1)[:, :k])


def binary(n, k, scaled):
    bits = codes(2, n, -(-k // 8) * 8)  # Padding bits are set at random, and must not count.
    tensors = {"weight": fields(bits, 1, np.uint8)}
    if scaled:
        tensors["weight_scale"] = scales(n, 1)
    return Case("binary", tensors, (2.0 * bits[:, :k] - 1) * tensors.get("weight_scale", 1))


def sparse(dtype, n=67, k=260):
    kept = (np.random.default_rng(0).random((n, k // 4, 4)).argsort() < 2).reshape(n, k)
    narrow = np.dtype(dtype).itemsize == 1
    values = stored_values(dtype, n, k // 2) if narrow else integers(n, k // 2, dtype=dtype)
    tensors = {"compressed": values, "bitmask": fields(kept, 1, np.uint8)}
    if narrow:
        tensors["weight_scale"] = scales(n, 1)
    matrix = np.zeros((n, k))
    matrix[kept] = values.astype(float).ravel()
    return Case("sparse_2_4", tensors, matrix * tensors.get("weight_scale", 1))


class TestFormulas(WeightChecks):
    cases = {  # noqa: RUF012
        **{f"gptq_{bits}_bits": partial(gptq, bits) for bits in (2, 3, 4, 8)},
        "gptq_v2": partial(gptq, version="gptq_v2", group=32, dtype=BF16),
        "gptq_one_group": partial(gptq, group=-1, n=40, k=200, dtype=np.float32),
        "gptq_partial_group": partial(gptq, n=24, k=328),
        "gptq_act_order": partial(gptq, order="act"),
        "gptq_uneven_groups": partial(gptq, order="any"),
        "awq": awq,
        "awq_groups_of_48": partial(awq, 48),
        "nf4": partial(nf4, 70, 256),
        "nf4_nested": partial(nf4, 70, 320, nested=True),
        "nf4_blocks_across_rows": partial(nf4, 33, 101),
        "mxfp4": mxfp4,
        "nvfp4": nvfp4,
        "nvfp4_modelopt": partial(nvfp4, modelopt=True),
        "mxfp8": mxfp8,
        "int8_groups_with_zeros": partial(bytes_in_groups, np.int8, 128, zeros=True),
        "fp8_groups": partial(bytes_in_groups, E4M3, 32),
        "int8": partial(eight_bits, np.int8, ()),
        "int8_rows": partial(eight_bits, np.int8, (131, 1), k=101),
        "fp8_e4m3": partial(eight_bits, E4M3, (1,)),
        "fp8_e5m2_rows": partial(eight_bits, E5M2, (131,)),
        "fp8_blocks": partial(eight_bits, E4M3, "blocks"),
        "int4": partial(int4, 130, 384, 128),
        "int4_odd": partial(int4, 9, 77, 32),
        "binary": partial(binary, 64, 256, False),
        "binary_odd": partial(binary, 35, 203, True),
        **{f"sparse_{t.__name__}": partial(sparse, t) for t in (np.float16, BF16, np.int8, E4M3)},
    }


# Where in a block its float16 fields are, which random bytes could make infinite.
GGUF_HALVES = {
    **dict.fromkeys(("q4_0", "q5_0", "q8_0", "iq4_nl", "iq4_xs"), slice(0, 1)),
    **dict.fromkeys(("q4_1", "q5_1", "q4_k", "q5_k"), slice(0, 2)),
    **dict.fromkeys(("q3_k", "q6_k"), slice(-1, None)),
    "q2_k": slice(-2, None),
    **dict.fromkeys(("mxfp4", "nvfp4", "q8_k"), None),
}


def gguf_blocks(name, n=37, k=768):
    gguf = importlib.import_module("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = codes(256, n * k // weights, size).astype(np.uint8)
    data = blocks.reshape(n, -1)
    if name == "q8_k":  # gguf does not dequantise it. A float32 scale, 256 int8, and their sums.
        scale = blocks.view(np.float32)[:, :1]
        scale[...] = scales(*scale.shape) / 8
        matrix = (scale * blocks[:, 4:260].view(np.int8)).reshape(n, k)
        return Case("gguf_q8_k", {"data": data}, matrix)
    if name == "mxfp4":
        blocks[:, 0] = 115 + blocks[:, 0] % 12
    elif name == "nvfp4":
        blocks[:, :4] &= 0x7F  # Its scales have no sign.
    else:
        halves = blocks.view(np.float16)[:, GGUF_HALVES[name]]
        halves[...] = scales(*halves.shape) - 0.01
    return Case(f"gguf_{name}", {"data": data}, gguf.dequantize(data, kind))


class TestGguf(WeightChecks):
    cases = {  # noqa: RUF012
        name: partial(from_oracle, f"seeded_{name}", partial(gguf_blocks, name))
        for name in GGUF_HALVES
    }


@pytest.mark.parametrize("name", GGUF_HALVES)
def test_a_gguf_weight_is_about_the_size_of_its_file(shm_client, name):
    oracle("gguf")
    case = gguf_blocks(name, n=128, k=4096)
    assert case.pack(shm_client).nbytes <= 1.1 * case.tensors["data"].nbytes


@pytest.mark.parametrize(
    "name", ["gptq_3_bits", "gptq_act_order", "nf4_blocks_across_rows", "int8"]
)
def test_a_packed_weight_is_a_table(client, name):
    case = TestFormulas.cases[name]()
    weight, ids = case.pack(client), codes(len(case.matrix), 2, 5)
    matrix = client.unpack_weight(weight).out
    assert_same(client.embedding(weight, ids).out, matrix[ids])
    assert_same(client.gather(weight, ids, out_dtype="bfloat16").out, matrix[ids].astype(BF16))
    with refused("INVALID_ARGUMENT", f"below {len(matrix)}"):
        client.embedding(weight, [len(matrix)])
    with refused("INVALID_ARGUMENT", "out_dtype"):
        client.embedding(matrix, ids, out_dtype="bfloat16")
    if "g_idx" in case.tensors:
        with refused("INVALID_ARGUMENT", "only by rows"):
            client.gather(weight, ids, axis=1)
    else:
        assert_same(client.gather(weight, ids, axis=1).out, matrix[:, ids])


def experts_of(case):
    """Three that differ in their codes, their scales and any order of columns."""
    mirrored = {"qweight": 0x5A5A1234, "qzeros": 0x11111111}
    for expert in range(3):
        tensors = dict(case.tensors)
        tensors |= {
            name: tensors[name] ^ np.int32(bits * (expert % 2)) for name, bits in mirrored.items()
        }
        tensors["scales"] = tensors["scales"] * (expert + 1)
        if "g_idx" in tensors:
            tensors["g_idx"] = np.roll(tensors["g_idx"], 7 * expert)
        yield case._replace(tensors=tensors)


@pytest.mark.parametrize(
    "name", ["gptq_4_bits", "gptq_3_bits", "gptq_act_order", "gptq_uneven_groups", "awq"]
)
def test_each_expert_is_the_matrix_that_it_is_alone(shm_client, name):
    experts = list(experts_of(TestFormulas.cases[name]()))
    matrices = np.stack([shm_client.unpack_weight(each.pack(shm_client)).out for each in experts])
    stacked = {
        field: np.stack([each.tensors[field] for each in experts]) if np.ndim(value) else value
        for field, value in experts[0].tensors.items()
    }
    weight = Case(experts[0].format, stacked, matrices).pack(shm_client)
    assert_same(shm_client.unpack_weight(weight).out, matrices)
    x = np.random.default_rng(0).standard_normal((6, matrices.shape[-1])).astype(BF16)
    out = shm_client.grouped_gemm(x, weight, [0, 1, 4, 6], trans_b=True, out_dtype="float32").out
    exact = np.einsum("mk,mnk->mn", x.astype(float), matrices[[0, 1, 1, 1, 2, 2]])
    np.testing.assert_allclose(out, exact, atol=8e-3 * np.abs(exact).max())


@pytest.mark.parametrize(("version", "expected"), [("gptq", 64), ("gptq_v2", 128)])
def test_gptq_versions_differ_by_one_in_the_zero(client, version, expected):
    weight = client.pack_weight(
        "gptq",
        shape=(8, 128),
        qweight=fields(np.full((8, 128), 9), 4).T,
        qzeros=fields(np.full((1, 8), 7), 4),
        scales=np.full((1, 8), 0.5, np.float16),
        checkpoint_format=version,
    )
    out = client.gemm(np.ones((1, 128), np.float16), weight, trans_b=True).out
    assert_same(out, np.full((1, 8), expected, np.float16))


def test_a_v1_zero_point_of_0_borrows_from_the_next(shm_client):
    zeros = np.array([[0, 8, 8, 8, 8, 8, 8, 8]])
    tensors = {"qweight": np.zeros((1, 8), np.int32), "scales": -np.ones((1, 8), np.float16)}
    stored = fields(zeros, 4) - np.int32(0x11111111)
    weight = shm_client.pack_weight("gptq", (8, 8), qzeros=stored, **tensors)
    assert shm_client.unpack_weight(weight).out[:, 0].tolist() == zeros[0].tolist()


def without_group_size(case):
    return case._replace(tensors=case.tensors | {"group_size": None})


@pytest.mark.parametrize(
    "case",
    [gptq(k=192), gptq(k=320), gptq(group=96, k=192), gptq(group=192, k=480), int4(8, 288, 128)],
)
def test_a_group_size_that_the_shapes_leave_open_is_asked_for(shm_client, case):
    with refused("INVALID_ARGUMENT", "group_size is required"):
        without_group_size(case).pack(shm_client)


@pytest.mark.parametrize(("k", "group"), [(320, 128), (192, 128), (192, 96), (400, 48)])
@pytest.mark.parametrize("order", ["rising", "act"])
def test_g_idx_needs_no_group_size(shm_client, k, group, order):
    case = gptq(k=k, group=group, order="act" if order == "act" else None)
    case.tensors.setdefault("g_idx", np.arange(k) // group)
    check_unpacked(shm_client, without_group_size(case).pack(shm_client), case.matrix)


def test_exponents_are_not_taken_for_scales(shm_client):
    case = eight_bits(E4M3, "blocks")
    case.tensors["weight_scale_inv"] = np.full((2, 3), 127, np.uint8)
    with refused("INVALID_ARGUMENT", "weight_scale_inv"):
        case.pack(shm_client)


def test_sums_of_activations_do_not_overflow_float16(client):
    data = np.frombuffer(bytes.fromhex("003c003c" + "01" * 8 + "11" * 4 + "33" * 128), np.uint8)
    weight = client.pack_weight("gguf_q4_k", shape=(1, 256), data=data)
    assert client.gemm(np.full((1, 256), 4096, np.float32), weight, trans_b=True).out == 2097152


@pytest.mark.parametrize("name", TestFormulas.cases)
def test_a_tensor_of_the_wrong_size_is_named(client, name):
    case = TestFormulas.cases[name]()
    field, tensor = next(iter(case.tensors.items()))
    with refused("INVALID_ARGUMENT", field):
        case._replace(tensors=case.tensors | {field: tensor[:-1]}).pack(client)
