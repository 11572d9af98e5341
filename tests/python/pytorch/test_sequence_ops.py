"""The sequence and hyper-connection ops, on every backend, against PyTorch in float64."""

import itertools

import kernelserve
import pytest
import recurrences
import torch
from examples import run_examples
from recurrences import PER_TOKEN, convolution_inputs, delta_inputs, mamba_inputs
from support import ON_GPU, eventually, refused, running_server

pytestmark = pytest.mark.usefixtures("one_thread")

EPSILON = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
DTYPES = list(EPSILON) if ON_GPU else [torch.float32, torch.bfloat16]
KEPT_WIDE = {"A", "D", "dt_bias", "g", "mix", "pre", "post", "phi", "alpha"}

# By name: the op, and its inputs for a shape of tokens. Each op's first is as models have it.
CASES = {
    "conv": ("causal_conv1d", lambda t: convolution_inputs(t, 1048, 4)),
    "conv of 3": ("causal_conv1d", lambda t: convolution_inputs(t, 16, 3, bare=True)),
    "conv of 1": ("causal_conv1d", lambda t: convolution_inputs(t, 8, 1)),
    "conv of 37": ("causal_conv1d", lambda t: convolution_inputs(t, 5, 37)),
    "selective": ("selective_scan", lambda t: mamba_inputs(t, (136,), (16,), gated=True)),
    "selective, dense": ("selective_scan", lambda t: mamba_inputs(t, (256,), (16,))),
    "selective of 5": ("selective_scan", lambda t: mamba_inputs(t, (3,), (5,), bare=True)),
    "selective of 40": ("selective_scan", lambda t: mamba_inputs(t, (9,), (40,))),
    "ssd": ("ssd_scan", lambda t: mamba_inputs(t, (4, 64), (2, 128))),
    "ssd, ragged": ("ssd_scan", lambda t: mamba_inputs(t, (6, 72), (1, 24), bare=True)),
    "ssd, gated": ("ssd_scan", lambda t: mamba_inputs(t, (4, 8), (4, 16), gated=True)),
    "ssd, odd": ("ssd_scan", lambda t: mamba_inputs(t, (3, 5), (1, 131))),
    "delta": ("gated_delta_rule", lambda t: delta_inputs(t, (2, 128), (1, 128))),
    "delta, ragged": ("gated_delta_rule", lambda t: delta_inputs(t, (6, 24), (6, 40), scale=0.7)),
    "delta, odd": ("gated_delta_rule", lambda t: delta_inputs(t, (4, 7), (2, 255))),
}
USUAL = ["conv", "selective", "ssd", "delta"]

# A prompt of several chunks, an empty sequence, a step and a short prompt; and then padding.
OFFSETS, PACKED = [0, 131, 131, 132, 135], 138


