"""Outputs and gradients against PyTorch's scaled_dot_product_attention."""

import itertools
from functools import partial

import pytest
import torch
from formula import (
    assert_agree,
    assert_within_tolerance,
    band,
    hiding,
    random,
    sdpa,
    targets,
    unfused,
)
from kernelserve.torch import attention

# The lengths are multiples of no tile's size.
B, SQ, SKV, H, D = 2, 75, 141, 8, 64


def qkv(dtype, queries=SQ, keys=SKV, kv_heads=H, batch=B):
    return {
        "q": random(batch, queries, H, D, dtype=dtype, seed=1),
        "k": random(batch, keys, kv_heads, D, dtype=dtype, seed=2),
        "v": random(batch, keys, kv_heads, D, dtype=dtype, seed=3),
    }


def check(client, inputs, bias, /, **options):
    served = partial(attention, client, **options)
    assert_agree(inputs, served, partial(sdpa, bias=bias), partial(unfused, bias=bias))


DENSE = {
    "full": (H, {}, band(SQ, SKV)),
    "causal": (H, {"causal": True}, band(SQ, SKV, right=0)),
    "top left": (H, {"causal": True, "align": "top_left"}, band(SQ, SKV, right=0, top_left=True)),
    "window": (H, {"window": (31, 0)}, band(SQ, SKV, 31, 0)),
    "gqa": (2, {"causal": True}, band(SQ, SKV, right=0)),
}


@pytest.mark.parametrize(("dtype", "backend"), targets(dense=True))
@pytest.mark.parametrize("case", DENSE)
def test_dense(shm_client, case, dtype, backend):
    kv_heads, options, bias = DENSE[case]
    check(shm_client, qkv(dtype, kv_heads=kv_heads), bias, backend=backend, **options)


@pytest.mark.parametrize(("dtype", "backend"), targets(dense=False))
class TestOptions:
    def test_two_sided_window(self, shm_client, dtype, backend):
        check(shm_client, qkv(dtype), band(SQ, SKV, 20, 9), window=(20, 9), backend=backend)

    def test_mask(self, shm_client, dtype, backend):
        mask = random(B, 1, SQ, SKV) > 0
        expanded = mask.expand(B, H, SQ, SKV)
        check(shm_client, qkv(dtype), hiding(mask), mask=expanded, backend=backend)

    def test_bias(self, shm_client, dtype, backend):
        bias = random(H, SQ, SKV, dtype=dtype)
        check(shm_client, qkv(dtype), bias[None], bias=bias, backend=backend)

    def test_sinks(self, shm_client, dtype, backend):
        def as_one_more_key(attend, q, k, v, sinks):
            k, v = (torch.cat([x, torch.zeros_like(x[:, :1])], dim=1) for x in (k, v))
            scores = [band(SQ, SKV, 7, 0).expand(H, SQ, SKV), sinks[:, None, None].expand(H, SQ, 1)]
            return attend(q, k, v, torch.cat(scores, dim=-1)[None])

        assert_agree(
            qkv(dtype) | {"sinks": random(H)},
            partial(attention, shm_client, window=(7, 0), backend=backend),
            partial(as_one_more_key, sdpa),
            partial(as_one_more_key, unfused),
        )

    def test_ragged(self, shm_client, dtype, backend):
        cu_q, cu_kv = torch.tensor([0, 70, 70, 71, 90]), torch.tensor([0, 70, 70, 200, 233])

        def one_by_one(attend, q, k, v):
            outs = [
                attend(q[None, a:b], k[None, c:d], v[None, c:d], band(b - a, d - c, right=0))[0]
                for (a, c), (b, d) in itertools.pairwise(zip(cu_q, cu_kv, strict=True))
                if b > a
            ]
            return torch.cat(outs)

        options = {"layout": "thd", "cu_seqlens_q": cu_q, "cu_seqlens_kv": cu_kv, "causal": True}
        assert_agree(
            {name: x[0] for name, x in qkv(dtype, 90, 233, kv_heads=2, batch=1).items()},
            partial(attention, shm_client, backend=backend, **options),
            partial(one_by_one, sdpa),
            partial(one_by_one, unfused),
        )

    def test_dropout(self, shm_client, dtype, backend):
        """PyTorch's own has another pattern, so ours is read from attention to one-hot values."""
        inputs, bias = qkv(dtype, keys=D), torch.zeros(SQ, D)
        one_hot = torch.eye(D)[None, :, None].expand(B, D, H, D)

        def served(q, k, v, backend=backend):
            torch.manual_seed(5)
            return attention(shm_client, q, k, v, dropout=0.25, backend=backend)

        kept = served(torch.zeros(B, SQ, H, D), one_hot, one_hot, None).transpose(1, 2) > 0
        assert 0.7 < kept.float().mean() < 0.8
        exact = partial(unfused, bias=bias, dropped=kept.double() / 0.75)
        assert_agree(inputs, served, exact, partial(unfused, bias=bias, dropped=kept / 0.75))

    def test_paged_decode(self, shm_client, dtype, backend):
        q, k, v = qkv(dtype, queries=3, keys=48, kv_heads=2).values()
        caches = [shm_client.zeros((8, 16, 2, D), dtype) for _ in "kv"]
        for cache in caches:
            cache[:] = torch.nan
        table, lengths = torch.tensor([[5, 0, 3], [7, 2, -1]]), torch.tensor([31, 15])
        prompts = [torch.cat([x[0, :31], x[1, :15]]) for x in (k, v)]
        shm_client.append_kv(
            *caches, *prompts, seqused_kv=[0, 0], cu_seqlens_q=[0, 31, 46], block_table=table
        )
        for query in q.split(1, dim=1):  # Both sequences move on to a new page.
            new = [x[torch.arange(B), lengths][:, None] for x in (k, v)]
            shm_client.append_kv(*caches, *new, seqused_kv=lengths, block_table=table)
            lengths += 1
            out = shm_client.attention(
                query, *caches, seqused_kv=lengths, block_table=table, backend=backend
            ).out
            bias = hiding(torch.arange(48) < lengths[:, None])[:, None, None]
            assert_within_tolerance("out", out, sdpa(query, k, v, bias), unfused(query, k, v, bias))


@pytest.mark.parametrize(("dtype", "backend"), targets(dense=True))
def test_a_training_loop(shm_client, dtype, backend):
    x, target, bias = random(B, 40, 32), random(B, 40, 2, D, seed=1), band(40, 40, right=0)
    start = random(32, 3 * 2 * D, seed=2) / 8

    def train(attend, master=torch.float32, working=dtype):
        weight = start.to(master, copy=True).requires_grad_()
        optimiser, losses = torch.optim.SGD([weight], lr=1e-3), []
        for _ in range(5):
            q, k, v = (x.to(master) @ weight).to(working).view(B, 40, 3, 2, D).unbind(2)
            loss = (attend(q, k, v).to(master) - target).square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        assert losses == sorted(losses, reverse=True)
        return weight.detach() - start

    assert_within_tolerance(
        "the change in the weights",
        train(partial(attention, shm_client, causal=True, backend=backend)),
        train(partial(sdpa, bias=bias), torch.float64, torch.float64),
        train(partial(unfused, bias=bias)),
    )


def test_a_batch_invariant_sequence_is_the_same_alone(shm_client):
    inputs = qkv(torch.bfloat16, queries=1, keys=3000, kv_heads=2, batch=5)
    together = shm_client.attention(**inputs, batch_invariant=True).out
    alone = shm_client.attention(**{n: x[3:4] for n, x in inputs.items()}, batch_invariant=True).out
    assert torch.equal(together[3:4], alone)
