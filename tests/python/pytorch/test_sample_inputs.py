"""Each tensor op against PyTorch, on PyTorch's own sample inputs. A new op is found by its name.

They run in float32 and int64. On a GPU, or with KERNELSERVE_EVERY_DTYPE=1, they run in each dtype.
KERNELSERVE_TEST_DTYPES names others, with commas between.
"""

import itertools
import math
import os

import kernelserve
import numpy as np
import pytest
import torch
from comparison import COMPLEX, DTYPES
from sample_inputs import ENTRIES, NAMES, Call, assert_agrees, errors, samples
from support import ON_GPU
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("ignore")]

EVERY_DTYPE = ON_GPU or os.environ.get("KERNELSERVE_EVERY_DTYPE") == "1"
TESTED_DTYPES = DTYPES if EVERY_DTYPE else [torch.float32, torch.int64]
if CHOSEN := os.environ.get("KERNELSERVE_TEST_DTYPES"):
    TESTED_DTYPES = [getattr(torch, name) for name in CHOSEN.split(",")]

# test_tensor_ops.py has known answers for those that PyTorch's table lacks, and for random draws.
LACKING = {"cube", "cbrt", "fma", "sparsemax", "rand", "gumbel_softmax"}
RANDOM = {"randn", "bernoulli", "dropout"}
COMPARED = sorted(ENTRIES.keys() - RANDOM)


@pytest.fixture(scope="module")
def client(address):
    with kernelserve.connect(address) as client:
        yield client


# The manual lists these among the differences from PyTorch.
NARROW = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32)
DIFFERENT = {
    "softmax": [torch.float64],
    "square": [torch.bool],
    "sum_to_size": NARROW,
    **dict.fromkeys(("full", "index_add"), (torch.uint8,)),
    **dict.fromkeys(("l1_loss", "log_softmax"), COMPLEX),
    **dict.fromkeys(("cosine_embedding_loss", "margin_ranking_loss"), NARROW),
    "poisson_nll_loss": NARROW,
    "triplet_margin_loss": [*NARROW, *COMPLEX],
}


def calls_of(name, dtype):
    return [] if dtype in DIFFERENT.get(name, ()) else samples(name, dtype)


def a_few(name):
    """From the first to the last."""
    calls = calls_of(name, torch.float32) or calls_of(name, torch.int64)
    return [*calls[:: len(calls) // 3 + 1], calls[-1]]


def lacks_gpu_kernel(call, result):
    """The manual lists these, under "Where they run"."""
    leaves = tree_leaves((call.args, call.options, vars(result)))
    tensors = [torch.as_tensor(x) for x in leaves if isinstance(x, torch.Tensor | np.ndarray)]
    if any(x.numel() == 0 or x.dtype in (torch.float64, *COMPLEX) for x in tensors):
        return True
    option = {"unique": "dim", "embedding_bag": "max_norm", "triplet_margin_loss": "p"}.get(
        call.name
    )
    if call.name == "linear_cross_entropy":
        return call.args[1].ndim > 2
    return call.options.get(option) is not None


def test_no_op_is_left_out():
    assert set(NAMES) - ENTRIES.keys() == LACKING


@pytest.mark.parametrize("name", COMPARED)
def test_samples(client, name):
    calls = [call for dtype in TESTED_DTYPES for call in calls_of(name, dtype)]
    assert calls or CHOSEN
    for call in calls:
        result = call.on(client)
        assert result.fallbacks == ()
        assert result.backend != "reference" or lacks_gpu_kernel(call, result), call
        assert_agrees(call, vars(result))


@pytest.mark.parametrize("name", sorted(RANDOM))
def test_samples_of_random_ops(client, name):
    for call in samples(name, torch.float32):
        got, want = call.on(client, seed=1).out, call.expected()["out"]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), call
        if name == "bernoulli":
            assert ((got == 0) | (got == 1)).all(), call
        if name == "dropout":
            p = call.options.get("p", 0.5) * call.options.get("training", True)
            kept = got != 0 if p > 0 else ...
            torch.testing.assert_close(got[kept] * (1 - p), call.args[0][kept])


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name][0].error_inputs_func])
def test_error_inputs(client, name):
    for call, text in errors(name):
        has_number = any(isinstance(x, int) for x in call.args)
        if not text and has_number and torch.int64 in ENTRIES[name][0].supported_dtypes("cpu"):
            # PyTorch lacks an overload for the number. Here any operand may be one.
            tensors = Call(name, call.function, tuple(map(torch.as_tensor, call.args)), {})
            assert_agrees(tensors, vars(call.on(client)))
        elif name == "cat" and "single memory" in text and call.options["out"].shape == (4, 6):
            # `out` is the one input that has elements, which is harmless here.
            expected = torch.cat(call.args[0], call.options.get("dim", 0))
            call.on(client)
            assert torch.equal(call.options["out"], expected)
        else:
            assert_refused(client, call, text)


