"""What the backend of torch.compile promises, on small functions."""

import contextlib
import gc
import warnings

import kernelserve
import kernelserve.torch
import numpy as np
import pytest
import safetensors.torch
import torch
from kernelserve._memory import _resident
from kernelserve._program._builder import ProgramBuilder
from kernelserve.torch._compile import _parameters
from support import DEVICE, ON_GPU, eventually, refused, resident_bytes, running_server
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = [
    pytest.mark.usefixtures("one_thread", "in_use"),
    pytest.mark.filterwarnings("error:kernelserve"),
]

CAN_MOVE = torch.__version__ >= "2.12"
needs_moving = pytest.mark.skipif(not CAN_MOVE, reason="this PyTorch cannot move a storage")


def compiled(function, fullgraph=True, **options):
    return torch.compile(function, backend="kernelserve", fullgraph=fullgraph, **options)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def check(function, run, *inputs):
    """Compares results, their strides, and the gradients of those that are floats."""
    seen = []
    for one in (run, function):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        torch.manual_seed(0)
        outputs = torch.utils._pytree.tree_leaves(one(*leaves))
        total = sum((y * normal(*y.shape)).sum() for y in outputs if y.requires_grad)
        if torch.is_tensor(total):
            total.backward()
        seen.append((outputs, [x.grad for x in leaves]))
    assert_close(*seen, rtol=1e-5, atol=1e-5)


@pytest.fixture
def counted(monkeypatch):
    """Gives a list that gains an entry with each call of a function."""

    def count(owner, name):
        calls, function = [], getattr(owner, name)

        def counting(*arguments, **options):
            calls.append(name)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)
        return calls

    return count


IDS = torch.tensor([[3, 0, 3], [1, 2, 0]])


def windows(x, w):
    return (
        functional.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), groups=2),
        functional.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1, groups=2),
        functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        functional.avg_pool2d(x, 2, padding=1, count_include_pad=False),
        functional.conv1d(x[0], w[:, :, 0].repeat(1, 3, 1), padding="same"),
        *(functional.max_pool3d(x, 2), functional.adaptive_max_pool2d(x[0], (4, 3))),
        *(functional.adaptive_avg_pool2d(x, (4, 3)), functional.avg_pool1d(x[0], 2)),
        functional.grid_sample(x, w[:2].mT[..., :2] / 2, align_corners=False),
    )


def indexing(x, ids):
    return (
        *(x[ids - 4], x[:, ids, ids[0]], x[ids, :, ids[0]], x.index_select(1, ids[0])),
        *(
            x[..., 0].gather(1, ids),
            x[0].scatter(0, ids[:1], x[1, :1, :3]),
            x[0].scatter_add(1, ids, x[2, :2, :3]),
        ),
        x.index_put((ids[1],), x[0]),
        functional.embedding(ids, x[0], padding_idx=0),
        functional.cross_entropy(x[0, :3], ids[0], ignore_index=0, label_smoothing=0.1),
    )


def shapes(x):
    y = x.mT * 2
    y[1, ::2] = 7
    return (
        *(torch.cat([y, x[:0].mT, y[:1]]), functional.pad(x, (2, -1, -1, 1), value=3.0)),
        *(y.flip(0, 2), y.unfold(1, 2, 1) + 1, y.diagonal().exp(), *y.split([1, 3])),
        *(y.tril(1), y.repeat(1, 2, 1), y.roll(2, 1), y.reshape(-1)[3:9] * 1),
    )


def reductions(x):
    return (
        *(torch.var_mean(x, 1), x.std(), x.max(1), x.amin((0, 2))),
        *(x.softmax(0), x.log_softmax(1), x.cumsum(1), x.topk(2, 1), x.sort(0, descending=True)),
        *(functional.layer_norm(x, x.shape[1:], x[0], x[1]), functional.group_norm(x, 1)),
        *((x > 0).any(1), (x > 0).sum(), x.argmin(), x.norm(dim=1)),
    )


