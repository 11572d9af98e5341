"""A layer of experts, beside the time to read the chosen experts once, or to do the arithmetic."""

import statistics
from typing import NamedTuple

import torch
from kernelserve import Client

from .rig import Rig, check, print_heading, print_row


class Shape(NamedTuple):
    experts: int
    top_k: int
    width: int
    inner: int
    tokens: tuple[int, ...]


SHAPES = Shape(32, 4, 2880, 2880, (16, 1024)), Shape(128, 8, 2048, 768, (1, 16, 256, 8192))
SMALL_SHAPE = Shape(32, 4, 96, 64, (1, 16))
MATRIX_FLOPS = 700e12  # About what an H100 sustains in bfloat16.


class Layer:
    def __init__(self, rig: Rig, client: Client, shape: Shape) -> None:
        self.rig, self.client, self.shape = rig, client, shape
        experts, _, width, inner, _ = shape
        self.up = rig.random(experts, 2 * inner, width, spread=width**-0.5)
        self.down = rig.random(experts, width, inner, spread=inner**-0.5)
        self.resident = client.upload(self.up), client.upload(self.down)

    def expected(self, x: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """For one token, with each intermediate rounded as ours is."""
        chosen = logits.topk(self.shape.top_k)
        gate, up = (self.up[chosen.indices].float() @ x.float()).bfloat16().float().chunk(2, -1)
        hidden = (torch.nn.functional.silu(gate) * up).bfloat16().float()
        rows = (self.down[chosen.indices].float() @ hidden[..., None])[..., 0]
        return chosen.values.softmax(0) @ rows

    def row(self, tokens: int) -> list[str]:
        rig, client, (experts, top_k, width, inner, _) = self.rig, self.client, self.shape
        x, logits = rig.random(tokens, width), torch.randn(tokens, experts, device=rig.device)
        up, down = self.resident
        p = client.program()
        route = p.moe_route(client.upload(logits), top_k=top_k)
        offsets, order = route.offsets, route.order
        halves = p.grouped_gemm(
            client.upload(x), up, offsets, order=order, trans_b=True, gather=True
        )
        hidden = p.gated_activation(halves)
        mixed = p.grouped_gemm(
            hidden, down, offsets, order=order, trans_b=True, weights=route.weights
        )
        program = p.build({"out": mixed})
        out = client.zeros((tokens, width), torch.bfloat16)
        ours, readings = [], []
        for _ in range(rig.rounds):
            # The first run takes the cost of switching the GPU between processes.
            results = [program.run(out={"out": out}) for _ in range(2)]
            ours.append(results[1].timing.kernel_seconds)
            # The quickest way that PyTorch has to read memory and write next to none.
            readings.append(rig.seconds(lambda _: self.up.view(torch.float32).max(), 2))
        for token in (0, tokens // 2, tokens - 1):
            check(out[token].torch(), self.expected(x[token], logits[token]))
        seconds, reading = statistics.median(ours), statistics.median(readings)
        used = len(logits.topk(top_k).indices.unique())
        floor = reading * used / experts * 1.5  # `down` is half the size of `up`.
        floor = max(floor, 6 * tokens * top_k * width * inner / MATRIX_FLOPS)
        return [
            str(used),
            f"{seconds * 1e6:.0f}",
            f"{floor * 1e6:.0f} ({self.up.nbytes / reading / 1e9:.0f} GB/s)",
            f"{floor / seconds:.0%}",
        ]


def table(rig: Rig) -> None:
    with rig.client() as client:
        for shape in SHAPES if rig.on_gpu else [SMALL_SHAPE]:
            title = "A bfloat16 layer of {} experts, top {}, {} by {}, µs".format(*shape)
            print_heading(title, "Tokens", "Experts", "As one program", "Floor", "Share")
            layer = Layer(rig, client, shape)
            for tokens in shape.tokens:
                with rig.attempt(str(tokens)):
                    print_row(tokens, *layer.row(tokens))
