"""The forms that PyTorch and torchvision allow for arguments of the ops on images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._tensors import _arrays

Arguments = dict[str, Any]


def _padding_by_name(_: Arguments, options: Arguments) -> None:
    if isinstance(options["padding"], str):
        options["padding_rule"] = options.pop("padding")


def _mode_with_hyphen(_: Arguments, options: Arguments) -> None:
    if isinstance(options["mode"], str):
        options["mode"] = options["mode"].replace("-", "_")


def _sizes_that_stay(operands: Arguments, options: Arguments) -> None:
    """None stands for the input's size."""
    sizes, images = options["output_size"], operands["input"]
    if isinstance(sizes, list | tuple) and any(size is None for size in sizes):
        shape = images.shape if hasattr(images, "shape") else np.shape(images)
        if len(shape) >= len(sizes):
            pairs = zip(sizes, shape[-len(sizes) :], strict=True)
            options["output_size"] = [own if size is None else size for size, own in pairs]


def _boxes_of_each_image(operands: Arguments, _: Arguments) -> None:
    """A list with an array [L, 4] for each image."""
    given = operands["boxes"]
    if not isinstance(given, list | tuple) or not given:
        return
    are_arrays = all(isinstance(boxes, np.ndarray) or _arrays.is_torch(boxes) for boxes in given)
    if are_arrays and all(boxes.shape[1:] == (4,) for boxes in given):
        parts = [_arrays.view("boxes", boxes).astype(np.float64) for boxes in given]
        rows = np.concatenate([np.insert(part, 0, i, axis=1) for i, part in enumerate(parts)])
        is_wide = _arrays.view("boxes", given[0]).dtype == np.float64
        operands["boxes"] = rows if is_wide else rows.astype(np.float32)


# Each changes an op's required inputs, or its other arguments, into its fields.
IMAGE_REWRITES: dict[str, Callable[[Arguments, Arguments], None]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution_backward"), _padding_by_name),
    **dict.fromkeys(("interpolate", "interpolate_backward"), _mode_with_hyphen),
    **{f"adaptive_{kind}_pool{n}d": _sizes_that_stay for kind in ("avg", "max") for n in "123"},
    **{
        f"roi_{kind}{end}": _boxes_of_each_image
        for kind in ("align", "pool")
        for end in ("", "_backward")
    },
}
