"""What a case of compare_tensor_ops.py is made of."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from kernelserve import Client
from torch.utils._pytree import tree_map_only

POOL = 1 << 26


@dataclasses.dataclass(frozen=True)
class Data:
    """Stands for a tensor, which is made when a case needs it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    fill: Callable[[torch.Tensor], object]  # In place, on the GPU.
    pool: int | None = None  # Those that differ only in shape are views of one tensor.


def normal(dtype: torch.dtype, *shape: int, pool: int = 0) -> Data:
    return Data(shape, dtype, torch.Tensor.normal_, pool)


def uniform(dtype: torch.dtype, *shape: int, pool: int = 0) -> Data:
    return Data(shape, dtype, torch.Tensor.uniform_, pool)


def integers(below: int, *shape: int) -> Data:
    return Data(shape, torch.int64, lambda tensor: tensor.random_(below))


@dataclasses.dataclass
class Case:
    """`peer` takes the same arguments as our `op`. The first result of each is compared."""

    name: str
    family: str
    op: str
    args: tuple[Any, ...]
    options: dict[str, Any]
    peer: Callable[..., Any]
    eps: float | None = 2e-2  # Of the largest value; None if the results are not comparable.
    repeats: int = 4


class Operands:
    """Makes each tensor once, and keeps a copy on the server."""

    def __init__(self, client: Client, device: str) -> None:
        self.client = client
        self._device = device
        self._made: dict[Data, tuple[Any, torch.Tensor]] = {}

    def ours(self, arguments: Any) -> Any:
        return tree_map_only(Data, lambda data: self._view(data, 0), arguments)

    def theirs(self, arguments: Any) -> Any:
        return tree_map_only(Data, lambda data: self._view(data, 1), arguments)

    def _view(self, data: Data, side: int) -> Any:
        count = math.prod(data.shape)
        is_pooled = data.pool is not None and count <= POOL
        whole = dataclasses.replace(data, shape=(POOL,)) if is_pooled else data
        if whole not in self._made:
            tensor = torch.empty(whole.shape, dtype=data.dtype, device=self._device)
            torch.manual_seed(len(self._made))
            data.fill(tensor)
            self._made[whole] = self.client.upload(tensor), tensor
        made = self._made[whole][side]
        return made[:count].reshape(data.shape) if is_pooled else made
