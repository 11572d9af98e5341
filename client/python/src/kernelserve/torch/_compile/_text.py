"""A part of a graph, written as ops, and the stored programs that are made from those."""

import collections
import dataclasses
import functools
import math
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from ..._memory._view import dense_strides
from ..._program._builder import ProgramBuilder
from ..._program._program import Program
from ..._tensors import _size
from ..._tensors._arrays import DType, Shape
from .. import _arenas
from ._layouts import Layout, Symbols, UnsupportedError, largest
from ._lowering import Lowering, Number, restrided

# One graph may serve each layer of a model, with its own parameters, or each of many shapes.
MOST_REMEMBERED = 256

NUMBERS: dict[type, DType] = {
    kind: np.dtype(name)
    for name, kinds in {
        "bool": (bool, torch.SymBool),
        "int64": (int, torch.SymInt),
        "float64": (float, torch.SymFloat),
    }.items()
    for kind in kinds
}

# An arena, and a byte of it.
Place = tuple[_arenas.Arena, int]


def declare_input(
    p: ProgramBuilder, name: str, node: Node, symbols: Symbols, travels: bool = True
) -> Any:
    """A tensor travels as it lies in memory, unless it is scattered."""
    traced = node.meta.get("val")
    if type(traced) in NUMBERS:
        return Number(p.input(name, (), NUMBERS[type(traced)]))
    layout = Layout.of(traced, symbols)
    if (travels and layout.is_scattered) or layout.count == 0:
        return p.input(name, layout.shape, layout.dtype)
    return restrided(p.input(name, layout.span, layout.dtype), layout.shape, layout.strides)


@dataclasses.dataclass(frozen=True)
class Part:
    """Of a graph."""

    symbols: dict[Any, float]  # With the most that each can be.
    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


@dataclasses.dataclass(frozen=True)
class Sized:
    """What follows from the symbols' values."""

    shapes: dict[str, Shape]  # Of the program's inputs and outputs.
    extra_inputs: dict[str, Any]
    given: list[Any]  # For each input, a Layout or a number's dtype.
    made: list[Layout]


class Text:
    """Inputs are named x0, x1 and so on, and outputs y0, y1.

    `limits` are the symbols' largest values, or their only ones. The inputs that are `on_server`
    are read where they are.
    """

    def __init__(
        self,
        p: ProgramBuilder,
        part: Part,
        limits: tuple[int, ...],
        varies: bool,
        on_server: Sequence[bool],
    ) -> None:
        self._p, self._part, self.limits, self._varies = p, part, limits, varies
        symbols: dict[Any, Any] = dict(zip(part.symbols, limits, strict=True))
        if varies:
            for i, (symbol, limit) in enumerate(symbols.items()):
                symbols[symbol] = p.size(f"s{i}", at_most=limit)
                p.input(f"s{i}", (symbols[symbol], 0), "uint8")  # It only tells a run its size.
        indices = {node: i for i, node in enumerate(part.inputs)}

        def source(node: Node) -> Any:
            if (i := indices.get(node)) is None:
                return None
            return declare_input(p, f"x{i}", node, symbols, travels=not on_server[i])

        g = Lowering(p, symbols, source)
        for node in part.nodes:
            g.add(node)
        outputs = {f"y{i}": _whole(g, node) for i, node in enumerate(part.outputs)}
        self._signature = signature = p._signature(outputs)
        self._size_inputs, self._negatives = g.size_inputs, g.negatives
        # For each: its name on the server, its dtype and its shape.
        self.values = {name: (name, *spec) for name, spec in signature.inputs.items()}
        self.values |= signature.outputs
        self._lock = threading.RLock()
        self._sized: dict[Hashable, Sized] = {}
        self._programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()

    @functools.cached_property
    def most_bytes(self) -> dict[str, int]:
        return {
            name: math.prod(map(largest, shape)) * dtype.itemsize
            for name, (_, dtype, shape) in self.values.items()
        }

    def lay_out(self, names: Iterable[str]) -> tuple[dict[str, int], int]:
        """Where each value that can have elements starts in an arena, and the arena's size."""
        sizes = {name: self.most_bytes[name] for name in names if self.most_bytes.get(name)}
        starts, size = _arenas.lay_out(sizes.values())
        return dict(zip(sizes, starts, strict=True)), size

    def at(self, sizes: tuple[int, ...]) -> Sized:
        if (known := self._sized.get(sizes)) is None:
            if len(self._sized) >= MOST_REMEMBERED:
                self._sized.clear()
            known = self._sized[sizes] = self._work_out(sizes)
        return known

    def program(self, places: Mapping[str, Place], lease: str) -> Program:
        """One that has those values in those places, and takes and gives the others."""
        key = lease, *places, *((arena.allocation.id, start) for arena, start in places.values())
        with self._lock:
            if (known := self._programs.get(key)) is not None:
                self._programs.move_to_end(key)
                program: Program = known[0]
                return program
            program, programs = self._create(places), self._programs
            # The program holds its arenas on the server, so it goes with the first of them.
            arenas = {arena for arena, _ in places.values()}
            watches = [weakref.ref(arena, lambda _: programs.pop(key, None)) for arena in arenas]
            programs[key] = program, watches
            if len(programs) > MOST_REMEMBERED:
                programs.popitem(last=False)
            return program

    def _create(self, places: Mapping[str, Place]) -> Program:
        placements = {}
        for name, (arena, start) in places.items():
            slot, dtype, shape = self.values[name]
            placements[slot] = arena.view(start, dtype, shape, dense_strides(shape))
        signature = dataclasses.replace(
            self._signature,
            inputs={n: x for n, x in self._signature.inputs.items() if n not in places},
            outputs={n: y for n, y in self._signature.outputs.items() if n not in places},
        )
        return self._p._create(signature, self._p._memory.connection.deadline(None), placements)

    def _work_out(self, sizes: tuple[int, ...]) -> Sized:
        named = {f"s{i}": size for i, size in enumerate(sizes)}
        if any((_size.value_of(x, named) < 0) != was for x, was in self._negatives):
            raise UnsupportedError("a margin or an index has another sign in this run")
        shapes = {}
        for name, (_, dtype, declared) in self.values.items():
            try:
                shapes[name] = tuple(_size.value_of(extent, named) for extent in declared)
            except KeyError:
                raise UnsupportedError("only the server knows an output's shape") from None
            if math.prod(shapes[name]) * dtype.itemsize > self.most_bytes[name]:
                raise UnsupportedError("a tensor is larger than it is at the largest sizes")
        extra = {name: np.array(_size.value_of(x, named)) for name, x in self._size_inputs.items()}
        extra |= {name: np.empty(shapes[name], np.uint8) for name in named if self._varies}
        symbols = dict(zip(self._part.symbols, sizes, strict=True))
        given = [node.meta.get("val") for node in self._part.inputs]
        return Sized(
            shapes,
            extra,
            [NUMBERS.get(type(value)) or Layout.of(value, symbols) for value in given],
            [Layout.of(node.meta["val"], symbols) for node in self._part.outputs],
        )


def _whole(g: Lowering, node: Node) -> Any:
    """A value whose memory is the node's, as PyTorch lays it out."""
    x, layout = g.laid_out(node), g.layout(node)
    is_made_here = x.allocation.name not in g.p._inputs
    if is_made_here and x.offset == 0 and math.prod(x.allocation.shape) == layout.span:
        return x._viewed(x.allocation.shape, dense_strides(x.allocation.shape), 0)
    return g.copy(x.permute(layout.order) if layout.is_dense else restrided(x, [layout.span], [1]))
