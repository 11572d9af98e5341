"""The step through kernelserve."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from kernelserve import Client, PackedWeight

from .shape import Shape

# "fp8" is a packed weight by bfloat16 activations. With "float8" those are quantised too.
FORMATS = "bfloat16", "gptq", "fp8", "float8"
FLOAT8, PAGE, GROUP = "float8_e4m3fn", 16, 128

# Two right runs round at different points, several times in each layer.
MOST_ERROR, MOST_ERROR_IN_FLOAT8 = 0.05, 0.2


def size_in_bytes(tensor: Any) -> int:
    if isinstance(tensor, PackedWeight):
        return tensor.nbytes
    return int(math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize)


class Model:
    def __init__(self, client: Client, shape: Shape, weights: str) -> None:
        self.client, self.shape, self.weights = client, shape, weights
        self.rng = np.random.default_rng(0)
        self.pool = functools.cache(self._pool)
        self.layers = [
            [self.matrix(n, k) for n, k in shape.matrices()] for _ in range(shape.layers)
        ]
        self.head = self.random(shape.vocabulary, shape.hidden, "bfloat16", shape.hidden**-0.5)
        self.gain = client.upload(np.ones(shape.hidden, "bfloat16"))

    def _pool(self, dtype: str, spread: float) -> Any:
        size = 1 << 21
        if dtype == "int32":
            return self.client.upload(self.rng.integers(-(2**31), 2**31, size, np.int32))
        return self.client.upload(
            (self.rng.standard_normal(size, np.float32) * spread).astype(dtype)
        )

    def random(self, rows: int, width: int, dtype: str, spread: float = 1) -> Any:
        """Gigabytes are drawn on the device, as runs of a few million random numbers."""
        run = np.gcd(width, 512).item()
        runs = self.pool(dtype, spread).reshape(-1, run)
        ids = self.rng.integers(runs.shape[0], size=rows * width // run, dtype=np.int32)
        out = self.client.zeros((len(ids), run), dtype)
        self.client.embedding(runs, ids, out=out)
        return out.reshape(rows, width)

    def matrix(self, n: int, k: int) -> dict[str, Any]:
        """The weight, and its scales, as `gemm` takes them."""
        if self.weights == "bfloat16":
            return {"b": self.random(n, k, "bfloat16", k**-0.5)}
        if self.weights == "gptq":
            groups = -(-k // GROUP)
            tensors: dict[str, Any] = {
                "qweight": self.random(k // 8, n, "int32"),
                "qzeros": np.full((groups, n // 8), 0x76767676, np.int32),  # 7 and 8 in turn.
                "scales": np.full((groups, n), k**-0.5 / 4.6, np.float16),
            }
            return {"b": self.client.pack_weight("gptq", (n, k), group_size=GROUP, **tensors)}
        codes, scales = self.random(n, k, FLOAT8, 64), np.full(n, k**-0.5 / 64, np.float32)
        if self.weights == "fp8":
            return {"b": self.client.pack_weight("fp8", (n, k), weight=codes, weight_scale=scales)}
        return {"b": codes, "b_scale": self.client.upload(scales)}


class Step:
    def __init__(self, model: Model, batch: int) -> None:
        self.model, self.batch = model, batch
        s, client = model.shape, model.client
        pages = -(-s.context // PAGE)
        table = model.rng.permutation(batch * pages).astype(np.int32).reshape(batch, pages)
        self.table = client.upload(table)
        self.held, self.lengths = (
            client.upload(np.full(batch, s.context - before, np.int32)) for before in (1, 0)
        )
        self.caches = [
            model.random(2 * table.size * PAGE, s.kv_heads * s.head_size, "bfloat16").reshape(
                2, -1, PAGE, s.kv_heads, s.head_size
            )
            for _ in model.layers
        ]
        weights = [tensor for layer in model.layers for w in layer for tensor in w.values()]
        self.bytes_read = sum(map(size_in_bytes, [*weights, *self.caches, model.head]))
        self.ids = model.rng.integers(s.vocabulary, size=batch, dtype=np.int32)
        p = client.program()
        logits = self.logits(p, p.input("ids", batch, "int32"), lambda value: value)
        self.last_logits = client.zeros((1, s.vocabulary), "float32")
        p.scale(logits[-1:], out=self.last_logits)
        self.program = p.build({"tokens": p.sample(logits, top_k=50, top_p=0.9).tokens})

    def logits(self, on: Any, ids: Any, out: Callable[[Any], Any]) -> Any:
        """`on` is a program or the client, and `out` gives the tensor of what its ops return."""
        model, s = self.model, self.model.shape

        def norm(x: Any) -> Any:
            return out(on.rms_norm(x, model.gain, eps=1e-5))

        def linear(x: Any, weight: dict[str, Any], **options: Any) -> Any:
            if model.weights == "float8":
                rows = on.quantize(x, FLOAT8, granularity="row")
                x, options["a_scale"] = rows.out, rows.out_scale
            return out(on.gemm(x, trans_b=True, **weight, **options))

        x = out(on.embedding(model.head, ids))
        for (qkv, mix, gate_up, down), cache in zip(model.layers, self.caches, strict=True):
            heads = linear(norm(x), qkv).reshape(self.batch, 1, -1, s.head_size)
            k, v = heads[:, :, s.heads : -s.kv_heads], heads[:, :, -s.kv_heads :]
            appending = {"k": k, "v": v, "k_cache": cache[0], "v_cache": cache[1]}
            appending |= {"seqused_kv": self.held, "block_table": self.table}
            q = out(on.rope(heads[:, :, : s.heads], self.held.reshape(-1, 1), **appending))
            h = on.attention(q, cache[0], cache[1], block_table=self.table, seqused_kv=self.lengths)
            x = linear(out(h).reshape(self.batch, -1), mix, c=x)
            x = linear(out(on.gated_activation(linear(norm(x), gate_up))), down, c=x)
        return out(on.gemm(norm(x), model.head, trans_b=True, out_dtype="float32"))

    def run(self) -> float:
        """The seconds that its kernels took."""
        return float(self.program.run({"ids": self.ids}).timing.kernel_seconds)

    def check(self) -> None:
        """Holds the program's last row of logits to that of its ops, run one by one."""
        for _ in range(2):  # The second run records the graph.
            self.run()
        alone = self.logits(self.model.client, self.ids, lambda result: result.out)[-1:]
        error = np.linalg.norm(self.last_logits.numpy() - alone) / np.linalg.norm(alone)
        if not error <= (MOST_ERROR_IN_FLOAT8 if self.model.weights == "float8" else MOST_ERROR):
            raise ValueError(f"the logits are off by {error:.3g} of their length")
