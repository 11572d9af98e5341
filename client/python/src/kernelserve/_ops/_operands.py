"""Turns an op's input into an array or a number, and picks the dtype of a list."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _scalars, _wire
from .._errors import invalid
from .._tensors import _arrays, _numbers
from .._tensors._arrays import COMPLEX64, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from ._op import Op
from ._quirks import CONVERTERS, DTYPE_ARGUMENTS

# Small tensors, which are converted to a dtype that every backend takes.
_BY_CONTENT: dict[str | None, Callable[[str, object], Array]] = {
    "indices": _arrays.as_int32,
    "float32": _arrays.as_float32,
    "mask_or_bits": _arrays.as_token_mask,
}

# Within one op, lists given for these take the dtype of the tensors among them. The others, such as
# a bias, may be float32 beside any.
_ALIKE = {"input", "a", "b", "q", "k", "v", "dout", "out", "x", "residual", "gate", "up", "table"}

_FLOATS = ("float32", "float16", "bfloat16", "float64")
_INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
_NUMERIC = ("bool", *_INTEGERS, *_FLOATS, "complex64", "complex128")

# The kinds of number, in the order in which they promote.
_BOOLEAN, _INTEGER, _REAL, _COMPLEX = range(4)
_COMPLEX128: DType = np.dtype(np.complex128)

# A list has one of the other dtypes only if its entries are booleans or arrays.
_OF_LISTS = set(_arrays.WIRE_DTYPES) - set(map(np.dtype, ("i2", "i8", "u8", "f8", "c16")))


def as_operand(op: Op, name: str, value: object) -> Array:
    """Lists take the dtype of the op's tensors. An array keeps its own, unless it is converted."""
    convert = CONVERTERS.get((op._name, name)) or _BY_CONTENT.get(op._row.inputs.get(name))
    if _numbers.are_plain(value) and (convert is None or _is_alike(op, name)):
        value = _from_plain(op, name, value)
    if convert is not None:
        return convert(name, value)
    return _arrays.as_array(name, value)


def set_number(op: Op, name: str, tensor: _wire.Message, value: object) -> bool:
    """Sends `value` as a number, which has a kind and no dtype, if it is one."""
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float | complex):
        return False
    if isinstance(value, np.generic) and all(map(_numbers.are_plain, _alike(op))):
        return False  # With no tensor to follow, it keeps its own dtype.
    if isinstance(number, bool):
        tensor.number.boolean = number
    elif isinstance(number, complex):
        tensor.number.real, tensor.number.imaginary = number.real, number.imag
    elif isinstance(number, float) or (number.bit_length() > 63 and _has_fractions(op)):
        tensor.number.real = _scalars.as_float(name, number)
    else:
        tensor.number.integer = _scalars.as_int(name, number)
    return True


def as_upload(name: str, value: object) -> Array:
    """Numbers that have no dtype become int32, float32 or complex64."""
    array = _arrays.view(name, value) if _numbers.are_plain(value) else None
    if array is None or array.dtype.name not in ("int64", "float64", "complex128"):
        return _arrays.as_array(name, value)
    if _has_own_dtype(value, array, scalars_count=True):
        return array
    if array.dtype == INT64 or (array.size and _are_integers(value)):
        return _arrays.as_int32(name, value)
    return _arrays.cast_to(name, value, COMPLEX64 if array.dtype.kind == "c" else FLOAT32)


def _from_plain(op: Op, name: str, value: object) -> Array:
    array, dtype = _arrays.view(name, value), _dtype_of_tensors(op)
    is_alike, takes_any = _is_alike(op, name), _content(op, name) == "any"
    if _has_own_dtype(value, array, scalars_count=takes_any and dtype is None):
        return array
    if array.dtype in _OF_LISTS and not (is_alike and dtype is not None and _mixes(op)):
        return array
    if not is_alike:
        return _arrays.cast_to(name, value, FLOAT64 if dtype is FLOAT64 else FLOAT32)
    kind = _INTEGER if _are_integers(value) and array.dtype != np.bool_ else _kind(array.dtype)
    if dtype is None:
        widest = _widest(op, kind, array)
        if widest is FLOAT64:
            _check_integers_fit(op, name, value)
        dtype = _dtype_of_numbers(op, name) if widest is None else widest
    elif _mixes(op) and kind > _kind(dtype):
        complex_dtype = _COMPLEX128 if dtype == FLOAT64 else COMPLEX64
        dtype = {_INTEGER: INT64, _REAL: FLOAT32, _COMPLEX: complex_dtype}[kind]
    return _arrays.cast_to(name, value, dtype)


