import pytest

pytest.register_assert_rewrite("programs")

import programs  # noqa: E402


@pytest.fixture
def server():
    with programs.server("--allow_fault_injection") as server:
        yield server
