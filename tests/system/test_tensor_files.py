"""kernelctl on files that other programs wrote."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from checkpoints import GgmlType, random_blocks, write_gguf, write_safetensors
from programs import kernelctl
from support import integers


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_loads_in_either_order_and_either_byte_order(server, tmp_path, version):
    b = integers(2, 5, 4)
    np.save(tmp_path / "b.npy", b)
    a = integers(2, 3, 5)
    for order in "CF":
        for dtype in ("<f2", ">f2", ">f4", ">f8", ">i2"):
            with (tmp_path / "a.npy").open("wb") as file:
                np.lib.format.write_array(file, a.astype(dtype, order=order), version)
            flags = ("--a=a.npy", "--b=b.npy", "--dtype=float32", "--out=out.npy")
            kernelctl(server.address, "run", "gemm", *flags, cwd=tmp_path)
            np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), a @ b)


N, K = 32, 256


@pytest.fixture
def multiply(server, tmp_path):
    """Checks `x @ weight.T`, where the flags name a file that holds `weight`."""

    def multiply(weight, *flags):
        x = integers(3, weight.shape[1])
        np.save(tmp_path / "x.npy", x)
        command = ("run", "gemm", "--a=x.npy", *flags, "--check", "--out=out.npy")
        kernelctl(server.address, *command, cwd=tmp_path)
        exact = x.astype(np.float64) @ weight.T
        np.testing.assert_allclose(
            np.load(tmp_path / "out.npy"), exact, atol=1e-5 * abs(exact).max()
        )

    return multiply


@pytest.mark.parametrize(
    "name",
    [
        "F32",
        "F16",
        "BF16",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q3_K",
        "Q4_K",
        "Q5_K",
        "Q6_K",
    ],
)
def test_a_gguf_tensor_has_the_values_that_llama_cpp_gives_it(multiply, tmp_path, name):
    kind = GgmlType[name]
    data = random_blocks(kind, N, K)
    write_gguf(tmp_path / "m.gguf", {"first": (integers(3), GgmlType.F32), "w": (data, kind)})
    multiply(gguf.dequantize(data, kind), "--b=m.gguf:w", "--trans_b", "--dtype=float32")


def bit_stream(fields, bits):
    """Packs the last axis into int32 words, lowest bits first."""
    each = (fields[..., None] >> np.arange(bits) & 1).reshape(*fields.shape[:-1], -1)
    packed = np.packbits(each.astype(np.uint8), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(np.int32)


def codes(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape)


def scales(*shape):
    return ((1 + codes(9, *shape)) / 16).astype(np.float16)


def gptq(bits, stored_less):
    q, zeros, scale = codes(1 << bits, N, K), 1 + codes((1 << bits) - 1, 4, N), scales(4, N)
    groups = np.random.default_rng(0).permutation(K) // 64
    tensors = {
        ".qweight": bit_stream(q, bits).T,
        ".qzeros": bit_stream(zeros - stored_less, bits),
        ".scales": scale,
        ".g_idx": groups.astype(np.int32),
    }
    return tensors, (q - zeros[groups].T) * scale[groups].T


def awq():
    q, zeros, scale = codes(16, K, N), codes(16, 2, N), scales(2, N)
    order = np.arange(N).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    tensors = {".qweight": bit_stream(q[:, order], 4), ".qzeros": bit_stream(zeros[:, order], 4)}
    return tensors | {".scales": scale}, ((q - zeros.repeat(128, 0)) * scale.repeat(128, 0)).T


def nf4():
    q, absmax = codes(16, N * K), codes(256, N * K // 128)
    table, nested = np.linspace(-1, 1, 16, dtype="f4"), np.linspace(-1, 1, 256, dtype="f4")
    state = {"blocksize": 128, "shape": [N, K], "nested_blocksize": 32, "nested_offset": 0.75}
    tensors = {
        ".weight": (q[::2] << 4 | q[1::2]).astype(np.uint8)[:, None],
        ".weight.absmax": absmax.astype(np.uint8),
        ".weight.quant_map": table,
        ".weight.nested_absmax": np.float32([0.5, 0.25]),
        ".weight.nested_quant_map": nested,
        ".weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), "u1"),
    }
    scale = nested[absmax] * np.repeat([0.5, 0.25], 32) + 0.75
    return tensors, (table[q] * scale.repeat(128)).reshape(N, K)


def mxfp4(separator):
    q, exponents = codes(16, N, K), 125 + codes(4, N, K // 32)
    tensors = {
        f"{separator}blocks": bit_stream(q, 4).view(np.uint8).reshape(N, -1, 16),
        f"{separator}scales": exponents.astype(np.uint8),
    }
    values = q.astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return tensors, values * 2.0 ** (exponents - 127).repeat(32, 1)


def int8():
    weight, scale = integers(N, K, dtype=np.int8), scales(N, 1)
    tensors = {".weight": weight, ".weight_scale": scale, ".weight_zero_point": 0 * weight[:, :1]}
    return tensors, weight * scale


def fp8():
    weight, scale = integers(N, K, dtype=ml_dtypes.float8_e4m3fn), np.float32([[0.5, 3]])
    tensors = {".weight": weight, ".weight_scale_inv": scale}
    return tensors, weight.astype(np.float32) * scale.repeat(128, 1)


def int4():
    q, scale = codes(16, N, K), scales(N, 2)
    tensors = {".weight_packed": bit_stream(q, 4), ".weight_scale": scale}
    weight = (q - 8) * scale.repeat(128, 1)
    return tensors | {".weight_shape": np.int64([N, K - 3])}, weight[:, :-3]


def binary():
    q = codes(2, N, K)
    return {".weight": bit_stream(q, 1).view(np.uint8)}, 2 * q - 1


def sparse():
    kept, weight = integers(N, K // 2, dtype=np.float16), np.zeros((N, K))
    weight[:, ::2] = kept
    return {".compressed": kept, ".bitmask": np.full((N, K // 8), 0x55, np.uint8)}, weight


LAYERS = [
    ("gptq", gptq(4, stored_less=1)),
    ("gptq", gptq(3, stored_less=1)),
    ("gptq_v2", gptq(8, stored_less=0)),
    ("awq", awq()),
    ("nf4", nf4()),
    ("mxfp4", mxfp4(".")),
    ("mxfp4", mxfp4("_")),
    ("int8", int8()),
    ("fp8", fp8()),
    ("int4 --group_size=128", int4()),
    ("binary", binary()),
    ("sparse_2_4", sparse()),
]


def write_layer(folder, tensors):
    write_safetensors(folder / "m.safetensors", {f"up{k}": value for k, value in tensors.items()})


@pytest.mark.parametrize(("flags", "layer"), LAYERS, ids=[flags for flags, _ in LAYERS])
def test_a_checkpoints_layer_is_found_by_its_prefix(multiply, tmp_path, flags, layer):
    tensors, weight = layer
    write_layer(tmp_path, tensors)
    multiply(weight, "--b=m.safetensors:up", *f"--format={flags}".split())


@pytest.mark.parametrize("transport", ["shm", "inline", "resident"])
def test_a_workload_takes_a_quantised_weight(server, tmp_path, transport):
    write_layer(tmp_path, awq()[0])
    call = {"op": "gemm", "a": f"float16:2x{K}", "b": "m.safetensors:up", "format": "awq"}
    (tmp_path / "w.json").write_text(json.dumps({"calls": [call]}))
    flags = (f"--workload={tmp_path}/w.json", f"--transport={transport}", "--duration=0.02")
    report = kernelctl(server.address, "load", *flags)
    assert report["ops"][0]["summary"] == f"gemm: a float16 [2, {K}], b awq [{N}, {K}]"
    assert report["checked"] > 0


@pytest.mark.parametrize(
    ("flags", "change", "cause"),
    [
        ("--b=m.safetensors:up --format=awq", {}, 'no tensor is called "up.qweight"'),
        ("--b=m.safetensors:up --format=fp8", {}, "weight"),
        ("--b=m.safetensors:up --format=nf4", {}, "quant_state"),
        (
            "--b=m.safetensors:up --format=int8",
            {".weight_zero_point": np.int8([3, 3])},
            "weight_zero_point.shape",
        ),
        ("--b=m.safetensors:up --format=int8", {".weight": np.int8([])}, "no matrix"),
        ("--b=m.safetensors:up --format=int8", {".weight_shape": np.int64([1])}, "2 integers"),
        ("--b=m.safetensors:up --format=int8 --group_size=x", {}, "group_size: expected"),
        ("--b=float32:256x4 --format=int8", {}, "FILE.safetensors:PREFIX"),
        ("--b=float32:256x4 --group_size=8", {}, "needs a format"),
    ],
)
def test_a_layer_that_does_not_fit_its_format_is_refused(server, tmp_path, flags, change, cause):
    write_layer(tmp_path, int8()[0] | change)
    command = ("run", "gemm", f"--a=float32:1x{K}", *flags.split())
    assert cause in kernelctl(server.address, *command, status=1, cwd=tmp_path)["error"]["message"]


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int4", "float4_e2m1fn"])
def test_narrow_types_go_in_and_out_as_ml_dtypes_has_them(server, tmp_path, dtype):
    def cast(source, to):
        command = ("run", "cast", f"--x={source}", f"--out_dtype={to}", "--out=out.npy")
        kernelctl(server.address, *command, cwd=tmp_path)
        return np.load(tmp_path / "out.npy")

    x = integers(2, 3, 5)  # Rows of 5 end inside a byte.
    narrow = x.astype(getattr(ml_dtypes, dtype))
    np.save(tmp_path / "wide.npy", x)
    np.save(tmp_path / "narrow.npy", np.asfortranarray(narrow))
    np.testing.assert_array_equal(cast("wide.npy", dtype), narrow.view(np.uint8))
    np.testing.assert_array_equal(cast(f"narrow.npy:{dtype}", "float32"), x)


def test_bits_go_in_as_bools_and_come_out_as_bytes(server, tmp_path):
    logits = np.float32([[0, 2, 1], [5, 3, 4]])
    np.save(tmp_path / "logits.npy", logits)
    route = ("run", "moe_route", "--logits=logits.npy", "--top_k=1", "--mask=mask.npy")
    kernelctl(server.address, *route, cwd=tmp_path)
    mask = np.load(tmp_path / "mask.npy")
    assert mask.tolist() == [[0, 1, 0], [1, 0, 0]]

    product = ("run", "gemm", "--a=a.npy:bit", "--b=mask.npy:bit", "--trans_b", "--out=out.npy")
    np.save(tmp_path / "a.npy", mask.astype(bool))
    kernelctl(server.address, *product, cwd=tmp_path)
    assert np.load(tmp_path / "out.npy").tolist() == [[3, -1], [-1, 3]]

    np.save(tmp_path / "a.npy", 7 * mask)
    error = kernelctl(server.address, *product, status=1, cwd=tmp_path)["error"]
    assert "a byte of its own" in error["message"]


def test_seeds_from_a_file_keep_all_their_bits(server, tmp_path):
    seeds = [2**64 - 1 - row for row in range(8)]
    np.save(tmp_path / "seeds.npy", np.array(seeds, ">u8"))
    sample = ("run", "sample", "--logits=float32:8x1000")
    from_file = kernelctl(server.address, *sample, "--seeds=seeds.npy", "--check", cwd=tmp_path)
    from_flag = kernelctl(server.address, *sample, f"--seed={','.join(map(str, seeds))}")
    assert from_file["tokens"] == from_flag["tokens"]
