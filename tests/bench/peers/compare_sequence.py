#!/usr/bin/env python3
"""Times the sequence ops on a GPU, beside their floors and the Triton kernels that are installed.

The peers are mamba-ssm's and flash-linear-attention's. Each of our times is that of the kernels in
a replayed CUDA graph, and includes saving the states that they advance. The memory floor is the
time of PyTorch's copy of as many bytes as an op must read and write.
"""

import argparse
import functools
import importlib
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kernelserve
import numpy as np
import torch
from gemm_tables.rig import Rig, check, print_heading, print_row, succeeded

BATCH, TOKENS, STEP_ROWS = 8, 4096, 128
EXPONENTIALS_PER_CLOCK = 16  # Of one multiprocessor.
Tensors = dict[str, torch.Tensor]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Its first dimension repeats, so that only one entry has to be uploaded."""
    return torch.randn(shape[1:], device="cuda").to(dtype).expand(shape)


def mamba(rows: int, tokens: int, heads: tuple[int, ...], keys: tuple[int, ...]) -> Tensors:
    rates = heads[:1] if len(heads) == 2 else (*heads, *keys)
    return {
        "x": normal(rows, tokens, *heads),
        "dt": normal(rows, tokens, heads[0]),
        "A": -torch.rand(rates, device="cuda") * 4,
        "B": normal(rows, tokens, *keys),
        "C": normal(rows, tokens, *keys),
        "D": torch.ones(heads[0], device="cuda"),
        "dt_bias": torch.full(heads[:1], -4.0, device="cuda"),
    }


def delta(rows: int, tokens: int) -> Tensors:
    def unit() -> torch.Tensor:
        return torch.nn.functional.normalize(normal(1, tokens, 32, 128), dim=-1)

    gates = normal(1, tokens, 32, dtype=torch.float32)
    one = {"q": unit(), "k": unit(), "v": normal(1, tokens, 32, 128)}
    one |= {"g": -gates.abs() / 16, "beta": gates.flip(1).sigmoid().bfloat16()}
    return {name: x.expand(rows, *x.shape[1:]) for name, x in one.items()}


def imported(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError:
        return None


def peer_of(op: str) -> Callable[..., torch.Tensor] | None:
    if op == "ssd_scan":
        scan = imported("mamba_ssm.ops.triton.ssd_combined", "mamba_chunk_scan_combined")
        return scan and functools.partial(scan, chunk_size=256, dt_softplus=True)
    rule = imported("fla.ops.gated_delta_rule", "chunk_gated_delta_rule")
    return rule and (lambda **given: rule(**given)[0])


def prompts() -> dict[str, Tensors]:
    ssd = mamba(BATCH, TOKENS, (80, 64), (1, 128))
    return {"ssd_scan": ssd, "gated_delta_rule": delta(BATCH, TOKENS)}


class Bench:
    def __init__(self, client: kernelserve.Client, rounds: int) -> None:
        self.client, self.rounds = client, rounds
        self.rig = Rig(Path(), on_gpu=True, rounds=rounds)
        source = torch.empty(1 << 29, dtype=torch.uint8, device="cuda")
        copy = functools.partial(torch.empty_like(source).copy_, source)
        self.bytes_per_second = 2 * len(source) / self.theirs(copy)

    def upload(self, x: torch.Tensor) -> kernelserve.ResidentTensor:
        if x.stride(0):
            return self.client.upload(x.cpu())
        whole = self.client.zeros(x.shape, x.dtype)
        self.client.cast(self.client.upload(x[:1].cpu()).expand(*x.shape), x.dtype, out=whole)
        return whole

    def theirs(self, launch: Callable[[], object]) -> float:
        return statistics.median(
            self.rig.seconds(lambda _: launch(), 3) for _ in range(self.rounds)
        )

    def ours(self, add: Callable[[kernelserve.ProgramBuilder, int], object], ops: int = 4) -> float:
        """The time of each of `ops` calls of `add` in one program."""
        p = self.client.program()
        for index in range(ops):
            add(p, index)
        program = p.build({})
        times = [program.run({}).timing.kernel_seconds for _ in range(2 + self.rounds)]
        program.release()
        return float(statistics.median(times[2:])) / ops

    def op(self, name: str, given: dict[str, Any]) -> float:
        return self.ours(lambda p, _: getattr(p, name)(**given))

    def resident(self, given: Tensors) -> dict[str, Any]:
        options = {"dt_softplus": True} if "dt" in given else {}
        return {name: self.upload(x) for name, x in given.items()} | options

    @staticmethod
    def row(label: str, ours: float, against: str, theirs: float) -> None:
        print_row(
            label, f"{ours * 1e6:.1f}", against, f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}"
        )

    def floor_row(self, label: str, ours: float, moved: int) -> None:
        self.row(label, ours, "the memory floor", moved / self.bytes_per_second)

    def scan(self, op: str, given: Tensors) -> None:
        ours, values = self.resident(given), "x" if "x" in given else "v"
        forward = self.op(op, ours)
        backward = self.op(f"{op}_backward", ours | {"dout": ours[values]})
        moved = sum(x.nbytes for x in given.values()) + given[values].nbytes
        self.floor_row(op, forward, moved)
        self.floor_row(f"{op}_backward", backward, 2 * moved - given[values].nbytes)
        if (peer := peer_of(op)) is None:
            return
        leaves = {name: x.contiguous().requires_grad_() for name, x in given.items()}
        out, into = peer(**leaves), self.client.zeros(given[values].shape, "bfloat16")
        getattr(self.client, op)(**ours, out=into)
        check(into[-1, -256:].torch(), out[-1, -256:].detach(), eps=2e-2)
        with torch.no_grad():
            self.row(op, forward, "Triton", self.theirs(lambda: peer(**leaves)))
        with self.rig.attempt(f"{op}_backward in Triton"):
            inputs = list(leaves.values())
            grad = functools.partial(
                torch.autograd.grad, out, inputs, leaves[values].detach(), True
            )
            self.row(f"{op}_backward", backward, "Triton", self.theirs(grad))

    def scans(self) -> None:
        for op, given in prompts().items():
            self.scan(op, given)

    def selective(self) -> None:
        given = mamba(BATCH, TOKENS, (4096,), (16,))
        card = torch.cuda.get_device_properties(0)
        rate = EXPONENTIALS_PER_CLOCK * card.multi_processor_count * card.clock_rate * 1e3
        ours = self.resident(given)
        ours["z"] = self.upload(given["x"])
        floor = 16 * given["x"].numel() / rate
        self.row(
            "selective_scan", self.op("selective_scan", ours), "the exponentials' floor", floor
        )

    def steps(self) -> None:
        """Each op of a program has its own pool, as each layer would, so that none stays in L2."""
        rows = self.client.upload(np.random.default_rng(0).permutation(STEP_ROWS).astype(np.int32))
        for op, given, shape in (
            ("selective_scan", mamba(STEP_ROWS, 1, (8192,), (16,)), (8192, 16)),
            ("ssd_scan", mamba(STEP_ROWS, 1, (80, 64), (1, 128)), (80, 64, 128)),
            ("gated_delta_rule", delta(STEP_ROWS, 1), (32, 128, 128)),
        ):
            pools = self.client.zeros((4, STEP_ROWS, *shape), "float32")
            ours = self.resident(given) | {"state_indices": rows}
            moved = 2 * 4 * STEP_ROWS * math.prod(shape)
            alone = [getattr(kernelserve.ops, op)(**ours, state=pools[i % 4]) for i in range(8)]
            times = [succeeded(r).timing.kernel_seconds for r in self.client.execute(alone)]
            self.floor_row(f"A step of {op}, its kernels", statistics.median(times), moved)
            seconds = self.ours(lambda p, i: getattr(p, op)(**ours, state=pools[i]))  # noqa: B023
            self.floor_row(f"A step of {op}, with the undo log", seconds, moved)

    def convolution(self) -> None:
        x = normal(BATCH, TOKENS, 4096)
        given = self.resident({"x": x, "weight": normal(4096, 4), "bias": x[0, 0]})
        seconds = self.op("causal_conv1d", given | {"activation": "silu"})
        self.floor_row("causal_conv1d", seconds, 2 * x.nbytes)

    def streams(self) -> None:
        x, y, wide = normal(8192, 4, 4096), normal(8192, 4096), torch.float32
        weights = {"mix": normal(8192, 4, 4, dtype=wide), "post": normal(8192, 4, dtype=wide)}
        given = self.resident({"x": x, "y": y} | weights)
        self.floor_row("stream_mix", self.op("stream_mix", given), 2 * x.nbytes + y.nbytes)
        gates = {"phi": normal(16384, 24, dtype=wide), "alpha": x[0, 0, :3], "bias": x[0, 0, :24]}
        seconds = self.op("hyper_connection", self.resident(gates) | {"x": given["x"]})
        self.floor_row("hyper_connection", seconds, x.nbytes + y.nbytes)

    def prefix(self) -> None:
        """64 sequences of 32 heads over 8, which share 32768 keys and have 256 of their own."""
        shared, own = np.arange(2048), 2048 + np.arange(64 * 16).reshape(64, 16)
        q = self.upload(normal(64, 1, 32, 128))
        k, v = (self.upload(normal(3072, 16, 8, 128)) for _ in range(2))

        def table(pages: Any) -> dict[str, Any]:
            lengths = np.full(len(pages), 16 * pages.shape[1], np.int32)
            return {"block_table": pages.astype(np.int32), "seqused_kv": lengths}

        whole = table(np.hstack([np.tile(shared, (64, 1)), own]))
        pages, length = table(shared[None]).values()
        parts = {"prefix_block_table": pages, "prefix_seqused": length} | table(own)
        once = self.ours(
            lambda p, _: kernelserve.shared_prefix_attention(p, q, k, v, k, v, **parts)
        )
        each = self.ours(lambda p, _: p.attention(q, k, v, **whole))
        self.row("shared_prefix_attention", once, "attention on the same pages", each)


PARTS = ("scans", "selective", "steps", "convolution", "streams", "prefix")


def run(client: kernelserve.Client, parts: list[str], rounds: int) -> bool:
    bench = Bench(client, rounds)
    print_heading(torch.cuda.get_device_name(), "Case", "Ours, µs", "Against", "µs", "Ratio")
    for part in parts:
        with bench.rig.attempt(part):
            getattr(bench, part)()
    return not bench.rig.failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with kernelserve.connect(args.server) as client:
        sys.exit(not run(client, args.only, args.rounds))


if __name__ == "__main__":
    main()
