#!/usr/bin/env python3
"""Times calls from the Python client to a running server, each beside a baseline from the same run.

The model has random weights and Llama-3.1-8B's shape, unless the flags give another.
"""

import argparse
import collections
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import grpc
import kernelserve
import numpy as np

SHAPE = {"layers": 32, "heads": 32, "kv_heads": 8, "head_size": 128, "mlp": 14336}
SHAPE |= {"vocabulary": 128256, "context": 1024, "tokens": 8192}
PAGE = 16


def report(what: str, seconds: float, baseline_name: str, baseline: float) -> None:
    figures = f"{seconds * 1e6:10.1f} us {baseline * 1e6:10.1f} us {seconds / baseline:6.2f}"
    print(f"{what:48} {figures}  {baseline_name}", flush=True)


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turns(calls: list[Callable[[], object]], seconds: float, turn: int) -> list[float]:
    """The median time of each."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.monotonic() + seconds
    while not times[0] or time.monotonic() < end:
        for call, its_times in zip(calls, times, strict=True):
            its_times += [seconds_for(call) for _ in range(turn)]
    return [statistics.median(its_times) for its_times in times]


def time_tiny_calls(client: kernelserve.Client, flags: argparse.Namespace) -> None:
    x = np.full((1, 1), 3, np.float32)
    resident, out, p = client.upload(x), client.upload(x), client.program()
    program = p.build({"y": p.input("x", x.shape, x.dtype) * 3.0})
    calls: dict[str, Callable[[], Any]] = {
        "A tiny op on arrays": lambda: client.gemm(x, x).out,
        "A tiny op on resident tensors": lambda: client.gemm(resident, resident, out=out).out,
        "A tiny stored program": lambda: program.run({"x": x})["y"],
    }
    with grpc.insecure_channel(flags.server) as channel:
        execute: Callable[..., object] = channel.unary_unary("/kernelserve.v1.Kernels/Execute")
        empty = functools.partial(execute, b"")
        *times, baseline = in_turns([*calls.values(), empty], flags.seconds, turn=20)
    for (what, call), seconds in zip(calls.items(), times, strict=True):
        answer = call()
        assert (out.numpy() if answer is out else answer).item() == 9, what
        report(what, seconds, "an empty grpcio call", baseline)


class Model:
    """One sequence, whose new tokens follow `context` that the cache holds."""

    def __init__(self, client: kernelserve.Client, flags: argparse.Namespace) -> None:
        self.client, self.flags = client, flags
        width, heads = flags.heads * flags.head_size, flags.heads + 2 * flags.kv_heads
        shapes = [(heads * flags.head_size, width), (width, width)]
        shapes += [(2 * flags.mlp, width), (width, flags.mlp)]
        first = [self._random(shape) for shape in shapes]
        self.layers = [[self._copy(weight) for weight in first] for _ in range(flags.layers)]
        self.table = self._random((flags.vocabulary, width))
        pages = -(-(flags.context + flags.tokens) // PAGE)
        shape = flags.layers, 2, pages, PAGE, flags.kv_heads, flags.head_size
        self.cache = client.zeros(shape, "bfloat16")
        self.pages = client.upload(np.arange(pages, dtype=np.int32)[None])

    def build(self, count: int | None) -> kernelserve.Program:
        """For that many tokens, or with None for any number."""
        flags, p = self.flags, self.client.program()
        tokens = count or p.size("tokens", at_most=flags.tokens)
        x = p.embedding(self.table, p.input("ids", tokens, "int32"))
        positions = p.input("positions", tokens, "int32").reshape(1, -1)
        held, length = p.input("held", 1, "int32"), p.input("length", 1, "int32")
        k_at, v_at = flags.heads, flags.heads + flags.kv_heads
        for i, (qkv, out, gate_up, down) in enumerate(self.layers):
            h = p.gemm(p.rms_norm(x), qkv, trans_b=True).reshape(1, tokens, -1, flags.head_size)
            k, v = self.cache[i, 0], self.cache[i, 1]
            new = {"k": h[:, :, k_at:v_at], "v": h[:, :, v_at:], "k_cache": k, "v_cache": v}
            q = p.rope(h[:, :, :k_at], positions, block_table=self.pages, seqused_kv=held, **new)
            h = p.attention(q, k, v, causal=True, block_table=self.pages, seqused_kv=length)
            x = p.gemm(h.reshape(tokens, -1), out, trans_b=True, c=x)
            h = p.gated_activation(p.gemm(p.rms_norm(x), gate_up, trans_b=True))
            x = p.gemm(h, down, trans_b=True, c=x)
        logits = p.gemm(p.rms_norm(x[-1:]), self.table, trans_b=True)
        return p.build({"token": p.sample(logits, temperature=0).tokens})

    def inputs(self, count: int) -> dict[str, Any]:
        held = np.array([self.flags.context], np.int32)
        ids = np.arange(count, dtype=np.int32)
        places = {"positions": ids + held, "held": held, "length": held + count}
        return places | {"ids": ids % self.flags.vocabulary}

    def _random(self, shape: tuple[int, int]) -> kernelserve.ResidentTensor:
        values = np.random.default_rng(shape).standard_normal(shape, np.float32) * shape[1] ** -0.5
        return self.client.upload(values.astype("bfloat16"))

    def _copy(self, weight: kernelserve.ResidentTensor) -> kernelserve.ResidentTensor:
        copy = self.client.zeros(weight.shape, weight.dtype)
        copy[...] = weight
        return copy


def stream_ahead(
    program: kernelserve.Program, runs: Iterable[dict[str, Any]], out: dict[str, Any]
) -> tuple[float, float]:
    """Sends each run before the last has ended. The median time between ends, and in kernels."""
    sent: collections.deque[kernelserve.PendingRun] = collections.deque()
    ends, kernels = [], []
    with program.stream() as stream:
        for inputs in runs:
            sent.append(stream.send(inputs, out=out))
            if len(sent) > 1:
                kernels.append(sent.popleft().result().timing.kernel_seconds)
                ends.append(time.perf_counter())
    return float(np.median(np.diff(ends))), statistics.median(kernels[1:])


def time_step(model: Model, seconds: float) -> None:
    """Each run takes its token on the device."""
    token, program = model.client.zeros(1, "int32"), model.build(1)
    inputs, end = model.inputs(1) | {"ids": token}, time.monotonic() + seconds
    counts = itertools.takewhile(lambda n: n < 8 or time.monotonic() < end, itertools.count())
    step, kernels = stream_ahead(program, (inputs for _ in counts), {"token": token})
    report("A decode step", step, "its kernels", kernels)


def time_new_sizes(model: Model) -> None:
    most = min(model.flags.tokens, 512)
    runs = [model.inputs(count) for count in range(most, max(most - 32, 0), -1)]
    step, kernels = stream_ahead(model.build(None), runs, {})
    report(f"Steps of up to {most} tokens, each of a new size", step, "their kernels", kernels)


def time_sizes(model: Model, seconds: float) -> None:
    varying, most = model.build(None), model.flags.tokens
    varying.run(model.inputs(most))
    counts = sorted({min(count, most) for count in (1, 7, 64, 300, 2048, most)})
    for count in counts:
        fixed, inputs = model.build(count), model.inputs(count)
        expected = [fixed.run(inputs)["token"] for _ in range(3)][-1]
        runs: list[Callable[[], Any]] = [functools.partial(p.run, inputs) for p in (varying, fixed)]
        first = seconds_for(runs[0])
        assert runs[0]()["token"] == expected
        ours, baseline = in_turns(runs, seconds / len(counts), turn=3)
        report(f"A program for up to {most} tokens, with {count}", ours, "one for those", baseline)
        report("  its first run with that many", first, "the same", baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument("--tiny-only", action="store_true", help="leave the model out")
    for name, default in SHAPE.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()
    with kernelserve.connect(flags.server) as client:
        print(client.admin.info().devices[0].description)
        time_tiny_calls(client, flags)
        if not flags.tiny_only:
            model = Model(client, flags)
            time_step(model, flags.seconds)
            time_new_sizes(model)
            time_sizes(model, flags.seconds)


if __name__ == "__main__":
    main()
