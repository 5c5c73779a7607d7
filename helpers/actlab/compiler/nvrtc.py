"""Compiles device code alone, in this process and in a fraction of a second. It needs neither nvcc nor a GPU."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from ..common.errors import UnsupportedError
from . import cache, declarations
from .errors import diagnostics
from .project import Project
from .source import digest

INSTALL = "pip install cuda-bindings"

_STANDARD = Path(__file__).with_name("nvrtc_standard.h")
_MISSING_RETURN = "117,940"  # warnings, unless told otherwise
_ITS_NAMES = ["algorithm", "limits", "type_traits", "cuda.h", "cuda_runtime.h", "device_launch_parameters.h"]
_ITS_NAMES += [
    "cuda_runtime_api.h",
    "device_functions.h",
    "chrono",
    "iomanip",
    "iostream",
    "random",
    "string",
    "vector",
]
_ITS_NAMES += [
    spelling
    for name in ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string", "time")
    for spelling in (f"c{name}", f"{name}.h")
]


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return None
    return nvrtc


def version() -> str | None:
    """None where NVRTC or NVIDIA's Python package for it is missing."""
    return _library() and ".".join(map(str, _library().nvrtcVersion()[1:]))


def can_build_for(capability: int) -> bool:
    return bool(_library()) and capability in _library().nvrtcGetSupportedArchs()[1]


@functools.cache
def _header_folders() -> list[str]:
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc"))
    return list(dict.fromkeys(filter(None, found)))


def compile_for(project: Project, architecture: str) -> tuple[bytes, dict[str, list[str]]]:
    """Machine code for "sm_90", or PTX for "compute_80". Also the mangled names of each kernel and its signature."""
    names, _, code = _product(project, architecture).read_bytes().partition(b"\n")
    return code, json.loads(names)


def log_of(project: Project, architecture: str) -> Path:
    return _product(project, architecture).with_name(diagnostics.LOG)


def _product(project: Project, architecture: str) -> Path:
    if not _library():
        raise UnsupportedError(f"{project.name} needs NVRTC to run on a GPU: {INSTALL}")
    key = digest(project, architecture, version(), _STANDARD.read_bytes(), Path(__file__).read_bytes())
    return cache.get(key, lambda folder: _compile(project, architecture, folder))


def _compile(project: Project, architecture: str, folder: Path) -> Path:
    nvrtc, text = _library(), project.sources[0].text
    kernels = declarations.launchable_in(text)
    expressions = {
        one.name: [one.qualified_name, f"actlab_signature<decltype({one.qualified_name})>"] for one in kernels
    }
    headers = {_STANDARD.name.encode(): _STANDARD.read_bytes()} | dict.fromkeys(map(str.encode, _ITS_NAMES), b"")
    whole = f"#include <{_STANDARD.name}>\n{text}\n".encode()
    _, program = nvrtc.nvrtcCreateProgram(whole, b"device.cu", len(headers), list(headers.values()), list(headers))
    try:
        for expression in (one for pair in expressions.values() for one in pair):
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        flags = [f"-arch={architecture}", "-std=c++17", "-lineinfo", f"--diag-error={_MISSING_RETURN}"]
        flags += [f"-I{one}" for one in _header_folders()]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        (folder / diagnostics.LOG).write_text(log, encoding="utf-8")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = re.sub(r"Consider using -default-device.*", "Mark it __device__.", log)  # a cell takes no flags
            raise diagnostics.build_error(project, log, folder)
        names = {
            name: [nvrtc.nvrtcGetLoweredName(program, one.encode())[1].decode() for one in pair]
            for name, pair in expressions.items()
        }
        code = _read(program, "CUBIN" if re.match("sm_", architecture) else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    (folder / "product").write_bytes(json.dumps(names).encode() + b"\n" + code)
    return folder / "product"


def _read(program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(_library(), f"nvrtcGet{what}Size")(program)[1])
    getattr(_library(), f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)
