"""The step's benchmark checks its answers. Its figures are not judged."""

import subprocess
import sys

from support import PROGRAMS, ROOT


def test_it_runs_in_every_weight_format():
    formats = ["bfloat16", "gptq", "fp8", "float8"]
    flags = "--layers=1 --hidden=128 --heads=2 --kv_heads=1 --head_size=64 --mlp=128"
    flags += " --vocabulary=50 --context=20 --batch=3 --rounds=1 --device=cpu"
    command = [sys.executable, ROOT / "tests/bench/peers/compare_step.py", f"--bin={PROGRAMS}"]
    command += [*flags.split(), "--weights", *formats]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert all(f"| {name}, 3 |" in printed for name in formats)
