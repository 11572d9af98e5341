"""Gemma 3's language model: norms on both sides of each block, and mostly local attention."""

from typing import Any, ClassVar

import numpy as np
from kernelserve import ProgramBuilder, Value

from ..decoder import FULL, Decoder
from ..rope import rope_options
from ..settings import Settings
from ..step import Step


class Gemma3(Decoder):
    defaults: ClassVar[Settings] = {
        **{"num_hidden_layers": 26, "hidden_size": 2304, "max_position_embeddings": 131072},
        **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
        **{"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "norm_offset": 1},
        **{"query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6},
        **{"rope_theta": 1e6, "rope_local_base_freq": 1e4, "tie_word_embeddings": True},
    }
    usual: ClassVar[Settings] = {
        **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping")),
        "use_bidirectional_attention": False,
    }
    activation_key = "hidden_activation"
    norms_heads = True

    def configure(self, c: Settings) -> None:
        super().configure(c)
        self.scale = c["query_pre_attn_scalar"] ** -0.5

    def slides(self, i: int) -> bool:
        return bool((i + 1) % self.config["sliding_window_pattern"])

    def rope(self, i: int) -> Settings:
        c, kind = self.config, self.kinds[i]
        rope = {"rope_theta": c["rope_theta" if kind == FULL else "rope_local_base_freq"]}
        rope |= (c.get("rope_parameters") or {}).get(kind) or {}
        if kind == FULL:
            rope |= c.get("rope_scaling") or {}
        return rope_options(self.weights, f"rope.{kind}", rope, self.head_dim, self.max_positions)

    def embed(self, p: ProgramBuilder, step: Step) -> Any:
        # It was trained with the factor rounded to the weights' dtype.
        factor = np.array(self.config["hidden_size"] ** 0.5, self.weights.dtype)
        return super().embed(p, step) * float(factor)

    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any:
        name = f"layers.{i}"
        h = self.attention(p, self.norm(p, x, f"{name}.input_layernorm"), step, i)
        h = self.linear(p, h, f"{name}.self_attn.o_proj", self.out_bias)
        x = x + self.norm(p, h, f"{name}.post_attention_layernorm")
        h = self.mlp(p, self.norm(p, x, f"{name}.pre_feedforward_layernorm"), f"{name}.mlp")
        return x + self.norm(p, h, f"{name}.post_feedforward_layernorm")

    def norm(self, p: ProgramBuilder, x: Value, name: str) -> Any:
        return self.offset_norm(p, x, name, self.config["norm_offset"])
