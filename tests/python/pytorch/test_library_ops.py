"""What PyTorch's samples leave out of the library ops: gradients, layouts, size and faults."""

import itertools
import math

import kernelserve
import pytest
import torch
from library_samples import LibraryCall, assert_agrees, assert_near
from support import ON_GPU, oracle, refused
from torch.nn import functional

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("ignore")]

FLOATS = [torch.float32, torch.bfloat16, *[torch.float16] * ON_GPU]
CONVOLVERS = ("cudnn", "generic") if ON_GPU else ("cpu", "reference")


@pytest.fixture(scope="module")
def client(address):
    with kernelserve.connect(address) as client:
        yield client


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def laid_out(client, x, channels_last):
    """A resident tensor, so that its strides reach the kernel."""
    if not channels_last:
        return client.upload(x)
    return client.upload(x.movedim(1, -1).contiguous()).permute(0, -1, *range(1, x.ndim - 1))


def run(client, name, shape, x, *args, channels_last=False, **options):
    """With `x` and `out` in one layout."""
    out = laid_out(client, torch.full(shape, math.nan, dtype=x.dtype), channels_last)
    result = getattr(client, name)(laid_out(client, x, channels_last), *args, out=out, **options)
    assert "backend" in options or (result.fallbacks == () and result.backend != "reference")
    return out.torch(), result


def gradients(function, *inputs):
    """In float64: the result, a gradient for it in the inputs' dtype, and theirs."""
    leaves = [x.double().requires_grad_() for x in inputs]
    y = function(*leaves)
    dout = torch.randn(y.shape).to(inputs[0].dtype)
    return y.detach(), dout, torch.autograd.grad(y, leaves, dout.double())


