"""Describes ops for `Client.execute` and `Client.explain`.

Each function takes the arguments of the `Client` method of its name, less `timeout`. Values are
checked when the op is run, so that a bad one fails alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ._op import Op
from ._options import (
    AppendOptions,
    AttentionOptions,
    BackwardOptions,
    GemmOptions,
    MergeOptions,
    SampleOptions,
    Tensor,
)
from ._scalars import plain

__all__ = ["append_kv", "attention", "attention_backward", "gemm", "merge_attention", "sample"]


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[AttentionOptions]) -> Op:
    rest = _known("attention", options, AttentionOptions)
    written = _take(rest, "out", "lse", "row_max", "row_sum")
    return Op("attention", {"q": q, "k": k, "v": v}, rest, written)


def attention_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    **options: Unpack[BackwardOptions],
) -> Op:
    rest = _known("attention_backward", options, BackwardOptions)
    # These only shape the forward pass's results. One dict of options may serve both passes.
    _take(rest, "return_lse", "return_stats", "out_dtype", "batch_invariant")
    written = _take(rest, "dq", "dk", "dv", "dsinks")
    operands = {"dout": dout, "q": q, "k": k, "v": v, "out": out, "lse": lse}
    return Op("attention_backward", operands, rest, written)


def append_kv(
    k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, **options: Unpack[AppendOptions]
) -> Op:
    rest = _known("append_kv", options, AppendOptions)
    return Op("append_kv", {"k": k, "v": v}, rest, {"k_cache": k_cache, "v_cache": v_cache})


def merge_attention(
    outs: Sequence[Tensor], lses: Sequence[Tensor], **options: Unpack[MergeOptions]
) -> Op:
    rest = _known("merge_attention", options, MergeOptions)
    written = _take(rest, "out", "lse")
    return Op("merge_attention", {"outs": outs, "lses": lses}, rest, written)


def gemm(a: Tensor, b: Tensor, **options: Unpack[GemmOptions]) -> Op:
    rest = _known("gemm", options, GemmOptions)
    written = _take(rest, "out")
    return Op("gemm", {"a": a, "b": b}, rest, written)


def sample(logits: Tensor, **options: Unpack[SampleOptions]) -> Op:
    rest = _known("sample", options, SampleOptions)
    written = {"tokens": rest.pop("out", None)}
    if rest.get("history_lens") is None:
        rest |= _padded_history(rest.get("history"))
    return Op("sample", {"logits": logits}, rest, written)


def _padded_history(history: object) -> dict[str, object]:
    """A list of rows of any lengths, as the protocol has it. Empty for anything else."""
    if not isinstance(history, list | tuple):
        return {}
    rows = [[] if row is None else plain(row) for row in history]
    if not rows or not all(isinstance(row, list | tuple | range) for row in rows):
        return {}
    width = max(1, *map(len, rows))
    return {
        "history": [[*row, *[0] * (width - len(row))] for row in rows],
        "history_lens": [len(row) for row in rows],
    }


def _known(op: str, options: Mapping[str, object], declared: type) -> dict[str, Any]:
    for name in options:
        if name not in declared.__annotations__:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
    return dict(options)


def _take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name, None) for name in names}
