"""The IPython shell, if this code runs in one. Imports nothing of IPython."""

import sys
from typing import Any

RECORDING_ARGUMENT = "--Actlab.recording=True"


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_being_recorded() -> bool:
    """Whether the notebook's kernel was started with RECORDING_ARGUMENT, to store a lesson's outputs."""
    shell = running_shell()
    return shell is not None and "recording" in shell.config.get("Actlab", {})
