"""`connect`, which makes a client."""

from typing import Literal

from . import _scalars
from ._client import Client
from ._connection import Connection
from ._memory import Memory


def connect(
    address: str = "127.0.0.1:50051",
    *,
    transport: Literal["auto", "shm", "inline"] = "auto",
    timeout: float | None = None,
    lease_ttl: float | None = None,
) -> Client:
    """Connects to HOST:PORT or unix:PATH, and fails at once if no server is there.

    `timeout` is the default for each call, and `lease_ttl` is how long the server keeps the
    client's memory after it stops hearing from it. Both are in seconds.
    """
    if transport not in ("auto", "shm", "inline"):
        raise _scalars.refusal("transport", transport, "one of 'auto', 'shm', 'inline'")
    ttl_ms = None
    if lease_ttl is not None:
        milliseconds = _scalars.as_float("lease_ttl", lease_ttl) * 1000
        if not 1 <= milliseconds < 2**32:
            raise _scalars.refusal("lease_ttl", lease_ttl, "from 0.001 seconds to 49 days")
        ttl_ms = int(milliseconds)
    memory = Memory(Connection(address, timeout), transport, ttl_ms)
    try:
        memory.probe()
    except BaseException:
        memory.close()
        raise
    return Client(memory)
