"""examples/serve_batches.py against transformers, and a model that outlives its publisher."""

import json
import os
import signal
import subprocess
import sys

import kernelserve
import numpy as np
import pytest
import torch
import transformers
from support import running_server
from tiny_models import (
    EXAMPLES,
    PROMPTS,
    SMOLLM2,
    config_of,
    download,
    greedy,
    load,
    run_manuals_command,
    save_number_tokenizer,
    seeded_model,
)

from llm.rules import Rules  # isort: skip
from serve_batches import Engine, Limits, Request, read_requests  # isort: skip

pytestmark = pytest.mark.usefixtures("one_thread")

# Steps that split a prompt, and too few pages for all that are admitted.
CRAMPED = Limits(tokens=16, rows=4, length=80, pages=8)
SHARING = [*PROMPTS, PROMPTS[2][:35], PROMPTS[2] + [7], PROMPTS[0]]


def saved(name, folder):
    reference = seeded_model(config_of(name))
    reference.save_pretrained(folder)
    save_number_tokenizer(folder)
    return reference


def run_staggered(engine, requests, before_step=lambda step: None):
    """A request arrives at every other step."""
    coming, step = list(requests), 0
    while coming or engine.busy:
        if coming and (step % 2 == 0 or not engine.busy):
            engine.add(coming.pop(0))
        before_step(step)
        if engine.busy:
            engine.step()
        step += 1
    assert engine.pages.users == [0] * engine.pages.count
    return [request.output for request in requests]


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma3", "gpt_oss", "deepseek_v3"])
def test_chunks_shared_pages_and_eviction_change_no_token(shm_client, tmp_path, name):
    reference = saved(name, tmp_path)
    engine = Engine(load(shm_client, tmp_path), Rules({}), CRAMPED)
    outputs = run_staggered(engine, [Request(prompt, 30) for prompt in SHARING])
    assert outputs == [greedy(reference, prompt, 30) for prompt in SHARING]
    assert engine.counts["evictions"] > 0
    assert engine.counts["cached"] > 0


@pytest.mark.parametrize("name", ["mamba", "mamba2", "qwen3_next"])
def test_requests_take_over_rows_of_state_and_share_no_prefix(shm_client, tmp_path, name):
    reference = saved(name, tmp_path)
    engine = Engine(load(shm_client, tmp_path), Rules({}), CRAMPED)
    outputs = run_staggered(engine, [Request(prompt, 14) for prompt in SHARING])
    assert outputs == [greedy(reference, prompt, 14) for prompt in SHARING]
    assert engine.counts["evictions"] > 0
    assert engine.counts["cached"] == 0


def test_a_sampled_request_is_the_same_alone_and_among_others(shm_client, tmp_path):
    saved("llama", tmp_path)
    limits = Limits(tokens=16, rows=4, length=80, pages=8, penalties=True)
    engine = Engine(load(shm_client, tmp_path), Rules({}), limits)
    options = [{"top_k": 5}, {"top_p": 0.7}, {"min_p": 0.2}, {"repetition_penalty": 1.5}]

    def requests(seed):
        return [Request(PROMPTS[0], 20, temperature=1.5, seed=seed, **each) for each in options]

    together = run_staggered(engine, requests(1))
    assert together == [run_staggered(engine, [request])[0] for request in requests(1)]
    assert together != run_staggered(engine, requests(2))
    assert len(set(map(tuple, together))) == len(options)


def test_bad_and_cancelled_requests_end_alone(shm_client, tmp_path):
    reference = saved("llama", tmp_path)
    engine = Engine(load(shm_client, tmp_path), Rules({}), CRAMPED)
    good, cancelled = Request(PROMPTS[0], 20), Request(PROMPTS[1], 20)
    bad = [Request([]), Request([999]), Request([1], 500), Request([1], temperature=-1)]
    run_staggered(
        engine, [good, cancelled, *bad], lambda step: step == 6 and engine.cancel(cancelled)
    )
    assert good.output == greedy(reference, PROMPTS[0], 20)
    assert [r.finish for r in [good, cancelled, *bad]] == ["length", "cancelled", *["error"] * 4]


def test_smollm2_gives_transformers_tokens_though_the_worker_is_killed():
    folder = download(SMOLLM2)
    start = "These are notes on the rivers of Europe, written for a reader who has not been there."
    texts = ["The quick brown fox", f"{start} The longest is", f"{start} Paris lies on", "Once"]
    prompts = transformers.AutoTokenizer.from_pretrained(folder)(texts).input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    counts = [16, 6, 12, 9]
    with running_server() as address, kernelserve.connect(address) as client:

        def kill_once(step):
            if step == 7:
                os.kill(client.admin.info().devices[0].worker_pid, signal.SIGKILL)

        engine = Engine(load(client, folder), Rules({}), CRAMPED)
        outputs = run_staggered(engine, list(map(Request, prompts, counts)), kill_once)
        assert client.admin.info().devices[0].worker_restarts == 1
    assert outputs == [greedy(reference, *pair) for pair in zip(prompts, counts, strict=True)]
    assert engine.counts["cached"] > 0


def test_a_second_process_generates_from_what_a_killed_one_published(address, shm_client, tmp_path):
    reference = saved("qwen3_moe", tmp_path / "model")
    (tmp_path / "late.jsonl").write_text('{"prompt": "1", "arrival": 300}\n')
    common = ["--server", address, "--dtype=float32"]
    command = [sys.executable, EXAMPLES / "serve_batches.py", *common, "--publish=left"]
    command += ["--model", tmp_path / "model", "--requests", tmp_path / "late.jsonl"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        published = any("Published as left" in line for line in first.stderr)
        first.kill()
    assert published
    (tmp_path / "model").rename(tmp_path / "gone")

    command = [sys.executable, EXAMPLES / "generate.py", *common, "--open=left", "--prompt=5 17 3"]
    second = subprocess.run(command, capture_output=True, text=True, check=True)
    shm_client.unpublish("left")
    assert second.stdout.split() == list(map(str, greedy(reference, [5, 17, 3])))
    assert "Uploading" not in second.stderr


def test_the_manuals_command_serves_its_requests(address):
    done = run_manuals_command("serve_batches.py", address)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == 4
    assert "lazy dog" in answers[0]["text"]
    for figure in ("Throughput", "Time to first token", "Time between tokens"):
        assert figure in done.stderr


def test_a_file_from_windows_holds_the_same_requests(tmp_path):
    lines = [{"prompt": "café\u2028", "top_p": 0.5}, {"prompt": np.arange(3).tolist()}]
    text = "".join(json.dumps(line, ensure_ascii=False) + "\r\n\r\n" for line in lines)
    (tmp_path / "requests").write_bytes(text.encode("utf-8-sig"))
    assert read_requests(tmp_path / "requests") == lines


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", "holds no request"),
        (b'{"prompt": "a"}\n{"prompt": 3}', "line 2 .* text or a list"),
        (b'{"prompt": "a", "temp": 1}', "temp is unknown"),
        (b'{"prompt": "a", "top_p": 0}', "top_p is 0"),
        ('{"prompt": "a"}'.encode("utf-16"), "line 1 .*utf-8"),
    ],
)
def test_a_bad_file_of_requests_is_refused(tmp_path, content, text):
    (tmp_path / "requests").write_bytes(content)
    with pytest.raises(ValueError, match=text):
        read_requests(tmp_path / "requests")
