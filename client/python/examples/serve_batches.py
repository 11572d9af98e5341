#!/usr/bin/env python3
"""Serves requests that come and go with continuous batching, on a kernelserve server.

Each step is one call. It packs the next token of every running request, and as much of the waiting
prompts as fits, over one paged cache. Requests share the pages of a common prefix, unless the
model also keeps a state for each. When pages run out, the newest request gives up its own and is
computed again later. A step is sent before the last one has ended, and takes that one's tokens on
the device, so the device never waits for Python.

It needs `pip install tokenizers huggingface_hub`, `gguf` for a .gguf file, and no PyTorch.
"""

import argparse
import hashlib
import json
import math
import secrets
import sys
import time
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from kernelserve import PendingRun, Program
from llm.loading import Loaded, add_model_flags, connected, load
from llm.model import Model
from llm.rules import Rules
from llm.step import PAGE, Step, pages_for

# For each sampling option of a request: the tensor of `sample` that takes it, and its dtype.
SAMPLING = {
    "temperature": ("temperatures", "float32"),
    "top_k": ("top_ks", "int32"),
    "top_p": ("top_ps", "float32"),
    "min_p": ("min_ps", "float32"),
    "seed": ("seeds", "uint64"),
}
PENALTIES = {
    "repetition_penalty": ("repetition_penalties", "float32"),
}


@dataclass(eq=False)
class Request:
    prompt: list[int]
    max_new_tokens: int = 32
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    seed: int = field(default_factory=lambda: secrets.randbits(64))
    ignore_eos: bool = False
    arrival: float = 0  # Seconds from the start.

    def __post_init__(self) -> None:
        self.tokens = list(self.prompt)  # And then those that it is given.
        self.unseen = 0  # Tokens after those, which steps that are under way will draw.
        self.row = 0  # In the last step that drew one.
        self.held = 0  # How many tokens are in the cache, once those steps have ended.
        self.pages: list[int] = []
        self.state_row = 0  # Its own while it runs.
        self.digests: list[bytes] = []  # For each full page, of all the tokens up to its end.
        self.times: list[float] = []  # When it was given each token.
        self.finish: str | None = None  # "end", "length", "cancelled" or "error".
        self.error: str | None = None

    @property
    def output(self) -> list[int]:
        return self.tokens[len(self.prompt) :]

    @property
    def length(self) -> int:
        return len(self.tokens) + self.unseen

    @property
    def longest(self) -> int:
        """The most tokens that it will have in the cache. The last one drawn never goes in."""
        return len(self.prompt) + self.max_new_tokens - 1

    def digest(self, page: int) -> bytes:
        for n in range(len(self.digests), page + 1):
            tokens = np.array(self.tokens[n * PAGE : (n + 1) * PAGE], np.int32).tobytes()
            self.digests.append(hashlib.sha256(b"".join(self.digests[-1:]) + tokens).digest())
        return self.digests[page]


