"""Saves what transformers computes inside distilgpt2, for replay.py to compare the server with.

The model runs in float32. Each op's inputs are saved as float16, and its result as it was.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
LAYER = 2

# More than 64 tokens and not a multiple of it, so that attention has a full tile and a ragged one.
PROMPT = (
    "The lighthouse keeper climbed the stairs each evening, trimmed the wick, and wrote the "
    "weather in a book that nobody read. One night in March a ship came out of the fog with a torn "
    "sail and forty people on board. They had been at sea for nine weeks, and they asked him how "
    "far it was to New York, the largest city in the United States of"
)


@torch.inference_mode()
def capture() -> dict[str, torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="eager"
    ).eval()
    attention = model.transformer.h[LAYER].attn

    # Attention lies between two projections: c_attn makes q, k and v, and c_proj takes its result.
    seen = {}
    attention.c_attn.register_forward_hook(lambda _, inputs, output: seen.update(qkv=output))
    attention.c_proj.register_forward_hook(
        lambda _, inputs, output: seen.update(attended=inputs[0], projected=output)
    )
    prompt = tokenizer(PROMPT, return_tensors="pt")
    all_logits = model(**prompt).logits
    logits = all_logits[:, -1]
    token = logits.argmax(dim=-1)
    print(f"After {prompt.input_ids.shape[1]} tokens, {MODEL} picks {tokenizer.decode(token)!r}")

    def bshd(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.unflatten(-1, (model.config.n_head, -1))

    q, k, v = seen["qkv"].chunk(3, dim=-1)
    return {
        "attention.q": bshd(q).half(),
        "attention.k": bshd(k).half(),
        "attention.v": bshd(v).half(),
        "attention.expected": bshd(seen["attended"]),
        "gemm.a": seen["attended"][0].half(),
        "gemm.b": attention.c_proj.weight.half(),  # GPT-2 stores it as [in, out].
        "gemm.bias": attention.c_proj.bias.half(),
        "gemm.expected": seen["projected"][0],
        "sample.logits": logits.half(),
        "sample.rows": all_logits[0, 4::20],
        "sample.expected": token.int(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    output = parser.parse_args().output
    tensors = {name: tensor.contiguous() for name, tensor in capture().items()}
    save_file(tensors, output, metadata={"model": MODEL, "layer": str(LAYER), "prompt": PROMPT})
    print(f"Wrote {output}, {output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
