"""Programs whose sizes vary from run to run."""

import random

import kernelserve
import numpy as np
import pytest
from support import assert_same, integers, refused


def test_a_run_takes_its_sizes_from_its_inputs(client):
    weight = integers(8, 5)
    p = client.program()
    tokens, rows = p.size("tokens", at_most=8192), p.size("rows", at_most=256)
    x, starts = p.input("x", (tokens, 8), "float32"), p.input("starts", rows + 1, "int32")
    y = p.gemm(x, weight)
    firsts = p.gather(y, starts[:-1])
    assert (y.shape, firsts.shape) == ((tokens, 5), (rows, 5))
    program = p.build({"y": y, "firsts": firsts, "total": p.sum(y, 0), "starts": starts})
    for count, given in [(1, [0, 1]), (8192, range(0, 8193, 32)), (7, [0, 2, 7]), (0, [0])] * 3:
        x = integers(count, 8)
        result = program.run({"x": x, "starts": list(given)})
        assert_same(result["y"], x @ weight)
        assert_same(result["firsts"], (x @ weight)[list(given)[:-1]])
        assert_same(result["total"], (x @ weight).sum(0))
        assert result["starts"].tolist() == list(given)


VIEWS = [
    lambda x, n, m: x.T,
    lambda x, n, m: x[-1],
    lambda x, n, m: x[n - 2, :, 1],
    lambda x, n, m: x[1:, ::2],
    lambda x, n, m: x[::-1, m - 1 :],
    lambda x, n, m: x[n - 1 : 0 : -3, None, : m // 2],
    lambda x, n, m: x[:1000, -m:],
    lambda x, n, m: x[-2:, ..., 1:3],
    lambda x, n, m: x.reshape(-1),
    lambda x, n, m: x.reshape(2 * m, -1, 2),
    lambda x, n, m: x[..., :2].reshape(n * m, 2),
    lambda x, n, m: x[1:].reshape(n - 1, -1),
    lambda x, n, m: x.reshape(-1)[: n + m].reshape(1, -1),
    lambda x, n, m: x[: n - n % 2].reshape(n // 2, -1)[:, :1],
]


@pytest.mark.parametrize("index", range(len(VIEWS)))
@pytest.mark.parametrize("place", ["value", "resident"])
def test_a_view_is_numpys_at_every_size(shm_client, index, place):
    view, p, whole = VIEWS[index], shm_client.program(), integers(12, 9, 4)
    n, m = p.size("n", at_most=12), p.size("m", at_most=9)
    x = p.input("x", (n, m, 4), "float32")
    if place == "resident":
        x = shm_client.upload(whole).reshape(-1)[: n * m * 4].reshape(n, m, 4)
    program = p.build({"y": p.cast(view(x, n, m), "float32")})
    for n, m in [(2, 1), (12, 9), (5, 2), (3, 8)]:
        x = whole.reshape(-1)[: n * m * 4].reshape(n, m, 4)
        assert_same(program.run({"x": x})["y"], view(x, n, m))


def test_arithmetic_on_sizes_is_that_on_numbers(shm_client):
    def draw(rng, depth):
        if depth == 0:
            return rng.choice(["n", "m", str(rng.randrange(5))])
        left, operator = draw(rng, depth - 1), rng.choice(["+", "-", "*", "//", "%"])
        right = rng.randrange(1, 5) if operator in ("//", "%") else draw(rng, depth - 1)
        return f"({left} {operator} {right})"

    rng, p = random.Random(1), shm_client.program()
    sizes = {"n": p.size("n", at_most=6), "m": p.size("m", at_most=5)}
    p.input("x", tuple(sizes.values()), "bool")
    formulas = [f"{draw(rng, 2)} + 2000" for _ in range(100)]
    counting = shm_client.upload(np.arange(-2000, 2000, dtype=np.int32))
    picked = {f: p.cast(counting[eval(f, dict(sizes))], "int32") for f in formulas}
    program = p.build(picked)
    for n, m in [(0, 0), (6, 5), (1, 4), (5, 2)]:
        result = program.run({"x": np.zeros((n, m), bool)})
        for formula in formulas:
            assert result[formula] == eval(formula, {"n": n, "m": m}) - 2000, formula


def test_an_outputs_shape_follows_from_the_ops(client):
    p = client.program()
    tokens, width = p.size("tokens", at_most=100), p.size("width", at_most=32)
    x = p.input("x", (tokens, 2 * width), "float32")
    route = p.moe_route(p.input("logits", (tokens, 8), "float32"), 3)
    assert (route.experts.shape, route.order.shape) == ((tokens, 3), (3 * tokens,))
    gated = p.gated_activation(x, activation="relu")  # Its half is no multiple of any input's size.
    program = p.build({"twice": (gated + gated)[:, ::-1], "order": route.order.reshape(tokens, 3)})
    for count, half in [(5, 3), (100, 32), (1, 1)]:
        x = integers(count, 2 * half)
        result = program.run({"x": x, "logits": integers(count, 8)})
        assert_same(result["twice"], (2 * np.maximum(x[:, :half], 0) * x[:, half:])[:, ::-1])
        assert result["order"].shape == (count, 3)


@pytest.mark.parametrize("most", [8, 16, 20])
@pytest.mark.parametrize("op", [lambda on, x: on.pixel_unshuffle(x, 2), lambda on, x: on.glu(x)])
def test_an_op_that_takes_only_even_sizes_takes_each(client, op, most):
    p = client.program()
    program = p.build({"y": op(p, p.input("x", (2, 2, p.size("n", at_most=most)), "float32"))})
    for count in range(2, most + 1, 2):
        x = integers(2, 2, count)
        assert_same(program.run({"x": x})["y"], op(client, x).out)


def test_outputs_and_ops_write_parts_of_tensors(client):
    kept, shared = client.zeros(6, "float32"), client.shared_array(6, "float32")
    p = client.program()
    n = p.size("n", at_most=6)
    x = p.input("x", n, "float32")
    p.add(kept[:n], x, out=kept[:n])
    program = p.build({"y": x.reshape(1, n).expand(2, n)[1] * 2.0})
    for count in (2, 6, 0, 3):
        program.run({"x": [1] * count}, out={"y": shared[:count]})
        assert shared[:count].tolist() == [2] * count
    assert kept.numpy().tolist() == [3, 3, 2, 1, 1, 1]


def test_a_program_that_runs_once_may_have_sizes(client):
    p = client.program()
    x = p.input("x", p.size("n", at_most=9), "float32")
    assert p.run_once({"y": x + np.ones(1, np.float32)}, {"x": [1, 2]})["y"].tolist() == [2, 3]


def test_a_run_that_does_not_fit_is_refused(client):
    p = client.program()
    tokens, rows = p.size("tokens", at_most=8), p.size("rows", at_most=4)
    x, y = p.input("x", (2, tokens), "float32"), p.input("y", (2, rows), "float32")
    p.input("z", 2 * rows, "float32")
    program = p.build({"sum": x[:, :rows] + y, "pairs": x[0].reshape(-1, 2)})

    def run(tokens, rows, z=None):
        z = integers(2 * rows if z is None else z)
        return program.run({"x": integers(2, tokens), "y": integers(2, rows), "z": z})

    for sizes, text in [
        ((10, 2), "tokens from 0 to 8"),
        ((4, 2, 5), "inputs['z'] is float32 [5] but the program takes float32 [4]"),
        ((2, 3), 'needs "tokens - rows" to be 0 or more'),
        ((5, 2), "to be 0 or more, but it is -1"),
    ]:
        with refused("INVALID_ARGUMENT", text):
            run(*sizes)
    assert_same(run(4, 3)["sum"], integers(2, 4)[:, :3] + integers(2, 3))


def test_a_misused_size_is_refused(shm_client):
    p, other = shm_client.program(), shm_client.program()
    n, table = p.size("n", at_most=8), shm_client.zeros(8, "float32")
    for use, text in [
        (lambda: p.size("n", at_most=3), "no other size"),
        (lambda: p.size("k", at_most=0), "at_most"),
        (lambda: p.build({}), "no input's shape has the size n"),
        (lambda: other.input("x", n, "float32"), "another program's"),
        (lambda: other.exp(table[:n]), "another program's"),
        (lambda: shm_client.exp(table[:n]), "only a stored program"),
        (lambda: shm_client.zeros(n, "float32"), "send an integer"),
        (lambda: table[:n].reshape(3, -1), "cannot hold"),
        (lambda: p.input("x", 4 - n, "float32"), "not negative"),
    ]:
        with refused("INVALID_ARGUMENT", text):
            use()
    with pytest.raises(IndexError, match="out of range"):
        table[: n + 1]
    with pytest.raises(TypeError):
        assert n < 3
    assert isinstance(n, kernelserve.Size)
    assert ((n + 1) * (n - 1) // (n + 1), n - n, (2 * n + 1).at_most) == (n - 1, 0, 17)
