"""Puts some of a program's values in resident memory, so that no run copies them in or out."""

from collections.abc import Iterable, Mapping

from .. import _wire
from .._memory._view import View, describe
from ._shapes import tensors_of

# By the name of an input or an intermediate: a dense view of its dtype and shape.
Placements = Mapping[str, View]


def place(ops: Iterable[_wire.Message], placements: Placements) -> None:
    for op in ops if placements else ():
        for tensor in tensors_of(op):
            if (view := placements.get(tensor.name)) is None:
                continue
            tensor.resident_id, start = view.allocation.id, view.offset * view.dtype.itemsize
            if not tensor.dtype:  # The op makes it.
                tensor.ClearField("varying")
                describe(tensor, view.dtype, view.shape, offset=start)
            elif tensor.HasField("varying"):
                tensor.varying.offset = f"{start} + ({tensor.varying.offset})"
            else:
                tensor.offset += start
