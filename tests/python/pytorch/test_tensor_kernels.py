"""The host ops' GPU kernels against the reference, in shapes that take each of their paths.

PyTorch's sample inputs hold the reference to PyTorch, but are too small to cut a line into parts.
"""

import math

import kernelserve
import pytest
import torch
from support import ON_GPU, eventually, refused, running_server
from torch.utils._pytree import tree_map_only

pytestmark = [
    pytest.mark.skipif(not ON_GPU, reason="on a CPU, a host op is its own reference"),
    pytest.mark.usefixtures("one_thread"),
]


@pytest.fixture(scope="module")
def client(address):
    with kernelserve.connect(address) as client:
        yield client


class Made:
    """A tensor that is made in the dtype under test."""

    def __init__(self, *shape, change=lambda x: x):
        self.shape, self.change = shape, change

    def make(self, dtype, generator):
        x = self.change(torch.randn(self.shape, generator=generator))
        return x.to(dtype) if x.is_floating_point() else x

    def __repr__(self):
        return "x".join(map(str, self.shape))


def shares(*shape):
    return Made(*shape, change=torch.sigmoid)


def indices(below, *shape):
    return Made(*shape, change=lambda x: (x.abs() * 1e6).long() % below)


def signs(*shape):
    return Made(*shape, change=torch.sign)


def skewed(below, *shape):
    """Most are the same."""
    return Made(*shape, change=lambda x: torch.where(x > 1, (x * 1e6).long() % below, 1))


def spiked(*shape):
    """With many ties, and with NaN, infinities and both zeros."""

    def change(x):
        x = (x * 8).round()
        for step, special in ((997, math.nan), (991, math.inf), (983, -math.inf), (89, -0.0)):
            x.view(-1)[step::step] = special
        return x

    return Made(*shape, change=change)


def whole(*shape, dtype=torch.int64):
    return Made(*shape, change=lambda x: (x.double() * 2**33).long().to(dtype))


def single(*shape):
    """In float32, whatever the others are."""
    return torch.linspace(0.5, 2, math.prod(shape)).reshape(shape)


def case(name, *args, **options):
    shown = "-".join(map(str, tree_map_only(torch.Tensor, lambda x: Made(*x.shape), args)))
    return pytest.param(name, args, options, id=f"{name}-{shown}".replace(" ", ""))


# A shape, and the dimension that its lines run along.
LINES = [
    ((3001, 5), 1),
    ((700, 96), 1),
    ((40, 1001), 1),
    ((3, 40001), 1),
    ((150001,), 0),
    ((2500, 37), 0),
    ((5, 70, 300), 1),
    ((40001, 2), 0),
]
SORTED = [(301, 7), (50, 200), (2100, 130), (9, 1000), (5, 4096), (7, 5001), (70001,)]
SELECTED = [((300, 100), 8), ((5, 5000), 50), ((3, 50257), 1), ((200001,), 1500), ((2, 9000), 3000)]
BLOCK, TALL = Made(6, 10, 33, 40), Made(9000, 16)

