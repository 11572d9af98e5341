"""Keeps a model's parameters and buffers on the server, as they are in PyTorch.

Where both have the same device, a storage is moved into memory that the two share. Any other is
copied, and again once it has been written. A tensor's version does not show every write: it misses
those through `.data`, and a fused optimiser's. On the CPU copy-on-write does, since any write ends
it. On a GPU the optimisers' kernels get past that too, so there the values are copied or compared.
"""

import contextlib
import dataclasses
import threading
import warnings
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._memory import _resident
from ..._memory._lease import Lease
from ..._memory._memory import Memory
from ..._transport._connection import Deadline
from .. import _arenas
from ._text import Place

# While they are moved, this many bytes are held twice.
_ARENA_BYTES = 256 << 20
_WORTH_A_WARNING = 1 << 20

_CAN_MOVE = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


@dataclasses.dataclass(eq=False)
class Home:
    """Where a storage's bytes are on the server."""

    arena: _arenas.Arena
    start: int
    address: int | None = None  # Of the storage, if it has been moved there.
    sent: Any = None  # The bytes as they were, if they are on a GPU that the server lacks.

    def twin_of(self, value: Any) -> Any:
        """The same view of the copy, which must be mapped."""
        size = self.arena.size - self.arena.size % value.element_size()
        elements = self.arena.local[:size].view(value.dtype)
        return elements.as_strided(value.shape, value.stride(), value.storage_offset())


@dataclasses.dataclass
class _Record:
    home: Home | None = None
    former: list[Any] = dataclasses.field(default_factory=list)  # NumPy may still point into these.


_LOCK = threading.RLock()
_RECORDS: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def is_lasting(value: Any) -> bool:
    """Dynamo marks a module's buffers, and what `mark_static_address` is given."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    is_marked = getattr(value, "_dynamo_static_input_type", None) is not None
    return is_plain and (is_marked or isinstance(value, torch.nn.Parameter))


def note(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if (storage := tensor.untyped_storage()) not in _RECORDS:
            _RECORDS.setdefault(storage, _Record())


@dataclasses.dataclass(frozen=True)
class _Settled:
    """What a call found, for as long as the same tensors stay where they are."""

    lease: Lease
    indices: list[int]
    views: list[object]
    places: list[Place | None]
    copies: list[tuple[list[Any], list[int]]]  # For each dtype: twins, and their tensors' indices.
    watches: list[object]


class Follower:
    """Brings the lasting ones among a graph's inputs up to date. Thread-safe."""

    def __init__(self) -> None:
        self._settled: _Settled | None = None

    def places(
        self, memory: Memory, device: str, here: Any, values: Sequence[Any]
    ) -> list[Place | None]:
        """Of their first elements. `here` is PyTorch's name for `device`, or None."""
        known = self._settled
        if not (
            known is not None
            and memory.owns(known.lease)
            and known.views == _views(values, known.indices)
        ):
            homes = _homes(memory, device, here, values)
            places = [
                (home.arena, home.start + x.storage_offset() * x.element_size()) if home else None
                for home, x in zip(homes, values, strict=True)
            ]
            self._settled = self._settle(homes, places, values)
            return places
        with torch.no_grad():
            for twins, indices in known.copies:
                torch._foreach_copy_(twins, [values[i] for i in indices])
        return known.places

    def _settle(
        self, homes: list[Home | None], places: list[Place | None], values: Sequence[Any]
    ) -> _Settled | None:
        """None unless each is shared with the server, or is copied at every call."""
        housed = {i: home for i, home in enumerate(homes) if home is not None}
        copies: dict[Any, tuple[list[Any], list[int]]] = {}
        for i, home in housed.items():
            if home.address is not None:
                continue
            repeats = 0 in values[i].squeeze().stride()
            if _is_watched(values[i]) or home.arena.local is None or repeats:
                return None
            twins, indices = copies.setdefault(values[i].dtype, ([], []))
            twins.append(home.twin_of(values[i]))
            indices.append(i)
        if not housed:
            return None
        # It holds the arenas, so it goes with the first storage.
        watches: list[object] = [weakref.ref(home, self._forget) for home in housed.values()]
        lease = next(iter(housed.values())).arena.allocation.lease
        views = _views(values, housed)
        return _Settled(lease, list(housed), views, places, list(copies.values()), watches)

    def _forget(self, _: object) -> None:
        self._settled = None


def _views(values: Sequence[Any], indices: Iterable[int]) -> list[object]:
    return [((x := values[i]).data_ptr(), x.shape, x.stride()) for i in indices]


