"""The stand-ins for PyTorch's, flash-attention's and transformers' attention."""

import itertools
import math

import kernelserve
import kernelserve.torch
import pytest
import torch
import transformers
from kernelserve._generated._options import ForwardOptions
from kernelserve.torch import _clients, _custom_ops
from support import refused
from tiny_models import PROMPTS, config_of, seeded_model
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("one_thread", "in_use")

sdpa = kernelserve.torch.scaled_dot_product_attention


def normal(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(out, inputs):
    weights = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return out, torch.autograd.grad(out, inputs, weights)


def calls(client):
    return sum(stats.success for stats in client.admin.stats(op="attention"))


MASK = torch.rand(5, 7, generator=torch.Generator().manual_seed(0)) > 0.4
MASK[1] = False
SDPA = {
    "causal": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4), {"is_causal": True, "scale": 0.3}),
    "mask": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), {"attn_mask": MASK}),
    "bias": ((2, 5, 8), (2, 7, 8), (2, 7, 8), {"attn_mask": MASK.float().expand(2, 5, 7)}),
    "gqa": ((2, 4, 5, 8), (2, 2, 7, 8), (2, 1, 7, 8), {"enable_gqa": True}),
    "one kv head": ((2, 4, 5, 8), (1, 1, 7, 8), (1, 1, 7, 8), {}),
    "one query head": ((1, 1, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), {}),
    "matrices": ((5, 8), (7, 8), (7, 8), {}),
    "5 dimensions": ((2, 3, 2, 5, 8), (2, 1, 2, 7, 8), (2, 1, 2, 7, 8), {"attn_mask": MASK}),
}


@pytest.mark.parametrize("case", SDPA)
def test_sdpa_gives_pytorchs_results_and_gradients(in_use, case):
    *shapes, options = SDPA[case]
    inputs, before = normal(*shapes), calls(in_use)
    expected = with_gradients(functional.scaled_dot_product_attention(*inputs, **options), inputs)
    assert_close(with_gradients(sdpa(*inputs, **options), inputs), expected)
    assert calls(in_use) == before + 1


def test_sdpa_lays_out_its_result_as_the_query():
    q = torch.randn(2, 5, 3, 8).transpose(1, 2)
    assert sdpa(q, q, q).stride() == q.stride()
    assert sdpa(q.contiguous(), q, q).is_contiguous()


def test_sdpa_gives_a_mask_its_gradient():
    inputs = normal(*[(1, 2, 5, 8)] * 3, (5, 5))
    out = sdpa(*inputs)
    expected = functional.scaled_dot_product_attention(*inputs)
    assert_close(with_gradients(out, inputs), with_gradients(expected, inputs))


def test_sdpa_refuses_heads_that_pytorch_does():
    q, k = normal((1, 4, 5, 8), (1, 2, 5, 8))
    with pytest.raises(RuntimeError):
        sdpa(q, k, k)


def test_a_stand_in_with_no_client_says_what_to_call(monkeypatch):
    monkeypatch.setattr(_clients, "in_use", None)
    with refused("FAILED_PRECONDITION", "kernelserve.torch.use(client)"):
        sdpa(*normal(*[(1, 1, 2, 8)] * 3))


def test_autocast_gives_its_dtype_and_float32_gradients(in_use):
    inputs = normal(*[(1, 5, 2, 8)] * 3)
    with torch.autocast("cpu", torch.bfloat16):
        out = kernelserve.torch.attention(in_use, inputs[0].bfloat16(), *inputs[1:])
    expected = kernelserve.torch.attention(in_use, *(x.bfloat16() for x in inputs))
    assert_close(with_gradients(out, inputs), with_gradients(expected, inputs), rtol=0, atol=0)


class Attend(torch.nn.Module):
    def __init__(self, client, **options):
        super().__init__()
        self.client, self.options = client, options
        self.sinks = torch.nn.Parameter(torch.tensor([0.5, -1.0]))

    def forward(self, q, k, v):
        return kernelserve.torch.attention(self.client, q, k, v, sinks=self.sinks, **self.options)


def test_the_custom_ops_have_every_option():
    assert set(_custom_ops.OPTIONS) == {*ForwardOptions.__annotations__, "timeout", "client"}