CASES = [
    case("cat", [Made(300, 64), Made(300, 0), Made(300, 7), single(300, 129)], 1),
    case("cat", [Made(30, 4096), Made(3, 4096)]),
    *(case("pad", BLOCK, (3, 2, -1, 4), mode) for mode in ("reflect", "replicate", "circular")),
    *(case("pad", BLOCK, pad, value=2.5) for pad in ((1, 1, 1, 1), (8, -8), (0, 0, 2, 3))),
    *(case("flip", BLOCK, dims) for dims in ([3], [0, 2], [0, 1, 2, 3])),
    *(case("roll", BLOCK, *by) for by in ((12345,), ((3, -2), (1, 2)), ((8, 9), (3, 3)))),
    case("pad", Made(3, 20, 700), (3, 2, 1, -2), "reflect"),
    case("pad", Made(3, 20, 700), (3, 2, 1, -2, 1, 0)),
    case("repeat", Made(33, 1, 24), (2, 3, 5, 4)),
    *(case(name, Made(3, 130, 517), 3) for name in ("triu", "tril")),
    case("full", (1001, 33), Made()),
    case("arange", -3.5, 4000, 0.37),
    case("arange", -7, 200, 2),
    case("arange", 2**40, 2**40 + 50000, 3),
    *(
        case(name, Made(*shape), dim)
        for name in ("var", "argmax", "logsumexp", "cumsum", "logcumsumexp", "log_softmax")
        for shape, dim in LINES
    ),
    *(case(name, spiked(*shape), dim) for name in ("argmin", "cummax") for shape, dim in LINES),
    *(
        case(name, whole(*shape), dim)
        for name in ("argmin", "cumsum", "cummin")
        for shape, dim in LINES[2:6]
    ),
    *(
        case("std", Made(6, 10, 33, 40, change=lambda x: x + 50), dims)
        for dims in ((0, 2, 3), (1, 3), (0, 2))
    ),
    case("cumprod", Made(5, 3001, change=lambda x: 1 + x / 64), 1),
    *(case("sparsemax", Made(*shape), dim) for shape, dim in LINES[:4]),
    *(
        case(name, Made(*shape), Made(*shape, change=lambda x: -x.abs() - 3), dim)
        for name in ("softmax_backward", "log_softmax_backward")
        for shape, dim in (*LINES[1:4], LINES[6])
    ),
    *(
        case(name, Made(*shape), Made(*shape), weight)
        for name in ("rms_norm_backward", "layer_norm_backward")
        for shape, weight in (
            ((3001, 5), None),
            ((300, 768), Made(768)),
            ((40, 4096), single(4096)),
            ((3, 20000), Made(20000)),
            ((50, 1001), Made(1001)),
        )
    ),
    *(
        case("batch_norm", Made(*shape), single(10), single(10), Made(10), Made(10), training)
        for shape in ((6, 10, 33, 40), (300, 10, 7, 7), (9000, 10))
        for training in (False, True)
    ),
    case("instance_norm", BLOCK, single(10), single(10), Made(10)),
    *(
        case("group_norm", Made(*shape), 2, Made(10), Made(10))
        for shape in ((2, 10, 9001), (500, 10))
    ),
    *(case("glu", BLOCK, dim) for dim in (1, 3)),
    *(
        case("gated_activation_backward", Made(70, 260), Made(70, 520), activation=activation)
        for activation in ("silu", "relu", "gelu", "gelu_tanh", "sigmoid")
    ),
    case(
        "gated_activation_backward",
        Made(70, 256),
        Made(70, 512),
        limit=1,
        alpha=1.7,
        up_offset=1,
        interleaved=True,
    ),
    case("rope_backward", Made(2, 40, 11, 128), indices(10**5, 40)),
    case(
        "rope_backward", Made(80, 3, 64), indices(9, 80), Made(9, 10), Made(9, 10), interleaved=True
    ),
    case("embedding_backward", Made(5, 300, 136), indices(700, 5, 300), 700),
    case("embedding_backward", Made(20001, 8), skewed(50, 20001), 50),
    case("take_along_dim", BLOCK, indices(40, 6, 10, 33, 70), 3),
    case("take_along_dim", BLOCK, indices(10, 6, 17, 1, 1), 1),
    case("take_along_dim", BLOCK, indices(70000, 5000)),
    *(
        case(name, Made(*shape), dim, make(shape[dim], *index), Made(*index))
        for name in ("scatter", "scatter_add")
        for make in (indices, skewed)
        for shape, dim, index in (
            ((70, 501), 1, (70, 900)),
            ((300, 40), 0, (900, 33)),
            ((300, 40), 0, (900, 40)),
            ((50,), 0, (30000,)),
        )
    ),
    case(
        "scatter", TALL, 0, (torch.arange(500) * 37 % 300)[:, None].expand(500, 16), Made(500, 16)
    ),
    case("scatter", Made(70, 501), 1, indices(501, 70, 90), 1.25, reduce="multiply"),
    case("index_add", Made(3, 50, 21), 1, skewed(50, 2000), Made(3, 2000, 21), alpha=-0.5),
    case("index_add", whole(50, 3), 0, skewed(50, 2000), whole(2000, 3)),
    case("one_hot", indices(101, 30, 50), 101),
    *(
        case("embedding_bag", indices(9000, 60, 13), TALL, mode=mode, padding_idx=5)
        for mode in ("sum", "mean", "max")
    ),
    case(
        "embedding_bag",
        indices(90, 500),
        Made(90, 5),
        torch.tensor([0, 0, 7, 300]),
        mode="sum",
        per_sample_weights=Made(500),
    ),
    *(
        case("segment_reduce", Made(*shape), reduce, lengths=torch.tensor([1, 8000, 0, 999]))
        for shape in ((9000,), (9000, 16))
        for reduce in ("mean", "min")
    ),
    *(
        case("sort", make(*shape), -1, make is spiked)
        for shape in SORTED
        for make in (Made, spiked)
    ),
    *(case("argsort", whole(*shape)) for shape in SORTED),
    case("sort", whole(3, 5001, dtype=torch.int8)),
    case("sort", Made(300, 70), 0),
    *(
        case("topk", make(*shape), k, -1, make is Made)
        for shape, k in SELECTED
        for make in (Made, spiked)
    ),
    *(case("kthvalue", spiked(*shape), k) for shape, k in SELECTED),
    case("searchsorted", torch.linspace(-2, 2, 1001), Made(50, 300)),
    case("nonzero", spiked(30, 7, 301)),
    *(case("unique", make(70001), True, True, True) for make in (spiked, whole)),
    case("histc", Made(300001), 50),
    case("histc", Made(30001), 10000, -1, 1),
    *(case("bincount", skewed(bins, 30001)) for bins in (50, 20000)),
    case("bincount", skewed(50, 30001), single(30001)),
    *(case(name, (301, 100), seed=5, offset=2**33) for name in ("rand", "randn")),
    case("bernoulli", shares(300001), seed=5),
    case("dropout", Made(301, 100), 0.3, seed=5),
    *(
        case("gumbel_softmax", Made(30, 700), 0.7, hard, dim=dim, seed=5)
        for hard, dim in ((True, 1), (False, 0))
    ),
    *(
        case(name, shares(301, 333), shares(301, 333), reduction=reduction)
        for name in (
            "mse_loss",
            "smooth_l1_loss",
            "binary_cross_entropy",
            "poisson_nll_loss",
            "kl_div",
        )
        for reduction in ("none", "sum")
    ),
    case("l1_loss", Made(301, 333), Made(301, 333), weight=shares(301, 333)),
    case(
        "binary_cross_entropy_with_logits", Made(301, 333), shares(301, 333), pos_weight=shares(333)
    ),
    case("gaussian_nll_loss", Made(301, 333), Made(301, 333), shares(301)),
    case("cosine_embedding_loss", Made(30, 3000), Made(30, 3000), signs(30), reduction="none"),
    *(case("triplet_margin_loss", *[Made(300, 100)] * 3, p=p, swap=True) for p in (2, 3)),
    case("multi_margin_loss", Made(30, 3000), indices(3000, 30)),
    case(
        "multilabel_margin_loss",
        Made(30, 700),
        Made(30, 700, change=lambda x: ((x + 2) * 100).long().clamp(-1, 699)),
    ),
    case("multilabel_soft_margin_loss", Made(300, 100), shares(300, 100)),
    case(
        "ctc_loss",
        Made(120, 4, 20, change=lambda x: x.log_softmax(2)),
        indices(20, 4, 50),
        [120, 99, 20, 0],
        [50, 7, 30, 0],
        zero_infinity=True,
    ),
    case("nll_loss", BLOCK, indices(10, 6, 33, 40), shares(10), ignore_index=3),
    *(
        case(name, Made(*shape), *arguments, **options)
        for name in ("cross_entropy", "cross_entropy_backward")
        for shape, arguments, options in (
            ((5, 50257), [indices(50257, 5)], {}),
            ((3001, 10), [indices(10, 3001), shares(10)], {"ignore_index": 3}),
            ((6, 10, 33, 40), [indices(10, 6, 33, 40)], {"reduction": "none"}),
            ((40, 1001), [indices(1001, 40), shares(1001)], {"label_smoothing": 0.1}),
            ((40, 1001), [shares(40, 1001)], {"reduction": "sum"}),
        )
    ),
    *(
        case(
            name,
            Made(70, 64, change=lambda x: x / 8),
            Made(classes, 64),
            indices(classes, 70),
            bias,
            ignore_index=3,
        )
        for name in ("linear_cross_entropy", "linear_cross_entropy_backward")
        for classes, bias in ((1001, Made(1001)), (512, None))
    ),
]

