"""Turns users' arrays into NumPy ones and back. PyTorch is used only if the user imported it."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .. import _wire
from .._errors import invalid
from .._scalars import FLOAT32_MAX, refusal
from . import _numbers

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# Where results go: None for NumPy, or a torch.device.
Kind: TypeAlias = Any

# No library has these two. Users see bits as bool, and a packed weight only as its handle.
BIT: DType = np.dtype([("bit", "?")])
PACKED: DType = np.dtype([("packed", "u1")])

# NumPy, ml_dtypes, PyTorch and the protocol all spell the others alike. ml_dtypes 0.4 lacks float4.
_NUMBERS = {name: number for number, name in _wire.enum_names("Dtype").items()}
_BY_NAME: dict[str, DType] = {
    name: np.dtype(getattr(ml_dtypes, name, name))
    for name in _NUMBERS
    if hasattr(ml_dtypes, name) or name in np.sctypeDict
} | {"bit": BIT}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}  # Quicker than `dtype.name`.
WIRE_DTYPES = {dtype: _NUMBERS[name] for name, dtype in (_BY_NAME | {"packed": PACKED}).items()}
DTYPES = {number: dtype for dtype, number in WIRE_DTYPES.items()}
_SUPPORTED = "one of " + ", ".join(_BY_NAME)

FLOAT32, FLOAT16, BFLOAT16 = (_BY_NAME[name] for name in ("float32", "float16", "bfloat16"))
FLOAT64, COMPLEX64 = _BY_NAME["float64"], _BY_NAME["complex64"]
INT32, INT64, UINT64 = (_BY_NAME[name] for name in ("int32", "int64", "uint64"))

# The types whose elements share bytes on the server, and how many go in one.
PER_BYTE = {
    _BY_NAME[name]: count
    for name, count in {"int4": 2, "float4_e2m1fn": 2, "bit": 8}.items()
    if name in _BY_NAME
}

# PyTorch and NumPy exchange the types that NumPy lacks as integers of the same size.
_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}

# Tensors on these devices of PyTorch's are copied on the device, if the server has the same one.
STAGED_DEVICES = {"cuda"}

_DLPACK_CUDA = 2


def is_torch(value: object, class_name: str = "Tensor") -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, class_name))


def is_foreign_on_gpu(value: Any) -> bool:
    """Whether it is a GPU array of another framework, such as JAX or CuPy."""
    is_foreign = hasattr(type(value), "__dlpack_device__") and not is_torch(value)
    return is_foreign and value.__dlpack_device__()[0] == _DLPACK_CUDA


def imported(value: Any) -> Any:
    """PyTorch's view of another framework's GPU array, which NumPy cannot have."""
    return (
        importlib.import_module("torch").from_dlpack(value) if is_foreign_on_gpu(value) else value
    )


def any_to_stage(values: Iterable[Any]) -> bool:
    return any(
        value.device.type in STAGED_DEVICES if is_torch(value) else is_foreign_on_gpu(value)
        for value in values
    )


def kind_of(value: Any) -> Kind:
    return value.device if is_torch(value) else None


def kind_of_dtype(dtype: object) -> Kind:
    return sys.modules["torch"].device("cpu") if is_torch(dtype, "dtype") else None


def as_dtype(name: str, value: Any) -> DType:
    if isinstance(value, str) and value == "bit":
        return BIT
    if value is None:  # NumPy would make it float64.
        raise refusal(name, value, _SUPPORTED)
    spelling = str(value).removeprefix("torch.") if is_torch(value, "dtype") else value
    try:
        dtype: DType = np.dtype(spelling)
    except (TypeError, ValueError):
        raise refusal(name, value, _SUPPORTED) from None
    return _supported(name, dtype)


def view(name: str, value: Any) -> Array:
    """Copies only what is not in host memory already. The dtype may be any."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise invalid(f"{name} has masked elements, which would count as values; fill them first")
    try:
        if not is_torch(value := imported(value)):
            has_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
            return np.from_dlpack(value) if has_only_dlpack else np.asarray(value)
        tensor = value.detach().resolve_conj().resolve_neg().cpu()
        dtype = str(tensor.dtype).removeprefix("torch.")
        if dtype not in _CARRIERS:
            return np.asarray(tensor.numpy())
        carrier = tensor.view(getattr(sys.modules["torch"], _CARRIERS[dtype]))
        return np.asarray(carrier.numpy()).view(_BY_NAME[dtype])
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise invalid(f"{name} cannot be read as an array: {error}") from None


