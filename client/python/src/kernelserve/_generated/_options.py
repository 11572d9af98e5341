# Written by scripts/generate from the engine's table of ops. Do not edit.
"""The keyword options of each op. None leaves an option at its default."""

from collections.abc import Sequence
from typing import Literal

from .._ops._types import DTypeLike, Routing, Tensor


class ForwardOptions(Routing, total=False):
    alibi_slopes: Tensor
    align: Literal["bottom_right", "top_left"] | None
    batch_invariant: bool | None
    bias: Tensor
    block_mask: Tensor
    block_size: int | Sequence[int] | None
    block_table: Tensor
    causal: bool | None
    chunk: int | None
    cu_seqlens_kv: Tensor
    cu_seqlens_q: Tensor
    dropout: float | None
    float8_weights: bool | None
    k_scale: Tensor
    kv_start: Tensor
    layout: Literal["bshd", "bhsd", "thd"] | None
    mask: Tensor
    out_dtype: DTypeLike
    page_layout: Literal["nhd", "hnd", "nz"] | None
    prefix_lens: Tensor
    q_scale: Tensor
    scale: float | None
    seed: int | None
    seeds: Tensor
    seqused_kv: Tensor
    seqused_q: Tensor
    sinks: Tensor
    softcap: float | None
    v_scale: Tensor
    window: tuple[int | None, int | None] | None


class OutOptions(Routing, total=False):
    out: Tensor


class IndicesOutOptions(Routing, total=False):
    indices: Tensor
    out: Tensor


class NoopWithEmptyDimOutOptions(Routing, total=False):
    noop_with_empty_dim: bool | None
    out: Tensor


class AppendKvOptions(Routing, total=False):
    block_table: Tensor
    cu_seqlens_q: Tensor
    k_scale: Tensor
    page_layout: Literal["nhd", "hnd", "nz"] | None
    seqused_kv: Tensor
    v_scale: Tensor


class AttentionOptions(Routing, total=False):
    alibi_slopes: Tensor
    align: Literal["bottom_right", "top_left"] | None
    batch_invariant: bool | None
    bias: Tensor
    block_mask: Tensor
    block_size: int | Sequence[int] | None
    block_table: Tensor
    causal: bool | None
    chunk: int | None
    cu_seqlens_kv: Tensor
    cu_seqlens_q: Tensor
    dropout: float | None
    float8_weights: bool | None
    k_scale: Tensor
    kv_start: Tensor
    layout: Literal["bshd", "bhsd", "thd"] | None
    lse: Tensor
    mask: Tensor
    out: Tensor
    out_dtype: DTypeLike
    page_layout: Literal["nhd", "hnd", "nz"] | None
    prefix_lens: Tensor
    q_scale: Tensor
    return_lse: bool | None
    return_stats: bool | None
    row_max: Tensor
    row_sum: Tensor
    scale: float | None
    seed: int | None
    seeds: Tensor
    seqused_kv: Tensor
    seqused_q: Tensor
    sinks: Tensor
    softcap: float | None
    v_scale: Tensor
    window: tuple[int | None, int | None] | None


class AttentionBackwardOptions(Routing, total=False):
    alibi_slopes: Tensor
    align: Literal["bottom_right", "top_left"] | None
    batch_invariant: bool | None
    bias: Tensor
    block_mask: Tensor
    block_size: int | Sequence[int] | None
    block_table: Tensor
    causal: bool | None
    chunk: int | None
    cu_seqlens_kv: Tensor
    cu_seqlens_q: Tensor
    dbias: Tensor
    dk: Tensor
    dq: Tensor
    dropout: float | None
    dsinks: Tensor
    dv: Tensor
    float8_weights: bool | None
    k_scale: Tensor
    kv_start: Tensor
    layout: Literal["bshd", "bhsd", "thd"] | None
    mask: Tensor
    out_dtype: DTypeLike
    page_layout: Literal["nhd", "hnd", "nz"] | None
    prefix_lens: Tensor
    q_scale: Tensor
    return_dbias: bool | None
    return_lse: bool | None
    return_stats: bool | None
    scale: float | None
    seed: int | None
    seeds: Tensor
    seqused_kv: Tensor
    seqused_q: Tensor
    sinks: Tensor
    softcap: float | None
    v_scale: Tensor
    window: tuple[int | None, int | None] | None


