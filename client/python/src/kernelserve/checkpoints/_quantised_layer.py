"""Works out `pack_weight`'s keywords from a layer's tensors and its model's config.

client/kernelctl/files/quantised_layer.cc follows the same rules.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error, invalid
from .._tensors._arrays import Array, Shape
from ._model_config import Quantisation

# What a layer may hold that is no part of its matrix.
NOT_PACKED = {
    *("bias", "shape", "row_offsets", "activation_scale", "input_scale_ub", "input_global_scale"),
    *(f"{side}_{part}" for side in ("input", "output") for part in ("scale", "zero_point")),
    *(f"{cache}_scale" for cache in ("q", "k", "v", "kv")),
}

# Each format's tensors: those that it needs, and those that it may have.
_TENSORS = {
    "gptq": ("qweight qzeros scales", "g_idx"),
    "awq": ("qweight qzeros scales", ""),
    "nf4": ("weight absmax", "quant_map nested_absmax nested_quant_map"),
    "mxfp4": ("", "blocks scales weight_packed weight_scale"),
    "nvfp4": ("weight_scale", "weight_packed weight_global_scale weight weight_scale_2"),
    "int8": ("weight weight_scale", "weight_zero_point g_idx"),
    "fp8": ("weight", "weight_scale weight_scale_inv g_idx"),
    "int4": ("weight_packed weight_scale", "qzeros g_idx"),
    "sparse_2_4": ("compressed bitmask", "weight_scale"),
}

# The formats that we read of each quant_method.
_FORMATS = {
    "gptq": {"gptq"},
    "awq": {"awq"},
    "bitsandbytes": {"nf4"},
    "mxfp4": {"mxfp4"},
    **{method: {"fp8"} for method in ("fp8", "fbgemm-fp8")},
    "modelopt": {"fp8", "nvfp4"},
    "compressed-tensors": {"int4", "int8", "fp8", "mxfp4", "nvfp4", "sparse_2_4"},
}
_BYTES = ("int8", "fp8")
_LAYOUTS = {"gptq": (None, "gptq", "gptq_v2"), "awq": (None, "gemm")}

# Tensors that give away a format that we do not read.
_UNREAD = {
    "SCB": "bitsandbytes' LLM.int8",
    "scale_packed": "marlin-24",
}


class Layer:
    def __init__(
        self, label: str, parts: dict[str, Array], config: Quantisation, lost_shard: Path | None
    ) -> None:
        """`parts` are its tensors by their short names."""
        self._label, self._config, self._lost_shard = label, config, lost_shard
        self.tensors = {name.removeprefix("weight."): part for name, part in parts.items()}
        for name in self.tensors.keys() & _UNREAD:
            raise self._unread(f"is {_UNREAD[name]}")
        self._stated_shape = self.tensors.pop("weight_shape", None)
        self._state = self._take_bitsandbytes_state()
        self._rename()
        self._format = self._find_format()
        if self._format is not None or "qweight" in self.tensors:
            self._check_config()

    def keywords(self) -> dict[str, Any]:
        """For a caller who gives the format and the shape, and perhaps options."""
        saved_with = self._options() if self._config.method and self._format else {}
        return (
            self.tensors | self._nf4_options() | ({"saved_with": saved_with} if saved_with else {})
        )

    def all_keywords(self) -> dict[str, Any]:
        method = self._config.method
        if self._format is None:
            raise self._refusal(
                f"has {sorted(self.tensors)}, which is no quantised format that can be told from "
                "its tensors; upload file[name], or give pack_weight the format and layer(name)"
            )
        if method is not None and method not in _FORMATS:
            raise self._unread(f"has quant_method {method}")
        if self._format == "gptq" and method is None:
            raise self._refusal(
                "is GPTQ, but no config beside it says which checkpoint_format; "
                "give pack_weight that and layer(name)"
            )
        needed, optional = (names.split() for names in _TENSORS[self._format])
        for name in sorted(self.tensors.keys() - {*needed, *optional}):
            raise self._refusal(f"has {name}, which {self._format} cannot apply")
        for name in needed:
            self._tensor(name)
        described = {"format": self._format, "shape": self._shape()}
        defaults = {"checkpoint_format": "gptq"} if self._format == "gptq" else {}
        return described | defaults | self._options() | self._nf4_options() | self.tensors

    def _take_bitsandbytes_state(self) -> dict[str, Any] | None:
        for kind in ("nf4", "fp4"):  # They differ only in quant_map.
            name = f"quant_state.bitsandbytes__{kind}"
            if name not in self.tensors:
                continue
            try:
                state = dict(json.loads(self.tensors.pop(name).tobytes()))
                state["shape"] = tuple(state["shape"])
            except (ValueError, TypeError, KeyError):
                raise self._refusal(f"has a damaged weight.{name}") from None
            if kind == "fp4":
                self._tensor("quant_map")
            # With quant_storage, the same bytes are saved as a wider type.
            self.tensors["weight"] = self._tensor("weight").ravel().view(np.uint8)[:, None]
            return state
        return None

    def _nf4_options(self) -> dict[str, Any]:
        names = ("blocksize", "nested_blocksize", "nested_offset")
        return {name: value for name, value in (self._state or {}).items() if name in names}

    def _rename(self) -> None:
        tensors = self.tensors
        zeros, order = tensors.pop("weight_zero_point", None), tensors.pop("weight_g_idx", None)
        if zeros is not None and zeros.dtype == np.int32 and "weight_packed" in tensors:
            tensors["qzeros"] = zeros
        elif zeros is not None and any(zeros.tobytes()):
            if "weight" not in tensors or tensors["weight"].dtype != np.int8:
                raise self._refusal("has weight_zero_point, which this format cannot apply")
            tensors["weight_zero_point"] = zeros
        if order is not None and len(np.unique(order)) > 1:  # Unused, it is all -1.
            tensors["g_idx"] = order
        if "weight_scale_inv" in tensors and tensors["weight_scale_inv"].ndim < 2:
            tensors.setdefault("weight_scale", tensors.pop("weight_scale_inv"))
        for name in ("scales", "weight_scale", "weight_scale_inv"):
            scale = tensors.get(name)
            if scale is not None and scale.dtype.name == "float8_e8m0fnu":  # MXFP4 takes exponents.
                is_fp8 = "weight" in tensors
                tensors[name] = scale.astype(np.float32) if is_fp8 else scale.view(np.uint8)

    def _find_format(self) -> str | None:
        tensors = self.tensors
        if "qweight" in tensors and "scales" in tensors:
            columns, n = self._sides("qweight")[-1], self._sides("scales")[-1]
            return {n: "gptq", n / 8: "awq"}.get(columns)
        if self._state is not None:
            return "nf4"
        if tensors.keys() & {"weight_global_scale", "weight_scale_2"}:
            return "nvfp4"
        if "blocks" in tensors:
            return "mxfp4"
        if "bitmask" in tensors:
            return "sparse_2_4"
        if "weight_packed" in tensors:
            return "mxfp4" if tensors["weight_packed"].dtype == np.uint8 else "int4"
        if "weight" not in tensors or not tensors.keys() & {"weight_scale", "weight_scale_inv"}:
            return None
        formats = {"int8": "int8", "float8_e4m3fn": "fp8", "float8_e5m2": "fp8"}
        return formats.get(tensors["weight"].dtype.name)

    def _check_config(self) -> None:
        config, method = self._config, self._config.method
        if config.unread is not None:
            raise self._unread(f"has {config.unread} in its config")
        if config.layout not in _LAYOUTS.get(method or "", (None,)):
            raise self._unread(f"is {method} in the format {config.layout}")
        if method in _FORMATS and self._format not in _FORMATS[method]:
            raise self._unread(f"has quant_method {method} with tensors {self._summary()}")
        # Other methods use GPTQ's names for other layouts.
        if method not in (None, *_FORMATS) and "qweight" in self.tensors:
            raise self._unread(f"has quant_method {method}")
        if self._format == "fp8":
            self._check_blocks()
        if self._format != "awq" and "g_idx" not in self.tensors and self._groups() > 1:
            if config.act_order:
                raise self._refusal("is in act-order by its config, but has no g_idx")
            if config.act_order is None and self._lost_shard is not None:
                raise self._refusal(f"may have a g_idx in {self._lost_shard}, which is missing")

    def _check_blocks(self) -> None:
        scale = self.tensors.get("weight_scale_inv", self.tensors.get("weight_scale"))
        assert scale is not None
        sides = self._sides("weight")[-2:]
        if scale.dtype == np.uint8:
            if "weight_scale" not in self.tensors or scale.shape[-2:] != (sides[0], sides[1] / 32):
                raise self._unread("has exponents as scales, but not as MXFP8 has them")
            return
        if scale.ndim < 2 or scale.shape[-2:] in ((1, 1), (sides[0], 1)):
            return
        for block in self._config.blocks - {(128, 128)}:
            grid = tuple(-(-side // size) for side, size in zip(sides, block, strict=False))
            if grid == scale.shape[-2:]:
                raise self._unread(f"has scales for blocks of {list(block)}")

    def _options(self) -> dict[str, Any]:
        if self._groups() == 0:
            return {}
        options: dict[str, Any] = {} if self._format in _BYTES else {"bits": self._bits()}
        if self._format == "gptq" and self._config.layout is not None:
            options["checkpoint_format"] = self._config.layout
        stated, groups, k = self._config.group_sizes, self._groups(), self._shape()[-1]
        fitting = sorted(size for size in stated if groups == (1 if size == -1 else -(-k // size)))
        if len(fitting) == 1:
            options["group_size"] = fitting[0]
        elif stated and not (fitting and groups == 1) and "g_idx" not in self.tensors:
            raise self._refusal(
                f"has {groups} groups in {k} inputs, which does not settle group_size among its "
                f"config's {sorted(stated)}"
            )
        return options

    def _bits(self) -> int:
        """The one width that the config allows, and that gives the tensors their shapes."""
        readable = {"gptq": {2, 3, 4, 8}, "awq": {4}, "int4": {4, 8}}[self._format or ""]
        widths = self._config.bits or readable
        if self._format != "int4":
            fields, words = self._sides("scales")[-1], self._sides("qzeros")[-1]
        elif self._stated_shape is not None:
            fields, words = self._read_stated_shape()[-1], self._sides("weight_packed")[-1]
        else:
            fields, words, widths = 0, 0, self._config.bits or {4}
        fitting: set[int] = {bits for bits in widths if -(-fields * bits // 32) == words}
        if len(fitting) != 1:
            raise self._refusal(
                f"has tensors {self._summary()}, which does not settle bits among {sorted(widths)}"
            )
        if not fitting <= readable:
            raise self._unread(f"has {min(fitting)} bits")
        return min(fitting)

    def _groups(self) -> int:
        """In a row, or 0 if the layer takes no group_size."""
        if self._format in ("gptq", "awq"):
            return self._sides("scales")[-2]
        if self._format == "int4":
            return int((1, *self._tensor("weight_scale").shape)[-1])
        scale = self.tensors.get("weight_scale")
        if self._format not in _BYTES or scale is None or scale.dtype == np.uint8:
            return 0
        for_each_row = scale.shape[:-1] == self._sides("weight")[:-1] and not self._config.blocks
        return int(scale.shape[-1]) if for_each_row and scale.shape[-1] > 1 else 0

    def _shape(self) -> Shape:
        if self._state is not None:
            return tuple(self._state["shape"])
        if self._stated_shape is not None:
            return self._read_stated_shape()
        if self._format in ("gptq", "awq"):
            *experts, _, n = self._sides("scales")
            if "g_idx" in self.tensors:
                return *experts, n, int((1, *self.tensors["g_idx"].shape)[-1])
            rows = self._sides("qweight")[-2]
            return *experts, n, rows if self._format == "awq" else rows * 32 // self._bits()
        if self._format == "int4":
            name, each = "weight_packed", 32 // self._bits()
        elif self._format == "nvfp4":
            name, each = "weight_scale", 16
        elif self._format == "mxfp4":
            name, each = ("scales", 32) if "blocks" in self.tensors else ("weight_packed", 2)
        else:
            name, each = ("compressed", 2) if self._format == "sparse_2_4" else ("weight", 1)
        *rows_of, columns = self._sides(name)
        return *rows_of, columns * each

    def _read_stated_shape(self) -> Shape:
        stated = np.asarray(self._stated_shape)
        if stated.dtype.kind not in "iu" or stated.shape not in ((2,), (3,)):
            raise self._refusal("has a weight_shape that is not 2 integers, or 3")
        return tuple(stated.tolist())

    def _tensor(self, name: str) -> Array:
        if name not in self.tensors:
            raise self._refusal(f"has no {name}")
        return self.tensors[name]

    def _sides(self, name: str) -> Shape:
        tensor = self._tensor(name)
        if tensor.ndim < 2 or tensor.size == 0:
            raise self._refusal(f"has a {name} of shape {list(tensor.shape)}, which is no matrix")
        return tensor.shape

    def _summary(self) -> str:
        return ", ".join(f"{name} {t.dtype} {list(t.shape)}" for name, t in self.tensors.items())

    def _refusal(self, fault: str) -> Error:
        return invalid(f"{self._label} {fault}")

    def _unread(self, fact: str) -> Error:
        return self._refusal(f"{fact}, which kernelserve does not read")


def stack_experts(label: str, experts: list[dict[str, Any]]) -> dict[str, Any]:
    """The keywords of one weight, from those of each of its matrices."""

    def kind(keywords: dict[str, Any]) -> dict[str, Any]:
        return {
            name: (value.dtype, value.shape) if isinstance(value, np.ndarray) else value
            for name, value in keywords.items()
        }

    first = experts[0]
    for number, expert in enumerate(experts):
        if kind(expert) != kind(first):
            raise invalid(f"{label}: expert {number} is not quantised as expert 0 is")
    stacked = first | {"shape": (len(experts), *first["shape"])}
    for name, value in first.items():
        if isinstance(value, np.ndarray):
            tensors = np.stack([expert[name] for expert in experts])
            stacked[name] = tensors.ravel() if value.shape == (1,) else tensors
    return stacked
