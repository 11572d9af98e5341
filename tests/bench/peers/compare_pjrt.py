#!/usr/bin/env python3
"""Times a bfloat16 GEMM on resident tensors of a server's PJRT device, in turns with JAX.

Needs JAX for the same hardware, the Python client, and a running server. The server copies each
result to the host, so its kernel is set beside JAX's product, and its whole call beside JAX's
product and a fetch of the result.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

import jax
import kernelserve
import ml_dtypes
import numpy as np


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(client: kernelserve.Client, size: int, rounds: int) -> None:
    values = np.random.default_rng(size).standard_normal((2, size, size), np.float32)
    a, b = values.astype(ml_dtypes.bfloat16)
    ours = client.upload(a), client.upload(b)
    out = client.zeros((size, size), "bfloat16")
    theirs = jax.device_put(a), jax.device_put(b)
    product = jax.jit(jax.numpy.matmul)

    def one_round() -> tuple[float, ...]:
        start = time.perf_counter()
        kernel = client.gemm(*ours, out=out, backend="xla").timing.kernel_seconds
        call = time.perf_counter() - start
        # Its first products after another process's turn are several times as slow.
        on_device = min(seconds_for(lambda: product(*theirs).block_until_ready()) for _ in range(4))
        return kernel, on_device, call, seconds_for(lambda: np.asarray(product(*theirs)))

    one_round()  # Both sides compile, and the server uploads its copies.
    expected = np.asarray(product(*theirs), np.float32)
    # Each side rounds its own float32 sum, so the two may be one step of bfloat16 apart.
    error = np.abs(out.numpy().astype(np.float32) - expected).max() / np.abs(expected).max()
    if not error <= 2**-7:
        raise SystemExit(f"at size {size} the answers differ by {error:.1e} of the largest")

    times = [statistics.median(x) for x in zip(*(one_round() for _ in range(rounds)), strict=True)]
    cells = [f"{x * 1e3:.2f} | {y * 1e3:.2f} | {y / x:.2f}" for x, y in (times[:2], times[2:])]
    print(f"| {size} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 8192, 16384])
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    if min(flags.rounds, *flags.sizes) < 1:
        parser.error("--rounds and --sizes must be above 0")
    # The server's plugin needs some of a GPU's memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with kernelserve.connect(flags.server) as client:
        print(client.admin.info().devices[0].description)
        print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; times in ms\n")
        print("| M, N and K | Kernel | JAX | Speed | Whole call | JAX and a fetch | Speed |")
        print("|---" * 7 + "|")
        for size in flags.sizes:
            compare(client, size, flags.rounds)


if __name__ == "__main__":
    main()
