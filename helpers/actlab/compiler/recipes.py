"""The commands that turn a project into a shared library, for each target."""

import dataclasses
import functools
import json
import platform
import shutil
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from ..common.errors import BuildError, UnsupportedError
from ..emulator import card, library_headers
from ..emulator import flags as emulator_flags
from ..emulator.rewrite import rewrite, rewrite_host
from . import architectures, cache, kernels, ninja, nvcc, registration, toolchain, torch_paths
from .classic import launch_switch, quick_headers, sure_errors
from .errors.unsupported import explain_emulator_failure
from .project import Kind, Project, Target
from .source import Source, digest
from .torch_paths import Flags

Recipe = Callable[[Path], Path]  # fills an empty folder, and returns the product in it
Units = dict[str, tuple[str, Flags]]  # by file name: its text, and its compiler's command

# Parsing these is two thirds of a g++ build, so a file that includes them all gets them precompiled.
_FOR_DEVICE_CODE = ["cuda_runtime.h", "cuda_bf16.h", "cuda_fp16.h"]
_FOR_OPERATORS = [*_FOR_DEVICE_CODE, *(f"torch/csrc/stable/{name}.h" for name in ("accelerator", "library", "tensor"))]
_BUILD_CODE = {
    "compiler": ("declarations", "kernels", "nvcc", "recipes", "registration", "torch_paths"),
    "compiler/classic": ("launch_switch", "quick_headers", "sure_errors"),
    "emulator": ("arch_macro", "card", "flags", "instrumentation", "library_headers", "program_text", "rewrite"),
}

REPORT_SOCKET = "ACTLAB_REPORT_SOCKET"
# It runs before any code of the program's, which then shows each line at once, and does not outlive actlab.
_PROGRAM_START = f"""#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
extern "C" __attribute__((weak)) void emulator_start_program(int socket);
__attribute__((constructor(101))) static void start() {{
  if (emulator_start_program) emulator_start_program(atoi(getenv("{REPORT_SOCKET}")));
  setvbuf(stdout, nullptr, _IOLBF, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}}"""


def tools(target: Target) -> tuple[object, ...]:
    """All that a build depends on besides its project."""
    versions = str(torch.__version__), torch.version.git_version, sysconfig.get_config_var("SOABI"), platform.libc_ver()
    for_gpu = (nvcc.identity(), toolchain.architecture_flags()) if target is Target.GPU else None
    return toolchain.host_compiler().banner, versions, for_gpu, _own_code()


def key_for(project: Project, target: Target) -> str:
    return digest(project, target.name, tools(target))


@functools.cache
def _own_code() -> str:
    package = Path(__file__).parents[1]
    folders = package / "emulator", package / "compiler/classic"
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]
    files += [package / f"{folder}/{name}.py" for folder, names in _BUILD_CODE.items() for name in names]
    return digest([path.read_bytes() for path in sorted(files)])


def for_gpu(project: Project, name: str) -> Recipe:
    """`name` is that of the library, of its Python module and of its operators' namespace."""
    units = _gpu_units(
        project, name, [*toolchain.architecture_flags(), "-lineinfo", "--threads=2", "--split-compile=8"]
    )
    link = [*project.link_flags, *nvcc.toolkit_folders()[1], *torch_paths.link_flags(cuda=True)]
    if project.kind is Kind.SOLUTION:
        units["switch.cpp"] = launch_switch.SOURCE, _host_command([])
        link += launch_switch.LINK_FLAGS
    return lambda folder: _compile_and_link(folder, project, name, units, link)


def program_for_gpu(project: Project, architecture_flags: Sequence[str] = ()) -> Recipe:
    """With its device code linked, as a launch from a kernel needs, unless two files define the same name."""
    files = {f"host{index}.cpp": one.text for index, one in enumerate(project.host_sources)}
    files |= {f"device{index}.cu": one.text for index, one in enumerate(project.sources)}
    files["start.cpp"] = _PROGRAM_START
    flags = [*(architecture_flags or toolchain.architecture_flags()), "-O2", "-lineinfo"]
    command = [*nvcc.command(project, flags), *files, *nvcc.library_folders(), *project.link_flags, "-o", "program"]

    def make(folder: Path) -> Path:
        try:
            return ninja.run(folder, project, files, [ninja.Step("program", [*command, "-rdc=true"])])
        except BuildError as error:
            if error.line or len(project.sources) == 1:
                raise
        return ninja.run(folder, project, files, [ninja.Step("program", command)])

    return make


