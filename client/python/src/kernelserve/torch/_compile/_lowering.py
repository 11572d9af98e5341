"""Writes the nodes of an ATen graph into a program."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx import Node

from ..._errors import Error
from ..._memory._view import dense_strides
from ..._program._builder import ProgramBuilder
from ..._program._value import Value
from ..._tensors import _arrays
from ..._tensors._arrays import BFLOAT16, FLOAT16, FLOAT32, INT64, DType, Shape
from ..._tensors._size import Size
from ._layouts import Layout, Symbols, UnsupportedError, evaluate, largest

F = TypeVar("F", bound=Callable[..., Any])

# Each takes a Lowering and then every argument of the op, in order. It gives a value, or for
# several outputs a tuple, in which a function stands for one that is made only if it is used.
LOWERINGS: dict[Any, Callable[..., Any]] = {}

HALVES = (FLOAT16, BFLOAT16)


def lowers(names: str, namespace: str = "aten") -> Callable[[F], F]:
    """`names` are of overloads, as in "sum sum.dim_IntList"."""

    def register(lowering: F) -> F:
        for name in names.split():
            packet, _, overload = name.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            LOWERINGS[op] = lowering
        return lowering

    return register


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is torch.ops.aten._unsafe_view.default or getattr(
        node.target, "is_view", False
    )


def base_of(node: Node) -> Node:
    """The node that it is a view of, or itself."""
    while is_view(node):
        node = node.args[0]
    return node


def _is_read_by_address(node: Node) -> bool:
    return any(
        "as_strided" in str(user.target) or (is_view(user) and _is_read_by_address(user))
        for user in node.users
    )


def is_size(node: Node, symbols: Symbols) -> bool:
    """Whether its value follows from the graph's symbols."""
    value = node.meta.get("val")
    is_known = isinstance(value, torch.SymInt) and value.node.expr.free_symbols <= symbols.keys()
    return is_known or type(value) is int


def arguments_of(node: Node) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(one.name, one.default_value) for one in rest)]


def is_tensor(value: Any) -> bool:
    return isinstance(value, Value)


def strides_of(x: Any) -> Shape:
    return tuple(x.strides)


def restrided(x: Any, shape: Sequence[Any], strides: Sequence[Any], offset: Any = 0) -> Any:
    """A view of x's memory, `offset` elements on from x's first."""
    return x._viewed(shape, strides, x.offset + offset)


def channels_last_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@dataclasses.dataclass(frozen=True)
class Number:
    """A number that each run is given, as a value with no dimensions."""

    value: Value


