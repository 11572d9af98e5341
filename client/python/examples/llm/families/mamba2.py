"""Mamba-2: Mamba with one decay for each head, and a norm after the gate."""

import math
from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from ..recurrent import convolve, decay_rates, split
from ..settings import Settings
from ..step import Step
from .mamba import Mamba

# transformers has written infinity in both ways.
NO_LIMITS = (None, [0, math.inf], [0, {"__float__": "Infinity"}])


class Mamba2(Mamba):
    defaults: ClassVar[Settings] = Mamba.defaults | {
        **{"num_hidden_layers": 64, "hidden_size": 4096, "state_size": 128},
        **{"num_heads": 128, "head_dim": 64, "n_groups": 8, "tie_word_embeddings": False},
    }

    def configure(self, c: Settings) -> None:
        super().configure(c)
        if (limits := c.get("time_step_limit")) not in NO_LIMITS:
            raise ValueError(
                f"the config sets time_step_limit to {limits}, which this does not run"
            )
        self.inner = c["num_heads"] * c["head_dim"]
        self.convolved = self.inner + 2 * c["n_groups"] * self.state_size
        self.scan_shape = c["num_heads"], c["head_dim"], self.state_size

    def mix(
        self, p: ProgramBuilder, h: Value, step: Step, name: str, inputs: Any, state: Any
    ) -> Any:
        groups, bias = self.config["n_groups"], self.config["use_conv_bias"]
        z, h, dt = split(h, self.inner, self.convolved)
        h = convolve(p, self.weights, f"{name}.conv1d", h, step, inputs, bias)
        x, b, c = split(h, self.inner, groups * self.state_size)
        y = p.ssd_scan(
            step.heads(x, self.config["num_heads"]),
            step.sequences(dt),
            decay_rates(self.weights, name),
            step.heads(b, groups),
            step.heads(c, groups),
            D=self.weights.array(f"{name}.D", "float32"),
            dt_bias=self.weights.array(f"{name}.dt_bias", "float32"),
            dt_softplus=True,
            **step.advance(state),
        )
        return self.norm(p, p.gated_activation(z, y.reshape(-1, self.inner)), f"{name}.norm")
