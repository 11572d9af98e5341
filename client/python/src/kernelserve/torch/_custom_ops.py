"""Attention as PyTorch's custom ops, which is how `torch.compile` and `torch.export` see it."""

from typing import Any

import torch

from .._errors import invalid
from .._scalars import as_int
from . import _clients

# The options, in the order in which both ops take them. The seed is a tensor, so that a graph can
# draw a new one at each run.
LEARNED = ("sinks", "bias")  # Those that get a gradient.
TENSORS = (
    *LEARNED,
    *("mask", "block_mask", "alibi_slopes", "prefix_lens", "kv_start", "block_table"),
    *("seed", "seeds"),
    *("cu_seqlens_q", "cu_seqlens_kv", "seqused_q", "seqused_kv", "q_scale", "k_scale", "v_scale"),
)
_TYPES = {
    **dict.fromkeys(TENSORS, "Tensor"),
    **dict.fromkeys(("layout", "align", "page_layout", "backend", "device"), "str"),
    **dict.fromkeys(("causal", "batch_invariant", "float8_weights", "warm_up"), "bool"),
    **dict.fromkeys(("scale", "softcap", "dropout", "timeout"), "float"),
    **dict.fromkeys(("chunk", "client"), "int"),
    **{"window": "int[]", "block_size": "int[]", "out_dtype": "ScalarType"},
}
OPTIONS = tuple(_TYPES)

_HALVES = (torch.float16, torch.bfloat16)


def gets_no_gradient(name: str) -> Exception:
    return invalid(f"{name} requires a gradient, but only q, k, v, sinks and bias get one")


def autocast(*tensors: Any) -> list[Any]:
    """As PyTorch casts the inputs of its own attention."""
    kind = tensors[0].device.type
    if not torch.is_autocast_enabled(kind):
        return list(tensors)
    dtype = torch.get_autocast_dtype(kind)
    return [x.to(dtype) if x.dtype in (torch.float32, *_HALVES) else x for x in tensors]


def trace(q: Any, k: Any, v: Any, settings: dict[str, Any]) -> Any:
    """`settings` are as `Client.attention` takes them."""
    options = [_as_traced(name, settings.get(name)) for name in OPTIONS]
    return torch.ops.kernelserve.attention(q, k, v, *options)


def _as_traced(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name == "seed" and isinstance(value, int):
        seed = as_int(name, value, 0, 2**64 - 1)
        return torch.tensor(seed - 2**64 if seed >= 2**63 else seed)
    if name in TENSORS:
        return torch.as_tensor(value)
    if name == "window":
        return [-1 if side is None else side for side in value]
    if name == "block_size" and isinstance(value, int):
        return [value]
    return getattr(torch, value) if name == "out_dtype" and isinstance(value, str) else value


def settings_of(options: tuple[Any, ...]) -> dict[str, Any]:
    return {name: value for name, value in zip(OPTIONS, options, strict=True) if value is not None}


def _run(op: str, tensors: tuple[Any, ...], options: tuple[Any, ...], **more: Any) -> Any:
    settings = settings_of(options) | more
    if "seed" in settings:
        settings["seed"] = int(settings["seed"]) % 2**64
    client = _clients.find(settings.pop("client", None))
    with torch.no_grad():
        return getattr(client, op)(*tensors, return_lse=True, **settings)


def _forward(q: Any, k: Any, v: Any, *options: Any) -> tuple[Any, Any]:
    result = _run("attention", (q, k, v), options)
    return result.out, result.lse


def _fake_forward(q: Any, k: Any, v: Any, *options: Any) -> tuple[Any, Any]:
    settings = settings_of(options)
    is_nz = "block_table" in settings and settings.get("page_layout") == "nz"
    channels = v.shape[2] * v.shape[4] if is_nz else v.shape[-1]
    dtype = settings.get("out_dtype", torch.bfloat16 if q.element_size() == 1 else q.dtype)
    rows = q[..., 0] if settings.get("layout") == "bhsd" else q[..., 0].transpose(-1, -2)
    out = q.new_empty((*q.shape[:-1], channels), dtype=dtype)
    return out, q.new_empty(rows.shape, dtype=torch.float32)


def _backward(*arguments: Any) -> Any:
    lse, return_dbias = arguments[5:7]
    result = _run("attention_backward", arguments[:6], arguments[7:], return_dbias=return_dbias)
    learned = (lse.new_empty(0) if x is None else x for x in (result.dsinks, result.dbias))
    return result.dq, result.dk, result.dv, *learned


def _fake_backward(*arguments: Any) -> Any:
    _, q, k, v, _, lse, return_dbias, sinks, bias = arguments[:9]
    dsinks = lse.new_empty(0 if sinks is None else lse.shape[-2])
    dbias = q.new_empty(bias.shape, dtype=bias.dtype) if return_dbias else lse.new_empty(0)
    return (*(x.new_empty(x.shape) for x in (q, k, v)), dsinks, dbias)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    tensors = inputs[: 3 + len(TENSORS)]
    for name, tensor in zip(TENSORS, tensors[3:], strict=True):
        if name not in LEARNED and tensor is not None and tensor.requires_grad:
            raise gets_no_gradient(name)
    ctx.save_for_backward(*tensors[:3], *output, *tensors[3:])
    ctx.others = inputs[len(tensors) :]
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, dout: Any, _: Any) -> tuple[Any, ...]:
    tensors, options = ctx.saved_tensors[:5], (*ctx.saved_tensors[5:], *ctx.others)
    sinks, bias = options[:2]
    learns_bias = bias is not None and ctx.needs_input_grad[4]
    backward = torch.ops.kernelserve.attention_backward
    dq, dk, dv, dsinks, dbias = backward(dout, *tensors, learns_bias, *options)
    learned = None if sinks is None else dsinks.to(sinks), dbias.to(bias) if learns_bias else None
    return dq, dk, dv, *learned, *[None] * (len(OPTIONS) - len(LEARNED))


def _under_autocast(q: Any, k: Any, v: Any, *options: Any) -> Any:
    tensors = autocast(q, k, v)
    with torch.autocast("cpu", enabled=False), torch.autocast(q.device.type, enabled=False):
        return torch.ops.kernelserve.attention(*tensors, *options)


def _define(name: str, tensors: str, outputs: int, run: Any, fake: Any, *flags: str) -> None:
    arguments = [f"Tensor {tensor}" for tensor in tensors.split()]
    arguments += [f"bool {flag}" for flag in flags]
    arguments += [f"{kind}? {option}" for option, kind in _TYPES.items()]
    _LIBRARY.define(f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * outputs)})")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"kernelserve::{name}", fake, lib=_LIBRARY)


_LIBRARY = torch.library.Library("kernelserve", "DEF")
_define("attention", "q k v", 2, _forward, _fake_forward)
_define("attention_backward", "dout q k v out lse", 5, _backward, _fake_backward, "return_dbias")
torch.library.register_autograd(
    "kernelserve::attention", _differentiate, setup_context=_save, lib=_LIBRARY
)
_LIBRARY.impl("attention", _under_autocast, "AutocastCPU")
_LIBRARY.impl("attention", _under_autocast, "AutocastCUDA")
