"""Models as they are published, in shards and with a config, through both readers."""

import json
import math
import zipfile

import kernelserve
import ml_dtypes
import numpy as np
import pytest
from kernelserve.checkpoints import Checkpoint
from support import assert_same, integers, oracle, refused
from test_formats import (
    E4M3,
    awq,
    bytes_in_groups,
    codes,
    eight_bits,
    experts_of,
    fields,
    gguf_blocks,
    gptq,
    int4,
    mxfp4,
    mxfp8,
    nvfp4,
    scales,
)

LAYER = "model.layers.0.mlp.up_proj"
INDEX = "model.safetensors.index.json"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def save(path, tensors):
    oracle("safetensors.numpy").save_file({n: t.copy() for n, t in tensors.items()}, path)


def arrays(case):
    return {name: t for name, t in case.tensors.items() if isinstance(t, np.ndarray)}


def publish(folder, tensors, settings=None, file="config.json", sharded=False):
    """With `sharded`, each tensor has a file of its own. Returns the files."""
    named = {f"{LAYER}.{name}": tensor for name, tensor in tensors.items()}
    if settings is not None:
        content = {"quantization_config": settings} if file == "config.json" else settings
        (folder / file).write_text(json.dumps(content))
    if not sharded:
        save(folder / "model.safetensors", named)
        return [folder / "model.safetensors"]
    homes = {n: f"model-{i + 1:05}-of-{len(named):05}.safetensors" for i, n in enumerate(named)}
    for name, home in homes.items():
        save(folder / home, {name: named[name]})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return [folder / home for home in homes.values()]


def compressed(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def assert_close(actual, case):
    np.testing.assert_allclose(actual, case.matrix, rtol=1e-6)


def test_a_layer_is_whole_from_its_folder_its_index_or_any_shard(reader, tmp_path):
    case = gptq(order="act", n=32, k=256)
    shards = publish(tmp_path, arrays(case), GPTQ | {"desc_act": True}, sharded=True)
    for path in (tmp_path, tmp_path / INDEX, *shards):
        assert_close(reader.weight(path, LAYER), case)
    assert_close(reader.weight(tmp_path, f"{LAYER}.weight"), case)
    assert_same(reader.tensor(tmp_path, f"{LAYER}.scales"), case.tensors["scales"].astype("f4"))


def test_a_shard_needs_no_config_or_index_to_find_its_neighbours(reader, tmp_path):
    case = gptq(order="act", n=32, k=256)
    shards = publish(tmp_path, arrays(case), sharded=True)
    assert_close(reader.weight(shards[0], LAYER, "gptq", (32, 256)), case)
    (tmp_path / INDEX).unlink()
    assert_close(reader.weight(shards[0], LAYER, "gptq", (32, 256)), case)
    shards[-1].unlink()
    with refused("INVALID_ARGUMENT", "may have a g_idx in"):
        reader.weight(shards[0], LAYER, "gptq", (32, 256))


def test_a_shard_that_the_index_needs_is_named(reader, tmp_path):
    shards = publish(tmp_path, arrays(gptq(order="act", n=32, k=256)), GPTQ, sharded=True)
    save(shards[-1], {"other": integers(2)})
    with refused("INVALID_ARGUMENT", "which has no such tensor"):
        reader.weight(shards[0], LAYER)
    shards[-1].unlink()
    with pytest.raises(Exception, match=shards[-1].name):
        reader.weight(tmp_path, LAYER)
    assert reader.tensor(tmp_path, f"{LAYER}.scales").shape == (2, 32)


def test_links_into_a_cache_are_read_by_their_own_folder(reader, tmp_path):
    case, snapshot = gptq(version="gptq_v2", n=32, k=256), tmp_path / "snapshot"
    snapshot.mkdir()
    shards = publish(snapshot, arrays(case), GPTQ | {"format": "gptq_v2"}, sharded=True)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(tmp_path / str(number)))
    assert_close(reader.weight(shards[0], LAYER), case)


