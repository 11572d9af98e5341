"""Joins and stacks matrices, each of which is an array or pack_weight's keywords."""

from typing import Any

import numpy as np

BLOCK = 128  # The rows that share one of fp8's block scales.
FOR_ALL_ROWS = ("g_idx", "weight_global_scale", "weight_scale_2")


def join(matrices: list[Any]) -> Any:
    """One matrix with the rows of them all, or None if their formats do not allow it."""
    if len(matrices) == 1:
        return matrices[0]
    if not any(isinstance(matrix, dict) for matrix in matrices):
        return np.concatenate(matrices, axis=-2)
    if (parts := _tensors(matrices)) is None:
        return None
    first, rows = matrices[0], [matrix["shape"][-2] for matrix in matrices]
    joined = first | {"shape": (*first["shape"][:-2], sum(rows), first["shape"][-1])}
    for name, tensors in parts.items():
        if name in FOR_ALL_ROWS:
            if not all(np.array_equal(tensor, tensors[0]) for tensor in tensors):
                return None
            continue
        axis = _axis_of_rows(first)
        sharing = {n / tensor.shape[axis] for n, tensor in zip(rows, tensors, strict=True)}
        # A block or a word that is not whole would straddle two matrices.
        if sharing not in ({1}, {BLOCK}, {32 / first.get("bits", 4)}):
            return None
        joined[name] = np.concatenate(tensors, axis)
    return joined


def stack(matrices: list[Any]) -> Any:
    """One matrix for each expert as one weight, or None if their formats do not allow it."""
    if not any(isinstance(matrix, dict) for matrix in matrices):
        return np.stack(matrices)
    if (parts := _tensors(matrices)) is None:
        return None
    stacked = {name: np.stack(tensors) for name, tensors in parts.items()}
    return matrices[0] | stacked | {"shape": (len(matrices), *matrices[0]["shape"])}


def _axis_of_rows(matrix: dict[str, Any]) -> int:
    return -1 if matrix["format"] in ("gptq", "awq") else len(matrix["shape"]) - 2


def _tensors(matrices: list[Any]) -> dict[str, list[Any]] | None:
    """Each tensor of every matrix, if all are quantised alike and can be laid side by side."""
    if not all(isinstance(matrix, dict) and matrix["format"] != "nf4" for matrix in matrices):
        return None
    first = matrices[0]
    if any(_kind(matrix) != _kind(first) for matrix in matrices):
        return None
    names = [name for name, value in first.items() if isinstance(value, np.ndarray)]
    return {name: [_by_rows(matrix, name) for matrix in matrices] for name in names}


def _kind(matrix: dict[str, Any]) -> dict[str, Any]:
    """All that matrices must have in common."""
    kind = {name: getattr(value, "dtype", value) for name, value in matrix.items()}
    widths = {
        f"{name}.width": np.delete(_by_rows(matrix, name).shape, _axis_of_rows(matrix)).tolist()
        for name, value in matrix.items()
        if isinstance(value, np.ndarray) and name not in FOR_ALL_ROWS
    }
    return kind | widths | {"shape": matrix["shape"][-1]}


def _by_rows(matrix: dict[str, Any], name: str) -> Any:
    tensor, rows = matrix[name], matrix["shape"][:-1]
    if name == "data":
        return tensor.reshape(*rows, -1)
    if name in ("weight_scale", "weight_zero_point") and (tensor.size == 1 or tensor.ndim == 1):
        return np.broadcast_to(tensor.reshape(-1, 1), (*rows, 1))
    return tensor
