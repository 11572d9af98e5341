"""One gRPC channel, and the calls made on it."""

import math
import os
import time
from typing import Any

import grpc

from . import _wire
from ._errors import Error
from ._scalars import as_float, refusal

# For connecting, mapping a buffer, and the calls that keep or release memory.
HOUSEKEEPING_SECONDS = 5.0

# gRPC takes a timeout that overflows its clock for one that has passed.
_LONGEST_SECONDS = 1e8


class Deadline:
    """One time limit for all the calls that a method makes. None is no limit."""

    def __init__(self, timeout: float | None) -> None:
        seconds = math.inf if timeout is None else as_float("timeout", timeout)
        if not seconds >= 0:
            raise refusal("timeout", timeout, "0 or more seconds")
        self._end = time.monotonic() + seconds

    def remaining(self) -> float | None:
        seconds = max(self._end - time.monotonic(), 0)
        return seconds if seconds < _LONGEST_SECONDS else None


def _open_channel(address: str) -> grpc.Channel:
    options = [
        ("grpc.max_receive_message_length", -1),  # The default is 4 MiB.
        # Otherwise a new client shares an old one's socket, or its wait after a failed attempt.
        ("grpc.use_local_subchannel_pool", 1),
        # The default grows to two minutes, long after a restarted server is back.
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
    if address.startswith(("127.", "localhost:", "[::1]")):
        options.append(("grpc.enable_http_proxy", 0))  # gRPC would send even these to $http_proxy.
    return grpc.insecure_channel(address, options)


class Connection:
    """Thread-safe."""

    def __init__(self, address: str, timeout: float | None) -> None:
        if not isinstance(address, str) or not address:
            raise refusal("address", address, "HOST:PORT or unix:PATH")
        Deadline(timeout)  # Refuses a bad one now.
        self._timeout = timeout
        self._process = os.getpid()
        self._closed = False
        self._methods: dict[str, Any] = {}
        self._channel = _open_channel(address)
        self.max_message_bytes = 2**31 - 1  # Protobuf's own limit.
        try:
            request = _wire.new("GetInfoRequest")
            limits = self.call("Admin/GetInfo", request, Deadline(HOUSEKEEPING_SECONDS)).limits
        except Error as error:
            self.close()
            message = f"no kernelserve server answers at {address}: {error.message}"
            raise Error(error.code, message) from None
        self.max_message_bytes = limits.max_message_bytes
        self.max_tensor_bytes: int = limits.max_tensor_bytes

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def check_open(self) -> None:
        if self._closed:
            raise Error(grpc.StatusCode.FAILED_PRECONDITION, "the client is closed")
        if self.forked:  # Parent and child would overwrite each other's shared buffers.
            message = "the client was made before a fork; connect again in this process"
            raise Error(grpc.StatusCode.FAILED_PRECONDITION, message)

    def deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else timeout)

    def check_size(self, request_bytes: int) -> None:
        if request_bytes > self.max_message_bytes:
            raise Error(
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                f"the request is {request_bytes} bytes but the server's max_message_bytes is "
                f"{self.max_message_bytes}; send large tensors through shared memory, or upload "
                "them first",
            )

    def call(
        self, rpc: str, request: _wire.Message, deadline: Deadline, lease_id: str | None = None
    ) -> _wire.Message:
        """`rpc` is as in "Admin/GetInfo"."""
        self.check_open()
        serialised = request.SerializeToString()
        self.check_size(len(serialised))
        metadata = [("kernelserve-lease", lease_id)] if lease_id else None
        if (seconds := deadline.remaining()) == 0:  # gRPC might still send it.
            raise Error(grpc.StatusCode.DEADLINE_EXCEEDED, "the timeout ran out before the call")
        try:
            return self._method(rpc)(serialised, timeout=seconds, metadata=metadata)
        except grpc.RpcError as error:
            raise Error(error.code(), error.details() or "") from None
        except ValueError:  # How gRPC says that another thread has just closed the channel.
            self.check_open()
            raise

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def _method(self, rpc: str) -> Any:
        if rpc not in self._methods:
            response = _wire.message_class(rpc.partition("/")[2] + "Response")
            self._methods[rpc] = self._channel.unary_unary(
                f"/kernelserve.v1.{rpc}", response_deserializer=response.FromString
            )
        return self._methods[rpc]
