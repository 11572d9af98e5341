"""Attention in PyTorch, exact and in low precision, and the tolerance that the two define."""

import pytest
import torch
from support import ON_GPU

torch.set_num_threads(1)  # On tensors this small, its threads only get in the server's way.

EPS = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def targets(*, dense):
    """The dtypes and the backends to pin for them. None is the default chain."""
    pairs = []
    for dtype in EPS:
        backends = [None, "generic"] if ON_GPU else [None]
        if ON_GPU and dtype != torch.float32:
            backends += ["flash", "cudnn"] if dense else ["flash"]
        pairs += [pytest.param(dtype, name, id=f"{dtype}-{name or 'chain'}") for name in backends]
    return pairs


def random(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator).to(dtype)


def hiding(visible):
    """The bias that hides what is not visible."""
    return torch.where(visible, 0.0, -torch.inf)


def band(queries, keys, left=None, right=None, top_left=False):
    distance = torch.arange(keys) - torch.arange(queries)[:, None]
    distance -= 0 if top_left else keys - queries
    left, right = (queries + keys if side is None else side for side in (left, right))
    return hiding((distance >= -left) & (distance <= right))


def sdpa(q, k, v, bias):
    """PyTorch's own, in float64. Here and below, tensors are [batch, tokens, heads, channels]."""
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, bias.double(), enable_gqa=True).transpose(1, 2)


def unfused(q, k, v, bias, dropped=1):
    """Sums in float32 or better, and rounds each intermediate, and its gradient, to q's dtype."""
    dtype = q.dtype
    wide = torch.promote_types(dtype, torch.float32)

    def rounded(x):
        return x.to(dtype).to(wide)

    q, k, v = (x.to(wide).transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = rounded(rounded(q @ k.mT * q.shape[-1] ** -0.5) + bias.to(wide))
    weights = rounded(rounded(scores.softmax(-1)) * dropped)
    return (weights @ v).transpose(1, 2).to(dtype)


def assert_within_tolerance(name, actual, exact, plain):
    assert (actual.dtype, actual.shape) == (plain.dtype, exact.shape), name
    error = (actual.double() - exact).abs().max()
    limit = 2 * (plain.double() - exact).abs().max() + EPS[actual.dtype] * exact.abs().max()
    assert error <= limit, name


def assert_agree(inputs, served, exact, plain):
    """Checks the output of `served`, and the gradient of each input."""

    def run(function, widen=False):
        leaves = {
            n: (x.double() if widen else x.clone()).requires_grad_() for n, x in inputs.items()
        }
        out = function(**leaves)
        out.backward(random(*out.shape, dtype=inputs["q"].dtype, seed=9).to(out.dtype))
        return {"out": out.detach()} | {f"d{name}": x.grad for name, x in leaves.items()}

    results = run(served), run(exact, widen=True), run(plain)
    for name in results[0]:
        assert_within_tolerance(name, *(result[name] for result in results))
