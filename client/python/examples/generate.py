#!/usr/bin/env python3
"""Continues prompts with a language model that runs on a kernelserve server.

The weights and the paged cache stay on the server, and each token costs one call.
It needs `pip install tokenizers huggingface_hub`, `gguf` for a .gguf file, and no PyTorch.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from kernelserve import Client, ProgramBuilder, Value
from llm.loading import add_model_flags, connected, load
from llm.model import Model
from llm.rules import Rules
from llm.step import Step, pages_for


def share_out(model: Model, lengths: list[int]) -> tuple[Any, Any]:
    """Memory with room for sequences of these lengths, and the table of each one's pages."""
    if max(lengths) > model.max_positions:
        raise ValueError(f"that takes {max(lengths)} positions of {model.max_positions}")
    pages = np.array([pages_for(length) for length in lengths])
    table = (pages.cumsum() - pages)[:, None] + np.arange(pages.max())  # Its tails go unread.
    memory = model.new_memory(int(pages.sum()), len(lengths))
    return memory, model.client.upload(table.astype(np.int32))


def prompt_inputs(prompts: list[list[int]]) -> dict[str, Any]:
    lengths = [len(prompt) for prompt in prompts]
    return {
        "ids": np.concatenate(prompts),
        "positions": np.concatenate([np.arange(length) for length in lengths]),
        "lengths": np.array(lengths),
        "starts": np.cumsum([0, *lengths]),
        "held": [0] * len(prompts),
    }


def generate(
    model: Model, prompts: list[list[int]], count: int, rules: Rules | None = None, **sampling: Any
) -> Iterator[Any]:
    """Yields `count` times the next token of each prompt."""
    if not all(prompts):
        raise ValueError("a prompt has no tokens")
    cache = share_out(model, [len(prompt) + count - 1 for prompt in prompts])
    inputs, rules, rows = prompt_inputs(prompts), rules or Rules({}), prompts
    ruled = rules.inputs(rows, 0, count, model.vocabulary)
    sampling["repetition_penalty"] = rules.settings.get("repetition_penalty")

    def sample(p: ProgramBuilder, logits: Value, **options: Any) -> dict[str, Value]:
        options |= {name: p.input(name, t.shape, t.dtype) for name, t in ruled.items()}
        return {"tokens": p.sample(logits, **options, **sampling).tokens}

    # The prompts go through once, so their program is not kept.
    p = model.client.program()
    x = model.forward(p, Step(p, *cache, len(inputs["ids"])))
    logits = model.logits(p, p.gather(x, inputs["starts"][1:] - 1))
    tokens = p.run_once(sample(p, logits), inputs | ruled)["tokens"]
    yield tokens

    # Every later step is the same program with new inputs.
    p = model.client.program()
    logits = model.logits(p, model.forward(p, Step(p, *cache)))
    drawn = sample(p, logits, offsets=p.input("offsets", len(prompts), "uint64"))
    with p.build(drawn).stream() as stream:
        for n in range(1, count):
            lengths = inputs["lengths"] + n
            step = {"ids": tokens[:, None], "positions": lengths[:, None] - 1, "lengths": lengths}
            if ruled:
                rows = [[*row, token] for row, token in zip(rows, tokens.tolist(), strict=True)]
                step |= rules.inputs(rows, n, count, model.vocabulary)
            tokens = stream.run(step | {"offsets": [n] * len(prompts)})["tokens"]
            yield tokens


def run(args: argparse.Namespace, client: Client) -> list[str]:
    loaded = load(client, args)
    sampling = loaded.rules.sampling(args.temperature, args.top_p) | {"seed": args.seed}
    prompts = [loaded.tokenizer.encode(text).ids for text in args.prompt]
    ends, steps = loaded.rules.ends, []
    for tokens in generate(loaded.model, prompts, args.max_new_tokens, loaded.rules, **sampling):
        steps.append(tokens.tolist())
        if np.isin(steps, ends).any(axis=0).all():
            break
    rows = [list(itertools.takewhile(lambda t: t not in ends, row)) for row in np.transpose(steps)]
    return [loaded.tokenizer.decode(row) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--prompt", required=True, action="append", help="repeat it for several")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--temperature", type=float, default=0, help="default: 0, which is greedy")
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()
    if args.max_new_tokens < 1:
        parser.error("--max-new-tokens must be 1 or more")
    with connected(args) as client:
        print(*run(args, client), sep="\n")


if __name__ == "__main__":
    main()
