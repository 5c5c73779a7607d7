"""The commands that turn a project into a shared library, for each target."""

import functools
import platform
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from ..common.errors import BuildError, UnsupportedError
from ..emulator import flags as emulator_flags
from ..emulator.rewrite import rewrite, rewrite_host
from . import cache, ninja, nvcc, registration, toolchain, torch_paths
from .project import Project, Target
from .source import Source, digest
from .torch_paths import STABLE_FLAGS, Flags
from .unsupported import explain_emulator_failure

Recipe = Callable[[Path], Path]  # fills an empty folder, and returns the product in it

# Parsing these is two thirds of a g++ build, so a file that includes them all gets them precompiled.
_PRECOMPILED = ["cuda_runtime.h", "cuda_bf16.h", "cuda_fp16.h"]
_PRECOMPILED += [f"torch/csrc/stable/{name}.h" for name in ("accelerator", "library", "tensor")]


def tools(target: Target) -> tuple[object, ...]:
    """All that a build depends on besides its project."""
    versions = str(torch.__version__), torch.version.git_version, sysconfig.get_config_var("SOABI"), platform.libc_ver()
    for_gpu = (nvcc.identity(), toolchain.architectures()) if target is Target.GPU else None
    return toolchain.host_compiler().banner, versions, for_gpu, _own_code()


@functools.cache
def _own_code() -> str:
    here = Path(__file__)
    files = [path for path in emulator_flags.INCLUDE.parent.rglob("*") if path.suffix in (".h", ".cpp")]
    files += [emulator_flags.INCLUDE.with_name(name) for name in ("flags.py", "rewrite.py")]
    files += [here, *(here.with_name(f"{name}.py") for name in ("nvcc", "registration", "torch_paths"))]
    return digest([path.read_bytes() for path in sorted(files)])


def for_gpu(project: Project, name: str) -> Recipe:
    """`name` is that of the library, of its Python module and of its operators' namespace."""
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in toolchain.architectures()]
    flags += ["-lineinfo", "--threads=2", f"-Xcompiler=-fPIC,-O1,-fvisibility=hidden,{_warning_flag(project)}"]
    headers, libraries = nvcc.toolkit_folders()
    host = _host_command([*(STABLE_FLAGS if project.is_stable else []), *project.host_flags, *headers])
    units = {f"host{index}.cpp": (text, host, False) for index, text in _texts(project, project.host_sources, name)} | {
        f"device{index}.cu": (text, nvcc.command(project, flags), True)
        for index, text in _texts(project, project.sources, name)
    }
    link = [*project.link_flags, *libraries, *torch_paths.link_flags(cuda=True)]
    return lambda folder: _compile_and_link(folder, project, name, units, link)


def for_emulator(project: Project, name: str, *, checked: bool) -> Recipe:
    clang = toolchain.host_compiler().is_clang
    flags: Flags = [*emulator_flags.compile_flags(checked=checked, clang=clang), _warning_flag(project)]
    flags += STABLE_FLAGS if project.is_stable else []
    flags += [flag for flag in (*project.host_flags, *project.nvcc_flags) if flag.startswith(("-D", "-I"))]
    if not clang and project.is_stable and project.headers.issuperset(_PRECOMPILED):
        flags += ["-I", _precompiled_header(flags).parent, "-include", "prelude.h"]
    link = [*emulator_flags.link_flags(checked=checked, clang=clang), *torch_paths.link_flags(cuda=False)]

    def attempt(folder: Path, *more_flags: str) -> Path:
        command = _host_command([*more_flags, *flags])
        units = {
            f"host{index}.cpp": (rewrite_host(text), command, False)
            for index, text in _texts(project, project.host_sources, name)
        } | {
            f"device{index}.cpp": (f"#include <cuda_runtime.h>\n{rewrite(text, checked=checked)}", command, True)
            for index, text in _texts(project, project.sources, name)
        }
        try:
            return _compile_and_link(folder, project, name, units, link)
        except BuildError as error:
            raise explain_emulator_failure(project, error) from None

    def make(folder: Path) -> Path:
        if "torch/extension.h" in project.headers:
            try:
                return attempt(folder, f"-I{emulator_flags.LEAN_TORCH}")
            except UnsupportedError:
                raise
            except BuildError:
                pass  # it may use more of that header than the quicker stand-in has
        return attempt(folder)

    return make


def for_runtime() -> Recipe:
    source = Source.from_file(emulator_flags.RUNTIME / "runtime.cpp")
    units = {source.name: (source.text, _host_command(emulator_flags.RUNTIME_FLAGS), False)}
    link = torch_paths.link_flags(cuda=False)
    return lambda folder: _compile_and_link(folder, Project((source,)), "runtime", units, link)


def _texts(project: Project, sources: Sequence[Source], namespace: str) -> list[tuple[int, str]]:
    texts = (
        one.text if project.keeps_namespace else registration.with_namespace(one.text, namespace) for one in sources
    )
    return list(enumerate(texts))


def _warning_flag(project: Project) -> str:
    """A forgotten `return` crashes Python. Others' files must build just as they do without actlab."""
    return "-Werror=return-type" if any("torch_glue.cuh" in one.files for one in project.all_sources) else "-w"


def _host_command(flags: Sequence[str | Path]) -> Flags:
    return [*toolchain.host_compiler().command, "-fPIC", *torch_paths.compile_flags(flags)]


def _compile_and_link(
    folder: Path,
    project: Project,
    name: str,
    units: dict[str, tuple[str, Flags, bool]],
    link_flags: Sequence[str | Path],
) -> Path:
    """`units` gives for each file its text, its compiler's command, and whether it is device code."""
    steps = [
        ninja.Step(f"{file}.o", [*command, f"-DTORCH_EXTENSION_NAME={name}", "-c", file, "-o", f"{file}.o"], (), device)
        for file, (_, command, device) in units.items()
    ]
    objects = [step.output for step in steps]
    link = [*toolchain.host_compiler().command, "-shared", *objects, *link_flags, "-o", f"{name}.so"]
    files = {file: text for file, (text, _, _) in units.items()}
    return ninja.run(folder, project, files, [*steps, ninja.Step(f"{name}.so", link, objects)])


def _precompiled_header(flags: Flags) -> Path:
    text = "".join(f"#include <{name}>\n" for name in _PRECOMPILED)
    step = ninja.Step("prelude.h.gch", [*_host_command(flags), "-xc++-header", "prelude.h"])
    project = Project((Source.from_text("prelude.h", text),))
    key = digest(text, step, tools(Target.EMULATOR))
    return cache.get(key, lambda folder: ninja.run(folder, project, {"prelude.h": text}, [step]))
