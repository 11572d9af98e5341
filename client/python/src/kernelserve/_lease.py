"""A lease, and the thread that renews it and releases what has been dropped."""

import atexit
import collections
import contextlib
import queue
import threading
import time
import weakref

import grpc

from . import _wire
from ._connection import HOUSEKEEPING_SECONDS, Connection, Deadline
from ._errors import Error

_RELEASE_FIELDS = {
    "ReleaseBuffer": "buffer_id",
    "ReleaseTensor": "resident_id",
    "ReleaseProgram": "program_id",
}


class Lease:
    """Thread-safe. `release_later` and `stop` take no lock, so that a finalizer may call them."""

    def __init__(self, connection: Connection, ttl_ms: int | None, deadline: Deadline) -> None:
        request = _wire.new("CreateLeaseRequest", ttl_ms=ttl_ms)
        granted = connection.call("Memory/CreateLease", request, deadline)
        self.id: str = granted.lease_id
        self.ended = False
        self._ttl: float = granted.ttl_ms / 1000
        self._renewed_at = time.monotonic()
        self._connection = connection
        self._dropped: collections.deque[tuple[str, str]] = collections.deque()
        self._releasing = threading.Lock()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._keep, name="kernelserve-lease", daemon=True)
        self._thread.start()
        _LEASES.add(self)

    def call(self, rpc: str, deadline: Deadline, **fields: object) -> _wire.Message:
        request = _wire.new(f"{rpc}Request", **fields)
        return self._connection.call(f"Memory/{rpc}", request, deadline, self.id)

    def renew(self) -> bool:
        """False once the lease is known to have ended."""
        try:
            if not self.ended:
                self.call("RenewLease", Deadline(min(self._ttl / 2, HOUSEKEEPING_SECONDS)))
                self._renewed_at = time.monotonic()
        except Error as error:
            # A server that is gone never says NOT_FOUND, and would keep new memory from the others.
            ran_out = time.monotonic() - self._renewed_at > self._ttl
            if error.code == grpc.StatusCode.NOT_FOUND or (
                ran_out and self._connection.has_several_servers
            ):
                self.stop()
        return not self.ended

    def release_later(self, rpc: str, handle: str) -> None:
        if not self.ended:
            self._dropped.append((rpc, handle))
            self._wake.put(None)

    def flush(self) -> None:
        """Releases now what has been dropped, so that it does not count against a limit."""
        while not self._connection.forked and self._release_one():
            pass

    def stop(self) -> None:
        self.ended = True
        self._wake.put(None)

    def close(self) -> None:
        self.stop()
        if not self._connection.forked:
            self._thread.join()

    def _release_one(self) -> bool:
        with self._releasing:
            if self.ended or not self._dropped:
                return False
            rpc, handle = self._dropped[0]
            try:
                self.call(rpc, Deadline(HOUSEKEEPING_SECONDS), **{_RELEASE_FIELDS[rpc]: handle})
            except Error as error:
                if error.code != grpc.StatusCode.NOT_FOUND:
                    return False  # It is tried again after the next renewal.
            self._dropped.popleft()
            return True

    def _keep(self) -> None:
        period = self._ttl / 4  # Two renewals in a row can be lost before the lease is.
        due = time.monotonic() + period
        while not self.ended:
            if time.monotonic() >= due:
                due = time.monotonic() + period
                self.renew()
            if not self._release_one():
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=max(due - time.monotonic(), 0))
        with contextlib.suppress(Error):  # If this is lost, the lease runs out by itself.
            self.call("ReleaseLease", Deadline(HOUSEKEEPING_SECONDS))


_LEASES: weakref.WeakSet[Lease] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for lease in list(_LEASES):
        lease.close()