def for_trial(project: Project, *, with_host_code: bool) -> Recipe:
    """The build for a GPU, as far as it goes without one. Its product is of no use."""
    # Only the step to machine code holds a kernel to its 48 KB of shared memory.
    flags = [f"-arch={'sm' if with_host_code else 'compute'}_{card.CAPABILITY}"]
    if project.kind is Kind.PROGRAM and with_host_code:
        return program_for_gpu(project, flags)
    flags += ["-rdc=true"] if project.kind is Kind.PROGRAM else []
    headers = {} if with_host_code else library_headers.for_nvcc(project.headers)
    flags += [f"-Xcompiler=-idirafter,{library_headers.FOLDER}"] if headers else []
    units, steps = _gpu_units(project, "trial", flags), []
    for file, (_, command) in units.items():
        if with_host_code or file.endswith(".cu"):
            stage = "-c" if with_host_code else "-cuda"  # -ptx would miss host code that calls a __device__ function
            steps.append(ninja.Step(f"{file}.o", [*command, *nvcc.WITHOUT_GPU, stage, file, "-o", f"{file}.o"]))
    steps.append(ninja.Step("accepted", ["touch", "accepted"], [step.output for step in steps]))
    return lambda folder: ninja.run(folder, project, headers | {file: text for file, (text, _) in units.items()}, steps)


def _gpu_units(project: Project, name: str, flags: list[str]) -> Units:
    if architectures.flags_among(project.nvcc_flags):  # as in cpp_extension, they replace the usual ones
        flags = [flag for flag in flags if not architectures.flags_among([flag])]
    device = nvcc.command(project, [*flags, f"-Xcompiler=-fPIC,-O1,-fvisibility=hidden,{_warning_flag(project)}"])
    host = _host_command([*project.host_flags, *nvcc.toolkit_folders()[0]])
    kinds = [("host{}.cpp", project.host_sources, host), ("device{}.cu", project.sources, device)]
    return {
        file.format(index): (_in_namespace(project, one.text, name), command)
        for file, sources, command in kinds
        for index, one in enumerate(sources)
    }


def for_emulator(project: Project, name: str, runtime: Path | None = None) -> Recipe:
    """A program is linked with the `runtime`. A library finds it loaded."""
    compiler = toolchain.host_compiler()
    clang, kind = compiler.is_clang, project.kind
    flags: Flags = [
        *emulator_flags.compile_flags(clang=clang, version=compiler.major),
        _warning_flag(project),
        "-Wuninitialized",
    ]
    flags += [flag for flag in nvcc.flags_of(kind) if flag.startswith(("-D", "-std"))]
    # Without the project's own flags, so that all share a precompiled header. g++ reads the text if a macro matters.
    common = list(flags)
    flags += [flag for flag in (*project.host_flags, *project.nvcc_flags) if flag.startswith(("-D", "-U", "-I"))]
    fast_math = any(flag.lstrip("-") == "use_fast_math" for flag in project.nvcc_flags)
    link: Flags = [*emulator_flags.link_flags(clang=clang)]
    shared, ending = [], ""
    # What the first two kinds need of PyTorch the runtime has loaded, and linking with it takes half a second.
    match kind:
        case Kind.KERNELS:
            shared, ending = _FOR_DEVICE_CODE, kernels.entry_points(project.sources[0].text)
            flags += emulator_flags.FOR_KERNELS_ALONE
            link += emulator_flags.libraries_for_kernels(clang=clang)
        case Kind.STABLE:
            shared = _FOR_OPERATORS if project.headers.issuperset(_FOR_OPERATORS) else []
        case Kind.PROGRAM:
            flags += [flag for flag in project.nvcc_flags if flag.startswith("-std")]
            link += [*emulator_flags.PROGRAM_LINK_FLAGS, "-l:runtime.so", "-L.", "-Wl,-rpath,$ORIGIN"]
        case _:
            link += torch_paths.link_flags(cuda=False)
    if shared and not clang:
        flags += ["-I", _precompiled_header(shared, flags).parent, "-include", "prelude.h"]
    flags += emulator_flags.checks_for(project.own_code, clang=clang)

    def attempt(folder: Path, *more_flags: str) -> Path:
        command = _host_command([*more_flags, f"-I{library_headers.FOLDER}", *flags])
        units: Units = {}
        for index, one in enumerate(project.host_sources):
            text = _in_namespace(project, one.text, name)
            units[f"host{index}.cpp"] = text if runtime else rewrite_host(text), command
        for index, one in enumerate(project.sources):
            # The namespace comes last, since it is new for each build and `rewrite` remembers the headers' text.
            text = _in_namespace(project, rewrite(one.text, fast_math=fast_math, is_a_program=bool(runtime)), name)
            units[f"device{index}.cpp"] = f"#include <cuda_runtime.h>\n{text}{ending}", command
        files = library_headers.for_emulator(project.headers)
        if runtime:
            files |= emulator_flags.PROGRAM_FILES
            shutil.copy(runtime, folder)  # the cache may drop the original sooner
            units["start.cpp"] = _PROGRAM_START, _host_command([])
        try:
            return _compile_and_link(folder, project, name, units, link, files)
        except BuildError as error:
            raise explain_emulator_failure(project, error) from None

    def with_header(folder: Path, lighter: Path | None, headers: Sequence[str]) -> Path:
        quick = [f"-I{lighter}"] if lighter else []
        if not clang:
            quick.append(f"-I{_precompiled_header(['torch/extension.h'], [*quick, *common]).parent}")
        first = "torch/extension.h" if clang else "prelude.h"
        included = (word for name in (first, *headers) for word in ("-include", name))
        return attempt(folder, *quick, *included, "-Wfatal-errors")  # it would spend seconds on templates after one

    def make(folder: Path) -> Path:
        if not project.includes("torch/extension.h"):
            return attempt(folder)
        for lighter, headers in quick_headers.lighter_headers_for(project):
            try:
                return with_header(folder, lighter, headers)
            except UnsupportedError:
                raise
            except BuildError as error:  # it may use more of that header than the lighter one has
                if sure_errors.is_of_linking(error) or sure_errors.holds_with_any_header(
                    project, error, _names_in_header([f"-I{lighter}", *common]), _names_in_header(common)
                ):
                    raise
        return with_header(folder, None, [])

    return make


