"""Each library op against PyTorch, on PyTorch's own sample inputs.

They run in float32, and in complex64 or int64. On a GPU, or with KERNELSERVE_EVERY_DTYPE=1, they
run in each dtype.
"""

import math
import os

import kernelserve
import pytest
import torch
from comparison import DTYPES
from library_samples import ENTRIES, NAMES, assert_agrees, errors, samples
from support import ON_GPU
from test_sample_inputs import assert_refused, scattered

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("ignore")]

EVERY_DTYPE = ON_GPU or os.environ.get("KERNELSERVE_EVERY_DTYPE") == "1"
TESTED_DTYPES = DTYPES if EVERY_DTYPE else [torch.float32, torch.complex64, torch.int64]
HALVES = (torch.float16, torch.bfloat16)


@pytest.fixture(scope="module")
def client(address):
    with kernelserve.connect(address) as client:
        yield client


def calls_of(name, dtype):
    """On its CPU, PyTorch places fractional windows in 16-bit arithmetic."""
    return [] if name.startswith("fractional") and dtype in HALVES else samples(name, dtype)


def some(calls, count):
    """From the first to the last."""
    return [*calls[:: len(calls) // count + 1], *calls[-1:]]


def test_no_op_is_left_out():
    """test_library_ops.py has these."""
    assert set(NAMES) - ENTRIES.keys() == {
        "fold",
        "lp_pool1d",
        "lp_pool2d",
        "affine_grid",
        "roi_align",
        "roi_pool",
        "nms",
    }


@pytest.mark.parametrize("name", ENTRIES)
def test_samples(client, name):
    calls = calls_of(name, torch.float32)
    assert calls
    calls = some(calls, 150)  # The max pools have thousands.
    for dtype in set(TESTED_DTYPES) - {torch.float32}:
        calls += some(calls_of(name, dtype), 30)
    for call in calls:
        result = call.on(client, warm_up=True)
        assert all(fallback.outcome == "declined" for fallback in result.fallbacks), (
            result.fallbacks
        )
        assert_agrees(call, vars(result))


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name][0].error_inputs_func])
def test_error_inputs(client, name):
    for call, text in errors(name):
        assert_refused(client, call, text)


@pytest.mark.parametrize("name", ENTRIES)
def test_strides(client, name):
    convolves = ON_GPU and name.startswith("conv")
    for call in some(calls_of(name, torch.float32), 3):
        for backend in (None, "reference", "generic")[: 3 if convolves else 2]:
            outputs = {
                key: scattered(client, torch.ones_like(x)) for key, x in call.expected().items()
            }
            resident = call.with_tensors(lambda x: scattered(client, x))
            resident.on(client, backend=backend, warm_up=True, **outputs)
            assert_agrees(call, {key: x.torch() for key, x in outputs.items()})


@pytest.mark.parametrize("name", ENTRIES)
def test_in_a_stored_program(client, name):
    call = max(some(calls_of(name, torch.float32), 8), key=lambda call: call.args[0].numel())
    p, inputs = client.program(), {}

    def declare(x):
        inputs[key := f"x{len(inputs)}"] = x
        return p.input(key, x.shape, x.dtype)

    made = call.with_tensors(declare).on(p, warm_up=True)
    program = p.build({"out": made} if hasattr(made, "shape") else vars(made))
    for _ in range(3):  # A GPU records the second run, and replays it after that.
        assert_agrees(call, program.run(inputs))


@pytest.mark.parametrize("name", [name for name in ENTRIES if "conv" in name or "pool" in name])
def test_nan_reaches_only_the_windows_that_hold_it(client, name):
    for call in some(calls_of(name, torch.float32), 3):
        x = call.args[0].clone(memory_format=torch.contiguous_format)
        x.view(-1)[1::23] = math.nan
        call.args = (x, *call.args[1:])
        assert_agrees(call, vars(call.on(client, warm_up=True)))
