"""The tensor ops, in all that PyTorch's sample inputs do not reach."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from kernelserve import ops
from support import ON_GPU, assert_same, integers, refused


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)


def test_cube_and_cbrt(client):
    roots, cubes = floats(-3, 0, 0.5, math.inf, math.nan), floats(-27, 0, 0.125, math.inf, math.nan)
    assert_same(client.cube(roots).out, cubes)
    np.testing.assert_allclose(client.cbrt(cubes).out, roots, rtol=2**-23)
    assert_same(client.cube(np.array([-2, 2**20 + 1])).out, np.array([-8, (2**20 + 1) ** 3]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_fma_rounds_once(shm_client, dtype):
    step = float(ml_dtypes.finfo(dtype).eps)
    a, b, c = (floats(x, dtype=dtype) for x in (16 + 16 * step, 1 - step, -16))
    assert_same(shm_client.fma(a, b, c).out, floats(-16 * step * step, dtype=dtype))


def test_fma_does_not_round_to_float32_first(shm_client):
    # The product is 259, halfway between two bfloat16 values, and c is too small for float32.
    a, b, c = (floats(x, x, dtype=ml_dtypes.bfloat16) for x in (7, 37, 2**-40))
    c[1] = -c[1]
    assert shm_client.fma(a, b, c).out.tolist() == [260, 258]


def test_sparsemax(client):
    rows = floats([1, 0.5, -1], [2, 2, 2], [9, 0, -math.inf], [0.5, 0.25, 0.25])
    want = floats([0.75, 0.25, 0], [1 / 3] * 3, [1, 0, 0], [0.5, 0.25, 0.25])
    assert_same(client.sparsemax(rows).out, want)
    assert_same(client.sparsemax(rows.T, 0).out, want.T)


def philox(seed, offset, count):
    """Philox-4x32-10's first blocks, of four words each."""
    blocks = []
    for element in range(count):
        c, keys = [element, 0, offset % 2**32, offset >> 32], [seed % 2**32, seed >> 32]
        for _ in range(10):
            low, high = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
            c = [high >> 32 ^ c[1] ^ keys[0], high % 2**32, low >> 32 ^ c[3] ^ keys[1], low % 2**32]
            keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
        blocks.append(c)
    return np.array(blocks, np.uint64)


@pytest.mark.parametrize("backend", [None, "reference"])
def test_draws_are_philoxs(shm_client, backend):
    known = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Its authors' known answer.
    assert philox(0, 0, 1).tolist() == [known]
    c, options = shm_client, {"seed": 2**63 + 5, "offset": 2**40 + 3, "backend": backend}
    blocks = philox(options["seed"], options["offset"], 24)

    pairs = blocks[:, ::2] << np.uint64(32) | blocks[:, 1::2]
    u, v = (pairs >> np.uint64(11)).T.reshape(2, 4, 6) / 2**53
    assert_same(c.rand((4, 6), "float64", **options).out, u)
    normal = np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v)
    np.testing.assert_allclose(c.randn((4, 6), "float64", **options).out, normal, rtol=1e-12)

    u, v = blocks.reshape(-1, 2).T / 2**32
    normal = np.sqrt(-2 * np.log(u + 2**-33)) * np.exp(2j * np.pi * v)
    np.testing.assert_allclose(c.randn(96, **options).out, normal.view(np.float64), atol=1e-6)

    u, x = blocks[:6].reshape(4, 6) / 2**32, np.linspace(0, 1, 24).reshape(4, 6)
    assert_same(c.rand((4, 6), **options).out, np.float32(np.floor(u * 2**24) / 2**24))
    for values in (x, np.float32(x)):
        assert_same(c.bernoulli(values, **options).out, (u < values).astype(values.dtype))
        assert_same(c.dropout(values, 0.75, **options).out, values * 4 * (u >= 0.75))
    powers = np.exp((x - np.log(-np.log(u + 2**-33))) / 0.5)
    for dim in (0, 1):
        soft = c.gumbel_softmax(x, 0.5, dim=dim, **options).out
        np.testing.assert_allclose(soft, powers / powers.sum(dim, keepdims=True), rtol=1e-12)
        hard = c.gumbel_softmax(x, 0.5, True, dim=dim, **options).out
        assert_same(hard, np.float64(powers == powers.max(dim, keepdims=True)))


def test_draws_have_the_right_distributions(shm_client):
    count = 2**16
    error = 4 / math.sqrt(count)
    normal = shm_client.randn(count, seed=1).out
    assert abs(normal.mean()) < error and abs(np.mean(np.abs(normal) < 1) - 0.6827) < error / 2
    narrow = shm_client.rand(count, "bfloat16", seed=2).out.astype(np.float32)
    assert (narrow.min(), narrow.max()) == (0, 255 / 256)
    shares = floats(0.1, 0.2, 0.7)
    picks = shm_client.gumbel_softmax(np.tile(np.log(shares), (count, 1)), hard=True, seed=3).out
    np.testing.assert_allclose(picks.mean(0), shares, atol=error / 2)


