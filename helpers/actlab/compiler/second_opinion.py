"""Asks nvcc, which needs no GPU for it, about code that is built for the emulator.

A host compiler accepts some things that nvcc does not, and the emulator lacks some things that CUDA has.
"""

import functools
import re

from ..common.errors import BuildError, UnsupportedError
from ..emulator import card
from . import cache, diagnostics, nvrtc, recipes, toolchain
from .project import Project, Target
from .source import digest


def nvcc_accepts(project: Project, *, with_host_code: bool = False) -> bool:
    """Raises BuildError if nvcc rejects the author's code. False if it cannot be asked, or lacks a header here."""
    if project.is_device_only and nvrtc.version():  # which is what builds it for a GPU
        return bool(nvrtc.compile_for(project, f"compute_{card.CAPABILITY}"))
    compiler = toolchain.find_nvcc()
    return compiler is not None and _ask(compiler, project, with_host_code)


@functools.lru_cache(maxsize=64)  # the build cache keeps only what succeeded
def _ask(compiler: toolchain.Compiler, project: Project, with_host_code: bool) -> bool:
    key = digest("accepts", project, with_host_code, compiler, recipes.tools(Target.EMULATOR))
    try:
        cache.get(key, recipes.for_trial(project, with_host_code=with_host_code))
    except BuildError as error:
        is_the_authors = error.line is not None and not re.match(r"#\s*include", error.line)
        if is_the_authors or _refuses_the_flags(project):
            raise
        return False
    return True


def _refuses_the_flags(project: Project) -> bool:
    return bool(project.nvcc_flags) and not toolchain.nvcc_takes(project.nvcc_flags)


def blamed_rightly(project: Project, error: BuildError) -> BuildError:
    """`error` is from a build for the emulator. Whether the source builds for a GPU decides whose fault it is."""
    is_unsupported = isinstance(error, UnsupportedError)
    try:
        if not nvcc_accepts(project, with_host_code=True) or is_unsupported:
            return error
    except BuildError as objection:
        return objection if is_unsupported else error  # the host compiler's words are there on every machine
    what = diagnostics.first_error(error.log)
    return UnsupportedError(
        f"{project.name} needs a GPU: nvcc accepts it, but the emulator cannot build it: {what}", error.log
    )
