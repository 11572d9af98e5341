"""Zero points, axes and groups, against PyTorch's own quantisation."""

import kernelserve.torch
import pytest
import torch

X = torch.randn(6, 5, 70, generator=torch.Generator().manual_seed(0)) * 3 + 1
RANGES = {"uint8": (0, 255), "int8": (-128, 127)}


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_given_scales_for_each_channel(client, dtype, axis):
    channels = torch.arange(X.shape[axis])
    scale, zero = 2.0 ** -(channels % 7), (channels * 37 % 100).int()  # PyTorch takes 1 / scale.
    expected = torch.fake_quantize_per_channel_affine(X, scale, zero, axis % 3, *RANGES[dtype])
    options = {"scale": scale, "zero_point": zero, "axis": axis}
    assert torch.equal(client.fake_quantize(X, dtype, **options).out, expected)
    codes = client.quantize(X, dtype, **options).out
    assert codes.dtype == getattr(torch, dtype)
    assert torch.equal(client.dequantize(codes, **options).out, expected)


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize(("axis", "size"), [(2, 10), (2, 32), (0, 4), (1, 9)])
def test_found_scales_span_each_group_and_zero(client, dtype, axis, size):
    least, most = RANGES[dtype]
    groups = {"axis": axis, "group_size": size}
    q = client.quantize(X, dtype, asymmetric=True, **groups)
    low = torch.cat([part.amin(axis, True) for part in X.split(size, axis)], axis).clamp(max=0)
    high = torch.cat([part.amax(axis, True) for part in X.split(size, axis)], axis).clamp(min=0)
    torch.testing.assert_close(q.out_scale, (high - low) / 255, rtol=3e-7, atol=0)
    assert torch.equal(q.out_zero_point, (least - (low / q.out_scale).round()).int())

    def spread(table):
        return table.repeat_interleave(size, axis).narrow(axis, 0, X.shape[axis])

    codes = ((X / spread(q.out_scale)).round() + spread(q.out_zero_point)).clamp(least, most)
    assert torch.equal(q.out.float(), codes)
    back = client.dequantize(q.out, q.out_scale, zero_point=q.out_zero_point, **groups).out
    assert torch.equal(back, (codes - spread(q.out_zero_point)) * spread(q.out_scale))
    assert torch.equal(client.fake_quantize(X, dtype, asymmetric=True, **groups).out, back)


@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float4_e2m1fn"])
def test_faking_is_one_op_after_the_other(client, dtype):
    q = client.quantize(X, dtype, group_size=16)
    back = client.dequantize(q.out, q.out_scale, group_size=16).out
    assert torch.equal(client.fake_quantize(X, dtype, group_size=16).out, torch.as_tensor(back))


def test_the_gradient_passes_straight_through(in_use):
    x = X.clone().requires_grad_()
    y = kernelserve.torch.fake_quantize(x, "int4", axis=0)
    assert torch.equal(y, in_use.fake_quantize(X, "int4", axis=0).out)
    y.backward(X.flip(0))
    assert torch.equal(x.grad, X.flip(0))


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        ("int8", {"axis": 3}, "axis is 3"),
        ("int8", {"group_size": 0}, "group_size is 0"),
        ("int8", {"axis": 0, "granularity": "row"}, "granularity is set"),
        ("int8", {"axis": 0, "scale": torch.ones(5)}, "scale.shape"),
        ("int8", {"zero_point": torch.zeros(1).int()}, "scale is required"),
        ("int8", {"scale": torch.ones(5), "zero_point": torch.zeros(5)}, "zero_point.dtype"),
        ("int8", {"scale": torch.ones(5), "zero_point": torch.zeros(6).int()}, "zero_point.shape"),
        ("float8_e5m2", {"asymmetric": True}, "takes no zero points"),
    ],
)
def test_refusals(client, dtype, options, words):
    with pytest.raises(kernelserve.Error, match=words):
        client.quantize(X, dtype, **options)
