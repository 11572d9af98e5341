#!/usr/bin/env python3
"""Times elementwise ops and reductions beside PyTorch eager, and their fusions beside Inductor.

Prints Markdown tables. Needs PyTorch, the Python client, and built programs. Both sides read the
same memory, replay a CUDA graph, and are timed by the card's clock, in turns. Every output is
checked. With --device cpu the sizes are small, and Inductor is left out.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import kernelserve.torch
import torch
from gemm_tables.rig import Rig, check, print_heading, print_row
from kernelserve import Client
from torch.nn import functional

# Takes what has the ops as its attributes, and the tensors.
Formula = Callable[[Any, Any], Any]

SINGLE: dict[str, Formula] = {
    "add": lambda m, t: m.add(t.x, t.y),
    "multiply by a row": lambda m, t: m.multiply(t.x, t.row),
    "div by a column": lambda m, t: m.div(t.x, t.column),
    "add a transpose": lambda m, t: m.add(t.x, t.tall.permute((1, 0))),
    "maximum, NCHW with NHWC": lambda m, t: m.maximum(t.image, t.pixels.permute((0, 3, 1, 2))),
    "subtract a channel's value": lambda m, t: m.subtract(t.image, t.channel),
    "abs of unaligned rows": lambda m, t: m.abs(t.x[:, 1:]),
    "relu": lambda m, t: m.relu(t.x),
    "gelu": lambda m, t: m.gelu(t.x),
    "silu": lambda m, t: m.silu(t.x),
    "tanh": lambda m, t: m.tanh(t.x),
    "exp": lambda m, t: m.exp(t.x),
    "sin": lambda m, t: m.sin(t.x),
    "erf": lambda m, t: m.erf(t.x),
    "pow": lambda m, t: m.pow(t.x, 3),
    "gt": lambda m, t: m.gt(t.x, t.y),
    "where": lambda m, t: m.where(t.mask, t.x, t.y),
    "addcmul": lambda m, t: m.addcmul(t.x, t.y, t.row),
    "sum of all": lambda m, t: m.sum(t.x),
    "sum of each row": lambda m, t: m.sum(t.x, dim=1),
    "sum of each column": lambda m, t: m.sum(t.x, dim=0),
    "mean of each 64": lambda m, t: m.mean(t.x.reshape(-1, 64), dim=1),
    "mean of each channel": lambda m, t: m.mean(t.image, dim=(0, 2, 3)),
    "mean over NHWC's pixels": lambda m, t: m.mean(t.pixels, dim=(1, 2)),
    "amax of unaligned rows": lambda m, t: m.amax(t.x[:, 1:], dim=1),
    "vector_norm of each row": lambda m, t: m.vector_norm(t.x, dim=1),
}


def eight_ops_and_a_sum(m: Any, t: Any) -> Any:
    z = m.add(m.multiply(t.x, t.y), t.row)
    z = m.multiply(m.sigmoid(z), m.abs(m.subtract(t.x, t.y)))
    return m.sum(m.square(m.add(z, 0.5)), dim=1)


def log_softmax_in_parts(m: Any, t: Any) -> Any:
    shifted = m.subtract(t.x, m.amax(t.x, dim=1, keepdim=True))
    return m.subtract(shifted, m.log(m.sum(m.exp(shifted), dim=1, keepdim=True)))


FUSED: dict[str, Formula] = {
    "8 ops and a row's sum": eight_ops_and_a_sum,
    "scale, shift, add and relu": lambda m, t: m.relu(
        m.add(m.add(m.multiply(t.x, t.row), t.row), t.y)
    ),
    "add and layer_norm": lambda m, t: m.layer_norm(m.add(t.x, t.y), t.row, t.row),
    "log_softmax in 6 ops": log_softmax_in_parts,
}


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias)


PYTORCH = SimpleNamespace(**vars(torch))
PYTORCH.gelu, PYTORCH.silu = functional.gelu, functional.silu
PYTORCH.vector_norm, PYTORCH.layer_norm = torch.linalg.vector_norm, layer_norm


class Recorder:
    """Notes a formula's calls, so that the last can be told where to write."""

    def __init__(self, builder: Any, last: int = 0, out: Any = None) -> None:
        self.builder, self.last, self.out, self.calls = builder, last, out, 0

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            self.calls += 1
            if self.calls == self.last:
                options["out"] = self.out
            return getattr(self.builder, name)(*arguments, warm_up=True, **options)

        return call


class Race(NamedTuple):
    label: str
    program: Any
    out: Any
    peer: Callable[[], object]
    expected: torch.Tensor