# The op, the input's shape, the weight's, and the options.
CONVOLUTIONS = {
    "many tiles": ("conv2d", (3, 24, 13, 11), (200, 24, 3, 3), {"padding": 1}),
    "a stem": ("conv2d", (2, 3, 21, 20), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ("conv2d", (2, 64, 7, 7), (32, 64, 1, 1), {}),
    "depthwise": ("conv2d", (2, 16, 9, 9), (16, 1, 3, 3), {"groups": 16, "dilation": (2, 1)}),
    "uneven padding": ("conv1d", (2, 8, 70), (8, 4, 4), {"groups": 2, "padding": "same"}),
    "a volume": ("conv3d", (1, 8, 5, 6, 7), (8, 8, 2, 3, 3), {"stride": (1, 2, 3)}),
    "transposed": (
        "conv_transpose2d",
        (2, 16, 5, 6),
        (16, 8, 3, 4),
        {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
    ),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_and_its_gradients(client, case, channels_last, dtype):
    name, shape, filters, options = CONVOLUTIONS[case]
    x, weight = torch.randn(shape).to(dtype), torch.randn(filters).to(dtype)
    is_transposed = "transpose" in name
    bias = torch.randn(filters[1] * options["groups"] if is_transposed else filters[0]).to(dtype)
    y, dout, wanted = gradients(
        lambda *all_: getattr(functional, name)(*all_, **options), x, weight, bias
    )
    for backend in CONVOLVERS:
        more = options | {"backend": backend, "channels_last": channels_last}
        assert_near(run(client, name, y.shape, x, weight, bias, **more)[0], y, dtype, backend)
        images = laid_out(client, x, channels_last)
        dx, rest = run(
            client,
            "convolution_backward",
            shape,
            dout,
            images,
            weight,
            transposed=is_transposed,
            **more,
        )
        for got, want in zip((dx, rest.dweight, rest.dbias), wanted, strict=True):
            assert_near(got, want, dtype, backend)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "sigmoid"])
def test_the_epilogue_keeps_nan(client, activation, dtype):
    x, weight, bias, residual = (
        torch.randn(shape).to(dtype) for shape in ((2, 32, 9, 9), (64, 32, 3, 3), 64, (2, 64, 7, 7))
    )
    x[1, 5, 0, 0], weight = math.nan, weight / 16
    y = functional.conv2d(x.double(), weight.double(), bias.double())
    for backend, channels_last, adds in itertools.product(CONVOLVERS, (False, True), (False, True)):
        options = {"activation": activation, "backend": backend, "channels_last": channels_last}
        options["residual"] = laid_out(client, residual, channels_last) if adds else None
        got, _ = run(client, "conv2d", y.shape, x, weight, bias, **options)
        assert_near(got, getattr(functional, activation)(y + adds * residual), dtype, options)


def test_gradients_of_an_empty_batch_are_zeros(client):
    x, weight = torch.ones(0, 2, 5), torch.ones(3, 2, 2)
    result = client.convolution_backward(
        torch.ones(0, 3, 4), x, weight, output_mask=[False, True, True]
    )
    assert result.out is None
    assert (result.dweight.tolist(), result.dbias.tolist()) == ((0 * weight).tolist(), [0, 0, 0])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fold(client, dtype):
    for options, batch in itertools.product(
        [(3, 1, 1, 2), ((2, 3), (2, 1), (0, 2), (1, 3))], [(), (2,)]
    ):
        shape = functional.unfold(torch.empty(*batch, 9, 8, 7), *options).shape
        x = torch.randn(shape).to(dtype)
        want = functional.fold(x.double(), (8, 7), *options)
        assert_near(client.fold(x, (8, 7), *options).out, want, dtype, options)


# The op, the input's size, and the options.
POOLS = [
    ("max_pool2d", (13, 12), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("max_pool1d", (40,), {"kernel_size": 3, "stride": 3, "dilation": 2}),
    ("max_pool3d", (5, 6, 7), {"kernel_size": (2, 3, 2), "stride": 1}),
    ("adaptive_max_pool2d", (9, 7), {"output_size": (4, 5)}),
    ("avg_pool2d", (13, 12), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("avg_pool2d", (20, 21), {"kernel_size": 7, "padding": 3, "count_include_pad": False}),
    ("avg_pool3d", (8, 8, 9), {"kernel_size": 4, "divisor_override": 5}),
    ("adaptive_avg_pool2d", (14, 15), {"output_size": 1}),
    ("adaptive_avg_pool2d", (24, 45), {"output_size": 1}),
    ("adaptive_avg_pool2d", (5, 30), {"output_size": (7, 4)}),
]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
def test_pools_and_their_gradients(client, channels_last, dtype):
    for (name, size, options), channels in itertools.product(POOLS, (3, 16)):
        x = torch.randn(3, channels, *size).to(dtype)
        y, dout, (dx,) = gradients(lambda x: getattr(functional, name)(x, **options), x)  # noqa: B023
        more = {"return_indices": True} if "max" in name else {}
        got, result = run(client, name, y.shape, x, channels_last=channels_last, **options, **more)
        assert_near(got, y, dtype, name)
        backward = "max_pool_backward" if more else name[:-2] + "_backward"
        settings = {"input_size": size} | ({} if "adaptive" in name else options)
        indices = [result.indices] if more else []
        got, _ = run(
            client, backward, x.shape, dout, *indices, channels_last=channels_last, **settings
        )
        assert_near(got, dx, dtype, backward)


def test_pools_of_no_channel(client):
    for name, shape in [
        ("adaptive_avg_pool1d", (2, 0, 7)),
        ("adaptive_avg_pool2d", (2, 0, 7, 9)),
        ("adaptive_avg_pool3d", (0, 7, 9, 5)),
        ("adaptive_max_pool2d", (0, 7, 9)),
    ]:
        x = torch.empty(shape)
        assert getattr(client, name)(x, 3).out.shape == getattr(functional, name)(x, 3).shape
    assert client.fractional_max_pool2d(torch.empty(0, 7, 9), 2, 3).out.shape == (0, 3, 3)
    dx = client.adaptive_avg_pool_backward(torch.empty(2, 0, 3, 3), (7, 9)).out
    assert dx.shape == (2, 0, 7, 9)


@pytest.mark.parametrize("norm", [1, 2, 3.5, math.inf, -math.inf])
def test_lp_pools(client, norm):
    for name, size in (("lp_pool1d", (11,)), ("lp_pool2d", (7, 9))):
        x, options = torch.rand(2, 3, *size) + 0.1, {"stride": 2, "ceil_mode": True}
        if math.isinf(norm):  # Older versions of PyTorch lack these.
            sign = math.copysign(1, norm)
            want = sign * getattr(functional, name.replace("lp", "max"))(sign * x, 4, **options)
            x = -x
        else:
            want = getattr(functional, name)(x, norm, 4, **options)
        assert_near(getattr(client, name)(x, norm, 4, **options).out, want, x.dtype, name)


def test_a_seed_places_fractional_windows(client):
    x = torch.arange(2 * 3 * 400.0).reshape(2, 3, 20, 20)
    first = client.fractional_max_pool2d(x, 2, output_ratio=0.7, return_indices=True)
    again = client.fractional_max_pool2d(x, 2, 14, seed=first.seeds[0])
    assert torch.equal(first.out, again.out)
    assert not torch.equal(
        first.out, client.fractional_max_pool2d(x, 2, 14, seed=first.seeds[0] ^ 1).out
    )
    steps = first.indices.diff(dim=-1)
    assert set(steps.flatten().tolist()) == {1, 2}


RESIZES = [
    ((9,), {"scale_factor": 1.7, "mode": "linear"}),
    ((6, 7), {"scale_factor": 2, "mode": "nearest"}),
    ((6, 7), {"scale_factor": (0.6, 1.3), "mode": "nearest-exact"}),
    ((6, 7), {"size": (11, 4), "mode": "bilinear", "align_corners": True}),
    ((6, 7), {"size": (9, 10), "mode": "bicubic"}),
    ((19, 17), {"size": (5, 20), "mode": "bicubic", "antialias": True}),
    ((9, 7), {"size": (4, 3), "mode": "area"}),
    ((3, 4, 5), {"size": 6, "mode": "trilinear"}),
]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
def test_interpolate_and_its_gradient(client, channels_last, dtype):
    for size, options in RESIZES:
        x = torch.randn(2, 16, *size).to(dtype)
        y, dout, (dx,) = gradients(lambda x: functional.interpolate(x, **options), x)  # noqa: B023
        settings = options | {"channels_last": channels_last}
        assert_near(run(client, "interpolate", y.shape, x, **settings)[0], y, dtype, options)
        settings.pop("size", None)
        got, _ = run(client, "interpolate_backward", x.shape, dout, size, **settings)
        assert_near(got, dx, dtype, options)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("factor", [1.1, 2.1])
@pytest.mark.parametrize("size", [(7,), (7, 9), (2, 7, 9)], ids=str)
def test_nearest_where_a_factor_rounds_to_1_or_2(client, size, factor, mode):
    """Each axis is resized as a signal is, but for an image's that keeps its size."""
    x = torch.randn(1, 2, *size)

    def resize(x):
        for axis, length in enumerate(size, 2):
            if len(size) != 2 or int(length * factor) != length:
                places = torch.arange(float(length))[None, None]
                places = functional.interpolate(places, scale_factor=factor, mode=mode)
                x = x.index_select(axis, places.flatten().long())
        return x

    y, dout, (dx,) = gradients(resize, x)
    assert torch.equal(client.interpolate(x, scale_factor=factor, mode=mode).out, y.float())
    assert_near(client.interpolate_backward(dout, size, factor, mode).out, dx, x.dtype, "")


@pytest.mark.parametrize(("mode", "size"), [("nearest", 98), ("nearest-exact", 49)])
def test_nearest_picks_the_same_elements_in_float64(client, mode, size):
    x = torch.tensor([[[1.0, 2.0]]], dtype=torch.float64)
    want = functional.interpolate(x, size, mode=mode)
    assert torch.equal(client.interpolate(x, size, mode=mode).out, want)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_gradients_of_grid_sample(client, mode, padding):
    sizes = [(5, 6), (3, 4, 5)][: 1 if mode == "bicubic" else 2]
    for size, aligns, dtype in itertools.product(
        sizes, (False, True), (torch.float32, torch.float64)
    ):
        x = torch.randn(2, 11, *size).to(dtype)
        grid, options = torch.randn(2, *size[::-1], len(size)).to(dtype), (mode, padding, aligns)
        _, dout, wanted = gradients(lambda *both: functional.grid_sample(*both, *options), x, grid)  # noqa: B023
        result = client.grid_sample_backward(dout, x, grid, *options)
        for got, want in zip((result.out, result.dgrid), wanted, strict=True):
            assert_near(got, want, dtype, options)


@pytest.mark.parametrize("size", [(2, 3, 40, 30), (2, 1, 3, 1, 5)])
@pytest.mark.parametrize("aligns", [False, True])
def test_affine_grid_and_its_gradient(client, size, aligns):
    theta = torch.randn(2, len(size) - 2, len(size) - 1)
    y, dout, (dtheta,) = gradients(lambda x: functional.affine_grid(x, size, aligns), theta)
    assert_near(client.affine_grid(theta, size, aligns).out, y, theta.dtype, size)
    assert_near(client.affine_grid_backward(dout, aligns).out, dtheta, theta.dtype, size)


def random_boxes(count, side):
    corners = torch.rand(count, 2) * 1.2 * side - 0.2 * side
    return torch.cat([corners, corners + torch.rand(count, 2) * side * 0.7], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_boxes_against_torchvision(client, dtype):
    ops = oracle("torchvision.ops")
    x, boxes = torch.randn(2, 11, 12, 14).to(dtype), [random_boxes(9, 28).to(dtype) for _ in "ab"]
    wide = [part.double() for part in boxes]
    for options in itertools.product([0.5], (-1, 2), (False, True)):
        y, dout, (dx,) = gradients(lambda x: ops.roi_align(x, wide, (3, 4), *options), x)  # noqa: B023
        assert_near(client.roi_align(x, boxes, (3, 4), *options).out, y, dtype, options)
        assert_near(
            client.roi_align_backward(dout, boxes, x.shape, *options).out, dx, dtype, options
        )
    y = ops.roi_pool(x.requires_grad_(), boxes, 3, 0.5)
    (dx,), x = torch.autograd.grad(y, x, y), x.detach()
    assert torch.equal(client.roi_pool(x, boxes, 3, 0.5).out, y)
    assert_near(client.roi_pool_backward(y.detach(), x, boxes, 0.5).out, dx, dtype, "roi_pool")
    for count in (0, 1, 64, 700):
        boxes, scores = random_boxes(count, 100).to(dtype), torch.randperm(count).to(dtype)
        assert torch.equal(client.nms(boxes, scores, 0.4).out, ops.nms(boxes, scores, 0.4))


def test_a_box_on_whole_pixels_is_a_pool_of_its_crop(client):
    x = torch.randn(2, 9, 12, 14)
    box = torch.tensor([[1.0, 2, 3, 10, 9]])
    y, dout, (dx,) = gradients(lambda x: functional.avg_pool2d(x[1:, :, 3:9, 2:10], 2), x)
    assert_near(client.roi_align(x, box, (3, 4), aligned=True).out, y, x.dtype, "roi_align")
    assert_near(client.roi_align_backward(dout, box, x.shape, aligned=True).out, dx, x.dtype, "")
    y, dout, (dx,) = gradients(lambda x: functional.adaptive_max_pool2d(x[1:, :, 3:10, 2:11], 4), x)
    assert_near(client.roi_pool(x, box, 4).out, y, x.dtype, "roi_pool")
    assert_near(client.roi_pool_backward(dout, x, box).out, dx, x.dtype, "")


def test_a_box_that_is_hidden_hides_no_other(client):
    """Each overlaps only its neighbours, and ties go to the first."""
    boxes = torch.tensor([[i, 0, i + 2.0, 1] for i in range(150)])
    assert client.nms(boxes, torch.ones(150), 0.3).out.tolist() == list(range(0, 150, 2))
    assert client.nms(boxes, torch.arange(150.0), 0.3).out.tolist() == list(range(149, 0, -2))
    assert client.nms(boxes, torch.ones(150), 0.5).count == 150


def check(client, name, function, *args, **options):
    call = LibraryCall(name, function, args, options)
    result = call.on(client, warm_up=True)
    assert result.fallbacks == () and result.backend != "reference"
    assert_agrees(call, vars(result))


@pytest.mark.parametrize("length", [1, 2, 97, 400, 4096])
def test_transforms_of_any_length_along_any_dimension(client, length):
    for name, dim in itertools.product(("fft", "ifft", "rfft", "irfft"), range(3)):
        shape = [length + 1 if axis == dim else 5 + axis for axis in range(3)]
        x = torch.randn(shape, dtype=torch.float32 if name == "rfft" else torch.complex64)
        check(client, name, getattr(torch.fft, name), x, length, dim)
    x = torch.randn(length, 6, dtype=torch.complex128)
    check(client, "ifft", torch.fft.ifft, x, dim=0)
    check(client, "ifftn", torch.fft.ifftn, x.real.contiguous())


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize(
    "shape", [(70, 70), (3, 40, 40), (40, 9, 9), (2, 50, 35), (2, 35, 50)], ids=str
)
def test_larger_matrices(client, shape, dtype):
    a, linalg = torch.randn(shape, dtype=dtype), torch.linalg
    check(client, "lu_factor", linalg.lu_factor, a)
    for x in (a, a[..., :2] @ a[..., :2, :], 0 * a):
        check(client, "qr", linalg.qr, x, "complete")
        check(client, "svd", linalg.svd, x, shape[0] == 2)
    check(client, "ormqr", torch.ormqr, *torch.geqrf(a), a.mH, False, True)
    definite = a @ a.mH + shape[-1] * torch.eye(shape[-2])
    check(client, "cholesky", linalg.cholesky, definite, upper=shape[0] == 2)
    check(client, "solve", linalg.solve, definite, torch.stack([a, 2 * a]))
    unswapped = client.lu_factor(definite, pivot=False)
    p, lower, upper = torch.lu_unpack(unswapped.out, unswapped.pivots)
    assert (p == torch.eye(shape[-2])).all()
    assert_near(lower @ upper, definite, dtype, "without pivots")


def spoilt(place, value, count=3):
    a = torch.eye(4).repeat(2, count, 1, 1)
    a[1, count - 1][place] = value
    return a


IMAGE, FILTER = torch.ones(1, 2, 4, 4), torch.ones(3, 2, 3, 3)
FAULTS = [
    ("solve", (spoilt((2, 2), 0), torch.ones(4)), "A[1, 2] is singular: pivot 2"),
    ("solve", (spoilt((2, 2), 0)[1, 2], torch.ones(7, 4, 2)), "A is singular"),
    ("lu_factor", (spoilt((3, 3), 0, 1),), "A[1, 0] is singular"),
    (
        "cholesky",
        (spoilt((1, 1), -1),),
        "A[1, 2] is not positive definite: its leading minor of order 2",
    ),
    ("cholesky", (spoilt((1, 1), math.nan),), "A[1, 2] is not positive definite"),
    ("cholesky", (spoilt((1, 1), math.nan)[1, 2],), "A is not positive definite"),
    ("svd", (spoilt((0, 3), math.inf),), "A[1, 2] holds NaN or an infinity"),
    ("qr", (torch.ones(2, 2).half(),), "cast it to float32"),
    ("conv2d", (IMAGE, FILTER, None, 1, 0, 2), "the kernel spans 5 elements"),
    ("conv2d", (IMAGE, FILTER, None, (1, 1, 1)), "stride has 3 values; send 1 or 2"),
    ("conv2d", (IMAGE, FILTER, None, 1, "full"), "'valid', 'same'"),
    ("conv2d", (IMAGE, FILTER, None, 1, 2**28), "each size must be at most 2^28"),
    ("max_pool2d", (IMAGE, 5), "the kernel spans 5 elements"),
    ("max_pool_backward", (IMAGE, 99 + IMAGE.long(), (9, 9)), "indices holds 100"),
    ("roi_align", (IMAGE, [[0, 0, 0, 1, 1], [1, 0, 0, 1, 1]], 2), "boxes[1, 0] names no image"),
    ("roi_pool", (IMAGE, [[0, 0, math.nan, 1, 1]], 2), "boxes[0] has a corner that is not finite"),
    ("interpolate", (IMAGE, 8, None, "linear"), "is for 3 dimensions, not 4"),
    ("irfft", (torch.ones(1, dtype=torch.complex64),), "the signal has 0 points"),
    ("fftn", (IMAGE, None, ()), "dim is empty"),
    ("ifftn", (IMAGE, []), "s is empty"),
    ("fftshift", (IMAGE, ()), "dim is empty"),
    ("ifftshift", (IMAGE, []), "dim is empty"),
    ("adaptive_max_pool2d", (IMAGE[:, :0], 2), "it has no channel"),
]


@pytest.mark.parametrize(("name", "args", "text"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_bad_input_is_named_and_trips_no_breaker(client, name, args, text):
    with refused("INVALID_ARGUMENT", text):
        getattr(client, name)(*args, warm_up=True)
    assert {breaker.state for breaker in client.admin.breakers(op=name)} == {"closed"}


def test_a_huge_box_costs_no_more_than_its_image(client):
    out = client.roi_align(IMAGE, [[0, -1e7, -1e7, 1e7, 1e7]], 1, timeout=10).out
    assert 0 < out.max() < 1e-12


def test_channels_stay_last_in_a_program(client):
    x, weight = torch.randn(2, 9, 9, 8), torch.randn(16, 8, 3, 3)
    p = client.program()
    images = p.input("x", (p.size("n", at_most=4), 9, 9, 8), "float32").permute(0, 3, 1, 2)
    pooled, indices = p.max_pool2d(p.conv2d(images, weight, warm_up=True), 2, return_indices=True)
    assert pooled.strides == indices.strides == (144, 1, 48, 16)
    program = p.build({"y": pooled})
    want = functional.max_pool2d(functional.conv2d(x.permute(0, 3, 1, 2), weight), 2)
    for _ in range(3):
        assert_near(program.run({"x": x})["y"], want, x.dtype, "")