class Pages:
    """Counts each page's users. A full page can be found by its digest until it is used again."""

    def __init__(self, count: int) -> None:
        self.count, self.users = count, [0] * count
        self.free = OrderedDict.fromkeys(range(count))  # The first is the next to be overwritten.
        self.by_digest: dict[bytes, int] = {}
        self.digests: dict[int, bytes] = {}

    def find_prefix(self, request: Request) -> list[int]:
        """The pages that hold its first tokens. Never its last, which must run to give logits."""
        found = []
        for n in range((len(request.tokens) - 1) // PAGE):
            if (page := self.by_digest.get(request.digest(n))) is None:
                break
            found.append(page)
        return found

    def grow(self, request: Request, shared: list[int]) -> bool:
        """Gives it `shared`, and new pages for the rest of its tokens, if there are enough."""
        new = pages_for(request.length) - len(request.pages) - len(shared)
        if new + sum(page in self.free for page in shared) > len(self.free):
            return False
        for page in shared:
            self._use(request, page)
        for _ in range(new):
            page = next(iter(self.free))
            if page in self.digests:
                del self.by_digest[self.digests.pop(page)]
            self._use(request, page)
        return True

    def offer(self, request: Request, count: int) -> None:
        """Lets others share the pages that its next `count` tokens fill.

        They may do so in the same step, since each layer writes all its keys before it reads any.
        """
        first = max(request.held - 1, 0)  # That token may have been unseen when it ran.
        for n in range(first // PAGE, min(request.held + count, len(request.tokens)) // PAGE):
            digest, page = request.digest(n), request.pages[n]
            if self.by_digest.setdefault(digest, page) == page:
                self.digests[page] = digest

    def release(self, request: Request) -> None:
        for page in reversed(request.pages):  # A prefix is worth more than what follows it.
            self.users[page] -= 1
            if self.users[page] == 0:
                self.free[page] = None
                self.free.move_to_end(page, last=page in self.digests)
        request.pages, request.held = [], 0

    def _use(self, request: Request, page: int) -> None:
        self.free.pop(page, None)
        self.users[page] += 1
        request.pages.append(page)


@dataclass(frozen=True)
class Limits:
    tokens: int  # In a step.
    rows: int  # Requests in a step.
    length: int  # Tokens of one request.
    pages: int
    penalties: bool = False  # Whether requests may have them. Each step then sends every history.


Batch = list[tuple[Request, int]]  # Each request of a step, and how many of its tokens run.


def rounded(count: int, most: int) -> int:
    """Up by a sixteenth at most, so that sizes recur. One that does replays its CUDA graph."""
    step = 1 << max(count.bit_length() - 5, 0)
    return min(-(-count // step) * step, most)


class Steps:
    """One program runs a step of any size. Padding is empty rows, and tokens of no row."""

    def __init__(self, model: Model, rules: Rules, limits: Limits) -> None:
        self.model, self.rules, self.limits = model, rules, limits
        self.options = SAMPLING | (PENALTIES if limits.penalties else {})
        self.stream = self._build().stream()

    def send(self, batch: Batch) -> PendingRun:
        """Its outputs have, for each request, the token after those that ran, and a status."""
        tokens = rounded(sum(count for _, count in batch), self.limits.tokens)
        return self.stream.send(self._inputs(batch, tokens, rounded(len(batch), self.limits.rows)))

    def _row_inputs(self, rows: int) -> dict[str, Any]:
        """The inputs with an entry for each row, as an empty row has them."""
        empty = Request([], seed=0)
        inputs = {
            name: np.full(rows, getattr(empty, o), t) for o, (name, t) in self.options.items()
        }
        inputs["offsets"] = np.zeros(rows, np.uint64)
        inputs["last"] = np.zeros(rows, np.int32)
        inputs["table"] = np.zeros((rows, pages_for(self.limits.length)), np.int32)
        if self.model.has_states:
            inputs["state_rows"] = np.full(rows, -1, np.int32)
        if self.limits.penalties:
            inputs["history"] = np.zeros((rows, self.limits.length), np.int32)
        if self.rules.biases:
            inputs["logit_bias"] = np.zeros((rows, self.model.vocabulary), np.float32)
        return inputs

    def _build(self) -> Program:
        p, limits = self.model.client.program(), self.limits
        tokens, rows = p.size("tokens", at_most=limits.tokens), p.size("rows", at_most=limits.rows)
        given = {
            name: p.input(name, (rows, *x.shape[1:]), x.dtype)
            for name, x in self._row_inputs(1).items()
        }
        memory = self.model.new_memory(limits.pages, limits.rows)
        step = Step(p, memory, given.pop("table"), packed=tokens)
        step.state_rows = given.pop("state_rows", None)
        # An id of -1 stands for what the step before drew in a row. A bad row drew -1 itself.
        last_drawn = self.model.client.zeros(limits.rows, "int32")
        carried = p.gather(last_drawn, p.input("from_rows", tokens, "int32"))
        step.ids = p.where(p.cast(step.ids + 1, "bool"), step.ids, carried)
        logits = self.model.logits(p, p.gather(self.model.forward(p, step), given.pop("last")))
        options: dict[str, Any] = {"history_lens": step.lengths} if "history" in given else {}
        drawn = p.sample(logits, skip_bad_rows=True, **options | given)
        p.clamp(drawn.tokens, min=0, out=last_drawn[:rows])
        return p.build({"tokens": drawn.tokens, "status": drawn.row_status})

    def _inputs(self, batch: Batch, tokens: int, rows: int) -> dict[str, Any]:
        inputs = self._row_inputs(rows)
        ids, from_rows, positions = np.zeros((3, tokens), np.int32)
        held, counts = np.zeros((2, rows), np.int32)
        start = 0
        for row, (r, count) in enumerate(batch):
            end, made = start + count, r.length - len(r.prompt)
            ids[start:end] = -1 if r.unseen else r.tokens[r.held : r.held + count]
            from_rows[start], positions[start:end] = r.row, range(r.held, r.held + count)
            held[row], counts[row], inputs["last"][row], start = r.held, count, end - 1, end
            inputs["table"][row, : len(r.pages)] = r.pages
            # A draw depends on only the seed and this, and so on no other request.
            inputs["offsets"][row] = made
            for option, (name, _) in self.options.items():
                inputs[name][row] = getattr(r, option)
            if "state_rows" in inputs:
                inputs["state_rows"][row] = r.state_row
            if "history" in inputs:
                inputs["history"][row, : len(r.tokens)] = r.tokens
            if "logit_bias" in inputs:
                bias = self.rules.bias(r.tokens, made, r.max_new_tokens, self.model.vocabulary)
                inputs["logit_bias"][row] = bias
        starts = np.cumsum([0, *counts], dtype=np.int32)
        places = {"held": held, "lengths": held + counts, "starts": starts, "positions": positions}
        return inputs | places | {"ids": ids, "from_rows": from_rows}


class Engine:
    """Between steps, requests may be added and cancelled."""

    def __init__(self, model: Model, rules: Rules, limits: Limits) -> None:
        if limits.tokens < limits.rows:
            raise ValueError(f"a step of {limits.tokens} tokens cannot hold {limits.rows} requests")
        self.model, self.rules, self.limits = model, rules, limits
        self.steps, self.pages = Steps(model, rules, limits), Pages(limits.pages)
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []  # Oldest first, so only the last may be in its prompt.
        self.counts: Counter[str] = Counter()
        # Each step that is under way, with the requests that it draws for, by row.
        self.sent: deque[tuple[PendingRun, dict[int, Request]]] = deque()

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running or self.sent)

    def add(self, request: Request) -> None:
        """A request that can never run ends at once, with its `error`."""
        most = min(self.limits.length, self.limits.pages * PAGE, self.model.max_positions)
        if not request.prompt:
            self._end(request, "error", "the prompt has no tokens")
        elif not 0 <= min(request.prompt) <= max(request.prompt) < self.model.vocabulary:
            self._end(request, "error", f"the prompt's ids must be under {self.model.vocabulary}")
        elif request.longest > most:
            self._end(request, "error", f"that takes {request.longest} positions of {most}")
        elif request.repetition_penalty != 1 and not self.limits.penalties:
            self._end(request, "error", "repetition_penalty needs Limits.penalties")
        else:
            self.waiting.append(request)

    def cancel(self, request: Request) -> None:
        if request.finish is None:
            self._end(request, "cancelled")

    def step(self) -> None:
        """Sends a step, and then takes the tokens of the one before."""
        if batch := self._schedule():
            self._send(batch)
        # Penalties and biases are worked out here, from every token so far.
        runs_ahead = bool(batch) and not (self.limits.penalties or self.rules.biases)
        while len(self.sent) > runs_ahead:
            self._receive()

    def _send(self, batch: Batch) -> None:
        drawing: dict[int, Request] = {}
        self.sent.append((self.steps.send(batch), drawing))
        self.counts["steps"] += 1
        for row, (request, count) in enumerate(batch):
            request.held += count
            if request.held < request.length:  # There is more of its prompt to come.
                continue
            drawing[row], request.row, request.unseen = request, row, request.unseen + 1
            if request.length > request.longest:
                self._retire(request)

    def _receive(self) -> None:
        run, drawing = self.sent.popleft()
        drawn, now = run.result(), time.perf_counter()
        tokens, statuses = drawn["tokens"].tolist(), drawn["status"].tolist()
        for row, request in drawing.items():
            request.unseen -= 1
            if request.finish is not None:  # It ended while this step was under way.
                continue
            if statuses[row]:
                self._end(request, "error", f"sample refused its row, with status {statuses[row]}")
                continue
            request.times.append(now)
            if tokens[row] in self.rules.ends and not request.ignore_eos:
                self._end(request, "end")
                continue
            request.tokens.append(tokens[row])
            if len(request.tokens) > request.longest:
                self._end(request, "length")

    def _schedule(self) -> Batch:
        """Running requests go first, and the waiting ones get the tokens that are left."""
        batch: Batch = []
        left, evicted = self.limits.tokens, False
        while left and len(batch) < self.limits.rows:
            if len(batch) == len(self.running) and (evicted or not self._admit()):
                break
            request = self.running[len(batch)]
            if not self.pages.grow(request, shared=[]):
                self._evict_newest()  # Which may be this one.
                evicted = True
                continue
            count = min(request.length - request.held, left)
            self.pages.offer(request, count)
            batch.append((request, count))
            left -= count
        return batch

    def _admit(self) -> bool:
        if not self.waiting:
            return False
        request = self.waiting[0]
        shared = [] if self.model.has_states else self.pages.find_prefix(request)
        if not self.pages.grow(request, shared):
            return False
        request.held = len(shared) * PAGE
        request.state_row = min(set(range(self.limits.rows)) - {r.state_row for r in self.running})
        self.counts["cached"] += request.held
        self.running.append(self.waiting.popleft())
        return True

    def _evict_newest(self) -> None:
        request = self.running.pop()
        self.pages.release(request)
        self.waiting.appendleft(request)
        self.counts["evictions"] += 1

    def _end(self, request: Request, finish: str, error: str | None = None) -> None:
        request.finish, request.error = finish, error
        self._retire(request)

    def _retire(self, request: Request) -> None:
        """Steps run in order, so a later one may take its pages at once."""
        self.pages.release(request)
        for queue in (self.running, self.waiting):
            if request in queue:
                queue.remove(request)


def serve(engine: Engine, requests: list[Request]) -> str:
    """Adds each request when it arrives, runs them all, and reports the speed."""
    coming, start = deque(sorted(requests, key=lambda r: r.arrival)), time.perf_counter()
    while coming or engine.busy:
        if not engine.busy:
            time.sleep(max(0, start + coming[0].arrival - time.perf_counter()))
        while coming and start + coming[0].arrival <= time.perf_counter():
            engine.add(coming.popleft())
        if engine.busy:
            engine.step()
    return report(requests, engine.counts, start, time.perf_counter())


def report(requests: list[Request], counts: Counter[str], start: float, end: float) -> str:
    made, seconds = sum(len(r.times) for r in requests), end - start
    lines = [
        f"Requests: {len(requests)} in {seconds:.2f} s and {counts['steps']} steps",
        f"Throughput: {made / seconds:.1f} tokens/s, {made} in all",
        f"Cache: {counts['cached']} tokens reused, {counts['evictions']} evictions",
    ]
    waits: dict[str, list[float]] = {
        "Time to first token": [r.times[0] - start - r.arrival for r in requests if r.times],
        "Time between tokens": [gap for r in requests for gap in np.diff(r.times)],
    }
    for name, values in waits.items():
        if values:
            median, p99 = 1000 * np.percentile(values, [50, 99])
            lines.append(f"{name}: median {median:.1f} ms, p99 {p99:.1f} ms")
    return "\n".join(lines)


# What a line of the requests file may hold beside its prompt: the types, the least and the most.
NUMBER, FLOAT32_MAX = (int, float), float(np.finfo(np.float32).max)
FIELDS: dict[str, tuple[tuple[type, ...], float, float]] = {
    "max_new_tokens": ((int,), 1, math.inf),
    "temperature": (NUMBER, 0, FLOAT32_MAX),
    "top_k": ((int,), 0, 2**31 - 1),
    "top_p": (NUMBER, 1e-30, 1),
    "min_p": (NUMBER, 0, 1),
    "repetition_penalty": (NUMBER, 1e-30, FLOAT32_MAX),
    "seed": ((int,), 0, 2**64 - 1),
    "ignore_eos": ((bool,), False, True),
    "arrival": (NUMBER, 0, 1e9),
}


def read_requests(path: Path) -> list[dict[str, Any]]:
    lines = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                lines.append(checked(json.loads(line.decode("utf-8-sig"))))
        except ValueError as error:
            raise ValueError(f"line {number} of {path}: {error}") from None
    if not lines:
        raise ValueError(f"{path} holds no request")
    return lines


def checked(line: Any) -> dict[str, Any]:
    prompt = line.get("prompt") if isinstance(line, dict) else None
    are_ids = isinstance(prompt, list) and all(type(token) is int for token in prompt)
    if not (isinstance(prompt, str) or are_ids):
        raise ValueError('it must be an object whose "prompt" is text or a list of token ids')
    for name in sorted(line.keys() - {"prompt"}):
        if name not in FIELDS:
            raise ValueError(f"{name} is unknown; a request has prompt, {', '.join(FIELDS)}")
        types, least, most = FIELDS[name]
        if type(line[name]) not in types or not least <= line[name] <= most:
            wanted = f"{types[-1].__name__} from {least} to {most}"
            raise ValueError(f"{name} is {line[name]!r}; it must be {wanted}")
    return dict(line)


def new_request(loaded: Loaded, line: dict[str, Any]) -> Request:
    """What a line leaves out is as in the model's generation config."""
    defaults = loaded.rules.sampling(line.get("temperature", 0), top_p=None)
    defaults["repetition_penalty"] = loaded.rules.penalty
    given = {name: value for name, value in defaults.items() if value is not None} | line
    if isinstance(line["prompt"], str):
        given["prompt"] = loaded.tokenizer.encode(line["prompt"]).ids
    return Request(**given)


def limits_for(requests: list[Request], model: Model, args: argparse.Namespace) -> Limits:
    length = max(1, min(max(r.longest for r in requests), model.max_positions))
    rows = min(args.max_running, args.max_step_tokens, len(requests))
    pages = args.pages or rows * pages_for(length)
    penalties = any(r.repetition_penalty != 1 for r in requests)
    return Limits(args.max_step_tokens, rows, length, pages, penalties)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--requests", type=Path, required=True, help="one JSON object on each line")
    parser.add_argument("--max-running", type=positive, default=64, help="requests in a step")
    parser.add_argument("--max-step-tokens", type=positive, default=256, help="tokens in a step")
    parser.add_argument(
        "--pages", type=positive, help=f"of {PAGE} tokens; default: all that can fill"
    )
    args = parser.parse_args()
    with connected(args) as client:
        lines = read_requests(args.requests)
        loaded = load(client, args)
        requests = [new_request(loaded, line) for line in lines]
        engine = Engine(loaded.model, loaded.rules, limits_for(requests, loaded.model, args))
        print(serve(engine, requests), file=sys.stderr)
    for request in requests:
        answer = {"text": loaded.tokenizer.decode(request.output), "finish": request.finish}
        print(json.dumps(answer | ({"error": request.error} if request.error else {})))
    sys.exit(any(request.error for request in requests))


if __name__ == "__main__":
    main()
