"""The checks that every packed weight must pass, whoever quantised it."""

import gzip
import os
import pickle
import signal
from pathlib import Path
from typing import NamedTuple

import kernelserve
import ml_dtypes
import numpy as np
import pytest
from support import ON_GPU, eventually, running_server, skip_outside_ci

EPS = {np.float32: 1e-5, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}
FASTEST = "quantized" if ON_GPU else "cpu"


class Case(NamedTuple):
    format: str
    tensors: dict
    matrix: np.ndarray

    def pack(self, client):
        return client.pack_weight(self.format, shape=self.matrix.shape, **self.tensors)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):  # NumPy's own pickles do not suit every version of it.
        if not isinstance(value, np.ndarray):
            return NotImplemented
        return _array, (value.tobytes(), value.dtype.name, value.shape)


def _array(data, dtype, shape):
    return np.frombuffer(data, getattr(ml_dtypes, dtype, dtype)).reshape(shape)


def from_oracle(name, make):
    """$KERNELSERVE_ORACLE_CASES is a folder that carries cases to a machine with no oracles."""
    folder = os.environ.get("KERNELSERVE_ORACLE_CASES")
    path = Path(folder, f"{name}.gz") if folder else None
    if path and path.exists():
        return pickle.loads(gzip.decompress(path.read_bytes()))
    try:
        case = make()
    except ModuleNotFoundError as error:
        skip_outside_ci(f"{error.name} is not installed")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wb") as file:
            _Pickler(file).dump(case)
    return case


def check_unpacked(client, weight, matrix):
    np.testing.assert_allclose(client.unpack_weight(weight).out, matrix, rtol=1e-6, atol=0)


def check_product(client, weight, matrix, rows, dtype):
    """Within the tolerance of docs/ops.md. Returns the result."""
    x = np.random.default_rng(rows).standard_normal((rows, matrix.shape[1])).astype(dtype)
    result = client.gemm(x, weight, trans_b=True)
    exact = x.astype(np.float64) @ matrix.astype(np.float64).T
    plain = (x.astype(np.float32) @ matrix.astype(dtype).astype(np.float32).T).astype(dtype)
    bound = 2 * np.abs(plain.astype(np.float64) - exact).max() + EPS[dtype] * np.abs(exact).max()
    assert (result.out.dtype, result.out.shape) == (dtype, exact.shape)
    error = np.abs(result.out.astype(np.float64) - exact).max()
    assert error <= bound, (result.backend, weight, rows, dtype)
    assert "failed" not in [fallback.outcome for fallback in result.fallbacks], result.fallbacks
    return result


class WeightChecks:
    """A subclass sets `cases`: functions that each make a Case, by name."""

    def pytest_generate_tests(self, metafunc):
        if "name" in metafunc.fixturenames:
            metafunc.parametrize("name", self.cases)

    @pytest.fixture
    def case(self, name):
        return self.cases[name]()

    def test_the_matrix_and_its_products(self, shm_client, case):
        weight = case.pack(shm_client)
        check_unpacked(shm_client, weight, case.matrix)
        for dtype in EPS:
            for rows in (1, 7, 16, 40, 300):
                check_product(shm_client, weight, case.matrix, rows, dtype)

    def test_a_program_agrees_with_its_ops_one_by_one(self, shm_client, case):
        """On a GPU, the program fuses what it can."""
        weight, (n, k) = case.pack(shm_client), case.matrix.shape
        random = np.random.default_rng(0)
        scale = random.uniform(0.5, 1.5, k).astype(ml_dtypes.bfloat16)
        for rows in (1, 12):
            x, p = random.standard_normal((rows, k)).astype(scale.dtype), shm_client.program()
            fused = p.gemm(p.rms_norm(x, scale), weight, trans_b=True)
            parts = shm_client.gemm(shm_client.rms_norm(x, scale).out, weight, trans_b=True).out
            if n % 2 == 0:
                fused, parts = p.gated_activation(fused), shm_client.gated_activation(parts).out
            out, parts = p.build({"y": fused}).run()["y"].astype(float), parts.astype(float)
            assert np.abs(out - parts).max() <= 2 * EPS[ml_dtypes.bfloat16] * np.abs(parts).max()

    def test_without_the_fastest_backend(self, shm_client, case):
        weight = case.pack(shm_client)
        shm_client.admin.set_backend_enabled(FASTEST, False)
        try:
            check_unpacked(shm_client, weight, case.matrix)
            for dtype in EPS:
                for rows in (1, 40):
                    result = check_product(shm_client, weight, case.matrix, rows, dtype)
                    assert result.backend != FASTEST
        finally:
            shm_client.admin.set_backend_enabled(FASTEST, True)

    def test_weights_outlive_their_worker(self):
        cases = [make() for make in self.cases.values()]
        with running_server() as address, kernelserve.connect(address) as client:
            weights = [case.pack(client) for case in cases]
            restart_worker(client)
            for case, weight in zip(cases, weights, strict=True):
                check_unpacked(client, weight, case.matrix)
                check_product(client, weight, case.matrix, 3, ml_dtypes.bfloat16)


def restart_worker(client):
    def worker():
        return client.admin.info().devices[0].worker_pid

    old = worker()
    assert old > 0
    os.kill(old, signal.SIGKILL)
    eventually(lambda: worker() not in (0, old))
