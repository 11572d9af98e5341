"""gpt-oss: attention sinks, a window in every other layer, and experts with a clamped gate."""

from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from ..decoder import Decoder
from ..settings import Settings
from ..step import Step

ALPHA, LIMIT = 1.702, 7.0


class GptOss(Decoder):
    defaults: ClassVar[Settings] = {
        **{"num_hidden_layers": 36, "hidden_size": 2880, "max_position_embeddings": 131072},
        **{"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64},
        **{"sliding_window": 128, "num_experts_per_tok": 4, "rms_norm_eps": 1e-5},
        **{"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
        "rope_theta": 150000.0,
        "rope_parameters": {
            **{"rope_type": "yarn", "factor": 32.0, "truncate": False},
            "original_max_position_embeddings": 4096,
        },
    }
    usual: ClassVar[Settings] = {"swiglu_limit": LIMIT, "hidden_act": "silu"}

    def slides(self, i: int) -> bool:
        return i % 2 == 0

    def attention(self, p: ProgramBuilder, h: Value, step: Step, i: int, **options: Any) -> Any:
        sinks = self.weights.array(f"layers.{i}.self_attn.sinks", "float32")
        return super().attention(p, h, step, i, sinks=sinks, **options)

    def feed_forward(self, p: ProgramBuilder, h: Value, x: Value, i: int) -> Any:
        logits = self.linear(p, h, f"layers.{i}.mlp.router", bias=True)
        route = p.moe_route(logits, self.config["num_experts_per_tok"])
        return x + self.experts(p, h, f"layers.{i}.mlp.experts", route)

    def gate_experts(self, p: ProgramBuilder, halves: list[Any], fused: bool) -> Any:
        return p.gated_activation(*halves, limit=LIMIT, alpha=ALPHA, up_offset=1, interleaved=fused)
