"""Runs a part of a graph as a stored program.

A step of training has hundreds of inputs and outputs, so a run names none that it need not. The
program itself says where its parameters and saved tensors are. If the server has the caller's
device, the caller's other tensors have fixed places too, in an arena that both map.
"""

import collections
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import grpc
import numpy as np
import torch
from torch.fx import Node

from ..._client import Client
from ..._errors import Error
from ..._memory._memory import Memory
from ..._tensors import _arrays
from ..._tensors._arrays import Shape
from .. import _arenas, _clients
from . import _kept, _parameters
from ._layouts import Layout, UnsupportedError
from ._text import MOST_REMEMBERED, Part, Text

# What a program of varying size may get, where one for the run's own sizes would not.
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)
# A run writes nothing that it reads, so it may be repeated.
_AFTER_A_RESTART = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE)


class Segment:
    """Takes the values of the part's symbols and then of its inputs, and gives its outputs'.

    The `kept` outputs need not leave the server.
    """

    def __init__(self, part: Part, kept: set[Node]) -> None:
        self._part = part
        self._inputs = [f"x{i}" for i in range(len(part.inputs))]
        self._outputs = [f"y{i}" for i in range(len(part.outputs))]
        self._kept = [f"y{i}" for i, node in enumerate(part.outputs) if node in kept]
        traced = (node.meta.get("val") for node in (*part.inputs, *part.outputs))
        self._devices = {
            name: value.device
            for name, value in zip(self._inputs + self._outputs, traced, strict=True)
            if isinstance(value, torch.Tensor)
        }
        devices = list(self._devices.values())
        self._here = next((device for device in devices if device.type != "cpu"), devices[0])
        self._local = [name for name, device in self._devices.items() if device == self._here]
        self._varies = bool(part.symbols)
        self._parameters = _parameters.Follower()
        self._lock = threading.RLock()
        self._texts: collections.OrderedDict[Hashable, Text] = collections.OrderedDict()

    def __call__(self, *arguments: Any) -> list[Any]:
        count = len(self._part.symbols)
        sizes, values, client = arguments[:count], arguments[count:], _clients.find()
        try:
            return self._run_either(client, sizes, values)
        except Error as error:
            if error.code not in _AFTER_A_RESTART or (lease := client._memory.lease) is None:
                raise
            lease.renew()  # If the server has restarted, the parameters go to it again.
        return self._run_either(client, sizes, values)

    def _run_either(
        self, client: Client, sizes: tuple[int, ...], values: Sequence[Any]
    ) -> list[Any]:
        if self._varies and min(sizes) >= 0:  # A symbol may be any integer argument.
            try:
                return self._run(client, sizes, values, varies=True)
            except (UnsupportedError, Error) as error:
                if isinstance(error, Error) and error.code not in _REFUSALS:
                    raise
        outputs = self._run(client, sizes, values, varies=False)
        self._varies = False  # Not before, since a bad index is refused either way.
        return outputs

    def _run(
        self, client: Client, sizes: tuple[int, ...], values: Sequence[Any], varies: bool
    ) -> list[Any]:
        memory, arenas = client._memory, _arenas.of(client._memory)
        deadline = memory.connection.deadline(None)
        device, is_here = arenas.place_for(memory, self._here, deadline)
        homes = self._parameters.places(memory, device, self._here if is_here else None, values)
        found = [home or _kept.place_of(value) for home, value in zip(homes, values, strict=True)]
        text = self._text(client, device, sizes, varies, tuple(map(bool, found)))
        sized = text.at(sizes)
        places = {
            n: at for n, at in zip(self._inputs, found, strict=True) if at and n in text.values
        }

        kept, size = text.lay_out(self._kept if self._kept and _kept.may_keep() else ())
        room = arenas.take(memory, device, size, False, deadline) if kept else None
        places |= {name: (room, start) for name, start in kept.items() if room}
        staged, size = text.lay_out(n for n in self._local if is_here and n not in places)
        stage = _stage_for(memory, device, size) if staged else None
        places |= {name: (stage, start) for name, start in staged.items() if stage}

        def local(name: str) -> Any:
            arena, start = places[name]
            return arena.local_view(start, text.values[name][1], sized.shapes[name])

        inputs = dict(sized.extra_inputs)
        with torch.no_grad():
            for name, value, layout, at in zip(
                self._inputs, values, sized.given, found, strict=True
            ):
                if at is None and name in sized.shapes:
                    inputs[name] = _as_input(value, layout, sized.shapes[name])
                    if name in places:
                        local(name).copy_(inputs.pop(name))
            program = text.program(places, memory.under_lease(lambda lease: lease.id, deadline))
            if is_here and self._here.type == "cuda":
                torch.cuda.current_stream(self._here).synchronize()
            # If this raises, the arenas are dropped, since the server may yet write them.
            result = program.run(inputs)

        outputs, holder = [], _kept.Room(memory, room) if room else None
        for name, layout in zip(self._outputs, sized.made, strict=True):
            if holder and name in kept:
                outputs.append(holder.stand_in(kept[name], layout))
            else:
                value = local(name).clone() if name in places else result[name]
                outputs.append(_as_output(value, layout, self._devices[name]))
        if stage:
            stage.note_read()
            arenas.give_back(stage)
        return outputs

    def _text(
        self,
        client: Client,
        device: str,
        sizes: tuple[int, ...],
        varies: bool,
        on_server: tuple[bool, ...],
    ) -> Text:
        key = client._number, on_server, varies or sizes
        with self._lock:
            text = self._texts.get(key)
            if text is not None and all(map(int.__le__, sizes, text.limits)):
                self._texts.move_to_end(key)
                return text
            if varies:
                wanted = map(max, sizes, text.limits) if text else sizes
                rounded = (1 << max(size - 1, 1).bit_length() for size in wanted)
                sizes = tuple(map(int, map(min, rounded, self._part.symbols.values())))
            text = Text(client.program(device=device), self._part, sizes, varies, on_server)
            self._texts[key] = text
            if len(self._texts) > MOST_REMEMBERED:
                self._texts.popitem(last=False)
            return text


def _stage_for(memory: Memory, device: str, size: int) -> _arenas.Arena | None:
    """None if there is no room, in which case the tensors travel with the call."""
    try:
        arena = _arenas.of(memory).take(
            memory, device, size, True, memory.connection.deadline(None)
        )
    except Error as error:
        if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise
        return None
    arena.wait_until_unread()
    return arena


def _as_input(value: Any, layout: Any, shape: Shape) -> Any:
    if not isinstance(layout, Layout):
        return np.array(value, layout)
    if shape != (layout.span,):
        return value
    if not layout.has(value.stride()):  # Tracing foresaw other strides than an op has given.
        value = value.new_empty_strided(layout.shape, layout.strides).copy_(value)
    return value.as_strided(shape, (1,))


def _as_output(value: Any, layout: Layout, device: torch.device) -> Any:
    if isinstance(value, np.ndarray):
        value = _arrays.to_kind(value, "cpu")
    return value.to(device).as_strided_(layout.shape, layout.strides)
