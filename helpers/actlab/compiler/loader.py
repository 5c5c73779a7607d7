"""Builds a project through the cache, and loads it into this process once."""

import ctypes
import functools
import importlib.util
import os
import re
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..common import machine_faults
from ..common.errors import BuildError, UnsupportedError
from ..common.progress import Progress
from ..emulator.runtime import Runtime
from . import cache, kernels, nvcc_check, nvrtc, recipes, registration, toolchain
from .errors import diagnostics, slips
from .isolated_load import require_loadable
from .parameters import demangled
from .project import Kind, Project, Target
from .source import digest


@dataclass(frozen=True)
class Loaded:
    members: dict[str, Any]  # its operators, its kernels or, of a Python module, its attributes
    is_python_module: bool = False
    operator_names: frozenset[str] = frozenset()  # as the dispatcher knows them
    library: Any = None  # a ctypes.CDLL
    log: str = ""  # what the compiler said


_loaded: dict[str, Loaded] = {}
_loading = threading.RLock()
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


def build(project: Project, target: Target) -> Loaded:
    slips.refuse_slips(project)
    if project.kind is Kind.KERNELS and target is Target.GPU:
        return Loaded(kernels.for_gpu(project), log=_text_of(nvrtc.log_of(project, f"sm_{toolchain.capability()}")))
    if target is Target.GPU:
        project = replace(project, nvcc_flags=(*project.nvcc_flags, *toolchain.in_place_of_ptx(project.nvcc_flags)))
    key = recipes.key_for(project, target)
    with _loading:
        if key not in _loaded:
            with Progress(f"Building {project.name} for {target.value}"):
                path = _library(project, target, key)
                _loaded[key] = replace(_load(project, path), log=_text_of(path.with_name(diagnostics.LOG)))
        return _loaded[key]


def _text_of(log: Path) -> str:
    return log.read_text("utf-8", "replace") if log.is_file() else ""


@functools.cache
def emulator_runtime() -> Runtime:
    library = runtime_library()
    try:
        return Runtime(library)
    except OSError as error:
        cause = machine_faults.in_loading(error) or error
        raise UnsupportedError(f"the emulator does not load on this machine: {cause}") from None


def runtime_library() -> Path:
    key = digest("runtime", recipes.tools(Target.EMULATOR))
    try:
        return cache.find(key) or cache.get(key, recipes.for_runtime())
    except BuildError as error:  # which is no fault of the source that is waiting for it
        raise UnsupportedError(f"the emulator cannot be built on this machine: {error}", error.log) from None


def _library(project: Project, target: Target, key: str) -> Path:
    for source in project.all_sources:
        registration.check_schemas(source)
    if target is Target.EMULATOR:
        emulator_runtime()
    if found := cache.find(key):
        return found
    if target is Target.GPU:
        recipe = recipes.for_gpu(project, f"actlab_{key}")
    else:
        recipe = recipes.for_emulator(project, f"actlab_{key}")
    try:
        if project.kind is Kind.KERNELS:
            return cache.get(key, recipe)
        return cache.get(key, lambda folder: require_loadable(project, recipe(folder)))
    except BuildError as error:
        is_in_doubt = target is Target.EMULATOR and error.is_the_compilers
        raise (nvcc_check.blamed_rightly(project, error) if is_in_doubt else error) from None


def _load(project: Project, path: Path) -> Loaded:
    before = frozenset() if project.kind is Kind.KERNELS else registration.operator_names()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        if lack := machine_faults.in_loading(error):
            raise UnsupportedError(f"{project.name} builds, but does not load on this machine: {lack}") from None
        cause = re.sub(r"\b_Z\w+", lambda symbol: demangled(symbol[0]), str(error).removeprefix(f"{path}: "))
        raise BuildError(f"{project.name} does not build: {cause}", str(error)) from None
    if project.kind is Kind.KERNELS:
        return Loaded(kernels.for_emulator(project, library, emulator_runtime()))
    added = registration.operator_names() - before
    if not hasattr(library, f"PyInit_{path.stem}"):
        operators = registration.operators_in(path.stem, added)
        for operator in operators.values():
            registration.skip_autograd(operator)
            if project.kind is not Kind.SOLUTION:
                registration.refuse_transforms(operator)
        return Loaded(operators, False, added, library)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    members = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return Loaded(members, True, added, library)
