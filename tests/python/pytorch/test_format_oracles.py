"""A layer of distilgpt2, quantised and dequantised by the libraries that define the formats."""

import functools
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from kernelserve.checkpoints import Checkpoint
from support import oracle, refused, skip_outside_ci
from weights import Case, WeightChecks, from_oracle


@functools.cache
def real_layer():
    """Enough of its outputs to span two blocks of 128."""
    path = import_module("huggingface_hub").hf_hub_download(
        "distilbert/distilgpt2", "model.safetensors"
    )
    stored = Checkpoint(path)["transformer.h.2.mlp.c_fc.weight"]
    return torch.from_numpy(stored.T[:256, :256].copy())


def save(folder, tensors, settings=None):
    named = {f"layer.{name}": tensor.contiguous() for name, tensor in tensors.items()}
    import_module("safetensors.torch").save_file(named, Path(folder, "model.safetensors"))
    if settings:
        Path(folder, "config.json").write_text(f'{{"quantization_config": {settings}}}')


def through_a_file(make):
    """As a user meets them: in a .safetensors file."""
    format, tensors, matrix, *settings = make()
    with tempfile.TemporaryDirectory() as folder:
        save(folder, tensors, *settings)
        return Case(format, Checkpoint(folder).layer("layer"), matrix.numpy())


def by_gguf(name):
    gguf = import_module("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    data = gguf.quantize(real_layer().numpy(), kind)
    return Case(f"gguf_{name}", {"data": data}, gguf.dequantize(data, kind))


def by_bitsandbytes(columns=256, default_map=False, quant_type="nf4", **options):
    functional = import_module("bitsandbytes.functional")
    layer = real_layer()[:, :columns].contiguous()
    weight, state = functional.quantize_4bit(layer, quant_type=quant_type, **options)
    tensors = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    if default_map:
        del tensors["weight.quant_map"]
    # As one row, since on some CPUs it takes the wrong scales where a block spans two.
    state.shape = torch.Size([1, layer.numel()])
    matrix = functional.dequantize_4bit(weight, state).reshape(layer.shape)
    return "nf4", tensors | {"weight": weight}, matrix


def compress(compressor_name, blocks, global_scale=None, **settings):
    """Returns the stored tensors, their matrix and the config. `blocks` is each scale's extent."""
    quantization = import_module("compressed_tensors.quantization")
    compressor = getattr(import_module("compressed_tensors.compressors"), compressor_name)
    arguments = quantization.QuantizationArgs(**settings)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    layer = real_layer()
    tiles = layer.reshape(-1, blocks[0], layer.shape[1] // blocks[1], blocks[1])
    scale, zero = quantization.utils.calculate_qparams(
        tiles.amin((1, 3)), tiles.amax((1, 3)), arguments, global_scale
    )
    tensors = {"weight": layer, "weight_scale": scale, "weight_zero_point": zero}
    tensors |= {} if global_scale is None else {"weight_global_scale": global_scale}
    stored = compressor.compress(tensors, scheme)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme})
    return stored, compressor.decompress(stored, scheme)["weight"].float(), config.model_dump_json()


def packed(**settings):
    settings = {"num_bits": 4, "strategy": "group", "group_size": 128} | settings
    return "int4", *compress("PackedQuantizationCompressor", (1, 128), **settings)


def int8(blocks=(1, 256), **settings):
    settings = {"num_bits": 8, "strategy": "channel"} | settings
    return "int8", *compress("IntQuantizationCompressor", blocks, **settings)


def fp8(blocks, **settings):
    return "fp8", *compress("FloatQuantizationCompressor", blocks, type="float", **settings)


def mxfp4():
    settings = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
    return "mxfp4", *compress("MXFP4PackedCompressor", (1, 32), scale_dtype=torch.uint8, **settings)


def mxfp8():
    settings = {"num_bits": 8, "type": "float", "strategy": "group", "group_size": 32}
    return "fp8", *compress(
        "MXFP8QuantizationCompressor", (1, 32), scale_dtype=torch.uint8, **settings
    )


