"""Blocks of a server's device memory, each of which holds many of PyTorch's tensors."""

import dataclasses
import math
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any

import grpc
import numpy as np
import torch

from .._errors import Error
from .._memory import _resident
from .._memory._memory import Memory
from .._memory._resident import ResidentTensor
from .._memory._view import Allocation, View
from .._tensors._arrays import DType, Shape
from .._tensors._gradients import Tracker
from .._transport._connection import Deadline
from ..admin import Admin
from ._exported import export

_BYTE: DType = np.dtype(np.uint8)
_ALIGNMENT = 256  # Enough for any kernel's widest load.
_UNNEEDED_SECONDS = 60.0  # A compiled graph must be stored again once its arena has gone.


def lay_out(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where each run of bytes starts, and how many they take in all."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + -(-size // _ALIGNMENT) * _ALIGNMENT)
    return starts[:-1], starts[-1]


@dataclasses.dataclass(eq=False)
class Arena:
    allocation: Allocation
    size: int
    local: Any = None  # The same bytes in PyTorch, if it is mapped.
    last_read: Any = None  # A CUDA event, after this process's last use.
    idle_since: float = 0

    def view(self, start: int, dtype: DType, shape: Shape, strides: Shape) -> View:
        """`start` is in bytes."""
        return View(self.allocation, dtype, shape, strides, start // dtype.itemsize)

    def resident(
        self, memory: Memory, start: int, dtype: DType, shape: Shape, strides: Shape
    ) -> ResidentTensor:
        view = self.view(start, dtype, shape, strides)
        return ResidentTensor(memory, view, None, Tracker(is_float=False, elements=0))

    def local_view(self, start: int, dtype: DType, shape: Shape) -> Any:
        end = start + math.prod(shape) * dtype.itemsize
        return self.local[start:end].view(getattr(torch, dtype.name)).view(shape)

    def wait_until_unread(self) -> None:
        """Has the current stream wait for this process's last use."""
        if self.last_read is not None:
            torch.cuda.current_stream(self.local.device).wait_event(self.last_read)

    def note_read(self) -> None:
        if self.local.is_cuda:
            self.last_read = torch.cuda.current_stream(self.local.device).record_event()


def create(memory: Memory, device: str, size: int, mapped: bool, deadline: Deadline) -> Arena:
    shape = (max(size, 1),)
    if not mapped:
        tensor = _resident.create(memory, _BYTE, shape, None, device, deadline)
        return Arena(tensor._view.allocation, size)
    with torch.inference_mode(False):  # Or else it could be written only in that mode.
        allocation, _, local = export(memory, _BYTE, shape, device, deadline)
    return Arena(allocation, size, local)


class Arenas:
    """One client's, which later calls use again. Thread-safe."""

    def __init__(self, memory: Memory) -> None:
        self._lock = threading.RLock()  # A finalizer may give one back at any time.
        self._idle: list[Arena] = []
        self._places: dict[torch.device, tuple[str, bool]] = {}
        memory.tidy_ups.append(self._drop_unneeded)

    def place_for(self, memory: Memory, here: torch.device, deadline: Deadline) -> tuple[str, bool]:
        """The server's device for tensors that are on `here`, and whether the two are one."""
        if here not in self._places:
            names = [device.name for device in Admin(memory.connection).info().devices]
            # A CPU worker beside GPUs is not where a model is meant to run.
            candidates = names[:1] if here.type == "cpu" else names
            alike = [name for name in candidates if name.startswith(here.type) and memory.shares]
            same = next((n for n in alike if _is_mapped_on(memory, n, here, deadline)), None)
            self._places[here] = same or names[0], same is not None
        return self._places[here]

    def take(self, memory: Memory, device: str, size: int, mapped: bool, end: Deadline) -> Arena:
        with self._lock:
            self._idle = [arena for arena in self._idle if memory.owns(arena.allocation.lease)]
            alike = [
                arena
                for arena in self._idle
                if (arena.allocation.device, arena.local is not None) == (device, mapped)
            ]
            fitting = [arena for arena in alike if arena.size >= size]
            if fitting:
                best = min(fitting, key=lambda arena: (arena.size, arena.allocation.id))
                self._idle.remove(best)
                return best
            if alike:  # The new one takes its place.
                self._idle.remove(max(alike, key=lambda arena: arena.size))
            del alike
        try:
            return create(memory, device, size + size // 8, mapped, end)
        except Error as error:
            if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
        with self._lock:
            self._idle = []
        return create(memory, device, size, mapped, end)

    def give_back(self, arena: Arena) -> None:
        """Only for one that the server is known to have finished with."""
        arena.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(arena)

    def _drop_unneeded(self) -> None:
        oldest = time.monotonic() - _UNNEEDED_SECONDS
        with self._lock:
            self._idle = [arena for arena in self._idle if arena.idle_since > oldest]


def _is_mapped_on(memory: Memory, device: str, here: torch.device, deadline: Deadline) -> bool:
    try:
        return bool(create(memory, device, 1, True, deadline).local.device == here)
    except Error as error:
        if error.code not in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED):
            raise
        return False


_BY_MEMORY: weakref.WeakKeyDictionary[Memory, Arenas] = weakref.WeakKeyDictionary()


def of(memory: Memory) -> Arenas:
    return _BY_MEMORY.get(memory) or _BY_MEMORY.setdefault(memory, Arenas(memory))
