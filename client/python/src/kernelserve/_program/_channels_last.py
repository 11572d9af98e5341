"""As in PyTorch, an op on images whose channels lie last gives images that lie so too."""

import re
from typing import Any

from .._memory._view import dense_strides
from .._ops._op import Op
from .._tensors import _size
from .._tensors._arrays import Shape

_OPS = re.compile(
    r"conv(_transpose)?\dd|convolution_backward|.*_pool(\dd|_backward)|interpolate(_backward)?"
)


def has_channels_last(x: Any) -> bool:
    """Of a value or a resident tensor, of [N, C, ...]."""
    view = getattr(x, "_view", x) if hasattr(x, "permute") else None
    strides: Shape = getattr(view, "strides", ())
    if len(strides) < 3 or strides[1] != 1 or x.shape[1] == 1:
        return False
    return any(size != 1 and step != 0 for size, step in zip(x.shape[2:], strides[2:], strict=True))


def channels_last_strides(op: Op, field: str, shape: Shape) -> Shape | None:
    """For a new intermediate, or None if it is to be row-major."""
    if field not in ("out", "indices") or not _OPS.fullmatch(op._name) or "roi" in op._name:
        return None
    if not any(has_channels_last(op._operands.get(name)) for name in ("input", "dout")):
        return None
    is_one_image = op._name.endswith("d") and op._name[-2] == str(len(shape) - 1)
    if is_one_image or _size.varies(shape[1:]) or 0 in shape:
        return None
    batch, *pixels, channel = dense_strides((shape[0], *shape[2:], shape[1]))
    return (batch, channel, *pixels) if shape[1] != 1 and batch != shape[1] else None
