"""int16, int64, float64 and the complex dtypes, wherever a tensor goes."""

import numpy as np
import pytest
from kernelserve._generated._rows import ROWS
from support import assert_same, integers, refused

# Each has values that no narrower dtype holds.
WIDE = {
    "int16": np.array([-(2**15), 2**15 - 1, 257, 0], np.int16),
    "int64": np.array([-(2**63), 2**63 - 1, 2**53 + 1, 0]),
    "float64": np.array([0.1, -1e300, 5e-324, np.inf]),
    "complex64": np.array([0.1 + 2j, -3j, 1e30, 0], np.complex64),
    "complex128": np.array([0.1 + 1e300j, -3j, 1e-300, 0]),
}
wide = pytest.mark.parametrize("x", WIDE.values(), ids=WIDE)


@wide
def test_a_resident_tensor(client, x):
    assert_same(client.upload(x).numpy(), x)
    tensor = client.zeros((2, 4), x.dtype.name)
    tensor[0], tensor[1, ::-1] = x, x.tolist()
    assert_same(tensor.numpy(), np.stack([x, x[::-1]]))


@wide
def test_a_shared_array_and_a_programs_input(client, x):
    shared, p = client.shared_array((2, 4), x.dtype), client.program()
    shared[0] = x
    client.cast(shared[0, ::-1], x.dtype, out=shared[1])
    assert_same(shared[1], x[::-1])
    program = p.build({"y": p.input("x", 4, x.dtype)[::-1]})
    for given in (x, x.tolist(), shared[0], client.upload(x)):
        assert_same(program.run({"x": given})["y"], x[::-1])


@wide
def test_gather_and_embedding(client, x):
    table = np.stack([x, x[::-1], x])
    assert_same(client.gather(table, [[3, 0], [2, 2]], axis=1).out, table[:, [[3, 0], [2, 2]]])
    assert_same(client.embedding(table, [1, 0]).out, table[[1, 0]])


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(
    "other", ["bool", "int8", "int32", "float8_e5m2", "float16", "bfloat16", "float32", *WIDE]
)
def test_cast_there_and_back(shm_client, dtype, other):
    x = integers(3, 70, dtype=other)
    there = shm_client.cast(x, dtype).out
    assert_same(there, x.real.astype(np.float64).astype(dtype))
    assert_same(shm_client.cast(there, other).out, x)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array([2**53 + 1, -(2**40), 7]), np.int32([2**31 - 1, -(2**31), 7])),
        (np.array([1e300, -np.inf, np.nan, 2.0**62]), np.int64([2**63 - 1, -(2**63), 0, 2**62])),
        (np.float32([4e4, -4e4, 2.5, 3.5]), np.int16([2**15 - 1, -(2**15), 2, 4])),
        (np.int32([2**24 + 1]), np.float64([2**24 + 1])),
        (np.array([0.1, 1e300]), np.float32([0.1, np.inf])),
        (np.array([1 + 2**-11 + 2**-40]), np.float16([1 + 2**-10])),  # Rounded once.
        (np.array([0.1 + 0.2j]), np.complex64([0.1 + 0.2j])),
        (np.array([0.1 + 0.2j]), np.float64([0.1])),
        (np.array([1e-300j, 0]), np.array([True, False])),
    ],
    ids=lambda array: array.dtype.name,
)
def test_cast_rounds_and_saturates(shm_client, x, expected):
    assert_same(shm_client.cast(x, expected.dtype).out, expected)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 0, 3), (0, 4, 3), (67, 130, 35)])
