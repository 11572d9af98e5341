# Written by scripts/generate from the engine's table of ops. Do not edit.
"""A method for each op: of the client, the asyncio client and the program builder."""

from collections.abc import Sequence
from typing import Literal, Unpack

from .. import ops
from .._ops._results import Result
from .._ops._types import DTypeLike, Tensor
from .._ops._wrappers import OpRunner, awaitable, builder_method
from ._options import (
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


class OpMethods(OpRunner):
    def abs(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """|x|. Outputs: `.out`."""
        return self._run(ops.abs(input, **options), timeout)

    def acos(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of cos. Outputs: `.out`."""
        return self._run(ops.acos(input, **options), timeout)

    def acosh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of cosh. Outputs: `.out`."""
        return self._run(ops.acosh(input, **options), timeout)

    def adaptive_avg_pool1d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each of a given number of windows. Outputs: `.out`."""
        return self._run(ops.adaptive_avg_pool1d(input, output_size, **options), timeout)

    def adaptive_avg_pool2d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each of a given number of windows. Outputs: `.out`."""
        return self._run(ops.adaptive_avg_pool2d(input, output_size, **options), timeout)

    def adaptive_avg_pool3d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each of a given number of windows. Outputs: `.out`."""
        return self._run(ops.adaptive_avg_pool3d(input, output_size, **options), timeout)

    def adaptive_avg_pool_backward(
        self,
        dout: Tensor,
        input_size: int | Sequence[int] | None = None,
        input: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of any adaptive average pool. Outputs: `.out`."""
        return self._run(
            ops.adaptive_avg_pool_backward(dout, input_size, input, **options), timeout
        )

    def adaptive_max_pool1d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each of a given number of windows. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.adaptive_max_pool1d(input, output_size, return_indices, **options), timeout
        )

    def adaptive_max_pool2d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each of a given number of windows. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.adaptive_max_pool2d(input, output_size, return_indices, **options), timeout
        )

    def adaptive_max_pool3d(
        self,
        input: Tensor,
        output_size: int | Sequence[int] | Sequence[int | None],
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each of a given number of windows. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.adaptive_max_pool3d(input, output_size, return_indices, **options), timeout
        )

    def add(
        self, a: Tensor, b: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """a + b. Outputs: `.out`."""
        return self._run(ops.add(a, b, **options), timeout)

    def addcdiv(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input + value * tensor1 / tensor2. Outputs: `.out`."""
        return self._run(ops.addcdiv(input, tensor1, tensor2, value, **options), timeout)

    def addcmul(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input + value * tensor1 * tensor2. Outputs: `.out`."""
        return self._run(ops.addcmul(input, tensor1, tensor2, value, **options), timeout)

    def affine_grid(
        self,
        theta: Tensor,
        size: int | Sequence[int],
        align_corners: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The grid at which grid_sample applies an affine transform. Outputs: `.out`."""
        return self._run(ops.affine_grid(theta, size, align_corners, **options), timeout)

    def affine_grid_backward(
        self,
        dout: Tensor,
        align_corners: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of affine_grid. Outputs: `.out`."""
        return self._run(ops.affine_grid_backward(dout, align_corners, **options), timeout)

    def all(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[NoopWithEmptyDimOutOptions],
    ) -> Result:
        """Whether no element is 0. Outputs: `.out`."""
        return self._run(ops.all(input, dim, keepdim, **options), timeout)

    def amax(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The largest element over some dimensions, or NaN if there is one. Outputs: `.out`."""
        return self._run(ops.amax(input, dim, keepdim, **options), timeout)

    def amin(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The smallest element over some dimensions, or NaN if there is one. Outputs: `.out`."""
        return self._run(ops.amin(input, dim, keepdim, **options), timeout)

    def any(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[NoopWithEmptyDimOutOptions],
    ) -> Result:
        """Whether any element is not 0. Outputs: `.out`."""
        return self._run(ops.any(input, dim, keepdim, **options), timeout)

    def append_kv(
        self,
        k_cache: Tensor,
        v_cache: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[AppendKvOptions],
    ) -> Result:
        """Write k and v after the tokens that resident caches hold already."""
        return self._run(ops.append_kv(k_cache, v_cache, k, v, **options), timeout)

    def arange(
        self,
        start: Tensor = None,
        end: Tensor = None,
        step: Tensor = None,
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """start, start + step and so on, up to but not including end. Outputs: `.out`."""
        return self._run(ops.arange(start, end, step, dtype, **options), timeout)

    def argmax(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The place of the first largest element, or of the first NaN. Outputs: `.out`."""
        return self._run(ops.argmax(input, dim, keepdim, **options), timeout)

    def argmin(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The place of the first smallest element, or of the first NaN. Outputs: `.out`."""
        return self._run(ops.argmin(input, dim, keepdim, **options), timeout)

    def argsort(
        self,
        input: Tensor,
        dim: int = -1,
        descending: bool = False,
        stable: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The indices that sort gives. Outputs: `.out`."""
        return self._run(ops.argsort(input, dim, descending, stable, **options), timeout)

    def asin(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of sin. Outputs: `.out`."""
        return self._run(ops.asin(input, **options), timeout)

    def asinh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of sinh. Outputs: `.out`."""
        return self._run(ops.asinh(input, **options), timeout)

    def atan(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of tan. Outputs: `.out`."""
        return self._run(ops.atan(input, **options), timeout)

    def atan2(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The angle of the point (other, input). Outputs: `.out`."""
        return self._run(ops.atan2(input, other, **options), timeout)

    def atanh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The inverse of tanh. Outputs: `.out`."""
        return self._run(ops.atanh(input, **options), timeout)

    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[AttentionOptions],
    ) -> Result:
        """out = softmax(scale * q k^T) v. Outputs: `.out`, `.lse`, `.row_max`, `.row_sum`."""
        return self._run(ops.attention(q, k, v, **options), timeout)

    def attention_backward(
        self,
        dout: Tensor,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor,
        lse: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[AttentionBackwardOptions],
    ) -> Result:
        """The gradients of attention, given the forward pass's inputs, options and outputs.
        Outputs: `.dq`, `.dk`, `.dv`, `.dsinks`, `.dbias`.
        """
        return self._run(ops.attention_backward(dout, q, k, v, out, lse, **options), timeout)

    def avg_pool1d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each window. Outputs: `.out`."""
        return self._run(
            ops.avg_pool1d(
                input,
                kernel_size,
                stride,
                padding,
                ceil_mode,
                count_include_pad,
                divisor_override,
                **options,
            ),
            timeout,
        )

    def avg_pool2d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each window. Outputs: `.out`."""
        return self._run(
            ops.avg_pool2d(
                input,
                kernel_size,
                stride,
                padding,
                ceil_mode,
                count_include_pad,
                divisor_override,
                **options,
            ),
            timeout,
        )

    def avg_pool3d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of each window. Outputs: `.out`."""
        return self._run(
            ops.avg_pool3d(
                input,
                kernel_size,
                stride,
                padding,
                ceil_mode,
                count_include_pad,
                divisor_override,
                **options,
            ),
            timeout,
        )

    def avg_pool_backward(
        self,
        dout: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        input_size: int | Sequence[int] | None = None,
        input: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of avg_pool1d, avg_pool2d or avg_pool3d. Outputs: `.out`."""
        return self._run(
            ops.avg_pool_backward(
                dout,
                kernel_size,
                stride,
                padding,
                ceil_mode,
                count_include_pad,
                divisor_override,
                input_size,
                input,
                **options,
            ),
            timeout,
        )

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor = None,
        running_var: Tensor = None,
        weight: Tensor = None,
        bias: Tensor = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-05,
        *,
        timeout: float | None = None,
        **options: Unpack[BatchNormOptions],
    ) -> Result:
        """Normalises each channel, by running statistics or by those of the whole batch.
        Outputs: `.out`, `.running_mean_out`, `.running_var_out`.
        """
        return self._run(
            ops.batch_norm(
                input, running_mean, running_var, weight, bias, training, momentum, eps, **options
            ),
            timeout,
        )

    def bernoulli(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[BernoulliOptions]
    ) -> Result:
        """1 with each element's probability, and otherwise 0. Outputs: `.out`."""
        return self._run(ops.bernoulli(input, **options), timeout)

    def binary_cross_entropy(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """-target * log(input) - (1 - target) * log(1 - input), with no logarithm below -100.
        Outputs: `.out`.
        """
        return self._run(
            ops.binary_cross_entropy(
                input, target, weight, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def binary_cross_entropy_with_logits(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        pos_weight: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """binary_cross_entropy of sigmoid(input), with no early overflow. Outputs: `.out`."""
        return self._run(
            ops.binary_cross_entropy_with_logits(
                input, target, weight, size_average, reduce, reduction, pos_weight, **options
            ),
            timeout,
        )

    def bincount(
        self,
        input: Tensor,
        weights: Tensor = None,
        minlength: int = 0,
        size: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CountOutOptions],
    ) -> Result:
        """How often each whole number comes, or the sum of its weights. Outputs: `.out`,
        `.count`.
        """
        return self._run(ops.bincount(input, weights, minlength, size, **options), timeout)

    def bitwise_and(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input & other. Outputs: `.out`."""
        return self._run(ops.bitwise_and(input, other, **options), timeout)

    def bitwise_left_shift(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input << other. Outputs: `.out`."""
        return self._run(ops.bitwise_left_shift(input, other, **options), timeout)

    def bitwise_not(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Flips each bit. Outputs: `.out`."""
        return self._run(ops.bitwise_not(input, **options), timeout)

    def bitwise_or(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input | other. Outputs: `.out`."""
        return self._run(ops.bitwise_or(input, other, **options), timeout)

    def bitwise_right_shift(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input >> other, which keeps the sign. Outputs: `.out`."""
        return self._run(ops.bitwise_right_shift(input, other, **options), timeout)

    def bitwise_xor(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input ^ other. Outputs: `.out`."""
        return self._run(ops.bitwise_xor(input, other, **options), timeout)

    def cast(
        self,
        x: Tensor,
        out_dtype: DTypeLike,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Change the dtype, rounding to nearest even. Integers, and floats of 8 bits or fewer,
        saturate. Outputs: `.out`.
        """
        return self._run(ops.cast(x, out_dtype, **options), timeout)

    def cat(
        self,
        tensors: Sequence[Tensor],
        dim: int = 0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Joins tensors along one dimension. Outputs: `.out`."""
        return self._run(ops.cat(tensors, dim, **options), timeout)

    def causal_conv1d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor = None,
        activation: Literal["silu"] | None = None,
        cu_seqlens: Tensor = None,
        state: Tensor = None,
        state_indices: Tensor = None,
        has_initial_state: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Convolves each channel with its last W inputs. Outputs: `.out`."""
        return self._run(
            ops.causal_conv1d(
                x,
                weight,
                bias,
                activation,
                cu_seqlens,
                state,
                state_indices,
                has_initial_state,
                **options,
            ),
            timeout,
        )

    def causal_conv1d_backward(
        self,
        dout: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor = None,
        activation: Literal["silu"] | None = None,
        cu_seqlens: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CausalConv1DBackwardOptions],
    ) -> Result:
        """The gradients of causal_conv1d with no state. Outputs: `.out`, `.dweight`, `.dbias`."""
        return self._run(
            ops.causal_conv1d_backward(dout, x, weight, bias, activation, cu_seqlens, **options),
            timeout,
        )

    def cbrt(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The real cube root. Outputs: `.out`."""
        return self._run(ops.cbrt(input, **options), timeout)

    def ceil(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Rounds up. Outputs: `.out`."""
        return self._run(ops.ceil(input, **options), timeout)

    def cholesky(
        self,
        A: Tensor,
        upper: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The lower triangular L for which A = L L*, where A is positive definite. Outputs:
        `.out`.
        """
        return self._run(ops.cholesky(A, upper, **options), timeout)

    def clamp(
        self,
        input: Tensor,
        min: Tensor = None,
        max: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Each element, raised to min and then lowered to max. Outputs: `.out`."""
        return self._run(ops.clamp(input, min, max, **options), timeout)

    def conv1d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Cross-correlates signals with filters. Outputs: `.out`."""
        return self._run(
            ops.conv1d(
                input,
                weight,
                bias,
                stride,
                padding,
                dilation,
                groups,
                residual,
                activation,
                padding_rule,
                **options,
            ),
            timeout,
        )

    def conv2d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Cross-correlates images with filters. Outputs: `.out`."""
        return self._run(
            ops.conv2d(
                input,
                weight,
                bias,
                stride,
                padding,
                dilation,
                groups,
                residual,
                activation,
                padding_rule,
                **options,
            ),
            timeout,
        )

    def conv3d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Cross-correlates volumes with filters. Outputs: `.out`."""
        return self._run(
            ops.conv3d(
                input,
                weight,
                bias,
                stride,
                padding,
                dilation,
                groups,
                residual,
                activation,
                padding_rule,
                **options,
            ),
            timeout,
        )

    def conv_transpose1d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The transpose of conv1d. Outputs: `.out`."""
        return self._run(
            ops.conv_transpose1d(
                input,
                weight,
                bias,
                stride,
                padding,
                output_padding,
                groups,
                dilation,
                residual,
                activation,
                **options,
            ),
            timeout,
        )

    def conv_transpose2d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The transpose of conv2d. Outputs: `.out`."""
        return self._run(
            ops.conv_transpose2d(
                input,
                weight,
                bias,
                stride,
                padding,
                output_padding,
                groups,
                dilation,
                residual,
                activation,
                **options,
            ),
            timeout,
        )

    def conv_transpose3d(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The transpose of conv3d. Outputs: `.out`."""
        return self._run(
            ops.conv_transpose3d(
                input,
                weight,
                bias,
                stride,
                padding,
                output_padding,
                groups,
                dilation,
                residual,
                activation,
                **options,
            ),
            timeout,
        )

    def convolution_backward(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[CausalConv1DBackwardOptions],
    ) -> Result:
        """The gradients of any convolution that has no activation. Outputs: `.out`, `.dweight`,
        `.dbias`.
        """
        return self._run(
            ops.convolution_backward(
                dout,
                input,
                weight,
                stride,
                padding,
                dilation,
                transposed,
                output_padding,
                groups,
                output_mask,
                padding_rule,
                **options,
            ),
            timeout,
        )

    def copy_pages(
        self,
        cache: Tensor,
        src_pages: Tensor,
        dst_pages: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[CopyPagesOptions],
    ) -> Result:
        """cache[dst_pages] = cache[src_pages], in place."""
        return self._run(ops.copy_pages(cache, src_pages, dst_pages, **options), timeout)

    def copysign(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input's size with other's sign. Outputs: `.out`."""
        return self._run(ops.copysign(input, other, **options), timeout)

    def cos(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The cosine, of radians. Outputs: `.out`."""
        return self._run(ops.cos(input, **options), timeout)

    def cosh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The hyperbolic cosine. Outputs: `.out`."""
        return self._run(ops.cosh(input, **options), timeout)

    def cosine_embedding_loss(
        self,
        input1: Tensor,
        input2: Tensor,
        target: Tensor,
        margin: float = 0.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """1 - cos(input1, input2) where target is 1, and max(0, cos - margin) where it is -1.
        Outputs: `.out`.
        """
        return self._run(
            ops.cosine_embedding_loss(
                input1, input2, target, margin, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def count_nonzero(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """How many elements are not 0. Outputs: `.out`."""
        return self._run(ops.count_nonzero(input, dim, **options), timeout)

    def cross_entropy(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        label_smoothing: float = 0.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """nll_loss of log_softmax(input). Outputs: `.out`."""
        return self._run(
            ops.cross_entropy(
                input,
                target,
                weight,
                size_average,
                ignore_index,
                reduce,
                reduction,
                label_smoothing,
                **options,
            ),
            timeout,
        )

    def cross_entropy_backward(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        ignore_index: int = -100,
        reduction: Literal["mean", "none", "sum"] | None = None,
        label_smoothing: float = 0.0,
        dout: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CrossEntropyBackwardOptions],
    ) -> Result:
        """The gradient of cross_entropy, and the loss itself. Outputs: `.out`, `.loss`."""
        return self._run(
            ops.cross_entropy_backward(
                input, target, weight, ignore_index, reduction, label_smoothing, dout, **options
            ),
            timeout,
        )

    def ctc_loss(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor,
        target_lengths: Tensor,
        blank: int = 0,
        reduction: Literal["mean", "none", "sum"] | None = None,
        zero_infinity: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Minus the log-probability of each sequence of labels, over all its alignments. The
        mean is of each loss over its target's length. Outputs: `.out`.
        """
        return self._run(
            ops.ctc_loss(
                log_probs,
                targets,
                input_lengths,
                target_lengths,
                blank,
                reduction,
                zero_infinity,
                **options,
            ),
            timeout,
        )

    def cube(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x * x * x. Outputs: `.out`."""
        return self._run(ops.cube(input, **options), timeout)

    def cummax(
        self,
        input: Tensor,
        dim: int,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element so far, along one dimension. Outputs: `.out`, `.indices`."""
        return self._run(ops.cummax(input, dim, **options), timeout)

    def cummin(
        self,
        input: Tensor,
        dim: int,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The smallest element so far, along one dimension. Outputs: `.out`, `.indices`."""
        return self._run(ops.cummin(input, dim, **options), timeout)

    def cumprod(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The product so far, along one dimension. Outputs: `.out`."""
        return self._run(ops.cumprod(input, dim, dtype, **options), timeout)

    def cumsum(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The sum so far, along one dimension. Outputs: `.out`."""
        return self._run(ops.cumsum(input, dim, dtype, **options), timeout)

    def dequantize(
        self,
        x: Tensor,
        scale: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[DequantizeOptions],
    ) -> Result:
        """out = (x - zero_point) * scale. Outputs: `.out`."""
        return self._run(ops.dequantize(x, scale, **options), timeout)

    def div(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[DivOptions],
    ) -> Result:
        """input / other, or that rounded to a whole number. Outputs: `.out`."""
        return self._run(ops.div(input, other, **options), timeout)

    def dropout(
        self,
        input: Tensor,
        p: float = 0.5,
        training: bool = True,
        *,
        timeout: float | None = None,
        **options: Unpack[BernoulliOptions],
    ) -> Result:
        """Zeroes each element with probability p, and divides the others by 1 - p. Outputs:
        `.out`.
        """
        return self._run(ops.dropout(input, p, training, **options), timeout)

    def elu(
        self,
        input: Tensor,
        alpha: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """x above 0, and otherwise alpha * (exp(x) - 1). Outputs: `.out`."""
        return self._run(ops.elu(input, alpha, **options), timeout)

    def embedding(
        self,
        table: Tensor,
        ids: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOutDtypeOptions],
    ) -> Result:
        """out = table[ids]. Outputs: `.out`."""
        return self._run(ops.embedding(table, ids, **options), timeout)

    def embedding_backward(
        self,
        dout: Tensor,
        ids: Tensor,
        num_embeddings: int,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of embedding's table. Outputs: `.out`."""
        return self._run(ops.embedding_backward(dout, ids, num_embeddings, **options), timeout)

    def embedding_bag(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Reduces the rows of a table that each bag of ids names. An empty bag gives zeros.
        Outputs: `.out`.
        """
        return self._run(
            ops.embedding_bag(
                input,
                weight,
                offsets,
                max_norm,
                norm_type,
                scale_grad_by_freq,
                mode,
                sparse,
                per_sample_weights,
                include_last_offset,
                padding_idx,
                **options,
            ),
            timeout,
        )

    def eq(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input == other. Outputs: `.out`."""
        return self._run(ops.eq(input, other, **options), timeout)

    def erf(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The error function. Outputs: `.out`."""
        return self._run(ops.erf(input, **options), timeout)

    def erfc(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1 - erf(x). Outputs: `.out`."""
        return self._run(ops.erfc(input, **options), timeout)

    def exp(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """e to the power of each element. Outputs: `.out`."""
        return self._run(ops.exp(input, **options), timeout)

    def exp2(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """2 to the power of each element. Outputs: `.out`."""
        return self._run(ops.exp2(input, **options), timeout)

    def expm1(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """exp(x) - 1, accurate near 0. Outputs: `.out`."""
        return self._run(ops.expm1(input, **options), timeout)

    def fake_quantize(
        self,
        x: Tensor,
        dtype: DTypeLike,
        *,
        timeout: float | None = None,
        **options: Unpack[FakeQuantizeOptions],
    ) -> Result:
        """quantize and then dequantize, to x's dtype. Outputs: `.out`, `.out_scale`,
        `.out_zero_point`.
        """
        return self._run(ops.fake_quantize(x, dtype, **options), timeout)

    def fft(
        self,
        input: Tensor,
        n: int | None = None,
        dim: int | Sequence[int] = -1,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The discrete Fourier transform along one dimension. Outputs: `.out`."""
        return self._run(ops.fft(input, n, dim, norm, **options), timeout)

    def fftn(
        self,
        input: Tensor,
        s: int | Sequence[int] | None = None,
        dim: int | Sequence[int] | None = None,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The discrete Fourier transform along several dimensions. Outputs: `.out`."""
        return self._run(ops.fftn(input, s, dim, norm, **options), timeout)

    def fftshift(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Rolls frequency 0 to the middle. Outputs: `.out`."""
        return self._run(ops.fftshift(input, dim, **options), timeout)

    def flip(
        self,
        input: Tensor,
        dims: int | Sequence[int],
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Reverses some dimensions. Outputs: `.out`."""
        return self._run(ops.flip(input, dims, **options), timeout)

    def floor(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Rounds down. Outputs: `.out`."""
        return self._run(ops.floor(input, **options), timeout)

    def floor_divide(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input // other, as in Python. Outputs: `.out`."""
        return self._run(ops.floor_divide(input, other, **options), timeout)

    def fma(
        self,
        a: Tensor,
        b: Tensor,
        c: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """a * b + c, rounded once. Outputs: `.out`."""
        return self._run(ops.fma(a, b, c, **options), timeout)

    def fmax(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The larger, passing over a NaN. Outputs: `.out`."""
        return self._run(ops.fmax(input, other, **options), timeout)

    def fmin(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The smaller, passing over a NaN. Outputs: `.out`."""
        return self._run(ops.fmin(input, other, **options), timeout)

    def fmod(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """What input / other leaves over, with input's sign. Outputs: `.out`."""
        return self._run(ops.fmod(input, other, **options), timeout)

    def fold(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Sums columns into an image: the transpose, and so the gradient, of unfold. Outputs:
        `.out`.
        """
        return self._run(
            ops.fold(input, output_size, kernel_size, dilation, padding, stride, **options), timeout
        )

    def frac(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x - trunc(x). Outputs: `.out`."""
        return self._run(ops.frac(input, **options), timeout)

    def fractional_max_pool2d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        output_size: int | Sequence[int] | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[FractionalMaxPool2DOptions],
    ) -> Result:
        """The largest element of each window, at random strides. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.fractional_max_pool2d(
                input,
                kernel_size,
                output_size,
                output_ratio,
                return_indices,
                _random_samples,
                **options,
            ),
            timeout,
        )

    def fractional_max_pool3d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        output_size: int | Sequence[int] | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[FractionalMaxPool2DOptions],
    ) -> Result:
        """The largest element of each window, at random strides. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.fractional_max_pool3d(
                input,
                kernel_size,
                output_size,
                output_ratio,
                return_indices,
                _random_samples,
                **options,
            ),
            timeout,
        )

    def full(
        self,
        size: int | Sequence[int],
        fill_value: Tensor,
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """A tensor that holds one value throughout. Outputs: `.out`."""
        return self._run(ops.full(size, fill_value, dtype, **options), timeout)

    def gated_activation(
        self,
        gate: Tensor,
        up: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[GatedActivationOptions],
    ) -> Result:
        """out = activation(gate) * (up + up_offset). Outputs: `.out`."""
        return self._run(ops.gated_activation(gate, up, **options), timeout)

    def gated_activation_backward(
        self,
        dout: Tensor,
        gate: Tensor,
        up: Tensor = None,
        activation: Literal["silu", "relu", "gelu", "gelu_tanh", "sigmoid"] | None = None,
        limit: float | None = None,
        alpha: float = 1.0,
        up_offset: float = 0.0,
        interleaved: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[GatedActivationBackwardOptions],
    ) -> Result:
        """The gradients of gated_activation. Outputs: `.out`, `.dup`."""
        return self._run(
            ops.gated_activation_backward(
                dout, gate, up, activation, limit, alpha, up_offset, interleaved, **options
            ),
            timeout,
        )

    def gated_delta_rule(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Linear attention: S = exp(g) S, then S += k beta (v - k S), and out = scale q S.
        Outputs: `.out`.
        """
        return self._run(
            ops.gated_delta_rule(
                q,
                k,
                v,
                g,
                beta,
                scale,
                cu_seqlens,
                state,
                state_indices,
                has_initial_state,
                **options,
            ),
            timeout,
        )

    def gated_delta_rule_backward(
        self,
        dout: Tensor,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        g: Tensor,
        beta: Tensor,
        scale: float | None = None,
        cu_seqlens: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[GatedDeltaRuleBackwardOptions],
    ) -> Result:
        """The gradients of gated_delta_rule with no state. Outputs: `.out`, `.dk`, `.dv`, `.dg`,
        `.dbeta`.
        """
        return self._run(
            ops.gated_delta_rule_backward(dout, q, k, v, g, beta, scale, cu_seqlens, **options),
            timeout,
        )

    def gather(
        self,
        x: Tensor,
        indices: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[GatherOptions],
    ) -> Result:
        """The entries of x along one axis, like NumPy's take. Outputs: `.out`."""
        return self._run(ops.gather(x, indices, **options), timeout)

    def gaussian_nll_loss(
        self,
        input: Tensor,
        target: Tensor,
        var: Tensor,
        full: bool = False,
        eps: float = 1e-06,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """(log(var) + (input - target)^2 / var) / 2. Outputs: `.out`."""
        return self._run(
            ops.gaussian_nll_loss(input, target, var, full, eps, reduction, **options), timeout
        )

    def ge(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input >= other. Outputs: `.out`."""
        return self._run(ops.ge(input, other, **options), timeout)

    def gelu(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[GeluOptions]
    ) -> Result:
        """x times the normal distribution's CDF, or that approximated with tanh. Outputs:
        `.out`.
        """
        return self._run(ops.gelu(input, **options), timeout)

    def gemm(
        self, a: Tensor, b: Tensor, *, timeout: float | None = None, **options: Unpack[GemmOptions]
    ) -> Result:
        """out = activation(alpha * (a @ b) + beta * c + bias). Outputs: `.out`."""
        return self._run(ops.gemm(a, b, **options), timeout)

    def glu(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """a * sigmoid(b), where a and b are the halves of one dimension. Outputs: `.out`."""
        return self._run(ops.glu(input, dim, **options), timeout)

    def grid_sample(
        self,
        input: Tensor,
        grid: Tensor,
        mode: Literal["bilinear", "nearest", "bicubic"] | None = None,
        padding_mode: Literal["zeros", "border", "reflection"] | None = None,
        align_corners: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Samples images at the points of a grid. Outputs: `.out`."""
        return self._run(
            ops.grid_sample(input, grid, mode, padding_mode, align_corners, **options), timeout
        )

    def grid_sample_backward(
        self,
        dout: Tensor,
        input: Tensor,
        grid: Tensor,
        mode: Literal["bilinear", "nearest", "bicubic"] | None = None,
        padding_mode: Literal["zeros", "border", "reflection"] | None = None,
        align_corners: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[GridSampleBackwardOptions],
    ) -> Result:
        """The gradients of grid_sample. Outputs: `.out`, `.dgrid`."""
        return self._run(
            ops.grid_sample_backward(
                dout, input, grid, mode, padding_mode, align_corners, **options
            ),
            timeout,
        )

    def group_norm(
        self,
        input: Tensor,
        num_groups: int,
        weight: Tensor = None,
        bias: Tensor = None,
        eps: float = 1e-05,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Normalises each group of channels of each sample. Outputs: `.out`."""
        return self._run(ops.group_norm(input, num_groups, weight, bias, eps, **options), timeout)

    def grouped_gemm(
        self,
        a: Tensor,
        b: Tensor,
        offsets: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[GroupedGemmOptions],
    ) -> Result:
        """Multiply each expert's rows by its own matrix. Outputs: `.out`."""
        return self._run(ops.grouped_gemm(a, b, offsets, **options), timeout)

    def gt(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input > other. Outputs: `.out`."""
        return self._run(ops.gt(input, other, **options), timeout)

    def gumbel_softmax(
        self,
        logits: Tensor,
        tau: float = 1.0,
        hard: bool = False,
        eps: float = 1e-10,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[BernoulliOptions],
    ) -> Result:
        """softmax((logits + Gumbel noise) / tau). Outputs: `.out`."""
        return self._run(ops.gumbel_softmax(logits, tau, hard, eps, dim, **options), timeout)

    def hardshrink(
        self,
        input: Tensor,
        lambd: float = 0.5,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """0 where |x| is at most lambd, and otherwise x. Outputs: `.out`."""
        return self._run(ops.hardshrink(input, lambd, **options), timeout)

    def hardsigmoid(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """relu6(x + 3) / 6. Outputs: `.out`."""
        return self._run(ops.hardsigmoid(input, **options), timeout)

    def hardswish(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x * relu6(x + 3) / 6. Outputs: `.out`."""
        return self._run(ops.hardswish(input, **options), timeout)

    def hardtanh(
        self,
        input: Tensor,
        min_val: float = -1.0,
        max_val: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """x, clamped from min_val to max_val. Outputs: `.out`."""
        return self._run(ops.hardtanh(input, min_val, max_val, **options), timeout)

    def heaviside(
        self,
        input: Tensor,
        values: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """1 above 0, values at 0, and otherwise 0. Outputs: `.out`."""
        return self._run(ops.heaviside(input, values, **options), timeout)

    def hinge_embedding_loss(
        self,
        input: Tensor,
        target: Tensor,
        margin: float = 1.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input where target is 1, and max(0, margin - input) where it is -1. Outputs: `.out`."""
        return self._run(
            ops.hinge_embedding_loss(
                input, target, margin, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def histc(
        self,
        input: Tensor,
        bins: int = 100,
        min: float = 0.0,
        max: float = 0.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Counts the elements in each of some bins of equal width. Outputs: `.out`."""
        return self._run(ops.histc(input, bins, min, max, **options), timeout)

    def huber_loss(
        self,
        input: Tensor,
        target: Tensor,
        reduction: Literal["mean", "none", "sum"] | None = None,
        delta: float = 1.0,
        weight: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """For d = |input - target|: d^2 / 2 below delta, and otherwise delta * (d - delta / 2).
        Outputs: `.out`.
        """
        return self._run(
            ops.huber_loss(input, target, reduction, delta, weight, **options), timeout
        )

    def hyper_connection(
        self,
        x: Tensor,
        phi: Tensor,
        alpha: Tensor,
        bias: Tensor,
        iterations: int = 20,
        eps: float = 1e-06,
        norm_eps: float = 1e-06,
        *,
        timeout: float | None = None,
        **options: Unpack[HyperConnectionOptions],
    ) -> Result:
        """A layer's input and the weights of its stream_mix, from the streams. Outputs: `.out`,
        `.pre`, `.post`, `.mix`.
        """
        return self._run(
            ops.hyper_connection(x, phi, alpha, bias, iterations, eps, norm_eps, **options), timeout
        )

    def hypot(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """sqrt(input^2 + other^2), with no early overflow. Outputs: `.out`."""
        return self._run(ops.hypot(input, other, **options), timeout)

    def ifft(
        self,
        input: Tensor,
        n: int | None = None,
        dim: int | Sequence[int] = -1,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The inverse of fft. Outputs: `.out`."""
        return self._run(ops.ifft(input, n, dim, norm, **options), timeout)

    def ifftn(
        self,
        input: Tensor,
        s: int | Sequence[int] | None = None,
        dim: int | Sequence[int] | None = None,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The inverse of fftn. Outputs: `.out`."""
        return self._run(ops.ifftn(input, s, dim, norm, **options), timeout)

    def ifftshift(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The inverse of fftshift. Outputs: `.out`."""
        return self._run(ops.ifftshift(input, dim, **options), timeout)

    def index_add(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        alpha: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The input, with alpha times each slice of source added to the slice that index names.
        Outputs: `.out`.
        """
        return self._run(ops.index_add(input, dim, index, source, alpha, **options), timeout)

    def instance_norm(
        self,
        input: Tensor,
        running_mean: Tensor = None,
        running_var: Tensor = None,
        weight: Tensor = None,
        bias: Tensor = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-05,
        *,
        timeout: float | None = None,
        **options: Unpack[BatchNormOptions],
    ) -> Result:
        """Normalises each channel of each sample. Outputs: `.out`, `.running_mean_out`,
        `.running_var_out`.
        """
        return self._run(
            ops.instance_norm(
                input,
                running_mean,
                running_var,
                weight,
                bias,
                use_input_stats,
                momentum,
                eps,
                **options,
            ),
            timeout,
        )

    def interpolate(
        self,
        input: Tensor,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Literal[
            "nearest",
            "nearest_exact",
            "area",
            "linear",
            "bilinear",
            "trilinear",
            "bicubic",
            "lanczos",
        ]
        | Literal["nearest-exact"]
        | None = None,
        align_corners: bool = False,
        recompute_scale_factor: bool = False,
        antialias: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Resizes signals, images or volumes. Outputs: `.out`."""
        return self._run(
            ops.interpolate(
                input,
                size,
                scale_factor,
                mode,
                align_corners,
                recompute_scale_factor,
                antialias,
                **options,
            ),
            timeout,
        )

    def interpolate_backward(
        self,
        dout: Tensor,
        input_size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Literal[
            "nearest",
            "nearest_exact",
            "area",
            "linear",
            "bilinear",
            "trilinear",
            "bicubic",
            "lanczos",
        ]
        | Literal["nearest-exact"]
        | None = None,
        align_corners: bool = False,
        recompute_scale_factor: bool = False,
        antialias: bool = False,
        input: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of interpolate. Outputs: `.out`."""
        return self._run(
            ops.interpolate_backward(
                dout,
                input_size,
                scale_factor,
                mode,
                align_corners,
                recompute_scale_factor,
                antialias,
                input,
                **options,
            ),
            timeout,
        )

    def irfft(
        self,
        input: Tensor,
        n: int | None = None,
        dim: int | Sequence[int] = -1,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The inverse of rfft. Outputs: `.out`."""
        return self._run(ops.irfft(input, n, dim, norm, **options), timeout)

    def isinf(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Whether it is infinite. Outputs: `.out`."""
        return self._run(ops.isinf(input, **options), timeout)

    def isnan(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Whether it is NaN. Outputs: `.out`."""
        return self._run(ops.isnan(input, **options), timeout)

    def kl_div(
        self,
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum", "batchmean"] | None = None,
        log_target: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """target * (log(target) - input), for an input of log-probabilities. Outputs: `.out`."""
        return self._run(
            ops.kl_div(input, target, size_average, reduce, reduction, log_target, **options),
            timeout,
        )

    def kthvalue(
        self,
        input: Tensor,
        k: int,
        dim: int = -1,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The kth smallest element along one dimension. NaN is the largest. Outputs: `.out`,
        `.indices`.
        """
        return self._run(ops.kthvalue(input, k, dim, keepdim, **options), timeout)

    def l1_loss(
        self,
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        weight: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """|input - target|. Outputs: `.out`."""
        return self._run(
            ops.l1_loss(input, target, size_average, reduce, reduction, weight, **options), timeout
        )

    def layer_norm(
        self,
        x: Tensor,
        weight: Tensor = None,
        bias: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[LayerNormOptions],
    ) -> Result:
        """out = (x - mean) / sqrt(variance + eps) * weight + bias, along the last axis. Outputs:
        `.out`, `.residual_out`.
        """
        return self._run(ops.layer_norm(x, weight, bias, **options), timeout)

    def layer_norm_backward(
        self,
        dout: Tensor,
        x: Tensor,
        weight: Tensor = None,
        eps: float = 1e-05,
        *,
        timeout: float | None = None,
        **options: Unpack[CausalConv1DBackwardOptions],
    ) -> Result:
        """The gradients of layer_norm. Outputs: `.out`, `.dweight`, `.dbias`."""
        return self._run(ops.layer_norm_backward(dout, x, weight, eps, **options), timeout)

    def le(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input <= other. Outputs: `.out`."""
        return self._run(ops.le(input, other, **options), timeout)

    def leaky_relu(
        self,
        input: Tensor,
        negative_slope: float = 0.01,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """x above 0, and otherwise negative_slope * x. Outputs: `.out`."""
        return self._run(ops.leaky_relu(input, negative_slope, **options), timeout)

    def lerp(
        self,
        input: Tensor,
        end: Tensor,
        weight: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input + weight * (end - input). Outputs: `.out`."""
        return self._run(ops.lerp(input, end, weight, **options), timeout)

    def lgamma(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """log |gamma(x)|. Outputs: `.out`."""
        return self._run(ops.lgamma(input, **options), timeout)

    def linear_cross_entropy(
        self,
        input: Tensor,
        linear_weight: Tensor,
        target: Tensor,
        linear_bias: Tensor = None,
        weight: Tensor = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """cross_entropy of a linear layer's logits, which are never stored whole. Outputs:
        `.out`.
        """
        return self._run(
            ops.linear_cross_entropy(
                input,
                linear_weight,
                target,
                linear_bias,
                weight,
                reduction,
                ignore_index,
                label_smoothing,
                **options,
            ),
            timeout,
        )

    def linear_cross_entropy_backward(
        self,
        input: Tensor,
        linear_weight: Tensor,
        target: Tensor,
        linear_bias: Tensor = None,
        weight: Tensor = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        dout: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[LinearCrossEntropyBackwardOptions],
    ) -> Result:
        """The gradients of linear_cross_entropy, and the loss itself. Outputs: `.out`,
        `.dweight`, `.dbias`, `.loss`.
        """
        return self._run(
            ops.linear_cross_entropy_backward(
                input,
                linear_weight,
                target,
                linear_bias,
                weight,
                reduction,
                ignore_index,
                label_smoothing,
                dout,
                **options,
            ),
            timeout,
        )

    def log(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The natural logarithm. Outputs: `.out`."""
        return self._run(ops.log(input, **options), timeout)

    def log10(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The logarithm to base 10. Outputs: `.out`."""
        return self._run(ops.log10(input, **options), timeout)

    def log1p(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """log(1 + x), accurate near 0. Outputs: `.out`."""
        return self._run(ops.log1p(input, **options), timeout)

    def log2(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The logarithm to base 2. Outputs: `.out`."""
        return self._run(ops.log2(input, **options), timeout)

    def log_softmax(
        self,
        input: Tensor,
        dim: int | None = None,
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """log(softmax(x)) along one dimension, with no early underflow. Outputs: `.out`."""
        return self._run(ops.log_softmax(input, dim, dtype, **options), timeout)

    def log_softmax_backward(
        self,
        dout: Tensor,
        y: Tensor,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of log_softmax. Outputs: `.out`."""
        return self._run(ops.log_softmax_backward(dout, y, dim, **options), timeout)

    def logcumsumexp(
        self,
        input: Tensor,
        dim: int,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """log(cumsum(exp(x))), with no early overflow. Outputs: `.out`."""
        return self._run(ops.logcumsumexp(input, dim, **options), timeout)

    def logical_and(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Whether neither is 0. Outputs: `.out`."""
        return self._run(ops.logical_and(input, other, **options), timeout)

    def logical_not(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Whether it is 0. Outputs: `.out`."""
        return self._run(ops.logical_not(input, **options), timeout)

    def logical_or(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Whether either is not 0. Outputs: `.out`."""
        return self._run(ops.logical_or(input, other, **options), timeout)

    def logical_xor(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Whether exactly one is 0. Outputs: `.out`."""
        return self._run(ops.logical_xor(input, other, **options), timeout)

    def logit(
        self,
        input: Tensor,
        eps: float | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """log(x / (1 - x)). With eps, x is first clamped from eps to 1 - eps. Outputs: `.out`."""
        return self._run(ops.logit(input, eps, **options), timeout)

    def logsumexp(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """log(sum(exp(x))), with no early overflow. Outputs: `.out`."""
        return self._run(ops.logsumexp(input, dim, keepdim, **options), timeout)

    def lp_pool1d(
        self,
        input: Tensor,
        norm_type: float,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        ceil_mode: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The p-th root of each window's sum of p-th powers. Outputs: `.out`."""
        return self._run(
            ops.lp_pool1d(input, norm_type, kernel_size, stride, ceil_mode, **options), timeout
        )

    def lp_pool2d(
        self,
        input: Tensor,
        norm_type: float,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        ceil_mode: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The p-th root of each window's sum of p-th powers. Outputs: `.out`."""
        return self._run(
            ops.lp_pool2d(input, norm_type, kernel_size, stride, ceil_mode, **options), timeout
        )

    def lt(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input < other. Outputs: `.out`."""
        return self._run(ops.lt(input, other, **options), timeout)

    def lu_factor(
        self,
        A: Tensor,
        pivot: bool = True,
        *,
        timeout: float | None = None,
        **options: Unpack[LuFactorOptions],
    ) -> Result:
        """The LU factorisation, with partial pivoting. Outputs: `.out`, `.pivots`."""
        return self._run(ops.lu_factor(A, pivot, **options), timeout)

    def margin_ranking_loss(
        self,
        input1: Tensor,
        input2: Tensor,
        target: Tensor,
        margin: float = 0.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """max(0, margin - target * (input1 - input2)). Outputs: `.out`."""
        return self._run(
            ops.margin_ranking_loss(
                input1, input2, target, margin, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def masked_fill(
        self,
        input: Tensor,
        mask: Tensor,
        value: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """value where the mask holds, and input elsewhere. Outputs: `.out`."""
        return self._run(ops.masked_fill(input, mask, value, **options), timeout)

    def max_pool1d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each window. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.max_pool1d(
                input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, **options
            ),
            timeout,
        )

    def max_pool2d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each window. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.max_pool2d(
                input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, **options
            ),
            timeout,
        )

    def max_pool3d(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The largest element of each window. Outputs: `.out`, `.indices`."""
        return self._run(
            ops.max_pool3d(
                input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, **options
            ),
            timeout,
        )

    def max_pool_backward(
        self,
        dout: Tensor,
        indices: Tensor,
        input_size: int | Sequence[int] | None = None,
        kernel_size: int | Sequence[int] | None = None,
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        input: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of any max pool. Outputs: `.out`."""
        return self._run(
            ops.max_pool_backward(
                dout,
                indices,
                input_size,
                kernel_size,
                stride,
                padding,
                dilation,
                ceil_mode,
                input,
                **options,
            ),
            timeout,
        )

    def maximum(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The larger, or NaN if either is. Outputs: `.out`."""
        return self._run(ops.maximum(input, other, **options), timeout)

    def mean(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[DtypeOutOptions],
    ) -> Result:
        """The mean over some dimensions, or over all. Outputs: `.out`."""
        return self._run(ops.mean(input, dim, keepdim, **options), timeout)

    def merge_attention(
        self,
        outs: Sequence[Tensor],
        lses: Sequence[Tensor],
        *,
        timeout: float | None = None,
        **options: Unpack[MergeAttentionOptions],
    ) -> Result:
        """Join the results of attention over disjoint keys. Outputs: `.out`, `.lse`."""
        return self._run(ops.merge_attention(outs, lses, **options), timeout)

    def minimum(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The smaller, or NaN if either is. Outputs: `.out`."""
        return self._run(ops.minimum(input, other, **options), timeout)

    def mish(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x * tanh(softplus(x)). Outputs: `.out`."""
        return self._run(ops.mish(input, **options), timeout)

    def moe_route(
        self,
        logits: Tensor,
        top_k: int,
        *,
        timeout: float | None = None,
        **options: Unpack[MoeRouteOptions],
    ) -> Result:
        """Pick each token's top_k experts, and sort the choices by expert. Outputs: `.experts`,
        `.weights`, `.mask`, `.counts`, `.offsets`, `.order`.
        """
        return self._run(ops.moe_route(logits, top_k, **options), timeout)

    def mse_loss(
        self,
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        weight: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """(input - target)^2. Outputs: `.out`."""
        return self._run(
            ops.mse_loss(input, target, size_average, reduce, reduction, weight, **options), timeout
        )

    def multi_margin_loss(
        self,
        input: Tensor,
        target: Tensor,
        p: float = 1.0,
        margin: float = 1.0,
        weight: Tensor = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The sum of max(0, margin - x[target] + x[c])^p over the other classes c, divided by C.
        Outputs: `.out`.
        """
        return self._run(
            ops.multi_margin_loss(
                input, target, p, margin, weight, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def multilabel_margin_loss(
        self,
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The sum of max(0, 1 - x[label] + x[c]) over each label and other class c, divided by
        C. Outputs: `.out`.
        """
        return self._run(
            ops.multilabel_margin_loss(input, target, size_average, reduce, reduction, **options),
            timeout,
        )

    def multilabel_soft_margin_loss(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """binary_cross_entropy_with_logits, averaged over each row's classes. Outputs: `.out`."""
        return self._run(
            ops.multilabel_soft_margin_loss(
                input, target, weight, size_average, reduce, reduction, **options
            ),
            timeout,
        )

    def multiply(
        self, a: Tensor, b: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """a * b. Outputs: `.out`."""
        return self._run(ops.multiply(a, b, **options), timeout)

    def ne(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input != other. Outputs: `.out`."""
        return self._run(ops.ne(input, other, **options), timeout)

    def neg(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """-x. Outputs: `.out`."""
        return self._run(ops.neg(input, **options), timeout)

    def nextafter(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The dtype's next value after input, toward other. Outputs: `.out`."""
        return self._run(ops.nextafter(input, other, **options), timeout)

    def nll_loss(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Minus the log-probability of each sample's class. The mean divides by the classes'
        weights. Outputs: `.out`.
        """
        return self._run(
            ops.nll_loss(
                input, target, weight, size_average, ignore_index, reduce, reduction, **options
            ),
            timeout,
        )

    def nms(
        self,
        boxes: Tensor,
        scores: Tensor,
        iou_threshold: float,
        *,
        timeout: float | None = None,
        **options: Unpack[CountOutOptions],
    ) -> Result:
        """Non-maximum suppression: keeps each box that overlaps no kept box with a higher score.
        Outputs: `.out`, `.count`.
        """
        return self._run(ops.nms(boxes, scores, iou_threshold, **options), timeout)

    def nonzero(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[CountOutOptions]
    ) -> Result:
        """The index of each element that is not 0, in row-major order. Outputs: `.out`,
        `.count`.
        """
        return self._run(ops.nonzero(input, **options), timeout)

    def one_hot(
        self,
        input: Tensor,
        num_classes: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """For each class, a row of zeros with a 1 at that place. Outputs: `.out`."""
        return self._run(ops.one_hot(input, num_classes, **options), timeout)

    def ormqr(
        self,
        input: Tensor,
        tau: Tensor,
        other: Tensor,
        left: bool = True,
        transpose: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Multiplies by the Q that LAPACK's geqrf leaves as Householder reflectors. Outputs:
        `.out`.
        """
        return self._run(ops.ormqr(input, tau, other, left, transpose, **options), timeout)

    def pad(
        self,
        input: Tensor,
        pad: int | Sequence[int],
        mode: Literal["constant", "reflect", "replicate", "circular"] | None = None,
        value: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Widens the last few dimensions, or cuts them. Outputs: `.out`."""
        return self._run(ops.pad(input, pad, mode, value, **options), timeout)

    def pixel_shuffle(
        self,
        input: Tensor,
        upscale_factor: int,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Spreads each r x r channels over r x r pixels. Outputs: `.out`."""
        return self._run(ops.pixel_shuffle(input, upscale_factor, **options), timeout)

    def pixel_unshuffle(
        self,
        input: Tensor,
        downscale_factor: int,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The inverse, and so the gradient, of pixel_shuffle. Outputs: `.out`."""
        return self._run(ops.pixel_unshuffle(input, downscale_factor, **options), timeout)

    def poisson_nll_loss(
        self,
        input: Tensor,
        target: Tensor,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-08,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """rate - target * log(rate). Outputs: `.out`."""
        return self._run(
            ops.poisson_nll_loss(
                input, target, log_input, full, size_average, eps, reduce, reduction, **options
            ),
            timeout,
        )

    def pow(
        self,
        input: Tensor,
        exponent: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input to the power of exponent. Outputs: `.out`."""
        return self._run(ops.pow(input, exponent, **options), timeout)

    def prelu(
        self,
        input: Tensor,
        weight: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """x above 0, and otherwise x times its channel's weight. Outputs: `.out`."""
        return self._run(ops.prelu(input, weight, **options), timeout)

    def prod(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[DtypeOutOptions],
    ) -> Result:
        """The product over some dimensions, or over all. Outputs: `.out`."""
        return self._run(ops.prod(input, dim, keepdim, **options), timeout)

    def qr(
        self,
        A: Tensor,
        mode: Literal["reduced", "complete", "r"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[QrOptions],
    ) -> Result:
        """The QR factorisation. Outputs: `.out`, `.R`."""
        return self._run(ops.qr(A, mode, **options), timeout)

    def quantize(
        self,
        x: Tensor,
        out_dtype: DTypeLike,
        *,
        timeout: float | None = None,
        **options: Unpack[FakeQuantizeOptions],
    ) -> Result:
        """out = cast(x / scale) + zero_point, which rounds and saturates. Outputs: `.out`,
        `.out_scale`, `.out_zero_point`.
        """
        return self._run(ops.quantize(x, out_dtype, **options), timeout)

    def rand(
        self,
        size: int | Sequence[int],
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[BernoulliOptions],
    ) -> Result:
        """Uniform random numbers, from 0 and below 1. Outputs: `.out`."""
        return self._run(ops.rand(size, dtype, **options), timeout)

    def randn(
        self,
        size: int | Sequence[int],
        dtype: DTypeLike = None,
        *,
        timeout: float | None = None,
        **options: Unpack[BernoulliOptions],
    ) -> Result:
        """Normal random numbers, of mean 0 and variance 1. Outputs: `.out`."""
        return self._run(ops.randn(size, dtype, **options), timeout)

    def reciprocal(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1 / x. Outputs: `.out`."""
        return self._run(ops.reciprocal(input, **options), timeout)

    def relu(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """max(x, 0). Outputs: `.out`."""
        return self._run(ops.relu(input, **options), timeout)

    def relu6(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x, clamped from 0 to 6. Outputs: `.out`."""
        return self._run(ops.relu6(input, **options), timeout)

    def remainder(
        self,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """What input / other leaves over, with other's sign. Outputs: `.out`."""
        return self._run(ops.remainder(input, other, **options), timeout)

    def repeat(
        self,
        input: Tensor,
        repeats: int | Sequence[int],
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Tiles the input. Outputs: `.out`."""
        return self._run(ops.repeat(input, repeats, **options), timeout)

    def rfft(
        self,
        input: Tensor,
        n: int | None = None,
        dim: int | Sequence[int] = -1,
        norm: Literal["backward", "forward", "ortho"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The first n / 2 + 1 frequencies of a real signal. Outputs: `.out`."""
        return self._run(ops.rfft(input, n, dim, norm, **options), timeout)

    def rms_norm(
        self,
        x: Tensor,
        weight: Tensor = None,
        bias: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[LayerNormOptions],
    ) -> Result:
        """out = x / sqrt(mean(x^2) + eps) * weight + bias, along the last axis. Outputs: `.out`,
        `.residual_out`.
        """
        return self._run(ops.rms_norm(x, weight, bias, **options), timeout)

    def rms_norm_backward(
        self,
        dout: Tensor,
        x: Tensor,
        weight: Tensor = None,
        eps: float = 1e-06,
        *,
        timeout: float | None = None,
        **options: Unpack[CausalConv1DBackwardOptions],
    ) -> Result:
        """The gradients of rms_norm. Outputs: `.out`, `.dweight`, `.dbias`."""
        return self._run(ops.rms_norm_backward(dout, x, weight, eps, **options), timeout)

    def roi_align(
        self,
        input: Tensor,
        boxes: Tensor,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The mean of bilinear samples in each bin of each box. Outputs: `.out`."""
        return self._run(
            ops.roi_align(
                input, boxes, output_size, spatial_scale, sampling_ratio, aligned, **options
            ),
            timeout,
        )

    def roi_align_backward(
        self,
        dout: Tensor,
        boxes: Tensor,
        input_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of roi_align. Outputs: `.out`."""
        return self._run(
            ops.roi_align_backward(
                dout, boxes, input_size, spatial_scale, sampling_ratio, aligned, **options
            ),
            timeout,
        )

    def roi_pool(
        self,
        input: Tensor,
        boxes: Tensor,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The largest pixel in each bin of each box. Outputs: `.out`."""
        return self._run(ops.roi_pool(input, boxes, output_size, spatial_scale, **options), timeout)

    def roi_pool_backward(
        self,
        dout: Tensor,
        input: Tensor,
        boxes: Tensor,
        spatial_scale: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of roi_pool. Outputs: `.out`."""
        return self._run(
            ops.roi_pool_backward(dout, input, boxes, spatial_scale, **options), timeout
        )

    def roll(
        self,
        input: Tensor,
        shifts: int | Sequence[int],
        dims: int | Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Moves elements along some dimensions, and those that fall off the end to the start.
        Outputs: `.out`.
        """
        return self._run(ops.roll(input, shifts, dims, **options), timeout)

    def rope(
        self,
        x: Tensor,
        positions: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[RopeOptions],
    ) -> Result:
        """Rotary position embedding. Outputs: `.out`, `.k_out`."""
        return self._run(ops.rope(x, positions, **options), timeout)

    def rope_backward(
        self,
        dout: Tensor,
        positions: Tensor,
        cos: Tensor = None,
        sin: Tensor = None,
        theta: float | None = None,
        rotary_dim: int | None = None,
        interleaved: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of rope's x, or of its k. The other fields are the forward op's. Outputs:
        `.out`.
        """
        return self._run(
            ops.rope_backward(dout, positions, cos, sin, theta, rotary_dim, interleaved, **options),
            timeout,
        )

    def round(
        self,
        input: Tensor,
        decimals: int = 0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Rounds to the nearest, and a tie to even, at some number of decimal places. Outputs:
        `.out`.
        """
        return self._run(ops.round(input, decimals, **options), timeout)

    def rsqrt(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1 / sqrt(x). Outputs: `.out`."""
        return self._run(ops.rsqrt(input, **options), timeout)

    def sample(
        self, logits: Tensor, *, timeout: float | None = None, **options: Unpack[SampleOptions]
    ) -> Result:
        """Draw a token from each row of logits; options take one value, or one for each row.
        Outputs: `.tokens`, `.logprobs`, `.top_tokens`, `.top_logprobs`, `.num_accepted`,
        `.row_status`.
        """
        return self._run(ops.sample(logits, **options), timeout)

    def scale(
        self,
        x: Tensor,
        alpha: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOutDtypeOptions],
    ) -> Result:
        """out = x * alpha. Outputs: `.out`."""
        return self._run(ops.scale(x, alpha, **options), timeout)

    def scatter(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor = None,
        value: Tensor = None,
        reduce: Literal["add", "multiply"] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The input, with src written at the indices. Of several at one place, the last stays.
        Outputs: `.out`.
        """
        return self._run(ops.scatter(input, dim, index, src, value, reduce, **options), timeout)

    def scatter_add(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The input, with src added at the indices. Outputs: `.out`."""
        return self._run(ops.scatter_add(input, dim, index, src, **options), timeout)

    def searchsorted(
        self,
        sorted_sequence: Tensor,
        input: Tensor,
        out_int32: bool = False,
        right: bool = False,
        side: Literal["left", "right"] | None = None,
        sorter: Tensor = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Where each value would go in a sorted row. Outputs: `.out`."""
        return self._run(
            ops.searchsorted(sorted_sequence, input, out_int32, right, side, sorter, **options),
            timeout,
        )

    def segment_reduce(
        self,
        data: Tensor,
        reduce: Literal["sum", "mean", "max", "min", "prod"],
        lengths: Tensor = None,
        offsets: Tensor = None,
        axis: int = 0,
        unsafe: bool = False,
        initial: float | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Reduces each run of entries along one dimension. Outputs: `.out`."""
        return self._run(
            ops.segment_reduce(data, reduce, lengths, offsets, axis, unsafe, initial, **options),
            timeout,
        )

    def selective_scan(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Mamba's scan: h = exp(dt A) h + dt x B, and out = h C. Outputs: `.out`."""
        return self._run(
            ops.selective_scan(
                x,
                dt,
                A,
                B,
                C,
                D,
                z,
                dt_bias,
                dt_softplus,
                cu_seqlens,
                state,
                state_indices,
                has_initial_state,
                **options,
            ),
            timeout,
        )

    def selective_scan_backward(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[SelectiveScanBackwardOptions],
    ) -> Result:
        """The gradients of selective_scan with no state. Outputs: `.out`, `.ddt`, `.dA`, `.dB`,
        `.dC`, `.dD`, `.dz`, `.ddt_bias`.
        """
        return self._run(
            ops.selective_scan_backward(
                dout, x, dt, A, B, C, D, z, dt_bias, dt_softplus, cu_seqlens, **options
            ),
            timeout,
        )

    def selu(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1.0507 * elu(x, 1.6733). Outputs: `.out`."""
        return self._run(ops.selu(input, **options), timeout)

    def sigmoid(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1 / (1 + exp(-x)). Outputs: `.out`."""
        return self._run(ops.sigmoid(input, **options), timeout)

    def sign(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """1 above 0, -1 below it, and otherwise 0. Outputs: `.out`."""
        return self._run(ops.sign(input, **options), timeout)

    def silu(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x * sigmoid(x). Outputs: `.out`."""
        return self._run(ops.silu(input, **options), timeout)

    def sin(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The sine, of radians. Outputs: `.out`."""
        return self._run(ops.sin(input, **options), timeout)

    def sinh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The hyperbolic sine. Outputs: `.out`."""
        return self._run(ops.sinh(input, **options), timeout)

    def sinkhorn(
        self,
        x: Tensor,
        iterations: int = 20,
        eps: float = 1e-06,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Makes exp(x) doubly stochastic, by dividing rows and columns by their sums. Outputs:
        `.out`.
        """
        return self._run(ops.sinkhorn(x, iterations, eps, **options), timeout)

    def sinkhorn_backward(
        self,
        dout: Tensor,
        x: Tensor,
        iterations: int = 20,
        eps: float = 1e-06,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of sinkhorn. Outputs: `.out`."""
        return self._run(ops.sinkhorn_backward(dout, x, iterations, eps, **options), timeout)

    def smooth_l1_loss(
        self,
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Literal["mean", "none", "sum"] | None = None,
        beta: float = 1.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """For d = |input - target|: d^2 / (2 * beta) below beta, and otherwise d - beta / 2.
        Outputs: `.out`.
        """
        return self._run(
            ops.smooth_l1_loss(input, target, size_average, reduce, reduction, beta, **options),
            timeout,
        )

    def softmax(
        self,
        x: Tensor,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOutDtypeOptions],
    ) -> Result:
        """Softmax along one dimension. A row that is all -inf gives zeros. Outputs: `.out`."""
        return self._run(ops.softmax(x, dim, **options), timeout)

    def softmax_backward(
        self,
        dout: Tensor,
        y: Tensor,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The gradient of softmax. Outputs: `.out`."""
        return self._run(ops.softmax_backward(dout, y, dim, **options), timeout)

    def softplus(
        self,
        input: Tensor,
        beta: float = 1.0,
        threshold: float = 20.0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold. Outputs:
        `.out`.
        """
        return self._run(ops.softplus(input, beta, threshold, **options), timeout)

    def softshrink(
        self,
        input: Tensor,
        lambd: float = 0.5,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """x, moved toward 0 by at most lambd. Outputs: `.out`."""
        return self._run(ops.softshrink(input, lambd, **options), timeout)

    def softsign(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x / (1 + |x|). Outputs: `.out`."""
        return self._run(ops.softsign(input, **options), timeout)

    def solve(
        self,
        A: Tensor,
        B: Tensor,
        left: bool = True,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The X for which A X = B. Outputs: `.out`."""
        return self._run(ops.solve(A, B, left, **options), timeout)

    def sort(
        self,
        input: Tensor,
        dim: int = -1,
        descending: bool = False,
        stable: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """Sorts along one dimension. NaN is the largest. Outputs: `.out`, `.indices`."""
        return self._run(ops.sort(input, dim, descending, stable, **options), timeout)

    def sparsemax(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The nearest point to each row whose entries are 0 or more and sum to 1. Outputs:
        `.out`.
        """
        return self._run(ops.sparsemax(input, dim, **options), timeout)

    def sqrt(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The square root. Outputs: `.out`."""
        return self._run(ops.sqrt(input, **options), timeout)

    def square(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x * x. Outputs: `.out`."""
        return self._run(ops.square(input, **options), timeout)

    def ssd_scan(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Mamba-2's scan: selective_scan with one decay for each head. Outputs: `.out`."""
        return self._run(
            ops.ssd_scan(
                x,
                dt,
                A,
                B,
                C,
                D,
                z,
                dt_bias,
                dt_softplus,
                cu_seqlens,
                state,
                state_indices,
                has_initial_state,
                **options,
            ),
            timeout,
        )

    def ssd_scan_backward(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[SelectiveScanBackwardOptions],
    ) -> Result:
        """The gradients of ssd_scan with no state. Outputs: `.out`, `.ddt`, `.dA`, `.dB`, `.dC`,
        `.dD`, `.dz`, `.ddt_bias`.
        """
        return self._run(
            ops.ssd_scan_backward(
                dout, x, dt, A, B, C, D, z, dt_bias, dt_softplus, cu_seqlens, **options
            ),
            timeout,
        )

    def std(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: float | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The standard deviation over some dimensions, or over all. Outputs: `.out`."""
        return self._run(ops.std(input, dim, unbiased, keepdim, correction, **options), timeout)

    def stream_aggregate(
        self, x: Tensor, pre: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """out = the sum over j of pre[j] * x[j]. Outputs: `.out`."""
        return self._run(ops.stream_aggregate(x, pre, **options), timeout)

    def stream_aggregate_backward(
        self,
        dout: Tensor,
        x: Tensor,
        pre: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[StreamAggregateBackwardOptions],
    ) -> Result:
        """The gradients of stream_aggregate. Outputs: `.out`, `.dpre`."""
        return self._run(ops.stream_aggregate_backward(dout, x, pre, **options), timeout)

    def stream_mix(
        self,
        x: Tensor,
        mix: Tensor,
        post: Tensor,
        y: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """out[i] = the sum over j of mix[i, j] * x[j], plus post[i] * y. Outputs: `.out`."""
        return self._run(ops.stream_mix(x, mix, post, y, **options), timeout)

    def stream_mix_backward(
        self,
        dout: Tensor,
        x: Tensor,
        mix: Tensor,
        post: Tensor,
        y: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[StreamMixBackwardOptions],
    ) -> Result:
        """The gradients of stream_mix. Outputs: `.out`, `.dmix`, `.dpost`, `.dy`."""
        return self._run(ops.stream_mix_backward(dout, x, mix, post, y, **options), timeout)

    def subtract(
        self, a: Tensor, b: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """a - b. Outputs: `.out`."""
        return self._run(ops.subtract(a, b, **options), timeout)

    def sum(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[DtypeOutOptions],
    ) -> Result:
        """The sum over some dimensions, or over all. Outputs: `.out`."""
        return self._run(ops.sum(input, dim, keepdim, **options), timeout)

    def sum_to_size(
        self,
        input: Tensor,
        size: int | Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Sums over the dimensions along which `size` broadcasts to the input's shape. Outputs:
        `.out`.
        """
        return self._run(ops.sum_to_size(input, size, **options), timeout)

    def svd(
        self,
        A: Tensor,
        full_matrices: bool = True,
        *,
        timeout: float | None = None,
        **options: Unpack[SvdOptions],
    ) -> Result:
        """The singular value decomposition A = U diag(S) Vh. Outputs: `.out`, `.S`, `.Vh`."""
        return self._run(ops.svd(A, full_matrices, **options), timeout)

    def take_along_dim(
        self,
        input: Tensor,
        indices: Tensor,
        dim: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Each element of the result is the input's at its own index along one dimension.
        Outputs: `.out`.
        """
        return self._run(ops.take_along_dim(input, indices, dim, **options), timeout)

    def tan(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The tangent, of radians. Outputs: `.out`."""
        return self._run(ops.tan(input, **options), timeout)

    def tanh(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The hyperbolic tangent. Outputs: `.out`."""
        return self._run(ops.tanh(input, **options), timeout)

    def tanhshrink(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """x - tanh(x). Outputs: `.out`."""
        return self._run(ops.tanhshrink(input, **options), timeout)

    def threshold(
        self,
        input: Tensor,
        threshold: float,
        value: float,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """value where x is at most the threshold, and otherwise x. Outputs: `.out`."""
        return self._run(ops.threshold(input, threshold, value, **options), timeout)

    def topk(
        self,
        input: Tensor,
        k: int,
        dim: int = -1,
        largest: bool = True,
        sorted: bool = True,
        *,
        timeout: float | None = None,
        **options: Unpack[IndicesOutOptions],
    ) -> Result:
        """The k largest or smallest elements along one dimension. NaN is the largest. Outputs:
        `.out`, `.indices`.
        """
        return self._run(ops.topk(input, k, dim, largest, sorted, **options), timeout)

    def trace(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """The sum of a matrix's diagonal. Outputs: `.out`."""
        return self._run(ops.trace(input, **options), timeout)

    def tril(
        self,
        input: Tensor,
        diagonal: int = 0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Zeroes what is above a diagonal. Outputs: `.out`."""
        return self._run(ops.tril(input, diagonal, **options), timeout)

    def triplet_margin_loss(
        self,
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
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """max(0, margin + d(anchor, positive) - d(anchor, negative)). Outputs: `.out`."""
        return self._run(
            ops.triplet_margin_loss(
                anchor,
                positive,
                negative,
                margin,
                p,
                eps,
                swap,
                size_average,
                reduce,
                reduction,
                **options,
            ),
            timeout,
        )

    def triu(
        self,
        input: Tensor,
        diagonal: int = 0,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Zeroes what is below a diagonal. Outputs: `.out`."""
        return self._run(ops.triu(input, diagonal, **options), timeout)

    def trunc(
        self, input: Tensor, *, timeout: float | None = None, **options: Unpack[OutOptions]
    ) -> Result:
        """Rounds toward 0. Outputs: `.out`."""
        return self._run(ops.trunc(input, **options), timeout)

    def unfold(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """Each window of an image as a column. Outputs: `.out`."""
        return self._run(
            ops.unfold(input, kernel_size, dilation, padding, stride, **options), timeout
        )

    def unique(
        self,
        input: Tensor,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[UniqueOptions],
    ) -> Result:
        """The distinct elements or slices, in rising order. No NaN equals another. Outputs:
        `.out`, `.inverse_indices`, `.counts`, `.count`.
        """
        return self._run(
            ops.unique(input, sorted, return_inverse, return_counts, dim, **options), timeout
        )

    def unpack_weight(
        self, weight: Tensor, *, timeout: float | None = None, **options: Unpack[OutOutDtypeOptions]
    ) -> Result:
        """The matrix that a quantised weight stands for. Outputs: `.out`."""
        return self._run(ops.unpack_weight(weight, **options), timeout)

    def var(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: float | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """The variance over some dimensions, or over all. Outputs: `.out`."""
        return self._run(ops.var(input, dim, unbiased, keepdim, correction, **options), timeout)

    def vector_norm(
        self,
        x: Tensor,
        ord: float = 2.0,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        timeout: float | None = None,
        **options: Unpack[DtypeOutOptions],
    ) -> Result:
        """sum(|x|^ord)^(1 / ord), over some dimensions or over all. Outputs: `.out`."""
        return self._run(ops.vector_norm(x, ord, dim, keepdim, **options), timeout)

    def where(
        self,
        condition: Tensor,
        input: Tensor,
        other: Tensor,
        *,
        timeout: float | None = None,
        **options: Unpack[OutOptions],
    ) -> Result:
        """input where the condition holds, and other elsewhere. Outputs: `.out`."""
        return self._run(ops.where(condition, input, other, **options), timeout)


class AsyncOpMethods:
    abs = awaitable(OpMethods.abs)
    acos = awaitable(OpMethods.acos)
    acosh = awaitable(OpMethods.acosh)
    adaptive_avg_pool1d = awaitable(OpMethods.adaptive_avg_pool1d)
    adaptive_avg_pool2d = awaitable(OpMethods.adaptive_avg_pool2d)
    adaptive_avg_pool3d = awaitable(OpMethods.adaptive_avg_pool3d)
    adaptive_avg_pool_backward = awaitable(OpMethods.adaptive_avg_pool_backward)
    adaptive_max_pool1d = awaitable(OpMethods.adaptive_max_pool1d)
    adaptive_max_pool2d = awaitable(OpMethods.adaptive_max_pool2d)
    adaptive_max_pool3d = awaitable(OpMethods.adaptive_max_pool3d)
    add = awaitable(OpMethods.add)
    addcdiv = awaitable(OpMethods.addcdiv)
    addcmul = awaitable(OpMethods.addcmul)
    affine_grid = awaitable(OpMethods.affine_grid)
    affine_grid_backward = awaitable(OpMethods.affine_grid_backward)
    all = awaitable(OpMethods.all)
    amax = awaitable(OpMethods.amax)
    amin = awaitable(OpMethods.amin)
    any = awaitable(OpMethods.any)
    append_kv = awaitable(OpMethods.append_kv)
    arange = awaitable(OpMethods.arange)
    argmax = awaitable(OpMethods.argmax)
    argmin = awaitable(OpMethods.argmin)
    argsort = awaitable(OpMethods.argsort)
    asin = awaitable(OpMethods.asin)
    asinh = awaitable(OpMethods.asinh)
    atan = awaitable(OpMethods.atan)
    atan2 = awaitable(OpMethods.atan2)
    atanh = awaitable(OpMethods.atanh)
    attention = awaitable(OpMethods.attention)
    attention_backward = awaitable(OpMethods.attention_backward)
    avg_pool1d = awaitable(OpMethods.avg_pool1d)
    avg_pool2d = awaitable(OpMethods.avg_pool2d)
    avg_pool3d = awaitable(OpMethods.avg_pool3d)
    avg_pool_backward = awaitable(OpMethods.avg_pool_backward)
    batch_norm = awaitable(OpMethods.batch_norm)
    bernoulli = awaitable(OpMethods.bernoulli)
    binary_cross_entropy = awaitable(OpMethods.binary_cross_entropy)
    binary_cross_entropy_with_logits = awaitable(OpMethods.binary_cross_entropy_with_logits)
    bincount = awaitable(OpMethods.bincount)
    bitwise_and = awaitable(OpMethods.bitwise_and)
    bitwise_left_shift = awaitable(OpMethods.bitwise_left_shift)
    bitwise_not = awaitable(OpMethods.bitwise_not)
    bitwise_or = awaitable(OpMethods.bitwise_or)
    bitwise_right_shift = awaitable(OpMethods.bitwise_right_shift)
    bitwise_xor = awaitable(OpMethods.bitwise_xor)
    cast = awaitable(OpMethods.cast)
    cat = awaitable(OpMethods.cat)
    causal_conv1d = awaitable(OpMethods.causal_conv1d)
    causal_conv1d_backward = awaitable(OpMethods.causal_conv1d_backward)
    cbrt = awaitable(OpMethods.cbrt)
    ceil = awaitable(OpMethods.ceil)
    cholesky = awaitable(OpMethods.cholesky)
    clamp = awaitable(OpMethods.clamp)
    conv1d = awaitable(OpMethods.conv1d)
    conv2d = awaitable(OpMethods.conv2d)
    conv3d = awaitable(OpMethods.conv3d)
    conv_transpose1d = awaitable(OpMethods.conv_transpose1d)
    conv_transpose2d = awaitable(OpMethods.conv_transpose2d)
    conv_transpose3d = awaitable(OpMethods.conv_transpose3d)
    convolution_backward = awaitable(OpMethods.convolution_backward)
    copy_pages = awaitable(OpMethods.copy_pages)
    copysign = awaitable(OpMethods.copysign)
    cos = awaitable(OpMethods.cos)
    cosh = awaitable(OpMethods.cosh)
    cosine_embedding_loss = awaitable(OpMethods.cosine_embedding_loss)
    count_nonzero = awaitable(OpMethods.count_nonzero)
    cross_entropy = awaitable(OpMethods.cross_entropy)
    cross_entropy_backward = awaitable(OpMethods.cross_entropy_backward)
    ctc_loss = awaitable(OpMethods.ctc_loss)
    cube = awaitable(OpMethods.cube)
    cummax = awaitable(OpMethods.cummax)
    cummin = awaitable(OpMethods.cummin)
    cumprod = awaitable(OpMethods.cumprod)
    cumsum = awaitable(OpMethods.cumsum)
    dequantize = awaitable(OpMethods.dequantize)
    div = awaitable(OpMethods.div)
    dropout = awaitable(OpMethods.dropout)
    elu = awaitable(OpMethods.elu)
    embedding = awaitable(OpMethods.embedding)
    embedding_backward = awaitable(OpMethods.embedding_backward)
    embedding_bag = awaitable(OpMethods.embedding_bag)
    eq = awaitable(OpMethods.eq)
    erf = awaitable(OpMethods.erf)
    erfc = awaitable(OpMethods.erfc)
    exp = awaitable(OpMethods.exp)
    exp2 = awaitable(OpMethods.exp2)
    expm1 = awaitable(OpMethods.expm1)
    fake_quantize = awaitable(OpMethods.fake_quantize)
    fft = awaitable(OpMethods.fft)
    fftn = awaitable(OpMethods.fftn)
    fftshift = awaitable(OpMethods.fftshift)
    flip = awaitable(OpMethods.flip)
    floor = awaitable(OpMethods.floor)
    floor_divide = awaitable(OpMethods.floor_divide)
    fma = awaitable(OpMethods.fma)
    fmax = awaitable(OpMethods.fmax)
    fmin = awaitable(OpMethods.fmin)
    fmod = awaitable(OpMethods.fmod)
    fold = awaitable(OpMethods.fold)
    frac = awaitable(OpMethods.frac)
    fractional_max_pool2d = awaitable(OpMethods.fractional_max_pool2d)
    fractional_max_pool3d = awaitable(OpMethods.fractional_max_pool3d)
    full = awaitable(OpMethods.full)
    gated_activation = awaitable(OpMethods.gated_activation)
    gated_activation_backward = awaitable(OpMethods.gated_activation_backward)
    gated_delta_rule = awaitable(OpMethods.gated_delta_rule)
    gated_delta_rule_backward = awaitable(OpMethods.gated_delta_rule_backward)
    gather = awaitable(OpMethods.gather)
    gaussian_nll_loss = awaitable(OpMethods.gaussian_nll_loss)
    ge = awaitable(OpMethods.ge)
    gelu = awaitable(OpMethods.gelu)
    gemm = awaitable(OpMethods.gemm)
    glu = awaitable(OpMethods.glu)
    grid_sample = awaitable(OpMethods.grid_sample)
    grid_sample_backward = awaitable(OpMethods.grid_sample_backward)
    group_norm = awaitable(OpMethods.group_norm)
    grouped_gemm = awaitable(OpMethods.grouped_gemm)
    gt = awaitable(OpMethods.gt)
    gumbel_softmax = awaitable(OpMethods.gumbel_softmax)
    hardshrink = awaitable(OpMethods.hardshrink)
    hardsigmoid = awaitable(OpMethods.hardsigmoid)
    hardswish = awaitable(OpMethods.hardswish)
    hardtanh = awaitable(OpMethods.hardtanh)
    heaviside = awaitable(OpMethods.heaviside)
    hinge_embedding_loss = awaitable(OpMethods.hinge_embedding_loss)
    histc = awaitable(OpMethods.histc)
    huber_loss = awaitable(OpMethods.huber_loss)
    hyper_connection = awaitable(OpMethods.hyper_connection)
    hypot = awaitable(OpMethods.hypot)
    ifft = awaitable(OpMethods.ifft)
    ifftn = awaitable(OpMethods.ifftn)
    ifftshift = awaitable(OpMethods.ifftshift)
    index_add = awaitable(OpMethods.index_add)
    instance_norm = awaitable(OpMethods.instance_norm)
    interpolate = awaitable(OpMethods.interpolate)
    interpolate_backward = awaitable(OpMethods.interpolate_backward)
    irfft = awaitable(OpMethods.irfft)
    isinf = awaitable(OpMethods.isinf)
    isnan = awaitable(OpMethods.isnan)
    kl_div = awaitable(OpMethods.kl_div)
    kthvalue = awaitable(OpMethods.kthvalue)
    l1_loss = awaitable(OpMethods.l1_loss)
    layer_norm = awaitable(OpMethods.layer_norm)
    layer_norm_backward = awaitable(OpMethods.layer_norm_backward)
    le = awaitable(OpMethods.le)
    leaky_relu = awaitable(OpMethods.leaky_relu)
    lerp = awaitable(OpMethods.lerp)
    lgamma = awaitable(OpMethods.lgamma)
    linear_cross_entropy = awaitable(OpMethods.linear_cross_entropy)
    linear_cross_entropy_backward = awaitable(OpMethods.linear_cross_entropy_backward)
    log = awaitable(OpMethods.log)
    log10 = awaitable(OpMethods.log10)
    log1p = awaitable(OpMethods.log1p)
    log2 = awaitable(OpMethods.log2)
    log_softmax = awaitable(OpMethods.log_softmax)
    log_softmax_backward = awaitable(OpMethods.log_softmax_backward)
    logcumsumexp = awaitable(OpMethods.logcumsumexp)
    logical_and = awaitable(OpMethods.logical_and)
    logical_not = awaitable(OpMethods.logical_not)
    logical_or = awaitable(OpMethods.logical_or)
    logical_xor = awaitable(OpMethods.logical_xor)
    logit = awaitable(OpMethods.logit)
    logsumexp = awaitable(OpMethods.logsumexp)
    lp_pool1d = awaitable(OpMethods.lp_pool1d)
    lp_pool2d = awaitable(OpMethods.lp_pool2d)
    lt = awaitable(OpMethods.lt)
    lu_factor = awaitable(OpMethods.lu_factor)
    margin_ranking_loss = awaitable(OpMethods.margin_ranking_loss)
    masked_fill = awaitable(OpMethods.masked_fill)
    max_pool1d = awaitable(OpMethods.max_pool1d)
    max_pool2d = awaitable(OpMethods.max_pool2d)
    max_pool3d = awaitable(OpMethods.max_pool3d)
    max_pool_backward = awaitable(OpMethods.max_pool_backward)
    maximum = awaitable(OpMethods.maximum)
    mean = awaitable(OpMethods.mean)
    merge_attention = awaitable(OpMethods.merge_attention)
    minimum = awaitable(OpMethods.minimum)
    mish = awaitable(OpMethods.mish)
    moe_route = awaitable(OpMethods.moe_route)
    mse_loss = awaitable(OpMethods.mse_loss)
    multi_margin_loss = awaitable(OpMethods.multi_margin_loss)
    multilabel_margin_loss = awaitable(OpMethods.multilabel_margin_loss)
    multilabel_soft_margin_loss = awaitable(OpMethods.multilabel_soft_margin_loss)
    multiply = awaitable(OpMethods.multiply)
    ne = awaitable(OpMethods.ne)
    neg = awaitable(OpMethods.neg)
    nextafter = awaitable(OpMethods.nextafter)
    nll_loss = awaitable(OpMethods.nll_loss)
    nms = awaitable(OpMethods.nms)
    nonzero = awaitable(OpMethods.nonzero)
    one_hot = awaitable(OpMethods.one_hot)
    ormqr = awaitable(OpMethods.ormqr)
    pad = awaitable(OpMethods.pad)
    pixel_shuffle = awaitable(OpMethods.pixel_shuffle)
    pixel_unshuffle = awaitable(OpMethods.pixel_unshuffle)
    poisson_nll_loss = awaitable(OpMethods.poisson_nll_loss)
    pow = awaitable(OpMethods.pow)
    prelu = awaitable(OpMethods.prelu)
    prod = awaitable(OpMethods.prod)
    qr = awaitable(OpMethods.qr)
    quantize = awaitable(OpMethods.quantize)
    rand = awaitable(OpMethods.rand)
    randn = awaitable(OpMethods.randn)
    reciprocal = awaitable(OpMethods.reciprocal)
    relu = awaitable(OpMethods.relu)
    relu6 = awaitable(OpMethods.relu6)
    remainder = awaitable(OpMethods.remainder)
    repeat = awaitable(OpMethods.repeat)
    rfft = awaitable(OpMethods.rfft)
    rms_norm = awaitable(OpMethods.rms_norm)
    rms_norm_backward = awaitable(OpMethods.rms_norm_backward)
    roi_align = awaitable(OpMethods.roi_align)
    roi_align_backward = awaitable(OpMethods.roi_align_backward)
    roi_pool = awaitable(OpMethods.roi_pool)
    roi_pool_backward = awaitable(OpMethods.roi_pool_backward)
    roll = awaitable(OpMethods.roll)
    rope = awaitable(OpMethods.rope)
    rope_backward = awaitable(OpMethods.rope_backward)
    round = awaitable(OpMethods.round)
    rsqrt = awaitable(OpMethods.rsqrt)
    sample = awaitable(OpMethods.sample)
    scale = awaitable(OpMethods.scale)
    scatter = awaitable(OpMethods.scatter)
    scatter_add = awaitable(OpMethods.scatter_add)
    searchsorted = awaitable(OpMethods.searchsorted)
    segment_reduce = awaitable(OpMethods.segment_reduce)
    selective_scan = awaitable(OpMethods.selective_scan)
    selective_scan_backward = awaitable(OpMethods.selective_scan_backward)
    selu = awaitable(OpMethods.selu)
    sigmoid = awaitable(OpMethods.sigmoid)
    sign = awaitable(OpMethods.sign)
    silu = awaitable(OpMethods.silu)
    sin = awaitable(OpMethods.sin)
    sinh = awaitable(OpMethods.sinh)
    sinkhorn = awaitable(OpMethods.sinkhorn)
    sinkhorn_backward = awaitable(OpMethods.sinkhorn_backward)
    smooth_l1_loss = awaitable(OpMethods.smooth_l1_loss)
    softmax = awaitable(OpMethods.softmax)
    softmax_backward = awaitable(OpMethods.softmax_backward)
    softplus = awaitable(OpMethods.softplus)
    softshrink = awaitable(OpMethods.softshrink)
    softsign = awaitable(OpMethods.softsign)
    solve = awaitable(OpMethods.solve)
    sort = awaitable(OpMethods.sort)
    sparsemax = awaitable(OpMethods.sparsemax)
    sqrt = awaitable(OpMethods.sqrt)
    square = awaitable(OpMethods.square)
    ssd_scan = awaitable(OpMethods.ssd_scan)
    ssd_scan_backward = awaitable(OpMethods.ssd_scan_backward)
    std = awaitable(OpMethods.std)
    stream_aggregate = awaitable(OpMethods.stream_aggregate)
    stream_aggregate_backward = awaitable(OpMethods.stream_aggregate_backward)
    stream_mix = awaitable(OpMethods.stream_mix)
    stream_mix_backward = awaitable(OpMethods.stream_mix_backward)
    subtract = awaitable(OpMethods.subtract)
    sum = awaitable(OpMethods.sum)
    sum_to_size = awaitable(OpMethods.sum_to_size)
    svd = awaitable(OpMethods.svd)
    take_along_dim = awaitable(OpMethods.take_along_dim)
    tan = awaitable(OpMethods.tan)
    tanh = awaitable(OpMethods.tanh)
    tanhshrink = awaitable(OpMethods.tanhshrink)
    threshold = awaitable(OpMethods.threshold)
    topk = awaitable(OpMethods.topk)
    trace = awaitable(OpMethods.trace)
    tril = awaitable(OpMethods.tril)
    triplet_margin_loss = awaitable(OpMethods.triplet_margin_loss)
    triu = awaitable(OpMethods.triu)
    trunc = awaitable(OpMethods.trunc)
    unfold = awaitable(OpMethods.unfold)
    unique = awaitable(OpMethods.unique)
    unpack_weight = awaitable(OpMethods.unpack_weight)
    var = awaitable(OpMethods.var)
    vector_norm = awaitable(OpMethods.vector_norm)
    where = awaitable(OpMethods.where)


class BuilderOpMethods:
    abs = builder_method(ops.abs)
    acos = builder_method(ops.acos)
    acosh = builder_method(ops.acosh)
    adaptive_avg_pool1d = builder_method(ops.adaptive_avg_pool1d)
    adaptive_avg_pool2d = builder_method(ops.adaptive_avg_pool2d)
    adaptive_avg_pool3d = builder_method(ops.adaptive_avg_pool3d)
    adaptive_avg_pool_backward = builder_method(ops.adaptive_avg_pool_backward)
    adaptive_max_pool1d = builder_method(ops.adaptive_max_pool1d)
    adaptive_max_pool2d = builder_method(ops.adaptive_max_pool2d)
    adaptive_max_pool3d = builder_method(ops.adaptive_max_pool3d)
    add = builder_method(ops.add)
    addcdiv = builder_method(ops.addcdiv)
    addcmul = builder_method(ops.addcmul)
    affine_grid = builder_method(ops.affine_grid)
    affine_grid_backward = builder_method(ops.affine_grid_backward)
    all = builder_method(ops.all)
    amax = builder_method(ops.amax)
    amin = builder_method(ops.amin)
    any = builder_method(ops.any)
    append_kv = builder_method(ops.append_kv)
    arange = builder_method(ops.arange)
    argmax = builder_method(ops.argmax)
    argmin = builder_method(ops.argmin)
    argsort = builder_method(ops.argsort)
    asin = builder_method(ops.asin)
    asinh = builder_method(ops.asinh)
    atan = builder_method(ops.atan)
    atan2 = builder_method(ops.atan2)
    atanh = builder_method(ops.atanh)
    attention = builder_method(ops.attention)
    attention_backward = builder_method(ops.attention_backward)
    avg_pool1d = builder_method(ops.avg_pool1d)
    avg_pool2d = builder_method(ops.avg_pool2d)
    avg_pool3d = builder_method(ops.avg_pool3d)
    avg_pool_backward = builder_method(ops.avg_pool_backward)
    batch_norm = builder_method(ops.batch_norm)
    bernoulli = builder_method(ops.bernoulli)
    binary_cross_entropy = builder_method(ops.binary_cross_entropy)
    binary_cross_entropy_with_logits = builder_method(ops.binary_cross_entropy_with_logits)
    bincount = builder_method(ops.bincount)
    bitwise_and = builder_method(ops.bitwise_and)
    bitwise_left_shift = builder_method(ops.bitwise_left_shift)
    bitwise_not = builder_method(ops.bitwise_not)
    bitwise_or = builder_method(ops.bitwise_or)
    bitwise_right_shift = builder_method(ops.bitwise_right_shift)
    bitwise_xor = builder_method(ops.bitwise_xor)
    cast = builder_method(ops.cast)
    cat = builder_method(ops.cat)
    causal_conv1d = builder_method(ops.causal_conv1d)
    causal_conv1d_backward = builder_method(ops.causal_conv1d_backward)
    cbrt = builder_method(ops.cbrt)
    ceil = builder_method(ops.ceil)
    cholesky = builder_method(ops.cholesky)
    clamp = builder_method(ops.clamp)
    conv1d = builder_method(ops.conv1d)
    conv2d = builder_method(ops.conv2d)
    conv3d = builder_method(ops.conv3d)
    conv_transpose1d = builder_method(ops.conv_transpose1d)
    conv_transpose2d = builder_method(ops.conv_transpose2d)
    conv_transpose3d = builder_method(ops.conv_transpose3d)
    convolution_backward = builder_method(ops.convolution_backward)
    copy_pages = builder_method(ops.copy_pages)
    copysign = builder_method(ops.copysign)
    cos = builder_method(ops.cos)
    cosh = builder_method(ops.cosh)
    cosine_embedding_loss = builder_method(ops.cosine_embedding_loss)
    count_nonzero = builder_method(ops.count_nonzero)
    cross_entropy = builder_method(ops.cross_entropy)
    cross_entropy_backward = builder_method(ops.cross_entropy_backward)
    ctc_loss = builder_method(ops.ctc_loss)
    cube = builder_method(ops.cube)
    cummax = builder_method(ops.cummax)
    cummin = builder_method(ops.cummin)
    cumprod = builder_method(ops.cumprod)
    cumsum = builder_method(ops.cumsum)
    dequantize = builder_method(ops.dequantize)
    div = builder_method(ops.div)
    dropout = builder_method(ops.dropout)
    elu = builder_method(ops.elu)
    embedding = builder_method(ops.embedding)
    embedding_backward = builder_method(ops.embedding_backward)
    embedding_bag = builder_method(ops.embedding_bag)
    eq = builder_method(ops.eq)
    erf = builder_method(ops.erf)
    erfc = builder_method(ops.erfc)
    exp = builder_method(ops.exp)
    exp2 = builder_method(ops.exp2)
    expm1 = builder_method(ops.expm1)
    fake_quantize = builder_method(ops.fake_quantize)
    fft = builder_method(ops.fft)
    fftn = builder_method(ops.fftn)
    fftshift = builder_method(ops.fftshift)
    flip = builder_method(ops.flip)
    floor = builder_method(ops.floor)
    floor_divide = builder_method(ops.floor_divide)
    fma = builder_method(ops.fma)
    fmax = builder_method(ops.fmax)
    fmin = builder_method(ops.fmin)
    fmod = builder_method(ops.fmod)
    fold = builder_method(ops.fold)
    frac = builder_method(ops.frac)
    fractional_max_pool2d = builder_method(ops.fractional_max_pool2d)
    fractional_max_pool3d = builder_method(ops.fractional_max_pool3d)
    full = builder_method(ops.full)
    gated_activation = builder_method(ops.gated_activation)
    gated_activation_backward = builder_method(ops.gated_activation_backward)
    gated_delta_rule = builder_method(ops.gated_delta_rule)
    gated_delta_rule_backward = builder_method(ops.gated_delta_rule_backward)
    gather = builder_method(ops.gather)
    gaussian_nll_loss = builder_method(ops.gaussian_nll_loss)
    ge = builder_method(ops.ge)
    gelu = builder_method(ops.gelu)
    gemm = builder_method(ops.gemm)
    glu = builder_method(ops.glu)
    grid_sample = builder_method(ops.grid_sample)
    grid_sample_backward = builder_method(ops.grid_sample_backward)
    group_norm = builder_method(ops.group_norm)
    grouped_gemm = builder_method(ops.grouped_gemm)
    gt = builder_method(ops.gt)
    gumbel_softmax = builder_method(ops.gumbel_softmax)
    hardshrink = builder_method(ops.hardshrink)
    hardsigmoid = builder_method(ops.hardsigmoid)
    hardswish = builder_method(ops.hardswish)
    hardtanh = builder_method(ops.hardtanh)
    heaviside = builder_method(ops.heaviside)
    hinge_embedding_loss = builder_method(ops.hinge_embedding_loss)
    histc = builder_method(ops.histc)
    huber_loss = builder_method(ops.huber_loss)
    hyper_connection = builder_method(ops.hyper_connection)
    hypot = builder_method(ops.hypot)
    ifft = builder_method(ops.ifft)
    ifftn = builder_method(ops.ifftn)
    ifftshift = builder_method(ops.ifftshift)
    index_add = builder_method(ops.index_add)
    instance_norm = builder_method(ops.instance_norm)
    interpolate = builder_method(ops.interpolate)
    interpolate_backward = builder_method(ops.interpolate_backward)
    irfft = builder_method(ops.irfft)
    isinf = builder_method(ops.isinf)
    isnan = builder_method(ops.isnan)
    kl_div = builder_method(ops.kl_div)
    kthvalue = builder_method(ops.kthvalue)
    l1_loss = builder_method(ops.l1_loss)
    layer_norm = builder_method(ops.layer_norm)
    layer_norm_backward = builder_method(ops.layer_norm_backward)
    le = builder_method(ops.le)
    leaky_relu = builder_method(ops.leaky_relu)
    lerp = builder_method(ops.lerp)
    lgamma = builder_method(ops.lgamma)
    linear_cross_entropy = builder_method(ops.linear_cross_entropy)
    linear_cross_entropy_backward = builder_method(ops.linear_cross_entropy_backward)
    log = builder_method(ops.log)
    log10 = builder_method(ops.log10)
    log1p = builder_method(ops.log1p)
    log2 = builder_method(ops.log2)
    log_softmax = builder_method(ops.log_softmax)
    log_softmax_backward = builder_method(ops.log_softmax_backward)
    logcumsumexp = builder_method(ops.logcumsumexp)
    logical_and = builder_method(ops.logical_and)
    logical_not = builder_method(ops.logical_not)
    logical_or = builder_method(ops.logical_or)
    logical_xor = builder_method(ops.logical_xor)
    logit = builder_method(ops.logit)
    logsumexp = builder_method(ops.logsumexp)
    lp_pool1d = builder_method(ops.lp_pool1d)
    lp_pool2d = builder_method(ops.lp_pool2d)
    lt = builder_method(ops.lt)
    lu_factor = builder_method(ops.lu_factor)
    margin_ranking_loss = builder_method(ops.margin_ranking_loss)
    masked_fill = builder_method(ops.masked_fill)
    max_pool1d = builder_method(ops.max_pool1d)
    max_pool2d = builder_method(ops.max_pool2d)
    max_pool3d = builder_method(ops.max_pool3d)
    max_pool_backward = builder_method(ops.max_pool_backward)
    maximum = builder_method(ops.maximum)
    mean = builder_method(ops.mean)
    merge_attention = builder_method(ops.merge_attention)
    minimum = builder_method(ops.minimum)
    mish = builder_method(ops.mish)
    moe_route = builder_method(ops.moe_route)
    mse_loss = builder_method(ops.mse_loss)
    multi_margin_loss = builder_method(ops.multi_margin_loss)
    multilabel_margin_loss = builder_method(ops.multilabel_margin_loss)
    multilabel_soft_margin_loss = builder_method(ops.multilabel_soft_margin_loss)
    multiply = builder_method(ops.multiply)
    ne = builder_method(ops.ne)
    neg = builder_method(ops.neg)
    nextafter = builder_method(ops.nextafter)
    nll_loss = builder_method(ops.nll_loss)
    nms = builder_method(ops.nms)
    nonzero = builder_method(ops.nonzero)
    one_hot = builder_method(ops.one_hot)
    ormqr = builder_method(ops.ormqr)
    pad = builder_method(ops.pad)
    pixel_shuffle = builder_method(ops.pixel_shuffle)
    pixel_unshuffle = builder_method(ops.pixel_unshuffle)
    poisson_nll_loss = builder_method(ops.poisson_nll_loss)
    pow = builder_method(ops.pow)
    prelu = builder_method(ops.prelu)
    prod = builder_method(ops.prod)
    qr = builder_method(ops.qr)
    quantize = builder_method(ops.quantize)
    rand = builder_method(ops.rand)
    randn = builder_method(ops.randn)
    reciprocal = builder_method(ops.reciprocal)
    relu = builder_method(ops.relu)
    relu6 = builder_method(ops.relu6)
    remainder = builder_method(ops.remainder)
    repeat = builder_method(ops.repeat)
    rfft = builder_method(ops.rfft)
    rms_norm = builder_method(ops.rms_norm)
    rms_norm_backward = builder_method(ops.rms_norm_backward)
    roi_align = builder_method(ops.roi_align)
    roi_align_backward = builder_method(ops.roi_align_backward)
    roi_pool = builder_method(ops.roi_pool)
    roi_pool_backward = builder_method(ops.roi_pool_backward)
    roll = builder_method(ops.roll)
    rope = builder_method(ops.rope)
    rope_backward = builder_method(ops.rope_backward)
    round = builder_method(ops.round)
    rsqrt = builder_method(ops.rsqrt)
    sample = builder_method(ops.sample)
    scale = builder_method(ops.scale)
    scatter = builder_method(ops.scatter)
    scatter_add = builder_method(ops.scatter_add)
    searchsorted = builder_method(ops.searchsorted)
    segment_reduce = builder_method(ops.segment_reduce)
    selective_scan = builder_method(ops.selective_scan)
    selective_scan_backward = builder_method(ops.selective_scan_backward)
    selu = builder_method(ops.selu)
    sigmoid = builder_method(ops.sigmoid)
    sign = builder_method(ops.sign)
    silu = builder_method(ops.silu)
    sin = builder_method(ops.sin)
    sinh = builder_method(ops.sinh)
    sinkhorn = builder_method(ops.sinkhorn)
    sinkhorn_backward = builder_method(ops.sinkhorn_backward)
    smooth_l1_loss = builder_method(ops.smooth_l1_loss)
    softmax = builder_method(ops.softmax)
    softmax_backward = builder_method(ops.softmax_backward)
    softplus = builder_method(ops.softplus)
    softshrink = builder_method(ops.softshrink)
    softsign = builder_method(ops.softsign)
    solve = builder_method(ops.solve)
    sort = builder_method(ops.sort)
    sparsemax = builder_method(ops.sparsemax)
    sqrt = builder_method(ops.sqrt)
    square = builder_method(ops.square)
    ssd_scan = builder_method(ops.ssd_scan)
    ssd_scan_backward = builder_method(ops.ssd_scan_backward)
    std = builder_method(ops.std)
    stream_aggregate = builder_method(ops.stream_aggregate)
    stream_aggregate_backward = builder_method(ops.stream_aggregate_backward)
    stream_mix = builder_method(ops.stream_mix)
    stream_mix_backward = builder_method(ops.stream_mix_backward)
    subtract = builder_method(ops.subtract)
    sum = builder_method(ops.sum)
    sum_to_size = builder_method(ops.sum_to_size)
    svd = builder_method(ops.svd)
    take_along_dim = builder_method(ops.take_along_dim)
    tan = builder_method(ops.tan)
    tanh = builder_method(ops.tanh)
    tanhshrink = builder_method(ops.tanhshrink)
    threshold = builder_method(ops.threshold)
    topk = builder_method(ops.topk)
    trace = builder_method(ops.trace)
    tril = builder_method(ops.tril)
    triplet_margin_loss = builder_method(ops.triplet_margin_loss)
    triu = builder_method(ops.triu)
    trunc = builder_method(ops.trunc)
    unfold = builder_method(ops.unfold)
    unique = builder_method(ops.unique)
    unpack_weight = builder_method(ops.unpack_weight)
    var = builder_method(ops.var)
    vector_norm = builder_method(ops.vector_norm)
    where = builder_method(ops.where)
