"""Runs attention, GEMM and sampling on a kernelserve server. Start with `connect`."""

from . import admin, ops
from ._client import Client
from ._connect import connect
from ._errors import Error
from ._op import Op
from ._packed import PackedWeight
from ._resident import ResidentTensor
from ._results import Explanation, Fallback, Result, Timing

__all__ = [
    "Client",
    "Error",
    "Explanation",
    "Fallback",
    "Op",
    "PackedWeight",
    "ResidentTensor",
    "Result",
    "Timing",
    "admin",
    "connect",
    "ops",
]
