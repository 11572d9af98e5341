"""Each family of the examples against transformers, from folders that transformers saved."""

import os
import signal

import kernelserve
import numpy as np
import pytest
import torch
import transformers
from support import running_server
from tiny_models import (
    MODELS,
    PROMPTS,
    YARN,
    check_agreement,
    config_of,
    edit,
    generate,
    greedy,
    load,
    our_logits,
    rows,
    seeded_model,
    their_logits,
)

pytestmark = pytest.mark.usefixtures("one_thread")

WITH_STATES = ["mamba", "mamba2", "qwen3_next"]


def saved(name, folder, **options):
    reference = seeded_model(config_of(name))
    reference.save_pretrained(folder, **options)
    return reference


@pytest.mark.parametrize("name", MODELS)
def test_a_family_agrees_with_transformers(shm_client, tmp_path, name):
    reference = saved(name, tmp_path)
    check_agreement(load(shm_client, tmp_path), reference)


@pytest.mark.parametrize("name", WITH_STATES)
def test_killing_the_worker_advances_no_state_twice(tmp_path, name):
    reference = saved(name, tmp_path)
    with (
        running_server("--allow_fault_injection") as address,
        kernelserve.connect(address) as client,
    ):
        steps = []
        for tokens in generate.generate(load(client, tmp_path), PROMPTS, 12, temperature=0):
            steps.append(tokens)
            (device,) = client.admin.info().devices
            if len(steps) == 3:
                os.kill(device.worker_pid, signal.SIGKILL)
            if len(steps) == 6:  # At the end of a step, when it has advanced every state.
                first = next(b.backend for b in device.backends if b.op == "sample")
                client.admin.inject_fault(first, "crash", count=1, op="sample")
        assert device.worker_restarts == 2
    assert rows(steps) == [greedy(reference, prompt, 12) for prompt in PROMPTS]


@pytest.mark.parametrize(
    "name", ["qwen3", "gemma3", "mixtral", "gpt_oss", "deepseek_v3", *WITH_STATES]
)
def test_a_typical_row_of_bf16_logits_is_at_most_twice_as_far_off(shm_client, tmp_path, name):
    """Not the worst row, since rounding may send a token to another expert."""
    reference = saved(name, tmp_path)
    narrow = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    sequences = [prompt + PROMPTS[2][:8] for prompt in PROMPTS]
    ours = our_logits(load(shm_client, tmp_path, "bfloat16"), sequences, 8)
    theirs = (their_logits(model, sequences, 8) for model in (reference, narrow))
    for served, exact, own in zip(ours, *theirs, strict=True):
        errors = [np.median(np.abs(logits - exact).max(axis=1)) for logits in (served, own)]
        assert errors[0] <= 2 * errors[1]


def test_experts_that_are_saved_as_one_tensor_are_read(shm_client, tmp_path):
    reference = saved("mixtral", tmp_path, save_original_format=False)
    model = load(shm_client, tmp_path)
    assert "layers.0.mlp.experts.gate_up_proj" in model.weights.tensors
    check_agreement(model, reference)


def test_gemma3_with_a_vision_tower_runs_on_text(shm_client, tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 16, "patch_size": 8}
    text = config_of("gemma3", query_pre_attn_scalar=20)
    reference = seeded_model(transformers.Gemma3Config(text_config=text, vision_config=vision))
    reference.save_pretrained(tmp_path)
    check_agreement(load(shm_client, tmp_path), reference)


# As the published models have them, from before transformers 5. What is left out has its default.
OLDER_CONFIGS = {
    "gemma3": {
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
        "rope_local_base_freq": 500.0,
        "sliding_window_pattern": 2,
    },
    "qwen2 with windows": {"rope_theta": 500.0},
    "qwen2": {"sliding_window": 4, "rope_scaling": {"type": "yarn", "factor": 2.0}},
    "mixtral": {},
    "gpt_oss": {},
    "deepseek_v3": {},
}


@pytest.mark.parametrize("name", OLDER_CONFIGS)
def test_an_older_config_is_read_as_transformers_reads_it(shm_client, tmp_path, name):
    saved(name, tmp_path)
    newer = ["rope_parameters", "layer_types", "_sliding_window_pattern", "rope_interleave"]
    defaults = ["rms_norm_eps", "hidden_act", "tie_word_embeddings", "routed_scaling_factor"]
    edit(tmp_path / "config.json", OLDER_CONFIGS[name], without=newer + defaults)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    check_agreement(load(shm_client, tmp_path), reference)


@pytest.mark.parametrize(
    ("name", "changes", "text"),
    [
        ("llama", {"model_type": "phi3"}, "model_type is 'phi3'"),
        ("llama", {"rope_scaling": {"type": "longrope"}}, "rope_type is 'longrope'"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"transform_config": {"a": 1}}}, "transform_config"),
        ("llama", {"num_hidden_layers": 4}, "has no layers.3.input_layernorm.weight"),
        ("mistral", {"rope_scaling": YARN | {"llama_4_scaling_beta": 0.1}}, "llama_4_scaling_beta"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk_attention"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "linear_attention"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gpt_oss", {"swiglu_limit": 5.0}, "swiglu_limit"),
        ("mamba2", {"time_step_limit": [0, 0.1]}, "time_step_limit"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
    ],
)
def test_a_setting_that_is_not_run_is_refused(shm_client, tmp_path, name, changes, text):
    saved(name, tmp_path)
    edit(tmp_path / "config.json", changes)
    with pytest.raises(ValueError, match=text):
        load(shm_client, tmp_path)
