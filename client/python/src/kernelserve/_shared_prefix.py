"""Attention over a prefix that many sequences share."""

from typing import Any

from ._client import Client
from ._errors import Error, invalid
from ._memory._resident import ResidentTensor
from ._ops._types import Tensor
from ._program._builder import ProgramBuilder

# The options of `attention` that apply to both parts, and those for only a sequence's own keys.
_COMMON = {"scale", "softcap", "page_layout", "out_dtype", "q_scale", "k_scale", "v_scale"}
_OWN = {"causal", "sinks", "seqused_kv", "block_table", "layout", "cu_seqlens_q", "cu_seqlens_kv"}


def shared_prefix_attention(
    on: Client | ProgramBuilder,
    q: Tensor,
    prefix_k: Tensor,
    prefix_v: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prefix_block_table: Tensor = None,
    prefix_seqused: Tensor = None,
    **options: Any,
) -> Tensor:
    """Attention over a prefix and then each sequence's own `k` and `v`, reading the prefix once.

    The prefix is [G, keys, Hkv, D], and each of the G is shared by B / G consecutive sequences.
    With `prefix_block_table` [G, pages] and `prefix_seqused` [G] it is a pool of pages, which may
    be that of `k` and `v`. It gives an array on a client, and a `Value` on a program builder.
    """
    for name in sorted(options.keys() - _COMMON - _OWN):
        raise invalid(f"shared_prefix_attention does not take {name}")
    if (layout := options.get("layout") or "bshd") not in ("bshd", "thd"):
        raise invalid(f"layout is {layout!r}; send 'bshd' or 'thd'")
    p, inputs = on.program() if isinstance(on, Client) else on, {}
    if p is not on and not isinstance(q, ResidentTensor):  # The result is of its inputs' kind.
        inputs["q"], q = q, p.input("q", q.shape, q.dtype)
    own = p.attention(q, k, v, return_lse=True, **options)
    *tokens, heads, channels = q.shape
    groups = (prefix_k if prefix_block_table is None else prefix_block_table).shape[0]
    if groups != 1 and (layout == "thd" or not groups or tokens[0] % groups):
        wanted = (
            "1 in thd" if layout == "thd" else f"a number that divides the {tokens[0]} sequences"
        )
        raise invalid(f"there are {groups} prefixes; send {wanted}")

    # All the queries of a group are one sequence to its prefix.
    try:
        queries = q.reshape(groups, -1, heads, channels)
    except Error:
        queries = p.cast(q, q.dtype).reshape(groups, -1, heads, channels)
    shared = p.attention(
        queries,
        prefix_k,
        prefix_v,
        block_table=prefix_block_table,
        seqused_kv=prefix_seqused,
        return_lse=True,
        **{name: options[name] for name in options.keys() & _COMMON},
    )
    if layout == "thd":
        lse = shared.lse[0]
    else:
        lse = shared.lse.reshape(groups, heads, -1, tokens[1]).transpose(1, 2)
        lse = lse[0] if groups == 1 else p.cast(lse, "float32").reshape(own.lse.shape)
    out = p.merge_attention([shared.out.reshape(own.out.shape), own.out], [lse, own.lse]).out
    if p is on:
        return out
    return p.run_once({"out": out}, inputs)["out"]
