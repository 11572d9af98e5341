"""Reads tensors from .gguf and .safetensors files, as `upload` and `pack_weight` take them."""

import difflib
import importlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import ml_dtypes
import numpy as np

from . import _wire
from ._arrays import Array, Shape
from ._errors import Error, invalid

__all__ = ["Checkpoint"]

# Both formats spell these alike.
_DTYPES: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F64": np.float64,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U8": np.uint8,
    "U32": np.uint32,
    "BOOL": np.bool_,
}
_LARGEST_HEADER = 100_000_000  # As safetensors specifies.
_NF4_STATE = "quant_state.bitsandbytes__nf4"

# What a layer may hold that is no part of its matrix.
_NOT_PACKED = {"bias", "input_scale", "weight_shape", "shape"}


class _Entry(NamedTuple):
    type: str
    shape: Shape
    data: Array  # Bytes.


class Checkpoint(Mapping[str, Array]):
    """A file's tensors by name, as arrays that are read from it only when used.

    Writing to one does not change the file. A .gguf file needs the `gguf` package.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            with self.path.open("rb") as file:
                start = file.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise invalid(f"{self.path} is a Git LFS pointer; fetch it with `git lfs pull`")
            if start[:4] != b"GGUF" and start[8:9] != b"{":
                raise invalid(f"{self.path} is neither a .gguf nor a .safetensors file")
            self._entries = (_read_gguf if start[:4] == b"GGUF" else _read_safetensors)(self.path)
        except OSError as error:
            raise invalid(f"{self.path} cannot be read: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise invalid(f"{self.path} is truncated or damaged: {error}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Array:
        entry = self._entry(name)
        if entry.type not in _DTYPES:
            advice = "pass weight(name) to pack_weight" if _format(entry) else "convert the file"
            raise invalid(f"{name} in {self.path} is {entry.type}, which no array holds; {advice}")
        array: Array = entry.data.view(_DTYPES[entry.type])
        return array.reshape(entry.shape)

    def weight(self, name: str) -> dict[str, Any]:
        """A quantised .gguf tensor's format, shape and data: `pack_weight(**file.weight(name))`."""
        entry = self._entry(name)
        if (format_name := _format(entry)) is None:
            advice = "upload file[name]" if entry.type in _DTYPES else "convert the file"
            raise invalid(
                f"{name} in {self.path} is {entry.type}, which is not a gguf_ format of "
                f"pack_weight; {advice}"
            )
        return {"format": format_name, "shape": entry.shape, "data": entry.data}

    def layer(self, prefix: str) -> dict[str, Any]:
        """The tensors named `prefix.*`, less the bias, as keywords for `pack_weight`."""
        start = f"{prefix}."
        short = {name: name.removeprefix(start) for name in self if name.startswith(start)}
        parts: dict[str, Any] = {
            part.removeprefix("weight."): self[name]
            for name, part in short.items()
            if part not in _NOT_PACKED
        }
        if not parts:
            raise self._missing(f"{start}*")
        if _NF4_STATE in parts:  # bitsandbytes keeps these as JSON, in a tensor of bytes.
            try:
                state = json.loads(parts.pop(_NF4_STATE).tobytes())
                options = {"blocksize", "nested_blocksize", "nested_offset"}
                parts |= {key: value for key, value in state.items() if key in options}
            except (ValueError, AttributeError):
                raise invalid(f"{start}weight.{_NF4_STATE} in {self.path} is damaged") from None
        return parts

    def _entry(self, name: str) -> _Entry:
        if name not in self._entries:
            raise self._missing(name)
        return self._entries[name]

    def _missing(self, name: str) -> Error:
        nearest = difflib.get_close_matches(str(name), self._entries, cutoff=0)
        message = f"{self.path} has no tensor {name!r}; the nearest are {nearest}"
        return _MissingError(grpc.StatusCode.NOT_FOUND, message)


class _MissingError(Error, KeyError):
    """Also a KeyError, which Mapping.get relies on."""


def _format(entry: _Entry) -> str | None:
    name = f"gguf_{entry.type.lower()}"
    return name if name in _wire.enum_names("WeightFormat").values() else None


def _read_gguf(path: Path) -> dict[str, _Entry]:
    try:
        gguf = importlib.import_module("gguf")
    except ImportError:
        message = f"reading {path} needs the gguf package: pip install gguf"
        raise Error(grpc.StatusCode.FAILED_PRECONDITION, message) from None
    reader = gguf.GGUFReader(path, "c")
    if reader.byte_order != "I":
        raise invalid(f"{path} is big-endian; convert it with gguf-convert-endian")
    return {
        tensor.name: _Entry(
            tensor.tensor_type.name,
            tuple(reversed(tensor.shape.tolist())),
            np.asarray(tensor.data).reshape(-1).view(np.uint8),
        )
        for tensor in reader.tensors
    }


# The safetensors package gives float8 only as PyTorch's tensors, which are optional here.
def _read_safetensors(path: Path) -> dict[str, _Entry]:
    content = np.asarray(np.memmap(path, mode="c"))
    header_bytes = int.from_bytes(content[:8].tobytes(), "little")
    if header_bytes > min(len(content) - 8, _LARGEST_HEADER):
        raise ValueError(f"it has {len(content)} bytes, and claims a header of {header_bytes}")
    header, data = json.loads(content[8:][:header_bytes].tobytes()), content[8 + header_bytes :]
    header.pop("__metadata__", None)
    entries = {}
    for name, fields in header.items():
        kind, shape, (begin, end) = fields["dtype"], tuple(fields["shape"]), fields["data_offsets"]
        if not all(type(size) is int and size >= 0 for size in (*shape, begin, end - begin)):
            raise ValueError(f"{name} has shape {shape} and offsets {begin} to {end}")
        if end > len(data):
            raise ValueError(f"{name} ends {end - len(data)} bytes past the end of the file")
        if kind in _DTYPES and math.prod(shape) * np.dtype(_DTYPES[kind]).itemsize != end - begin:
            raise ValueError(f"{name} is {kind} of shape {shape}, but has {end - begin} bytes")
        entries[name] = _Entry(kind, shape, data[begin:end])
    return entries
