"""Where an op's keywords in Python are not its fields. The client's _quirks.py acts on them."""

from .table import Field, Op

# Client.pack_weight is written by hand, and takes only its keywords from the row.
HAND_WRITTEN = ("pack_weight",)


def keywords(op: Op, ops: list[Op]) -> dict[str, str]:
    """The annotation of each."""
    types = {field.name: field.annotation for field in op.keywords}
    match op.name:
        case "attention_backward":  # One dict of options may serve both passes.
            return forward_options(ops) | dict.fromkeys(_RETURNS, "bool") | types
        case "pack_weight":
            return {name: types[name] for name in types if name not in _NOT_FOR_PACKING}
        case "sample":  # A list may be an array, and `out` is the only destination.
            inputs = [field for field in op.keywords if field.role != "output"]
            types = {f.name: f.annotation + " | Tensor" * f.is_list for f in inputs}
            del types["unseeded_rows"]  # They are the seeds that are None.
            return types | {"out": "Tensor", "seed": "int | Sequence[int | None] | Tensor"}
    return types


def other_forms(op: Op, field: Field) -> str:
    """What a positional argument may be beside its field's type. The client's _images.py acts."""
    if field.name == "padding" and any(other.name == "padding_rule" for other in op.fields):
        return " | Literal['valid', 'same']"
    if field.name == "output_size" and op.name.startswith("adaptive"):
        return " | Sequence[int | None]"
    return " | Literal['nearest-exact']" if "nearest_exact" in field.choices else ""


def forward_options(ops: list[Op]) -> dict[str, str]:
    """Attention's, less those that choose its results: what kernelserve.torch.attention takes."""
    (attention,) = (op for op in ops if op.name == "attention")
    return {
        field.name: field.annotation
        for field in attention.keywords
        if field.role != "output" and field.name not in _RETURNS
    }


def result_name(output: str) -> str:
    """In the protocol, top_logprobs is the option that asks for these."""
    return "top_logprobs" if output == "top_token_logprobs" else output


_RETURNS = ("return_lse", "return_stats")
_NOT_FOR_PACKING = ("format", "shape", "packed")
