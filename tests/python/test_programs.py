import os
import re
import signal
import subprocess
import sys

import kernelserve
import numpy as np
import pytest
from support import (
    ON_GPU,
    ROOT,
    assert_same,
    eventually,
    integers,
    refused,
    resident_bytes,
)

X, W = integers(4, 16), integers(16, 16)


def two_layers(client):
    p = client.program()
    x, w = p.input("x", X.shape, "float32"), client.upload(W)
    return p, {"y": p.gemm(p.gemm(x, w) * 2, w) + x}


def expected(x):
    return 2 * x @ W @ W + x


def test_the_manuals_example_runs(address):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/programs.md").read_text(), re.S)
    variables = {}
    exec(example.replace("127.0.0.1:50051", address), variables)
    with variables["client"]:
        assert len(variables["program"].run({"ids": [0, 1]}, explain=True).ops) == 7


def test_each_kind_of_run_takes_new_inputs(client):
    p, outputs = two_layers(client)
    assert_same(p.run_once(outputs, {"x": X})["y"], expected(X))
    program = p.build(outputs)
    with program.stream() as stream:
        for seed in range(4):  # A GPU records the second run, and replays it after that.
            x = integers(*X.shape, seed=seed)
            assert_same(program.run({"x": x})["y"], expected(x))
            assert_same(stream.run({"x": client.upload(-x)})["y"], expected(-x))


def test_constants_are_copied_and_resident_tensors_are_not(client):
    constant, resident, p = X.copy(), client.upload(X), client.program()
    outputs = {"y": p.subtract(resident, constant)}
    constant[:] = resident[:] = 9
    assert_same(p.run_once(outputs)["y"], 9 - X)
    assert_same(p.build(outputs).run()["y"], 9 - X)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(2, -1, 4)[:, 1::2],
        lambda x: x[:, 4:12].reshape(2, 2, 1, 2, 4),
        lambda x: x[::-1, ::2].reshape(4, 2, 4)[..., None, 1],
        lambda x: x[:, ::2].reshape(-1),
        lambda x: x,
    ],
)
def test_views_are_numpys(client, view):
    p = client.program()
    x = p.input("x", X.shape, "float32")
    result = p.run_once({"of input": view(x), "of op": view(x + x), "x": x}, {"x": X})
    assert_same(result["of input"], view(X))
    assert_same(result["of op"], view(2 * X))
    assert_same(result["x"], X)


def test_outputs_go_to_destinations(shm_client):
    state, shared = shm_client.upload(X), shm_client.shared_array(X.shape, "float32")
    p = shm_client.program()
    assert p.scale(state, 2, out=state) is state
    program = p.build({"y": p.add(state, state)})
    for factor in (4, 8, 16):
        assert program.run(out={"y": shared})["y"] is shared
        assert_same(shared, factor * X)
    with refused("INVALID_ARGUMENT", "must be a resident tensor or a shared array"):
        program.run(out={"y": X.copy()})
    with refused("INVALID_ARGUMENT", "out['y'] is float32 [3] but the program gives"):
        program.run(out={"y": shm_client.zeros(3, "float32")})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("text", ["x + 1.0", "1 + x", "x - 1", "3 - x", "2 * x", "w * x", "w - x"])
