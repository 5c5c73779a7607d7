"""Asks nvcc, which needs no GPU for it, about code that is built for the emulator.

A host compiler accepts some things that nvcc does not, and the emulator lacks some things that CUDA has.
"""

import contextlib
import dataclasses
import functools
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..common.errors import BuildError, UnsupportedError
from ..emulator import card
from . import cache, nvrtc, recipes, toolchain
from .classic import sure_errors
from .classic.device_part import device_part, uses_pytorch
from .classic.quick_headers import LEAST_TORCH, lighter_headers_for
from .errors import diagnostics
from .project import Kind, Project, Target
from .source import digest


def nvcc_accepts(project: Project, *, with_host_code: bool = False) -> bool:
    """Raises BuildError if nvcc rejects the author's code. False if it cannot be asked, or lacks a header here."""
    if project.kind is Kind.KERNELS and nvrtc.version():  # which is what builds it for a GPU
        try:
            return bool(nvrtc.compile_for(project, f"{'sm' if with_host_code else 'compute'}_{card.CAPABILITY}"))
        except UnsupportedError:  # it uses a library whose header NVRTC is not given
            return False
    compiler = toolchain.find_nvcc()
    quick = (_accepts_device_part, _accepts_with_least_header)
    if compiler and not with_host_code and any(accepts(compiler, project) for accepts in quick):
        return True
    return compiler is not None and _ask(compiler, project, with_host_code)


def _accepts_device_part(compiler: toolchain.Compiler, project: Project) -> bool:
    """For a classic extension that has been built for the emulator. Any doubt goes to the whole source."""
    functions = emulated_functions(project)
    answer = functions is not None and _ask_about_device_part(compiler, project, functions)
    if isinstance(answer, BuildError) and sure_errors.is_of_device_rules(answer):
        raise answer
    return answer is True


def _accepts_with_least_header(compiler: toolchain.Compiler, project: Project) -> bool:
    """Raises an objection that has nothing to do with PyTorch's headers, which take nvcc a minute."""
    try:
        return (smaller := _with_least_header(project)) is not None and _ask(compiler, smaller, False)
    except BuildError as error:
        message = diagnostics.first_error(error.log)
        if error.line and not (
            sure_errors.unknown_name(error) or uses_pytorch(f"{error.line} {message}") or "incomplete" in message
        ):
            raise
        return False


def _with_least_header(project: Project) -> Project | None:
    for folder, headers in lighter_headers_for(project):
        if folder == LEAST_TORCH:
            flags = (f"-I{folder}", *(word for name in ("torch/extension.h", *headers) for word in ("-include", name)))
            at_a_macros_use = [] if toolchain.host_compiler().is_clang else ["-ftrack-macro-expansion=0"]
            host_flags = (*flags, *project.host_flags, *at_a_macros_use, "-fsyntax-only", "-Wfatal-errors")
            return dataclasses.replace(project, host_flags=host_flags, nvcc_flags=(*flags, *project.nvcc_flags))
    return None


def emulated_functions(project: Project) -> list[str] | None:
    """Their demangled names, if it is a classic extension that has been built for the emulator."""
    library = _has_device_part(project) and cache.find(recipes.key_for(project, Target.EMULATOR))
    if not (library and (lister := shutil.which("nm"))):
        return None
    listed = subprocess.run(
        [lister, "-Cj", "--defined-only", library], capture_output=True, text=True, errors="replace"
    )
    return None if listed.returncode else listed.stdout.splitlines()


@contextlib.contextmanager
def asking_meanwhile(project: Project) -> Iterator[None]:
    """Around a build for the emulator, so that nvcc_accepts then finds its answer in the cache.

    Not for templates: only the finished build tells which of their instances are used.
    """
    compiler = toolchain.find_nvcc()
    with ThreadPoolExecutor(1) as beside:
        if compiler and _has_device_part(project) and not any("template" in one.code for one in project.sources):
            beside.submit(_ask_about_device_part, compiler, project, [])
        yield


