"""Foresees an op's outputs, so that room can be made for them in shared memory."""

import numpy as np

from . import _wire
from ._arrays import BFLOAT16, DTYPES, FLOAT32, INT32, DType, Shape

Specs = dict[str, tuple[DType, Shape]]


def output_specs(name: str, op: _wire.Message) -> Specs:
    """Empty where the inputs' shapes make no sense: the server then says what is wrong."""
    try:
        return _SPECS[name](op)
    except (IndexError, ValueError):
        return {}


def _like(tensor: _wire.Message) -> tuple[DType, Shape]:
    return DTYPES[tensor.dtype], tuple(tensor.shape)


def _attention(op: _wire.Message) -> Specs:
    dtype, q = _like(op.q)
    v = tuple(op.v.shape)
    in_runs = _wire.enum_name("PageLayout", op.page_layout) == "nz"
    dtype = DTYPES.get(op.out_dtype, BFLOAT16 if dtype.itemsize == 1 else dtype)
    specs = {"out": (dtype, (*q[:-1], v[-1] * v[2] if in_runs else v[-1]))}
    heads_first = _wire.enum_name("Layout", op.layout) == "bhsd"
    stats = FLOAT32, q[:-1] if heads_first else (*q[:-3], q[-2], q[-3])
    if op.return_lse:
        specs["lse"] = stats
    if op.return_stats:
        specs["row_max"] = specs["row_sum"] = stats
    return specs


def _attention_backward(op: _wire.Message) -> Specs:
    return {f"d{x}": _like(getattr(op, x)) for x in ("q", "k", "v", "sinks") if op.HasField(x)}


def _append_kv(_: _wire.Message) -> Specs:
    return {}


def _merge_attention(op: _wire.Message) -> Specs:
    return {"out": _like(op.outs[0]), "lse": _like(op.lses[0])}


def _gemm(op: _wire.Message) -> Specs:
    (dtype, a), (_, b) = _like(op.a), _like(op.b)
    rows, columns = a[-1 if op.trans_a else -2], b[-2 if op.trans_b else -1]
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), rows, columns)
    return {"out": (DTYPES.get(op.out_dtype, dtype), shape)}


def _sample(op: _wire.Message) -> Specs:
    rows, positions = op.logits.shape[0], tuple(op.logits.shape[:-1])
    specs = {"tokens": (INT32, positions), "logprobs": (FLOAT32, positions)}
    if 0 < op.top_logprobs <= op.logits.shape[-1]:
        top = (*positions, op.top_logprobs)
        specs |= {"top_tokens": (INT32, top), "top_token_logprobs": (FLOAT32, top)}
    if op.HasField("draft_tokens"):
        specs["num_accepted"] = INT32, (rows,)
    return specs


_SPECS = {
    "attention": _attention,
    "attention_backward": _attention_backward,
    "append_kv": _append_kv,
    "merge_attention": _merge_attention,
    "gemm": _gemm,
    "sample": _sample,
}
