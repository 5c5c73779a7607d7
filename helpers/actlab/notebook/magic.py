"""The %%cuda cell: CUDA source in, callables in the notebook out."""

from pathlib import Path
from typing import Any

from ..compiler.project import Project
from ..compiler.source import Source
from ..course import location
from ..operators.library import library_for

# It takes the place of the line that holds %%cuda, so line numbers are those that the editor shows.
_FIRST_LINE = '#include "elementwise.cuh"\n'


def build_cell(cell: str) -> dict[str, Any]:
    """The cell's operators by name. On the emulator they run with memory checks."""

    def project(first_line: str) -> Project:
        return Project((Source.from_text("cell", first_line + cell, [location.current() / "kernels", Path.cwd()]),))

    alone = project("\n")
    is_classic = alone.includes("torch/extension.h", "torch/python.h", "torch/csrc/utils/pybind.h", "pybind11/")
    return library_for(alone if is_classic else project(_FIRST_LINE), checked=True)._members


def register(shell: Any) -> None:
    def cuda(line: str, cell: str) -> None:
        """Builds the cell as CUDA C++, and defines each ACTLAB_OPERATOR in it under its own name."""
        if line.strip():
            raise ValueError(f"%%cuda takes nothing on its own line, got {line.strip()!r}: start the code below it")
        shell.user_ns.update(build_cell(cell))

    shell.register_magic_function(cuda, "cell", "cuda")
