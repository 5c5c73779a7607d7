"""The %%cuda cell: CUDA source in, callables in the notebook out."""

from pathlib import Path
from typing import Any

from ..compiler.source import Source
from ..compiler.targets import Project
from ..course import location
from ..operators.library import Library

# It takes the place of the line that holds %%cuda, so line numbers are those that the editor shows.
_FIRST_LINE = '#include "elementwise.cuh"\n'


def build_cell(cell: str) -> dict[str, Any]:
    """The cell's operators by name. On the emulator they run with memory checks."""
    is_classic = "PYBIND11_MODULE" in cell or "torch/extension.h" in cell
    text = ("\n" if is_classic else _FIRST_LINE) + cell
    source = Source.from_text("cell", text, [location.current() / "kernels", Path.cwd()])
    return Library(Project((source,)), checked=True)._members


def register(shell: Any) -> None:
    def cuda(line: str, cell: str) -> None:
        """Builds the cell as CUDA C++, and defines each ACTLAB_OPERATOR in it under its own name."""
        if line.strip():
            raise ValueError(f"%%cuda takes nothing on its own line, got {line.strip()!r}: start the code below it")
        shell.user_ns.update(build_cell(cell))

    shell.register_magic_function(cuda, "cell", "cuda")
