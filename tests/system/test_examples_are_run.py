"""What runs each example in the docs, or why nothing does. A new example needs a line here.

Only `kernelctl` and `grpcurl` commands do not, since test_docs.py runs those wherever they are.
"""

import re
from collections import Counter
from fnmatch import fnmatchcase

import manual
import pytest
from support import ROOT

DOCS, PACKAGES = "tests/system/test_docs.py::", "tests/system/test_packages.py::"
FIND_PACKAGE = PACKAGES + "test_the_manuals_programs_build_with_find_package"
FRESH_CLONE = PACKAGES + "test_a_fresh_clone_runs_the_readmes_example"
WHEEL = PACKAGES + "test_the_deb_and_the_wheel_run_the_readmes_example"
GENERATED = "tests/python/test_package.py::test_the_generated_files_are_current"
GENERATE = "tests/python/pytorch/test_generate.py::test_the_manuals_command_runs_a_published_model"
SERVE = "tests/python/pytorch/test_serve_batches.py::test_the_manuals_command_serves_its_requests"
SECURITY = DOCS + "test_the_examples_of_security_run"
STUBS = DOCS + "test_the_examples_of_other_languages_run"
PROMETHEUS = (
    "tests/system/test_monitoring.py::test_every_query_has_data_and_a_fault_fires_the_breaker_alert"
)

# By page and language: how many blocks there are, and what runs them.
BLOCKS = {
    ("README.md", "python"): (1, DOCS + "test_the_readmes_example_runs"),
    ("docs/architecture.md", "cpp"): (1, DOCS + "test_the_example_of_a_new_op_computes_it"),
    ("docs/cpp-client.md", "cpp"): (3, FIND_PACKAGE),
    ("docs/gemm.md", "python"): (3, DOCS + "test_the_examples_of_gemm_run"),
    ("docs/install.md", "cmake"): (1, FIND_PACKAGE),
    ("docs/install.md", "cpp"): (2, FIND_PACKAGE),
    ("docs/load.md", "yaml"): (2, DOCS + "test_a_pages_commands_run"),
    ("docs/metrics.md", "promql"): (1, PROMETHEUS),
    ("docs/other-languages.md", "ruby"): (1, STUBS),
    ("docs/programs.md", "python"): (
        1,
        "tests/python/test_programs.py::test_the_manuals_example_runs",
    ),
    ("docs/published-weights.md", "python"): (
        1,
        "tests/python/test_published.py::test_the_manuals_example_runs",
    ),
    ("docs/python-client.md", "python"): (8, "tests/python/examples.py::run_examples"),
    ("docs/pytorch.md", "python"): (5, "tests/python/examples.py::run_examples"),
    ("docs/sampling.md", "python"): (2, DOCS + "test_the_examples_of_sampling_run"),
    ("docs/sequence-ops.md", "python"): (5, "tests/python/examples.py::run_examples"),
}

# Blocks with no language: diagrams and formulas.
NOT_CODE = {"docs/architecture.md": 2, "docs/attention.md": 1, "docs/ops.md": 1}

