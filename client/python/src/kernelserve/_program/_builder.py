"""Writes down a list of ops whose intermediates stay on the device."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _scalars, _wire
from .._errors import Error, invalid
from .._generated._methods import BuilderOpMethods
from .._memory import _resident
from .._memory._lease import Lease
from .._memory._memory import Memory
from .._memory._packed import PackedWeight
from .._memory._shared import EXPORTED, SHARED_ARRAYS
from .._memory._transfer import Transfer
from .._memory._view import Strided, View, dense_strides, describe
from .._ops._item import Item, destination_mismatch
from .._ops._op import Op
from .._ops._quirks import RESULT_NAMES
from .._ops._types import DTypeLike, Tensor
from .._tensors import _arrays, _size
from .._tensors._arrays import Array, DType, Shape
from .._tensors._size import Extent, Size, Sizes
from .._transport._connection import Deadline
from .._transport._creating import create_or_drop
from ._captures import Captures, Carried
from ._channels_last import channels_last_strides
from ._placement import Placements, place
from ._program import Program
from ._run import ProgramResult, Run, Signature
from ._shapes import Shapes, Specs
from ._value import Slot, Value, Values
from ._varying import SizeSolver, varying_outputs


def _is_fixed(op: Op, name: str, value: object) -> bool:
    """Whether an argument's values become part of the program, whatever memory they are in."""
    if name in op._row.inputs:
        return isinstance(value, list | tuple) and name not in op._row.lists
    return name in op._options


class _Recorder(Transfer):
    """Notes what one op's tensors are, and sends none of their values."""

    def __init__(self, builder: "ProgramBuilder") -> None:
        super().__init__(builder._memory, builder._memory.connection.deadline(None))
        self._builder = builder
        self.constants: list[tuple[_wire.Message, Array]] = []
        self.devices: list[str] = []
        self.varies = False

    def in_place(self, name: str, tensor: _wire.Message, value: Array | View) -> bool:
        if isinstance(value, View):
            self.devices.append(value.allocation.device)
            self._note_sizes(value)
        return super().in_place(name, tensor, value)

    def intermediate(self, name: str, tensor: _wire.Message, value: Strided[Any]) -> None:
        if value.allocation.builder is not self._builder:
            raise invalid(f"{name} is a value of another program")
        self._note_sizes(value)
        value.describe(name, tensor)
        tensor.name = value.allocation.name

    def follow(
        self, name: str, tensor: _wire.Message, value: object, read: Callable[[], Array]
    ) -> bool:
        if EXPORTED.hold(value):
            raise invalid(f"{name} is a .local, which would be copied now; pass its shared tensor")
        if isinstance(value, list | tuple) or not SHARED_ARRAYS.hold(value):
            return False
        carried = self._builder._captures.carry(name, _arrays.view(name, value), read)
        describe(tensor, carried.dtype, carried.shape)
        tensor.name = carried.slot
        return True

    def send(self, tensor: _wire.Message, array: Array, broadcast_axes: int) -> None:
        describe(tensor, array.dtype, array.shape)
        if array.size > 0:
            self.constants.append((tensor, array.copy()))

    def _note_sizes(self, value: Strided[Any]) -> None:
        self.varies |= self._builder._sizes.are_among((*value.shape, *value.strides, value.offset))