@pytest.fixture(scope="module")
def client():
    with (
        running_server("--allow_fault_injection", "--breaker_delay=50ms") as address,
        kernelserve.connect(address) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def each_tensor(given, change, names=None):
    wanted = (n for n, x in given.items() if torch.is_tensor(x) and (names is None or n in names))
    return given | {name: change(given[name]) for name in wanted}


def narrowed(given, dtype):
    return each_tensor(given, lambda x: x.to(dtype), given.keys() - KEPT_WIDE)


def assert_near(what, got, exact, plain, dtype):
    """The manual's tolerance. `plain` is from float32 arithmetic, and `dtype` the inputs'."""
    assert got.shape == exact.shape, what
    if got.numel():
        bound = 2 * (plain.to(dtype) - exact).abs().max() + EPSILON[dtype] * exact.abs().max()
        error = (got.double() - exact).abs().max()
        assert error <= bound, f"{what} is off by {error:.3g}, past {bound:.3g}"


def on_each_backend(client, op, run):
    """Yields the name of each backend that takes the op, and what `run` gives for it."""
    names = [b.backend for b in client.admin.info().devices[0].backends if b.op == op]
    answered = []
    for name in names:
        try:
            result = run(name)
        except kernelserve.Error as error:
            if error.code.name != "UNIMPLEMENTED":
                raise
            continue
        answered.append(name)
        yield name, result
    assert {"generic" if ON_GPU else "cpu", "reference"} <= set(answered)


def expected(op, given, states, offsets, dtype):
    """The output, and each sequence's last state."""
    given, states = each_tensor(given, lambda x: x.to(dtype)), list(states.to(dtype))
    out = torch.zeros_like(given.get("x", given.get("v")))
    spans = itertools.starmap(slice, itertools.pairwise(offsets)) if offsets else range(len(out))
    for b, span in enumerate(spans):
        if len(out[span]):
            own = each_tensor(given, lambda x, span=span: x[span], PER_TOKEN)
            out[span], states[b] = getattr(recurrences, op)(states[b], **own)
    return out, torch.stack(states)


def gradients(function, given, dout, dtype):
    """By the names of a backward op's outputs."""
    leaves = each_tensor(given, lambda x: x.detach().to(dtype).requires_grad_())
    function(leaves, dtype).backward(dout.to(dtype))
    found = {f"d{name}": x.grad for name, x in leaves.items() if torch.is_tensor(x)}
    return {"out": found.pop(next(iter(found)))} | found


def check_gradients(client, op, function, given, dout, **options):
    exact, plain = (gradients(function, given, dout, t) for t in (torch.float64, torch.float32))

    def run(backend):
        return getattr(client, f"{op}_backward")(dout, **given, **options, backend=backend)

    for backend, result in on_each_backend(client, f"{op}_backward", run):
        for name in exact:
            got = getattr(result, name)
            assert_near(f"{backend}'s {name}", got, exact[name], plain[name], dout.dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_a_packed_batch_advances_its_rows_of_a_pool(client, case, dtype):
    op, make = CASES[case]
    given, row = make((PACKED,))
    given, rows, continues = narrowed(given, dtype), [4, -1, 0, 2], [True, True, True, False]
    pool = torch.randn(6, *row).to(dtype if op == "causal_conv1d" else torch.float32)
    starts = pool[rows] * torch.tensor(continues).reshape(-1, *[1] * len(row))
    exact, plain = (expected(op, given, starts, OFFSETS, t) for t in (torch.float64, torch.float32))

    def run(backend):
        state = client.upload(pool)
        options = {"state": state, "state_indices": rows, "has_initial_state": continues}
        out = getattr(client, op)(**given, cu_seqlens=OFFSETS, **options, backend=backend).out
        return out, state.torch()

    for backend, (out, after) in on_each_backend(client, op, run):
        assert_near(f"{backend}'s out", out, exact[0], plain[0], dtype)
        states = (x[[0, 2, 3]] for x in (after[rows], exact[1], plain[1]))
        assert_near(f"{backend}'s state", *states, dtype)
        assert torch.equal(after[[1, 3, 5]], pool[[1, 3, 5]])


@pytest.mark.parametrize("case", USUAL)
def test_has_initial_state_may_be_a_list_of_integers(client, case):
    op, make = CASES[case]
    given, row = make((2, 3))
    pool = torch.randn(2, *row)
    by_integers, by_bools = (
        getattr(client, op)(**given, state=client.upload(pool), has_initial_state=flags).out
        for flags in ([1, 0], [True, False])
    )
    assert torch.equal(by_integers, by_bools)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", USUAL)
def test_a_prompt_and_then_steps_are_one_long_prompt(client, case, dtype):
    op, make = CASES[case]
    given, row = make((2, 69))
    given, zeros = narrowed(given, dtype), torch.zeros(2, *row)
    exact, plain = (expected(op, given, zeros, None, t)[0] for t in (torch.float64, torch.float32))
    whole = getattr(client, op)(**given)
    assert_near("one prompt", whole.out, exact, plain, dtype)
    assert not ON_GPU or dtype == torch.float32 or whole.backend not in ("generic", "reference")

    state = client.zeros((3, *row), dtype if op == "causal_conv1d" else "float32")
    parts = [
        getattr(client, op)(
            **each_tensor(given, lambda x, s=s: x[:, s], PER_TOKEN), state=state
        ).out
        for s in (slice(65), slice(65, 66), slice(66, 66), slice(66, 68), slice(68, 69))
    ]
    assert_near("steps", torch.cat(parts, 1), exact, plain, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("case", "offsets"), [(c, OFFSETS) for c in CASES] + [(c, None) for c in USUAL], ids=str
)
def test_the_gradients_are_autograds(client, case, offsets, dtype):
    op, make = CASES[case]
    given, row = make((PACKED,) if offsets else (2, 67))
    given, zeros = narrowed(given, dtype), torch.zeros(4 if offsets else 2, *row)
    dout = torch.randn_like(given.get("x", given.get("v")))

    def forward(leaves, dtype):
        return expected(op, leaves, zeros, offsets, dtype)[0]

    check_gradients(client, op, forward, given, dout, cu_seqlens=offsets)


@pytest.mark.parametrize("case", ["selective", "ssd", "delta"])
def test_float32_stays_accurate_over_a_long_memory(client, case):
    op, length = CASES[case][0], 2001
    keys = (16,) if case == "selective" else (1, 16)
    make = delta_inputs if case == "delta" else mamba_inputs
    given, row = make((1, length), (8,) if case == "selective" else (2, 8), keys)
    given = each_tensor(given, lambda x: -1e-3 * torch.rand_like(x), {"A", "g"})
    given = each_tensor(given, lambda x: 1e-3 * x, {"beta"})
    zeros = torch.zeros(1, *row)
    exact, plain = (expected(op, given, zeros, None, t)[0] for t in (torch.float64, torch.float32))
    assert_near("out", getattr(client, op)(**given).out, exact, plain, torch.float32)


@pytest.mark.parametrize("case", USUAL)
def test_views_with_any_strides_are_read_and_advanced(client, case):
    op, make = CASES[case]
    given, row = make((2, 9))
    pool = torch.randn(2, *row)
    exact, plain = (expected(op, given, pool, None, t) for t in (torch.float64, torch.float32))

    def reversed_in_memory(x):
        return client.upload(x.permute(*range(x.ndim)[::-1]).contiguous()).T

    state = reversed_in_memory(pool)
    out = getattr(client, op)(**each_tensor(given, reversed_in_memory), state=state).out
    assert_near("out", torch.as_tensor(out), exact[0], plain[0], torch.float32)
    assert_near("state", state.torch(), exact[1], plain[1], torch.float32)


@pytest.mark.parametrize("case", USUAL)
def test_a_bad_index_is_named_and_changes_no_state(client, case):
    op, make = CASES[case]
    given, row = make((40,))
    given, pool = narrowed(given, torch.bfloat16), torch.randn(4, *row).bfloat16()
    state = client.upload(pool)
    for text, offsets, rows in [
        ("state_indices[2] is 4; it must be from 0 to 3", [0, 9, 20, 40], [0, 1, 4]),
        ("state_indices[1] is -1", [0, 9, 20, 40], [0, -1, 2]),
        ("state_indices[2] is 3, as is an earlier entry", [0, 9, 20, 40], [3, 1, 3]),
        ("cu_seqlens[2] is 8", [0, 9, 8, 40], [0, 1, 2]),
        ("cu_seqlens[0] is 1", [1, 9, 20, 40], [0, 1, 2]),
        ("cu_seqlens[3] is 41", [0, 9, 20, 41], None),
        ("state_indices.shape is [2]; send [3]", [0, 9, 20, 40], [0, 1]),
        ("each of the 5 sequences needs a row", [0, 1, 2, 3, 4, 5], None),
    ]:
        with refused("INVALID_ARGUMENT", text):
            getattr(client, op)(**given, cu_seqlens=offsets, state=state, state_indices=rows)
    assert torch.equal(state.torch(), pool)


def test_shapes_that_do_not_fit_are_refused(client):
    given, row = CASES["ssd"][1]((1, 3))
    for text, changes in {
        "with cu_seqlens, send [tokens, heads, channels]": {"cu_seqlens": [0, 3]},
        "its groups must divide the 4 heads": {"B": torch.ones(1, 3, 3, 8)},
        "its tokens must be [1, 3]": {"B": torch.ones(1, 2, 2, 8)},
        "B.shape[3] is 257": {"B": torch.ones(1, 3, 2, 257)},
        "A.shape is [3]; send [4]": {"A": torch.ones(3)},
        "send [rows, 4, 64, 128]": {"state": client.zeros(row, "float32")},
        "state_indices is set, so state is required": {"state_indices": [0]},
        "state is changed in place": {"state": torch.zeros(1, *row)},
    }.items():
        with refused("INVALID_ARGUMENT", text):
            client.ssd_scan(**given | changes)


# With the second, a state is large enough for the undo log to clear only a part of itself.
@pytest.mark.parametrize("heads", [2, 80])
def test_a_stored_step_advances_each_state_once_whatever_fails(heads):
    with (
        running_server("--allow_fault_injection") as address,
        kernelserve.connect(address) as client,
    ):
        given, row = mamba_inputs((2, 1), (heads, 64), (1, 128))
        pool = torch.randn(3, *row)
        state, p = client.upload(pool), client.program()
        y = p.ssd_scan(**given, state=state, state_indices=p.input("rows", 2, "int32"))
        ids = p.gather(torch.arange(4.0), p.input("ids", 1, "int32"))
        program = p.build({"y": p.softmax(y), "ids": ids})
        last = next(b for b in client.admin.info().devices[0].backends if b.op == "softmax")
        for run in range(5):
            rows = [run % 3, (run + 1) % 3]
            if run == 2:
                with refused("INVALID_ARGUMENT", "holds 9"):
                    program.run({"rows": rows, "ids": [9]})
            if run == 3:
                client.admin.inject_fault(last.backend, "crash", count=1, op="softmax")
            program.run({"rows": rows, "ids": [0]})
            pool[rows] = expected("ssd_scan", given, pool[rows], None, torch.float32)[1]
            torch.testing.assert_close(state.torch(), pool, atol=1e-4, rtol=1e-4)
        assert client.admin.info().devices[0].worker_restarts == 1


@pytest.mark.parametrize("case", USUAL)
def test_a_failed_backend_is_passed_over_and_passes_its_self_test(client, case):
    op, make = CASES[case]
    given, row = make((PACKED,))
    given, pool = narrowed(given, torch.bfloat16), torch.randn(4, *row).bfloat16()
    exact, plain = (expected(op, given, pool, OFFSETS, t) for t in (torch.float64, torch.float32))
    state = client.upload(pool)
    given |= {"cu_seqlens": OFFSETS, "state": state, "state_indices": [0, 1, 2, 3]}
    first = client.explain(getattr(kernelserve.ops, op)(**given)).backend
    client.admin.inject_fault(first, "fail", count=1, op=op)
    assert getattr(client, op)(**given).backend != first
    assert_near("state", state.torch(), exact[1], plain[1], torch.bfloat16)
    eventually(lambda: client.admin.breakers(first, op=op)[0].state == "closed")


def stream_inputs(tokens, n, channels, static):
    weights = () if static else tokens
    return {
        "x": torch.randn(*tokens, n, channels),
        "mix": torch.rand(*weights, n, n),
        "post": torch.rand(*weights, n),
        "y": torch.randn(*tokens, channels),
    }


def check_stream_op(client, op, given, **options):
    def function(inputs, dtype):
        return getattr(recurrences, op)(**each_tensor(inputs, lambda x: x.to(dtype)), **options)

    def run(backend):
        return getattr(client, op)(**given, **options, backend=backend).out

    exact, plain = function(given, torch.float64), function(given, torch.float32)
    for backend, out in on_each_backend(client, op, run):
        assert_near(f"{backend}'s out", out, exact, plain, given["x"].dtype)
    check_gradients(client, op, function, given, torch.randn_like(out), **options)


STREAMS = [((37,), 4, 1032, False), ((2, 5), 4, 64, True), ((2, 3), 3, 8, False), ((), 6, 5, True)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", STREAMS, ids=str)
def test_streams_are_aggregated_and_mixed(client, shape, dtype):
    given = narrowed(stream_inputs(*shape), dtype)
    check_stream_op(client, "stream_mix", given)
    check_stream_op(client, "stream_aggregate", {"x": given["x"], "pre": given["post"]})


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((45, 4, 4), {}),
        ((2, 3, 3, 3), {"iterations": 1, "eps": 0.5}),
        ((7, 7), {"iterations": 5, "eps": 0}),
        ((3, 2, 2), {"iterations": 0}),
    ],
    ids=str,
)
def test_sinkhorn(client, shape, options):
    check_stream_op(client, "sinkhorn", {"x": 2 * torch.randn(shape)}, **options)


def test_sinkhorn_of_logits_whose_exponentials_overflow(client):
    x = torch.randn(5, 4, 4) + torch.tensor([300.0, 0, -10, 100])[:, None]
    exact = recurrences.sinkhorn(x.double())
    assert_near("out", client.sinkhorn(x).out, exact, exact, torch.float32)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "shape", [(70, 4, 288), (2, 5, 3, 64), (3, 4, 40), (2, 3, 6, 33), (1, 8)], ids=str
)
def test_hyper_connection_is_its_parts(client, shape, dtype):
    *_, n, channels = shape
    given = {"x": torch.randn(shape).to(dtype), "alpha": torch.tensor([0.5, 1.0, 1.5])}
    given["phi"] = torch.randn(n * channels, n * (n + 2)) / (n * channels) ** 0.5
    given["bias"] = torch.randn(n * (n + 2))
    exact, plain = (
        recurrences.hyper_connection(**each_tensor(given, lambda x, t=t: x.to(t)))
        for t in (torch.float64, torch.float32)
    )

    def run(backend):
        return client.hyper_connection(**given, backend=backend)

    for backend, result in on_each_backend(client, "hyper_connection", run):
        for name in exact:
            got = getattr(result, name)
            assert_near(f"{backend}'s {name}", got, exact[name], plain[name], got.dtype)


def test_the_manuals_examples_run(address):
    assert run_examples(address, "sequence-ops.md") == 5
