"""Makes `pytest --nbval` strict in the same way wherever the lessons are copied."""

from pathlib import Path

import pytest

_CELL_SECONDS = 600  # a kernel that dies waits this out, and nbval's own limit is over half an hour


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config.option, "nbval"):
        return
    config.option.nbval_sanitize_with = str(Path(__file__).with_name("nbval.cfg"))
    config.option.nbval_current_env = not config.option.nbval_kernel_name
    config.option.nbval_cell_timeout = min(config.option.nbval_cell_timeout, _CELL_SECONDS)
