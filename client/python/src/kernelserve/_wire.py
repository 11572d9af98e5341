"""The protocol's message classes.

They are built from a descriptor set because generated modules refuse a protobuf runtime that is
older than their generator. The pool is private, so a program may load its own copy of the protos.
"""

import functools
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker cannot know their fields.
Message = Any


def _load() -> tuple[Any, dict[str, Any]]:
    pool = descriptor_pool.DescriptorPool()
    serialised = resources.files(__package__).joinpath("descriptors.binpb").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(serialised).file
    for file in files:
        pool.AddSerializedFile(file.SerializeToString())
    # All at once, since two threads that make the same class at its first use can spoil it.
    return pool, message_factory.GetMessageClassesForFiles([file.name for file in files], pool)


_POOL, _CLASSES = _load()


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"kernelserve.v1.{name}"))


def new(name: str, /, **fields: object) -> Message:
    return message_class(name)(**fields)


def holds_tensors(field: Any) -> bool:
    return field.message_type is not None and field.message_type.name == "Tensor"


@functools.cache
def enum_names(enum: str) -> dict[int, str]:
    """An enum's values as users spell them: PAGE_LAYOUT_NHD is "nhd"."""
    unspecified, *values = _POOL.FindEnumTypeByName(f"kernelserve.v1.{enum}").values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in values}


def enum_name(enum: str, number: int) -> str:
    return enum_names(enum).get(number, "unknown")
