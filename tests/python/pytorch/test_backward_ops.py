"""The backward ops against autograd, on a formula that is first held to the forward op."""

import pytest
import torch
from support import ON_GPU, refused
from torch.nn import functional

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)

ACTIVATIONS = {
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "sigmoid": torch.sigmoid,
}


def normal(dtype, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def gradients(formula, forward, *inputs):
    """Gives some dout, and autograd's gradients for it in float64. `forward` is our result."""
    wide = [x.double().requires_grad_() for x in inputs]
    exact = formula(*wide)
    torch.testing.assert_close(forward, exact.detach().to(forward.dtype))
    dout = normal(forward.dtype, *exact.shape, seed=99)
    return dout, [g.to(forward.dtype) for g in torch.autograd.grad(exact, wide, dout.double())]


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("shape", [(33,), (2, 5, 64), (0, 8)], ids=str)
def test_norms(shm_client, dtype, name, shape):
    x, (weight, bias) = normal(dtype, *shape), normal(dtype, 2, shape[-1], seed=1)
    forward, backward = getattr(shm_client, name), getattr(shm_client, f"{name}_backward")

    def formula(x, weight=1, bias=0, eps=0.01):
        return getattr(functional, name)(x, shape[-1:], eps=eps) * weight + bias

    dout, want = gradients(formula, forward(x, weight, bias, eps=0.01).out, x, weight, bias)
    got = backward(dout, x, weight, eps=0.01)
    torch.testing.assert_close([got.out, got.dweight, got.dbias], want)

    x, eps = x / 512, 1e-6 if name == "rms_norm" else 1e-5  # So small that the default counts.
    dout, want = gradients(lambda x: formula(x, eps=eps), forward(x).out, x)
    torch.testing.assert_close([backward(dout, x).out], want)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmaxes(shm_client, dtype, name, dim):
    x, formula = normal(dtype, 3, 7, 5), getattr(torch, name)
    dout, want = gradients(lambda x: formula(x, dim), getattr(shm_client, name)(x, dim).out, x)
    got = getattr(shm_client, f"{name}_backward")(dout, formula(x.double(), dim), dim).out
    torch.testing.assert_close([got.to(dtype)], want)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("form", ["default", "theta", "tables"])
@pytest.mark.parametrize(("leading", "placed"), [((5,), (5,)), ((2, 5), (5,)), ((2, 5), (2, 5))])
def test_rope(shm_client, dtype, interleaved, form, leading, placed):
    x = normal(dtype, *leading, 3, 16)
    positions = (3 * normal(torch.float32, *placed).abs()).long()
    theta, pairs = (10000, 8) if form == "default" else (500, 4)
    angles = torch.arange(16.0).double()[:, None] * theta ** -(torch.arange(pairs).double() / pairs)
    options = {
        "default": {},
        "theta": {"theta": theta, "rotary_dim": 2 * pairs},
        "tables": {"cos": angles.cos().float(), "sin": angles.sin().float()},
    }[form] | {"interleaved": interleaved}

    def formula(x):
        turned, axis = x[..., : 2 * pairs], -1 if interleaved else -2
        a, b = turned.unflatten(-1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
        z = torch.complex(a, b) * torch.exp(1j * angles[positions].unsqueeze(-2))
        return torch.cat([torch.stack([z.real, z.imag], axis).flatten(-2), x[..., 2 * pairs :]], -1)

    dout, want = gradients(formula, shm_client.rope(x, positions, **options).out, x)
    torch.testing.assert_close([shm_client.rope_backward(dout, positions, **options).out], want)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gated_activation(shm_client, dtype, activation):
    both, options = 2 * normal(dtype, 5, 34), {"activation": activation}
    gate, up = both.chunk(2, -1)
    forward = shm_client.gated_activation(gate, up, **options).out
    dout, want = gradients(lambda g, u: ACTIVATIONS[activation](g) * u, forward, gate, up)
    got = shm_client.gated_activation_backward(dout, gate, up, **options)
    torch.testing.assert_close([got.out, got.dup], want)
    joined = shm_client.gated_activation_backward(dout, both, **options).out
    torch.testing.assert_close(joined, torch.cat(want, -1))


def test_a_clamped_gate(shm_client, dtype):
    def formula(both):
        gate, up = both[:, ::2].clamp(max=2), both[:, 1::2].clamp(-2, 2)
        return gate * torch.sigmoid(1.702 * gate) * (up + 1)

    both = 2 * normal(dtype, 5, 34)
    options = {"limit": 2, "alpha": 1.702, "up_offset": 1, "interleaved": True}
    dout, want = gradients(formula, shm_client.gated_activation(both, **options).out, both)
    got = shm_client.gated_activation_backward(dout, both, **options).out
    torch.testing.assert_close([got], want)


def test_embedding(shm_client, dtype):
    table, ids = normal(dtype, 7, 9), torch.tensor([[6, 0, 2], [2, 2, 0]])
    dout, want = gradients(lambda t: t[ids], shm_client.embedding(table, ids).out, table)
    torch.testing.assert_close([shm_client.embedding_backward(dout, ids, 7).out], want)


LOSS_OPTIONS = [
    {},
    {"reduction": "sum", "label_smoothing": 0.2},
    {"reduction": "none", "ignore_index": 2},
    {"weight": torch.linspace(0.5, 2, 7), "ignore_index": 2, "label_smoothing": 0.1},
]


def class_loss(logits, target, options):
    wide = {key: x.double() if key == "weight" else x for key, x in options.items()}
    return functional.cross_entropy(
        logits, target.double() if target.ndim == logits.ndim else target, **wide
    )


@pytest.mark.parametrize("options", LOSS_OPTIONS)
@pytest.mark.parametrize("shape", [(5, 7), (3, 7, 2)], ids=str)
def test_cross_entropy(shm_client, dtype, shape, options):
    x = normal(dtype, *shape)
    targets = [torch.arange(x.numel() // 7).reshape(x[:, 0].shape)]
    targets += [normal(dtype, *shape, seed=1).softmax(1)] * ("ignore_index" not in options)
    for target in targets:
        forward = shm_client.cross_entropy(x, target, **options).out
        dout, want = gradients(lambda x, t=target: class_loss(x, t, options), forward, x)
        got = shm_client.cross_entropy_backward(x, target, dout=dout, **options)
        torch.testing.assert_close([got.out, got.loss], [*want, forward])


def test_a_linear_loss_is_of_logits_that_are_not_rounded(shm_client, dtype):
    """They are 256 and 256 + 1/16, which are the same in 16 bits."""
    x, weight = torch.tensor([[16, 0.25]]), torch.tensor([[16, 0], [16, 0.25]])
    target = torch.tensor([0])
    got = shm_client.linear_cross_entropy(x.to(dtype), weight.to(dtype), target).out
    torch.testing.assert_close(got, functional.cross_entropy(x @ weight.T, target).to(dtype))


@pytest.mark.parametrize("options", LOSS_OPTIONS)
def test_linear_cross_entropy(shm_client, dtype, options):
    # Small whole numbers, whose logits are exact in either dtype.
    shapes, target = ((5, 4), (7, 4), (7,)), torch.arange(5)
    x, weight, bias = (normal(dtype, *shape, seed=len(shape)).round() for shape in shapes)
    forward = shm_client.linear_cross_entropy(x, weight, target, bias, **options).out
    dout, want = gradients(
        lambda *inputs: class_loss(functional.linear(*inputs), target, options),
        forward,
        x,
        weight,
        bias,
    )
    got = shm_client.linear_cross_entropy_backward(x, weight, target, bias, dout=dout, **options)
    # A GPU rounds the logits' gradients to their dtype, as PyTorch does.
    rounded = {"rtol": 1.6e-2, "atol": 1e-2} if ON_GPU and dtype == torch.bfloat16 else {}
    torch.testing.assert_close(
        [got.out, got.dweight, got.dbias, got.loss], [*want, forward], **rounded
    )


def test_errors_name_the_field(shm_client, dtype):
    x, table, c = normal(dtype, 2, 3, 4), torch.ones(5, 2), shm_client
    for text, call in {
        "dout.shape": lambda: c.rms_norm_backward(x[0], x),
        "weight.shape": lambda: c.layer_norm_backward(x, x, x[0, 0, :3]),
        "y.shape": lambda: c.softmax_backward(x, x[0]),
        "dim holds 3": lambda: c.log_softmax_backward(x, x, 3),
        "positions holds 5": lambda: c.rope_backward(x, [0, 5], table, table),
        "gate.shape": lambda: c.gated_activation_backward(x, x[..., :3]),
        "ids holds 7": lambda: c.embedding_backward(x[0], [0, 7, 1], 7),
        "target holds 4": lambda: c.cross_entropy_backward(x[0], [0, 4, 1]),
        "dout.shape is [4]": lambda: c.cross_entropy_backward(x[0], [0, 3, 1], dout=x[0, 0]),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            call()