class ProgramBuilder(BuilderOpMethods):
    """From `Client.program`. Not thread-safe.

    Each op takes the arguments of the `Client` method of its name, and `Value`s as tensors. It
    returns a `Value`, or `Values` if it has several outputs. Resident tensors and shared arrays are
    read at each run; any other array is a constant, copied now.
    """

    def __init__(self, memory: Memory, shapes: Shapes, device: str | None) -> None:
        self._memory = memory
        self._shapes = shapes
        self._device = device
        self._inputs: dict[str, tuple[DType, Shape]] = {}
        self._messages: list[_wire.Message] = []
        self._ops: list[Op] = []  # They keep their tensors alive until the server holds them.
        self._constants: list[tuple[_wire.Message, Array]] = []
        self._captures = Captures()
        self._sizes = Sizes()

    def size(self, name: str, *, at_most: int) -> Size:
        """A size that varies from run to run. Each run takes it from the shapes of its inputs."""
        return self._sizes.declare(name, at_most)

    def input(self, name: str, shape: Extent | Sequence[Extent], dtype: DTypeLike) -> Value:
        """A tensor that each run is given under `name`."""
        if not isinstance(name, str) or not name.isidentifier() or name in self._inputs:
            raise _scalars.refusal("name", name, "an identifier that no other input has")
        extents = _size.as_extents(shape)
        self._sizes.are_among(extents)
        self._inputs[name] = _arrays.as_dtype("dtype", dtype), extents
        return self._value(name, *self._inputs[name])

    def build(self, outputs: Mapping[str, Value], *, timeout: float | None = None) -> Program:
        """Has the server check the ops so far and keep them. Each run returns `outputs`."""
        signature = self._signature(outputs)
        deadline = self._memory.connection.deadline(timeout)
        return self._create(signature, deadline)

    def run_once(
        self,
        outputs: Mapping[str, Value],
        inputs: Mapping[str, Tensor] | None = None,
        *,
        out: Mapping[str, Tensor] | None = None,
        timeout: float | None = None,
    ) -> ProgramResult:
        """As `build(outputs).run(inputs, explain=True)`, but it keeps nothing."""
        signature = self._signature(outputs)
        request = _wire.new("ExecuteRequest", outputs=signature.names())
        deadline = self._memory.connection.deadline(timeout)
        # With no names the server would see a plain list, which it does not check whole.
        if signature.sizes or not (signature.names() or signature.all_inputs() or self._constants):
            program = self._create(signature, deadline)
            try:
                return program._run(Transfer(self._memory, deadline), inputs, out, explain=True)
            finally:
                program.release()
        with Transfer(self._memory, deadline) as transfer:
            for index, (tensor, array) in enumerate(self._constants):
                tensor.name = f"constant.{index}"
                transfer.send(request.inputs[tensor.name], array, broadcast_axes=0)
            request.ops.extend(self._messages)
            transfer.use(self._memory.under_lease(lambda lease: lease, deadline))
            run = Run(signature, transfer, request, inputs or {}, out or {}, self._device)
            return run.finish(transfer.call("Kernels/Execute", request))

    def _value(self, name: str, dtype: DType, shape: Shape) -> Value:
        return Value(Slot(self, name, shape), dtype, shape, dense_strides(shape))

    def _append(self, op: Op, keywords: Mapping[str, object]) -> Any:
        """`keywords` are as the caller gave them, before `op` reshaped any."""
        index, whole, recorder = len(self._ops), _wire.new("Op"), _Recorder(self)
        message = getattr(whole, op._name)
        item = Item(op, message, recorder)
        if item.error is not None:
            raise Error(item.error.code, f"ops[{index}]: {item.error.message}")
        for name, value in {**op._operands, **op._options, **keywords}.items():
            if _is_fixed(op, name, value) and (SHARED_ARRAYS.hold(value) or EXPORTED.hold(value)):
                raise invalid(
                    f"ops[{index}]: {name} is in shared memory, but an option or a list is read "
                    "only now, and later runs would not follow it; pass a copy"
                )
        for name in item.copied_back:
            if not SHARED_ARRAYS.hold(op._written[name]):
                raise invalid(f"ops[{index}]: {name} is written, so it must be resident or shared")
        specs = self._describe(op, whole, recorder)
        outputs, fetched = self._name_outputs(op, message, specs, item.copied_back)
        for field, (_, shape) in specs.items():
            if recorder.varies and not (tensor := getattr(message, field)).dtype:
                tensor.varying.SetInParent()
                tensor.varying.shape[:] = map(_size.formula_of, shape)
        self._device = self._device or message.device or next(iter(recorder.devices), None)
        message.device = message.device or self._device or ""
        self._ops.append(op)
        self._messages.append(whole)
        self._constants += recorder.constants
        self._captures.add(op, item.shared, fetched)
        return Values(**outputs) if len(outputs) > 1 else next(iter(outputs.values()), None)

    def _outputs_of(self, op: Op) -> Specs:
        """Adds nothing to the program."""
        whole, recorder = _wire.new("Op"), _Recorder(self)
        if (error := Item(op, getattr(whole, op._name), recorder).error) is not None:
            raise error
        return self._describe(op, whole, recorder)

    def _describe(self, op: Op, whole: _wire.Message, recorder: _Recorder) -> Specs:
        weights = (value for value in op._inputs() if isinstance(value, PackedWeight))
        packed = {weight._view.allocation.id: weight._signature for weight in weights}

        def describe(op: _wire.Message) -> Specs:
            return self._shapes.of_outputs(op, recorder, packed)

        try:
            varies = recorder.varies
            specs = varying_outputs(whole, self._sizes, describe) if varies else describe(whole)
        except Error as error:
            raise Error(error.code, f"ops[{len(self._ops)}]: {error.message}") from None
        return {field: spec for field, spec in specs.items() if field in op._row.outputs}

    def _name_outputs(
        self, op: Op, message: _wire.Message, specs: Specs, unreachable: Mapping[str, Array]
    ) -> tuple[dict[str, Any], list[tuple[Carried, Array]]]:
        """Also gives the intermediates that stand in for the `unreachable` destinations."""
        index = len(self._ops)
        prefix = f"{op._name}{index}"
        outputs, fetched = {}, []
        for field, array in unreachable.items():
            if mismatch := destination_mismatch(field, array, specs.get(field)):
                raise invalid(f"ops[{index}]: {mismatch}")
            getattr(message, field).name = f"{prefix}.{field}"
            fetched.append((Carried(f"{prefix}.{field}", *specs[field]), array))
        for field, (dtype, shape) in specs.items():
            output = op._written.get(field)
            if output is None:
                output = self._value(f"{prefix}.{field}", dtype, shape)
                if strides := channels_last_strides(op, field, shape):
                    output = Value(output.allocation, dtype, shape, strides)
                    output.describe(field, getattr(message, field))
                getattr(message, field).name = output.allocation.name
            outputs[RESULT_NAMES.get(field, field)] = output
        return outputs, fetched

    def _signature(self, outputs: Mapping[str, Value]) -> Signature:
        if not isinstance(outputs, Mapping):
            raise _scalars.refusal("outputs", outputs, "a dict of names and values")
        wholes: dict[str, tuple[str, DType, Shape]] = {}
        taken: set[str] = set()
        for name, value in outputs.items():
            if not isinstance(value, Value) or value.allocation.builder is not self:
                raise _scalars.refusal(f"outputs[{name!r}]", value, "a value of this program")
            slot = value.allocation
            is_whole = (value.shape, value.strides) == (slot.shape, dense_strides(slot.shape))
            if not is_whole or slot.name in taken:
                slot = self.cast(value, value.dtype).allocation  # Each output is a whole tensor.
            taken.add(slot.name)
            wholes[name] = slot.name, value.dtype, value.shape
        seeds = frozenset(op.sample.seeds.name for op in self._messages).intersection(self._inputs)
        shapes = {name: shape for name, (_, shape) in self._inputs.items()}
        sizes = SizeSolver(self._sizes.limits, shapes) if self._sizes.limits else None
        return Signature(dict(self._inputs), wholes, self._captures.snapshot(), seeds, sizes)

    def _create(
        self, signature: Signature, deadline: Deadline, placed: Placements | None = None
    ) -> Program:
        memory = self._memory
        inputs = {}
        for name, spec in signature.all_inputs().items():
            inputs[name] = _wire.new("Tensor")
            describe(inputs[name], *spec)
        names = signature.names()

        def create(lease: Lease) -> Program:
            def call(deadline: Deadline) -> Program:
                made = memory.connection.call("Memory/CreateProgram", request, deadline, lease.id)
                return Program(memory, lease, made, signature)

            with contextlib.ExitStack() as uploads:  # Once the program exists, it holds them.
                for tensor, array in self._constants:
                    view = _resident.upload(memory, array, None, self._device, deadline)._view
                    uploads.enter_context(view.allocation)
                    tensor.resident_id = view.allocation.id
                request = _wire.new(
                    "CreateProgramRequest", ops=self._messages, inputs=inputs, outputs=names
                )
                place(request.ops, placed or {})
                request.sizes.update(self._sizes.limits)
                request.requirements.extend(self._sizes.requirements)
                lease.flush()
                return create_or_drop(call, deadline)

        return memory.under_lease(create, deadline)
