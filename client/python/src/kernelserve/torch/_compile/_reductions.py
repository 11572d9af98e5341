"""Lowers reductions, scans, sorts, softmax and norms."""

import functools
import math
from typing import Any

from . import _rewrites  # noqa: F401
from ._layouts import UnsupportedError
from ._lowering import Lowering, inverse, lowers
from ._pointwise import converted


def _axes(x: Any, dim: Any) -> list[int]:
    """No dimension, or an empty list, stands for all."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return [axis % len(x.shape) for axis in dims] if x.shape else []


def _reduce(name: str, g: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return getattr(g.p, name)(x, dim=_axes(x, dim) or None, keepdim=keepdim)


def _in_dtype(name: str, g: Lowering, x: Any, *arguments: Any) -> Any:
    """The last argument is the dtype to work in."""
    x = x if arguments[-1] is None else converted(g, x, g.out.dtype)
    return g.cast(_reduce(name, g, x, *arguments[:-1]), g.out.dtype)


lowers("sum sum.dim_IntList")(functools.partial(_in_dtype, "sum"))
lowers("mean mean.dim")(functools.partial(_in_dtype, "mean"))
lowers("prod prod.dim_int")(functools.partial(_in_dtype, "prod"))
lowers("amax max")(functools.partial(_reduce, "amax"))
lowers("amin min")(functools.partial(_reduce, "amin"))
lowers("all all.dim")(functools.partial(_reduce, "all"))
lowers("any any.dim")(functools.partial(_reduce, "any"))


@lowers("any.dims")
def _any(g: Lowering, x: Any, dim: Any, keepdim: bool) -> Any:
    return converted(g, x, g.out.dtype) if dim == [] else _reduce("any", g, x, dim, keepdim)


def _place_of(extreme: str, g: Lowering, x: Any, dim: int | None, keepdim: bool) -> Any:
    return getattr(g.p, f"arg{extreme}")(x, dim=dim, keepdim=keepdim)


def _extreme(extreme: str, g: Lowering, x: Any, dim: int, keepdim: bool) -> Any:
    return (
        lambda: _reduce(f"a{extreme}", g, x, dim, keepdim),
        lambda: _place_of(extreme, g, x, dim, keepdim),
    )


for _name in ("max", "min"):
    lowers(f"arg{_name}")(functools.partial(_place_of, _name))
    lowers(f"{_name}.dim")(functools.partial(_extreme, _name))


def _moments(g: Lowering, x: Any, axes: list[int]) -> tuple[Any, Any]:
    """The mean and the variance, in float32 or better, with the dimensions kept."""
    wide = g.widened(x)
    mean = _reduce("mean", g, wide, axes, True)
    return mean, _reduce("mean", g, g.p.square(wide - mean), axes, True)


@lowers("var_mean.correction")
def _variance_and_mean(g: Lowering, x: Any, dim: Any, correction: Any, _: bool) -> Any:
    axes, out = _axes(x, dim), g.out
    mean, variance = _moments(g, x, axes)
    if correction != 0:
        count = g.full(math.prod(x.shape[axis] for axis in axes), mean.dtype)
        variance *= count / g.p.clamp(count - (1 if correction is None else correction), min=0)
    return tuple(g.cast(y, out.dtype).reshape(out.shape) for y in (variance, mean))


@lowers("var.correction")
def _variance(g: Lowering, *arguments: Any) -> Any:
    return _variance_and_mean(g, *arguments)[0]


def _as_rows(g: Lowering, x: Any, shape: Any) -> Any:
    """Dense, with its last dimensions, which are `shape`, as one."""
    return g.dense(g.reshape(x, *x.shape[: len(x.shape) - len(shape)], math.prod(shape)))


@lowers("native_layer_norm")
def _layer_norm(g: Lowering, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    out, means, scales = g.outs
    first = len(x.shape) - len(shape)
    factors = (None if y is None else _as_rows(g, y, shape) for y in (weight, bias))
    normed = g.p.layer_norm(_as_rows(g, x, shape), *factors, eps=eps, out_dtype=out.dtype)
    moments = functools.cache(lambda: _moments(g, x, list(range(first, len(x.shape)))))
    return (
        normed.reshape(x.shape),
        lambda: g.cast(moments()[0], means.dtype),
        lambda: g.cast(g.p.rsqrt(moments()[1] + eps), scales.dtype),
    )


@lowers("layer_norm_backward", "kernelserve")
def _layer_norm_backward(
    g: Lowering, dout: Any, x: Any, shape: Any, weight: Any, _: Any, eps: float, __: Any
) -> Any:
    factor = None if weight is None else _as_rows(g, weight, shape)
    made = g.p.layer_norm_backward(_as_rows(g, dout, shape), _as_rows(g, x, shape), factor, eps)
    return tuple(
        out and g.cast(gradient, out.dtype).reshape(out.shape)
        for gradient, out in zip(made, g.outs, strict=True)
    )


@lowers("_safe_softmax")
def _safe_softmax(g: Lowering, x: Any, dim: int, _: Any) -> Any:
    """Like the server's, it gives zeros for a row that is all -inf."""
    if not x.shape:
        return _safe_softmax(g, x[None], 0, None)[0]
    order = [axis for axis in range(len(x.shape)) if axis != dim % len(x.shape)] + _axes(x, dim)
    rows = g.dense(g.cast(x, g.out.dtype).permute(order))
    return g.p.softmax(rows).permute(inverse(order))


@lowers("_softmax")
def _softmax(g: Lowering, x: Any, dim: int, _: Any) -> Any:
    is_masked = g.p.eq(_reduce("amax", g, x, dim, True), -math.inf)
    return g.p.where(is_masked, math.nan, _safe_softmax(g, x, dim, None))


@lowers("_log_softmax")
def _log_softmax(g: Lowering, x: Any, dim: int, _: bool) -> Any:
    return g.p.log_softmax(g.cast(x, g.out.dtype), dim)


def _softmax_backward(name: str, g: Lowering, dout: Any, y: Any, dim: int, _: Any) -> Any:
    return g.cast(getattr(g.p, name)(dout, y, dim), g.out.dtype)


for _name in ("softmax_backward", "log_softmax_backward"):
    lowers(f"_{_name}_data")(functools.partial(_softmax_backward, _name))


@lowers("cumsum")
def _cumsum(g: Lowering, x: Any, dim: int, _: Any) -> Any:
    return g.p.cumsum(converted(g, x, g.out.dtype), dim, dtype=g.out.dtype)


@lowers("topk")
def _topk(g: Lowering, x: Any, k: Any, dim: int, largest: bool, _: bool) -> Any:
    if not isinstance(k, int):
        raise UnsupportedError("k varies")
    return tuple(g.p.topk(x, k, dim=dim, largest=largest))


@lowers("sort")
def _sort(g: Lowering, x: Any, dim: int, descending: bool) -> Any:
    return tuple(g.p.sort(x, dim=dim, descending=descending, stable=True))


@lowers("sort.stable")
def _sort_stable(g: Lowering, x: Any, _: Any, dim: int, descending: bool) -> Any:
    return _sort(g, x, dim, descending)
