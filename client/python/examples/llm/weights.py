"""A model's weights on the server."""

from collections.abc import Callable
from typing import Any

import numpy as np
from kernelserve import Client, PackedWeight, ProgramBuilder

from . import matrices
from .source import Source

Linear = tuple[Any, Any]  # A weight, and its bias or None.


class Weights:
    """Uploads each weight when it is first asked for. With no source, `tensors` has them all."""

    def __init__(
        self, client: Client, dtype: str, source: Source | None, tensors: dict[str, Any]
    ) -> None:
        self.client, self.dtype, self.source, self.tensors = client, dtype, source, tensors

    def has(self, name: str) -> bool:
        if self.source is None:
            return name in self.tensors
        return self.source.saved_name(name) is not None

    def get(self, name: str, read: Callable[[Source], Any], dtype: str | None = None) -> Any:
        """The resident form of what `read` gives, which is an array or a quantised matrix."""
        if name not in self.tensors:
            if self.source is None:
                raise ValueError(f"the published model has no {name}")
            self._upload(name, read(self.source), dtype)
        return self.tensors[name]

    def array(self, name: str, dtype: str | None = None) -> Any:
        return self.get(name, lambda source: source.array(name), dtype)

    def rows(self, p: ProgramBuilder, name: str, ids: Any) -> Any:
        """Of a layer's matrix, which stays quantised if it is."""
        table = self.get(name, lambda source: source.matrix(name))
        decoded: dict[str, Any] = (
            {"out_dtype": self.dtype} if isinstance(table, PackedWeight) else {}
        )
        return p.embedding(table, ids, **decoded)

    def unpacked(self, matrix: Any) -> Any:
        if not isinstance(matrix, dict):
            return matrix
        packed = self.client.pack_weight(**matrix)
        values = self.client.zeros(packed.shape, self.dtype)
        self.client.unpack_weight(packed, out_dtype=self.dtype, out=values)
        return values.numpy()

    def linears(self, names: list[str], bias: bool, experts: int = 0) -> list[Linear]:
        """Layers of one input: joined as one, which is fewer ops, unless their formats differ.

        With `experts`, each has a matrix for every expert.
        """
        joined = "+".join(names)
        if self.source and joined not in self.tensors and names[0] not in self.tensors:
            self._upload_linears(self.source, names, bias, experts)
        keys = [joined] if joined in self.tensors else names
        return [(self.tensors[key], self.tensors.get(f"{key}.bias")) for key in keys]

    def _upload_linears(self, source: Source, names: list[str], bias: bool, experts: int) -> None:
        parts = [self._stacked(source, n, experts) if experts else source.matrix(n) for n in names]
        biases = [source.array(f"{n}.bias") for n in names if bias and self.has(f"{n}.bias")]
        whole = matrices.join(parts) if len(biases) in (0, len(names)) else None
        if whole is None:
            for name, part in zip(names, parts, strict=True):
                self._upload(name, part)
                if bias and self.has(f"{name}.bias"):
                    self.array(f"{name}.bias")
            return
        self._upload("+".join(names), whole)
        if biases:
            self._upload("+".join(names) + ".bias", np.concatenate(biases, axis=-1))

    def _stacked(self, source: Source, name: str, experts: int) -> Any:
        if self.has(name):
            return source.matrix(name)
        start, _, last = name.rpartition(".")
        each = [source.matrix(f"{start}.{expert}.{last}") for expert in range(experts)]
        stacked = matrices.stack(each)
        # grouped_gemm does not take every format, such as NF4.
        return np.stack([self.unpacked(matrix) for matrix in each]) if stacked is None else stacked

    def _upload(self, name: str, value: Any, dtype: str | None = None) -> None:
        if isinstance(value, dict):
            self.tensors[name] = self.client.pack_weight(**value)
        else:
            self.tensors[name] = self.client.upload(
                np.ascontiguousarray(value, dtype or self.dtype)
            )
