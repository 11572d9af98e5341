"""Convolution, pooling, images, FFT and linear algebra."""

import dataclasses
import functools
from typing import Any

import torch
from torch import bfloat16, complex64, float32
from torch.nn import functional
from torch.utils._pytree import register_pytree_node

from . import Case, Data, normal, uniform

aten = torch.ops.aten


@dataclasses.dataclass
class ChannelsLast:
    """Once its data has been made, it becomes a view of that with the channels second."""

    stored: Data


register_pytree_node(
    ChannelsLast,
    lambda images: ([images.stored], None),
    lambda made, _: next(x.permute(0, -1, *range(1, len(x.shape) - 1)) for x in made),
)


def last(data: Data) -> ChannelsLast:
    batch, channels, *pixels = data.shape
    return ChannelsLast(dataclasses.replace(data, shape=(batch, *pixels, channels)))


def case(family: str, name: str, op: str, *args: Any, peer: Any = None, **options: Any) -> Case:
    owner = next((m for m in (functional, torch.linalg, torch.fft) if hasattr(m, op)), torch)
    return Case(name, family, op, args, options, peer or getattr(owner, op))


def in_float32(*args: Any, **options: Any) -> Any:
    """By default PyTorch would round to TF32, which is outside our tolerance."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return functional.conv2d(*args, **options)


def convolution(
    name: str,
    shape: Any,
    filters: Any,
    dtype: Any = bfloat16,
    lay: Any = None,
    op: str = "conv2d",
    **options: Any,
) -> Case:
    x, weight = (
        (lay or (lambda x: x))(normal(dtype, *s, pool=i)) for i, s in enumerate((shape, filters))
    )
    bias = normal(dtype, filters["transpose" in op], pool=1)
    peer = in_float32 if dtype == float32 else None
    return case("Convolution", name, op, x, weight, bias, peer=peer, **options)


def backward(name: str, lay: Any, batch: int, channels: int, side: int, kernel: int) -> Case:
    def peer(dout: Any, x: Any, weight: Any, padding: int) -> Any:
        settings = [1, 1], [padding] * 2, [1, 1], False, [0, 0], 1, [True] * 3
        return aten.convolution_backward(dout, x, weight, [channels], *settings)

    dout, x = (lay(normal(bfloat16, batch, channels, side, side, pool=i)) for i in (0, 1))
    weight = lay(normal(bfloat16, channels, channels, kernel, kernel, pool=1))
    return case(
        "Convolution", name, "convolution_backward", dout, x, weight, peer=peer, padding=kernel // 2
    )


def convolutions(layout: str, lay: Any) -> list[Case]:
    def one(name: str, *args: Any, **options: Any) -> Case:
        return convolution(f"{name}, {layout}", *args, **options | {"lay": lay})

    return [
        one("7x7 stem", (64, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
        one("3x3, 64 channels", (64, 64, 56, 56), (64, 64, 3, 3), padding=1),
        one("3x3, 512 channels", (16, 512, 32, 32), (512, 512, 3, 3), padding=1),
        one("1x1, 256 to 1024", (128, 256, 14, 14), (1024, 256, 1, 1)),
        one("7x7 depthwise", (64, 192, 28, 28), (192, 1, 7, 7), padding=3, groups=192),
        one("3x3, float32", (32, 128, 28, 28), (128, 128, 3, 3), float32, padding=1),
        one("3x3x3", (4, 64, 16, 56, 56), (64, 64, 3, 3, 3), op="conv3d", padding=1),
        one(
            "4x4 transposed",
            (32, 256, 32, 32),
            (256, 128, 4, 4),
            op="conv_transpose2d",
            stride=2,
            padding=1,
        ),
        backward(f"3x3 backward, {layout}", lay, 64, 128, 28, 3),
    ]


def pools(layout: str, lay: Any) -> list[Case]:
    def average_backward(dout: Any, kernel_size: int, input: Any) -> Any:
        return aten.avg_pool2d_backward(dout, input, [kernel_size], [], [0], False, True, None)

    def one(name: str, op: str, shape: Any, *args: Any, **options: Any) -> Case:
        return case(
            "Pooling", f"{name}, {layout}", op, lay(normal(bfloat16, *shape)), *args, **options
        )

    large = lay(normal(bfloat16, 64, 128, 56, 56))
    return [
        one("max 3x3", "max_pool2d", (64, 64, 112, 112), 3, 2, 1),
        one("max 2x2, with indices", "max_pool2d", (64, 128, 56, 56), 2, return_indices=True),
        one("average 2x2", "avg_pool2d", (64, 128, 56, 56), 2),
        one(
            "average 2x2 backward",
            "avg_pool_backward",
            (64, 128, 28, 28),
            kernel_size=2,
            input=large,
            peer=average_backward,
        ),
        one("global average of 7x7", "adaptive_avg_pool2d", (256, 2048, 7, 7), 1),
        one("global average of 56x56", "adaptive_avg_pool2d", (64, 128, 56, 56), 1),
        one("adaptive max to 7x7", "adaptive_max_pool2d", (64, 256, 30, 30), 7),
    ]


def definite(batch: int, side: int) -> Data:
    def fill(tensor: torch.Tensor) -> None:
        tensor.normal_()
        tensor.copy_(tensor @ tensor.mT / side + torch.eye(side, device=tensor.device))

    return Data((batch, side, side), float32, fill)


def factor(op: str, batch: int, side: int, *more: Any) -> Case:
    """Factors may differ in their signs, so the tests check those by multiplying back."""
    made = case("Linear algebra", f"{op}, {batch} of {side}", op, definite(batch, side), *more)
    return dataclasses.replace(made, eps=None if op == "svd" else made.eps, repeats=1)


image = functools.partial(case, "Images")
fft = functools.partial(case, "FFT")
LAYOUTS = {"planar": lambda data: data, "channels last": last}
FEATURES = normal(bfloat16, 16, 128, 64, 64)

CASES = [
    *(one for layout in LAYOUTS.items() for one in convolutions(*layout)),
    convolution(
        "Whisper's second", (16, 768, 3000), (768, 768, 3), op="conv1d", stride=2, padding=1
    ),
    *(one for layout in LAYOUTS.items() for one in pools(*layout)),
    case("Pooling", "Lp 2x2", "lp_pool2d", normal(float32, 64, 128, 56, 56), 2, 2),
    image("nearest, twice", "interpolate", FEATURES, 128),
    image("bilinear, twice", "interpolate", FEATURES, 128, mode="bilinear"),
    image("bilinear, twice, channels last", "interpolate", last(FEATURES), 128, mode="bilinear"),
    image(
        "bicubic, antialiased",
        "interpolate",
        normal(float32, 32, 3, 512, 512),
        224,
        mode="bicubic",
        antialias=True,
    ),
    image(
        "grid_sample",
        "grid_sample",
        normal(float32, 16, 64, 128, 128),
        uniform(float32, 16, 128, 128, 2),
        align_corners=False,
    ),
    image("pixel_shuffle", "pixel_shuffle", FEATURES, 2),
    fft("fft, 8192 of 2048", "fft", normal(complex64, 8192, 2048)),
    fft("ifft, 8192 of 2048", "ifft", normal(complex64, 8192, 2048)),
    fft("fft of reals, 8192 of 2048", "fft", normal(float32, 8192, 2048)),
    fft("fft along a middle dimension", "fft", normal(complex64, 64, 1024, 256), dim=1),
    fft("rfft, 96000 of 400", "rfft", normal(float32, 96000, 400)),
    fft("irfft, 16384 of 2048", "irfft", normal(complex64, 16384, 1025)),
    fft("fftn, 64 of 512 by 512", "fftn", normal(complex64, 64, 512, 512), dim=(1, 2)),
    fft("fftshift", "fftshift", normal(complex64, 4096, 4096)),
    *(
        factor(op, *size)
        for op in ("cholesky", "lu_factor")
        for size in ((4096, 32), (64, 256), (1, 2048))
    ),
    *(
        factor("solve", batch, side, normal(float32, batch, side, 16))
        for batch, side in ((4096, 32), (64, 256), (1, 2048))
    ),
    *(factor("qr", *size) for size in ((128, 32), (1, 1024))),
    *(factor("svd", *size) for size in ((1024, 16), (1, 256))),
]
