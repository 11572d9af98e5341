"""The sequence ops as plain PyTorch for one sequence, and inputs for them."""

import torch
import torch.nn.functional as functional

# Each takes and gives a row of the op's pool of states.


def causal_conv1d(state, x, weight, bias=None, activation=None):
    inputs = torch.cat([state, x])
    y = functional.conv1d(inputs.T[None], weight[:, None], bias, groups=len(weight))[0].T
    return functional.silu(y) if activation else y, inputs[len(x) :]


def _mamba(h, x, steps, rates, b, c, skip, z):
    """Everything but `h` broadcasts against it, token by token."""
    ys = []
    for x_t, step, b_t, c_t in zip(x, steps, b, c, strict=True):
        h = torch.exp(step * rates) * h + step * x_t[..., None] * b_t
        ys.append((h * c_t).sum(-1))
    y = torch.stack(ys) + (0 if skip is None else skip * x)
    return y if z is None else y * functional.silu(z), h


def _steps(dt, dt_bias=None, dt_softplus=False):
    dt = dt if dt_bias is None else dt + dt_bias
    return functional.softplus(dt, threshold=50) if dt_softplus else dt


def selective_scan(state, x, dt, A, B, C, D=None, z=None, **options):
    return _mamba(state, x, _steps(dt, **options)[..., None], A, B, C, D, z)


def ssd_scan(state, x, dt, A, B, C, D=None, z=None, **options):
    b, c = (t.repeat_interleave(len(A) // t.shape[1], 1)[:, :, None] for t in (B, C))
    steps, skip = _steps(dt, **options)[..., None, None], None if D is None else D[:, None]
    return _mamba(state, x, steps, A[:, None, None], b, c, skip, z)


def gated_delta_rule(state, q, k, v, g, beta, scale=None):
    q, k = (t.repeat_interleave(v.shape[1] // t.shape[1], 1) for t in (q, k))
    ys = []
    for q_t, k_t, v_t, g_t, beta_t in zip(q, k, v, g, beta, strict=True):
        state = state * g_t.exp()[:, None, None]
        u = beta_t[:, None] * (v_t - (state * k_t[..., None]).sum(1))
        state = state + k_t[..., None] * u[:, None]
        ys.append((state * q_t[..., None]).sum(1))
    return torch.stack(ys) * (scale or q.shape[-1] ** -0.5), state


PER_TOKEN = {"x", "dt", "B", "C", "z", "q", "k", "v", "g", "beta"}


def _log_decays(*shape):
    """From next to no decay at the first head, to forgetting everything at the last."""
    return -torch.logspace(-6, 2.5, shape[-1]) * (0.5 + torch.rand(shape))


def convolution_inputs(tokens, channels, width, bare=False):
    """Like the next two, it gives the op's keywords and the shape of a state."""
    given = {"x": torch.randn(*tokens, channels), "weight": torch.randn(channels, width)}
    extras = {} if bare else {"bias": torch.randn(channels), "activation": "silu"}
    return given | extras, (width - 1, channels)


def mamba_inputs(tokens, heads, keys, bare=False, gated=False):
    """`heads` is (C,) or (H, P), and `keys` is (N,) or (G, N)."""
    count, is_ssd = heads[0], len(heads) == 2
    given = {
        "x": torch.randn(*tokens, *heads),
        "dt": torch.rand(*tokens, count) if bare else 2 * torch.randn(*tokens, count),
        "A": _log_decays(count) if is_ssd else _log_decays(count, keys[0]),
        "B": torch.randn(*tokens, *keys),
        "C": torch.randn(*tokens, *keys),
    }
    if not bare:
        given |= {"D": torch.randn(count), "dt_bias": torch.randn(count) - 2, "dt_softplus": True}
    return given | ({"z": torch.randn(*tokens, *heads)} if gated else {}), (*heads, keys[-1])


def delta_inputs(tokens, heads, keys, **options):
    q, k = functional.normalize(torch.randn(2, *tokens, *keys), dim=-1)
    given = {"q": q, "k": k, "v": torch.randn(*tokens, *heads)}
    given |= {"g": _log_decays(*tokens, heads[0]), "beta": torch.rand(*tokens, heads[0])}
    return given | options, (heads[0], keys[1], heads[1])


def sinkhorn(x, iterations=20, eps=1e-6):
    x = x.exp()
    for _ in range(iterations):
        x = x / (x.sum(-1, keepdim=True) + eps)
        x = x / (x.sum(-2, keepdim=True) + eps)
    return x


def stream_aggregate(x, pre):
    return (pre[..., None] * x).sum(-2)


def stream_mix(x, mix, post, y):
    return mix @ x + post[..., None] * y[..., None, :]


def hyper_connection(x, phi, alpha, bias):
    n, flat = x.shape[-2], x.flatten(-2)
    logits = functional.rms_norm(flat, flat.shape[-1:], eps=1e-6) @ phi
    logits = logits * alpha.repeat_interleave(torch.tensor([n, n, n * n])) + bias
    pre, post, mix = logits.split([n, n, n * n], -1)
    pre, mix = pre.sigmoid(), sinkhorn(mix.unflatten(-1, (n, n)))
    return {"out": stream_aggregate(x, pre), "pre": pre, "post": 2 * post.sigmoid(), "mix": mix}