class BatchNormOptions(Routing, total=False):
    out: Tensor
    running_mean_out: Tensor
    running_var_out: Tensor


class BernoulliOptions(Routing, total=False):
    offset: int | None
    out: Tensor
    seed: int | None


class CountOutOptions(Routing, total=False):
    count: Tensor
    out: Tensor


class CausalConv1DBackwardOptions(Routing, total=False):
    dbias: Tensor
    dweight: Tensor
    out: Tensor


class CopyPagesOptions(Routing, total=False):
    axis: int | None
    source: Tensor


class CrossEntropyBackwardOptions(Routing, total=False):
    loss: Tensor
    out: Tensor


class DequantizeOptions(Routing, total=False):
    axis: int | None
    group_size: int | None
    out: Tensor
    out_dtype: DTypeLike
    zero_point: Tensor


class DivOptions(Routing, total=False):
    out: Tensor
    rounding_mode: Literal["trunc", "floor"] | None


class OutOutDtypeOptions(Routing, total=False):
    out: Tensor
    out_dtype: DTypeLike


class FakeQuantizeOptions(Routing, total=False):
    asymmetric: bool | None
    axis: int | None
    granularity: Literal["tensor", "row", "block", "tile"] | None
    group_size: int | None
    out: Tensor
    out_scale: Tensor
    out_zero_point: Tensor
    scale: Tensor
    zero_point: Tensor


class FractionalMaxPool2DOptions(Routing, total=False):
    indices: Tensor
    out: Tensor
    seed: int | None


class GatedActivationOptions(Routing, total=False):
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None
    alpha: float | None
    interleaved: bool | None
    limit: float | None
    out: Tensor
    out_dtype: DTypeLike
    up_offset: float | None


class GatedActivationBackwardOptions(Routing, total=False):
    dup: Tensor
    out: Tensor


class GatedDeltaRuleBackwardOptions(Routing, total=False):
    dbeta: Tensor
    dg: Tensor
    dk: Tensor
    dv: Tensor
    out: Tensor


class GatherOptions(Routing, total=False):
    axis: int | None
    out: Tensor
    out_dtype: DTypeLike


class GeluOptions(Routing, total=False):
    approximate: Literal["none", "tanh"] | None
    out: Tensor


class GemmOptions(Routing, total=False):
    a_scale: Tensor
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None
    alpha: float | None
    b_scale: Tensor
    beta: float | None
    bias: Tensor
    c: Tensor
    out: Tensor
    out_dtype: DTypeLike
    trans_a: bool | None
    trans_b: bool | None


class GridSampleBackwardOptions(Routing, total=False):
    dgrid: Tensor
    out: Tensor


class GroupedGemmOptions(Routing, total=False):
    a_scale: Tensor
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None
    b_scale: Tensor
    bias: Tensor
    gather: bool | None
    order: Tensor
    out: Tensor
    out_dtype: DTypeLike
    trans_b: bool | None
    weights: Tensor


class HyperConnectionOptions(Routing, total=False):
    mix: Tensor
    out: Tensor
    post: Tensor
    pre: Tensor


class LayerNormOptions(Routing, total=False):
    eps: float | None
    out: Tensor
    out_dtype: DTypeLike
    residual: Tensor
    residual_out: Tensor


class LinearCrossEntropyBackwardOptions(Routing, total=False):
    dbias: Tensor
    dweight: Tensor
    loss: Tensor
    out: Tensor


class LuFactorOptions(Routing, total=False):
    out: Tensor
    pivots: Tensor


