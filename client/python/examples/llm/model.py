"""What every family of models has."""

import abc
import sys
from typing import Any, ClassVar

from kernelserve import ProgramBuilder, Value

from .settings import Settings, refuse_unusual
from .step import PAGE, Memory, Step
from .weights import Weights

ACTIVATIONS = {
    **{name: name for name in ("relu", "silu", "gelu", "sigmoid")},
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
    "swish": "silu",
}


class Model(abc.ABC):
    """Adds a model's ops to programs. Between layers, x is [tokens, channels]."""

    defaults: ClassVar[Settings]  # What transformers takes where config.json is silent.
    usual: ClassVar[Settings] = {}  # Settings that the family runs at only this value, or null.
    embedding: ClassVar[str]
    has_states = False  # Whether any layer sums up a sequence in a state, which cannot be shared.
    turns_part_of_a_head = False  # Whether it follows the config's partial_rotary_factor.
    layers: int
    kv_heads: int
    head_dim: int
    max_positions: int

    def __init__(self, config: Settings, weights: Weights) -> None:
        self.config, self.weights, self.client = self.defaults | config, weights, weights.client
        usual: Settings = {"is_causal": True, "attention_chunk_size": None}
        usual |= {} if self.turns_part_of_a_head else {"partial_rotary_factor": 1}
        refuse_unusual("the config", self.config, usual | self.usual)
        tied = self.config["tie_word_embeddings"]
        self.table = "lm_head" if tied and not weights.has(self.embedding) else self.embedding
        self.head = self.table if tied and not weights.has("lm_head") else "lm_head"
        self.configure(self.config)
        self.vocabulary = self._trace()

    @abc.abstractmethod
    def configure(self, c: Settings) -> None:
        """Sets the sizes above."""

    @abc.abstractmethod
    def layer(self, p: ProgramBuilder, x: Value, step: Step, i: int) -> Any: ...

    @abc.abstractmethod
    def final_norm(self, p: ProgramBuilder, x: Value) -> Any: ...

    def embed(self, p: ProgramBuilder, step: Step) -> Any:
        return self.weights.rows(p, self.table, step.ids.reshape(-1))

    def forward(self, p: ProgramBuilder, step: Step) -> Any:
        x = self.embed(p, step)
        for i in range(self.layers):
            x = self.layer(p, x, step, i)
        return x

    def logits(self, p: ProgramBuilder, x: Value) -> Any:
        return self.linear(p, self.final_norm(p, x), self.head, out_dtype="float32")

    def new_memory(self, pages: int, sequences: int) -> Memory:
        return Memory(self.new_cache(pages), self.new_states(sequences))

    def new_states(self, sequences: int) -> Any:
        return None

    def new_cache(self, pages: int) -> Any:
        """`cache[layer]` holds a pool of keys and a pool of values."""
        shape = self.layers, 2, pages, PAGE, self.kv_heads, self.head_dim
        return self.client.zeros(shape, self.weights.dtype)

    def linear(
        self, p: ProgramBuilder, x: Value, name: str, bias: bool = False, **epilogue: Any
    ) -> Any:
        """With `bias`, the layer's bias is added if it has one."""
        ((weight, its_bias),) = self.weights.linears([name], bias)
        return p.gemm(x, weight, trans_b=True, bias=its_bias, **epilogue)

    def activation(self, key: str) -> Any:
        if self.config[key] not in ACTIVATIONS:
            raise ValueError(f"{key} is {self.config[key]!r}; this runs {', '.join(ACTIVATIONS)}")
        return ACTIVATIONS[self.config[key]]

    def _trace(self) -> int:
        """Writes a program that never runs, to upload every weight and check every shape.

        It gives the number of logits.
        """
        p = self.client.program()
        step = Step(p, self.new_memory(1, 1), p.input("table", (1, 1), "int32"))
        x = self.embed(p, step)
        for i in range(self.layers):
            self._report(i / self.layers)
            x = self.layer(p, x, step, i)
        logits = self.logits(p, x)
        self._report(1, end="\n")
        return int(logits.shape[-1])

    def _report(self, share: float, end: str = "") -> None:
        if self.weights.source:
            print(f"\rUploading weights: {share:4.0%}", end=end, file=sys.stderr, flush=True)