@functools.cache
def tensors(rig: Rig, client: Client, dtype: torch.dtype) -> tuple[Any, Any]:
    """The server's and PyTorch's views of the same memory. The large ones have 128 MiB."""
    rows, width = ((128 << 20) // dtype.itemsize // 4096 if rig.on_gpu else 512), 4096
    images = rows * width // (256 * 56 * 56) + 1
    shapes: dict[str, tuple[int, ...]] = {
        "x": (rows, width),
        "y": (rows, width),
        "mask": (rows, width),
        "tall": (width, rows),
    }
    shapes |= {"row": (width,), "column": (rows, 1), "channel": (256, 1, 1)}
    shapes |= {"image": (images, 256, 56, 56), "pixels": (images, 56, 56, 256)}
    ours = {
        name: kernelserve.torch.shared_tensor(client, shape, "bool" if name == "mask" else dtype)
        for name, shape in shapes.items()
    }
    for name, shared in ours.items():
        shared.local.bernoulli_() if name == "mask" else shared.local.normal_()
    return SimpleNamespace(**ours), SimpleNamespace(**{k: v.local for k, v in ours.items()})


def prepare(rig: Rig, client: Client, dtype: torch.dtype, fused: bool) -> list[Race]:
    ours, theirs = tensors(rig, client, dtype)
    races = []
    for name, formula in (FUSED if fused else SINGLE).items():
        with rig.attempt(name):
            peer: Any = functools.partial(formula, PYTORCH, theirs)
            expected = peer()
            out = kernelserve.torch.shared_tensor(client, expected.shape, expected.dtype)
            formula(counter := Recorder(client.program()), ours)
            formula(recorder := Recorder(client.program(), counter.calls, out), ours)
            program = recorder.builder.build({})
            program.run({})
            if rig.on_gpu:
                if fused:
                    torch.compiler.reset()
                    peer = functools.partial(torch.compile(formula), PYTORCH, theirs)
                peer = graphed(peer)
            label = f"{name}, {str(dtype).removeprefix('torch.')}"
            races.append(Race(label, program, out, peer, sampled(expected).clone()))
    return races


def graphed(work: Callable[[], object]) -> Callable[[], object]:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    replay: Callable[[], object] = graph.replay
    return replay


def sampled(x: torch.Tensor) -> torch.Tensor:
    flat = x.flatten()
    return flat[(len(flat) - 1) % 997 :: 997] if len(flat) > 1 << 16 else flat


def report(rig: Rig, title: str, peer: str, races: list[Race]) -> None:
    print_heading(f"{title}, µs", "Op", "Backend", "Ours", peer, "Speed")
    speeds = []
    for race in races:
        with rig.attempt(race.label):
            ours, theirs = [], []
            for _ in range(rig.rounds):
                race.program.run({})  # It takes the cost of switching the GPU between processes.
                ours.append(race.program.run({}).timing.kernel_seconds)
                theirs.append(one_replay(rig, race.peer))
            eps = 8e-3 if race.expected.dtype == torch.bfloat16 else 1e-5
            check(sampled(race.out.local), race.expected, eps)
            backends = dict.fromkeys(op.backend for op in race.program.run({}, explain=True).ops)
            mine, peers = statistics.median(ours) * 1e6, statistics.median(theirs) * 1e6
            speeds.append(peers / mine)
            print_row(
                race.label, ", ".join(backends), f"{mine:.0f}", f"{peers:.0f}", f"{speeds[-1]:.2f}"
            )
    if speeds:
        print(f"\nGeometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


def one_replay(rig: Rig, peer: Callable[[], object]) -> float:
    """From an idle card, as the server's run is."""
    peer()
    if rig.on_gpu:
        torch.cuda.synchronize()
    return rig.seconds(lambda index: index < 0 or peer())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default="build/bin", help="the folder of the programs")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be above 0")
    if not (arguments.bin / "kernelserve").is_file():
        parser.error(f"--bin: {arguments.bin} holds no kernelserve; run scripts/build")

    rig = Rig(arguments.bin, arguments.device == "cuda", arguments.rounds)
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name() if rig.on_gpu else 'CPU'}; PyTorch {torch.__version__}")
    with rig.client() as client:
        for title, fused in (("One op", False), ("Programs", True)):
            dtypes = (torch.bfloat16, torch.float32)
            races = [race for dtype in dtypes for race in prepare(rig, client, dtype, fused)]
            report(rig, title, "Inductor" if fused and rig.on_gpu else "Eager", races)
    sys.exit(1 if rig.failed else 0)


if __name__ == "__main__":
    main()
