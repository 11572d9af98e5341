"""kernelctl on files that other programs wrote."""

import numpy as np
import pytest
from programs import kernelctl
from support import integers


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_loads_in_either_order_and_either_byte_order(server, tmp_path, version):
    b = integers(2, 5, 4)
    np.save(tmp_path / "b.npy", b)
    a = integers(2, 3, 5)
    for order in "CF":
        for dtype in ("<f2", ">f2", ">f4", ">f8", ">i2"):
            with (tmp_path / "a.npy").open("wb") as file:
                np.lib.format.write_array(file, a.astype(dtype, order=order), version)
            flags = ("--a=a.npy", "--b=b.npy", "--dtype=float32", "--out=out.npy")
            kernelctl(server.address, "run", "gemm", *flags, cwd=tmp_path)
            np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), a @ b)
