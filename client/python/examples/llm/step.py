"""The paged cache, and the inputs that say where a step's tokens belong in it."""

from typing import Any, NamedTuple

from kernelserve import ProgramBuilder, Size, Value

PAGE = 16  # Tokens in a page of the cache.


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Memory(NamedTuple):
    """What a model remembers of its sequences. Each family lays out what it needs of the two."""

    cache: Any
    states: Any


class Step:
    """A program's inputs: `packed` tokens of all the sequences end to end, or else one for each.

    `table` [sequences, pages] lists each sequence's pages. Its states are in the row of its own
    number, unless `state_rows` is set.
    """

    def __init__(
        self, p: ProgramBuilder, memory: Memory, table: Any, packed: int | Size | None = None
    ) -> None:
        self.p, self.table, rows = p, table, table.shape[0]
        self.cache, self.states = memory
        self.state_rows: Value | None = None
        self.ids = p.input("ids", packed or (rows, 1), "int32")
        self.positions = p.input("positions", self.ids.shape, "int32")
        self.lengths = p.input("lengths", rows, "int32")  # Once these tokens are in the cache.
        self.starts = p.input("starts", rows + 1, "int32") if packed else None
        self.held = p.input("held", rows, "int32") if packed else self.positions.reshape(rows)

    def heads(self, x: Value, count: int) -> Value:
        """[tokens, channels] in the shape that rope and attention take."""
        return x.reshape(*self.ids.shape, count, -1)

    def sequences(self, x: Value) -> Value:
        """[tokens, channels] in the shape that the sequence ops take."""
        return x.reshape(*self.ids.shape, x.shape[-1])

    def advance(self, state: Any) -> dict[str, Any]:
        """The keywords with which a sequence op advances a pool of states by this step."""
        rows = {"state": state, "state_indices": self.state_rows, "has_initial_state": self.held}
        return rows | {"cu_seqlens": self.starts}

    def append_to(self, k_cache: Any, v_cache: Any) -> dict[str, Any]:
        """The keywords with which `append_kv` or `rope` writes this step's keys and values."""
        places = {"block_table": self.table, "seqused_kv": self.held, "cu_seqlens_q": self.starts}
        return {"k_cache": k_cache, "v_cache": v_cache, **places}

    def attend(self, q: Value, k_cache: Any, v_cache: Any, **options: Any) -> Any:
        """Gives [tokens, channels]."""
        out = self.p.attention(
            q,
            k_cache,
            v_cache,
            layout="bshd" if self.starts is None else "thd",
            causal=True,
            block_table=self.table,
            seqused_kv=self.lengths,
            cu_seqlens_q=self.starts,
            **options,
        )
        return out.reshape(q.shape[0], -1)
