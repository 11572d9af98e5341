#!/usr/bin/env python3
"""Times whole models under our backend for `torch.compile`, beside eager PyTorch and Inductor.

Needs transformers, and a running server on the same GPU. The models have random weights, and run
in bfloat16; training is under autocast. Each time ends when the results are ready on the device.
"""

import argparse
import copy
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import kernelserve
import kernelserve.torch
import torch
import transformers
from torch.nn import functional

Run = Callable[[], Any]

COMPILERS: dict[str, Callable[[Any], Any]] = {
    "kernelserve": lambda model: torch.compile(model, backend="kernelserve", fullgraph=True),
    "eager": lambda model: model,
    "inductor": lambda model: torch.compile(model, mode="reduce-overhead"),
}


@dataclasses.dataclass(frozen=True)
class Case:
    model: Callable[[], Any]
    shape: tuple[int, ...]  # Of the input, which is token ids if it has two dimensions.
    trains: bool = False


def whisper_encoder() -> Any:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072, "decoder_layers": 0}
    config = transformers.WhisperConfig(encoder_attention_heads=12, **sizes)
    return transformers.WhisperModel(config).encoder


def gpt2(kind: Any) -> Any:
    model = kind(transformers.GPT2Config(use_cache=False))
    model.loss_type = "ForCausalLM"
    return model


CASES = {
    "bert": Case(lambda: transformers.BertModel(transformers.BertConfig()), (64, 512)),
    "vit": Case(lambda: transformers.ViTModel(transformers.ViTConfig()), (128, 3, 224, 224)),
    "resnet": Case(
        lambda: transformers.ResNetModel(transformers.ResNetConfig()), (128, 3, 224, 224)
    ),
    "gpt2": Case(lambda: gpt2(transformers.GPT2Model), (32, 1024)),
    "whisper": Case(whisper_encoder, (16, 80, 3000)),
    "gpt2_training": Case(lambda: gpt2(transformers.GPT2LMHeadModel), (8, 1024), trains=True),
}


def inference(model: Any, compiler: str, x: Any) -> Run:
    compiled = COMPILERS[compiler](model.bfloat16().eval())
    return torch.no_grad()(lambda: compiled(x)[0])  # type: ignore[no-any-return]


def training(model: Any, compiler: str, ids: Any) -> Run:
    compiled = COMPILERS[compiler](model.train())
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(ids.device.type, torch.bfloat16):
            loss = compiled(ids, labels=ids).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def prepare(name: str, compilers: list[str], batch: int | None = None) -> dict[str, Run]:
    """Compiles each contender, and checks its first answer against the others'."""
    case, device = CASES[name], torch.accelerator.current_accelerator() or "cpu"
    shape = (batch or case.shape[0], *case.shape[1:])
    with torch.device(device):
        model = case.model()
        x = torch.randint(30000, shape) if len(shape) == 2 else torch.randn(shape).bfloat16()
    if x.ndim == 4:
        model, x = (y.to(memory_format=torch.channels_last) for y in (model, x))
    make = training if case.trains else inference
    runs = {compiler: make(copy.deepcopy(model), compiler, x) for compiler in compilers}
    first, *others = (run().double() for run in runs.values())
    for other in others:
        # Each rounds to bfloat16 in its own places, and draws its own dropout.
        if not (error := (functional.mse_loss(first, other) / other.square().mean()).sqrt()) < 0.05:
            raise SystemExit(f"{name}: the answers differ by {error:.3f} of their size")
    return runs


def seconds_for(run: Run) -> float:
    start = time.perf_counter()
    run().flatten()[0].item()
    return time.perf_counter() - start


def report(name: str, runs: dict[str, Run], rounds: int) -> None:
    times: dict[str, list[float]] = {compiler: [] for compiler in runs}
    for _ in range(rounds):
        for compiler, run in runs.items():
            times[compiler] += [seconds_for(run) for _ in range(4)][1:]
    ours, *peers = (statistics.median(own) for own in times.values())
    cells = [f"{ours * 1e3:.2f}", *(f"{peer * 1e3:.2f} | {peer / ours:.2f}" for peer in peers)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=list(COMPILERS)[1:])
    parser.add_argument("--batch", type=int, help="in place of each model's own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--settle", type=float, default=10, help="seconds for the server's plans")
    flags = parser.parse_args()
    peers = flags.peers or list(COMPILERS)[1:]
    with kernelserve.connect(flags.server) as client:
        kernelserve.torch.use(client)
        print(f"{client.admin.info().devices[0].description}; times in ms\n")
        print(f"| Model | Ours | {' | '.join(f'{peer} | Our speed' for peer in peers)} |")
        print("|---" * (2 + 2 * len(peers)) + "|")
        for name in flags.models:
            runs = prepare(name, ["kernelserve", *peers], flags.batch)
            end = time.monotonic() + flags.settle
            while time.monotonic() < end:
                runs["kernelserve"]()
                time.sleep(0.5)
            report(name, runs, flags.rounds)
            torch.compiler.reset()


if __name__ == "__main__":
    main()
