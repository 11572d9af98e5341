"""The examples on .gguf files, against transformers on the values that the files hold."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers
from gguf_models import gguf, write_gguf
from kernelserve import PackedWeight
from support import ROOT
from tiny_models import (
    SMOLLM2,
    check_agreement,
    config_of,
    download,
    flags,
    generate,
    greedy,
    load,
    seeded_model,
)

from llm.gguf_tokenizer import build_tokenizer  # isort: skip

pytestmark = pytest.mark.usefixtures("one_thread")

FAMILIES = ["llama", "llama3", "mistral", "qwen2", "qwen3", "gemma3", "mixtral", "qwen3_moe"]
FAMILIES += ["gpt_oss", "deepseek_v3"]
TEXTS = [
    "Hello, world! It's 2024-12-31, and they'VE paid $1234567.89.",
    "  two spaces,\ttabs\r\n\r\nand   CamelCase snake_case(x) {\n        return a/b;\n}  ",
    "naïve cafe\u0301 日本語のテキスト 🦊 Привет",
]


def mixed(name):
    """As real files do, it gives some matrices more bits, so that not all can be joined."""
    if name.startswith("blk.0.") and "_exps" in name:
        return "MXFP4"
    if name.startswith("blk.1.") and ("attn_v" in name or "ffn_up" in name):
        return "Q8_0"
    return {"token_embd.weight": "Q5_1", "blk.2.attn_q.weight": "F16"}.get(name, "Q4_0")


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_with_transformers(shm_client, tmp_path, name, quantised):
    # A llama file has no window. DeepSeek's kv_b is one matrix in older files, and two in newer.
    changes = {"mistral": {"sliding_window": None}, "deepseek_v3": {"v_head_dim": 32}}
    reference = seeded_model(config_of(name, **changes.get(name, {})))
    options = {"type_of": mixed, "split_kv_b": name == "deepseek_v3"} if quantised else {}
    model = load(shm_client, write_gguf(tmp_path / "a.gguf", reference, **options))
    for matrix in ("embed_tokens", "layers.0.self_attn.o_proj"):
        assert isinstance(model.weights.tensors[matrix], PackedWeight) == quantised
    check_agreement(model, reference)


def test_the_largest_gemma3_has_its_own_scale(shm_client, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 62}
    reference = seeded_model(config_of("gemma3", query_pre_attn_scalar=8, **sizes))
    model = load(shm_client, write_gguf(tmp_path / "a.gguf", reference))
    assert model.scale == reference.model.layers[0].self_attn.scaling


@pytest.mark.parametrize(
    ("more", "text"),
    [
        (lambda w: w.add_max_alibi_bias(8), "attention.max_alibi_bias"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), "longrope"),
        (lambda w: w.add_rope_dimension_count(8), "rope.dimension_count"),
        (lambda w: w.add_sliding_window(8), "attention.sliding_window"),
        (lambda w: w.add_head_count_kv([2, 2, 1]), "head_count_kv has a value for each layer"),
        (lambda w: w.add_sampling_mirostat(2), "mirostat"),
        (lambda w: w.add_string("general.architecture", "mamba"), "architecture is 'mamba'"),
        (lambda w: w.add_tensor("output.bias", np.ones(320, np.float32)), "has output.bias"),
    ],
)
def test_what_is_not_run_is_refused(shm_client, tmp_path, more, text):
    path = write_gguf(tmp_path / "a.gguf", seeded_model(config_of("llama")), more=more)
    with pytest.raises(ValueError, match=text):
        load(shm_client, path)


def vocabulary_of(tokenizer):
    """The keys under tokenizer.ggml, for a byte-level tokenizer."""
    saved, ids = json.loads(tokenizer.to_str()), tokenizer.get_vocab()
    special = {token["id"] for token in saved["added_tokens"]}
    return {
        "model": "gpt2",
        "tokens": sorted(ids, key=ids.get),
        "token_type": [3 if n in special else 1 for n in range(len(ids))],
        "merges": [" ".join(pair) for pair in saved["model"]["merges"]],
    }


def built(saved):
    return tokenizers.Tokenizer.from_str(build_tokenizer(saved))


def trained(splitter, size, **options):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    tokenizer.train_from_iterator([(ROOT / "README.md").read_text(), *TEXTS[:2] * 9], trainer)
    return tokenizer


def byte_level(size):
    """Its merges cross the ends of words, so that a wrong split shows."""
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(splitter, size, initial_alphabet=splitter.alphabet(), special_tokens=["<|end|>"])


def test_smollm2s_vocabulary_splits_text_as_its_own_tokenizer_does():
    theirs = tokenizers.Tokenizer.from_file(str(Path(download(SMOLLM2), "tokenizer.json")))
    ours = built(vocabulary_of(theirs) | {"pre": "smollm"})
    for text in [*TEXTS, "<|im_start|>user\nHi<|im_end|>", (ROOT / "README.md").read_text()]:
        ids = theirs.encode(text).ids
        assert (ours.encode(text).ids, ours.decode(ids)) == (ids, theirs.decode(ids))


def test_qwens_vocabulary_splits_text_as_transformers_does():
    saved = vocabulary_of(byte_level(900))
    ids = {token: n for n, token in enumerate(saved["tokens"])}
    theirs = transformers.Qwen2Tokenizer(ids, [tuple(pair.split()) for pair in saved["merges"]])
    ours = built(saved | {"pre": "qwen2"})
    assert [ours.encode(text).ids for text in TEXTS] == theirs(TEXTS).input_ids


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", "It|'s| CamelCase| 12345| a|/|b|.|\n|/|日本x"),
        ("llama-bpe", "It|'s| CamelCase| |123|45| a|/b|.\n|/日本x"),
        ("tekken", "It|'s| Camel|Case| |1|2|3|4|5| a|/b|.\n/|日本x"),
        ("gpt-4o", "It's| Camel|Case| |123|45| a|/b|.\n/|日本x"),
        ("deepseek-v3", "It|'s| CamelCase| |123|45| a|/b|.\n|/|日本|x"),
    ],
)
def test_each_pattern_splits_words_in_its_own_way(name, words):
    ours = built(vocabulary_of(byte_level(300)) | {"pre": name, "bos_token_id": 0})
    text = words.replace("|", "")
    spans = ours.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in spans) == words
    assert (ours.encode(text).ids[0] == 0) == (name in ("llama-bpe", "tekken"))


def sentencepiece_split(text, scores):
    """The algorithm as it is defined: join the pair of the best score, the leftmost on a tie."""
    parts = list(text.replace(" ", "▁"))
    while pairs := [
        (-scores[a + b], n) for n, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in scores
    ]:
        _, n = min(pairs)
        parts[n : n + 2] = [parts[n] + parts[n + 1]]
    spelt = (
        [part] if part in scores else [f"<0x{b:02X}>" for b in part.encode()] for part in parts
    )
    return list(itertools.chain(*spelt))


@pytest.mark.parametrize("prefix", [" ", ""])
def test_a_sentencepiece_vocabulary_is_merged_by_score(prefix):
    ranks = trained(tokenizers.pre_tokenizers.Metaspace(), 600).get_vocab()
    scores = {piece: -float(rank) for piece, rank in sorted(ranks.items())}
    tokens = ["<unk>", "<s>", *(f"<0x{b:02X}>" for b in range(256)), *scores]
    saved = {"model": "llama", "tokens": tokens, "scores": [0] * 258 + [*scores.values()]}
    saved |= {"token_type": [2, 3] + [6] * 256 + [1] * len(scores), "bos_token_id": 1}
    ours = built(saved | ({} if prefix else {"add_space_prefix": False}))
    for text in TEXTS:
        ids = ours.encode(text).ids
        assert [tokens[n] for n in ids] == ["<s>", *sentencepiece_split(prefix + text, scores)]
        assert ours.decode(ids) == text


@pytest.mark.parametrize("changes", [{"pre": "falcon"}, {"pre": None}, {"model": "bert"}])
def test_a_tokenizer_that_is_not_known_is_refused(changes):
    with pytest.raises(ValueError, match=f"tokenizer.ggml.{next(iter(changes))} is"):
        build_tokenizer(vocabulary_of(byte_level(300)) | changes)


def test_a_file_alone_gives_text_that_stops_at_its_end_token(shm_client, tmp_path):
    reference, saved = seeded_model(config_of("llama")), vocabulary_of(byte_level(320))
    words = built(saved | {"pre": "gpt-2"})
    expected = greedy(reference, [0, *words.encode(TEXTS[0]).ids], 12)

    def add_tokenizer(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(saved["tokens"])
        writer.add_token_types(saved["token_type"])
        writer.add_token_merges(saved["merges"])
        writer.add_bos_token_id(0)
        writer.add_add_bos_token(True)
        writer.add_eos_token_id(expected[8])

    path = write_gguf(tmp_path / "a.gguf", reference, more=add_tokenizer)
    args = flags(model=path, prompt=TEXTS[:1], max_new_tokens=12, temperature=0, top_p=None, seed=0)
    text = words.decode(expected[: expected.index(expected[8])])
    assert generate.run(args, shm_client) == [text] != [""]
