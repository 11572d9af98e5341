"""The ops that become simpler ones before a graph gets here."""

import functools
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from . import _indexing, _layers, _pointwise, _reductions, _shapes, _windows  # noqa: F401
from ._lowering import LOWERINGS
from ._rewrites import KEPT_WHOLE

aten = torch.ops.aten

_MORE = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    _euclidean_dist addmv batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward dot
    linalg_vector_norm mv native_batch_norm native_batch_norm_backward
    native_group_norm repeat std upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in _MORE.split()])
    whole = {*LOWERINGS, *KEPT_WHOLE}
    table = {op: rule for op, rule in table.items() if op not in whole and not op.is_view}
    return table | {aten.native_dropout.default: _dropout, aten.take.default: _take}


def _take(x: Any, index: Any) -> Any:
    """PyTorch's own rule cannot be traced for an index with no dimensions."""
    return x.reshape(-1)[index.reshape(-1)].reshape(index.shape)


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    """The mask does not depend on x, so PyTorch draws it before the program runs."""
    empty = torch.empty(x.shape, dtype=torch.bool, device=x.device)
    if train is False or p in (0, 1):
        mask = torch.full_like(empty, train is False or p == 0)
        return x * mask, mask
    mask = aten.bernoulli.p(empty, 1 - p)
    return x * mask * (1 / (1 - p)), mask
