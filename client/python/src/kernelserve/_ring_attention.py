"""Attention over a sequence that is spread across devices.

Each device keeps the queries of its part. Keys and values go round: in each step a device attends
to one part's, while the next part's are on their way to it. The sequence is cut into two pieces for
each of the n devices, and device i has pieces i and 2n - 1 - i, so that under a causal mask every
device has the same work in every step.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._client import Client
from ._errors import invalid
from ._memory._resident import ResidentTensor
from ._ops._types import Tensor
from ._tensors import _arrays, _gradients
from ._tensors._arrays import Array

Place = tuple[Client, str]
Task = Callable[[], object]
_ALL = slice(None)


@dataclass(eq=False)
class _Part:
    """One device, and what it holds of the sequence."""

    client: Client
    device: str
    queries: Array  # Their positions, rising.
    keys: Array
    early: int  # How many lie in the first of its two pieces.
    held: dict[str, ResidentTensor] = field(default_factory=dict)

    def zeros(self, name: str, shape: Sequence[int], dtype: Any) -> ResidentTensor:
        self.held[name] = self.client.zeros(shape, dtype, device=self.device)
        return self.held[name]

    def upload(self, name: str, array: Array) -> None:
        self.held[name] = self.client.upload(array, device=self.device)


@dataclass(frozen=True)
class _Block:
    """What a part's queries see of the keys of `source`, which may be itself."""

    source: _Part
    queries: slice
    keys: slice
    causal: bool


