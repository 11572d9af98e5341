#!/usr/bin/env python3
"""Times our attention backends and PyTorch's FlashAttention-2 in turns, on one GPU.

Prints a Markdown table of TFLOP/s. Needs PyTorch with CUDA, and a built kernelserve-bench, which
checks our outputs. PyTorch's forward pass is checked here.
"""

import argparse
import itertools
import json
import statistics
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

PEER = "FlashAttention-2"
SECONDS_PER_ROUND = 0.02


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    kv_heads: int
    tokens: int
    channels: int
    backward: bool = False

    def label(self) -> str:
        sizes = f"{self.batch}, {self.heads}, {self.kv_heads}, {self.tokens}, {self.channels}"
        return f"backward, {sizes}" if self.backward else sizes

    def case(self, causal: bool) -> str:
        op = "attention_backward" if self.backward else "attention"
        return (
            f"{op} b={self.batch} h={self.heads} hkv={self.kv_heads} "
            f"s={self.tokens} d={self.channels} causal={int(causal)}"
        )

    def flops(self, causal: bool) -> float:
        full = (
            (10.0 if self.backward else 4.0)
            * self.batch
            * self.heads
            * self.tokens**2
            * self.channels
        )
        return full / 2 if causal else full


SHAPES = [
    Shape(16, 16, 16, 1024, 128),
    Shape(4, 16, 16, 4096, 128),
    Shape(1, 16, 16, 16384, 128),
    Shape(2, 32, 8, 8192, 128),
    Shape(4, 32, 32, 4096, 64),
    Shape(4, 8, 8, 4096, 256),
]
BACKWARD_SHAPES = [Shape(4, 16, 16, 4096, 128, backward=True)]


class Peer:
    """PyTorch's kernel on one shape, timed as kernelserve-bench times ours."""

    def __init__(self, shape: Shape, causal: bool) -> None:
        def random(heads: int) -> torch.Tensor:
            size = (shape.batch, shape.tokens, heads, shape.channels)
            return torch.randn(size, dtype=torch.bfloat16, device="cuda").transpose(1, 2)

        self.causal = causal
        self.inputs: list[tuple[torch.Tensor, ...]] = [
            (random(shape.heads), random(shape.kv_heads), random(shape.kv_heads)) for _ in range(2)
        ]
        self.check()
        self.outs: list[torch.Tensor] = []
        if shape.backward:
            self.inputs = [tuple(x.requires_grad_() for x in qkv) for qkv in self.inputs]
            self.outs = [self.attend(index) for index in range(len(self.inputs))]
            self.dout = random(shape.heads)
            self.run(0)
        self.launches = max(1, int(SECONDS_PER_ROUND / self.seconds(1)))

    def run(self, index: int) -> None:
        if not self.outs:
            self.attend(index)
            return
        index %= len(self.inputs)
        torch.autograd.grad(self.outs[index], self.inputs[index], self.dout, retain_graph=True)

    def attend(self, index: int) -> torch.Tensor:
        q, k, v = self.inputs[index % len(self.inputs)]
        return scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)

    def check(self) -> None:
        """Compares the last query of the first head, which sees every key, with float64."""
        q, k, v = (tensor[0, 0].double() for tensor in self.inputs[0])
        expected = torch.softmax(k @ q[-1] / q.shape[1] ** 0.5, dim=0) @ v
        torch.testing.assert_close(
            self.attend(0)[0, 0, -1].double(), expected, rtol=0.02, atol=0.002
        )

    def seconds(self, launches: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for index in range(launches):
            self.run(index)
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1000 / launches


def ask(bench: subprocess.Popen[str], case: str) -> Any:
    """Has the benchmark time one round of a case."""
    assert bench.stdin is not None
    assert bench.stdout is not None
    print(case, file=bench.stdin, flush=True)
    line = bench.stdout.readline()
    if not line:
        raise SystemExit(f"kernelserve-bench failed on: {case}")
    return json.loads(line)


def race(bench: subprocess.Popen[str], shape: Shape, causal: bool, rounds: int) -> dict[str, float]:
    """Returns each contender's median TFLOP/s."""
    peer = Peer(shape, causal)
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for name, score in ask(bench, shape.case(causal))["backends"].items():
            if "declined" in score:
                raise SystemExit(f"{name} declined {shape.case(causal)}: {score['declined']}")
            seconds[name].append(score["median_seconds"])
        seconds[PEER].append(peer.seconds(peer.launches))
    teraflops = shape.flops(causal) / 1e12
    return {name: teraflops / statistics.median(times) for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default="build/bin/kernelserve-bench", help="its path")
    parser.add_argument("--backends", default="flash,cudnn", help="ours, with commas between")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    ours = arguments.backends.split(",")
    names = [*ours, PEER]
    command = [arguments.bench, "--device=cuda:0", "--cases=-", "--json", "--rounds=1"]
    command.append(f"--backends={arguments.backends}")

    cells: defaultdict[str, list[dict[str, float]]] = defaultdict(list)
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as bench,
        sdpa_kernel(SDPBackend.FLASH_ATTENTION),
    ):
        print(f"{ask(bench, SHAPES[0].case(False))['device']}; PyTorch {torch.__version__}\n")
        print("| B, H, Hkv, S, D |", " | ".join(names), "|")
        print("|---" * (len(names) + 1) + "|")
        for shape in SHAPES + BACKWARD_SHAPES:
            full, causal = (
                race(bench, shape, masked, arguments.rounds) for masked in (False, True)
            )
            cells["backward" if shape.backward else "forward"] += [full, causal]
            rates = " | ".join(f"{full[name]:.0f} / {causal[name]:.0f}" for name in names)
            print("|", shape.label(), "|", rates, "|", flush=True)

    print()
    for name, direction in itertools.product(ours, cells):
        ratios = [cell[name] / cell[PEER] for cell in cells[direction]]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{name} / {PEER}, {direction}: geometric mean {mean:.3f}, "
            f"from {min(ratios):.3f} to {max(ratios):.3f}"
        )


if __name__ == "__main__":
    main()