@pytest.mark.parametrize("file", ["config.json", "quantize_config.json"])
@pytest.mark.parametrize("key", ["checkpoint_format", "format"])
def test_the_config_gives_the_version_of_gptq(reader, tmp_path, file, key):
    case = gptq(version="gptq_v2", n=32, k=256)
    (path,) = publish(tmp_path, arrays(case), GPTQ | {key: "gptq_v2"}, file)
    assert_close(reader.weight(path, LAYER), case)
    assert_close(reader.weight(path, LAYER, "gptq", (32, 256), bits=4), case)


def test_a_caller_may_repeat_the_config_but_not_contradict_it(shm_client, reader, tmp_path):
    case = gptq(n=32, k=192)
    (path,) = publish(tmp_path, arrays(case), GPTQ | {"checkpoint_format": "gptq"})
    options = {"bits": 4, "group_size": 128, "checkpoint_format": "gptq"}
    weight = shm_client.pack_weight("gptq", (32, 192), **options, **Checkpoint(path).layer(LAYER))
    assert_close(shm_client.unpack_weight(weight).out, case)
    for wrong in ({"group_size": 96}, {"checkpoint_format": "gptq_v2"}):
        with refused("INVALID_ARGUMENT", "but the model's config has"):
            reader.weight(path, LAYER, "gptq", (32, 192), **wrong)


def test_what_only_a_config_could_tell_is_asked_for(reader, tmp_path):
    case = gptq(n=32, k=192)
    (path,) = publish(tmp_path, arrays(case))
    with refused("INVALID_ARGUMENT", "which checkpoint_format"):
        reader.weight(path, LAYER)
    with refused("INVALID_ARGUMENT", "group_size is required"):
        reader.weight(path, LAYER, "gptq", (32, 192))
    assert_close(reader.weight(path, LAYER, "gptq", (32, 192), group_size=128), case)


def renamed(case, **names):
    tensors = {names.get(name, name): tensor for name, tensor in case.tensors.items()}
    return case._replace(tensors=tensors)


def with_tensors(case, **tensors):
    return case._replace(tensors=case.tensors | tensors)


def int4_in_act_order():
    case, order = int4(24, 256, 64), np.random.default_rng(0).permutation(256) // 64
    scale = case.tensors["weight_scale"].astype(float)
    matrix = (codes(16, 24, 256) - 8) * scale[:, order]
    return with_tensors(case, weight_g_idx=order.astype(np.int32))._replace(matrix=matrix)


def fp8_with_powers_of_two():
    case = eight_bits(E4M3, "blocks")
    scale = (2.0 ** codes(9, 2, 3)).astype(ml_dtypes.float8_e8m0fnu)
    spread = scale.astype(float).repeat(128, 0).repeat(128, 1)[:131, :272]
    matrix = case.tensors["weight"].astype(float) * spread
    return with_tensors(case, weight_scale_inv=scale)._replace(matrix=matrix)