class _Ring:
    def __init__(
        self, places: list[Place], q: Array, k: Array, v: Array, causal: bool, scale: float | None
    ) -> None:
        self.q, self.k, self.v, self.causal, self.scale = q, k, v, causal, scale
        count = max(1, min(len(places), q.shape[1] // 2, k.shape[1] // 2))  # No piece is empty.
        queries, keys = (np.array_split(np.arange(x.shape[1]), 2 * count) for x in (q, k))
        self.parts = [
            _Part(
                *places[i],
                np.concatenate([queries[i], queries[-1 - i]]),
                np.concatenate([keys[i], keys[-1 - i]]),
                len(keys[i]),
            )
            for i in range(count)
        ]
        self.threads = ThreadPoolExecutor(3 * count, "kernelserve-ring")

    def close(self) -> None:
        self.threads.shutdown()
        for part in self.parts:
            for tensor in part.held.values():
                tensor.release()

    def forward(self) -> tuple[Array, Array]:
        batch, _, heads, _ = self.q.shape
        out = np.empty((*self.q.shape[:3], self.v.shape[3]), self.q.dtype)
        lse = np.empty((batch, heads, self.q.shape[1]), np.float32)

        def begin(part: _Part) -> None:
            self._place(part)
            part.zeros("out", (batch, len(part.queries), *out.shape[2:]), "float32")
            part.zeros("lse", (batch, heads, len(part.queries)), "float32")

        def finish(part: _Part) -> None:
            out[:, part.queries] = part.held["out"].numpy()
            lse[..., part.queries] = part.held["lse"].numpy()

        self._on_each(begin)
        for step in range(len(self.parts)):
            self._on_each(self._at(self._fetch, step + 1), self._at(self._attend, step))
        self._on_each(finish)
        return out, lse

    def backward(self, dout: Array, out: Array, lse: Array) -> tuple[Array, ...]:
        inputs = {"dq": self.q, "dk": self.k, "dv": self.v}
        gradients = {name: np.empty(x.shape, x.dtype) for name, x in inputs.items()}

        def begin(part: _Part) -> None:
            self._place(part)
            part.upload("dout", dout[:, part.queries])
            part.upload("out", out[:, part.queries])
            part.upload("lse", lse[..., part.queries])
            for name in gradients:
                part.zeros(name, part.held[name[1:]].shape, "float32")
            for name in ("dk", "dv") if len(self.parts) > 1 else ():
                for buffer in (f"{name}0", f"{name}1", f"{name} received"):
                    part.zeros(buffer, part.held[f"{name[1:]}0"].shape, self.k.dtype)

        def finish(part: _Part) -> None:
            for name, whole in gradients.items():
                whole[:, part.queries if name == "dq" else part.keys] = part.held[name].numpy()

        self._on_each(begin)
        for step in range(len(self.parts) + 1):
            self._on_each(
                self._at(self._fetch, step + 1),
                self._at(self._give_back, step - 1),
                self._at(self._differentiate, step),
            )
        self._on_each(finish)
        return tuple(gradients.values())

    def _on_each(self, *tasks: Callable[[_Part], object]) -> None:
        """Runs every task for every part, all at once."""
        running = [self.threads.submit(task, part) for task in tasks for part in self.parts]
        for each in running:
            each.result()

    def _at(self, task: Callable[[_Part, _Block, int], None], step: int) -> Callable[[_Part], None]:
        """The task for a step, or one that does nothing if there is no such step."""

        def run(part: _Part) -> None:
            if 0 <= step < len(self.parts):
                task(part, self._block(part, step), step)

        return run

    def _block(self, part: _Part, step: int) -> _Block:
        place = self.parts.index(part)
        source = self.parts[place - step]
        if step == 0 or not self.causal:
            return _Block(source, _ALL, slice(len(source.keys)), self.causal)
        if step <= place:  # Both of this part's pieces lie between the two of the source.
            return _Block(source, _ALL, slice(source.early), False)
        return _Block(source, slice(part.early, None), slice(len(source.keys)), False)

    def _place(self, part: _Part) -> None:
        """Uploads its own tokens, and makes two buffers for those of the others."""
        part.upload("q", self.q[:, part.queries])
        longest = max(len(other.keys) for other in self.parts)
        for name, whole in (("k", self.k), ("v", self.v)):
            part.upload(name, whole[:, part.keys])
            for buffer in range(2 if len(self.parts) > 1 else 0):
                part.zeros(f"{name}{buffer}", (len(whole), longest, *whole.shape[2:]), whole.dtype)

    @staticmethod
    def _visiting(part: _Part, name: str, block: _Block, step: int) -> ResidentTensor:
        return part.held[f"{name}{step % 2}" if step else name][:, block.keys]

    def _fetch(self, part: _Part, block: _Block, step: int) -> None:
        for name, whole in (("k", self.k), ("v", self.v)):
            # Another server's keys are at hand here, which saves reading them back.
            self._visiting(part, name, block, step)[...] = (
                block.source.held[name][:, block.keys]
                if block.source.client is part.client
                else whole[:, block.source.keys[block.keys]]
            )

    def _inputs(self, part: _Part, block: _Block, step: int) -> tuple[Tensor, Tensor, Tensor]:
        k, v = (self._visiting(part, name, block, step) for name in "kv")
        return part.held["q"][:, block.queries], k, v

    def _attend(self, part: _Part, block: _Block, step: int) -> None:
        p = part.client.program()
        out, lse = part.held["out"][:, block.queries], part.held["lse"][..., block.queries]
        inputs = self._inputs(part, block, step)
        new = p.attention(*inputs, causal=block.causal, scale=self.scale, return_lse=True)
        outs, lses = [p.cast(new.out, "float32")], [new.lse]
        if step > 0:
            outs, lses = [*outs, p.cast(out, "float32")], [*lses, p.cast(lse, "float32")]
        p.merge_attention(outs, lses, out=out, lse=lse)
        p.run_once({})

    def _differentiate(self, part: _Part, block: _Block, step: int) -> None:
        p, held = part.client.program(), part.held
        visiting = {name: self._visiting(part, name, block, step) for name in ("dk", "dv")}
        new = p.attention_backward(
            held["dout"][:, block.queries],
            *self._inputs(part, block, step),
            held["out"][:, block.queries],
            held["lse"][..., block.queries],
            causal=block.causal,
            scale=self.scale,
        )
        dq = held["dq"][:, block.queries]
        p.add(dq, p.cast(new.dq, "float32"), out=dq)
        for name, buffer in visiting.items():
            p.cast(getattr(new, name), buffer.dtype, out=buffer)
        p.run_once({})

    def _give_back(self, part: _Part, block: _Block, step: int) -> None:
        """Adds the gradients of the visiting keys to those that their owner has."""
        owner = block.source
        for name in ("dk", "dv") if step > 0 else ():
            new = self._visiting(part, name, block, step)
            received = owner.held[f"{name} received"][:, block.keys]
            received[...] = new if owner.client is part.client else new.numpy()
            p, total = owner.client.program(), owner.held[name][:, block.keys]
            p.add(total, p.cast(received, "float32"), out=total)
            p.run_once({})


def _places(clients: Client | Sequence[Client], devices: Sequence[str] | None) -> list[Place]:
    def devices_of(client: Client) -> list[str]:
        names = [device.name for device in client.admin.info().devices]
        return [name for name in names if name.split(":")[0] == names[0].split(":")[0]]

    if isinstance(clients, Client):
        places = [(clients, name) for name in (devices_of(clients) if devices is None else devices)]
    elif devices is not None:
        if len(devices) != len(clients):
            raise invalid(f"there are {len(clients)} clients but {len(devices)} devices")
        places = list(zip(clients, devices, strict=True))
    else:  # A client that comes again takes its server's next device.
        turns = {client: itertools.cycle(devices_of(client)) for client in set(clients)}
        places = [(client, next(turns[client])) for client in clients]
    if not places:
        raise invalid("ring attention needs at least one client and one device")
    return places


def _on_host(name: str, value: Tensor, layout: str) -> Array:
    """In bshd."""
    if layout not in ("bshd", "bhsd"):
        raise invalid(f"layout is {layout!r}; send 'bshd' or 'bhsd'")
    array = _arrays.as_array(name, value.detach() if _arrays.is_torch(value) else value)
    if array.ndim != 4:
        raise invalid(f"{name}.shape is {array.shape}; send 4 dimensions")
    return array.swapaxes(1, 2) if layout == "bhsd" else array


def _like(given: Tensor, array: Array, layout: str) -> Tensor:
    array = array.swapaxes(1, 2) if layout == "bhsd" else array
    return _arrays.to_kind(array, _arrays.kind_of(given))


@contextlib.contextmanager
def _ring(
    places: list[Place], inputs: Sequence[Tensor], causal: bool, scale: float | None, layout: str
) -> Iterator[_Ring]:
    q, k, v = (_on_host(name, x, layout) for name, x in zip("qkv", inputs, strict=True))
    if k.shape[1] != v.shape[1]:  # The servers check the rest, but see only parts.
        raise invalid(f"there are {k.shape[1]} keys but {v.shape[1]} values")
    if causal and q.shape[1] != k.shape[1]:
        raise invalid(f"causal needs as many keys as queries, not {k.shape[1]} and {q.shape[1]}")
    with contextlib.closing(_Ring(places, q, k, v, causal, scale)) as ring:
        yield ring


def ring_attention(
    clients: Client | Sequence[Client],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = True,
    *,
    scale: float | None = None,
    layout: str = "bshd",
    devices: Sequence[str] | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention over whole arrays, of which no device ever holds more than a few parts.

    One client gives a part to each device of its server, and several get one each. It returns out,
    or with `return_lse` (out, lse). PyTorch tensors get their gradients.
    """
    places = _places(clients, devices)

    def forward() -> tuple[Tensor, Tensor]:
        with _ring(places, (q, k, v), causal, scale, layout) as ring:
            out, lse = ring.forward()
        return _like(q, out, layout), _arrays.to_kind(lse, _arrays.kind_of(q))

    backward = functools.partial(
        ring_attention_backward,
        [client for client, _ in places],
        causal=causal,
        scale=scale,
        layout=layout,
        devices=[device for _, device in places],
    )
    if _gradients.sources_among([q, k, v]):
        out, lse = _differentiable().apply(forward, backward, q, k, v)
    else:
        out, lse = forward()
    return (out, lse) if return_lse else out


def ring_attention_backward(
    clients: Client | Sequence[Client],
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool = True,
    *,
    scale: float | None = None,
    layout: str = "bshd",
    devices: Sequence[str] | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of q, k and v, from the inputs, options and outputs of `ring_attention`."""
    places = _places(clients, devices)
    with _ring(places, (q, k, v), causal, scale, layout) as ring:
        saved = _on_host("dout", dout, layout), _on_host("out", out, layout)
        stats = _arrays.as_array("lse", lse)
        tokens = (saved[0].shape[1], saved[1].shape[1], *stats.shape[2:])
        if tokens != (ring.q.shape[1],) * 3:
            raise invalid(f"dout, out and lse have {tokens} tokens, but q has {ring.q.shape[1]}")
        return tuple(_like(q, x, layout) for x in ring.backward(*saved, stats))


@functools.cache
def _differentiable() -> Any:
    autograd = sys.modules["torch"].autograd

    class RingAttention(autograd.Function):  # type: ignore[misc,name-defined]
        @staticmethod
        def forward(ctx: Any, forward: Task, backward: Any, *inputs: Any) -> Any:
            results: Any = forward()
            ctx.gradients = backward
            ctx.save_for_backward(*inputs, *results)
            ctx.set_materialize_grads(False)
            return results

        @staticmethod
        @autograd.function.once_differentiable  # type: ignore[untyped-decorator]
        def backward(ctx: Any, dout: Any, dlse: Any) -> tuple[Any, ...]:
            if dlse is not None:
                raise invalid("backward reached the lse, which has no gradient; detach it")
            if dout is None:
                return (None,) * 5
            return None, None, *ctx.gradients(dout, *(x.detach() for x in ctx.saved_tensors))

    return RingAttention
