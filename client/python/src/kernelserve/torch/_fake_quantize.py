"""Quantisation-aware training's rounding, for autograd."""

from typing import Any

import torch

from . import _clients


class _StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, dtype: Any, options: dict[str, Any]) -> Any:
        rounded = _clients.find().fake_quantize(x, dtype, **options).out
        return torch.as_tensor(rounded, device=x.device)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, None, None]:
        return gradients[0], None, None


def fake_quantize(x: torch.Tensor, dtype: Any, **options: Any) -> torch.Tensor:
    """The client's `fake_quantize`, whose gradient passes straight through to x."""
    result: torch.Tensor = _StraightThrough.apply(x, dtype, options)
    return result
