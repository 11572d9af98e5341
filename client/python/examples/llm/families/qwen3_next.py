"""Qwen3-Next: the gated delta rule in most layers, gated attention in the rest, and experts."""

from typing import Any, ClassVar

import numpy as np
from kernelserve import ProgramBuilder, Value

from ..decoder import FULL
from ..recurrent import convolve, decay_rates, split
from ..rope import rope_options, rope_settings
from ..settings import Settings
from ..step import PAGE, Step
from .qwen3_moe import Qwen3Moe

LINEAR = "linear_attention"
L2_NORM_EPS = 1e-6


class Qwen3Next(Qwen3Moe):
    defaults: ClassVar[Settings] = Qwen3Moe.defaults | {
        **{"num_hidden_layers": 48, "num_attention_heads": 16, "num_key_value_heads": 2},
        **{"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4},
        **{"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_conv_kernel_dim": 4},
        **{"linear_num_value_heads": 32, "linear_value_head_dim": 128},
        **{"num_experts_per_tok": 10, "norm_topk_prob": True},
    }
    usual: ClassVar[Settings] = {"hidden_act": "silu"}
    turns_part_of_a_head = True
    has_states = True

    def configure(self, c: Settings) -> None:
        super().configure(c | {"layer_types": None})
        every = c["full_attention_interval"]
        by_rule = [LINEAR if (i + 1) % every else FULL for i in range(self.layers)]
        self.kinds = c.get("layer_types") or by_rule
        for kind in set(self.kinds) - {FULL, LINEAR}:
            raise ValueError(f"layer_types has {kind!r}, which this does not run")
        self.key_heads, self.key_dim = c["linear_num_key_heads"], c["linear_key_head_dim"]
        self.value_heads, self.value_dim = c["linear_num_value_heads"], c["linear_value_head_dim"]
        self.keys, self.values = self.key_heads * self.key_dim, self.value_heads * self.value_dim

    def new_cache(self, pages: int) -> Any:
        shape = 2, pages, PAGE, self.kv_heads, self.head_dim
        layers = (i for i, kind in enumerate(self.kinds) if kind == FULL)
        return {i: self.client.zeros(shape, self.weights.dtype) for i in layers}

    def new_states(self, sequences: int) -> Any:
        """For each linear layer, a pool for its convolution and one for its delta rule."""
        inputs = sequences, self.config["linear_conv_kernel_dim"] - 1, 2 * self.keys + self.values
        scans = sequences, self.value_heads, self.key_dim, self.value_dim
        return {
            i: (self.client.zeros(inputs, self.weights.dtype), self.client.zeros(scans, "float32"))
            for i, kind in enumerate(self.kinds)
            if kind == LINEAR
        }

    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any:
        if self.kinds[i] == FULL:
            return super().layer(p, x, step, i)
        h = self.delta_rule(p, self.norm(p, x, f"layers.{i}.input_layernorm"), step, i)
        x = self.linear(p, h, f"layers.{i}.linear_attn.out_proj", c=x)
        return self.feed_forward(p, self.norm(p, x, f"layers.{i}.post_attention_layernorm"), x, i)

    def attention(self, p: ProgramBuilder, h: Value, step: Step, i: int, **options: Any) -> Any:
        name, width = f"layers.{i}.self_attn", self.head_dim
        qkv = self.products(p, h, [f"{name}.{part}_proj" for part in "qkv"], self.qkv_bias)
        if len(qkv) == 1:
            qkv = split(qkv[0], 2 * self.heads * width, self.kv_heads * width)
        q, k, v = map(step.heads, qkv, (self.heads, self.kv_heads, self.kv_heads))
        q, gate = split(q, width)
        q, k = self.norm(p, q, f"{name}.q_norm"), self.norm(p, k, f"{name}.k_norm")
        pools = step.cache[i][0], step.cache[i][1]
        q = p.rope(q, step.positions, k=k, v=v, **self.rope(i), **step.append_to(*pools))
        out = step.heads(step.attend(q, *pools, scale=self.scale), self.heads)
        return p.gated_activation(gate, out, activation="sigmoid").reshape(-1, self.heads * width)

    def rope(self, i: int) -> Settings:
        rope = rope_settings(self.config)
        share = rope.pop("partial_rotary_factor", self.config["partial_rotary_factor"])
        turned = int(self.head_dim * share)
        options = rope_options(self.weights, "rope", rope, turned, self.max_positions)
        return options | {"rotary_dim": turned}

    def delta_rule(self, p: ProgramBuilder, h: Value, step: Step, i: int) -> Any:
        """All but the output's projection."""
        name, weights, (inputs, state) = f"layers.{i}.linear_attn", self.weights, step.states[i]
        qkvz = self.regrouped(p, h, name, "qkvz", [self.keys] * 2 + [self.values] * 2)
        qkv, z = split(qkvz, 2 * self.keys + self.values)
        b, a = split(self.regrouped(p, h, name, "ba", [self.value_heads] * 2), self.value_heads)
        qkv = convolve(p, weights, f"{name}.conv1d", qkv, step, inputs, bias=False)
        qk, v = split(qkv, 2 * self.keys)
        # Each head of q and k gets a length of 1.
        size = weights.get("unit", lambda _: np.full(self.key_dim, self.key_dim**-0.5), "float32")
        qk = p.rms_norm(step.heads(qk, 2 * self.key_heads), size, eps=L2_NORM_EPS / self.key_dim)
        steps = p.softplus(p.cast(a, "float32") + weights.array(f"{name}.dt_bias", "float32"))
        y = p.gated_delta_rule(
            qk[..., : self.key_heads, :],
            qk[..., self.key_heads :, :],
            step.heads(v, self.value_heads),
            step.sequences(steps * decay_rates(weights, name)),
            step.sequences(p.sigmoid(b)),
            **step.advance(state),
        )
        y = super().norm(p, y, f"{name}.norm")
        return p.gated_activation(z, y.reshape(-1, self.values))

    def regrouped(
        self, p: ProgramBuilder, h: Value, layer: str, name: str, widths: list[int]
    ) -> Any:
        """A projection's parts side by side. Its weight has a slice of each for every key head."""

        def order(_: object) -> Any:
            columns = np.arange(sum(widths)).reshape(self.key_heads, -1)
            parts = np.split(columns, np.cumsum(widths[:-1]) // self.key_heads, axis=1)
            return np.concatenate([part.ravel() for part in parts])

        columns = self.weights.get(f"order.{name}", order, "int32")
        return p.gather(self.linear(p, h, f"{layer}.in_proj_{name}"), columns, axis=1)

    def feed_forward(self, p: ProgramBuilder, h: Value, x: Value, i: int) -> Any:
        if self.has_experts(i):
            name = f"layers.{i}.mlp.shared_expert"
            x = x + p.sigmoid(self.linear(p, h, f"{name}_gate")) * self.mlp(p, h, name)
        return super().feed_forward(p, h, x, i)

    def norm(self, p: ProgramBuilder, x: Value, name: str) -> Any:
        return self.offset_norm(p, x, name, 1)