def assert_refused(client, call, why):
    try:
        call.on(client)
    except kernelserve.Error as error:
        assert error.code.name == "INVALID_ARGUMENT", f"{error}: {call}"
    except TypeError as error:
        assert "argument" in str(error)
    else:
        pytest.fail(f"not refused, though PyTorch says {why!r}: {call}")


@pytest.mark.parametrize("name", COMPARED)
def test_integers_are_taken_only_where_pytorch_takes_them(client, name):
    for call in a_few(name):
        whole = call.with_tensors(lambda x: x.long() if x.is_floating_point() else x)
        try:
            whole.expected()
        except (RuntimeError, ValueError) as error:
            assert_refused(client, whole, error)
            continue
        try:
            assert_agrees(whole, vars(whole.on(client)))
        except kernelserve.Error:
            # With some arguments, PyTorch lets through a dtype that it does not support.
            assert torch.int64 not in ENTRIES[name][0].supported_dtypes("cpu")


def scattered(client, x):
    """A resident view with gaps, whose dimensions lie in reverse order."""
    spread = torch.stack([torch.zeros_like(x), x]).permute(*range(x.ndim, -1, -1))
    return client.upload(spread.contiguous())[..., 1].T


@pytest.mark.parametrize("backend", ["reference", None] if ON_GPU else ["reference"])
@pytest.mark.parametrize("name", COMPARED)
def test_strides(client, name, backend):
    """On a GPU, the reference answers what no kernel takes."""
    for call in a_few(name):
        expected = call.expected()
        outputs = {} if name in COUNTED else expected
        outputs = {key: scattered(client, torch.ones_like(x)) for key, x in outputs.items()}
        resident = call.with_tensors(lambda x: scattered(client, x))
        result = resident.on(client, backend=backend, **outputs, **sizes_of(call, expected))
        assert_agrees(call, vars(result) | {key: x.torch() for key, x in outputs.items()})


COUNTED = ("nonzero", "unique", "bincount")


def sizes_of(call, expected):
    """What a client finds for itself when it can read the input."""
    option = {"one_hot": "num_classes", "bincount": "size"}.get(call.name)
    return {option: expected["out"].shape[-1]} if option else {}


@pytest.mark.parametrize("name", sorted(set(COMPARED) - set(COUNTED)))
def test_in_a_stored_program(client, name):
    call, p, inputs = a_few(name)[-1], client.program(), {}

    def declare(x):
        inputs[key := f"x{len(inputs)}"] = x
        return p.input(key, x.shape, x.dtype)

    made = call.with_tensors(declare).on(p, **sizes_of(call, call.expected()))
    program = p.build({"out": made} if hasattr(made, "shape") else vars(made))
    for _ in range(3):  # A GPU records the second run, and replays it after that.
        assert_agrees(call, program.run(inputs))


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 100.0, -100.0, math.inf, -math.inf, math.nan]


def elementwise(kind):
    names = [name for name in COMPARED if isinstance(ENTRIES[name][0], kind)]
    return [name for name in names if name not in ("threshold", "prelu")]  # These take more.


@pytest.mark.parametrize("name", elementwise(UnaryUfuncInfo | BinaryUfuncInfo))
def test_nan_infinities_and_extremes(client, name):
    info = ENTRIES[name][0]
    for dtype in set(TESTED_DTYPES) & info.supported_dtypes("cpu") - {torch.bool}:
        if dtype.is_complex:
            continue
        edges = SPECIAL
        if not dtype.is_floating_point:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
            edges = [low + 1, high, 1, 2, 7, 64, -7 if low else 9]
            if name == "softsign":  # PyTorch's 1 + |x| would overflow.
                edges[:2] = low + 2, high - 1
        repeat = 2 if isinstance(info, BinaryUfuncInfo) else 1
        grid = torch.tensor(list(itertools.product(edges, repeat=repeat)), dtype=dtype)
        call = Call(name, info.op, tuple(grid.T), {})
        assert_agrees(call, vars(call.on(client)))


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_nan_and_infinities_among_other_values(client, special):
    def planted(x):
        x = x.clone(memory_format=torch.contiguous_format)
        x.view(-1)[1::5] = special
        return x

    others = set(COMPARED) - set(elementwise(UnaryUfuncInfo | BinaryUfuncInfo))
    for call in (call for name in sorted(others) for call in a_few(name)):
        first = call.args[0]
        if call.name == "unique" and call.options["dim"] is not None and math.isnan(special):
            continue  # PyTorch cannot order slices that hold NaN, and so repeats other slices.
        if isinstance(first, torch.Tensor) and first.is_floating_point():
            call.args = (planted(first), *call.args[1:])
            try:
                call.expected()
            except RuntimeError as error:
                assert_refused(client, call, error)
            else:
                assert_agrees(call, vars(call.on(client)))
