"""Stand-ins for flash-attention's three main functions, on the client in use."""

import math
from typing import Any

import torch

from .._errors import invalid
from .._memory._resident import ResidentTensor
from . import _clients
from ._attention import attend


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """q is [B, Sq, Hq, D], and k and v are [B, Skv, Hkv, D]."""
    options = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _train(q, k, v, dropout_p, deterministic, return_attn_probs, options)


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
) -> Any:
    """For sequences that lie end to end. The server has no need of the longest lengths."""
    options = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= {"layout": "thd", "cu_seqlens_q": cu_seqlens_q}
    if block_table is None:
        options["cu_seqlens_kv"] = cu_seqlens_k
    else:
        options |= {"block_table": block_table, "seqused_kv": cu_seqlens_k.diff()}
    return _train(q, k, v, dropout_p, deterministic, return_attn_probs, options)


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: Any,
    v_cache: Any,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v after `cache_seqlens` tokens, and attends to them all. It has no gradient.

    The caches may be resident or shared tensors, which saves copying them at each call.
    """
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise invalid("k goes with v, and rotary_cos with rotary_sin; send both or neither")
    if (k is not None and cache_seqlens is None) or (k is None and rotary_cos is not None):
        raise invalid("k needs cache_seqlens, and rotary_cos needs k")
    if block_table is not None and cache_batch_idx is not None:
        raise invalid("block_table and cache_batch_idx are both set; send one")
    client, (batch, queries) = _clients.find(), q.shape[:2]

    def up_to(count: int) -> torch.Tensor:
        return torch.arange(count, dtype=torch.int32, device=q.device)

    table = block_table
    if table is None:  # A dense cache is a pool with one page for each sequence.
        table = (up_to(batch) if cache_batch_idx is None else cache_batch_idx)[:, None]
    room = table.shape[1] * k_cache.shape[1]
    lengths = torch.as_tensor(room if cache_seqlens is None else cache_seqlens, device=q.device)
    lengths = lengths.int().expand(batch)
    if k is not None:
        if rotary_cos is not None:
            rotary: Any = {"cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved}
            # Queries that see every key all take the first new position.
            step = int(causal or tuple(window_size) != (-1, -1))
            q = client.rope(q, lengths[:, None] + step * up_to(queries), **rotary).out
            k = client.rope(k, lengths[:, None] + up_to(k.shape[1]), **rotary).out
        if isinstance(k_cache, ResidentTensor):
            client.append_kv(k_cache, v_cache, k, v, seqused_kv=lengths, block_table=table)
        else:
            _append((k_cache, v_cache), (k, v), lengths[:, None] + up_to(k.shape[1]), table)
        lengths = lengths + k.shape[1]
    options = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    if cache_leftpad is not None:
        options["kv_start"] = cache_leftpad.minimum(lengths)
    options |= {"block_table": table, "seqused_kv": lengths, "return_lse": return_softmax_lse}
    result = client.attention(q, k_cache, v_cache, **options)
    return (result.out, _flash_lse(result.lse)) if return_softmax_lse else result.out


def _append(
    caches: tuple[Any, Any], news: tuple[Any, Any], positions: torch.Tensor, table: torch.Tensor
) -> None:
    """To PyTorch's own tensors. On a GPU, its check of an index would end the process's context."""
    count, size = caches[0].shape[:2]
    if ((positions < 0) | (positions >= table.shape[1] * size)).any():
        raise invalid("cache_seqlens leaves no room in the cache for k and v")
    pages = table.gather(1, positions.long() // size)
    if ((pages < 0) | (pages >= count)).any():
        raise invalid(f"block_table or cache_batch_idx has an entry outside the cache's {count}")
    for cache, new in zip(caches, news, strict=True):
        cache[pages, positions % size] = new


def _scores(
    scale: float | None, causal: bool, window: tuple[int, int], softcap: float, slopes: Any
) -> dict[str, Any]:
    sides = tuple(max(side, -1) for side in window)
    options = {"window": None if sides == (-1, -1) else sides, "softcap": softcap or None}
    return options | {"scale": scale, "causal": causal, "alibi_slopes": slopes}


def _train(
    q: Any,
    k: Any,
    v: Any,
    dropout: float,
    deterministic: bool,
    return_attn_probs: bool,
    options: dict[str, Any],
) -> Any:
    if return_attn_probs and dropout:
        raise invalid("return_attn_probs is set with dropout, but the server keeps no weights")
    if deterministic and q.is_cuda:  # cuDNN's backward pass adds in any order.
        options["backend"] = "flash"
    out, lse = attend(None, q, k, v, dropout=dropout or None, **options)
    return (out, _flash_lse(lse), q.new_empty(0)) if return_attn_probs else out


def _flash_lse(lse: torch.Tensor) -> torch.Tensor:
    """flash-attention gives a row with no key +inf."""
    return lse.masked_fill(lse == -math.inf, math.inf)
