"""A strided view of device memory, and NumPy's basic indexing of it."""

import dataclasses
import operator
import weakref
from typing import Any

from ._arrays import DType, Shape
from ._lease import Lease


class Allocation:
    """Released when the last view of it goes, if not before."""

    def __init__(self, lease: Lease, resident_id: str, device: str) -> None:
        self.lease = lease
        self.id = resident_id
        self.device = device
        self.release = weakref.finalize(self, lease.release_later, "ReleaseTensor", resident_id)


def dense_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


@dataclasses.dataclass(frozen=True)
class View:
    allocation: Allocation
    dtype: DType
    shape: Shape
    strides: Shape  # In elements, as is the offset.
    offset: int = 0

    def __getitem__(self, key: object) -> "View":
        shape, strides, offset = [], [], self.offset
        axes = iter(zip(self.shape, self.strides, strict=True))
        for index in _one_for_each_axis(key, len(self.shape)):
            size, stride = (1, 0) if index is None else next(axes)
            if index is None or isinstance(index, slice):
                kept = range(size)[index or slice(None)]
                shape.append(len(kept))
                strides.append(stride * kept.step if len(kept) > 1 else stride or 1)
                offset += stride * kept.start
            else:
                offset += stride * _position(index, size)
        if 0 in shape:  # An empty slice may start outside the allocation.
            offset = 0
        return View(self.allocation, self.dtype, tuple(shape), tuple(strides), offset)


def _one_for_each_axis(key: object, rank: int) -> list[Any]:
    indices = list(key) if isinstance(key, tuple) else [key]
    missing = rank - sum(index is not None and index is not ... for index in indices)
    gaps = [place for place, index in enumerate(indices) if index is ...] or [len(indices)]
    if missing < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of {rank} dimensions")
    indices[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
    return indices


def _position(index: Any, size: int) -> int:
    # NumPy and PyTorch give booleans and arrays meanings that no view has.
    plain = index.tolist() if hasattr(index, "tolist") else index
    if isinstance(plain, bool) or not hasattr(plain, "__index__"):
        raise IndexError("a resident tensor takes only integers, slices, ... and None as indices")
    position = operator.index(plain)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for a size of {size}")
    return position % size
