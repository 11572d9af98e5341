"""Reads a model's tensors and settings, as `upload` and `pack_weight` take them."""

import bisect
import difflib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import grpc

from .. import _wire
from .._errors import Error, invalid
from .._tensors._arrays import Array
from ._model_config import Quantisation, read_config, read_quantisation
from ._model_files import ModelFiles
from ._quantised_layer import NOT_PACKED, Layer, stack_experts
from ._tensor_files import DTYPES, Entry

__all__ = ["Checkpoint"]

_EACH_EXPERT = ".*."
_FLOATS = ("F16", "BF16", "F32", "F64")


class Checkpoint(Mapping[str, Array]):
    """A model's tensors by name, as arrays that are read from its files only when used.

    `path` is a .safetensors or .gguf file, a model's folder, its index, or the first part of a
    split .gguf file. Writing to an array does not change its file. GGUF needs the `gguf` package.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._files = ModelFiles(self.path)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files.homes)

    def __len__(self) -> int:
        return len(self._files.homes)

    def __contains__(self, name: object) -> bool:
        return name in self._files.homes

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise self._missing(name)
        return self._array(name)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The config.json beside the weights, or a .gguf file's metadata. It may be empty."""
        fields = self._files.gguf_fields
        if fields is None:
            return read_config(self._files.path.parent)
        try:
            return {key: f.contents() for key, f in fields.items() if not key.startswith("GGUF.")}
        except ValueError as error:
            raise invalid(f"{self.path} has damaged metadata: {error}") from None

    def is_quantised(self, name: str) -> bool:
        """Whether a layer is more than a matrix of floats and a bias, and so needs `weight`.

        `name` is the layer's prefix, with or without ".weight".
        """
        prefix = name.removesuffix(".weight")
        parts = self._parts(prefix)
        if parts.keys() - {"weight"}:
            return True
        if not parts and prefix not in self:
            raise self._missing(f"{prefix}.*")
        return self._files.entry(parts.get("weight", prefix)).type not in _FLOATS

    def weight(self, name: str) -> dict[str, Any]:
        """All keywords for a quantised layer: `pack_weight(**checkpoint.weight(name))`.

        `name` is the layer's prefix, with or without ".weight". With `*` in place of a number, as
        in "mlp.experts.*.up_proj", it gives all of those layers as the experts of one weight.
        """
        if _EACH_EXPERT in name:
            return stack_experts(f"{name} in {self.path}", [*map(self.weight, self._experts(name))])
        if self._files.gguf_fields is not None:
            longer = f"{name}.weight"
            return self._gguf_weight(longer if name not in self and longer in self else name)
        prefix, _, last = name.rpartition(".")
        if last in ("weight", "qweight", "weight_packed") and self._parts(prefix):
            name = prefix
        elif name in self and not self._parts(name):
            raise invalid(f"{name} in {self.path} is a tensor, not a layer; upload file[name]")
        return self._layer(name).all_keywords()

    def layer(self, prefix: str) -> dict[str, Any]:
        """The keywords for `pack_weight` that go with a format and a shape of the caller's.

        They are the tensors named `prefix.*`, less the bias, and what the config says of them.
        """
        return self._layer(prefix).keywords()

    def _experts(self, name: str) -> list[str]:
        before, _, after = name.partition(_EACH_EXPERT)
        numbered = re.compile(rf"{re.escape(before)}\.(\d+)\.")
        matches = map(numbered.match, self._names_under(before))
        count = len({match[1] for match in matches if match})
        return [f"{before}.{expert}.{after}" for expert in range(max(count, 1))]

    def _names_under(self, prefix: str) -> list[str]:
        names = self._sorted_names
        first, end = (bisect.bisect_left(names, prefix + mark) for mark in "./")  # "/" follows "."
        return names[first:end]

    def _layer(self, prefix: str) -> Layer:
        parts = {part: self._array(name) for part, name in self._parts(prefix).items()}
        if not parts:
            raise self._missing(f"{prefix}.*")
        return Layer(
            f"{prefix} in {self.path}", parts, self._quantisation, self._files.lost_shard()
        )

    def _parts(self, prefix: str) -> dict[str, str]:
        """The full name of each of a layer's tensors, by its short one."""
        homes = self._files.all_homes
        parts = {name.removeprefix(f"{prefix}."): name for name in self._names_under(prefix)}
        # transformers has down_proj_blocks where the original has mlp2_weight.blocks.
        joined = {part: f"{prefix}_{part}" for part in ("blocks", "scales", "scale", "scale_inv")}
        parts = parts or {part: name for part, name in joined.items() if name in homes}
        return {part: name for part, name in parts.items() if part not in NOT_PACKED}

    @functools.cached_property
    def _sorted_names(self) -> list[str]:
        """A model with experts has tens of thousands of layers, too many to search one by one."""
        return sorted(self._files.all_homes)

    @functools.cached_property
    def _quantisation(self) -> Quantisation:
        return read_quantisation(self._files.path.parent)

    def _gguf_weight(self, name: str) -> dict[str, Any]:
        if name not in self:
            raise self._missing(name)
        entry = self._files.entry(name)
        if (format_name := _gguf_format(entry)) is None:
            advice = "upload file[name]" if entry.type in DTYPES else "convert the file"
            raise invalid(
                f"{name} in {self.path} is {entry.type}, which is not a gguf_ format of "
                f"pack_weight; {advice}"
            )
        return {"format": format_name, "shape": entry.shape, "data": entry.data}

    def _array(self, name: str) -> Array:
        entry = self._files.entry(name)
        if entry.type not in DTYPES:
            advice = (
                "pass weight(name) to pack_weight" if _gguf_format(entry) else "convert the file"
            )
            raise invalid(f"{name} in {self.path} is {entry.type}, which no array holds; {advice}")
        array: Array = entry.data.view(DTYPES[entry.type])
        return array.reshape(entry.shape)

    def _missing(self, name: str) -> Error:
        nearest = difflib.get_close_matches(str(name), self._files.homes, cutoff=0)
        message = f"{self.path} has no tensor {name!r}; the nearest are {nearest}"
        return _MissingError(grpc.StatusCode.NOT_FOUND, message)


class _MissingError(Error, KeyError):
    """Also a KeyError, which Mapping.get relies on."""


def _gguf_format(entry: Entry) -> str | None:
    name = f"gguf_{entry.type.lower()}"
    return name if name in _wire.enum_names("WeightFormat").values() else None