def test_the_custom_op_passes_pytorchs_checks():
    settings = {"sinks": torch.ones(2, requires_grad=True), "layout": "bhsd", "causal": True}
    settings["bias"] = torch.ones(2, 1, 6, requires_grad=True)
    options = [settings.get(name) for name in _custom_ops.OPTIONS]
    inputs = normal((1, 2, 5, 8), (1, 1, 6, 8), (1, 1, 6, 4))
    assert set(
        torch.library.opcheck(torch.ops.kernelserve.attention, (*inputs, *options)).values()
    ) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "kernelserve"])
@pytest.mark.parametrize("options", [{}, {"dropout": 0.5}, {"dropout": 0.5, "seed": 2**64 - 1}])
def test_attention_compiles_whole_and_under_checkpointing(in_use, backend, options):
    model = Attend(in_use, window=(2, None), seqused_kv=[4], **options)
    inputs = normal(*[(1, 5, 2, 8)] * 3)

    def run(function):
        torch.manual_seed(1)
        return [with_gradients(function(*inputs), [*inputs, model.sinks]) for _ in range(2)]

    def recomputed(*tensors):
        return checkpoint(model, *tensors, use_reentrant=False)

    expected = run(model)
    assert_close(run(torch.compile(model, backend=backend, fullgraph=True)), expected)
    assert_close(run(torch.compile(recomputed, backend=backend, fullgraph=True)), expected)


