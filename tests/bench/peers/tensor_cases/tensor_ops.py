"""The ops of docs/tensor-ops.md that are not elementwise, each moving 100 MB or more."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional

from . import Case, Data, integers, normal, uniform

aten = torch.ops.aten
SQUARE, LOGITS, IMAGES = (8192, 8192), (1280, 50257), (64, 256, 56, 56)
CASES: list[Case] = []


def add(
    family: str,
    op: str,
    *args: Any,
    note: str = "",
    peer: Callable[..., Any] | None = None,
    eps: float | None = 2e-2,
    repeats: int = 4,
    **options: Any,
) -> None:
    data = next((x for x in args if isinstance(x, Data)), None)
    of_data = f" {str(data.dtype).removeprefix('torch.')} {list(data.shape)}" if data else ""
    peer = peer or getattr(functional, op, None) or getattr(torch, op, None) or getattr(Tensor, op)
    name = f"{op}{of_data}{note and ', '}{note}"
    CASES.append(Case(name, family, op, args, options, peer, eps, repeats))


def on_gpu(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args, seed=None, **options: function(*args, **options, device="cuda")


def shapes() -> None:
    family = "Shapes"
    halves = [normal(bfloat16, 8192, 4096), normal(bfloat16, 8192, 4096, pool=1)]
    add(family, "cat", halves, 1, note="two bfloat16 [8192, 4096] side by side")
    add(family, "pad", normal(bfloat16, *IMAGES), (1, 1, 1, 1))
    add(family, "pad", normal(float32, *IMAGES), (3, 3, 3, 3), "reflect", note="reflect")
    add(family, "pad", normal(bfloat16, 8192, 8000), (0, 191))
    add(family, "flip", normal(bfloat16, *SQUARE), [1], note="dim 1")
    add(family, "flip", normal(float32, *SQUARE), [0], note="dim 0")
    add(family, "roll", normal(bfloat16, 128, 56, 56, 128), (3, 3), (1, 2), note="dims 1 and 2")
    add(family, "roll", normal(float32, *SQUARE), 5, 1, note="dim 1")
    add(family, "repeat", normal(bfloat16, 4096, 4096), (2, 2))
    add(family, "triu", normal(bfloat16, *SQUARE), 1)
    add(family, "tril", normal(float32, 64, 1024, 1024))
    add(family, "full", SQUARE, 1.5, note="float32 [8192, 8192]", peer=on_gpu(torch.full))
    add(family, "arange", 1 << 25, note="int64 [2^25]", peer=on_gpu(torch.arange))


def statistics() -> None:
    family = "Statistics and scans"
    for dtype, dim in ((bfloat16, 1), (float32, 1), (bfloat16, 0), (float32, 0)):
        for op in ("var", "argmax", "cumsum"):
            eps = 0.3 if (op, dtype) == ("cumsum", bfloat16) else 2e-2  # PyTorch sums in 16 bits.
            add(family, op, normal(dtype, *SQUARE), dim, note=f"dim {dim}", eps=eps)
    add(family, "std", normal(float32, *IMAGES), (0, 2, 3), note="by channel")
    add(family, "var", normal(float32, 1 << 26))
    add(family, "var", normal(bfloat16, 1 << 20, 64), 1, note="dim 1")
    add(family, "argmin", normal(bfloat16, *LOGITS), 1, note="dim 1")
    add(family, "logsumexp", normal(bfloat16, *LOGITS), 1, note="dim 1")
    add(family, "cumsum", normal(float32, 1 << 26), 0)
    add(family, "cumsum", normal(float32, 1 << 19, 128), 1, note="dim 1")
    add(family, "cumprod", uniform(float32, *SQUARE), 1, note="dim 1")
    add(family, "cummax", normal(float32, *SQUARE), 1, note="dim 1")
    add(family, "logcumsumexp", normal(float32, *SQUARE), 1, note="dim 1")


def rows() -> None:
    family = "Rows and channels"
    for dtype, shape in ((bfloat16, LOGITS), (float32, LOGITS), (bfloat16, (65536, 1024))):
        add(family, "log_softmax", normal(dtype, *shape), 1)
    add(family, "log_softmax", normal(float32, *SQUARE), 1)
    add(family, "log_softmax", normal(float32, 8, 21, 512, 512), 1)
    add(family, "glu", normal(bfloat16, *SQUARE))
    scales = uniform(float32, 256), normal(float32, 256)
    for dtype in (bfloat16, float32):
        x = normal(dtype, *IMAGES)
        add(family, "batch_norm", x, scales[1], scales[0], *scales)
        add(family, "batch_norm", x, None, None, *scales, True, note="training")
    add(family, "batch_norm", normal(float32, 1 << 18, 256), None, None, *scales, True)
    add(family, "batch_norm", normal(bfloat16, 512, 2048, 7, 7), None, None, None, None, True)
    add(family, "group_norm", normal(float32, *IMAGES), 32, *scales)
    add(family, "instance_norm", normal(bfloat16, *IMAGES))


def layer_norm_gradients() -> Callable[..., Any]:
    """PyTorch's forward pass has kept each row's statistics."""
    kept: list[Tensor] = []

    def peer(dout: Tensor, x: Tensor, weight: Tensor) -> Any:
        kept[:] = kept or aten.native_layer_norm(x, x.shape[-1:], weight, weight, 1e-5)[1:]
        wanted = [True, True, True]
        return aten.native_layer_norm_backward(dout, x, x.shape[-1:], *kept, weight, weight, wanted)

    return peer


def gate_gradients(dout: Tensor, gate: Tensor, up: Tensor) -> Any:
    return aten.silu_backward(dout * up, gate), dout * functional.silu(gate)


def gradients() -> None:
    family = "Gradients"
    for dtype, shape in ((bfloat16, (16384, 4096)), (bfloat16, (65536, 768)), (float32, SQUARE)):
        dout, x = normal(dtype, *shape), normal(dtype, *shape, pool=1)
        weight = normal(dtype, shape[1])
        add(family, "layer_norm_backward", dout, x, weight, peer=layer_norm_gradients())
    for op, shape in (("softmax", (65536, 1024)), ("log_softmax", LOGITS)):
        backward = getattr(torch, f"_{op}_backward_data")
        add(
            family,
            f"{op}_backward",
            normal(bfloat16, *shape),
            normal(bfloat16, *shape, pool=1),
            peer=lambda dout, y, backward=backward: backward(dout, y, 1, y.dtype),
        )
    dout, gate = normal(bfloat16, *SQUARE), normal(bfloat16, *SQUARE, pool=1)
    add(
        family,
        "gated_activation_backward",
        dout,
        gate,
        uniform(bfloat16, *SQUARE),
        peer=gate_gradients,
    )
    for count in (50257, 2):
        add(
            family,
            "embedding_backward",
            normal(bfloat16, 65536, 1024),
            integers(count, 65536),
            count,
            note=f"{count} ids",
            peer=lambda *args: aten.embedding_dense_backward(*args, -1, False),
        )


def deterministic(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def peer(*args: Any) -> Tensor:
        torch.use_deterministic_algorithms(True)
        try:
            return function(*args)
        finally:
            torch.use_deterministic_algorithms(False)

    return peer


def indexing() -> None:
    family, shape = "Indexing", (4096, 4096)
    x, source, index = (
        normal(float32, *shape),
        normal(float32, *shape, pool=1),
        integers(4096, *shape),
    )
    add(family, "take_along_dim", x, index, 1)
    add(family, "scatter", x, 1, index, source, note="dim 1", eps=None)  # Any of several may stay.
    add(family, "scatter_add", x, 1, index, source, note="dim 1")
    add(family, "scatter_add", x, 0, index, source, note="dim 0")
    peer = deterministic(torch.scatter_add)
    add(
        family,
        "scatter_add",
        x,
        0,
        index,
        source,
        note="dim 0, deterministic",
        peer=peer,
        repeats=1,
    )
    table, ids = normal(float32, 65536, 512), integers(65536, 65536)
    add(family, "index_add", table, 0, ids, normal(float32, 65536, 512, pool=1))
    add(family, "one_hot", integers(1000, 32768), 1000)
    add(family, "embedding_bag", integers(1 << 19, 16384, 32), normal(float32, 1 << 19, 128))


def loss_gradient(logits: Tensor, target: Tensor) -> Any:
    logits = logits.detach().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(logits, target), logits)


def losses() -> None:
    family, classes = "Losses", integers(LOGITS[1], LOGITS[0])
    for dtype in (bfloat16, float32):
        add(family, "cross_entropy", normal(dtype, *LOGITS), classes)
        add(
            family,
            "cross_entropy_backward",
            normal(dtype, *LOGITS),
            classes,
            peer=loss_gradient,
            eps=0.05,  # PyTorch rounds each log-probability to its dtype.
        )
        add(family, "mse_loss", normal(dtype, *SQUARE), normal(dtype, *SQUARE, pool=1))
    x, y = normal(float32, *SQUARE), uniform(float32, *SQUARE)
    add(
        family,
        "cross_entropy",
        normal(bfloat16, *LOGITS),
        classes,
        label_smoothing=0.1,
        note="smoothed",
    )
    add(family, "huber_loss", x, y, reduction="none", note="no reduction")
    for dtype in (bfloat16, float32):
        add(
            family, "binary_cross_entropy", uniform(dtype, *SQUARE), uniform(dtype, *SQUARE, pool=1)
        )
    add(family, "binary_cross_entropy_with_logits", x, y)
    add(family, "kl_div", x, y, reduction="batchmean")
    add(family, "triplet_margin_loss", x, y, normal(float32, *SQUARE, pool=1))


def linear_loss_and_gradients(x: Tensor, weight: Tensor, target: Tensor) -> Any:
    inputs = x.detach().requires_grad_(), weight.detach().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(functional.linear(*inputs), target), inputs)


def linear_loss() -> None:
    weight = Data((128256, 4096), bfloat16, lambda tensor: tensor.normal_(0, 0.02))
    add(
        "Both passes of a language model's loss",
        "linear_cross_entropy_backward",
        normal(bfloat16, 8192, 4096),
        weight,
        integers(128256, 8192),
        note="128256 classes",
        peer=linear_loss_and_gradients,
        repeats=1,
    )


def order() -> None:
    family = "Sort and top-k"
    for dtype, shape in (
        (float32, (1 << 25,)),
        (float32, (256, 128256)),
        (float32, (8192, 4096)),
        (float32, (1 << 18, 128)),
        (bfloat16, (65536, 1000)),
        (bfloat16, (4096, 16384)),
    ):
        add(family, "sort", normal(dtype, *shape), repeats=1)
    for dtype, shape, k in (
        (float32, (256, 128256), 50),
        (bfloat16, LOGITS, 5),
        (float32, (1 << 25,), 1000),
        (float32, (1 << 18, 128), 8),
        (bfloat16, SQUARE, 2048),
    ):
        add(family, "topk", normal(dtype, *shape), k, note=f"k {k}", repeats=1)
    add(family, "kthvalue", normal(float32, 8192, 4096), 2048, repeats=1)


def others() -> None:
    family = "Random ops and counting"
    for op in ("rand", "randn"):
        peer = on_gpu(getattr(torch, op))
        add(family, op, SQUARE, seed=1, note="float32 [8192, 8192]", peer=peer, eps=None)
    for dtype in (bfloat16, float32):
        x = normal(dtype, *SQUARE)
        add(
            family,
            "dropout",
            x,
            0.1,
            seed=1,
            peer=lambda x, p, seed: functional.dropout(x, p),
            eps=None,
        )
    add(
        family,
        "searchsorted",
        Data((4096,), float32, lambda x: x.copy_(x.normal_().sort()[0])),
        normal(float32, 1 << 24),
        note="2^24 values",
    )
    add(family, "histc", normal(float32, *SQUARE), 100, -3, 3)


for cases in (shapes, statistics, rows, gradients, indexing, losses, linear_loss, order, others):
    cases()
