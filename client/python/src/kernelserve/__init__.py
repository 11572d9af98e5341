"""Runs attention, GEMM and sampling on a kernelserve server. Start with `connect`."""

from . import admin, aio, checkpoints, ops
from ._client import Client
from ._connect import connect
from ._errors import Error
from ._memory._packed import PackedWeight
from ._memory._resident import ResidentTensor
from ._ops._op import Op
from ._ops._results import Explanation, Fallback, Result, Timing
from ._ops._sampling import RowStatus
from ._program._builder import ProgramBuilder
from ._program._program import Program
from ._program._run import ProgramResult
from ._program._stream import PendingRun, ProgramStream
from ._program._value import Value, Values
from ._ring_attention import ring_attention, ring_attention_backward
from ._shared_prefix import shared_prefix_attention
from ._tensors._size import Size

__all__ = [
    "Client",
    "Error",
    "Explanation",
    "Fallback",
    "Op",
    "PackedWeight",
    "PendingRun",
    "Program",
    "ProgramBuilder",
    "ProgramResult",
    "ProgramStream",
    "ResidentTensor",
    "Result",
    "RowStatus",
    "Size",
    "Timing",
    "Value",
    "Values",
    "admin",
    "aio",
    "checkpoints",
    "connect",
    "ops",
    "ring_attention",
    "ring_attention_backward",
    "shared_prefix_attention",
]
