"""Small models with random weights, and how the examples and transformers each run them."""

import copy
import json
import re
import shlex
import subprocess
import sys
import types

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from support import ROOT, skip_outside_ci

EXAMPLES = ROOT / "client/python/examples"
sys.path.insert(0, str(EXAMPLES))

import generate  # noqa: E402
from llm import loading  # noqa: E402
from llm.step import Step  # noqa: E402
from llm.weights import Weights  # noqa: E402

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 320
PROMPTS = [np.random.default_rng(n).integers(0, VOCABULARY, n).tolist() for n in (21, 1, 40)]

SIZES = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": None, "pad_token_id": None}
SIZES |= {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
SIZES |= {"initializer_range": 0.1}
TRAINED = {"original_max_position_embeddings": 32}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0} | TRAINED
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0} | TRAINED
GEMMA3 = {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 8, "num_hidden_layers": 6}
GEMMA3 |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 3}
DEEPSEEK = EXPERTS | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "kv_lora_rank": 64}
DEEPSEEK |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 24, "q_lora_rank": 96}
DEEPSEEK |= {"num_key_value_heads": 4, "first_k_dense_replace": 1}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}
MAMBA2 = {"num_heads": 8, "head_dim": 32, "state_size": 16, "n_groups": 2, "chunk_size": 16}
LINEAR = {"linear_num_key_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 16}
LINEAR |= {"linear_num_value_heads": 4, "head_dim": 64, "full_attention_interval": 2}

# By name: the model_type, and the settings beyond SIZES.
MODELS = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_scaling": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 8, "head_dim": 64}),
    "qwen2": ("qwen2", {"rope_scaling": YARN}),
    "qwen2 with windows": ("qwen2", WINDOW | {"max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 64, "tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", GEMMA3),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"num_experts": 8, "norm_topk_prob": True}),
    "qwen3_moe, partly dense": (
        "qwen3_moe",
        EXPERTS | WINDOW | {"num_experts": 8, "mlp_only_layers": [1], "attention_bias": True},
    ),
    "mamba": ("mamba", {"use_bias": True, "tie_word_embeddings": False}),
    "mamba2": ("mamba2", MAMBA2),
    "qwen3_next": (
        "qwen3_next",
        EXPERTS | LINEAR | {"num_experts": 8, "shared_expert_intermediate_size": 64},
    ),
    "gpt_oss": (
        "gpt_oss",
        {"num_local_experts": 6, "sliding_window": 8, "rope_scaling": YARN | {"truncate": False}},
    ),
    "deepseek_v3": (
        "deepseek_v3",
        DEEPSEEK | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    ),
    "deepseek_v3 with plain q": (
        "deepseek_v3",
        DEEPSEEK
        | {"q_lora_rank": None, "n_group": 1, "topk_group": 1, "norm_topk_prob": False}
        | {"rope_interleave": False, "n_shared_experts": 2, "attention_bias": True},
    ),
}


def config_of(name, **changes):
    kind, settings = MODELS[name]
    # A config writes to the dicts that it is given.
    return transformers.AutoConfig.for_model(kind, **copy.deepcopy(SIZES | settings | changes))


def seeded_model(config):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 or "bias" in name:  # As ones and zeros, these would prove nothing.
            tensor += 0.1 * torch.randn_like(tensor)
        if config.model_type == "gpt_oss" and name.endswith("gate_up_proj"):
            tensor *= 4  # So that the gate's clamp bites.
    return model


def save_number_tokenizer(folder, size=VOCABULARY):
    """Each token is written as its number."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(size)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def edit(path, changes, without=()):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: content[key] for key in content if key not in without}))


def download(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])
    except OSError as error:
        # The seeded models stand in for the Llama, which not every mirror has.
        (pytest.skip if name == SMOLLM2 else skip_outside_ci)(f"cannot get {name}: {error}")


def run_manuals_command(script, address):
    manual = (ROOT / "docs/examples.md").read_text().replace("\\\n", " ")
    (line,) = re.findall(rf"^python (\S*/{script} .*SmolLM2.*)", manual, re.M)
    download(SMOLLM2)
    command = [sys.executable, *shlex.split(line.replace("127.0.0.1:50051", address))]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)


def load(client, path, dtype="float32"):
    """The model alone, which needs no tokenizer."""
    source = loading.read(path)
    return loading.build(source.config, Weights(client, dtype, source, {}))


def flags(**given):
    usual = {"model": None, "open": None, "publish": None, "dtype": "float32"}
    return types.SimpleNamespace(**usual | given)


def rows(steps):
    return np.transpose(list(steps)).tolist()


def greedy(reference, prompt, count=32):
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    out = reference.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return out[0, len(prompt) :].tolist()


def our_logits(model, sequences, decoded):
    """At every position: from one prefill, and then from a stored step for the last `decoded`."""
    cache = generate.share_out(model, list(map(len, sequences)))
    inputs = generate.prompt_inputs([sequence[:-decoded] for sequence in sequences])
    p = model.client.program()
    logits = model.logits(p, model.forward(p, Step(p, *cache, len(inputs["ids"]))))
    prefill = p.run_once({"y": logits}, inputs)["y"]
    p = model.client.program()
    program = p.build({"y": model.logits(p, model.forward(p, Step(p, *cache)))})
    steps = []
    for n in range(decoded):
        at, ids = inputs["lengths"] + n, [[sequence[n - decoded]] for sequence in sequences]
        steps.append(program.run({"ids": ids, "positions": at[:, None], "lengths": at + 1})["y"])
    return prefill, np.stack(steps, 1).reshape(-1, logits.shape[-1])


def their_logits(reference, sequences, decoded):
    with torch.no_grad():
        logits = [reference(torch.tensor([s])).logits[0].float().numpy() for s in sequences]
    return tuple(np.concatenate([x[part] for x in logits]) for part in np.s_[:-decoded, -decoded:])


def check_agreement(model, reference):
    """The greedy tokens, and the logits too, since a small fault may change no token."""
    expected = [greedy(reference, prompt, 12) for prompt in PROMPTS]
    assert rows(generate.generate(model, PROMPTS, 12, temperature=0)) == expected
    sequences = [prompt + PROMPTS[2][:4] for prompt in PROMPTS]
    pairs = zip(our_logits(model, sequences, 4), their_logits(reference, sequences, 4), strict=True)
    for ours, theirs in pairs:
        assert np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max()
