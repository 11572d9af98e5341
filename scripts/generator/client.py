"""The generated modules of the Python client, before they are formatted."""

import textwrap
from collections import Counter
from collections.abc import Iterable

from . import quirks
from .table import Op

_NOTICE = "# Written by scripts/generate from the engine's table of ops. Do not edit.\n"


def files(ops: list[Op]) -> dict[str, str]:
    """By path in the package."""
    options = _Options(ops)
    callable_ops = [op for op in ops if op.name not in quirks.HAND_WRITTEN]
    sources = {
        "ops.py": _functions(callable_ops, options),
        "_generated/_methods.py": _methods(callable_ops, options),
        "_generated/_options.py": options.source(),
        "_generated/_outputs.py": _outputs(callable_ops),
        "_generated/_rows.py": _rows(ops),
    }
    return {path: _NOTICE + source for path, source in sources.items()}


class _Options:
    """A TypedDict for each set of keywords. Ops with the same set share one."""

    def __init__(self, ops: list[Op]) -> None:
        keywords = {op.name: tuple(sorted(quirks.keywords(op, ops).items())) for op in ops}
        users = Counter(keywords.values())
        self._classes = {tuple(sorted(quirks.forward_options(ops).items())): "ForwardOptions"}
        for op, types in keywords.items():
            # A small set that many share is named for what it holds, as OutOptions is.
            words = "_".join(dict(types)) if users[types] > 1 and 0 < len(types) < 3 else op
            if _class_name(words) in self._classes.values():
                words = op
            self._classes.setdefault(types, _class_name(words))
        self.of = {op: self._classes[types] for op, types in keywords.items()}
        self.names = ", ".join(self._classes.values())

    def source(self) -> str:
        lines = [
            '"""The keyword options of each op. None leaves an option at its default."""',
            "from collections.abc import Sequence",
            "from typing import Literal",
            "from .._ops._types import DTypeLike, Routing, Tensor",
        ]
        for types, name in self._classes.items():
            lines.append(f"class {name}(Routing, total=False):")
            lines += [f"    {key}: {_optional(kind)}" for key, kind in types] or ["    pass"]
        return "\n".join(lines)


def _class_name(words: str) -> str:
    return words.title().replace("_", "") + "Options"


def _optional(annotation: str) -> str:
    is_any = annotation.endswith(("Tensor", "DTypeLike"))
    return annotation if is_any else f"{annotation} | None"


def _parameters(op: Op) -> str:
    parts = []
    for field, default in op.parameters():
        annotation = field.annotation + quirks.other_forms(op, field)
        annotation = _optional(annotation) if default == "None" else annotation
        parts.append(f"{field.name}: {annotation}" + (f" = {default}" if default else ""))
    return "".join(f"{part}, " for part in parts)


def _functions(ops: list[Op], options: _Options) -> str:
    lines = [
        '"""Describes ops for `Client.execute` and `Client.explain`.',
        "",
        "Each function takes the arguments of the `Client` method of its name, less `timeout`. "
        "Values are",
        "checked when the op is run, so that a bad one fails alone.",
        '"""',
        "from collections.abc import Sequence",
        "from typing import Literal, Unpack",
        f"from ._generated._options import {options.names}",
        "from ._ops._op import Op, make_op",
        "from ._ops._types import DTypeLike, Tensor",
        f"__all__ = {[op.name for op in ops]}",
    ]
    for op in ops:
        declared = options.of[op.name]
        operands = [f.name for f in op.positional if f.role == "input" and f.required]
        given = "{" + ", ".join(f"{name!r}: {name}" for name in operands) + "}"
        others = "".join(f", {f.name}={f.name}" for f in op.positional if f.name not in operands)
        lines += [
            f"def {op.name}({_parameters(op)}**options: Unpack[{declared}]) -> Op:",
            f"    return make_op({op.name!r}, {declared}, options, {given}{others})",
        ]
    return "\n".join(lines)


def _docstring(op: Op) -> str:
    outputs = ", ".join(f"`.{name}`" for name in _result_names([op]))
    text = op.summary.rstrip(".") + "." + (f" Outputs: {outputs}." if outputs else "")
    lines = textwrap.wrap('"""' + text.replace("\\", "\\\\").replace('"', "'"), 89)
    return textwrap.indent("\n".join(lines) + ('"""' if len(lines) == 1 else '\n"""'), " " * 8)


def _methods(ops: list[Op], options: _Options) -> str:
    lines = [
        '"""A method for each op: of the client, the asyncio client and the program builder."""',
        "from collections.abc import Sequence",
        "from typing import Literal, Unpack",
        "from .. import ops",
        "from .._ops._results import Result",
        "from .._ops._types import DTypeLike, Tensor",
        "from .._ops._wrappers import OpRunner, awaitable, builder_method",
        f"from ._options import {options.names}",
        "class OpMethods(OpRunner):",
    ]
    for op in ops:
        arguments = "".join(f"{field.name}, " for field in op.positional)
        lines += [
            f"    def {op.name}(self, {_parameters(op)}*, timeout: float | None = None, "
            f"**options: Unpack[{options.of[op.name]}]) -> Result:",
            _docstring(op),
            f"        return self._run(ops.{op.name}({arguments}**options), timeout)",
        ]
    lines.append("class AsyncOpMethods:")
    lines += [f"    {op.name} = awaitable(OpMethods.{op.name})" for op in ops]
    lines.append("class BuilderOpMethods:")
    lines += [f"    {op.name} = builder_method(ops.{op.name})" for op in ops]
    return "\n".join(lines)


def _result_names(ops: Iterable[Op]) -> list[str]:
    names = (quirks.result_name(field.name) for op in ops for field in op.with_role("output"))
    return list(dict.fromkeys(names))


def _outputs(ops: list[Op]) -> str:
    lines = [
        '"""The outputs of every op, as fields of a `Result`."""',
        "from dataclasses import dataclass",
        "from .._ops._types import Tensor",
        "@dataclass(frozen=True, eq=False, kw_only=True)",
        "class Outputs:",
        *(f"    {name}: Tensor = None" for name in sorted(_result_names(ops))),
    ]
    return "\n".join(lines)


def _rows(ops: list[Op]) -> str:
    lines = ['"""The tensors of each op."""', "from .._ops._types import Row", "ROWS = {"]
    for op in ops:
        inputs = op.with_role("input")
        groups = {
            "numbers": [field for field in inputs if field.takes_number],
            "lists": [field for field in inputs if field.is_list],
            "outputs": op.with_role("output"),
            "updates": op.with_role("update"),
        }
        parts = [repr({field.name: field.content for field in inputs})]
        parts += [f"{key}={tuple(f.name for f in group)}" for key, group in groups.items() if group]
        lines.append(f"    {op.name!r}: Row({', '.join(parts)}),")
    return "\n".join([*lines, "}"])
