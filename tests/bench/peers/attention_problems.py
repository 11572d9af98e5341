"""Attention problems for find_cliffs.py: their shapes, their data, and their answers in float64."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

import torch

OPTIONS = ("none", "padding", "mask", "bias", "alibi", "window", "prefix", "dropout")
WINDOW, PREFIX, DROPOUT = 255, 100, 0.1


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    channels: int
    option: str = "none"
    causal: bool = False
    dtype: str = "bfloat16"
    backward: bool = False

    def label(self) -> str:
        sizes = (self.batch, self.heads, self.kv_heads, self.queries, self.keys, self.channels)
        words = [self.dtype, *["causal"] * self.causal, *["backward"] * self.backward]
        return ", ".join([*map(str, sizes), *words, *[self.option] * (self.option != "none")])


WITH_DROPOUT = Problem(8, 16, 16, 2048, 2048, 64, "dropout", causal=True)
USUAL = [
    Problem(64, 12, 12, 512, 512, 64, "padding"),
    Problem(8, 32, 32, 1024, 1024, 64, "bias"),
    Problem(2, 32, 32, 2048, 2048, 128, "alibi", causal=True),
    Problem(8, 32, 8, 32, 4096, 128, "mask"),
    Problem(16, 32, 8, 1, 4096, 128, "padding"),
    WITH_DROPOUT,
    replace(WITH_DROPOUT, backward=True),
    Problem(4, 12, 12, 1024, 1024, 64, dtype="float32"),
    Problem(128, 12, 12, 256, 256, 32),
    Problem(128, 12, 12, 197, 197, 64),
    Problem(4, 32, 8, 2048, 2048, 128, causal=True, backward=True),
    Problem(4, 12, 12, 1024, 1024, 64, dtype="float32", backward=True),
    Problem(4, 8, 4, 12, 5000, 128, dtype="float32"),
    Problem(60, 16, 8, 136, 136, 64, "bias"),
    Problem(4, 8, 4, 1, 5000, 128, "mask"),
    Problem(4, 8, 4, 1, 5000, 128, "prefix", causal=True),
    Problem(4, 8, 4, 1000, 1000, 256, "bias", backward=True),
]


def draw(seeded: random.Random) -> Problem:
    """One that keeps a card busy for some hundreds of microseconds."""

    def log_uniform(least: float, most: float) -> int:
        return round(least * math.pow(most / least, seeded.random()))

    kind = seeded.choice(["prompt", "prompt", "prompt", "backward", "drafts", "decode"])
    is_short = kind in ("drafts", "decode")
    keys = log_uniform(1000, 12000) if is_short else log_uniform(128, 3000)
    queries = {"drafts": log_uniform(4, 64), "decode": 1}.get(kind, keys)
    channels, kv_heads = seeded.choice([32, 64, 64, 96, 128, 128, 256]), seeded.choice([2, 4, 8])
    heads = kv_heads * seeded.choice([1, 2, 4])
    batch = log_uniform(4e6, 2e7) // (keys * channels * (kv_heads if is_short else heads))
    option = seeded.choice(OPTIONS[:-1] if is_short else OPTIONS)
    return Problem(
        *(max(batch, 1), heads, kv_heads, queries, keys, channels, option),
        causal=option in ("window", "prefix") or seeded.random() < 0.5,
        dtype=seeded.choices(["bfloat16", "float16", "float32"], [6, 3, 1])[0],
        backward=kind == "backward",
    )


class Data:
    """A problem's tensors, as [batch, heads, tokens, channels], and its options in both forms."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.problem, self.device, p = problem, device, problem
        self.q, self.dout = (self.normal(p.batch, p.heads, p.queries, p.channels) for _ in "qd")
        self.k, self.v = (self.normal(p.batch, p.kv_heads, p.keys, p.channels) for _ in "kv")
        self.options: dict[str, Any] = {"causal": p.causal}  # Ours.
        self.addend = self.add_option()  # What PyTorch adds to the scores in their place.

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=getattr(torch, self.problem.dtype), device=self.device)

    def add_option(self) -> torch.Tensor:
        p, key = self.problem, torch.arange(self.problem.keys, device=self.device)
        ahead = (key[p.keys - p.queries :, None] - key)[None, None]
        shown = ahead >= 0 if p.causal and p.queries > 1 else torch.ones_like(ahead[:, :, :1]) > 0
        addend = torch.zeros((), device=self.device)
        if p.option == "padding":
            lengths = torch.randint(p.keys // 2, p.keys + 1, (p.batch, 1, 1, 1), device=self.device)
            self.options["mask"] = key < lengths
        elif p.option == "mask":
            self.options["mask"] = (self.normal(p.batch, 1, p.queries, p.keys) < 0.7) | (ahead == 0)
        elif p.option == "bias":
            addend = self.options["bias"] = self.normal(1, p.heads, p.queries, p.keys)
        elif p.option == "alibi":
            slopes = 2 ** (-8 * torch.arange(1, p.heads + 1, device=self.device) / p.heads)
            self.options["alibi_slopes"], addend = slopes, -slopes[:, None, None] * ahead.abs()
        elif p.option == "window":
            self.options["window"], shown = (WINDOW, 0), shown & (ahead <= WINDOW)
        elif p.option == "prefix":
            self.options["prefix_lens"] = torch.full((p.batch,), PREFIX, dtype=torch.int32)
            shown = shown | (key < PREFIX)
        elif p.option == "dropout":
            self.options |= {"dropout": DROPOUT, "seed": 1}
        return torch.where(shown & self.options.get("mask", True), addend, -math.inf)

    def sdpa_options(self) -> dict[str, Any]:
        p = self.problem
        options = {"dropout_p": self.options.get("dropout", 0)}
        if p.option in ("none", "dropout") and (not p.causal or p.queries in (1, p.keys)):
            return options | {"is_causal": p.causal and p.queries > 1}
        return options | {"attn_mask": self.addend.to(self.q.dtype)}

    def answers(self) -> list[torch.Tensor]:
        """`out`, or else the three gradients, of the last sequence and without dropout."""
        q, k, v = (x[-1].double().requires_grad_() for x in (self.q, self.k, self.v))
        group = self.problem.heads // self.problem.kv_heads
        scores = q @ k.repeat_interleave(group, 0).mT / math.sqrt(self.problem.channels)
        out = torch.softmax(scores + self.addend[-1], -1) @ v.repeat_interleave(group, 0)
        if not self.problem.backward:
            return [out.detach()]
        return list(torch.autograd.grad(out, (q, k, v), self.dout[-1].double()))