def test_gemm_in_float64(client, m, k, n):
    random = np.random.default_rng(0).standard_normal
    a, b, c, bias = random((2, m, k)), random((n, k)), random((m, n)), random(n)
    options = {"trans_b": True, "alpha": 0.5, "beta": 2, "c": c, "activation": "relu"}
    out = client.gemm(a, b, bias=bias.tolist(), **options).out
    assert (out.dtype, out.shape) == (np.float64, (2, m, n))
    np.testing.assert_allclose(out, np.maximum(0.5 * a @ b.T + 2 * c + bias, 0), 0, 1e-12)


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_a_float64_gemm_does_not_round_its_factors(shm_client, name):
    x, p = np.ones((1, 1)), shm_client.program()
    for runner, a in (
        (shm_client, x),
        (shm_client, shm_client.upload(x)),
        (p, p.input("a", x.shape, x.dtype)),
    ):
        with refused("INVALID_ARGUMENT", f"{name} is 0.1, which a float64 gemm would round"):
            runner.gemm(a, x, c=x, **{"beta": 1, name: 0.1})
    out = shm_client.gemm(x, x, c=x, **{"beta": 1, name: np.float32(0.1)}).out
    assert_same(out, x + float(np.float32(0.1)))


def test_what_takes_no_wide_dtype_says_so(shm_client):
    x = np.ones((2, 2))
    for text, call in {
        "b.dtype": lambda: shm_client.gemm(x, x.astype(np.float32)),
        "complex64": lambda: shm_client.gemm(*[x.astype(np.complex64)] * 2),
        "logits": lambda: shm_client.sample(x),
        "dtype is None": lambda: shm_client.zeros(2, None),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            call()


def test_the_dtypes_of_lists_and_mixed_arrays(shm_client):
    positions = np.arange(3, dtype=np.int32)
    assert_same(shm_client.upload([1j, 2]).numpy(), np.complex64([1j, 2]))
    assert_same(shm_client.add(1, 2).out, np.array(3))
    assert_same(shm_client.multiply(2**20, 2**20).out, np.array(2**40))
    assert_same(shm_client.multiply(np.int32([10**5]), np.int64([10**5])).out, np.int64([10**10]))
    assert_same(shm_client.add(np.arange(3), positions).out, 2 * np.arange(3))
    assert_same(shm_client.add(shm_client.upload(np.arange(3)), positions).out, 2 * np.arange(3))
    assert_same(shm_client.exp([0, 0]).out, np.float32([1, 1]))
    assert_same(shm_client.where([True, False], [1, 2], [3, 4]).out, np.int64([1, 4]))
    assert_same(shm_client.div(np.ones(1), [0.1]).out, np.ones(1) / 0.1)


X, ROWS_OF_X, POOL = integers(2, 4, 2, 8), integers(8, 2, 8), integers(4, 4, 2, 8)
TABLE = integers(2, 4)
LENGTHS = {"seqused_q": [3, 4], "seqused_kv": [4, 2], "prefix_lens": [2, 1], "kv_start": [1, 0]}
PACKED = {"cu_seqlens_q": [0, 3, 8], "cu_seqlens_kv": [0, 5, 8]}
APPENDED = {"seqused_kv": [1, 0], "cu_seqlens_q": [0, 3, 8], "block_table": [[3, 0], [1, 2]]}
CACHES = {"k_cache": POOL, "v_cache": POOL}
QKV, PACKED_QKV = dict.fromkeys("qkv", X), {"layout": "thd", **dict.fromkeys("qkv", ROWS_OF_X)}
BACKWARD = {"dout": X, "out": X, "lse": np.full((2, 2, 4), 30, np.float32)}
PACKED_BACKWARD = {"dout": ROWS_OF_X, "out": ROWS_OF_X, "lse": np.full((2, 8), 30, np.float32)}
TOKENS, RATES = ROWS_OF_X / 8, np.full((8, 2), 0.5, np.float32)
MAMBA = {"x": RATES, "dt": RATES, "B": TOKENS[:, 0], "C": TOKENS[:, 1], "A": -RATES.T}
# Each scan's arguments, the shape of its state, and one like its output.
SCANS = {
    "causal_conv1d": ({"x": RATES, "weight": TABLE}, (3, 2), RATES),
    "selective_scan": (MAMBA, (2, 8), RATES),
    "ssd_scan": (MAMBA | dict.fromkeys("xBC", TOKENS) | {"A": -RATES[0]}, (2, 8, 8), TOKENS),
    "gated_delta_rule": (
        dict.fromkeys("qkv", TOKENS) | {"g": -RATES, "beta": RATES},
        (2, 8, 8),
        TOKENS,
    ),
}

# An op, its indices and its other arguments.
INDEXED = [
    ("attention", LENGTHS, QKV | {"causal": True}),
    ("attention", PACKED, PACKED_QKV),
    (
        "attention",
        {"seqused_kv": [7, 2], "block_table": [[3, 0], [1, 2]]},
        {"q": X, "k": POOL, "v": POOL},
    ),
    ("attention_backward", LENGTHS, QKV | BACKWARD | {"causal": True}),
    ("attention_backward", PACKED, PACKED_QKV | PACKED_BACKWARD),
    ("append_kv", APPENDED, CACHES | {"k": ROWS_OF_X, "v": -ROWS_OF_X}),
    ("rope", APPENDED | {"positions": range(8)}, CACHES | dict.fromkeys("xkv", ROWS_OF_X)),
    ("embedding", {"ids": [[3, 0]]}, {"table": integers(4, 8)}),
    ("gather", {"indices": [3, 0]}, {"x": X, "axis": 1}),
    (
        "grouped_gemm",
        {"offsets": [0, 1, 4], "order": [2, 0, 3, 1]},
        {"a": integers(4, 8), "b": integers(2, 8, 8), "gather": True},
    ),
    (
        "sample",
        {"history": [[1, 2], [0, 3]], "history_lens": [2, 1]},
        {"logits": np.zeros((2, 4), np.float32), "temperature": 0, "presence_penalty": 9},
    ),
    ("sample", {"draft_tokens": [[0], [1]]}, {"logits": integers(2, 2, 4), "seed": 1}),
    (
        "sample",
        {"top_ks": [1, 2], "logit_bias_ids": [[3], [0]]},
        {"logits": integers(2, 4), "logit_bias_values": np.full((2, 1), 9, np.float32), "seed": 1},
    ),
    ("copy_pages", {"src_pages": [0, 1], "dst_pages": [1, 2]}, {"cache": integers(3, 8)}),
    ("take_along_dim", {"indices": [[3], [0]]}, {"input": TABLE, "dim": 1}),
    ("scatter", {"index": [[3], [0]]}, {"input": TABLE, "dim": 1, "src": -TABLE}),
    ("scatter_add", {"index": [[3], [0]]}, {"input": TABLE, "dim": 1, "src": TABLE}),
    ("index_add", {"index": [1, 1]}, {"input": TABLE, "dim": 0, "source": TABLE}),
    ("one_hot", {"input": [3, 0]}, {"num_classes": 4}),
    ("bincount", {"input": [3, 0, 3]}, {"size": 4}),
    ("embedding_bag", {"input": [1, 0, 1], "offsets": [0, 2]}, {"weight": TABLE}),
    ("embedding_backward", {"ids": [3, 0]}, {"dout": TABLE, "num_embeddings": 4}),
    ("rope_backward", {"positions": range(8)}, {"dout": ROWS_OF_X}),
    ("segment_reduce", {"lengths": [2, 0]}, {"data": TABLE, "reduce": "sum"}),
    ("segment_reduce", {"offsets": [0, 1, 2]}, {"data": TABLE, "reduce": "sum"}),
    (
        "searchsorted",
        {"sorter": [1, 2, 0]},
        {"sorted_sequence": np.float32([5, -1, 0]), "input": TABLE},
    ),
    ("nll_loss", {"target": [3, 0]}, {"input": TABLE}),
    ("multi_margin_loss", {"target": [3, 0]}, {"input": TABLE}),
    ("multilabel_margin_loss", {"target": [[3, -1, 0, 0], [0, 1, -1, 0]]}, {"input": TABLE}),
    (
        "ctc_loss",
        {"targets": [[1], [3]], "input_lengths": [4, 3], "target_lengths": [1, 1]},
        {"log_probs": integers(4, 2, 4)},
    ),
    (
        "max_pool_backward",
        {"indices": [[[3, 0]]]},
        {"dout": TABLE[None, :1, :2], "input_size": (4,)},
    ),
]
for scan, (arguments, state, dout) in SCANS.items():
    places = {"cu_seqlens": [0, 3, 8], "state_indices": [2, 0]}
    INDEXED.append((scan, places, arguments | {"state": integers(3, *state)}))
    INDEXED.append((f"{scan}_backward", {"cu_seqlens": [0, 3, 8]}, arguments | {"dout": dout}))


def test_every_field_of_indices_is_tried():
    tried = {(op, field) for op, indices, _ in INDEXED for field in indices}
    known = {(op, f) for op, row in ROWS.items() for f, c in row.inputs.items() if c == "indices"}
    assert known == tried | {("pack_weight", "g_idx")}


@pytest.mark.parametrize("place", ["array", "resident", "strided", "value"])
@pytest.mark.parametrize(("op", "indices", "others"), INDEXED, ids=[case[0] for case in INDEXED])
def test_int64_indices(shm_client, op, indices, others, place):
    def run(dtype):
        arrays = {name: np.array(entries, dtype) for name, entries in indices.items()}
        caches = {name: shm_client.upload(others[name]) for name in ROWS[op].updates}
        if place == "value":
            p = shm_client.program()
            given = {name: p.input(name, x.shape, dtype) for name, x in arrays.items()}
            made = getattr(p, op)(**others | caches | given)
            named = {"out": made} if hasattr(made, "shape") else getattr(made, "__dict__", {})
            outputs = p.build(named).run(arrays).outputs
        else:
            if place == "resident":
                arrays = {name: shm_client.upload(x) for name, x in arrays.items()}
            if place == "strided":
                pairs = {name: np.stack([x + 99, x], -1) for name, x in arrays.items()}
                arrays = {name: shm_client.upload(x)[..., 1] for name, x in pairs.items()}
            outputs = vars(getattr(shm_client, op)(**others | caches | arrays))
        arrays = [x for _, x in sorted(outputs.items()) if isinstance(x, np.ndarray)]
        return arrays + [cache.numpy() for cache in caches.values()]

    expected = run(np.int32)
    assert expected
    for actual, same in zip(run(np.int64), expected, strict=True):
        assert_same(actual, same)


@pytest.mark.parametrize(("op", "indices", "others"), INDEXED, ids=[case[0] for case in INDEXED])
def test_an_int64_index_does_not_wrap_into_range(shm_client, op, indices, others):
    caches = {name: shm_client.upload(others[name]) for name in ROWS[op].updates}
    for name, entries in indices.items():
        if name == "prefix_lens":  # It may be any length.
            continue
        vast = {name: shm_client.upload(np.array(entries) + 2**32)}
        with refused("INVALID_ARGUMENT", name):
            getattr(shm_client, op)(**others | caches | indices | vast)


def test_int64_groups_of_a_packed_weight(shm_client):
    words = np.random.default_rng(0).integers(2**31, size=(8, 8), dtype=np.int32)
    layer = {"qweight": words, "qzeros": words[:2, :1], "scales": integers(2, 8, dtype="float16")}

    def unpacked(g_idx):
        weight = shm_client.pack_weight("gptq", (8, 64), g_idx=g_idx, bits=4, **layer)
        return shm_client.unpack_weight(weight).out

    groups = np.arange(64) % 2
    assert_same(unpacked(shm_client.upload(groups)), unpacked(groups.astype(np.int32)))
