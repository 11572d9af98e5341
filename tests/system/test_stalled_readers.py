"""Whoever stops reading what the server writes cannot keep it from stopping."""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import termios
import time

import pytest
from programs import running
from support import PATIENCE_SECONDS, PROGRAMS, eventually

DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_HEADERS, INITIAL_WINDOW_SIZE = 4, 4
REFLECTION = {
    b":method": b"POST",
    b":scheme": b"http",
    b":authority": b"localhost",
    b":path": b"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}


def sized(text):
    return bytes([len(text)]) + text


def frame(kind, payload, flags=0, stream=0):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def requests_for_megabytes():
    """HTTP/2 by hand, since gRPC's own client never stops reading its socket."""
    headers = b"".join(b"\0" + sized(name) + sized(value) for name, value in REFLECTION.items())
    file_containing_symbol = b"\x22" + sized(b"kernelserve.v1.Kernels")
    message = struct.pack(">BI", 0, len(file_containing_symbol)) + file_containing_symbol
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(SETTINGS, struct.pack(">HI", INITIAL_WINDOW_SIZE, 1 << 30))
        + frame(WINDOW_UPDATE, struct.pack(">I", 1 << 30))
        + frame(HEADERS, headers, END_HEADERS, stream=1)
        + frame(DATA, message * 500, stream=1)
    )


def unread_bytes(connection):
    return struct.unpack("i", fcntl.ioctl(connection, termios.FIONREAD, bytes(4)))[0]


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "socket"  # A socket's path must be short.


@contextlib.contextmanager
def serving(path, **options):
    flags = f"--listen=unix:{path}", "--metrics_listen=127.0.0.1:0", "--devices=cpu"
    with running(PROGRAMS / "kernelserve", *flags, **options) as process:
        eventually(path.exists)
        yield process


def test_a_client_whose_socket_is_full(path):
    with (
        serving(path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server,
        socket.socket(socket.AF_UNIX) as client,
    ):
        assert server.stdout.readline().startswith("ready")
        client.connect(str(path))
        client.sendall(requests_for_megabytes())
        eventually(lambda: unread_bytes(client) > 100_000)
        time.sleep(0.5)  # For the rest of the socket to fill.
        server.terminate()
        assert server.wait(PATIENCE_SECONDS) == 0
        # The log ends only when the workers, which share it, are gone too.
        assert "exiting without waiting" in server.communicate(timeout=PATIENCE_SECONDS)[1]
    assert not path.exists()


def test_output_that_is_full_from_the_start(path):
    unread, output = os.pipe()
    os.write(output, bytes(fcntl.fcntl(output, fcntl.F_GETPIPE_SZ)))
    with (
        os.fdopen(unread),
        os.fdopen(output, "w"),
        serving(path, stdout=output, stderr=output) as server,
    ):
        server.terminate()
        assert server.wait(PATIENCE_SECONDS) == 0
