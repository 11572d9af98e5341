# Written by scripts/generate from the engine's table of ops. Do not edit.
"""The outputs of every op, as fields of a `Result`."""

from dataclasses import dataclass

from .._ops._types import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Outputs:
    R: Tensor = None
    S: Tensor = None
    Vh: Tensor = None
    count: Tensor = None
    counts: Tensor = None
    dA: Tensor = None
    dB: Tensor = None
    dC: Tensor = None
    dD: Tensor = None
    dbeta: Tensor = None
    dbias: Tensor = None
    ddt: Tensor = None
    ddt_bias: Tensor = None
    dg: Tensor = None
    dgrid: Tensor = None
    dk: Tensor = None
    dmix: Tensor = None
    dpost: Tensor = None
    dpre: Tensor = None
    dq: Tensor = None
    dsinks: Tensor = None
    dup: Tensor = None
    dv: Tensor = None
    dweight: Tensor = None
    dy: Tensor = None
    dz: Tensor = None
    experts: Tensor = None
    indices: Tensor = None
    inverse_indices: Tensor = None
    k_out: Tensor = None
    logprobs: Tensor = None
    loss: Tensor = None
    lse: Tensor = None
    mask: Tensor = None
    mix: Tensor = None
    num_accepted: Tensor = None
    offsets: Tensor = None
    order: Tensor = None
    out: Tensor = None
    out_scale: Tensor = None
    out_zero_point: Tensor = None
    pivots: Tensor = None
    post: Tensor = None
    pre: Tensor = None
    residual_out: Tensor = None
    row_max: Tensor = None
    row_status: Tensor = None
    row_sum: Tensor = None
    running_mean_out: Tensor = None
    running_var_out: Tensor = None
    tokens: Tensor = None
    top_logprobs: Tensor = None
    top_tokens: Tensor = None
    weights: Tensor = None
