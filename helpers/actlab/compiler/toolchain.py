"""Finds the compilers and ninja, and decides where kernels run."""

import functools
import logging
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ..common.errors import UnsupportedError
from . import architectures

INSTALL_COMPILER = "install g++ (Debian, Ubuntu: `sudo apt install g++`; conda: `cxx-compiler`), or set CXX"
_WITHOUT_NVCC = "Kernels alone, launched as kernel[grid, block](...), need no nvcc: give them tensors on cuda."
CLANG_LIMIT = (
    "With clang as the host compiler the emulator cannot see whether a vector access is aligned; g++ can (set CXX=g++)."
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    banner: str  # what --version prints

    @functools.cached_property
    def is_clang(self) -> bool:
        command = [*self.command, "-E", "-P", "-xc++", "-"]
        return subprocess.run(command, input=b"__clang__", capture_output=True).stdout.strip() == b"1"

    @property
    def version(self) -> str:
        found = re.search(r"(?<![\w.-])V?(\d+\.\d+\.\d+)", self.banner)
        return found[1] if found else "unknown"

    @property
    def major(self) -> int:
        return int(self.version.replace("unknown", "0").partition(".")[0])


@functools.cache
def _probe(command: tuple[str, ...]) -> Compiler | None:
    try:
        done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    return Compiler(command, done.stdout) if done.returncode == 0 else None


def host_compiler() -> Compiler:
    chosen = os.environ.get("CXX")
    if chosen:
        commands = [[chosen] if Path(chosen).is_file() else shlex.split(chosen)]
    else:
        commands = [["g++"], ["c++"], ["clang++"]]
    for name, *arguments in commands:
        if (path := shutil.which(name)) and (compiler := _probe((path, *arguments))):
            return compiler
    cause = f"CXX is set to {chosen!r}, which does not run" if chosen else "no C++ compiler was found"
    raise UnsupportedError(f"{cause}: {INSTALL_COMPILER}")


def find_nvcc() -> Compiler | None:
    """The first nvcc of torch's own major CUDA version, else the first of any."""
    return _find_nvcc(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"), os.environ.get("PATH"))


@functools.cache
def _find_nvcc(home: str | None, search_path: str | None) -> Compiler | None:
    from_pip = [path for folder in site.getsitepackages() for path in Path(folder).glob("nvidia/cu*/bin/nvcc")]
    places: list[str | Path | None] = [home and Path(home, "bin/nvcc"), *from_pip, Path(sys.prefix, "bin/nvcc")]
    places += [shutil.which("nvcc", path=search_path), "/usr/local/cuda/bin/nvcc"]
    first = None
    for place in filter(None, places):
        nvcc = _probe((str(place),))
        if nvcc and (torch.version.cuda is None or matches_torch(nvcc)):
            return nvcc
        first = first or nvcc
    return first


def matches_torch(nvcc: Compiler) -> bool:
    return nvcc.version.split(".")[0] == (torch.version.cuda or "").split(".")[0]


def nvcc_requirement() -> str | None:
    """For pip, which has a whole nvcc only from CUDA 13 on. Each part is named, or pip would mix versions."""
    version = torch.version.cuda or "13.0"
    return f"cuda-toolkit[nvcc,cccl,nvvm,crt,cudart]=={version}.*" if int(version.split(".")[0]) >= 13 else None


def install_nvcc_command() -> str:
    if requirement := nvcc_requirement():
        return f"pip install '{requirement}'"
    return f"conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version={torch.version.cuda}"


def nvcc_takes(flags: Sequence[str]) -> bool:
    command = [*require_nvcc().command, *flags, "--dryrun", "-c", "-x", "cu", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def require_nvcc() -> Compiler:
    if nvcc := find_nvcc():
        return nvcc
    raise UnsupportedError(f"nvcc was not found: run `{install_nvcc_command()}`, or set CUDA_HOME")


def find_ninja() -> Path | None:
    """pip puts ninja beside the interpreter, which is not on PATH in an environment never activated."""
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent), f"{site.getuserbase()}/bin"]
    found = shutil.which("ninja", path=os.pathsep.join(folders))
    return Path(found) if found else None


def ask_driver(field: str) -> str | None:
    """One of nvidia-smi's facts about the first card; None where there is no driver or no card."""
    try:
        query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    except (OSError, subprocess.CalledProcessError, IndexError):
        return None


def architecture_flags() -> list[str]:
    """For each of this machine's cards that nvcc can build for."""
    buildable = _buildable(require_nvcc())
    cards = sorted({capability(index) for index in range(torch.cuda.device_count())})
    return [f"-gencode=arch=compute_{card},code=sm_{card}" for card in cards if card in buildable]


def capability(index: int | None = None) -> int:
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


@functools.cache
def _buildable(nvcc: Compiler) -> list[int]:
    listed = subprocess.run([*nvcc.command, "--list-gpu-code"], capture_output=True, text=True, errors="replace").stdout
    return sorted({int(number) for number in re.findall(r"\bsm_(\d+)", listed)})


def why_nvcc_cannot_build() -> str | None:
    """For the current card, which torch must see."""
    if (nvcc := find_nvcc()) is None:
        return f"There is a GPU, but no nvcc to build for it: {install_nvcc_command()}\n  {_WITHOUT_NVCC}"
    card, buildable = capability(), _buildable(nvcc)
    if card in buildable:
        return None
    is_too_old = bool(buildable) and card < buildable[0]
    cure = "an earlier CUDA, such as 12.6" if is_too_old else "a later CUDA"
    return (
        f"nvcc {nvcc.version} cannot build for this GPU, whose compute capability {architectures.name(card)} is too "
        f"{'old' if is_too_old else 'new'} for it. To use the GPU, install torch and nvcc for {cure}."
    )


def has_gpu() -> bool:
    return os.environ.get("ACTLAB_DEVICE") != "cpu" and torch.version.cuda is not None and torch.cuda.is_available()


def device() -> torch.device:
    """Where kernels run: `cuda` if PyTorch sees a GPU and nvcc can build for it, else `cpu`, on the emulator."""
    wanted = os.environ.get("ACTLAB_DEVICE", "")
    if wanted not in ("", "cpu", "cuda"):
        raise ValueError(f"ACTLAB_DEVICE is {wanted!r}: set it to 'cpu' or 'cuda', or leave it unset")
    obstacle = why_nvcc_cannot_build() if has_gpu() else "`actlab doctor` says why"
    if wanted == "cuda" and obstacle:
        raise RuntimeError(f"ACTLAB_DEVICE is 'cuda', but no GPU is usable: {obstacle}")
    if has_gpu() and obstacle:
        _say_once(f"Operators run on the CPU emulator. {obstacle}")
    return torch.device("cpu" if obstacle else "cuda")


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("actlab").warning(message)