def test_the_server_picks_a_seed_but_not_in_a_program(client):
    first, second = client.rand(8), client.rand(8)
    assert not np.array_equal(first.out, second.out)
    assert_same(client.rand(8, seed=first.seeds[0]).out, first.out)
    p = client.program()
    with refused("INVALID_ARGUMENT", "seed is required for rand"):
        p.build({"x": p.rand(8)})


def test_a_count_cuts_a_result_but_not_a_programs(client):
    x = np.array([3, 0, 3, 5, 0])
    for _ in range(3):  # A repeated call takes a shorter path.
        assert client.nonzero(x).out.tolist() == [[0], [2], [3]]
    (unique,) = client.execute([ops.unique(x, return_counts=True)])
    assert (unique.out.tolist(), unique.counts.tolist(), unique.count) == ([0, 3, 5], [2, 2, 1], 3)

    p = client.program()
    given = p.input("x", x.shape, x.dtype)
    for made, want, count in [
        (p.nonzero(given), [[0], [2], [3], [-1], [-1]], 3),
        (p.unique(given), [0, 3, 5, 0, 0], 3),
        (p.bincount(given, size=8), [2, 0, 0, 2, 0, 1, 0, 0], 6),
    ]:
        result = p.build(vars(made)).run({"x": x})
        assert (result["out"].tolist(), result["count"]) == (want, count)


def test_a_size_follows_each_calls_values(client):
    for largest in (2, 2, 2, 7, 1):
        x = np.array([0, largest], np.int32)
        assert client.one_hot(x).out.shape == (2, largest + 1)
        assert_same(client.bincount(x).out, np.bincount(x))
    with refused("INVALID_ARGUMENT", "num_classes is required"):
        client.one_hot(client.upload(x))


X, BAD = integers(2, 3), np.array([[0, 1, 2], [2, 9, 0]])
BAD_VALUES = [
    ("take_along_dim", (X, BAD, 1), (2, 3), "indices holds 9"),
    ("scatter", (X, 1, BAD, X), (2, 3), "index holds 9"),
    ("scatter_add", (X, 1, -BAD, X), (2, 3), "index holds -1"),
    ("index_add", (X, 1, BAD[1], X), (2, 3), "index holds 9"),
    ("one_hot", (BAD[1], 3), (3, 3), "input holds 9"),
    ("bincount", (BAD[1], None, 0, 4), (4,), "input holds 9"),
    ("searchsorted", (X[0], X, False, False, None, BAD[1]), (2, 3), "sorter holds 9"),
    ("embedding_bag", (BAD, X.T), (2, 2), "input holds 9"),
    ("embedding_bag", (BAD[0], X.T, [0, 2, 1]), (3, 2), "offsets must start at 0 and never"),
    ("segment_reduce", (X[0], "sum", [1, 1]), (2,), "lengths must add up to 3"),
    ("nll_loss", (X, [0, 9]), (), "target holds 9"),
    ("cross_entropy", (X, [0, -9]), (), "target holds -9"),
    ("linear_cross_entropy", (X, X, [0, 2]), (), "target holds 2"),
    ("multi_margin_loss", (X, [0, 9]), (), "target holds 9"),
    ("multilabel_margin_loss", (X, BAD), (), "target holds 9"),
    ("ctc_loss", (X, [9], [2], [1]), (), "targets holds 9"),
    ("ctc_loss", (X, [1], [3], [1]), (), "input_lengths holds 3"),
    ("bernoulli", (floats(0.5, 1.5),), (2,), "input holds 1.5"),
    ("binary_cross_entropy", (floats(0.5, -1), floats(0, 1)), (), "input holds -1"),
]


@pytest.mark.parametrize("backend", [None, "reference"])
def test_a_bad_value_is_named_and_nothing_is_written(shm_client, backend):
    for name, arguments, shape, text in BAD_VALUES:
        counts = name in ("one_hot", "bincount", "searchsorted")
        before = np.full(shape, 77, np.int64 if counts else np.float32)
        out = shm_client.upload(before)
        with refused("INVALID_ARGUMENT", text):
            getattr(shm_client, name)(*arguments, out=out, backend=backend)
        assert_same(out.numpy(), before)


@pytest.mark.parametrize("name", ["floor_divide", "fmod", "remainder"])
def test_an_integer_is_not_divided_by_zero(shm_client, name):
    out = shm_client.upload(np.full(BAD.shape, 77))
    with refused("INVALID_ARGUMENT", "other holds 0"):
        getattr(shm_client, name)(BAD, BAD, out=out, backend="reference" if ON_GPU else None)
    assert (out.numpy() == 77).all()