class DtypeOutOptions(Routing, total=False):
    dtype: DTypeLike
    out: Tensor


class MergeAttentionOptions(Routing, total=False):
    layout: Literal["bshd", "bhsd", "thd"] | None
    lse: Tensor
    out: Tensor


class MoeRouteOptions(Routing, total=False):
    bias: Tensor
    counts: Tensor
    experts: Tensor
    groups: int | None
    mask: Tensor
    offsets: Tensor
    order: Tensor
    renormalize: bool | None
    scale: float | None
    scoring: Literal["softmax", "sigmoid"] | None
    top_groups: int | None
    weights: Tensor


class PackWeightOptions(Routing, total=False):
    absmax: Tensor
    bitmask: Tensor
    bits: int | None
    blocks: Tensor
    blocksize: int | None
    checkpoint_format: Literal["gptq", "gptq_v2"] | None
    compressed: Tensor
    data: Tensor
    g_idx: Tensor
    group_order: Literal["rising", "shuffled", "any"] | None
    group_size: int | None
    nested_absmax: Tensor
    nested_blocksize: int | None
    nested_offset: float | None
    nested_quant_map: Tensor
    quant_map: Tensor
    qweight: Tensor
    qzeros: Tensor
    scales: Tensor
    weight: Tensor
    weight_global_scale: Tensor
    weight_packed: Tensor
    weight_scale: Tensor
    weight_scale_2: Tensor
    weight_scale_inv: Tensor
    weight_zero_point: Tensor


class QrOptions(Routing, total=False):
    R: Tensor
    out: Tensor


class RopeOptions(Routing, total=False):
    block_table: Tensor
    cos: Tensor
    cu_seqlens_q: Tensor
    interleaved: bool | None
    k: Tensor
    k_cache: Tensor
    k_out: Tensor
    k_scale: Tensor
    out: Tensor
    page_layout: Literal["nhd", "hnd", "nz"] | None
    rotary_dim: int | None
    seqused_kv: Tensor
    sin: Tensor
    theta: float | None
    v: Tensor
    v_cache: Tensor
    v_scale: Tensor


class SampleOptions(Routing, total=False):
    draft_probs: Tensor
    draft_tokens: Tensor
    frequency_penalties: Tensor
    frequency_penalty: float | Sequence[float] | Tensor
    history: Tensor
    history_lens: Tensor
    logit_bias: Tensor
    logit_bias_ids: Tensor
    logit_bias_values: Tensor
    min_p: float | Sequence[float] | Tensor
    min_ps: Tensor
    offset: int | Sequence[int] | Tensor
    offsets: Tensor
    out: Tensor
    presence_penalties: Tensor
    presence_penalty: float | Sequence[float] | Tensor
    repetition_penalties: Tensor
    repetition_penalty: float | Sequence[float] | Tensor
    seed: int | Sequence[int | None] | Tensor
    seeds: Tensor
    skip_bad_rows: bool | None
    temperature: float | Sequence[float] | Tensor
    temperatures: Tensor
    token_mask: Tensor
    top_k: int | Sequence[int] | Tensor
    top_ks: Tensor
    top_logprobs: int | None
    top_p: float | Sequence[float] | Tensor
    top_ps: Tensor


class SelectiveScanBackwardOptions(Routing, total=False):
    dA: Tensor
    dB: Tensor
    dC: Tensor
    dD: Tensor
    ddt: Tensor
    ddt_bias: Tensor
    dz: Tensor
    out: Tensor


class StreamAggregateBackwardOptions(Routing, total=False):
    dpre: Tensor
    out: Tensor


class StreamMixBackwardOptions(Routing, total=False):
    dmix: Tensor
    dpost: Tensor
    dy: Tensor
    out: Tensor


class SvdOptions(Routing, total=False):
    S: Tensor
    Vh: Tensor
    out: Tensor


class UniqueOptions(Routing, total=False):
    count: Tensor
    counts: Tensor
    inverse_indices: Tensor
    out: Tensor
