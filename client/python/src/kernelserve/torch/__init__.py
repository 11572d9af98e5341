"""What needs PyTorch: a backend of `torch.compile`, attention, and tensors shared with a server."""

import importlib.util

import torch

from .._client import Client
from .._scalars import refusal
from . import _clients
from ._attention import attention
from ._exported import SharedTensor, shared_tensor
from ._fake_quantize import fake_quantize
from ._flash import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from ._sdpa import scaled_dot_product_attention

__all__ = [
    "SharedTensor",
    "attention",
    "fake_quantize",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "scaled_dot_product_attention",
    "shared_tensor",
    "use",
]


def use(client: Client) -> None:
    """Has `client` run what names no other: compiled graphs, and the stand-ins for attention.

    It also makes "kernelserve" a backend of `torch.compile`, and an `attn_implementation` of
    transformers.
    """
    if not isinstance(client, Client):
        raise refusal("client", client, "what kernelserve.connect returns")
    _clients.in_use = client
    # These two take seconds to import.
    from ._compile import backend

    if "kernelserve" not in torch.compiler.list_backends():
        torch._dynamo.register_backend(backend, name="kernelserve")
    if importlib.util.find_spec("transformers") is not None:
        from . import _transformers

        _transformers.register()
