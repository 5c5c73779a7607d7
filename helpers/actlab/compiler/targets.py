"""Builds sources for the GPU or for the emulator, through the cache."""

import enum
import functools
import importlib.util
import platform
import re
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..common.errors import BuildError
from ..common.progress import Progress
from ..emulator import flags as emulator_flags
from ..emulator.rewrite import rewrite, rewrite_host
from ..emulator.runtime import Runtime
from . import cache, diagnostics, registration, toolchain
from .extension import CompilerFailed, build_and_load
from .nvcc import STABLE_FLAGS, TORCH_INCLUDE, stable_nvcc_flags
from .source import Source, digest
from .unsupported import explain_emulator_failure


class Target(enum.Enum):
    GPU = "the GPU"
    EMULATOR = "the emulator"
    CHECKED = "the emulator, with memory checks"


@dataclass(frozen=True)
class Project:
    """What is built into one library. Usually that is a single .cu file."""

    sources: tuple[Source, ...]
    host_sources: tuple[Source, ...] = ()  # C++ that nvcc does not see
    host_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    keeps_namespace: bool = False  # its operators are called through torch.ops, so it loads only once

    @property
    def all_sources(self) -> tuple[Source, ...]:
        return self.host_sources + self.sources

    @property
    def name(self) -> str:
        return self.all_sources[-1].name

    def mentions(self, *words: str) -> bool:
        return any(word in source.code for source in self.all_sources for word in words)

    @functools.cached_property
    def is_python_module(self) -> bool:
        return self.mentions("PYBIND11_MODULE")

    @property
    def warning_flag(self) -> str:
        """A forgotten `return` crashes Python. Others' files must build just as they do without actlab."""
        return "-Werror=return-type" if self.mentions("ACTLAB_OPERATOR") else "-w"

    @property
    def is_stable(self) -> bool:
        return self.mentions("torch/csrc/stable/") and not self.mentions(
            "<ATen/", "<c10/", "<torch/extension.h>", "<torch/types.h>"
        )


# Parsing these is two thirds of a g++ build, so a file that includes them all gets them precompiled.
_PRECOMPILED = ["cuda_runtime.h", "cuda_bf16.h", "cuda_fp16.h"]
_PRECOMPILED += [f"torch/csrc/stable/{name}.h" for name in ("accelerator", "library", "tensor")]

# Uses of torch/extension.h that the emulator's quicker stand-in for it does not serve.
_BEYOND_TENSORS = re.compile(
    r"\b(nn|autograd|jit|fft|linalg|special|optim|data|python|cuda|serialize)\s*::(?!\s*(get|CUDA|Optional|compat))"
    r"|namespace\s+torch|torch\s*::\s*(save|load|k[A-Z]\w*(Mean|Sum|None))"
)

_loaded: dict[str, dict[str, Any]] = {}
_loading = threading.RLock()


def build(project: Project, target: Target) -> dict[str, Any]:
    """The project's operators (or, from a PYBIND11_MODULE, its attributes) by name."""
    host = toolchain.host_compiler()
    if target is Target.GPU:
        flags = _nvcc_flags(project)
        tools: Any = toolchain.require_nvcc().banner
    else:
        flags = _emulator_flags(project, target, host)
        tools = _emulator_digest()
    key = digest(project, target.name, flags, tools, _platform(host))
    with _loading:
        if key not in _loaded:
            with Progress(f"Building {project.name} for {target.value}"):
                _loaded[key] = _load(project, target, key, flags)
        return _loaded[key]


@functools.cache
def emulator_runtime() -> Runtime:
    def make(folder: Path) -> Path:
        files = {path.name: path.read_text() for path in sorted(emulator_flags.RUNTIME.iterdir())}
        # As one unit the standard headers are parsed once, and the hooks can be inlined.
        unit = "\n".join(text for name, text in files.items() if name.endswith(".cpp"))
        try:
            return build_and_load(
                folder, {"runtime.h": files["runtime.h"], "runtime.cpp": unit}, host_flags=emulator_flags.RUNTIME_FLAGS
            )
        except CompilerFailed as failure:
            raise diagnostics.build_error([Source.from_text("the emulator", "")], str(failure), folder) from None

    key = digest("runtime", _emulator_digest(), _platform(toolchain.host_compiler()))
    return Runtime(cache.get(key, make))


