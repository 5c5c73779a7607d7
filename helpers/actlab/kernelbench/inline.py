"""Stand-ins for cpp_extension's load_inline and load, which build for either target through the cache."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from ..common.errors import BuildError, UnsupportedError
from ..compiler import diagnostics, nvcc, registration, toolchain
from ..compiler.source import Source
from ..compiler.targets import Project
from ..emulator.redzones import checked_namespaces
from ..emulator.rewrite import LACKS
from ..operators.library import Library

Texts = str | Sequence[str] | None


class Builder:
    """Remembers what was built and what failed, since a file may catch the error and fall back."""

    def __init__(self, building: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext) -> None:
        self.errors: list[BuildError] = []
        self.sources: list[Source] = []
        self._building = building

    def load_inline(
        self,
        name: str,
        cpp_sources: Texts,
        cuda_sources: Texts = None,
        sycl_sources: Texts = None,
        functions: str | Sequence[str] | Mapping[str, str] | None = None,
        no_implicit_headers: bool = False,
        **options: Any,
    ) -> Library:
        def source(label: str, headers: list[str], texts: Texts, end: str = "") -> Source:
            own = Source.from_text(label, "\n".join([*_listed(texts), end]), _include_paths(options))
            includes = "" if no_implicit_headers else "".join(f"#include <{header}>\n" for header in headers)
            return Source(own.name, includes + own.text, own.files)

        bindings = "".join(f'm.def("{one}", torch::wrap_pybind_function({one}));' for one in _listed(functions))
        module = "" if functions is None else f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {bindings} }}"
        host = source("cpp_sources", ["torch/extension.h"], cpp_sources, module)
        device = source("cuda_sources", ["torch/types.h", "cuda.h", "cuda_runtime.h"], cuda_sources)
        return self._build([device] if cuda_sources else [], [host], options)

    def load(self, name: str, sources: Texts, **options: Any) -> Library:
        read = [Source.from_file(Path(path), _include_paths(options)) for path in _listed(sources)]
        on_device = [source for source in read if source.name.endswith(".cu")]
        return self._build(on_device, [source for source in read if source not in on_device], options)

    def _build(self, device: list[Source], host: list[Source], options: dict[str, Any]) -> Library:
        includes = [f"-I{path}" for path in _include_paths(options)]
        flags = (
            tuple(word for flag in options.get(name) or [] for word in flag.split())
            for name in ("extra_cflags", "extra_cuda_cflags", "extra_ldflags")
        )
        host_flags, nvcc_flags, link_flags = flags
        project = Project(
            tuple(device), tuple(host), (*host_flags, *includes), (*nvcc_flags, *includes), link_flags, True
        )
        self.sources += device
        try:
            with self._building():
                if options.get("is_python_module", True) and not project.is_python_module:
                    raise BuildError(
                        f"{project.name} defines no Python module: pass functions=[...], or write a PYBIND11_MODULE"
                    )
                return Library(project) if toolchain.device().type == "cuda" else _emulated(project)
        except BuildError as error:
            self.errors.append(error)
            raise


def _emulated(project: Project) -> Library:
    """A host compiler accepts some things that nvcc does not, and the reverse, so nvcc is asked as well."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        opinion = pool.submit(_nvcc_opinion, project)
        try:
            library: Library | BuildError = Library(project, checked=True)
        except BuildError as error:
            library = error
    if isinstance(verdict := opinion.result(), BuildError):
        raise verdict
    if isinstance(library, BuildError):
        only_device_code_failed = (
            "FAILED" in library.log and "device" in library.log.partition("FAILED")[2].split("\n")[0]
        )
        if verdict is True and only_device_code_failed and not isinstance(library, UnsupportedError):
            what = diagnostics.first_error(library.log)
            raise UnsupportedError(f"{project.name} needs a GPU: nvcc accepts it, but {LACKS} something: {what}")
        raise library
    for source in project.all_sources:
        checked_namespaces.update(dict.fromkeys(registration.namespaces(source), library._call_checked))
    return library


def _nvcc_opinion(project: Project) -> BuildError | bool:
    """True if nvcc accepts the device code, and False if it cannot be asked."""
    if not toolchain.find_nvcc():
        return False
    flags = [flag for flag in project.nvcc_flags if flag.startswith(("-D", "-U", "-I", "-std", "--ex"))]
    if not any(flag.startswith("-std") for flag in flags):
        flags.append("-std=c++20" if torch.__version__ >= "2.12" else "-std=c++17")
    try:
        for source in project.sources:
            nvcc.ptx(source, flags)
    except BuildError as error:
        is_ours = any(
            source.name in str(error).partition("\n")[2].partition("The full log")[0] for source in project.sources
        )
        return error if is_ours and "No such file" not in diagnostics.first_error(error.log) else False
    return True


def _listed(texts: Texts | Mapping[str, str]) -> list[str]:
    return [str(texts)] if isinstance(texts, str | Path) else list(texts or [])


def _include_paths(options: dict[str, Any]) -> list[Path]:
    return [Path(path).absolute() for path in options.get("extra_include_paths") or []]
