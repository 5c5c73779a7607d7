"""The %%cuda cell: CUDA source in, callables in the notebook or a program's output out."""

import ast
import re
from pathlib import Path
from typing import Any, NoReturn

from ..common.cpp_text import code_only
from ..common.errors import BuildError, KernelError, with_short_errors
from ..compiler import declarations, registration
from ..compiler.project import Kind, Project, of_device_code, of_source
from ..compiler.source import Source
from ..course import copies, location
from ..operators.kernel import Kernel
from ..operators.library import ModuleFunction, library_for
from ..operators.loaded import LoadedOperator
from ..programs import building, running

# It takes the place of the line that holds %%cuda, so line numbers are those that the editor shows.
_FIRST_LINE = '#include "elementwise.cuh"\n'
_MISPLACED = "(not on the first line)"


def build_cell(cell: str) -> dict[str, Any]:
    """The cell's operators by name or, if it has no host code, its kernels. On the emulator they run with checks."""
    return library_for(_project(cell), checked=True)._members if code_only(cell).strip() else {}


def _is_a_program(cell: str) -> bool:
    return declarations.has_main(cell) and not registration.registered_names(cell) and "PYBIND11_MODULE" not in cell


def _run_program(cell: str) -> None:
    source = Source.from_text("cell", "\n" + cell, [Path.cwd(), location.current() / "kernels"])
    if status := running.run(building.program_of([source]), in_a_cell=True):
        raise KernelError(running.ending("the program", status))


def _project(cell: str) -> Project:
    copies.tell_once_if_outdated(location.current())
    folders = [location.current() / "kernels", Path.cwd()]
    if project := of_device_code("cell", _FIRST_LINE + cell, folders):
        return project
    alone = Project(Kind.CLASSIC, (Source.from_text("cell", "\n" + cell, folders),))
    if alone.includes("torch/extension.h", "torch/python.h", "torch/csrc/utils/pybind.h", "pybind11/"):
        return of_source(alone.sources[0])  # it brings its own Tensor, which would clash with that of the first line
    first_line = _FIRST_LINE.replace("elementwise", "rows") if "ACTLAB_ROW_FORMULA" in cell else _FIRST_LINE
    return of_source(Source.from_text("cell", first_line + cell, folders))


def _names_in(cell: str) -> list[str]:
    """As far as can be read from a cell that did not build."""
    return registration.registered_names(cell) or re.findall(r"\b__global__\s+void\s+(\w+)", code_only(cell))


class Missing:
    """Takes the place of an operator that its cell no longer defines, so that nothing runs the old one."""

    def __init__(self, name: str, reason: str) -> None:
        self.__name__, self._reason = name, reason

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BuildError(f"{self.__name__} is not defined: {self._reason}")

    register_fake = __getitem__ = __call__

    def __repr__(self) -> str:
        return f"<{self.__name__}: {self._reason}>"


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._names = shell.user_ns
        self._running: str | None = None
        self._defined: dict[str | None, dict[str, Any]] = {}  # by the cell's id, where the front end gives one

    def note_running(self, info: Any) -> None:
        self._running = info.cell_id

    def run(self, line: str, cell: str) -> None:
        before = self._defined.get(self._running, {}) if self._running else {}
        own = [name for name, value in before.items() if self._names.get(name) is value and callable(value)]
        try:
            if line.strip():
                raise ValueError(f"%%cuda takes nothing on its own line, got {line.strip()!r}: start the code below it")
            members = {} if (is_a_program := _is_a_program(cell)) else build_cell(cell)
        except BaseException:
            # A macro's parameter may look like a registered name, and must not cost the user a variable.
            names = [*own, *(name for name in _names_in(cell) if self._is_free_or_built(name))]
            self._define(
                {name: Missing(name, "its %%cuda cell did not build. Mend that, and run it again.") for name in names}
            )
            raise
        self._define({name: Missing(name, "its %%cuda cell no longer defines it.") for name in own} | members)
        if is_a_program:
            _run_program(cell)

    def _is_free_or_built(self, name: str) -> bool:
        return name not in self._names or isinstance(self._names[name], LoadedOperator | Kernel | ModuleFunction)

    def _define(self, members: dict[str, Any]) -> None:
        self._names.update(members)
        self._defined[self._running] = members


def _with_the_magic_first(lines: list[str]) -> list[str]:
    """IPython takes a cell magic from the first line alone. Comments above it become blank lines below it."""
    place = next((place for place, line in enumerate(lines) if line.rstrip() == "%%cuda"), 0)
    above = [line for line in lines[:place] if line.strip() and not line.lstrip().startswith(("#", "//"))]
    if not place or not any(map(str.strip, lines[:place])):
        return lines
    if not above and not any(re.match(r"\s*#(include|define|if|pragma)", line) for line in lines[:place]):
        return [lines[place], *["\n"] * place, *lines[place + 1 :]]
    try:
        ast.parse("".join(above))
    except SyntaxError:
        return lines  # it may be inside a string, or in another magic's cell
    return [f"get_ipython().run_cell_magic('cuda', {_MISPLACED!r}, ' ')\n"]


def register(shell: Any) -> None:
    cells = _Cells(shell)

    @with_short_errors
    def cuda(line: str, cell: str) -> None:
        """Builds the cell as CUDA C++, and defines its operators, or else its kernels. With a main(), it runs that."""
        if line == _MISPLACED:
            raise ValueError("%%cuda must be the first line of its cell: move C++ below it, and Python to another cell")
        cells.run(line, cell)

    shell.input_transformers_cleanup.append(_with_the_magic_first)
    shell.events.register("pre_run_cell", cells.note_running)
    shell.register_magic_function(cuda, "cell", "cuda")