ONE = np.ones(1, np.float32)
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
SAVED = {
    "a short last group": (gptq(n=32, k=192), GPTQ),
    "one group": (gptq(group=-1, n=32, k=192), GPTQ | {"group_size": -1}),
    "a layer set apart": (
        gptq(8, group=32, n=32, k=256),
        GPTQ | {"dynamic": {r"+:.*\.mlp\..*": {"bits": 8, "group_size": 32}, "-:lm_head": {}}},
    ),
    "auto-round": (
        gptq(n=32, k=256),
        GPTQ | {"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq"},
    ),
    "early awq": (awq(), {"w_bit": 4, "q_group_size": 128, "version": "GEMM"}, "quant_config.json"),
    "awq with no config": (awq(), None),
    "int4 in act-order": (
        int4_in_act_order(),
        compressed(num_bits=4, group_size=64, actorder="group"),
    ),
    "int4 with an unused order": (
        with_tensors(int4(9, 77, 32), weight_shape=np.int64([9, 77]), weight_g_idx=np.full(77, -1)),
        compressed(num_bits=4, group_size=32),
    ),
    "fp8 in blocks": (eight_bits(E4M3, "blocks"), FP8),
    "fp8 with exponents": (fp8_with_powers_of_two(), FP8 | {"scale_fmt": "ue8m0"}),
    "fp8 with one inverse": (
        renamed(eight_bits(E4M3, ()), weight_scale="weight_scale_inv"),
        FP8 | {"weight_block_size": None},
    ),
    "modelopt": (
        with_tensors(eight_bits(E4M3, ()), input_scale=ONE, k_scale=ONE),
        {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}},
        "hf_quant_config.json",
    ),
    "mxfp4": (mxfp4(), {"quant_method": "mxfp4"}),
    "mxfp8": (mxfp8(), compressed(num_bits=8, group_size=32)),
    "nvfp4": (with_tensors(nvfp4(), input_global_scale=ONE), compressed(num_bits=4, group_size=16)),
    "modelopt's nvfp4": (
        with_tensors(nvfp4(modelopt=True), input_scale=ONE),
        {"quantization": {"quant_algo": "NVFP4", "group_size": 16}},
        "hf_quant_config.json",
    ),
    "int8 with zero points": (
        bytes_in_groups(np.int8, 128, zeros=True),
        compressed(num_bits=8, group_size=128),
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_layer_needs_only_its_name(reader, tmp_path, name):
    case, *config = SAVED[name]
    publish(tmp_path, arrays(case) | {"bias": integers(3)}, *config)
    assert_close(reader.weight(tmp_path, LAYER), case)
    assert_close(reader.weight(tmp_path, LAYER, case.format, case.matrix.shape), case)


def test_experts_are_found_under_transformers_names(reader, tmp_path):
    case = mxfp4(n=8, k=64)
    tensors = {
        f"down_proj_{name}": t.reshape(2, 4, *t.shape[1:]) for name, t in case.tensors.items()
    }
    save(tmp_path / "model.safetensors", tensors | {"down_proj_bias": integers(2, 4)})
    np.testing.assert_array_equal(
        reader.weight(tmp_path, "down_proj"), case.matrix.reshape(2, 4, 64)
    )


def publish_experts(folder, experts, config):
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    tensors = {
        f"experts.{number}.up.{name}": tensor
        for number, expert in experts.items()
        for name, tensor in arrays(expert).items()
    }
    save(folder / "model.safetensors", tensors)


@pytest.mark.parametrize(("case", "config"), [(gptq(order="act"), GPTQ), (awq(), None)])
def test_numbered_layers_are_one_weights_experts(reader, tmp_path, case, config):
    publish_experts(tmp_path, dict(enumerate(experts_of(case))), config)
    each = [reader.weight(tmp_path, f"experts.{number}.up") for number in range(3)]
    np.testing.assert_array_equal(reader.weight(tmp_path, "experts.*.up"), each)


def test_experts_that_differ_or_are_missing_are_refused(reader, tmp_path):
    publish_experts(tmp_path, {0: awq(), 1: awq(group=64)}, None)
    with refused("INVALID_ARGUMENT", "expert 1 is not quantised as expert 0"):
        reader.weight(tmp_path, "experts.*.up")
    publish_experts(tmp_path, {0: awq(), 2: awq()}, None)
    with pytest.raises(kernelserve.Error, match=r"experts\.1\.up"):
        reader.weight(tmp_path, "experts.*.up")


@pytest.mark.parametrize("name", ["q8_k", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4"])
def test_a_gguf_file_names_its_own_format(reader, tmp_path, name):
    gguf = oracle("gguf")
    case, writer = gguf_blocks(name), gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    kind = gguf.GGMLQuantizationType[name.upper()]
    writer.add_tensor("up.weight", case.tensors["data"], raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    np.testing.assert_array_equal(reader.weight(tmp_path / "a.gguf", "up.weight"), case.matrix)


SMALL, BLOCKS = arrays(gptq(n=32, k=256)), arrays(eight_bits(E4M3, "blocks", n=192, k=192))
FIVE_BITS = {"qweight": fields(codes(32, 32, 256), 5).T, "qzeros": fields(codes(32, 2, 32), 5)}
UNREAD = {
    "marlin": (SMALL, GPTQ | {"checkpoint_format": "marlin"}),
    "gemv": (arrays(awq()), {"quant_method": "awq", "version": "gemv"}),
    "auto-round": (SMALL, GPTQ | {"quant_method": "auto-round", "packing_format": "auto_round"}),
    "rotation": (SMALL, GPTQ | {"rotation": "hadamard"}),
    "5 bits": (SMALL | FIVE_BITS, GPTQ | {"bits": 5}),
    "does not settle bits": (SMALL, GPTQ | {"bits": 8}),
    "does not settle group_size": (SMALL, GPTQ | {"group_size": 64}),
    "has no g_idx": (SMALL, GPTQ | {"desc_act": True}),
    "given as both": (SMALL, GPTQ | {"format": "gptq", "checkpoint_format": "gptq_v2"}),
    "group_size is": (SMALL, GPTQ | {"group_size": "128"}),
    "quant_method awq": (SMALL, {"quant_method": "awq"}),
    "weight_scale_semantics": (BLOCKS, FP8 | {"weight_scale_semantics": "inverse"}),
    "blocks of [96, 96]": (BLOCKS, FP8 | {"weight_block_size": [96, 96]}),
    "MXFP8": (BLOCKS | {"weight_scale_inv": np.full((2, 2), 127, np.uint8)}, FP8),
    "pre_quant_scale": (BLOCKS | {"pre_quant_scale": scales(192)}, FP8),
    "weight_zero_point": (BLOCKS | {"weight_zero_point": np.int8([[3]])}, FP8),
    "W4A16_AWQ": (BLOCKS, {"quantization": {"quant_algo": "W4A16_AWQ"}}, "hf_quant_config.json"),
    "LLM.int8": ({"weight": integers(4, 8, dtype=np.int8), "SCB": integers(4)}, None),
}


@pytest.mark.parametrize("cause", UNREAD)
def test_what_we_do_not_read_is_refused_by_name(reader, tmp_path, cause):
    publish(tmp_path, *UNREAD[cause])
    with refused("INVALID_ARGUMENT", cause):
        reader.weight(tmp_path, LAYER)
    if "qweight" in UNREAD[cause][0]:
        with refused("INVALID_ARGUMENT", cause):
            reader.weight(tmp_path, LAYER, "gptq", (32, 256))


def test_a_config_is_read_as_python_and_editors_save_it(reader, tmp_path):
    case = gptq(version="gptq_v2", n=32, k=256)
    publish(tmp_path, arrays(case))
    config = {"limit": [-math.inf, math.inf], "note": 'NaN "\\', "quantization_config": None}
    config["text_config"] = {"quantization_config": GPTQ | {"checkpoint_format": "gptq_v2"}}
    text = json.dumps(config, indent=2).replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert_close(reader.weight(tmp_path, LAYER), case)
    (tmp_path / "config.json").write_text(text[:-9])
    with refused("INVALID_ARGUMENT", "not valid JSON"):
        reader.weight(tmp_path, LAYER, "gptq", (32, 256))


def test_config_is_the_models_settings(tmp_path):
    (path,) = publish(tmp_path, SMALL)
    assert Checkpoint(path).config == {}
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    (tmp_path / "quantize_config.json").write_text(json.dumps(GPTQ))
    assert Checkpoint(tmp_path).config == {"model_type": "llama", "quantization_config": GPTQ}


def test_a_folder_must_hold_one_model(reader, tmp_path):
    with refused("INVALID_ARGUMENT", "holds no .safetensors or .gguf file"):
        reader.tensor(tmp_path, "x")
    save(tmp_path / "a.safetensors", {"x": ONE})
    assert reader.tensor(tmp_path, "x") == 1
    save(tmp_path / "b.safetensors", {"x": 2 * ONE})
    with refused("INVALID_ARGUMENT", "several models"):
        reader.tensor(tmp_path, "x")
    (tmp_path / INDEX).write_text('{"weight_map": {"x": "b.safetensors"}}')
    assert reader.tensor(tmp_path, "x") == 2
    save(tmp_path / "model.safetensors", {"x": 3 * ONE})  # transformers takes this first.
    assert reader.tensor(tmp_path, "x") == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "not a JSON object"), ("{}", "no index"), ('{"weight_map": {"x": "../a"}}', "outside")],
)
def test_a_bad_index_is_refused(reader, tmp_path, text, cause):
    (tmp_path / INDEX).write_text(text)
    with refused("INVALID_ARGUMENT", cause):
        reader.tensor(tmp_path / INDEX, "x")


def test_a_split_gguf_is_one_model(reader, tmp_path):
    gguf = oracle("gguf")
    kind, values = gguf.GGMLQuantizationType.Q8_0, integers(3, 4, 32)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    writer.add_block_count(3)
    for n, matrix in enumerate(values):
        writer.add_tensor(f"blk.{n}.weight", gguf.quantize(matrix, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    for path in (first, third, tmp_path):
        expected = gguf.dequantize(gguf.quantize(values[2], kind), kind)
        assert_same(reader.weight(path, "blk.2.weight"), expected)
    assert Checkpoint(first).config["llama.block_count"] == 3
    third.replace(second)
    with refused("INVALID_ARGUMENT", "is not part 2"):
        reader.weight(first, "blk.0.weight")


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    ("others", "padding", "data_bytes"),
    [
        ({}, b"", 4),
        ({}, b" \n", 4),
        ({}, b"\0", 4),
        ({}, b"", 9),
        ({}, b"", 3),
        ({"y": entry(4, 8)}, b"", 8),
        ({"y": entry(4, 8)}, b"", 7),
        ({"y": entry(5, 8)}, b"", 8),
        ({"y": entry(3, 8)}, b"", 8),
        ({"y": entry(0, 4)}, b"", 4),
        ({"y": entry(4, 4)}, b"", 4),
        ({"y": entry(2, 2)}, b"", 4),
        ({"y": entry(4, 8, "F4", [8])}, b"", 8),
        ({"y": entry(4, 8, "F4", [4])}, b"", 8),
        ({"y": entry(4, 8, "Q8")}, b"", 8),
        ({"__metadata__": None}, b"", 4),
        ({"__metadata__": {"epoch": 1}}, b"", 4),
    ],
)
def test_a_file_is_refused_if_safetensors_refuses_it(reader, tmp_path, others, padding, data_bytes):
    safetensors, path = oracle("safetensors"), tmp_path / "a.safetensors"
    header = json.dumps({"x": entry(0, 4)} | others).encode() + padding
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(data_bytes)))
    try:
        expected = dict(safetensors.deserialize(path.read_bytes()))["x"]["data"]
    except safetensors.SafetensorError:
        with refused("INVALID_ARGUMENT", ""):
            reader.tensor(path, "x")
    else:
        assert reader.tensor(path, "x").tolist() == list(expected)


