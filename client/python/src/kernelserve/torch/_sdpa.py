"""A stand-in for PyTorch's `scaled_dot_product_attention`."""

import warnings
from typing import Any

import torch

from .._errors import invalid
from ._attention import attend
from ._custom_ops import autocast


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As PyTorch's, on the client in use. What the server lacks runs here, with a warning."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    if (lacking := what_is_lacking(query)) is not None:
        warn_of(lacking)
        local = torch.nn.functional.scaled_dot_product_attention
        return local(*arguments, scale=scale, enable_gqa=enable_gqa)
    return on_server(*arguments, scale, enable_gqa, has_heads_inside(query))


def what_is_lacking(query: torch.Tensor) -> str | None:
    return "float64 attention" if query.dtype == torch.float64 else None


def warn_of(lacking: str) -> None:
    if not torch.compiler.is_compiling():  # A warning would break the graph.
        warnings.warn(f"kernelserve has no {lacking}, so PyTorch runs this one", stacklevel=3)


def has_heads_inside(x: torch.Tensor) -> bool:
    """Whether [..., heads, tokens, channels] lies as [..., tokens, heads, channels]."""
    return bool(x.ndim > 2 and x.stride(-3) < x.stride(-2))


def on_server(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    heads_inside: bool,
    **options: Any,
) -> torch.Tensor:
    """`heads_inside` is for the result. `options` are any more of `attention`'s."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise invalid("query, key and value each need 2 dimensions or more")
    rank = max(query.ndim, key.ndim, value.ndim)
    q, k, v = (x[(None,) * (max(rank, 4) - x.ndim)] for x in autocast(query, key, value))
    if enable_gqa and k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    *batch, kv_heads = torch.broadcast_shapes(k.shape[:-2], v.shape[:-2], (*q.shape[:-3], 1))
    heads = q.shape[-3] if enable_gqa else torch.broadcast_shapes(q.shape[-3], kv_heads)[0]

    def batched(x: torch.Tensor, its_heads: int) -> torch.Tensor:
        return x.expand(*batch, its_heads, -1, -1).flatten(0, -4)

    q, k, v = batched(q, heads), batched(k, kv_heads), batched(v, kv_heads)
    if attn_mask is not None:
        mask = attn_mask[(None,) * (len(batch) + 3 - attn_mask.ndim)]
        name = "mask" if mask.dtype == torch.bool else "bias"
        options[name] = mask if len(batch) == 1 else batched(mask, -1)
    if is_causal:
        options |= {"causal": True, "align": "top_left"}
    options |= {"scale": scale, "dropout": dropout_p or None}
    if heads_inside:
        out = attend(None, *(x.transpose(1, 2) for x in (q, k, v)), **options)[0].transpose(1, 2)
    else:
        out = attend(None, q, k, v, layout="bhsd", **options)[0]
    return out.unflatten(0, batch)[(0,) * (4 - rank)] if rank != 4 else out
