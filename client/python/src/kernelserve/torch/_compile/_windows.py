"""Lowers convolution, pooling and sampling from grids, and their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..._memory._view import dense_strides
from ..._program._channels_last import has_channels_last
from ..._tensors import _size
from ._layouts import UnsupportedError
from ._lowering import HALVES, Lowering, channels_last_order, inverse, lowers, restrided


def _fixed(*settings: Any) -> tuple[Any, ...]:
    if any(_size.varies(one if isinstance(one, Sequence) else [one]) for one in settings):
        raise UnsupportedError("its windows vary")
    return settings


def _as_traced(g: Lowering, y: Any) -> Any:
    """The builder cannot tell how a count of windows follows a size, but PyTorch has."""
    shape = g.out.shape
    return restrided(y, shape, dense_strides(shape)) if _size.varies(y.shape[1:]) else y


def _keeps_its_images(graph: torch.fx.Graph) -> bool:
    """A forward pass that saves them would have to copy each into the layout that was traced."""
    convolutions = graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    made = (node for node in graph.output_node().all_input_nodes if node.op == "call_function")
    images: int = sum(getattr(node.meta.get("val"), "ndim", 0) > 3 for node in made)
    return 2 * images < len(convolutions)


@lowers("convolution")
def _convolution(g: Lowering, x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups = _fixed(*settings)
    rank = len(weight.shape) - 2
    # Tensor cores read channels last, and the ops that follow keep that layout.
    if (
        x.dtype in HALVES
        and rank > 1
        and not has_channels_last(x)
        and _keeps_its_images(g.node.graph)
    ):
        order = channels_last_order(rank + 2)
        x = g.dense(x.permute(order)).permute(inverse(order))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        options["output_padding"] = output_padding
    convolve = getattr(g.p, f"conv{'_transpose' * is_transposed}{rank}d")
    return _as_traced(g, convolve(x, weight, bias, **options))


@lowers("convolution_backward")
def _convolution_backward(g: Lowering, dy: Any, x: Any, weight: Any, _: Any, *settings: Any) -> Any:
    def gradient(which: int) -> Any:
        mask = [which == i for i in range(3)]
        return g.p.convolution_backward(dy, x, weight, *_fixed(*settings[:-1], mask))

    return tuple(functools.partial(gradient, which) for which in range(3))


def _pool(name: str, g: Lowering, x: Any, *settings: Any) -> Any:
    return _as_traced(g, getattr(g.p, name)(x, *_fixed(*settings)))


def _max_pool(name: str, g: Lowering, x: Any, *settings: Any) -> Any:
    if not any(user.args[1] == 1 for user in g.node.users):
        return (_pool(name, g, x, *settings),)
    results = getattr(g.p, name)(x, *_fixed(*settings), return_indices=True)
    return tuple(_as_traced(g, y) for y in results)


def _gradient(name: str, rank: int, g: Lowering, x: Any, *tensors: Any, **options: Any) -> Any:
    """The server takes the input for its size only as a batch."""
    _fixed(*options.values())
    key = (None,) * (rank + 2 - len(x.shape))
    dx = getattr(g.p, name)(*(y[key] for y in tensors), input=x[key], **options)
    return dx[0] if key else dx


def _max_pool_backward(rank: int, g: Lowering, dy: Any, x: Any, *settings: Any) -> Any:
    """An adaptive pool has no settings but its indices."""
    names = "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    options = dict(zip(names, settings[:-1], strict=False))
    return _gradient("max_pool_backward", rank, g, x, dy, settings[-1], **options)


def _average_pool_backward(rank: int, g: Lowering, dy: Any, x: Any, *settings: Any) -> Any:
    names = "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"
    name = "avg_pool_backward" if settings else "adaptive_avg_pool_backward"
    return _gradient(name, rank, g, x, dy, **dict(zip(names, settings, strict=False)))


def _sampling(mode: int, padding_mode: int, align_corners: bool) -> tuple[Any, Any, bool]:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return modes[mode], paddings[padding_mode], align_corners


@lowers("grid_sampler_2d grid_sampler_3d")
def _grid_sample(g: Lowering, x: Any, grid: Any, *settings: Any) -> Any:
    return g.p.grid_sample(x, grid, *_sampling(*settings))


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(g: Lowering, dy: Any, x: Any, grid: Any, *settings: Any) -> Any:
    return tuple(g.p.grid_sample_backward(dy, x, grid, *_sampling(*settings[:3])))


for _rank in (2, 3):
    _max, _average = f"max_pool{_rank}d", f"avg_pool{_rank}d"
    lowers(f"{_max}_with_indices")(functools.partial(_max_pool, _max))
    lowers(f"adaptive_{_max}")(functools.partial(_max_pool, f"adaptive_{_max}"))
    lowers(_average)(functools.partial(_pool, _average))
    lowers(f"_adaptive_{_average}")(functools.partial(_pool, f"adaptive_{_average}"))
    lowers(f"{_max}_with_indices_backward adaptive_{_max}_backward")(
        functools.partial(_max_pool_backward, _rank)
    )
    lowers(f"{_average}_backward _adaptive_{_average}_backward")(
        functools.partial(_average_pool_backward, _rank)
    )
