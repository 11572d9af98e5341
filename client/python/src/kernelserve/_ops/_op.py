"""An op that has been described and not yet run."""

from collections.abc import Mapping
from typing import Any

from .._generated._rows import ROWS
from ._images import IMAGE_REWRITES
from ._quirks import REWRITES


class Op:
    """Made by the functions of `kernelserve.ops`. Its arrays are read each time that it is run."""

    def __init__(self, name: str, operands: Mapping[str, Any], others: Mapping[str, Any]) -> None:
        """`operands` are the inputs that it requires. None leaves one of the `others` unset."""
        self._name = name
        self._row = row = ROWS[name]
        self._operands = operands
        self._options = {key: value for key, value in others.items() if value is not None}
        self._written = {
            key: self._options.pop(key) for key in row.outputs + row.updates if key in self._options
        }

    def _inputs(self) -> list[Any]:
        """Every argument that the op reads."""
        values: list[Any] = []
        for name, value in (*self._operands.items(), *self._options.items()):
            is_list = name in self._row.lists and isinstance(value, list | tuple)
            values += value if is_list else [value]
        return values

    def __repr__(self) -> str:
        return f"<kernelserve.Op {self._name}>"


def make_op(
    name: str,
    declared: type,
    options: Mapping[str, object],
    operands: Mapping[str, object],
    /,
    **positional: object,
) -> Op:
    """`declared` is the TypedDict of `options`. `positional` are the other arguments."""
    others = positional | known_options(name, options, declared)
    if name in REWRITES:
        REWRITES[name](others)
    if name in IMAGE_REWRITES:
        operands = dict(operands)
        IMAGE_REWRITES[name](operands, others)
    return Op(name, operands, others)


def known_options(op: str, options: Mapping[str, object], declared: type) -> dict[str, Any]:
    for name in options:
        if name not in declared.__annotations__:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
    return dict(options)
