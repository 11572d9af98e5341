"""Works out how an op's outputs follow a program's sizes, and a run's sizes from its inputs."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _wire
from .._errors import Error, invalid
from .._tensors import _size
from .._tensors._arrays import Shape
from .._tensors._size import Sizes
from ._shapes import Specs, tensors_of


def varying_outputs(
    op: _wire.Message, sizes: Sizes, describe: Callable[[_wire.Message], Specs]
) -> Specs:
    """`describe` takes only numbers, so formulas are fitted to its answers at a few sizes.

    The server holds each run to them, so a bad fit could refuse a run but never spoil one.
    """
    answers = {0: describe(_at(op, sizes, sizes.probes[0]))}

    def ask(probes: Iterable[int]) -> None:
        for index in probes:
            with contextlib.suppress(Error, KeyError):  # An op need not be valid at every size.
                answers[index] = describe(_at(op, sizes, sizes.probes[index]))

    usual = [index for index in range(1, len(sizes.probes)) if index not in sizes.spare_probes]
    ask(usual)
    if len(answers) <= len(usual):
        ask(sizes.spare_probes)
    shapes = [[_read(sizes, text) for text in t.varying.shape] for t in tensors_of(op)]
    given = [size for shape in shapes for size in shape]
    along_axes = [sum(axis) for axis in zip(*filter(None, shapes), strict=False)]
    related = [*given, *map(math.prod, shapes), *along_axes]

    def fit(values: dict[int, int]) -> Any:
        def series(size: Any) -> list[int]:
            return [_size.value_of(size, sizes.probes[index]) for index in values]

        wanted = list(values.values())
        for size in given:
            if _size.varies([size]) and series(size) == wanted:
                return size
        if len(set(wanted)) == 1 and (len(wanted) > 1 or not _size.varies(given)):
            return wanted[0]
        for size in related:
            if line := _line_through(series(size), wanted):
                return line[0] * size + line[1]
        given.append(sizes.name_unknown(values))
        return given[-1]

    specs = {}
    for field, (dtype, largest) in answers[0].items():
        alike = {i: a[field][1] for i, a in answers.items() if len(a[field][1]) == len(largest)}
        axes = range(len(largest))
        specs[field] = dtype, tuple(fit({i: s[axis] for i, s in alike.items()}) for axis in axes)
    return specs


def _line_through(xs: list[int], ys: list[int]) -> tuple[int, int] | None:
    """(a, b) such that each y is a * x + b. Any two points would give one, so it takes three."""
    points = sorted(set(zip(xs, ys, strict=True)))
    (x0, y0), (x1, y1) = points[0], points[-1]
    if x0 == x1:
        return None
    slope = (y1 - y0) // (x1 - x0)
    rest = y0 - slope * x0
    fits = all(y == slope * x + rest for x, y in points)
    return (slope, rest) if fits and (len(points) > 2 or rest == 0) else None


def _read(sizes: Sizes, formula: str) -> Any:
    return sizes.formulas[formula] if formula in sizes.formulas else int(formula)


def _at(op: _wire.Message, sizes: Sizes, probe: Mapping[str, int]) -> _wire.Message:
    """A copy with numbers in place of formulas."""
    fixed = copy.deepcopy(op)
    for tensor in tensors_of(fixed):
        if tensor.HasField("varying"):
            layout = tensor.varying
            shape, strides, (offset,) = (
                [_size.value_of(_read(sizes, text), probe) for text in formulas]
                for formulas in (layout.shape, layout.strides, [layout.offset])
            )
            tensor.shape[:] = shape
            if 0 not in shape:
                tensor.strides[:], tensor.offset = strides, max(offset, 0)
            tensor.ClearField("varying")
    return fixed


class SizeSolver:
    """Finds a run's sizes in the shapes of its inputs."""

    def __init__(self, limits: Mapping[str, int], inputs: Mapping[str, Shape]) -> None:
        self._limits = dict(limits)
        self._sources: dict[str, tuple[str, int, int, int]] = {}
        for name, shape in inputs.items():
            for axis, extent in enumerate(shape):
                if (line := _size.as_line(extent)) and line[0] in limits:
                    self._sources.setdefault(line[0], (name, axis, *line[1:]))
        for size in limits.keys() - self._sources.keys():
            raise invalid(f"no input's shape has the size {size}, so no run could say what it is")
        self._inputs = dict(inputs)

    def solve(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        values = {}
        for size, (name, axis, slope, rest) in self._sources.items():
            shape = shapes[name]
            value = (shape[axis] - rest) // slope if axis < len(shape) else -1
            if not 0 <= value <= self._limits[size]:
                raise invalid(
                    f"inputs[{name!r}] has the shape {list(shape)} but the program takes "
                    f"{list(self._inputs[name])}, with {size} from 0 to {self._limits[size]}"
                )
            values[size] = value
        return values
