import json
import sys

import ml_dtypes
import numpy as np
import pytest
from kernelserve.checkpoints import Checkpoint
from support import assert_same, integers, oracle, refused


def save_safetensors(path, tensors):
    oracle("safetensors.numpy").save_file(tensors, path, metadata={"format": "pt"})
    return path


@pytest.fixture
def safetensors_file(tmp_path):
    return save_safetensors(tmp_path / "a.safetensors", {"up.weight": integers(4, 64)})


@pytest.fixture
def gguf_file(tmp_path):
    gguf = oracle("gguf")
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tensor("norm", integers(7, dtype=np.float16))
    shapes = {"Q4_0": (6, 64), "Q8_0": (2, 3, 32), "MXFP4": (2, 3, 64), "BF16": (3, 5)}
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(name, gguf.quantize(integers(*shape), kind), raw_dtype=kind)
    writer.add_tensor("other", np.zeros((8, 66), np.uint8), None, gguf.GGMLQuantizationType.TQ2_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "a.gguf"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"])
@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2)])
def test_a_safetensors_tensor_uploads(shm_client, tmp_path, dtype, shape):
    values = np.asarray(integers(*shape, dtype=getattr(ml_dtypes, dtype, dtype)))
    file = Checkpoint(save_safetensors(tmp_path / "no suffix", {"é": values}))
    assert list(file) == ["é"]
    assert_same(shm_client.upload(file["é"]).numpy(), values)


def test_each_tensor_of_a_file_is_found_and_only_mapped(tmp_path):
    dtypes = ["float8_e5m2", "int64", "bfloat16", "bool", "complex64", "float32"]
    tensors = {f"{n}.{d}": integers(n, 3, dtype=d) for d in dtypes for n in (5, 0, 1)}
    path = save_safetensors(tmp_path / "a", tensors)
    content, file = path.read_bytes(), Checkpoint(path)
    assert set(file) == set(tensors)
    for name, values in tensors.items():
        assert_same(file[name], values)
        assert not file[name].flags.owndata
        file[name][...] = 0
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "shape"), [("Q4_0", (6, 64)), ("Q8_0", (2, 3, 32)), ("MXFP4", (2, 3, 64))]
)
def test_a_gguf_tensor_packs(client, gguf_file, name, shape):
    gguf = oracle("gguf")
    kind = gguf.GGMLQuantizationType[name]
    weight = client.pack_weight(**Checkpoint(gguf_file).weight(name))
    expected = gguf.dequantize(gguf.quantize(integers(*shape), kind), kind)
    assert_same(client.unpack_weight(weight).out, expected)


def test_plain_gguf_tensors_are_arrays(gguf_file):
    file = Checkpoint(gguf_file)
    assert_same(file["norm"], integers(7, dtype=np.float16))
    assert_same(file["BF16"], integers(3, 5, dtype=ml_dtypes.bfloat16))


def test_a_layer_packs_without_its_bias_or_its_neighbour(client, tmp_path):
    weight, scale = integers(4, 32, dtype=np.int8), integers(4, 1)
    tensors = {"h.1.weight": weight, "h.1.weight_scale": scale, "h.1.bias": integers(4)}
    file = Checkpoint(save_safetensors(tmp_path / "a", tensors | {"h.10.weight": integers(2)}))
    packed = client.pack_weight("int8", shape=(4, 32), **file.layer("h.1"))
    assert_same(client.unpack_weight(packed).out, weight * scale)


def test_a_layer_is_quantised_unless_it_is_floats_and_a_bias(gguf_file, tmp_path):
    file = Checkpoint(gguf_file)
    assert [file.is_quantised(name) for name in ("Q4_0", "other", "BF16")] == [True, True, False]
    floats = ["a.weight", "a.bias", "a_b.weight", "a_b.weight_scale", "c_scales", "bare"]
    codes = dict.fromkeys(("b.weight", "c_blocks"), integers(4, dtype=np.int8))
    file = Checkpoint(save_safetensors(tmp_path / "a", dict.fromkeys(floats, integers(4)) | codes))
    names = ["a", "a.weight", "a_b", "b", "c", "bare"]
    assert [name for name in names if file.is_quantised(name)] == ["a_b", "b", "c"]


def test_a_missing_name_lists_the_nearest(safetensors_file):
    file = Checkpoint(safetensors_file)
    assert "up" not in file
    assert file.get("up") is None
    for look_up in (file.__getitem__, file.weight, file.layer, file.is_quantised):
        with refused("NOT_FOUND", "the nearest are ['up.weight']"):
            look_up("up.wieght")


def test_a_type_that_does_not_fit_says_what_to_do(gguf_file):
    file = Checkpoint(gguf_file)
    with refused("INVALID_ARGUMENT", "is Q4_0, which no array holds; pass weight(name)"):
        file["Q4_0"]
    with refused("INVALID_ARGUMENT", "upload file[name]"):
        file.weight("norm")
    with refused("INVALID_ARGUMENT", "is TQ2_0"):
        file.weight("other")


@pytest.mark.parametrize("fixture", ["gguf_file", "safetensors_file"])
def test_a_file_cut_anywhere_is_refused(request, fixture):
    path = request.getfixturevalue(fixture)
    content = path.read_bytes()
    for size in range(9, len(content) - 32, 3):  # A .gguf file ends in padding.
        path.write_bytes(content[:size])
        with refused("INVALID_ARGUMENT", "is truncated or damaged"):
            Checkpoint(path)


@pytest.mark.parametrize(
    "change", [{"shape": [3]}, {"shape": [-1, -2]}, {"data_offsets": [-8, 0]}, {"shape": None}]
)
def test_a_header_that_lies_is_refused(tmp_path, change):
    fields = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | change
    header = json.dumps({"x": fields}).encode()
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with refused("INVALID_ARGUMENT", "damaged"):
        Checkpoint(tmp_path / "a")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (None, "No such file"),
        (b"", "neither"),
        (b"PK\x03\x04 a pickled checkpoint", "neither"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, content, text):
    if content is not None:
        (tmp_path / "a.gguf").write_bytes(content)
    with refused("INVALID_ARGUMENT", text):
        Checkpoint(tmp_path / "a.gguf")


def test_a_gguf_file_asks_for_its_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    (tmp_path / "a.gguf").write_bytes(b"GGUF")
    with refused("FAILED_PRECONDITION", "pip install gguf"):
        Checkpoint(tmp_path / "a.gguf")