def conversions(x):
    big = (x * 1000).long()
    return (
        *((x * 3).int(), big.to(torch.int8), big.to(torch.uint8), (x / 4).bool(), big.double()),
        *(big // 7, big % 7, big / 7, big.add(big, alpha=3), 2**x, x.sub(x[0], alpha=0.5)),
        *(
            torch.arange(9, 0, -2),
            torch.arange(0.5, 2, 0.1),
            functional.gelu(x, approximate="tanh"),
        ),
    )


CASES = {
    windows: (normal(2, 4, 6, 7), normal(4, 2, 3, 2)),
    indexing: (normal(4, 5, 6), IDS),
    shapes: (normal(4, 5, 6),),
    reductions: (normal(4, 5, 6).mT,),
    conversions: (normal(3, 4),),
}


@pytest.mark.parametrize("function", CASES)
def test_ops_and_their_gradients(function):
    check(function, compiled(function), *CASES[function])


def test_inputs_of_any_layout_and_outputs_that_alias_them(client):
    kernelserve.torch.use(client)

    def function(column, repeated, turned):
        turned.mul_(2)
        y = column[1:, None] * repeated.T[1:] + turned[1:]
        return y, y[1], column[2:]

    inputs = [normal(5, 40)[:, 3], normal(1, 5).expand(3, 5), normal(3, 5).T]
    expected = function(*inputs[:2], twin := inputs[2].clone())
    y, row, tail = outputs = compiled(function)(*inputs)
    assert_close((outputs, inputs[2]), (expected, twin), check_stride=True)
    assert (row.data_ptr(), tail.data_ptr()) == (y[1].data_ptr(), inputs[0][2:].data_ptr())


def test_shapes_that_change_share_a_program(counted):
    def function(x, w):
        y = functional.scaled_dot_product_attention(x, x, x, is_causal=True) @ w
        y = y + torch.arange(x.shape[1])[:, None] * x.shape[1] ** -0.5
        return torch.cat([y, y[:, :1]], 1).mean((0, 1))

    run, builds = compiled(function, dynamic=True), counted(ProgramBuilder, "_signature")
    for batch, length in ((4, 15), (3, 9), (2, 16)):
        check(function, run, normal(batch, length, 8), normal(8, 5))
    assert len(builds) == 2
    check(function, run, normal(3, 17, 8), normal(8, 5))
    assert len(builds) == 4


def test_steady_training_stores_nothing_and_names_no_tensor(in_use, counted, monkeypatch):
    model, x = torch.nn.Linear(4, 3, device=DEVICE), normal(2, 4).to(DEVICE)
    run = compiled(lambda x: model(x).sin().sum())
    for _ in range(2):
        run(x).backward()
    stored, given = counted(ProgramBuilder, "_create"), []
    run_program = kernelserve.Program.run
    monkeypatch.setattr(
        kernelserve.Program, "run", lambda *call: given.append(call[1]) or run_program(*call)
    )
    model.weight.data.add_(1)
    model.zero_grad()
    run(x).backward()
    assert (stored, given) == ([], [{}, {}])
    assert_close(model.weight.grad, torch.autograd.grad(model(x).sin().sum(), model.weight)[0])


def test_images_whose_sizes_change():
    def function(x, w):
        y = functional.max_pool2d(functional.conv2d(x, w, stride=2).relu(), 2)
        return y + functional.avg_pool2d(y, 3, 1, 1)

    run = compiled(function, dynamic=True)
    for shape in ((2, 3, 15, 14), (3, 3, 12, 16)):
        check(function, run, normal(*shape), normal(4, 3, 3, 3))


def test_16_bit_images_keep_their_channels_last():
    nn = torch.nn
    layers = [(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2, 1)) for _ in "abc"]
    model, x = nn.Sequential(*sum(layers, ())).eval().half(), normal(2, 8, 14, 13).half()
    convolve, strides = ProgramBuilder.conv2d, []

    def noting(p, images, *arguments, **options):
        strides.append(images.strides[1])
        return convolve(p, images, *arguments, **options)

    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgramBuilder, "conv2d", noting)
        assert_close(compiled(model)(x), model(x), rtol=0, atol=5e-3, check_stride=True)
    assert strides[-3:] == [1, 1, 1]


