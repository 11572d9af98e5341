"""Classifies images with a ResNet from Hugging Face, which runs as one stored program.

Each batch norm is folded into the convolution before it, and each addition and ReLU into that
convolution's epilogue. Images and filters have their channels last, as tensor cores read them.
"""

import argparse
import itertools
from typing import Any

import kernelserve
import numpy as np
from kernelserve.checkpoints import Checkpoint

BATCH_NORM_EPS = 1e-5


def build(client: Any, checkpoint: Checkpoint, dtype: str, most_images: int, side: int) -> Any:
    """The program takes "images", [N, side, side, 3] and normalised, and gives "logits"."""
    p = client.program()

    def layer(x: Any, name: str, stride: int = 1, **epilogue: Any) -> Any:
        scale, shift, mean, variance = (
            checkpoint[f"{name}.normalization.{part}"].astype(np.float32)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + BATCH_NORM_EPS)
        filters = checkpoint[f"{name}.convolution.weight"] * scale[:, None, None, None]
        weight = client.upload(filters.transpose(0, 2, 3, 1).astype(dtype)).permute(0, 3, 1, 2)
        bias = client.upload((shift - mean * scale).astype(dtype))
        return p.conv2d(x, weight, bias, stride, filters.shape[-1] // 2, **epilogue)

    def block(x: Any, name: str, stride: int) -> Any:
        names = (f"{name}.layer.{i}" for i in itertools.count())
        layers = list(itertools.takewhile(lambda n: f"{n}.convolution.weight" in checkpoint, names))
        has_shortcut = f"{name}.shortcut.convolution.weight" in checkpoint
        residual = layer(x, f"{name}.shortcut", stride) if has_shortcut else x
        strided = layers[0 if config.get("downsample_in_bottleneck") else -2]
        for one in layers:
            added = residual if one == layers[-1] else None
            x = layer(x, one, stride if one == strided else 1, residual=added, activation="relu")
        return x

    config = checkpoint.config
    images = p.input("images", (p.size("images", at_most=most_images), side, side, 3), dtype)
    x = layer(images.permute(0, 3, 1, 2), "resnet.embedder.embedder", 2, activation="relu")
    x = p.max_pool2d(x, 3, 2, 1)
    for stage, depth in enumerate(config["depths"]):
        halves = stage > 0 or config.get("downsample_in_first_stage")
        for i in range(depth):
            x = block(x, f"resnet.encoder.stages.{stage}.layers.{i}", 2 if halves and i == 0 else 1)
    weight, bias = (
        client.upload(checkpoint[f"classifier.1.{n}"].astype(dtype)) for n in ("weight", "bias")
    )
    features = p.adaptive_avg_pool2d(x, 1)[:, :, 0, 0]
    return p.build(
        {"logits": p.gemm(features, weight, bias=bias, trans_b=True, out_dtype="float32")}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model's folder, such as that of microsoft/resnet-50")
    parser.add_argument("images", help="a .npy file of normalised images, [N, side, side, 3]")
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--dtype", default="float32", choices=("float32", "float16", "bfloat16"))
    flags = parser.parse_args()
    checkpoint, images = Checkpoint(flags.model), np.load(flags.images).astype(flags.dtype)
    with kernelserve.connect(flags.server) as client:
        program = build(client, checkpoint, flags.dtype, *images.shape[:2])
        for logits in program.run({"images": images})["logits"]:
            print(checkpoint.config["id2label"][str(logits.argmax())])


if __name__ == "__main__":
    main()
