"""Mamba: each layer is a selective scan, and there is no attention."""

from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from ..model import Model
from ..recurrent import convolve, decay_rates, split
from ..settings import Settings
from ..step import Step


class Mamba(Model):
    defaults: ClassVar[Settings] = {
        **{"num_hidden_layers": 32, "hidden_size": 768, "state_size": 16, "expand": 2},
        **{"conv_kernel": 4, "use_bias": False, "use_conv_bias": True, "residual_in_fp32": True},
        **{"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
    }
    usual: ClassVar[Settings] = {"hidden_act": "silu"}
    embedding = "embeddings"
    has_states = True

    def configure(self, c: Settings) -> None:
        self.layers, self.max_positions = c["num_hidden_layers"], 2**30
        self.inner = c.get("intermediate_size") or int(c["expand"] * c["hidden_size"])
        self.convolved, self.state_size = self.inner, c["state_size"]
        self.scan_shape: tuple[int, ...] = self.inner, self.state_size

    def new_cache(self, pages: int) -> Any:
        return None

    def new_states(self, sequences: int) -> Any:
        """For each layer, a pool for its convolution and one for its scan."""
        inputs = sequences, self.config["conv_kernel"] - 1, self.convolved
        zeros, scans = self.client.zeros, (sequences, *self.scan_shape)
        return [
            (zeros(inputs, self.weights.dtype), zeros(scans, "float32")) for _ in range(self.layers)
        ]

    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any:
        name, bias = f"layers.{i}.mixer", self.config["use_bias"]
        h = self.linear(p, self.norm(p, x, f"layers.{i}.norm"), f"{name}.in_proj", bias)
        h = self.mix(p, h, step, name, *step.states[i])
        wide = "float32" if self.config["residual_in_fp32"] else None
        return self.linear(p, h, f"{name}.out_proj", bias, c=x, out_dtype=wide)

    def mix(
        self, p: ProgramBuilder, h: Value, step: Step, name: str, inputs: Any, state: Any
    ) -> Any:
        """All between a layer's two projections."""
        x, z = split(h, self.inner)
        x = convolve(
            p, self.weights, f"{name}.conv1d", x, step, inputs, self.config["use_conv_bias"]
        )
        h = self.linear(p, x.reshape(-1, self.inner), f"{name}.x_proj")
        dt, b, c = split(h, int(h.shape[1]) - 2 * self.state_size, self.state_size)
        # Under its own name, `linear` would add it too.
        dt_bias = self.weights.get(
            f"{name}.dt_bias", lambda source: source.array(f"{name}.dt_proj.bias"), "float32"
        )
        y = p.selective_scan(
            x,
            step.sequences(self.linear(p, dt, f"{name}.dt_proj")),
            decay_rates(self.weights, name),
            step.sequences(b),
            step.sequences(c),
            D=self.weights.array(f"{name}.D", "float32"),
            z=step.sequences(z),
            dt_bias=dt_bias,
            dt_softplus=True,
            **step.advance(state),
        )
        return y.reshape(-1, self.inner)

    def norm(self, p: ProgramBuilder, x: Value, name: str) -> Any:
        x = x if x.dtype == self.weights.dtype else p.cast(x, self.weights.dtype)
        weight = self.weights.array(f"{name}.weight")
        return p.rms_norm(x, weight, eps=self.config["layer_norm_epsilon"])

    def final_norm(self, p: ProgramBuilder, x: Value) -> Any:
        return self.norm(p, x, "norm_f")
