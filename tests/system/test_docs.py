"""The docs' commands and links. Their other examples run beside what they need:

Python: here, and in tests/python/test_manual.py
PromQL: test_monitoring.py
C++ and CMake: test_packages.py
"""

import re
import shlex
import subprocess

import kernelserve
import manual
import numpy as np
import programs
import pytest
from checkpoints import GgmlType, random_blocks, write_gguf, write_safetensors
from support import PROGRAMS, ROOT


def commands(page):
    """Those of its shell examples that are for a running server."""
    lines = "".join(manual.examples(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"(build/bin/)?(kernelctl|grpcurl) ", line)]


def for_this_test(line, address):
    # The CPU's first backend stands in for the GPU's.
    words = shlex.split(manual.at(address, line).replace("cublaslt", "cpu"), comments=True)
    program, *arguments = words
    if program == "grpcurl":
        return [programs.tool(program), *arguments]
    if arguments[0] == "load":
        timed = ("--duration", "--warm_up_seconds")
        arguments = [word for word in arguments if not word.startswith(timed)]
        arguments += [f"{flag}=0.02" for flag in timed]
    return [PROGRAMS / "kernelctl", *arguments, f"--server={address}"]


@pytest.fixture
def folder(tmp_path):
    """Holds the files that the examples name."""
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(("q", "k", "v", "dout"), (1, 16, 2, 32))
    for name, shape in (shapes | {"x": (4, 256), "logits": (2, 100)}).items():
        np.save(tmp_path / f"{name}.npy", random.standard_normal(shape, dtype=np.float32))
    weight = random.standard_normal((8, 256), dtype=np.float32)
    layer = {"qweight": np.ones((32, 8), np.int32), "qzeros": np.ones((2, 1), np.int32)}
    layer["scales"] = np.ones((2, 8), np.float16)
    tensors = {f"model.layers.0.mlp.up_proj.{name}": tensor for name, tensor in layer.items()}
    write_safetensors(tmp_path / "model.safetensors", tensors | {"fc.weight": weight})
    blocks = (random_blocks(GgmlType.Q4_K, 8, 256), GgmlType.Q4_K)
    write_gguf(tmp_path / "model.gguf", {"blk.0.ffn_up.weight": blocks})
    (tmp_path / "chat.yaml").write_text(manual.examples("docs/load.md", "yaml")[0])
    return tmp_path


@pytest.mark.parametrize("page", [page for page in manual.PAGES if commands(page)])
def test_a_pages_commands_run(page, server, folder):
    for line in commands(page):
        command = for_this_test(line, server.address)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        may_be_too_slow = "--objective" in line and done.returncode == 3
        assert done.returncode == 0 or may_be_too_slow, f"{line}\n{done.stdout}\n{done.stderr}"


def test_the_example_in_each_small_ops_help_runs(server, folder):
    listing = programs.run(PROGRAMS / "kernelctl", "run", "--help")
    ops = set(re.findall(r"^  (\w+)  ", listing.partition("Subcommands:")[2], re.M))
    assert {"rope", "grouped_gemm", "unpack_weight"} < ops
    for op in ops - {"attention", "attention_backward", "gemm", "sample"}:
        example = programs.run(PROGRAMS / "kernelctl", "run", op, "--help").strip().splitlines()[-1]
        _, _, *arguments = example.split()
        plan = programs.kernelctl(server.address, "explain", *arguments, cwd=folder)
        report = programs.kernelctl(server.address, "run", *arguments, "--check", cwd=folder)
        assert (report["op"], report["backend"], report["checked"]) == (op, plan["backend"], True)


def test_the_readmes_example_runs(server):
    (example,) = manual.examples("README.md", "python")
    exec(manual.at(server.address, example), {})
    assert server.answered() == 3


def test_the_example_of_draft_verification_runs(server):
    drafts = np.array([[1, 2]], dtype=np.int32)
    logits = 50 * np.eye(4, dtype=np.float32)[None, 1:]
    with kernelserve.connect(server.address) as client:
        names = {"client": client, "logits": logits, "drafts": drafts, "offsets": np.array([0])}
        exec(manual.examples("docs/sampling.md", "python")[0], names | {"q": logits[:, :2] / 50})
    assert names["offsets"] == [3]


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", (ROOT / page).read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in manual.anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in manual.PAGES[1:] if f"]({page})" not in readme] == []