def test_arithmetic_takes_numbers_and_arrays_on_either_side(client, text, dtype):
    x, w, p = X.astype(dtype), integers(*X.shape, dtype=dtype, seed=5), client.program()
    y = eval(text, {"x": p.input("x", x.shape, dtype), "w": w})
    assert_same(p.run_once({"y": y}, {"x": x})["y"], eval(text).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("text", ["x / x[0]", "3 / x", "x / 4", "w / x", "x * 0.1", "x / 0"])
def test_division_and_fractions(shm_client, text, dtype):
    x, p = (X + 5).astype(dtype), shm_client.program()
    y = eval(text, {"x": p.input("x", x.shape, dtype), "w": x[::-1]})
    floats = x.astype(np.float32 if dtype == "int32" else dtype)
    with np.errstate(divide="ignore"):
        quotient = eval(text, {"x": floats, "w": floats[::-1]})
    assert_same(p.run_once({"y": y}, {"x": x})["y"], quotient)


def test_several_outputs_unpack_in_the_documented_order(shm_client):
    p, q, lse = shm_client.program(), integers(1, 2, 1, 8), np.zeros((1, 1, 2), np.float32)
    for names, values in {
        "out lse row_max row_sum": p.attention(q, q, q, return_lse=True, return_stats=True),
        "dq dk dv dsinks": p.attention_backward(q, q, q, q, q, lse, sinks=[0]),
        "out lse": p.merge_attention([q], [lse]),
        "tokens logprobs top_tokens top_logprobs num_accepted": p.sample(
            q[:, :, 0], top_logprobs=1, draft_tokens=[[0]]
        ),
        "experts weights mask counts offsets order": p.moe_route(X, 2),
        "out out_scale": p.quantize(X, "int8"),
        "out residual_out": p.rms_norm(X, residual=X),
        "out k_out": p.rope(q, [0, 1], k=q),
    }.items():
        assert [getattr(values, name) for name in names.split()] == list(values)


@pytest.mark.parametrize("appends_first", [True, False])
def test_a_run_that_is_repeated_reads_a_cache_as_it_first_did(own_client, appends_first):
    ones = np.ones((1, 4, 1, 8), np.float32)
    k, v, p = own_client.upload(0 * ones), own_client.upload(ones), own_client.program()
    q, at = 0 * ones[:, :1], np.zeros(1, np.int32)
    if appends_first:
        p.append_kv(k, v, q, q + 5, seqused_kv=at)
    attended = p.attention(q, k, v)
    if not appends_first:
        p.append_kv(k, v, q, q + 5, seqused_kv=at)
    program = p.build({"attended": attended, "last": p.softmax(attended)})
    backend = next(b for b in own_client.admin.info().devices[0].backends if b.op == "softmax")
    own_client.admin.inject_fault(backend.backend, "crash", count=1, op="softmax")
    assert_same(program.run()["attended"], q + (2 if appends_first else 1))
    assert v.numpy()[0, :, 0, 0].tolist() == [5, 1, 1, 1]


def test_a_reply_with_no_result_is_an_error(proxy):
    with kernelserve.connect(proxy.address) as client:
        p, outputs = two_layers(client)
        program, y = p.build(outputs), client.zeros(X.shape, "float32")
        proxy.after["Execute"] = lambda response: response.Clear()
        with refused("INTERNAL", "no result"):
            program.run({"x": X}, out={"y": y})


def test_experts_and_packed_weights_need_no_trip_to_the_host(client):
    signs = np.packbits(W > 0, axis=1, bitorder="little")
    router, experts = client.pack_weight("binary", (16, 16), weight=signs), integers(16, 16, 8)
    p = client.program()
    x = p.input("x", X.shape, "float32")
    logits = p.gemm(p.cast(x, "int8"), router, trans_b=True)
    route = p.moe_route(p.cast(logits, "float32"), 1)
    y = p.grouped_gemm(
        x, experts, route.offsets, order=route.order, gather=True, weights=route.weights
    )
    result = p.build({"y": y, "mask": route.mask}).run({"x": X})
    best = (X @ np.where(W > 0, 1, -1).T).argmax(1)
    assert_same(result["y"], np.einsum("tk,tkn->tn", X, experts[best]))
    assert_same(result["mask"], np.eye(16, dtype=bool)[best])


def test_sampling_with_no_seed_gets_new_ones_each_run(client):
    p, logits = client.program(), np.zeros((8, 1000), np.float32)
    tokens, _ = p.sample(logits)
    program = p.build({"tokens": tokens})
    runs = [program.run() for _ in range(4)]
    assert len({run.seeds for run in runs}) == 4
    for run in runs:
        assert_same(run["tokens"], client.sample(logits, seed=run.seeds).tokens)


def test_a_bad_op_is_named_and_nothing_runs(client):
    state, p = client.upload(X), client.program()
    p.scale(state, 2, out=state)
    with refused("INVALID_ARGUMENT", "ops[1]: alpha"):
        p.scale(state, "2")
    with refused("INVALID_ARGUMENT", "ops[1]"):
        p.add(state, W)
    with refused("INVALID_ARGUMENT", "ops[1]: b.shape"):
        p.gemm(state, X)
    with refused("INVALID_ARGUMENT", "ops[1]: backend"):
        p.run_once({"y": p.softmax(state, backend="abacus")})
    assert_same(state.numpy(), X)


def test_a_bad_value_is_named_and_the_next_run_works(client):
    p = client.program()
    program = p.build({"y": p.embedding(p.scale(W, 1), p.input("ids", 2, "int32"))})
    with program.stream() as stream:
        for run in (program.run, stream.run) * 2:
            with refused("INVALID_ARGUMENT", "ops[1]: ids"):
                run({"ids": [0, 16]})
            assert_same(run({"ids": [3, 1]})["y"], W[[3, 1]])


def test_run_once_with_only_resident_tensors_is_still_a_program(client):
    table, rows = client.upload(W), client.zeros((2, 16), "float32")

    def look_up(ids):
        p = client.program()
        p.embedding(table, client.upload(np.array(ids, np.int32)), out=rows)
        return p.run_once({})

    assert len(look_up([3, 1]).ops) == 1
    assert_same(rows.numpy(), W[[3, 1]])
    with refused("INVALID_ARGUMENT", "ops[0]: ids"):
        look_up([0, 16])


def test_misuse_is_refused(client):
    p, outputs = two_layers(client)
    program, y = p.build(outputs), outputs["y"]
    for text, call in {
        "inputs['x'] is required": program.run,
        "inputs has 'z'": lambda: program.run({"x": X, "z": X}),
        "the program takes float32 [4, 16]": lambda: program.run({"x": W}),
        "no other input has": lambda: p.input("x", 1, "int32"),
        "another program": lambda: client.program().softmax(y),
        "only that program's ops": lambda: client.softmax(y),
        "cannot hold": lambda: y.reshape(5, -1),
        "has no view": lambda: y[:, :3].reshape(-1),
        "must be resident or shared": lambda: p.softmax(y, out=X.copy()),
        "a value of this program": lambda: p.build({"y": X}),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            call()
    program.release()
    with refused("NOT_FOUND", "released"):
        program.run({"x": X})


def test_a_program_holds_its_weights_until_it_is_dropped(own_client):
    before = resident_bytes(own_client)
    p, outputs = two_layers(own_client)
    program = p.build(outputs)
    del p, outputs
    own_client.upload(np.zeros_like(W)).release()  # Sends the releases that were waiting.
    assert resident_bytes(own_client) > before
    assert_same(program.run({"x": X})["y"], expected(X))
    del program
    eventually(lambda: resident_bytes(own_client) == before)


def test_stats_count_a_programs_ops(own_client):
    p, outputs = two_layers(own_client)
    program = p.build(outputs)
    own_client.admin.reset_stats()
    for _ in range(5):
        program.run({"x": X})
    for op, count in {"gemm": 10, "scale": 5, "add": 5}.items():
        assert sum(row.success for row in own_client.admin.stats(op=op)) == count


def test_it_is_planned_again_when_a_breaker_opens_or_closes(own_client):
    p, outputs = two_layers(own_client)
    program = p.build(outputs)

    def first_backend():
        for _ in range(3):
            result = program.run({"x": X}, explain=True)
            assert_same(result["y"], expected(X))
        return result.ops[0].backend

    first = first_backend()
    own_client.admin.inject_fault(first, "fail", op="gemm")
    own_client.gemm(X, W)
    assert own_client.admin.breakers(first, op="gemm")[0].trips == 1
    assert first_backend() != first
    own_client.admin.inject_fault(first, "none", op="gemm")
    own_client.admin.reset_breakers()
    eventually(lambda: first_backend() == first)


@pytest.mark.skipif(not ON_GPU, reason="only a GPU fuses ops")
@pytest.mark.parametrize("backend", ["skinny", "quantized"])
def test_a_fused_op_falls_back_to_its_parts(own_client, backend):
    signs = np.where(integers(2, 256) > 0, 1, -1).astype(np.float16)  # Their norm is themselves.
    weight, p = np.sign(integers(128, 256, dtype=np.float16)), own_client.program()
    b = weight
    if backend == "quantized":
        b = own_client.pack_weight("int8", b.shape, weight=b.astype(np.int8), weight_scale=[1.0])
    both = p.gemm(p.rms_norm(2 * signs, eps=0), b, trans_b=True)
    program = p.build({"y": p.gated_activation(both, activation="relu")})
    gate, up = np.split(signs @ weight.T, 2, axis=1)

    def fused_runs():
        own_client.admin.reset_stats()
        for _ in range(3):
            assert_same(program.run()["y"], np.maximum(gate, 0) * up)
        return sum(row.success for row in own_client.admin.stats(op="fused_gemm"))

    assert fused_runs() == 3
    own_client.admin.inject_fault(backend, "fail", op="fused_gemm")
    assert fused_runs() == 0


@pytest.mark.parametrize("granularity", ["row", "block"])
def test_a_float8_layer_agrees_with_its_parts(own_client, granularity):
    rng = np.random.default_rng(0)
    x, gate_up, down = (
        rng.standard_normal(shape).astype("bfloat16")
        for shape in [(20, 256), (768, 256), (256, 384)]
    )

    def layer(on, result):
        h = result(on.rms_norm(x))
        for weight in (gate_up, down):
            a = on.quantize(h, "float8_e4m3fn", granularity=granularity)
            b = own_client.quantize(weight, "float8_e4m3fn", granularity=granularity)
            h = result(
                on.gemm(a.out, b.out, trans_b=True, a_scale=a.out_scale, b_scale=b.out_scale)
            )
            h = result(on.gated_activation(h)) if weight is gate_up else h
        return h

    p = own_client.program()
    fused = p.build({"y": layer(p, lambda value: value)}).run()["y"].astype(np.float32)
    parts = layer(own_client, lambda result: result.out).astype(np.float32)
    assert np.abs(fused - parts).max() <= 0.02 * np.abs(parts).max()
    fusions = [row for row in own_client.admin.stats() if row.op.startswith("fused_")]
    assert sum(row.success for row in fusions) == (2 if ON_GPU else 0)


def test_a_layer_of_experts_agrees_with_its_parts(own_client):
    rng = np.random.default_rng(0)
    x, logits, gate_up, down = (
        rng.standard_normal(shape).astype("bfloat16")
        for shape in [(9, 64), (9, 4), (4, 96, 64), (4, 64, 48)]
    )

    def layer(on, result):
        route = on.moe_route(logits, 2)
        routing = {"offsets": route.offsets, "order": route.order, "trans_b": True}
        halves = result(on.grouped_gemm(x, gate_up, gather=True, **routing))
        hidden = result(on.gated_activation(halves))
        return result(on.grouped_gemm(hidden, down, weights=route.weights, **routing))

    p = own_client.program()
    fused = p.build({"y": layer(p, lambda value: value)}).run()["y"].astype(np.float32)
    parts = layer(own_client, lambda result: result.out).astype(np.float32)
    assert np.abs(fused - parts).max() <= 8e-3 * np.abs(parts).max()


def test_it_outlives_its_worker(own_client):
    p, outputs = two_layers(own_client)
    with p.build(outputs).stream() as stream:
        for step in range(8):
            if step == 4:
                os.kill(own_client.admin.info().devices[0].worker_pid, signal.SIGKILL)
            assert_same(stream.run({"x": X + step})["y"], expected(X + step))
    assert own_client.admin.info().devices[0].worker_restarts == 1


def test_the_benchmark_of_calls_runs(address):
    """It checks its answers. Its figures are not judged."""
    shape = "--layers=2 --heads=2 --kv_heads=1 --head_size=32 --mlp=64 --vocabulary=50"
    command = [sys.executable, ROOT / "tests/bench/service/python_calls.py", *shape.split()]
    command += ["--context=20", "--tokens=9", "--seconds=0.05", f"--server={address}"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "A program for up to 9 tokens, with 7" in printed


@pytest.mark.parametrize("precision", [[], ["--bfloat16"]])
def test_the_benchmark_of_continuous_batching_runs(address, precision):
    flags = "--layers=2 --heads=2 --kv_heads=1 --head_size=32 --mlp=64 --vocabulary=50 --requests=5"
    flags += (
        f" --tokens_in=20 --tokens_out=6 --max_running=3 --max_step_tokens=16 --server={address}"
    )
    script = ROOT / "tests/bench/service/continuous_batching.py"
    command = [sys.executable, script, *flags.split(), *precision]
    assert "30 in all" in subprocess.check_output(command, text=True)
