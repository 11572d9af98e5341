"""DeepSeek-V3 and R1: latent attention, and experts that are chosen by sigmoid within groups."""

from typing import Any, ClassVar

import numpy as np
from kernelserve import ProgramBuilder, Value

from ..decoder import Decoder
from ..rope import rope_settings, yarn_gain
from ..settings import Settings
from ..source import Source
from ..step import PAGE, Step
from .llama import Llama


class DeepseekV3(Decoder):
    defaults: ClassVar[Settings] = Llama.defaults | {
        **{"num_hidden_layers": 61, "hidden_size": 7168, "max_position_embeddings": 4096},
        **{"num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512},
        **{"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "rope_interleave": True},
        **{"first_k_dense_replace": 3, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8},
        **{"norm_topk_prob": True, "routed_scaling_factor": 2.5},
    }
    usual: ClassVar[Settings] = {
        **{"scoring_func": "sigmoid", "topk_method": "noaux_tc"},
        **{"moe_layer_freq": 1, "sliding_window": None},
    }

    def configure(self, c: Settings) -> None:
        super().configure(c)
        # Each head of q and k has `plain` channels, and then `head_dim` that RoPE turns.
        self.plain, self.head_dim = c["qk_nope_head_dim"], c["qk_rope_head_dim"]
        self.rank, rope = c["kv_lora_rank"], rope_settings(c)
        gain = yarn_gain(rope.get("factor", 1), rope.get("mscale_all_dim") or 0)
        self.scale = (self.plain + self.head_dim) ** -0.5 * gain**2

    def new_cache(self, pages: int) -> Any:
        """A key is a latent vector, which is also the value, and then the turned channels."""
        shape = self.layers, pages, PAGE, 1, self.rank + self.head_dim
        return self.client.zeros(shape, self.weights.dtype)

    def attention(self, p: ProgramBuilder, h: Value, step: Step, i: int, **options: Any) -> Any:
        name, rank, pool = f"layers.{i}.self_attn", self.rank, step.cache[i]
        kv = self.linear(p, h, f"{name}.kv_a_proj_with_mqa", self.qkv_bias)
        latent = step.heads(self.norm(p, kv[:, :rank], f"{name}.kv_a_layernorm"), 1)
        turned = p.rope(step.heads(kv[:, rank:], 1), step.positions, **self.rope(i))
        p.append_kv(k=latent, v=turned, **step.append_to(pool[..., :rank], pool[..., rank:]))

        if self.config["q_lora_rank"]:
            h = self.linear(p, h, f"{name}.q_a_proj", self.qkv_bias)
            q = self.linear(p, self.norm(p, h, f"{name}.q_a_layernorm"), f"{name}.q_b_proj")
        else:
            q = self.linear(p, h, f"{name}.q_proj")
        # The matrices that would expand the latent vectors go on q and on the result instead.
        up = self.weights.get(f"{name}.kv_b_proj", lambda source: self.read_up(source, name))
        tokens, q = q.shape[0], q.reshape(q.shape[0], self.heads, -1)
        wide = p.cast(q[..., :1].expand(tokens, self.heads, pool.shape[-1]), q.dtype)
        plain = q[..., : self.plain].transpose(0, 1)
        p.gemm(plain, up[:, : self.plain], out=wide[..., :rank].transpose(0, 1))
        q, wide = (step.heads(x.reshape(tokens, -1), self.heads) for x in (q, wide))
        p.rope(q[..., self.plain :], step.positions, **self.rope(i), out=wide[..., rank:])
        out = step.attend(wide, pool, pool[..., :rank], scale=self.scale)
        out = out.reshape(tokens, self.heads, rank).transpose(0, 1)
        out = p.gemm(out, up[:, self.plain :], trans_b=True).transpose(0, 1)
        return p.cast(out, out.dtype).reshape(tokens, -1)

    def read_up(self, source: Source, name: str) -> Any:
        """[heads, a key's plain channels and then a value's, rank]. GGUF may hold it in two."""
        if self.weights.has(f"{name}.kv_b_proj"):
            whole = self.weights.unpacked(source.matrix(f"{name}.kv_b_proj"))
            return whole.reshape(self.heads, -1, self.rank)
        k, v = (self.weights.unpacked(source.matrix(f"{name}.{x}_b_proj")) for x in "kv")
        return np.concatenate([k.swapaxes(1, 2), v], axis=1, dtype=np.float32)

    def feed_forward(self, p: ProgramBuilder, h: Value, x: Value, i: int) -> Any:
        c, name = self.config, f"layers.{i}.mlp"
        if i < c["first_k_dense_replace"]:
            return super().feed_forward(p, h, x, i)
        gate = self.weights.array(f"{name}.gate.weight", "float32")
        route = p.moe_route(
            p.gemm(p.cast(h, "float32"), gate, trans_b=True),
            c["num_experts_per_tok"],
            renormalize=bool(c["norm_topk_prob"]),
            scoring="sigmoid",
            bias=self.weights.array(f"{name}.gate.e_score_correction_bias", "float32"),
            groups=c["n_group"],
            top_groups=c["topk_group"],
            scale=c["routed_scaling_factor"],
        )
        x = x + self.experts(p, h, f"{name}.experts", route)
        return self.mlp(p, h, f"{name}.shared_experts", c=x)
