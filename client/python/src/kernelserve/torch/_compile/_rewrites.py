"""Gives a backward pass the server's own ops, where PyTorch's would be many passes over memory."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._lowering import arguments_of

aten = torch.ops.aten

# They must reach `rewrite` whole.
KEPT_WHOLE = (aten.native_layer_norm_backward.default,)


def rewrite(joint: GraphModule) -> None:
    """Our layer norm's gradient works out the rows' statistics itself, so none need be saved."""
    for node in joint.graph.find_nodes(op="call_function", target=KEPT_WHOLE[0]):
        dout, x, shape, mean, scale, weight, bias, wanted = arguments_of(node)
        forward = _maker_of(mean)
        is_norm = forward.target == aten.native_layer_norm.default
        if is_norm and forward is _maker_of(scale) and forward.args[0] is x:
            node.target = torch.ops.kernelserve.layer_norm_backward.default
            node.args = dout, x, shape, weight, bias, arguments_of(forward)[-1], wanted
            node.kwargs = {}
    joint.graph.eliminate_dead_code()
    joint.recompile()


def _maker_of(node: Node) -> Node:
    while node.target in (operator.getitem, aten.alias.default, aten.detach.default):
        node = node.args[0]
    return node


def _layer_norm_backward(
    dout: Any, x: Any, shape: Any, weight: Any, bias: Any, eps: float, wanted: Any
) -> Any:
    """For where the server declines it."""
    _, mean, scale = aten.native_layer_norm(x, shape, weight, bias, eps)
    return aten.native_layer_norm_backward(dout, x, shape, mean, scale, weight, bias, wanted)


_LIBRARY = torch.library.Library("kernelserve", "FRAGMENT")
_LIBRARY.define(
    "layer_norm_backward(Tensor dout, Tensor x, SymInt[] shape, Tensor? weight, Tensor? bias, "
    "float eps, bool[3] wanted) -> (Tensor, Tensor, Tensor)"
)
_LIBRARY.impl("layer_norm_backward", _layer_norm_backward, "CompositeExplicitAutograd")
