# Written by scripts/generate from the engine's table of ops. Do not edit.
"""Describes ops for `Client.execute` and `Client.explain`.

Each function takes the arguments of the `Client` method of its name, less `timeout`. Values are
checked when the op is run, so that a bad one fails alone.
"""

from collections.abc import Sequence
from typing import Literal, Unpack

from ._generated._options import (
    AppendKvOptions,
    AttentionBackwardOptions,
    AttentionOptions,
    BatchNormOptions,
    BernoulliOptions,
    CausalConv1DBackwardOptions,
    CopyPagesOptions,
    CountOutOptions,
    CrossEntropyBackwardOptions,
    DequantizeOptions,
    DivOptions,
    DtypeOutOptions,
    FakeQuantizeOptions,
    FractionalMaxPool2DOptions,
    GatedActivationBackwardOptions,
    GatedActivationOptions,
    GatedDeltaRuleBackwardOptions,
    GatherOptions,
    GeluOptions,
    GemmOptions,
    GridSampleBackwardOptions,
    GroupedGemmOptions,
    HyperConnectionOptions,
    IndicesOutOptions,
    LayerNormOptions,
    LinearCrossEntropyBackwardOptions,
    LuFactorOptions,
    MergeAttentionOptions,
    MoeRouteOptions,
    NoopWithEmptyDimOutOptions,
    OutOptions,
    OutOutDtypeOptions,
    QrOptions,
    RopeOptions,
    SampleOptions,
    SelectiveScanBackwardOptions,
    StreamAggregateBackwardOptions,
    StreamMixBackwardOptions,
    SvdOptions,
    UniqueOptions,
)
from ._ops._op import Op, make_op
from ._ops._types import DTypeLike, Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "add",
    "addcdiv",
    "addcmul",
    "affine_grid",
    "affine_grid_backward",
    "all",
    "amax",
    "amin",
    "any",
    "append_kv",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "attention_backward",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "avg_pool_backward",
    "batch_norm",
    "bernoulli",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "bincount",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cast",
    "cat",
    "causal_conv1d",
    "causal_conv1d_backward",
    "cbrt",
    "ceil",
    "cholesky",
    "clamp",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution_backward",
    "copy_pages",
    "copysign",
    "cos",
    "cosh",
    "cosine_embedding_loss",
    "count_nonzero",
    "cross_entropy",
    "cross_entropy_backward",
    "ctc_loss",
    "cube",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "dequantize",
    "div",
    "dropout",
    "elu",
    "embedding",
    "embedding_backward",
    "embedding_bag",
    "eq",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fake_quantize",
    "fft",
    "fftn",
    "fftshift",
    "flip",
    "floor",
    "floor_divide",
    "fma",
    "fmax",
    "fmin",
    "fmod",
    "fold",
    "frac",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "full",
    "gated_activation",
    "gated_activation_backward",
    "gated_delta_rule",
    "gated_delta_rule_backward",
    "gather",
    "gaussian_nll_loss",
    "ge",
    "gelu",
    "gemm",
    "glu",
    "grid_sample",
    "grid_sample_backward",
    "group_norm",
    "grouped_gemm",
    "gt",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "heaviside",
    "hinge_embedding_loss",
    "histc",
    "huber_loss",
    "hyper_connection",
    "hypot",
    "ifft",
    "ifftn",
    "ifftshift",
    "index_add",
    "instance_norm",
    "interpolate",
    "interpolate_backward",
    "irfft",
    "isinf",
    "isnan",
    "kl_div",
    "kthvalue",
    "l1_loss",
    "layer_norm",
    "layer_norm_backward",
    "le",
    "leaky_relu",
    "lerp",
    "lgamma",
    "linear_cross_entropy",
    "linear_cross_entropy_backward",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "log_softmax_backward",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logsumexp",
    "lp_pool1d",
    "lp_pool2d",
    "lt",
    "lu_factor",
    "margin_ranking_loss",
    "masked_fill",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_backward",
    "maximum",
    "mean",
    "merge_attention",
    "minimum",
    "mish",
    "moe_route",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "multiply",
    "ne",
    "neg",
    "nextafter",
    "nll_loss",
    "nms",
    "nonzero",
    "one_hot",
    "ormqr",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "pow",
    "prelu",
    "prod",
    "qr",
    "quantize",
    "rand",
    "randn",
    "reciprocal",
    "relu",
    "relu6",
    "remainder",
    "repeat",
    "rfft",
    "rms_norm",
    "rms_norm_backward",
    "roi_align",
    "roi_align_backward",
    "roi_pool",
    "roi_pool_backward",
    "roll",
    "rope",
    "rope_backward",
    "round",
    "rsqrt",
    "sample",
    "scale",
    "scatter",
    "scatter_add",
    "searchsorted",
    "segment_reduce",
    "selective_scan",
    "selective_scan_backward",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "sinkhorn",
    "sinkhorn_backward",
    "smooth_l1_loss",
    "softmax",
    "softmax_backward",
    "softplus",
    "softshrink",
    "softsign",
    "solve",
    "sort",
    "sparsemax",
    "sqrt",
    "square",
    "ssd_scan",
    "ssd_scan_backward",
    "std",
    "stream_aggregate",
    "stream_aggregate_backward",
    "stream_mix",
    "stream_mix_backward",
    "subtract",
    "sum",
    "sum_to_size",
    "svd",
    "take_along_dim",
    "tan",
    "tanh",
    "tanhshrink",
    "threshold",
    "topk",
    "trace",
    "tril",
    "triplet_margin_loss",
    "triu",
    "trunc",
    "unfold",
    "unique",
    "unpack_weight",
    "var",
    "vector_norm",
    "where",
]


def abs(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("abs", OutOptions, options, {"input": input})


def acos(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("acos", OutOptions, options, {"input": input})


def acosh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("acosh", OutOptions, options, {"input": input})


def adaptive_avg_pool1d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "adaptive_avg_pool1d", OutOptions, options, {"input": input}, output_size=output_size
    )


def adaptive_avg_pool2d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "adaptive_avg_pool2d", OutOptions, options, {"input": input}, output_size=output_size
    )


def adaptive_avg_pool3d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "adaptive_avg_pool3d", OutOptions, options, {"input": input}, output_size=output_size
    )


def adaptive_avg_pool_backward(
    dout: Tensor,
    input_size: int | Sequence[int] | None = None,
    input: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "adaptive_avg_pool_backward",
        OutOptions,
        options,
        {"dout": dout},
        input_size=input_size,
        input=input,
    )


def adaptive_max_pool1d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "adaptive_max_pool1d",
        IndicesOutOptions,
        options,
        {"input": input},
        output_size=output_size,
        return_indices=return_indices,
    )


def adaptive_max_pool2d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "adaptive_max_pool2d",
        IndicesOutOptions,
        options,
        {"input": input},
        output_size=output_size,
        return_indices=return_indices,
    )


