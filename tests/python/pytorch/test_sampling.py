"""The tokens that sampling keeps, against transformers' logits processors."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

CAPTURE = Path(os.environ.get("KERNELSERVE_CAPTURE", "build/distilgpt2.safetensors"))
HISTORY = [[3, 3, 11, 198, 262, 13]]

OPTIONS = [
    {"top_k": 50},
    {"top_k": 900},
    {"top_p": 0.9},
    {"top_p": 0.3, "temperature": 1.5},
    {"min_p": 0.05},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.01},
    {"temperature": 1.7, "top_k": 600, "top_p": 0.8, "repetition_penalty": 1.4},
]

PROCESSORS = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


@pytest.fixture(params=["peaked", "flat", "distilgpt2"])
def rows(request):
    if request.param != "distilgpt2":
        spread = 4 if request.param == "peaked" else 0.3
        return spread * torch.randn(3, 20011, generator=torch.Generator().manual_seed(1))
    if not CAPTURE.exists() and os.environ.get("CI") != "true":
        pytest.skip("scripts/test-real-model has not captured the logits")
    return load_file(CAPTURE)["sample.rows"]


def processed(row, options):
    """In float64, so that the sum that top-p compares has no rounding to speak of."""
    scores = row.double()[None]
    for name, processor in PROCESSORS.items():
        if name in options:
            scores = processor(options[name])(torch.tensor(HISTORY), scores)
    return scores[0]


def is_kept(client, row, tokens, options):
    """A draft that had no chance of being drafted is accepted exactly if the filters keep it."""
    count = len(tokens)
    result = client.sample(
        row.expand(count, 2, -1),
        draft_tokens=tokens[:, None],
        draft_probs=torch.zeros(count, 1, len(row)),
        history=HISTORY * count,
        **options,
    )
    return result.num_accepted == 1


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_kept_set_ends_where_it_does_in_transformers(shm_client, rows, options):
    for row in rows:
        kept = processed(row, options).isfinite()
        penalty = {name: options[name] for name in options if name == "repetition_penalty"}
        scores, order = processed(row, penalty).sort(descending=True)
        size = int(kept.sum())
        places = torch.cat([torch.arange(size - 6, size + 6), torch.tensor([0, size // 2, -1])])
        places = places[(places >= -1) & (places < len(row))]
        # transformers cuts through a tie, and we keep all of it.
        wanted = kept[order[places]] | (scores[places] == scores[size - 1])
        assert is_kept(shm_client, row, order[places], options).tolist() == wanted.tolist()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_draws_equal_unfiltered_draws_from_what_transformers_keeps(shm_client, rows, options):
    seeds = list(range(64))
    for row in rows:
        ours = shm_client.sample(
            row.expand(len(seeds), -1), history=HISTORY * len(seeds), seed=seeds, **options
        )
        theirs = processed(row, options).float().expand(len(seeds), -1)
        assert torch.equal(ours.tokens, shm_client.sample(theirs, seed=seeds).tokens)


def test_logprobs_are_of_the_raw_logits(shm_client, rows):
    result = shm_client.sample(rows, temperature=0.5, top_k=9, top_logprobs=5, seed=1)
    expected = rows.double().log_softmax(dim=-1)
    chosen = expected.gather(1, result.tokens[:, None].long())[:, 0]
    torch.testing.assert_close(result.logprobs, chosen.float())
    torch.testing.assert_close(result.top_logprobs, expected.topk(5).values.float())
    assert torch.equal(result.top_tokens.long(), expected.topk(5).indices)