def _widest(op: Op, kind: int, array: Array) -> DType | None:
    """For a list that need not be narrowed, since the op decides its result's dtype."""
    if op._name not in DTYPE_ARGUMENTS:
        return None
    if kind == _INTEGER and array.dtype == INT64:
        return INT64
    if DTYPE_ARGUMENTS[op._name] not in op._options:
        return None
    return _COMPLEX128 if kind == _COMPLEX else FLOAT64


def _check_integers_fit(op: Op, name: str, value: object) -> None:
    """For a list that travels as float64, although its result may be int64."""
    argument = DTYPE_ARGUMENTS[op._name]
    if _arrays.as_dtype(argument, op._options[argument]) != INT64:
        return
    for entry in map(_scalars.plain, _entries(value)):
        if type(entry) is int and 2**53 < abs(entry) < 2**63 and float(entry) != entry:
            raise invalid(f"{name} has {entry}, which floats beside it would round; send integers")


def _kind(dtype: DType) -> int:
    return {"b": _BOOLEAN, "i": _INTEGER, "u": _INTEGER, "c": _COMPLEX}.get(dtype.kind, _REAL)


def _entries(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for entry in value:
            yield from _entries(entry)
    else:
        yield value


def _has_own_dtype(value: object, array: Array, *, scalars_count: bool = False) -> bool:
    """Whether `array`, NumPy's reading of a list, has its dtype from the arrays in that list."""
    dtypes = {
        None
        if isinstance(entry, np.generic) and not scalars_count
        else getattr(entry, "dtype", None)
        for entry in _entries(value)
    }
    names = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    return bool(names) and ("None" not in names or array.dtype.name in names)


def _is_alike(op: Op, name: str) -> bool:
    content = _content(op, name)
    is_converted = name in ("target", "has_initial_state") and (op._name, name) in CONVERTERS
    if content in ("indices", "mask") or is_converted:
        return False
    return name in _ALIKE or name in op._row.numbers or content == "any"


def _content(op: Op, name: str) -> str | None:
    """That of "tensors[0]" is its list's."""
    return op._row.inputs.get(name.partition("[")[0])


def _mixes(op: Op) -> bool:
    """Whether several of its operands may each have any dtype."""
    free = [name for name, content in op._row.inputs.items() if content == "any"]
    return bool(op._row.numbers) or len(free) > 1 or any(name in op._row.lists for name in free)


def _alike(op: Op) -> list[Any]:
    arguments = {**op._operands, **op._options}
    return [value for name, value in arguments.items() if _is_alike(op, name)]


def _dtype_of_tensors(op: Op) -> DType | None:
    """That of the first, or of the widest where the op mixes dtypes. Lists of arrays count."""
    dtypes = []
    for value in _alike(op):
        for entry in _entries(value):
            if not _numbers.are_plain(entry):
                spelling = str(getattr(entry, "dtype", None)).removeprefix("torch.")
                if spelling in (_NUMERIC if _mixes(op) else _FLOATS):
                    dtypes.append(_arrays.as_dtype("dtype", spelling))
    if _mixes(op):
        dtypes.sort(key=lambda dtype: (_kind(dtype), dtype.itemsize), reverse=True)
    return dtypes[0] if dtypes else None


def _has_fractions(op: Op) -> bool:
    dtype = _dtype_of_tensors(op)
    return dtype is not None and _kind(dtype) >= _REAL


def _dtype_of_numbers(op: Op, name: str) -> DType:
    if _content(op, name) not in ("any", "as_stored"):
        return FLOAT32
    values = [value for value in _alike(op) if _numbers.are_plain(value)]
    if all(map(_are_integers, values)):
        return INT64 if _mixes(op) else INT32  # Arithmetic would wrap in 32 bits.
    is_complex = any(_arrays.view(name, value).dtype.kind == "c" for value in values)
    return COMPLEX64 if is_complex else FLOAT32


def _are_integers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_are_integers, value))
    return isinstance(value, int | range) or "int" in str(getattr(value, "dtype", ""))
