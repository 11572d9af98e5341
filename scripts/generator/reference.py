"""docs/op-reference.md"""

from .table import Field, Op

_INTRODUCTION = """\
# Op reference

<!-- Written by scripts/generate from the engine's table of ops. Do not edit. -->

Each op's fields, under their names in [ops.proto](../proto/kernelserve/v1/ops.proto). Every op also
takes `backend`, `device` and `warm_up`. [Ops](ops.md) has the backends and the tolerances.

A heading's call gives the positional arguments in [Python](python-client.md#ops), where the other
fields are keywords. An output's field names where to write it. An update is a resident or shared
tensor that the op changes in place.
"""

_CONTENTS = {
    "floats": "float tensor",
    "floats_or_quantized": "float or quantised tensor",
    "any": "tensor",
    "as_stored": "tensor",
    "float32": "float32 tensor",
    "indices": "int32 or int64 tensor",
    "mask": "bool tensor",
    "mask_or_bits": "bool or int32 tensor",
}
_TYPES = {"DTypeLike": "dtype", "tuple[int | None, int | None]": "pair of int"}


def page(ops: list[Op]) -> str:
    contents = ", ".join(f"[{op.name}](#{op.name})" for op in ops)
    return "\n".join([_INTRODUCTION, contents + "\n", *map(_section, ops)])


def _section(op: Op) -> str:
    call = ", ".join(f.name + (f"={default}" if default else "") for f, default in op.parameters())
    lines = [f"## {op.name}", "", f"`{op.name}({call})`", "", _escaped(op.summary), ""]
    lines += ["| Field | Type | Meaning |", "|---|---|---|"]
    lines += [
        f"| `{field.name}` | {_type(field)} | {_escaped(field.help)} |" for field in op.fields
    ]
    return "\n".join(lines) + "\n"


def _type(field: Field) -> str:
    if field.role == "input":
        text = _CONTENTS[field.content] + " or number" * field.takes_number
    elif field.role != "attribute":
        text = field.role
    elif field.type.startswith("Literal"):
        text = ", ".join(f"`{choice}`" for choice in field.choices)
    else:
        text = _TYPES.get(field.type, field.type)
    text += " list" * field.is_list
    if field.required:
        return f"{text}, required"
    return text if field.default is None else f"{text}, default {field.default}"


def _escaped(text: str) -> str:
    """Formulas have characters that Markdown would take for its own."""
    for special in "|*<":
        text = text.replace(special, f"\\{special}")
    return text
