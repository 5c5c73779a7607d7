"""nvcc called directly, which works without a GPU and against a CPU-only torch."""

import re
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch

from ..common.progress import Progress
from . import cache, diagnostics, toolchain
from .source import Source, digest

# Some of conda's builds keep the headers in the environment's own include folder.
_INCLUDES = [Path(torch.__file__).with_name("include"), Path(sys.base_prefix, "include")]
TORCH_INCLUDE = next((folder for folder in _INCLUDES if (folder / "torch").is_dir()), _INCLUDES[0])

# Targeting 2.10 makes a newer call fail here, and not later on a machine with an older torch.
STABLE_FLAGS = ["-std=c++17", "-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020a000000000000"]

# What torch.utils.cpp_extension gives nvcc, so that the verdict is the one a real build would get.
_TORCH_FLAGS = [
    "--expt-relaxed-constexpr",
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS")),
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-DTORCH_EXTENSION_NAME=extension",
    "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",  # a CPU-only torch lacks that file
]


def stable_nvcc_flags(sources: Sequence[Source]) -> list[str]:
    needs_thrust = any(re.search(r"thrust|complex|cub\b", source.code) for source in sources)
    return STABLE_FLAGS if needs_thrust else [*STABLE_FLAGS, f"-I{Path(__file__).with_name('lean_headers')}"]


def linked_into(folder: Path, path: str | Path) -> str:
    """A plain name for `path`, relative to `folder`, since ninja and nvcc both expand a `$` in a path."""
    if re.fullmatch(r"[\w./+-]*", str(path), re.ASCII):
        return str(path)
    link = folder / f"include-{digest(str(path))}"
    if not link.is_symlink():
        link.symlink_to(path)
    return link.name


def with_linked_includes(folder: Path, flags: Sequence[str]) -> list[str]:
    return [f"-I{linked_into(folder, flag[2:])}" if flag.startswith("-I/") else flag for flag in flags]


def ptx(source: Source, flags: Sequence[str] | None = None) -> str:
    """The source's device code as PTX. Raises BuildError if nvcc rejects it."""
    flags = stable_nvcc_flags([source]) if flags is None else flags
    return compile_only(source, ["-ptx", "-arch=compute_80", *flags]).read_text()


def compile_only(source: Source, flags: Sequence[str]) -> Path:
    nvcc = toolchain.require_nvcc()
    includes = [TORCH_INCLUDE, TORCH_INCLUDE / "torch/csrc/api/include", Path(sysconfig.get_path("include"))]

    def make(folder: Path) -> Path:
        (folder / "device.cu").write_text(source.text + "\n", encoding="utf-8")
        command = [*nvcc.command, "device.cu", "-o", "product", *_TORCH_FLAGS, *with_linked_includes(folder, flags)]
        command += [word for path in includes for word in ("-isystem", linked_into(folder, path))]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise diagnostics.build_error([source], done.stdout + done.stderr, folder)
        return folder / "product"

    with Progress(f"Compiling {source.name} with nvcc"):
        return cache.get(digest(source, list(flags), nvcc.banner, str(torch.__version__)), make)
