"""The engine's rows, with each attribute's type from the protos, as Python's callers see them."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

# Every op's message begins with these.
ROUTING = ("backend", "device", "warm_up")

_SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_INT64: "int",
    FieldDescriptorProto.TYPE_UINT64: "int",
    FieldDescriptorProto.TYPE_STRING: "str",
}
_NAMED_TYPES = {"Tensor": "Tensor", "Dtype": "DTypeLike", "Window": "tuple[int | None, int | None]"}


@dataclass(frozen=True)
class Field:
    name: str
    help: str
    role: str
    required: bool
    content: str
    takes_number: bool
    is_list: bool
    choices: tuple[str, ...]
    default: bool | int | float | None
    type: str  # Of one value, in Python.

    @property
    def annotation(self) -> str:
        if not self.is_list:
            return self.type
        values = f"Sequence[{self.type}]"
        return f"{self.type} | {values}" if self.role == "attribute" else values


@dataclass(frozen=True)
class Op:
    name: str
    summary: str
    fields: tuple[Field, ...]
    positional: tuple[Field, ...]

    def with_role(self, role: str) -> list[Field]:
        return [field for field in self.fields if field.role == role]

    @property
    def keywords(self) -> list[Field]:
        return [field for field in self.fields if field not in self.positional]

    def parameters(self) -> list[tuple[Field, str | None]]:
        """The positional fields, each with its default unless a caller must give it."""
        needed = max((i + 1 for i, f in enumerate(self.positional) if f.required), default=0)
        return [(f, None if i < needed else repr(f.default)) for i, f in enumerate(self.positional)]


def read_ops(rows: list[dict[str, Any]], descriptors: bytes) -> list[Op]:
    files = FileDescriptorSet.FromString(descriptors).file
    messages = {message.name: message for file in files for message in file.message_type}
    kinds = {kind.name: messages[_type_name(kind)] for kind in messages["Op"].field}
    if odd := kinds.keys() ^ {row["name"] for row in rows}:
        sys.exit(f"error: {sorted(odd)} need both a row and a field of Op; run scripts/build")
    return sorted((_read_op(row, kinds[row["name"]]) for row in rows), key=lambda op: op.name)


def _read_op(row: dict[str, Any], message: DescriptorProto) -> Op:
    declared = {field.name: field for field in message.field}
    fields = {
        entry["name"]: _read_field(entry, declared[entry["name"]])
        for entry in row["fields"]
        if entry["name"] not in ROUTING
    }
    positional = tuple(fields[name] for name in row["positional"])
    return Op(row["name"], row["summary"], tuple(fields.values()), positional)


def _read_field(entry: dict[str, Any], declared: FieldDescriptorProto) -> Field:
    field = Field(
        name=entry["name"],
        help=entry["help"],
        role=entry["role"],
        required=entry["required"],
        content=entry.get("content", ""),
        takes_number=entry.get("takes_number", False),
        is_list=declared.label == declared.LABEL_REPEATED,
        choices=tuple(filter(None, entry.get("choices", ()))),
        default=entry.get("default"),
        type=_SCALARS.get(declared.type) or _NAMED_TYPES.get(_type_name(declared), ""),
    )
    if field.type == "float" and field.default is not None:  # JSON writes 1.0 as 1.
        return replace(field, default=float(field.default))
    return field if field.type else replace(field, type=f"Literal{list(field.choices)}")


def _type_name(field: FieldDescriptorProto) -> str:
    return field.type_name.rpartition(".")[2]