def test_errors_name_the_field(shm_client):
    c = shm_client
    for text, call in {
        "input.dtype is float32, which bitwise_not": lambda: c.bitwise_not(X),
        "input.dtype is int64, which mean": lambda: c.mean(BAD),
        "exponent.shape is [2]": lambda: c.pow(X, X[:, 0]),
        "dim holds 2": lambda: c.cumsum(X, 2),
        "dim is 2": lambda: c.softmax(X, 2),
        "k is 4": lambda: c.topk(X, 4),
        "tensors[1].shape is [3, 2]": lambda: c.cat([X, X.T]),
        "from 1 to 128": lambda: c.cat([X] * 129),
        "target.shape is [3, 2]": lambda: c.mse_loss(X, X.T),
        "max_val is 1.15292e+18": lambda: c.hardtanh(BAD, 0, 2**60 + 1),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            call()


def test_lists_keep_their_integers(shm_client):
    c, big = shm_client, 2**24 + 1
    assert_same(c.cat([[big], [2, 3]]).out, np.array([big, 2, 3]))
    assert_same(c.cat([np.array([1]), [big]]).out, np.array([1, big]))
    assert c.searchsorted([big - 1, big], [big]).out.tolist() == [1]
    assert c.scatter_add(np.array([0, 0]), 0, [1], [big]).out.tolist() == [0, big]
    assert c.cumsum([2**40, 1], 0).out.tolist() == [2**40, 2**40 + 1]
    assert c.one_hot([1, 0]).out.tolist() == [[0, 1], [1, 0]]
    assert c.cross_entropy([[0, 0]], [1]).out == np.float32(math.log(2))
    assert c.cross_entropy([[0, 0]], [[0.5, 0.5]]).out == np.float32(math.log(2))
    assert_same(c.mse_loss([1.5, 2], [1, 2]).out, np.array(0.125, np.float32))


def test_batch_norm_updates_resident_statistics(shm_client):
    mean, variance = shm_client.upload(floats(0)), shm_client.upload(floats(1))
    new = {"running_mean_out": mean, "running_var_out": variance}
    shm_client.batch_norm(floats([1], [3]), mean, variance, training=True, momentum=0.5, **new)
    assert (mean.numpy().tolist(), variance.numpy().tolist()) == ([1], [1.5])


def test_large_ops_agree_across_threads(shm_client):
    c, x = shm_client, integers(300, 700)
    index = np.random.default_rng(0).integers(0, 700, x.shape)
    summed = x.copy()
    np.add.at(summed, (np.arange(300)[:, None], index), x)
    assert_same(c.scatter_add(x, 1, index, x).out, summed)
    assert_same(c.cumsum(x, 0).out, x.cumsum(0))
    assert_same(c.argsort(x).out, x.argsort(kind="stable"))
    assert_same(c.amax(index).out, np.array(index.max()))
    assert c.mse_loss(x, x[::-1], reduction="sum").out == np.square(x - x[::-1]).sum()


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE + COMPARISONS)
def test_operators_on_values(shm_client, name):
    apply, p = getattr(operator, name), shm_client.program()
    arrays = {"a": np.array([1, 2, 4, 8]), "b": np.array([4, 2, 1, 2])}
    a, b = (p.input(key, x.shape, x.dtype) for key, x in arrays.items())

    def forms(a, b):
        return {"ab": apply(a, b), "a2": apply(a, 2), "b4": apply(4, b), "c": apply(arrays["a"], b)}

    result = p.run_once(forms(a, b), arrays)
    for key, want in forms(**arrays).items():
        assert_same(result[key], want.astype(np.float32) if name == "truediv" else want)


def test_unary_operators_on_values(shm_client):
    p = shm_client.program()
    arrays = {"x": X, "n": BAD - 2, "u": BAD.astype(np.uint8)}

    def forms(x, n, u):
        return {"a": -x, "b": -n, "c": -u, "d": abs(n), "e": ~n, "f": ~(x > 0)}

    values = {key: p.input(key, x.shape, x.dtype) for key, x in arrays.items()}
    result = p.run_once(forms(**values), arrays)
    for key, want in forms(**arrays).items():
        assert_same(result[key], want)
    assert values["x"] not in (None, "x") and values["x"] in {values["x"]}


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("right", [(4,), (4, 5), (2, 4, 5)], ids=str)
def test_the_product_of_values(shm_client, left, right):
    a, b, p = integers(*left), integers(*right, seed=1), shm_client.program()
    outputs = {"y": p.input("a", left, a.dtype) @ b, "z": a @ p.input("b", right, b.dtype)}
    result = p.run_once(outputs, {"a": a, "b": b})
    assert_same(result["y"], np.asarray(a @ b))
    assert_same(result["z"], np.asarray(a @ b))


@pytest.mark.parametrize("backend", [None, "reference"])
def test_host_ops_between_kernels_in_a_program_of_varying_size(client, backend):
    p = client.program()
    x = p.input("x", (p.size("rows", at_most=16), 6), "float32")
    best = p.topk(p.relu(x) + x, 2, backend=backend)
    y = p.cumsum(p.cat([best.out, best.out * 2], backend=backend), 1, backend=backend) - 1
    program = p.build({"y": y})
    for seed, rows in enumerate([3, 3, 3, 16, 0]):
        given = integers(rows, 6, seed=seed)
        top = np.sort(np.maximum(given, 0) + given)[:, :-3:-1]
        assert_same(program.run({"x": given})["y"], np.vstack([top, top * 2]).cumsum(1) - 1)
