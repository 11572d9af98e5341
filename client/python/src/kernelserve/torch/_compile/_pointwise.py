"""Lowers elementwise ops, conversions and constants."""

import functools
from typing import Any

import numpy as np

from ..._program._channels_last import has_channels_last
from ..._tensors._arrays import FLOAT64, INT64, DType
from ..._tensors._size import Size
from ._layouts import Layout, UnsupportedError
from ._lowering import Lowering, Number, channels_last_order, inverse, is_tensor, lowers

BOOL: DType = np.dtype(np.bool_)


def _order(out: Layout, operands: Any) -> list[int]:
    """As PyTorch lays out the result, so that its views need no copy. But images whose channels a
    convolution has put last stay so, for the next one."""
    rank = len(out.shape)
    images = (x for x in operands if is_tensor(x) and len(x.shape) == rank > 3)
    return channels_last_order(rank) if any(map(has_channels_last, images)) else out.order


def pointwise(g: Lowering, name: str, *operands: Any, **options: Any) -> Any:
    out, order = g.out, _order(g.out, operands)
    # Such a number would be rounded to the tensors' dtype, which PyTorch does not do.
    widens = any(isinstance(x, Size | Number) for x in operands)

    def arranged(x: Any) -> Any:
        if not is_tensor(x):
            return g.operand(x)
        x = g.widened(x) if widens else x
        return x[(None,) * (len(out.shape) - len(x.shape))].permute(order) if x.shape else x

    result = getattr(g.p, name)(*map(arranged, operands), **options)
    return (g.cast(result, out.dtype) if widens else result).permute(inverse(order))


def _same(names: str, overloads: str = "", ours: str | None = None) -> None:
    """For ops that take the same arguments here, in the same order."""
    for name in names.split():
        spelt = " ".join(f"{name}.{overload}" for overload in overloads.split()) or name
        lowers(spelt)(functools.partial(_call, ours or name))


def _call(name: str, g: Lowering, *operands: Any) -> Any:
    return pointwise(g, name, *operands)


_same("""
    abs neg sign reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh
    tanh asin acos atan asinh acosh atanh floor ceil round trunc frac erf erfc lgamma isnan isinf
    logical_not bitwise_not sigmoid relu silu mish hardswish hardsigmoid leaky_relu hardtanh
    softplus atan2 hypot fmin fmax maximum minimum floor_divide logical_and logical_or logical_xor
""")
_same("eq ne gt ge lt le div fmod remainder copysign masked_fill", "Tensor Scalar")
_same("bitwise_and bitwise_or bitwise_xor", "Tensor Scalar")
_same("true_divide", "Tensor Scalar", ours="div")
_same("bitwise_left_shift bitwise_right_shift", "Tensor Tensor_Scalar")
_same("mul", "Tensor Scalar", ours="multiply")
_same("pow", "Tensor_Tensor Tensor_Scalar Scalar")
_same("clamp", "default Tensor")
_same("where", "self")


def _scaled(g: Lowering, x: Any, alpha: Any) -> Any:
    if alpha == 1:
        return x
    if isinstance(x, int | float | Size) and isinstance(alpha, int | float):
        return x * alpha
    return g.p.multiply(g.widened(g.operand(x)) if is_tensor(x) else g.operand(x), g.operand(alpha))


@lowers("add.Tensor add.Scalar")
def _add(g: Lowering, a: Any, b: Any, alpha: Any) -> Any:
    result = pointwise(g, "add", a, _scaled(g, b, alpha))
    return result if alpha == 1 else g.cast(result, g.out.dtype)


@lowers("sub.Tensor sub.Scalar")
def _subtract(g: Lowering, a: Any, b: Any, alpha: Any) -> Any:
    result = pointwise(g, "subtract", a, _scaled(g, b, alpha))
    return result if alpha == 1 else g.cast(result, g.out.dtype)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(g: Lowering, a: Any, b: Any, rounding_mode: str | None) -> Any:
    return pointwise(g, "div", a, b, rounding_mode=rounding_mode)


@lowers("gelu")
def _gelu(g: Lowering, x: Any, approximate: str) -> Any:
    return pointwise(g, "gelu", x, approximate=approximate)


def converted(g: Lowering, x: Any, dtype: DType) -> Any:
    """As PyTorch converts: a float is cut toward 0, and an integer wraps."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return g.p.ne(x, 0)
    if dtype.kind in "iu" and x.dtype != BOOL:
        if x.dtype.kind not in "iu":
            x = g.cast(g.p.trunc(x), INT64)
        if not np.can_cast(x.dtype, dtype):
            least, count = int(np.iinfo(dtype).min), 2 ** (8 * dtype.itemsize)
            x = g.p.bitwise_and(g.p.subtract(g.cast(x, INT64), least), count - 1) + least
    return g.cast(x, dtype)


@lowers("_to_copy clone lift_fresh_copy")
@lowers("convert_element_type", "prims")
def _to_copy(g: Lowering, x: Any, *_: Any) -> Any:
    order = g.out.order if x.dtype == g.out.dtype else _order(g.out, [x])
    return converted(g, x.permute(order), g.out.dtype).permute(inverse(order))


@lowers("copy")
def _copy(g: Lowering, _: Any, source: Any, non_blocking: bool) -> Any:
    return converted(g, source, g.out.dtype).expand(g.out.shape)


@lowers("scalar_tensor")
def _scalar(g: Lowering, number: Any, *_: Any) -> Any:
    return g.full(number, g.out.dtype, g.out.shape)


@lowers("full full_like fill.Scalar")
def _full(g: Lowering, _: Any, number: Any, *__: Any) -> Any:
    return _scalar(g, number)


@lowers("empty.memory_format empty_like empty_strided empty_permuted new_empty_strided")
def _empty(g: Lowering, *_: Any) -> Any:
    return _scalar(g, 0)


@lowers("arange.start_step")
def _arange(g: Lowering, start: Any, _: Any, step: Any, *__: Any) -> Any:
    if not isinstance(step, int | float):
        raise UnsupportedError("its step varies")
    x = g.iota(g.out.shape[0])
    if not all(isinstance(number, int | Size) for number in (start, step)):
        x = g.cast(x, FLOAT64)
    x = x if step == 1 else g.p.multiply(x, step)
    x = x if start == 0 else g.p.add(x, g.operand(start))
    return converted(g, x, g.out.dtype)


@lowers("iota", "prims")
def _iota(g: Lowering, _: Any, start: Any, step: Any, *__: Any) -> Any:
    return _arange(g, start, None, step)
