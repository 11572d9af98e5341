import asyncio
import contextlib
import inspect
import os
import signal

import kernelserve
import numpy as np
import pytest
from kernelserve import aio
from support import PATIENCE_SECONDS, assert_same, integers, refused, running_server


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


@pytest.mark.parametrize(
    ("blocking", "awaitable"),
    [(kernelserve.Client, aio.AsyncClient), (kernelserve.admin.Admin, aio.AsyncAdmin)],
)
def test_every_method_has_a_coroutine(blocking, awaitable):
    names = {name for name in dir(blocking) if name[0] != "_"} - {"transport", "program"}
    assert [n for n in names if not inspect.iscoroutinefunction(getattr(awaitable, n, None))] == []


@pytest.mark.parametrize("transport", ["shm", "inline"])
def test_many_calls_at_once_each_get_their_own_answer(address, transport):
    b, rows = integers(16, 8), [integers(3, 16, seed=seed) for seed in range(100)]

    async def main():
        async with aio.connect(address, transport=transport) as client:
            assert client.transport == transport
            weight = await client.upload(b)
            return await asyncio.gather(*(client.gemm(a, weight) for a in rows))

    for a, result in zip(rows, run(main()), strict=True):
        assert_same(result.out, a @ b)


def test_resident_tensors_and_programs(address):
    async def main():
        async with await aio.connect(address) as client:
            tensor = await client.zeros((2, 4), "float32")
            await client.write(tensor[1], 3)
            builder = client.program()
            total = builder.add(builder.input("x", (2, 4), "float32"), tensor)
            program = await client.call(builder.build, {"total": total})
            result = await client.call(program.run, {"x": integers(2, 4)})
            return await client.read(tensor), result["total"]

    stored, total = run(main())
    assert_same(stored, np.float32([[0] * 4, [3] * 4]))
    assert_same(total, stored + integers(2, 4))


def test_refusals_are_raised(address):
    async def main():
        with refused("INVALID_ARGUMENT", "transport"):
            await aio.connect(address, transport="post")
        async with aio.connect(address) as client:
            with refused("INVALID_ARGUMENT", "shape"):
                await client.gemm(integers(2, 3), integers(4, 5))
        with refused("FAILED_PRECONDITION", "closed"):
            await client.gemm(integers(2, 3), integers(3, 5))
        await client.close()

    run(main())


@contextlib.contextmanager
def stopped(pid):
    assert pid > 0
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_loop_runs_while_a_call_waits_and_can_cancel_it():
    a = integers(4, 4)

    async def main(address):
        async with aio.connect(address) as client:
            with stopped((await client.admin.info()).devices[0].worker_pid):
                dropped, kept = (asyncio.create_task(client.gemm(x, a)) for x in (-a, a))
                await asyncio.sleep(0)
                await client.admin.info()
                assert not kept.done()
                dropped.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await dropped
            assert_same((await kept).out, a @ a)

    with running_server() as address:
        run(main(address))