def for_runtime() -> Recipe:
    source = Source.from_file(emulator_flags.RUNTIME / "runtime.cpp")
    units = {source.name: (source.text, _host_command(emulator_flags.RUNTIME_FLAGS))}
    return lambda folder: _compile_and_link(folder, Project(Kind.CLASSIC, (source,)), "runtime", units, [])


def _in_namespace(project: Project, text: str, namespace: str) -> str:
    return text if project.kind in (Kind.SOLUTION, Kind.PROGRAM) else registration.with_namespace(text, namespace)


def _warning_flag(project: Project) -> str:
    """A forgotten `return` crashes Python. Others' files must build just as they do without actlab."""
    if project.kind is Kind.PROGRAM:
        return "-Wno-narrowing"  # which nvcc only warns of
    return "-Werror=return-type" if project.kind in (Kind.KERNELS, Kind.STABLE) else "-w"


def _host_command(flags: Sequence[str | Path]) -> Flags:
    return [*toolchain.host_compiler().command, "-fPIC", *torch_paths.compile_flags(flags)]


def _compile_and_link(
    folder: Path,
    project: Project,
    name: str,
    units: Units,
    link_flags: Sequence[str | Path],
    other_files: Mapping[str, str] | None = None,
) -> Path:
    steps = [
        ninja.Step(f"{file}.o", [*command, f"-DTORCH_EXTENSION_NAME={name}", "-c", file, "-o", f"{file}.o"])
        for file, (_, command) in units.items()
    ]
    objects = [step.output for step in steps]
    form, product = ("-pie", name) if project.kind is Kind.PROGRAM else ("-shared", f"{name}.so")
    link = [*toolchain.host_compiler().command, form, *objects, *link_flags, "-o", product]
    files = {**(other_files or {}), **{file: text for file, (text, _) in units.items()}}
    return ninja.run(folder, project, files, [*steps, ninja.Step(product, link, objects)])


def _names_in_header(flags: Flags) -> sure_errors.Names:
    """Of the torch/extension.h that these flags find."""
    text = "#include <torch/extension.h>\n"
    step = ninja.Step("names", [*_host_command(flags), "-E", "-P", "-dD", "-xc++", "prelude.h", "-o", "names"])
    project = Project(Kind.CLASSIC, (Source.from_text("prelude.h", text),))

    def make(folder: Path) -> Path:
        product = ninja.run(folder, project, {"prelude.h": text}, [step])
        names = sure_errors.Names.of(product.read_text("utf-8", "replace"))
        product.write_text(json.dumps(list(map(list, dataclasses.astuple(names)))), "utf-8")
        return product

    product = cache.get(digest(text, step, tools(Target.EMULATOR)), make, is_inner=True)
    return sure_errors.Names(*map(frozenset, json.loads(product.read_bytes())))


def _precompiled_header(headers: Sequence[str], flags: Flags) -> Path:
    text = "".join(f"#include <{name}>\n" for name in headers)
    step = ninja.Step("prelude.h.gch", [*_host_command(flags), "-xc++-header", "prelude.h"])
    project = Project(Kind.CLASSIC, (Source.from_text("prelude.h", text),))
    key = digest(text, step, tools(Target.EMULATOR))
    return cache.get(key, lambda folder: ninja.run(folder, project, {"prelude.h": text}, [step]), is_inner=True)