# By page and pattern: the test or script that runs the command, with its own paths and ports.
COMMANDS = {
    "README.md": {"scripts/demo": ".ci/run", "scripts/test": ".ci/run"},
    "docs/accelerators.md": {
        "scripts/setup pjrt": "scripts/setup::install_pjrt",
        "scripts/build": "scripts/test",
        "kernelserve *": "tests/system/test_pjrt.py::test_the_manuals_commands_start_servers",
    },
    "docs/deploy.md": {"prometheus --config.file=deploy/prometheus.yml": PROMETHEUS},
    "docs/development.md": {
        "scripts/build": "scripts/test",
        "scripts/build --no-cuda --no-tests": FRESH_CLONE,
        "scripts/bundle": ".ci/run",
        "scripts/test-real-model": ".ci/run",
        "scripts/generate": GENERATED,
    },
    "docs/examples.md": {
        "python client/python/examples/generate.py *": GENERATE,
        "python client/python/examples/serve_batches.py *": SERVE,
    },
    "docs/install.md": {
        "scripts/package": "scripts/test-packages",
        "pip install dist/kernelserve-*.whl": WHEEL,
    },
    "docs/other-languages.md": {"mkdir -p stubs": STUBS, "protoc *": STUBS, "go=*": STUBS},
    "docs/python-client.md": {
        "pip install ./client/python": "scripts/setup::install_python_client",
        'pip install "git+REPOSITORY_URL#subdirectory=client/python"': FRESH_CLONE,
    },
    "docs/security.md": {
        "openssl rand *": SECURITY,
        "kernelserve *": SECURITY,
        "KERNELSERVE_TLS_CA=* kernelctl *": SECURITY,
    },
    "docs/server.md": {"kernelserve --listen=*": DOCS + "test_the_servers_command_starts_it"},
}

GPU = "needs a GPU"
NOT_RUN = {
    "docs/accelerators.md": {
        "* 'jax[[]tpu]'": "is for a machine with a TPU",
        "* 'jax[[]cuda13]' *": GPU,
        "export KERNELSERVE_*": GPU,
        "build/*": GPU,
        "scripts/test-real-model xla:0": GPU,
        "*/compare_pjrt.py": GPU,
    },
    "docs/deploy.md": {
        "docker *": "needs a Docker engine",
        "kubectl *": "needs a cluster",
        "helm install *": "needs a cluster",
    },
    "docs/development.md": {
        "scripts/build kernelctl": "CI builds every target",
        "BUILD_DIR=build/debug scripts/build *": "takes a second whole build",
        "scripts/sanitize *": "takes another build, and ten minutes for each fuzzer",
        "PYTHONPATH=* -m pytest tests/python -k *": "CI runs them all, on the installed client",
        "KERNELSERVE_CHAOS_FAULTS=*": GPU,
        "scripts/test-generations *": GPU,
        "* gpu-host*": "needs a second machine",
        "*bundle/bin*": GPU,
        "*bundle/tests/*": GPU,
    },
    "docs/examples.md": {"pip install ./client/python tokenizers *": "CI has these beside PyTorch"},
    "docs/install.md": {
        "sudo apt install *": "needs root, and would change the machine; CI unpacks the package",
        "sudo systemctl *": "needs root and a running systemd",
    },
    "docs/performance.md": {
        "tests/bench/peers/compare_*": GPU,
        "tests/bench/peers/find_cliffs.py*": GPU,
        "tests/bench/peers/plot_attention.py *": "needs the figures from a GPU",
        "kernelserve-*bench *": GPU,
    },
}


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_block_is_listed(page):
    found = Counter(language for language, _ in manual.blocks(page) if language != "sh")
    listed = {language: count for (its, language), (count, _) in BLOCKS.items() if its == page}
    assert found == Counter(listed | {"": NOT_CODE.get(page, 0)})


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_command_is_listed_and_every_entry_is_used(page):
    commands = [line for line in manual.commands(page) if not manual.is_for_a_running_server(line)]
    patterns = [*COMMANDS.get(page, {}), *NOT_RUN.get(page, {})]
    assert [c for c in commands if not any(fnmatchcase(c, p) for p in patterns)] == []
    assert [p for p in patterns if not any(fnmatchcase(c, p) for c in commands)] == []


def test_what_runs_them_exists():
    runners = [(None, runner) for _, runner in BLOCKS.values()]
    runners += [entry for entries in COMMANDS.values() for entry in entries.items()]
    for command, runner in runners:
        path, _, function = runner.partition("::")
        wanted = rf"^(def )?{function}\(" if function else rf"^{re.escape(command)}( |$)"
        assert re.search(wanted, (ROOT / path).read_text(), re.M), runner
