"""Where a few ops take more in Python than their rows say. No other op needs a line here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _scalars, _wire
from .._errors import invalid
from .._tensors import _arrays, _numbers
from .._tensors._arrays import Array
from . import _sampling

# The result's dtype does not depend on the width of these ops' input, if they have that argument.
DTYPE_ARGUMENTS = {"cast": "out_dtype"} | dict.fromkeys(
    ("sum", "mean", "prod", "cumsum", "cumprod", "log_softmax"), "dtype"
)

# These have no tensor for their result to be like, so a PyTorch dtype asks for a PyTorch tensor.
FACTORIES = ("full", "arange", "rand", "randn")

# An output's name in a result, and a destination's keyword, where it is not the field's.
RESULT_NAMES = {"top_token_logprobs": "top_logprobs"}
KEYWORDS = {"tokens": "out"}


def _attention_backward(options: dict[str, Any]) -> None:
    # These only shape the forward pass's results. One dict of options may serve both passes.
    for name in ("return_lse", "return_stats", "out_dtype", "batch_invariant", "float8_weights"):
        options.pop(name, None)


def _any_or_all(options: dict[str, Any]) -> None:
    # On the wire, an empty list is the same as none.
    if not _scalars.as_list(options["dim"]):
        options["noop_with_empty_dim"] = True


def _transform_or_shift(options: dict[str, Any]) -> None:
    # To PyTorch an empty list names no dimension. On the wire it would name them all.
    for name in ("s", "dim"):
        if not _scalars.as_list(options.get(name)):
            raise invalid(f"{name} is empty; name a dimension, or leave it out for them all")


# Each turns an op's keywords into its fields.
REWRITES = {
    "all": _any_or_all,
    "any": _any_or_all,
    "attention_backward": _attention_backward,
    "sample": _sampling.to_fields,
    **dict.fromkeys(("fftn", "ifftn", "fftshift", "ifftshift"), _transform_or_shift),
}


def check_float64_gemm(message: _wire.Message, options: dict[str, Any]) -> None:
    """The protocol has its factors in float32, which would spoil a float64 result."""
    for name in ("alpha", "beta"):
        if name in options:
            given, sent = _scalars.as_float(name, options[name]), getattr(message, name)
            if abs(given - sent) > 0:
                raise invalid(
                    f"{name} is {given}, which a float64 gemm would round to float32's {sent}; "
                    f"apply it with multiply instead, or pass np.float32({given})"
                )


def _as_weight_scale(name: str, value: object) -> Array:
    """Exponents in uint8 must not pass for numbers, and NVFP4's scales stay in float8."""
    array = _arrays.view(name, value)
    is_stored = array.dtype == np.uint8 or array.dtype.name == "float8_e4m3fn"
    return array if is_stored else _arrays.as_floats(name, value)


def _as_classes_or_probabilities(name: str, value: object) -> Array:
    """A list's integers must not become floats, as the scores are."""
    array = _arrays.as_array(name, value)
    is_list_of_floats = _numbers.are_plain(value) and array.dtype == _arrays.FLOAT64
    return _arrays.as_float32(name, value) if is_list_of_floats else array


# By op and field, in place of the conversion that the field's content has.
CONVERTERS: dict[tuple[str, str], Callable[[str, object], Array]] = {
    ("cross_entropy", "target"): _as_classes_or_probabilities,
    ("linear_cross_entropy", "target"): _as_classes_or_probabilities,
    ("cross_entropy_backward", "target"): _as_classes_or_probabilities,
    ("linear_cross_entropy_backward", "target"): _as_classes_or_probabilities,
    ("causal_conv1d", "has_initial_state"): _arrays.as_array,
    ("selective_scan", "has_initial_state"): _arrays.as_array,
    ("ssd_scan", "has_initial_state"): _arrays.as_array,
    ("gated_delta_rule", "has_initial_state"): _arrays.as_array,
    ("gemm", "a"): _arrays.as_factor,
    ("gemm", "b"): _arrays.as_factor,
    ("dequantize", "x"): _arrays.as_factor,
    ("sample", "logit_bias"): _arrays.as_floats,
    ("attention", "seeds"): _arrays.as_seeds,
    ("attention_backward", "seeds"): _arrays.as_seeds,
    ("sample", "seeds"): _arrays.as_uint64,
    ("sample", "offsets"): _arrays.as_uint64,
    ("pack_weight", "g_idx"): _arrays.as_int32,
    ("pack_weight", "qweight"): _arrays.as_words,
    ("pack_weight", "qzeros"): _arrays.as_words,
    ("pack_weight", "weight_packed"): _arrays.as_words,
    ("pack_weight", "weight_zero_point"): _arrays.as_words,
    ("pack_weight", "weight_global_scale"): _arrays.as_float32,
    ("pack_weight", "weight_scale_2"): _arrays.as_float32,
    ("pack_weight", "weight_scale"): _as_weight_scale,
    ("pack_weight", "weight_scale_inv"): _as_weight_scale,
}