class Lowering:
    """A node's value may have any strides, until a view of it needs those that PyTorch traced.

    `source` gives the value of a node that is not in this program.
    """

    def __init__(self, p: ProgramBuilder, symbols: Symbols, source: Callable[[Node], Any]) -> None:
        self.p, self._symbols, self._source = p, symbols, source
        self.size_inputs: dict[str, Size] = {}  # What each run must give, for `operand`.
        self.negatives: list[tuple[Size, bool]] = []  # What `is_negative` has said.
        self._values: dict[Node, Any] = {}
        self._constants: dict[object, Any] = {}
        self._traced: Any = None
        self.node: Any = None  # The one that is being added.

    @property
    def out(self) -> Layout:
        """Of the output of the node that is being added, or of its first."""
        layout: Layout = self.outs[0]
        return layout

    @property
    def outs(self) -> list[Any]:
        traced = self._traced if isinstance(self._traced, list | tuple) else [self._traced]
        return [None if one is None else Layout.of(one, self._symbols) for one in traced]

    def layout(self, node: Node) -> Layout:
        return Layout.of(node.meta.get("val"), self._symbols)

    def add(self, node: Node) -> None:
        traced = node.meta.get("val")
        if node.target is operator.getitem:
            made = self._values[node.args[0]][node.args[1]]
            made = made() if callable(made) else made
        elif node.target not in LOWERINGS:
            raise UnsupportedError("the server has no such op")
        elif isinstance(traced, torch.Tensor) and (layout := self.layout(node)).count == 0:
            made = self.full(0, layout.dtype, layout.shape)
        else:
            arguments = torch.fx.map_arg(arguments_of(node), self.value)
            self.node, self._traced = node, traced
            made = LOWERINGS[node.target](self, *arguments)
        if is_tensor(made):
            layout = self.layout(node)
            shapes = [list(map(largest, x.shape)) for x in (made, layout)]
            if made.dtype != layout.dtype or shapes[0] != shapes[1]:
                raise UnsupportedError(f"it would give {made.dtype} {shapes[0]}")
            if largest(layout.span) < largest(layout.count):
                raise UnsupportedError("its elements overlap")
            is_part = not layout.is_dense or evaluate(traced.storage_offset(), self._symbols) != 0
            if is_part and _is_read_by_address(node):
                raise UnsupportedError("as_strided may read the memory around it")
        self._values[node] = made

    def value(self, node: Node) -> Any:
        if node not in self._values:
            if is_size(node, self._symbols):
                self._values[node] = evaluate(node.meta["val"], self._symbols)
            elif is_view(node):
                self._values[node] = self._view(node)
            elif (given := self._source(node)) is not None:
                self._values[node] = given
            else:
                self.add(node)
        return self._values[node]

    def laid_out(self, node: Node) -> Any:
        """The node's value, with the strides that PyTorch traced."""
        x, layout = self.value(node), self.layout(node)
        if layout.count == 0 or layout.has(strides_of(x)):
            return x
        if layout.is_dense:
            x = self.copy(x.permute(layout.order)).permute(inverse(layout.order))
        else:
            room = self.buffer(layout.dtype, (layout.span,))
            x = self.write(x, restrided(room, layout.shape, layout.strides))
        self._values[node] = x
        return x

    def _view(self, node: Node) -> Any:
        base = base_of(node)
        layout, x = self.layout(node), self.laid_out(base)
        if layout.dtype != x.dtype:
            raise UnsupportedError("it reads a tensor as another dtype")
        if layout.count == 0:
            return self.full(0, layout.dtype, layout.shape)
        first, origin = (
            evaluate(n.meta["val"].storage_offset(), self._symbols) for n in (node, base)
        )
        if largest(first - origin) < 0 or largest(first - origin + layout.span) > largest(
            self.layout(base).span
        ):
            raise UnsupportedError("it reads outside its tensor")
        return restrided(x, layout.shape, layout.strides, first - origin)

    def operand(self, x: Any) -> Any:
        """For an elementwise op, which takes a number but no size."""
        if isinstance(x, Size):
            if x not in self._constants:
                name = f"size{len(self.size_inputs)}"
                self.size_inputs[name], self._constants[x] = x, self.p.input(name, (), INT64)
            return self._constants[x]
        return x.value if isinstance(x, Number) else x

    def is_negative(self, extent: Any) -> bool:
        """The program serves only those runs for which this holds too."""
        answer = largest(extent) < 0
        if isinstance(extent, Size):
            self.negatives.append((extent, answer))
        return answer

    def full(self, number: Any, dtype: DType, shape: Sequence[Any] = ()) -> Any:
        """It takes no memory."""
        if isinstance(number, Size | Number):
            return self.cast(self.operand(number), dtype).expand(shape)
        key = repr(number), dtype
        if key not in self._constants:
            wide = torch.tensor(number, dtype=torch.float64 if type(number) is float else None)
            array = _arrays.view("the number", wide.to(getattr(torch, dtype.name)))
            self._constants[key] = self.p.cast(array, dtype)
        return self._constants[key].expand(shape)

    def iota(self, count: Any, trailing: int = 0) -> Any:
        """0 to count - 1 in int64, with `trailing` more dimensions of size 1."""
        most = count.at_most if isinstance(count, Size) else count
        if ("iota", most) not in self._constants:
            self._constants["iota", most] = self.p.cast(np.arange(most, dtype=np.int64), INT64)
        return self._constants["iota", most][(slice(count), *[None] * trailing)]

    def buffer(self, dtype: DType, shape: Sequence[Any], number: Any = 0) -> Any:
        """A dense value that may be written."""
        return self.copy(self.full(number, dtype, shape))

    def copy(self, x: Any) -> Any:
        return self.p.cast(x, x.dtype)

    def write(self, x: Any, destination: Any) -> Any:
        return self.p.cast(x.expand(destination.shape), destination.dtype, out=destination)

    def cast(self, x: Any, dtype: DType) -> Any:
        """Where an integer does not fit, this saturates."""
        return x if x.dtype == dtype else self.p.cast(x, dtype)

    def widened(self, x: Any) -> Any:
        return self.cast(x, FLOAT32) if x.dtype in HALVES else x

    def dense(self, x: Any) -> Any:
        is_dense = Layout(x.dtype, x.shape, strides_of(x)).has(dense_strides(x.shape))
        return x if is_dense else self.copy(x)

    def reshape(self, x: Any, *shape: Any) -> Any:
        try:
            return x.reshape(shape)
        except Error:
            return self.copy(x).reshape(shape)