EXACT = {"cat", "pad", "flip", "roll", "repeat", "triu", "tril", "full", "arange", "take_along_dim"}
EXACT |= {"scatter", "cummax", "sort", "topk", "kthvalue", "unique", "histc"}
EXACT |= {"rand", "randn", "bernoulli", "dropout"}


def outputs_of(result):
    """NumPy's, from an op that is given no tensor."""
    arrays = {name: x for name, x in vars(result).items() if hasattr(x, "shape")}
    return {name: x if isinstance(x, torch.Tensor) else from_numpy(x) for name, x in arrays.items()}


def from_numpy(x):
    return torch.from_numpy(x.astype("float64" if "float" in x.dtype.name else x.dtype))


def assert_matches(name, got, want, is_exact):
    """One rounding of each element, and a few of float32's of the largest, for sums."""
    rtol = atol = 0
    if want.is_floating_point() and not is_exact:
        rtol = torch.finfo(want.dtype).eps
        # The logits' gradients are rounded to their dtype, as PyTorch's are.
        share = max(2 * rtol, 1e-5) if name.startswith("linear") else 1e-5
        atol = share * float(want.nan_to_num(0, 0, 0).abs().max()) + 2**-24 * (
            want.dtype == torch.float16
        )
    torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("name", "args", "options"), CASES)
