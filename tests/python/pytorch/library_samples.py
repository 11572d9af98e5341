"""PyTorch's sample inputs for the library ops, and what counts as the same answer."""

import dataclasses

import torch
from kernelserve import _wire
from sample_inputs import Call
from sample_inputs import assert_agrees as assert_same
from support import ON_GPU
from torch.testing._internal.common_methods_invocations import op_db

_FAMILIES = ("ConvolutionOp", "PoolingOp", "ImageOp", "FftOp", "LinalgOp")
NAMES = [
    kind.name
    for kind in _wire.message_class("Op").DESCRIPTOR.fields
    if kind.message_type.name in _FAMILIES and not kind.name.endswith("_backward")
]


def _entries(name):
    for prefix in ("nn.functional.", "linalg.", "fft.", ""):
        if found := [info for info in op_db if info.name == prefix + name]:
            return found
    return []


ENTRIES = {name: entries for name in NAMES if (entries := _entries(name))}
_SECOND_RESULTS = {"lu_factor": ["pivots"], "qr": ["R"], "svd": ["S", "Vh"]}


class LibraryCall(Call):
    def __repr__(self):
        brief = self.with_tensors(lambda x: f"{x.dtype} {list(x.shape)}")
        return f"{self.name}{brief.args} {brief.options}"

    __str__ = __repr__

    def expected(self):
        call = self.with_tensors(torch.clone)
        result = self.function(*call.args, **call.options)
        results = result if isinstance(result, tuple) else [result]
        return dict(
            zip(["out", *_SECOND_RESULTS.get(self.name, ["indices"])], results, strict=False)
        )


def _seeded(generator):
    torch.default_generator.manual_seed(0)
    return list(generator)


def _with_samples(call):
    """PyTorch would draw its own, which we cannot see."""
    if not call.name.startswith("fractional") or "_random_samples" in call.options:
        return call
    rank, x = int(call.name[-2]), call.args[0]
    batch = x.shape[:2] if x.ndim == rank + 2 else (1, x.shape[0])
    samples = torch.rand(*batch, rank).to(x.dtype)
    return dataclasses.replace(call, options=call.options | {"_random_samples": samples})


def samples(name, dtype):
    return [
        _with_samples(LibraryCall.of(name, info, sample))
        for info in ENTRIES[name]
        if dtype in info.supported_dtypes("cpu")
        for sample in _seeded(info.sample_inputs_func(info, "cpu", dtype, requires_grad=False))
    ]


def errors(name):
    """Each call, with the text of PyTorch's error."""
    return [
        (LibraryCall.of(name, info, error.sample_input), error.error_regex)
        for info in ENTRIES[name]
        if info.error_inputs_func is not None
        for error in _seeded(info.error_inputs_func(info, "cpu"))
    ]


def widened(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def assert_near(got, want, dtype, why, roundings=100):
    """Sums are in float32 or wider, and so err by a share of the largest value."""
    assert got.shape == want.shape, why
    facts = torch.finfo(dtype)
    share = facts.eps * (2 if facts.bits == 16 else roundings)
    sizes = want.abs()[want.isfinite()]
    largest = sizes.max().item() if sizes.numel() else 0
    options = {"rtol": 0, "atol": share * largest, "equal_nan": True}
    torch.testing.assert_close(
        widened(got), widened(want), msg=lambda text: f"{text}\n{why}", **options
    )


def _assert_factors(call, outputs):
    """Multiplies them back."""
    a, dtype = widened(call.args[0]), call.args[0].dtype
    out, k = widened(outputs["out"]), min(a.shape[-2:])
    # Each sweep of Jacobi's method rotates a column once for each other, and each rotation rounds.
    roundings = max(100, 10 * k) if call.name == "svd" and ON_GPU else 100

    def assert_orthonormal_columns(q):
        gram = q.mH @ q
        assert_near(
            gram, torch.eye(q.shape[-1], dtype=q.dtype).expand(gram.shape), dtype, call, roundings
        )

    if call.name == "lu_factor":
        p, lower, upper = torch.lu_unpack(out, outputs["pivots"])
        assert not call.options.get("pivot", True) or (lower.abs() <= 1.5).all(), call
        product = p @ lower @ upper
    elif call.name == "qr":
        r = widened(outputs["R"])
        assert torch.equal(r, r.triu()), call
        if call.options.get("mode") == "r":
            return assert_near(r.mH @ r, a.mH @ a, dtype, call, roundings)
        assert_orthonormal_columns(out)
        product = out @ r
    else:
        s, vh = widened(outputs["S"]), widened(outputs["Vh"])
        assert_near(s, torch.linalg.svdvals(a), dtype, call, roundings)
        assert_orthonormal_columns(out)
        assert_orthonormal_columns(vh.mH)
        product = out[..., :k] * s[..., None, :] @ vh[..., :k, :]
    return assert_near(product, a, dtype, call, roundings)


# These only pick or move elements, or sum a few in an order that does not matter.
_EXACT = ("max_pool", "pixel_", "unfold", "shift")


def assert_agrees(call, outputs):
    expected = call.expected()
    outputs = {name: torch.as_tensor(outputs[name]) for name in expected}
    for name, want in expected.items():
        assert (outputs[name].dtype, outputs[name].shape) == (want.dtype, want.shape), (name, call)
    want = expected["out"]
    if call.name in _SECOND_RESULTS:
        _assert_factors(call, outputs)
    elif want.dtype == torch.uint8 and call.name == "interpolate":
        # PyTorch rounds after each axis, with weights in fixed point. We round once, but our
        # float32 coordinates may be 2^-15 off along each axis, which is 0.016 of a level in all.
        exact = call.with_tensors(widened).expected()["out"].clamp(0, 255)
        assert ((outputs["out"] - exact).abs() <= 0.52).all() or torch.equal(
            outputs["out"], want
        ), call
    elif any(word in call.name for word in _EXACT) or not (
        want.is_floating_point() or want.is_complex()
    ):
        assert_same(call, outputs)
    else:
        try:
            assert_near(outputs["out"], want, want.dtype, call)
        except AssertionError:
            assert_near(outputs["out"], call.expected_in_float64()["out"], want.dtype, call)
