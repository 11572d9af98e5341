"""A layer of experts, beside the time to read the chosen experts' weights once."""

import torch
from kernelserve import Client, ops

from .rig import Rig, check, print_heading, print_row

EXPERTS, TOP_K = 32, 4


class Layer:
    def __init__(self, rig: Rig, client: Client, width: int) -> None:
        self.rig, self.client, self.width = rig, client, width
        self.up = rig.random(EXPERTS, 2 * width, width, spread=width**-0.5)
        self.down = rig.random(EXPERTS, width, width, spread=width**-0.5)
        self.resident = client.upload(self.up), client.upload(self.down)

    def expected(self, x: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """For one token, with each intermediate rounded as ours is."""
        chosen = logits.topk(TOP_K)
        gate, up = (self.up[chosen.indices].float() @ x.float()).bfloat16().float().chunk(2, -1)
        hidden = (torch.nn.functional.silu(gate) * up).bfloat16().float()
        rows = (self.down[chosen.indices].float() @ hidden[..., None])[..., 0]
        return chosen.values.softmax(0) @ rows

    def row(self, tokens: int) -> list[str]:
        rig, client, width, slots = self.rig, self.client, self.width, tokens * TOP_K
        x, logits = rig.random(tokens, width), torch.randn(tokens, EXPERTS, device=rig.device)
        offsets, order = client.zeros(EXPERTS + 1, "int32"), client.zeros(slots, "int32")
        weights = client.zeros((tokens, TOP_K), "float32")
        halves, hidden, out = (
            client.zeros(shape, torch.bfloat16)
            for shape in ((slots, 2 * width), (slots, width), (tokens, width))
        )
        up, down = self.resident
        steps = [
            ops.moe_route(
                client.upload(logits), top_k=TOP_K, offsets=offsets, order=order, weights=weights
            ),
            ops.grouped_gemm(
                client.upload(x), up, offsets, order=order, trans_b=True, gather=True, out=halves
            ),
            ops.gated_activation(halves, out=hidden),
            ops.grouped_gemm(
                hidden, down, offsets, order=order, trans_b=True, weights=weights, out=out
            ),
        ]
        # The quickest way that PyTorch has to read memory and write next to none.
        parts, reading, backends = rig.race(client, steps, self.up.view(torch.float32).max)
        for token in (0, tokens // 2, tokens - 1):
            check(out[token].torch(), self.expected(x[token], logits[token]))
        used = len(logits.topk(TOP_K).indices.unique())
        floor = reading * used / EXPERTS * 1.5  # `down` is half the size of `up`.
        return [
            str(used),
            backends,
            " + ".join(f"{part * 1e6:.0f}" for part in parts),
            f"{sum(parts) * 1e6:.0f}",
            f"{floor * 1e6:.0f} ({self.up.nbytes / reading / 1e9:.0f} GB/s)",
            f"{floor / sum(parts):.0%}",
        ]


def table(rig: Rig) -> None:
    width = 2880 if rig.on_gpu else 96
    title = f"A bfloat16 layer of {EXPERTS} experts, top {TOP_K}, {width} wide, µs"
    parts = "Route + gate and up + activation + down"
    print_heading(title, "Tokens", "Experts", "Backends", parts, "Total", "Floor", "Share")
    with rig.client() as client:
        layer = Layer(rig, client, width)
        for tokens in (16, 1024):
            with rig.attempt(str(tokens)):
                print_row(tokens, *layer.row(tokens))
