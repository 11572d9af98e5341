"""The step in PyTorch, in bfloat16."""

from collections.abc import Callable

import torch
from gemm_tables.rig import Rig
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .shape import Shape


class PeerModel:
    def __init__(self, rig: Rig, shape: Shape) -> None:
        self.rig, self.shape = rig, shape
        self.layers = [
            [rig.random(n, k, spread=k**-0.5) for n, k in shape.matrices()]
            for _ in range(shape.layers)
        ]
        self.head = rig.random(shape.vocabulary, shape.hidden, spread=shape.hidden**-0.5)
        self.gain = torch.ones_like(self.head[0])

    def bandwidth(self) -> float:
        """Bytes a second, by the quickest way that PyTorch has to read and write next to none."""
        read = self.head.view(torch.float32).max
        return float(
            self.head.nbytes / min(self.rig.seconds(lambda _: read(), 2) for _ in range(3))
        )

    def step(self, batch: int) -> Callable[[], object]:
        s, rig = self.shape, self.rig
        caches = [rig.random(2, batch, s.kv_heads, s.context, s.head_size) for _ in self.layers]
        ids = torch.randint(s.vocabulary, (batch,), device=rig.device)

        def run() -> torch.Tensor:
            x = self.head[ids]
            for (qkv, out, gate_up, down), (k, v) in zip(self.layers, caches, strict=True):
                q = (self.norm(x) @ qkv.T)[:, : s.heads * s.head_size]
                q = q.view(batch, s.heads, 1, s.head_size)
                h = functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
                x.addmm_(h.reshape(batch, -1), out.T)
                gate, up = (self.norm(x) @ gate_up.T).chunk(2, -1)
                x.addmm_(functional.silu(gate) * up, down.T)
            shares = (self.norm(x) @ self.head.T).softmax(-1, dtype=torch.float32)
            return (shares / torch.empty_like(shares).exponential_()).argmax(-1)

        if not rig.on_gpu:
            return run
        graph = torch.cuda.CUDAGraph()
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            run()
            with torch.cuda.graph(graph):
                run()
        # The graph holds only addresses, so this keeps the tensors.
        return lambda: (graph.replay(), run)

    def norm(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, self.gain.shape, self.gain, 1e-5)