def as_array(name: str, value: object) -> Array:
    array = view(name, value)
    if array.dtype == object:
        raise refusal(name, value, "an array or a resident tensor")
    _supported(f"{name}.dtype", array.dtype)
    return array


def cast_to(name: str, value: object, dtype: DType) -> Array:
    """Rounds to a float dtype, and refuses any other change of a value."""
    array = view(name, value)
    if array.dtype == dtype:
        return array
    narrow = _numbers.to_integers if dtype in (INT32, INT64, UINT64) else _numbers.narrow
    return narrow(name, value, array, dtype)


def as_declared(name: str, value: object, dtype: DType) -> Array:
    """For a place of this dtype, which numbers and integer arrays take. Others keep their own."""
    if type(value) is np.ndarray and value.dtype == dtype:
        return value
    if dtype == BIT:
        array = as_declared(name, value, np.dtype(np.bool_))
        return array.view(BIT) if array.dtype == np.bool_ else array
    if _numbers.are_plain(value):
        return cast_to(name, value, dtype)
    array = view(name, value)
    if array.dtype == object:
        raise refusal(name, value, "an array or a resident tensor")
    if array.dtype.kind in "iu" and dtype.name.startswith(("int", "uint")):
        return cast_to(name, array, dtype)
    return array


def as_int32(name: str, value: object) -> Array:
    return cast_to(name, value, INT32)


def as_uint64(name: str, value: object) -> Array:
    return cast_to(name, value, UINT64)


def as_seeds(name: str, value: object) -> Array:
    """An array keeps its dtype, since PyTorch draws seeds as int64."""
    return (as_uint64 if isinstance(value, int | list | tuple) else as_array)(name, value)


def as_words(name: str, value: object) -> Array:
    """A checkpoint's packed fields, whose words some libraries call unsigned."""
    array = view(name, value)
    return array.view(INT32) if array.dtype == np.uint32 else as_array(name, array)


def as_factor(name: str, value: object) -> Array:
    """One side of a product, where True stands for +1 and False for -1."""
    array = as_array(name, value)
    return array.view(BIT) if array.dtype == np.bool_ else array


def as_float32(name: str, value: object) -> Array:
    if type(value) is float and abs(value) <= FLOAT32_MAX:
        return np.asarray(value, FLOAT32)
    array = view(name, value)
    if array.dtype == np.bool_:
        raise refusal(name, value, "numbers")
    if array.dtype in (FLOAT32, FLOAT16, BFLOAT16):
        return array.astype(FLOAT32, copy=False)
    return _numbers.narrow(name, value, array, FLOAT32)


def as_floats(name: str, value: object) -> Array:
    """Keeps a float dtype that the server has, and makes other numbers float32."""
    array = view(name, value)
    return array if array.dtype in (FLOAT16, BFLOAT16) else as_float32(name, value)


def as_token_mask(name: str, value: object) -> Array:
    array = view(name, value)
    if array.dtype not in (np.bool_, np.int32, np.uint32):
        raise invalid(f"{name}.dtype is {array.dtype}; send bool, or a bit for each token in int32")
    return array.view(INT32) if array.dtype == np.uint32 else array


def to_kind(array: Array, kind: Kind) -> Any:
    """Shares the array's memory, unless `kind` is another device."""
    if array.dtype == BIT:
        array = array.view(np.bool_)
    if kind is None or array.dtype in PER_BYTE:  # PyTorch cannot hold 4-bit elements singly.
        return array
    torch, name = sys.modules["torch"], _NAMES[array.dtype]
    if name not in _CARRIERS:
        return torch.from_numpy(array).to(kind)
    return torch.from_numpy(array.view(_CARRIERS[name])).view(getattr(torch, name)).to(kind)


def as_destination(name: str, value: Any) -> Array:
    """The memory of an array that an output may be written to; a copy, if that is on a GPU."""
    if not isinstance(value, np.ndarray) and not is_torch(value):
        raise refusal(name, value, "an array or a resident tensor")
    array = as_array(name, value)
    strides = [n for n, size in zip(array.strides, array.shape, strict=True) if size > 1]
    if not array.flags.writeable or (0 in strides and array.size > 0):
        raise invalid(f"{name} is read-only or broadcast, so it cannot be written")
    if is_torch(value) and (value.is_neg() or value.is_conj()):
        raise invalid(f"{name} is a negated view or a conjugated one, so it cannot be written")
    return array


def _supported(name: str, dtype: DType) -> DType:
    if dtype not in WIRE_DTYPES:
        raise invalid(f"{name} is {dtype}; send {_SUPPORTED}")
    return dtype
