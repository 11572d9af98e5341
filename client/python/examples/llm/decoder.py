"""The layers that Llama and its descendants share. A family overrides what it does differently."""

from typing import Any

import numpy as np
from kernelserve import ProgramBuilder, Value

from .model import Model
from .rope import rope_options, rope_settings
from .settings import Settings
from .source import Source
from .step import Step

FULL, SLIDING = "full_attention", "sliding_attention"


class Decoder(Model):
    embedding = "embed_tokens"
    activation_key = "hidden_act"
    norms_heads = False  # Whether each head of q and k has an RMS norm before RoPE.

    def configure(self, c: Settings) -> None:
        self.layers, self.max_positions = c["num_hidden_layers"], c["max_position_embeddings"]
        self.heads = c["num_attention_heads"]
        self.kv_heads = c.get("num_key_value_heads") or self.heads
        self.head_dim = c.get("head_dim") or c["hidden_size"] // self.heads
        self.scale = self.head_dim**-0.5
        # The config says whether there are biases, whatever the files hold.
        self.qkv_bias = self.out_bias = bool(c.get("attention_bias"))
        self.mlp_bias = bool(c.get("mlp_bias"))
        self.window = self.sliding_window()
        by_rule = [SLIDING if self.slides(i) else FULL for i in range(self.layers)]
        self.kinds = c.get("layer_types") or by_rule
        for kind in set(self.kinds) - {FULL, SLIDING if self.window else FULL}:
            raise ValueError(f"layer_types has {kind!r} with a sliding window of {self.window}")

    def sliding_window(self) -> Any:
        return self.config.get("sliding_window")

    def slides(self, i: int) -> bool:
        """Whether a layer has the window, if the config has no layer_types."""
        return self.window is not None

    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any:
        h = self.attention(p, self.norm(p, x, f"layers.{i}.input_layernorm"), step, i)
        x = self.linear(p, h, f"layers.{i}.self_attn.o_proj", self.out_bias, c=x)
        return self.feed_forward(p, self.norm(p, x, f"layers.{i}.post_attention_layernorm"), x, i)

    def attention(self, p: ProgramBuilder, h: Value, step: Step, i: int, **options: Any) -> Any:
        """All but the output's projection."""
        name = f"layers.{i}.self_attn"
        qkv = self.products(p, h, [f"{name}.{part}_proj" for part in "qkv"], self.qkv_bias)
        if len(qkv) == 1:
            k_at, v_at = self.heads * self.head_dim, (self.heads + self.kv_heads) * self.head_dim
            qkv = [qkv[0][:, :k_at], qkv[0][:, k_at:v_at], qkv[0][:, v_at:]]
        q, k, v = map(step.heads, qkv, (self.heads, self.kv_heads, self.kv_heads))
        if self.norms_heads:
            q, k = self.norm(p, q, f"{name}.q_norm"), self.norm(p, k, f"{name}.k_norm")
        pools = step.cache[i, 0], step.cache[i, 1]
        q = p.rope(q, step.positions, k=k, v=v, **self.rope(i), **step.append_to(*pools))
        window = (self.window - 1, 0) if self.kinds[i] == SLIDING else None
        return step.attend(q, *pools, scale=self.scale, window=window, **options)

    def rope(self, i: int) -> Settings:
        rope = rope_settings(self.config)
        options = rope_options(self.weights, "rope", rope, self.head_dim, self.max_positions)
        return options | {"interleaved": bool(self.config.get("rope_interleave"))}

    def feed_forward(self, p: ProgramBuilder, h: Value, x: Value, i: int) -> Any:
        """Adds its result to x."""
        return self.mlp(p, h, f"layers.{i}.mlp", c=x)

    def mlp(self, p: ProgramBuilder, h: Value, name: str, **epilogue: Any) -> Any:
        halves = self.products(p, h, [f"{name}.gate_proj", f"{name}.up_proj"], self.mlp_bias)
        h = p.gated_activation(*halves, activation=self.activation(self.activation_key))
        return self.linear(p, h, f"{name}.down_proj", self.mlp_bias, **epilogue)

    def products(self, p: ProgramBuilder, x: Value, names: list[str], bias: bool) -> list[Any]:
        """One value if the layers could be joined, and otherwise one for each."""
        linears = self.weights.linears(names, bias)
        return [p.gemm(x, weight, trans_b=True, bias=its_bias) for weight, its_bias in linears]

    def experts(self, p: ProgramBuilder, h: Value, name: str, route: Any) -> Any:
        """Each token's experts' results, summed with the route's weights."""

        def grouped(x: Value, parts: list[str], **options: Any) -> list[Any]:
            names = [f"{name}.{part}" for part in parts]
            options |= {"offsets": route.offsets, "order": route.order, "trans_b": True}
            linears = self.weights.linears(names, self.mlp_bias, experts=route.counts.shape[0])
            return [p.grouped_gemm(x, weight, bias=bias, **options) for weight, bias in linears]

        fused = self.weights.has(f"{name}.gate_up_proj")
        halves = grouped(h, ["gate_up_proj"] if fused else ["gate_proj", "up_proj"], gather=True)
        hidden = self.gate_experts(p, halves, fused)
        return grouped(hidden, ["down_proj"], weights=route.weights)[0]

    def gate_experts(self, p: ProgramBuilder, halves: list[Any], fused: bool) -> Any:
        """`fused` says that gate and up were saved as one matrix."""
        return p.gated_activation(*halves, activation=self.activation(self.activation_key))

    def norm(self, p: ProgramBuilder, x: Value, name: str) -> Any:
        return p.rms_norm(x, self.weights.array(f"{name}.weight"), eps=self.config["rms_norm_eps"])

    def offset_norm(self, p: ProgramBuilder, x: Value, name: str, offset: float) -> Any:
        """For a norm whose weight is saved less `offset`."""

        def read(source: Source) -> Any:
            return source.array(f"{name}.weight").astype(np.float32) + offset

        weight = self.weights.get(name, read, "float32")
        return p.rms_norm(x, weight, eps=self.config["rms_norm_eps"])

    def final_norm(self, p: ProgramBuilder, x: Value) -> Any:
        return self.norm(p, x, "norm")
