"""A layer of distilgpt2, quantised and dequantised by the libraries that define the formats."""

import functools
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from kernelserve.checkpoints import Checkpoint
from weights import Case, WeightChecks, from_oracle


@functools.cache
def real_layer():
    """Enough of its outputs to span two blocks of 128."""
    path = import_module("huggingface_hub").hf_hub_download(
        "distilbert/distilgpt2", "model.safetensors"
    )
    stored = Checkpoint(path)["transformer.h.2.mlp.c_fc.weight"]
    return torch.from_numpy(stored.T[:256, :256].copy())


def through_a_file(format, tensors, matrix):
    """As a user meets them: in a .safetensors file."""
    with tempfile.TemporaryDirectory() as folder:
        named = {f"layer.{name}": tensor.contiguous() for name, tensor in tensors.items()}
        import_module("safetensors.torch").save_file(named, Path(folder, "file"))
        return Case(format, Checkpoint(Path(folder, "file")).layer("layer"), matrix.numpy())


def by_gguf(name):
    gguf = import_module("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    data = gguf.quantize(real_layer().numpy(), kind)
    return Case(f"gguf_{name}", {"data": data}, gguf.dequantize(data, kind))


def by_bitsandbytes(columns=256, default_map=False, **options):
    functional = import_module("bitsandbytes.functional")
    layer = real_layer()[:, :columns].contiguous()
    weight, state = functional.quantize_4bit(layer, quant_type="nf4", **options)
    tensors = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    if default_map:
        del tensors["weight.quant_map"]
    # As one row, since on some CPUs it takes the wrong scales where a block spans two.
    state.shape = torch.Size([1, layer.numel()])
    matrix = functional.dequantize_4bit(weight, state).reshape(layer.shape)
    return through_a_file("nf4", tensors | {"weight": weight}, matrix)


def compress(compressor_name, blocks, layer=None, **settings):
    """Returns the stored tensors and their matrix. `blocks` is the extent of each scale."""
    quantization = import_module("compressed_tensors.quantization")
    compressor = getattr(import_module("compressed_tensors.compressors"), compressor_name)
    arguments = quantization.QuantizationArgs(**settings)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    layer = real_layer() if layer is None else layer
    tiles = layer.reshape(-1, blocks[0], layer.shape[1] // blocks[1], blocks[1])
    scale, _ = quantization.utils.calculate_qparams(
        tiles.amin((1, 3)), tiles.amax((1, 3)), arguments
    )
    stored = compressor.compress({"weight": layer, "weight_scale": scale}, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"].float()


def int4():
    settings = {"num_bits": 4, "strategy": "group", "group_size": 128}
    return through_a_file("int4", *compress("PackedQuantizationCompressor", (1, 128), **settings))


def int8():
    stored = compress("IntQuantizationCompressor", (1, 256), num_bits=8, strategy="channel")
    return through_a_file("int8", *stored)


def fp8(blocks, **settings):
    stored, matrix = compress("FloatQuantizationCompressor", blocks, type="float", **settings)
    if "block_structure" in settings:
        stored["weight_scale_inv"] = stored.pop("weight_scale")
    return through_a_file("fp8", stored, matrix)


def mxfp4():
    settings = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
    stored, matrix = compress("MXFP4PackedCompressor", (1, 32), scale_dtype=torch.uint8, **settings)
    blocks = stored["weight_packed"].reshape(256, -1, 16)
    return through_a_file("mxfp4", {"blocks": blocks, "scales": stored["weight_scale"]}, matrix)


def sparse():
    layer = real_layer().bfloat16()
    kept = (layer.abs().reshape(-1, 4).argsort().argsort() >= 2).reshape(layer.shape)
    bitmask = import_module("compressed_tensors.utils").pack_bitmasks(kept)
    tensors = {"compressed": layer[kept].reshape(256, -1), "bitmask": bitmask}
    return through_a_file("sparse_2_4", tensors, (layer * kept).float())


def awq():
    """compressed-tensors reads this format but does not write it, so the bytes are seeded."""
    converter = import_module("compressed_tensors.entrypoints.convert.converters.autoawq")
    converter = converter.AutoAWQConverter
    random = np.random.default_rng(0)
    qweight, qzeros = (
        torch.from_numpy(random.integers(-(2**31), 2**31, (rows, 9), np.int32)) for rows in (256, 2)
    )
    scales = torch.from_numpy(random.uniform(0.01, 0.02, (2, 72))).half()
    q, zero = converter.reverse_awq_order(*converter.unpack_awq(qweight, qzeros, 4), 4)
    steps = (q & 15) - (zero & 15).repeat_interleave(128, 0)
    matrix = (steps * scales.float().repeat_interleave(128, 0)).T
    return through_a_file("awq", {"qweight": qweight, "qzeros": qzeros, "scales": scales}, matrix)


MAKERS = {
    **{name: partial(by_gguf, name) for name in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0")},
    "nf4": partial(by_bitsandbytes, default_map=True),
    "nf4_nested": partial(by_bitsandbytes, compress_statistics=True),
    "nf4_blocks_across_rows": partial(by_bitsandbytes, 192, blocksize=128),
    "int4": int4,
    "int8": int8,
    "fp8": partial(fp8, (256, 256), strategy="tensor"),
    "fp8_rows": partial(fp8, (1, 256), strategy="channel"),
    "fp8_blocks": partial(fp8, (128, 128), strategy="block", block_structure=[128, 128]),
    "mxfp4": mxfp4,
    "sparse_2_4": sparse,
    "awq": awq,
}


class TestRealLayer(WeightChecks):
    cases = {  # noqa: RUF012
        name: partial(from_oracle, f"real_{name}", make) for name, make in MAKERS.items()
    }
