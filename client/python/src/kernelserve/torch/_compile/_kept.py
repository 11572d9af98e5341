"""Tensors that stay on the server between programs, as those saved for a backward pass do.

PyTorch holds a meta tensor in the place of each, which has its layout and no values.
"""

import dataclasses
import weakref
from typing import Any

import torch

from ..._memory._memory import Memory
from .. import _arenas
from ._layouts import Layout


@dataclasses.dataclass(eq=False)
class Room:
    """One run's kept outputs. Its arena is used again once all their stand-ins have gone."""

    memory: Memory
    arena: _arenas.Arena

    def __post_init__(self) -> None:
        weakref.finalize(self, _arenas.of(self.memory).give_back, self.arena)

    def stand_in(self, start: int, layout: Layout) -> Any:
        dtype = layout.torch_dtype
        tensor = torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
        _PLACES[tensor.untyped_storage()] = self, start
        return tensor


_PLACES: weakref.WeakKeyDictionary[Any, tuple[Room, int]] = weakref.WeakKeyDictionary()


def may_keep() -> bool:
    """A hook, such as activation checkpointing's or `save_on_cpu`, needs saved tensors' values."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is None


def _find(value: Any) -> tuple[Room, int] | None:
    """If it is kept: where, and the byte at which its storage starts."""
    is_meta = isinstance(value, torch.Tensor) and value.is_meta
    return _PLACES.get(value.untyped_storage()) if is_meta else None


def place_of(value: Any) -> tuple[_arenas.Arena, int] | None:
    """Of its first element, if it is kept."""
    found = _find(value)
    return found and (found[0].arena, found[1] + value.storage_offset() * value.element_size())


def fetched(value: Any, device: torch.device) -> Any:
    """With its values, for an op that runs here."""
    if (found := _find(value)) is None:
        return value
    (room, start), layout = found, Layout.of(value, {})
    start += value.storage_offset() * value.element_size()
    span = room.arena.resident(room.memory, start, layout.dtype, (layout.span,), (1,))
    return span.torch().to(device).as_strided_(value.shape, value.stride())