def _has_device_part(project: Project) -> bool:
    return bool(project.sources) and project.kind in (Kind.CLASSIC, Kind.SOLUTION)


def _ask_about_device_part(compiler: toolchain.Compiler, project: Project, instances: list[str]) -> bool | BuildError:
    return (part := _device_part_of(project, instances)) is not None and _answer(compiler, part, False)


def _device_part_of(project: Project, instances: list[str]) -> Project | None:
    parts = [(one, device_part(one.text, instances)) for one in project.sources]
    sources = tuple(dataclasses.replace(one, text=text) for one, text in parts if text)
    return dataclasses.replace(project, sources=sources, host_sources=()) if len(sources) == len(parts) else None


def _ask(compiler: toolchain.Compiler, project: Project, with_host_code: bool) -> bool:
    if isinstance(answer := _answer(compiler, project, with_host_code), BuildError):
        raise answer.with_traceback(None)
    return answer


@functools.lru_cache(maxsize=64)  # the build cache keeps only what succeeded
def _answer(compiler: toolchain.Compiler, project: Project, with_host_code: bool) -> bool | BuildError:
    key = digest("accepts", project, with_host_code, compiler, recipes.tools(Target.EMULATOR))
    try:
        cache.get(key, recipes.for_trial(project, with_host_code=with_host_code))
    except UnsupportedError:
        raise
    except BuildError as error:
        is_the_authors = error.line is not None and not sure_errors.is_at_an_include(error)
        return error if is_the_authors or _refuses_the_flags(project) else False
    return True


def _refuses_the_flags(project: Project) -> bool:
    return bool(project.nvcc_flags) and not toolchain.nvcc_takes(project.nvcc_flags)


def _is_settled_quickly(project: Project, error: BuildError) -> bool:
    """By nvcc's word on less than PyTorch's real headers: the same objection, or none to what the emulator lacks."""
    compiler, is_unsupported = toolchain.find_nvcc(), isinstance(error, UnsupportedError)
    if not (compiler and project.kind in (Kind.CLASSIC, Kind.SOLUTION)):
        return False
    for smaller, with_host_code in _smaller_projects(project, error):
        try:
            is_accepted = _ask(compiler, smaller, with_host_code)
            if is_unsupported or (not is_accepted and sure_errors.is_at_an_include(error)):
                return True
        except UnsupportedError:
            raise
        except BuildError as objection:
            if sure_errors.are_the_same(project, error, objection):
                return True
    return False


def _smaller_projects(project: Project, error: BuildError) -> Iterator[tuple[Project, bool]]:
    """Each with whether it needs the whole build, with the libraries' real headers."""
    part = _device_part_of(project, []) if error.line else None
    if part and any(error.line in one.text for one in part.sources if error.line and not uses_pytorch(one.code)):
        yield part, False
    if smaller := _with_least_header(project):
        if error.line is not None and any(error.line in one.text for one in project.host_sources):
            yield dataclasses.replace(smaller, sources=()), True
        else:
            yield dataclasses.replace(smaller, host_sources=()), isinstance(error, UnsupportedError)


def blamed_rightly(project: Project, error: BuildError) -> BuildError:
    """`error` is from a build for the emulator. Whether the source builds for a GPU decides whose fault it is."""
    is_unsupported = isinstance(error, UnsupportedError)
    if (
        sure_errors.is_of_linking(error)
        or sure_errors.lacks_a_brace(project, error)
        or _is_settled_quickly(project, error)
    ):
        return error
    try:
        if not nvcc_accepts(project, with_host_code=True) or is_unsupported:
            return error
    except BuildError as objection:
        if isinstance(objection, UnsupportedError):
            return objection
        return objection if is_unsupported else error  # the host compiler's words are there on every machine
    what = diagnostics.first_error(error.log)
    return UnsupportedError(
        f"{project.name} needs a GPU: nvcc accepts it, but the emulator cannot build it: {what}", error.log
    )