def _platform(host: toolchain.Compiler) -> tuple[object, ...]:
    python = sysconfig.get_config_var("SOABI")
    return host.banner, str(torch.__version__), torch.version.git_version, python, platform.libc_ver()


@functools.cache
def _emulator_digest() -> str:
    files = sorted(path for path in emulator_flags.INCLUDE.parent.rglob("*") if path.suffix in (".h", ".cpp", ".py"))
    return digest([path.read_bytes() for path in files])


def _nvcc_flags(project: Project) -> list[str]:
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in toolchain.architectures()]
    flags += ["-lineinfo", "--threads=2", f"-Xcompiler=-O1,-fvisibility=hidden,{project.warning_flag}"]
    flags += stable_nvcc_flags(project.sources) if project.is_stable else []
    return [*flags, *project.nvcc_flags]


def _emulator_flags(project: Project, target: Target, host: toolchain.Compiler) -> list[str]:
    flags = [*emulator_flags.compile_flags(checked=target is Target.CHECKED, clang=host.is_clang), project.warning_flag]
    if not project.is_stable and not any(_BEYOND_TENSORS.search(source.code) for source in project.all_sources):
        flags.append(f"-I{emulator_flags.LEAN_TORCH}")
    given = [*project.host_flags, *project.nvcc_flags]
    return [*flags, *(STABLE_FLAGS if project.is_stable else []), *(f for f in given if f.startswith(("-D", "-I")))]


def _load(project: Project, target: Target, key: str, flags: list[str]) -> dict[str, Any]:
    namespace = f"actlab_{key}"
    for source in project.all_sources:
        registration.check_schemas(source)
    if target is not Target.GPU:
        emulator_runtime()
    try:
        path = cache.find(key) or cache.get(key, _recipe(project, target, namespace, flags))
    except BuildError as error:
        if target is Target.GPU:
            raise
        raise explain_emulator_failure(project.sources, error) from None
    if not project.is_python_module:
        torch.ops.load_library(str(path))
        return registration.registered_operators(namespace)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _recipe(project: Project, target: Target, namespace: str, flags: list[str]) -> Callable[[Path], Path]:
    def texts(sources: Sequence[Source]) -> list[str]:
        if project.keeps_namespace:
            return [source.text for source in sources]
        return [registration.with_namespace(source.text, namespace) for source in sources]

    files = {f"host{index}.cpp": text for index, text in enumerate(texts(project.host_sources))}
    options: dict[str, Any] = {"is_python_module": project.is_python_module}
    if target is Target.GPU:
        files |= {f"device{index}.cu": text for index, text in enumerate(texts(project.sources))}
        host_flags = [*(STABLE_FLAGS if project.is_stable else []), *project.host_flags]
        options |= {"host_flags": host_flags, "nvcc_flags": flags, "link_flags": project.link_flags}
    else:
        host = toolchain.host_compiler()
        files = {name: rewrite_host(text) for name, text in files.items()}
        for index, text in enumerate(texts(project.sources)):
            files[f"device{index}.cpp"] = f"#include <cuda_runtime.h>\n{rewrite(text)}"
        if not host.is_clang and project.is_stable and all(project.mentions(f"<{name}>") for name in _PRECOMPILED):
            flags = [*flags, "-include", str(_precompiled_header(host, flags))]
        link_flags = emulator_flags.link_flags(checked=target is Target.CHECKED, clang=host.is_clang)
        options |= {"host_flags": flags, "link_flags": link_flags}

    def make(folder: Path) -> Path:
        try:
            return build_and_load(folder, files, **options)
        except CompilerFailed as failure:
            raise diagnostics.build_error(project.all_sources, str(failure), folder) from None

    return make


def _precompiled_header(host: toolchain.Compiler, flags: list[str]) -> Path:
    text = "".join(f"#include <{name}>\n" for name in _PRECOMPILED)

    def make(folder: Path) -> Path:
        (folder / "prelude.h").write_text(text)
        command = [*host.command, *flags, "-fPIC", "-isystem", str(TORCH_INCLUDE), "-xc++-header", "prelude.h"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise diagnostics.build_error([Source.from_text("prelude.h", text)], done.stderr, folder)
        return folder / "prelude.h.gch"

    key = digest("prelude", text, flags, str(TORCH_INCLUDE), _emulator_digest(), _platform(host))
    return cache.get(key, make).with_suffix("")