def test_agrees_with_the_reference(client, dtype, name, args, options):
    generator = torch.Generator().manual_seed(0)
    args, options = tree_map_only(Made, lambda x: x.make(dtype, generator), (args, options))
    if name in ("rand", "randn", "arange"):
        options |= {"dtype": dtype if name != "arange" or args[0] < 0 else None}
    method = getattr(client, name)
    backends = ("generic", "generic", "reference")
    got, again, expected = (outputs_of(method(*args, **options, backend=b)) for b in backends)
    assert got.keys() == expected.keys() >= {"out"}
    for key, want in expected.items():
        assert_matches(name, got[key], want, name in EXACT and "reduce" not in options)
    torch.testing.assert_close(again, got, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("count", [40, 5000, 300000])
def test_a_bad_index_in_a_recorded_program_writes_nothing(client, count):
    x, good = single(7, 2), torch.arange(count) % 7
    out, p = client.zeros((7, 2), "float32"), client.program()
    source = client.upload(torch.ones(count, 2))
    p.index_add(client.upload(x), 0, p.input("index", count, "int64"), source, out=out)
    program = p.build({})
    for _ in range(3):
        program.run({"index": good})
    expected = x + torch.bincount(good)[:, None]
    for place in (0, count // 2, count - 1):
        bad = (good + 1) % 7
        bad[place] = 7
        with refused("INVALID_ARGUMENT", "index holds 7"):
            program.run({"index": bad})
        torch.testing.assert_close(out.torch(), expected)
    program.run({"index": good})


def test_a_bad_class_leaves_the_gradients_unwritten(client):
    x, weight = single(40, 64).bfloat16(), single(128, 64).bfloat16()
    outputs = {"out": client.upload(x), "dweight": client.upload(weight)}
    with refused("INVALID_ARGUMENT", "target holds 128"):
        client.linear_cross_entropy_backward(x * math.nan, weight, torch.arange(89, 129), **outputs)
    assert torch.equal(outputs["out"].torch(), x)
    assert torch.equal(outputs["dweight"].torch(), weight)


@pytest.mark.parametrize("rows", [4100, 9000])
def test_chunks_of_a_linear_loss_add_up(client, rows):
    """A chunk has 2048 rows here. Five are summed in float32."""
    generator, classes = torch.Generator().manual_seed(0), 1 << 17
    made = Made(rows, 16), Made(classes, 16), indices(classes, rows), Made(classes), shares(rows)
    x, weight, target, bias, dout = (m.make(torch.bfloat16, generator) for m in made)

    def gradients(part):
        return client.linear_cross_entropy_backward(
            x[part], weight, target[part], bias, reduction="none", dout=dout[part]
        )

    whole = gradients(slice(None))
    parts = [gradients(slice(first, first + 2000)) for first in range(0, rows, 2000)]
    for name in ("out", "loss"):
        joined = torch.cat([vars(part)[name] for part in parts])
        assert_matches("linear", vars(whole)[name], joined, is_exact=False)
    for name in ("dweight", "dbias"):
        total = sum(vars(part)[name].float() for part in parts).bfloat16()
        assert_matches("linear", vars(whole)[name], total, is_exact=False)


def test_rows_past_two_billion_elements(client):
    rows, classes = 16400, 1 << 17
    last = Made(2, classes).make(torch.bfloat16, torch.Generator().manual_seed(0))
    logits, target = client.zeros((rows, classes), "bfloat16"), torch.arange(rows)
    client.cast(last, "bfloat16", out=logits[-2:])
    for options in ({}, {"label_smoothing": 0.1}):
        got, want = (
            client.cross_entropy(x, target[-x.shape[0] :], reduction="none", **options).out
            for x in (logits, last)
        )
        torch.testing.assert_close(got[-2:], want)
    logits.release()


def test_each_kernel_passes_its_self_test_once_tripped():
    calls = {name: (args, options) for name, args, options in (c.values for c in CASES)}
    generator = torch.Generator().manual_seed(0)
    flags = "--allow_fault_injection", "--breaker_delay=100ms"
    with running_server(*flags) as address, kernelserve.connect(address) as c:
        for name, call in calls.items():
            args, options = tree_map_only(Made, lambda x: x.make(torch.bfloat16, generator), call)
            c.admin.inject_fault("generic", "fail", count=1, op=name)
            assert getattr(c, name)(*args, **options).backend == "reference", name

        def settled():
            breakers = [b for b in c.admin.breakers("generic") if b.op in calls]
            assert [b for b in breakers if b.trips != 1] == []
            return all(b.state == "closed" for b in breakers)

        eventually(settled)