def nvfp4():
    """The library unpacks into bfloat16, which is exact with a power of 2 as the global scale."""
    settings = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    global_scale = (448 * 6 / real_layer().abs().max()).log2().floor().exp2().reshape(1)
    settings["scale_dtype"] = torch.float8_e4m3fn
    return "nvfp4", *compress("NVFP4PackedCompressor", (1, 16), global_scale, **settings)


def sparse():
    layer = real_layer().bfloat16()
    kept = (layer.abs().reshape(-1, 4).argsort().argsort() >= 2).reshape(layer.shape)
    bitmask = import_module("compressed_tensors.utils").pack_bitmasks(kept)
    tensors = {"compressed": layer[kept].reshape(256, -1), "bitmask": bitmask}
    return "sparse_2_4", tensors, (layer * kept).float()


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
    return "awq", {"qweight": qweight, "qzeros": qzeros, "scales": scales}, matrix


LAYERS = {
    "nf4": partial(by_bitsandbytes, default_map=True),
    "nf4_nested": partial(by_bitsandbytes, compress_statistics=True),
    "nf4_blocks_across_rows": partial(by_bitsandbytes, 192, blocksize=128),
    "nf4_stored_as_bfloat16": partial(by_bitsandbytes, quant_storage=torch.bfloat16),
    "fp4": partial(by_bitsandbytes, quant_type="fp4"),
    "int4": packed,
    "int4_asymmetric": partial(packed, symmetric=False),
    "int8_packed": partial(packed, num_bits=8),
    "int8_packed_asymmetric": partial(packed, num_bits=8, symmetric=False),
    "int8": int8,
    "int8_asymmetric": partial(int8, symmetric=False),
    "int8_tensor_asymmetric": partial(int8, (256, 256), strategy="tensor", symmetric=False),
    "int8_groups_asymmetric": partial(
        int8, (1, 64), strategy="group", group_size=64, symmetric=False
    ),
    "fp8_groups": partial(fp8, (1, 64), strategy="group", group_size=64),
    "mxfp8": mxfp8,
    "nvfp4": nvfp4,
    "fp8": partial(fp8, (256, 256), strategy="tensor"),
    "fp8_rows": partial(fp8, (1, 256), strategy="channel"),
    "fp8_blocks": partial(fp8, (128, 128), strategy="block", block_structure=[128, 128]),
    "mxfp4": mxfp4,
    "sparse_2_4": sparse,
    "awq": awq,
}
MAKERS = {
    **{
        f"gguf_{name}": partial(by_gguf, name)
        for name in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4")
    },
    **{name: partial(through_a_file, make) for name, make in LAYERS.items()},
}


class TestRealLayer(WeightChecks):
    cases = {  # noqa: RUF012
        name: partial(from_oracle, f"real_{name}", make) for name, make in MAKERS.items()
    }


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_read_as_its_library_saves_it(reader, tmp_path, name):
    for library in ("bitsandbytes", "compressed_tensors"):
        oracle(library)
    _, tensors, matrix, *settings = LAYERS[name]()
    save(tmp_path, tensors, *settings)
    np.testing.assert_allclose(reader.weight(tmp_path, "layer"), matrix.numpy(), rtol=1e-6)


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    libraries, root = Path(sys.prefix, "quantisers"), tmp_path_factory.mktemp("quantised")
    if not libraries.exists():
        skip_outside_ci("GPTQModel and AutoAWQ are not installed")
    command = [sys.executable, Path(__file__).with_name("quantisers.py"), root]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(libraries)}, check=True)
    return root


@pytest.mark.parametrize(
    "name", ["awq", "act_order", *(f"gptq{v}_{n}_bits" for v in ("", "_v2") for n in (2, 3, 4, 8))]
)
def test_gptqmodel_and_autoawq_read_back_the_same_matrix(reader, quantised, name):
    expected = np.load(quantised / name / "matrix.npy")
    np.testing.assert_array_equal(reader.weight(quantised / name, "layer"), expected)


def test_gptqmodels_planar_format_is_refused(reader, quantised):
    with refused("INVALID_ARGUMENT", "gptq_p"):
        reader.weight(quantised / "planar", "layer")