def adaptive_max_pool3d(
    input: Tensor,
    output_size: int | Sequence[int] | Sequence[int | None],
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "adaptive_max_pool3d",
        IndicesOutOptions,
        options,
        {"input": input},
        output_size=output_size,
        return_indices=return_indices,
    )


def add(a: Tensor, b: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("add", OutOptions, options, {"a": a, "b": b})


def addcdiv(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    value: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "addcdiv",
        OutOptions,
        options,
        {"input": input, "tensor1": tensor1, "tensor2": tensor2},
        value=value,
    )


def addcmul(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    value: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "addcmul",
        OutOptions,
        options,
        {"input": input, "tensor1": tensor1, "tensor2": tensor2},
        value=value,
    )


def affine_grid(
    theta: Tensor,
    size: int | Sequence[int],
    align_corners: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "affine_grid", OutOptions, options, {"theta": theta}, size=size, align_corners=align_corners
    )


def affine_grid_backward(
    dout: Tensor, align_corners: bool = False, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "affine_grid_backward", OutOptions, options, {"dout": dout}, align_corners=align_corners
    )


def all(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[NoopWithEmptyDimOutOptions],
) -> Op:
    return make_op(
        "all", NoopWithEmptyDimOutOptions, options, {"input": input}, dim=dim, keepdim=keepdim
    )


def amax(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("amax", OutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def amin(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("amin", OutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def any(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[NoopWithEmptyDimOutOptions],
) -> Op:
    return make_op(
        "any", NoopWithEmptyDimOutOptions, options, {"input": input}, dim=dim, keepdim=keepdim
    )


def append_kv(
    k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, **options: Unpack[AppendKvOptions]
) -> Op:
    return make_op(
        "append_kv", AppendKvOptions, options, {"k": k, "v": v}, k_cache=k_cache, v_cache=v_cache
    )


def arange(
    start: Tensor = None,
    end: Tensor = None,
    step: Tensor = None,
    dtype: DTypeLike = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("arange", OutOptions, options, {}, start=start, end=end, step=step, dtype=dtype)


def argmax(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("argmax", OutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def argmin(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("argmin", OutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def argsort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "argsort",
        OutOptions,
        options,
        {"input": input},
        dim=dim,
        descending=descending,
        stable=stable,
    )


def asin(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("asin", OutOptions, options, {"input": input})


def asinh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("asinh", OutOptions, options, {"input": input})


def atan(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("atan", OutOptions, options, {"input": input})


def atan2(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("atan2", OutOptions, options, {"input": input, "other": other})


def atanh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("atanh", OutOptions, options, {"input": input})


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[AttentionOptions]) -> Op:
    return make_op("attention", AttentionOptions, options, {"q": q, "k": k, "v": v})


def attention_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    **options: Unpack[AttentionBackwardOptions],
) -> Op:
    return make_op(
        "attention_backward",
        AttentionBackwardOptions,
        options,
        {"dout": dout, "q": q, "k": k, "v": v, "out": out, "lse": lse},
    )


def avg_pool1d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "avg_pool1d",
        OutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


def avg_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "avg_pool2d",
        OutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "avg_pool3d",
        OutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


def avg_pool_backward(
    dout: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    input_size: int | Sequence[int] | None = None,
    input: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "avg_pool_backward",
        OutOptions,
        options,
        {"dout": dout},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
        input_size=input_size,
        input=input,
    )


def batch_norm(
    input: Tensor,
    running_mean: Tensor = None,
    running_var: Tensor = None,
    weight: Tensor = None,
    bias: Tensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
    **options: Unpack[BatchNormOptions],
) -> Op:
    return make_op(
        "batch_norm",
        BatchNormOptions,
        options,
        {"input": input},
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
        training=training,
        momentum=momentum,
        eps=eps,
    )


def bernoulli(input: Tensor, **options: Unpack[BernoulliOptions]) -> Op:
    return make_op("bernoulli", BernoulliOptions, options, {"input": input})


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "binary_cross_entropy",
        OutOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    pos_weight: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "binary_cross_entropy_with_logits",
        OutOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
        pos_weight=pos_weight,
    )


def bincount(
    input: Tensor,
    weights: Tensor = None,
    minlength: int = 0,
    size: int | None = None,
    **options: Unpack[CountOutOptions],
) -> Op:
    return make_op(
        "bincount",
        CountOutOptions,
        options,
        {"input": input},
        weights=weights,
        minlength=minlength,
        size=size,
    )


def bitwise_and(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_and", OutOptions, options, {"input": input, "other": other})


def bitwise_left_shift(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_left_shift", OutOptions, options, {"input": input, "other": other})


def bitwise_not(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_not", OutOptions, options, {"input": input})


def bitwise_or(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_or", OutOptions, options, {"input": input, "other": other})


def bitwise_right_shift(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_right_shift", OutOptions, options, {"input": input, "other": other})


def bitwise_xor(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("bitwise_xor", OutOptions, options, {"input": input, "other": other})


def cast(x: Tensor, out_dtype: DTypeLike, **options: Unpack[OutOptions]) -> Op:
    return make_op("cast", OutOptions, options, {"x": x}, out_dtype=out_dtype)


def cat(tensors: Sequence[Tensor], dim: int = 0, **options: Unpack[OutOptions]) -> Op:
    return make_op("cat", OutOptions, options, {"tensors": tensors}, dim=dim)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    activation: Literal["silu"] | None = None,
    cu_seqlens: Tensor = None,
    state: Tensor = None,
    state_indices: Tensor = None,
    has_initial_state: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "causal_conv1d",
        OutOptions,
        options,
        {"x": x, "weight": weight},
        bias=bias,
        activation=activation,
        cu_seqlens=cu_seqlens,
        state=state,
        state_indices=state_indices,
        has_initial_state=has_initial_state,
    )


def causal_conv1d_backward(
    dout: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    activation: Literal["silu"] | None = None,
    cu_seqlens: Tensor = None,
    **options: Unpack[CausalConv1DBackwardOptions],
) -> Op:
    return make_op(
        "causal_conv1d_backward",
        CausalConv1DBackwardOptions,
        options,
        {"dout": dout, "x": x, "weight": weight},
        bias=bias,
        activation=activation,
        cu_seqlens=cu_seqlens,
    )


def cbrt(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("cbrt", OutOptions, options, {"input": input})


def ceil(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("ceil", OutOptions, options, {"input": input})


def cholesky(A: Tensor, upper: bool = False, **options: Unpack[OutOptions]) -> Op:
    return make_op("cholesky", OutOptions, options, {"A": A}, upper=upper)


def clamp(
    input: Tensor, min: Tensor = None, max: Tensor = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("clamp", OutOptions, options, {"input": input}, min=min, max=max)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["valid", "same"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    padding_rule: Literal["valid", "same"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv1d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        residual=residual,
        activation=activation,
        padding_rule=padding_rule,
    )


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["valid", "same"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    padding_rule: Literal["valid", "same"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv2d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        residual=residual,
        activation=activation,
        padding_rule=padding_rule,
    )


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["valid", "same"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    padding_rule: Literal["valid", "same"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv3d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        residual=residual,
        activation=activation,
        padding_rule=padding_rule,
    )


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv_transpose1d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
        residual=residual,
        activation=activation,
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv_transpose2d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
        residual=residual,
        activation=activation,
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    residual: Tensor = None,
    activation: Literal["relu", "silu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "conv_transpose3d",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        bias=bias,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
        residual=residual,
        activation=activation,
    )


def convolution_backward(
    dout: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["valid", "same"] = 0,
    dilation: int | Sequence[int] = 1,
    transposed: bool = False,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    output_mask: bool | Sequence[bool] | None = None,
    padding_rule: Literal["valid", "same"] | None = None,
    **options: Unpack[CausalConv1DBackwardOptions],
) -> Op:
    return make_op(
        "convolution_backward",
        CausalConv1DBackwardOptions,
        options,
        {"dout": dout, "input": input, "weight": weight},
        stride=stride,
        padding=padding,
        dilation=dilation,
        transposed=transposed,
        output_padding=output_padding,
        groups=groups,
        output_mask=output_mask,
        padding_rule=padding_rule,
    )


def copy_pages(
    cache: Tensor, src_pages: Tensor, dst_pages: Tensor, **options: Unpack[CopyPagesOptions]
) -> Op:
    return make_op(
        "copy_pages",
        CopyPagesOptions,
        options,
        {"src_pages": src_pages, "dst_pages": dst_pages},
        cache=cache,
    )


def copysign(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("copysign", OutOptions, options, {"input": input, "other": other})


def cos(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("cos", OutOptions, options, {"input": input})


def cosh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("cosh", OutOptions, options, {"input": input})


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "cosine_embedding_loss",
        OutOptions,
        options,
        {"input1": input1, "input2": input2, "target": target},
        margin=margin,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def count_nonzero(
    input: Tensor, dim: int | Sequence[int] | None = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("count_nonzero", OutOptions, options, {"input": input}, dim=dim)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    label_smoothing: float = 0.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "cross_entropy",
        OutOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        size_average=size_average,
        ignore_index=ignore_index,
        reduce=reduce,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def cross_entropy_backward(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    ignore_index: int = -100,
    reduction: Literal["mean", "none", "sum"] | None = None,
    label_smoothing: float = 0.0,
    dout: Tensor = None,
    **options: Unpack[CrossEntropyBackwardOptions],
) -> Op:
    return make_op(
        "cross_entropy_backward",
        CrossEntropyBackwardOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
        dout=dout,
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: Literal["mean", "none", "sum"] | None = None,
    zero_infinity: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "ctc_loss",
        OutOptions,
        options,
        {
            "log_probs": log_probs,
            "targets": targets,
            "input_lengths": input_lengths,
            "target_lengths": target_lengths,
        },
        blank=blank,
        reduction=reduction,
        zero_infinity=zero_infinity,
    )


def cube(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("cube", OutOptions, options, {"input": input})


def cummax(input: Tensor, dim: int, **options: Unpack[IndicesOutOptions]) -> Op:
    return make_op("cummax", IndicesOutOptions, options, {"input": input}, dim=dim)


def cummin(input: Tensor, dim: int, **options: Unpack[IndicesOutOptions]) -> Op:
    return make_op("cummin", IndicesOutOptions, options, {"input": input}, dim=dim)


def cumprod(input: Tensor, dim: int, dtype: DTypeLike = None, **options: Unpack[OutOptions]) -> Op:
    return make_op("cumprod", OutOptions, options, {"input": input}, dim=dim, dtype=dtype)


def cumsum(input: Tensor, dim: int, dtype: DTypeLike = None, **options: Unpack[OutOptions]) -> Op:
    return make_op("cumsum", OutOptions, options, {"input": input}, dim=dim, dtype=dtype)


def dequantize(x: Tensor, scale: Tensor, **options: Unpack[DequantizeOptions]) -> Op:
    return make_op("dequantize", DequantizeOptions, options, {"x": x, "scale": scale})


def div(input: Tensor, other: Tensor, **options: Unpack[DivOptions]) -> Op:
    return make_op("div", DivOptions, options, {"input": input, "other": other})


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, **options: Unpack[BernoulliOptions]
) -> Op:
    return make_op("dropout", BernoulliOptions, options, {"input": input}, p=p, training=training)


def elu(input: Tensor, alpha: float = 1.0, **options: Unpack[OutOptions]) -> Op:
    return make_op("elu", OutOptions, options, {"input": input}, alpha=alpha)


def embedding(table: Tensor, ids: Tensor, **options: Unpack[OutOutDtypeOptions]) -> Op:
    return make_op("embedding", OutOutDtypeOptions, options, {"table": table, "ids": ids})


def embedding_backward(
    dout: Tensor, ids: Tensor, num_embeddings: int, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "embedding_backward",
        OutOptions,
        options,
        {"dout": dout, "ids": ids},
        num_embeddings=num_embeddings,
    )


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: Literal["mean", "sum", "max"] | None = None,
    sparse: bool = False,
    per_sample_weights: Tensor = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "embedding_bag",
        OutOptions,
        options,
        {"input": input, "weight": weight},
        offsets=offsets,
        max_norm=max_norm,
        norm_type=norm_type,
        scale_grad_by_freq=scale_grad_by_freq,
        mode=mode,
        sparse=sparse,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding_idx,
    )


def eq(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("eq", OutOptions, options, {"input": input, "other": other})


def erf(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("erf", OutOptions, options, {"input": input})


def erfc(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("erfc", OutOptions, options, {"input": input})


def exp(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("exp", OutOptions, options, {"input": input})


def exp2(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("exp2", OutOptions, options, {"input": input})


def expm1(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("expm1", OutOptions, options, {"input": input})


def fake_quantize(x: Tensor, dtype: DTypeLike, **options: Unpack[FakeQuantizeOptions]) -> Op:
    return make_op("fake_quantize", FakeQuantizeOptions, options, {"x": x}, dtype=dtype)


def fft(
    input: Tensor,
    n: int | None = None,
    dim: int | Sequence[int] = -1,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("fft", OutOptions, options, {"input": input}, n=n, dim=dim, norm=norm)


def fftn(
    input: Tensor,
    s: int | Sequence[int] | None = None,
    dim: int | Sequence[int] | None = None,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("fftn", OutOptions, options, {"input": input}, s=s, dim=dim, norm=norm)


def fftshift(
    input: Tensor, dim: int | Sequence[int] | None = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("fftshift", OutOptions, options, {"input": input}, dim=dim)


def flip(input: Tensor, dims: int | Sequence[int], **options: Unpack[OutOptions]) -> Op:
    return make_op("flip", OutOptions, options, {"input": input}, dims=dims)


def floor(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("floor", OutOptions, options, {"input": input})


def floor_divide(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("floor_divide", OutOptions, options, {"input": input, "other": other})


def fma(a: Tensor, b: Tensor, c: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("fma", OutOptions, options, {"a": a, "b": b, "c": c})


def fmax(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("fmax", OutOptions, options, {"input": input, "other": other})


def fmin(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("fmin", OutOptions, options, {"input": input, "other": other})


def fmod(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("fmod", OutOptions, options, {"input": input, "other": other})


def fold(
    input: Tensor,
    output_size: int | Sequence[int],
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "fold",
        OutOptions,
        options,
        {"input": input},
        output_size=output_size,
        kernel_size=kernel_size,
        dilation=dilation,
        padding=padding,
        stride=stride,
    )


def frac(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("frac", OutOptions, options, {"input": input})


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    output_size: int | Sequence[int] | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor = None,
    **options: Unpack[FractionalMaxPool2DOptions],
) -> Op:
    return make_op(
        "fractional_max_pool2d",
        FractionalMaxPool2DOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        output_size=output_size,
        output_ratio=output_ratio,
        return_indices=return_indices,
        _random_samples=_random_samples,
    )


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    output_size: int | Sequence[int] | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor = None,
    **options: Unpack[FractionalMaxPool2DOptions],
) -> Op:
    return make_op(
        "fractional_max_pool3d",
        FractionalMaxPool2DOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        output_size=output_size,
        output_ratio=output_ratio,
        return_indices=return_indices,
        _random_samples=_random_samples,
    )


def full(
    size: int | Sequence[int],
    fill_value: Tensor,
    dtype: DTypeLike = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("full", OutOptions, options, {"fill_value": fill_value}, size=size, dtype=dtype)


def gated_activation(
    gate: Tensor, up: Tensor = None, **options: Unpack[GatedActivationOptions]
) -> Op:
    return make_op("gated_activation", GatedActivationOptions, options, {"gate": gate}, up=up)


def gated_activation_backward(
    dout: Tensor,
    gate: Tensor,
    up: Tensor = None,
    activation: Literal["silu", "relu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
    limit: float | None = None,
    alpha: float = 1.0,
    up_offset: float = 0.0,
    interleaved: bool = False,
    **options: Unpack[GatedActivationBackwardOptions],
) -> Op:
    return make_op(
        "gated_activation_backward",
        GatedActivationBackwardOptions,
        options,
        {"dout": dout, "gate": gate},
        up=up,
        activation=activation,
        limit=limit,
        alpha=alpha,
        up_offset=up_offset,
        interleaved=interleaved,
    )


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    cu_seqlens: Tensor = None,
    state: Tensor = None,
    state_indices: Tensor = None,
    has_initial_state: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "gated_delta_rule",
        OutOptions,
        options,
        {"q": q, "k": k, "v": v, "g": g, "beta": beta},
        scale=scale,
        cu_seqlens=cu_seqlens,
        state=state,
        state_indices=state_indices,
        has_initial_state=has_initial_state,
    )


def gated_delta_rule_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    cu_seqlens: Tensor = None,
    **options: Unpack[GatedDeltaRuleBackwardOptions],
) -> Op:
    return make_op(
        "gated_delta_rule_backward",
        GatedDeltaRuleBackwardOptions,
        options,
        {"dout": dout, "q": q, "k": k, "v": v, "g": g, "beta": beta},
        scale=scale,
        cu_seqlens=cu_seqlens,
    )


def gather(x: Tensor, indices: Tensor, **options: Unpack[GatherOptions]) -> Op:
    return make_op("gather", GatherOptions, options, {"x": x, "indices": indices})


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor,
    full: bool = False,
    eps: float = 1e-06,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "gaussian_nll_loss",
        OutOptions,
        options,
        {"input": input, "target": target, "var": var},
        full=full,
        eps=eps,
        reduction=reduction,
    )


def ge(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("ge", OutOptions, options, {"input": input, "other": other})


def gelu(input: Tensor, **options: Unpack[GeluOptions]) -> Op:
    return make_op("gelu", GeluOptions, options, {"input": input})


def gemm(a: Tensor, b: Tensor, **options: Unpack[GemmOptions]) -> Op:
    return make_op("gemm", GemmOptions, options, {"a": a, "b": b})


def glu(input: Tensor, dim: int = -1, **options: Unpack[OutOptions]) -> Op:
    return make_op("glu", OutOptions, options, {"input": input}, dim=dim)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: Literal["bilinear", "nearest", "bicubic"] | None = None,
    padding_mode: Literal["zeros", "border", "reflection"] | None = None,
    align_corners: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "grid_sample",
        OutOptions,
        options,
        {"input": input, "grid": grid},
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


def grid_sample_backward(
    dout: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: Literal["bilinear", "nearest", "bicubic"] | None = None,
    padding_mode: Literal["zeros", "border", "reflection"] | None = None,
    align_corners: bool = False,
    **options: Unpack[GridSampleBackwardOptions],
) -> Op:
    return make_op(
        "grid_sample_backward",
        GridSampleBackwardOptions,
        options,
        {"dout": dout, "input": input, "grid": grid},
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor = None,
    bias: Tensor = None,
    eps: float = 1e-05,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "group_norm",
        OutOptions,
        options,
        {"input": input},
        num_groups=num_groups,
        weight=weight,
        bias=bias,
        eps=eps,
    )


def grouped_gemm(
    a: Tensor, b: Tensor, offsets: Tensor, **options: Unpack[GroupedGemmOptions]
) -> Op:
    return make_op(
        "grouped_gemm", GroupedGemmOptions, options, {"a": a, "b": b, "offsets": offsets}
    )


def gt(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("gt", OutOptions, options, {"input": input, "other": other})


def gumbel_softmax(
    logits: Tensor,
    tau: float = 1.0,
    hard: bool = False,
    eps: float = 1e-10,
    dim: int = -1,
    **options: Unpack[BernoulliOptions],
) -> Op:
    return make_op(
        "gumbel_softmax",
        BernoulliOptions,
        options,
        {"logits": logits},
        tau=tau,
        hard=hard,
        eps=eps,
        dim=dim,
    )


def hardshrink(input: Tensor, lambd: float = 0.5, **options: Unpack[OutOptions]) -> Op:
    return make_op("hardshrink", OutOptions, options, {"input": input}, lambd=lambd)


def hardsigmoid(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("hardsigmoid", OutOptions, options, {"input": input})


def hardswish(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("hardswish", OutOptions, options, {"input": input})


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "hardtanh", OutOptions, options, {"input": input}, min_val=min_val, max_val=max_val
    )


def heaviside(input: Tensor, values: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("heaviside", OutOptions, options, {"input": input, "values": values})


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "hinge_embedding_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        margin=margin,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def histc(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("histc", OutOptions, options, {"input": input}, bins=bins, min=min, max=max)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: Literal["mean", "none", "sum"] | None = None,
    delta: float = 1.0,
    weight: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "huber_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        reduction=reduction,
        delta=delta,
        weight=weight,
    )


def hyper_connection(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    bias: Tensor,
    iterations: int = 20,
    eps: float = 1e-06,
    norm_eps: float = 1e-06,
    **options: Unpack[HyperConnectionOptions],
) -> Op:
    return make_op(
        "hyper_connection",
        HyperConnectionOptions,
        options,
        {"x": x, "phi": phi, "alpha": alpha, "bias": bias},
        iterations=iterations,
        eps=eps,
        norm_eps=norm_eps,
    )


def hypot(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("hypot", OutOptions, options, {"input": input, "other": other})


def ifft(
    input: Tensor,
    n: int | None = None,
    dim: int | Sequence[int] = -1,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("ifft", OutOptions, options, {"input": input}, n=n, dim=dim, norm=norm)


def ifftn(
    input: Tensor,
    s: int | Sequence[int] | None = None,
    dim: int | Sequence[int] | None = None,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("ifftn", OutOptions, options, {"input": input}, s=s, dim=dim, norm=norm)


def ifftshift(
    input: Tensor, dim: int | Sequence[int] | None = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("ifftshift", OutOptions, options, {"input": input}, dim=dim)


def index_add(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    alpha: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "index_add",
        OutOptions,
        options,
        {"input": input, "index": index, "source": source},
        dim=dim,
        alpha=alpha,
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor = None,
    running_var: Tensor = None,
    weight: Tensor = None,
    bias: Tensor = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-05,
    **options: Unpack[BatchNormOptions],
) -> Op:
    return make_op(
        "instance_norm",
        BatchNormOptions,
        options,
        {"input": input},
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
        use_input_stats=use_input_stats,
        momentum=momentum,
        eps=eps,
    )


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal[
        "nearest", "nearest_exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"
    ]
    | Literal["nearest-exact"]
    | None = None,
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "interpolate",
        OutOptions,
        options,
        {"input": input},
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
    )


def interpolate_backward(
    dout: Tensor,
    input_size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal[
        "nearest", "nearest_exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"
    ]
    | Literal["nearest-exact"]
    | None = None,
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
    input: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "interpolate_backward",
        OutOptions,
        options,
        {"dout": dout},
        input_size=input_size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
        input=input,
    )


def irfft(
    input: Tensor,
    n: int | None = None,
    dim: int | Sequence[int] = -1,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("irfft", OutOptions, options, {"input": input}, n=n, dim=dim, norm=norm)


def isinf(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("isinf", OutOptions, options, {"input": input})


def isnan(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("isnan", OutOptions, options, {"input": input})


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum", "batchmean"] | None = None,
    log_target: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "kl_div",
        OutOptions,
        options,
        {"input": input, "target": target},
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
        log_target=log_target,
    )


def kthvalue(
    input: Tensor,
    k: int,
    dim: int = -1,
    keepdim: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "kthvalue", IndicesOutOptions, options, {"input": input}, k=k, dim=dim, keepdim=keepdim
    )


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    weight: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "l1_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
        weight=weight,
    )


def layer_norm(
    x: Tensor, weight: Tensor = None, bias: Tensor = None, **options: Unpack[LayerNormOptions]
) -> Op:
    return make_op("layer_norm", LayerNormOptions, options, {"x": x}, weight=weight, bias=bias)


def layer_norm_backward(
    dout: Tensor,
    x: Tensor,
    weight: Tensor = None,
    eps: float = 1e-05,
    **options: Unpack[CausalConv1DBackwardOptions],
) -> Op:
    return make_op(
        "layer_norm_backward",
        CausalConv1DBackwardOptions,
        options,
        {"dout": dout, "x": x},
        weight=weight,
        eps=eps,
    )


def le(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("le", OutOptions, options, {"input": input, "other": other})


def leaky_relu(input: Tensor, negative_slope: float = 0.01, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "leaky_relu", OutOptions, options, {"input": input}, negative_slope=negative_slope
    )


def lerp(input: Tensor, end: Tensor, weight: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("lerp", OutOptions, options, {"input": input, "end": end, "weight": weight})


def lgamma(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("lgamma", OutOptions, options, {"input": input})


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor = None,
    weight: Tensor = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "linear_cross_entropy",
        OutOptions,
        options,
        {"input": input, "linear_weight": linear_weight, "target": target},
        linear_bias=linear_bias,
        weight=weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )


def linear_cross_entropy_backward(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor = None,
    weight: Tensor = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    dout: Tensor = None,
    **options: Unpack[LinearCrossEntropyBackwardOptions],
) -> Op:
    return make_op(
        "linear_cross_entropy_backward",
        LinearCrossEntropyBackwardOptions,
        options,
        {"input": input, "linear_weight": linear_weight, "target": target},
        linear_bias=linear_bias,
        weight=weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        dout=dout,
    )


def log(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("log", OutOptions, options, {"input": input})


def log10(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("log10", OutOptions, options, {"input": input})


def log1p(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("log1p", OutOptions, options, {"input": input})


def log2(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("log2", OutOptions, options, {"input": input})


def log_softmax(
    input: Tensor, dim: int | None = None, dtype: DTypeLike = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("log_softmax", OutOptions, options, {"input": input}, dim=dim, dtype=dtype)


def log_softmax_backward(
    dout: Tensor, y: Tensor, dim: int = -1, **options: Unpack[OutOptions]
) -> Op:
    return make_op("log_softmax_backward", OutOptions, options, {"dout": dout, "y": y}, dim=dim)


def logcumsumexp(input: Tensor, dim: int, **options: Unpack[OutOptions]) -> Op:
    return make_op("logcumsumexp", OutOptions, options, {"input": input}, dim=dim)


def logical_and(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("logical_and", OutOptions, options, {"input": input, "other": other})


def logical_not(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("logical_not", OutOptions, options, {"input": input})


def logical_or(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("logical_or", OutOptions, options, {"input": input, "other": other})


def logical_xor(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("logical_xor", OutOptions, options, {"input": input, "other": other})


def logit(input: Tensor, eps: float | None = None, **options: Unpack[OutOptions]) -> Op:
    return make_op("logit", OutOptions, options, {"input": input}, eps=eps)


def logsumexp(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("logsumexp", OutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    ceil_mode: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "lp_pool1d",
        OutOptions,
        options,
        {"input": input},
        norm_type=norm_type,
        kernel_size=kernel_size,
        stride=stride,
        ceil_mode=ceil_mode,
    )


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    ceil_mode: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "lp_pool2d",
        OutOptions,
        options,
        {"input": input},
        norm_type=norm_type,
        kernel_size=kernel_size,
        stride=stride,
        ceil_mode=ceil_mode,
    )


def lt(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("lt", OutOptions, options, {"input": input, "other": other})


def lu_factor(A: Tensor, pivot: bool = True, **options: Unpack[LuFactorOptions]) -> Op:
    return make_op("lu_factor", LuFactorOptions, options, {"A": A}, pivot=pivot)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "margin_ranking_loss",
        OutOptions,
        options,
        {"input1": input1, "input2": input2, "target": target},
        margin=margin,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def masked_fill(input: Tensor, mask: Tensor, value: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "masked_fill", OutOptions, options, {"input": input, "mask": mask, "value": value}
    )


def max_pool1d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "max_pool1d",
        IndicesOutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        return_indices=return_indices,
    )


def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "max_pool2d",
        IndicesOutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        return_indices=return_indices,
    )


def max_pool3d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "max_pool3d",
        IndicesOutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        return_indices=return_indices,
    )


def max_pool_backward(
    dout: Tensor,
    indices: Tensor,
    input_size: int | Sequence[int] | None = None,
    kernel_size: int | Sequence[int] | None = None,
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    input: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "max_pool_backward",
        OutOptions,
        options,
        {"dout": dout, "indices": indices},
        input_size=input_size,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        input=input,
    )


def maximum(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("maximum", OutOptions, options, {"input": input, "other": other})


def mean(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[DtypeOutOptions],
) -> Op:
    return make_op("mean", DtypeOutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def merge_attention(
    outs: Sequence[Tensor], lses: Sequence[Tensor], **options: Unpack[MergeAttentionOptions]
) -> Op:
    return make_op("merge_attention", MergeAttentionOptions, options, {"outs": outs, "lses": lses})


def minimum(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("minimum", OutOptions, options, {"input": input, "other": other})


def mish(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("mish", OutOptions, options, {"input": input})


def moe_route(logits: Tensor, top_k: int, **options: Unpack[MoeRouteOptions]) -> Op:
    return make_op("moe_route", MoeRouteOptions, options, {"logits": logits}, top_k=top_k)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    weight: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "mse_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
        weight=weight,
    )


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: float = 1.0,
    margin: float = 1.0,
    weight: Tensor = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "multi_margin_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        p=p,
        margin=margin,
        weight=weight,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "multilabel_margin_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "multilabel_soft_margin_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def multiply(a: Tensor, b: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("multiply", OutOptions, options, {"a": a, "b": b})


def ne(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("ne", OutOptions, options, {"input": input, "other": other})


def neg(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("neg", OutOptions, options, {"input": input})


def nextafter(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("nextafter", OutOptions, options, {"input": input, "other": other})


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "nll_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        weight=weight,
        size_average=size_average,
        ignore_index=ignore_index,
        reduce=reduce,
        reduction=reduction,
    )


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, **options: Unpack[CountOutOptions]
) -> Op:
    return make_op(
        "nms",
        CountOutOptions,
        options,
        {"boxes": boxes, "scores": scores},
        iou_threshold=iou_threshold,
    )


def nonzero(input: Tensor, **options: Unpack[CountOutOptions]) -> Op:
    return make_op("nonzero", CountOutOptions, options, {"input": input})


def one_hot(input: Tensor, num_classes: int = -1, **options: Unpack[OutOptions]) -> Op:
    return make_op("one_hot", OutOptions, options, {"input": input}, num_classes=num_classes)


def ormqr(
    input: Tensor,
    tau: Tensor,
    other: Tensor,
    left: bool = True,
    transpose: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "ormqr",
        OutOptions,
        options,
        {"input": input, "tau": tau, "other": other},
        left=left,
        transpose=transpose,
    )


def pad(
    input: Tensor,
    pad: int | Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] | None = None,
    value: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("pad", OutOptions, options, {"input": input}, pad=pad, mode=mode, value=value)


def pixel_shuffle(input: Tensor, upscale_factor: int, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "pixel_shuffle", OutOptions, options, {"input": input}, upscale_factor=upscale_factor
    )


def pixel_unshuffle(input: Tensor, downscale_factor: int, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "pixel_unshuffle", OutOptions, options, {"input": input}, downscale_factor=downscale_factor
    )


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-08,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "poisson_nll_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        log_input=log_input,
        full=full,
        size_average=size_average,
        eps=eps,
        reduce=reduce,
        reduction=reduction,
    )


def pow(input: Tensor, exponent: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("pow", OutOptions, options, {"input": input, "exponent": exponent})


def prelu(input: Tensor, weight: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("prelu", OutOptions, options, {"input": input, "weight": weight})


def prod(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[DtypeOutOptions],
) -> Op:
    return make_op("prod", DtypeOutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def qr(
    A: Tensor, mode: Literal["reduced", "complete", "r"] | None = None, **options: Unpack[QrOptions]
) -> Op:
    return make_op("qr", QrOptions, options, {"A": A}, mode=mode)


def quantize(x: Tensor, out_dtype: DTypeLike, **options: Unpack[FakeQuantizeOptions]) -> Op:
    return make_op("quantize", FakeQuantizeOptions, options, {"x": x}, out_dtype=out_dtype)


def rand(
    size: int | Sequence[int], dtype: DTypeLike = None, **options: Unpack[BernoulliOptions]
) -> Op:
    return make_op("rand", BernoulliOptions, options, {}, size=size, dtype=dtype)


def randn(
    size: int | Sequence[int], dtype: DTypeLike = None, **options: Unpack[BernoulliOptions]
) -> Op:
    return make_op("randn", BernoulliOptions, options, {}, size=size, dtype=dtype)


def reciprocal(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("reciprocal", OutOptions, options, {"input": input})


def relu(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("relu", OutOptions, options, {"input": input})


def relu6(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("relu6", OutOptions, options, {"input": input})


def remainder(input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("remainder", OutOptions, options, {"input": input, "other": other})


def repeat(input: Tensor, repeats: int | Sequence[int], **options: Unpack[OutOptions]) -> Op:
    return make_op("repeat", OutOptions, options, {"input": input}, repeats=repeats)


def rfft(
    input: Tensor,
    n: int | None = None,
    dim: int | Sequence[int] = -1,
    norm: Literal["backward", "forward", "ortho"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("rfft", OutOptions, options, {"input": input}, n=n, dim=dim, norm=norm)


def rms_norm(
    x: Tensor, weight: Tensor = None, bias: Tensor = None, **options: Unpack[LayerNormOptions]
) -> Op:
    return make_op("rms_norm", LayerNormOptions, options, {"x": x}, weight=weight, bias=bias)


def rms_norm_backward(
    dout: Tensor,
    x: Tensor,
    weight: Tensor = None,
    eps: float = 1e-06,
    **options: Unpack[CausalConv1DBackwardOptions],
) -> Op:
    return make_op(
        "rms_norm_backward",
        CausalConv1DBackwardOptions,
        options,
        {"dout": dout, "x": x},
        weight=weight,
        eps=eps,
    )


def roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "roi_align",
        OutOptions,
        options,
        {"input": input, "boxes": boxes},
        output_size=output_size,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


def roi_align_backward(
    dout: Tensor,
    boxes: Tensor,
    input_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "roi_align_backward",
        OutOptions,
        options,
        {"dout": dout, "boxes": boxes},
        input_size=input_size,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


def roi_pool(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "roi_pool",
        OutOptions,
        options,
        {"input": input, "boxes": boxes},
        output_size=output_size,
        spatial_scale=spatial_scale,
    )


def roi_pool_backward(
    dout: Tensor,
    input: Tensor,
    boxes: Tensor,
    spatial_scale: float = 1.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "roi_pool_backward",
        OutOptions,
        options,
        {"dout": dout, "input": input, "boxes": boxes},
        spatial_scale=spatial_scale,
    )


def roll(
    input: Tensor,
    shifts: int | Sequence[int],
    dims: int | Sequence[int] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op("roll", OutOptions, options, {"input": input}, shifts=shifts, dims=dims)


def rope(x: Tensor, positions: Tensor, **options: Unpack[RopeOptions]) -> Op:
    return make_op("rope", RopeOptions, options, {"x": x, "positions": positions})


def rope_backward(
    dout: Tensor,
    positions: Tensor,
    cos: Tensor = None,
    sin: Tensor = None,
    theta: float | None = None,
    rotary_dim: int | None = None,
    interleaved: bool = False,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "rope_backward",
        OutOptions,
        options,
        {"dout": dout, "positions": positions},
        cos=cos,
        sin=sin,
        theta=theta,
        rotary_dim=rotary_dim,
        interleaved=interleaved,
    )


def round(input: Tensor, decimals: int = 0, **options: Unpack[OutOptions]) -> Op:
    return make_op("round", OutOptions, options, {"input": input}, decimals=decimals)


def rsqrt(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("rsqrt", OutOptions, options, {"input": input})


def sample(logits: Tensor, **options: Unpack[SampleOptions]) -> Op:
    return make_op("sample", SampleOptions, options, {"logits": logits})


def scale(x: Tensor, alpha: float = 1.0, **options: Unpack[OutOutDtypeOptions]) -> Op:
    return make_op("scale", OutOutDtypeOptions, options, {"x": x}, alpha=alpha)


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor = None,
    value: Tensor = None,
    reduce: Literal["add", "multiply"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "scatter",
        OutOptions,
        options,
        {"input": input, "index": index},
        dim=dim,
        src=src,
        value=value,
        reduce=reduce,
    )


def scatter_add(
    input: Tensor, dim: int, index: Tensor, src: Tensor, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "scatter_add", OutOptions, options, {"input": input, "index": index, "src": src}, dim=dim
    )


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "searchsorted",
        OutOptions,
        options,
        {"sorted_sequence": sorted_sequence, "input": input},
        out_int32=out_int32,
        right=right,
        side=side,
        sorter=sorter,
    )


def segment_reduce(
    data: Tensor,
    reduce: Literal["sum", "mean", "max", "min", "prod"],
    lengths: Tensor = None,
    offsets: Tensor = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "segment_reduce",
        OutOptions,
        options,
        {"data": data},
        reduce=reduce,
        lengths=lengths,
        offsets=offsets,
        axis=axis,
        unsafe=unsafe,
        initial=initial,
    )


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor = None,
    z: Tensor = None,
    dt_bias: Tensor = None,
    dt_softplus: bool = False,
    cu_seqlens: Tensor = None,
    state: Tensor = None,
    state_indices: Tensor = None,
    has_initial_state: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "selective_scan",
        OutOptions,
        options,
        {"x": x, "dt": dt, "A": A, "B": B, "C": C},
        D=D,
        z=z,
        dt_bias=dt_bias,
        dt_softplus=dt_softplus,
        cu_seqlens=cu_seqlens,
        state=state,
        state_indices=state_indices,
        has_initial_state=has_initial_state,
    )


def selective_scan_backward(
    dout: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor = None,
    z: Tensor = None,
    dt_bias: Tensor = None,
    dt_softplus: bool = False,
    cu_seqlens: Tensor = None,
    **options: Unpack[SelectiveScanBackwardOptions],
) -> Op:
    return make_op(
        "selective_scan_backward",
        SelectiveScanBackwardOptions,
        options,
        {"dout": dout, "x": x, "dt": dt, "A": A, "B": B, "C": C},
        D=D,
        z=z,
        dt_bias=dt_bias,
        dt_softplus=dt_softplus,
        cu_seqlens=cu_seqlens,
    )


def selu(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("selu", OutOptions, options, {"input": input})


def sigmoid(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("sigmoid", OutOptions, options, {"input": input})


def sign(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("sign", OutOptions, options, {"input": input})


def silu(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("silu", OutOptions, options, {"input": input})


def sin(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("sin", OutOptions, options, {"input": input})


def sinh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("sinh", OutOptions, options, {"input": input})


def sinkhorn(
    x: Tensor, iterations: int = 20, eps: float = 1e-06, **options: Unpack[OutOptions]
) -> Op:
    return make_op("sinkhorn", OutOptions, options, {"x": x}, iterations=iterations, eps=eps)


def sinkhorn_backward(
    dout: Tensor, x: Tensor, iterations: int = 20, eps: float = 1e-06, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "sinkhorn_backward",
        OutOptions,
        options,
        {"dout": dout, "x": x},
        iterations=iterations,
        eps=eps,
    )


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    beta: float = 1.0,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "smooth_l1_loss",
        OutOptions,
        options,
        {"input": input, "target": target},
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
        beta=beta,
    )


def softmax(x: Tensor, dim: int = -1, **options: Unpack[OutOutDtypeOptions]) -> Op:
    return make_op("softmax", OutOutDtypeOptions, options, {"x": x}, dim=dim)


def softmax_backward(dout: Tensor, y: Tensor, dim: int = -1, **options: Unpack[OutOptions]) -> Op:
    return make_op("softmax_backward", OutOptions, options, {"dout": dout, "y": y}, dim=dim)


def softplus(
    input: Tensor, beta: float = 1.0, threshold: float = 20.0, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "softplus", OutOptions, options, {"input": input}, beta=beta, threshold=threshold
    )


def softshrink(input: Tensor, lambd: float = 0.5, **options: Unpack[OutOptions]) -> Op:
    return make_op("softshrink", OutOptions, options, {"input": input}, lambd=lambd)


def softsign(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("softsign", OutOptions, options, {"input": input})


def solve(A: Tensor, B: Tensor, left: bool = True, **options: Unpack[OutOptions]) -> Op:
    return make_op("solve", OutOptions, options, {"A": A, "B": B}, left=left)


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "sort",
        IndicesOutOptions,
        options,
        {"input": input},
        dim=dim,
        descending=descending,
        stable=stable,
    )


def sparsemax(input: Tensor, dim: int = -1, **options: Unpack[OutOptions]) -> Op:
    return make_op("sparsemax", OutOptions, options, {"input": input}, dim=dim)


def sqrt(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("sqrt", OutOptions, options, {"input": input})


def square(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("square", OutOptions, options, {"input": input})


def ssd_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor = None,
    z: Tensor = None,
    dt_bias: Tensor = None,
    dt_softplus: bool = False,
    cu_seqlens: Tensor = None,
    state: Tensor = None,
    state_indices: Tensor = None,
    has_initial_state: Tensor = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "ssd_scan",
        OutOptions,
        options,
        {"x": x, "dt": dt, "A": A, "B": B, "C": C},
        D=D,
        z=z,
        dt_bias=dt_bias,
        dt_softplus=dt_softplus,
        cu_seqlens=cu_seqlens,
        state=state,
        state_indices=state_indices,
        has_initial_state=has_initial_state,
    )


def ssd_scan_backward(
    dout: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor = None,
    z: Tensor = None,
    dt_bias: Tensor = None,
    dt_softplus: bool = False,
    cu_seqlens: Tensor = None,
    **options: Unpack[SelectiveScanBackwardOptions],
) -> Op:
    return make_op(
        "ssd_scan_backward",
        SelectiveScanBackwardOptions,
        options,
        {"dout": dout, "x": x, "dt": dt, "A": A, "B": B, "C": C},
        D=D,
        z=z,
        dt_bias=dt_bias,
        dt_softplus=dt_softplus,
        cu_seqlens=cu_seqlens,
    )


def std(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    correction: float | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "std",
        OutOptions,
        options,
        {"input": input},
        dim=dim,
        unbiased=unbiased,
        keepdim=keepdim,
        correction=correction,
    )


def stream_aggregate(x: Tensor, pre: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("stream_aggregate", OutOptions, options, {"x": x, "pre": pre})


def stream_aggregate_backward(
    dout: Tensor, x: Tensor, pre: Tensor, **options: Unpack[StreamAggregateBackwardOptions]
) -> Op:
    return make_op(
        "stream_aggregate_backward",
        StreamAggregateBackwardOptions,
        options,
        {"dout": dout, "x": x, "pre": pre},
    )


def stream_mix(
    x: Tensor, mix: Tensor, post: Tensor, y: Tensor, **options: Unpack[OutOptions]
) -> Op:
    return make_op("stream_mix", OutOptions, options, {"x": x, "mix": mix, "post": post, "y": y})


def stream_mix_backward(
    dout: Tensor,
    x: Tensor,
    mix: Tensor,
    post: Tensor,
    y: Tensor,
    **options: Unpack[StreamMixBackwardOptions],
) -> Op:
    return make_op(
        "stream_mix_backward",
        StreamMixBackwardOptions,
        options,
        {"dout": dout, "x": x, "mix": mix, "post": post, "y": y},
    )


def subtract(a: Tensor, b: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("subtract", OutOptions, options, {"a": a, "b": b})


def sum(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[DtypeOutOptions],
) -> Op:
    return make_op("sum", DtypeOutOptions, options, {"input": input}, dim=dim, keepdim=keepdim)


def sum_to_size(
    input: Tensor, size: int | Sequence[int] | None = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op("sum_to_size", OutOptions, options, {"input": input}, size=size)


def svd(A: Tensor, full_matrices: bool = True, **options: Unpack[SvdOptions]) -> Op:
    return make_op("svd", SvdOptions, options, {"A": A}, full_matrices=full_matrices)


def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, **options: Unpack[OutOptions]
) -> Op:
    return make_op(
        "take_along_dim", OutOptions, options, {"input": input, "indices": indices}, dim=dim
    )


def tan(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("tan", OutOptions, options, {"input": input})


def tanh(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("tanh", OutOptions, options, {"input": input})


def tanhshrink(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("tanhshrink", OutOptions, options, {"input": input})


def threshold(input: Tensor, threshold: float, value: float, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "threshold", OutOptions, options, {"input": input}, threshold=threshold, value=value
    )


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    **options: Unpack[IndicesOutOptions],
) -> Op:
    return make_op(
        "topk",
        IndicesOutOptions,
        options,
        {"input": input},
        k=k,
        dim=dim,
        largest=largest,
        sorted=sorted,
    )


def trace(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("trace", OutOptions, options, {"input": input})


def tril(input: Tensor, diagonal: int = 0, **options: Unpack[OutOptions]) -> Op:
    return make_op("tril", OutOptions, options, {"input": input}, diagonal=diagonal)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-06,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["mean", "none", "sum"] | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "triplet_margin_loss",
        OutOptions,
        options,
        {"anchor": anchor, "positive": positive, "negative": negative},
        margin=margin,
        p=p,
        eps=eps,
        swap=swap,
        size_average=size_average,
        reduce=reduce,
        reduction=reduction,
    )


def triu(input: Tensor, diagonal: int = 0, **options: Unpack[OutOptions]) -> Op:
    return make_op("triu", OutOptions, options, {"input": input}, diagonal=diagonal)


def trunc(input: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op("trunc", OutOptions, options, {"input": input})


def unfold(
    input: Tensor,
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "unfold",
        OutOptions,
        options,
        {"input": input},
        kernel_size=kernel_size,
        dilation=dilation,
        padding=padding,
        stride=stride,
    )


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    **options: Unpack[UniqueOptions],
) -> Op:
    return make_op(
        "unique",
        UniqueOptions,
        options,
        {"input": input},
        sorted=sorted,
        return_inverse=return_inverse,
        return_counts=return_counts,
        dim=dim,
    )


def unpack_weight(weight: Tensor, **options: Unpack[OutOutDtypeOptions]) -> Op:
    return make_op("unpack_weight", OutOutDtypeOptions, options, {"weight": weight})


def var(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    correction: float | None = None,
    **options: Unpack[OutOptions],
) -> Op:
    return make_op(
        "var",
        OutOptions,
        options,
        {"input": input},
        dim=dim,
        unbiased=unbiased,
        keepdim=keepdim,
        correction=correction,
    )


def vector_norm(
    x: Tensor,
    ord: float = 2.0,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **options: Unpack[DtypeOutOptions],
) -> Op:
    return make_op(
        "vector_norm", DtypeOutOptions, options, {"x": x}, ord=ord, dim=dim, keepdim=keepdim
    )


def where(condition: Tensor, input: Tensor, other: Tensor, **options: Unpack[OutOptions]) -> Op:
    return make_op(
        "where", OutOptions, options, {"condition": condition, "input": input, "other": other}
    )
