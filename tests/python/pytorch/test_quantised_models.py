"""Quantised folders in the examples, against transformers on the matrices that they stand for."""

import functools
import re

import kernelserve
import pytest
import torch
import transformers
from kernelserve import PackedWeight
from safetensors.torch import load_file, save_file
from support import oracle
from tiny_models import check_agreement, config_of, edit, load, seeded_model

pytestmark = pytest.mark.usefixtures("one_thread")

# Each of these gives a matrix's tensors, by what follows the layer's name, and their values.


def scaled(matrix, block, most, narrow):
    """Gives the codes, a scale for each block, and the values."""
    n, k = matrix.shape
    rows, columns = block[0] or n, block[1] or k
    scale = torch.nn.functional.max_pool2d(matrix.abs()[None], (rows, columns), ceil_mode=True)[0]
    scale /= most
    wide = scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]
    codes = narrow(matrix / wide)
    return codes, scale, codes.float() * wide


def fp8(matrix, block, name):
    codes, scale, values = scaled(matrix, block, 440, lambda x: x.to(torch.float8_e4m3fn))
    return {".weight": codes, name: scale.reshape(()) if block == (0, 0) else scale}, values


def int8(matrix):
    codes, scale, values = scaled(matrix, (1, 0), 127, lambda x: x.round().to(torch.int8))
    return {".weight": codes, ".weight_scale": scale}, values


def words(codes):
    """Eight unsigned codes of a row to each, lowest first."""
    return (codes.long().unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(2).int()


def int4(matrix):
    codes, scale, values = scaled(matrix, (1, 32), 7, torch.round)
    tensors = {".weight_packed": words(codes + 8), ".weight_scale": scale}
    return tensors | {".weight_shape": torch.tensor(matrix.shape)}, values


def gptq(matrix):
    codes, scale, values = scaled(matrix, (1, 32), 7, torch.round)
    tensors = {".qweight": words(codes + 8).T, ".qzeros": words(torch.full_like(scale.T, 7))}
    groups = torch.arange(matrix.shape[1], dtype=torch.int32) // 32
    return tensors | {".scales": scale.T, ".g_idx": groups}, values


def nf4(matrix):
    functional = oracle("bitsandbytes.functional")
    weight, state = functional.quantize_4bit(matrix, quant_type="nf4")
    tensors = {f".weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    return tensors | {".weight": weight}, functional.dequantize_4bit(weight, state)


def mxfp4(experts):
    """gpt-oss's are [experts, inputs, outputs] until they are quantised. The codes are random."""
    count, k, n = experts.shape
    blocks = torch.randint(256, (count, n, k // 32, 16), dtype=torch.uint8)
    scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
    unpack = oracle("transformers.integrations.mxfp4").convert_moe_packed_tensors
    return {"_blocks": blocks, "_scales": scales}, unpack(blocks, scales, dtype=torch.float32)


FP8_BLOCKS = functools.partial(fp8, block=(128, 128), name=".weight_scale_inv")
FORMATS = {
    "fp8 blocks": (FP8_BLOCKS, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "fp8": (functools.partial(fp8, block=(0, 0), name=".weight_scale"), {"quant_method": "fp8"}),
    "int8": (int8, {"quant_method": "compressed-tensors"}),
    "int4": (int4, {"quant_method": "compressed-tensors"}),
    "gptq": (gptq, {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False}),
    "nf4": (nf4, {"quant_method": "bitsandbytes"}),
    "mxfp4": (mxfp4, {"quant_method": "mxfp4"}),
}
QKV = "+".join(f"layers.1.self_attn.{part}_proj" for part in "qkv")
GATE_UP = "layers.1.mlp.gate_proj+layers.1.mlp.up_proj"
EXPERTS = "layers.1.mlp.experts.gate_proj+layers.1.mlp.experts.up_proj"


def quantise(folder, format):
    """Rewrites the folder's weights, and returns transformers' model of their values."""
    (pack, settings), path = FORMATS[format], folder / "model.safetensors"
    plain, packed = load_file(path), {}
    for name, tensor in plain.items():
        chosen = tensor.ndim == 3 if format == "mxfp4" else re.search(r"_proj|\.w\d", name)
        if chosen and tensor.ndim > 1:
            parts, plain[name] = pack(tensor)
            packed |= {name.removesuffix(".weight") + end: part for end, part in parts.items()}
        else:
            packed[name] = tensor
    save_file({name: tensor.contiguous() for name, tensor in plain.items()}, path)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
    path.unlink()  # The reference may still map it.
    save_file({name: tensor.contiguous() for name, tensor in packed.items()}, path)
    edit(folder / "config.json", {"quantization_config": settings})
    return reference


# The last is a weight that must stay quantised on the server, joined if its name says so.
@pytest.mark.parametrize(
    ("name", "changes", "format", "packed"),
    [
        ("llama", {}, "fp8", QKV),
        ("llama", {}, "gptq", QKV),
        ("qwen2", {}, "nf4", "layers.1.mlp.up_proj"),
        ("mistral", {}, "int8", GATE_UP),
        ("gemma3", {}, "int4", QKV),
        ("qwen3", {}, "fp8 blocks", QKV),
        ("qwen3", {"head_dim": 96}, "fp8 blocks", "layers.1.self_attn.k_proj"),
        ("mixtral", {}, "fp8", EXPERTS),
        ("mixtral", {}, "gptq", EXPERTS),
        ("qwen3_moe", {}, "int4", EXPERTS),
        ("qwen3_moe", {"moe_intermediate_size": 128}, "fp8 blocks", EXPERTS),
        ("deepseek_v3", {}, "fp8 blocks", "layers.1.mlp.experts.gate_proj"),
        ("gpt_oss", {}, "mxfp4", "layers.1.mlp.experts.gate_up_proj"),
    ],
)
def test_a_quantised_folder_agrees(shm_client, tmp_path, name, changes, format, packed):
    seeded_model(config_of(name, **changes)).save_pretrained(tmp_path)
    reference = quantise(tmp_path, format)
    model = load(shm_client, tmp_path)
    assert isinstance(model.weights.tensors[packed], PackedWeight)
    check_agreement(model, reference)


def test_codes_with_no_scale_are_refused(shm_client, tmp_path):
    seeded_model(config_of("llama")).save_pretrained(tmp_path)
    tensors, name = load_file(tmp_path / "model.safetensors"), "model.layers.1.mlp.up_proj.weight"
    tensors[name] = tensors[name].to(torch.float8_e4m3fn)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(kernelserve.Error, match=r"up_proj .* is no quantised format"):
        load(shm_client, tmp_path)
