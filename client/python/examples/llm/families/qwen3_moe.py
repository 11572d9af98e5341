"""Qwen3-MoE: Qwen3 with a mixture of experts in some or all layers."""

from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from ..settings import Settings
from .qwen3 import Qwen3


class Qwen3Moe(Qwen3):
    defaults: ClassVar[Settings] = Qwen3.defaults | {
        **{"num_hidden_layers": 24, "hidden_size": 2048, "num_key_value_heads": 4},
        **{"head_dim": None, "num_experts_per_tok": 8, "norm_topk_prob": False},
        **{"decoder_sparse_step": 1, "mlp_only_layers": None},
    }

    def slides(self, i: int) -> bool:
        return self.window is not None

    def has_experts(self, i: int) -> bool:
        c = self.config
        return i not in (c["mlp_only_layers"] or []) and (i + 1) % c["decoder_sparse_step"] == 0

    def feed_forward(self, p: ProgramBuilder, h: Value, x: Value, i: int) -> Any:
        c = self.config
        if not self.has_experts(i):
            return super().feed_forward(p, h, x, i)
        logits = self.linear(p, h, f"layers.{i}.mlp.gate")
        route = p.moe_route(logits, c["num_experts_per_tok"], renormalize=c["norm_topk_prob"])
        return x + self.experts(p, h, f"layers.{i}.mlp.experts", route)