def test_kernelctl_applies_a_quantised_models_scales_to_its_weight(kernelctl, tmp_path):
    case, x = eight_bits(E4M3, (1,), n=8, k=16), np.eye(16, dtype=np.float32)
    (tmp_path / "model").mkdir()
    publish(tmp_path / "model", arrays(case), FP8)
    np.save(tmp_path / "x.npy", x)
    product = ("gemm", "--a=x.npy", f"--b=model:{LAYER}.weight", "--trans_b")
    assert_close(kernelctl.run(*product, cwd=tmp_path).T, case)
    assert_close(
        kernelctl.run(*product, f"--b_scale=model:{LAYER}.weight_scale", cwd=tmp_path).T, case
    )
    save(tmp_path / "model/model.safetensors", {"x": x})  # Neither name has a dot.
    assert_same(kernelctl.run("cast", "--x=model:x", "--out_dtype=float32", cwd=tmp_path), x)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_from", [zipfile.ZIP64_LIMIT, 100])
def test_kernelctl_reads_npz(kernelctl, tmp_path, monkeypatch, write, zip64_from):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    large = np.random.default_rng(0).standard_normal((700, 500), np.float32)
    path, small = tmp_path / "z.npz", integers(3, 5)
    write(path, large=large, x=np.asfortranarray(small), narrow=small.astype(E4M3))
    for name, expected in {"large": large, "x": small, "narrow:float8_e4m3fn": small}.items():
        assert_same(kernelctl.tensor(path, name), expected)
    with refused("NOT_FOUND", '3 tensors: "large", "x", "narrow"'):
        kernelctl.tensor(path, "y")
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    for damaged in (content, content[:-30]):
        path.write_bytes(damaged)
        with refused("INVALID_ARGUMENT", ".npz archive"):
            kernelctl.tensor(path, "large")