def _homes(memory: Memory, device: str, here: Any, values: Sequence[Any]) -> list[Home | None]:
    with _LOCK:
        records, homeless = [], {}
        for value in values:
            storage: Any = value.untyped_storage() if isinstance(value, torch.Tensor) else None
            record = _RECORDS.get(storage) if storage is not None and value.numel() else None
            records.append(record)
            if record is None:
                continue
            if not _is_at_home(record.home, storage, memory, device):
                homeless[storage] = record
            elif record.home and _may_have_changed(record.home, value):
                _copy(memory, storage, record.home)
        if homeless:
            _house(memory, device, here, homeless)
        return [record.home if record else None for record in records]


def _may_have_changed(home: Home, value: Any) -> bool:
    if home.address is not None:
        return False
    if _is_watched(value):
        return not torch._C._is_cow_tensor(value)
    return home.sent is None or not torch.equal(home.sent, _bytes_of(value.untyped_storage()))


def _is_watched(storage: Any) -> bool:
    return bool(storage.device.type == "cpu")


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _is_at_home(home: Home | None, storage: Any, memory: Memory, device: str) -> bool:
    if home is None or not memory.owns(home.arena.allocation.lease):
        return False
    if home.address is not None:
        return home.arena.allocation.device == device and home.address == storage.data_ptr()
    return home.arena.allocation.device == device and storage.nbytes() == home.arena.size


def _house(memory: Memory, device: str, here: Any, records: dict[Any, _Record]) -> None:
    files, moving, deadline = _mapped_files(), [], memory.connection.deadline(None)
    for storage, record in records.items():
        was_moved = record.home is not None and record.home.address == storage.data_ptr()
        is_in_file = storage.device.type == "cpu" and any(storage.data_ptr() in f for f in files)
        is_own = storage.resizable() and not (storage.device.type == "cpu" and storage.is_shared())
        may_move = _CAN_MOVE and (is_own or was_moved or is_in_file)
        if may_move and storage.device == here:
            moving.append((storage, record))
            continue
        if may_move and not is_own:  # Copy-on-write needs memory that PyTorch allocated.
            _swap(storage, record, torch.UntypedStorage(storage.nbytes(), device=storage.device))
        arena = _arenas.create(memory, device, storage.nbytes(), storage.device == here, deadline)
        home = Home(arena, 0)
        _copy(memory, storage, home)
        record.home = home
    while moving:
        count, size = 0, 0
        while count < len(moving) and size < _ARENA_BYTES:
            size, count = size + moving[count][0].nbytes(), count + 1
        _move(memory, device, moving[:count], deadline)
        del moving[:count]


def _move(memory: Memory, device: str, records: list[tuple[Any, _Record]], end: Deadline) -> None:
    starts, size = _arenas.lay_out(storage.nbytes() for storage, _ in records)
    arena = _arenas.create(memory, device, size, True, end)
    for (storage, record), start in zip(records, starts, strict=True):
        # DLPack gives a part of the arena a storage of its own.
        part = torch.from_dlpack(arena.local[start : start + storage.nbytes()])
        _swap(storage, record, part.untyped_storage())
        record.home = Home(arena, start, storage.data_ptr())
    if arena.local.is_cuda:
        torch.cuda.empty_cache()


def _swap(storage: Any, record: _Record, other: Any) -> None:
    """Every view of the storage follows, as it does `share_memory_`."""
    other.copy_(storage)
    storage._swap_data_ptr_(other)
    if other.device.type == "cpu" and not other.resizable():
        record.former.append(other)


def _copy(memory: Memory, storage: Any, home: Home) -> None:
    stored = _bytes_of(storage)
    if home.arena.local is not None:
        home.arena.local[: len(stored)] = stored
    else:
        array = np.from_dlpack(stored.cpu())  # `numpy()` would mark the storage as lent for good.
        resident = home.arena.resident(memory, 0, array.dtype, array.shape, (1,))
        _resident.write(resident, array, memory.connection.deadline(None))
    if not _is_watched(storage):
        home.sent = stored.clone() if home.arena.local is None else None
        return
    with contextlib.suppress(RuntimeError):
        if storage.resizable():
            torch._lazy_clone(stored)  # The clone goes at once, so a write will copy nothing.
            return
    if len(stored) >= _WORTH_A_WARNING:
        warnings.warn(
            "a parameter lies in memory that NumPy or another process can write, so kernelserve "
            "sends it with every call; set its .data to a clone",
            stacklevel=1,
        )


def _mapped_files() -> list[range]:
    """The addresses of private copies of files, which is how a checkpoint's tensors are loaded."""
    maps = Path("/proc/self/maps")
    lines = [line.split() for line in maps.read_bytes().splitlines()] if maps.exists() else []
    files = [line[0] for line in lines if line[1].endswith(b"p") and line[4] != b"0"]
    return [range(*(int(address, 16) for address in file.split(b"-"))) for file in files]