def test_an_op_that_the_server_lacks_runs_here_with_one_warning():
    def function(x):
        return torch.digamma(torch.digamma(x.exp() + 2).square() + 1).sin()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(function, compiled(function, fullgraph=False), normal(3, 4))
    assert len([w for w in caught if "cannot run aten.digamma" in str(w.message)]) == 1
    torch.compiler.reset()
    with refused("UNIMPLEMENTED", "aten.digamma"):
        compiled(function)(normal(3, 4))


def test_sizes_that_are_scaled_or_change_their_sign():
    def function(x, y, k):
        margin = x.shape[-1] - y.shape[0]
        scaled = functional.interpolate(x, scale_factor=1.7)
        return functional.pad(x, (margin, 1)), scaled, x.tril(k)

    run = compiled(function, dynamic=True)
    for length, other, k in ((6, 7, -2), (7, 5, 2), (5, 8, 3)):
        arguments = normal(2, 3, length), normal(other), k
        assert_close(run(*arguments), function(*arguments))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_softmax_of_a_masked_row_is_nan_as_in_pytorch(dtype):
    x = normal(3, 4).to(dtype)
    x[1], x[2, 0] = -torch.inf, -torch.inf
    out = compiled(lambda x: x.softmax(1))(x)
    assert out[1].isnan().all()
    assert_close(out, x.softmax(1), equal_nan=True)


def test_a_buffer_may_hold_indices():
    table = torch.nn.Module()
    table.register_buffer("ids", torch.tensor([2, -1, 300]) % 5 - 2, persistent=False)

    def function(x):
        return x[table.ids], table.ids.to(torch.uint8)

    check(function, compiled(function), normal(4, 3))


def test_a_bad_index_is_an_error_and_the_next_call_is_served():
    run, x = compiled(lambda x, i: x[i, i] * 2, dynamic=True), normal(4, 5)
    with refused("INVALID_ARGUMENT", "holds 4"):
        run(x, torch.tensor([0, 4]))
    assert_close(run(x, torch.tensor([0, 3])), x.diagonal()[::3] * 2)


def test_dropout_follows_pytorchs_generator():
    def function(x):
        return functional.dropout(x.sin(), 0.3).exp()

    run, x = compiled(function), normal(8, 9)
    check(function, run, x)
    assert not torch.equal(run(x.requires_grad_()), run(x))


def test_attention_with_dropout_is_in_the_program_and_draws_anew(in_use, counted):
    def function(x):
        return kernelserve.torch.attention(in_use, x.sin(), x, x, dropout=0.4).exp()

    run, x = compiled(function), normal(1, 9, 2, 8)
    check(function, run, x)
    alone = counted(kernelserve.Client, "attention")
    assert not torch.equal(run(x), run(x))
    assert not alone


def test_pytorchs_own_attention_layer_uses_ours(in_use):
    layer = torch.nn.MultiheadAttention(8, 2, batch_first=True)

    def function(x):
        return layer(x, x, x, need_weights=False)[0]

    in_use.admin.reset_stats()
    check(function, compiled(function), normal(2, 5, 8))
    assert sum(stats.success for stats in in_use.admin.stats(op="attention_backward")) == 1


def test_saved_tensors_stay_on_the_server_unless_a_hook_needs_them(counted):
    def function(x):
        return (x @ x).tanh() @ x

    run, x = compiled(function), normal(6, 6).requires_grad_()
    y = run(x)
    assert any(saved.is_meta for saved in y.grad_fn.saved_tensors)
    check(lambda x: function(x) + function(2 * x), lambda x: run(x) + run(2 * x), x)
    check(function, lambda x: checkpoint(run, x, use_reentrant=False), x)
    with torch.autograd.graph.save_on_cpu():
        check(function, run, x)