@pytest.mark.parametrize("backend", [None, "aot_eager", "kernelserve"])
def test_a_bias_gets_its_gradient_in_chunks_after_left_padding(in_use, backend):
    inputs = normal(*[(2, 2, 7, 8)] * 3, (2, 7, 7))
    start = torch.tensor([0, 2], dtype=torch.int32)
    places = torch.arange(7) - start[:, None, None, None]
    shown = (places // 3 == places.mT // 3) & (places >= 0)

    def ours(q, k, v, bias):
        options = {"layout": "bhsd", "chunk": 3, "kv_start": start, "bias": bias}
        return kernelserve.torch.attention(in_use, q, k, v, **options)

    out = (torch.compile(ours, backend=backend, fullgraph=True) if backend else ours)(*inputs)
    mask = inputs[3].masked_fill(~shown, -math.inf)
    expected = functional.scaled_dot_product_attention(*inputs[:3], mask)
    assert_close(with_gradients(out, inputs), with_gradients(expected, inputs))


def test_attention_is_exported_and_the_export_follows_autocast(in_use):
    model, inputs = Attend(in_use, causal=True), normal(*[(1, 5, 2, 8)] * 3)
    tokens = {1: torch.export.Dim("tokens")}
    exported = torch.export.export(model, tuple(inputs), dynamic_shapes=[tokens] * 3).module()
    assert "kernelserve.attention" in exported.code
    inputs = normal(*[(1, 9, 2, 8)] * 3)
    assert_close(exported(*inputs), model(*inputs), rtol=0, atol=0)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(exported(*inputs), model(*inputs), rtol=0, atol=0)


def formula(q, k, v, causal=False, window=(-1, -1), softcap=0, slopes=None):
    """flash-attention's meaning, for one sequence of [tokens, heads, channels]."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    ahead = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]
    scores = scores if slopes is None else scores - slopes[:, None, None] * ahead.abs()
    left, right = (math.inf if side < 0 else side for side in window)
    scores = scores.masked_fill((ahead > (0 if causal else right)) | (ahead < -left), -math.inf)
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1), v)


def test_flash_attn_func_and_its_varlen_form():
    inputs = q, k, v = normal((2, 5, 4, 8), (2, 7, 2, 8), (2, 7, 2, 8))
    slopes = torch.tensor([0.5, 0.25, 0.125, 1])
    options = 0.0, None, True, (3, 2), 2.0, slopes
    rows = [formula(*one, True, (3, 2), 2.0, slopes) for one in zip(*inputs, strict=True)]
    expected = with_gradients(torch.stack(rows), inputs)
    out = kernelserve.torch.flash_attn_func(q, k, v, *options)
    assert_close(with_gradients(out, inputs), expected)
    starts = [torch.tensor([0, n, 2 * n], dtype=torch.int32) for n in (5, 7)]
    packed = [x.flatten(0, 1) for x in inputs]
    out = kernelserve.torch.flash_attn_varlen_func(*packed, *starts, 5, 7, *options)
    assert_close(with_gradients(out.view(q.shape), inputs), expected)
    table = torch.tensor([[0], [1]], dtype=torch.int32)
    with torch.no_grad():
        paged = packed[0], k, v, *starts, 5, 7, *options
        out = kernelserve.torch.flash_attn_varlen_func(*paged, block_table=table)
    assert_close(out.view(q.shape), expected[0])


def test_flash_attn_func_gives_its_lse_and_no_gradient_through_it():
    q, k, v = normal((1, 3, 1, 8), (1, 2, 1, 8), (1, 2, 1, 8))
    _, lse, _ = kernelserve.torch.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert lse[0, 0, 0] == math.inf
    assert_close(lse[0, 0, 2], (k[0, :, 0] @ q[0, 2, 0] / math.sqrt(8)).logsumexp(0))
    with refused("INVALID_ARGUMENT", "lse, which has no gradient"):
        lse[0, 0, 2].backward()


def turned(x, positions, cos, sin):
    """Interleaved pairs, of the first 4 channels."""
    pairs = torch.view_as_complex(x[..., :4].unflatten(-1, (2, 2)).contiguous())
    pairs = pairs * torch.complex(cos, sin)[positions, None]
    return torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 4:]], -1)


@pytest.mark.parametrize(("causal", "resident"), list(itertools.product([False, True], repeat=2)))
@torch.no_grad()
def test_flash_attn_with_kvcache(in_use, causal, resident):
    q, k, v, *caches = normal((2, 3, 4, 8), *[(2, 3, 2, 8)] * 2, *[(3, 12, 2, 8)] * 2)
    angles = torch.arange(12.0)[:, None] * torch.tensor([1, 0.1])
    cos, sin, lengths, rows, pads = angles.cos(), angles.sin(), [9, 4], [2, 0], [0, 2]
    expected_caches, expected = [cache.clone() for cache in caches], []
    for b, (length, row, pad) in enumerate(zip(lengths, rows, pads, strict=True)):
        new = torch.arange(length, length + 3)
        expected_caches[0][row, new], expected_caches[1][row, new] = (
            turned(k[b], new, cos, sin),
            v[b],
        )
        seen = (cache[row, pad : length + 3] for cache in expected_caches)
        expected.append(
            formula(turned(q[b], new if causal else new[[0] * 3], cos, sin), *seen, causal)
        )
    caches = list(map(in_use.upload, caches)) if resident else caches
    places = (torch.tensor(values, dtype=torch.int32) for values in (lengths, rows, pads))
    out = kernelserve.torch.flash_attn_with_kvcache(
        q, *caches, k, v, cos, sin, *places, causal=causal
    )
    assert_close(out, torch.stack(expected))
    assert_close([cache.torch() if resident else cache for cache in caches], expected_caches)


@torch.no_grad()
def test_flash_attn_with_kvcache_refuses_a_full_cache_and_writes_nothing():
    q, cache = normal((2, 2, 1, 8), (2, 4, 1, 8))
    before = cache.clone()
    with refused("INVALID_ARGUMENT", "no room"):
        kernelserve.torch.flash_attn_with_kvcache(
            q, cache, cache, q, q, cache_seqlens=torch.tensor([0, 3])
        )
    assert torch.equal(cache, before)
    assert_close(
        kernelserve.torch.flash_attn_with_kvcache(q, cache, cache)[1],
        formula(q[1], cache[1], cache[1]),
    )


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma3", "gpt_oss"])
@pytest.mark.parametrize("padding", [0, 5])
def test_transformers_gives_its_own_logits_and_tokens(in_use, tmp_path, name, padding):
    seeded_model(config_of(name)).save_pretrained(tmp_path)
    ids = torch.tensor([PROMPTS[0], PROMPTS[2][:21]])
    mask = torch.ones_like(ids)
    mask[1, :padding] = 0
    results, before = [], calls(in_use)
    for implementation in ("eager", "kernelserve"):
        load = transformers.AutoModelForCausalLM.from_pretrained
        model = load(tmp_path, attn_implementation=implementation)
        tokens = model.generate(ids, attention_mask=mask, max_new_tokens=3, pad_token_id=0)
        results.append((model(ids, attention_mask=mask).logits[mask.bool()], tokens))
    assert_close(*results, rtol=1e-4, atol=1e-4)
    assert calls(in_use) == before + 4 * model.config.num_hidden_layers
