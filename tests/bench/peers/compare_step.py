#!/usr/bin/env python3
"""Times a Llama's decode step with sampling, in turns with the same step as a PyTorch CUDA graph.

Ours is a stored program on a paged cache, with RoPE, appending, top-k and top-p. The peer has the
same products in bfloat16 and cuDNN's attention on a contiguous cache, and none of those four. The
weights are random, so nothing is downloaded. Needs PyTorch, the Python client, and built programs.
With --device cpu the peer is eager, which is good only for trying the script.
"""

import argparse
import dataclasses
import statistics
import sys
import time
from pathlib import Path

import torch
from gemm_tables.rig import Rig, print_heading, print_row
from step_models.ours import FORMATS, Model, Step
from step_models.peer import PeerModel
from step_models.shape import MODELS, Shape

COLUMNS = "Weights, batch", "Floor", "Peer", "Our kernels", "At the client", "Peer over our kernels"


def race(rig: Rig, ours: Model, peer: PeerModel, batch: int) -> list[str]:
    step, peers_step = Step(ours, batch), peer.step(batch)
    step.check()
    kernels, at_client, theirs = [], [], []
    for _ in range(rig.rounds):
        step.run()  # This takes the cost of switching the GPU between processes.
        began = time.perf_counter()
        kernels.append(step.run())
        at_client.append(time.perf_counter() - began)
        theirs.append(rig.seconds(lambda _: peers_step()))
    floor = step.bytes_read / peer.bandwidth()
    seconds = [floor, *map(statistics.median, (theirs, kernels, at_client))]
    return [*(f"{1e3 * s:.2f}" for s in seconds), f"{seconds[1] / seconds[2]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default="build/bin", help="the folder of the programs")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--model", choices=MODELS, default="llama-3.1-8b", help="whose shape")
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=["bfloat16"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 8, 32, 128])
    parser.add_argument("--rounds", type=int, default=9)
    sizes = [field.name for field in dataclasses.fields(Shape)]
    for name in sizes:
        parser.add_argument(f"--{name}", type=int, help="in place of the model's")
    flags = parser.parse_args()
    changes = {name: getattr(flags, name) for name in sizes if getattr(flags, name) is not None}
    if min(flags.rounds, *flags.batch, *changes.values()) < 1:
        parser.error("every number must be above 0")
    if not (flags.bin / "kernelserve").is_file():
        parser.error(f"--bin: {flags.bin} holds no kernelserve; run scripts/build")

    rig = Rig(flags.bin, flags.device == "cuda", flags.rounds)
    shape = dataclasses.replace(MODELS[flags.model], **changes)
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name() if rig.on_gpu else 'CPU'}; PyTorch {torch.__version__}")
    print_heading(f"{shape}, ms", *COLUMNS)
    with rig.client() as client:
        peer = PeerModel(rig, shape)
        for weights in flags.weights:
            ours = Model(client, shape, weights)
            for batch in flags.batch:
                with rig.attempt(label := f"{weights}, {batch}"):
                    print_row(label, *race(rig, ours, peer, batch))
    sys.exit(1 if rig.failed else 0)


if __name__ == "__main__":
    main()
