"""The layouts that PyTorch traced, with its symbols as numbers or as a program's sizes."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._sympy import functions

from ..._memory._view import dense_strides
from ..._tensors import _arrays, _size
from ..._tensors._arrays import DType, Shape

DTYPES = {
    getattr(torch, name): _arrays.as_dtype("dtype", name)
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64"),
    )
}

# For each of a graph's symbols, a number or a Size.
Symbols = Mapping[Any, Any]

_OPERATORS = {
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
}


class UnsupportedError(Exception):
    """The server cannot do this as PyTorch would."""


def evaluate(size: Any, symbols: Symbols, is_stride: bool = False) -> Any:
    """Of an int, a SymInt or its expression."""
    if isinstance(size, int):
        return size
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        if expression not in symbols:
            raise UnsupportedError("a size depends on a tensor's values")
        return symbols[expression]
    if not all(part.is_integer for part in expression.args):  # As a scale factor makes it.
        values = {symbol: evaluate(symbol, symbols) for symbol in expression.free_symbols}
        if _size.varies(list(values.values())):
            raise UnsupportedError(f"no size of a program is {expression}")
        return int(expression.subs(values))
    parts = [evaluate(part, symbols, is_stride) for part in expression.args]
    if expression.is_Add:
        return sum(parts)
    if expression.is_Mul:
        return math.prod(parts)
    if expression.is_Pow and not _size.varies(parts[1:]):
        return math.prod(parts[:1] * parts[1])
    if type(expression) in _OPERATORS:
        return _OPERATORS[type(expression)](*parts)
    if not _size.varies(parts):
        return int(expression.func(*parts))
    if is_stride and type(expression) is functions.Max and parts[:-1] == [1]:
        return parts[-1]  # The two differ only for an empty tensor.
    raise UnsupportedError(f"no size of a program is {expression}")


def largest(extent: Any) -> int:
    """Its value with every size at its most."""
    if isinstance(extent, _size.Size):
        return _size.value_of(extent, extent._sizes.probes[0])
    return int(extent)


@dataclasses.dataclass(frozen=True)
class Layout:
    dtype: DType
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, traced: Any, symbols: Symbols) -> "Layout":
        if not isinstance(traced, torch.Tensor) or traced.layout != torch.strided:
            raise UnsupportedError("it has something other than a dense tensor")
        if traced.dtype not in DTYPES or traced.is_neg():
            raise UnsupportedError(f"it has a tensor of {traced.dtype}")
        shape = tuple(evaluate(size, symbols) for size in traced.shape)
        strides = tuple(evaluate(step, symbols, is_stride=True) for step in traced.stride())
        return cls(DTYPES[traced.dtype], shape, strides)

    @functools.cached_property
    def torch_dtype(self) -> Any:
        return getattr(torch, self.dtype.name)

    @functools.cached_property
    def count(self) -> Any:
        return math.prod(self.shape)

    @functools.cached_property
    def span(self) -> Any:
        """How many elements lie from its first to its last."""
        if self.count == 0:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @functools.cached_property
    def order(self) -> list[int]:
        """Its dimensions, from the outermost in memory. Those of size 1 stay where they are."""
        real = [axis for axis, size in enumerate(self.shape) if size != 1]
        moved = iter(sorted(real, key=lambda axis: -largest(self.strides[axis])))
        return [next(moved) if axis in real else axis for axis in range(len(self.shape))]

    @property
    def is_dense(self) -> bool:
        shape, strides = (tuple(all_[i] for i in self.order) for all_ in (self.shape, self.strides))
        return self.count == 0 or Layout(self.dtype, shape, strides).has(dense_strides(shape))

    @property
    def is_scattered(self) -> bool:
        """Whether it is a small part of its span, as a column is."""
        return 0 not in self.strides and largest(self.span) > 4 * largest(self.count)

    def has(self, strides: Shape) -> bool:
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or own == other for size, own, other in axes)
