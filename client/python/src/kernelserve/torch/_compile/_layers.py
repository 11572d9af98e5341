"""Lowers matrix products and attention."""

from typing import Any

from ..._tensors._arrays import FLOAT32
from .. import _custom_ops
from ._layouts import UnsupportedError
from ._lowering import Lowering, is_tensor, lowers, strides_of


def _steps(shape: Any, strides: Any) -> list[Any]:
    """The strides that matter."""
    return [step for size, step in zip(shape, strides, strict=True) if size != 1]


def _matrix(g: Lowering, x: Any) -> Any:
    """The fast backends take rows or columns that are dense, and not repeated."""
    if x.dtype.kind in "iub":
        raise UnsupportedError("it multiplies integers")
    steps = _steps(x.shape[-2:], strides_of(x)[-2:])
    return x if 0 not in steps and (1 in steps or not steps) else g.copy(x)


def product(g: Lowering, a: Any, b: Any, **epilogue: Any) -> Any:
    return g.p.gemm(_matrix(g, a), _matrix(g, b), **epilogue)


lowers("mm bmm")(product)


@lowers("addmm baddbmm")
def _add_product(g: Lowering, c: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    if not all(isinstance(factor, int | float) for factor in (alpha, beta)):
        raise UnsupportedError("a factor varies")
    if beta == 1 and c.shape == b.shape[-1:]:
        return product(g, a, b, bias=g.dense(c), alpha=alpha)
    return product(g, a, b, c=c, alpha=alpha, beta=beta)


def _heads(g: Lowering, x: Any) -> Any:
    steps = _steps(x.shape, strides_of(x))
    return x if steps[-1:] == [1] and 0 not in steps else g.copy(x)


def _attention_options(g: Lowering, options: tuple[Any, ...]) -> dict[str, Any]:
    settings = _custom_ops.settings_of(options)
    for name in ("client", "timeout", "device"):  # See `_is_for_pytorch`.
        settings.pop(name, None)
    if "seed" in settings:  # It is new in each run.
        settings["seeds"] = settings.pop("seed").reshape(1)
    for name in ("sinks", "alibi_slopes", "q_scale", "k_scale", "v_scale"):
        if is_tensor(settings.get(name)):
            settings[name] = g.cast(settings[name], FLOAT32)
    return settings


@lowers("attention", "kernelserve")
def _attention(g: Lowering, *arguments: Any) -> Any:
    tensors = [_heads(g, x) for x in arguments[:3]]
    return tuple(g.p.attention(*tensors, return_lse=True, **_attention_options(g, arguments[3:])))


@lowers("attention_backward", "kernelserve")
def _attention_backward(g: Lowering, *arguments: Any) -> Any:
    tensors = [*(_heads(g, x) for x in arguments[:5]), g.dense(arguments[5])]
    return_dbias, options = arguments[6], _attention_options(g, arguments[7:])
    dq, dk, dv, *learned = g.p.attention_backward(*tensors, return_dbias=return_dbias, **options)

    def absent() -> Any:
        return g.full(0, tensors[-1].dtype, (0,))

    dsinks = learned[0] if "sinks" in options else absent
    return dq, dk, dv, dsinks, learned[-1] if return_dbias else absent
