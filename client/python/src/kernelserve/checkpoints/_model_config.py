"""What the files beside a model's weights say about how it was quantised."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import invalid
from ._model_files import read_json

# Where AutoGPTQ and GPTQModel, early AutoAWQ, and ModelOpt save their settings.
_SIDE_FILES = ("quantize_config.json", "quant_config.json", "hf_quant_config.json")

_MODELOPT_ALGORITHMS = (None, "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "MIXED_PRECISION")

# AutoRound writes other libraries' layouts.
_AUTO_ROUND = {"auto_round:auto_gptq": ("gptq", "gptq"), "auto_round:auto_awq": ("awq", "gemm")}


@dataclass
class Quantisation:
    """A config may set some layers apart, so the sets hold every value that it gives to any."""

    method: str | None = None
    layout: str | None = None  # Such as gptq_v2 or gemv.
    bits: set[int] = field(default_factory=set)
    group_sizes: set[int] = field(default_factory=set)  # -1 is a whole row.
    blocks: set[tuple[int, ...]] = field(default_factory=set)
    act_order: bool | None = None
    unread: str | None = None  # A setting that changes the weights in a way that we do not.


def read_config(folder: Path) -> dict[str, Any]:
    """config.json, with settings from a file of their own as its quantization_config."""
    config = _read_if_there(folder / "config.json")
    if not config.get("quantization_config"):
        for _, section in _sections(folder, config):
            return config | {"quantization_config": section}
    return config


def read_quantisation(folder: Path) -> Quantisation:
    found = Quantisation()
    for name, section in _sections(folder, _read_if_there(folder / "config.json")):
        try:
            _add(found, name, section)
        except (AttributeError, TypeError, ValueError) as error:
            raise invalid(f"{folder / name} has unclear quantisation settings: {error}") from None
    return found


def _read_if_there(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() or path.is_symlink() else {}


def _sections(folder: Path, config: dict[str, Any]) -> list[tuple[str, Any]]:
    text = config.get("text_config")
    holders = [config, text] if isinstance(text, dict) else [config]
    keys = ("quantization_config", "compression_config")
    sections = [("config.json", holder.get(key)) for holder in holders for key in keys]
    sections += [(name, _read_if_there(folder / name)) for name in _SIDE_FILES]
    return [(name, section) for name, section in sections if section]


def _add(found: Quantisation, file: str, section: dict[str, Any]) -> None:
    if file == "hf_quant_config.json":
        section = {"quant_method": "modelopt", **section.get("quantization", section)}
    method = section.get("quant_method") or section.get("method")
    if method is None and "w_bit" in section:
        method = "awq"
    elif method is None and file == "quantize_config.json":
        method = "gptq"
    method = method and method.lower().replace("_", "-")
    layouts: list[Any] = []
    if method == "auto-round" and section.get("packing_format") in _AUTO_ROUND:
        method, layout = _AUTO_ROUND[section["packing_format"]]
        layouts.append(layout)
    elif method in ("gptq", "awq"):
        layouts += [section.get("checkpoint_format"), section.get("format")]
        layouts.append(section.get("version") if method == "awq" else None)
        layouts.append("marlin" if section.get("is_marlin_format") else None)
        layouts.append("llm-awq" if section.get("backend") == "llm-awq" else None)
    found.method = _agreed("quant_method", found.method, method)
    for layout in filter(None, layouts):
        found.layout = _agreed("the format", found.layout, layout.lower())

    if section.get("desc_act") is not None:
        found.act_order = found.act_order or bool(section["desc_act"])
    if section.get("weight_scale_semantics"):  # GPTQModel's FP8 scales divide.
        found.unread = "weight_scale_semantics"
    if section.get("rotation"):
        found.unread = "rotation"
    if section.get("quant_algo") not in _MODELOPT_ALGORITHMS:
        found.unread = f"quant_algo {section['quant_algo']}"

    # compressed-tensors has a scheme for each group of layers. The others have exceptions.
    groups = (section.get("config_groups") or {}).values()
    schemes = [group["weights"] for group in groups if group.get("weights")]
    if schemes:
        found.act_order = all(s.get("actorder") in ("group", "dynamic", True) for s in schemes)
    for scheme in schemes:
        _add_sizes(found, {**scheme, "group_size": scheme.get("group_size") or -1})
    exceptions = section.get("dynamic") or section.get("extra_config") or {}
    for scheme in (section, *exceptions.values()):
        _add_sizes(found, scheme or {})


def _add_sizes(found: Quantisation, scheme: dict[str, Any]) -> None:
    def numbers(*keys: str) -> set[int]:
        return {_whole(key, scheme[key]) for key in keys if scheme.get(key) is not None}

    found.bits |= numbers("bits", "w_bit", "num_bits")
    found.group_sizes |= numbers("group_size", "q_group_size")
    for key in ("weight_block_size", "block_structure"):
        if block := scheme.get(key):
            sides = map(int, block.split("x")) if isinstance(block, str) else block
            found.blocks.add(tuple(_whole(key, side) for side in sides))


def _whole(key: str, value: Any) -> int:
    if type(value) not in (int, float) or value % 1 != 0 or (value < 1 and value != -1):
        raise ValueError(f"{key} is {value!r}")
    return int(value)


def _agreed(what: str, known: str | None, given: str | None) -> str | None:
    if known and given and known != given:
        raise ValueError(f"{what} is given as both {known} and {given}")
    return known or given
