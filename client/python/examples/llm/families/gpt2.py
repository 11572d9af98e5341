"""GPT-2: learned positions, layer norms, and an MLP with no gate."""

from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from ..model import Model
from ..settings import Settings
from ..step import Step


class Gpt2(Model):
    embedding = "wte"
    defaults: ClassVar[Settings] = {
        **{"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024},
        **{"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5},
        "tie_word_embeddings": True,
    }
    usual: ClassVar[Settings] = {"sliding_window": None}

    def configure(self, c: Settings) -> None:
        self.layers, self.max_positions = c["n_layer"], c["n_positions"]
        self.kv_heads, self.head_dim = c["n_head"], c["n_embd"] // c["n_head"]

    def embed(self, p: ProgramBuilder, step: Step) -> Any:
        places = self.weights.rows(p, "wpe", step.positions.reshape(-1))
        return super().embed(p, step) + places

    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any:
        c, heads, pools = self.config, self.kv_heads, (step.cache[i, 0], step.cache[i, 1])
        h = self.linear(p, self.norm(p, x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn", bias=True)
        qkv = step.heads(h, 3 * heads)
        q, k, v = (qkv[..., n * heads : (n + 1) * heads, :] for n in range(3))
        p.append_kv(k=k, v=v, **step.append_to(*pools))
        scale = self.head_dim**-0.5 if c.get("scale_attn_weights", True) else 1
        scale /= i + 1 if c.get("scale_attn_by_inverse_layer_idx") else 1
        h = step.attend(q, *pools, scale=scale)
        x = self.linear(p, h, f"h.{i}.attn.c_proj", bias=True, c=x)
        h, activation = self.norm(p, x, f"h.{i}.ln_2"), self.activation("activation_function")
        h = self.linear(p, h, f"h.{i}.mlp.c_fc", bias=True, activation=activation)
        return self.linear(p, h, f"h.{i}.mlp.c_proj", bias=True, c=x)

    def norm(self, p: ProgramBuilder, x: Value, name: str) -> Any:
        weight, bias = self.weights.array(f"{name}.weight"), self.weights.array(f"{name}.bias")
        return p.layer_norm(x, weight, bias, eps=self.config["layer_norm_epsilon"])

    def final_norm(self, p: ProgramBuilder, x: Value) -> Any:
        return self.norm(p, x, "ln_f")
