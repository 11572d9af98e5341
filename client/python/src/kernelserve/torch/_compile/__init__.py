"""The backend of `torch.compile`, which runs each graph as a stored program."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn import functional

from .. import _sdpa
from . import _parameters, _rewrites
from ._decompositions import decompositions
from ._graph import Graph


def backend(module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    whole = _is_fullgraph()
    results: list[int] = []  # How many of the forward graph's outputs are not for the backward one.

    def partition(joint: torch.fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        results.append(options["num_fwd_outputs"])
        _rewrites.rewrite(joint)
        return min_cut_rematerialization_partition(joint, *arguments, **options)

    _take_over_attention(module)
    compiled = aot_autograd(
        inference_compiler=lambda graph, _: Graph(graph, whole),
        fw_compiler=lambda graph, _: Graph(graph, whole, results=results[-1]),
        bw_compiler=lambda graph, _: Graph(graph, whole, is_backward=True),
        partition_fn=partition,
        decompositions=decompositions(),
    )(module, inputs)
    lasting = [i for i, value in enumerate(inputs) if _parameters.is_lasting(value)]

    def run(*arguments: Any) -> Any:
        _parameters.note(arguments[i] for i in lasting)
        return compiled(*arguments)

    return run


def _is_fullgraph() -> bool:
    try:
        return bool(InstructionTranslator.current_tx().one_graph)
    except AttributeError:  # Dynamo is not the caller.
        return False


def _take_over_attention(module: torch.fx.GraphModule) -> None:
    """Before autograd's tracing, which would turn it into one of PyTorch's kernels."""
    for part in module.modules():
        if not isinstance(part, torch.fx.GraphModule):
            continue
        for node in part.graph.nodes:
            if node.target is functional.scaled_dot_product_attention:
                inside = _sdpa.has_heads_inside(node.meta["example_value"])
                node.target, node.kwargs = _attention, {**node.kwargs, "heads_inside": inside}
            elif node.target is functional.multi_head_attention_forward:
                node.target = _multi_head_attention
        part.recompile()


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    heads_inside: bool = False,
) -> Any:
    """What `attention` lacks becomes products and a softmax, which the server runs too."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    if _sdpa.what_is_lacking(query, attn_mask) is None:
        return _sdpa.on_server(*arguments, scale, enable_gqa, heads_inside)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(
            *arguments, scale=scale, enable_gqa=enable_gqa
        )


def _multi_head_attention(*arguments: Any, **options: Any) -> Any:
    """PyTorch's function, which Dynamo does not look into, with our attention in its globals."""
    own = functional.multi_head_attention_forward
    names = own.__globals__ | {"scaled_dot_product_attention": _attention}
    names["has_torch_function"] = lambda _: False  # The tracer's mode would call the original.
    return types.FunctionType(own.__code__, names, argdefs=own.__defaults__)(*arguments, **options)
