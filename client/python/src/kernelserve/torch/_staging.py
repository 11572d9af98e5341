"""Carries the caller's own GPU tensors to a server on the same GPU, and never through the host.

They are copied, on the caller's stream, to memory that both processes map, and results are copied
out of it. Each function gives None, with nothing run, for a call that must go the ordinary way.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
import torch

from .._errors import Error
from .._memory import _prepared
from .._memory._memory import Memory
from .._memory._packed import PackedWeight
from .._memory._resident import ResidentTensor
from .._memory._transfer import Transfer
from .._memory._view import dense_strides
from .._ops._item import broadcast_axes, result_kind
from .._ops._op import Op
from .._ops._quirks import CONVERTERS, RESULT_NAMES
from .._ops._results import Result
from .._program._run import ProgramResult
from .._tensors import _arrays, _gradients, _size
from .._tensors._arrays import DType, Shape
from .._transport._connection import Deadline
from . import _arenas

if TYPE_CHECKING:
    from .._client import Client
    from .._program._program import Program

R = TypeVar("R")
Specs = dict[str, tuple[DType, Shape]]

_DTYPES = {
    getattr(torch, dtype.name): dtype
    for dtype in _arrays.WIRE_DTYPES
    if hasattr(torch, dtype.name) and dtype not in _arrays.PER_BYTE
}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# What the server takes with no conversion, where that is not everything.
_AS_THEY_ARE = {
    "indices": (torch.int32, torch.int64),
    "float32": (torch.float32,),
    "mask_or_bits": (torch.bool, torch.int32),
}

_MOST_REMEMBERED = 1024
_SPECS: dict[Hashable, Specs] = {}


class _NoRoomError(Exception):
    pass


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise
        raise _NoRoomError from None


def attempt(run: Callable[..., R | None], *arguments: Any) -> R | None:
    """The ordinary way needs no resident memory, and takes a new lease if it must."""
    try:
        return run(*arguments)
    except _NoRoomError:
        return None
    except Error as error:
        if error.code != grpc.StatusCode.NOT_FOUND:
            raise
        return None


class _Stage:
    """The arenas of one call."""

    def __init__(self, memory: Memory, here: torch.device, device: str, deadline: Deadline) -> None:
        self._memory, self.here, self.device, self._deadline = memory, here, device, deadline
        self._stream = torch.cuda.current_stream(here) if here.type == "cuda" else None
        self._taken: list[_arenas.Arena] = []

    @classmethod
    def open(cls, memory: Memory, values: list[Any], deadline: Deadline) -> "_Stage | None":
        here = result_kind(values)
        if here is None or here.type not in _arrays.STAGED_DEVICES:
            return None
        with _needing_room():
            device, is_same = _arenas.of(memory).place_for(memory, here, deadline)
        held = {v.device for v in values if isinstance(v, ResidentTensor | PackedWeight)}
        return cls(memory, here, device, deadline) if is_same and held <= {device} else None

    def takes(self, value: Any) -> bool:
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
        return is_dense and value.device == self.here and value.dtype in _DTYPES

    def put(self, tensors: Mapping[str, Any]) -> dict[str, ResidentTensor]:
        stored = {}
        for name, x in tensors.items():
            repeats = (step == 0 for step in x.stride()[: max(broadcast_axes(name, x.ndim), 0)])
            stored[name] = x.detach()[(*(slice(1 if repeat else None) for repeat in repeats), ...)]
        places = self._room({n: (_DTYPES[x.dtype], tuple(x.shape)) for n, x in stored.items()})
        for name, (_, local) in places.items():
            local.copy_(stored[name])
        return {name: place.expand(tensors[name].shape) for name, (place, _) in places.items()}

    def run(self, outputs: Specs, call: Callable[[dict[str, Any]], R]) -> tuple[R, dict[str, Any]]:
        """If it raises, the arenas are dropped, since the server may yet use them."""
        places = self._room(outputs)
        if self._stream is not None:
            self._stream.synchronize()
        result = call({name: place for name, (place, _) in places.items()})
        tensors = {name: local.clone() for name, (_, local) in places.items()}
        for arena in self._taken:
            arena.note_read()
            _arenas.of(self._memory).give_back(arena)
        return result, tensors

    def _room(self, specs: Specs) -> dict[str, tuple[ResidentTensor, Any]]:
        memory = self._memory
        sizes = [math.prod(shape) * dtype.itemsize for dtype, shape in specs.values()]
        starts, size = _arenas.lay_out(sizes)
        with _needing_room():
            arena = _arenas.of(memory).take(memory, self.device, size, True, self._deadline)
        self._taken.append(arena)
        arena.wait_until_unread()
        return {
            name: (
                arena.resident(memory, start, dtype, shape, dense_strides(shape)),
                arena.local_view(start, dtype, shape),
            )
            for (name, (dtype, shape)), start in zip(specs.items(), starts, strict=True)
        }


def run_op(client: "Client", op: Op, deadline: Deadline) -> Result | None:
    arguments = {n: _arrays.imported(x) for n, x in {**op._operands, **op._options}.items()}
    sources = _gradients.sources_among(op._inputs())
    # An output that has a count is cut short once it has come back.
    if "count" in op._row.outputs or _gradients.sources_among(op._written.values()):
        return None
    stage = _Stage.open(client._memory, [*arguments.values(), *op._written.values()], deadline)
    if stage is None or arguments.get("device", stage.device) != stage.device:
        return None
    if sources and op._written:
        return None
    inputs = {n: x for n, x in arguments.items() if stage.takes(x) and _is_as_sent(op, n, x.dtype)}
    places, twin = stage.put(inputs), copy.copy(op)
    twin._operands = {name: places.get(name, value) for name, value in op._operands.items()}
    twin._options = {name: places.get(name, value) for name, value in op._options.items()}
    own = {n: x for n, x in op._written.items() if stage.takes(x) and n in op._row.outputs}
    twin._written = {name: value for name, value in op._written.items() if name not in own}
    specs = _outputs_of(client, twin)
    if not inputs or specs is None or not _are_writable(own, specs):
        return None

    def call(destinations: dict[str, Any]) -> Result:
        twin._written = twin._written | destinations
        with torch.no_grad():
            return client._run_by(twin, deadline)

    result, outputs = stage.run(specs, call)
    for name, output in outputs.items():
        kept = own[name].copy_(output) if name in own else _gradients.tie(op._name, output, sources)
        vars(result)[RESULT_NAMES.get(name, name)] = kept
    return result


def _is_as_sent(op: Op, name: str, dtype: torch.dtype) -> bool:
    if name not in op._row.inputs:
        return False
    if (op._name, name) in CONVERTERS:
        return dtype in _FLOATS or (name in ("a", "b", "x") and dtype != torch.bool)
    return dtype in _AS_THEY_ARE.get(op._row.inputs[name], (dtype,))


def _are_writable(tensors: Mapping[str, Any], specs: Specs) -> bool:
    return all(
        specs.get(name) == (_DTYPES[x.dtype], x.shape) and 0 not in x.stride()
        for name, x in tensors.items()
    ) and len({x.untyped_storage().data_ptr() for x in tensors.values()}) == len(tensors)


def _outputs_of(client: "Client", op: Op) -> Specs | None:
    """Those that have no destination yet."""
    values = [*op._operands.values(), *op._options.values()]
    found = _prepared.likeness(client._memory, values, op._written.values())
    key = found and (op._name, *op._options, None, *op._written, *found[0])
    if key in _SPECS:
        return _SPECS[key]
    try:
        specs = client.program()._outputs_of(op)
    except Error:  # The call itself will say what is wrong.
        return None
    specs = {name: spec for name, spec in specs.items() if name not in op._written}
    if not all(dtype in _DTYPES.values() for dtype, _ in specs.values()):
        return None
    if key is not None:
        if len(_SPECS) >= _MOST_REMEMBERED:
            _SPECS.clear()
        _SPECS[key] = specs
    return specs


def run_program(
    program: "Program",
    inputs: Mapping[str, Any],
    out: Mapping[str, Any],
    explain: bool,
    deadline: Deadline,
) -> ProgramResult | None:
    signature, memory = program._signature, program._memory
    signature.check_names(inputs, out)
    inputs = {name: _arrays.imported(value) for name, value in inputs.items()}
    stage = _Stage.open(memory, list(inputs.values()), deadline)
    if stage is None or stage.device != program.device:
        return None
    if signature.captures.sources(inputs.values()):
        return None
    own = {
        name: x
        for name, x in inputs.items()
        if stage.takes(x) and _DTYPES[x.dtype] == signature.inputs[name][0]
    }
    try:
        specs = _outputs_at(program, inputs, signature.outputs.keys() - out.keys())
    except KeyError:  # Only the server can work out a shape.
        return None
    if not all(dtype in _DTYPES.values() for dtype, _ in specs.values()):
        return None
    given = {**inputs, **stage.put(own)}

    def call(destinations: dict[str, Any]) -> ProgramResult:
        return program._run(Transfer(memory, deadline), given, {**out, **destinations}, explain)

    result, outputs = stage.run(specs, call)
    result.outputs.update(outputs)
    return result


def _outputs_at(program: "Program", inputs: Mapping[str, Any], names: Iterable[str]) -> Specs:
    signature, sizes = program._signature, {}
    if signature.sizes is not None:
        arrays = {
            n: x if hasattr(x, "shape") else signature.converted(n, x) for n, x in inputs.items()
        }
        sizes = signature.sizes.solve({name: tuple(x.shape) for name, x in arrays.items()})
    outputs = {name: signature.outputs[name] for name in sorted(names)}
    return {
        name: (dtype, tuple(_size.value_of(extent, sizes) for extent in shape))
        for name, (_, dtype, shape) in outputs.items()
    }
