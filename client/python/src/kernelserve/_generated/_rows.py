# Written by scripts/generate from the engine's table of ops. Do not edit.
"""The tensors of each op."""

from .._ops._types import Row

ROWS = {
    "abs": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "acos": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "acosh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "adaptive_avg_pool1d": Row({"input": "floats"}, outputs=("out",)),
    "adaptive_avg_pool2d": Row({"input": "floats"}, outputs=("out",)),
    "adaptive_avg_pool3d": Row({"input": "floats"}, outputs=("out",)),
    "adaptive_avg_pool_backward": Row({"dout": "floats", "input": "floats"}, outputs=("out",)),
    "adaptive_max_pool1d": Row({"input": "floats"}, outputs=("out", "indices")),
    "adaptive_max_pool2d": Row({"input": "floats"}, outputs=("out", "indices")),
    "adaptive_max_pool3d": Row({"input": "floats"}, outputs=("out", "indices")),
    "add": Row({"a": "any", "b": "any"}, numbers=("a", "b"), outputs=("out",)),
    "addcdiv": Row(
        {"input": "any", "tensor1": "any", "tensor2": "any", "value": "any"},
        numbers=("input", "tensor1", "tensor2", "value"),
        outputs=("out",),
    ),
    "addcmul": Row(
        {"input": "any", "tensor1": "any", "tensor2": "any", "value": "any"},
        numbers=("input", "tensor1", "tensor2", "value"),
        outputs=("out",),
    ),
    "affine_grid": Row({"theta": "floats"}, outputs=("out",)),
    "affine_grid_backward": Row({"dout": "floats"}, outputs=("out",)),
    "all": Row({"input": "any"}, outputs=("out",)),
    "amax": Row({"input": "any"}, outputs=("out",)),
    "amin": Row({"input": "any"}, outputs=("out",)),
    "any": Row({"input": "any"}, outputs=("out",)),
    "append_kv": Row(
        {
            "k": "floats",
            "v": "floats",
            "seqused_kv": "indices",
            "cu_seqlens_q": "indices",
            "block_table": "indices",
            "k_scale": "float32",
            "v_scale": "float32",
        },
        updates=("k_cache", "v_cache"),
    ),
    "arange": Row(
        {"start": "any", "end": "any", "step": "any"},
        numbers=("start", "end", "step"),
        outputs=("out",),
    ),
    "argmax": Row({"input": "any"}, outputs=("out",)),
    "argmin": Row({"input": "any"}, outputs=("out",)),
    "argsort": Row({"input": "any"}, outputs=("out",)),
    "asin": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "asinh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "atan": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "atan2": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "atanh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "attention": Row(
        {
            "q": "floats_or_quantized",
            "k": "floats_or_quantized",
            "v": "floats_or_quantized",
            "cu_seqlens_q": "indices",
            "cu_seqlens_kv": "indices",
            "seqused_q": "indices",
            "seqused_kv": "indices",
            "prefix_lens": "indices",
            "kv_start": "indices",
            "alibi_slopes": "float32",
            "sinks": "float32",
            "bias": "floats",
            "mask": "mask",
            "block_mask": "mask",
            "seeds": "as_stored",
            "block_table": "indices",
            "q_scale": "float32",
            "k_scale": "float32",
            "v_scale": "float32",
        },
        outputs=("out", "lse", "row_max", "row_sum"),
    ),
    "attention_backward": Row(
        {
            "dout": "floats",
            "q": "floats",
            "k": "floats",
            "v": "floats",
            "out": "floats",
            "lse": "float32",
            "cu_seqlens_q": "indices",
            "cu_seqlens_kv": "indices",
            "seqused_q": "indices",
            "seqused_kv": "indices",
            "prefix_lens": "indices",
            "kv_start": "indices",
            "alibi_slopes": "float32",
            "sinks": "float32",
            "bias": "floats",
            "mask": "mask",
            "block_mask": "mask",
            "seeds": "as_stored",
        },
        outputs=("dq", "dk", "dv", "dsinks", "dbias"),
    ),
    "avg_pool1d": Row({"input": "any"}, outputs=("out",)),
    "avg_pool2d": Row({"input": "any"}, outputs=("out",)),
    "avg_pool3d": Row({"input": "any"}, outputs=("out",)),
    "avg_pool_backward": Row({"dout": "floats", "input": "floats"}, outputs=("out",)),
    "batch_norm": Row(
        {
            "input": "floats",
            "running_mean": "floats",
            "running_var": "floats",
            "weight": "floats",
            "bias": "floats",
        },
        outputs=("out", "running_mean_out", "running_var_out"),
    ),
    "bernoulli": Row({"input": "floats"}, outputs=("out",)),
    "binary_cross_entropy": Row(
        {"input": "floats", "target": "floats", "weight": "floats"}, outputs=("out",)
    ),
    "binary_cross_entropy_with_logits": Row(
        {"input": "floats", "target": "floats", "weight": "floats", "pos_weight": "floats"},
        outputs=("out",),
    ),
    "bincount": Row({"input": "indices", "weights": "any"}, outputs=("out", "count")),
    "bitwise_and": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "bitwise_left_shift": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "bitwise_not": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "bitwise_or": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "bitwise_right_shift": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "bitwise_xor": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "cast": Row({"x": "any"}, outputs=("out",)),
    "cat": Row({"tensors": "any"}, lists=("tensors",), outputs=("out",)),
    "causal_conv1d": Row(
        {
            "x": "floats",
            "weight": "floats",
            "bias": "floats",
            "cu_seqlens": "indices",
            "state_indices": "indices",
            "has_initial_state": "any",
        },
        outputs=("out",),
        updates=("state",),
    ),
    "causal_conv1d_backward": Row(
        {
            "dout": "floats",
            "x": "floats",
            "weight": "floats",
            "bias": "floats",
            "cu_seqlens": "indices",
        },
        outputs=("out", "dweight", "dbias"),
    ),
    "cbrt": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "ceil": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "cholesky": Row({"A": "floats"}, outputs=("out",)),
    "clamp": Row(
        {"input": "any", "min": "any", "max": "any"},
        numbers=("input", "min", "max"),
        outputs=("out",),
    ),
    "conv1d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "conv2d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "conv3d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "conv_transpose1d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "conv_transpose2d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "conv_transpose3d": Row(
        {"input": "any", "weight": "any", "bias": "any", "residual": "any"}, outputs=("out",)
    ),
    "convolution_backward": Row(
        {"dout": "floats", "input": "floats", "weight": "any"}, outputs=("out", "dweight", "dbias")
    ),
    "copy_pages": Row(
        {"src_pages": "indices", "dst_pages": "indices", "source": "as_stored"}, updates=("cache",)
    ),
    "copysign": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "cos": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "cosh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "cosine_embedding_loss": Row(
        {"input1": "any", "input2": "any", "target": "any"}, outputs=("out",)
    ),
    "count_nonzero": Row({"input": "any"}, outputs=("out",)),
    "cross_entropy": Row(
        {"input": "floats", "target": "any", "weight": "floats"}, outputs=("out",)
    ),
    "cross_entropy_backward": Row(
        {"input": "floats", "target": "any", "weight": "floats", "dout": "floats"},
        outputs=("out", "loss"),
    ),
    "ctc_loss": Row(
        {
            "log_probs": "floats",
            "targets": "indices",
            "input_lengths": "indices",
            "target_lengths": "indices",
        },
        outputs=("out",),
    ),
    "cube": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "cummax": Row({"input": "any"}, outputs=("out", "indices")),
    "cummin": Row({"input": "any"}, outputs=("out", "indices")),
    "cumprod": Row({"input": "any"}, outputs=("out",)),
    "cumsum": Row({"input": "any"}, outputs=("out",)),
    "dequantize": Row(
        {"x": "floats_or_quantized", "scale": "float32", "zero_point": "as_stored"},
        outputs=("out",),
    ),
    "div": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "dropout": Row({"input": "floats"}, outputs=("out",)),
    "elu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "embedding": Row({"table": "any", "ids": "indices"}, outputs=("out",)),
    "embedding_backward": Row({"dout": "floats", "ids": "indices"}, outputs=("out",)),
    "embedding_bag": Row(
        {
            "input": "indices",
            "weight": "floats",
            "offsets": "indices",
            "per_sample_weights": "floats",
        },
        outputs=("out",),
    ),
    "eq": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "erf": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "erfc": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "exp": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "exp2": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "expm1": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "fake_quantize": Row(
        {"x": "floats", "scale": "float32", "zero_point": "as_stored"},
        outputs=("out", "out_scale", "out_zero_point"),
    ),
    "fft": Row({"input": "any"}, outputs=("out",)),
    "fftn": Row({"input": "any"}, outputs=("out",)),
    "fftshift": Row({"input": "any"}, outputs=("out",)),
    "flip": Row({"input": "any"}, outputs=("out",)),
    "floor": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "floor_divide": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "fma": Row({"a": "any", "b": "any", "c": "any"}, numbers=("a", "b", "c"), outputs=("out",)),
    "fmax": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "fmin": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "fmod": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "fold": Row({"input": "any"}, outputs=("out",)),
    "frac": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "fractional_max_pool2d": Row(
        {"input": "floats", "_random_samples": "floats"}, outputs=("out", "indices")
    ),
    "fractional_max_pool3d": Row(
        {"input": "floats", "_random_samples": "floats"}, outputs=("out", "indices")
    ),
    "full": Row({"fill_value": "any"}, numbers=("fill_value",), outputs=("out",)),
    "gated_activation": Row({"gate": "floats", "up": "floats"}, outputs=("out",)),
    "gated_activation_backward": Row(
        {"dout": "floats", "gate": "floats", "up": "floats"}, outputs=("out", "dup")
    ),
    "gated_delta_rule": Row(
        {
            "q": "floats",
            "k": "floats",
            "v": "floats",
            "g": "floats",
            "beta": "floats",
            "cu_seqlens": "indices",
            "state_indices": "indices",
            "has_initial_state": "any",
        },
        outputs=("out",),
        updates=("state",),
    ),
    "gated_delta_rule_backward": Row(
        {
            "dout": "floats",
            "q": "floats",
            "k": "floats",
            "v": "floats",
            "g": "floats",
            "beta": "floats",
            "cu_seqlens": "indices",
        },
        outputs=("out", "dk", "dv", "dg", "dbeta"),
    ),
    "gather": Row({"x": "any", "indices": "indices"}, outputs=("out",)),
    "gaussian_nll_loss": Row(
        {"input": "floats", "target": "any", "var": "floats"}, numbers=("var",), outputs=("out",)
    ),
    "ge": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "gelu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "gemm": Row(
        {
            "a": "floats_or_quantized",
            "b": "floats_or_quantized",
            "c": "floats",
            "bias": "floats",
            "a_scale": "float32",
            "b_scale": "float32",
        },
        outputs=("out",),
    ),
    "glu": Row({"input": "floats"}, outputs=("out",)),
    "grid_sample": Row({"input": "floats", "grid": "floats"}, outputs=("out",)),
    "grid_sample_backward": Row(
        {"dout": "floats", "input": "floats", "grid": "floats"}, outputs=("out", "dgrid")
    ),
    "group_norm": Row({"input": "floats", "weight": "floats", "bias": "floats"}, outputs=("out",)),
    "grouped_gemm": Row(
        {
            "a": "floats_or_quantized",
            "b": "floats_or_quantized",
            "bias": "floats",
            "a_scale": "float32",
            "b_scale": "float32",
            "offsets": "indices",
            "order": "indices",
            "weights": "floats",
        },
        outputs=("out",),
    ),
    "gt": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "gumbel_softmax": Row({"logits": "floats"}, outputs=("out",)),
    "hardshrink": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "hardsigmoid": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "hardswish": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "hardtanh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "heaviside": Row(
        {"input": "any", "values": "any"}, numbers=("input", "values"), outputs=("out",)
    ),
    "hinge_embedding_loss": Row({"input": "floats", "target": "any"}, outputs=("out",)),
    "histc": Row({"input": "floats"}, outputs=("out",)),
    "huber_loss": Row({"input": "floats", "target": "any", "weight": "floats"}, outputs=("out",)),
    "hyper_connection": Row(
        {"x": "floats", "phi": "floats", "alpha": "floats", "bias": "floats"},
        outputs=("out", "pre", "post", "mix"),
    ),
    "hypot": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "ifft": Row({"input": "any"}, outputs=("out",)),
    "ifftn": Row({"input": "any"}, outputs=("out",)),
    "ifftshift": Row({"input": "any"}, outputs=("out",)),
    "index_add": Row(
        {"input": "any", "index": "indices", "source": "any", "alpha": "any"},
        numbers=("alpha",),
        outputs=("out",),
    ),
    "instance_norm": Row(
        {
            "input": "floats",
            "running_mean": "floats",
            "running_var": "floats",
            "weight": "floats",
            "bias": "floats",
        },
        outputs=("out", "running_mean_out", "running_var_out"),
    ),
    "interpolate": Row({"input": "any"}, outputs=("out",)),
    "interpolate_backward": Row({"dout": "floats", "input": "floats"}, outputs=("out",)),
    "irfft": Row({"input": "any"}, outputs=("out",)),
    "isinf": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "isnan": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "kl_div": Row({"input": "floats", "target": "floats"}, outputs=("out",)),
    "kthvalue": Row({"input": "any"}, outputs=("out", "indices")),
    "l1_loss": Row({"input": "floats", "target": "any", "weight": "floats"}, outputs=("out",)),
    "layer_norm": Row(
        {"x": "floats", "weight": "floats", "bias": "floats", "residual": "floats"},
        outputs=("out", "residual_out"),
    ),
    "layer_norm_backward": Row(
        {"dout": "floats", "x": "floats", "weight": "floats"}, outputs=("out", "dweight", "dbias")
    ),
    "le": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "leaky_relu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "lerp": Row(
        {"input": "any", "end": "any", "weight": "any"},
        numbers=("input", "end", "weight"),
        outputs=("out",),
    ),
    "lgamma": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "linear_cross_entropy": Row(
        {
            "input": "floats",
            "linear_weight": "floats",
            "target": "any",
            "linear_bias": "floats",
            "weight": "floats",
        },
        outputs=("out",),
    ),
    "linear_cross_entropy_backward": Row(
        {
            "input": "floats",
            "linear_weight": "floats",
            "target": "any",
            "linear_bias": "floats",
            "weight": "floats",
            "dout": "floats",
        },
        outputs=("out", "dweight", "dbias", "loss"),
    ),
    "log": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "log10": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "log1p": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "log2": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "log_softmax": Row({"input": "any"}, outputs=("out",)),
    "log_softmax_backward": Row({"dout": "floats", "y": "floats"}, outputs=("out",)),
    "logcumsumexp": Row({"input": "floats"}, outputs=("out",)),
    "logical_and": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "logical_not": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "logical_or": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "logical_xor": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "logit": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "logsumexp": Row({"input": "any"}, outputs=("out",)),
    "lp_pool1d": Row({"input": "floats"}, outputs=("out",)),
    "lp_pool2d": Row({"input": "floats"}, outputs=("out",)),
    "lt": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "lu_factor": Row({"A": "floats"}, outputs=("out", "pivots")),
    "margin_ranking_loss": Row(
        {"input1": "any", "input2": "any", "target": "any"}, outputs=("out",)
    ),
    "masked_fill": Row(
        {"input": "any", "mask": "mask", "value": "any"},
        numbers=("input", "mask", "value"),
        outputs=("out",),
    ),
    "max_pool1d": Row({"input": "any"}, outputs=("out", "indices")),
    "max_pool2d": Row({"input": "any"}, outputs=("out", "indices")),
    "max_pool3d": Row({"input": "any"}, outputs=("out", "indices")),
    "max_pool_backward": Row(
        {"dout": "floats", "indices": "indices", "input": "floats"}, outputs=("out",)
    ),
    "maximum": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "mean": Row({"input": "any"}, outputs=("out",)),
    "merge_attention": Row(
        {"outs": "floats", "lses": "floats"}, lists=("outs", "lses"), outputs=("out", "lse")
    ),
    "minimum": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "mish": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "moe_route": Row(
        {"logits": "floats", "bias": "as_stored"},
        outputs=("experts", "weights", "mask", "counts", "offsets", "order"),
    ),
    "mse_loss": Row({"input": "floats", "target": "any", "weight": "floats"}, outputs=("out",)),
    "multi_margin_loss": Row(
        {"input": "floats", "target": "indices", "weight": "floats"}, outputs=("out",)
    ),
    "multilabel_margin_loss": Row({"input": "floats", "target": "indices"}, outputs=("out",)),
    "multilabel_soft_margin_loss": Row(
        {"input": "floats", "target": "any", "weight": "floats"}, outputs=("out",)
    ),
    "multiply": Row({"a": "any", "b": "any"}, numbers=("a", "b"), outputs=("out",)),
    "ne": Row({"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)),
    "neg": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "nextafter": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "nll_loss": Row({"input": "floats", "target": "indices", "weight": "floats"}, outputs=("out",)),
    "nms": Row({"boxes": "floats", "scores": "floats"}, outputs=("out", "count")),
    "nonzero": Row({"input": "any"}, outputs=("out", "count")),
    "one_hot": Row({"input": "indices"}, outputs=("out",)),
    "ormqr": Row({"input": "floats", "tau": "floats", "other": "floats"}, outputs=("out",)),
    "pack_weight": Row(
        {
            "qweight": "as_stored",
            "qzeros": "as_stored",
            "scales": "as_stored",
            "g_idx": "indices",
            "weight": "as_stored",
            "absmax": "as_stored",
            "quant_map": "as_stored",
            "nested_absmax": "as_stored",
            "nested_quant_map": "as_stored",
            "blocks": "as_stored",
            "data": "as_stored",
            "weight_scale": "as_stored",
            "weight_scale_inv": "as_stored",
            "weight_packed": "as_stored",
            "compressed": "as_stored",
            "bitmask": "as_stored",
            "weight_zero_point": "as_stored",
            "weight_global_scale": "as_stored",
            "weight_scale_2": "as_stored",
        },
        outputs=("packed",),
    ),
    "pad": Row({"input": "any", "value": "any"}, numbers=("value",), outputs=("out",)),
    "pixel_shuffle": Row({"input": "any"}, outputs=("out",)),
    "pixel_unshuffle": Row({"input": "any"}, outputs=("out",)),
    "poisson_nll_loss": Row({"input": "any", "target": "any"}, outputs=("out",)),
    "pow": Row(
        {"input": "any", "exponent": "any"}, numbers=("input", "exponent"), outputs=("out",)
    ),
    "prelu": Row({"input": "any", "weight": "any"}, numbers=("input", "weight"), outputs=("out",)),
    "prod": Row({"input": "any"}, outputs=("out",)),
    "qr": Row({"A": "floats"}, outputs=("out", "R")),
    "quantize": Row(
        {"x": "floats", "scale": "float32", "zero_point": "as_stored"},
        outputs=("out", "out_scale", "out_zero_point"),
    ),
    "rand": Row({}, outputs=("out",)),
    "randn": Row({}, outputs=("out",)),
    "reciprocal": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "relu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "relu6": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "remainder": Row(
        {"input": "any", "other": "any"}, numbers=("input", "other"), outputs=("out",)
    ),
    "repeat": Row({"input": "any"}, outputs=("out",)),
    "rfft": Row({"input": "any"}, outputs=("out",)),
    "rms_norm": Row(
        {"x": "floats", "weight": "floats", "bias": "floats", "residual": "floats"},
        outputs=("out", "residual_out"),
    ),
    "rms_norm_backward": Row(
        {"dout": "floats", "x": "floats", "weight": "floats"}, outputs=("out", "dweight", "dbias")
    ),
    "roi_align": Row({"input": "floats", "boxes": "floats"}, outputs=("out",)),
    "roi_align_backward": Row({"dout": "floats", "boxes": "floats"}, outputs=("out",)),
    "roi_pool": Row({"input": "floats", "boxes": "floats"}, outputs=("out",)),
    "roi_pool_backward": Row(
        {"dout": "floats", "input": "floats", "boxes": "floats"}, outputs=("out",)
    ),
    "roll": Row({"input": "any"}, outputs=("out",)),
    "rope": Row(
        {
            "x": "floats",
            "positions": "indices",
            "cos": "floats",
            "sin": "floats",
            "k": "floats",
            "v": "floats",
            "seqused_kv": "indices",
            "cu_seqlens_q": "indices",
            "block_table": "indices",
            "k_scale": "float32",
            "v_scale": "float32",
        },
        outputs=("out", "k_out"),
        updates=("k_cache", "v_cache"),
    ),
    "rope_backward": Row(
        {"dout": "floats", "positions": "indices", "cos": "floats", "sin": "floats"},
        outputs=("out",),
    ),
    "round": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "rsqrt": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sample": Row(
        {
            "logits": "floats",
            "history": "indices",
            "history_lens": "indices",
            "logit_bias": "floats",
            "logit_bias_ids": "indices",
            "logit_bias_values": "float32",
            "token_mask": "mask_or_bits",
            "draft_tokens": "indices",
            "draft_probs": "floats",
            "seeds": "as_stored",
            "offsets": "as_stored",
            "temperatures": "float32",
            "top_ks": "indices",
            "top_ps": "float32",
            "min_ps": "float32",
            "repetition_penalties": "float32",
            "frequency_penalties": "float32",
            "presence_penalties": "float32",
        },
        outputs=(
            "tokens",
            "logprobs",
            "top_tokens",
            "top_token_logprobs",
            "num_accepted",
            "row_status",
        ),
    ),
    "scale": Row({"x": "floats"}, outputs=("out",)),
    "scatter": Row(
        {"input": "any", "index": "indices", "src": "any", "value": "any"},
        numbers=("src", "value"),
        outputs=("out",),
    ),
    "scatter_add": Row({"input": "any", "index": "indices", "src": "any"}, outputs=("out",)),
    "searchsorted": Row(
        {"sorted_sequence": "any", "input": "any", "sorter": "indices"},
        numbers=("input",),
        outputs=("out",),
    ),
    "segment_reduce": Row(
        {"data": "floats", "lengths": "indices", "offsets": "indices"}, outputs=("out",)
    ),
    "selective_scan": Row(
        {
            "x": "floats",
            "dt": "floats",
            "A": "floats",
            "B": "floats",
            "C": "floats",
            "D": "floats",
            "z": "floats",
            "dt_bias": "floats",
            "cu_seqlens": "indices",
            "state_indices": "indices",
            "has_initial_state": "any",
        },
        outputs=("out",),
        updates=("state",),
    ),
    "selective_scan_backward": Row(
        {
            "dout": "floats",
            "x": "floats",
            "dt": "floats",
            "A": "floats",
            "B": "floats",
            "C": "floats",
            "D": "floats",
            "z": "floats",
            "dt_bias": "floats",
            "cu_seqlens": "indices",
        },
        outputs=("out", "ddt", "dA", "dB", "dC", "dD", "dz", "ddt_bias"),
    ),
    "selu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sigmoid": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sign": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "silu": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sin": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sinh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "sinkhorn": Row({"x": "floats"}, outputs=("out",)),
    "sinkhorn_backward": Row({"dout": "floats", "x": "floats"}, outputs=("out",)),
    "smooth_l1_loss": Row({"input": "floats", "target": "any"}, outputs=("out",)),
    "softmax": Row({"x": "floats"}, outputs=("out",)),
    "softmax_backward": Row({"dout": "floats", "y": "floats"}, outputs=("out",)),
    "softplus": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "softshrink": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "softsign": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "solve": Row({"A": "floats", "B": "floats"}, outputs=("out",)),
    "sort": Row({"input": "any"}, outputs=("out", "indices")),
    "sparsemax": Row({"input": "floats"}, outputs=("out",)),
    "sqrt": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "square": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "ssd_scan": Row(
        {
            "x": "floats",
            "dt": "floats",
            "A": "floats",
            "B": "floats",
            "C": "floats",
            "D": "floats",
            "z": "floats",
            "dt_bias": "floats",
            "cu_seqlens": "indices",
            "state_indices": "indices",
            "has_initial_state": "any",
        },
        outputs=("out",),
        updates=("state",),
    ),
    "ssd_scan_backward": Row(
        {
            "dout": "floats",
            "x": "floats",
            "dt": "floats",
            "A": "floats",
            "B": "floats",
            "C": "floats",
            "D": "floats",
            "z": "floats",
            "dt_bias": "floats",
            "cu_seqlens": "indices",
        },
        outputs=("out", "ddt", "dA", "dB", "dC", "dD", "dz", "ddt_bias"),
    ),
    "std": Row({"input": "floats"}, outputs=("out",)),
    "stream_aggregate": Row({"x": "floats", "pre": "floats"}, outputs=("out",)),
    "stream_aggregate_backward": Row(
        {"dout": "floats", "x": "floats", "pre": "floats"}, outputs=("out", "dpre")
    ),
    "stream_mix": Row(
        {"x": "floats", "mix": "floats", "post": "floats", "y": "floats"}, outputs=("out",)
    ),
    "stream_mix_backward": Row(
        {"dout": "floats", "x": "floats", "mix": "floats", "post": "floats", "y": "floats"},
        outputs=("out", "dmix", "dpost", "dy"),
    ),
    "subtract": Row({"a": "any", "b": "any"}, numbers=("a", "b"), outputs=("out",)),
    "sum": Row({"input": "any"}, outputs=("out",)),
    "sum_to_size": Row({"input": "any"}, outputs=("out",)),
    "svd": Row({"A": "floats"}, outputs=("out", "S", "Vh")),
    "take_along_dim": Row({"input": "any", "indices": "indices"}, outputs=("out",)),
    "tan": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "tanh": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "tanhshrink": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "threshold": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "topk": Row({"input": "any"}, outputs=("out", "indices")),
    "trace": Row({"input": "any"}, outputs=("out",)),
    "tril": Row({"input": "any"}, outputs=("out",)),
    "triplet_margin_loss": Row(
        {"anchor": "any", "positive": "any", "negative": "any"}, outputs=("out",)
    ),
    "triu": Row({"input": "any"}, outputs=("out",)),
    "trunc": Row({"input": "any"}, numbers=("input",), outputs=("out",)),
    "unfold": Row({"input": "any"}, outputs=("out",)),
    "unique": Row({"input": "any"}, outputs=("out", "inverse_indices", "counts", "count")),
    "unpack_weight": Row({"weight": "floats"}, outputs=("out",)),
    "var": Row({"input": "floats"}, outputs=("out",)),
    "vector_norm": Row({"x": "any"}, outputs=("out",)),
    "where": Row(
        {"condition": "mask", "input": "any", "other": "any"},
        numbers=("condition", "input", "other"),
        outputs=("out",),
    ),
}
