"""What the layers share that keep a state for each sequence, in place of keys and values."""

import itertools
from typing import Any

import numpy as np
from kernelserve import ProgramBuilder, Value

from .step import Step
from .weights import Weights


def convolve(
    p: ProgramBuilder, weights: Weights, name: str, x: Value, step: Step, state: Any, bias: bool
) -> Any:
    """The short convolution and SiLU before a scan. The result has the shape that a scan takes."""
    return p.causal_conv1d(
        step.sequences(x),
        weights.array(f"{name}.weight")[:, 0],
        weights.array(f"{name}.bias") if bias else None,
        activation="silu",
        **step.advance(state),
    )


def decay_rates(weights: Weights, name: str) -> Any:
    """A, which is saved as the log of -A."""
    saved = f"{name}.A_log"
    return weights.get(saved, lambda s: -np.exp(s.array(saved).astype(np.float32)), "float32")


def split(x: Value, *widths: int) -> list[Any]:
    """Views of consecutive channels: one of each width, and then the rest."""
    edges = [0, *np.cumsum(widths).tolist(), None]
    return [x[..., start:end] for start, end in itertools.pairwise(edges)]
