"""A project's device code as the GPU would run it, in NVIDIA's own listing. No GPU is needed for that."""

import contextlib
import dataclasses
import functools
import re
import shutil
import site
import subprocess
from pathlib import Path

from ..common.errors import BuildError, UnsupportedError
from ..common.progress import Progress
from . import cache, nvcc, nvrtc, toolchain
from .classic.device_part import device_part
from .nvcc_check import emulated_functions
from .project import Kind, Project
from .source import digest

DISASSEMBLER_REQUIREMENT = "nvidia-cuda-nvdisasm"
_NVRTC_REQUIREMENTS = "cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime"
# The analysis of dataflow only adds remarks, which are not read.
_OPTIONS = ["--print-instruction-encoding", "--print-line-info-inline", "--no-dataflow"]


def find_disassembler() -> Path | None:
    from_pip = [path for folder in site.getsitepackages() for path in Path(folder).glob("nvidia/cu*/bin/nvdisasm")]
    beside_nvcc = [Path(one.command[0]).resolve().with_name("nvdisasm") for one in [toolchain.find_nvcc()] if one]
    return next(
        (Path(found) for one in [*from_pip, *beside_nvcc, Path("nvdisasm")] if (found := shutil.which(one))), None
    )


def install_command(*, with_host_code: bool) -> str | None:
    """What is missing, if anything is."""
    commands = [] if find_disassembler() else [f"pip install {DISASSEMBLER_REQUIREMENT}"]
    if not (toolchain.find_nvcc() or (nvrtc.version() and not with_host_code)):
        commands.append(toolchain.install_nvcc_command() if with_host_code else f"pip install {_NVRTC_REQUIREMENTS}")
    return "; ".join(commands) or None


def listing(project: Project, capability: int) -> str:
    if command := install_command(with_host_code=project.kind is not Kind.KERNELS):
        raise UnsupportedError(f"that needs NVIDIA's tools, but no GPU: {command}")
    return _listing(project, f"sm_{capability}", find_disassembler())


def _binary(project: Project, architecture: str) -> bytes:
    if project.kind is Kind.KERNELS and nvrtc.version():
        return nvrtc.compile_for(project, architecture)[0]
    source, flags = project.sources[0], ["-cubin", "-lineinfo", f"-arch={architecture}"]
    flags += [flag for flag in project.nvcc_flags if re.match("-[DUI]|--?use_fast_math", flag)]
    functions = None if re.search("half|bfloat|complex", source.code, re.IGNORECASE) else emulated_functions(project)
    if functions and (text := device_part(source.text, functions)):  # which lacks instances for PyTorch's own types
        with contextlib.suppress(BuildError):
            return nvcc.compile_only(dataclasses.replace(source, text=text), flags).read_bytes()
    return nvcc.compile_only(source, flags).read_bytes()


@functools.lru_cache(maxsize=16)
def _listing(project: Project, architecture: str, disassembler: Path) -> str:
    binary = _binary(project, architecture)

    def make(folder: Path) -> Path:
        (folder / "code.cubin").write_bytes(binary)
        done = subprocess.run([disassembler, *_OPTIONS, "code.cubin"], cwd=folder, capture_output=True)
        if done.returncode:
            cure = f"pip install --upgrade {DISASSEMBLER_REQUIREMENT}"
            raise UnsupportedError(f"nvdisasm cannot read what this compiler writes: {cure}", repr(done.stderr))
        (folder / "listing").write_bytes(done.stdout)
        return folder / "listing"

    with Progress(f"Reading the machine code of {project.name}"):
        return cache.get(digest(_OPTIONS, binary, str(disassembler)), make).read_text("utf-8", "replace")
