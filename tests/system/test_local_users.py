"""What another user of the server's machine may do, when the server has no tokens."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import kernelserve
import programs
import pytest
from support import PATIENCE_SECONDS, PROGRAMS, running_server

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")

CHANGES = [
    "ResetStats",
    "SetBackendEnabled",
    "ResetBreakers",
    "InjectFault",
    "CancelJob",
    "EndLease",
]
READS = ["GetInfo", "GetStats", "GetBreakers", "ListJobs", "ListLeases"]

CALLER = """
import json, os, sys, grpc
address, user, *rpcs = sys.argv[1:]
def outcome(rpc):
    try:
        channel.unary_unary(f"/kernelserve.v1.{rpc}")(b"")
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return "OK"
with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
    os.setuid(int(user))  # After the imports, which that user may not be able to read.
    print(json.dumps([outcome(rpc) for rpc in rpcs]))
"""


def call_as(user, address, *rpcs):
    """Sends each an empty request."""
    command = (sys.executable, "-c", CALLER, address, str(user), *rpcs)
    return json.loads(programs.run(*command, timeout=PATIENCE_SECONDS))


@pytest.fixture(params=["127.0.0.1:0", "127.0.0.2:0", "[::1]:0", "unix"])
def listen(request):
    if request.param != "unix":
        yield request.param
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        before = os.umask(0)
        yield f"unix:{folder}/grpc"
        os.umask(before)


def test_another_user_may_look_but_not_change(listen):
    with running_server(device="cpu", listen=listen) as address:
        outcomes = call_as(1234, address, *(f"Admin/{rpc}" for rpc in READS + CHANGES))
        assert outcomes[: len(READS)] == ["OK"] * len(READS)
        for outcome in outcomes[len(READS) :]:
            assert outcome.startswith("PERMISSION_DENIED")
            assert "uid 1234" in outcome
        assert call_as(0, address, "Admin/ResetStats") == ["OK"]


def test_another_user_gets_a_share_of_the_leases(listen):
    with running_server("--max_leases=8", device="cpu", listen=listen) as address:
        *granted, refusal = call_as(1234, address, *["Memory/CreateLease"] * 3)
        assert granted == ["OK"] * 2
        assert refusal.startswith("RESOURCE_EXHAUSTED: --max_leases_per_user is 2")
        assert call_as(1235, address, "Memory/CreateLease") == ["OK"]
        assert call_as(0, address, *["Memory/CreateLease"] * 5) == ["OK"] * 5


PUBLISHER = """
import json, os, sys, kernelserve
address, user, *steps = sys.argv[1:]
def outcome(step):
    try:
        eval(step)
    except kernelserve.Error as error:
        return error.code.name
    return "OK"
kernelserve.connect(address).close()  # Imports what that user may not be able to read.
os.setuid(int(user))
with kernelserve.connect(address) as client:
    one = {"a": client.zeros(1, "int8")}
    print(json.dumps({step: outcome("client." + step) for step in steps}))
"""


def expect_as(user, address, outcomes):
    command = (sys.executable, "-c", PUBLISHER, address, str(user), *outcomes)
    assert json.loads(programs.run(*command, timeout=PATIENCE_SECONDS)) == outcomes


def test_a_publication_is_its_users(listen):
    ok, denied = "OK", "PERMISSION_DENIED"
    with running_server(device="cpu", listen=listen) as address:
        expect_as(0, address, {"publish('common', one, all_users=True)": ok})
        mine = {"publish('mine', one)": ok, "publish('bait', one, all_users=True)": denied}
        expect_as(1234, address, mine)
        stranger = {
            "open('mine')": denied,
            "unpublish('mine')": denied,
            "publish('mine', one)": "ALREADY_EXISTS",
            "open('common')": ok,
            "unpublish('common')": denied,
        }
        expect_as(1235, address, stranger)
        expect_as(1234, address, {"open('mine')": ok, "unpublish('mine')": ok})


def test_the_servers_own_user_may_change_it():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for part in (
            "bin/kernelserve",
            "bin/kernelserve-worker-cpu",
            "lib/libkernelserve_ops.so",
        ):
            Path(folder, part).parent.mkdir(exist_ok=True)
            shutil.copy(PROGRAMS.parent / part, Path(folder, part))
        with programs.server(programs=Path(folder, "bin"), user=1234) as server:
            assert call_as(1234, server.address, "Admin/ResetStats") == ["OK"]
            assert call_as(1235, server.address, "Admin/ResetStats") != ["OK"]


def test_an_admin_token_takes_the_place_of_the_user(tmp_path):
    (tmp_path / "admin").write_text("secret")
    with (
        running_server(f"--admin_token_file={tmp_path}/admin", device="cpu") as address,
        kernelserve.connect(address, token_file=tmp_path / "admin") as client,
    ):
        for outcome in call_as(0, address, "Admin/ResetStats", "Admin/ListLeases"):
            assert outcome.startswith("PERMISSION_DENIED")
        client.admin.reset_stats()
