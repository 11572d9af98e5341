"""The sizes of a Llama."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    mlp: int
    vocabulary: int = 128256
    context: int = 1024

    def matrices(self) -> list[tuple[int, int]]:
        """A layer's [outputs, inputs]: q, k and v; attention's output; gate and up; and down."""
        return [
            ((self.heads + 2 * self.kv_heads) * self.head_size, self.hidden),
            (self.hidden, self.heads * self.head_size),
            (2 * self.mlp, self.hidden),
            (self.hidden, self.mlp),
        ]


MODELS = {
    "llama-3.2-1b": Shape(16, 2048, 32, 8, 64, 8192),
    "llama-3.1-8b": Shape(32, 4096, 32, 8, 128, 14336),
}
