"""Attention that PyTorch can differentiate."""

import copy
from typing import Any, Unpack

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake

from .._client import Client
from .._errors import invalid
from .._generated._options import ForwardOptions
from .._memory._resident import ResidentTensor
from .._tensors import _gradients
from . import _clients, _custom_ops

_OPTIONS = frozenset(ForwardOptions.__annotations__)


def attention(
    client: Client,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    timeout: float | None = None,
    **options: Unpack[ForwardOptions],
) -> torch.Tensor:
    """`client.attention(...).out`, with gradients for q, k, v, sinks and bias.

    Dropout with no seed draws one from PyTorch's CPU generator, so that `torch.manual_seed`
    repeats a run and activation checkpointing recomputes the same pattern.
    """
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"attention() got an unexpected keyword argument {name!r}")
    return attend(client, q, k, v, timeout=timeout, **options)[0]


def attend(client: Client | None, q: Any, k: Any, v: Any, **settings: Any) -> Any:
    """Gives `out` and `lse`. With no client, it takes the one in use."""
    for name, value in (("q", q), ("k", k), ("v", v)):
        if not isinstance(value, torch.Tensor):
            raise invalid(f"{name} is a {type(value).__name__}; send a torch.Tensor")
    q, k, v = _custom_ops.autocast(q, k, v)
    if settings.get("dropout") and settings.get("seed") is None and settings.get("seeds") is None:
        settings["seed"] = torch.randint(2**63 - 1, (), device="cpu")
    # Before 2.12, PyTorch does not count the tracing that a backend does as compiling.
    if not (torch.compiler.is_compiling() or is_fake(q)):
        return _attend_now(client, q, k, v, settings)
    if any(isinstance(value, ResidentTensor) for value in settings.values()):  # No graph holds one.
        return torch.compiler.disable(_attend_now)(client, q, k, v, settings)
    return _custom_ops.trace(q, k, v, settings | {"client": client and client._number})


def _attend_now(client: Client | None, q: Any, k: Any, v: Any, settings: dict[str, Any]) -> Any:
    learned = {name: settings.pop(name, None) for name in _custom_ops.LEARNED}
    for name, value in settings.items():
        if _gradients.sources_among([value]):
            raise _custom_ops.gets_no_gradient(name)
    for name, value in learned.items():
        if not isinstance(value, torch.Tensor) and _gradients.sources_among([value]):
            raise invalid(f"{name} requires a gradient, which it gets only as one torch.Tensor")
    if _gradients.sources_among([q, k, v, *learned.values()]):  # Backward reads them again.
        settings = {name: _kept(value) for name, value in settings.items()}
        learned = {name: _kept(value) for name, value in learned.items()}
    return _Attention.apply(client or _clients.find(), settings, q, k, v, *learned.values())


def _kept(option: Any) -> Any:
    """A copy of an option whose changes could not be noticed."""
    if isinstance(option, np.ndarray):  # A broadcast mask stays small.
        stored = option[(*(slice(None if step else 1) for step in option.strides), ...)]
        return np.broadcast_to(stored.copy(), option.shape)
    return copy.deepcopy(option) if isinstance(option, list | tuple) else option


def _versions(arguments: dict[str, Any]) -> dict[str, int]:
    """Those of the resident tensors, whose writes are counted from now on."""
    versions = {}
    for name, value in arguments.items():
        if (tracker := _gradients.tracker_of(value)) is not None:
            _gradients.KNOWN_TO_TORCH.add(tracker)
            versions[name] = tracker.version()
    return versions


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, client: Client, settings: dict[str, Any], *tensors: Any) -> Any:
        q, k, v, sinks, bias = tensors
        settings = dict(settings, sinks=sinks, bias=bias)
        result = client.attention(q, k, v, return_lse=True, **settings)
        arguments = dict(settings, q=q, k=k, v=v, out=result.out, lse=result.lse)
        # Saved this way, a tensor that is changed before the backward pass raises an error.
        ctx.names = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
        ctx.save_for_backward(*(arguments.pop(name) for name in ctx.names))
        ctx.client, ctx.arguments, ctx.versions = client, arguments, _versions(arguments)
        ctx.set_materialize_grads(False)
        return result.out, result.lse

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dout: Any, dlse: Any) -> tuple[Any, ...]:
        if dlse is not None:
            raise invalid("backward reached attention's lse, which has no gradient; detach it")
        if dout is None:
            return (None,) * 7
        for name, _ in _versions(ctx.arguments).items() - ctx.versions.items():
            raise invalid(
                f"{name} has been written since the forward pass, whose gradient needs it"
            )
        arguments = ctx.arguments | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        *_, learns_sinks, learns_bias = ctx.needs_input_grad
        result = ctx.client.attention_backward(dout, return_dbias=learns_bias, **arguments)
        dsinks = result.dsinks.to(arguments["sinks"]) if learns_sinks else None
        dbias = result.dbias.to(arguments["bias"]) if learns_bias else None
        return None, None, result.dq, result.dk, result.dv, dsinks, dbias
