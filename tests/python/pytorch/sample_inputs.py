"""PyTorch's sample inputs for each tensor op, as calls of ours and the answers that they need."""

import contextlib
import dataclasses
import random
from typing import Any

import torch
from kernelserve import _wire
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map, tree_map_only

_FAMILIES = {"Unary", "Binary", "Ternary", "Reduction", "Scan", "Row", "Shape", "Indexing"}
_FAMILIES |= {"Order", "Random", "Loss", "Softmax"}
NAMES = [
    kind.name
    for kind in _wire.message_class("Op").DESCRIPTOR.fields
    if kind.message_type.name.removesuffix("Op") in _FAMILIES
    and not kind.name.endswith("_backward")
]

# These differ from another entry only in how PyTorch computes them, or in a keyword that we lack.
_LEFT_OUT = {
    ("batch_norm", "without_cudnn"),
    ("linear_cross_entropy", "chunked"),
    ("linear_cross_entropy", "chunked_none"),
    ("softmax", "with_dtype"),
}


def _entries(name):
    for prefix in ("nn.functional.", "linalg.", "", "_"):
        if found := [info for info in op_db if info.name == prefix + name]:
            return [info for info in found if (name, info.variant_test_name) not in _LEFT_OUT]
    return []


ENTRIES = {name: entries for name in NAMES if (entries := _entries(name))}


@dataclasses.dataclass
class Call:
    name: str
    function: Any
    args: tuple
    options: dict

    @classmethod
    def of(cls, name, info, sample):
        arguments = (sample.input, *sample.args), dict(sample.kwargs)
        call = cls(name, info.op, *tree_map_only(torch.Tensor, torch.Tensor.detach, arguments))
        for key in ("device", "requires_grad", "as_tuple"):
            call.options.pop(key, None)
        return call

    def with_tensors(self, change):
        args, options = tree_map_only(torch.Tensor, change, (self.args, self.options))
        return dataclasses.replace(self, args=args, options=options)

    def on(self, owner, **more):
        """`owner` is a client or a program's builder."""
        args, options = self.args, self.options | more
        if self.name == "sum_to_size" and len(args) > 2:  # A shape is one argument here.
            args = args[0], args[1:]
        if self.name in ("var", "std") and len(args) == 2 and isinstance(args[1], bool):
            args, options = args[:1], options | {"unbiased": args[1]}
        if self.name == "embedding_bag":  # The entry has the table first, to take its gradient.
            args = args[::-1]
        if self.name == "where":  # Likewise the input before the condition.
            args = args[1], args[0], args[2]
        return getattr(owner, self.name)(*args, **options)

    def expected(self):
        """PyTorch's results, under our names for them."""
        call = self.with_tensors(torch.clone)
        args, options = call.args, call.options
        if self.name in ("sort", "argsort"):  # Ours always is.
            options = dict(zip(("dim", "descending"), args[1:], strict=False)) | options
            args, options = args[:1], options | {"stable": True}
        if self.name == "topk":  # Likewise sorted.
            args = args[:4]
        result = self.function(*args, **options)
        if self.name == "unique" and isinstance(result, tuple):
            asked = {"inverse_indices": "return_inverse", "counts": "return_counts"}
            names = ["out", *(name for name, flag in asked.items() if options[flag])]
            return dict(zip(names, result, strict=True))
        if isinstance(result, tuple):
            return dict(zip(("out", "indices"), result, strict=True))
        return {"out": result} | _running_statistics(call)

    def expected_in_float64(self):
        def widened(x):
            dtype = getattr(x, "dtype", x)
            if self.name == "poisson_nll_loss" and torch.is_tensor(x):  # Or integers give float32.
                return x.double()
            if not isinstance(dtype, torch.dtype) or not (
                dtype.is_floating_point or dtype.is_complex
            ):
                return x
            wide = torch.complex128 if dtype.is_complex else torch.float64
            return wide if x is dtype else x.to(wide)

        args, options = tree_map(widened, (self.args, self.options))
        return dataclasses.replace(self, args=args, options=options).expected()

    def __str__(self):
        return f"{self.name}{self.args} {self.options}"


def _running_statistics(call):
    """PyTorch has updated them in place."""
    names = ("running_mean", "running_var")
    given = dict(zip(names, call.args[1:], strict=False)) | call.options
    measures = given.get("training") if call.name == "batch_norm" else given.get("use_input_stats")
    if not measures or given.get("running_mean") is None:
        return {}
    return {f"{name}_out": given[name] for name in names}


def samples(name, dtype):
    """There are none in a dtype that PyTorch does not take."""
    return [
        Call.of(name, info, sample)
        for info in ENTRIES[name]
        if dtype in info.supported_dtypes("cpu")
        for sample in _seeded(info.sample_inputs_func(info, "cpu", dtype, requires_grad=False))
    ]


def errors(name):
    """Each call, with the text of PyTorch's error."""
    return [
        (Call.of(name, info, error.sample_input), error.error_regex)
        for info in ENTRIES[name]
        if info.error_inputs_func is not None
        for error in _seeded(info.error_inputs_func(info, "cpu"))
    ]


def _seeded(generator):
    torch.default_generator.manual_seed(0)
    random.seed(0)
    return list(generator)


def assert_agrees(call, outputs):
    """Within PyTorch's usual tolerance of its answer in that dtype or, failing that, in float64."""
    expected = call.expected()
    for name, want in expected.items():
        got = torch.as_tensor(outputs[name])
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name} of {call}"
        if name == "indices" and call.name in ("topk", "kthvalue"):
            _assert_finds(call, got, expected["out"])
            continue
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(got, want, equal_nan=True)
            continue
        exact = call.expected_in_float64()[name].to(want.dtype)
        torch.testing.assert_close(got, exact, equal_nan=True, msg=lambda text: f"{text}\n{call}")


def _assert_finds(call, indices, values):
    """PyTorch may give the place of any of several equal elements."""
    x, dim = torch.atleast_1d(call.args[0]), call.args[2] if len(call.args) > 2 else -1
    if indices.ndim < x.ndim:
        indices, values = indices.unsqueeze(dim), values.unsqueeze(dim)
    torch.testing.assert_close(x.gather(dim, indices), values, rtol=0, atol=0, equal_nan=True)
    assert indices.sort(dim).values.diff(dim=dim).all(), f"an index comes twice in {call}"