WRITES = [
    lambda layer: layer.weight.data.mul_(2),
    lambda layer: layer.state_dict()["bias"].add_(1),
    lambda layer: layer.load_state_dict(torch.nn.Linear(4, 3).state_dict()),
    lambda layer: setattr(layer.weight, "data", normal(3, 4)),
    lambda layer: layer.weight.detach().numpy().fill(0.5),
    lambda layer: layer.share_memory().bias.data.add_(1),
]


@torch.no_grad()
def test_parameters_are_sent_once_and_follow_every_write(client, counted):
    kernelserve.torch.use(client)
    layer, x, writes = torch.nn.Linear(4, 3), normal(2, 4), counted(_resident, "write")
    earlier, run = layer.weight.data[0], compiled(layer)
    for _ in range(3):
        assert_close(run(x), layer(x))
    assert len(writes) == (0 if client.transport == "shm" and not ON_GPU else 2)
    for write in (lambda _: earlier.add_(1), *WRITES):
        before = layer(x)
        write(layer)
        assert not torch.equal(layer(x), before)
        assert_close(run(x), layer(x))


@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True}], ids=str)
def test_copies_on_a_gpu_follow_optimisers_that_copy_on_write_misses(client, monkeypatch, options):
    monkeypatch.setattr(_parameters, "_CAN_MOVE", False)
    monkeypatch.setattr(_parameters, "_is_watched", lambda _: False)  # As on a GPU.
    kernelserve.torch.use(client)
    layer, x = torch.nn.Linear(4, 3, device=DEVICE), normal(2, 4).to(DEVICE)
    run, optimiser = compiled(layer), torch.optim.Adam(layer.parameters(), lr=0.5, **options)
    for _ in range(3):
        y = run(x)
        assert_close(y, layer(x))
        y.square().sum().backward()
        optimiser.step()


@torch.no_grad()
def test_a_copied_buffer_may_be_read_through_views_of_any_size(monkeypatch):
    monkeypatch.setattr(_parameters, "_CAN_MOVE", False)
    monkeypatch.setattr(_parameters, "_is_watched", lambda _: False)
    table = normal(9, 4).to(DEVICE)
    _parameters.note([table])
    run = compiled(torch.sin, dynamic=True)
    for rows in (3, 3, 7, 7, 2):
        table += 1
        assert_close(run(table[:rows]), table[:rows].sin())


@needs_moving
@torch.no_grad()
def test_parameters_in_a_file_or_in_numpy(client, tmp_path, counted):
    kernelserve.torch.use(client)
    layer, x = torch.nn.Linear(4, 3), normal(2, 4)
    safetensors.torch.save_file(layer.state_dict(), tmp_path / "saved")
    layer.load_state_dict(safetensors.torch.load_file(tmp_path / "saved"), assign=True)
    run = compiled(layer)
    run(x)
    writes = counted(_resident, "write")
    assert_close(run(x), layer(x))
    assert not writes
    array = np.ones(3, np.float32)
    layer.bias.data = torch.from_numpy(array)
    for _ in range(2):
        layer.weight.data.mul_(2)
        array += 1
        assert_close(run(x), layer(x))
    safetensors.torch.save_file(layer.state_dict(), tmp_path / "again")


@torch.no_grad()
def test_parameters_are_held_once_outlive_a_server_and_go_with_their_model(tmp_path):
    layer, x = torch.nn.Linear(2048, 2048, device=DEVICE), normal(2, 2048).to(DEVICE)
    expected, run, listen = layer(x), compiled(layer), f"unix:{tmp_path}/socket"
    with contextlib.ExitStack() as stack:
        with running_server(listen=listen):
            client = stack.enter_context(kernelserve.connect(listen))
            kernelserve.torch.use(client)
            before = layer.weight.data_ptr()
            assert_close(run(x), expected)
            assert (layer.weight.data_ptr() != before) == CAN_MOVE  # To the server's memory.
        assert_close(layer(x), expected)
        with running_server(listen=listen):
            assert_close(run(x), expected)
            assert resident_bytes(client) >= layer.weight.nbytes
            layer.weight.data, layer.bias.data = torch.empty(0), torch.empty(0)
            gc.collect()
            eventually(lambda: resident_bytes(client) < 8 << 20)
