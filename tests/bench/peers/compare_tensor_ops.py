#!/usr/bin/env python3
"""Times our tensor ops in turns with PyTorch eager, and prints a Markdown table for each family.

Needs PyTorch, the Python client, and built programs. Each module in tensor_cases/ that has CASES
adds them. A sample of every output is checked. A row that fails says why, the others still run, and
the exit status is 1.
"""

import argparse
import importlib
import itertools
import math
import pkgutil
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensor_cases
import torch
from gemm_tables.rig import Rig, check, print_heading, print_row
from tensor_cases import Case, Operands

SAMPLED = 1024


def all_cases(pattern: str = "") -> list[Case]:
    names = [module.name for module in pkgutil.iter_modules(tensor_cases.__path__)]
    modules = [importlib.import_module(f"tensor_cases.{name}") for name in names]
    cases = [case for module in modules for case in getattr(module, "CASES", ())]
    return [case for case in cases if re.search(pattern, f"{case.family}: {case.name}")]


def first_of(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else getattr(result, "out", result)


def sample_of(tensor: Any) -> Any:
    """The same elements, whatever the layout."""
    each = math.ceil(SAMPLED ** (1 / max(len(tensor.shape), 1)))
    return tensor[tuple(slice(None, None, size // each | 1) for size in tensor.shape)]


def race(rig: Rig, operands: Operands, case: Case) -> tuple[float, float, str]:
    """Median seconds for our op and for PyTorch's, each back to back, and the backend."""
    builder = operands.client.program()
    args, options = operands.ours((case.args, case.options))
    for _ in range(case.repeats):
        made = getattr(builder, case.op)(*args, **options, warm_up=True)
    program = builder.build({"sample": sample_of(first_of(made))})
    peer_args, peer_options = operands.theirs((case.args, case.options))

    def peer(_: int) -> Any:
        return case.peer(*peer_args, **peer_options)

    try:
        answered = program.run({}, explain=True)
        expected = sample_of(first_of(peer(0)))
        if case.eps is not None:
            got = torch.as_tensor(answered["sample"].astype("complex128"))
            check(torch.view_as_real(got), torch.view_as_real(expected.to(got.dtype)), case.eps)
        ours, theirs = [], []
        for _ in range(rig.rounds):
            program.run({})  # It takes the cost of switching the GPU between processes.
            ours.append(program.run({}).timing.kernel_seconds / case.repeats)
            theirs.append(rig.seconds(peer, case.repeats))
    finally:
        program.release()
    return statistics.median(ours), statistics.median(theirs), str(answered.ops[0].backend)


def print_tables(rig: Rig, operands: Operands, cases: Sequence[Case]) -> None:
    for family, of_family in itertools.groupby(cases, lambda case: case.family):
        print_heading(family, "Case", "Backend", "Ours, µs", "PyTorch, µs", "Ratio")
        ratios = []
        for case in of_family:
            with rig.attempt(case.name):
                ours, theirs, backend = race(rig, operands, case)
                ratios.append(theirs / ours)
                times = (f"{seconds * 1e6:.0f}" for seconds in (ours, theirs))
                print_row(case.name, backend, *times, f"{ratios[-1]:.2f}")
        if ratios:
            print(
                f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default="build/bin", help="the folder of the programs")
    parser.add_argument("--only", default="", help="a pattern to find in 'family: case'")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be above 0")
    if not (arguments.bin / "kernelserve").is_file():
        parser.error(f"--bin: {arguments.bin} holds no kernelserve; run scripts/build")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    rig = Rig(arguments.bin, True, arguments.rounds)
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}")
    with rig.client() as client:
        print_tables(rig, Operands(client, rig.device), all_cases(arguments.only))
    sys.exit(1 if rig.failed else 0)


if __name__ == "__main__":
    main()
